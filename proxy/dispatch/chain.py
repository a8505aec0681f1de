"""The chain of a review's mutators, which are called in order, each with the patches of those before it.

As in the API server there are two rounds. The first calls every mutator that applies. If that changed the
object, the second calls each `IfNeeded` mutator again whose object was changed after its own call.

Under `reinvocation: AfterClusterWebhooks` a namespace has two mutating entries. The API server calls the
first once, and the second again if a later webhook changed the object. It does not say which call is which,
so the second entry runs every `IfNeeded` mutator each time, and never a `Never` one. The first entry keeps
the order: it runs all mutators up to the last `Never` one. It needs no second round, since the second entry
is about to call the `IfNeeded` ones anyway.
"""

from collections.abc import Sequence
from enum import Enum, auto

from proxy.backend.errors import CallError
from proxy.dispatch.backends import LONGEST_CALL_SECONDS
from proxy.dispatch.errors import NO_ANSWER, bare
from proxy.dispatch.judgement import Judgement, Result
from proxy.dispatch.patch import Patches, change_of
from proxy.dispatch.run import Run
from proxy.dispatch.trials import Trials
from proxy.model.admission import Response
from proxy.routing.route import Hook

# Natively three silent `Ignore` mutators of 10 s let a write through. To fit them into the proxy's 30 s, a
# timeout may be cut to this part. Where that is not enough, the request's time runs out.
_LEAST_OF_TIMEOUT = 0.85


class Invocation(Enum):
    """Which of a namespace's entries sent the review."""

    ONLY = auto()
    ONCE = auto()
    REINVOKED = auto()

    def part_of(self, hooks: Sequence[Hook]) -> Sequence[Hook]:
        """Those that it runs, of the webhooks whose rules match."""
        if self is Invocation.ONLY:
            return hooks
        if self is Invocation.REINVOKED:
            return [hook for hook in hooks if hook.reinvoked]
        return hooks[: max((count for count, hook in enumerate(hooks, 1) if not hook.reinvoked), default=0)]


class Chain:
    def __init__(
        self,
        hooks: Sequence[Hook],
        enforced: Sequence[Hook],
        run: Run,
        trials: Trials | None,
        judgement: Judgement,
    ) -> None:
        self._hooks, self._enforced = hooks, enforced
        self._run, self._trials, self._judgement = run, trials, judgement
        self._patches = Patches(run.claim.budget.policy)
        self._seconds_in_failures = 0.0

    async def mutate(self, invocation: Invocation) -> None:
        copy, judgement, received = self._run.copy, self._judgement, self._run.copy.changes
        seen: dict[Hook, int] = {}  # How often the object had changed when each mutator was done with it.
        for hook in self._hooks:
            if hook in copy.ruled_out:
                continue
            if await self._call(hook) and hook.reinvoked:
                seen[hook] = copy.changes
            if judgement.is_settled:
                return
        if copy.changes > received and invocation is not Invocation.ONCE:
            for hook in self._hooks:
                if hook in copy.ruled_out:
                    continue
                if seen.get(hook, copy.changes) < copy.changes:
                    await self._call(hook)
                elif hook.conditions and hook.strict:  # As natively, an error in a condition still counts.
                    await self._applies(hook)
                if judgement.is_settled:
                    return
        judgement.verdict.patch = self._patches.concatenated()

    async def _call(self, hook: Hook) -> bool:
        """Returns whether the mutator applied."""
        if self._trials and hook.enforcement != "Deny":
            return await self._trials.start(hook)
        if not await self._applies(hook):
            return False
        timeout = max(LONGEST_CALL_SECONDS - self._seconds_in_failures, _LEAST_OF_TIMEOUT * hook.timeout)
        result = await self._run.ask(hook, min(hook.timeout, timeout))
        if isinstance(result.answer, CallError):
            self._seconds_in_failures += result.seconds or 0
        elif result.patch and isinstance(result.answer, Response):
            result = await self._apply(hook, result, result.answer)
        await self._judgement.add(hook, self._run.copy.review.request, result)
        return True

    async def _applies(self, hook: Hook) -> bool:
        if isinstance(applies := await self._run.applies(hook, self._enforced), Result):
            await self._judgement.add(hook, self._run.copy.review.request, applies)
        return applies is True

    async def _apply(self, hook: Hook, result: Result, response: Response) -> Result:
        copy, before = self._run.copy, self._run.copy.changes
        try:
            await copy.claim.pace()
            copy.apply(self._patches, result.patch, response.patch_type)
        except NO_ANSWER as error:
            self._judgement.pass_on_remarks(hook, response)
            return result._replace(answer=bare(error))
        if copy.changes > before and self._judgement.findings is not None:
            return result._replace(change=change_of(result.patch))
        return result
