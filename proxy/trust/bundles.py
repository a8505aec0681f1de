"""Reading a tenant's CA bundle, and saying why it cannot be used."""

import warnings
from collections.abc import Iterator
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm

from proxy.certs import tls
from proxy.model.route import MAX_CA_BYTES
from proxy.routing.route import CASource, Fault
from proxy.routing.store import Trust

# What `cryptography` raises for a malformed certificate. It decodes most fields at their first use.
UNREADABLE = (
    ValueError,
    TypeError,
    KeyError,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)


def certificates(bundle: bytes) -> Iterator[x509.Certificate]:
    """The readable certificates of a PEM bundle. As in Go, a damaged one does not spoil the others."""
    for pem in tls.split(bundle):
        try:
            with warnings.catch_warnings(action="ignore"):  # It warns of a serial of 0, which Go accepts.
                certificate = x509.load_pem_x509_certificate(pem)
                _ = certificate.subject, certificate.not_valid_before_utc, certificate.not_valid_after_utc
        except UNREADABLE:
            continue
        yield certificate


@lru_cache(maxsize=64)  # The guard, status and each poll ask again, and routes often share a CA.
def ca_problem(ca: bytes) -> str | None:
    """Why these bytes cannot be trusted as a CA, if they cannot."""
    if len(ca) > MAX_CA_BYTES:
        return f"is larger than {MAX_CA_BYTES // 1024} KiB"
    if any(certificates(ca)):
        return None
    return "holds a damaged PEM certificate" if tls.split(ca) else "holds no PEM certificate"


def trust_in(contents: dict[str, bytes] | None, namespace: str, source: CASource) -> Trust:
    """`contents` is None if the object does not exist."""
    holder = f"{source.kind} {namespace}/{source.name}"
    if contents is None:
        message = f"{holder} does not exist; create it, or correct spec.backend.caFrom"
        return Trust(fault=Fault("CANotFound", message))
    if source.key not in contents:
        keys = ", ".join(sorted(contents)[:16])
        message = f"{holder} has no key {source.key}; set spec.backend.caFrom.key to one of: {keys}"
        if not contents:
            message = f"{holder} is empty; check that whatever should put the CA there is running"
        return Trust(fault=Fault("CANotFound", message))
    ca = tls.certificates_in(contents[source.key])
    if problem := ca_problem(ca):
        message = f"key {source.key} of {holder} {problem}; put the backend's CA there"
        return Trust(fault=Fault("CAInvalid", message))
    return Trust(ca)
