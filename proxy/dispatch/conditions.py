"""A webhook's match conditions, evaluated at the cost of its namespace.

The first webhook that has conditions also gets those of the later ones evaluated, each distinct expression
once: on the event loop where that is provably cheap, and the rest in one trip to a worker.
"""

import asyncio
import time
from collections.abc import Sequence
from itertools import islice

import msgspec

from proxy.backend.errors import CallError
from proxy.budgets.wait import Wait
from proxy.cel import inline, language
from proxy.cel.jobs import Failure, Job, Limit, Report, Verdict
from proxy.cel.workers import Workers
from proxy.dispatch.backends import Backends, RequestContext
from proxy.dispatch.budgets import Reservation
from proxy.dispatch.errors import ConditionError, ConditionLimitError, ConditionTimeError
from proxy.dispatch.token_bucket import TokenBucket
from proxy.dispatch.working_copy import Copies, Evaluation
from proxy.model.schema import Problem
from proxy.routing.route import Hook, Route
from proxy.routing.table import RouteTable

_COMPILE_SECONDS = 5  # Half of the time that the API server gives the guard.
# What is evaluated ahead may never be needed, and may be sent along with each job until then.
MAX_AHEAD, _MAX_AHEAD_LENGTH = 32, 4096


class MatchConditions:
    def __init__(self, table: RouteTable, backends: Backends, workers: Workers) -> None:
        self._table, self._backends, self._workers = table, backends, workers
        self._needed = asyncio.Event()

    async def run(self) -> None:
        """No process starts until some route has a condition."""
        with self._table.listening(self._look_for_conditions):
            await self._needed.wait()
        await self._workers.run()

    async def hold(
        self,
        hook: Hook,
        hooks: Sequence[Hook],
        copies: Copies,
        context: RequestContext,
        reservation: Reservation,
    ) -> bool:
        """Whether the conditions of one of a review's `hooks` are true. Raises ConditionError if unknown."""
        own, evaluation = dict.fromkeys(text for _, text in hook.conditions), copies.evaluation
        if not (evaluation and evaluation.expressions.issuperset(own)):
            expressions = [*own, *(each for each in _ahead(hook, hooks) if each not in own)]
            evaluation = copies.evaluation = _begin(expressions, copies, reservation.budget.response_cpu)
        values = evaluation.values
        needed = tuple(each for each in own if each not in values)
        if needed and False not in map(values.get, own):
            reservation.begin_conditions()
            unknown = evaluation.expressions.difference(values, own)
            extras = tuple(each for each in _ahead(hook, hooks) if each in unknown)
            job = Job(needed, msgspec.Raw(evaluation.excerpt), extras=extras)
            report = await self._submit(job, reservation, context.deadline)
            values.update(zip(needed, report.values, strict=False))
            values.update(zip(extras, report.extras, strict=False))
        outcome = language.outcome_of((name, values.get(text)) for name, text in hook.conditions)
        if outcome and outcome.error is not None:
            kind = ConditionLimitError if outcome.over_limit else ConditionError
            raise kind(f'match condition "{outcome.condition}" has no value', outcome.error)
        return outcome is None

    async def problems(self, route: Route) -> list[Problem] | None:
        """The expressions that do not compile, or None if that cannot be told just now."""
        if not (expressions := route.expressions()):
            return []
        job, budget = Job(tuple(expressions.values())), self._backends.budget(route.metadata.namespace)
        try:
            with Reservation(budget) as reservation:
                report = await self._submit(job, reservation, time.monotonic() + _COMPILE_SECONDS)
        except ConditionError:
            return None
        values = zip(expressions, report.values, strict=True)
        return [Problem(field, value.error) for field, value in values if isinstance(value, Failure)]

    def _look_for_conditions(self, namespace: str) -> None:
        if any(hook.conditions for route in self._table.routes(namespace).values() for hook in route.hooks):
            self._needed.set()

    async def _submit(self, job: Job, reservation: Reservation, deadline: float) -> Report:
        self._needed.set()
        budget = reservation.budget
        job.seconds = budget.limits.condition_timeout
        try:
            with Wait(reservation.waits):
                report = await self._workers.submit(job, budget.condition_cpu, deadline)
        except TimeoutError:
            raise ConditionTimeError(
                "the match conditions were not evaluated in the request's time"
            ) from None
        except CallError as error:
            raise ConditionLimitError(error.cause) from None
        if report is Limit.SHARE:
            what = "the namespace's match conditions take too much work"
            raise ConditionLimitError(budget.over("max_condition_share", what))
        if report is Limit.TIMEOUT:
            timeout = budget.over("condition_timeout", f"{job.seconds} s")
            raise ConditionLimitError(f"the match conditions need over {timeout} or too much memory")
        return report


def _begin(expressions: list[str], copies: Copies, cpu: TokenBucket) -> Evaluation:
    """A namespace whose work on the event loop has been more than ordinary leaves it all to the workers."""
    values: dict[str, Verdict] = {}
    excerpt = copies.review.body
    if cpu.is_full():
        started = time.thread_time()
        values, excerpt = inline.evaluate(expressions, excerpt)
        # One object can meet thousands of webhooks, so only its first evaluation is ordinary.
        (cpu.spend if copies.evaluation else cpu.charge)(time.thread_time() - started)
    return Evaluation(frozenset(expressions), values, excerpt)


def _ahead(hook: Hook, hooks: Sequence[Hook]) -> dict[str, None]:
    """The next webhooks' expressions, in order and each once."""
    start = hooks.index(hook) + 1
    later = (text for each in hooks[start : start + MAX_AHEAD] for _, text in each.conditions)
    return {text: None for text in islice(later, MAX_AHEAD) if len(text) <= _MAX_AHEAD_LENGTH}
