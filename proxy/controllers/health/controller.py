"""Writing BackendHealthy. Every replica does, by server-side apply of that one condition."""

import logging
import time
from dataclasses import dataclass, field

from msgspec import to_builtins

from proxy.controllers.health.reports import Health, Report
from proxy.controllers.health.route_probes import RouteProbes
from proxy.controllers.health.tally import backend_fault
from proxy.controllers.pace import Pace
from proxy.controllers.status.conditions import BACKEND_HEALTHY
from proxy.dispatch.token_bucket import TokenBucket
from proxy.kube.api import API, APIError
from proxy.kube.queue import WorkQueue
from proxy.model import names
from proxy.model.stored import Condition, StoredRoute
from proxy.routing.table import RouteTable
from proxy.sources.cluster import ClusterSource, route_path
from proxy.telemetry.calls import Call

log = logging.getLogger(__name__)

# A namespace may change all of its 64 routes twice at once, and after that one a second.
NAMESPACE_BURST, NAMESPACE_WRITES_PER_SECOND = 128, 1
WRITES_PER_SECOND = 100  # For a replica. That keeps up with the probes of new routes.
_WRITERS = 4
_POLL_SECONDS = 0.5  # Only for a namespace that has failing calls, or a write that must wait.
# After a write, the watch has this long to report it. After one that failed, the route waits longer.
_ECHO_SECONDS, _RETRY_SECONDS, _REFUSED_SECONDS = 1, 3, 60
_FIELD_MANAGER = f"{names.PROXY}-health"


@dataclass(slots=True)
class _Namespace:
    routes: dict[str, Health] = field(default_factory=dict)  # By uid.
    writes: TokenBucket = field(
        default_factory=lambda: TokenBucket(NAMESPACE_WRITES_PER_SECOND, NAMESPACE_BURST, free=0)
    )


class HealthController:
    def __init__(self, api: API, table: RouteTable, source: ClusterSource) -> None:
        self._api, self._table, self._source = api, table, source
        self._queue = WorkQueue("backend health", self._reconcile, _WRITERS)
        self._pace = Pace(WRITES_PER_SECOND)
        self._namespaces: dict[str, _Namespace] = {}
        self._troubled: set[str] = set()  # Where even a call that succeeds is news.
        self._probes = RouteProbes(table, self._queue.add)

    async def run(self) -> None:
        with self._source.status_changed.listening(self._queue.add), self._table.listening(self._queue.add):
            await self._queue.run()

    async def lead(self) -> None:
        await self._probes.lead()

    def observe(self, call: Call) -> None:
        metadata = call.hook.route.metadata
        if not (metadata.namespace in self._troubled or (call.cause and backend_fault(call))):
            return
        namespace = self._namespaces.get(metadata.namespace)
        health = namespace.routes.get(metadata.uid) if namespace else None
        if health is None or health.route is not call.hook.route:
            return
        was_at_rest = not health.needs_watching
        health.observe(call)
        if health.report.is_unreachable:
            if call.cause is None:
                self._probes.hurry(health.route)
        elif was_at_rest and health.needs_watching:
            self._troubled.add(metadata.namespace)
            self._queue.add(metadata.namespace)

    async def _reconcile(self, name: str) -> float | None:
        namespace = self._namespaces.setdefault(name, _Namespace())
        waiting, known = self._refresh(name, namespace), namespace.routes.values()
        if not known:
            del self._namespaces[name]
        self._troubled.discard(name)
        if any(each.tallies or each.report.is_from_calls or each.report.is_unreachable for each in known):
            self._troubled.add(name)
        for health, report in waiting:
            if not (health.is_held() or namespace.writes.is_spent()):
                namespace.writes.spend(1)
                await self._pace.turn()
                async with self._source.status_lock(health.route):
                    await self._write(health, report)
                return 0
        return _POLL_SECONDS if waiting or any(each.needs_watching for each in known) else None

    def _refresh(self, name: str, namespace: _Namespace) -> list[tuple[Health, Report]]:
        """Returns what is yet to be written."""
        earlier, namespace.routes, waiting = namespace.routes, {}, []
        for route in self._table.routes(name).values():
            health = namespace.routes[route.metadata.uid] = earlier.get(route.metadata.uid) or Health(route)
            status = self._source.statuses.get((name, route.metadata.name))
            conditions = status.conditions if status else ()
            health.refresh(route, next((each for each in conditions if each.type == BACKEND_HEALTHY), None))
            if health.needs_watching or not health.is_current:
                self._probes.hurry(route)
            if report := health.wanted(self._probes.report(route)):
                waiting.append((health, report))
        return waiting

    async def _write(self, health: Health, report: Report) -> None:
        route, metadata = health.route, health.route.metadata
        key, earlier = (metadata.namespace, metadata.name), [health.stored] if health.stored else []
        condition = Condition(BACKEND_HEALTHY, *report, metadata.generation).following(earlier)
        applied = {
            "apiVersion": names.API_VERSION,
            "kind": names.KIND,
            "metadata": {"name": metadata.name, "uid": metadata.uid},
            "status": {"conditions": [to_builtins(condition)]},
        }
        before = self._source.statuses.get(key)
        try:
            written = await self._api.send(
                "PATCH",
                f"{route_path(*key)}/status",
                applied,
                StoredRoute,
                query={"fieldManager": _FIELD_MANAGER, "force": "true"},
                content_type="application/apply-patch+yaml",
            )
        except APIError as error:  # Not raised, or one route would hold up the namespace's others.
            health.not_before = time.monotonic() + (_REFUSED_SECONDS if error.is_refusal else _RETRY_SECONDS)
            if self._table.routes(metadata.namespace).get(metadata.name) is route and error.code != 404:
                log.info("BackendHealthy was not written", extra={**route.log_fields(), "cause": str(error)})
            return
        health.not_before = time.monotonic() + _ECHO_SECONDS
        if self._source.statuses.get(key) is before:  # A write that changed nothing has no echo.
            self._source.wrote_status(route, written.read_status())
            self._source.status_changed.fire(metadata.namespace)
