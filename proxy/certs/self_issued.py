"""The proxy's own CA and serving certificate, kept in a Secret."""

import base64
import logging
import secrets
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from proxy.certs import pki, tls
from proxy.kube.api import API
from proxy.kube.queue import WorkQueue
from proxy.kube.watched import Watched
from proxy.model import names
from proxy.model.objects import Secret

log = logging.getLogger(__name__)

CA_LIFETIME = timedelta(days=3650)
LEAF_LIFETIME = timedelta(days=90)
# Each is renewed this far into its life, which leaves a month to notice that renewal fails.
RENEW_AT = 2 / 3
# Timers do not follow a clock that is corrected, or a machine that is suspended.
_CHECK_SECONDS = 60


class Issued(NamedTuple):
    """The contents of the Secret. Its keys are a stored format: every later release must read them."""

    ca: tls.KeyPair
    leaf: tls.KeyPair

    @classmethod
    def read(cls, data: dict[str, bytes]) -> "Issued":
        ca, leaf = (tls.KeyPair(data.get(f"{n}.crt", b""), data.get(f"{n}.key", b"")) for n in ("ca", "tls"))
        return cls(ca, leaf)

    def data(self) -> dict[str, str]:
        parts = {"ca.crt": self.ca.certificate, "ca.key": self.ca.key}
        parts |= {"tls.crt": self.leaf.certificate, "tls.key": self.leaf.key}
        return {key: base64.b64encode(value).decode() for key, value in parts.items()}


def hostname(namespace: str) -> str:
    return f"{names.PROXY}.{namespace}.svc"


def desired(stored: Issued | None, host: str, now: datetime, since: datetime | None = None) -> Issued:
    """`stored` itself, unless a part of it is missing, damaged or due for renewal."""
    lifetime = pki.outlasting(stored.leaf.certificate if stored else b"", now, LEAF_LIFETIME)
    if stored and pki.can_issue(stored.ca) and _is_fresh(stored.ca, CA_LIFETIME, now):
        is_whole = pki.serving_problem(stored.leaf, stored.ca.certificate, host) is None
        if is_whole and _is_fresh(stored.leaf, LEAF_LIFETIME, now):
            return stored
        ca = stored.ca
    else:
        # Two CAs that are trusted together must differ in name.
        name = f"{names.PROXY}-ca-{secrets.token_hex(4)}"
        ca = pki.issue_ca(name, now, max(CA_LIFETIME, lifetime), since)
    return Issued(ca, pki.issue_leaf(ca, [host], now, lifetime, since))


def _is_fresh(pair: tls.KeyPair, lifetime: timedelta, now: datetime) -> bool:
    return pki.validity(pair.certificate)[0] <= now < _renewal(pair, lifetime)


def _renewal(pair: tls.KeyPair, lifetime: timedelta) -> datetime:
    """A certificate is valid since its Secret was created, which can be long before it was issued."""
    start, end = pki.validity(pair.certificate)
    return end - min(end - start, lifetime) * (1 - RENEW_AT)


class SelfIssued:
    """Every replica follows the Secret. Only the leader writes it, so all agree on one CA."""

    def __init__(
        self, api: API, namespace: str, watch_seconds: int, offer: Callable[[tls.KeyPair, bytes], None]
    ) -> None:
        path = f"/api/v1/namespaces/{namespace}/secrets"
        self._secret = Watched(api, path, names.CERTIFICATE_SECRET, Secret, watch_seconds)
        self._host, self._offer = hostname(namespace), offer

    async def run(self) -> None:
        with self._secret.changed.listening(self._follow):
            await self._secret.watch.run()

    async def lead(self) -> None:
        await self._secret.watch.listed.wait()
        await WorkQueue("certificates", self._renew).run({names.CERTIFICATE_SECRET: [self._secret.changed]})

    def _follow(self) -> None:
        if self._secret.value is None:
            return
        stored = Issued.read(self._secret.value.contents())
        if problem := pki.serving_problem(stored.leaf, stored.ca.certificate, self._host):
            log.warning("the certificate Secret cannot be used", extra={"cause": problem})
        else:
            self._offer(stored.leaf, tls.certificates_in(stored.ca.certificate))

    async def _renew(self, _: str) -> float:
        secret, now = self._secret.value, datetime.now(UTC)
        stored = Issued.read(secret.contents()) if secret else None
        wanted = desired(stored, self._host, now, secret.metadata.created if secret else None)
        if wanted != stored:
            log.info("writing the certificate Secret")
            if secret:
                await self._secret.patch(secret, {"data": wanted.data()})
            else:
                metadata = {"name": names.CERTIFICATE_SECRET}
                await self._secret.create(
                    {"metadata": metadata, "type": "kubernetes.io/tls", "data": wanted.data()}
                )
        due = min(_renewal(wanted.ca, CA_LIFETIME), _renewal(wanted.leaf, LEAF_LIFETIME))
        return min(_CHECK_SECONDS, max(1, (due - now).total_seconds()))
