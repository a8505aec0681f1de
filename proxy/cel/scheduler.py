"""Whose job a worker runs next, and for how long.

Nobody knows that a job is slow until it has run. So a job first gets a short *slice* of processor time, and
starts again with a longer one if that was not enough. One worker and one core are always left for first
slices, and the namespace that would have used the least after its slice goes first. So a namespace with a
record of cheap conditions passes those with none, and at worst it waits for one first slice of each.
"""

import asyncio
import os
from dataclasses import dataclass, field
from time import monotonic
from typing import Protocol
from weakref import WeakKeyDictionary

from proxy.cel.jobs import Job, Reply

# An ordinary condition takes under a millisecond, and one on an object of a megabyte some tens.
FIRST_SLICE, _SECOND_SLICE = 0.01, 0.1
# Decoding cannot be interrupted, and a larger review may not be decoded within the first slice.
_FIRST_SLICE_BYTES = 256 * 1024
# Long enough to remember a slow namespace from one of its slices to the next, among dozens.
_HALF_LIFE_SECONDS = 10
# Use at up to this share of a core is not held against a namespace. It is some 50 ordinary jobs a second.
_FREE_SHARE = 0.01
# The weight of the latest slice in a namespace's average. One cheap job, such as the guard's, is no record.
_SMOOTHING = 1 / 8


class Account(Protocol):
    """Whoever pays for jobs. Its jobs queue together."""

    def charge(self, seconds: float) -> None: ...


@dataclass(eq=False, slots=True)
class Ticket:
    job: Job
    account: Account
    outcome: asyncio.Future[Reply]
    seconds: float  # Its next slice.
    lost_a_worker: bool = False


@dataclass(slots=True)
class _Use:
    seconds: float = 0
    at: float = 0
    average: float = FIRST_SLICE  # Of its slices.
    tickets: dict[Ticket, None] = field(default_factory=dict)  # A set, oldest first.

    def recent(self, now: float) -> float:
        idle = now - self.at
        return max(0, self.seconds * float(0.5 ** (idle / _HALF_LIFE_SECONDS)) - idle * _FREE_SHARE)

    def expected(self, ticket: Ticket) -> float:
        return min(ticket.seconds, self.average) if ticket.seconds <= FIRST_SLICE else ticket.seconds


class Scheduler:
    """A namespace has one worker at a time."""

    def __init__(self, workers: int) -> None:
        self._max_long = max(1, min(workers, os.cpu_count() or 1) - 1)
        self._uses: WeakKeyDictionary[Account, _Use] = WeakKeyDictionary()
        self._waiting: dict[Account, _Use] = {}
        self._running: dict[Account, bool] = {}  # Whether the slice is longer than the first.
        self._changed = asyncio.Event()

    def join(self, job: Job, account: Account) -> Ticket:
        seconds = min(job.seconds, FIRST_SLICE if len(job.review) <= _FIRST_SLICE_BYTES else _SECOND_SLICE)
        ticket = Ticket(job, account, asyncio.get_running_loop().create_future(), seconds)
        use = self._waiting[account] = self._uses.setdefault(account, _Use())
        use.tickets[ticket] = None
        self._changed.set()
        return ticket

    def leave(self, ticket: Ticket) -> None:
        use = self._uses[ticket.account]
        del use.tickets[ticket]
        if not use.tickets:
            del self._waiting[ticket.account]
        self._changed.set()

    async def next(self) -> Ticket:
        """Call `done` when its slice is over. Unless it has an outcome by then, it keeps its place."""
        while (ticket := self._choose()) is None:
            self._changed.clear()
            await self._changed.wait()
        self._running[ticket.account] = ticket.seconds > FIRST_SLICE
        return ticket

    def done(self, ticket: Ticket, seconds: float) -> None:
        use, now = self._uses[ticket.account], monotonic()
        use.seconds, use.at = use.recent(now) + seconds, now
        use.average += _SMOOTHING * (seconds - use.average)
        del self._running[ticket.account]
        self._changed.set()

    def lengthen(self, ticket: Ticket) -> bool:
        """Give it a longer slice next time. False if it has had the longest."""
        had, longest = ticket.seconds, ticket.job.seconds
        ticket.seconds = min(longest, _SECOND_SLICE) if had < _SECOND_SLICE else longest
        return had < longest

    def _choose(self) -> Ticket | None:
        now, may_be_long = monotonic(), sum(self._running.values()) < self._max_long
        ready = [
            (use.recent(now) + use.expected(ticket), ticket)
            for account, use in self._waiting.items()
            if account not in self._running
            and (ticket := next((each for each in use.tickets if not each.outcome.done()), None))
            and (may_be_long or ticket.seconds <= FIRST_SLICE)
        ]
        if not ready:
            return None
        _, ticket = min(ready, key=lambda each: each[0])
        if may_be_long and len(ready) == 1:  # Nobody waits, so there is no reason to start it twice.
            ticket.seconds = ticket.job.seconds
        return ticket
