"""No route that the CRD admits makes the API server refuse the configuration."""

from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.controllers.registration.entries import Renderer
from proxy.model.configuration import COLLECTIONS
from proxy.model.discovery import Discovery, Served
from proxy.routing.policy import Policy
from tests.support.certificates import identity
from tests.support.manifests import route, rule, unique
from tests.support.routes import BACKEND, hooks_by_namespace, plan_of, table_of
from tests.support.waiting import eventually

CA = identity("webhook-proxy").ca
POLICY = Policy(excluded_resources=["secrets", "*.shop.example"])
ODD_NAMES = st.from_regex(r"[a-z0-9][-a-z0-9.]{0,62}", fullmatch=True)


def submit(cluster, type_, table, query="?dryRun=All"):
    table.policy = POLICY
    renderer = Renderer(type_, "webhook-proxy", CA)
    webhooks = renderer.webhooks(plan_of(type_, table, renderer.entry_bytes()).entries)
    body = {"metadata": {"name": unique("any")}, "webhooks": webhooks}
    stored = cluster.api.post(COLLECTIONS[type_] + query, body).ok()
    assert stored["webhooks"] == webhooks  # Or the proxy would never see its own write as done.
    return f"{COLLECTIONS[type_]}/{body['metadata']['name']}"


def test_any_routes_give_a_valid_configuration(new_control_plane):
    plane = new_control_plane()
    plane.install()
    plane.kubectl("delete", "validatingwebhookconfiguration", "webhook-proxy-guard")
    routes = "/apis/webhookproxy.dev/v1alpha1/namespaces/default/webhookroutes?dryRun=All"
    eventually(lambda: plane.api.post(routes, route("default", "r", BACKEND)).status == 201)

    @settings(max_examples=100, derandomize=True, deadline=None, database=None)
    @given(st.sampled_from(list(COLLECTIONS)), hooks_by_namespace(ODD_NAMES))
    def check(type_, tenants):
        first = [{**hook, "name": f"w{n}"} for n, hook in enumerate(next(iter(tenants.values())))]
        plane.api.post(routes, route("default", "r", BACKEND, **{type_: first})).ok()
        submit(plane, type_, table_of(type_, tenants))

    check()


def test_the_largest_configuration_fits_in_etcd(cluster):
    discovery = Discovery(Served(f"g{n}.example", "v1", "things", "Thing", True) for n in range(300))
    tenants = {
        f"plain-{n:050}": [{"rules": [rule([f"{n}-{m:060}" for m in range(20)])]}] for n in range(1500)
    }
    tenants |= {
        f"greedy-{n:050}": [{"rules": [rule("*", groups="*", versions=[f"v{n}x{v}" for v in range(8)])]}]
        for n in range(80)
    }
    cluster.api.delete(submit(cluster, "mutating", table_of("mutating", tenants, discovery), query="")).ok()
