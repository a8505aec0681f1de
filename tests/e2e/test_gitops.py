"""The rendered chart, applied as Argo CD and Flux apply it, and the manual's examples for them."""

import json
import re
import subprocess

import pytest
import yaml

from proxy.cel.language import evaluate
from tests.support import chart
from tests.support.commands import definition
from tests.support.control_plane import PROXY
from tests.support.installation import conditions_of, wait_for_reason
from tests.support.manifests import policy, unique, webhook
from tests.support.proxy import Proxy
from tests.support.status import POLICIES
from tests.support.tenant import Tenant
from tests.support.tools import ROOT, tool

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
ORDERS = "orders.shop.example"
VALUES = {
    "createNamespace": True,
    "conversion": [{"crd": ORDERS, "defaultNamespace": "home"}],
    "webhookConfigurations": chart.FULL_VALUES["webhookConfigurations"],
    "networkPolicy": {"enabled": True},
    "autoscaling": {"enabled": True},
}


def sync(plane):
    """With no --force-conflicts, so a field that the proxy writes too would fail it. Returns the objects."""
    apply = ["apply", "--server-side", "--field-manager=gitops", "--show-managed-fields", "--output=json"]
    return json.loads(plane.kubectl(*apply, "-f", "-", stdin=chart.template(VALUES)).stdout)["items"]


def stored(plane):
    get = ["get", "--show-managed-fields", "--output=json", "-f", "-"]
    return json.loads(plane.kubectl(*get, stdin=chart.template(VALUES)).stdout)["items"]


@pytest.fixture(scope="module")
def synced(new_control_plane):
    """A cluster where the proxy has written all that it writes, and has stopped: any change is a sync's."""
    plane = new_control_plane()
    plane.api.post(CRDS, definition(ORDERS, versions=("v1", "v2"))).ok()
    flags = chart.container(next(each for each in sync(plane) if each["kind"] == "Deployment"))["args"]
    conversion = [flag for flag in flags if flag.startswith("--conversion=")]
    with Proxy.on_cluster(plane, *conversion) as replica, Tenant(plane, "home") as home:
        home.route(validating=[webhook("/deny")], mutating=[webhook("/label")], conversion=[{"crd": ORDERS}])
        sync(plane)
        assert home.create().status == 403
        assert replica.terminate() == 0
    return plane


def test_repeated_server_side_applies_change_nothing(synced):
    before = stored(synced)
    assert all(each["webhooks"] for each in before if each["kind"].endswith("WebhookConfiguration"))
    for _ in range(3):
        sync(synced)
    assert stored(synced) == before


def test_an_apply_starts_nothing_that_would_release_a_crd(synced):
    assert synced.kubectl("get", "jobs,pods", "--all-namespaces", "--output=name").stdout == ""
    assert synced.api.get(f"{CRDS}/{ORDERS}").ok()["spec"]["conversion"]["strategy"] == "Webhook"


def test_the_proxy_owns_only_the_fields_that_the_manual_names(synced):
    owned = {
        (each["metadata"]["name"], field, *(fields if field == "f:metadata" else ()))
        for each in stored(synced)
        for manager in each["metadata"].get("managedFields", [])
        if manager["manager"].startswith(PROXY)
        for field, fields in manager["fieldsV1"].items()
    }
    assert owned - {("webhook-proxy-guard", "f:metadata", "f:annotations")} == {
        ("0-webhook-proxy", "f:webhooks"),
        ("webhook-proxy-guard", "f:webhooks"),
    }


def test_every_configuration_has_the_given_annotations_and_labels(synced):
    found = [each["metadata"] for each in stored(synced) if each["kind"].endswith("WebhookConfiguration")]
    assert len(found) == 3
    for field, given in VALUES["webhookConfigurations"].items():
        assert all(given.items() <= metadata[field].items() for metadata in found)


def example(containing):
    blocks = re.findall(
        r"^```yaml\n(.*?)^```", (ROOT / "docs/operating/platforms.md").read_text(), re.M | re.S
    )
    (only,) = (yaml.safe_load(each) for each in blocks if containing in each)
    return only


def test_the_examples_values_render_the_objects_that_they_ignore():
    assert chart.render(example("kind: HelmRelease")["spec"]["values"])
    application = example("kind: Application")["spec"]
    rendered = chart.render(application["source"]["helm"]["valuesObject"])
    assert {"{kind}/{name}".format(**each) for each in application["ignoreDifferences"]} == {
        f"CustomResourceDefinition/{ORDERS}",
        *(name for name in rendered if "WebhookConfiguration/" in name),
    }


def flux_health(route):
    """Flux takes the first expression that holds. Its variables are the object's own fields."""
    (check,) = example("healthCheckExprs")["spec"]["healthCheckExprs"]
    for state in ("inProgress", "failed", "current"):
        expression = re.sub(r"(?<![.\w])(?=(metadata|spec|status)\.)", "object.", check[state])
        unmet = evaluate([(state, expression)], {"object": route, "resource": {}})
        if not unmet:
            return state
        assert not unmet.error, unmet
    return "inProgress"


def as_lua(value):
    if isinstance(value, list):
        value = dict(enumerate(value, 1))
    if isinstance(value, dict):
        return "{" + ", ".join(f"[{as_lua(key)}] = {as_lua(each)}" for key, each in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def argo_health(route):
    (script,) = example("kind: ConfigMap")["data"].values()
    program = f"obj = {as_lua(route)}\nio.write((function()\n{script}\nend)().status)"
    return subprocess.check_output([tool("lua"), "-"], input=program, text=True)


def test_the_health_checks_follow_a_route(tenant):
    def health(route):
        return argo_health(route), flux_health(route)

    hooks = [webhook("/allow")]
    assert argo_health(tenant.route(validating=hooks, wait=False)) == "Progressing"
    assert health(tenant.wait_for()) == ("Healthy", "current")

    changed = tenant.route(validating=hooks, backend={"service": {"name": "absent"}}, wait=False)
    assert health(changed) == ("Progressing", "inProgress")
    assert health(tenant.wait_for(status="False")) == ("Progressing", "inProgress")

    tenant.route(validating=hooks, suspend=True, wait=False)
    suspended = tenant.wait_for(status="False")
    assert health(suspended) == ("Healthy", "current")

    tenant.label({"webhookproxy.dev/bypass": "true"})
    tenant.route(validating=hooks, wait=False)
    wait_for_reason(tenant, "Ready", "Bypassed")
    assert health(tenant.wait_for(status="False")) == ("Healthy", "current")

    ready = conditions_of(suspended)["Ready"]
    refusal = [{"type": "Accepted", "status": "False", "message": "a policy forbids it"}, ready]
    refused = suspended | {"status": suspended["status"] | {"conditions": refusal}}
    assert health(refused) == ("Degraded", "failed")


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"routing": "Disabled"}, "RoutingDisabled"),
        ({"excludeResources": ["configmaps"]}, "ResourcesExcluded"),
    ],
)
def test_the_health_checks_fail_for_a_route_that_a_policy_keeps_out_of_force(tenant, spec, reason):
    tenant.route(validating=[webhook("/allow")])
    name = unique("policy")
    tenant.api.post(POLICIES, policy(name, {"kubernetes.io/metadata.name": tenant.namespace}, **spec)).ok()
    try:
        wait_for_reason(tenant, "Ready", reason)
        route = tenant.wait_for(status="False")
    finally:
        tenant.api.delete(f"{POLICIES}/{name}")
    assert (argo_health(route), flux_health(route)) == ("Degraded", "failed")
