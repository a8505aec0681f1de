"""Electing the one replica that writes.

kubernetes_asyncio's own elector leaves the leader's work running when the API server goes away, and never
releases its Lease.
"""

import asyncio
import logging
import math
import secrets
import socket
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, field, to_builtins

from proxy.kube.api import API, APIError
from proxy.kube.backoff import log_failure
from proxy.model.objects import AnnotatedObject, Object
from proxy.signals import Signal

log = logging.getLogger(__name__)

_RELEASE_SECONDS = 2


class _Spec(Struct, rename="camel"):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class _Lease(AnnotatedObject):
    spec: _Spec = field(default_factory=_Spec)


class Election:
    def __init__(self, api: API, namespace: str, name: str, seconds: int) -> None:
        self._api, self._name, self._seconds = api, name, seconds
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        # Another's Lease expires by our own clock, from when we saw it change: clocks need not agree.
        self._seen: tuple[_Spec | None, float] = (None, 0)
        self._leads_until = -math.inf
        self._annotations: dict[str, str] = {}
        self.read_from_other: Signal[[Mapping[str, str]]] = Signal()  # With that holder's annotations.

    def is_leading(self) -> bool:
        """Ask just before a write: a process that was paused runs on for a moment before it steps down."""
        return time.monotonic() < self._leads_until

    def annotate(self, key: str, value: str) -> None:
        """What the Lease says whenever this replica next writes it. An empty value is left out."""
        self._annotations = {k: v for k, v in {**self._annotations, key: value}.items() if v}

    async def run(self, lead: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `lead` whenever this replica holds the Lease."""
        while True:
            while not await self._try_to_hold():
                await asyncio.sleep(min(1, self._seconds / 5))
            log.info("leading", extra={"identity": self._identity})
            async with asyncio.TaskGroup() as group:
                leading = group.create_task(lead())
                await self._keep_holding()
                leading.cancel()
            log.warning("no longer leading: the Lease could not be renewed")

    async def release(self) -> None:
        """Spare the next leader the wait. Call it after `run` has ended."""
        with suppress(APIError, TimeoutError):
            async with asyncio.timeout(_RELEASE_SECONDS):
                lease = await self._read()
                if lease and lease.spec.holder_identity == self._identity:
                    await self._write(lease, _Spec(lease_transitions=lease.spec.lease_transitions))

    async def _keep_holding(self) -> None:
        """Returns well before another replica may take over."""
        while True:
            try:
                async with asyncio.timeout(self._leads_until - time.monotonic()):
                    await asyncio.sleep(self._seconds / 5)
                    while not await self._try_to_hold():
                        if self._seen[0] and self._seen[0].holder_identity != self._identity:
                            return
                        await asyncio.sleep(self._seconds / 15)
            except TimeoutError:
                return

    async def _try_to_hold(self) -> bool:
        started = time.monotonic()
        try:
            lease = await self._read()
            spec = lease.spec if lease else _Spec()
            if spec != self._seen[0]:
                self._seen = (spec, time.monotonic())
            ours = spec.holder_identity == self._identity
            if lease and not ours:
                self.read_from_other.fire(lease.metadata.annotations)
            expiry = self._seen[1] + (spec.lease_duration_seconds or self._seconds)
            if spec.holder_identity and not ours and time.monotonic() < expiry:
                return False
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            transitions = spec.lease_transitions + (0 if ours or lease is None else 1)
            held = _Spec(self._identity, self._seconds, spec.acquire_time if ours else now, now, transitions)
            await self._write(lease, held)
        except Exception as error:
            log_failure("lease", error)
            return False
        self._seen = (held, time.monotonic())
        self._leads_until = started + self._seconds * 2 / 3
        return True

    async def _read(self) -> _Lease | None:
        return await self._api.find(f"{self._leases}/{self._name}", _Lease, timeout=self._timeout)

    async def _write(self, seen: _Lease | None, spec: _Spec) -> None:
        metadata = {"name": self._name, "resourceVersion": seen.metadata.resource_version if seen else ""}
        method, path = ("PUT", f"{self._leases}/{self._name}") if seen else ("POST", self._leases)
        body = {"metadata": {**metadata, "annotations": self._annotations}, "spec": to_builtins(spec)}
        await self._api.send(method, path, body, Object, timeout=self._timeout)

    @property
    def _timeout(self) -> float:
        return max(1, self._seconds / 3)
