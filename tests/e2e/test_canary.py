"""The canary on a real API server, with the shipped alerts in a real Prometheus."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from proxy.model import canary
from tests.support.certificates import identity
from tests.support.chart import CHART
from tests.support.installation import GUARD, LEASE, MUTATING
from tests.support.manifests import webhook
from tests.support.prometheus import scraping
from tests.support.proxy import COMMAND, Proxy
from tests.support.tenant import Tenant
from tests.support.waiting import eventually

NAMESPACE = "admission"
SERVICE = f"/api/v1/namespaces/{NAMESPACE}/services/webhook-proxy"
ROUTES = f"/apis/webhookproxy.dev/v1alpha1/namespaces/{NAMESPACE}/webhookroutes"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
ROLE = f"{RBAC}/namespaces/{NAMESPACE}/roles/webhook-proxy"
CLUSTER_ROLE = f"{RBAC}/clusterroles/webhook-proxy"
TEST_POD = f"/api/v1/namespaces/{NAMESPACE}/pods/webhook-proxy-test"
JSON_PATCH = "application/json-patch+json"
STRANGER = identity("stranger").ca_bundle
FAILING, NOT_RUNNING = "WebhookProxyCanaryFailing", "WebhookProxyCanaryNotRunning"


@pytest.fixture(scope="module")
def plane(new_control_plane):
    plane = new_control_plane()
    plane.run("helm", "install", "my-release", CHART, "--namespace", NAMESPACE, "--create-namespace")
    return plane


@pytest.fixture(scope="module")
def replica(plane):
    with Proxy.on_cluster(plane, namespace=NAMESPACE) as replica:
        yield replica


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, replica):
    with scraping(tmp_path_factory.mktemp("prometheus"), replica.host, replica.metrics_port) as client:
        yield client


def stored(plane):
    lease = plane.api.get(LEASE.replace("/webhook-proxy/", f"/{NAMESPACE}/")).ok()
    return canary.result_in(lease["metadata"].get("annotations", {}))


def wait_for_stored(plane, reason):
    def reached():
        result = stored(plane)
        assert result and result.reason == reason, result
        return result

    return eventually(reached, interval=0.2)


def command(plane, *arguments, **login):
    """With the proxy's rights, unless told otherwise."""
    kubeconfig = plane.kubeconfig(**login or {"token": plane.token(NAMESPACE)})
    environment = {"KUBECONFIG": str(kubeconfig)}
    return subprocess.run([COMMAND, *arguments], env=environment, capture_output=True, text=True, check=False)


def says(plane, start):
    """The command's answer, once the API server has loaded the last change."""

    def reached():
        done = command(plane, "canary")
        assert done.stdout.startswith(start), done
        return done

    return eventually(reached)


@contextmanager
def changed(plane, path, pointer, value):
    before = plane.api.get(path).ok()
    for key in pointer.split("/")[1:]:
        before = before[int(key) if key.isdecimal() else key]
    plane.api.patch(path, [{"op": "replace", "path": pointer, "value": value}], JSON_PATCH).ok()
    try:
        yield
    finally:
        plane.api.patch(path, [{"op": "replace", "path": pointer, "value": before}], JSON_PATCH).ok()


@contextmanager
def without_right(plane, role, resource, verb):
    rules = plane.api.get(role).ok()["rules"]
    for rule in rules:
        if resource in rule["resources"]:
            rule["verbs"] = [each for each in rule["verbs"] if each != verb]
    with changed(plane, role, "/rules", rules):
        yield


def canary_alerts(prometheus):
    """Those whose condition holds. They are sent once it has held for their `for`."""
    return prometheus.active_alerts().keys() & {FAILING, NOT_RUNNING}


def wait_for_alert(prometheus, reason):
    alerted = f'webhook_proxy_canary_result{{reason="{reason}"}} and on () ALERTS{{alertname="{FAILING}"}}'
    eventually(lambda: prometheus.query(alerted))


def test_it_passes_with_no_route_and_stores_nothing(plane, replica, prometheus):
    assert wait_for_stored(plane, "Reached").outcome == "passed"
    eventually(lambda: prometheus.query('webhook_proxy_canary_result{outcome="passed"} == 1'))
    assert canary_alerts(prometheus) == set()
    assert replica.metric("reviews_total", type="guard", outcome="canary") > 0
    assert plane.api.get("/apis/webhookproxy.dev/v1alpha1/webhookroutes").ok()["items"] == []


def test_the_guard_waives_its_checks_only_for_a_dry_run_in_the_proxys_namespace(plane, replica):
    assert plane.api.post(f"{ROUTES}?dryRun=All", canary.route()).warnings[0] == canary.REPLY
    assert plane.api.post(ROUTES, canary.route()).status == 422
    assert plane.api.post(ROUTES.replace(NAMESPACE, "default") + "?dryRun=All", canary.route()).status == 422


def test_a_service_that_leads_nowhere_raises_the_alert_until_it_is_repaired(plane, replica, prometheus):
    wait_for_stored(plane, "Reached")
    # The guard's configuration does not change, so the API server would go on using a kept connection.
    with changed(plane, SERVICE, "/spec/ports/0/port", 9444):
        assert "webhook-proxy.admission.svc" in wait_for_stored(plane, "Unreachable").message
        wait_for_alert(prometheus, "Unreachable")
        assert replica.ready
    eventually(lambda: not canary_alerts(prometheus))


def test_a_wrong_ca_bundle_in_an_entry_that_cannot_be_repaired_raises_the_alert(plane, prometheus):
    with Tenant(plane) as tenant:
        tenant.route(mutating=[webhook("/deny", failurePolicy="Ignore")])
        with (
            without_right(plane, CLUSTER_ROLE, "mutatingwebhookconfigurations", "patch"),
            changed(plane, MUTATING, "/webhooks/0/clientConfig/caBundle", STRANGER),
        ):
            eventually(lambda: tenant.create().status == 201)  # Silently open, but for the canary.
            assert "mutating configuration" in wait_for_stored(plane, "WrongEntry").message
            wait_for_alert(prometheus, "WrongEntry")


def test_a_wrong_ca_bundle_in_the_guard_raises_the_alert_and_ignore_does_not_hide_it(plane, prometheus):
    with (
        without_right(plane, CLUSTER_ROLE, "validatingwebhookconfigurations", "patch"),
        changed(plane, GUARD, "/webhooks/0/clientConfig/caBundle", STRANGER),
    ):
        assert "x509" in wait_for_stored(plane, "Unreachable").message
        wait_for_alert(prometheus, "Unreachable")
        with changed(plane, GUARD, "/webhooks/0/failurePolicy", "Ignore"):
            assert says(plane, "failed (Skipped): ").returncode == 1


def test_missing_rights_are_not_taken_for_a_broken_path(plane, replica):
    with without_right(plane, ROLE, "webhookroutes", "patch"):
        assert says(plane, "unknown (Forbidden): ").returncode == 3


def run_test_pod(plane):
    """As a kubelet would. Returns what `helm test` and the Pod said."""
    with ThreadPoolExecutor(1) as pool:
        helm = pool.submit(plane.run, "helm", "test", "my-release", "--namespace", NAMESPACE, check=False)
        spec = eventually(lambda: plane.api.get(TEST_POD).ok())["spec"]
        done = command(
            plane, *spec["containers"][0]["args"], token=plane.token(NAMESPACE, spec["serviceAccountName"])
        )
        phase = "Failed" if done.returncode else "Succeeded"
        plane.api.patch(f"{TEST_POD}/status", {"status": {"phase": phase}}).ok()
        return helm.result(), done


def test_helm_test_runs_the_same_proof(plane, replica):
    plane.kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
    helm, pod = run_test_pod(plane)
    assert pod.stdout == "passed (Reached): the API server reaches the proxy\n"
    assert (helm.returncode, "Succeeded" in helm.stdout) == (0, True), helm
