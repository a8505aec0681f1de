"""The proxy's own safeguards never choose a verdict. Time is simulated."""

import asyncio
import json
import time

import pytest

from proxy.budgets.budget import CONTROLLER_PATIENCE_SECONDS
from proxy.dispatch.patch import MAX_OPERATIONS
from proxy.model.admission import Review
from proxy.routing.policy import Limits, Policy
from tests.support.backend import allow, deny, patch
from tests.support.clock import on_fake_clock
from tests.support.dispatch import CONTROLLER, Dispatch, context, routed
from tests.support.manifests import config_map, rule, webhook
from tests.support.simulation import HANGS, SimulatedBackends
from tests.support.site import review

IGNORE = {"failurePolicy": "Ignore"}
TYPES = pytest.mark.parametrize("type_", ["validate", "mutate"])


def serving(directory, *hooks, **limits):
    objects = routed("team", validating=list(hooks), mutating=list(hooks))
    return Dispatch(directory, objects, Policy(limits=Limits(**limits)))


async def codes(dispatch, *arguments, **options):
    """200 for each write that is admitted."""
    responses = await asyncio.gather(*await dispatch.start(*arguments, **options))
    return [200 if each.allowed else each.status.code for each in responses]


@on_fake_clock
async def test_calls_over_the_limit_wait_their_turn_and_none_is_skipped(tmp_path, monkeypatch):
    backends = SimulatedBackends(monkeypatch, lambda path, obj: (2, deny() if path == "/15" else allow()))
    dispatch = serving(tmp_path, *(webhook(f"/{n}", **IGNORE) for n in range(16)))
    assert await codes(dispatch, count=40, seconds=10.5) == [403] * 40
    assert (backends.most_in_flight, len(backends.paths)) == (512, 640)


@TYPES
@on_fake_clock
async def test_waiting_never_counts_against_a_webhooks_timeout(tmp_path, monkeypatch, type_):
    SimulatedBackends(monkeypatch, lambda *_: (0.9, deny()))
    dispatch = serving(tmp_path, webhook("/a", timeoutSeconds=1, **IGNORE), max_calls=1)
    assert await codes(dispatch, type_, count=5, seconds=3) == [403] * 3 + [429] * 2


@on_fake_clock
async def test_nor_does_a_wait_for_a_debt_before_connecting(tmp_path, monkeypatch):
    SimulatedBackends(monkeypatch, lambda *_: (0.9, deny()))
    dispatch = serving(tmp_path, webhook("/a", timeoutSeconds=1, **IGNORE))
    begin_call = dispatch.backends.call

    async def call(hook, body, claim, *rest):
        claim.charge(2)  # As the namespace's other reviews would, just then.
        return await begin_call(hook, body, claim, *rest)

    dispatch.backends.call = call
    assert await codes(dispatch) == [403]


@TYPES
@pytest.mark.parametrize(("debt", "code", "retry_after"), [(2, 403, None), (20, 429, 20), (600, 429, 30)])
@on_fake_clock
async def test_a_debt_is_waited_for_or_else_says_when_to_retry(
    tmp_path, monkeypatch, type_, debt, code, retry_after
):
    SimulatedBackends(monkeypatch, lambda *_: (0, deny()))
    dispatch = serving(tmp_path, webhook("/a", **IGNORE))
    dispatch.budgets.of("team").loop.charge(1 + debt / 4)
    status = (await asyncio.gather(*await dispatch.start(type_, seconds=10)))[0].status
    assert (status.code, status.details and status.details.retry_after_seconds) == (code, retry_after)


@on_fake_clock
async def test_a_controller_waits_briefly_for_room_and_is_left_to_retry_by_itself(tmp_path, monkeypatch):
    SimulatedBackends(monkeypatch, lambda *_: (5, allow()))
    dispatch, started = serving(tmp_path, webhook("/a"), max_calls=1), time.monotonic()
    first, second = await dispatch.start(count=2, user=CONTROLLER)
    status = (await second).status
    assert (status.code, status.details.retry_after_seconds) == (429, None)
    assert time.monotonic() - started == pytest.approx(CONTROLLER_PATIENCE_SECONDS)
    assert (await first).allowed


@on_fake_clock
async def test_an_answer_is_not_read_while_the_namespace_is_in_debt(tmp_path, monkeypatch):
    def behave(*_):
        dispatch.budgets.of("team").loop.charge(100)  # As its other answers would.
        return 1, allow()

    SimulatedBackends(monkeypatch, behave)
    dispatch = serving(tmp_path, webhook("/a"))
    assert await codes(dispatch) == [429]


@TYPES
@on_fake_clock
async def test_a_deadline_that_the_writer_chose_is_no_failure_of_the_backend(tmp_path, monkeypatch, type_):
    SimulatedBackends(monkeypatch, lambda *_: (2, deny()))
    assert await codes(serving(tmp_path, webhook("/a", **IGNORE)), type_, seconds=1) == [429]


@on_fake_clock
async def test_nor_is_one_that_passes_while_conditions_wait_for_a_worker(tmp_path):
    hook = webhook("/a", matchConditions=[{"name": "a", "expression": "'a' + 'b' != ''"}], **IGNORE)
    assert await codes(serving(tmp_path, hook), seconds=1) == [429]


@pytest.mark.parametrize(("timeouts", "code"), [([30], 200), ([10, 10, 10], 200), ([10] * 4, 429)])
@on_fake_clock
async def test_silent_ignore_mutators_are_ignored_if_their_timeouts_fit_into_30_seconds(
    tmp_path, monkeypatch, timeouts, code
):
    SimulatedBackends(monkeypatch, lambda path, obj: (0.1 if path == "/healthy" else HANGS, allow()))
    hooks = [webhook(f"/{n}", timeoutSeconds=each, **IGNORE) for n, each in enumerate(timeouts)]
    assert await codes(serving(tmp_path, *hooks, webhook("/healthy")), "mutate") == [code]


@on_fake_clock
async def test_a_denial_goes_before_a_429(tmp_path, monkeypatch):
    SimulatedBackends(monkeypatch, lambda path, obj: (HANGS if path == "/slow" else 0, deny()))
    assert await codes(serving(tmp_path, webhook("/slow"), webhook("/quick")), seconds=1) == [403]


@on_fake_clock
async def test_full_memory_is_429_and_a_review_that_could_never_fit_is_denied(tmp_path, monkeypatch):
    SimulatedBackends(monkeypatch, lambda *_: (1, allow()))
    dispatch = serving(tmp_path, webhook("/a", **IGNORE), max_buffered_bytes=150_000)
    assert await codes(dispatch, obj=config_map(text="x" * 100_000), count=2) == [200, 429]
    assert await codes(dispatch, obj=config_map(text="x" * 200_000)) == [500]


@pytest.mark.parametrize(
    "response",
    [patch(*[{"op": "add", "path": "/a", "value": 1}] * (MAX_OPERATIONS + 1)), deny("x" * 5_000_000)],
    ids=["patch", "answer"],
)
@on_fake_clock
async def test_an_answer_over_a_limit_is_not_ignored_even_for_a_small_object(tmp_path, monkeypatch, response):
    SimulatedBackends(monkeypatch, lambda *_: (0, response))
    [task] = await serving(tmp_path, webhook("/a", **IGNORE)).start("mutate")
    assert "whatever the failurePolicy" in (await task).status.message


@pytest.mark.parametrize(
    ("connect_seconds", "call_seconds", "limits", "admitted"),
    [
        (None, 0, {}, True),
        (HANGS, 0, {}, True),
        (0, 0, {}, False),
        (0, HANGS, {}, False),
        (None, 0, {"max_buffered_bytes": 100}, False),
    ],
    ids=["refused", "no handshake", "answers 500", "no answer", "a limit"],
)
@on_fake_clock
async def test_self_recovery_forgives_only_a_backend_that_cannot_be_reached(
    tmp_path, monkeypatch, connect_seconds, call_seconds, limits, admitted
):
    SimulatedBackends(monkeypatch, lambda *_: (call_seconds, None)).connect_seconds = connect_seconds
    dispatch = serving(tmp_path, webhook("/a", rule("pods")), **limits)
    pod = review(
        "team", config_map(labels={"app": "backend"}), resource="pods", userInfo={"username": CONTROLLER}
    )
    writes = [dispatch.validate(Review(json.dumps(pod).encode()), context(29)) for _ in range(5)]
    assert [each.allowed for each in await asyncio.gather(*writes[:3])] == [admitted] * 3
    assert [each.allowed for each in await asyncio.gather(*writes[3:])] == [admitted] * 2  # After 3 timeouts.
