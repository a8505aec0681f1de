"""A circuit breaker for one webhook.

A controller has a few workers for the whole cluster. While they wait for one namespace's hung backend, they
serve no other. So once a webhook has been silent through several whole timeouts, its breaker *opens*: every
call is still made, but only one at a time, the *probe*, gets the full timeout, and the rest wait briefly.
Any answer, to any call, closes it again.
"""

import asyncio

from proxy.backend.errors import CallError
from proxy.budgets.wait import Wait

# A controller has five workers, which two replicas may share. One of them sees three time out together.
TIMEOUTS_TO_OPEN = 3
# The four workers that are not probing then get through fifteen hung writes in a second.
BRIEF_SECONDS = 0.25


class BreakerOpenError(CallError):
    reason = "BreakerOpen"

    def __init__(self) -> None:
        super().__init__(
            f"timed out: no answer within {BRIEF_SECONDS} s; the breaker is open after repeated timeouts, "
            "and closes when the backend answers"
        )


class Breaker:
    __slots__ = ("_brief", "_probe", "_timeouts", "answers", "is_open", "waits")

    def __init__(self) -> None:
        self.is_open = False
        self.answers = 0
        self.waits: set[Wait] = set()  # The calls in flight.
        self._timeouts = 0
        self._probe: Wait | None = None
        self._brief: dict[Wait, asyncio.TimerHandle] = {}

    def begin(self, wait: Wait, may_probe: bool) -> None:
        """A call starts while the breaker is open."""
        if may_probe and self._probe not in self.waits:
            self._probe = wait
        else:
            self._cut_short(wait)

    def answered(self) -> None:
        self.answers += 1
        self._timeouts = 0
        if self.is_open:
            self.is_open, self._probe = False, None
            while self._brief:
                self._brief.popitem()[1].cancel()

    def timed_out(self, answers_before: int) -> None:
        """A call used its whole timeout. That proves nothing if another got an answer meanwhile."""
        if answers_before == self.answers and not self.is_open:
            self._timeouts += 1
            if self._timeouts >= TIMEOUTS_TO_OPEN:
                self.is_open = True
                for wait in self.waits:  # Or they would hold their callers for up to a second timeout.
                    self._cut_short(wait)

    def _cut_short(self, wait: Wait) -> None:
        self._brief[wait] = asyncio.get_running_loop().call_later(BRIEF_SECONDS, self._end, wait)

    def _end(self, wait: Wait) -> None:
        del self._brief[wait]
        wait.end(BreakerOpenError())
