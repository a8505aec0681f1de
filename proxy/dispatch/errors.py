"""The ways in which a webhook ends without an answer, beside those of the backend and the budget."""

from proxy.backend.errors import BadAnswerError, CallError
from proxy.budgets.errors import BusyError, LimitError
from proxy.routing.route import Fault

# The webhook failed, the proxy was busy, or the write cannot be reviewed. `judgement` says what each means.
NoAnswer = CallError | BusyError | LimitError
NO_ANSWER = (CallError, BusyError, LimitError)


class ConditionError(CallError):
    """A match condition had no value. As in the API server, `Fail` makes that a 403 and not a 500."""


class ValidationError(CallError):
    """An expression of a webhook with validations had no value. As in Kubernetes, `Fail` makes that a 422."""


class PatchError(BadAnswerError):
    """A patch does not apply, or the object is unreadable. As natively, that fails even under `Ignore`."""


class TooLargeError(LimitError):
    """The review itself is over the limit."""


class ConditionLimitError(LimitError):
    """A webhook's expressions needed more time or memory than they may have."""


def fault_of(error: NoAnswer) -> Fault:
    """What may be logged of it."""
    return Fault(error.reason, error.cause if isinstance(error, CallError) else str(error))


def bare(error: NoAnswer) -> NoAnswer:
    """Without its traceback, whose frames lead back to whoever keeps it. The cycle would keep the review."""
    error.__traceback__ = error.__context__ = None
    return error
