"""From a WebhookRoute to entries in the webhook configurations, and to enforcement."""

import json

import pytest

from tests.support.definitions import define_orders, order, version
from tests.support.installation import MUTATING, VALIDATING, entries_for, wait_for_reason
from tests.support.manifests import config_map, pod, rule, unique, webhook
from tests.support.picky_cluster import ADDED_TERM, MESSAGE, amending_selectors, refusing_wildcards
from tests.support.waiting import eventually

EVERYTHING = rule("*/*", "*", "*", "*")


def test_two_tenants_each_get_their_own_backend_through_kubectl(cluster, new_tenant):
    strict, helpful, unrouted = new_tenant(), new_tenant(), new_tenant()
    cluster.apply(
        strict.manifest(validating=[webhook("/deny")]), helpful.manifest(mutating=[webhook("/label")])
    )
    for tenant in (strict, helpful):
        cluster.kubectl("wait", "--for=condition=Ready", "whr/route", "-n", tenant.namespace, "--timeout=60s")

    def create(tenant):
        return cluster.kubectl("create", "configmap", "c", "-n", tenant.namespace, "-ojson", check=False)

    refusal = f'webhook "deny.example.com" of route {strict.namespace}/route: denied by the backend'
    assert refusal in create(strict).stderr
    assert json.loads(create(helpful).stdout)["metadata"]["labels"] == {"mutated": "true"}
    assert "labels" not in json.loads(create(unrouted).stdout)["metadata"]
    header, row = cluster.kubectl("get", "whr", "-n", strict.namespace).stdout.splitlines()
    assert header.split() == ["NAME", "SERVICE", "READY", "REASON", "HEALTHY", "AGE"]
    assert row.split()[:4] == ["route", "backend", "True", "Ready"]


def test_ready_means_that_the_current_generation_is_enforced(new_tenant):
    tenants = [new_tenant() for _ in range(8)]
    for resource, manifest in (("configmaps", config_map), ("pods", pod)):
        for tenant in tenants:
            tenant.route(validating=[webhook("/deny", rule(resource))], wait=False)
        for tenant in reversed(tenants):
            tenant.wait_for()
            assert tenant.create(manifest()).status == 403


def test_namespaces_share_an_entry_only_if_rules_and_strictness_agree(new_tenant):
    first, second, lenient = new_tenant(), new_tenant(), new_tenant()
    rules = rule("limitranges")
    first.route(validating=[webhook("/allow", rules, timeoutSeconds=3)], wait=False)
    lenient.route(validating=[webhook("/allow", rules, failurePolicy="Ignore")], wait=False)
    second.route(validating=[webhook("/deny", rules, timeoutSeconds=7)])
    (shared,), (own,) = entries_for(first), entries_for(lenient)
    assert entries_for(second) == [shared]
    assert (shared["failurePolicy"], shared["timeoutSeconds"], shared["matchPolicy"]) == ("Fail", 8, "Exact")
    assert own["failurePolicy"] == "Ignore"
    assert entries_for(first, MUTATING) == []


def test_a_deleted_route_leaves_no_entry_and_no_series(tenant, proxy):
    tenant.route(validating=[webhook("/deny")])
    assert tenant.create().status == 403
    assert proxy.metric("backend_calls_total", namespace=tenant.namespace, outcome="denied") == 1
    assert proxy.metric("routes", ready="true") >= 1
    tenant.api.delete(f"{tenant.routes}/route").ok()
    eventually(lambda: not entries_for(tenant))
    assert tenant.create().status == 201
    assert tenant.namespace not in proxy.scrape().text


def test_a_route_that_a_finalizer_holds_is_out_of_force(tenant):
    tenant.route(validating=[webhook("/deny")])
    path = f"{tenant.routes}/route"
    tenant.api.patch(path, {"metadata": {"finalizers": ["example.com/hold"]}}).ok()
    tenant.api.delete(path).ok()
    tenant.wait_for(status="False")
    assert tenant.create().status == 201
    tenant.api.patch(path, {"metadata": {"finalizers": None}}).ok()


@pytest.mark.parametrize(("configuration", "type_"), [(VALIDATING, "validating"), (MUTATING, "mutating")])
def test_an_emptied_configuration_is_repaired(tenant, configuration, type_):
    tenant.route(**{type_: [webhook("/deny")]})
    tenant.api.patch(configuration, {"webhooks": None}).ok()
    eventually(lambda: entries_for(tenant, configuration))
    eventually(lambda: tenant.create().status == 403)


def test_applying_the_install_again_keeps_the_entries(cluster, tenant):
    tenant.route(validating=[webhook("/deny")])
    cluster.install()
    assert entries_for(tenant)
    assert tenant.create().status == 403


def test_a_change_that_needs_no_other_entry_writes_nothing(tenant, proxy):
    tenant.route(validating=[webhook("/allow")])
    writes = proxy.metric("registration_writes_total")
    tenant.route(validating=[webhook("/deny")])
    assert tenant.create().status == 403
    assert proxy.metric("registration_writes_total") == writes


def test_a_version_that_a_crd_gains_later_is_no_way_around_a_webhook(tenant):
    group = f"{unique('shop')}.example"
    crd = define_orders(tenant.api, group, version("v1"))
    tenant.route(validating=[webhook("/deny", rule("orders", groups=group))])
    tenant.api.patch(crd, {"spec": {"versions": [version("v1"), version("v2")]}}).ok()
    first = eventually(lambda: (r := tenant.create(order(f"{group}/v2", "o"))).status != 404 and r)
    assert first.status == 403
    assert tenant.backend.calls[-1].object["apiVersion"] == f"{group}/v1"


@pytest.mark.parametrize(("named", "sent"), [("v0", "v0"), ("v0 v2", "v2")])
def test_a_webhook_for_a_version_that_is_no_longer_served_still_runs_once(tenant, named, sent):
    group = f"{unique('shop')}.example"
    define_orders(tenant.api, group, version("v0") | {"served": False}, version("v1"), version("v2"))
    tenant.route(validating=[webhook("/deny", rule("orders", groups=group, versions=named))])
    assert tenant.create(order(f"{group}/v1", "o")).status == 403
    assert [call.object["apiVersion"] for call in tenant.backend.calls] == [f"{group}/{sent}"]


def test_a_wildcard_leaves_out_what_is_never_routed(tenant, proxy):
    tenant.route(mutating=[webhook("/deny", EVERYTHING)])
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "r"}}
    reviews = proxy.metric("reviews_total", type="mutating")
    assert tenant.create(role).status == 201
    labels = {"metadata": {"labels": {"a": "b"}}}
    assert tenant.api.patch(f"/api/v1/namespaces/{tenant.namespace}", labels).status == 200
    assert tenant.api.patch(f"{tenant.routes}/route", labels).status == 200
    assert proxy.metric("reviews_total", type="mutating") == reviews
    assert tenant.create().status == 403


def test_a_route_near_etcds_size_limit_is_followed_and_hurts_nobody(new_tenant):
    large, other = new_tenant(), new_tenant()
    values = [f"{number:063}" for number in range(256)]
    selector = {"matchExpressions": [{"key": "k", "operator": "NotIn", "values": values}]}
    hooks = [webhook("/deny", objectSelector=selector) | {"name": f"w{n}.example.com"} for n in range(64)]
    manifest = large.manifest(validating=hooks)
    assert len(json.dumps(manifest)) > 1_000_000
    large.api.post(large.routes, manifest).ok()
    large.wait_for()
    other.route(validating=[webhook("/deny")])
    assert (large.create().status, other.create().status) == (403, 403)


@pytest.mark.parametrize(
    "rules",
    [[EVERYTHING], [rule([f"{n}-{m:090}" for m in range(200)]) for n in range(2)]],
    ids=["as written", "widened by the proxy"],
)
def test_a_route_that_the_cluster_refuses_is_left_out_and_told_why(new_tenant, proxy, rules):
    offender, other = new_tenant(), new_tenant()
    offender.route("modest", mutating=[webhook("/deny", rule("pods"))])
    with refusing_wildcards(offender.plane):
        for number, each in enumerate(rules):
            offender.route(f"wide-{number}", mutating=[webhook("/allow", each)], wait=False)
        other.route(mutating=[webhook("/deny")])
        found = wait_for_reason(offender, "Ready", "RegistrationRefused", f"wide-{len(rules) - 1}")
        assert MESSAGE in found["Ready"]["message"]
        offender.wait_for("modest")
        assert (other.create().status, offender.create(pod()).status) == (403, 403)
        assert proxy.metric("registration_lag_seconds") == 0


@pytest.mark.parametrize("widened", [False, True])
def test_one_converted_entry_serves_every_group_of_a_version(tenant, widened):
    groups = [f"{unique('shop')}.example" for _ in range(2)]
    for group in groups:
        define_orders(tenant.api, group, version("v1"), version("v2"))
    hooks = [webhook("/deny", rule("orders", groups="*"))]
    if widened:
        hooks.append(
            webhook("/allow", *(rule([f"{n}-{m:090}" for m in range(200)], "DELETE") for n in range(2)))
        )
        tenant.route("long", validating=[webhook("/allow", hooks[-1]["rules"].pop())])
    tenant.route(validating=hooks)
    _, converted = entries_for(tenant)
    assert (converted["rules"][0]["resources"] == ["*/*"]) == widened
    for group in groups:
        assert tenant.create(order(f"{group}/v2", "o")).status == 403
    assert [call.object["apiVersion"] for call in tenant.backend.calls] == [f"{group}/v1" for group in groups]


def test_beside_a_controller_that_amends_selectors_routes_stay_enforced_and_writes_settle(new_tenant, proxy):
    reached, unselected = new_tenant(), new_tenant()
    unselected.label({ADDED_TERM["key"]: "true"})
    for tenant in (reached, unselected):
        tenant.route(validating=[webhook("/deny")], mutating=[webhook("/label")])
    writes = proxy.metric("registration_writes_total")
    with amending_selectors(reached.plane, VALIDATING, MUTATING) as passes:
        found = wait_for_reason(unselected, "Ready", "NamespaceNotSelected")
        eventually(lambda: passes[-30:] == [False] * 30)
        assert proxy.metric("registration_writes_total") - writes <= 2
        assert ADDED_TERM["key"] in found["Ready"]["message"]
        assert proxy.metric("registration_amended") == 2
        assert (reached.create().status, unselected.create().status) == (403, 201)
    for configuration in (VALIDATING, MUTATING):
        reached.api.patch(configuration, {"webhooks": None}).ok()
    unselected.wait_for()
    assert unselected.create().status == 403
    eventually(lambda: proxy.metric("registration_amended") == 0)


def test_an_object_that_no_webhook_selects_does_not_reach_the_proxy(tenant, proxy):
    selected = {"objectSelector": {"matchLabels": {"checked": "yes"}}}
    tenant.route(validating=[webhook("/deny", rule("pods"), **selected), webhook("/warn")])
    reviews = proxy.metric("reviews_total", type="validating")
    assert tenant.create(pod()).status == 201
    assert proxy.metric("reviews_total", type="validating") == reviews
    assert tenant.create(pod(labels={"checked": "yes"})).status == 403
    assert tenant.create(config_map(labels={"checked": "yes"})).warnings
    assert [call.path for call in tenant.backend.calls] == ["/deny", "/warn"]
