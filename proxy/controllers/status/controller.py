"""Writing each route's status. Only the leader does, and always the whole of it."""

import asyncio

from msgspec import Struct, to_builtins

from proxy.budgets.budget import Budgets
from proxy.budgets.errors import BusyError, LimitError
from proxy.controllers.conversion.controller import ConversionController
from proxy.controllers.health.calls import CallHealth
from proxy.controllers.health.condition import backend_healthy
from proxy.controllers.health.probes import Probes
from proxy.controllers.registration.controller import RegistrationController
from proxy.controllers.status import conditions
from proxy.controllers.status.confirmations import Confirmations
from proxy.dispatch.conditions import MatchConditions
from proxy.kube.api import API, MERGE_PATCH, APIError
from proxy.kube.queue import WorkQueue
from proxy.model.objects import Object
from proxy.model.stored import BACKEND_HEALTHY
from proxy.routing.route import CONVERSION, PENDING, Route
from proxy.routing.table import RouteTable
from proxy.sources.cluster import ClusterSource
from proxy.sources.routes import route_path
from proxy.validation import checks

_WRITERS = 8
_RETRY_SECONDS = 2


class StatusController:
    """A namespace has one writer at a time, so one with many routes does not hold up another's."""

    def __init__(
        self,
        api: API,
        table: RouteTable,
        source: ClusterSource,
        budgets: Budgets,
        registration: RegistrationController,
        conversion: ConversionController,
        match_conditions: MatchConditions,
        confirmations: Confirmations,
        calls: CallHealth,
    ) -> None:
        self._api, self._table, self._source, self._budgets = api, table, source, budgets
        self._registration, self._conversion = registration, conversion
        self._match_conditions, self._confirmations = match_conditions, confirmations
        self._calls, self._probes = calls, Probes(table, budgets, calls.reset)
        self._queue = WorkQueue("status", self._reconcile, _WRITERS, budget_of=budgets.of, writes=True)
        self._converting: set[str] = set()
        self._inspections: dict[str, dict[Route, conditions.Inspection]] = {}

    async def run(self) -> None:
        with (
            self._table.listening(self._queue.add),
            self._source.routes.status_changed.listening(self._queue.add),
            self._registration.changed.listening(self._queue.add),
            self._confirmations.changed.listening(self._queue.add),
            self._calls.changed.listening(self._queue.add),
            self._probes.changed.listening(self._queue.add),
            self._source.discovery.changed.listening(
                lambda: self._queue.add(*self._table.routed_namespaces())
            ),
            self._conversion.changed.listening(lambda: self._queue.add(*self._converting)),
        ):
            async with asyncio.TaskGroup() as group:
                group.create_task(self._probes.run())
                group.create_task(self._queue.run())

    async def _reconcile(self, namespace: str) -> None:
        routes = list(self._table.routes(namespace).values())
        self._converting.discard(namespace)
        if any(hook.type == CONVERSION for route in routes for hook in route.hooks):
            self._converting.add(namespace)
        earlier = self._inspections.pop(namespace, {})
        if routes:
            self._inspections[namespace] = {route: earlier[route] for route in routes if route in earlier}
        failure = None
        for route in routes:
            await asyncio.sleep(0)
            inspection = await self._inspect(route)
            if inspection is None:
                self._queue.add_after(namespace, _RETRY_SECONDS)
            elif self._table.routes(namespace).get(route.metadata.name) is route:
                try:
                    await self._update(route, inspection)
                except APIError as error:  # The namespace's other routes are still written.
                    failure = error
        if failure:
            raise failure

    async def _inspect(self, route: Route) -> conditions.Inspection | None:
        known = self._inspections[route.metadata.namespace]
        if route not in known:
            try:
                problems = checks.bundle_problems(route) or await self._match_conditions.problems(route)
            except (BusyError, LimitError):
                return None
            known[route] = conditions.inspect(route, self._table, problems)
        elif not known[route].is_current(route, self._table):
            known[route] = conditions.inspect(route, self._table, known[route].problems)
        return known[route]

    async def _update(self, route: Route, inspection: conditions.Inspection) -> None:
        key = (route.metadata.namespace, route.metadata.name)
        found = conditions.faults_of(
            route, self._table, inspection, self._conversion.fault, self._registration.fault(route)
        )
        before = self._source.routes.statuses[key]
        health = backend_healthy(route, self._probes, self._calls, before.condition(BACKEND_HEALTHY))
        # While the answer is moments away, say nothing: the status then names an older generation, or
        # holds what an earlier leader found.
        if found.ready is None and (seconds := self._registration.enforced_in(route)) != 0:
            if seconds:
                self._queue.add_after(route.metadata.namespace, seconds)
            return
        if any(fault and fault.reason == PENDING for fault in found):
            return
        if found.ready is None and (behind := self._confirmations.missing(route)):
            found = found._replace(ready=conditions.replica_behind(min(behind)))
        wanted = conditions.status(route, found, health, self._table.policy.for_namespace(key[0]), before)
        if wanted != before:
            self._budgets.of(key[0]).api_writes.charge(1)
            await write_status(self._api, route_path(*key), route.metadata.uid, wanted)
            self._source.routes.wrote_status(route, wanted)


async def write_status(api: API, path: str, uid: str, status: Struct) -> None:
    """The uid keeps it off an object that was recreated. Each condition names the generation it is about."""
    patch = {"metadata": {"uid": uid}, "status": to_builtins(status)}
    try:
        await api.send("PATCH", f"{path}/status", patch, Object, content_type=MERGE_PATCH)
    except APIError as error:
        if error.code != 404:
            raise
