"""Reading each route's `caFrom`. A tenant grants `get` on one object, which allows no watch, so we poll."""

import asyncio
import math
import time
import zlib
from dataclasses import dataclass

from cachetools import TTLCache

from proxy.backend.errors import UntrustedError
from proxy.dispatch.token_bucket import TokenBucket
from proxy.kube.api import API, APIError
from proxy.kube.queue import WorkQueue
from proxy.model import names
from proxy.model.objects import ConfigMap, Secret
from proxy.routing.route import PENDING, CASource, Fault, Route
from proxy.routing.table import RouteTable, Trust
from proxy.telemetry.calls import Call
from proxy.trust.bundles import trust_in
from proxy.trust.overlap import succeeding

POLL_SECONDS = 60
# While an object cannot be used, its tenant is probably mending it and waiting.
RETRY_SECONDS = (1, 1, 1, 1, 2, 2, 2, 2, 4, 4, 4, 4, 8)
# A failed call asks for a read at once, but no more often than this.
MIN_SECONDS = 1
# With thousands of objects, the intervals stretch to keep polling under this rate.
READS_PER_SECOND = 20
ATTEMPT_SECONDS = 5
_READERS = 16
# Parsing a large bundle holds every review up for tens of milliseconds. An ordinary CA is under `free`.
_CPU = {"rate": 0.1, "burst": 0.1, "free": 0.005}

_Key = tuple[str, CASource]


@dataclass(slots=True)
class _Reads:
    """What is remembered of one source between two reads."""

    last: float = 0
    failures: int = 0  # In a row.
    parsed: tuple[str, Trust] | None = None  # A resourceVersion, and what it amounted to.
    suspected: float = -math.inf  # When a call last gave a reason to read it.
    awaited: asyncio.Event | None = None  # While calls wait for a read. It is set when that ends.


class CAFromController:
    def __init__(self, api: API, table: RouteTable, proxy_namespace: str) -> None:
        self.attempted = asyncio.Event()  # Set once each `caFrom` of the first list has had one attempt.
        self._api, self._table, self._proxy_namespace = api, table, proxy_namespace
        self._queue = WorkQueue("caFrom", self._reconcile, _READERS)
        self._sources: dict[str, dict[CASource, _Reads]] = {}
        self._unattempted: set[_Key] = set()
        self._failing: set[_Key] = set()
        self._count = 0
        self._cpu: TTLCache[str, TokenBucket] = TTLCache(10_000, POLL_SECONDS)

    async def run(self) -> None:
        with self._table.listening(self._follow):
            self._unattempted = {(name, each) for name, known in self._sources.items() for each in known}
            self._note_attempt(None)
            await self._queue.run()

    def observe(self, call: Call) -> None:
        """A failed call may mean that the backend's CA was just rotated, or mended."""
        route = call.hook.route
        if call.cause is None or not isinstance(source := route.target.ca, CASource):
            return
        namespace = route.metadata.namespace
        reads = self._sources.get(namespace, {}).get(source)
        if reads and (call.cause.reason == UntrustedError.reason or self._table.trust(route).fault):
            reads.suspected = time.monotonic()
            self._queue.add_after((namespace, source), reads.last + MIN_SECONDS - time.monotonic())

    async def reread(self, route: Route) -> None:
        """Only the first of a run of certificate errors waits for a read, with those that come during it."""
        namespace, source = route.metadata.namespace, route.target.ca
        if (
            not isinstance(source, CASource)
            or (reads := self._sources.get(namespace, {}).get(source)) is None
        ):
            return
        if time.monotonic() > reads.suspected + MIN_SECONDS and not reads.awaited:
            reads.suspected, reads.awaited = time.monotonic(), asyncio.Event()
            self._queue.add((namespace, source))
        if reads.awaited:
            await reads.awaited.wait()

    def _follow(self, namespace: str) -> None:
        named = (route.target.ca for route in self._table.routes(namespace).values())
        wanted = {ca for ca in named if isinstance(ca, CASource)}
        known = self._sources.pop(namespace, {})
        self._count += len(wanted) - len(known)
        for source in known.keys() - wanted:
            del known[source]
            self._failing.discard((namespace, source))
            if tenant := self._table.tenants.get(namespace):
                tenant.trust.pop(source, None)
        for source in wanted - known.keys():
            known[source] = _Reads()
            self._queue.add((namespace, source))
        if known:
            self._sources[namespace] = known

    async def _reconcile(self, key: _Key) -> float | None:
        namespace, source = key
        reads = self._sources.get(namespace, {}).get(source)
        try:
            if reads is None:
                return None
            reads.last = time.monotonic()
            trust = await self._read(namespace, source, reads)
            if self._sources.get(namespace, {}).get(source) is not reads:  # No route names it any more.
                return None
            stored = self._stored(namespace, source)
            if (trust := succeeding(stored, trust)) != stored:
                with self._table.editing(namespace) as tenant:
                    tenant.trust[source] = trust
            return self._next_read(key, reads, failed=trust.fault is not None)
        finally:
            self._note_attempt(key)
            if reads and reads.awaited:
                reads.awaited.set()
                reads.awaited = None

    async def _read(self, namespace: str, source: CASource, reads: _Reads) -> Trust:
        path = f"/api/v1/namespaces/{namespace}/{source.kind.lower()}s/{source.name}"
        type_ = Secret if source.kind == "Secret" else ConfigMap
        stored = self._stored(namespace, source)
        known = stored.ca if stored else None
        try:
            holder: Secret | ConfigMap = await self._api.get(path, type_, timeout=ATTEMPT_SECONDS)
        except APIError as error:
            if error.code == 404:
                return trust_in(None, namespace, source, known)
            if error.code == 403:
                return Trust(known, self._forbidden(namespace, source))
            if stored and known:  # The API server's bad moment is no news about the object.
                return stored
            return Trust(None, Fault("CANotRead", f"cannot read {source.kind} {source.name}: {error}"))
        version = holder.metadata.resource_version
        if reads.parsed is None or reads.parsed[0] != version:
            cpu = self._cpu[namespace] = self._cpu.get(namespace) or TokenBucket(**_CPU)
            if cpu.is_spent() and self.attempted.is_set():
                return Trust(known, Fault(PENDING, f"{source.kind} {source.name} is waiting to be read"))
            with cpu.charging():
                reads.parsed = (version, trust_in(holder.contents(), namespace, source, known))
        return reads.parsed[1]

    def _forbidden(self, namespace: str, source: CASource) -> Fault:
        role = f"{names.PROXY}-{source.kind.lower()}-{source.name}"[:253]
        return Fault(
            "CAForbidden",
            f"the proxy may not read {source.kind} {namespace}/{source.name}; grant it with a Role: "
            f"kubectl -n {namespace} create role {role} --verb=get --resource={source.kind.lower()}s "
            f"--resource-name={source.name} && kubectl -n {namespace} create rolebinding {role} "
            f"--role={role} --serviceaccount={self._proxy_namespace}:{names.PROXY}",
        )

    def _next_read(self, key: _Key, reads: _Reads, failed: bool) -> float:
        if failed:
            self._failing.add(key)
            retry = RETRY_SECONDS[min(reads.failures, len(RETRY_SECONDS) - 1)]
            interval = max(retry, len(self._failing) // READS_PER_SECOND)
        else:
            self._failing.discard(key)
            interval = max(POLL_SECONDS, self._count // READS_PER_SECOND)
        reads.failures = reads.failures + 1 if failed else 0
        # By the wall clock, so that all replicas read an object together, and objects are spread out.
        phase = zlib.crc32(repr(key).encode()) / 1000
        return interval - (time.time() + phase + 0.05) % interval + 0.05

    def _stored(self, namespace: str, source: CASource) -> Trust | None:
        return self._table.tenants[namespace].trust.get(source)

    def _note_attempt(self, key: _Key | None) -> None:
        self._unattempted -= {key}
        if not self._unattempted:
            self.attempted.set()
