"""Checking a backend without sending it anything: a connection, a handshake, and a look at the dates."""

import time
import warnings
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509

from proxy.backend import errors
from proxy.backend.dialer import Dialer
from proxy.model import names, wire
from proxy.routing.route import Fault
from proxy.routing.table import Endpoint
from proxy.trust.bundles import certificates

EXPIRING = "CertificateExpiring"
# Long enough for one lost SYN, which is sent again after a second, and for the handshake.
TIMEOUT_SECONDS = 3
# A certificate is about to expire once whatever renews it should have. Knative renews with one day of seven
# left, so that is a smaller part of its life. CloudNativePG renews with a week left, so it is less than that.
_LAST_PART, _SHORTEST_NOTICE, _LONGEST_NOTICE = 0.1, timedelta(minutes=10), timedelta(days=6)
# The proxy renews what it issues with months to spare, so one that is this old was never loaded again.
_ISSUED_NOTICE = timedelta(days=30)
_FIXES: dict[type[errors.CallError], str] = {
    errors.RefusedError: "check that the Service has a ready Pod, which listens on its targetPort",
    errors.HandshakeError: "name a port that serves TLS 1.2 or later, with a short certificate chain",
    errors.UntrustedError: "serve a valid certificate from the route's CA, or correct that CA",
    errors.WrongNameError: "add that to its DNS names",
}
_UNREACHED = "check that the backend runs, and that no NetworkPolicy keeps the proxy's Pods out"


class _Validity(NamedTuple):
    end: datetime
    start: datetime

    @property
    def notice(self) -> timedelta:
        return min(max((self.end - self.start) * _LAST_PART, _SHORTEST_NOTICE), _LONGEST_NOTICE)


async def probe(
    dialer: Dialer, endpoint: Endpoint, charge: Callable[[float], None], is_issued: bool
) -> Fault | None:
    """What is wrong with the backend, if anything. It is trusted exactly as for a call.

    `charge` gets the handshake's processor time. `is_issued` says that the route has `issueCertificate`.
    """
    where = f"{endpoint.hostname}:{endpoint.port}"
    deadline = time.monotonic() + TIMEOUT_SECONDS
    try:
        connection = await dialer.dial(endpoint, deadline, charge)
        try:
            return expiry(connection.peer_certificates()[0], endpoint, is_issued)
        finally:
            connection.say_goodbye()
    except TimeoutError:
        cause = f"timed out: no TLS connection to {where} within {TIMEOUT_SECONDS} s"
        return Fault(errors.CallTimeoutError.reason, f"{cause}; {_UNREACHED}")
    except errors.CallError as error:
        return Fault(error.reason, f"{error.cause}; {_FIXES.get(type(error), _UNREACHED)}")


def expiry(leaf: bytes, endpoint: Endpoint, is_issued: bool) -> Fault | None:
    """`leaf` is in DER. An old CA beside a newer one is part of a rotation, so the last to end counts."""
    subject, now = f"the certificate of {endpoint.hostname}:{endpoint.port}", datetime.now(UTC)
    with warnings.catch_warnings(action="ignore"):  # It warns of a serial of 0, which Go accepts.
        own = _validity(x509.load_der_x509_certificate(leaf))
    if is_issued and own.end - now < _ISSUED_NOTICE:
        fix = f"restart the backend, so that it loads Secret {names.BACKEND_SECRET} again"
        return _expiring(subject, own, fix)
    if own.end - now < own.notice:
        return _expiring(subject, own, "renew it")
    ca = max(map(_validity, certificates(endpoint.ca)), default=None)
    return _expiring("the route's CA", ca, "renew it") if ca and ca.end - now < ca.notice else None


def _expiring(subject: str, validity: _Validity, fix: str) -> Fault:
    return Fault(EXPIRING, f"{subject} expires at {wire.timestamp(validity.end)}; {fix}")


def _validity(certificate: x509.Certificate) -> _Validity:
    return _Validity(certificate.not_valid_after_utc, certificate.not_valid_before_utc)
