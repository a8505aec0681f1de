"""What a probe makes of a real server on loopback, and of a certificate's dates."""

import asyncio
import socket

import pytest

from proxy.backend import probe as probing
from proxy.backend.dialer import Dialer
from proxy.backend.probe import EXPIRING, expiry, probe
from proxy.certs import tls
from proxy.routing.table import Endpoint
from tests.support.certificates import identity
from tests.support.chains import DAMAGED, DER, issue

HOST = "backend.team.svc"
SERVING = identity(HOST)


async def probed(serve, charge=lambda _: None):
    """The reason that a probe gives, and what `serve` made of its connection."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def accept():
            with listener.accept()[0] as connection:
                return serve(connection)

        endpoint = Endpoint(*listener.getsockname(), HOST, SERVING.ca)
        fault, served = await asyncio.gather(
            probe(Dialer(), endpoint, charge, False),
            asyncio.to_thread(accept),
        )
    return fault and fault.reason, served


async def test_a_probe_sends_nothing_ends_its_connection_in_order_and_charges_its_handshake():
    def serve(connection):
        context = tls.server_context(SERVING.pair)
        with context.wrap_socket(connection, server_side=True, suppress_ragged_eofs=False) as secured:
            return secured.recv(1)

    charges = []
    assert await probed(serve, charges.append) == (None, b"")
    assert sum(charges) > 0


async def test_a_port_that_does_not_speak_tls_is_named():
    def serve(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    assert await probed(serve) == ("TLSHandshakeFailed", None)


async def test_a_silent_server_is_a_timeout(monkeypatch):
    def serve(connection):
        while connection.recv(4096):
            pass

    monkeypatch.setattr(probing, "TIMEOUT_SECONDS", 0.2)
    assert await probed(serve) == ("Timeout", None)


def reason(leaf_days, *ca_days, is_issued=False):
    leaf = issue(HOST, days=leaf_days).certificate.public_bytes(DER)
    bundle = DAMAGED + b"".join(issue(cn="ca", days=each).pem for each in ca_days)
    fault = expiry(leaf, Endpoint("127.0.0.1", 443, HOST, bundle), is_issued)
    return fault and fault.reason


@pytest.mark.parametrize(
    ("lifetime", "fine", "late"),
    [(7, 0.9, 0.6), (90, 6.5, 5.5), (3650, 6.5, 5.5), (1 / 24, 20 / 1440, 9 / 1440)],
    ids=["a week", "90 days", "ten years", "an hour"],
)
def test_a_certificate_is_about_to_expire_only_once_its_renewal_is_late(lifetime, fine, late):
    assert [reason((left - lifetime, left), (-1, 3650)) for left in (fine, late)] == [None, EXPIRING]


def test_a_ca_that_ends_counts_unless_a_newer_one_stands_beside_it():
    assert (reason((-1, 30), (-365, 1)), reason((-1, 30), (-365, 1), (-1, 365))) == (EXPIRING, None)


def test_an_issued_certificate_that_was_not_loaded_again_gets_a_months_notice():
    assert [reason((left - 365, left), (-1, 3650), is_issued=True) for left in (31, 29)] == [None, EXPIRING]
