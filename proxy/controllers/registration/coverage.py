"""Holding a new replica's readiness back until the stored routes are registered.

After a reinstall the configurations are empty, and stay so until the old installation's Lease runs out. The
routes still say Ready. A replica that was ready then would tell Helm or a rollout that all is well.
"""

import asyncio
from collections.abc import Mapping

from proxy.controllers.registration.controller import FULL, NOT_REGISTERED, REFUSED, SETTLE_SECONDS
from proxy.kube.queue import WorkQueue
from proxy.kube.watched import Watched
from proxy.model.configuration import Configuration
from proxy.routing.route import Route
from proxy.routing.table import RouteTable
from proxy.sources.routes import RouteCache

_CHECK_SECONDS = 0.25


class Coverage:
    """Only the namespaces that had routes at the start count, so that new ones cannot hold a rollout up."""

    def __init__(
        self, table: RouteTable, cache: RouteCache, configurations: Mapping[str, Watched[Configuration]]
    ) -> None:
        self.complete = asyncio.Event()
        self._table, self._cache, self._configurations = table, cache, configurations
        self._uncovered: list[str] = []
        self._waited = False

    async def run(self) -> None:
        self._uncovered = self._table.routed_namespaces()
        await WorkQueue("coverage", self._reconcile).run({"routes": ()})

    async def _reconcile(self, _: str) -> float | None:
        selected = {
            type_: each.value.selected_namespaces() if each.value else set()
            for type_, each in self._configurations.items()
        }
        self._uncovered = [
            namespace
            for namespace in self._uncovered
            if any(self._lacks_entry(namespace, type_, names) for type_, names in selected.items())
        ]
        if self._uncovered:
            self._waited = True
            return _CHECK_SECONDS
        await asyncio.sleep(SETTLE_SECONDS if self._waited else 0)
        self.complete.set()
        return None

    def _lacks_entry(self, namespace: str, type_: str, selected: set[str]) -> bool:
        if namespace in selected:
            return False
        # A route that the leader cannot register must not keep the replica from serving the others. But
        # NotRegistered beside an empty configuration is left over from an uninstall, so that is waited for.
        given_up = (FULL, REFUSED, NOT_REGISTERED) if selected else (FULL, REFUSED)
        return any(
            self._reason(hook.route) not in given_up for hook in self._table.in_force(namespace, type_)
        )

    def _reason(self, route: Route) -> str | None:
        status = self._cache.statuses[route.metadata.namespace, route.metadata.name]
        return next((each.reason for each in status.conditions if each.type == "Ready"), None)
