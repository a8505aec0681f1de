"""Installs the chart on a cluster that you can throw away, enforces a route, and uninstalls: `make smoke`."""

import argparse
import subprocess
from pathlib import Path

from tests.support.chart import CHART
from tests.support.tools import tool
from tests.support.waiting import eventually

HERE = Path(__file__).parent
TENANT = "webhook-proxy-smoke"
PATIENCE = 300  # Seconds for Pods to start. A kubelet waits up to two minutes to retry a missing Secret.


def run(*command, stdin=None):
    """Returns the complaint of a command that failed, and nothing for one that did not."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    return f"{done.stdout}{done.stderr} (exit status {done.returncode})" if done.returncode else ""


def succeeds(complaint):
    assert not complaint, complaint
    return True


def smoke(context, image):
    def helm(*arguments):
        return run(tool("helm"), f"--kube-context={context}", "--namespace=webhook-proxy", *arguments)

    def kubectl(*arguments, **options):
        return run(tool("kubectl"), f"--context={context}", f"--namespace={TENANT}", *arguments, **options)

    def create(name):
        return kubectl("create", "serviceaccount", name)

    repository, _, tag = image.rpartition(":")
    values = f"--set-string=image.repository={repository},image.tag={tag}"
    succeeds(helm("install", "webhook-proxy", CHART, "--create-namespace", values))
    print("installed the chart")

    succeeds(kubectl("create", "namespace", TENANT))
    succeeds(kubectl("create", "configmap", "backend", f"--from-file={HERE / 'backend.py'}"))
    tenant = (HERE / "tenant.yaml").read_text().replace("$IMAGE", image)
    eventually(lambda: succeeds(kubectl("apply", "--filename=-", stdin=tenant)), PATIENCE, interval=1)
    succeeds(kubectl("wait", "--for=condition=Ready", "webhookroute/names", f"--timeout={PATIENCE}s"))
    print("the route is Ready")

    eventually(lambda: succeeds(create("permitted")), PATIENCE, interval=1)
    assert "that name is forbidden" in (complaint := create("forbidden")), complaint or "it was admitted"
    print("the route is enforced")

    succeeds(helm("test", "webhook-proxy"))
    print("helm test passed")

    succeeds(helm("uninstall", "webhook-proxy"))
    eventually(lambda: succeeds(create("forbidden")), interval=1)
    succeeds(kubectl("delete", "namespace", TENANT, "--wait=false"))
    print("uninstalled, and the route is no longer enforced")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("context", help="The cluster's context in your kubeconfig.")
    parser.add_argument("image", help="REPOSITORY:TAG, which its nodes have or can pull.")
    smoke(**vars(parser.parse_args()))
