"""The route table, filled from a cluster's WebhookRoutes, policies, Services and Namespaces."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from proxy.budgets.budget import Budgets
from proxy.kube.api import API, APIError
from proxy.kube.discovery import DiscoveryReader
from proxy.kube.lists import Collection
from proxy.kube.queue import WorkQueue
from proxy.kube.watch import Key, Unusable, Watch
from proxy.model import names, wire
from proxy.model.discovery import Discovery
from proxy.model.objects import Namespace, Object, ServiceSpec
from proxy.model.stored import RouteStatus, StoredPolicy, StoredRoute, StoredService
from proxy.routing.offload import LARGE_JSON_BYTES, offload
from proxy.routing.route import Fault, Route, compile_stored, unreadable_route
from proxy.routing.table import RouteTable
from proxy.signals import Signal
from proxy.sources.policies import COLLECTION, PolicyCache
from proxy.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)

DISCOVERY_SECONDS = 2
# The table is relied on for this long beyond --watch-timeout: time to notice a dead watch, and to list again.
STALE_MARGIN_SECONDS = 10


def route_path(namespace: str, name: str) -> str:
    return f"/apis/{names.API_VERSION}/namespaces/{namespace}/{names.PLURAL}/{name}"


class ClusterSource:
    def __init__(
        self, api: API, table: RouteTable, budgets: Budgets, metrics: Metrics, watch_seconds: int
    ) -> None:
        self.statuses: dict[Key, RouteStatus] = {}
        self.status_changed: Signal[[str]] = Signal()  # With the namespace.
        self.discovery_changed: Signal[[]] = Signal()
        self.policies = PolicyCache(table, metrics)
        self._table, self._budgets, self._metrics = table, budgets, metrics
        self._reader = DiscoveryReader(api)
        self._reading, self._discovered = asyncio.Lock(), asyncio.Event()
        self._ready: set[Key] = set()
        self._max_age = watch_seconds + STALE_MARGIN_SECONDS
        metrics.source_max_age.set(self._max_age)
        self._current_as_of: dict[Collection, float] = {}
        self._current_until = -math.inf

        def watch(
            collection: Collection,
            type_: type[T],
            apply: Callable[[Key, T | Unusable | None], Awaitable[None] | None],
            may_delay: bool = False,
        ) -> Watch[T]:
            self._current_as_of[collection] = -math.inf
            metrics.source_synced.labels(str(collection))
            return Watch(
                api,
                collection,
                type_,
                apply,
                watch_seconds,
                on_current=partial(self._note_current, collection),
                budget_of=budgets.of,
                may_delay=may_delay,
            )

        # A route or a label that waited for a debt would let writes pass unreviewed, so only Services wait.
        self._watches: dict[str, Watch[Any]] = {
            "WebhookRoutes": watch(
                Collection(f"/apis/{names.API_VERSION}/{names.PLURAL}"), StoredRoute, self._apply_route
            ),
            "Services": watch(
                Collection("/api/v1/services"), StoredService, self._apply_service, may_delay=True
            ),
            "Namespaces": watch(
                Collection("/api/v1/namespaces", metadata_only=True), Namespace, self._apply_namespace
            ),
            # A replica does not start without them. But they do not count towards its staleness: an upgrade
            # that applies their CRD before the right to list them would then stop every routed write.
            "WebhookRoutePolicies": Watch(
                api,
                policies := Collection(COLLECTION),
                StoredPolicy,
                self.policies.apply_policy,
                watch_seconds,
                on_current=partial(self._show_current, policies),
                is_served=self._serves_policies,
            ),
        }

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for watch in self._watches.values():
                group.create_task(watch.run())
            group.create_task(
                WorkQueue[str]("discovery", lambda _: self._poll_discovery()).run({"/apis": ()})
            )

    def first_reads(self) -> dict[str, asyncio.Event]:
        lists = {f"the list of {kind}": watch.listed for kind, watch in self._watches.items()}
        return {"API discovery": self._discovered, **lists}

    def relist(self) -> dict[str, asyncio.Event]:
        """Each event is set once the table holds all that was stored before this call."""
        return {f"a new list of {kind}": watch.relist() for kind, watch in self._watches.items()}

    def is_current(self) -> bool:
        """Whether the table is recent enough to say that no route forbids a write."""
        return time.monotonic() < self._current_until

    def _note_current(self, collection: Collection, moment: float) -> None:
        self._current_as_of[collection] = moment
        self._current_until = min(self._current_as_of.values()) + self._max_age
        self._show_current(collection, moment)

    def _show_current(self, collection: Collection, moment: float) -> None:
        self._metrics.source_synced.labels(str(collection)).set(time.time() - (time.monotonic() - moment))

    async def _serves_policies(self) -> bool:
        """A restarting API server lists its CRDs a moment late, which must not lift any policy."""
        await self._discovered.wait()
        if not self._reader.recent.get(names.GROUP, names.VERSION, names.PLURAL):
            return True  # It lists not even the routes' CRD, so it says nothing of theirs.
        discovery = self._reader.recent if self.policies.seen else self._reader.current
        return discovery.get(names.GROUP, names.VERSION, names.POLICY_PLURAL) is not None

    @property
    def recent_discovery(self) -> Discovery:
        return self._reader.recent

    async def refresh_discovery(self) -> None:
        """For a decision that should know of a CRD made a moment ago. A failure keeps the last result."""
        try:
            await self._poll_discovery()
        except APIError as error:
            log.debug("keeping the last discovery", extra={"cause": str(error)})

    async def _poll_discovery(self) -> float:
        async with self._reading:
            before = (self._reader.current, self._reader.recent)
            await self._reader.refresh()
        if (self._reader.current, self._reader.recent) != before:
            self._table.discovery = self._reader.current
            self.discovery_changed.fire()
        self._discovered.set()
        self._metrics.source_synced.labels("discovery").set_to_current_time()
        return DISCOVERY_SECONDS

    def wrote_status(self, route: Route, status: RouteStatus) -> None:
        """So that it is not written again before the watch reports it."""
        if self._table.routes(route.metadata.namespace).get(route.metadata.name) is route:
            self.statuses[route.metadata.namespace, route.metadata.name] = status
            self.status_changed.fire(route.metadata.namespace)

    async def _apply_route(self, key: Key, stored: StoredRoute | Unusable | None) -> None:
        namespace, name = key
        known = self._table.routes(namespace).get(name)
        if stored is None:
            with self._table.editing(namespace) as tenant:
                tenant.routes.pop(name, None)
        elif isinstance(stored, Unusable):
            with self._table.editing(namespace) as tenant:
                tenant.routes[name] = unreadable_route(stored.metadata, stored.cause)
        elif not known or known.revision != _revision(stored):
            is_large, share = len(stored.spec) > LARGE_JSON_BYTES, self._budgets.of(namespace).loop
            route = await offload(partial(_compile, stored), if_=is_large, charge=share.charge)
            with self._table.editing(namespace) as tenant:
                tenant.routes[name] = route
        self._note_status(key, stored)

    def _note_status(self, key: Key, stored: StoredRoute | Unusable | None) -> None:
        self._ready.discard(key)
        if stored is None:
            self.statuses.pop(key, None)
        else:
            status = RouteStatus() if isinstance(stored, Unusable) else stored.read_status()
            if status.is_ready(stored.metadata.generation):
                self._ready.add(key)
            if self.statuses.get(key) != status:
                self.statuses[key] = status
                self.status_changed.fire(key[0])
        self._metrics.count_routes(ready=len(self._ready), total=len(self.statuses))

    def _apply_service(self, key: Key, stored: StoredService | Unusable | None) -> None:
        namespace, name = key
        if isinstance(stored, Unusable):
            message = f"Service {namespace}/{name} cannot be read; create it anew: {stored.cause}"
            service: ServiceSpec | Fault | None = Fault("ServiceUnsupported", message)
        else:
            service = stored.needed() if stored else None
        if self._table.stored_service(namespace, name) == service:
            return
        with self._table.editing(namespace) as tenant:
            if service:
                tenant.services[name] = service
            else:
                del tenant.services[name]

    def _apply_namespace(self, key: Key, namespace: Namespace | Unusable | None) -> None:
        self.policies.apply_namespace(key, namespace)
        terminating = bool(namespace and namespace.metadata.deletion_timestamp)
        tenant = self._table.tenants.get(key[1])
        if terminating != bool(tenant and tenant.terminating):
            with self._table.editing(key[1]) as tenant:
                tenant.terminating = terminating


def _compile(stored: StoredRoute) -> Route:
    route = compile_stored(stored.metadata, wire.decode(wire.anything, stored.spec))
    route.revision = _revision(stored)
    return route


def _revision(stored: StoredRoute) -> int:
    """Changes with anything that routing depends on, and not with status or labels.

    The generation is not enough: after etcd is restored, one number can stand for another spec.
    """
    metadata = stored.metadata
    return hash((metadata.uid, metadata.generation, metadata.deletion_timestamp, bytes(stored.spec)))
