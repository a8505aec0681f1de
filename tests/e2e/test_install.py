"""What the API server makes of the shipped manifests."""

import pytest
from pydantic import ValidationError

from proxy.model.route import WebhookRoute
from tests.support import chart, manifests
from tests.support.control_plane import INSTALL, PROXY
from tests.support.manifests import rule, webhook
from tests.support.tools import ROOT
from tests.support.waiting import eventually

ROUTES = "/apis/webhookproxy.dev/v1alpha1/namespaces/default/webhookroutes"
JOB = "Job/webhook-proxy-release"
BACKEND = {"service": {"name": "backend"}, "caFrom": {"name": "tls"}}
READ, WRITE = {"get", "list", "watch"}, {"create", "update", "patch", "delete", "deletecollection"}


@pytest.fixture(scope="module")
def crd_only(new_control_plane):
    """A cluster with no guard, where the schema alone judges a route."""
    plane = new_control_plane()
    plane.kubectl("apply", "-f", ROOT / "crds")
    eventually(lambda: plane.api.get(ROUTES).status == 200)
    return plane


def dry_run(plane, path, manifest):
    return plane.api.post(f"{path}?dryRun=All&fieldValidation=Strict", manifest)


def route(backend=None, **lists):
    return manifests.route("default", "route", BACKEND | (backend or {}), **lists)


def hook(*rules, **fields):
    return route(validating=[webhook("/check", *rules) | fields])


def selecting(**requirement):
    return hook(objectSelector={"matchExpressions": [{"key": "app", **requirement}]})


BAD_ROUTES = {
    "two CAs": route({"caBundle": "QQ=="}),
    "no CA": route({"caFrom": None}),
    "a namespace that is no name": route({"service": {"name": "backend", "namespace": "Other_"}}),
    "a CA and an issued certificate": route({"issueCertificate": True}),
    "port 0": route({"service": {"name": "backend", "port": 0}}),
    "a repeated name": route(validating=[webhook("/check")] * 2),
    "a repeated CRD": route(conversion=[{"crd": "orders.shop.example"}] * 2),
    "65 webhooks": route(validating=[webhook(f"/check{number}") for number in range(65)]),
    "an unknown enforcement": route(mutating=[webhook("/patch", enforcement="Log")]),
    "a query in the path": hook(path="/check?all"),
    "a newline after the path": hook(path="/check\n"),
    "no rules": hook(rules=[]),
    "cluster scope": hook(rule() | {"scope": "Cluster"}),
    "an unknown operation": hook(rule(operations="GET")),
    "a timeout of 31": hook(timeoutSeconds=31),
    "side effects": hook(sideEffects="Some"),
    "no known review version": hook(admissionReviewVersions=["v2"]),
    "In with no values": selecting(operator="In"),
    "Exists with values": selecting(operator="Exists", values=["web"]),
}


@pytest.mark.parametrize("fault", BAD_ROUTES)
def test_the_crd_and_the_model_both_refuse(crd_only, fault):
    assert dry_run(crd_only, ROUTES, BAD_ROUTES[fault]).status in (400, 422)
    with pytest.raises(ValidationError):
        WebhookRoute.model_validate(BAD_ROUTES[fault])


def test_the_crd_and_the_model_have_the_same_defaults(crd_only):
    hooks = [{"name": "check", "rules": [rule()]}]
    given = route(validating=hooks, mutating=hooks, conversion=[{"crd": "orders.shop.example"}])

    def without_empties(value):
        if isinstance(value, dict):
            pruned = {key: without_empties(each) for key, each in value.items()}
            return {key: each for key, each in pruned.items() if each not in (None, [], {})}
        return [without_empties(each) for each in value] if isinstance(value, list) else value

    modelled = WebhookRoute.model_validate(given).spec.model_dump(by_alias=True)
    assert dry_run(crd_only, ROUTES, given).ok()["spec"] == without_empties(modelled)


def test_a_route_with_the_most_selectors_is_within_the_cost_limit_of_the_rules(crd_only):
    selector = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["web"]}] * 64}
    hooks = [webhook(f"/check{number}", objectSelector=selector) for number in range(64)]
    dry_run(crd_only, ROUTES, route(validating=hooks, mutating=hooks)).ok()


def test_the_install_applies_with_no_warning(cluster):
    assert cluster.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", INSTALL).stderr == ""


def test_every_optional_object_is_accepted(crd_only):
    rendered = chart.template(chart.FULL_VALUES, namespace="default", plane=crd_only)
    crd_only.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", stdin=rendered)


@pytest.mark.parametrize(
    ("values", "workload"),
    [
        ({}, "Deployment/webhook-proxy"),
        (chart.CLIENT_CA_VALUES, "Deployment/webhook-proxy"),
        (chart.FULL_VALUES, "Deployment/webhook-proxy"),
        (chart.FULL_VALUES, JOB),
    ],
)
def test_the_pods_are_admitted_to_the_restricted_namespace(cluster, values, workload):
    template = chart.render(values, plane=cluster)[workload]["spec"]["template"]
    pod = {"metadata": template["metadata"] | {"name": "probe"}, "spec": template["spec"]}
    admitted = dry_run(cluster, f"/api/v1/namespaces/{PROXY}/pods", pod)
    assert admitted.ok()["spec"]["priority"] > 0
    assert admitted.warnings == []


def test_the_release_job_names_exactly_the_converted_crds_and_is_no_replica(crd_only):
    values = chart.FULL_VALUES | {"podLabels": {"app.kubernetes.io/name": PROXY}}
    objects = chart.render(values, plane=crd_only)
    job = objects[JOB]
    labels = job["spec"]["template"]["metadata"]["labels"]
    assert chart.container(job)["args"] == ["release", "orders.shop.example", "carts.shop.example"]
    assert chart.pod_spec(job)["enableServiceLinks"] is False
    assert not objects[f"Service/{PROXY}"]["spec"]["selector"].items() <= labels.items()
    (egress,) = objects["NetworkPolicy/webhook-proxy-hooks"]["spec"]["podSelector"]["matchExpressions"]
    assert labels[egress["key"]] in egress["values"]
    assert JOB not in chart.render({}, plane=crd_only)


def test_a_pod_on_the_hosts_network_is_admitted_to_the_namespace_that_the_chart_makes(crd_only):
    objects = chart.render({"hostNetwork": True, "createNamespace": True}, namespace="on-host")
    crd_only.apply(objects["Namespace/on-host"])
    pod = {"metadata": {"name": "probe"}, "spec": chart.pod_spec(objects[f"Deployment/{PROXY}"])}
    admitted = dry_run(crd_only, "/api/v1/namespaces/on-host/pods", pod).ok()
    assert [port["hostPort"] for port in admitted["spec"]["containers"][0]["ports"]] == [9443, 8080, 8443]


def test_the_namespace_refuses_a_pod_that_is_not_restricted(cluster):
    refused = dry_run(cluster, f"/api/v1/namespaces/{PROXY}/pods", manifests.pod())
    assert 'violates PodSecurity "restricted' in refused.message


@pytest.mark.parametrize(("role", "verbs"), [("admin", READ | WRITE), ("edit", READ | WRITE), ("view", READ)])
def test_the_built_in_roles_gain_routes_but_never_write_their_status(cluster, role, verbs):
    user = manifests.unique(role)
    cluster.kubectl("create", "rolebinding", user, f"--clusterrole={role}", f"--user={user}")

    def may(verb, subresource):
        resource = {"group": "webhookproxy.dev", "resource": "webhookroutes", "subresource": subresource}
        spec = {"user": user, "resourceAttributes": {"namespace": "default", "verb": verb, **resource}}
        review = cluster.api.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return review.ok()["status"]["allowed"]

    eventually(lambda: {verb for verb in READ | WRITE if may(verb, "")} == verbs)
    assert not any(may(verb, "status") for verb in WRITE)
