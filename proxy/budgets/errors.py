"""The two ways in which a safeguard stops a review. No failurePolicy forgives either."""


class BusyError(Exception):
    """The namespace's budget had no room in time. The same write may pass later."""

    reason = "Throttled"  # As a word for programs.

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class LimitError(Exception):
    """The write is too large, too deep or too costly to be reviewed, however often it is sent."""

    reason = "OverLimit"
