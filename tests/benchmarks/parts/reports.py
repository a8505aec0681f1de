"""What it costs to tell tenants: Events in a flood of denials, and health checks for 10,000 routes."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import median

from proxy.model.names import NAME_LABEL
from tests.benchmarks import pods
from tests.benchmarks.backend import Backend
from tests.benchmarks.cluster import Cluster, collection_of, numbered
from tests.benchmarks.results import Row, expect, progress
from tests.benchmarks.tenants import ON_PODS
from tests.benchmarks.usage import cpu_seconds, wait_until_idle
from tests.support.installation import conditions_of
from tests.support.manifests import policy
from tests.support.waiting import eventually

# The flood is spread over so many routes, or it would be a single Event.
DENIALS, FLOODED_ROUTES, BYSTANDERS = 10_000, 40, 20
REST_SECONDS = 60
_WRITERS = 4


def run(directory):
    """`scale` runs `health`, since it has the routes."""
    with Cluster(directory) as cluster:
        flooded, *quiet = tenants = cluster.add_tenants(["flooded", *numbered(2 * BYSTANDERS)])
        routes = [
            *(flooded.route(f"r{n}", validating=[_for_shard(n)]) for n in range(FLOODED_ROUTES)),
            *(each.route(validating=[ON_PODS]) for each in quiet),
        ]
        with Backend(directory, tenants), cluster.proxy() as proxy:
            # Each review meets all these webhooks, and the default share would turn some of the flood away.
            cluster.apply(policy("flood", {NAME_LABEL: flooded.namespace}, budgets={"maxPatchShare": 1}))
            cluster.add_routes(routes)
            cluster.wait_for_routes(proxy, len(routes))
            yield from _events(cluster, quiet)


def _at_rest(proxy):
    """The percentage of a core."""
    progress(f"at rest for {REST_SECONDS} s")
    used, started = cpu_seconds(proxy), time.monotonic()
    time.sleep(REST_SECONDS)
    return 100 * (cpu_seconds(proxy) - used) / (time.monotonic() - started)


def _for_shard(number):
    return ON_PODS | {"objectSelector": {"matchLabels": {"shard": str(number)}}}


def _events(cluster, quiet):
    """The baseline is the same flood as dry runs, which keep the cores as busy and make no Event."""
    with _flood(cluster, "?dryRun=All", at_least=0):
        beside = [_until_its_event(cluster, each.namespace) for each in quiet[:BYSTANDERS]]
    progress(f"{DENIALS:,} denials")
    before, started = _writes(cluster, "events"), time.monotonic()
    with _flood(cluster, "", at_least=DENIALS):
        eventually(lambda: len(_denials(cluster, "flooded")) >= FLOODED_ROUTES)
        during = [_until_its_event(cluster, each.namespace) for each in quiet[BYSTANDERS:]]
    writes = _writes(cluster, "events") - before - BYSTANDERS
    allowed = 51 + int(5 / 4 * (time.monotonic() - started))  # As docs/reference/limits.md says.
    name = "10,000 denials in one namespace"
    yield Row(f"{name}: writes of Events", "", writes, at_most=allowed)
    yield Row(
        f"{name}: until another's Event", "ms", median(during), median(beside), "as dry runs", at_most=1.5
    )


@contextmanager
def _flood(cluster, query, at_least):
    """Denied writes, until the block has ended and there were that many."""
    numbers, ended = iter(range(2**62)), threading.Event()

    def write():
        while (number := next(numbers)) < at_least or not ended.is_set():
            _be_denied(cluster, "flooded", query, shard=str(number % FLOODED_ROUTES))

    with ThreadPoolExecutor(_WRITERS) as pool:
        writers = [pool.submit(write) for _ in range(_WRITERS)]
        try:
            yield
        finally:
            ended.set()
        for writer in writers:
            writer.result()


def _be_denied(cluster, namespace, query="", **labels):
    pod = pods.pod(pods.FORBIDDEN)
    pod["metadata"]["labels"] |= labels
    expect("the answer", cluster.api.post(f"/api/v1/namespaces/{namespace}/pods{query}", pod).status, 403)


def _denials(cluster, namespace):
    return cluster.api.get(f"/api/v1/namespaces/{namespace}/events?fieldSelector=reason=Denied").ok()["items"]


def _until_its_event(cluster, namespace):
    started = time.perf_counter()
    _be_denied(cluster, namespace)
    eventually(lambda: _denials(cluster, namespace), interval=0.002)
    return 1000 * (time.perf_counter() - started)


def _writes(cluster, resource):
    """As the API server counts them, whatever their outcome. The canary's dry runs are none."""
    verbs = "POST|PUT|PATCH|APPLY"
    series = rf'^apiserver_request_total{{.*dry_run="".*,resource="{resource}",.*verb="(?:{verbs})".*}} (.+)'
    return sum(map(float, re.findall(series, cluster.api.get("/metrics").text, re.M)))


def health(cluster, proxy, backend, count):
    """For a cluster at rest whose routes all have a working backend. The whole process's time counts."""
    eventually(lambda: cluster.health().count("True") == count, timeout=600, interval=5)
    wait_until_idle(proxy, cluster.api_server)
    writes, probes = _writes(cluster, "webhookroutes"), backend.connections
    expect("that the API server counts writes of routes", writes > 0, True)
    used = _at_rest(proxy)
    probes, writes = backend.connections - probes, _writes(cluster, "webhookroutes") - writes
    expect("that backends were probed", probes > 0, True)
    expect("healthy routes", cluster.health().count("True"), count)

    name = "Health checks, 10,000 routes at rest"
    yield Row(f"{name}: the leader's whole use of a core", "%", used, at_most=5)
    yield Row(f"{name}: status writes in a minute", "", writes, at_most=0)
    yield Row(f"{name}: probes a second", "", probes / REST_SECONDS)
    yield Row("A new route's dead backend is reported, 10,000 routes", "s", _report_time(cluster), at_most=15)


def _report_time(cluster):
    (tenant,) = cluster.add_tenants(["down"])
    route, started = tenant.route(validating=[ON_PODS]), time.monotonic()
    cluster.create(route)
    path = f"{collection_of(route)}/route"
    found = eventually(lambda: conditions_of(cluster.api.get(path).ok()).get("BackendHealthy"))
    seconds = time.monotonic() - started
    expect("its reason", found["reason"], "ConnectionRefused")
    cluster.delete(route)
    return seconds
