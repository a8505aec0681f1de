"""The Secret that the proxy issues to a namespace's backends: what it holds, and when it is due.

Each certificate has a CA of its own, whose key signs that once and is dropped. So no stored key can sign
anything, and there is no CA that two namespaces share. `ca.crt` lists the CAs of all certificates that have
not run out, newest first, and that list is what the proxy trusts for the namespace's Services. A backend can
therefore serve an earlier certificate until its last day, and every replica agrees, however new it is.

The tenant can edit the Secret. Reading it takes at most one signature check, on input of bounded size.
"""

import base64
import secrets
import warnings
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from msgspec import Struct, field

from proxy.certs import pki, tls
from proxy.model import names
from proxy.model.objects import Metadata, Object
from proxy.trust.bundles import UNREADABLE, certificates
from proxy.trust.verification import ChainError, verify

LIFETIME = timedelta(days=365)
# Renewing this long before the end gives any Pod eight months with the certificate that it started with.
RENEW_BEFORE = timedelta(days=245)
# Renewals keep four CAs alive at most. The rest is for added Services and for repairs.
MAX_CAS = 16
# The wildcard covers the Services beyond these.
MAX_NAMES = 64
# The proxy writes 600 bytes for a CA, and 12 KB for a certificate with the longest names.
_MAX_CA_BYTES, _MAX_CERTIFICATE_BYTES = 2048, 16 * 1024
# A P-256 key takes 241 bytes. Larger keys are never loaded, since that can test their primes for seconds.
_MAX_KEY_BYTES = 256

TYPE = "kubernetes.io/tls"
# Its value is the namespace, so that a copy from another namespace does not count as issued.
ISSUED_FOR = f"{names.GROUP}/issued-for"

CAs = tuple[bytes, ...]  # Each in PEM, newest first.


class _Annotations(Struct):
    issued_for: str = field(default="", name=ISSUED_FOR)


class _Metadata(Metadata):
    annotations: _Annotations = field(default_factory=_Annotations)


class _Data(Struct):
    ca: bytes | None = field(default=None, name="ca.crt")
    certificate: bytes | None = field(default=None, name="tls.crt")
    key: bytes | None = field(default=None, name="tls.key")


class BackendSecret(Object, kw_only=True):
    """Only these fields are decoded, whatever else the tenant has added."""

    metadata: _Metadata = field(default_factory=_Metadata)
    type: str = ""
    data: _Data = field(default_factory=_Data)

    @property
    def is_issued(self) -> bool:
        """Whether the proxy made it."""
        return self.type == TYPE and self.metadata.annotations.issued_for == self.metadata.namespace

    def fingerprint(self) -> int:
        """It changes with all that `read` looks at, and not with labels or annotations."""
        return hash((self.metadata.creation_timestamp, self.data.ca, self.data.certificate, self.data.key))

    def cas(self) -> CAs:
        blocks = tls.split((self.data.ca or b"")[: MAX_CAS * _MAX_CA_BYTES])[:MAX_CAS]
        return tuple(dict.fromkeys(pem for pem in blocks if len(pem) <= _MAX_CA_BYTES and _parsed(pem)))


class Leaf(NamedTuple):
    expiry: datetime
    hosts: frozenset[str]


class Contents(NamedTuple):
    """What a replica keeps of an issued Secret. It does not keep the key."""

    cas: CAs = ()
    leaf: Leaf | None = None  # None unless a backend that loaded the Secret now would be trusted.

    def is_due(self, hosts: Collection[str], now: datetime) -> bool:
        """A new Service's name is added only while there is room for a CA. The wildcard covers it anyway."""
        if self.leaf is None or now >= self.leaf.expiry - RENEW_BEFORE:
            return True
        return not self.leaf.hosts.issuperset(_listed(hosts)) and len(self.cas) < MAX_CAS // 2


def read(secret: BackendSecret, now: datetime) -> Contents:
    cas = secret.cas()
    with suppress(*UNREADABLE, ChainError):
        return Contents(cas, _leaf(secret, cas, now))
    return Contents(cas)


def merged(newer: Iterable[bytes], older: Iterable[bytes]) -> CAs:
    """Past MAX_CAS the middle ones are dropped, since a backend has either a recent CA or an old one."""
    cas = tuple(dict.fromkeys([*newer, *older]))
    return cas if len(cas) <= MAX_CAS else cas[: MAX_CAS // 2] + cas[-MAX_CAS // 2 :]


def issue(namespace: str, hosts: Collection[str], earlier: CAs, now: datetime) -> dict[str, Any]:
    """The manifest, with a new key. Its labels, annotation and keys are a stored format."""
    # Two CAs that are trusted together must differ in name.
    ca = pki.issue_ca(f"{names.BACKEND_SECRET}-ca-{secrets.token_hex(4)}", now, LIFETIME)
    leaf = pki.issue_leaf(ca, [_wildcard(namespace), *_listed(hosts)], now, LIFETIME)
    alive = (pem for pem in earlier if (parsed := _parsed(pem)) and now < parsed.not_valid_after_utc)
    data = {
        "ca.crt": b"".join(merged([ca.certificate], alive)),
        "tls.crt": leaf.certificate,
        "tls.key": leaf.key,
    }
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": names.BACKEND_SECRET,
            "namespace": namespace,
            "labels": {"app.kubernetes.io/managed-by": names.PROXY},
            "annotations": {ISSUED_FOR: namespace},
        },
        "type": TYPE,
        "data": {key: base64.b64encode(value).decode() for key, value in data.items()},
    }


def _wildcard(namespace: str) -> str:
    """A new backend's Pod mounts the Secret before its Service's name is added, and may never reload it."""
    return f"*.{namespace}.svc"


def _listed(hosts: Collection[str]) -> list[str]:
    return sorted(hosts)[:MAX_NAMES]


def _leaf(secret: BackendSecret, cas: CAs, now: datetime) -> Leaf | None:
    pem, key = secret.data.certificate or b"", secret.data.key or b""
    if len(pem) > _MAX_CERTIFICATE_BYTES or len(key) > _MAX_KEY_BYTES or not (leaf := _parsed(pem)):
        return None
    with warnings.catch_warnings(action="ignore"):
        issuer = next((each for each in cas if (ca := _parsed(each)) and ca.subject == leaf.issuer), b"")
        presented = [leaf.public_bytes(serialization.Encoding.DER)]
        verify(presented, issuer, f"any-service.{secret.metadata.namespace}.svc", now)
        if serialization.load_pem_private_key(key, password=None).public_key() != leaf.public_key():
            return None
        named = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    hosts = named.get_values_for_type(x509.DNSName)[: 1 + MAX_NAMES]
    return Leaf(leaf.not_valid_after_utc, frozenset(hosts))


def _parsed(pem: bytes) -> x509.Certificate | None:
    return next(certificates(pem), None)
