"""Pod creates through one API server: a backend behind the proxy, and the same one registered natively."""

from functools import partial

from tests.benchmarks.backend import Backend
from tests.benchmarks.cluster import Cluster, time_writes
from tests.benchmarks.results import Row, expect, p99, pooled, progress, typical
from tests.benchmarks.tenants import ON_PODS, PODS
from tests.benchmarks.usage import allowed
from tests.support.manifests import webhook

ROUNDS, WRITES = 7, 200
LABELS = ("first", "second", "third")
MUTATORS = [webhook(f"/label/{label}", PODS) for label in LABELS]


def run(directory):
    with Cluster(directory) as cluster, cluster.proxy() as proxy:
        tenants = cluster.add_tenants(["routed", "native", "routed-chain", "native-chain"])
        routed, native, routed_chain, native_chain = tenants
        cluster.add_native(
            [native.native("validating", [ON_PODS]), native_chain.native("mutating", MUTATORS)]
        )
        cluster.add_routes([routed.route(validating=[ON_PODS]), routed_chain.route(mutating=MUTATORS)])
        with Backend(directory, tenants) as backend:
            cluster.wait_for_routes(proxy, 2)
            for tenant in (routed, native):
                assert cluster.refusal(tenant.namespace), f"{tenant.namespace} admits the forbidden Pod"
            sides = {
                each.namespace: partial(cluster.time_a_write, each.namespace, LABELS if chain else ())
                for each, chain in zip(tenants, (False, False, True, True), strict=True)
            }
            progress(f"{ROUNDS} rounds of {WRITES} Pods in each of {len(sides)} namespaces")
            before, each_side = backend.answered, (ROUNDS + 1) * WRITES
            times = time_writes(sides, ROUNDS, WRITES)
            expect("calls to the backend", backend.answered - before, 2 * each_side * (1 + len(MUTATORS)))
            for type_ in ("validating", "mutating"):
                expect(f"{type_} reviews by the proxy", allowed(proxy, type_), each_side)

    one, chain = (times["routed"], times["native"]), (times["routed-chain"], times["native-chain"])
    yield Row("Pod create, one validating webhook", "ms", *map(typical, one), "native", at_most=1.2)
    yield Row("Pod create, one validating webhook, p99", "ms", *map(p99, map(pooled, one)), "native")
    yield Row("Pod create, three mutators", "ms", *map(typical, chain), "native")
    yield Row("Pod create, three mutators, p99", "ms", *map(p99, map(pooled, chain)), "native")
