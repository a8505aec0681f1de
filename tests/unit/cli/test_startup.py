"""Commands start quickly because of what they do not import."""

import subprocess
import sys

import pytest

from tests.support.commands import FIXTURES

SLOW = {"kubernetes_asyncio", "aiohttp", "cryptography", "prometheus_client", "pydantic_settings", "uvloop"}


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [
        (["--help"], {"pydantic", "yaml", "re2"}),
        (["import", FIXTURES / "legacy.yaml", "-n", "team-a"], {"re2", "asyncio"}),
        (["check", FIXTURES / "route.yaml"], set()),
        (["check", FIXTURES / "route.yaml", "--object", FIXTURES / "route.yaml"], set()),
    ],
    ids=["help", "import", "check", "verdict"],
)
def test_an_offline_command_imports_no_slow_package(arguments, unneeded):
    command = [sys.executable, "-X", "importtime", "-m", "proxy", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "argparse" in packages
    assert not packages & (SLOW | unneeded)


def test_the_client_leaves_its_library_whole():
    program = "import proxy.kube.api, kubernetes_asyncio; kubernetes_asyncio.client.CoreV1Api"
    subprocess.run([sys.executable, "-c", program], check=True)
