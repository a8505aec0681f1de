"""A dead backend must not wedge its own namespace."""

import pytest

from tests.support.manifests import pod, rule, webhook
from tests.support.proxy import Proxy
from tests.support.tenant import Tenant
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def plane(new_control_plane):
    plane = new_control_plane(controllers=["namespace", "deployment", "replicaset"])
    plane.install()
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


def test_a_deployment_recreates_the_backends_pod_while_its_webhook_is_down(tenant):
    def pods():
        return [each["metadata"]["name"] for each in tenant.api.get(tenant.path("pods")).ok()["items"]]

    labels = {"app": "backend"}
    template = {"metadata": {"labels": labels}, "spec": pod()["spec"]}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    tenant.create(
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "b"}, "spec": spec}
    ).ok()
    (first,) = eventually(pods)
    hooks = [webhook("/allow", rule("pods", "*"))]
    tenant.route(validating=hooks, mutating=hooks)
    tenant.backend.stop()

    deleted = tenant.api.delete(tenant.path(f"pods/{first}"))
    assert deleted.status == 200
    assert "selfRecovery" in deleted.warnings[0]
    eventually(lambda: set(pods()) - {first})
    assert tenant.create(pod(labels={"app": "shop"})).status == 500
