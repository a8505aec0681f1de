"""The format of a certificate Secret's data, and new keys in that format. No key is ever recorded."""

import base64
import re
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtensionOID

_KEY_FORMATS = {
    "PRIVATE KEY": serialization.PrivateFormat.PKCS8,
    "EC PRIVATE KEY": serialization.PrivateFormat.TraditionalOpenSSL,
}
_FROM_THE_KEY = "derived from the key"
_IDENTIFIERS = (ExtensionOID.SUBJECT_KEY_IDENTIFIER, ExtensionOID.AUTHORITY_KEY_IDENTIFIER)


def format_of(data):
    """All that two Secrets from the same code have in common."""
    describe = {"crt": _certificate_format, "key": _key_format}
    return {name: describe[name.rpartition(".")[2]](base64.b64decode(data[name])) for name in sorted(data)}


def generate(formats):
    """A Secret's data, of which `format_of` gives `formats`."""
    data, keys = {}, {}
    for name in ("ca", "tls"):
        wanted = formats.get(f"{name}.key", formats["tls.key"])  # An issued Secret keeps no CA's key.
        keys[name] = ec.generate_private_key(getattr(ec, wanted["curve"].upper())())
        data[f"{name}.key"] = keys[name].private_bytes(
            serialization.Encoding.PEM, _KEY_FORMATS[wanted["label"]], serialization.NoEncryption()
        )
        data[f"{name}.crt"] = _issue(formats[f"{name}.crt"], keys[name].public_key(), keys["ca"])
    return {name: base64.b64encode(pem).decode() for name, pem in data.items() if name in formats}


def _key_format(pem):
    key = serialization.load_pem_private_key(pem, password=None)
    return {"label": re.match(r"-----BEGIN (.*?)-----", pem.decode())[1], "curve": key.curve.name}


def _certificate_format(pem):
    (certificate,) = x509.load_pem_x509_certificates(pem)
    lifetime = certificate.not_valid_after_utc - certificate.not_valid_before_utc
    return {
        "subject": _without_random_suffix(certificate.subject),
        "issuer": _without_random_suffix(certificate.issuer),
        "seconds": int(lifetime.total_seconds()),
        "hash": certificate.signature_hash_algorithm.name,
        "extensions": {
            each.oid.dotted_string: {
                "critical": each.critical,
                "value": _FROM_THE_KEY if each.oid in _IDENTIFIERS else each.value.public_bytes().hex(),
            }
            for each in certificate.extensions
        },
    }


def _without_random_suffix(name):
    return re.sub(r"-[0-9a-f]{8}$", "-00000000", name.rfc4514_string())


def _issue(wanted, public_key, ca_key):
    start = datetime.now(UTC) - timedelta(hours=1)
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string(wanted["issuer"]),
        subject_name=x509.Name.from_rfc4514_string(wanted["subject"]),
        public_key=public_key,
        serial_number=x509.random_serial_number(),
    )
    builder = builder.not_valid_before(start).not_valid_after(start + timedelta(seconds=wanted["seconds"]))
    derived = (
        x509.SubjectKeyIdentifier.from_public_key(public_key),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
    )
    for dotted, extension in wanted["extensions"].items():
        oid = x509.ObjectIdentifier(dotted)
        if oid in _IDENTIFIERS:
            value = derived[_IDENTIFIERS.index(oid)]
        else:
            value = x509.UnrecognizedExtension(oid, bytes.fromhex(extension["value"]))
        builder = builder.add_extension(value, extension["critical"])
    signed = builder.sign(ca_key, getattr(hashes, wanted["hash"].upper())())
    return signed.public_bytes(serialization.Encoding.PEM)
