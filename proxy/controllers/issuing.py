"""Issuing, renewing and deleting each namespace's Secret `webhook-proxy-backend`. Only the leader does.

The watch says when to look. Every write starts from a fresh read, and is refused if the Secret has changed
since, so a view that is behind can neither drop a CA nor touch a Secret that somebody else made.
"""

import logging
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from proxy.budgets.budget import Budgets
from proxy.certs import tls
from proxy.kube.api import API, MERGE_PATCH, APIError
from proxy.kube.lists import Collection, pages
from proxy.kube.queue import WorkQueue
from proxy.model import names, wire
from proxy.model.objects import Object
from proxy.routing.route import ISSUED, Fault
from proxy.routing.table import RouteTable
from proxy.trust import backend_secret
from proxy.trust.backend_secret import Additions, BackendSecret, CAs, Contents
from proxy.trust.issued import IssuedTrust, secret_name, secret_path

log = logging.getLogger(__name__)

# A route that is replaced by deleting and creating it keeps its Secret.
GRACE_SECONDS = 5
# A restore creates Secrets long before routes, and the backends that it starts meanwhile need theirs.
RESTORE_GRACE = timedelta(hours=1)
# A Secret that was created this much later than its certificate was issued has been restored.
_WRITE_DELAY = timedelta(seconds=10)
# What one write takes from the namespace's budget of API writes. Whatever undoes each write, such as another
# controller, then gets a dozen at once and one every three seconds.
WRITE_COST = 15
# The watch tells of a write sooner than this, unless it is broken.
_RECHECK_SECONDS = 15
# A failed renewal harms nothing for months. This close to expiry, it makes the routes not Ready.
URGENT = timedelta(days=90)
# Timers do not follow a clock that is corrected, or a machine that is suspended.
_CHECK_SECONDS = 60
_WRITERS = 8
_APPLY = "application/apply-patch+yaml"
# A cluster's webhook may quote the Secret that it refuses, in base64 or as PEM, whose lines are this long.
_KEY_MATERIAL = re.compile(r"[A-Za-z0-9+/=]{64,}")


class IssuingController:
    def __init__(
        self,
        api: API,
        table: RouteTable,
        budgets: Budgets,
        secrets: IssuedTrust,
        is_current: Callable[[], bool],
        additions: Additions,
    ) -> None:
        """`is_current` says whether the table can be relied on to hold every route."""
        self._api, self._table, self._secrets, self._is_current = api, table, secrets, is_current
        self._budgets, self._additions = budgets, additions
        self._queue = WorkQueue("backend certificates", self._reconcile, _WRITERS, budget_of=budgets.of)
        self._unused_since: dict[str, float] = {}

    async def run(self) -> None:
        await self._secrets.available.wait()
        with self._secrets.reporting(), self._table.trust_changed.listening(self._queue.add):
            self._queue.add(*self._secrets.namespaces())
            await self._queue.run()

    async def _reconcile(self, namespace: str) -> float | None:
        hosts, stored = self._secrets.hosts(namespace), self._secrets.issued.get(namespace)
        if hosts or not stored:
            self._unused_since.pop(namespace, None)
        is_writable, now = not self._secrets.obstacle(namespace), datetime.now(UTC)
        if (
            is_writable
            and hosts
            and (not stored or stored.is_due(hosts, now) or not stored.has(self._additions))
        ):
            return await self._renew(namespace, hosts, stored or Contents())
        self._secrets.report(namespace, None)
        if not (is_writable and stored):
            return None
        if hosts and stored.leaf:
            renewal = stored.leaf.expiry - backend_secret.RENEW_BEFORE
            return min(_CHECK_SECONDS, (renewal - now).total_seconds())
        if _awaits_restored_route(stored, now):
            return _CHECK_SECONDS
        return await self._retire(namespace)

    async def _renew(self, namespace: str, hosts: set[str], stored: Contents) -> float:
        writes = self._budgets.of(namespace).api_writes
        if delay := writes.delay():
            if self._table.stored_trust(namespace, ISSUED).ca:  # Otherwise this is the first Secret.
                self._fail(namespace, stored, self._secrets.failure(namespace) or _contested(namespace))
            return delay
        writes.charge(WRITE_COST)
        try:
            await self._write(namespace, hosts)
        except APIError as error:
            cause = _KEY_MATERIAL.sub("[redacted]", str(error))
            if error.code != 409:
                message = f"cannot write {secret_name(namespace)}: {cause}"
                self._fail(namespace, stored, Fault("IssuingFailed", message))
            raise APIError(error.code, cause, error.headers) from None
        return _RECHECK_SECONDS

    def _fail(self, namespace: str, stored: Contents, fault: Fault) -> None:
        if stored.leaf is None or stored.leaf.expiry - datetime.now(UTC) < URGENT:
            self._secrets.report(namespace, fault)

    async def _write(self, namespace: str, hosts: set[str]) -> None:
        secret, now = await self._secrets.fetch(namespace), datetime.now(UTC)
        if secret and not (secret.is_issued or secret.is_copy):
            return
        contents = backend_secret.read(secret, now) if secret and secret.is_issued else Contents()
        manifest = {"metadata": backend_secret.metadata_of(namespace, self._additions, secret)}
        if is_due := contents.is_due(hosts, now):
            earlier = contents.cas
            if contents.leaf is None:
                earlier = backend_secret.merged(earlier, await self._remembered(namespace))
            since = secret.metadata.created if secret else None
            manifest = backend_secret.issue(namespace, hosts, earlier, now, since) | manifest
        elif secret and contents.has(self._additions):
            self._secrets.read_again(secret)
            return
        # RBAC can limit a creation to one name only if it is an apply. Without `force`, that conflicts with
        # any Secret that has appeared meanwhile, on its type or its certificate.
        content_type = MERGE_PATCH if secret else _APPLY
        await self._api.send(
            "PATCH",
            secret_path(namespace),
            manifest,
            Object,
            content_type=content_type,
            query={"fieldManager": names.PROXY},
        )
        if is_due:
            log.info("issued a backend certificate", extra={"namespace": namespace})

    async def _remembered(self, namespace: str) -> CAs:
        """The CAs of a Secret that is gone or damaged, unless its whole namespace has gone since."""
        trust = self._table.stored_trust(namespace, ISSUED)
        if cas := (*tls.split(trust.ca or b""), *(each.certificate for each in trust.previous)):
            listed = Collection("/api/v1/namespaces", namespace, metadata_only=True)  # RBAC gives no `get`.
            async for page in pages(self._api, listed):
                for raw in page.items or ():
                    if (wire.read(Object, raw).metadata.creation_timestamp or "") <= trust.created:
                        return cas
        return ()

    async def _retire(self, namespace: str) -> float | None:
        unused = time.monotonic() - self._unused_since.setdefault(namespace, time.monotonic())
        if unused < GRACE_SECONDS:
            return GRACE_SECONDS - unused
        writes = self._budgets.of(namespace).api_writes
        if writes.delay() or not self._is_surely_unused(namespace):
            del self._unused_since[namespace]  # The grace period starts again once the table is current.
            return _RECHECK_SECONDS
        writes.charge(WRITE_COST)
        secret = await self._secrets.fetch(namespace)
        if secret and secret.is_issued and not secret.metadata.deletion_timestamp:
            await self._delete(secret)
        return None

    async def _delete(self, secret: BackendSecret) -> None:
        metadata = secret.metadata
        if not self._secrets.hosts(metadata.namespace):  # A route may have come during the read.
            seen = {"preconditions": {"uid": metadata.uid, "resourceVersion": metadata.resource_version}}
            await self._api.send("DELETE", secret_path(metadata.namespace), seen, Object)
            log.info("deleted a backend certificate", extra={"namespace": metadata.namespace})

    def _is_surely_unused(self, namespace: str) -> bool:
        """A route that cannot be read may be one that needs the Secret."""
        return self._is_current() and not any(route.fault for route in self._table.routes(namespace).values())


def _awaits_restored_route(stored: Contents, now: datetime) -> bool:
    if not (stored.leaf and stored.created):
        return False
    issued = stored.leaf.expiry - backend_secret.LIFETIME
    return stored.created > issued + _WRITE_DELAY and now < stored.created + RESTORE_GRACE


def _contested(namespace: str) -> Fault:
    cause = f"{secret_name(namespace)} is changed or deleted as soon as it is issued"
    return Fault("SecretContested", f"{cause}; stop whatever does that")
