"""What each namespace's Secret `webhook-proxy-backend` makes a replica trust.

A Secret that is whole says which CAs are trusted, so taking one out of `ca.crt` revokes it. One that is
damaged, deleted or replaced says nothing about the backends that are running, so their CAs stay trusted, and
the leader puts them into the next Secret.
"""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from proxy.budgets.budget import Budgets
from proxy.certs import tls
from proxy.kube.api import API, APIError
from proxy.kube.backoff import Backoff
from proxy.kube.lists import Collection, Page
from proxy.kube.queue import WorkQueue
from proxy.kube.watch import Key, Unusable, Watch
from proxy.model import names
from proxy.routing.route import ISSUED, PENDING, Fault
from proxy.routing.store import Trust, TrustKey
from proxy.routing.table import RouteTable
from proxy.trust import backend_secret
from proxy.trust.backend_secret import BackendSecret, CAs, Contents
from proxy.trust.overlap import retired

log = logging.getLogger(__name__)

# One Secret that the API server cannot decrypt fails the list. Other routes wait no longer than this for it.
FIRST_LIST_SECONDS = 30
# How often a replica that lacks its rights asks again. Each refusal is a line in the cluster's audit log.
RIGHTS_SECONDS = 10
_READERS = 8

_INSTEAD = "or use caFrom or caBundle instead of spec.backend.issueCertificate"
_DISABLED = Fault(
    "IssuingDisabled",
    f"the proxy runs with --no-backend-certificates; ask the administrator to turn issuing on, {_INSTEAD}",
)
_OWN_NAMESPACE = Fault(
    "IssuingDisabled",
    "no certificate is issued in the proxy's own namespace, where it would bear the proxy's name; "
    f"move the Service, {_INSTEAD}",
)
_FORBIDDEN = Fault(
    "IssuingForbidden",
    f"the proxy has no rights on Secrets named {names.BACKEND_SECRET}; ask the administrator to apply the "
    f"RBAC of the proxy's release, {_INSTEAD}",
)
_UNREAD = Fault(
    "CANotRead",
    f"the proxy cannot list the Secrets named {names.BACKEND_SECRET}; tell the administrator, "
    "who finds the cause in its log",
)


def secret_name(namespace: str) -> str:
    return f"Secret {namespace}/{names.BACKEND_SECRET}"


def secret_path(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/secrets/{names.BACKEND_SECRET}"


class IssuedTrust:
    def __init__(
        self,
        api: API,
        table: RouteTable,
        budgets: Budgets,
        proxy_namespace: str,
        watch_seconds: int,
        enabled: bool,
    ) -> None:
        self.complete = asyncio.Event()  # Set once the table has the trust of the routes of the first list.
        self.available = asyncio.Event()  # Set once the Secrets are listed.
        self.issued: dict[str, Contents] = {}
        self._foreign: set[str] = set()
        self._fingerprints: dict[str, int] = {}  # Of each issued Secret, as it was last read.
        self._failures: dict[str, Fault] = {}
        self._api, self._table, self._proxy_namespace = api, table, proxy_namespace
        self._unavailable = None if enabled else _DISABLED
        self._queue = WorkQueue("issued trust", self._reconcile)
        self._rereads = WorkQueue("issued CA", self._reread, _READERS, budget_of=budgets.of)
        own_secrets = f"/api/v1/namespaces/{proxy_namespace}/secrets"
        collection = Collection("/api/v1/secrets", names.BACKEND_SECRET, version_path=own_secrets)
        self._watch = Watch(
            api, collection, BackendSecret, self._apply, watch_seconds, budget_of=budgets.of, may_delay=True
        )

    async def run(self) -> None:
        table = self._table
        with table.trust_changed.listening(self._queue.add), table.rereads.asked.listening(self._ask):
            # Finding these among all Secrets can be slow, so only a replica that needs one waits for it.
            if not any(map(self._is_needed, table.tenants)):
                self.complete.set()
            async with asyncio.TaskGroup() as group:
                group.create_task(self._queue.run())
                group.create_task(self._rereads.run())
                if self._unavailable:
                    await self._publish_all()
                    return
                timeout = group.create_task(self._start_without_the_list())
                await self._wait_for_rights()
                group.create_task(self._watch.run())
                await self._watch.listed.wait()
                timeout.cancel()
                self._unavailable = None
                self.available.set()
                await self._publish_all()

    def namespaces(self) -> set[str]:
        """Those that have an issued Secret, or need one."""
        return {*self.issued, *filter(self._is_needed, self._table.tenants)}

    def hosts(self, namespace: str) -> set[str]:
        """The Services there that routes name with `issueCertificate`, whether they are in force or not."""
        return {route.target.hostname for route in self._table.routes_issued_for(namespace)}

    def _is_needed(self, namespace: str) -> bool:
        return any(self._table.routes_issued_for(namespace))

    def obstacle(self, namespace: str) -> Fault | None:
        """Why the proxy does not write the namespace's Secret, if it does not."""
        if namespace == self._proxy_namespace:
            return _OWN_NAMESPACE
        if (tenant := self._table.tenants.get(namespace)) and tenant.terminating:
            message = f"namespace {namespace} is being deleted, so no certificate is issued there"
            return Fault("Terminating", message)
        if namespace in self._foreign:
            cause = f"{secret_name(namespace)} was not made by the proxy, which neither changes nor trusts it"
            return Fault("SecretConflict", f"{cause}; delete it, {_INSTEAD}")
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
        """The failures that a leader reports are dropped when its term ends."""
        try:
            yield
        finally:
            for namespace in list(self._failures):
                self.report(namespace, None)

    async def fetch(self, namespace: str) -> BackendSecret | None:
        return await self._api.find(secret_path(namespace), BackendSecret)

    def read_again(self, secret: BackendSecret) -> None:
        """For a Secret that is as the watch reported it, but may have been judged by a wrong clock."""
        namespace = secret.metadata.namespace
        if self._fingerprints.get(namespace) == secret.fingerprint():
            del self._fingerprints[namespace]
            self._apply((namespace, names.BACKEND_SECRET), secret)

    def _ask(self, key: TrustKey) -> None:
        if key[1] is ISSUED:
            self._rereads.add(key[0])

    async def _reread(self, namespace: str) -> None:
        """It only adds a CA, because nothing says whether this read or the watch is further ahead."""
        with self._table.rereads.answering((namespace, ISSUED)), suppress(APIError):
            secret = None if self.obstacle(namespace) else await self.fetch(namespace)
            if secret and secret.is_issued:
                self._fingerprints.pop(namespace, None)  # The watch has the last word.
                self._publish(namespace, self._adding(secret, secret.cas()[:1]))

    async def _wait_for_rights(self) -> None:
        """After an upgrade of the image alone, the rights are missing. Other routes must still work."""
        collection = self._watch.collection._replace(metadata_only=True)
        from_the_cache = collection.options("List", {"resourceVersion": "0", "limit": "1"})
        backoff = Backoff(f"first read of {collection}")
        while True:
            try:
                await self._api.get(collection.path, Page, **from_the_cache)
                return
            except APIError as error:
                if error.code == 403 and self._unavailable != _FORBIDDEN:
                    log.warning("no backend certificate can be issued", extra={"cause": str(error)})
                    self._unavailable = _FORBIDDEN
                    await self._publish_all()
                await asyncio.sleep(RIGHTS_SECONDS if error.code == 403 else backoff.after(error))

    async def _start_without_the_list(self) -> None:
        await asyncio.sleep(FIRST_LIST_SECONDS)
        self._unavailable = self._unavailable or _UNREAD
        await self._publish_all()

    def _apply(self, key: Key, secret: BackendSecret | Unusable | None) -> None:
        namespace, trust = key[0], None
        if isinstance(secret, BackendSecret) and secret.is_issued:
            if self._fingerprints.get(namespace) == secret.fingerprint():  # Such as the edit of a label.
                return
            cas, leaf, *_ = self.issued[namespace] = backend_secret.read(secret, datetime.now(UTC))
            self._fingerprints[namespace] = secret.fingerprint()
            trust = _trust_in(secret, cas) if leaf else self._adding(secret, cas)
        else:
            self.issued.pop(namespace, None)
            self._fingerprints.pop(namespace, None)
        if secret and namespace not in self.issued and (isinstance(secret, Unusable) or not secret.is_copy):
            self._foreign.add(namespace)
        else:
            self._foreign.discard(namespace)
        self._publish(namespace, trust)
        self._table.trust_changed.fire(namespace)  # For the leader, even if the CAs are the same.

    def _adding(self, secret: BackendSecret, cas: CAs) -> Trust:
        stored = self._table.stored_trust(secret.metadata.namespace, ISSUED)
        return _trust_in(secret, backend_secret.merged(cas, tls.split(stored.ca or b""))) if cas else stored

    async def _reconcile(self, namespace: str) -> None:
        self._publish(namespace)

    async def _publish_all(self) -> None:
        for namespace in self.namespaces():
            self._publish(namespace)
            await asyncio.sleep(0)
        self.complete.set()

    def _publish(self, namespace: str, trust: Trust | None = None) -> None:
        """Without `trust`, the CAs stay as they are."""
        trust = trust or self._table.stored_trust(namespace, ISSUED)
        if namespace in self.issued or self._is_needed(namespace):
            trust = trust._replace(fault=self._fault(namespace))
        else:
            trust = retired(trust)
        self._table.store_trust(namespace, ISSUED, trust)

    def _fault(self, namespace: str) -> Fault | None:
        if fault := self.obstacle(namespace) or self._failures.get(namespace):
            return fault
        is_whole = self.issued.get(namespace, Contents()).leaf
        return None if is_whole else Fault(PENDING, f"{secret_name(namespace)} is yet to be issued")


def _trust_in(secret: BackendSecret, cas: CAs) -> Trust:
    return Trust(b"".join(cas), created=secret.metadata.creation_timestamp or "")
