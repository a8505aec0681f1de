"""A policy changes a namespace's limits while reviews are in flight."""

import asyncio
from types import SimpleNamespace

import pytest

from proxy.budgets import share as shares
from proxy.cel.jobs import Reply
from proxy.cel.workers import Workers
from proxy.routing.overrides import compile_stored_policy
from tests.support.backend import patch
from tests.support.dispatch import Dispatch, routed, settled
from tests.support.manifests import webhook

SLOW = webhook("/a", matchConditions=[{"name": "slow", "expression": "'a' + 'b' != ''"}])


@pytest.fixture
async def dispatch(tmp_path):
    objects = routed("team", validating=[webhook("/a")], mutating=[webhook("/a"), webhook("/b")])
    dispatch = Dispatch(tmp_path, [*objects, *routed("slow", validating=[SLOW])])
    following = asyncio.create_task(dispatch.backends.run())
    await settled()
    yield dispatch
    following.cancel()


def set_budgets(dispatch, **values):
    """With no values, the policy is deleted."""
    override = compile_stored_policy("teams", {"budgets": values}) if values else None
    dispatch.table.policy.override("teams", override)
    dispatch.table.follow_policy(dispatch.table.routed_namespaces())


async def refusal(dispatch, namespace="team"):
    [task] = await dispatch.start(namespace=namespace)
    return task.result().status.message


async def test_calls_in_flight_go_on_and_count_against_the_new_limit(dispatch, network):
    in_flight = await dispatch.start(count=2)
    set_budgets(dispatch, maxCalls=1)
    [queued] = await dispatch.start(seconds=0.05)
    assert "calls in flight (budgets.maxCalls of WebhookRoutePolicy teams)" in (await queued).status.message
    in_flight += await dispatch.start()
    set_budgets(dispatch)
    in_flight += await dispatch.start()  # It finds the new limit, which lets the one before it in too.
    for call in network.waiting:
        call.answer(allowed=True)
    assert [(await each).allowed for each in in_flight] == [True] * 4
    assert (dispatch.budgets.of("team").calls, dispatch.budgets.commons.weight) == (0, 0)


async def test_a_limit_that_the_policy_leaves_alone_is_still_named_by_its_flag(dispatch):
    set_budgets(dispatch, maxCalls=1)
    dispatch.budgets.of("team").loop.charge(1000)
    assert "(--max-patch-share)" in await refusal(dispatch)


async def test_patches_are_held_to_the_policys_size(dispatch, network):
    set_budgets(dispatch, maxAnswerBytes=10)
    [task] = await dispatch.start("mutate")
    network.waiting[0].answer(**patch({"op": "add", "path": "/a", "value": 1}))
    assert "(budgets.maxAnswerBytes of WebhookRoutePolicy teams)" in (await task).status.message


@pytest.mark.parametrize(("field", "share"), [("maxPatchShare", "loop"), ("maxConditionShare", "workers")])
async def test_a_debt_is_kept_and_is_repaid_at_the_new_rate_from_then_on(dispatch, monkeypatch, field, share):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(shares, "time", clock)
    bucket = getattr(dispatch.budgets.of("team"), share)
    bucket.charge(4)
    clock.now = 4  # At a quarter, that leaves two seconds owed.
    set_budgets(dispatch, **{field: 1})
    assert getattr(dispatch.budgets.of("team"), share).delay() == pytest.approx(2)


async def test_conditions_get_the_policys_time(dispatch, monkeypatch):
    given = []

    async def submit(_, job, *__):
        given.append(job.seconds)
        return Reply([], finished=False)

    monkeypatch.setattr(Workers, "submit", submit)
    assert "0.5 s (--condition-timeout)" in await refusal(dispatch, "slow")
    set_budgets(dispatch, conditionTimeout=2.5)
    assert "2.5 s (budgets.conditionTimeout of WebhookRoutePolicy teams)" in await refusal(dispatch, "slow")
    assert given == [0.5, 2.5]


async def test_a_budget_that_outlives_its_routes_follows_too(dispatch):
    held = dispatch.budgets.of("gone")
    set_budgets(dispatch, maxCalls=7)
    assert (dispatch.budgets.of("gone"), held.policy.limits.max_calls) == (held, 7)
