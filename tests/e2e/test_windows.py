"""The tenants' commands, in a Python from which all that Windows lacks is hidden."""

import json
import os
import subprocess
import sys
import tomllib
from types import SimpleNamespace

from packaging.requirements import Requirement

from proxy.cli import main
from tests.support import commands, manifests
from tests.support.backend import deny
from tests.support.tools import ROOT

# On Linux these parts of the standard library need what is hidden, so they are imported first.
WITHOUT_UNIX = """
import asyncio, multiprocessing, os, select, shutil, signal, socket, subprocess, sys, tempfile, time, uuid
sys.modules.update(dict.fromkeys("fcntl grp pty pwd resource syslog termios tty uvloop".split()))
for module, names in {
    os: "chown fork getgid geteuid getpgid getuid killpg nice sched_getaffinity setsid sysconf uname",
    signal: "SIGALRM SIGHUP SIGKILL SIGPIPE SIGPROF SIGUSR1 SIGVTALRM alarm pthread_sigmask setitimer",
    socket: "SO_REUSEPORT",
    time: "clock_gettime tzset",
    asyncio.SelectorEventLoop: "add_signal_handler create_unix_connection",
}.items():
    for name in names.split():
        delattr(module, name)
from proxy.cli.main import main
sys.exit(main())
"""


def test_uvloop_is_required_everywhere_but_on_windows():
    required = map(
        Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    )
    (marker,) = (each.marker for each in required if each.name == "uvloop")
    assert [marker.evaluate({"sys_platform": each}) for each in ("linux", "win32")] == [True, False]


def test_the_tenants_commands_need_nothing_of_unix(tenant, tmp_path):
    environment = {"KUBECONFIG": str(commands.admin_kubeconfig(tenant)), "PYTHONIOENCODING": "cp1252"}

    def run(*arguments, status=0):
        command = [sys.executable, "-c", WITHOUT_UNIX, *arguments, "-n", tenant.namespace]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, check=False)
        assert (done.returncode, b"Traceback" in done.stderr) == (status, False), done.stderr.decode("cp1252")
        return done.stdout.decode("cp1252")

    condition = {"name": "late", "expression": "timestamp(0).getHours('Asia/Tokyo') == 9"}
    stream = [commands.configuration(commands.native(matchConditions=[condition]))]
    (route := tmp_path / "route.yaml").write_text(
        commands.run("import", "-n", tenant.namespace, stdin=stream).out
    )
    (written := tmp_path / "object.yaml").write_text("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}")
    assert "called   validating" in run("check", route, "--object", written)
    rewrite = (
        "--rewrite",
        "--admin-output",
        tmp_path / "admin.yaml",
        "--kubeconfig",
        environment["KUBECONFIG"],
    )
    assert "kind: WebhookRoute" in run("import", commands.FIXTURES / "operator.yaml", *rewrite)

    ruled = manifests.webhook("/rule", validations=[{"expression": "has(object.metadata.labels)"}])
    route.write_text(json.dumps(tenant.manifest(mutating=[manifests.webhook("/label")], validating=[ruled])))
    backend = f"{tenant.backend.host}:{tenant.backend.port}"
    assert "patch " in run("check", route, "--object", written, "--backend", backend, "--expect", "allowed")

    tenant.create(manifests.config_map("old")).ok()
    tenant.backend.behaviours["/size"] = lambda call: deny("大")
    tenant.route(validating=[manifests.webhook("/size", enforcement="Audit")])
    assert "Ready: True" in run("status")
    assert r"\u5927" in run("scan", status=1)
    assert "Forbidden" in run("canary", status=3)


def test_the_proxy_itself_says_that_it_does_not_run_on_windows(monkeypatch):
    monkeypatch.setattr(main, "os", SimpleNamespace(name="nt"))
    result = commands.run("demo")
    assert (result.status, "does not run on Windows" in result.err) == (1, True)
