"""Issuing certificates, and telling whether they are usable."""

import ipaddress
import ssl
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from proxy.certs.tls import CertificateError, KeyPair, client_context, server_context

# Certificates start this much in the past, for peers whose clocks run behind.
CLOCK_SKEW = timedelta(minutes=5)


def issue_ca(name: str, now: datetime, lifetime: timedelta, since: datetime | None = None) -> KeyPair:
    """`since` is a moment that has surely passed. It is valid from then, even if `now` is too late."""
    key = ec.generate_private_key(ec.SECP256R1())
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        _builder(name, key, min(now, since or now), now + lifetime)
        .issuer_name(_subject(name))
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
    )
    return _pair(builder.sign(key, hashes.SHA256()), key)


def issue_leaf(
    ca: KeyPair, hosts: Sequence[str], now: datetime, lifetime: timedelta, since: datetime | None = None
) -> KeyPair:
    """A serving certificate for these DNS names and addresses. It never outlives its CA."""
    issuer = x509.load_pem_x509_certificate(ca.certificate)
    issuer_key = serialization.load_pem_private_key(ca.key, password=None)
    if not isinstance(issuer_key, ec.EllipticCurvePrivateKey):
        raise ValueError("the CA's key is not an elliptic curve key")
    key = ec.generate_private_key(ec.SECP256R1())
    builder = (
        _builder(hosts[0][:64], key, min(now, since or now), min(now + lifetime, issuer.not_valid_after_utc))
        .issuer_name(issuer.subject)
        .add_extension(x509.SubjectAlternativeName([_alternative_name(h) for h in hosts]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), critical=False
        )
    )
    return _pair(builder.sign(issuer_key, hashes.SHA256()), key)


def outlasting(replaced: bytes, now: datetime, lifetime: timedelta) -> timedelta:
    """`lifetime`, or what the replaced certificate has left if that is more.

    A clock that is behind would otherwise replace a good certificate with one that has already expired.
    """
    try:
        return max(lifetime, expiry(replaced) - now)
    except (ValueError, x509.InvalidVersion):
        return lifetime


def expiry(certificate: bytes) -> datetime:
    """When the first certificate of a PEM chain expires."""
    return x509.load_pem_x509_certificate(certificate).not_valid_after_utc


def validity(certificate: bytes) -> tuple[datetime, datetime]:
    parsed = x509.load_pem_x509_certificate(certificate)
    return parsed.not_valid_before_utc, parsed.not_valid_after_utc


def can_issue(ca: KeyPair) -> bool:
    """Whether this is a CA like those of `issue_ca`, with its own key."""
    try:
        certificate = x509.load_pem_x509_certificate(ca.certificate)
        key = serialization.load_pem_private_key(ca.key, password=None)
        is_ca = certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    except (ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound):
        return False
    return (
        is_ca and isinstance(key, ec.EllipticCurvePrivateKey) and key.public_key() == certificate.public_key()
    )


def serving_problem(pair: KeyPair, ca: bytes, host: str) -> str | None:
    """Why a client that trusts `ca` would not accept `pair` as `host`. It tries a handshake in memory."""
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        client = client_context(ca).wrap_bio(to_client, to_server, server_hostname=host)
        server = server_context(pair).wrap_bio(to_server, to_client, server_side=True)
        for side in (client, server) * 3:
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except CertificateError as error:
        return str(error)
    except ssl.SSLError as error:
        return (
            f"the API server would not accept it as {host}: {getattr(error, 'verify_message', error.reason)}"
        )
    return None


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _builder(
    name: str, key: ec.EllipticCurvePrivateKey, start: datetime, end: datetime
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(_subject(name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(start - CLOCK_SKEW)
        .not_valid_after(end)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _pair(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> KeyPair:
    pem = serialization.Encoding.PEM
    return KeyPair(
        certificate.public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )
