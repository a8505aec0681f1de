"""Which writes go on while the proxy is down. One namespace has native webhooks, to say what is right."""

from contextlib import ExitStack
from functools import partial

import pytest

from proxy.model.configuration import COLLECTIONS
from tests.support.definitions import define_orders, order, version
from tests.support.installation import LEASE, MUTATING, conditions_of, entries_for
from tests.support.manifests import config_map, pod, rule, unique, webhook
from tests.support.proxy import Proxy
from tests.support.tenant import Tenant
from tests.support.waiting import eventually

SHOP, MALL = "shop.example", "mall.example"
ORDERS = rule("orders", "*", SHOP)
CHOSEN = {"objectSelector": {"matchLabels": {"chosen": "yes"}}}


def fail(*rules, **fields):
    return {"rules": list(rules), "failurePolicy": "Fail", **fields}


def ignore(*rules, **fields):
    return {"rules": list(rules), "failurePolicy": "Ignore", **fields}


OPERATORS = {
    "its own objects and Pods": [fail(ORDERS), ignore(rule("pods", "*"))],
    "other operations and subresources": [
        ignore(rule("pods/*", "*")),
        fail(rule("pods", "DELETE"), rule("pods/status", "UPDATE")),
    ],
    "a wildcard that overlaps": [
        ignore(rule("pods configmaps", "*"), rule("*", "*", f"{SHOP} {MALL}")),
        fail(ORDERS, rule("configmaps")),
        ignore(rule("pods configmaps")),
    ],
    "wildcards that cross": [fail(rule("pods orders", "CREATE", "*", "*")), ignore(rule("*", "*", MALL))],
    "selectors": [fail(rule("configmaps"), **CHOSEN), ignore(rule("pods")), fail(ORDERS)],
}


def outcomes(tenant):
    """Whether each of a set of writes is admitted, and the webhooks that it reaches."""
    dry, label = "?dryRun=All", {"metadata": {"labels": {"a": "b"}}}
    manifests = {
        "Pod": pod(),
        "ConfigMap": config_map(),
        "chosen ConfigMap": config_map(labels={"chosen": "yes"}),
        **{f"{g}/{v}": order(f"{g}/{v}", "o") for g in (SHOP, MALL) for v in ("v1", "v2")},
    }
    writes = {name: (tenant.create, manifest, dry) for name, manifest in manifests.items()} | {
        "Pod update": (tenant.api.patch, tenant.path(f"pods/web{dry}"), label),
        "Pod status": (tenant.api.patch, tenant.path(f"pods/web/status{dry}"), label),
        "Pod delete": (tenant.api.delete, tenant.path(f"pods/web{dry}")),
    }
    found = {}
    for name, (send, *arguments) in writes.items():
        tenant.backend.calls.clear()
        found[name] = (send(*arguments).status < 300, [call.path for call in tenant.backend.calls])
    return found


def with_webhooks(tenant, hooks):
    tenant.create(pod("web")).ok()
    for number in range(len(hooks)):
        tenant.backend.behaviours[f"/{number}"] = tenant.backend.behaviours["/allow"]
    return [webhook(f"/{number}") | hook for number, hook in enumerate(hooks)]


@pytest.fixture(scope="module", autouse=True)
def definitions(plane):
    for group in (SHOP, MALL):
        define_orders(plane.api, group, version("v1"), version("v2"))


@pytest.fixture
def stack(plane):
    with ExitStack() as stack:
        yield stack
    plane.api.delete(LEASE)


@pytest.mark.parametrize("type_", COLLECTIONS)
def test_each_webhook_keeps_its_failure_policy_while_the_proxy_is_down(plane, stack, type_):
    proxy, pairs = stack.enter_context(Proxy.on_cluster(plane)), {}
    for name, hooks in OPERATORS.items():
        routed, native = pairs[name] = [stack.enter_context(Tenant(plane)) for _ in range(2)]
        webhooks = [native.native(hook) for hook in with_webhooks(native, hooks)]
        plane.api.post(
            COLLECTIONS[type_], {"metadata": {"name": unique("native")}, "webhooks": webhooks}
        ).ok()
        routed.route(**{type_: with_webhooks(routed, hooks)}, wait=False)

    def calls(tenant):
        order_of = sorted if type_ == "validating" else list
        return {write: order_of(paths) for write, (_, paths) in outcomes(tenant).items()}

    for name, (routed, native) in pairs.items():
        routed.wait_for()
        assert calls(routed) == calls(native), name

    proxy.kill()
    for name, (routed, native) in pairs.items():
        native.backend.stop()
        expected = outcomes(native)
        assert {admitted for admitted, _ in expected.values()} == {True, False}
        assert outcomes(routed) == expected, name


def test_while_entries_are_split_and_joined_each_mutator_runs_once_and_in_order(plane, stack):
    stack.enter_context(Proxy.on_cluster(plane))
    tenant = stack.enter_context(Tenant(plane))
    wide, narrow = with_webhooks(tenant, [ignore(rule("*")), ignore(rule("configmaps"))])
    seen = set()

    def write_until_ready(generation):
        tenant.backend.calls.clear()
        statuses = [tenant.create(manifest, "?dryRun=All").status for manifest in (config_map(), pod())]
        seen.add((*statuses, *(call.path for call in tenant.backend.calls)))
        ready = conditions_of(tenant.api.get(f"{tenant.routes}/route").ok())["Ready"]
        return (ready["status"], ready["observedGeneration"]) == ("True", generation)

    tenant.route(mutating=[wide, narrow])
    for policy, count in (("Fail", 2), ("Ignore", 1)):
        stored = tenant.route(mutating=[wide, narrow | {"failurePolicy": policy}], wait=False)
        eventually(partial(write_until_ready, stored["metadata"]["generation"]), interval=0)
        assert sum(entry["matchPolicy"] == "Exact" for entry in entries_for(tenant, MUTATING)) == count
    assert seen == {(201, 201, "/0", "/1", "/0")}
