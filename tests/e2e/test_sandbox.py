import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support.manual import TENANT_GUIDE, Reader
from tests.support.process import Process
from tests.support.tools import ROOT

pytestmark = pytest.mark.control_plane


def follow_the_first_page(directory, kubeconfig):
    reader = Reader(TENANT_GUIDE, directory, kubeconfig)
    rule, server = "Start with a rule", "Run a webhook server"
    reader.save_files(rule)
    apply, write = reader.blocks(rule, "sh")
    reader.type(apply)
    assert reader.blocks(rule, "text")[0] in reader.type(write, check=False)
    assert reader.blocks(rule, "yaml")[0].partition("\n")[2] in (ROOT / "README.md").read_text()
    reader.save_files("Validations")
    assert reader.blocks("Validations", "text")[0] in reader.type(*reader.blocks("Validations", "sh"))

    status = reader.type("webhook-proxy status -n team-a").partition("Route team-a/internal")[2]
    assert status.split("\n")[1:3] == ["  Ready: True, Accepted: True, ResolvedRefs: True", "  Backend: none"]
    assert "judged in the proxy" in status

    reader.save_files(server)
    apply, write = reader.blocks(server, "sh")
    first, _, waiting = apply.partition("\n")
    reader.type(first)
    own = ["sh", "-ec", reader.blocks("In the sandbox", "sh")[0].replace(" python3 ", " exec python3 ")]
    with Process(own, directory / "server.log", cwd=directory, env=reader.environment):
        reader.type(waiting.replace("5m", "60s"))
        assert reader.blocks(server, "text")[0] in reader.type(write, check=False)


def test_the_lines_that_the_sandbox_prints_and_the_guide_work_and_ctrl_c_leaves_nothing(tmp_path):
    scratch = tmp_path / "temporary files"
    scratch.mkdir()
    options = {"cwd": ROOT, "env": os.environ | {"TMPDIR": str(scratch)}, "start_new_session": True}
    with Process([sys.executable, "-m", "tests.scripts.sandbox"], tmp_path / "output", **options) as sandbox:
        try:
            sandbox.wait_until(lambda: "Ctrl-C" in sandbox.output)
            script = "\n".join(line for line in sandbox.output.splitlines() if line.startswith("  "))
            shell = {"PATH": os.defpath, "HOME": str(tmp_path)}
            done = subprocess.run(
                ["sh", "-c", script], env=shell, capture_output=True, text=True, check=False
            )
            follow_the_first_page(tmp_path, shlex.split(script.rpartition("KUBECONFIG=")[2])[0])
            os.killpg(sandbox.pid, signal.SIGINT)
            assert sandbox.wait() == 0, sandbox.output
            with pytest.raises(ProcessLookupError):
                os.kill(-sandbox.pid, 0)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(sandbox.pid, signal.SIGKILL)

    errors = done.stderr.splitlines()
    assert len(errors) == 4, errors
    assert all("nginx:latest is not pinned" in denial for denial in errors[:2])
    assert all('User "system:serviceaccount:team-a:tenant" cannot list' in refusal for refusal in errors[2:])
    assert "issueCertificate: true" in done.stdout
    assert "kubernetes.io/tls" in done.stdout
    assert done.stdout.count("pod/web created") == 3
    assert "cost-center=b-42" in done.stdout
    assert list(scratch.iterdir()) == []
