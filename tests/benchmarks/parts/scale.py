"""10,000 routes in 5,000 namespaces of a real cluster: throughput, start-up, health checks and memory."""

import time
from collections import deque
from contextlib import contextmanager
from datetime import datetime
from statistics import median

from tests.benchmarks import pods
from tests.benchmarks.backend import Backend
from tests.benchmarks.cluster import Cluster, numbered
from tests.benchmarks.load import alternating, ask, probed_p99, probing, saturate
from tests.benchmarks.parts import reports
from tests.benchmarks.results import Row, expect, progress
from tests.benchmarks.tenants import other_webhooks
from tests.benchmarks.usage import allowed, megabytes, metric, wait_until_idle
from tests.support.manifests import rule, webhook
from tests.support.waiting import eventually

NAMESPACES, OPERATIONS = 5000, ("CREATE", "UPDATE")
ROUTES = NAMESPACES * len(OPERATIONS)
STARTS, ROUNDS, REVIEWS = 3, 8, 5000
SOAK_CYCLES, CHURN = 12, 250


def run(directory):
    with Cluster(directory / "large", prefix=19) as large, Cluster(directory / "small") as small:
        tenants, few = large.add_tenants(numbered(NAMESPACES)), small.add_tenants(numbered(NAMESPACES // 10))
        routes, few_routes = _routes(tenants), _routes(few)
        # First, or every route would be reported as down, and recover while it is measured.
        with Backend(directory, [*tenants, *few]) as backend:
            large.restore_routes(routes)
            small.restore_routes(few_routes[:1])
            rates, starts = _throughput(directory, backend, {large: ROUTES, small: 1})
            yield Row("Reviews per second, 10,000 routes", "", *rates, "one route", at_least=0.95)
            small.restore_routes(few_routes[1:], len(few_routes))
            usual = median(_start_once(small, len(few_routes)) for _ in range(STARTS))
            yield Row("Start to ready, 10,000 routes", "s", median(starts), usual, "1,000 routes", at_most=10)
            with large.proxy() as proxy:
                yield from reports.health(large, proxy, backend, ROUTES)
                yield from _soak(large, proxy, backend, routes)


def _routes(tenants):
    """Two for each, with a validating and a mutating webhook. A Pod review reaches exactly one webhook."""
    return [
        tenant.route(
            operation.lower(),
            validating=[webhook("/validate", rule("pods", operation))],
            mutating=[other_webhooks(number)[position]],
        )
        for number, tenant in enumerate(tenants)
        for position, operation in enumerate(OPERATIONS)
    ]


def _throughput(directory, backend, sizes):
    """Each cluster's rate, over several processes since they differ a little, and the large one's starts."""
    review, (large, small) = directory / "review.json", sizes
    review.write_bytes(pods.review(numbered(1)[0]))
    rates, starts = {cluster: [] for cluster in sizes}, []
    for start in range(STARTS):
        progress(f"throughput {start + 1} of {STARTS}: {ROUNDS} rounds of {REVIEWS:,} reviews")
        with _started(large, sizes[large]) as (first, seconds), small.proxy() as second:
            starts.append(seconds)
            proxies, answered = {large: first, small: second}, backend.answered
            clients = {cluster: cluster.proxy_client(proxy) for cluster, proxy in proxies.items()}
            for cluster, proxy in proxies.items():
                wait_until_idle(proxy, cluster.api_server)
                saturate(clients[cluster], review, REVIEWS)
            for cluster in alternating(sizes, ROUNDS):
                rates[cluster].append(saturate(clients[cluster], review, REVIEWS))
            expect("reviews by each proxy", {allowed(first), allowed(second)}, {(1 + ROUNDS) * REVIEWS})
            expect("calls to the backend", backend.answered - answered, 2 * (1 + ROUNDS) * REVIEWS)
    return map(median, rates.values()), starts


@contextmanager
def _started(cluster, routes):
    """Yields a proxy, and its seconds from start to ready."""
    started = time.time()
    with cluster.proxy() as proxy:
        expect("routes when ready", metric(proxy, 'routes{ready="true"}'), routes)
        yield proxy, datetime.fromisoformat(proxy.logs("ready")[0]["time"]).timestamp() - started


def _start_once(cluster, routes):
    with _started(cluster, routes) as (_, seconds):
        return seconds


def _soak(cluster, proxy, backend, routes):
    """Every route takes traffic, and so has its series. Routes are then replaced by ones of another name."""
    cluster.wait_for_routes(proxy, ROUTES)
    yield Row("Memory, 10,000 routes, at rest", "MB", megabytes(proxy), at_most=185)

    progress(f"a review for each of {ROUTES:,} routes")
    client, answered = cluster.proxy_client(proxy), backend.answered
    _visit(client, routes)
    oldest_first, memory = deque(routes[len(OPERATIONS) :]), []
    with probing(client, pods.review(numbered(1)[0])) as latencies:
        for cycle in range(SOAK_CYCLES):
            old = [oldest_first.popleft() for _ in range(CHURN)]
            new = [each | {"metadata": each["metadata"] | {"name": f"r{n}"}} for n, each in enumerate(old)]
            for route in old:
                cluster.delete(route)
            cluster.add_routes(new)
            cluster.wait_until_ready(new[-1])
            _visit(client, new)
            eventually(lambda: proxy.scrape().status == 200)
            memory.append(megabytes(proxy))
            progress(f"soak {cycle + 1} of {SOAK_CYCLES}: {memory[-1]:.0f} MB")
    expect(
        "calls to the backend", backend.answered - answered, ROUTES + SOAK_CYCLES * CHURN + 1 + len(latencies)
    )

    third = SOAK_CYCLES // 3
    late, early = median(memory[-third:]), median(memory[:third])
    yield Row(
        "Memory, 10,000 routes all in use, peak",
        "MB",
        megabytes(proxy, "VmHWM"),
        at_most=285,
        is_headline=True,
    )
    yield Row("Memory late in a soak with route churn", "MB", late, early, "early in it", at_most=1.05)
    yield Row("A review during that soak, p99", "ms", probed_p99(latencies))


def _visit(client, routes):
    for route in routes:
        (operation,) = route["spec"]["validating"][0]["rules"][0]["operations"]
        ask(client, pods.review(route["metadata"]["namespace"], operation))
