"""What each replica's calls say of a webhook.

A replica keeps a record of a webhook only while something is wrong with it, and posts the record's state in
its Lease: the fault if calls keep failing, or None if they are answered although the route is said to be
unhealthy. Traffic moves between replicas, so one replica's answers end a failure that another no longer sees.
"""

import time
from dataclasses import dataclass
from enum import Enum, auto
from hashlib import blake2b

from proxy.backend import errors
from proxy.backend.probe import EXPIRING
from proxy.budgets.budget import Budgets
from proxy.kube.queue import WorkQueue
from proxy.kube.replicas import Replicas
from proxy.model.stored import BACKEND_HEALTHY
from proxy.routing.route import Fault, Hook, Route
from proxy.routing.table import RouteTable
from proxy.sources.routes import RouteCache
from proxy.telemetry.calls import Call

# Calls are judged over this long, so that a blip changes nothing.
WINDOW_SECONDS = 4
# An answer counts for this long. So does a failure to connect, which a probe has found by then if it lasts.
RECENT_SECONDS = 10
# A failure that no probe can find counts for this long.
EXPIRE_SECONDS = 300
# These bound a namespace's part of the Lease.
_MAX_POSTED, _MAX_MESSAGE = 64, 256

BREAKER_OPEN = Fault(
    "BreakerOpen",
    "its breaker is open after repeated timeouts, so the cluster's controllers are told to retry. "
    "Repair the backend: its first answer ends this",
)
_UNREACHABLE = {
    errors.UnreachableError.reason,
    errors.RefusedError.reason,
    errors.HandshakeError.reason,
    errors.UntrustedError.reason,
    errors.WrongNameError.reason,
}
# A failure for any other reason is the writer's or the proxy's.
_BACKEND_REASONS = {*_UNREACHABLE, errors.CallTimeoutError.reason, errors.BadAnswerError.reason}


class State(Enum):
    SUSPECT = auto()  # Some calls have failed. Nothing is posted.
    FAILING = auto()  # At least two calls failed in a window, and at least half. It lasts while a tenth do.
    ANSWERING = auto()  # The webhook was said to be failing, and its calls are answered.


@dataclass(slots=True)
class _Record:
    hook: Hook
    state: State
    since: float  # When the window began. Times are on the monotonic clock.
    failed: int = 0  # These two count the window's calls.
    answered: int = 0
    failed_at: float = 0
    answered_at: float = 0
    latest: Fault | None = None
    fault: Fault | None = None  # What is posted. It changes only with the reason, not with each message.

    def judge(self, now: float, is_answered_elsewhere: bool) -> bool:
        """Move to the next state. Returns whether the record is worth keeping."""
        if self.state is State.ANSWERING:
            return now - self.answered_at < RECENT_SECONDS
        assert self.latest
        quiet, is_unreachable = now - self.failed_at, self.latest.reason in _UNREACHABLE
        # Failures to connect must span the window, because a restart refuses many calls in a moment.
        has_window = (self.failed_at if is_unreachable else now) - self.since >= WINDOW_SECONDS
        if (
            (self.answered_at > self.failed_at and quiet >= WINDOW_SECONDS)
            or (is_answered_elsewhere and quiet >= RECENT_SECONDS)
            or (has_window and self.answered > self.failed * (9 if self.state is State.FAILING else 1))
        ):
            was_failing = self.state is State.FAILING
            self.state, self.fault, self.answered_at = State.ANSWERING, None, now
            return was_failing
        is_news = not (self.fault and self.fault.reason == self.latest.reason)
        # A breaker needs no window, since it took several whole timeouts to open.
        if (has_window and self.failed >= 2) or (is_news and self.latest is BREAKER_OPEN):
            if is_news:
                self.fault = Fault(self.latest.reason, self.latest.message[:_MAX_MESSAGE])
            self.state, self.since, self.failed, self.answered = State.FAILING, now, 0, 0
        return quiet < (RECENT_SECONDS if is_unreachable else EXPIRE_SECONDS)


class CallHealth:
    def __init__(self, table: RouteTable, cache: RouteCache, replicas: Replicas, budgets: Budgets) -> None:
        self._table, self._cache = table, cache
        self._topic = replicas.topic("calls", dict[str, dict[str, Fault | None]])
        self._queue = WorkQueue("health of calls", self._reconcile, budget_of=budgets.of)
        self._records: dict[str, dict[str, _Record]] = {}  # By namespace and `_key`.
        self.changed = self._topic.changed

    async def run(self) -> None:
        await self._queue.run()

    def observe(self, call: Call) -> None:
        hook, fault = call.hook, BREAKER_OPEN if call.breaker_open else call.cause
        records = self._records.get(hook.route.metadata.namespace)
        record = records.get(_key(hook)) if records else None
        if fault is BREAKER_OPEN or (fault and fault.reason in _BACKEND_REASONS):
            if record is None or record.state is State.ANSWERING:
                record = self._begin(hook, State.SUSPECT)
            record.failed, record.failed_at, record.latest = record.failed + 1, time.monotonic(), fault
        elif fault is None and call.seconds is not None:
            if record:
                record.answered, record.answered_at = record.answered + 1, time.monotonic()
            elif self._is_said_to_fail(hook.route):
                self._begin(hook, State.ANSWERING)

    def posted(self, route: Route) -> list[tuple[Hook, Fault | None]]:
        """What all replicas have posted on the route's webhooks. None says that calls are answered."""
        posts = list(filter(None, self._topic.posts(route.metadata.namespace).values()))
        hooks = {_key(hook): hook for hook in route.hooks} if posts else {}
        return [(hooks[key], fault) for post in posts for key, fault in post.items() if key in hooks]

    def reset(self, route: Route) -> None:
        """For a backend that is back after an outage. Every replica drops the failures that have ceased."""
        for hook, _ in self.posted(route):
            self._begin(hook, State.ANSWERING)

    def _is_said_to_fail(self, route: Route) -> bool:
        status = self._cache.statuses.get((route.metadata.namespace, route.metadata.name))
        condition = status.condition(BACKEND_HEALTHY) if status else None
        return condition is not None and condition.reason not in (BACKEND_HEALTHY, EXPIRING)

    def _begin(self, hook: Hook, state: State) -> _Record:
        namespace, now = hook.route.metadata.namespace, time.monotonic()
        if namespace not in self._records:
            self._queue.add(namespace)
        record = _Record(hook, state, now, answered_at=now if state is State.ANSWERING else 0)
        self._records.setdefault(namespace, {})[_key(hook)] = record
        return record

    async def _reconcile(self, namespace: str) -> float | None:
        now, posts = time.monotonic(), filter(None, self._topic.posts(namespace).values())
        answered = {key for post in posts for key, fault in post.items() if fault is None}
        records = {
            key: record
            for key, record in self._records.pop(namespace).items()
            if self._still_exists(key, record) and record.judge(now, key in answered)
        }
        judged = [(key, each.fault) for key, each in records.items() if each.state is not State.SUSPECT]
        self._topic.post(namespace, dict(sorted(judged, key=lambda each: each[1] is None)[:_MAX_POSTED]))
        if not records:
            return None
        self._records[namespace] = records
        return 0.5

    def _still_exists(self, key: str, record: _Record) -> bool:
        metadata = record.hook.route.metadata
        route = self._table.routes(metadata.namespace).get(metadata.name)
        if route and route is not record.hook.route:
            record.hook = next((hook for hook in route.hooks if _key(hook) == key), record.hook)
        return route is record.hook.route


def _key(hook: Hook) -> str:
    """The same on every replica, and after any edit that leaves the webhook's calls going where they did."""
    route, target = hook.route, hook.route.target
    parts = (
        route.metadata.uid,
        hook.type,
        hook.name,
        hook.path,
        hook.api_version,
        target.hostname,
        target.port,
    )
    return blake2b(repr(parts).encode(), digest_size=5).hexdigest()
