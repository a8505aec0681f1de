"""Probing every backend, within one budget for the cluster. Only the leader does.

Routes with the same endpoint share its probes. A backend waits in one of three lanes, each with its own rate,
so that thousands of healthy ones do not delay the few that matter now. In a lane, namespaces take turns. A
turn only starts a probe, so one that hangs keeps nobody waiting.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

from proxy.backend.errors import CallTimeoutError, RefusedError, UnreachableError
from proxy.backend.meter import Meter
from proxy.controllers.health.standing import Standing
from proxy.controllers.pace import Pace
from proxy.dispatch.token_bucket import TokenBucket
from proxy.kube.queue import WorkQueue
from proxy.routing.route import Fault
from proxy.routing.table import Endpoint
from proxy.signals import Signal

log = logging.getLogger(__name__)

# A backend is probed this often, if its lane has room. One whose standing is in doubt is probed sooner.
INTERVAL_SECONDS, RECHECK_SECONDS = 5, 1
# A probe that gets as far as TLS takes 3 to 7 ms, by the host's choice of curve. One that does not is cheap.
HANDSHAKE_TURNS, _TURN_SECONDS = 5, 0.001
_WITHOUT_HANDSHAKE = {each.reason for each in (UnreachableError, RefusedError, CallTimeoutError)}
# A namespace's share of a core, and its burst, in which it can have a verdict on 64 new backends.
_SHARE, _BURST_SECONDS = 0.02, 1
_PAUSE_SECONDS = _TURN_SECONDS / _SHARE

# It is also given the namespace whose turn it is.
Probe = Callable[[Endpoint, str, Meter], Awaitable[Fault | None]]


class Lane(Enum):
    URGENT = auto()  # It is new, or there is a sign that it has changed.
    FAILING = auto()
    HEALTHY = auto()


# Only the last two are used at rest, and they take about 3% of a core.
TURNS_PER_SECOND = {Lane.URGENT: 150, Lane.FAILING: 10, Lane.HEALTHY: 20}


@dataclass(slots=True, eq=False)
class _Backend:
    endpoint: Endpoint
    lane: Lane | None = Lane.HEALTHY  # None while it is being probed.
    due: float = -math.inf
    standing: Standing = field(default_factory=Standing)
    users: dict[str, None] = field(default_factory=dict)  # Namespaces. The first one's turns go to it.

    @property
    def payer(self) -> str:
        return next(iter(self.users), "")


class _Namespace:
    """Its backends, and the meter of their probes. It pays afterwards, by waiting."""

    __slots__ = ("backends", "cpu")

    def __init__(self) -> None:
        self.backends: list[_Backend] = []
        self.cpu = TokenBucket(_SHARE, _BURST_SECONDS, free=_TURN_SECONDS)

    def charge(self, seconds: float) -> None:
        self.cpu.charge(seconds)

    def begin_work(self) -> None:
        """A probe that was cut short would blame the backend."""

    def receive(self, size: int, answer_size: int) -> None:
        """A probe reads no answer."""

    async def turn_to_connect(self) -> None:
        """Its lane has paced it."""


class Prober:
    def __init__(self, probe: Probe) -> None:
        self.changed: Signal[[str]] = Signal()  # With each namespace that uses the backend.
        self._probe = probe
        self._backends: dict[Endpoint, _Backend] = {}
        self._namespaces: dict[str, _Namespace] = {}
        self._tasks = asyncio.TaskGroup()
        self._queues = {
            lane: WorkQueue("probes", partial(self._take_turn, lane, Pace(rate)))
            for lane, rate in TURNS_PER_SECOND.items()
        }

    async def run(self) -> None:
        async with self._tasks, asyncio.TaskGroup() as lanes:  # These end first, since they start probes.
            for queue in self._queues.values():
                lanes.create_task(queue.run())

    def follow(self, name: str, endpoints: Collection[Endpoint]) -> None:
        """From now on, the namespace uses these and no others."""
        namespace = self._namespaces.pop(name, None) or _Namespace()
        for backend in namespace.backends:
            if backend.endpoint not in endpoints:
                del backend.users[name]
                if backend.users:
                    self._enqueue(backend)
                else:
                    del self._backends[backend.endpoint]
        namespace.backends = [self._backends.setdefault(each, _Backend(each)) for each in endpoints]
        for backend in namespace.backends:
            if name not in backend.users:
                backend.users[name] = None
                self._enqueue(backend)
        if endpoints:
            self._namespaces[name] = namespace

    def standing(self, endpoint: Endpoint) -> Standing:
        backend = self._backends.get(endpoint)
        return backend.standing if backend else Standing()

    def hurry(self, endpoint: Endpoint) -> None:
        """Its next probe comes when it is due, however many others are overdue."""
        if (backend := self._backends.get(endpoint)) and backend.lane not in (None, Lane.URGENT):
            backend.lane = Lane.URGENT
            self._enqueue(backend)

    def _enqueue(self, backend: _Backend) -> None:
        if backend.lane and backend.users:
            self._queues[backend.lane].add(backend.payer)

    async def _take_turn(self, lane: Lane, pace: Pace, name: str) -> float | None:
        namespace = self._namespaces.get(name)
        waiting = [b for b in namespace.backends if b.lane is lane and b.payer == name] if namespace else []
        if not (namespace and waiting):
            return None
        backend = min(waiting, key=lambda each: each.due)
        if (seconds := backend.due - time.monotonic()) > 0:
            return seconds
        if namespace.cpu.is_spent():
            for each in waiting:  # A backend that others use too must not wait for this namespace.
                each.users[name] = each.users.pop(name)
                self._queues[lane].add_after(each.payer, _PAUSE_SECONDS)
            return _PAUSE_SECONDS
        await pace.turn()
        if backend.lane is lane:
            backend.lane = None
            namespace.cpu.spend(_TURN_SECONDS)
            self._tasks.create_task(self._check(backend, namespace, pace))
        return 0

    async def _check(self, backend: _Backend, namespace: _Namespace, pace: Pace) -> None:
        if not backend.users:  # Consent to use it may have been withdrawn since its turn came.
            return
        standing, began = backend.standing, time.monotonic()
        before = (standing.is_known, standing.fault)
        try:
            found = await self._probe(backend.endpoint, backend.payer, namespace)
        except Exception:  # Or whatever one backend provokes would end the leader.
            log.exception("a probe failed", extra={"namespace": backend.payer})
        else:
            standing.note(found, began)
            if not (found and found.reason in _WITHOUT_HANDSHAKE):
                pace.charge(HANDSHAKE_TURNS - 1)
                namespace.cpu.spend((HANDSHAKE_TURNS - 1) * _TURN_SECONDS)
        if standing.is_in_doubt:
            backend.lane, backend.due = Lane.URGENT, time.monotonic() + RECHECK_SECONDS
        else:
            backend.lane = Lane.FAILING if standing.fault else Lane.HEALTHY
            backend.due = began + INTERVAL_SECONDS
        self._enqueue(backend)
        if (standing.is_known, standing.fault) != before:
            for name in backend.users:
                self.changed.fire(name)
