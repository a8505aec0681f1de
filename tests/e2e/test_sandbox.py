import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support.process import Process
from tests.support.tools import ROOT

pytestmark = pytest.mark.control_plane


def test_the_lines_that_the_sandbox_prints_work_and_ctrl_c_leaves_nothing(tmp_path):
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
