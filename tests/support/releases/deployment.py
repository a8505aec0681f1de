"""What the Deployment and Service controllers would do with the installed manifests."""

import subprocess
from contextlib import ExitStack, contextmanager

import yaml

from tests.support import chart
from tests.support.control_plane import PROXY
from tests.support.link import Link
from tests.support.proxy import Proxy
from tests.support.tools import tool
from tests.support.waiting import eventually


def manifests_of(build, values):
    """The objects of this build's chart, the Namespace first."""
    options = [f"--namespace={PROXY}", "--kube-version=1.30.0", "--set=createNamespace=true", "--values=-"]
    command = [tool("helm"), "template", PROXY, build.root / "deploy" / "chart", *options, "--no-hooks"]
    rendered = subprocess.check_output(command, input=yaml.safe_dump(values), text=True)
    return [each for each in yaml.load_all(rendered, yaml.CSafeLoader) if each]


class Deployment:
    """Use as a context manager, which installs `manifests`. No replica runs before `roll_to`."""

    def __init__(self, plane, manifests):
        self._plane, self._first_manifests = plane, manifests
        self._stack = ExitStack()
        self.replicas = []

    def __enter__(self):
        self.apply(self._first_manifests)
        eventually(lambda: self._plane.api.get("/apis/webhookproxy.dev/v1alpha1/webhookroutes").status == 200)
        spec = self._plane.api.get(f"/api/v1/namespaces/{PROXY}/services/{PROXY}").ok()["spec"]
        self._service = self._stack.enter_context(Link(address=(spec["clusterIP"], spec["ports"][0]["port"])))
        return self

    def __exit__(self, *_):
        self._stack.close()

    def apply(self, manifests):
        self._plane.apply(*manifests)

    def roll_to(self, build, between_steps=lambda: None):
        """Replace each replica with one that has the stored Deployment's arguments, the new one first."""
        stored = self._plane.api.get(f"/apis/apps/v1/namespaces/{PROXY}/deployments/{PROXY}").ok()
        flags = [each for each in chart.container(stored)["args"][1:] if not each.startswith("--host=")]
        old = list(self.replicas)
        for _ in range(stored["spec"]["replicas"]):
            new = Proxy.on_cluster(self._plane, *flags, "--port=0", program=build.program)
            self._send_reviews_to([*self.replicas, self._stack.enter_context(new)])
            between_steps()
            if old:
                leaving = old.pop(0)
                self._send_reviews_to([each for each in self.replicas if each is not leaving])
                assert leaving.terminate() == 0
                between_steps()

    def _send_reviews_to(self, replicas):
        self.replicas = replicas
        self._service.targets = [(each.host, each.port) for each in replicas]

    @contextmanager
    def serving_from(self, build):
        """One more replica gets every review, as an old one may in a rollout. The leader stays."""
        with Proxy.on_cluster(self._plane, "--port=0", program=build.program) as replica:
            self._service.targets = [(replica.host, replica.port)]
            self._service.call_from("127.0.0.1")  # Which closes the open connections.
            yield
            self._send_reviews_to(self.replicas)
