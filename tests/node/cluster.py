"""A throwaway cluster with a node, whoever started it, and the teams that use it."""

import base64
import json
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

from proxy import __version__
from tests.support import manifests
from tests.support.certificates import Identity
from tests.support.commands import FIXTURES, admin_kubeconfig
from tests.support.control_plane import ControlPlane
from tests.support.manual import TENANT_GUIDE, Reader
from tests.support.tenant import Tenant
from tests.support.waiting import eventually

# Not KUBECONFIG, so that the scenarios never run on a cluster that matters.
KUBECONFIG_VARIABLE = "TEST_NODE_KUBECONFIG"
REPOSITORY = "localhost/webhook-proxy"
IMAGE = f"{REPOSITORY}:{__version__}"
OPERATOR, OPERATOR_IMAGE = FIXTURES / "bakery", "registry.example/bakery:1"
PYTHON_IMAGE = "python:3.13-slim"  # The guide's.
SERVER = "Run a webhook server"  # Its section on the first backend.
PATIENCE = 900  # An emulated node on a busy host is a hundred times slower than a real one.
_MAX_ROUNDS = 5000


def patiently(check):
    return eventually(check, PATIENCE, interval=1)


def with_patience(guide):
    """The same text, but its commands that wait do so for longer. The last `--timeout` counts."""
    waiting = r"^(helm (install|test|uninstall)|kubectl -n \S+ wait) [^#\n]*"
    return re.sub(waiting, rf"\g<0> --timeout={PATIENCE}s ", guide, flags=re.MULTILINE)


class Cluster(ControlPlane):
    """Starts nothing. It logs in with the kubeconfig, and makes the token that the tests' clients need."""

    def __init__(self, directory, kubeconfig):
        super().__init__(directory)
        self.admin_kubeconfig = kubeconfig

    def _start(self):
        (cluster,) = json.loads(self.kubectl("config", "view", "--raw", "--output=json").stdout)["clusters"]
        self.url, name = cluster["cluster"]["server"], manifests.unique("tests")
        self.host, self.port = urlsplit(self.url).hostname, urlsplit(self.url).port
        self.identity = Identity(base64.b64decode(cluster["cluster"]["certificate-authority-data"]), None)
        self.kubectl("create", "serviceaccount", name)
        role = ["--clusterrole=cluster-admin", f"--serviceaccount=default:{name}"]
        self.kubectl("create", "clusterrolebinding", name, *role)
        self.admin_token = self.kubectl("create", "token", name, "--duration=12h").stdout.strip()
        self.api = self.client()

    def pods(self, namespace, selector=""):
        return self.api.get(f"/api/v1/namespaces/{namespace}/pods?labelSelector={selector}").ok()["items"]

    def log(self, pod):
        return self.api.get(f"{path_of(pod)}/log").text

    def end_of(self, pod):
        """Waits for the exit status of the Pod's one container."""

        def ended():
            statuses = self.api.get(path_of(pod)).ok()["status"].get("containerStatuses", [])
            return statuses and statuses[0]["state"].get("terminated")

        return patiently(ended)["exitCode"]

    @contextmanager
    def holding(self, *pods):
        """Keeps these Pods' objects after they are deleted, so that `end_of` can read them."""
        for pod in pods:
            self.api.patch(path_of(pod), {"metadata": {"finalizers": ["example.com/hold"]}}).ok()
        try:
            yield
        finally:
            for pod in pods:
                self.api.patch(path_of(pod), {"metadata": {"finalizers": None}}).ok()

    def delete(self, pod):
        """Returns its exit status."""
        with self.holding(pod):
            self.api.delete(path_of(pod)).ok()
            return self.end_of(pod)


def path_of(pod):
    return "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])


class Team(Tenant):
    """A `restricted` namespace. Its `reader` follows the tenants' guide, with the role `admin` there."""

    def __enter__(self):
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.api.post("/api/v1/namespaces", manifests.namespace(self.namespace, labels)).ok()
        for needed_by_pods in ("serviceaccounts/default", "configmaps/kube-root-ca.crt"):
            eventually(lambda path=needed_by_pods: self.api.get(self.path(path)).ok())
        (directory := self.plane.new_path(self.namespace)).mkdir()
        guide = with_patience(TENANT_GUIDE.replace("team-a", self.namespace))
        self.reader = Reader(guide, directory, admin_kubeconfig(self))
        return self

    def __exit__(self, *_):
        self.api.delete(f"/api/v1/namespaces/{self.namespace}").ok()

    def kubectl(self, arguments, check=True):
        return self.reader.type(f"kubectl -n {self.namespace} {arguments}", check)

    def create_first_route(self):
        self.reader.save_files(SERVER)
        assert "Warning" not in self.reader.type(self.reader.blocks(SERVER, "sh")[0])

    def verdicts(self):
        """For a write that the first route permits, and for one that it forbids."""
        answers = (self.create(manifests.config_map(labels=labels)) for labels in ({"owner": "me"}, {}))
        return tuple("admitted" if each.status == 201 else each.message.split(": ")[-1] for each in answers)

    def is_enforced(self):
        assert self.verdicts() == ("admitted", "add an owner label")
        return True

    @contextmanager
    def writing(self):
        """Writes while the block runs, and fails if any write got a wrong verdict."""
        seen, done = Counter(), threading.Event()

        def write():
            while not done.wait(0.5) and seen.total() < _MAX_ROUNDS:
                seen[self.verdicts()] += 1

        with ThreadPoolExecutor() as pool:
            writer = pool.submit(write)
            try:
                patiently(seen.total)
                yield
                so_far = seen.total()
                patiently(lambda: writer.done() or seen.total() > so_far + 5)
            finally:
                done.set()
            writer.result()
        print(f"Pairs of writes: {seen}")
        assert list(seen) == [("admitted", "add an owner label")]

    def run_python(self, program, *arguments):
        """Runs it in a Pod of its own, and returns the lines that it printed."""
        container = {
            "name": "program",
            "image": PYTHON_IMAGE,
            "command": ["python", "-c", program, *arguments],
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 65532,
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        spec = {"restartPolicy": "Never", "containers": [container]}
        pod = self.api.post(self.path("pods"), {"metadata": {"generateName": "python-"}, "spec": spec}).ok()
        assert self.plane.end_of(pod) == 0, self.plane.log(pod)
        return self.plane.log(pod).splitlines()
