"""The verdict rule: from the way in which each webhook ended, to what becomes of the write.

    The webhook answered            The write follows the answer.
    The webhook failed              It follows the webhook's failurePolicy.
    The proxy was busy              It gets 429 with a retry delay, whatever the failurePolicy.
    The write cannot be reviewed    It is denied, whatever the failurePolicy.

So the proxy's own safeguards never admit a write, and nobody can skip a webhook by reaching one of them.
A webhook on trial is only reported, however it ends.
"""

from typing import TYPE_CHECKING, NamedTuple

from proxy.backend.breaker import BreakerOpenError
from proxy.backend.errors import CallError, UnreachableError
from proxy.budgets.budget import Claim
from proxy.budgets.errors import BusyError, LimitError
from proxy.dispatch.backends import Backends
from proxy.dispatch.context import RequestContext
from proxy.dispatch.errors import NoAnswer, PatchError, ValidationError, fault_of
from proxy.dispatch.patch import Change
from proxy.dispatch.recovery import SelfRecovery
from proxy.dispatch.verdict import Verdict, denial, explanation, failure
from proxy.model.admission import Request, Response
from proxy.model.findings import Finding
from proxy.routing.route import Hook, Route
from proxy.telemetry.calls import MAX_MESSAGE_LENGTH, Call, Observer

if TYPE_CHECKING:
    from proxy.telemetry.spans import CallSpan

_NO_CHANGE = Change((), 0)
_NEVER_IGNORED = "; this is a limit of the proxy, so the write is denied whatever the failurePolicy"
_ON_TRIAL = {"denied": "would_deny", "error": "would_fail", "throttled": "would_fail"}


class Result(NamedTuple):
    """How one webhook ended."""

    answer: Response | NoAnswer
    patch: bytes = b""
    seconds: float | None = None  # None if it was not called.
    change: Change | None = None  # Worked out only for a trial or a scan.
    span: "CallSpan | None" = None
    other_violations: tuple[str, ...] = ()  # The messages of the validations that failed after the first.


def outcome_of(answer: Response | NoAnswer, forgives: bool) -> str:
    """The verdict rule, for an enforced webhook. `forgives` is its `Ignore`, or self-recovery."""
    match answer:
        case Response():
            return "allowed" if answer.allowed else "denied"
        case BusyError():
            return "throttled"
        case LimitError() | PatchError():
            return "error"
        case CallError():
            return "failed_open" if forgives else "error"


class Judgement:
    """Gathers the results of one review's webhooks into its verdict, and reports each as a call record."""

    def __init__(
        self,
        backends: Backends,
        recovery: SelfRecovery,
        observe: Observer,
        claim: Claim,
        context: RequestContext,
        is_scan: bool = False,
    ) -> None:
        self._backends, self._recovery, self._observe = backends, recovery, observe
        self._claim, self._context = claim, context
        self.verdict = Verdict()
        self.findings: list[Finding] | None = [] if is_scan else None
        self._noted = 0
        self._recovers: dict[Route, bool] = {}
        self._recovers_for: Request | None = None

    @property
    def is_settled(self) -> bool:
        """Whether there is no point in asking further webhooks. A scan wants to hear from all."""
        return self.verdict.is_throttled or (not self.verdict.allowed and self.findings is None)

    async def add(self, hook: Hook, request: Request, result: Result) -> None:
        answer, is_recovery = result.answer, False
        if hook.strict and _is_unreachable(answer):
            try:
                is_recovery = await self._is_recovery(hook.route, request)
            except BusyError as error:
                answer = BusyError(str(error))
            if is_recovery and isinstance(answer, BreakerOpenError):
                answer = UnreachableError(str(answer))
            result = result._replace(answer=answer)
        if isinstance(answer, Response):
            self.pass_on_remarks(hook, answer)
        if hook.enforcement == "Deny":
            outcome = self._enforce(hook, request, answer, is_recovery)
        else:
            outcome = self._try_out(hook, request, result)
        self._record(hook, request, result, outcome)

    def pass_on_remarks(self, hook: Hook, response: Response) -> None:
        if response.warnings and hook.enforcement != "Audit":
            self.verdict.pass_on(response.warnings)
        if response.audit_annotations:
            for key, value in response.audit_annotations.items():
                self.verdict.annotate(key, value or "")

    def _enforce(self, hook: Hook, request: Request, answer: Response | NoAnswer, is_recovery: bool) -> str:
        outcome = outcome_of(answer, is_recovery or not hook.fails_closed)
        if isinstance(answer, Response):
            if outcome == "denied":
                self.verdict.refuse(denial(hook, answer.status))
        elif outcome == "failed_open":
            self.verdict.annotate("failed-open", str(hook))
            if is_recovery:
                self.verdict.warn(
                    f"admitted by selfRecovery, as part of a backend's restart: {hook}: {answer}"
                )
        else:
            status = failure(hook, answer, request, self._claim.for_controller)
            if isinstance(answer, LimitError) and not hook.fails_closed:
                status.message = f"{status.message}{_NEVER_IGNORED}"
            self.verdict.refuse(status, outcome)
        return outcome

    def _try_out(self, hook: Hook, request: Request, result: Result) -> str:
        answer, change = result.answer, result.change
        outcome = _ON_TRIAL.get(outcome_of(answer, forgives=False), "would_patch" if change else "allowed")
        if outcome == "allowed":
            return outcome
        if not isinstance(answer, Response):
            message = failure(hook, answer, request).message or ""
        else:
            message = f"{hook}: {change or explanation(answer.status)}"
        self.verdict.annotate(outcome.replace("_", "-"), message[:MAX_MESSAGE_LENGTH])
        # Kubernetes does not warn of a validation's error that it would ignore.
        if hook.enforcement == "Warn" and (hook.fails_closed or not isinstance(answer, ValidationError)):
            self.verdict.warn(f"{outcome.replace('_', ' ')}: {message}")
            for other in result.other_violations:
                self.verdict.warn(f"would deny: {hook}: {other}")
        return outcome

    async def _is_recovery(self, route: Route, request: Request) -> bool:
        if request is not self._recovers_for:  # A mutator has changed the object.
            self._recovers, self._recovers_for = {}, request
        if route not in self._recovers:
            with self._claim.waiting("a look-up for selfRecovery"):
                self._recovers[route] = await self._recovery.covers(route, request)
        return self._recovers[route]

    def _record(self, hook: Hook, request: Request, result: Result, outcome: str) -> None:
        answer, cause, is_open, message = result.answer, None, False, ""
        if not isinstance(answer, Response):
            cause = fault_of(answer)
            is_open = self._backends.is_breaker_open(hook)
        elif not answer.allowed:
            message = explanation(answer.status)[:MAX_MESSAGE_LENGTH]
        change = result.change or _NO_CHANGE
        paths = change if outcome == "would_patch" else _NO_CHANGE
        call = Call(hook, request, outcome, result.seconds, cause, is_open, self._noted, message, *paths)
        self._observe(call)
        if span := self._context.traced_call(hook)[1] if result.seconds is None else result.span:
            span.end(call)
        self._noted += outcome != "allowed"
        if self.findings is not None and (outcome != "allowed" or result.change):
            message = str(answer)[:MAX_MESSAGE_LENGTH] if cause else message  # Its sender may see the detail.
            found = {"allowed": "patched", "throttled": "error"}.get(outcome, outcome)
            self.findings.append(
                Finding(hook.route.metadata.name, hook.name, hook.type, found, message, *change)
            )


def _is_unreachable(answer: Response | NoAnswer) -> bool:
    return (
        answer.is_unreachable
        if isinstance(answer, BreakerOpenError)
        else isinstance(answer, UnreachableError)
    )
