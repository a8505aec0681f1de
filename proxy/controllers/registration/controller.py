"""Keeping the two webhook configurations equal to what the routes need.

A namespace's *subscriptions* say which requests its routes need, and the entries are made from them.

A change to a namespace's routes marks it CHANGED. One reconcile then works out the subscriptions of all such
namespaces (PLANNED), writes each configuration that differs from what the subscriptions give, and marks the
namespaces STORED. A route counts as enforced a moment after that, and only then can its status say Ready.
The same reconcile repairs a configuration that somebody else changed, except for what `amendments` keeps.

If the cluster refuses a configuration because of some routes, those are left out and the rest are registered.
"""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

from proxy.budgets.budget import Budgets
from proxy.certs.rotation import CARotation
from proxy.controllers.registration.entries import Subscription
from proxy.controllers.registration.subscriptions import subscriptions_of
from proxy.controllers.registration.writer import REFUSAL_CODES, RETRY_SECONDS, Inputs, Writer
from proxy.kube.api import APIError
from proxy.kube.queue import WorkQueue
from proxy.model import names
from proxy.routing.offload import LARGE_RULE_COUNT, offload
from proxy.routing.policy import NamespacePolicy
from proxy.routing.route import Fault, Hook, Route
from proxy.routing.table import RouteTable
from proxy.signals import Signal
from proxy.sources.discovery import DiscoveryCache
from proxy.telemetry.metrics import Metrics

# The API server needs a moment to load a stored configuration: without this, 1 write in 15 slips past.
SETTLE_SECONDS = 1
# The pause after a write. It doubles while changes keep coming, so a burst takes few writes.
SHORTEST_PAUSE, LONGEST_PAUSE = 0.1, 2.0

FULL, REFUSED, NOT_REGISTERED = "RegistrationFull", "RegistrationRefused", "NotRegistered"
_FULL = Fault(
    FULL,
    "the webhook configuration is at its size limit, and this namespace needs the most of it; "
    "name fewer API versions, or use matchPolicy: Exact",
)


class State(Enum):
    CHANGED = auto()  # Its routes changed, and its subscriptions are yet to be worked out.
    PLANNED = auto()  # Its subscriptions are known, and the configurations may not hold them.
    STORED = auto()  # Both configurations hold them.
    LEFT_OUT = auto()  # A configuration has no room for them.


@dataclass(slots=True)
class Progress:
    """How far one namespace's routes are on their way into the API servers.

    When one route changes, the others stay enforced.
    """

    state: State = State.CHANGED
    planned: tuple[Route, ...] = ()  # The subscribed routes that have no fault and are not refused.
    stored_at: dict[Route, float] = field(default_factory=dict)
    refused: dict[str, dict[Route, str]] = field(default_factory=dict)  # By type, with the cluster's message.
    settings: object = None  # The parts of the namespace's policy that decide which writes are sent.

    def change(self, policy: NamespacePolicy) -> None:
        """If those settings changed, the stored entries may miss writes even for an unchanged route."""
        self.state = State.CHANGED
        if (now := (policy.routed, policy.exclusions, policy.reinvokes_after_cluster)) != self.settings:
            self.settings, self.planned, self.stored_at = now, (), {}

    def store(self) -> None:
        """The configurations hold the planned routes. If routes changed meanwhile, it stays CHANGED."""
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


class RegistrationController:
    """Runs on the leader, and is made anew for each term, so that a new leader checks everything again."""

    def __init__(
        self,
        table: RouteTable,
        discovery: DiscoveryCache,
        writers: Sequence[Writer],
        rotation: CARotation,
        budgets: Budgets,
        metrics: Metrics,
    ) -> None:
        self.changed: Signal[[str]] = Signal()  # With a namespace whose routes may have another status now.
        self._table, self._discovery, self._rotation, self._metrics = table, discovery, rotation, metrics
        self._writers, self._budgets = writers, budgets
        self._queue = WorkQueue("registration", self._reconcile)
        self._retries = WorkQueue("refused routes", self._retry)
        self._progress: dict[str, Progress] = {}
        self._failure: Fault | None = None
        self._behind_since: float | None = time.monotonic()
        self._pause = SHORTEST_PAUSE

    async def run(self) -> None:
        causes = [self._rotation.bundle_changed, *(each.changed for each in self._writers)]
        self._metrics.registration_lag.set_function(self._lag)
        try:
            with self._table.listening(self._note), self._discovery.changed.listening(self._note_all):
                await asyncio.gather(self._queue.run({names.CONFIGURATION: causes}), self._retries.run())
        finally:
            self._metrics.registration_lag.set_function(lambda: 0)
            self._metrics.registration_entries.clear()
            self._metrics.registration_amended.clear()

    def enforced_in(self, route: Route) -> float | None:
        """The seconds until the route is enforced: 0 if it is, and None if it is not stored yet."""
        progress = self._progress.get(route.metadata.namespace)
        return progress.enforced_in(route) if progress else None

    def fault(self, route: Route) -> Fault | None:
        """Why the route is not about to be enforced."""
        if any(route.metadata.namespace in writer.left_out for writer in self._writers):
            return _FULL
        progress = self._progress.get(route.metadata.namespace, Progress())
        for type_, refused in progress.refused.items():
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
        self._progress.setdefault(namespace, Progress()).change(self._table.policy.for_namespace(namespace))
        self._fall_behind()
        self._queue.add(names.CONFIGURATION)

    def _note_all(self) -> None:
        for namespace in self._table.routed_namespaces():
            self._note(namespace)

    async def _retry(self, namespace: str) -> None:
        self._note(namespace)

    def _in(self, *states: State) -> list[tuple[str, Progress]]:
        return [each for each in self._progress.items() if each[1].state in states]

    async def _reconcile(self, _: str) -> float | None:
        if not self._rotation.bundle:
            return None
        wrote, failures = [], list[Exception]()
        if self._in(State.CHANGED):
            await self._discovery.poll_now()
            for namespace, progress in self._in(State.CHANGED):
                try:
                    await self._budgets.of(namespace).loop.measure(self._plan(namespace, progress))
                except Exception as error:  # The other namespaces are still registered.
                    failures.append(error)
                await asyncio.sleep(0)
        for writer in self._writers:
            unselected = writer.amendments.unselected
            try:
                wrote.append(await self._store(writer))
            except APIError as error:  # The other configuration is still written.
                self._note_failure(error)
                failures.append(error)
            for namespace in (unselected.keys() ^ writer.amendments.unselected) & self._progress.keys():
                self._progress[namespace].withdraw(State.PLANNED)
        if len(wrote) == len(self._writers):
            self._note_success()
        if failures:
            raise failures[0]
        if any(wrote):
            await asyncio.sleep(self._pause)
            self._pause = min(2 * self._pause, LONGEST_PAUSE) if self._behind_since else SHORTEST_PAUSE
        return RETRY_SECONDS if any(each.amendments.unselected for each in self._writers) else None

    async def _plan(self, namespace: str, progress: Progress) -> None:
        progress.state = State.PLANNED  # First, so that a change during the dry runs is not lost.
        routes = self._table.routes(namespace).values()
        progress.planned = tuple(
            route for route in routes if not isinstance(self._table.resolve(route), Fault)
        )
        hooks = {writer: self._table.in_force(namespace, writer.type) for writer in self._writers}
        try:
            for writer in self._writers:
                await self._subscribe(namespace, progress, writer, hooks[writer])
        except Exception:
            progress.state = State.CHANGED
            progress.planned = tuple(route for route in progress.planned if route in progress.stored_at)
            raise

    async def _subscribe(self, namespace: str, progress: Progress, writer: Writer, hooks: list[Hook]) -> None:
        """After a refusal, a namespace's changes get dry runs first, so that they block no further write."""
        policy, discovery = self._table.policy.for_namespace(namespace), self._discovery.recent

        async def subscribe(some: list[Hook]) -> frozenset[Subscription]:
            is_large = sum(hook.rule_count() for hook in some) > LARGE_RULE_COUNT
            work = partial(subscriptions_of, some, policy, discovery)
            return await offload(work, if_=is_large, charge=self._budgets.of(namespace).loop.charge)

        if writer.type in progress.refused:
            refused = await writer.refused_routes(namespace, hooks, subscribe)
            progress.refuse(writer.type, refused)
            hooks = [hook for hook in hooks if hook.route not in refused]
            if refused:
                self._retries.add_after(namespace, RETRY_SECONDS)
        if (inputs := Inputs(hooks, policy, discovery)) != writer.subscribers.inputs.get(namespace):
            writer.subscribers.update(namespace, inputs, await subscribe(hooks))

    async def _store(self, writer: Writer) -> bool:
        """Bring one configuration up to date. Returns whether that took a write."""
        if writer.is_up_to_date():
            return False
        self._fall_behind()
        revision = writer.subscribers.revision
        try:
            return await writer.write()
        except APIError as error:
            if error.code not in REFUSAL_CODES:
                raise
            for namespace in await writer.refused_namespaces():
                progress = self._progress[namespace]
                progress.refused.setdefault(writer.type, {})
                await self._subscribe(namespace, progress, writer, writer.subscribers.inputs[namespace].hooks)
                self._note(namespace)  # Its routes may have changed during the dry runs.
            if writer.subscribers.revision == revision:
                raise
        return await writer.write()

    def _note_success(self) -> None:
        left_out = frozenset[str]().union(*(writer.left_out for writer in self._writers))
        for namespace, progress in self._in(State.CHANGED, State.PLANNED, State.LEFT_OUT):
            if namespace in left_out:
                progress.withdraw(State.LEFT_OUT)
            else:
                progress.store()
            if progress.state is State.STORED and not self._table.routes(namespace):
                del self._progress[namespace]
            self.changed.fire(namespace)
        self._failure = None
        self._behind_since = time.monotonic() if self._in(State.CHANGED) else None

    def _note_failure(self, error: APIError) -> None:
        """Only a refusal is shown on routes. A conflict or an outage ends by itself."""
        self._fall_behind()
        if not error.is_refusal:
            return
        self._failure = Fault(
            NOT_REGISTERED, f"the proxy cannot register routes; tell the administrator: {error}"
        )
        if not all(writer.is_intact() for writer in self._writers):
            for progress in self._progress.values():
                progress.withdraw(State.PLANNED)
        for namespace, _ in self._in(State.CHANGED, State.PLANNED):
            self.changed.fire(namespace)

    def _fall_behind(self) -> None:
        self._behind_since = self._behind_since or time.monotonic()

    def _lag(self) -> float:
        return time.monotonic() - self._behind_since if self._behind_since else 0
