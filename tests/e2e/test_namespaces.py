"""A route's reach ends at its namespace."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.manifests import config_map, pod, rule, unique, webhook

EVERYTHING = rule("*/*", "*", "*", "*")


def route_everything(tenant):
    tenant.route(validating=[webhook("/allow", EVERYTHING)], mutating=[webhook("/allow", EVERYTHING)])


def write_all_sorts(tenant):
    """Returns the number of writes."""
    name = tenant.create().ok()["metadata"]["name"]
    tenant.api.patch(tenant.path(f"configmaps/{name}"), {"data": {"a": "b"}}).ok()
    tenant.api.delete(tenant.path(f"configmaps/{name}")).ok()
    name = tenant.create(pod()).ok()["metadata"]["name"]
    tenant.api.patch(tenant.path(f"pods/{name}/status"), {"status": {"message": "up"}}).ok()
    return 5


def test_a_backend_receives_the_reviews_of_its_own_namespace_and_no_others(cluster, new_tenant):
    *routed, bystander = tenants = [new_tenant() for _ in range(4)]
    for tenant in routed:
        route_everything(tenant)
        tenant.backend.calls.clear()

    with ThreadPoolExecutor(8) as pool:
        writes = sum(pool.map(write_all_sorts, tenants * 5)) // len(tenants)
    for tenant in tenants:
        cluster.api.patch(f"/api/v1/namespaces/{tenant.namespace}", {"metadata": {"labels": {"a": "b"}}}).ok()
    cluster.api.post("/api/v1/namespaces/kube-system/configmaps", config_map()).ok()
    cluster.api.post(
        "/apis/rbac.authorization.k8s.io/v1/clusterroles", {"metadata": {"name": unique("role")}}
    ).ok()

    assert bystander.backend.calls == []
    for tenant in routed:
        seen = [
            (call.request.get("namespace"), call.request["kind"]["kind"]) for call in tenant.backend.calls
        ]
        assert set(seen) == {(tenant.namespace, "ConfigMap"), (tenant.namespace, "Pod")}
        # Distinct ones: the API server asks again when it finds that its cached object was stale.
        assert (
            len({(call.request["name"], call.request["operation"]) for call in tenant.backend.calls})
            == writes
        )


def test_a_namespace_with_no_route_sends_nothing_to_the_proxy(new_tenant, proxy):
    routed, unrouted = new_tenant(), new_tenant()
    route_everything(routed)

    def reviews():
        return sum(proxy.metric("reviews_total", type=type_) for type_ in ("validating", "mutating"))

    before = reviews()
    write_all_sorts(unrouted)
    assert reviews() == before
    writes = write_all_sorts(routed)
    assert reviews() >= before + 2 * writes
