"""One budget for each namespace, which holds everything that it may use of a replica.

A review draws on the budget through a *claim*, and the budget never decides a verdict. When it has no room:

- For a call, or for time on the event loop or on the workers, the review waits its turn. If its deadline
  comes first, it gets BusyError, which the writer sees as 429.
- For memory it gets BusyError at once. Reviews that held some and waited for more would block each other.

Time is measured as it is used, so it can be overdrawn. The debt then delays the namespace's next work.
What a socket does cannot be delayed, so a debt that keeps growing ends the namespace's calls in flight.

Webhooks on trial have a claim of their own, which gives way. It gets only the time that enforced webhooks
leave spare, it never waits for room, and it is *evicted* when an enforced webhook needs its calls or memory.

All namespaces also share one bound on memory. When that is reached, the claims of the namespace that holds
the most are evicted, so no number of heavy namespaces can keep a light one out.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

from proxy.budgets import stopwatch
from proxy.budgets.errors import BusyError, LimitError
from proxy.budgets.share import RankedShare, Share
from proxy.budgets.wait import Wait
from proxy.routing.policy import MIB, NamespacePolicy, Policy

# The chart's 1,536 MiB, less three condition workers at their limit (768), 10,000 routes in use (260), idle
# connections (60), and the one object that is being decoded (128).
MAX_TOTAL_BUFFERED_BYTES = 320 * MIB
# Longer than any review, so that nobody still works on a budget that was not asked for in this time.
IDLE_SECONDS = 60
# A handshake costs as much as ten reviews, so only this many start in one iteration of the event loop.
HANDSHAKES_AT_ONCE = 4
# A controller has a few workers for the whole cluster, and retries by itself. So it waits no longer for room.
CONTROLLER_PATIENCE_SECONDS = 1
# This much of a review is not charged, since the API server itself spends more on any write.
# So ordinary writes are never slowed for being many.
_FREE_SECONDS, _FREE_SECONDS_PER_BYTE = 0.002, 2e-9
# A review lets others run after this long, once its namespace has drawn the second amount from its share.
_SLICE_SECONDS, _DRAWN_SECONDS = 0.001, 0.005
# Enough processor time for a few dozen of the largest objects at once.
_BURST_SECONDS = 1
# The costliest single piece of work that waits for its turn takes about half a second.
_MAX_OVERDRAWN_SECONDS = _BURST_SECONDS + 0.5
# A namespace's 64 routes get their status three times over at once. client-go allows a controller 5 a second.
_WRITES_PER_SECOND, _WRITES_BURST = 5, 200
# A scrape of 64 routes with 64 webhooks each takes about 30 ms.
_SCRAPE_SHARE, _SCRAPE_BURST_SECONDS = 0.02, 0.25
# A call's TLS state and buffers, and the most that Linux queues for a backend that does not read.
_CONNECTION_BYTES, _SOCKET_BYTES = 128 * 1024, 4 * MIB

_GAVE_WAY = "it is on trial, and gave way to enforced webhooks"
_HEAVIEST = "the proxy's memory is full, and this namespace holds the most (--max-total-buffered-bytes)"


class Commons:
    """What all namespaces share."""

    def __init__(self, max_bytes: int = MAX_TOTAL_BUFFERED_BYTES) -> None:
        self.max_bytes, self.weight = max_bytes, 0
        self.claims: set[Claim] = set()
        self.handshakes = asyncio.Semaphore(HANDSHAKES_AT_ONCE)


class Budget:
    def __init__(self, policy: NamespacePolicy, commons: Commons) -> None:
        self.policy, self.commons, self.asked_at = policy, commons, 0.0
        # Seconds on the event loop. Despite its name, the setting covers all work and not only patches.
        self.loop = RankedShare(policy.limits.max_patch_share, _BURST_SECONDS)
        self.workers = RankedShare(policy.limits.max_condition_share, _BURST_SECONDS)  # Seconds of CEL.
        self.api_writes = RankedShare(_WRITES_PER_SECOND, _WRITES_BURST)
        # Seconds on the event loop. They are apart from `loop`, so that a busy namespace keeps its metrics.
        self.scrapes = Share(_SCRAPE_SHARE, _SCRAPE_BURST_SECONDS)
        self.calls = 0
        self.buffered = 0  # The bytes of each copy of a review, and of each answer.
        self.in_sockets = 0  # The bytes that its calls' connections hold. Both count in the shared memory.
        self.claims: set[Claim] = set()
        self.call_line = asyncio.Lock()  # Its holder waits for `call_ended`.
        self.call_ended: asyncio.Future[None] | None = None

    @property
    def weight(self) -> int:
        return self.buffered + self.in_sockets

    def follow(self, policy: NamespacePolicy) -> None:
        """Take on its limits. What is in flight goes on and still counts, and so does a debt."""
        self.policy = policy
        self.loop.set_rate(policy.limits.max_patch_share)
        self.workers.set_rate(policy.limits.max_condition_share)
        self.wake_call_line()

    def wake_call_line(self) -> None:
        if self.call_ended and not self.call_ended.done():
            self.call_ended.set_result(None)

    def is_idle(self, now: float) -> bool:
        """Whether a new budget would be no different."""
        shares = (self.loop.spare, self.workers.spare, self.api_writes.spare, self.scrapes)
        return now - self.asked_at > IDLE_SECONDS and not any(each.used() for each in shares)


class Budgets:
    """A budget lives until it is idle and out of debt, whatever becomes of the namespace's routes."""

    def __init__(self, policy: Policy, max_total_bytes: int = MAX_TOTAL_BUFFERED_BYTES) -> None:
        self._policy, self.commons = policy, Commons(max_total_bytes)
        self._budgets: dict[str, Budget] = {}
        self._swept_at = 0.0

    def of(self, namespace: str) -> Budget:
        """Ask again for each piece of work, and do not keep the budget."""
        now, policy = time.monotonic(), self._policy.for_namespace(namespace)
        if now - self._swept_at > IDLE_SECONDS:
            self._budgets = {name: each for name, each in self._budgets.items() if not each.is_idle(now)}
            self._swept_at = now
        if (budget := self._budgets.get(namespace)) is None:
            budget = self._budgets[namespace] = Budget(policy, self.commons)
        elif budget.policy is not policy:
            budget.follow(policy)
        budget.asked_at = now
        return budget


class Claim:
    """What one review holds of its namespace's budget, until its `with` block ends.

    Whatever asks for room or waits may raise BusyError.
    """

    def __init__(self, budget: Budget, deadline: float, on_trial: bool = False) -> None:
        """`deadline` is on the monotonic clock."""
        self.budget, self.deadline, self.on_trial = budget, deadline, on_trial
        self.for_controller = False  # Set it once the writer is known to be one.
        self.loop: Share = budget.loop.spare if on_trial else budget.loop
        self._calls = self._buffered = self._in_sockets = 0
        self._free, self._paced_until = _FREE_SECONDS, 0.0
        self._waits: set[Wait] = set()
        self._alarm: asyncio.TimerHandle | None = None
        self._evicted_for: str | None = None

    def __enter__(self) -> Self:
        self.budget.commons.claims.add(self)
        self.budget.claims.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        if self._calls:
            self.end_call(self._in_sockets, self._calls)
        self.release(self._buffered)
        self.budget.commons.claims.discard(self)
        self.budget.claims.discard(self)
        if self._alarm:
            self._alarm.cancel()

    # Waiting

    def waiting(self, what: str, seconds: float = 0) -> Wait:
        """A block that the deadline or an eviction ends. `seconds` is a timeout that it has of its own."""
        if self._evicted_for:
            raise BusyError(self._evicted_for)
        if (left := self.deadline - time.monotonic()) <= 0:
            raise _out_of_time(what)
        if not (self._alarm or 0 < seconds < left):  # A timer is costly, and the usual review needs none.
            self._alarm = asyncio.get_running_loop().call_later(left, self._on_deadline)
        return Wait(self._waits, what)

    def _on_deadline(self) -> None:
        self.deadline = 0  # A timer can fire a millisecond early.
        for wait in self._waits:
            wait.end(_out_of_time(wait.what))

    def _queueing(self, limit: str, use: str, debt_seconds: float = 0) -> Wait:
        """A wait for room in the budget. One that cannot end in time is refused at once."""
        what = f"the namespace's {use} ({self.budget.policy.how_to_raise(limit)})"
        patience = CONTROLLER_PATIENCE_SECONDS if self.for_controller else self.deadline - time.monotonic()
        if debt_seconds and self.on_trial:
            raise BusyError(f"{_GAVE_WAY} in {what}")
        if debt_seconds > max(patience, 0):
            raise BusyError(f"{what} is used up for another {debt_seconds:.1f} s", debt_seconds)
        wait = self.waiting(f"room in {what}")
        if self.for_controller:
            wait.end_in(patience, BusyError(f"there is no room in {what}"))
        return wait

    # Time

    def charge(self, seconds: float) -> None:
        """For time on the event loop."""
        self._free -= seconds
        if self._free < 0:
            self.loop.charge(-self._free)
            self._free = 0

    def charge_socket(self, seconds: float) -> None:
        """For a handshake or the reading of an answer. A backend could time hundreds of them together."""
        self.charge(seconds)
        if not self._free and self.loop.used() > _MAX_OVERDRAWN_SECONDS:
            setting = self.budget.policy.how_to_raise("max_patch_share")
            cause = f"the namespace's backends take too much of the core ({setting})"
            for claim in self.budget.claims:
                for wait in claim._waits if claim.loop is self.loop else ():
                    wait.end(BusyError(cause, self.loop.delay()))

    async def pace(self, waits_for_debt: bool = True) -> None:
        """Call it before each piece of work, so that other namespaces run and a debt is paid first."""
        if time.monotonic() < self._paced_until:
            return
        stopwatch.lap()
        if self.loop.used() > _DRAWN_SECONDS:
            await (self._wait_for_loop() if waits_for_debt else asyncio.sleep(0))
        self._paced_until = time.monotonic() + _SLICE_SECONDS

    async def wait_to_connect(self) -> None:
        """A namespace starts one connection at a time. A handshake that hangs keeps no other waiting."""
        await self._wait_for_loop()
        async with self.budget.commons.handshakes:
            await asyncio.sleep(0)

    async def _wait_for_loop(self) -> None:
        with self._queueing("max_patch_share", "share of the core", self.loop.delay()):
            await self.loop.wait()

    @asynccontextmanager
    async def on_a_worker(self) -> AsyncIterator[Share]:
        """A namespace's jobs go one at a time. Yields the share to charge."""
        share = self.budget.workers.spare if self.on_trial else self.budget.workers
        with self._queueing("max_condition_share", "share of the condition workers", share.delay()) as wait:
            async with share.turn():
                wait.reprieve()
                yield share

    # Calls

    async def begin_call(self, size: int) -> int:
        """For a review of `size` bytes. Returns what to give to `end_call`."""
        budget = self.budget
        if self.on_trial:
            if budget.calls >= budget.policy.limits.max_calls // 2:  # Or it would often be evicted.
                raise BusyError(f"{_GAVE_WAY} ({budget.policy.how_to_raise('max_calls')})")
        elif budget.call_line.locked() or not self._has_room_for_call():
            with self._queueing("max_calls", "calls in flight"):
                async with budget.call_line:
                    while not self._has_room_for_call():
                        budget.call_ended = asyncio.get_running_loop().create_future()
                        await budget.call_ended
        weight = _CONNECTION_BYTES + min(size, _SOCKET_BYTES)
        self._take_shared(weight)
        self._calls += 1
        self._in_sockets += weight
        budget.calls += 1
        budget.in_sockets += weight
        return weight

    def end_call(self, weight: int, calls: int = 1) -> None:
        if not self._evicted_for:
            budget = self.budget
            self._calls -= calls
            self._in_sockets -= weight
            budget.calls -= calls
            budget.in_sockets -= weight
            budget.commons.weight -= weight
            budget.wake_call_line()

    def _has_room_for_call(self) -> bool:
        budget = self.budget
        while budget.calls >= budget.policy.limits.max_calls:
            if (
                trial := next((each for each in budget.claims if each.on_trial and each._calls), None)
            ) is None:
                return False
            trial.evict(f"{_GAVE_WAY} ({budget.policy.how_to_raise('max_calls')})")
        return True

    # Memory

    def hold_review(self, size: int, held: int = 0) -> None:
        """Hold a received review of `size` bytes, of which so many are held already. May raise LimitError."""
        policy = self.budget.policy
        if size > (limit := policy.limits.max_buffered_bytes):
            setting = policy.how_to_raise("max_buffered_bytes")
            raise LimitError(f"the review is larger than {limit} bytes ({setting})")
        self.hold(size - held)
        self._free += (size - held) * _FREE_SECONDS_PER_BYTE

    def hold_answer(self, size: int, total: int) -> None:
        """Hold `size` more bytes of an answer, which has `total` so far. May raise LimitError."""
        policy = self.budget.policy
        if total > (limit := policy.limits.max_answer_bytes):
            setting = policy.how_to_raise("max_answer_bytes")
            raise LimitError(f"the answer is larger than {limit} bytes ({setting})")
        self.hold(size)

    def hold(self, size: int) -> None:
        budget = self.budget
        limit = budget.policy.limits.max_buffered_bytes
        while budget.buffered + size > limit and not self._evicted_for:
            setting = budget.policy.how_to_raise("max_buffered_bytes")
            if self.on_trial or not (trial := next((each for each in budget.claims if each.on_trial), None)):
                raise BusyError(f"the namespace's reviews hold over {limit} bytes ({setting})")
            trial.evict(f"{_GAVE_WAY} ({setting})")
        self._take_shared(size)
        self._buffered += size
        budget.buffered += size

    def release(self, size: int) -> None:
        if not self._evicted_for:
            self._buffered -= size
            self.budget.buffered -= size
            self.budget.commons.weight -= size

    def take_over(self, other: "Claim") -> None:
        """Hold the memory that `other` held."""
        size = other._buffered
        other.release(size)
        self.release(-size)  # There was room for it, so none is asked for.

    def evict(self, cause: str) -> None:
        """Give everything back now. Whatever the review waits for, or asks for from now on, is refused."""
        self.__exit__()
        self._evicted_for = cause
        for wait in self._waits:
            wait.end(BusyError(cause))

    def _take_shared(self, size: int) -> None:
        commons = self.budget.commons
        if self._evicted_for:
            raise BusyError(self._evicted_for)
        while commons.weight + size > commons.max_bytes:
            victim = max(commons.claims, key=Claim._rank_for_eviction)
            if self.on_trial or not (victim.on_trial or victim.budget.weight > self.budget.weight + size):
                raise BusyError(_HEAVIEST)
            victim.evict(f"{_GAVE_WAY} (--max-total-buffered-bytes)" if victim.on_trial else _HEAVIEST)
        commons.weight += size

    def _rank_for_eviction(self) -> tuple[bool, int, int]:
        return self.on_trial, self.budget.weight, self._buffered + self._in_sockets


def _out_of_time(what: str) -> BusyError:
    return BusyError(f"the request's time ran out while it waited for {what}")
