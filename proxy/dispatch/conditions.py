"""A webhook's match conditions, evaluated at the cost of its namespace.

The first webhook that has conditions also gets those of the later ones evaluated, each distinct expression
once: on the event loop where that is provably cheap, and the rest in one trip to a worker.
"""

import asyncio
import time
from collections.abc import Sequence
from itertools import islice

import msgspec

from proxy.budgets.budget import Budgets, Claim
from proxy.cel import inline, language
from proxy.cel.jobs import Failure, Job, Reply
from proxy.cel.workers import Workers
from proxy.dispatch.errors import ConditionError, ConditionLimitError
from proxy.dispatch.working_copy import Evaluation, WorkingCopy
from proxy.model.schema import Problem
from proxy.routing.route import Hook, Route
from proxy.routing.table import RouteTable

_COMPILE_SECONDS = 5  # Half of the time that the API server gives the guard.
# What is evaluated ahead may never be needed, and may be sent along with each job until then.
MAX_AHEAD, _MAX_AHEAD_LENGTH = 32, 4096


class MatchConditions:
    def __init__(self, table: RouteTable, budgets: Budgets, workers: Workers) -> None:
        self._table, self._budgets, self._workers = table, budgets, workers
        self._needed = asyncio.Event()

    async def run(self) -> None:
        """Starts the remaining workers once some route has a condition."""
        with self._table.listening(self._look_for_conditions):
            await self._needed.wait()
        await self._workers.run()

    async def hold(self, hook: Hook, hooks: Sequence[Hook], copy: WorkingCopy) -> bool:
        """Whether the conditions of one of a review's `hooks` are true. It raises if nobody can tell."""
        own, evaluation = dict.fromkeys(text for _, text in hook.conditions), copy.evaluation
        if not (evaluation and evaluation.expressions.issuperset(own)):
            expressions = [*own, *(each for each in _ahead(hook, hooks) if each not in own)]
            evaluation = Evaluation(frozenset(expressions), *inline.evaluate(expressions, copy.review.body))
            copy.evaluation = evaluation
        values = evaluation.values
        needed = tuple(each for each in own if each not in values)
        if needed and False not in map(values.get, own):
            unknown = evaluation.expressions.difference(values, own)
            extras = tuple(each for each in _ahead(hook, hooks) if each in unknown)
            reply = await self._submit(
                Job(needed, msgspec.Raw(evaluation.excerpt), extras=extras), copy.claim
            )
            values.update(zip(needed, reply.values, strict=False))
            values.update(zip(extras, reply.extras, strict=False))
        outcome = language.outcome_of((name, values.get(text)) for name, text in hook.conditions)
        if outcome and outcome.error is not None:
            cause = f'match condition "{outcome.condition}" has no value'
            if outcome.over_limit:
                raise ConditionLimitError(f"{cause}: {outcome.error}")
            raise ConditionError(cause, outcome.error)
        return outcome is None

    async def problems(self, route: Route) -> list[Problem]:
        """The expressions that do not compile. Raises BusyError or LimitError if that cannot be told."""
        if not (expressions := route.expressions()):
            return []
        with Claim(self._budgets.of(route.metadata.namespace), time.monotonic() + _COMPILE_SECONDS) as claim:
            reply = await self._submit(Job(tuple(expressions.values())), claim)
        values = zip(expressions, reply.values, strict=True)
        return [Problem(field, value.error) for field, value in values if isinstance(value, Failure)]

    def _look_for_conditions(self, namespace: str) -> None:
        if any(hook.conditions for route in self._table.routes(namespace).values() for hook in route.hooks):
            self._needed.set()

    async def _submit(self, job: Job, claim: Claim) -> Reply:
        self._needed.set()
        policy = claim.budget.policy
        job.seconds = policy.limits.condition_timeout
        async with claim.on_a_worker() as share:
            reply = await self._workers.submit(job, share)
        if not reply.finished:
            timeout = f"{job.seconds} s ({policy.how_to_raise('condition_timeout')})"
            raise ConditionLimitError(f"the match conditions need over {timeout} or too much memory")
        return reply


def _ahead(hook: Hook, hooks: Sequence[Hook]) -> dict[str, None]:
    """The next webhooks' expressions, in order and each once."""
    start = hooks.index(hook) + 1
    later = (text for each in hooks[start : start + MAX_AHEAD] for _, text in each.conditions)
    return {text: None for text in islice(later, MAX_AHEAD) if len(text) <= _MAX_AHEAD_LENGTH}
