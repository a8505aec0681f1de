"""What one namespace may use of a replica. Going over fails that namespace's calls, and no other's."""

import asyncio
import math
import time

from proxy.backend.errors import CallError
from proxy.budgets.wait import Wait
from proxy.dispatch.errors import AnswerLimitError, BudgetError, LimitError
from proxy.dispatch.memory import Memory
from proxy.dispatch.token_bucket import TokenBucket
from proxy.routing.policy import MIB, NamespacePolicy

# A handshake costs as much as ten reviews. Hundreds in one turn of the event loop would hold everyone up.
HANDSHAKES_PER_TURN = 4
# Up to this size a review is read within the free millisecond, however it nests, and cannot fill a budget.
LARGE_REVIEW_BYTES = 8 * 1024
# A call's TLS state and buffers, and the most that Linux queues for a backend that does not read.
_CONNECTION_BYTES, _SOCKET_BYTES = 128 * 1024, 4 * MIB
_HEAVIEST = "the proxy's memory is full, and this namespace holds the most (--max-total-buffered-bytes)"


class Budget:
    """One namespace's use."""

    def __init__(
        self,
        policy: NamespacePolicy,
        memory: Memory | None = None,
        handshakes: asyncio.Semaphore | None = None,
    ) -> None:
        """All namespaces share `memory` and `handshakes`."""
        self.memory = memory or Memory()
        self.calls = 0
        self.buffered = 0  # Each copy of a review, and each answer.
        self.weight = 0  # Its part of the shared memory: the same, and what its connections hold.
        self.large_review_at = -math.inf
        # On the event loop: reading reviews and answers, applying patches and parsing CA bundles.
        self.response_cpu = TokenBucket(0, burst=1, free=0.001)
        self.condition_cpu = TokenBucket(0, burst=1, free=0.01)
        self._connecting = asyncio.Semaphore(HANDSHAKES_PER_TURN)
        self._handshakes = handshakes or asyncio.Semaphore(HANDSHAKES_PER_TURN)
        self._working = asyncio.Lock()
        self.follow(policy)

    def follow(self, policy: NamespacePolicy) -> None:
        """Take on its limits. What is in flight goes on and still counts, and so does a debt."""
        self.policy, self.limits = policy, policy.limits
        self.response_cpu.rate = self.limits.max_patch_share
        self.condition_cpu.rate = self.limits.max_condition_share

    def over(self, limit: str, what: str) -> str:
        """The message for a field of `limits` that was reached."""
        return f"{what} ({self.policy.how_to_raise(limit)})"

    async def turn_to_connect(self) -> None:
        """Paces the start of connections only, so one that hangs keeps no other waiting.

        A namespace has only one turn's worth in the shared queue, so its burst delays no other's by more.
        """
        async with self._connecting, self._handshakes:
            await asyncio.sleep(0)

    async def turn_to_work(self, seconds: float = 0) -> None:
        """Let other namespaces run. However many reviews this one has, one of them goes on in each turn.

        `seconds` is for work that cannot be refused. It is charged, and slowed once the share is spent.
        """
        async with self._working:
            self.response_cpu.spend(seconds)
            await asyncio.sleep(seconds / self.response_cpu.rate if self.response_cpu.is_spent() else 0)


class Reservation:
    """What one review holds of its namespace's budget. Answers stay held until the review is answered."""

    __slots__ = ("_buffered", "_evicted", "budget", "waits", "weight")

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.weight = self._buffered = 0
        self.waits: set[Wait] = set()  # An eviction ends these.
        self._evicted = False

    def __enter__(self) -> "Reservation":
        self.budget.memory.holders.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._give(self._buffered, self.weight)
        self.budget.memory.holders.discard(self)

    def keep_review(self, size: int) -> None:
        """Hold one copy of the review, until it is answered or `release` is called."""
        if size > LARGE_REVIEW_BYTES:
            self.budget.large_review_at = time.monotonic()
        if size > (limit := self.budget.limits.max_buffered_bytes):
            raise LimitError(
                self.budget.over("max_buffered_bytes", f"the review is larger than {limit} bytes")
            )
        self._take(size, size)

    def keep(self, size: int) -> None:
        """Hold other memory in the same way."""
        self._take(size, size)

    def overdraw(self, size: int) -> None:
        """Count what exists already. If that is over a limit, whatever asks next is refused."""
        self._give(-size, -size)

    def release(self, size: int) -> None:
        self._give(size, size)

    def begin_call(self, size: int, is_kept: bool) -> tuple[int, int]:
        """`is_kept` says that the body is held already. Returns what to give to `end_call`."""
        budget = self.budget
        if budget.calls >= budget.limits.max_calls:
            raise CallError(
                budget.over("max_calls", f"the namespace already has {budget.calls} calls in flight")
            )
        self.begin_work()
        copy = 0 if is_kept else size
        weight = copy + _CONNECTION_BYTES + (size if size < _SOCKET_BYTES else _SOCKET_BYTES)
        self._take(copy, weight)
        budget.calls += 1
        return copy, weight

    def end_call(self, held: tuple[int, int]) -> None:
        self.budget.calls -= 1
        self._give(*held)

    def begin_work(self) -> None:
        if self.budget.response_cpu.is_spent():
            what = "the namespace's reviews, answers and patches take too much work"
            raise BudgetError(self.budget.over("max_patch_share", what))

    def begin_conditions(self) -> None:
        """The workers refuse a namespace whose share is spent, when its turn comes."""

    async def turn_for_costly_work(self) -> None:
        """Before a pass over the objects. A namespace that has drawn on its share lets others go first."""
        if not self.budget.response_cpu.is_full():
            with Wait(self.waits):
                await self.budget.turn_to_work()
            self.begin_work()

    def charge(self, seconds: float) -> None:
        self.budget.response_cpu.charge(seconds)

    async def turn_to_connect(self) -> None:
        await self.budget.turn_to_connect()

    def receive(self, size: int, answer_size: int) -> None:
        """Hold `size` more bytes of an answer, which has `answer_size` so far."""
        if answer_size > (limit := self.budget.limits.max_answer_bytes):
            raise AnswerLimitError(
                self.budget.over("max_answer_bytes", f"the answer is larger than {limit} bytes")
            )
        self._take(size, size)

    def evict(self) -> None:
        """Fail whatever the review waits for or asks for from now on, so that it is answered at once."""
        self.__exit__()
        self._evicted = True
        for wait in self.waits:
            wait.end(BudgetError(_HEAVIEST))

    def _take(self, buffered: int, weight: int) -> None:
        budget, memory = self.budget, self.budget.memory
        if budget.buffered + buffered > (limit := budget.limits.max_buffered_bytes):
            raise BudgetError(
                budget.over("max_buffered_bytes", f"the namespace's calls hold over {limit} bytes")
            )
        if self._evicted or (memory.used + weight > memory.limit and not memory.make_room(budget, weight)):
            raise BudgetError(_HEAVIEST)
        self._buffered += buffered
        budget.buffered += buffered
        self.weight += weight
        budget.weight += weight
        memory.used += weight

    def _give(self, buffered: int, weight: int) -> None:
        if not self._evicted:
            budget = self.budget
            self._buffered -= buffered
            budget.buffered -= buffered
            self.weight -= weight
            budget.weight -= weight
            budget.memory.used -= weight


class TrialReservation(Reservation):
    """What a review's mutators on trial hold. They leave half of each limit to the enforced webhooks."""

    __slots__ = ()

    def begin_call(self, size: int, is_kept: bool) -> tuple[int, int]:
        if self.budget.calls >= self.budget.limits.max_calls // 2:
            raise self._half_used("max_calls")
        return super().begin_call(size, is_kept)

    def begin_work(self) -> None:
        if self.budget.response_cpu.is_half_spent():
            raise self._half_used("max_patch_share")

    def begin_conditions(self) -> None:
        if self.budget.condition_cpu.is_half_spent():
            raise self._half_used("max_condition_share")

    def _take(self, buffered: int, weight: int) -> None:
        if self.budget.buffered + buffered > self.budget.limits.max_buffered_bytes // 2:
            raise self._half_used("max_buffered_bytes")
        super()._take(buffered, weight)

    def _half_used(self, limit: str) -> BudgetError:
        what = "the namespace uses half of a limit, and the rest is for enforced webhooks"
        return BudgetError(self.budget.over(limit, what))
