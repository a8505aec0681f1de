"""What each namespace's Secret `webhook-proxy-backend` makes a replica trust: `Tenant.issued`.

A Secret that is whole says which CAs are trusted, so taking one out of `ca.crt` revokes it. One that is
damaged, deleted or replaced says nothing about the backends that are running, so their CAs stay trusted, and
the leader puts them into the next Secret.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import NamedTuple

from cachetools import TTLCache

from proxy.kube.api import API, APIError
from proxy.kube.backoff import Backoff
from proxy.kube.lists import Collection, Page
from proxy.kube.queue import WorkQueue
from proxy.kube.watch import Key, Unusable, Watch
from proxy.model import names
from proxy.routing.route import ISSUED, Fault, Route
from proxy.routing.table import RouteTable, Trust
from proxy.signals import Signal
from proxy.trust import backend_secret, faults
from proxy.trust.backend_secret import BackendSecret, CAs, Contents

log = logging.getLogger(__name__)

# A route or a consent that was removed by mistake is back within a day, while its backend may run on.
REMEMBER_SECONDS = 24 * 3600
# One Secret that the API server cannot decrypt fails the list. Other routes wait no longer than this for it.
FIRST_LIST_SECONDS = 30
# How often a replica that lacks its rights asks again. Each refusal is a line in the cluster's audit log.
RIGHTS_SECONDS = 10
# A certificate error asks for a read at once, but no more often than this.
REREAD_SECONDS = 1


def secret_path(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/secrets/{names.BACKEND_SECRET}"


class Known(NamedTuple):
    """The CAs that a namespace's backends may be using."""

    cas: CAs = ()
    since: str = ""  # When the Secret that last named them was created.


class IssuedTrust:
    def __init__(
        self, api: API, table: RouteTable, proxy_namespace: str, watch_seconds: int, enabled: bool
    ) -> None:
        self.complete = asyncio.Event()  # Set once the table has the trust of the routes of the first list.
        self.available = asyncio.Event()  # Set once the Secrets are listed.
        self.changed: Signal[[str]] = Signal()  # With a namespace whose Secret, or need for one, changed.
        self.issued: dict[str, Contents] = {}
        self._foreign: set[str] = set()
        self._known: dict[str, Known] = {}
        self._unused: TTLCache[str, Known] = TTLCache(10_000, REMEMBER_SECONDS, time.monotonic)
        self._failures: dict[str, Fault] = {}
        self._rereads: TTLCache[str, asyncio.Task[None]] = TTLCache(10_000, REREAD_SECONDS, time.monotonic)
        self._api, self._table, self._proxy_namespace = api, table, proxy_namespace
        self._unavailable = None if enabled else faults.DISABLED
        self._queue = WorkQueue("issued trust", self._reconcile)
        own_secrets = f"/api/v1/namespaces/{proxy_namespace}/secrets"
        collection = Collection("/api/v1/secrets", names.BACKEND_SECRET, version_path=own_secrets)
        self._watch = Watch(api, collection, BackendSecret, self._apply, watch_seconds)

    async def run(self) -> None:
        with self._table.listening_to_backends(self._follow):
            # Finding these among all Secrets can be slow, so only a replica that needs one waits for it.
            if not any(map(self.hosts, self._table.tenants)):
                self.complete.set()
            async with asyncio.TaskGroup() as group:
                group.create_task(self._queue.run())
                if self._unavailable:
                    await self._publish_all()
                    return
                patience = group.create_task(self._start_without_the_list())
                await self._wait_for_rights()
                group.create_task(self._watch.run())
                await self._watch.listed.wait()
                patience.cancel()
                self._unavailable = None
                self.available.set()
                await self._publish_all()

    def namespaces(self) -> set[str]:
        """Those that have an issued Secret, or need one."""
        return {*self.issued, *filter(self.hosts, self._table.tenants)}

    def hosts(self, namespace: str) -> set[str]:
        """The Services there that routes name with `issueCertificate`, whether they are in force or not."""
        routes = self._table.routes_to(namespace)
        return {route.target.hostname for route in routes if route.target.ca is ISSUED}

    def known(self, namespace: str) -> Known:
        return self._known.get(namespace) or self._unused.get(namespace) or Known()

    def obstacle(self, namespace: str) -> Fault | None:
        """Why the proxy does not write the namespace's Secret, if it does not."""
        if namespace == self._proxy_namespace:
            return faults.OWN_NAMESPACE
        if (tenant := self._table.tenants.get(namespace)) and tenant.terminating:
            return faults.terminating(namespace)
        if namespace in self._foreign:
            return faults.foreign(namespace)
        return self._unavailable

    def failure(self, namespace: str) -> Fault | None:
        return self._failures.get(namespace)

    def report(self, namespace: str, failure: Fault | None) -> None:
        """For the leader: why it could not write a Secret, or None once that no longer matters."""
        if self._failures.pop(namespace, None) or failure:
            self._queue.add(namespace)
        if failure:
            self._failures[namespace] = failure

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """A leader's reports end with its term."""
        try:
            yield
        finally:
            for namespace in list(self._failures):
                self.report(namespace, None)

    async def fetch(self, namespace: str) -> BackendSecret | None:
        return await self._api.find(secret_path(namespace), BackendSecret)

    async def reread(self, route: Route) -> None:
        """After a certificate error. A backend can have its new certificate before the watch tells of it."""
        namespace = route.target.namespace
        if not self.obstacle(namespace):
            if (reading := self._rereads.get(namespace)) is None:
                reading = self._rereads[namespace] = asyncio.create_task(self._add_newest_ca(namespace))
            await asyncio.shield(reading)

    async def _add_newest_ca(self, namespace: str) -> None:
        """It only adds, because nothing says whether this read or the watch is further ahead."""
        with suppress(APIError):
            secret = await self.fetch(namespace)
            if secret and secret.is_issued:
                self._add(secret, backend_secret.read(secret, datetime.now(UTC)).cas[:1])
                self._publish(namespace)

    async def _wait_for_rights(self) -> None:
        """After an upgrade of the image alone, the rights are missing. All other routes must work on."""
        collection = self._watch.collection._replace(metadata_only=True)
        from_the_cache = collection.options("List", {"resourceVersion": "0", "limit": "1"})
        backoff = Backoff(f"first read of {collection}")
        while True:
            try:
                await self._api.get(collection.path, Page, **from_the_cache)
                return
            except APIError as error:
                if error.code == 403 and self._unavailable != faults.FORBIDDEN:
                    log.warning("no backend certificate can be issued", extra={"cause": str(error)})
                    self._unavailable = faults.FORBIDDEN
                    await self._publish_all()
                await asyncio.sleep(RIGHTS_SECONDS if error.code == 403 else backoff.after(error))

    async def _start_without_the_list(self) -> None:
        await asyncio.sleep(FIRST_LIST_SECONDS)
        self._unavailable = self._unavailable or faults.UNREAD
        await self._publish_all()

    def _apply(self, key: Key, secret: BackendSecret | Unusable | None) -> None:
        namespace = key[0]
        self.issued.pop(namespace, None)
        self._foreign.discard(namespace)
        if isinstance(secret, BackendSecret) and secret.is_issued:
            cas, leaf = self.issued[namespace] = backend_secret.read(secret, datetime.now(UTC))
            if leaf:
                self._known.pop(namespace, None)
            self._add(secret, cas)
        elif secret:
            self._foreign.add(namespace)
        self._publish(namespace)
        self.changed.fire(namespace)

    def _add(self, secret: BackendSecret, cas: CAs) -> None:
        namespace, created = secret.metadata.namespace, secret.metadata.creation_timestamp or ""
        earlier = self._known.get(namespace, Known()).cas
        self._known[namespace] = Known(backend_secret.merged(cas, earlier), created)

    def _follow(self, namespace: str) -> None:
        self._queue.add(namespace)
        self.changed.fire(namespace)

    async def _reconcile(self, namespace: str) -> None:
        self._publish(namespace)

    async def _publish_all(self) -> None:
        for namespace in self.namespaces():
            self._publish(namespace)
            await asyncio.sleep(0)
        self.complete.set()

    def _publish(self, namespace: str) -> None:
        trust = None
        if self.hosts(namespace):
            trust = Trust(b"".join(self._known.get(namespace, Known()).cas) or None, self._fault(namespace))
        elif namespace not in self.issued and namespace in self._known:
            self._unused[namespace] = self._known.pop(namespace)
        tenant = self._table.tenants.get(namespace)
        if tenant and tenant.issued != trust:
            with self._table.editing(namespace):
                tenant.issued = trust

    def _fault(self, namespace: str) -> Fault | None:
        if fault := self.obstacle(namespace) or self._failures.get(namespace):
            return fault
        return None if self.issued.get(namespace, Contents()).leaf else faults.pending(namespace)
