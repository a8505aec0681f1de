"""The Secret that the proxy issues to a namespace's backends: what it holds, and when it is due.

Each certificate has a CA of its own, whose key signs that once and is dropped. So no stored key can sign
anything, and there is no CA that two namespaces share. `ca.crt` lists the CAs of the certificates so far,
newest first, and that list is what the proxy trusts for the namespace's Services. A backend can therefore
serve an earlier certificate until its last day, and every replica agrees, however new it is.

The leader's clock may be wrong for a while, and that must do no lasting harm. So a CA that seems to have run
out is dropped only for lack of room. A new certificate is valid since the API server created the Secret, and
at least until the one that it replaces would have been.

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
from msgspec import Struct, field, json, structs

from proxy.certs import pki, tls
from proxy.model import names, wire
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

_CA_NAME = f"{names.BACKEND_SECRET}-ca-"

TYPE = "kubernetes.io/tls"
# Its value is the namespace, so that a copy from another namespace does not count as issued.
ISSUED_FOR = f"{names.GROUP}/issued-for"
# The administrator's labels and annotations as they were last written, so that one can be taken back.
ADDED = f"{names.GROUP}/added-metadata"

CAs = tuple[bytes, ...]  # Each in PEM, newest first.


class _Annotations(Struct):
    issued_for: str = field(default="", name=ISSUED_FOR)
    added: str = field(default="", name=ADDED)


class Additions(Struct, omit_defaults=True):
    """The labels and annotations that the administrator wants on every issued Secret."""

    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}

    @property
    def record(self) -> str:
        return json.encode(self, order="sorted").decode() if self.labels or self.annotations else ""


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

    @property
    def is_copy(self) -> bool:
        """Whether the proxy made it for another namespace. It may then be replaced, but never trusted."""
        return self.type == TYPE and self.metadata.annotations.issued_for not in ("", self.metadata.namespace)

    def fingerprint(self) -> int:
        """It changes with all that `read` looks at, and not with other labels or annotations."""
        metadata, data = self.metadata, self.data
        return hash((metadata.creation_timestamp, metadata.annotations.added, *structs.astuple(data)))

    def cas(self) -> CAs:
        blocks = tls.split((self.data.ca or b"")[: MAX_CAS * _MAX_CA_BYTES])[:MAX_CAS]
        return tuple(dict.fromkeys(pem for pem in blocks if len(pem) <= _MAX_CA_BYTES and _parsed(pem)))


class Leaf(NamedTuple):
    start: datetime
    expiry: datetime
    hosts: frozenset[str]


class Contents(NamedTuple):
    """What a replica keeps of an issued Secret. It does not keep the key."""

    cas: CAs = ()
    leaf: Leaf | None = None  # None unless a backend that loaded the Secret now would be trusted.
    alive: int = 0  # How many of the CAs have not run out.
    created: datetime | None = None
    added: int = hash("")  # The hash of the annotation ADDED, whose size the tenant can choose.

    def is_due(self, hosts: Collection[str], now: datetime) -> bool:
        """A new Service's name is added only while there is room for a CA. The wildcard covers it anyway."""
        if self.leaf is None or not self.leaf.start <= now < self.leaf.expiry - RENEW_BEFORE:
            return True
        return not self.leaf.hosts.issuperset(_listed(hosts)) and self.alive < MAX_CAS // 2

    def has(self, additions: Additions) -> bool:
        return self.added == hash(additions.record)


def read(secret: BackendSecret, now: datetime) -> Contents:
    cas, leaf, metadata = secret.cas(), None, secret.metadata
    with suppress(*UNREADABLE, ChainError):
        leaf = _leaf(secret, cas, now)
    alive = sum(not _has_run_out(each, now) for each in cas)
    return Contents(cas, leaf, alive, metadata.created, hash(metadata.annotations.added))


def merged(newer: Iterable[bytes], older: Iterable[bytes]) -> CAs:
    """Past MAX_CAS the middle ones are dropped, since a backend has either a recent CA or an old one."""
    cas = tuple(dict.fromkeys([*newer, *older]))
    return cas if len(cas) <= MAX_CAS else cas[: MAX_CAS // 2] + cas[-MAX_CAS // 2 :]


def issue(
    namespace: str, hosts: Collection[str], earlier: CAs, now: datetime, since: datetime | None = None
) -> dict[str, Any]:
    """The manifest, with a new key. Its labels, annotation and keys are a stored format."""
    lifetime = pki.outlasting(next((pem for pem in earlier if _is_own(pem)), b""), now, LIFETIME)
    # Two CAs that are trusted together must differ in name.
    ca = pki.issue_ca(f"{_CA_NAME}{secrets.token_hex(4)}", now, lifetime, since)
    leaf = pki.issue_leaf(ca, [_wildcard(namespace), *_listed(hosts)], now, lifetime, since)
    kept = list(earlier)
    for pem in reversed(earlier):
        if len(kept) >= MAX_CAS and _has_run_out(pem, now):
            kept.remove(pem)
    data = {
        "ca.crt": b"".join(merged([ca.certificate], kept)),
        "tls.crt": leaf.certificate,
        "tls.key": leaf.key,
    }
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata_of(namespace, Additions()),
        "type": TYPE,
        "data": {key: base64.b64encode(value).decode() for key, value in data.items()},
    }


def metadata_of(namespace: str, additions: Additions, stored: BackendSecret | None = None) -> dict[str, Any]:
    """With `stored` it is a merge patch, which removes the earlier additions that are no longer wanted."""
    labels: dict[str, str | None] = {}
    annotations: dict[str, str | None] = {}
    if stored and stored.metadata.annotations.added:
        annotations[ADDED] = None
        with suppress(wire.MalformedError):
            earlier = wire.read(Additions, stored.metadata.annotations.added.encode())
            labels |= dict.fromkeys(earlier.labels)
            annotations |= dict.fromkeys(earlier.annotations)
    labels |= additions.labels | {"app.kubernetes.io/managed-by": names.PROXY}
    annotations |= additions.annotations | {ISSUED_FOR: namespace}
    if additions.record:
        annotations[ADDED] = additions.record
    metadata = {"name": names.BACKEND_SECRET, "namespace": namespace}
    version = {"resourceVersion": stored.metadata.resource_version} if stored else {}
    return {**metadata, **version, "labels": labels, "annotations": annotations}


def _is_own(ca: bytes) -> bool:
    """The tenant may have added a CA of its own."""
    return (parsed := _parsed(ca)) is not None and _CA_NAME.encode() in parsed.subject.public_bytes()


def _has_run_out(ca: bytes, now: datetime) -> bool:
    return not (parsed := _parsed(ca)) or parsed.not_valid_after_utc <= now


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
    return Leaf(leaf.not_valid_before_utc, leaf.not_valid_after_utc, frozenset(hosts))


def _parsed(pem: bytes) -> x509.Certificate | None:
    return next(certificates(pem), None)
