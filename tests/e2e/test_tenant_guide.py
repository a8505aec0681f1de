"""The tenant's guide, run from its own text by a user who has only the `admin` role in one namespace."""

import json
import re
from contextlib import contextmanager

import pytest

from tests.support import manifests
from tests.support.client import Client
from tests.support.commands import admin_kubeconfig, configuration, definition, native
from tests.support.issued import ISSUED, NAME, identity_in, restart_with, secret_of
from tests.support.kubelet import run_deployment
from tests.support.manual import TENANT_GUIDE, Reader
from tests.support.waiting import eventually


@pytest.fixture
def reader(tenant, tmp_path):
    """The API server warns of each workload whose Pods it would refuse."""
    tenant.label({"pod-security.kubernetes.io/warn": "restricted"})
    text = TENANT_GUIDE.replace("team-a", tenant.namespace).replace("alice", f"admin-of-{tenant.namespace}")
    return Reader(text, tmp_path, admin_kubeconfig(tenant))


def apply(reader, heading):
    """Types the section's `kubectl apply`, and returns the commands that then wait."""
    reader.save_files(heading)
    command, _, waiting = reader.blocks(heading, "sh")[0].partition("\n")
    assert "Warning" not in reader.type(command)
    return waiting


def apply_recipe(reader, server, path):
    reader.save_files(server)
    reader.text = reader.text.replace("path: /\n", f"path: {path}\n")
    return apply(reader, "Recipes")


@contextmanager
def first_backend(tenant, reader):
    waiting = apply(reader, "Run a webhook server")
    with run_deployment(tenant, "owners", reader.directory) as backend:
        reader.type(waiting)
        yield backend


def native_configuration(tenant, **metadata):
    service = {"name": "backend", "namespace": "ops", "port": manifests.BACKEND_PORT, "path": "/deny"}
    secret = {"metadata": {"name": "backend-cert"}, "data": {"ca.crt": tenant.backend.identity.ca_bundle}}
    tenant.api.post(tenant.path("secrets"), secret).ok()
    return configuration(native(client={"service": service}), **metadata)


def wait_until_it_answers(tenant, backend):
    backend.wait_until(lambda: tenant.create(manifests.config_map(labels={"owner": "me"})).status == 201)


def test_the_first_route_is_enforced_then_tried_out_then_diagnosed_then_suspended(tenant, reader):
    waiting, write = apply(reader, "Run a webhook server"), reader.blocks("Run a webhook server", "sh")[1]
    assert [each.name for each in reader.directory.glob("[!.]*")] == ["owners.yaml"]
    tenant.wait_for("owners")
    assert "timed out" in reader.type(re.sub(r"--timeout=\w+", "--timeout=1s", waiting), check=False)
    with run_deployment(tenant, "owners", reader.directory) as backend:
        reader.type(waiting)
        assert reader.blocks("Run a webhook server", "text")[0] in reader.type(write, check=False)

        trial = "Try a webhook before you enforce it"
        reader.type(*reader.blocks(trial, "sh"))
        tenant.wait_for("owners")
        assert reader.blocks(trial, "text")[0] in reader.type(write)
        assert backend.terminate() == 0  # As PID 1, it would never get a signal that has no handler.

    def shows_the_failed_call():
        tenant.create()
        output = reader.type(*reader.blocks("Read status and Events", "sh"))
        assert "the route is being enforced" in output
        return re.search(r'CallFailed +webhookroute/owners +validating webhook "owner.team.example"', output)

    eventually(shows_the_failed_call, interval=0.5)
    assert tenant.create().warnings
    reader.type(*reader.blocks("When your backend is down", "sh"))
    assert tenant.create().warnings == []


@pytest.mark.parametrize(("server", "path"), [("kopf", "/owner"), ("OPA", "/")])
def test_a_recipe_enforces_its_policy(tenant, reader, server, path):
    waiting = apply_recipe(reader, server, path)
    with run_deployment(tenant, "webhook", reader.directory):
        reader.type(waiting)
        denied = tenant.create()
        assert (denied.status, denied.message.rpartition(": ")[2]) == (403, "add an owner label")
        if server == "OPA":
            address = tenant.api.get(tenant.path("services/webhook")).ok()["spec"]["clusterIP"]
            ca, name = identity_in(secret_of(tenant)).ca, f"webhook.{tenant.namespace}.svc"
            with Client(address, 9443, ca=ca, server_name=name) as caller:
                assert caller.put("/v1/policies/other", b"package other").status == 401


def test_the_recipe_for_controller_runtime_mounts_the_secret_where_a_manager_looks(tenant, reader):
    apply_recipe(reader, "controller-runtime", "/validate--v1-configmap")
    pod = tenant.api.get(tenant.path("deployments/webhook", "apps/v1")).ok()["spec"]["template"]["spec"]
    assert pod["volumes"][0]["secret"]["secretName"] == secret_of(tenant)["metadata"]["name"]
    assert pod["containers"][0]["volumeMounts"][0]["mountPath"] == "/tmp/k8s-webhook-server/serving-certs"


def test_the_first_backend_is_shared_and_then_gets_a_certificate_of_its_own(tenant, new_tenant, reader):
    other, service = new_tenant(f"{tenant.namespace}-dev"), {"name": "owners", "port": 8443}
    with first_backend(tenant, reader) as backend:
        reader.type(*reader.blocks("One backend for several namespaces", "sh"))
        shared = ISSUED | {"service": service | {"namespace": tenant.namespace}}
        other.route(backend=shared, validating=[manifests.webhook("/")])
        wait_until_it_answers(other, backend)
        assert "add an owner label" in other.create().message

        own = {"metadata": {"name": "owners-tls"}, "data": secret_of(tenant)["data"]}
        tenant.api.post(tenant.path("secrets"), own).ok()
        reader.type("".join(reader.blocks("The CA", "sh") + reader.blocks("Renewing it", "sh")))
        assert tenant.wait_for("owners")["spec"]["backend"]["caFrom"]["overlapSeconds"] == 0
        assert "add an owner label" in tenant.create().message


def test_a_leaked_key_is_revoked(tenant, reader):
    renew, revoke = reader.blocks("If a key has leaked", "sh")
    with first_backend(tenant, reader):
        reader.type(renew)
        assert "add an owner label" in tenant.create().message
        reader.type(revoke)
        eventually(lambda: "is not trusted" in tenant.create().message)
    with run_deployment(tenant, "owners", reader.directory) as restarted:
        wait_until_it_answers(tenant, restarted)


def test_native_manifests_become_an_enforced_route(tenant, reader):
    hooks = native_configuration(tenant, annotations={"cert-manager.io/inject-ca-from": "ops/serving"})
    certificate = {
        "apiVersion": "cert-manager.io/v1",
        "kind": "Certificate",
        "metadata": {"name": "serving"},
        "spec": {"secretName": "backend-cert"},
    }
    (reader.directory / "install.yaml").write_text(f"{json.dumps(hooks)}\n---\n{json.dumps(certificate)}")
    assert "forbidden" in reader.type("kubectl apply -f install.yaml", check=False)

    reader.type(*reader.blocks("From native manifests", "sh"))
    assert "denied by the backend" in tenant.create().message


def test_a_kubebuilder_layout_becomes_an_enforced_route(tenant, reader):
    rbac, own = "rbac.authorization.k8s.io/v1", {"name": "manager", "namespace": "system"}
    service = {"name": "backend", "namespace": "system", "port": manifests.BACKEND_PORT, "path": "/deny"}
    mount = {"name": "certs", "mountPath": "/tmp/k8s-webhook-server/serving-certs"}
    pod = {
        "containers": [{"name": "manager", "image": "controller:latest", "volumeMounts": [mount]}],
        "volumes": [{"name": "certs", "secret": {"secretName": "webhook-server-cert"}}],
    }
    labels, crd = {"app": "backend"}, f"orders.{tenant.namespace}.example"
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    objects = [
        configuration(native(client={"service": service})),
        definition(crd),
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "system"}},
        {"apiVersion": rbac, "kind": "ClusterRole", "metadata": {"name": "manager"}},
        manifests.service("system"),
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": own, "spec": spec},
    ]
    layout = reader.directory / "config" / "default"
    layout.mkdir(parents=True)
    (layout / "all.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
    (layout / "kustomization.yaml").write_text("resources: [all.yaml]\n")

    split, apply_and_wait = reader.blocks("A kubebuilder operator", "sh")
    reader.type(split)
    tenant.plane.kubectl("apply", "-f", reader.directory / "admin.yaml")
    reader.type(apply_and_wait)
    deployed = tenant.api.get(tenant.path("deployments/manager", "apps/v1")).ok()["spec"]["template"]["spec"]
    assert deployed["volumes"][0]["secret"]["secretName"] == NAME
    restart_with(tenant.backend, secret_of(tenant))
    assert "denied by the backend" in tenant.create().message
    tenant.plane.kubectl("delete", "-f", reader.directory / "admin.yaml", "--wait=false")
