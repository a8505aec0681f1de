"""Reading each route's `caFrom`. A tenant grants `get` on one object, which allows no watch, so we poll."""

import asyncio
import time
import zlib

from proxy.budgets.budget import Budget, Budgets
from proxy.kube.api import API, APIError
from proxy.kube.queue import WorkQueue
from proxy.model import names
from proxy.model.objects import ConfigMap, Secret
from proxy.routing.route import CASource, Fault
from proxy.routing.store import RouteStore, Trust, TrustKey
from proxy.telemetry.calls import Call
from proxy.trust.bundles import trust_in
from proxy.trust.overlap import succeeding

POLL_SECONDS = 60
# While an object cannot be used, its tenant is probably mending it and waiting.
RETRY_SECONDS = (1, 1, 1, 1, 2, 2, 2, 2, 4, 4, 4, 4, 8)
# With thousands of objects, the intervals stretch to keep polling under this rate.
READS_PER_SECOND = 20
ATTEMPT_SECONDS = 5
_READERS = 16

_Key = tuple[str, CASource]


class CAFrom:
    def __init__(self, api: API, store: RouteStore, budgets: Budgets, proxy_namespace: str) -> None:
        self.attempted = asyncio.Event()  # Set once each `caFrom` of the first list has had one attempt.
        self._api, self._store, self._budgets, self._proxy_namespace = api, store, budgets, proxy_namespace
        self._queue = WorkQueue("caFrom", self._reconcile, _READERS, budget_of=self._budget_of)
        self._unattempted: set[_Key] = set()
        self._polled: set[_Key] = set()
        self._failures: dict[_Key, int] = {}  # How many reads in a row have failed.

    async def run(self) -> None:
        store = self._store
        self._unattempted = {(name, each) for name in store.tenants for each in self._sources(name)}
        self._note_attempt(None)
        with store.listening(self._read_new), store.rereads.asked.listening(self._read_again):
            await self._queue.run()

    def observe(self, call: Call) -> None:
        """While calls fail and their CA cannot be used, it is read at the shortest interval."""
        namespace, source = call.hook.route.metadata.namespace, call.hook.route.target.ca
        if call.cause and isinstance(source, CASource) and (namespace, source) in self._failures:
            self._queue.add_after((namespace, source), RETRY_SECONDS[0])

    def _budget_of(self, key: _Key) -> Budget | None:
        """One namespace's debt must not keep the replica from becoming ready."""
        return None if key in self._unattempted else self._budgets.of(key[0])

    def _sources(self, namespace: str) -> set[CASource]:
        named = (route.target.ca for route in self._store.routes(namespace).values())
        return {ca for ca in named if isinstance(ca, CASource)}

    def _read_new(self, namespace: str) -> None:
        for source in self._sources(namespace):
            if source not in self._store.tenants[namespace].trust:
                self._queue.add((namespace, source))

    def _read_again(self, key: TrustKey) -> None:
        namespace, source = key
        if isinstance(source, CASource):
            self._queue.add((namespace, source))

    async def _reconcile(self, key: _Key) -> float | None:
        namespace, source = key
        try:
            with self._store.rereads.answering(key):
                if source not in self._sources(namespace):
                    self._polled.discard(key)
                    self._failures.pop(key, None)
                    return None
                trust = await self._read(namespace, source)
                self._store.store_trust(*key, succeeding(self._store.stored_trust(*key), trust))
                return self._next_read(key, failed=trust.fault is not None)
        finally:
            self._note_attempt(key)

    async def _read(self, namespace: str, source: CASource) -> Trust:
        path = f"/api/v1/namespaces/{namespace}/{source.kind.lower()}s/{source.name}"
        type_ = Secret if source.kind == "Secret" else ConfigMap
        try:
            holder: Secret | ConfigMap = await self._api.get(path, type_, timeout=ATTEMPT_SECONDS)
        except APIError as error:
            stored = self._store.stored_trust(namespace, source)
            if error.code == 404:
                return trust_in(None, namespace, source)
            if error.code == 403:
                return Trust(fault=self._forbidden(namespace, source))
            if stored.ca:  # The API server's bad moment says nothing about the object.
                return stored
            return Trust(fault=Fault("CANotRead", f"cannot read {source.kind} {source.name}: {error}"))
        return trust_in(holder.contents(), namespace, source)

    def _forbidden(self, namespace: str, source: CASource) -> Fault:
        role = f"{names.PROXY}-{source.kind.lower()}-{source.name}"[:253]
        return Fault(
            "CAForbidden",
            f"the proxy may not read {source.kind} {namespace}/{source.name}; grant it with a Role: "
            f"kubectl -n {namespace} create role {role} --verb=get --resource={source.kind.lower()}s "
            f"--resource-name={source.name} && kubectl -n {namespace} create rolebinding {role} "
            f"--role={role} --serviceaccount={self._proxy_namespace}:{names.PROXY}",
        )

    def _next_read(self, key: _Key, failed: bool) -> float:
        self._polled.add(key)
        failures = self._failures.pop(key, 0)
        if failed:
            self._failures[key] = failures + 1
            retry = RETRY_SECONDS[min(failures, len(RETRY_SECONDS) - 1)]
            interval = max(retry, len(self._failures) // READS_PER_SECOND)
        else:
            interval = max(POLL_SECONDS, len(self._polled) // READS_PER_SECOND)
        # By the wall clock, so that all replicas read an object together, and objects are spread out.
        phase = zlib.crc32(repr(key).encode()) / 1000
        return interval - (time.time() + phase + 0.05) % interval + 0.05

    def _note_attempt(self, key: _Key | None) -> None:
        self._unattempted -= {key}
        if not self._unattempted:
            self.attempted.set()
