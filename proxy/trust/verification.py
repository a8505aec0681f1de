"""Whether the certificates that a backend showed lead to a route's CA.

A tenant chooses every byte of both, and some keys take a thousand times longer to check than usual ones. So
the handshake verifies nothing, and `verify` runs after it, before any review is sent:

1. It bounds the work: the number of certificates, their keys, and their name constraints.
2. It leaves out each certificate that the API server's Go client would not use, such as an expired one.
3. A library looks for a path among the rest, and checks its signatures.

`cryptography` is asked first. Like Go, it tries every CA that has the issuer's name, so it copes with a leaf
that is named like its CA. But it keeps to the rules of the public web, which know no Ed25519, no short RSA
key and no CA of version 1. OpenSSL takes those, and is asked second.
"""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from itertools import count
from typing import TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509 import Certificate, verification
from cryptography.x509.oid import ExtendedKeyUsageOID
from cryptography.x509.verification import Criticality, ExtensionPolicy
from OpenSSL import crypto

from proxy.trust.bundles import UNREADABLE, certificates

E = TypeVar("E", bound=x509.ExtensionType)
_CAs = list[Certificate]

# Real chains have up to four.
MAX_CERTIFICATES = 10
# CAs that sign one another make more paths than could ever be tried. One check takes up to a millisecond.
MAX_SIGNATURE_CHECKS = 32
# Names times name constraints. A real chain needs a few dozen.
MAX_NAME_COMPARISONS = 10_000

# Go's bounds. The upper ones keep a signature cheap to check.
_RSA_BITS, _RSA_EXPONENTS = range(1024, 8193), range(3, 2**31)
_CURVES = (ec.SECP224R1, ec.SECP256R1, ec.SECP384R1, ec.SECP521R1)
_HASHES = (hashes.SHA256, hashes.SHA384, hashes.SHA512)
_FOR_SERVERS = {ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE}
# A library's error can quote the tenant's text, so only these words are looked for in it.
_CAUSES = {
    "too many paths": f"no path to a trusted CA was found in {MAX_SIGNATURE_CHECKS} signatures",
    "path length": "its chain is longer than a CA's path length allows",
    "name constraint": "a CA's name constraints do not allow it",
    "nameConstraints": "a CA's name constraints are not supported",
    "critical extension": "its chain has a critical extension that is not supported",
}


class ChainError(Exception):
    """Why a server is not trusted. The message quotes no text of a certificate."""


class HostnameError(ChainError):
    """The server's certificate is for other names."""


def verify(presented: Sequence[bytes], bundle: bytes, hostname: str, now: datetime) -> None:
    """`presented` is what the server sent, in DER and its own certificate first. Raises ChainError."""
    if len(presented) > MAX_CERTIFICATES:
        raise ChainError(f"its chain has over {MAX_CERTIFICATES} certificates")
    try:
        with warnings.catch_warnings(action="ignore"):
            leaf, *others = map(x509.load_der_x509_certificate, presented)
            _verify(leaf, others, _roots(bundle), hostname, now)
    except (*UNREADABLE, crypto.Error):
        raise ChainError("it cannot be read") from None


@lru_cache(maxsize=128)
def _roots(bundle: bytes) -> dict[x509.Name, _CAs]:
    by_subject: dict[x509.Name, _CAs] = {}
    for each in certificates(bundle):
        by_subject.setdefault(each.subject, []).append(each)
    return by_subject


def _verify(
    leaf: Certificate,
    others: _CAs,
    trusted: dict[x509.Name, _CAs],
    hostname: str,
    now: datetime,
) -> None:
    is_trusted = leaf in trusted.get(leaf.subject, ())
    if problem := _problem(leaf, now, is_trusted):
        raise ChainError(f"it {problem}")
    if not _names(leaf, hostname):
        raise HostnameError(f"it does not name {hostname}")
    if is_trusted:
        return
    issuers = {each.issuer for each in (leaf, *others)}
    roots = {ca: _ca_problem(ca, now, is_trusted=True) for name in issuers for ca in trusted.get(name, ())}
    sent = (ca for ca in others if ca.subject in issuers and ca not in roots)
    between = {ca: _ca_problem(ca, now, is_trusted=False) for ca in sent}
    usable_roots, intermediates = ([ca for ca in cas if not cas[ca]] for cas in (roots, between))
    _bound_name_constraints([leaf, *intermediates], [*usable_roots, *intermediates])
    causes = []
    if usable_roots:
        if _nameless_ca_signed(leaf, usable_roots):
            return
        error = _search(leaf, intermediates, usable_roots, hostname, now)
        if error is None or _openssl_trusts(leaf, intermediates, usable_roots, now):
            return
        causes = [cause for words, cause in _CAUSES.items() if words in error]
    causes += (f"a CA of its chain {problem}" for problem in (between | roots).values() if problem)
    raise ChainError(causes[0] if causes else "no trusted CA signed it")


def _nameless_ca_signed(leaf: Certificate, roots: _CAs) -> bool:
    """Go takes a CA whose name is empty, as Pepr's is, and neither library does.

    For a leaf that a trusted CA signed itself, with no name constraints, only the signature is left to check.
    """
    nameless = [ca for ca in roots if not ca.subject and _extension(ca, x509.NameConstraints) is None]
    for ca in nameless[:MAX_SIGNATURE_CHECKS]:
        with suppress(InvalidSignature, ValueError, TypeError):
            leaf.verify_directly_issued_by(ca)
            return True
    return False


def _search(leaf: Certificate, intermediates: _CAs, roots: _CAs, hostname: str, now: datetime) -> str | None:
    """The error of `cryptography`, unless it finds a path."""
    checks = count(1)

    def before_each_signature(*_: object) -> None:
        if next(checks) > MAX_SIGNATURE_CHECKS:
            raise ValueError("too many paths")

    lenient = ExtensionPolicy.permit_all()  # The usages have been checked already, by Go's rules.
    policy = verification.PolicyBuilder().store(verification.Store(roots)).time(now)
    policy = policy.max_chain_depth(len(intermediates)).extension_policies(
        ca_policy=lenient.require_present(x509.BasicConstraints, Criticality.AGNOSTIC, before_each_signature),
        ee_policy=lenient.require_present(x509.SubjectAlternativeName, Criticality.AGNOSTIC, None),
    )
    try:
        policy.build_server_verifier(x509.DNSName(hostname)).verify(leaf, intermediates)
    except verification.VerificationError as error:
        return str(error)
    return None


def _openssl_trusts(leaf: Certificate, intermediates: _CAs, roots: _CAs, now: datetime) -> bool:
    """OpenSSL tries one path, so it checks at most one signature for each certificate."""
    convert, store = crypto.X509.from_cryptography, crypto.X509Store()
    store.set_flags(crypto.X509StoreFlags.PARTIAL_CHAIN)  # As in Go, a trusted CA need not be self-signed.
    store.set_time(now)
    for root in roots[:MAX_SIGNATURE_CHECKS]:
        store.add_cert(convert(root))
    with suppress(crypto.X509StoreContextError):
        crypto.X509StoreContext(store, convert(leaf), list(map(convert, intermediates))).verify_certificate()
        return True
    return False


def _bound_name_constraints(named: list[Certificate], cas: _CAs) -> None:
    names = sum(len(_extension(each, x509.SubjectAlternativeName) or ()) for each in named)
    constraints = filter(None, (_extension(each, x509.NameConstraints) for each in cas))
    subtrees = ([*(each.permitted_subtrees or ()), *(each.excluded_subtrees or ())] for each in constraints)
    if names * sum(map(len, subtrees)) > MAX_NAME_COMPARISONS:
        raise ChainError(f"its name constraints take over {MAX_NAME_COMPARISONS} comparisons")


def _ca_problem(ca: Certificate, now: datetime, is_trusted: bool) -> str | None:
    try:
        basic, usage = _extension(ca, x509.BasicConstraints), _extension(ca, x509.KeyUsage)
        # Version 1 has no extensions, so such a certificate is a CA only by being in the bundle.
        is_ca = basic.ca if basic else is_trusted and ca.version is x509.Version.v1
        if not is_ca or (usage and not usage.key_cert_sign):
            return "may not sign certificates"
        return _problem(ca, now, is_trusted)
    except UNREADABLE:
        return "cannot be read"


def _problem(certificate: Certificate, now: datetime, is_trusted: bool) -> str | None:
    """What rules a certificate out at any place in a chain. Nobody checks a trusted one's signature."""
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if now < start:
        return f"is not valid before {start:%Y-%m-%dT%H:%M:%SZ}"
    if now > end:
        return f"expired at {end:%Y-%m-%dT%H:%M:%SZ}"
    if _FOR_SERVERS.isdisjoint(_extension(certificate, x509.ExtendedKeyUsage) or _FOR_SERVERS):
        return "is not for server authentication"
    critical = (each.value for each in certificate.extensions if each.critical)
    if any(isinstance(each, x509.UnrecognizedExtension) for each in critical):
        return "has a critical extension that is not supported"
    policy = _extension(certificate, x509.PolicyConstraints)
    if policy and policy.require_explicit_policy is not None:
        return "has a policy constraint that is not supported"
    if not _is_supported(certificate.public_key()):
        return "has a weak or unsupported key"
    return None if is_trusted else _signature_problem(certificate)


def _signature_problem(certificate: Certificate) -> str | None:
    digest = certificate.signature_hash_algorithm  # Ed25519 names none.
    if digest and not isinstance(digest, _HASHES):
        return "has a weak signature; use SHA-256"
    # The byte before a signature counts its unused bits. Go shifts those out, and `cryptography` does not.
    is_whole = certificate.public_bytes(Encoding.DER).endswith(b"\0" + certificate.signature)
    return None if is_whole else "has a damaged signature"


def _is_supported(key: object) -> bool:
    if isinstance(key, rsa.RSAPublicKey):
        return key.key_size in _RSA_BITS and key.public_numbers().e in _RSA_EXPONENTS
    if isinstance(key, ec.EllipticCurvePublicKey):
        return isinstance(key.curve, _CURVES)
    return isinstance(key, ed25519.Ed25519PublicKey)


def _names(leaf: Certificate, hostname: str) -> bool:
    """A wildcard stands for exactly the first label, and the common name is never read."""
    accepted = (hostname, f"*.{hostname.partition('.')[2]}")
    names = _extension(leaf, x509.SubjectAlternativeName)
    hosts = names.get_values_for_type(x509.DNSName) if names else ()
    return any(host.isascii() and host.lower() in accepted for host in hosts)


def _extension(certificate: Certificate, kind: type[E]) -> E | None:
    return next((each.value for each in certificate.extensions if isinstance(each.value, kind)), None)
