"""What a backend makes the proxy do is bounded, and charged to its namespace."""

import asyncio
import gzip
import time
from types import SimpleNamespace

import pytest

from proxy.backend import dialer
from proxy.backend.pool import AllPools, Pool
from proxy.budgets import stopwatch
from proxy.budgets.budget import Claim
from proxy.budgets.errors import BusyError, LimitError
from proxy.dispatch.encodings import as_json
from proxy.routing.table import Endpoint
from tests.support.backend import Backend, Reply
from tests.support.certificates import identity
from tests.support.dispatch import new_claim

HOST = "backend.team.svc"


async def post(backend, claim):
    pool = Pool(Endpoint(backend.host, backend.port, HOST, backend.identity.ca), AllPools())
    head = b"POST /path?timeout=30s HTTP/1.1\r\nContent-Length: 0\r\n\r\n"
    try:
        return await pool.post(head, b"", time.monotonic() + 30, claim)
    finally:
        pool.close()


@pytest.fixture
def claim():
    """Of a namespace that never earns anything back."""
    return new_claim(max_patch_share=1e-9)


async def test_each_retrys_handshake_is_charged_and_needs_a_share_that_is_not_spent(claim):
    claim.charge(0.002 + 0.9995)  # All that is free, and all but half a millisecond of what is saved up.
    with Backend(identity(HOST)) as backend:
        backend.behaviours["/path"] = lambda call: Reply(status=429, headers={"Retry-After": "0"})
        with pytest.raises(BusyError, match="--max-patch-share"):
            await post(backend, claim)
        assert 1 <= len(backend.calls) < 10


async def test_inflating_stops_at_the_limit_on_an_answer(claim):
    with Backend(identity(HOST)) as backend:
        reply = Reply(gzip.compress(b" " * 20_000_000), headers={"Content-Encoding": "gzip"})
        backend.behaviours["/path"] = lambda call: reply
        with pytest.raises(LimitError, match="--max-answer-bytes"):
            await post(backend, claim)
    assert claim.budget.buffered < 5_000_000


@pytest.mark.parametrize("body", [b"&a [1]\nb: *a", b"[" * 500, b"b" * 20_000])
def test_yaml_that_is_costly_to_read_is_refused(body):
    with pytest.raises(LimitError, match="YAML"):
        as_json(b"response: " + body)


def test_a_long_error_page_is_the_backends_failure_and_no_limit():
    assert as_json(page := b"<html>" + b"x" * 20_000) == page


@pytest.mark.parametrize(
    "body",
    [
        b"response: !!int x",
        b"response: !!bool x",
        b"? [response]\n: b",
        b"response: !!python/name:id",
        b"response\xff",
    ],
)
def test_yaml_that_is_wrong_is_left_to_fail_as_json(body):
    assert as_json(body) == body


async def test_handshakes_that_a_backend_times_together_end_once_the_share_is_far_overdrawn(monkeypatch):
    budget, clock = new_claim().budget, SimpleNamespace(now=0, thread_time=lambda: clock.now)

    def costly(*_):
        clock.now += 0.2

    async def no_wait(_):
        """As if each had begun while there was no debt."""

    async def call(backend):
        with Claim(budget, time.monotonic() + 30) as claim, claim.waiting("the answer"):
            await post(backend, claim)

    monkeypatch.setattr(stopwatch, "time", clock)
    monkeypatch.setattr(dialer, "verify", costly)
    monkeypatch.setattr(Claim, "wait_to_connect", no_wait)
    budget.loop.set_rate(1e-9)
    with Backend(identity(HOST)) as backend:
        backend.behaviours["/path"] = lambda call: call.backend.released.wait(60) and Reply()
        endings = await asyncio.gather(*(call(backend) for _ in range(32)), return_exceptions=True)
    assert all(isinstance(each, BusyError) for each in endings)
    assert clock.now < 2
