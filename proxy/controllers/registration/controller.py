"""Keeping the two webhook configurations equal to what the routes need.

A change to a namespace marks its record CHANGED. One reconcile then works out the subscriptions of all such
namespaces (PLANNED), writes each configuration that differs from the entries that all subscriptions give,
and marks the records STORED. A route counts as enforced a moment after that, and only then does its status
say Ready. The same reconcile repairs a configuration that somebody else changed,
but see `amendments`.

If the cluster refuses a configuration because of some routes, those are left out of their namespace's plan.
"""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

from proxy.certs.rotation import CARotation
from proxy.controllers.registration.subscriptions import Subscriptions, subscriptions_of
from proxy.controllers.registration.writer import REFUSALS, RETRY_SECONDS, Basis, Refusals, Writer
from proxy.kube.api import APIError
from proxy.kube.queue import WorkQueue
from proxy.model import names
from proxy.routing.offload import LARGE_RULE_COUNT, offload
from proxy.routing.policy import NamespacePolicy
from proxy.routing.route import Fault, Hook, Route
from proxy.routing.table import RouteTable
from proxy.signals import Signal
from proxy.sources.cluster import ClusterSource
from proxy.telemetry.metrics import Metrics

# The API server needs a moment to load a stored configuration: without this, 1 write in 15 slips past.
SETTLE_SECONDS = 1


class State(Enum):
    CHANGED = auto()  # Its routes changed, and its subscriptions are yet to be worked out.
    PLANNED = auto()  # Its subscriptions are known, and the configurations may not hold them.
    STORED = auto()  # Both configurations hold them.
    LEFT_OUT = auto()  # A configuration has no room for them.


@dataclass(slots=True)
class Record:
    """One namespace. A route that a change leaves alone stays enforced through it."""

    state: State = State.CHANGED
    planned: tuple[Route, ...] = ()  # Those of the last plan that are not refused, and have a backend.
    stored_at: dict[Route, float] = field(default_factory=dict)
    refused: dict[str, dict[Route, str]] = field(default_factory=dict)  # By type, with the cluster's message.
    reach: object = None  # What of the namespace's policy decides which writes its entries send.

    def change(self, policy: NamespacePolicy) -> None:
        """Entries that were made for another reach say nothing of any route, though the route is the same."""
        self.state = State.CHANGED
        if (reach := (policy.routed, policy.exclusions, policy.reinvokes_after_cluster)) != self.reach:
            self.reach, self.planned, self.stored_at = reach, (), {}

    def store(self) -> None:
        """The configurations hold the last plan. If the routes changed meanwhile, another one follows."""
        now = time.monotonic()
        if self.state is not State.CHANGED:
            self.state = State.STORED
        self.stored_at = {route: self.stored_at.get(route, now) for route in self.planned}

    def withdraw(self, state: State) -> None:
        """The configurations no longer hold the namespace."""
        self.stored_at = {}
        if self.state is not State.CHANGED:
            self.state = state

    def refuse(self, type_: str, routes: dict[Route, str]) -> None:
        """The cluster refuses these routes' webhooks of this type, and no others."""
        if routes:
            self.refused[type_] = routes
        else:
            del self.refused[type_]
        self.planned = tuple(route for route in self.planned if route not in routes)

    def enforced_in(self, route: Route) -> float | None:
        """The seconds until every API server has the route: 0 if all do, and None if it is not stored."""
        since = self.stored_at.get(route)
        return None if since is None else max(0, since + SETTLE_SECONDS - time.monotonic())


# The pause after a write. It doubles while changes keep coming, so a burst takes few writes.
SHORTEST_PAUSE, LONGEST_PAUSE = 0.1, 2.0

FULL, REFUSED, NOT_REGISTERED = "RegistrationFull", "RegistrationRefused", "NotRegistered"
_FULL = Fault(
    FULL,
    "the webhook configuration is at its size limit, and this namespace needs the most of it; "
    "name fewer API versions, or use matchPolicy: Exact",
)


class RegistrationController:
    """The leader's. It lives for one term, so a new leader takes nothing for granted."""

    def __init__(
        self,
        table: RouteTable,
        source: ClusterSource,
        writers: Sequence[Writer],
        rotation: CARotation,
        metrics: Metrics,
    ) -> None:
        self.changed: Signal[[str]] = Signal()  # With a namespace whose routes may have another status now.
        self._table, self._source, self._rotation, self._metrics = table, source, rotation, metrics
        self._writers = {writer: Refusals(writer) for writer in writers}
        self._queue = WorkQueue("registration", self._reconcile)
        self._retries = WorkQueue("refused routes", self._retry)
        self._records: dict[str, Record] = {}
        self._failure: Fault | None = None
        self._behind_since: float | None = time.monotonic()
        self._pause = SHORTEST_PAUSE

    async def run(self) -> None:
        causes = [self._rotation.bundle_changed, *(each.changed for each in self._writers)]
        self._metrics.registration_lag.set_function(self._lag)
        try:
            with self._table.listening(self._note), self._source.discovery_changed.listening(self._note_all):
                await asyncio.gather(self._queue.run({names.CONFIGURATION: causes}), self._retries.run())
        finally:
            self._metrics.registration_lag.set_function(lambda: 0)
            self._metrics.registration_entries.clear()
            self._metrics.registration_amended.clear()

    def enforced_in(self, route: Route) -> float | None:
        """The seconds until the route is enforced: 0 if it is, and None until `changed` says more."""
        record = self._records.get(route.metadata.namespace)
        return record.enforced_in(route) if record else None

    def fault(self, route: Route) -> Fault | None:
        """Why the route is not about to be enforced."""
        if any(route.metadata.namespace in writer.left_out for writer in self._writers):
            return _FULL
        record = self._records.get(route.metadata.namespace, Record())
        for type_, refused in record.refused.items():
            if route in refused:
                advice = "so they are not enforced; name fewer groups and resources"
                return Fault(
                    REFUSED, f"the cluster refuses the route's {type_} rules, {advice}: {refused[route]}"
                )
        for writer in self._writers:
            terms = writer.amendments.unselected.get(route.metadata.namespace)
            if terms and any(hook.type == writer.type for hook in route.hooks):
                return Fault(
                    "NamespaceNotSelected",
                    f"another writer has limited the {writer.type} configuration {names.CONFIGURATION} to "
                    f"namespaces with {terms}, so the route is not enforced; tell the administrator",
                )
        return self._failure if self.enforced_in(route) is None else None

    def _note(self, namespace: str) -> None:
        self._records.setdefault(namespace, Record()).change(self._table.policy.for_namespace(namespace))
        self._fall_behind()
        self._queue.add(names.CONFIGURATION)

    def _note_all(self) -> None:
        for namespace in self._table.routed_namespaces():
            self._note(namespace)

    async def _retry(self, namespace: str) -> None:
        self._note(namespace)

    def _in(self, *states: State) -> list[tuple[str, Record]]:
        return [each for each in self._records.items() if each[1].state in states]

    async def _reconcile(self, _: str) -> float | None:
        if not self._rotation.bundle:
            return None
        wrote, failures = [], list[Exception]()
        if self._in(State.CHANGED):
            await self._source.refresh_discovery()
            for namespace, record in self._in(State.CHANGED):
                try:
                    await self._plan(namespace, record)
                except Exception as error:  # The other namespaces are still registered.
                    failures.append(error)
                await asyncio.sleep(0)
        for writer in self._writers:
            unselected = writer.amendments.unselected
            try:
                wrote.append(await self._store(writer))
            except APIError as error:  # The other is still repaired.
                self._note_failure(error)
                failures.append(error)
            for namespace in (unselected.keys() ^ writer.amendments.unselected) & self._records.keys():
                self._records[namespace].withdraw(State.PLANNED)
        if len(wrote) == len(self._writers):
            self._note_success()
        if failures:
            raise failures[0]
        if any(wrote):
            await asyncio.sleep(self._pause)
            self._pause = min(2 * self._pause, LONGEST_PAUSE) if self._behind_since else SHORTEST_PAUSE
        return RETRY_SECONDS if any(each.amendments.unselected for each in self._writers) else None

    async def _plan(self, namespace: str, record: Record) -> None:
        record.state = State.PLANNED  # First, so that a change during the dry runs is not lost.
        routes = self._table.routes(namespace).values()
        record.planned = tuple(route for route in routes if not isinstance(self._table.resolve(route), Fault))
        hooks = {writer: self._table.in_force(namespace, writer.type) for writer in self._writers}
        try:
            for writer in self._writers:
                await self._subscribe(namespace, record, writer, hooks[writer])
        except Exception:
            record.state = State.CHANGED
            record.planned = tuple(route for route in record.planned if route in record.stored_at)
            raise

    async def _subscribe(self, namespace: str, record: Record, writer: Writer, hooks: list[Hook]) -> None:
        """A namespace that has had a refusal is tried first, so that it holds no further write up."""
        policy, discovery = self._table.policy.for_namespace(namespace), self._source.recent_discovery

        async def subscribe(some: list[Hook]) -> Subscriptions:
            is_large = sum(hook.rule_count() for hook in some) > LARGE_RULE_COUNT
            return await offload(partial(subscriptions_of, some, policy, discovery), if_=is_large)

        if writer.type in record.refused:
            refused = await self._writers[writer].routes(namespace, hooks, subscribe)
            record.refuse(writer.type, refused)
            hooks = [hook for hook in hooks if hook.route not in refused]
            if refused:
                self._retries.add_after(namespace, RETRY_SECONDS)
        if (basis := Basis(hooks, policy, discovery)) != writer.subscribers.basis(namespace):
            writer.subscribers.update(namespace, basis, await subscribe(hooks))

    async def _store(self, writer: Writer) -> bool:
        """Returns whether that took a write."""
        if writer.is_up_to_date():
            return False
        self._fall_behind()
        revision = writer.subscribers.revision
        try:
            return await writer.write()
        except APIError as error:
            if error.code not in REFUSALS:
                raise
            for namespace in await self._writers[writer].namespaces(list(self._records)):
                record = self._records[namespace]
                record.refused.setdefault(writer.type, {})
                await self._subscribe(namespace, record, writer, writer.subscribers.hooks(namespace))
                self._note(namespace)  # With the routes that it has by now.
            if writer.subscribers.revision == revision:
                raise
        return await writer.write()

    def _note_success(self) -> None:
        left_out = frozenset[str]().union(*(writer.left_out for writer in self._writers))
        for namespace, record in self._in(State.CHANGED, State.PLANNED, State.LEFT_OUT):
            if namespace in left_out:
                record.withdraw(State.LEFT_OUT)
            else:
                record.store()
            if record.state is State.STORED and not self._table.routes(namespace):
                del self._records[namespace]
            self.changed.fire(namespace)
        self._failure = None
        self._behind_since = time.monotonic() if self._in(State.CHANGED) else None

    def _note_failure(self, error: APIError) -> None:
        """Only a refusal reaches tenants. A conflict or an outage passes."""
        self._fall_behind()
        if not error.is_refusal:
            return
        self._failure = Fault(
            NOT_REGISTERED, f"the proxy cannot register routes; tell the administrator: {error}"
        )
        if not all(writer.is_intact() for writer in self._writers):
            for record in self._records.values():
                record.withdraw(State.PLANNED)
        for namespace, _ in self._in(State.CHANGED, State.PLANNED):
            self.changed.fire(namespace)

    def _fall_behind(self) -> None:
        self._behind_since = self._behind_since or time.monotonic()

    def _lag(self) -> float:
        return time.monotonic() - self._behind_since if self._behind_since else 0
