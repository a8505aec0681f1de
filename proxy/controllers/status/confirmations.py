"""Each replica's word that it enforces a route. The leader waits for all before it calls the route Ready.

A replica confirms only the routes that are not Ready yet, so at rest it has nothing to post. It confirms what
its table holds, and not how far its watches have come, so the Service, the CA and the policies count too.
"""

from hashlib import blake2b

from proxy.budgets.budget import Budgets
from proxy.kube.queue import WorkQueue
from proxy.kube.replicas import Replicas
from proxy.routing.route import Fault, Route
from proxy.routing.table import RouteTable
from proxy.sources.routes import RouteCache


class Confirmations:
    def __init__(self, table: RouteTable, cache: RouteCache, replicas: Replicas, budgets: Budgets) -> None:
        self._table, self._cache = table, cache
        self._topic = replicas.topic("enforced-routes", dict[str, list[str]])
        self._queue = WorkQueue("confirmations", self._reconcile, budget_of=budgets.of)
        self.changed = self._topic.changed

    async def run(self) -> None:
        with self._table.listening(self._queue.add), self._cache.status_changed.listening(self._queue.add):
            await self._queue.run()

    def missing(self, route: Route) -> list[str]:
        """The replicas that may admit what the route forbids, by the names of their Leases."""
        if self._is_ready(route):
            return []
        digest, posts = self._digest(route), self._topic.posts(route.metadata.namespace)
        return [replica for replica, digests in posts.items() if digest not in (digests or ())]

    async def _reconcile(self, namespace: str) -> None:
        waiting = (route for route in self._table.routes(namespace).values() if not self._is_ready(route))
        self._topic.post(namespace, sorted(filter(None, map(self._digest, waiting))))

    def _is_ready(self, route: Route) -> bool:
        status = self._cache.statuses.get((route.metadata.namespace, route.metadata.name))
        return status is not None and status.is_ready(route.metadata.generation)

    def _digest(self, route: Route) -> str | None:
        """None if this replica cannot enforce all of the route. Replicas of different releases must agree."""
        if route.unknown_field or isinstance(endpoint := self._table.resolve(route), Fault):
            return None
        metadata, in_force = route.metadata, self._table.is_in_force(route)
        text = f"{metadata.uid} {metadata.generation} {in_force} {endpoint and endpoint.address}"
        return blake2b(text.encode(), digest_size=5).hexdigest()
