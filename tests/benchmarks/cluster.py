"""A control plane with the proxy's manifests, and ways to fill it quickly."""

import base64
import itertools
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from tests.benchmarks import pods
from tests.benchmarks.results import expect, progress
from tests.benchmarks.tenants import Tenant
from tests.benchmarks.usage import metric, wait_until_idle
from tests.support import manifests
from tests.support.client import Client
from tests.support.control_plane import PROXY, ControlPlane
from tests.support.installation import GUARD, MUTATING, VALIDATING, conditions_of
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

_WRITERS = 8
_numbers = itertools.count()


class Cluster(ControlPlane):
    def __enter__(self):
        super().__enter__()
        with ExitStack() as on_failure:
            on_failure.push(self)
            self._writers = self._stack.enter_context(ThreadPoolExecutor(_WRITERS))
            self.install()
            on_failure.pop_all()
        return self

    @contextmanager
    def proxy(self):
        """The only replica. It ends in good order, so that the next one gets the Lease at once."""
        with Proxy.on_cluster(self) as replica:
            yield replica
            expect("the proxy's exit status", replica.terminate(), 0)

    def proxy_client(self, replica, port=None, source=None):
        """A client that reaches the replica as the API server does, by default on the port for reviews."""
        ca = base64.b64decode(self.api.get(GUARD).ok()["webhooks"][0]["clientConfig"]["caBundle"])
        name = f"{PROXY}.{PROXY}.svc"
        client = Client(replica.host, port or replica.port, ca=ca, server_name=name, source=source)
        return self._stack.enter_context(client)

    def add_tenants(self, namespaces):
        def add(namespace):
            self.api.post("/api/v1/namespaces", {"metadata": {"name": namespace}}).ok()
            return Tenant(namespace, self.create(manifests.service(namespace))["spec"]["clusterIP"])

        return self._each("namespaces and Services", add, namespaces)

    def add_routes(self, routes):
        # The API server needs a moment to load a change to the guard.
        eventually(lambda: self.api.post(f"{collection_of(routes[0])}?dryRun=All", routes[0]).ok())
        self._each("routes", self.create, routes)

    def create_route(self, route):
        """The guard asks a namespace that submits large routes to wait."""
        eventually(lambda: self.create(route), interval=0.5)

    def add_definitions(self, groups):
        """One CRD in each of these groups. Returns once they are served."""
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        definitions = [
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"things.{group}"},
                "spec": {
                    "group": group,
                    "scope": "Namespaced",
                    "names": {"plural": "things", "kind": "Thing"},
                    "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
                },
            }
            for group in groups
        ]
        self._each("CRDs", self.create, definitions)
        eventually(
            lambda: {each["name"] for each in self.api.get("/apis").ok()["groups"]} >= set(groups), 300, 1
        )

    def restore_routes(self, routes, total=None):
        """As from a backup, before the guard is installed, which is much quicker. Then they get a status."""
        self.api.delete(GUARD).ok()
        self.add_routes(routes)
        self.install()
        with self.proxy() as replica:
            self.wait_for_routes(replica, total or len(routes))

    def add_native(self, configurations):
        self._each("native configurations", self.create, configurations)

    def create(self, manifest):
        return self.api.post(collection_of(manifest), manifest).ok()

    def delete(self, manifest):
        self.api.delete(f"{collection_of(manifest)}/{manifest['metadata']['name']}").ok()

    def remove_webhooks(self):
        """All of them but the guard, which sees no Pod. The proxy must not be running."""
        for configuration in (VALIDATING, MUTATING):
            self.api.patch(configuration, {"webhooks": None}).ok()
            self.api.delete(f"{configuration.rpartition('/')[0]}?labelSelector=native").ok()

    def wait_for_routes(self, replica, count):
        """Until that many are Ready, and the work that they caused is over."""
        eventually(lambda: metric(replica, 'routes{ready="true"}') == count, timeout=600, interval=0.5)
        eventually(lambda: None not in self.health(), timeout=600, interval=1 + count / 2000)
        wait_until_idle(replica, self.api_server)

    def health(self):
        """The BackendHealthy of each route that has a backend, or None."""
        routes = self.api.get("/apis/webhookproxy.dev/v1alpha1/webhookroutes").ok()["items"]
        conditions = [conditions_of(each) for each in routes if "backend" in each["spec"]]
        return [each.get("BackendHealthy", {}).get("status") for each in conditions]

    def wait_until_ready(self, route):
        path = f"{collection_of(route)}/{route['metadata']['name']}"
        eventually(lambda: conditions_of(self.api.get(path).ok()).get("Ready", {}).get("status") == "True")

    def refusal(self, namespace, labels=None):
        """What the forbidden Pod is denied with, or None if it is admitted."""
        forbidden = pods.pod(pods.FORBIDDEN)
        forbidden["metadata"]["labels"] |= labels or {}
        answer = self.api.post(f"/api/v1/namespaces/{namespace}/pods?dryRun=All", forbidden)
        if answer.status == 201:
            return None
        assert "that name is forbidden" in answer.message, answer.text
        return answer.message

    def time_a_write(self, namespace, labels=(), manifest=pods.pod):
        """The milliseconds to create one object, which must come back with these labels."""
        created = manifest(f"orders-{next(_numbers):06}")
        path, body = (
            f"/api/v1/namespaces/{namespace}/{created['kind'].lower()}s",
            json.dumps(created).encode(),
        )
        started = time.perf_counter()
        answer = self.api.post(path, body)
        elapsed = time.perf_counter() - started
        expect("labels that are missing", set(labels) - set(answer.ok()["metadata"]["labels"]), set())
        return 1000 * elapsed

    def _each(self, what, action, items):
        if len(items) >= 500:
            progress(f"creating {len(items):,} {what}")
        return list(self._writers.map(action, items))


def collection_of(manifest):
    root = "apis" if "/" in manifest["apiVersion"] else "api"
    scope = f"/namespaces/{name}" if (name := manifest["metadata"].get("namespace")) else ""
    return f"/{root}/{manifest['apiVersion']}{scope}/{manifest['kind'].lower()}s"


def numbered(count):
    return [f"team-{number:04}" for number in range(count)]


def take_turns(sides, rounds, count):
    """Each side's milliseconds by round, after one round to warm up. The sides take turns, one request each.

    A write leaves work behind that slows the next, so the order is shuffled each time.
    """
    order, shuffler = list(sides), random.Random(0)
    samples = {name: [[] for _ in range(rounds + 1)] for name in sides}
    for number in range(rounds + 1):
        for _ in range(count):
            shuffler.shuffle(order)
            for name in order:
                samples[name][number].append(sides[name]())
    return {name: each[1:] for name, each in samples.items()}
