"""Webhooks on trial, with `enforcement: Warn` or `Audit`.

Such a webhook runs beside the enforced ones, none of which waits for it. A mutator gets the object as it
stands at its place in the chain, and its patch is applied to nothing. All of a review's trials share one
claim, which gives way to enforced webhooks.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from proxy.budgets import stopwatch
from proxy.budgets.budget import Claim
from proxy.budgets.errors import BusyError
from proxy.dispatch.backends import LONGEST_CALL_SECONDS
from proxy.dispatch.errors import NO_ANSWER, PatchError, bare
from proxy.dispatch.judgement import Judgement, Result
from proxy.dispatch.run import Run
from proxy.model.admission import SMALL_REVIEW_BYTES, Response
from proxy.routing.route import Hook

# A review can reach thousands. When there is no room for any of them, only this many are reported.
MAX_REPORTED = 16

_Trial = asyncio.Task[Result | None]  # None if the webhook did not apply.


def claim_for_trials(enforced: Claim, hooks: Sequence[Hook]) -> Claim:
    """A writer's own short deadline covers its whole write, so trials then take only a third of it."""
    now, deadline = time.monotonic(), enforced.deadline
    if deadline - now < min(max(hook.timeout for hook in hooks), LONGEST_CALL_SECONDS):
        deadline = now + (deadline - now) / 3
    return Claim(enforced.budget, deadline, on_trial=True)


class Trials:
    """The trials of one review, which are `hooks`. `enforced` is the run of its other webhooks."""

    def __init__(self, hooks: Sequence[Hook], enforced: Run, claim: Claim, group: asyncio.TaskGroup) -> None:
        self.hooks, self._enforced, self._claim, self._group = hooks, enforced, claim, group
        self._runs: dict[int, Run] = {}  # By the number of changes. Trials of the same object share one.
        self._first: dict[Hook, _Trial] = {}
        self._started: list[tuple[Hook, _Trial]] = []

    async def start(self, hook: Hook) -> bool:
        """Returns whether the webhook may apply."""
        await self._enforced.claim.pace(waits_for_debt=False)
        if len(self._started) >= MAX_REPORTED and self._claim.loop.delay():
            return True
        copy, size = self._enforced.copy, 0
        if hook.selector and len(copy.review.body) <= SMALL_REVIEW_BYTES:  # Testing costs less than a task.
            with suppress(PatchError):  # The trial will report it.
                if not self._enforced.selects(hook):
                    return False
        if copy.changes not in self._runs:
            self._runs[copy.changes] = self._enforced.beside(self._claim)
            size = len(copy.review.body) if copy.changes else 0  # The chain lets go of it at its next patch.
        work = self._try_out(hook, self._runs[copy.changes], size, self._first.get(hook))
        trial = self._group.create_task(stopwatch.measure(work, self._claim.charge))
        self._first.setdefault(hook, trial)
        self._started.append((hook, trial))
        return True

    async def finish(self, judgement: Judgement) -> None:
        """Call it after the enforced webhooks, so that no remark of theirs is displaced."""
        if judgement.verdict.is_throttled:
            self._claim.evict("the write was throttled")
        self._claim.take_over(self._enforced.claim)  # From now on the review is kept for the trials alone.
        for hook, trial in self._started:
            if result := await trial:
                await self._claim.pace(waits_for_debt=False)
                await judgement.add(hook, self._enforced.copy.review.request, result)

    async def _try_out(self, hook: Hook, run: Run, size: int, first: _Trial | None) -> Result | None:
        """`size` is memory to hold first. In a reinvocation, `first` is the webhook's earlier trial."""
        try:
            run.claim.hold(size)
        except BusyError as error:
            return Result(bare(error))
        if first and not await first:
            return None
        if (applies := await run.applies(hook, self.hooks)) is not True:
            return applies or None
        result = await run.ask(hook)
        if not (result.patch and isinstance(result.answer, Response)):
            return result
        try:
            await run.claim.pace()
            return result._replace(patch=b"", change=run.copy.try_out(result.patch, result.answer.patch_type))
        except NO_ANSWER as error:
            return result._replace(answer=bare(error), patch=b"")
