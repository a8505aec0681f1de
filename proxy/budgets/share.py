"""A share of something that is used up over time, such as a core or the API server's attention."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Any, TypeVar

from proxy.budgets import stopwatch

T = TypeVar("T")


class Share:
    """A token bucket that can go into debt.

    It earns `rate` units a second, and saves up to `burst` of them. The cost of work is known only
    afterwards, so a charge is never refused. What was not saved up is a debt, and the next work waits for it.
    """

    __slots__ = ("__weakref__", "_burst", "_full_at", "_line", "_rate")

    def __init__(self, rate: float, burst: float) -> None:
        self._rate, self._burst = rate, burst
        self._full_at = 0.0  # When all charges will have been earned back, on the monotonic clock.
        self._line: asyncio.Lock | None = None

    def set_rate(self, rate: float) -> None:
        """What was used stays used."""
        self._full_at, self._rate = time.monotonic() + self.used() / rate, rate

    def charge(self, amount: float) -> None:
        self._full_at = max(self._full_at, time.monotonic()) + amount / self._rate

    def used(self) -> float:
        """What is yet to be earned back."""
        return max(0, self._full_at - time.monotonic()) * self._rate

    def delay(self) -> float:
        """The seconds until there is no debt."""
        return max(0, self.used() - self._burst) / self._rate

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Waiters enter this block one at a time, in their order, and only while there is no debt.

        At most one enters in each iteration of the event loop. So its work is charged before the next is let
        in, and other namespaces run in between.
        """
        self._line = self._line or asyncio.Lock()
        is_first = not self._line.locked()
        async with self._line:
            if is_first:
                await asyncio.sleep(0)
            while delay := self.delay():
                await asyncio.sleep(max(delay, 0.001))
            yield

    async def wait(self) -> None:
        """Take a turn, for work that follows at once and does not await."""
        async with self.turn():
            pass

    def measuring(self) -> AbstractContextManager[None]:
        """Charge the processor time of a block that does not await."""
        return stopwatch.measuring(self.charge)

    def measure(self, work: Awaitable[T]) -> Coroutine[Any, Any, T]:
        """Await `work`, and charge its processor time."""
        return stopwatch.measure(work, self.charge)


class RankedShare(Share):
    """A share whose `spare` is for work that must give way.

    The spare is what this share leaves unused: it gets each charge that this one gets, but not the reverse.
    So work that draws on the spare can never put this share into debt.
    """

    __slots__ = ("spare",)

    def __init__(self, rate: float, burst: float) -> None:
        super().__init__(rate, burst)
        self.spare = Share(rate, burst)

    def set_rate(self, rate: float) -> None:
        super().set_rate(rate)
        self.spare.set_rate(rate)

    def charge(self, amount: float) -> None:
        super().charge(amount)
        self.spare.charge(amount)
