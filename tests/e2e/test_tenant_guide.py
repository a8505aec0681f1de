"""The tenant's guide, run from its own text by a user who has only the `admin` role in one namespace."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import manifests
from tests.support.commands import admin_kubeconfig, configuration, definition, native
from tests.support.process import Process
from tests.support.proxy import COMMAND
from tests.support.tools import ROOT, tool
from tests.support.waiting import eventually

GUIDE = (ROOT / "docs" / "tenant-guide.md").read_text()


class Reader:
    """Follows the guide in a directory of their own."""

    def __init__(self, tenant, directory):
        self.directory = directory
        self._guide = GUIDE.replace("team-a", tenant.namespace)
        self._environment = {
            "PATH": f"{Path(tool('kubectl')).parent}:{COMMAND.parent}:{os.environ['PATH']}",
            "HOME": str(directory),
            "KUBECONFIG": str(admin_kubeconfig(tenant)),
        }

    def blocks(self, heading, language):
        section = self._guide.split(f"\n## {heading}\n")[1].split("\n## ")[0]
        return re.findall(rf"^```{language}\n(.*?)^```", section, re.DOTALL | re.MULTILINE)

    def save_files(self, heading):
        """Each file's first line is a comment with its name."""
        for text in self.blocks(heading, "(?:python|yaml)"):
            (self.directory / text.split()[1]).write_text(text)

    def type(self, commands, check=True):
        done = subprocess.run(
            ["sh", "-ec", commands],
            cwd=self.directory,
            env=self._environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert (done.returncode == 0) == check, done.stdout
        return done.stdout


@pytest.fixture
def reader(tenant, tmp_path):
    return Reader(tenant, tmp_path)


def native_configuration(tenant, **metadata):
    service = {"name": "backend", "namespace": "ops", "port": manifests.BACKEND_PORT, "path": "/deny"}
    secret = {"metadata": {"name": "backend-cert"}, "data": {"ca.crt": tenant.backend.identity.ca_bundle}}
    tenant.api.post(tenant.path("secrets"), secret).ok()
    return configuration(native(client={"service": service}), **metadata)


def test_the_first_route_is_enforced_then_tried_out_then_diagnosed(tenant, reader):
    reader.save_files("Your first route")
    deploy, route, write = reader.blocks("Your first route", "sh")
    reader.type(deploy)
    # There is no kubelet, so the backend runs here, on its Service's address.
    address = tenant.api.get(tenant.path("services/owners")).ok()["spec"]["clusterIP"]
    options = {"cwd": reader.directory, "env": {"POD_IP": address}}
    with Process([sys.executable, "backend.py"], reader.directory / "backend.log", **options) as backend:
        reader.type(route)
        backend.wait_until(lambda: tenant.create(manifests.config_map(labels={"owner": "me"})).status == 201)
        assert reader.blocks("Your first route", "text")[0] in reader.type(write, check=False)

        trial = "Try a webhook before you enforce it"
        reader.type(*reader.blocks(trial, "sh"))
        tenant.wait_for("owners")
        assert reader.blocks(trial, "text")[0] in reader.type(write)

    def shows_the_failed_call():
        tenant.create()
        output = reader.type(*reader.blocks("Read status and Events", "sh"))
        assert "the route is being enforced" in output
        return re.search(r'CallFailed +webhookroute/owners +validating webhook "owner.team.example"', output)

    eventually(shows_the_failed_call, interval=0.5)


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
    rbac = "rbac.authorization.k8s.io/v1"
    objects = [
        native_configuration(
            tenant, annotations={"cert-manager.io/inject-ca-from-secret": "ops/backend-cert"}
        ),
        definition("orders.shop.example"),
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "system"}},
        {"apiVersion": rbac, "kind": "ClusterRole", "metadata": {"name": "manager"}},
        {"apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": {"name": "manager"}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "manager"}},
    ]
    layout = reader.directory / "config" / "default"
    layout.mkdir(parents=True)
    (layout / "all.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
    (layout / "kustomization.yaml").write_text(f"namespace: {tenant.namespace}\nresources: [all.yaml]\n")

    reader.type(*reader.blocks("A kubebuilder operator", "sh"))
    assert "denied by the backend" in tenant.create().message
    assert tenant.api.get(tenant.path("serviceaccounts/manager")).status == 200
