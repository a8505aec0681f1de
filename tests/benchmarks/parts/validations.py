"""Pod creates under a route's `validations`, beside the same rules in OPA and in the API server itself."""

from contextlib import contextmanager
from functools import partial

from tests.benchmarks.cluster import Cluster, take_turns
from tests.benchmarks.results import Row, expect, progress, typical
from tests.benchmarks.rules import RULES, as_policies, as_rego, as_webhook
from tests.benchmarks.tenants import PODS
from tests.benchmarks.usage import allowed, wait_until_idle
from tests.support import manifests
from tests.support.process import Process
from tests.support.tools import tool
from tests.support.waiting import eventually

ROUNDS, WRITES = 5, 200


def run(directory):
    with Cluster(directory) as cluster, cluster.proxy() as proxy:
        compare = partial(_compare, cluster, proxy)
        for count, (name, rules) in enumerate((("one rule", RULES[:1]), ("twenty rules", RULES)), 1):
            routed, native = cluster.add_tenants([f"routed-{count}", f"opa-{count}"])
            route = manifests.route(routed.namespace, "route", None, validating=[as_webhook(rules)])
            cluster.add_routes([route])
            cluster.wait_until_ready(route)
            measure = f"Pod create under {name} in `validations`"
            with _opa(directory / native.namespace, cluster, native, rules):
                yield Row(
                    measure,
                    "ms",
                    *compare(rules, routed, native),
                    "native OPA",
                    at_most=0.9,
                    is_headline=True,
                )
        # Last, because every write in the cluster is matched against them.
        (native,) = cluster.add_tenants(["policies"])
        cluster.apply(*as_policies(RULES, native.namespace))
        yield Row(measure, "ms", *compare(RULES, routed, native), "twenty ValidatingAdmissionPolicies")


@contextmanager
def _opa(directory, cluster, tenant, rules):
    """As a native webhook. It logs no request, as the proxy does not."""
    certificate, key, _ = tenant.identity.write(directory)
    (directory / "rules.rego").write_text(as_rego(rules))
    command = [tool("opa"), "run", "--server", "--skip-version-check", "--log-level=error"]
    command += [f"--addr={tenant.address}:{tenant.port}", f"--tls-cert-file={certificate}"]
    command += [f"--tls-private-key-file={key}", directory / "rules.rego"]
    configuration = tenant.native("validating", [manifests.webhook("/", PODS)])
    with Process(command, directory / "log") as opa:
        cluster.create(configuration)
        opa.wait_until(partial(_enforces, cluster, tenant, rules[0]))
        yield
        cluster.delete(configuration)


def _compare(cluster, proxy, rules, *tenants):
    progress(f"{len(rules)} beside {tenants[1].namespace}: {ROUNDS} rounds of {WRITES}")
    for tenant in tenants:
        for rule in rules:
            eventually(partial(_enforces, cluster, tenant, rule))
    wait_until_idle(proxy, cluster.api_server)
    sides = {each.namespace: partial(cluster.time_a_write, each.namespace) for each in tenants}
    reviewed = allowed(proxy)
    times = take_turns(sides, ROUNDS, WRITES)
    expect("reviews by the proxy", allowed(proxy) - reviewed, (ROUNDS + 1) * WRITES)
    return map(typical, times.values())


def _enforces(cluster, tenant, rule):
    answer = cluster.api.post(f"/api/v1/namespaces/{tenant.namespace}/pods?dryRun=All", rule.broken_by())
    assert answer.status != 201 and rule.message in answer.message, f"{rule.message}: {answer.text[:500]}"
    return True
