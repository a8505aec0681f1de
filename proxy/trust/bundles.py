"""Whether a tenant's CA bundle can be used."""

from functools import lru_cache

from proxy.certs import tls
from proxy.model.route import MAX_CA_BYTES


@lru_cache(maxsize=64)  # The guard and status ask in turn, and a namespace's routes often share a CA.
def ca_problem(ca: bytes) -> str | None:
    """Why these bytes cannot be trusted as a CA, if they cannot."""
    if len(ca) > MAX_CA_BYTES:
        return f"is larger than {MAX_CA_BYTES // 1024} KiB"
    try:
        tls.backend_context(ca)
    except tls.CertificateError as error:
        return str(error)
    return None
