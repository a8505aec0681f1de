"""The table's policy, filled from a cluster's WebhookRoutePolicies and from the labels of its Namespaces."""

import logging
from typing import NamedTuple

from proxy.kube.watch import Key, Unusable
from proxy.model import names, wire
from proxy.model.objects import Metadata, Namespace
from proxy.model.stored import PolicyStatus, StoredPolicy
from proxy.routing.overrides import compile_stored_policy, unreadable_policy
from proxy.routing.table import RouteTable
from proxy.signals import Signal
from proxy.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

COLLECTION = f"/apis/{names.API_VERSION}/{names.POLICY_PLURAL}"


class Seen(NamedTuple):
    """A stored policy, apart from what it decides."""

    metadata: Metadata
    status: PolicyStatus | None
    problem: str | None  # Why its spec is not in force as it stands.


class PolicyCache:
    def __init__(self, table: RouteTable, metrics: Metrics) -> None:
        self.seen: dict[str, Seen] = {}
        self.changed: Signal[[]] = Signal()  # Some policy may have another status now.
        self._table, self._policy, self._metrics = table, table.policy, metrics

    def apply_policy(self, key: Key, stored: StoredPolicy | Unusable | None) -> None:
        name, override = key[1], None
        before = self.seen.pop(name, None)
        if stored:
            if isinstance(stored, Unusable):
                override, status = unreadable_policy(name, stored.cause), None
            else:
                override = compile_stored_policy(name, wire.decode(wire.anything, stored.spec))
                status = stored.status
            self.seen[name] = Seen(stored.metadata, status, override.problem)
            if override.problem and not (before and before.problem == override.problem):
                log.error("a policy cannot be read", extra={"policy": name, "cause": override.problem})
            last = self._policy.overrides.get(name)
            if override.problem and last and not last.problem:
                override = last
        self._table.follow_policy(self._policy.override(name, override))
        self.changed.fire()

    def apply_namespace(self, key: Key, namespace: Namespace | Unusable | None) -> None:
        if isinstance(namespace, Unusable):  # Its last labels stay.
            return
        name = key[1]
        was_bypassed = self._policy.for_namespace(name).bypassed
        if self._policy.label(name, (namespace.metadata.labels or {}) if namespace else None):
            self._table.follow_policy([name])
        if (bypassed := self._policy.for_namespace(name).bypassed) != was_bypassed:
            log.warning("bypass begun" if bypassed else "bypass ended", extra={"namespace": name})
            self._metrics.show_bypassed(self._policy.bypassed())
        self.changed.fire()
