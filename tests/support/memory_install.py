"""An installation on a MemoryCluster: replicas with their real wiring and controllers, and no port."""

import asyncio
import tempfile
from contextlib import asynccontextmanager
from unittest import mock

from proxy.budgets.budget import Budgets
from proxy.cel.workers import Workers
from proxy.controllers.health import probes
from proxy.dispatch.conditions import MatchConditions
from proxy.routing.table import RouteTable
from proxy.runtime.manager import Manager
from proxy.runtime.on_cluster import Cluster
from proxy.runtime.settings import Settings
from proxy.runtime.wiring import Parts
from proxy.telemetry.metrics import Metrics
from tests.support import manifests
from tests.support.certificates import identity
from tests.support.installation import conditions_of
from tests.support.memory_cluster import Link, MemoryCluster

VALIDATING, MUTATING = "validatingwebhookconfigurations", "mutatingwebhookconfigurations"
ENTRIES, GUARD = "0-webhook-proxy", "webhook-proxy-guard"
BACKEND = {"service": {"name": "backend", "port": 443}, "caBundle": identity("backend").ca_bundle}


class Replica:
    def __init__(self, cluster, **settings):
        settings = Settings(**settings)
        self.link, self.table, self.certificates = Link(cluster), RouteTable(settings.policy()), []
        self.budgets = Budgets(self.table.policy)
        conditions = MatchConditions(self.table, self.budgets, Workers(1))
        parts = Parts(self.table, self.budgets, Metrics(), conditions, self.certificates.append)
        self.source = source = Cluster(self.link.api, settings, parts).source()
        self.manager = Manager(source.caches, [source.certificate, *source.checks], source.leader)
        self.task = asyncio.create_task(self.manager.run())

    @property
    def ready(self):
        return self.manager.waiting_for() is None and self.source.is_current()


class Install(MemoryCluster):
    def __init__(self):
        super().__init__()
        self.replicas = []
        self.apply_manifests()

    async def probe(self, endpoint, charge):
        """Stands in for the network: every backend is well, unless a test replaces this."""

    def apply_manifests(self):
        self.put(
            VALIDATING, {"metadata": {"name": GUARD}, "webhooks": [{"name": "guard", "clientConfig": {}}]}
        )
        for resource in (VALIDATING, MUTATING):
            self.put(resource, {"metadata": {"name": ENTRIES}})

    def start(self, **settings):
        self.replicas.append(Replica(self, **settings))
        return self.replicas[-1]

    def route(self, namespace, name="route", backend=BACKEND, **lists):
        """With its Service. By default it validates ConfigMaps."""
        self.put("services", manifests.service(namespace, port=443, clusterIP="127.0.0.1"))
        manifest = manifests.route(
            namespace, name, backend, **lists or {"validating": [manifests.webhook("/")]}
        )
        if before := self.get("webhookroutes", name, namespace):
            manifest = {**before, "spec": manifest["spec"]}
            manifest["metadata"] = {**before["metadata"], "generation": before["metadata"]["generation"] + 1}
        return self.put("webhookroutes", manifest)

    def readiness(self, namespace, name="route"):
        """The route's Ready condition, once it is about the current generation."""
        route = self.get("webhookroutes", name, namespace)
        ready = conditions_of(route).get("Ready", {})
        return ready if ready.get("observedGeneration") == route["metadata"]["generation"] else {}

    def reason(self, namespace, name="route"):
        return self.readiness(namespace, name).get("reason")

    def entries(self, namespace, resource=VALIDATING):
        webhooks = self.get(resource, ENTRIES).get("webhooks", [])
        return [e for e in webhooks if namespace in e["namespaceSelector"]["matchExpressions"][0]["values"]]


@asynccontextmanager
async def installed():
    """Leaving fails if a replica has ended."""
    install = Install()
    try:
        with (
            mock.patch.object(
                probes, "probe", lambda _, endpoint, charge, __: install.probe(endpoint, charge)
            ),
            tempfile.TemporaryDirectory() as install.directory,
            mock.patch.object(tempfile, "tempdir", install.directory),
        ):
            yield install
    finally:
        for replica in install.replicas:
            if replica.task.done() and not replica.task.cancelled():
                replica.task.result()
            replica.task.cancel()
        await asyncio.gather(*(each.task for each in install.replicas), return_exceptions=True)
