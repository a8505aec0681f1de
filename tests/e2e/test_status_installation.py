"""`webhook-proxy status -A` on a broken installation. No replica runs, so nothing is repaired."""

from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from proxy.certs import pki
from proxy.model import canary, wire
from tests.support import manifests
from tests.support.definitions import CRDS, define_orders, version
from tests.support.installation import GUARD, LEASE, SECRET, SECRETS, VALIDATING
from tests.support.manifests import webhook
from tests.support.proxy import Proxy
from tests.support.status import POLICIES, problems, report, stamp, status, words
from tests.support.tenant import Tenant
from tests.support.waiting import eventually

DEPLOYMENT = "/apis/apps/v1/namespaces/webhook-proxy/deployments/webhook-proxy"


@pytest.fixture(scope="module")
def orphan(plane):
    """A tenant whose route is Ready, in a cluster whose only replica has since stopped."""
    with Tenant(plane) as tenant:
        with Proxy.on_cluster(plane) as replica:
            tenant.route(validating=[webhook("/allow")])
            replica.terminate()
        yield tenant


@pytest.fixture
def change(orphan):
    """Patches an object until the test ends, and gives the administrator's report."""
    api = orphan.api

    def restore(path, before):
        version = api.get(path).ok()["metadata"]["resourceVersion"]
        api.put(path, before | {"metadata": before["metadata"] | {"resourceVersion": version}}).ok()

    with ExitStack() as stack:

        def change(path, patch):
            stack.callback(restore, path, api.get(path).ok())
            api.patch(path, patch).ok()
            return report(orphan.plane.admin_kubeconfig, "-A")

        yield change


def test_with_the_proxy_down_a_bypass_and_emptied_entries_show_although_the_route_says_ready(orphan, change):
    change(VALIDATING, {"webhooks": []})
    label = {"metadata": {"labels": {"webhookproxy.dev/bypass": "true"}}}
    found = change(f"/api/v1/namespaces/{orphan.namespace}", label)
    bypass = ("warning", orphan.namespace, "Bypassed")
    assert problems(found) == [
        ("error", "webhook-proxy", "NoLeader"),
        ("error", "0-webhook-proxy", "EntriesMissing"),
        bypass,
    ]
    assert problems(report(orphan.plane.admin_kubeconfig, "-n", orphan.namespace)) == [bypass]

    (ready,) = (each for each in found["routes"][0]["conditions"] if each["type"] == "Ready")
    told = {"status": {"conditions": [ready | {"status": "False", "reason": "Bypassed"}]}}
    assert problems(change(f"{orphan.routes}/route/status", told))[1:] == [bypass]


def test_conditions_about_an_earlier_spec_count_for_nothing(orphan, change):
    path = f"{orphan.routes}/route/status"
    outdated = [
        each | {"observedGeneration": 0} for each in orphan.api.get(path).json["status"]["conditions"]
    ]
    found = change(path, {"status": {"conditions": outdated}})
    assert problems(found, "WebhookRoute") == [("warning", "route", "Pending")]
    lines = words(status(orphan.plane.admin_kubeconfig, "-A").out)
    assert f"{orphan.namespace} route Unknown Unknown Fail Deny - configmaps" in lines


@pytest.mark.parametrize(
    ("outcome", "found_minutes_ago", "renewed_minutes_ago", "expected"),
    [
        ("passed", 0, 0, []),
        ("failed", 0, 0, [("error", "", "Why")]),
        ("unknown", 0, 0, [("warning", "", "Why")]),
        ("passed", 3, 0, [("warning", "webhook-proxy", "CanaryStale")]),
        ("failed", 0, 6, [("error", "webhook-proxy", "NoLeader")]),
    ],
)
def test_the_canary_counts_only_while_it_is_recent_and_its_leader_lives(
    change, outcome, found_minutes_ago, renewed_minutes_ago, expected
):
    result = canary.Result(outcome, "Why", "the cause; the fix", stamp(minutes=found_minutes_ago))
    renewed = stamp("%Y-%m-%dT%H:%M:%S.%fZ", minutes=renewed_minutes_ago)
    spec = {"holderIdentity": "pod_1", "leaseDurationSeconds": 300, "renewTime": renewed}
    assert (
        problems(
            change(
                LEASE,
                {
                    "metadata": {"annotations": {canary.ANNOTATION: wire.encode(result).decode()}},
                    "spec": spec,
                },
            )
        )
        == expected
    )


@pytest.mark.parametrize(("ready", "severities"), [(2, []), (1, ["warning"]), (0, ["error"])])
def test_replicas_that_are_not_ready_are_a_problem(change, ready, severities):
    counts = {"observedGeneration": 1, "replicas": 2, "readyReplicas": ready}
    found = change(f"{DEPLOYMENT}/status", {"status": counts})
    assert found["installation"]["replicas"] == {"desired": 2, "ready": ready}
    assert [severity for severity, *_ in problems(found, "Deployment")] == severities


@pytest.mark.parametrize(
    ("days", "expected"),
    [(8, []), (6, [("warning", "CertificateExpiring")]), (-1, [("error", "CertificateExpired")])],
)
def test_the_certificate_that_is_mounted_is_the_one_whose_expiry_counts(orphan, change, days, expected):
    pair = pki.issue_ca("mounted", datetime.now(UTC) - timedelta(days=30), timedelta(days=30 + days))
    name = manifests.unique("serving")
    orphan.api.post(
        SECRETS, {"metadata": {"name": name}, "stringData": {"tls.crt": pair.certificate.decode()}}
    )
    volumes = [{"name": "tmp", "emptyDir": {}}, {"name": "tls", "secret": {"secretName": name}}]
    found = change(DEPLOYMENT, {"spec": {"template": {"spec": {"volumes": volumes}}}})
    assert problems(found, "Secret") == [(severity, name, reason) for severity, reason in expected]


def test_the_guard_tells_where_the_proxy_is_installed(orphan, change):
    entry = orphan.api.get(GUARD).json["webhooks"][0]
    entry["clientConfig"]["service"]["namespace"] = "default"
    found = change(GUARD, {"webhooks": [entry]})
    assert found["installation"]["namespace"] == "default"
    assert problems(found, "Deployment") == [("error", "webhook-proxy", "NotFound")]


def test_a_route_that_was_stored_without_the_guard_is_still_shown(orphan, change):
    found = change(GUARD, {"webhooks": []})
    assert ("error", "webhook-proxy-guard", "NotFound") in problems(found)
    manifest = orphan.manifest("damaged", {"caBundle": "not base64"}, validating=[webhook("/allow")])
    eventually(lambda: orphan.api.post(orphan.routes, manifest).status == 201)

    def told(accepted, reason):
        condition = {"status": accepted, "reason": reason, "message": "why", "observedGeneration": 1}
        conditions = [condition | {"type": t, "lastTransitionTime": stamp()} for t in ("Accepted", "Ready")]
        orphan.api.patch(f"{orphan.routes}/damaged/status", {"status": {"conditions": conditions}}).ok()
        (problem,) = report(orphan.plane.admin_kubeconfig, "-n", orphan.namespace)["problems"]
        return problem["message"]

    try:
        assert told("False", "InvalidSpec").endswith("edit webhookroute damaged")
        assert "the proxy is newer; upgrade: spec.backend.caBundle" in told("True", "Accepted")
    finally:
        orphan.api.delete(f"{orphan.routes}/damaged")


def test_a_deployment_at_zero_and_a_damaged_certificate_are_errors(change):
    change(DEPLOYMENT, {"spec": {"replicas": 0}})
    found = change(SECRET, {"stringData": {"tls.crt": "damaged"}})
    assert problems(found, "Deployment") == [("error", "webhook-proxy", "NoReplicas")]
    assert problems(found, "Secret") == [("error", "webhook-proxy-tls", "CertificateInvalid")]


def test_a_policy_is_pending_until_the_proxy_has_judged_it(orphan):
    kind = "WebhookRoutePolicy"
    policy = {
        "apiVersion": "webhookproxy.dev/v1alpha1",
        "kind": kind,
        "metadata": {"name": "all"},
        "spec": {},
    }
    orphan.api.post(POLICIES, policy).ok()
    refusal = {"type": "Accepted", "status": "False", "reason": "InvalidSpec", "message": "why"}
    judged = {"observedGeneration": 1, "conditions": [refusal | {"lastTransitionTime": stamp()}]}
    try:
        assert problems(report(orphan.plane.admin_kubeconfig, "-A"), kind) == [("warning", "all", "Pending")]
        orphan.api.patch(f"{POLICIES}/all/status", {"status": judged}).ok()
        assert problems(report(orphan.plane.admin_kubeconfig, "-A"), kind) == [
            ("error", "all", "InvalidSpec")
        ]
    finally:
        orphan.api.delete(f"{POLICIES}/all")


def test_a_full_configuration_is_a_warning(orphan, change):
    (entry,) = orphan.api.get(VALIDATING).json["webhooks"]
    found = change(VALIDATING, {"webhooks": [entry | {"name": f"e{n}.example.com"} for n in range(256)]})
    assert found["installation"]["entries"][0] == {
        "type": "validating",
        "used": 256,
        "limit": 256,
        "namespaces": 1,
    }
    assert ("warning", "0-webhook-proxy", "EntriesFull") in problems(found)


def test_a_taken_crd_is_listed_and_is_a_problem_once_it_leads_elsewhere(orphan, change):
    path = define_orders(orphan.api, "shop.example", version("v1"))
    mark = {"annotations": {"webhookproxy.dev/previous-conversion": "{}"}}
    assert report(orphan.plane.admin_kubeconfig, "-A")["installation"]["takenCRDs"] == []
    found = change(path, {"metadata": mark})
    assert problems(found, "CustomResourceDefinition") == [
        ("error", "orders.shop.example", "ConversionOverwritten")
    ]

    service = {"namespace": "webhook-proxy", "name": "webhook-proxy"}
    converter = {"clientConfig": {"service": service}, "conversionReviewVersions": ["v1"]}
    found = change(path, {"spec": {"conversion": {"strategy": "Webhook", "webhook": converter}}})
    assert (found["installation"]["takenCRDs"], problems(found, "CustomResourceDefinition")) == (
        ["orders.shop.example"],
        [],
    )


def test_a_cluster_without_the_proxy_is_told_from_one_without_routes(new_control_plane):
    bare = new_control_plane()
    assert bare.api.get(CRDS).json["items"] == []
    result = status(bare.admin_kubeconfig, "-A", "-o=json")
    assert result.status == 1
    assert problems(result.json)[0] == ("error", "webhookroutes.webhookproxy.dev", "NotInstalled")
    assert "CRD is not installed" in result.json["notRead"][0]["cause"]
