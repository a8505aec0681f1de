"""A dead backend must not wedge its own namespace, and its death must open that namespace to nobody."""

import pytest

from tests.support.backend import Reply, deny
from tests.support.manifests import pod, rule, unique, webhook
from tests.support.proxy import Proxy
from tests.support.tenant import Tenant
from tests.support.waiting import eventually

CONTROLLERS = "namespace deployment replicaset job endpoint endpointslice resourcequota disruption"
OWN, OTHER = {"app": "backend"}, {"app": "shop"}
NODE, ADDRESS = "worker", "198.51.100.7"  # Nothing connects to it.
EVERYTHING = [webhook("/allow", rule("*/*", "*", "*", "*"))]


@pytest.fixture(scope="module")
def plane(new_control_plane):
    plane = new_control_plane()
    plane.controller_manager(*CONTROLLERS.split(), flags=["--use-service-account-credentials"])
    plane.install()
    plane.api.post("/api/v1/nodes", {"metadata": {"name": NODE}}).ok()
    plane.kubectl("create", "clusterrolebinding", "node", "--clusterrole=system:node", "--group=system:nodes")
    with Proxy.on_cluster(plane):
        yield plane


@pytest.fixture
def tenant(plane):
    with Tenant(plane) as tenant:
        yield tenant


def test_a_namespace_with_a_dead_backend_finishes_deleting(tenant):
    tenant.create(pod("web")).ok()
    tenant.route(
        validating=[webhook("/allow", rule("pods", "UPDATE DELETE"))], backend={"selfRecovery": False}
    )
    tenant.backend.stop()
    assert tenant.api.delete(tenant.path("pods/web")).status == 500
    namespace = f"/api/v1/namespaces/{tenant.namespace}"
    tenant.api.delete(namespace).ok()
    eventually(lambda: tenant.api.get(namespace).status == 404, timeout=120)


def workload(kind, name, labels=OWN, image="example.com/backend:1"):
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": image}]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    if kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
        del spec["selector"]
    api_version = "batch/v1" if kind == "Job" else "apps/v1"
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def pods(tenant):
    found = tenant.api.get(tenant.path("pods?labelSelector=app=backend")).ok()["items"]
    return {each["metadata"]["name"] for each in found}


def user_who_may(tenant, *rights):
    """Each right is the flags of `kubectl create role`."""
    name, kubectl = unique("user"), lambda *words: tenant.plane.kubectl("-n", tenant.namespace, *words)
    for number, right in enumerate([*rights, "--verb=list --resource=services"]):
        kubectl("create", "role", f"{name}-{number}", *right.split())
        kubectl("create", "rolebinding", f"{name}-{number}", f"--role={name}-{number}", f"--user={name}")
    client = tenant.plane.client(user=name)
    eventually(lambda: client.get(tenant.path("services")).ok())
    return client


def evict(tenant, name):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    return tenant.api.post(tenant.path(f"pods/{name}/eviction"), eviction)


def start(tenant, name):
    """The statuses of what the scheduler and the kubelet write to start a Pod."""
    scheduler = tenant.plane.client(user="system:kube-scheduler")
    kubelet = tenant.plane.client(user=f"system:node:{NODE}", groups=["system:nodes"])
    binding = {"metadata": {"name": name}, "target": {"name": NODE}}
    token = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name}}}
    ready = {"phase": "Running", "podIP": ADDRESS, "conditions": [{"type": "Ready", "status": "True"}]}
    return [
        scheduler.post(tenant.path(f"pods/{name}/binding"), binding).status,
        kubelet.post(tenant.path("serviceaccounts/main/token"), token).status,
        kubelet.patch(tenant.path(f"pods/{name}/status"), {"status": ready}).status,
    ]


def test_every_step_of_a_restart_passes_a_dead_webhook_on_everything_and_no_other_pods_does(tenant):
    def lists_the_address(resource, api_version):
        return ADDRESS in tenant.api.get(tenant.path(resource, api_version)).text

    def may_be_disrupted():
        budget = tenant.api.get(tenant.path("poddisruptionbudgets/backend", "policy/v1")).ok()
        return budget["status"]["disruptionsAllowed"]

    manifest = workload("Deployment", "backend")
    manifest["spec"]["template"]["spec"]["serviceAccountName"] = "main"
    for each in (manifest, pod("other", OTHER)):
        tenant.create(each).ok()
    for words in (
        "serviceaccount main",
        "quota pods --hard=pods=10",
        "poddisruptionbudget backend --selector=app=backend --max-unavailable=1",
    ):
        tenant.plane.kubectl("-n", tenant.namespace, "create", *words.split())
    (first,) = eventually(lambda: pods(tenant))
    tenant.route(validating=EVERYTHING, mutating=EVERYTHING)
    tenant.backend.stop()

    deleted = tenant.api.delete(tenant.path(f"pods/{first}"))
    assert "selfRecovery" in deleted.warnings[0]
    (second,) = eventually(lambda: pods(tenant) - {first})
    assert start(tenant, second) == [201, 201, 200]
    eventually(lambda: lists_the_address("endpoints/backend", "v1"))
    eventually(lambda: lists_the_address("endpointslices", "discovery.k8s.io/v1"))
    eventually(may_be_disrupted)
    assert evict(tenant, second).status == 201
    (third,) = eventually(lambda: pods(tenant) - {second})
    tenant.plane.kubectl("-n", tenant.namespace, "rollout", "restart", "deployment/backend")
    eventually(lambda: pods(tenant) - {second, third})

    assert start(tenant, "other") == [500, 500, 500]
    assert evict(tenant, "other").status == 500
    assert tenant.api.delete(tenant.path("pods/other")).status == 500
    assert tenant.create(pod(labels=OTHER)).status == 500


def test_the_backends_labels_and_an_error_that_the_writer_causes_admit_nothing(plane, tenant):
    def statuses(side):
        side.backend.behaviours["/strict"] = lambda call: (
            Reply(b"crashed", 500) if "crash" in call.object["metadata"]["labels"] else deny()
        )
        writers = user_who_may(side, "--verb=create --resource=pods"), side.api
        return [each.post(side.path("pods"), pod(labels=OWN | {"crash": "yes"})).status for each in writers]

    hooks = [webhook("/strict", rule("pods"))]
    tenant.route(validating=hooks)
    with Tenant(plane) as native, native.natively("validating", hooks):
        assert statuses(tenant) == statuses(native) == [500, 500]


def test_only_a_user_who_may_change_this_route_starts_its_backend_by_hand(tenant):
    def patcher_of(route):
        right = f"--verb=patch --resource=webhookroutes --resource-name={route}"
        return user_who_may(tenant, "--verb=create --resource=pods", right)

    users = patcher_of("route"), patcher_of("another")
    tenant.route(validating=[webhook("/deny", rule("pods"))])
    assert [each.post(tenant.path("pods"), pod(labels=OWN)).status for each in users] == [403, 403]
    tenant.backend.stop()
    assert [each.post(tenant.path("pods"), pod(labels=OWN)).status for each in users] == [201, 500]


def test_a_workload_that_borrows_the_backends_labels_gets_no_pod_from_the_controllers(tenant):
    def refused():
        events = tenant.events("FailedCreate")
        return {each["involvedObject"]["name"].partition("-")[0] for each in events}

    tenant.create(workload("Deployment", "backend")).ok()
    own = eventually(lambda: pods(tenant))
    user = user_who_may(tenant, "--verb=create --resource=jobs,replicasets,deployments")
    tenant.route(validating=[webhook("/deny", rule("pods"))])
    tenant.backend.stop()
    for kind in ("Job", "ReplicaSet", "Deployment"):
        manifest = workload(kind, kind.lower(), OWN | {"kind": kind}, image="example.com/forbidden:1")
        user.post(tenant.path(f"{kind.lower()}s", manifest["apiVersion"]), manifest).ok()
    eventually(lambda: refused() == {"job", "replicaset", "deployment"})
    assert pods(tenant) == own
