"""The rollout page and its CronJob, run from their own text with rights in one namespace."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support import commands, scans
from tests.support.commands import admin_kubeconfig
from tests.support.manifests import config_map
from tests.support.proxy import COMMAND
from tests.support.tools import ROOT, tool
from tests.support.waiting import eventually


@pytest.fixture
def blocks(tenant):
    def of(page, heading, language):
        text = (ROOT / "docs" / page).read_text().replace("team-a", tenant.namespace)
        section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
        return re.findall(rf"^```{language}\n(.*?)^```", section, re.DOTALL | re.MULTILINE)

    return of


@pytest.fixture
def shell(tenant, tmp_path):
    tenant.backend.behaviours.update(scans.BEHAVIOURS)
    (tmp_path / "ca.crt").write_bytes(tenant.backend.identity.ca)
    environment = {
        "PATH": f"{Path(tool('kubectl')).parent}:{COMMAND.parent}:{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "KUBECONFIG": str(admin_kubeconfig(tenant)),
    }

    def run(script, status=0):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "check": False}
        done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, **options)
        assert done.returncode == status, done.stdout
        return done.stdout

    return run


def test_a_validating_and_a_mutating_webhook_go_from_audit_to_deny(tenant, blocks, shell):
    def step(heading, language="sh"):
        return blocks("tenants/rollout.md", heading, language)

    def labels(name):
        return tenant.api.get(tenant.path(f"configmaps/{name}")).ok()["metadata"].get("labels", {})

    tenant.create(config_map("kube-root-ca.crt")).ok()  # Its controller does not run here.
    tenant.create(config_map("settings", {"owner": "me"})).ok()
    apply, events = step("1. Audit")
    shell(apply)
    unnoticed = tenant.create(config_map("legacy", {"tier": "gold"}))
    assert (unnoticed.status, unnoticed.warnings) == (201, [])
    tenant.api.patch(tenant.path("configmaps/settings"), {"data": {"a": "1"}}).ok()
    assert labels("settings") == {"owner": "me"}
    eventually(lambda: {"WouldDeny", "WouldPatch"} <= set(shell(events).split()), interval=0.5)

    first, fix = step("2. Scan")
    assert shell(first, status=1) == step("2. Scan", "text")[0]
    assert "Would be denied: 0." in shell(fix)

    assert step("3. Warn", "text")[0] in shell(*step("3. Warn"))
    assert labels("draft") == {}

    enforce, write = step("4. Deny")
    shell(enforce)
    assert step("4. Deny", "text")[0] in shell(write, status=1)
    tenant.api.patch(tenant.path("configmaps/settings"), {"data": {"a": "2"}}).ok()
    assert labels("settings") == {"owner": "me", "tier": "standard"}


def test_the_cron_jobs_service_account_can_scan_its_namespace(tenant, blocks, shell, tmp_path, monkeypatch):
    """There is no kubelet, so the command runs here, with the files and variables that a Pod would have."""
    [manifests] = blocks("tenants/rollout.md", "On a schedule", "yaml")
    (tmp_path / "scan.yaml").write_text(manifests)
    shell("kubectl apply -f scan.yaml")
    tenant.create(config_map("legacy")).ok()
    tenant.route(validating=[scans.audited("/owner")])

    pod = list(yaml.safe_load_all(manifests))[-1]["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    (tmp_path / "token").write_text(tenant.plane.token(tenant.namespace, pod["serviceAccountName"]))
    (tmp_path / "namespace").write_text(tenant.namespace)
    (tmp_path / "cluster.crt").write_bytes(tenant.plane.identity.ca)
    library = "kubernetes_asyncio.config.incluster_config"
    monkeypatch.setattr(f"{library}.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(f"{library}.SERVICE_CERT_FILENAME", str(tmp_path / "cluster.crt"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", tenant.plane.host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(tenant.plane.port))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)

    result = commands.run(*pod["containers"][0]["args"])
    assert result.status == 1, result
    assert result.out.endswith("Would be denied: 1. Would be patched: 0. Not checked: 0. Passed: 0.\n")
