"""Changing certificates with no failed request: first the API server trusts the new CA, then we use it.

The guard's `caBundle` is the list of record. Each replica keeps its own CA in it, and the leader copies it
to the entries and the CRDs. So it works alike for a renewed Secret, for files that reach replicas at
different times, and for a rollout from one kind to the other.

A CA leaves the bundle once nobody has claimed it for RETIRE_SECONDS. While the bundle holds several, each
replica claims those that it serves under, by changing an annotation on the guard now and then. The others
time that by their own clocks, as with a Lease.
"""

import asyncio
import base64
import hashlib
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import Enum, auto
from typing import Any, NamedTuple

from proxy.certs import tls
from proxy.kube.api import STRATEGIC_MERGE_PATCH
from proxy.kube.queue import WorkQueue
from proxy.kube.watched import Watched
from proxy.model import names
from proxy.model.configuration import Configuration, Definition, ca_of
from proxy.signals import Signal

# A replica that cannot claim has lost the API server, and by default admits nothing 70 s later. With its last
# claim 45 s before that, this leaves a minute to spare.
RETIRE_SECONDS = 180
_CLAIMS_PER_RETIREMENT = 4  # So that one or two may fail.
_CLAIM_PREFIX = f"serving.{names.GROUP}/"
# For every API server to load a changed configuration. A replica that serves nothing yet waits less.
SWITCH_SECONDS, FIRST_SECONDS = 3, 1


_Step = Callable[[], Awaitable[float | None]]


class _Progress(Enum):
    """How far the API servers are with the CA of a certificate that waits to be used."""

    UNCHECKED = auto()  # It was just offered. If they trust its CA already, it is used at once.
    MISSING = auto()  # Some configuration or CRD lacks the CA.
    LOADING = auto()  # All have it, but an API server may have yet to load them.


@dataclass
class _Pending:
    pair: tls.KeyPair
    progress: _Progress = _Progress.UNCHECKED
    usable_at: float = 0  # When LOADING ends.


class _Seen(NamedTuple):
    """The claim on a CA, whether this replica needs it, and when either last changed."""

    claim: str | None
    needed_here: bool
    since: float


class CARotation:
    def __init__(
        self,
        namespace: str,
        guard: Watched[Configuration],
        configurations: Mapping[str, Watched[Configuration]],
        crds: Mapping[str, Watched[Definition]],
        use: Callable[[tls.KeyPair], None],
    ) -> None:
        self.bundle = b""  # What the API server should trust. Empty until this replica has a certificate.
        self.bundle_changed: Signal[[]] = Signal()
        self.offered = asyncio.Event()  # Set once this replica has a certificate.
        self.in_use = asyncio.Event()  # Set once it has one that is trusted.
        self._namespace, self._guard, self._use = namespace, guard, use
        self._configurations, self._crds = [guard, *configurations.values()], list(crds.values())
        self._own_changed: Signal[[]] = Signal()
        self._pending: _Pending | None = None
        self._own: list[bytes] = []  # The CAs of the newest certificate.
        self._serving: list[bytes] = []  # The CAs of the certificate in use.
        self._seen: dict[bytes, _Seen] = {}

    def offer(self, pair: tls.KeyPair, ca: bytes) -> None:
        """Serve with `pair` as soon as the API server trusts `ca`."""
        self._pending = replace(self._pending, pair=pair) if self._pending else _Pending(pair)
        self._own = tls.split(ca)
        self.offered.set()
        self._own_changed.fire()

    async def run(self) -> None:
        """Call it once the configurations and the CRDs have been listed."""
        trusting = [*(each.changed for each in self._configurations), *(each.changed for each in self._crds)]
        steps = WorkQueue[_Step]("CA rotation", lambda step: step(), workers=2)
        await steps.run(
            {
                self._publish: [self._own_changed, self._guard.changed],
                self._switch: [self._own_changed, *trusting],
            }
        )

    async def _publish(self) -> float | None:
        if not self._own:
            return None
        guard = self._guard.value
        configs = list(guard.client_configs()) if guard else []
        annotations = guard.metadata.annotations if guard else {}
        # If the guard was just replaced, what it held is put back.
        known = tls.split(b"".join(map(ca_of, configs)) or self.bundle)
        needed = [*self._serving, *self._own]
        ages = self._ages([*known, *needed], needed, annotations)
        kept = [ca for ca, age in ages.items() if ca in needed or age < RETIRE_SECONDS]
        if (bundle := b"".join(kept)) != self.bundle:
            self.bundle = bundle
            self.bundle_changed.fire()
        claimed = kept if len(kept) > 1 else []
        ours = self._serving if set(kept) != set(self._serving) else []
        interval = RETIRE_SECONDS / _CLAIMS_PER_RETIREMENT
        changes: dict[str, str | None] = dict.fromkeys(
            {key for key in annotations if key.startswith(_CLAIM_PREFIX)} - set(map(_claim_key, claimed))
        )
        changes |= {_claim_key(ca): datetime.now(UTC).isoformat() for ca in ours if ages[ca] >= interval}
        if guard and (changes or any(ca_of(config) != bundle for config in configs)):
            trusting = {"clientConfig": {"caBundle": base64.b64encode(bundle).decode()}}
            webhooks = [{"name": webhook["name"], **trusting} for webhook in guard.webhooks or ()]
            patch = {"metadata": {"annotations": changes}, "webhooks": webhooks}
            await self._guard.patch(guard, patch, STRATEGIC_MERGE_PATCH)
        due = [RETIRE_SECONDS - ages[ca] for ca in kept if ca not in needed]
        return min([*due, *(interval - ages[ca] % interval for ca in ours)], default=None)

    def _ages(self, cas: list[bytes], needed: list[bytes], annotations: dict[str, str]) -> dict[bytes, float]:
        """For each CA, the seconds since its claim changed or this replica stopped needing it."""
        now, before = time.monotonic(), self._seen
        self._seen = {ca: _Seen(annotations.get(_claim_key(ca)), ca in needed, now) for ca in cas}
        self._seen |= {
            ca: seen for ca, seen in before.items() if ca in self._seen and self._seen[ca][:2] == seen[:2]
        }
        return {ca: now - seen.since for ca, seen in self._seen.items()}

    async def _switch(self) -> float | None:
        if (pending := self._pending) is None:
            return None
        bundles = {config.get("caBundle"): config for config in self._client_configs()}.values()
        if not all(set(self._own) <= set(tls.split(ca_of(each))) for each in bundles):
            pending.progress = _Progress.MISSING
            return None
        now = time.monotonic()
        if pending.progress is _Progress.MISSING:
            pending.progress = _Progress.LOADING
            pending.usable_at = now + (SWITCH_SECONDS if self.in_use.is_set() else FIRST_SECONDS)
        if pending.progress is _Progress.LOADING and now < pending.usable_at:
            return pending.usable_at - now
        self._use(pending.pair)
        self._pending = None
        self._serving = self._own
        self.in_use.set()
        self._own_changed.fire()
        return None

    def _client_configs(self) -> Iterator[dict[str, Any]]:
        """Every place where the API server is told how to reach the proxy."""
        for configuration in self._configurations:
            yield from configuration.value.client_configs() if configuration.value else ()
        for crd in self._crds:
            config = (
                crd.value.client_config if crd.value and crd.value.points_at_proxy(self._namespace) else {}
            )
            # A CRD to which another writer has given its own CA is broken already, so do not wait for it.
            if not set(tls.split(self.bundle)).isdisjoint(tls.split(ca_of(config))):
                yield config


def _claim_key(ca: bytes) -> str:
    return _CLAIM_PREFIX + hashlib.sha256(ca).hexdigest()[:32]
