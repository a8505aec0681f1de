"""TLS contexts: for serving, and for calling a server."""

import re
import ssl
import tempfile
from dataclasses import dataclass
from typing import Any

# A connection's two buffers, in whole TLS records. aiofastnet's defaults, 256 KB each, are mostly unused:
# bursts of connections then touch ever new pages, and the process grows with each.
_RECORD_BYTES = 16 * 1024 + 64
REVIEW_BUFFER_BYTES = 4 * _RECORD_BYTES
ANSWER_BUFFER_BYTES = _RECORD_BYTES

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]*-----END CERTIFICATE-----")


class CertificateError(ValueError):
    """Certificates or a key cannot be used. The message never quotes them."""


@dataclass(frozen=True)
class KeyPair:
    """A PEM certificate chain and its private key."""

    certificate: bytes
    key: bytes


def certificates_in(pem: bytes) -> bytes:
    """Only the certificates of a PEM file: no comment, and no key that was saved beside them."""
    return b"".join(split(pem))


def split(bundle: bytes) -> list[bytes]:
    """Each certificate of a PEM bundle."""
    return [block + b"\n" for block in _CERTIFICATE.findall(bundle)]


def client_context(ca: bytes) -> ssl.SSLContext:
    """Trust `ca` alone, and verify as the API server's Go client does.

    This is not `create_default_context`, whose strict mode refuses certificates that operators issue.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.hostname_checks_common_name = False
    _trust(context, ca)
    return context


def unverifying_context() -> ssl.SSLContext:
    """Proves only that the server has its certificate's key. The caller must verify `presented_chain`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.options |= ssl.OP_NO_RENEGOTIATION  # It could bring another certificate.
    # With DHE, the server picks how costly the arithmetic is. Go's client has no DHE either.
    context.set_ciphers(":".join(each["name"] for each in context.get_ciphers() if each["kea"] != "kx-dhe"))
    return context


def presented_chain(connection: Any) -> list[bytes]:
    """The certificates that the peer sent, in DER. `connection` is a transport's `ssl_object`."""
    if hasattr(connection, "get_unverified_chain"):
        return list(connection.get_unverified_chain())
    # Where OpenSSL is linked statically this is the ssl module's object, which lacks that until Python 3.13.
    chain = connection._sslobj.get_unverified_chain() or ()
    return [ssl.PEM_cert_to_DER_cert(each.public_bytes()) for each in chain]


def server_context(pair: KeyPair, client_ca: bytes | None = None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:  # The ssl module reads keys from files only.
        file.write(certificates_in(pair.certificate) + pair.key)
        file.flush()
        try:
            context.load_cert_chain(file.name, password=b"")
        except ssl.SSLError:
            raise CertificateError("not a PEM certificate with its own unencrypted key") from None
    if client_ca is not None:
        context.verify_mode = ssl.CERT_REQUIRED
        _trust(context, client_ca)
    return context


def reason(error: ssl.SSLError) -> str:
    """Why a handshake failed, in as few words as the error offers."""
    return str(getattr(error, "verify_message", None) or getattr(error, "reason", None) or error)


def _trust(context: ssl.SSLContext, ca: bytes) -> None:
    # Like Go, accept any listed certificate as an anchor, even a leaf that some other CA signed.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not (certificates := certificates_in(ca)):
        raise CertificateError("holds no PEM certificate")
    try:
        context.load_verify_locations(cadata=certificates.decode())
    except ssl.SSLError:
        raise CertificateError("holds a damaged PEM certificate") from None
