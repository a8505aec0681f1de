"""A mutator on trial changes nothing, and takes nothing from the enforced ones."""

import asyncio
import base64
import json
from types import SimpleNamespace

import pytest

from proxy.budgets import stopwatch
from proxy.dispatch.working_copy import WorkingCopy
from proxy.routing.policy import Limits, Policy
from proxy.telemetry.calls import MAX_PATHS
from tests.support.backend import allow, deny, patch
from tests.support.dispatch import Dispatch, routed, settled
from tests.support.manifests import config_map, webhook

TRIAL, ENFORCED = webhook("/trial", enforcement="Warn"), webhook("/enforced")


def adding(*keys):
    return patch(*({"op": "add", "path": f"/{key}", "value": "a value"} for key in keys))


def written(text):
    return patch() | {"patch": base64.b64encode(text).decode()}


def mutating(directory, *hooks, **limits):
    return Dispatch(directory, routed("team", mutating=list(hooks)), Policy(limits=Limits(**limits)))


async def answer(network, path, response):
    """Returns the object that the webhook was sent."""
    [call] = [each for each in network.waiting if each.path == path]
    call.answer(**response)
    await settled()
    return json.loads(call.body)["request"]["object"]


async def test_it_sees_earlier_patches_and_nobody_sees_its_own(tmp_path, network):
    dispatch = mutating(tmp_path, webhook("/first"), TRIAL, ENFORCED)
    [task] = await dispatch.start("mutate")
    await answer(network, "/first", adding("first"))
    assert "first" in await answer(network, "/trial", adding("tried"))
    assert "tried" not in await answer(network, "/enforced", adding("last"))
    response = await task
    assert [each["path"] for each in json.loads(base64.b64decode(response.patch))] == ["/first", "/last"]
    assert response.warnings == ['would patch: webhook "trial.example.com" of route team/main: /tried']
    assert (dispatch.calls[-1].outcome, dispatch.calls[-1].paths) == ("would_patch", ("/tried",))
    assert dispatch.budgets.commons.weight == 0


@pytest.mark.parametrize(
    ("response", "outcome"),
    [
        (deny(), "would_deny"),
        (patch({"op": "remove", "path": "/missing"}), "would_fail"),
        (patch({"op": "add", "path": "/kind", "value": "ConfigMap"}), "allowed"),
        (written(b'[{"op": "add", "path": 1, "path": "/a", "value": 1}]'), "would_patch"),
        (written(b'[{"op": "add", "path": "/a", "value": 1, "from": 1e999}]'), "would_patch"),
    ],
    ids=["denial", "patch that does not apply", "patch that changes nothing", "repeated key", "stray field"],
)
async def test_whatever_it_answers_the_write_is_admitted_as_it_is(tmp_path, network, response, outcome):
    [task] = await (dispatch := mutating(tmp_path, TRIAL)).start("mutate")
    await answer(network, "/trial", response)
    assert ((await task).allowed, (await task).patch, dispatch.calls[0].outcome) == (True, None, outcome)


async def test_one_that_hangs_keeps_no_enforced_mutator_waiting(tmp_path, network):
    [task] = await mutating(tmp_path, TRIAL, ENFORCED).start("mutate")
    await answer(network, "/enforced", adding("last"))
    network.waiting[0].time_out()
    assert (await task).patch and (await task).warnings[0].startswith("would fail")


async def test_it_is_reinvoked_for_an_enforced_change_and_causes_no_reinvocation(tmp_path, network):
    again = {"reinvocationPolicy": "IfNeeded"}
    [task] = await mutating(tmp_path, ENFORCED | again, TRIAL).start("mutate")
    await answer(network, "/enforced", allow())
    await answer(network, "/trial", adding("tried"))
    assert (task.done(), len(network.posted)) == (True, 2)

    [task] = await mutating(tmp_path, TRIAL | again, ENFORCED).start("mutate")
    await answer(network, "/enforced", adding("last"))
    assert ["last" in await answer(network, "/trial", allow()) for _ in range(2)] == [False, True]
    assert task.done()


@pytest.mark.parametrize("type_", ["validate", "mutate"])
@pytest.mark.parametrize("limit", [{"max_calls": 4}, {"max_buffered_bytes": 45_000}], ids=["calls", "bytes"])
async def test_hung_trials_give_all_their_room_to_enforced_webhooks(tmp_path, network, type_, limit):
    hooks = [webhook(f"/trial-{n}", enforcement="Audit") for n in range(16)] + [ENFORCED]
    objects = routed("team", validating=hooks, mutating=hooks)
    dispatch, obj = Dispatch(tmp_path, objects, Policy(limits=Limits(**limit))), config_map(text="x" * 10_000)
    reviews = []
    for _ in range(3):
        reviews += await dispatch.start(type_, obj=obj, count=4)
        enforced = [each for each in network.waiting if each.path == "/enforced"]
        assert len(enforced) == 4
        for each in enforced:
            each.answer(allowed=True)
        await settled()
        reviews += await dispatch.start(type_, obj=obj)  # Its trials hang, and keep its memory.
        await answer(network, "/enforced", allow())
        assert network.waiting
    for each in network.waiting:
        each.time_out()
    assert all(each.allowed for each in await asyncio.gather(*reviews))
    assert any("gave way" in each for each in dispatch.failures)


async def test_the_work_of_trials_never_puts_enforced_webhooks_into_debt(tmp_path, network, monkeypatch):
    spent = SimpleNamespace(seconds=0, thread_time=lambda: spent.seconds)

    def costly(*_):
        spent.seconds += 100

    monkeypatch.setattr(stopwatch, "time", spent)
    monkeypatch.setattr(WorkingCopy, "try_out", costly)
    dispatch = mutating(tmp_path, TRIAL, ENFORCED)
    await dispatch.start("mutate")
    await answer(network, "/trial", adding("tried"))
    await answer(network, "/enforced", allow())
    [task] = await dispatch.start("mutate")
    await answer(network, "/enforced", allow())
    assert ((await task).allowed, "gave way" in dispatch.failures[0]) == (True, True)


async def test_the_record_has_so_many_paths(tmp_path, network):
    await (dispatch := mutating(tmp_path, TRIAL)).start("mutate")
    await answer(network, "/trial", adding(*range(MAX_PATHS + 3)))
    assert (len(dispatch.calls[0].paths), dispatch.calls[0].more_paths) == (MAX_PATHS, 3)
