"""A circuit breaker for one webhook.

A controller has a few workers for the whole cluster. While they wait for one namespace's hung backend, they
serve no other. So once a webhook has been silent through several whole timeouts, its breaker *opens*.

An open breaker chooses no verdict, and a person's write still gets its full timeout. It shortens only the
*impatient* calls, for which giving up is harmless: those for a controller, which retries by itself, and those
to a webhook on trial. One of them at a time, the *probe*, keeps its full timeout. For the others the breaker
*listens* now and then, for twice as long as this backend normally takes, and in between refuses them at once.

It closes as soon as any call ends otherwise than by silence, or when its evidence is old.
"""

import time

from proxy.budgets.errors import BusyError
from proxy.budgets.wait import Wait

# A controller has five workers, which two replicas may share. One of them sees three time out together.
TIMEOUTS_TO_OPEN = 3
EVIDENCE_SECONDS = 15
# It listens for at least this long, and then pauses three times as long. A controller's queue drains then.
BRIEF_SECONDS, _PAUSE = 0.25, 3
# The weight that a slow answer keeps with each later one. It is forgotten after some dozens.
_MEMORY = 0.95


class BreakerOpenError(BusyError):
    reason = "BreakerOpen"

    def __init__(self, is_unreachable: bool = False) -> None:
        super().__init__("the breaker is open after repeated timeouts, and closes when the backend answers")
        self.is_unreachable = is_unreachable  # Whether the last timeout was in connecting.


class Breaker:
    def __init__(self) -> None:
        self.impatient: set[Wait] = set()  # Such calls in flight, but for the probe.
        self._timeouts = 0
        self._expires_at = self._heard_at = self._listens_until = self._slowest = 0.0
        self._is_unreachable = False

    @property
    def is_open(self) -> bool:
        return self._timeouts >= TIMEOUTS_TO_OPEN and time.monotonic() < self._expires_at

    def probe(self, timeout: float) -> None:
        """It stays open until the probe has ended."""
        self._expires_at = max(self._expires_at, time.monotonic() + timeout + 1)

    def shorten(self, wait: Wait) -> None:
        """For an impatient call that is about to be made. Raises BreakerOpenError during a pause."""
        now, normal = time.monotonic(), max(BRIEF_SECONDS, 2 * self._slowest)
        if now >= self._listens_until + _PAUSE * normal:
            self._listens_until = now + normal
        if now >= self._listens_until:
            raise BreakerOpenError(self._is_unreachable)
        wait.end_in(self._listens_until - now, BreakerOpenError(self._is_unreachable))

    def heard(self, started: float) -> None:
        """A call that began then was answered, or failed without a timeout."""
        self._heard_at = time.monotonic()
        self._slowest = max(self._heard_at - started, self._slowest * _MEMORY)
        if self._timeouts:
            self._timeouts = 0
            for wait in self.impatient:
                wait.reprieve()

    def timed_out(self, started: float, is_unreachable: bool) -> None:
        """A call used its whole timeout. That proves nothing if another was answered meanwhile."""
        if self._heard_at > started:
            return
        now, was_open = time.monotonic(), self.is_open
        self._timeouts = self._timeouts + 1 if started < self._expires_at else 1
        self._expires_at, self._is_unreachable = now + EVIDENCE_SECONDS, is_unreachable
        if self.is_open and not was_open:
            self._listens_until = now + max(BRIEF_SECONDS, 2 * self._slowest)
            for wait in self.impatient:  # Or they would hold their callers for up to a second timeout.
                self.shorten(wait)
