"""Certificate chains: those that Go's client trusts, and those that it does not.

Each shape takes the backend's host name and returns its Identity. The differential tests hold the tables
to a real API server.
"""

import ipaddress
import ssl
import warnings
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from proxy.certs.tls import KeyPair
from tests.support.certificates import Identity

PEM, DER = serialization.Encoding.PEM, serialization.Encoding.DER
CA = x509.BasicConstraints(True, None)
NOVELTY = x509.UnrecognizedExtension(x509.ObjectIdentifier("1.3.6.1.4.1.32473.1"), b"\x05\x00")
FOR_CLIENTS = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
FOR_SERVERS = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
FOR_ANYTHING = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE])
ONLY_SIGNS_DATA = x509.KeyUsage(True, *[False] * 8)
DAMAGED = b"-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n"


class Issued(NamedTuple):
    certificate: x509.Certificate
    key: object
    pem: bytes


def issue(host=None, by=None, *extensions, cn=None, organization=None, key=None, days=(-2, 7), serial=None):
    """A leaf if it has a host, and a CA if not. `extensions` add to that one, or replace it."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    parts = {NameOID.COMMON_NAME: cn, NameOID.ORGANIZATION_NAME: organization}
    subject = x509.Name([x509.NameAttribute(oid, text) for oid, text in parts.items() if text])
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=by.certificate.subject if by else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number() if serial is None else serial,
        not_valid_before=now + timedelta(days=days[0]),
        not_valid_after=now + timedelta(days=days[1]),
    )
    for each in {each.oid: each for each in (named(host) if host else CA, *extensions)}.values():
        is_name = isinstance(each, x509.SubjectAlternativeName)
        is_hint = isinstance(each, x509.AuthorityKeyIdentifier | x509.SubjectKeyIdentifier)
        builder = builder.add_extension(each, critical=not (is_hint or (is_name and bool(subject.rdns))))
    signer = by.key if by else key
    with warnings.catch_warnings(action="ignore"):  # A serial of 0 is frowned upon.
        made = builder.sign(
            signer, None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256()
        )
    return Issued(made, key, made.public_bytes(PEM))


def named(*hosts, address=None):
    addresses = [x509.IPAddress(ipaddress.ip_address(address))] if address else []
    return x509.SubjectAlternativeName([*map(x509.DNSName, hosts), *addresses])


def serving(leaf, trusted, chain=b""):
    key = leaf.key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Identity(trusted, KeyPair(leaf.pem + chain, key))


def signed(host, ca=None, *extensions, **leaf):
    ca = ca or issue(cn="ca")
    return serving(issue(host, ca, *extensions, **leaf), ca.pem)


def trusted_directly(leaf):
    return serving(leaf, leaf.pem)


def namesakes(host, leaf=(), ca=(), **options):
    """A CA and a leaf with one subject, each with more extensions. OpenSSL alone never trusts these."""
    return signed(host, issue(None, None, *ca, cn="same"), *leaf, cn="same", **options)


def under_an_intermediate(host, root=(), middle=(), cn="intermediate", **options):
    top = issue(None, None, *root, cn="root")
    between = issue(None, top, *middle, cn=cn, **options)
    return serving(issue(host, between, cn=cn if cn == "root" else "leaf"), top.pem, between.pem)


def constrained(permitted=None, excluded=None):
    def subtrees(text):
        if text:
            return [x509.IPAddress(ipaddress.ip_network(text)) if "/" in text else x509.DNSName(text)]
        return None

    return x509.NameConstraints(subtrees(permitted), subtrees(excluded))


def rsa_key(bits=2048):
    return rsa.generate_private_key(65537, bits)


def long_exponent_key(bits=2048):
    """One signature of it takes as long to check as to make."""
    usual = rsa_key(bits).private_numbers()
    swapped = rsa.RSAPublicNumbers(usual.d, usual.public_numbers.n)
    return rsa.RSAPrivateNumbers(usual.p, usual.q, 65537, 65537, 65537, usual.iqmp, swapped).private_key()


def under_many_cas(host, count, key=None):
    """Each CA signs the next. The first is trusted, and the backend shows the others."""
    cas = [issue(cn="ca 0", key=key)]
    for number in range(1, count):
        cas.append(issue(by=cas[-1], cn=f"ca {number}", key=key))
    return serving(issue(host, cas[-1], cn="leaf"), cas[0].pem, b"".join(each.pem for each in cas[:0:-1]))


def _in_an_untidy_bundle(host):
    good = signed(host, cn="leaf")
    bundle = b"\xef\xbb\xbf# caf\xc3\xa9\n" + issue(cn="old", days=(-2, -1)).pem + good.pair.key + good.ca
    return Identity(bundle.replace(b"\n", b"\r\n"), good.pair)


def _beside(good, before=b"", after=b""):
    return Identity(before + good.ca + after, good.pair)


def _by_a_ca_since_renewed(host):
    """The leaf names its issuer's serial, as `openssl x509` has it with `authorityKeyIdentifier=issuer`."""
    old = issue(cn="ca")
    issuer = [x509.DirectoryName(old.certificate.issuer)]
    hint = x509.AuthorityKeyIdentifier(None, issuer, old.certificate.serial_number)
    return serving(issue(host, old, hint, cn="leaf"), issue(cn="ca", key=old.key).pem)


def _with_another_key_identifier(host):
    ca = issue(None, None, x509.SubjectKeyIdentifier(b"new"), cn="ca")
    return signed(host, ca, x509.AuthorityKeyIdentifier(b"old", None, None), cn="leaf")


def _last_of_many_namesakes(host):
    others = [issue(None, None, x509.SubjectKeyIdentifier(b"%d" % n), cn="same").pem for n in range(120)]
    hints = [x509.AuthorityKeyIdentifier(b"own", None, None)], [x509.SubjectKeyIdentifier(b"own")]
    return _beside(namesakes(host, *hints), b"".join(others))


def _past_a_dead_end(host):
    """The intermediate is sent twice: first from a root that is not trusted."""
    root = issue(cn="root")
    middle = issue(by=root, cn="intermediate")
    crossed = issue(by=issue(cn="retired root"), cn="intermediate", key=middle.key)
    return serving(issue(host, middle, cn="leaf"), root.pem, crossed.pem + middle.pem)


def _signed_with_sha1(host):
    """`cryptography` no longer issues these, so the algorithm and the signature are exchanged afterwards."""
    ca = issue(cn="same", key=rsa_key())
    leaf = issue(host, ca, cn="same")
    sha256, sha1 = bytes.fromhex("2a864886f70d01010b"), bytes.fromhex("2a864886f70d010105")
    content = leaf.certificate.tbs_certificate_bytes.replace(sha256, sha1)
    signature = ca.key.sign(content, padding.PKCS1v15(), hashes.SHA1())
    der = leaf.certificate.public_bytes(DER).replace(sha256, sha1)[: -len(signature)] + signature
    return serving(leaf._replace(pem=ssl.DER_cert_to_PEM_cert(der).encode()), ca.pem)


def _with_its_own_root(host):
    forger = issue(cn="same")
    return serving(issue(host, forger, cn="same"), issue(cn="same").pem, forger.pem)


def _before_a_genuine_leaf(host):
    genuine = namesakes(host)
    return serving(issue(host, cn="same"), genuine.ca, genuine.pair.certificate)


def _by_a_leaf(host, trusted=False):
    ca = issue(cn="ca")
    other = issue("backend.other.svc", ca, cn="other")
    return serving(issue(host, other, cn="leaf"), (other if trusted else ca).pem, other.pem)


def _in_a_maze(host):
    """Each of these signs every other, so there are more paths than could ever be tried."""
    first = issue(cn="maze")
    maze = [issue(None, first, named(f"{n}.example"), cn="maze", key=first.key).pem for n in range(9)]
    return serving(issue(host, first, cn="leaf"), issue(cn="maze").pem, b"".join(maze))


def _by_a_ca_of_version_1(host):
    """`openssl req -x509` makes one where it has no configuration. `cryptography` cannot."""
    ca = issue(cn="ca")
    name, key = ca.certificate.subject.public_bytes(), ca.key.public_key()
    algorithm = bytes.fromhex("300a06082a8648ce3d040302")
    validity = _der(0x30, _der(0x17, b"200101000000Z"), _der(0x17, b"491231000000Z"))
    public = key.public_bytes(DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    content = _der(0x30, _der(2, b"\1"), algorithm, name, validity, name, public)
    signature = _der(3, b"\0", ca.key.sign(content, ec.ECDSA(hashes.SHA256())))
    pem = ssl.DER_cert_to_PEM_cert(_der(0x30, content, algorithm, signature)).encode()
    return serving(issue(host, ca, cn="leaf"), pem)


def _der(tag, *parts):
    content = b"".join(parts)
    size = len(content).to_bytes(2).lstrip(b"\0")
    return bytes([tag] if len(content) < 128 else [tag, 128 + len(size)]) + size + content


TRUSTED = {
    "a self-signed leaf": lambda host: trusted_directly(issue(host, cn="leaf")),
    "a self-signed leaf with no subject": lambda host: trusted_directly(issue(host)),
    "an empty subject": signed,
    "a CA with an empty subject": lambda host: signed(host, issue(by=issue(cn="ca"))),
    "no common name": lambda host: signed(host, issue(organization="ca"), organization="leaf"),
    "a CA with serial 0": lambda host: signed(host, issue(cn="ca", serial=0), cn="leaf"),
    "a signed leaf, trusted directly": lambda host: trusted_directly(issue(host, issue(cn="ca"), cn="leaf")),
    "a leaf named like its CA, trusted directly": lambda host: trusted_directly(
        issue(host, issue(cn="same"), cn="same")
    ),
    "an RSA key": lambda host: signed(host, cn="leaf", key=rsa_key()),
    "a wildcard": lambda host: signed(host.replace("backend", "*"), cn="leaf"),
    "an intermediate": under_an_intermediate,
    "an untidy bundle": _in_an_untidy_bundle,
    "a damaged certificate in the bundle": lambda host: _beside(namesakes(host), DAMAGED),
    "the first of two CAs with one name": lambda host: _beside(
        signed(host, cn="leaf"), after=issue(cn="ca").pem
    ),
    "the second of two CAs with one name": lambda host: _beside(signed(host, cn="leaf"), issue(cn="ca").pem),
    "the last of many CAs with one name": _last_of_many_namesakes,
    "a leaf that names its renewed CA's old serial": _by_a_ca_since_renewed,
    "a leaf that names another key identifier": _with_another_key_identifier,
    "a leaf named like its CA": namesakes,
    "a leaf named like its CA, which has serial 0": lambda host: signed(
        host, issue(cn="same", serial=0), cn="same"
    ),
    "a leaf named like its CA, in RSA": lambda host: signed(host, issue(cn="same", key=rsa_key()), cn="same"),
    "a leaf named like its CA, in Ed25519": lambda host: signed(
        host, issue(cn="same", key=ed25519.Ed25519PrivateKey.generate()), cn="same"
    ),
    "a leaf named like its CA, with a wildcard in capitals": lambda host: namesakes(
        host.replace("backend", "*").upper()
    ),
    "one name for root, intermediate and leaf": lambda host: under_an_intermediate(
        host, [x509.BasicConstraints(True, 1)], cn="root"
    ),
    "an intermediate that is also cross-signed": _past_a_dead_end,
    "a name that the CA permits": lambda host: namesakes(host, ca=[constrained("svc", "other.svc")]),
    "a name under a domain that the CA permits": lambda host: under_an_intermediate(
        host, [constrained(".svc", "other.svc")]
    ),
    "a CA in Ed25519": lambda host: signed(host, issue(cn="ca", key=ed25519.Ed25519PrivateKey.generate())),
    "a CA with an RSA key of 1,024 bits": lambda host: signed(host, issue(cn="ca", key=rsa_key(1024))),
    "a CA of version 1": _by_a_ca_of_version_1,
    "critical usages": lambda host: namesakes(host, [FOR_SERVERS, ONLY_SIGNS_DATA], [FOR_SERVERS]),
    "the longest chain": lambda host: under_many_cas(host, 10),
    "an address that the CA permits": lambda host: namesakes(
        host, [named(host, address="127.0.0.1")], [constrained("127.0.0.0/8")]
    ),
    "a leaf for any purpose": lambda host: signed(host, None, FOR_ANYTHING, cn="leaf"),
    "a trusted leaf that may only sign certificates": lambda host: trusted_directly(
        issue(host, None, CA, x509.KeyUsage(*[False] * 5, True, *[False] * 3), cn="leaf")
    ),
    "an RSA key of 1,024 bits": lambda host: signed(host, cn="leaf", key=rsa_key(1024)),
}

_NO_ISSUER, _OTHER_NAME, _CONSTRAINED = "no trusted CA signed it", "does not name", "name constraints"
# Each with the cause that the proxy gives.
UNTRUSTED = {
    "another CA of the same name": (
        lambda host: Identity(issue(cn="ca").pem, signed(host, cn="leaf").pair),
        _NO_ISSUER,
    ),
    "another CA with an empty subject": (
        lambda host: Identity(issue().pem, signed(host, issue()).pair),
        _NO_ISSUER,
    ),
    "a forged root sent along": (_with_its_own_root, _NO_ISSUER),
    "a forged leaf before a genuine one": (_before_a_genuine_leaf, "may not sign"),
    "a sibling of the trusted leaf": (
        lambda host: serving(issue(host, ca := issue(cn="ca"), cn="leaf"), issue(host, ca, cn="leaf").pem),
        _NO_ISSUER,
    ),
    "another name": (lambda host: namesakes("backend.other.svc"), _OTHER_NAME),
    "another name, trusted directly": (lambda host: trusted_directly(issue("other.svc")), _OTHER_NAME),
    "a longer name": (lambda host: namesakes(f"{host}.cluster.local"), _OTHER_NAME),
    "a wildcard for two labels": (lambda host: namesakes("*.svc"), _OTHER_NAME),
    "a wildcard for part of a label": (lambda host: namesakes(host.replace("backend", "b*")), _OTHER_NAME),
    "the name only as common name": (lambda host: signed(None, cn=host), _OTHER_NAME),
    "an expired leaf": (lambda host: namesakes(host, days=(-2, -1)), "expired"),
    "an expired leaf, trusted directly": (
        lambda host: trusted_directly(issue(host, days=(-2, -1))),
        "expired",
    ),
    "an expired intermediate": (lambda host: under_an_intermediate(host, days=(-2, -1)), "expired"),
    "an expired CA": (lambda host: signed(host, issue(cn="ca", days=(-2, -1)), cn="leaf"), "expired"),
    "a leaf from the future": (lambda host: namesakes(host, days=(1, 2)), "not valid before"),
    "a CA from the future": (lambda host: signed(host, issue(cn="ca", days=(1, 2))), "not valid before"),
    "a leaf as issuer": (_by_a_leaf, "may not sign"),
    "a trusted leaf as issuer": (lambda host: _by_a_leaf(host, trusted=True), "may not sign"),
    "an issuer that says it is no CA": (
        lambda host: under_an_intermediate(host, middle=[x509.BasicConstraints(False, None)]),
        "may not sign",
    ),
    "a CA whose key may not sign certificates": (
        lambda host: namesakes(host, ca=[ONLY_SIGNS_DATA]),
        "may not sign",
    ),
    "too long a path": (
        lambda host: under_an_intermediate(host, [x509.BasicConstraints(True, 0)]),
        "path length",
    ),
    "a name that the CA does not permit": (
        lambda host: namesakes(host, ca=[constrained("vc")]),
        _CONSTRAINED,
    ),
    "a name that the CA excludes": (
        lambda host: namesakes(host, ca=[constrained(None, "SVC")]),
        _CONSTRAINED,
    ),
    "a second name that the CA does not permit": (
        lambda host: namesakes(host, [named(host, "other.example")], [constrained("svc")]),
        _CONSTRAINED,
    ),
    "an address that the CA excludes": (
        lambda host: namesakes(host, [named(host, address="127.0.0.1")], [constrained(None, "127.0.0.0/8")]),
        _CONSTRAINED,
    ),
    "a name that the root does not permit its intermediate": (
        lambda host: under_an_intermediate(host, [constrained("example")]),
        _CONSTRAINED,
    ),
    "a critical constraint on subjects": (
        lambda host: namesakes(
            host, ca=[x509.NameConstraints([x509.DirectoryName(x509.Name.from_rfc4514_string("O=a"))], None)]
        ),
        _CONSTRAINED,
    ),
    "a leaf for clients": (lambda host: namesakes(host, [FOR_CLIENTS]), "server authentication"),
    "a CA for clients": (lambda host: namesakes(host, ca=[FOR_CLIENTS]), "server authentication"),
    "a SHA-1 signature": (_signed_with_sha1, "weak"),
    "a CA on a curve that Go lacks": (
        lambda host: _beside(
            signed(host, issue(cn="same", key=ec.generate_private_key(ec.SECP192R1())), cn="same"),
            issue(cn="other").pem,
        ),
        "weak",
    ),
    "an unknown critical extension": (lambda host: namesakes(host, [NOVELTY]), "critical extension"),
    "an unknown critical extension in the CA": (
        lambda host: namesakes(host, ca=[NOVELTY]),
        "critical extension",
    ),
    "a maze of intermediates": (_in_a_maze, "32 signatures"),
    "a CA with a long exponent": (
        lambda host: _beside(signed(host, issue(cn="ca", key=long_exponent_key())), issue(cn="other").pem),
        "unsupported key",
    ),
}

# Go trusts these, and the proxy does not. The manual lists them as differences.
UNSUPPORTED = {
    "an extension that spells out a default, which DER forbids": (
        lambda host: signed(host, None, x509.UnrecognizedExtension(CA.oid, bytes.fromhex("3003010100"))),
        "cannot be read",
    ),
    "a chain of eleven certificates": (lambda host: under_many_cas(host, 11), "over 10 certificates"),
    "a handshake of over 32 KiB": (
        lambda host: signed(host, None, named(host, *(f"{n:x<40}.example" for n in range(700))), cn="leaf"),
        "larger than 32 KiB",
    ),
    "a leaf named like its CA, whose name constraint starts with a dot": (
        lambda host: namesakes(host, ca=[constrained(".svc")]),
        _CONSTRAINED,
    ),
}
