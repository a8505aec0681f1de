"""One review through its webhooks: validating ones at the same time, mutating ones in order."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

from proxy.backend.breaker import BreakerOpenError
from proxy.backend.errors import CallError
from proxy.dispatch.answers import admission_answer
from proxy.dispatch.backends import Backends, RequestContext
from proxy.dispatch.budgets import Reservation, TrialReservation
from proxy.dispatch.chain import Entry
from proxy.dispatch.conditions import MatchConditions
from proxy.dispatch.errors import (
    ConditionError,
    ConditionLimitError,
    LimitError,
    OutOfTimeError,
    PatchError,
    bare,
)
from proxy.dispatch.judgement import Judgement, Result
from proxy.dispatch.patch import Chain, change_of
from proxy.dispatch.schedule import Schedule
from proxy.dispatch.trials import TrialCall, Trials, TryOut
from proxy.dispatch.verdict import Verdict, trim
from proxy.dispatch.working_copy import Copies
from proxy.model import wire
from proxy.model.admission import Response, Review
from proxy.routing.matching import matches_selector
from proxy.routing.route import Hook
from proxy.routing.table import RouteTable
from proxy.telemetry.calls import Observer

# A step is matching, calling or judging one webhook. This many take about a millisecond, after which a review
# pays for them and lets others run. An ordinary review has fewer in all.
STEPS_PER_TURN, _SECONDS_PER_TURN = 32, 0.001
# An entry's timeout leaves the proxy this much for its own work.
_OWN_SECONDS = 0.5
# A trial's call ends this long before the review must, which leaves time to try out the largest patch.
_TRIAL_PATCH_SECONDS = 0.25


class Dispatcher(Protocol):
    """What all reviews share."""

    table: RouteTable
    backends: Backends
    conditions: MatchConditions
    observe: Observer


class Run:
    __slots__ = ("_admission", "_context", "_copies", "_in_calls", "_reservation", "_steps", "judgement")

    def __init__(
        self, admission: Dispatcher, review: Review, context: RequestContext, reservation: Reservation
    ) -> None:
        self._admission, self._context, self._reservation = admission, context, reservation
        self._copies = Copies(review, reservation)
        self.judgement = Judgement(admission.table, admission.backends, admission.observe)
        self._steps = 0
        self._in_calls = 0.0  # Seconds that earlier mutators took.

    def begin(self) -> CallError | None:
        """Why there is no room for the review, if there is none."""
        try:
            self._reservation.keep_review(len(self._copies.review.body))
        except CallError as error:
            return bare(error)
        return None

    async def fail(self, hooks: Sequence[Hook], error: CallError) -> Verdict:
        for hook in hooks:
            await self._step()
            self._judge(hook, Result(error))
            if self.judgement.is_settled:
                break
        return self.judgement.verdict

    async def validate(self, hooks: Sequence[Hook]) -> Verdict:
        verdict, wanted = self.judgement.verdict, []
        for hook in hooks:
            if not (hook.selector or hook.conditions) or await self._should_call(hook, hooks):
                wanted.append(hook)
            elif self.judgement.is_settled:  # As natively, a condition's error means that none is called.
                return verdict
        if len(wanted) == 1:  # The usual case, which needs no task.
            self._judge(wanted[0], await self._ask(wanted[0], self._context))
            return verdict
        calls = []
        async with asyncio.TaskGroup() as group:
            for hook in wanted:
                await self._step()
                calls.append(group.create_task(self._ask(hook, self._context)))
        for hook, call in zip(wanted, calls, strict=True):
            await self._step()
            self._judge(hook, call.result())
        return verdict

    async def mutate(self, hooks: Sequence[Hook], entry: Entry) -> Verdict:
        for hook in hooks:
            if hook.enforcement != "Deny":
                break
        else:  # The usual case, which needs no task.
            return await self._run_chain(hooks, entry, None)
        with TrialReservation(self._reservation.budget) as reservation:
            async with asyncio.TaskGroup() as group:
                trials = Trials(group, partial(self._beside, reservation))
                verdict = await self._run_chain(hooks, entry, trials)
            for hook, call in trials.calls:  # Last, so that their remarks displace none of the others'.
                await self._step()
                if result := call.result():
                    self._judge(hook, result)
        return verdict

    def _beside(self, reservation: Reservation) -> TryOut:
        """For trials of the object as it stands now. Raises CallError if there is no room for that."""
        review = self._copies.review
        reservation.keep(len(review.body) if self._copies.is_patched else 0)
        run = Run(self._admission, review, self._context._replace(reserved=_TRIAL_PATCH_SECONDS), reservation)
        run.judgement, run._in_calls = self.judgement, self._in_calls
        return run._try_out

    async def _try_out(self, hook: Hook, first: TrialCall | None) -> Result | None:
        """None if the webhook is not called. `first` is its earlier call, if this is a reinvocation."""
        if (first and not await first) or not await self._should_call(hook, [hook]):
            return None
        result = await self._ask(hook, self._context)
        if not (result.patch and isinstance(result.answer, Response) and result.answer.allowed):
            return result
        try:
            change = await self._copies.try_out(result.patch, result.answer.patch_type)
        except CallError as error:
            return result._replace(answer=bare(error), patch=b"")
        return result._replace(patch=b"", change=change)

    async def _run_chain(self, hooks: Sequence[Hook], entry: Entry, trials: Trials | None) -> Verdict:
        verdict, received, deadline = self.judgement.verdict, self._copies.review, self._context.deadline
        chain = Chain(self._reservation.budget.policy)
        reinvokes = entry is not Entry.ONCE
        schedule = Schedule(hooks, deadline - time.monotonic(), reinvokes)
        changes = 0
        seen: dict[Hook, int] = {}  # For `IfNeeded` webhooks, `changes` after their first call.
        for first_round in (True, False):
            for hook in hooks:
                await self._step()
                has_turn = first_round or hook.reinvoked
                reserved = schedule.reserve_after(hook, deadline - time.monotonic()) if has_turn else 0
                if not (first_round or seen.get(hook, changes) < changes):
                    if hook.conditions and hook.strict:  # As natively, an error still counts.
                        await self._should_call(hook, hooks)
                elif trials and hook.enforcement != "Deny":
                    trials.start(hook, changes)
                    if hook.reinvoked:
                        seen[hook] = changes
                elif await self._should_call(hook, hooks):
                    changes += await self._mutate_with(hook, chain, reserved)
                    if hook.reinvoked:
                        seen[hook] = changes
                if self.judgement.is_settled:
                    return verdict
            if self._copies.review is received or not reinvokes:
                break
        verdict.patch = chain.concatenated()
        return verdict

    async def _mutate_with(self, hook: Hook, chain: Chain, reserved: float) -> bool:
        """Whether the webhook changed the object."""
        context = self._context._replace(reserved=reserved) if reserved else self._context
        result, before = await self._ask(hook, context), self._copies.review
        self._in_calls += result.seconds or 0
        if isinstance(result.answer, BreakerOpenError):  # Or each hung mutator would hold another caller.
            self._context = self._context._replace(may_probe=False)
        if result.patch and isinstance(result.answer, Response) and result.answer.allowed:
            try:
                await self._copies.apply(chain, result.patch, result.answer.patch_type)
            except CallError as error:
                self.judgement.pass_on_remarks(hook, result.answer)
                self._judge(hook, result._replace(answer=error))
                return False
        has_changed = self._copies.review is not before
        if has_changed and self.judgement.findings is not None:
            with self._reservation.budget.response_cpu.charging():
                result = result._replace(change=change_of(result.patch))
        self._judge(hook, result)
        return has_changed

    async def _should_call(self, hook: Hook, hooks: Sequence[Hook]) -> bool:
        try:
            if hook.selector:
                await self._step()
                await self._copies.read_labels()
                if not matches_selector(hook, self._copies.review):
                    return False
            if not hook.conditions:
                return True
            await self._step()
            conditions = self._admission.conditions
            return await conditions.hold(hook, hooks, self._copies, self._context, self._reservation)
        except CallError as error:
            self._judge(hook, Result(self._blamed(error, time.monotonic())))
        except wire.MalformedError as error:
            self._judge(hook, Result(PatchError(str(error))))
        return False

    async def _ask(self, hook: Hook, context: RequestContext) -> Result:
        context, span = context.traced_call(hook) if context.span else (context, None)
        backends, review, started = self._admission.backends, self._copies.review, time.monotonic()
        try:
            body = review.body
            if hook.api_version != review.api_version and not backends.fault(hook):
                body = await self._copies.body_as(hook.api_version)
            answer = await backends.call(hook, body, context, self._reservation, is_kept=True)
            answered = time.monotonic()
            try:
                response, patch = admission_answer(hook, review.request.uid, answer)
                trim(response)
            finally:
                self._reservation.budget.response_cpu.charge(time.monotonic() - answered)
        except CallError as error:
            return Result(self._blamed(bare(error), started), seconds=time.monotonic() - started, span=span)
        return Result(response, patch, answered - started, None, span)

    def _blamed(self, error: CallError, began: float) -> CallError:
        """Time that ran out is a limit of the proxy if its own work, up to `began`, took most of it."""
        own = began - self._context.arrived - self._in_calls
        if not isinstance(error, OutOfTimeError) or own <= max(_OWN_SECONDS, time.monotonic() - began):
            return error
        if isinstance(error, ConditionError):
            return ConditionLimitError(error.cause)
        return LimitError("the proxy's own work on the review used up the request's time")

    def _judge(self, hook: Hook, result: Result) -> None:
        if self._context.span and result.seconds is None:  # It failed before it could be called.
            result = result._replace(span=self._context.span.begin_call(hook))
        self.judgement.add(hook, self._copies.review, result)

    async def _step(self) -> None:
        self._steps += 1
        if not self._steps % STEPS_PER_TURN:
            with suppress(TimeoutError):  # With no answer in time, an `Ignore` entry would admit the write.
                async with asyncio.timeout(self._context.deadline - time.monotonic()):
                    await self._reservation.budget.turn_to_work(_SECONDS_PER_TURN)
