"""A review's memory is free once it is answered. The collector is off here, so a cycle shows as a leak."""

import asyncio
import gc
import json
import sys
from contextlib import asynccontextmanager, suppress

import pytest

from proxy.backend import pool
from proxy.backend.connection import Connection
from proxy.model.admission import Review
from tests.support.backend import Backend, Reply, patch
from tests.support.certificates import identity
from tests.support.dispatch import Dispatch, context
from tests.support.manifests import route, service, webhook
from tests.support.site import review


@pytest.fixture
def backend():
    with Backend(identity("backend.team.svc")) as backend:
        backend.behaviours["/bad-patch"] = lambda call: patch({"op": "remove", "path": "/missing"})
        backend.behaviours["/huge"] = lambda call: Reply(b" " * 5_000_000)
        yield backend


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()


@asynccontextmanager
async def dispatching(directory, backend, **lists):
    fields = {"service": {"name": "backend", "port": backend.port}, "caBundle": backend.identity.ca_bundle}
    objects = [
        route("team", "main", fields, **lists),
        service("team", port=backend.port, clusterIP="127.0.0.1"),
    ]
    dispatch = Dispatch(directory, objects)
    running = asyncio.create_task(dispatch.backends.run())
    try:
        yield dispatch
    finally:
        running.cancel()
        await asyncio.wait([running])


async def holders_after(judge, seconds=60, cancel_after=None):
    """How many references to a review's body outlive its answer."""
    body = json.dumps(review("team")).encode()
    before = sys.getrefcount(body)
    with suppress(TimeoutError):
        await asyncio.wait_for(judge(Review(body), context(seconds)), cancel_after)
    for _ in range(3):  # The loop still holds the callbacks that it has just run.
        await asyncio.sleep(0)
    return sys.getrefcount(body) - before


@pytest.mark.parametrize(
    "path", ["/allow", "/label", "/error", "/garbage", "/hang-up", "/huge", "/bad-patch"]
)
async def test_nothing_holds_a_review_once_it_is_answered(tmp_path, backend, path):
    hooks = [webhook(path), webhook(path, name="again.example.com")]
    async with dispatching(tmp_path, backend, validating=hooks, mutating=hooks) as dispatch:
        assert await holders_after(dispatch.validate) == 0
        assert await holders_after(dispatch.mutate) == 0
        budget = dispatch.budgets.of("team")
        assert (budget.calls, budget.buffered) == (0, 0)


@pytest.mark.parametrize("ending", [{"seconds": 0.2}, {"cancel_after": 0.2}], ids=["timed out", "cancelled"])
@pytest.mark.parametrize(
    "hook",
    [webhook("/hang"), webhook("/allow", matchConditions=[{"name": "queued", "expression": "1 + 1 == 2"}])],
    ids=["call", "condition with no worker"],
)
async def test_nothing_holds_a_review_that_was_given_up(tmp_path, backend, hook, ending):
    async with dispatching(tmp_path, backend, validating=[hook]) as dispatch:
        assert await holders_after(dispatch.validate, **ending) == 0
        budget = dispatch.budgets.of("team")
        assert (budget.calls, budget.buffered) == (0, 0)


async def test_nothing_holds_a_review_whose_backend_is_down(tmp_path, backend):
    async with dispatching(tmp_path, backend, validating=[webhook("/allow")]) as dispatch:
        backend.stop()
        assert await holders_after(dispatch.validate) == 0
        assert "refused" in dispatch.failures[0]


async def test_a_closed_connection_is_freed(tmp_path, backend):
    gc.collect()
    async with dispatching(tmp_path, backend, validating=[webhook("/error")]) as dispatch:
        await holders_after(dispatch.validate)
        assert not [each for each in gc.get_objects() if type(each) is Connection]


async def test_a_call_that_is_ended_as_its_handshake_completes_leaves_the_socket_to_its_transport(
    tmp_path, backend, monkeypatch
):
    made, sockets, lost = Connection.connection_made, [], asyncio.Event()

    def made_and_cancelled(connection, transport):
        made(connection, transport)
        sockets.append(transport.get_extra_info("socket"))
        call.cancel()

    monkeypatch.setattr(Connection, "connection_made", made_and_cancelled)
    monkeypatch.setattr(Connection, "connection_lost", lambda *_: lost.set())
    async with dispatching(tmp_path, backend, validating=[webhook("/allow")]) as dispatch:
        received = Review(json.dumps(review("team")).encode())
        call = asyncio.create_task(dispatch.validate(received, context()))
        await asyncio.wait([call])
        assert lost.is_set() or sockets[0].fileno() >= 0
        await lost.wait()
        assert sockets[0].fileno() < 0


async def test_idle_connections_are_bounded(tmp_path, backend, monkeypatch):
    monkeypatch.setattr(pool, "MAX_IDLE", 2)
    hooks = [webhook("/allow", name=f"number-{number}.example.com") for number in range(5)]
    async with dispatching(tmp_path, backend, validating=hooks) as dispatch:
        for _ in range(2):
            await dispatch.validate(Review(json.dumps(review("team")).encode()), context())
    first, second = ({call.peer for call in calls} for calls in (backend.calls[:5], backend.calls[5:]))
    assert (len(first), len(first & second)) == (5, 2)
