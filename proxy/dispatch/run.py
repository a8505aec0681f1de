"""Putting one review to one webhook: whether the webhook applies, and what it answers."""

import time
from collections.abc import Sequence

from proxy.budgets.budget import Claim
from proxy.dispatch.answers import admission_answer
from proxy.dispatch.backends import Backends
from proxy.dispatch.conditions import MatchConditions
from proxy.dispatch.context import RequestContext
from proxy.dispatch.errors import NO_ANSWER, NoAnswer, ValidationError, bare
from proxy.dispatch.judgement import Result
from proxy.dispatch.verdict import refusal, trim
from proxy.dispatch.working_copy import WorkingCopy
from proxy.model.admission import Response
from proxy.model.validations import Violation
from proxy.routing.matching import matches_selector
from proxy.routing.route import Hook
from proxy.routing.table import RouteTable


class Run:
    """The calls that are made with one working copy, at the cost of its claim. It chooses no verdict."""

    def __init__(
        self,
        table: RouteTable,
        backends: Backends,
        conditions: MatchConditions,
        copy: WorkingCopy,
        context: RequestContext,
    ) -> None:
        self._table, self._backends, self._conditions, self._context = table, backends, conditions, context
        self.copy, self.claim = copy, copy.claim

    def beside(self, claim: Claim) -> "Run":
        """Another run, on the object as it stands now."""
        copy = WorkingCopy(self.copy.review, claim)
        return Run(self._table, self._backends, self._conditions, copy, self._context)

    def selects(self, hook: Hook) -> bool:
        """Whether the webhook's selector matches. Raises PatchError or BusyError.

        The first that does not fills `copy.ruled_out`, so that most others need not be asked.
        """
        review = self.copy.with_labels()
        if matches_selector(hook, review):
            return True
        if not self.copy.ruled_out:
            index = self._table.selector_index(review.request.namespace)
            self.copy.ruled_out = index.ruled_out(review.labels())
        self.copy.ruled_out.add(hook)
        return False

    async def applies(self, hook: Hook, hooks: Sequence[Hook]) -> bool | Result:
        """Whether the webhook's selector and conditions match. Those of later `hooks` are evaluated ahead.

        A Result if the webhook has already ended: they could not be evaluated, or it has validations.
        """
        try:
            await self.claim.pace()
            if hook.selector and not self.selects(hook):
                return False
            if hook.validations:
                started = time.monotonic()
                violations = await self._conditions.violations(hook, hooks, self.copy)
                return violations is not None and self._judged(hook, violations, time.monotonic() - started)
            return not hook.conditions or await self._conditions.hold(hook, hooks, self.copy)
        except NO_ANSWER as error:
            return Result(bare(error))

    def _judged(self, hook: Hook, violations: list[Violation], seconds: float) -> Result:
        """As in Kubernetes, the first violation decides, and `Ignore` forgives each error by itself."""
        counted = [each for each in violations if hook.fails_closed or not each.is_error] or violations[:1]
        answer: Response | NoAnswer = Response(allowed=True)
        if counted and counted[0].is_error:
            answer = ValidationError(f"{counted[0].field} has no value", counted[0].message)
        elif counted:
            answer = Response(
                allowed=False, status=refusal(self.copy.review.request, counted[0].reason, counted[0].message)
            )
        others = tuple(each.message for each in counted[1:])
        return Result(
            answer, seconds=seconds, span=self._context.traced_call(hook)[1], other_violations=others
        )

    async def ask(self, hook: Hook, timeout: float | None = None) -> Result:
        (traceparent, span), started = self._context.traced_call(hook), time.monotonic()
        try:
            self._backends.pool(hook)  # Nothing is encoded for a backend that cannot be called.
            await self.claim.pace()
            body = self.copy.body_as(hook.api_version)
            answer = await self._backends.call(hook, body, self.claim, traceparent, timeout)
            seconds = time.monotonic() - started
            await self.claim.pace()  # Or a backend could hold many calls, and answer them all at once.
            response, patch = admission_answer(hook, self.copy.review.request.uid, answer)
            trim(response)
        except NO_ANSWER as error:
            return Result(bare(error), seconds=time.monotonic() - started, span=span)
        return Result(response, patch if response.allowed else b"", seconds, None, span)
