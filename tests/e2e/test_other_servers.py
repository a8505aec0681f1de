"""Webhook servers from other projects work behind a route, unmodified."""

import os
import sys

from tests.support.manifests import BACKEND_PORT, config_map, webhook
from tests.support.process import Process
from tests.support.tools import ROOT, tool

FIXTURES = ROOT / "tests" / "fixtures"


def in_place_of_the_backend(tenant, directory, command, **environment):
    """Runs in a directory that holds the backend's tls.crt and tls.key."""
    tenant.backend.stop()
    tenant.backend.identity.write(directory)
    return Process(command, directory / "server.log", cwd=directory, env=os.environ | environment)


def test_opa_allows_warns_and_denies(tenant, tmp_path):
    command = [tool("opa"), "run", "--server", "--skip-version-check", FIXTURES / "opa_policy.rego"]
    command += [f"--addr={tenant.backend.host}:{BACKEND_PORT}"]
    command += ["--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key"]
    with in_place_of_the_backend(tenant, tmp_path, command) as opa:
        tenant.route(validating=[webhook("/")])
        opa.wait_until(lambda: tenant.create().status != 500)

        allowed = tenant.create(config_map(data={"owner": "ada"}))
        assert (allowed.status, allowed.warnings) == (201, ["checked by OPA"])
        denied = tenant.create()
        assert denied.status == 403
        assert denied.message.endswith("an owner is required")


def test_a_kopf_operator_patches_warns_and_denies(cluster, tenant, tmp_path):
    command = [sys.executable, "-m", "kopf", "run", "--standalone", f"--namespace={tenant.namespace}"]
    command += [FIXTURES / "kopf_operator.py"]
    environment = {"ADDRESS": tenant.backend.host, "KUBECONFIG": str(cluster.admin_kubeconfig)}
    with in_place_of_the_backend(tenant, tmp_path, command, **environment) as operator:
        tenant.route(mutating=[webhook("/default-size")], validating=[webhook("/check-size")])
        operator.wait_until(lambda: tenant.create().status != 500)

        allowed = tenant.create(config_map(data={"owner": "ada"}))
        assert allowed.ok()["data"] == {"owner": "ada", "size": "small"}
        assert allowed.warnings == ["the size is small"]
        denied = tenant.create(config_map(data={"size": "huge"}))
        assert denied.status == 422
        assert denied.message.endswith("huge is too large")
