"""Writing each policy's status."""

from proxy.controllers.status.controller import write_status
from proxy.kube.api import API
from proxy.kube.queue import WorkQueue
from proxy.model import names
from proxy.model.stored import Condition, PolicyStatus
from proxy.routing.policy import Policy
from proxy.sources.policies import COLLECTION, PolicyCache


class PolicyStatusController:
    def __init__(self, api: API, policy: Policy, cache: PolicyCache) -> None:
        self._api, self._policy, self._cache = api, policy, cache

    async def run(self) -> None:
        # A burst of new namespaces costs each policy one write a second.
        queue = WorkQueue("policy status", self._reconcile, per_second=1)
        await queue.run({names.POLICY_PLURAL: [self._cache.changed]})

    async def _reconcile(self, _: str) -> None:
        if not self._cache.seen:
            return
        selections = self._policy.selections()
        for name in list(self._cache.seen):
            seen = self._cache.seen.get(name)
            if seen and (wanted := self._status(name, selections[name])) != seen.status:
                await write_status(self._api, f"{COLLECTION}/{name}", seen.metadata.uid, wanted)

    def _status(self, name: str, selected: int) -> PolicyStatus:
        metadata, before, problem = self._cache.seen[name]
        accepted = Condition("Accepted", "True", "Accepted", "the policy is in force", metadata.generation)
        if problem:
            meanwhile = (
                "what can be read of it only narrows"
                if self._policy.overrides[name].problem
                else "its last readable version stays in force"
            )
            message = f"{problem[:1024]}; correct that. Until then, {meanwhile}"
            accepted = Condition("Accepted", "False", "InvalidSpec", message, metadata.generation)
        earlier = before.conditions if before else ()
        return PolicyStatus(metadata.generation, selected, (accepted.following(earlier),))
