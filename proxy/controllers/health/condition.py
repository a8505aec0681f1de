"""Weighing a probe's result against what calls say, for one route."""

from proxy.backend.errors import BadAnswerError
from proxy.backend.probe import EXPIRING
from proxy.controllers.health.calls import BREAKER_OPEN, CallHealth
from proxy.controllers.health.probes import Probes, State
from proxy.model.stored import BACKEND_HEALTHY, Condition
from proxy.routing.route import Fault, Hook, Route

_NAMED_WEBHOOKS = 4
_HEALTHY = Condition(
    BACKEND_HEALTHY,
    "True",
    BACKEND_HEALTHY,
    "the backend can be reached and trusted, and its calls are not failing",
)
_NOT_PROBED = Condition(BACKEND_HEALTHY, "Unknown", "NotProbed", "the route is out of force; Ready says why")
_NO_RECENT_CALLS = Condition(
    BACKEND_HEALTHY,
    "Unknown",
    "NoRecentCalls",
    "calls were failing, and none has been reported lately; the next one will tell",
)
# A probe that passes does not refute these. Only an answer does.
_AWAIT_AN_ANSWER = (BadAnswerError.reason, BREAKER_OPEN.reason, _NO_RECENT_CALLS.reason)


def backend_healthy(
    route: Route, probes: Probes, calls: CallHealth, stored: Condition | None
) -> Condition | None:
    """None while nothing is known. It hurries the next probe if that may tell more."""
    (state, fault), posted = probes.result(route), calls.posted(route)
    reason = stored.reason if stored and stored.observed_generation == route.metadata.generation else None
    if posted or (state is State.UNKNOWN and reason != BACKEND_HEALTHY):
        probes.hurry(route)

    if state is State.OUT_OF_FORCE:
        return _NOT_PROBED
    if fault and fault.reason != EXPIRING:  # No call gets as far as the backend.
        return Condition(BACKEND_HEALTHY, "False", *fault)
    if failing := [(_label(hook), each) for hook, each in posted if each]:
        return Condition(BACKEND_HEALTHY, "False", *_summary(failing))
    if fault:
        return Condition(BACKEND_HEALTHY, "False", *fault)
    if reason in _AWAIT_AN_ANSWER and not posted:
        return _NO_RECENT_CALLS
    return _HEALTHY if state is State.PASSING else None


def _label(hook: Hook) -> str:
    return f'{hook.type} webhook "{hook.name}"'


def _summary(failing: list[tuple[str, Fault]]) -> Fault:
    first, fault = min(failing, key=lambda each: (each[1].reason != BREAKER_OPEN.reason, each))
    others = ", ".join(sorted({label for label, _ in failing} - {first})[: _NAMED_WEBHOOKS - 1])
    message = f"calls keep failing for {first}: {fault.message}"
    return Fault(fault.reason, f"{message}. They also fail for {others}" if others else message)
