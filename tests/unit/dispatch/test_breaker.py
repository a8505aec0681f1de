"""A breaker frees controllers from a hung backend, and chooses no verdict. Time is simulated."""

import asyncio
import time

import pytest

from proxy.backend.breaker import BRIEF_SECONDS, EVIDENCE_SECONDS, TIMEOUTS_TO_OPEN
from proxy.routing.policy import Policy
from tests.support.backend import allow, deny
from tests.support.clock import on_fake_clock
from tests.support.dispatch import CONTROLLER, Dispatch, routed
from tests.support.manifests import config_map, rule, webhook
from tests.support.routes import compiled
from tests.support.simulation import HANGS, SimulatedBackends

IGNORE = {"failurePolicy": "Ignore"}


@pytest.fixture(autouse=True)
def backends(monkeypatch):
    """Each object says how long its call takes, and whether it is allowed."""
    return SimulatedBackends(monkeypatch, lambda _, obj: (obj["seconds"], allow() if obj["good"] else deny()))


def serving(directory, *hooks, **options):
    hooks = list(hooks) or [webhook("/a", **IGNORE), webhook("/b", rule("pods"))]
    return Dispatch(directory, routed("team", validating=hooks, mutating=hooks), **options)


def is_open(dispatch, position=0):
    hooks = [each for each in dispatch.table.routes("team")["main"].hooks if each.type == "validating"]
    return dispatch.backends.is_breaker_open(hooks[position])


async def write(dispatch, takes=HANGS, good=False, count=TIMEOUTS_TO_OPEN, **options):
    """The code of each write, and the seconds that it waited."""

    async def timed(task, started):
        response = await task
        return 200 if response.allowed else response.status.code, round(time.monotonic() - started, 2)

    started = time.monotonic()
    tasks = await dispatch.start(obj=config_map(seconds=takes, good=good), count=count, **options)
    return await asyncio.gather(*(timed(each, started) for each in tasks))


@on_fake_clock
async def test_after_a_controllers_workers_time_out_only_one_of_a_hundred_calls_waits_on(tmp_path):
    await write(dispatch := serving(tmp_path), count=5, user=CONTROLLER)
    assert (is_open(dispatch), is_open(dispatch, 1)) == (True, False)
    for _ in range(3):  # A probe that times out is followed by another.
        probe, *others = await write(dispatch, count=100, user=CONTROLLER)
        assert probe == (200, 10)
        assert all(code == 429 and seconds <= BRIEF_SECONDS for code, seconds in others)
    assert dispatch.budgets.commons.weight == 0


@on_fake_clock
async def test_a_controllers_queue_drains_at_once_however_slow_the_backend_normally_is(tmp_path):
    await write(dispatch := serving(tmp_path), 0.5)
    await write(dispatch)
    probe, started = asyncio.create_task(write(dispatch, count=1, user=CONTROLLER)), time.monotonic()
    await asyncio.sleep(0.01)
    for _ in range(30):
        await write(dispatch, count=1, user=CONTROLLER)
    assert time.monotonic() - started == pytest.approx(1)
    await probe


@pytest.mark.parametrize(
    ("user", "is_cut"),
    [
        ("alice", False),
        ("system:serviceaccount:team:deployer", False),
        ("system:serviceaccount:other-team:deployer", False),
        ("system:serviceaccount:argocd:controller", True),
        ("system:node:worker-1", True),
    ],
)
@on_fake_clock
async def test_only_writers_that_serve_the_whole_cluster_are_cut_short(tmp_path, user, is_cut):
    await write(dispatch := serving(tmp_path, policy=Policy(["argocd"])))
    assert [code for code, _ in await write(dispatch, 9, count=2, user=user)] == [403, 429 if is_cut else 403]


@pytest.mark.parametrize(
    ("field", "is_controller", "code"),
    [("metadata", True, 429), ("metadata", False, 403), ("spec", True, 403)],
)
@on_fake_clock
async def test_any_writer_that_creates_what_it_controls_is_cut_short(tmp_path, field, is_controller, code):
    await write(dispatch := serving(tmp_path))
    owned = config_map(seconds=9, good=False)
    owners = [{"kind": "Mall", "name": "a"}, {"kind": "Shop", "name": "a", "controller": is_controller}]
    owned[field] = owned.get(field, {}) | {"ownerReferences": owners, "finalizers": ["a"]}
    responses = await asyncio.gather(*await dispatch.start(obj=owned, count=2))
    assert [each.status.code for each in responses] == [403, code]


@on_fake_clock
async def test_a_call_that_the_backend_would_normally_answer_is_not_cut_off(tmp_path):
    await write(dispatch := serving(tmp_path), 0.4)
    await write(dispatch)
    retrying = asyncio.create_task(write(dispatch, count=1, user=CONTROLLER))  # It is the probe.
    await asyncio.sleep(5)
    assert await write(dispatch, 0.4, count=10, user=CONTROLLER) == [(403, 0.4)] * 10
    await retrying
    assert not is_open(dispatch)


@on_fake_clock
async def test_its_evidence_expires(tmp_path):
    await write(dispatch := serving(tmp_path))
    await asyncio.sleep(EVIDENCE_SECONDS + 1)
    assert not is_open(dispatch)
    await write(dispatch, count=TIMEOUTS_TO_OPEN - 1)
    assert not is_open(dispatch)


@on_fake_clock
async def test_controllers_calls_that_are_in_flight_when_it_opens_are_cut_short_too(tmp_path):
    opening = asyncio.create_task(write(dispatch := serving(tmp_path)))
    await asyncio.sleep(9)
    assert await write(dispatch, count=5, user=CONTROLLER) == [(429, 1 + BRIEF_SECONDS)] * 5
    await opening


@on_fake_clock
async def test_timeouts_beside_an_answer_never_open_it(tmp_path):
    await asyncio.gather(write(dispatch := serving(tmp_path), count=19), write(dispatch, 1, count=1))
    assert (len(dispatch.failures), is_open(dispatch)) == (19, False)


@on_fake_clock
async def test_timeouts_between_answers_never_open_it(tmp_path):
    dispatch = serving(tmp_path)
    for _ in range(3):
        await write(dispatch, count=TIMEOUTS_TO_OPEN - 1)
        assert not is_open(dispatch)
        await write(dispatch, 1, count=1)


@pytest.mark.parametrize(("timeout", "seconds", "opens"), [(10, 5, False), (30, 20, False), (30, 29.5, True)])
@on_fake_clock
async def test_a_timeout_counts_only_if_no_request_could_give_more_time(tmp_path, timeout, seconds, opens):
    await write(dispatch := serving(tmp_path, webhook("/a", timeoutSeconds=timeout)), seconds=seconds)
    assert is_open(dispatch) == opens


@on_fake_clock
async def test_a_quick_answer_closes_it_and_gives_the_others_their_full_time_again(tmp_path):
    await write(dispatch := serving(tmp_path))
    slow, quick = await asyncio.gather(write(dispatch, 5, user=CONTROLLER), write(dispatch, 0.1, count=1))
    assert (slow, quick, is_open(dispatch)) == ([(403, 5)] * 3, [(403, 0.1)], False)


@on_fake_clock
async def test_a_slow_answer_to_the_probe_closes_it(tmp_path):
    await write(dispatch := serving(tmp_path))
    assert [code for code, _ in await write(dispatch, 5, count=2, user=CONTROLLER)] == [403, 429]
    assert not is_open(dispatch)


@on_fake_clock
async def test_editing_the_route_does_not_close_it(tmp_path):
    await write(dispatch := serving(tmp_path))
    following = asyncio.create_task(dispatch.backends.run())
    await asyncio.sleep(0)
    with dispatch.table.editing("team") as tenant:
        tenant.routes["main"] = compiled("team", "main", validating=[webhook("/new"), webhook("/a")])
    assert (is_open(dispatch), is_open(dispatch, 1)) == (False, True)
    following.cancel()


@on_fake_clock
async def test_a_chain_of_hung_mutators_holds_one_caller_and_not_one_for_each(tmp_path):
    dispatch = serving(tmp_path, *(webhook(f"/{n}", timeoutSeconds=2, **IGNORE) for n in range(3)))
    await write(dispatch, type_="mutate")
    probe = asyncio.create_task(write(dispatch, count=1, type_="mutate", user=CONTROLLER))
    await asyncio.sleep(3)  # It has gone on to the second mutator.
    assert await write(dispatch, count=1, type_="mutate", user=CONTROLLER) == [(429, BRIEF_SECONDS)]
    assert await probe == [(200, 6)]


@on_fake_clock
async def test_a_hung_webhook_on_trial_stops_delaying_anybodys_writes(tmp_path):
    await write(dispatch := serving(tmp_path, webhook("/a", enforcement="Audit")))
    assert await write(dispatch) == [(200, 10), (200, BRIEF_SECONDS), (200, BRIEF_SECONDS)]


@on_fake_clock
async def test_breakers_can_be_turned_off(tmp_path):
    await write(dispatch := serving(tmp_path, breakers=False), count=20)
    assert not is_open(dispatch)
