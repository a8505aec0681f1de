"""A webhook's CEL, evaluated at the cost of its namespace: its match conditions, and its validations.

The first webhook that has any also gets those of the later ones evaluated, each distinct expression once: on
the event loop where that is provably cheap, and the rest in one trip to a worker.
"""

import asyncio
import time
from collections.abc import Collection, Sequence
from itertools import islice

import msgspec

from proxy.budgets.budget import Budgets, Claim
from proxy.budgets.errors import BusyError
from proxy.budgets.share import Share
from proxy.cel import inline, language
from proxy.cel.jobs import Expression, Failure, Job, Reply, Value
from proxy.cel.workers import Workers
from proxy.dispatch.errors import ConditionError, ConditionLimitError
from proxy.dispatch.working_copy import Evaluation, WorkingCopy
from proxy.model.schema import Problem
from proxy.model.validations import Validations, Violation
from proxy.routing.policy import NamespacePolicy
from proxy.routing.route import Hook, Route
from proxy.routing.table import RouteTable

_COMPILE_SECONDS = 5  # Half of the time that the API server gives the guard.
# What is evaluated ahead may never be needed, and may be sent along with each job until then.
MAX_AHEAD, _MAX_AHEAD_LENGTH = 32, 8192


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
        values = await self._values(hook, hooks, copy)
        outcome = language.outcome_of((name, values.get(text)) for name, text in hook.conditions)
        if outcome and outcome.error is not None:
            cause = f'match condition "{outcome.condition}" has no value'
            if outcome.over_limit:
                raise ConditionLimitError(f"{cause}: {outcome.error}")
            raise ConditionError(cause, outcome.error)
        return outcome is None

    async def violations(
        self, hook: Hook, hooks: Sequence[Hook], copy: WorkingCopy
    ) -> list[Violation] | None:
        """Of a webhook that has validations. None if its conditions are not true."""
        assert hook.validations
        value = (await self._values(hook, hooks, copy))[hook.validations]
        if isinstance(value, Failure):
            raise ConditionLimitError(f"the validations have no result: {value.error}")
        return value if isinstance(value, list) else None

    async def _values(self, hook: Hook, hooks: Sequence[Hook], copy: WorkingCopy) -> dict[Expression, Value]:
        """They hold each of the webhook's expressions, or else one of them that is false."""
        own, evaluation = dict.fromkeys(hook.expressions()), copy.evaluation
        if not (evaluation and evaluation.expressions.issuperset(own)):
            expressions = [*own, *(each for each in _ahead(hook, hooks, copy) if each not in own)]
            evaluation = Evaluation(frozenset(expressions), *inline.evaluate(expressions, copy.review.body))
            copy.evaluation = evaluation
        values = evaluation.values
        if not _missing(own, values):
            return values
        async with copy.claim.on_a_worker() as share:
            if needed := _missing(own, values):  # Trials ask at the same time, and one's job serves the rest.
                unknown = evaluation.expressions.difference(values, own)
                extras = tuple(each for each in _ahead(hook, hooks, copy) if each in unknown)
                job = Job(needed, msgspec.Raw(evaluation.excerpt), extras=extras)
                if any(isinstance(each, Validations) and each.reads_namespace for each in needed + extras):
                    job.namespace = self._namespace_object(hook.route.metadata.namespace)
                reply = await self._submit(job, share, copy.claim.budget.policy)
                values.update(zip(needed, reply.values, strict=False))
                values.update(zip(extras, reply.extras, strict=False))
        return values

    def _namespace_object(self, name: str) -> msgspec.Raw:
        if (known := self._table.namespace_objects.get(name)) is None:
            raise BusyError("this replica has yet to read the Namespace")
        return msgspec.Raw(known)

    async def problems(self, route: Route) -> list[Problem]:
        """The expressions that do not compile. Raises BusyError or LimitError if that cannot be told."""
        if not (expressions := route.expressions()):
            return []
        with Claim(self._budgets.of(route.metadata.namespace), time.monotonic() + _COMPILE_SECONDS) as claim:
            async with claim.on_a_worker() as share:
                reply = await self._submit(Job(tuple(expressions.values())), share, claim.budget.policy)
        return route.problems(each for each in reply.values if isinstance(each, list))

    def _look_for_conditions(self, namespace: str) -> None:
        if any(
            hook.expressions() for route in self._table.routes(namespace).values() for hook in route.hooks
        ):
            self._needed.set()

    async def _submit(self, job: Job, share: Share, policy: NamespacePolicy) -> Reply:
        self._needed.set()
        job.seconds = policy.limits.condition_timeout
        reply = await self._workers.submit(job, share)
        if not reply.finished:
            timeout = f"{job.seconds} s ({policy.how_to_raise('condition_timeout')})"
            raise ConditionLimitError(f"the webhook's expressions need over {timeout} or too much memory")
        return reply


def _missing(own: Collection[Expression], values: dict[Expression, Value]) -> tuple[Expression, ...]:
    return () if False in map(values.get, own) else tuple(each for each in own if each not in values)


def _ahead(hook: Hook, hooks: Sequence[Hook], copy: WorkingCopy) -> dict[Expression, None]:
    """The next webhooks' expressions, in order and each once."""
    start = hooks.index(hook) + 1
    possible = (each for each in hooks[start : start + MAX_AHEAD] if each not in copy.ruled_out)
    later = islice((text for each in possible for text in each.expressions()), MAX_AHEAD)
    return {
        each: None
        for each in later
        if (len(each) if isinstance(each, str) else each.size) <= _MAX_AHEAD_LENGTH
    }
