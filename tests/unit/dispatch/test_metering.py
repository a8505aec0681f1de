"""What a backend makes the proxy do is bounded, and charged to its namespace."""

import gzip
import time
from unittest import mock

import pytest

from proxy.backend.errors import CallError
from proxy.backend.pool import Connections, Pool
from proxy.dispatch.budgets import Budget, Reservation
from proxy.dispatch.encodings import as_json
from proxy.routing.table import Endpoint
from tests.support.backend import Backend, Reply
from tests.support.certificates import identity
from tests.support.dispatch import limited

HOST = "backend.team.svc"


async def post(backend, meter):
    pool = Pool(Endpoint(backend.host, backend.port, HOST, backend.identity.ca), Connections())
    head = b"POST /path?timeout=30s HTTP/1.1\r\nContent-Length: 0\r\n\r\n"
    try:
        return await pool.post(head, b"", time.monotonic() + 30, meter)
    finally:
        pool.close()


@pytest.fixture
def meter():
    """Of a namespace that never earns anything back."""
    return Reservation(Budget(limited(max_patch_share=1e-9)))


async def test_a_retry_is_charged_and_needs_a_share_that_is_not_spent(meter):
    with Backend(identity(HOST)) as backend, mock.patch("proxy.backend.retries._RETRY_SECONDS", 0.4):
        backend.behaviours["/path"] = lambda call: Reply(status=429, headers={"Retry-After": "0"})
        with pytest.raises(CallError, match="--max-patch-share"):
            await post(backend, meter)
        assert len(backend.calls) == 3


async def test_inflating_stops_at_the_limit_on_an_answer(meter):
    with Backend(identity(HOST)) as backend:
        reply = Reply(gzip.compress(b" " * 20_000_000), headers={"Content-Encoding": "gzip"})
        backend.behaviours["/path"] = lambda call: reply
        with pytest.raises(CallError, match="--max-answer-bytes"):
            await post(backend, meter)
    assert meter.budget.buffered < 5_000_000


@pytest.mark.parametrize("body", [b"a: &a [1]\nb: *a", b"[" * 500, b"a: " + b"b" * 20_000])
def test_yaml_that_is_costly_to_read_is_refused(body):
    with pytest.raises(CallError, match="YAML"):
        as_json(body)


@pytest.mark.parametrize(
    "body", [b"a: !!int x", b"a: !!bool x", b"? [a]\n: b", b"a: !!python/name:id", b"\xff"]
)
def test_yaml_that_is_wrong_is_left_to_fail_as_json(body):
    assert as_json(body) == body
