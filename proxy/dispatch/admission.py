"""Admission: from a review to the webhooks that it is for, and back with one verdict.

Validating webhooks are called at the same time, and mutating ones in a chain. All of a review's work is
measured, and is charged to its claim on the namespace's budget.
"""

import asyncio
from collections.abc import Iterable, Sequence

from proxy.budgets import stopwatch
from proxy.budgets.budget import Budgets, Claim
from proxy.budgets.errors import BusyError, LimitError
from proxy.dispatch.backends import Backends
from proxy.dispatch.chain import Chain, Invocation
from proxy.dispatch.conditions import MatchConditions
from proxy.dispatch.context import RequestContext
from proxy.dispatch.errors import NoAnswer, bare
from proxy.dispatch.judgement import Judgement, Result
from proxy.dispatch.recovery import SelfRecovery
from proxy.dispatch.run import Run
from proxy.dispatch.trials import MAX_REPORTED, Trials, claim_for_trials
from proxy.dispatch.verdict import Verdict
from proxy.dispatch.working_copy import WorkingCopy
from proxy.model import findings
from proxy.model.admission import Request, Review
from proxy.routing.matching import wanted_as
from proxy.routing.route import ADMISSION_TYPES, MUTATING, VALIDATING, Hook
from proxy.routing.table import RouteTable
from proxy.routing.writers import is_controller
from proxy.telemetry.calls import Observer

# Which webhooks an invocation reports to a scan, by the value of `Hook.reinvoked`.
_HEARD = {Invocation.ONLY: (False, True), Invocation.ONCE: (False,), Invocation.REINVOKED: (True,)}


class Admission:
    def __init__(
        self,
        table: RouteTable,
        budgets: Budgets,
        backends: Backends,
        conditions: MatchConditions,
        recovery: SelfRecovery,
        observe: Observer,
    ) -> None:
        self._table, self._budgets, self._backends = table, budgets, backends
        self._conditions, self._recovery, self._observe = conditions, recovery, observe

    async def review(
        self,
        type_: str,
        review: Review,
        context: RequestContext,
        invocation: Invocation = Invocation.ONLY,
        turned_away: NoAnswer | None = None,
    ) -> Verdict:
        """`turned_away` says why the review's objects were not taken in, if they were not."""
        request = review.request
        hooks = invocation.part_of(self._table.matching(type_, request))
        is_scan = bool(request.dry_run) and findings.is_scan(request)
        if not (hooks or is_scan):
            return Verdict()
        with Claim(self._budgets.of(request.namespace), context.deadline) as claim:
            judgement = Judgement(self._backends, self._recovery, self._observe, claim, context, is_scan)
            run = Run(self._table, self._backends, self._conditions, WorkingCopy(review, claim), context)

            async def work() -> None:
                claim.for_controller = is_controller(request, self._table.policy.excluded_namespaces)
                if error := turned_away or _no_room(claim, review):
                    await _turn_away(hooks, request, error, judgement)
                elif is_scan:
                    await self._scan(type_, invocation, run, judgement)
                else:
                    await _dispatch(hooks, invocation, run, judgement)

            await stopwatch.measure(work(), claim.charge)
        return judgement.verdict

    async def _scan(self, type_: str, invocation: Invocation, run: Run, judgement: Judgement) -> None:
        """A dry run of `webhook-proxy scan`, which is told in warnings what each webhook said.

        It is denied whenever any other write would be: anyone can ask for a scan, and an aggregated API
        server is free to ignore that it is a dry run. After a denial the API server sends no further review,
        so the webhooks of the later reviews are asked here.
        """
        request, verdict, heard = run.copy.review.request, judgement.verdict, [(type_, invocation)]
        later = [(MUTATING, Invocation.REINVOKED)] if invocation is Invocation.ONCE else []
        later += [(VALIDATING, Invocation.ONLY)] if type_ == MUTATING else []
        while True:
            type_, invocation = heard[-1]
            await _dispatch(
                invocation.part_of(self._table.matching(type_, request)), invocation, run, judgement
            )
            if verdict.allowed or verdict.is_throttled or not later:
                break
            heard.append(later.pop(0))
        if verdict.is_throttled:
            verdict.forget_refusals()  # The scan must try again, to hear the rest.
        else:
            verdict.warn_only(self._scan_warnings(request, heard, judgement.findings or []))

    def _scan_warnings(
        self, request: Request, heard: Iterable[tuple[str, Invocation]], found: Iterable[findings.Finding]
    ) -> list[str]:
        table, form = self._table, request.resource
        exclusions = table.policy.for_namespace(request.namespace).exclusions
        expected = {
            (type_, hook.reinvoked, wanted)
            for type_ in ADMISSION_TYPES
            if not exclusions.covers_request(type_, request)
            for hook in table.in_force(request.namespace, type_)
            if (wanted := wanted_as(hook, request, table.discovery))
        }
        reviews = [
            findings.review_name(type_, form.group, form.version, reinvoked)
            for type_, invocation in heard
            for reinvoked in _HEARD[invocation]
            if (type_, reinvoked, form) in expected
        ]
        return findings.encode(found, reviews, len(expected))


def _no_room(claim: Claim, review: Review) -> NoAnswer | None:
    try:
        claim.hold_review(len(review.body))
    except (BusyError, LimitError) as error:
        return bare(error)
    return None


async def _turn_away(hooks: Sequence[Hook], request: Request, error: NoAnswer, judgement: Judgement) -> None:
    """End the webhooks with `error`, without a call. One enforced webhook is enough to settle the write."""
    enforced = [hook for hook in hooks if hook.enforcement == "Deny"]
    for hook in enforced[:1] or hooks[:MAX_REPORTED]:
        await judgement.add(hook, request, Result(error))


async def _dispatch(hooks: Sequence[Hook], invocation: Invocation, run: Run, judgement: Judgement) -> None:
    if not (on_trial := [hook for hook in hooks if hook.enforcement != "Deny"]):
        await _call(hooks, invocation, run, None, judgement)
        return
    with claim_for_trials(run.claim, on_trial) as claim:
        async with asyncio.TaskGroup() as group:
            trials = Trials(on_trial, run, claim, group)
            await _call(hooks, invocation, run, trials, judgement)
            await trials.finish(judgement)


async def _call(
    hooks: Sequence[Hook], invocation: Invocation, run: Run, trials: Trials | None, judgement: Judgement
) -> None:
    enforced = [hook for hook in hooks if hook.enforcement == "Deny"] if trials else hooks
    if hooks and hooks[0].type == MUTATING:
        await Chain(hooks, enforced, run, trials, judgement).mutate(invocation)
        return
    if trials:
        for hook in trials.hooks:
            if hook not in run.copy.ruled_out:
                await trials.start(hook)
    await _validate(enforced, run, judgement)


async def _validate(hooks: Sequence[Hook], run: Run, judgement: Judgement) -> None:
    request, claim, wanted = run.copy.review.request, run.claim, []
    for hook in hooks:
        if hook in run.copy.ruled_out:
            continue
        if isinstance(applies := await run.applies(hook, hooks), Result):
            await judgement.add(hook, request, applies)
            # As natively, none is called after a condition's error or a validation's denial.
            if judgement.is_settled:
                return
        elif applies:
            wanted.append(hook)
    if len(wanted) == 1:  # The usual case, which needs no task.
        await judgement.add(wanted[0], request, await run.ask(wanted[0]))
        return
    calls = []
    async with asyncio.TaskGroup() as group:
        for hook in wanted:
            await claim.pace(waits_for_debt=False)
            calls.append(group.create_task(stopwatch.measure(run.ask(hook), claim.charge)))
    for hook, call in zip(wanted, calls, strict=True):
        await claim.pace(waits_for_debt=False)
        await judgement.add(hook, request, call.result())
