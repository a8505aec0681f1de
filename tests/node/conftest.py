import os
import subprocess

import pytest

from tests.node.cluster import KUBECONFIG_VARIABLE, REPOSITORY, Cluster, Team, with_patience
from tests.support.control_plane import PROXY
from tests.support.manual import PAGES, Reader
from tests.support.tools import ROOT, tool


def pytest_exception_interact(report):
    """The cluster is about to be removed, so a failure's report says what state it was in."""
    if KUBECONFIG_VARIABLE not in os.environ:
        return
    for arguments in (
        "get pods,webhookroutes --all-namespaces --output=wide",
        "get events --all-namespaces --field-selector=type=Warning",
        f"logs --namespace={PROXY} --selector=app.kubernetes.io/name={PROXY} --tail=40 --prefix",
    ):
        command = [tool("kubectl"), f"--kubeconfig={os.environ[KUBECONFIG_VARIABLE]}", *arguments.split()]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        report.sections.append((f"kubectl {arguments}", done.stdout + done.stderr))


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    if KUBECONFIG_VARIABLE not in os.environ:
        pytest.exit("These tests need the cluster that `make test-node` starts.", returncode=2)
    with Cluster(tmp_path_factory.mktemp("cluster"), os.environ[KUBECONFIG_VARIABLE]) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def admin(cluster):
    """The administrator, who has installed the proxy as the guide says."""
    (cluster.directory / "deploy").symlink_to(ROOT / "deploy")
    guide = PAGES["docs/start/install.md"].read_text().replace("$IMAGE", REPOSITORY)
    admin = Reader(with_patience(guide), cluster.directory, cluster.admin_kubeconfig)
    if cluster.api.get(f"/api/v1/namespaces/{PROXY}").status == 404:  # With --shell, an earlier run may have.
        admin.type(admin.blocks("Install", "sh")[0])
    return admin


@pytest.fixture
def new_team(cluster, admin):
    with Team(cluster) as team:
        yield team


@pytest.fixture(scope="session")
def team(cluster, admin):
    """One whose first route works, and still does after each test."""
    with Team(cluster) as team:
        team.create_first_route()
        yield team
