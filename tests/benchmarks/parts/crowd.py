"""Pod creates among 1,000 tenants: behind the proxy, registered natively, and with no webhooks.

Webhooks are cluster-wide state, so each comparison takes two API servers, and one process can be a few
percent faster than another. So both hold the same objects and each comparison runs twice, with their roles
swapped. The geometric mean of the two cancels that factor.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import geometric_mean

from tests.benchmarks.backend import Backend
from tests.benchmarks.cluster import Cluster, numbered, take_turns
from tests.benchmarks.results import Row, expect, p99, pooled, progress, typical
from tests.benchmarks.tenants import five_webhooks
from tests.benchmarks.usage import allowed, wait_until_idle
from tests.support.waiting import eventually

TENANTS, ROUNDS, WRITES = 1000, 5, 200
NAMESPACES = numbered(TENANTS)
ROUTED, UNROUTED = NAMESPACES[TENANTS // 2], "default"


def run(directory):
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        sites = [_Site(stack.enter_context(Cluster(directory / name))) for name in ("a", "b")]
        backend = stack.enter_context(Backend(directory, [each for site in sites for each in site.tenants]))
        list(pool.map(_Site.restore_routes, sites))  # At once, since that is mostly waiting for probes.
        unrouted, routed = zip(_compare(backend, *sites), _compare(backend, *sites[::-1]), strict=True)

    for name, runs, beside, target in (
        ("Pod create, 1,000 tenants of 5 webhooks", routed, "native", 0.75),
        ("Pod create with no route, 1,000 tenants", unrouted, "no webhooks", 1.03),
    ):
        yield Row(name, "ms", *_means(runs, typical), beside, at_most=target, is_headline=True)
        yield Row(f"{name}, p99", "ms", *_means(runs, _p99), beside)


class _Site:
    """A cluster that holds the tenants and their routes. It has no webhooks unless it is put in a state."""

    def __init__(self, cluster):
        self.cluster, self.tenants = cluster, cluster.add_tenants(NAMESPACES)

    def restore_routes(self):
        self.cluster.restore_routes(
            [each.route(validating=five_webhooks(n)) for n, each in enumerate(self.tenants)]
        )
        self._remove_webhooks()

    @contextmanager
    def proxied(self):
        with self.cluster.proxy() as proxy:
            eventually(lambda: "of route" in (self.cluster.refusal(ROUTED) or ""))
            self.cluster.wait_for_routes(proxy, TENANTS)
            yield proxy
        self._remove_webhooks()

    @contextmanager
    def native(self):
        self.cluster.add_native(
            [each.native("validating", five_webhooks(n)) for n, each in enumerate(self.tenants)]
        )
        eventually(lambda: self.cluster.refusal(ROUTED))
        yield
        self._remove_webhooks()

    def _remove_webhooks(self):
        self.cluster.remove_webhooks()
        eventually(lambda: not self.cluster.refusal(ROUTED))


def _compare(backend, ours, other):
    """Both sites' rounds with no route beside no webhooks, and then with a route beside a native webhook."""

    def times(namespace, calls):
        progress(f"in {namespace}: {ROUNDS} rounds of {WRITES} Pods")
        wait_until_idle(ours.cluster.api_server, other.cluster.api_server)
        sides = {site: partial(site.cluster.time_a_write, namespace) for site in (ours, other)}
        answered, reviewed = backend.answered, allowed(proxy)
        rounds = take_turns(sides, ROUNDS, WRITES)
        expect("calls to the backend", backend.answered - answered, 2 * calls)
        expect("reviews by the proxy", allowed(proxy) - reviewed, calls)
        return list(rounds.values())

    with ours.proxied() as proxy:
        unrouted = times(UNROUTED, 0)
        with other.native():
            return unrouted, times(ROUTED, (ROUNDS + 1) * WRITES)


def _means(runs, statistic):
    return [geometric_mean(map(statistic, on_both_sites)) for on_both_sites in zip(*runs, strict=True)]


def _p99(rounds):
    return p99(pooled(rounds))
