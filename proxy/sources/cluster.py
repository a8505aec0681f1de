"""The watches that fill the route table from a cluster, and whether the table is still current.

Routes, policies and discovery each have a cache of their own in this package. Services and Namespaces go
straight into the table.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from proxy.budgets.budget import Budgets
from proxy.kube.api import API
from proxy.kube.lists import Collection
from proxy.kube.watch import Key, Unusable, Watch
from proxy.model import names
from proxy.model.objects import Namespace, Object, ServiceSpec
from proxy.model.stored import StoredPolicy, StoredRoute, StoredService
from proxy.routing.route import Fault
from proxy.routing.table import RouteTable
from proxy.sources.discovery import DiscoveryCache
from proxy.sources.policies import COLLECTION, PolicyCache
from proxy.sources.routes import RouteCache
from proxy.telemetry.metrics import Metrics

T = TypeVar("T", bound=Object)

# The table is relied on for this long beyond --watch-timeout: time to notice a dead watch, and to list again.
STALE_MARGIN_SECONDS = 10


class ClusterSource:
    def __init__(
        self, api: API, table: RouteTable, budgets: Budgets, metrics: Metrics, watch_seconds: int
    ) -> None:
        self.routes = RouteCache(table, budgets, metrics)
        self.policies = PolicyCache(table, metrics)
        self.discovery = DiscoveryCache(api, table, metrics)
        self._table, self._metrics = table, metrics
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
                Collection(f"/apis/{names.API_VERSION}/{names.PLURAL}"), StoredRoute, self.routes.apply
            ),
            "Services": watch(
                Collection("/api/v1/services"), StoredService, self._apply_service, may_delay=True
            ),
            "Namespaces": watch(Collection("/api/v1/namespaces"), Namespace, self._apply_namespace),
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
            group.create_task(self.discovery.run())

    def first_reads(self) -> dict[str, asyncio.Event]:
        lists = {f"the list of {kind}": watch.listed for kind, watch in self._watches.items()}
        return {"API discovery": self.discovery.listed, **lists}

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
        await self.discovery.listed.wait()
        if not self.discovery.recent.get(names.GROUP, names.VERSION, names.PLURAL):
            return True  # Not even the routes' CRD is listed, so this absence proves nothing.
        discovery = self.discovery.recent if self.policies.seen else self.discovery.current
        return discovery.get(names.GROUP, names.VERSION, names.POLICY_PLURAL) is not None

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
        if isinstance(namespace, Namespace):
            self._table.namespace_objects[key[1]] = namespace.as_seen_by_cel()
        elif namespace is None:
            self._table.namespace_objects.pop(key[1], None)
        terminating = bool(namespace and namespace.metadata.deletion_timestamp)
        tenant = self._table.tenants.get(key[1])
        if terminating != bool(tenant and tenant.terminating):
            with self._table.editing(key[1]) as tenant:
                tenant.terminating = terminating
