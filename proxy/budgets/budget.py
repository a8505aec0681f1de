"""One budget for each namespace, which holds everything that it may use of a replica."""

import time

from proxy.budgets.share import RankedShare, Share
from proxy.routing.policy import NamespacePolicy, Policy

# Longer than any review, so that nobody still works on a budget that was not asked for in this time.
IDLE_SECONDS = 60
# Enough processor time for a few dozen of the largest objects at once.
_BURST_SECONDS = 1
# A namespace's 64 routes get their status three times over at once. client-go allows a controller 5 a second.
_WRITES_PER_SECOND, _WRITES_BURST = 5, 200
# A scrape of 64 routes with 64 webhooks each takes about 30 ms.
_SCRAPE_SHARE, _SCRAPE_BURST_SECONDS = 0.02, 0.25


class Budget:
    __slots__ = ("api_writes", "asked_at", "loop", "policy", "scrapes", "workers")

    def __init__(self, policy: NamespacePolicy) -> None:
        self.policy, self.asked_at = policy, 0.0
        self.loop = RankedShare(policy.limits.max_patch_share, _BURST_SECONDS)  # Seconds on the event loop.
        self.workers = RankedShare(policy.limits.max_condition_share, _BURST_SECONDS)  # Seconds of CEL.
        self.api_writes = RankedShare(_WRITES_PER_SECOND, _WRITES_BURST)
        # Seconds on the event loop. They are apart from `loop`, so that a busy namespace keeps its metrics.
        self.scrapes = Share(_SCRAPE_SHARE, _SCRAPE_BURST_SECONDS)

    def follow(self, policy: NamespacePolicy) -> None:
        """Take on its limits. What is in flight goes on and still counts, and so does a debt."""
        self.policy = policy
        self.loop.set_rate(policy.limits.max_patch_share)
        self.workers.set_rate(policy.limits.max_condition_share)

    def is_idle(self, now: float) -> bool:
        """Whether a new budget would be no different."""
        shares = (self.loop.spare, self.workers.spare, self.api_writes.spare, self.scrapes)
        return now - self.asked_at > IDLE_SECONDS and not any(each.used() for each in shares)


class Budgets:
    """A budget lives until it is idle and out of debt, whatever becomes of the namespace's routes."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._budgets: dict[str, Budget] = {}
        self._swept_at = 0.0

    def of(self, namespace: str) -> Budget:
        """Ask again for each piece of work, and do not keep the budget."""
        now, policy = time.monotonic(), self._policy.for_namespace(namespace)
        if now - self._swept_at > IDLE_SECONDS:
            self._budgets = {name: each for name, each in self._budgets.items() if not each.is_idle(now)}
            self._swept_at = now
        if (budget := self._budgets.get(namespace)) is None:
            budget = self._budgets[namespace] = Budget(policy)
        elif budget.policy is not policy:
            budget.follow(policy)
        budget.asked_at = now
        return budget
