"""Probing every backend, on one queue. Only the leader does.

Routes with the same endpoint share its probes. A backend's state follows its last few results, so that one
probe changes nothing. While those results disagree it is probed again soon. Once they agree it waits for an
interval that grows with the number of backends, which leaves the queue free for those that cannot wait.

A probe goes only where `RouteTable.resolve` would send a call. So none reaches another namespace's Service
without consent, and a route that lacks it is told the same whether that Service exists or not.
"""

import random
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

from proxy.backend.dialer import Dialer
from proxy.backend.errors import UntrustedError
from proxy.backend.probe import EXPIRING, TIMEOUT_SECONDS, probe
from proxy.budgets.budget import Budget, Budgets
from proxy.kube.queue import WorkQueue
from proxy.routing.faults import switched_off
from proxy.routing.route import CONVERSION, ISSUED, PENDING, Fault, Route
from proxy.routing.table import Endpoint, RouteTable
from proxy.signals import Signal


class State(Enum):
    OUT_OF_FORCE = auto()  # Nothing calls the route, so it is not probed.
    UNKNOWN = auto()  # No probe has passed yet, and too few have failed.
    PASSING = auto()
    FAILING = auto()


# A backend is failing once so many of its last results are failures, and passing again once none is.
RESULTS, FAILURE_THRESHOLD = 5, 3
INTERVAL_SECONDS, RECHECK_SECONDS = 5, 2
# Probes a second for all settled backends of a state. A handshake takes about 5 ms, and most failures none.
SETTLED_PER_SECOND = {State.PASSING: 4, State.FAILING: 10}
MAX_PER_SECOND = 50


@dataclass(slots=True)
class _Backend:
    users: dict[str, list[Route]] = field(default_factory=dict)  # By namespace.
    state: State = State.UNKNOWN
    fault: Fault | None = None  # Set while it is failing.
    results: tuple[Fault | None, ...] = ()
    probed_at: float = 0  # When the last probe began, on the monotonic clock.

    def note(self, found: Fault | None) -> None:
        is_repeat = self.results[-1:] == (found,)
        self.results = (*self.results, found)[-RESULTS:]
        failures = len(self.results) - self.results.count(None)
        if not found and (self.state is State.UNKNOWN or not failures):
            self.state, self.fault = State.PASSING, None
        elif found and failures >= FAILURE_THRESHOLD and (self.state is not State.FAILING or is_repeat):
            self.state, self.fault = State.FAILING, found

    @property
    def is_settled(self) -> bool:
        """Whether all of its last results agree with its state."""
        return {each and each.reason for each in self.results} == {self.fault and self.fault.reason}


class Probes:
    """For one term. `on_recovery` gets each route whose backend can be reached again."""

    def __init__(self, table: RouteTable, budgets: Budgets, on_recovery: Callable[[Route], None]) -> None:
        self.changed: Signal[[str]] = Signal()  # With each namespace that uses the backend.
        self._table, self._budgets, self._on_recovery = table, budgets, on_recovery
        self._dialer = Dialer()  # Its own, so that probes push nothing out of the caches that calls use.
        self._backends: dict[Endpoint, _Backend] = {}
        self._used: dict[str, list[Endpoint]] = {}  # By namespace.
        self._counts = Counter[State]()
        self._inherited: set[Endpoint] = set()  # From the last leader, and waiting for their first probe.
        self._is_running = False
        self._queue = WorkQueue(
            "probes",
            self._reconcile,
            MAX_PER_SECOND * TIMEOUT_SECONDS,  # So that probes which hang keep no other waiting.
            budget_of=self._budget_of,
            spare=True,
            per_second=MAX_PER_SECOND,
        )

    async def run(self) -> None:
        with self._table.listening(self._follow):
            # The last leader has reported on these, so their first probes are spread over an interval.
            self._inherited, interval = set(self._backends), _interval(State.PASSING, len(self._backends))
            for endpoint in self._backends:
                self._queue.add_after(endpoint, random.uniform(0, interval))
            self._is_running = True
            await self._queue.run()

    def result(self, route: Route) -> tuple[State, Fault | None]:
        endpoint = self._resolve(route)
        if isinstance(endpoint, Fault):
            return (State.UNKNOWN, None) if endpoint.reason == PENDING else (State.FAILING, endpoint)
        if endpoint is None:
            return State.OUT_OF_FORCE, None
        backend = self._backends.get(endpoint) or _Backend()
        return backend.state, backend.fault

    def hurry(self, route: Route) -> None:
        """Probe the route's backend without waiting for its interval."""
        if isinstance(endpoint := self._resolve(route), Endpoint):
            backend = self._backends.get(endpoint)
            if backend and (backend.is_settled or not backend.probed_at):
                self._inherited.discard(endpoint)
                self._queue.add(endpoint)

    def _resolve(self, route: Route) -> Endpoint | Fault | None:
        """None for a route that nothing calls."""
        table, namespace = self._table, route.metadata.namespace
        if table.is_in_force(route):
            return table.resolve(route)
        converters = (hook for hook in route.hooks if hook.type == CONVERSION)
        if not any(table.converter(hook.name, namespace) is hook for hook in converters):
            return None
        resolved = table.resolve(route)  # A default converter serves even so.
        return None if resolved == switched_off(route, table.policy.for_namespace(namespace)) else resolved

    def _follow(self, namespace: str) -> None:
        """Runs with the change, so that no probe starts after the consent to use a backend has gone."""
        used: dict[Endpoint, list[Route]] = {}
        for route in self._table.routes(namespace).values():
            if isinstance(endpoint := self._resolve(route), Endpoint):
                used.setdefault(endpoint, []).append(route)
        for endpoint in self._used.pop(namespace, ()):
            users = self._backends[endpoint].users
            del users[namespace]
            if not users and endpoint not in used:
                self._counts[self._backends.pop(endpoint).state] -= 1
                self._inherited.discard(endpoint)
                self._queue.cancel_timer(endpoint)
        for endpoint, routes in used.items():
            if endpoint not in self._backends:
                self._backends[endpoint] = _Backend()
                self._counts[State.UNKNOWN] += 1
                if self._is_running:
                    self._queue.add(endpoint)
            self._backends[endpoint].users[namespace] = routes
            self._used.setdefault(namespace, []).append(endpoint)

    def _payer(self, backend: _Backend) -> str:
        """A shared backend does not wait for one namespace's debt."""
        solvent = (each for each in backend.users if not self._budgets.of(each).loop.spare.delay())
        return next(solvent, next(iter(backend.users)))

    def _budget_of(self, endpoint: Endpoint) -> Budget | None:
        backend = self._backends.get(endpoint)
        return self._budgets.of(self._payer(backend)) if backend else None

    async def _reconcile(self, endpoint: Endpoint) -> float | None:
        if (backend := self._backends.get(endpoint)) is None:
            return None
        if (early := backend.probed_at + RECHECK_SECONDS - time.monotonic()) > 0:
            return early
        backend.probed_at = time.monotonic()
        self._inherited.discard(endpoint)
        found = await self._probe(endpoint, backend.users[self._payer(backend)])
        if self._backends.get(endpoint) is not backend:
            return None
        state, fault = backend.state, backend.fault
        backend.note(found)
        if (backend.state, backend.fault) != (state, fault):
            self._counts[state] -= 1
            self._counts[backend.state] += 1
            for namespace, routes in backend.users.items():
                self.changed.fire(namespace)
                if fault and fault.reason != EXPIRING and backend.state is State.PASSING:
                    for route in routes:
                        self._on_recovery(route)
        peers = self._counts[backend.state]
        peers += len(self._inherited) if backend.state is State.PASSING else 0
        seconds = _interval(backend.state, peers) if backend.is_settled else RECHECK_SECONDS
        return backend.probed_at + seconds - time.monotonic()

    async def _probe(self, endpoint: Endpoint, routes: list[Route]) -> Fault | None:
        """As for a call, a certificate error has `caFrom` read again. A new CA makes a new endpoint."""
        charge = self._budgets.of(routes[0].metadata.namespace).loop.spare.charge
        fault = await probe(self._dialer, endpoint, charge, any(each.target.ca is ISSUED for each in routes))
        if fault and fault.reason == UntrustedError.reason:
            await self._table.resolve_again(routes[0])
        return fault


def _interval(state: State, peers: int) -> float:
    return max(INTERVAL_SECONDS, peers / SETTLED_PER_SECOND[state])
