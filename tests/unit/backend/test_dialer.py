"""What a backend's handshake may cost, and who pays for it."""

import asyncio
import gc
import time
from unittest import mock

import pytest

from proxy.backend import dialer
from proxy.backend.dialer import Dialer
from proxy.backend.errors import UnreachableError
from proxy.routing.table import Endpoint
from proxy.trust import verification
from tests.support import chains
from tests.support.backend import Backend

HOST = "backend.team.svc"


async def dial(serving, charge=lambda _: None):
    with Backend(serving) as backend:
        endpoint = Endpoint(backend.host, backend.port, HOST, serving.ca)
        (await Dialer().dial(endpoint, time.monotonic() + 30, charge)).close()
        await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("count", "cause"), [(60, "larger than 32 KiB"), (20, "over 10 certificates"), (5, "unsupported key")]
)
async def test_no_library_is_asked_about_cas_with_a_long_exponent(count, cause):
    serving = chains.under_many_cas(HOST, count, chains.long_exponent_key())
    with (
        mock.patch.object(verification, "verification") as by_cryptography,
        mock.patch.object(verification.crypto, "X509StoreContext") as by_openssl,
        pytest.raises(UnreachableError, match=cause),
    ):
        await dial(serving)
    assert by_cryptography.mock_calls == by_openssl.mock_calls == []


async def test_openssls_part_of_a_handshake_is_charged_and_so_is_the_verification():
    charges, before_verifying = [], []
    with mock.patch("proxy.backend.dialer.verify", lambda *_: before_verifying.extend(charges)):
        await dial(chains.signed(HOST), charges.append)
    assert 0 < sum(before_verifying) < sum(charges)


async def test_a_handshake_that_is_cut_off_leaves_nothing_behind(monkeypatch):
    def transports():
        gc.collect()
        return sum(type(each) is dialer._HandshakeLoop for each in gc.get_objects())

    before = transports()
    monkeypatch.setattr(dialer, "MAX_HANDSHAKE_BYTES", 10)
    with pytest.raises(UnreachableError, match="handshake is larger"):
        await dial(chains.signed(HOST))
    await asyncio.sleep(0)
    assert transports() <= before
