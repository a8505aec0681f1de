"""What the server knows of a review beside its body."""

from typing import TYPE_CHECKING, NamedTuple

from proxy.routing.route import Hook

if TYPE_CHECKING:
    from proxy.telemetry.spans import CallSpan, ReviewSpan


class RequestContext(NamedTuple):
    """What a call inherits from the review that caused it."""

    deadline: float  # On the monotonic clock.
    traceparent: str | None = None
    span: "ReviewSpan | None" = None  # If the review is traced.

    def traced_call(self, hook: Hook) -> "tuple[str | None, CallSpan | None]":
        """The `traceparent` for one call, which makes the backend's spans children of the call's span."""
        span = self.span.begin_call(hook) if self.span else None
        return (span.traceparent if span else self.traceparent), span
