"""A wait that somebody else can end."""

import asyncio

from proxy.budgets.errors import BusyError


class Wait:
    """A block that awaits. `end` makes it raise an error at once, as `asyncio.timeout` does at its time.

    It is a member of `waits` for as long as the block runs.
    """

    __slots__ = ("_error", "_task", "_timer", "_waits", "what")

    def __init__(self, waits: set["Wait"], what: str) -> None:
        self._waits, self.what = waits, what
        self._error: BusyError | None = None
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> "Wait":
        self._task = asyncio.current_task()
        self._waits.add(self)
        return self

    def __exit__(self, type_: type[BaseException] | None, value: object, traceback: object) -> None:
        self._waits.discard(self)
        self.reprieve()
        task, self._task = self._task, None
        if self._error and task:
            try:
                if task.uncancel() == 0 and type_ is asyncio.CancelledError:
                    raise self._error from None
            finally:
                self._error = None  # Its traceback leads back here, and the cycle would keep the review.

    def end(self, error: BusyError) -> None:
        """It has no effect on a block that is running just now, and so waits for nothing."""
        if self._task and self._task is not asyncio.current_task() and not self._error:
            self._error = error
            self._task.cancel()

    def end_in(self, seconds: float, error: BusyError) -> None:
        self.reprieve()
        self._timer = asyncio.get_running_loop().call_later(seconds, self.end, error)

    def reprieve(self) -> None:
        """Undo `end_in`."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
