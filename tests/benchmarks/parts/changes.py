"""A burst of 1,000 new routes, and then how soon one more is enforced, beside an empty cluster."""

import time
from contextlib import ExitStack
from statistics import median

from tests.benchmarks import pods
from tests.benchmarks.backend import Backend
from tests.benchmarks.cluster import Cluster, numbered
from tests.benchmarks.load import alternating, probed_p99, probing
from tests.benchmarks.results import Row, expect, p99, progress
from tests.benchmarks.tenants import ON_PODS, five_webhooks
from tests.benchmarks.usage import metric
from tests.support.installation import VALIDATING
from tests.support.waiting import eventually

TENANTS, NEW_ROUTES = 1000, 200
# The proxy pauses after it registers a change. Routes that come closer together than this are a burst.
_GAP_SECONDS = 0.15


def run(directory):
    with ExitStack() as stack:
        clusters = [stack.enter_context(Cluster(directory / name)) for name in ("crowded", "empty")]
        proxies = {each: stack.enter_context(each.proxy()) for each in clusters}
        newcomers = {each: each.add_tenants(["newcomer"])[0] for each in clusters}
        crowd = clusters[0].add_tenants(numbered(TENANTS))
        backend = stack.enter_context(Backend(directory, [*crowd, *newcomers.values()]))
        routes = {cluster: tenant.route(validating=[ON_PODS]) for cluster, tenant in newcomers.items()}
        for cluster, route in routes.items():
            cluster.add_routes([route])
            cluster.wait_for_routes(proxies[cluster], 1)
        yield from _burst(proxies, backend, crowd)
        yield from _enforcement(routes, proxies)


def _burst(proxies, backend, tenants):
    """The other cluster's proxy is probed too: it suffers the same contention for cores, but no burst."""
    (crowded, proxy), (empty, bystander) = proxies.items()
    routes = [each.route(validating=five_webhooks(n)) for n, each in enumerate(tenants)]
    review, answered = pods.review("newcomer"), backend.answered
    writes, started = metric(proxy, "registration_writes_total"), time.perf_counter()
    with (
        probing(crowded.proxy_client(proxy), review) as during,
        probing(empty.proxy_client(bystander), review) as beside,
    ):
        crowded.add_routes(routes)
        eventually(lambda: metric(proxy, 'routes{ready="true"}') == 1 + TENANTS, timeout=300, interval=0.25)
    seconds = time.perf_counter() - started
    expect("calls to the backend", backend.answered - answered, 2 + len(during) + len(beside))
    crowded.wait_for_routes(proxy, 1 + TENANTS)

    name = "Burst of 1,000 routes"
    yield Row(
        f"{name}: a review meanwhile, p99", "ms", probed_p99(during), probed_p99(beside), "an idle proxy"
    )
    yield Row(f"{name}: configuration writes", "", metric(proxy, "registration_writes_total") - writes)
    yield Row(f"{name}: until all are Ready", "s", seconds)


def _enforcement(routes, proxies):
    progress(f"creating a route {NEW_ROUTES} times on each cluster")
    samples = {cluster: [] for cluster in routes}
    earlier = {cluster: len(proxy.logs("registered")) for cluster, proxy in proxies.items()}
    for number, cluster in enumerate(alternating(routes, NEW_ROUTES)):
        if number % len(routes) == 0:
            _withdraw(routes)
        started = time.perf_counter()
        cluster.create(routes[cluster])
        eventually(lambda cluster=cluster: cluster.refusal("newcomer"), interval=0.002)
        samples[cluster].append(1000 * (time.perf_counter() - started))

    name, (crowded, empty) = "Route created to enforced, 1,000 tenants", samples.values()
    yield Row(name, "ms", median(crowded), median(empty), "an empty cluster")
    yield Row(f"{name}, p99", "ms", p99(crowded), p99(empty), "an empty cluster", at_most=2)
    yield Row(f"{name}, p99", "ms", p99(crowded), at_most=1000)
    writes = [proxy.logs("registered")[earlier[cluster] :] for cluster, proxy in proxies.items()]
    crowded, empty = (median(1000 * write["seconds"] for write in each) for each in writes)
    yield Row(f"{name}: of that, the configuration's write", "ms", crowded, empty, "an empty cluster")


def _withdraw(routes):
    """Until the namespace is out of the configuration, so that the next route has to be registered anew."""
    time.sleep(_GAP_SECONDS)
    for cluster, route in routes.items():
        cluster.delete(route)
    for cluster in routes:
        eventually(lambda cluster=cluster: "newcomer" not in cluster.api.get(VALIDATING).text, interval=0.02)
        expect("the refusal with no route", cluster.refusal("newcomer"), None)
    time.sleep(_GAP_SECONDS)
