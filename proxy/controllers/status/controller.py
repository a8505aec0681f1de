"""Writing each route's status."""

import asyncio

from msgspec import to_builtins

from proxy.controllers.conversion.controller import ConversionController
from proxy.controllers.registration.controller import RegistrationController
from proxy.controllers.status import conditions
from proxy.dispatch.conditions import MatchConditions
from proxy.kube.api import API, MERGE_PATCH, APIError
from proxy.kube.queue import WorkQueue
from proxy.model.objects import Object
from proxy.routing.route import CONVERSION, PENDING, Route
from proxy.routing.table import RouteTable
from proxy.sources.cluster import ClusterSource, route_path
from proxy.validation import checks

_WRITERS = 8
_RETRY_SECONDS = 2


class StatusController:
    """Namespaces take turns, so one with many routes does not hold up another's."""

    def __init__(
        self,
        api: API,
        table: RouteTable,
        source: ClusterSource,
        registration: RegistrationController,
        conversion: ConversionController,
        match_conditions: MatchConditions,
    ) -> None:
        self._api, self._table, self._source = api, table, source
        self._registration, self._conversion = registration, conversion
        self._match_conditions = match_conditions
        self._queue = WorkQueue("status", self._reconcile, _WRITERS)
        self._converting: set[str] = set()
        self._inspections: dict[str, dict[Route, conditions.Inspection]] = {}

    async def run(self) -> None:
        with (
            self._table.listening(self._queue.add),
            self._source.status_changed.listening(self._queue.add),
            self._registration.changed.listening(self._queue.add),
            self._source.discovery_changed.listening(
                lambda: self._queue.add(*self._table.routed_namespaces())
            ),
            self._conversion.changed.listening(lambda: self._queue.add(*self._converting)),
        ):
            await self._queue.run()

    async def _reconcile(self, namespace: str) -> None:
        routes = list(self._table.routes(namespace).values())
        self._converting.discard(namespace)
        if any(hook.type == CONVERSION for route in routes for hook in route.hooks):
            self._converting.add(namespace)
        earlier = self._inspections.pop(namespace, {})
        if routes:
            self._inspections[namespace] = {route: earlier[route] for route in routes if route in earlier}
        for route in routes:
            await asyncio.sleep(0)
            inspection = await self._inspect(route)
            if inspection is None:
                self._queue.add_after(namespace, _RETRY_SECONDS)
                continue
            async with self._source.status_lock(route):
                if self._table.routes(namespace).get(route.metadata.name) is route:
                    await self._update(route, inspection)

    async def _inspect(self, route: Route) -> conditions.Inspection | None:
        known = self._inspections[route.metadata.namespace]
        if route not in known:
            if (
                problems := checks.bundle_problems(route) or await self._match_conditions.problems(route)
            ) is None:
                return None
            known[route] = conditions.inspect(route, self._table, problems)
        elif not known[route].is_current(route, self._table):
            known[route] = conditions.inspect(route, self._table, known[route].problems)
        return known[route]

    async def _update(self, route: Route, inspection: conditions.Inspection) -> None:
        key = (route.metadata.namespace, route.metadata.name)
        found = conditions.findings(
            route, self._table, inspection, self._conversion.fault, self._registration.fault(route)
        )
        # While the answer is moments away, say nothing: the status then names an older generation, or
        # holds what an earlier leader found.
        if found.ready is None and (seconds := self._registration.enforced_in(route)) != 0:
            if seconds:
                self._queue.add_after(route.metadata.namespace, seconds)
            return
        if any(fault and fault.reason == PENDING for fault in found):
            return
        before = self._source.statuses[key]
        wanted = conditions.status(route, found, self._table.policy.for_namespace(key[0]), before)
        if wanted == before:
            return
        # The uid keeps it off a route that was recreated. Each condition names the generation it is about.
        patch = {"metadata": {"uid": route.metadata.uid}, "status": to_builtins(wanted)}
        try:
            await self._api.send(
                "PATCH", f"{route_path(*key)}/status", patch, Object, content_type=MERGE_PATCH
            )
        except APIError as error:
            if error.code != 404:
                raise
        else:
            self._source.wrote_status(route, wanted)
