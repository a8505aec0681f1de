"""Real helm commands. With no kubelet, the tests run what the Deployment and the release Job describe."""

import json
import re
import shlex
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

import pytest

from tests.support.certificates import identity
from tests.support.chart import CHART, container, pod_spec
from tests.support.control_plane import INSTALL, PROXY, ControlPlane
from tests.support.manifests import webhook
from tests.support.proxy import COMMAND, Proxy
from tests.support.tenant import Tenant
from tests.support.tools import ROOT
from tests.support.waiting import eventually

NAMESPACE = "admission"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
ROUTE_CRD = f"{CRDS}/webhookroutes.webhookproxy.dev"
ORDERS = "orders.shop.example"
JOB = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs/webhook-proxy-release"
CONVERSION = {"conversion": [{"crd": ORDERS, "defaultNamespace": "home"}]}


@pytest.fixture
def plane(tmp_path):
    with ControlPlane(tmp_path / "plane") as plane:
        yield plane


def helm(plane, *arguments, **options):
    return plane.run("helm", *arguments, "--namespace", NAMESPACE, **options)


def deploy(plane, command, values, *flags, chart=CHART, **options):
    return helm(plane, command, "my-release", chart, "-f", "-", *flags, stdin=json.dumps(values), **options)


def install(plane, values):
    deploy(plane, "install", values, "--create-namespace")


def replica(plane, mounts=None):
    """One Pod of the Deployment as it is now. `mounts` maps a volume's name to a directory."""
    server = container(plane.api.get(f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{PROXY}").ok())
    flags = [flag for flag in server["args"][1:] if not flag.startswith(("--host=", "--shutdown-delay="))]
    for mount in server["volumeMounts"]:
        if directory := (mounts or {}).get(mount["name"]):
            flags = [flag.replace(f"={mount['mountPath']}/", f"={directory}/") for flag in flags]
    return Proxy.on_cluster(plane, *flags, "--shutdown-delay=1", namespace=NAMESPACE)


def configurations(plane):
    return plane.kubectl("get", "validatingwebhookconfigurations,mutatingwebhookconfigurations", "-o", "name")


@contextmanager
def writing(tenant):
    """Creates ConfigMaps for as long as the block lasts, and yields the list of their status codes."""
    statuses, done = [], threading.Event()

    def write():
        while not done.wait(0.02):
            statuses.append(tenant.create().status)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            eventually(lambda: statuses)
            yield statuses
            so_far = len(statuses)
            eventually(lambda: len(statuses) > so_far + 10)
        finally:
            done.set()
            writer.result()


def test_enforcement_continues_through_an_upgrade_and_ends_with_the_uninstall(plane, tmp_path):
    newer = shutil.copytree(CHART, tmp_path / "chart")
    crd = newer / "templates/crd.yaml"
    crd.write_text(crd.read_text().replace("- whr\n", "- whr\n    - newer\n"))
    (newer / "Chart.yaml").write_text(
        "{apiVersion: v2, name: webhook-proxy, version: 9.0.0, appVersion: 9.0.0}"
    )
    identity(f"{PROXY}.{NAMESPACE}.svc").write(tmp_path / "tls")

    install(plane, {})
    with replica(plane) as old, Tenant(plane) as tenant:
        tenant.route(validating=[webhook("/deny")])
        with writing(tenant) as statuses:
            deploy(plane, "upgrade", {"certificates": {"source": "Secret", "secretName": "own"}}, chart=newer)
        assert set(statuses) == {403}
        assert plane.api.get(ROUTE_CRD).ok()["spec"]["names"]["shortNames"] == ["whr", "newer"]
        assert old.metric("registration_writes_total") == 1, "the upgrade changed what the proxy registered"

        with ExitStack() as rolled, writing(tenant) as statuses:
            rolled.enter_context(replica(plane, {"tls": tmp_path / "tls"}))
            assert old.terminate() == 0
            tenant.route("second", validating=[webhook("/allow")])
            helm(plane, "rollback", "my-release")
        assert set(statuses) == {403}

        helm(plane, "uninstall", "my-release")
        assert configurations(plane).stdout == ""
        eventually(lambda: tenant.create().status == 201)
        assert len(plane.api.get(tenant.routes).ok()["items"]) == 2

        install(plane, {})
        with replica(plane):
            eventually(lambda: tenant.create().status == 403)


def test_the_chart_can_create_a_namespace_that_is_not_the_releases(plane):
    install(plane, {"namespace": "elsewhere", "createNamespace": True})
    labels = plane.api.get("/api/v1/namespaces/elsewhere").ok()["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    with Proxy.on_cluster(plane, namespace="elsewhere"), Tenant(plane) as tenant:
        tenant.route(validating=[webhook("/deny")])
        assert tenant.create().status == 403


def test_without_helm_routing_survives_an_apply_and_the_guide_turns_it_off_in_an_outage(plane):
    guide = (ROOT / "docs/runbook.md").read_text().partition("As a last resort")[2]
    plane.install()
    with Tenant(plane) as tenant:
        with Proxy.on_cluster(plane) as only:
            tenant.route(validating=[webhook("/deny")], mutating=[webhook("/label")])
            with writing(tenant) as statuses:
                plane.install()
            assert set(statuses) == {403}
            assert only.terminate() == 0
        assert re.search(r'failed calling webhook ".*\.webhookproxy\.dev"', tenant.create().message)

        for command in re.findall(r"^kubectl (.*\b(?:scale|patch) .*)", guide, re.M):
            plane.kubectl(*shlex.split(command))
        eventually(lambda: tenant.create().status == 201)
        with Proxy.on_cluster(plane):
            eventually(lambda: tenant.create().status == 403)

        plane.kubectl("delete", "--wait=false", "-f", INSTALL)
        assert configurations(plane).stdout == ""
        eventually(lambda: tenant.create().status == 201)


@contextmanager
def converting(plane):
    """Installs the chart with a CRD opted in, and waits until the proxy has taken it."""
    schema = {"openAPIV3Schema": {"type": "object"}}
    versions = [{"name": v, "served": True, "storage": v == "v1", "schema": schema} for v in ("v1", "v2")]
    names = {"plural": "orders", "kind": "Order"}
    spec = {"group": "shop.example", "scope": "Namespaced", "names": names, "versions": versions}
    plane.api.post(CRDS, {"metadata": {"name": ORDERS}, "spec": spec}).ok()
    install(plane, CONVERSION)
    with replica(plane), Tenant(plane, "home") as home:
        home.route(conversion=[{"crd": ORDERS}])
        assert strategy(plane) == "Webhook"
        yield home


def strategy(plane):
    return plane.api.get(f"{CRDS}/{ORDERS}").ok()["spec"]["conversion"]["strategy"]


def run_command(kubeconfig, *arguments):
    subprocess.run([COMMAND, *arguments], env={"KUBECONFIG": str(kubeconfig)}, check=True, timeout=120)


def run_job(plane):
    job = eventually(lambda: plane.api.get(JOB).ok())
    token = plane.token(NAMESPACE, pod_spec(job)["serviceAccountName"])
    run_command(plane.kubeconfig(token=token), *container(job)["args"])
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    # Kubernetes 1.30 refuses the condition that later versions require.
    earlier = [] if plane.minor_version() == 30 else ["SuccessCriteriaMet"]
    conditions = [{"type": type_, "status": "True"} for type_ in (*earlier, "Complete")]
    status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
    plane.api.patch(f"{JOB}/status", {"status": status}).ok()


def test_the_uninstall_hands_conversion_back_first(plane):
    with converting(plane) as home, ThreadPoolExecutor(1) as pool:
        uninstall = pool.submit(helm, plane, "uninstall", "my-release", "--timeout=2m")
        run_job(plane)
        uninstall.result()
        assert strategy(plane) == "None"
        assert configurations(plane).stdout == ""
        assert plane.api.get(JOB).status == 404

    order = {"apiVersion": "shop.example/v2", "kind": "Order", "metadata": {"name": "first"}}
    eventually(lambda: home.create(order).status == 201)


def test_an_upgrade_cannot_drop_a_crd_until_it_is_released(plane):
    with converting(plane):
        deploy(plane, "upgrade", CONVERSION | {"replicas": 3})
        refused = deploy(plane, "upgrade", {"conversion": []}, check=False)
        assert refused.returncode != 0
        assert f"Release it first: webhook-proxy release {ORDERS}" in refused.stderr

        run_command(plane.admin_kubeconfig, "release", ORDERS)
        deploy(plane, "upgrade", {"conversion": []})
        assert strategy(plane) == "None"
