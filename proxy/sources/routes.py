"""A cluster's WebhookRoutes: each is compiled into the table, and its status is kept beside it."""

from functools import partial

from proxy.budgets.budget import Budgets
from proxy.kube.watch import Key, Unusable
from proxy.model import names, wire
from proxy.model.stored import RouteStatus, StoredRoute
from proxy.routing.offload import LARGE_JSON_BYTES, offload
from proxy.routing.route import Route, compile_stored, unreadable_route
from proxy.routing.table import RouteTable
from proxy.signals import Signal
from proxy.telemetry.metrics import Metrics


def route_path(namespace: str, name: str) -> str:
    return f"/apis/{names.API_VERSION}/namespaces/{namespace}/{names.PLURAL}/{name}"


class RouteCache:
    def __init__(self, table: RouteTable, budgets: Budgets, metrics: Metrics) -> None:
        self.statuses: dict[Key, RouteStatus] = {}
        self.status_changed: Signal[[str]] = Signal()  # With the namespace.
        self._table, self._budgets, self._metrics = table, budgets, metrics
        self._ready: set[Key] = set()

    def wrote_status(self, route: Route, status: RouteStatus) -> None:
        """Note a write at once, so that it is not repeated before the watch reports it."""
        if self._table.routes(route.metadata.namespace).get(route.metadata.name) is route:
            self.statuses[route.metadata.namespace, route.metadata.name] = status
            self.status_changed.fire(route.metadata.namespace)

    async def apply(self, key: Key, stored: StoredRoute | Unusable | None) -> None:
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
            self._metrics.for_route(*key).show_status(status, stored.metadata.generation)
            if self.statuses.get(key) != status:
                self.statuses[key] = status
                self.status_changed.fire(key[0])
        self._metrics.count_routes(ready=len(self._ready), total=len(self.statuses))


def _compile(stored: StoredRoute) -> Route:
    route = compile_stored(stored.metadata, wire.decode(wire.anything, stored.spec))
    route.revision, route.release = _revision(stored), stored.release
    return route


def _revision(stored: StoredRoute) -> int:
    """Changes with anything that routing depends on, and not with status or labels.

    The generation is not enough: after etcd is restored, one number can stand for another spec.
    """
    metadata = stored.metadata
    return hash(
        (metadata.uid, metadata.generation, metadata.deletion_timestamp, stored.release, bytes(stored.spec))
    )
