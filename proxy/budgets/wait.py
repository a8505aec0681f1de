"""A wait that somebody else can end."""

import asyncio

from proxy.backend.errors import CallError


class Wait:
    """A block that awaits. `end` makes it raise an error at once, as `asyncio.timeout` does at its time.

    It is in its review's set of waits, and in its webhook's if it is a call, for as long as the block runs.
    """

    __slots__ = ("_error", "_of_review", "_of_webhook", "_task")

    def __init__(self, of_review: set["Wait"], of_webhook: set["Wait"] | None = None) -> None:
        self._of_review, self._of_webhook = of_review, of_review if of_webhook is None else of_webhook
        self._error: CallError | None = None

    def __enter__(self) -> "Wait":
        self._task = asyncio.current_task()
        self._of_review.add(self)
        self._of_webhook.add(self)
        return self

    def __exit__(self, type_: type[BaseException] | None, value: object, traceback: object) -> None:
        self._of_review.discard(self)
        self._of_webhook.discard(self)
        task, self._task = self._task, None
        if self._error and task:
            try:
                if task.uncancel() == 0 and type_ is asyncio.CancelledError:
                    raise self._error from None
            finally:
                self._error = None  # Its traceback leads back here, and the cycle would keep the review.

    def end(self, error: CallError) -> None:
        """Not from the block itself."""
        if self._task and not self._error:
            self._error = error
            self._task.cancel()
