import asyncio
import time
from types import SimpleNamespace

import pytest

from proxy.budgets import stopwatch
from proxy.budgets.budget import HANDSHAKES_AT_ONCE, IDLE_SECONDS, Budgets, Claim
from proxy.budgets.share import Share
from proxy.routing.policy import Policy
from tests.support.clock import on_fake_clock
from tests.support.dispatch import Dispatch, routed
from tests.support.manifests import webhook


def claim_of(budgets, namespace):
    return Claim(budgets.of(namespace), time.monotonic() + 30)


@on_fake_clock
async def test_ordinary_reviews_are_free_however_many_there_are():
    budgets = Budgets(Policy())
    for _ in range(10_000):
        claim_of(budgets, "team").charge(0.002)
    assert budgets.of("team").loop.used() == 0


@on_fake_clock
async def test_a_debt_is_repaid_at_the_shares_rate_and_idleness_saves_up_one_burst():
    share = Share(rate=0.25, burst=1)
    await asyncio.sleep(3600)
    share.charge(2)
    started = time.monotonic()
    await share.wait()
    assert time.monotonic() - started == pytest.approx(4, abs=0.01)


@on_fake_clock
async def test_waiters_go_in_their_order_and_each_waits_for_the_debt_of_the_one_before():
    share, started, passed = Share(rate=1, burst=1), time.monotonic(), []

    async def work(number):
        await share.wait()
        passed.append((number, round(time.monotonic() - started)))
        share.charge(2)

    await asyncio.gather(*map(work, range(3)))
    assert passed == [(0, 0), (1, 1), (2, 3)]


async def test_only_the_time_that_a_coroutine_runs_is_charged_and_to_the_innermost_payer(monkeypatch):
    clock, outer, inner = SimpleNamespace(now=0, thread_time=lambda: clock.now), [], []
    monkeypatch.setattr(stopwatch, "time", clock)

    async def work():
        clock.now += 1
        with stopwatch.measuring(inner.append):
            clock.now += 10
        try:
            await asyncio.Future()
        finally:
            clock.now += 100

    task = asyncio.create_task(stopwatch.measure(work(), outer.append))
    await asyncio.sleep(0)
    clock.now += 1000  # Somebody else's.
    task.cancel()
    await asyncio.wait([task])
    assert (sum(outer), sum(inner), task.cancelled()) == (101, 10, True)


@on_fake_clock
async def test_a_debt_outlives_the_namespaces_only_route(tmp_path):
    dispatch = Dispatch(tmp_path, routed("team", validating=[webhook("/a")]))
    following = asyncio.create_task(dispatch.backends.run())
    dispatch.budgets.of("team").loop.charge(100)
    with dispatch.table.editing("team") as tenant:
        route = tenant.routes.pop("main")
    await asyncio.sleep(3 * IDLE_SECONDS)
    dispatch.budgets.of("other")
    with dispatch.table.editing("team") as tenant:
        tenant.routes["main"] = route
    [task] = await dispatch.start()
    assert (await task).status.code == 429
    following.cancel()


@on_fake_clock
async def test_a_budget_that_is_idle_and_out_of_debt_is_forgotten():
    budgets = Budgets(Policy())
    budgets.of("repaid").loop.charge(2)
    repaid, busy = budgets.of("repaid"), budgets.of("busy")
    for _ in range(3):
        await asyncio.sleep(IDLE_SECONDS - 1)
        assert budgets.of("busy") is busy
    assert budgets.of("repaid") is not repaid


async def test_a_burst_of_connections_starts_a_few_at_a_time_and_no_other_namespace_queues_behind_it():
    budgets = Budgets(Policy())
    burst = [asyncio.create_task(claim_of(budgets, "busy").wait_to_connect()) for _ in range(100)]
    await asyncio.create_task(claim_of(budgets, "quiet").wait_to_connect())
    assert sum(each.done() for each in burst) <= 2 * HANDSHAKES_AT_ONCE
    await asyncio.gather(*burst)


async def test_many_namespaces_together_start_as_few_connections_at_a_time_and_take_turns():
    budgets, busy = Budgets(Policy()), [f"busy-{number}" for number in range(10)]
    burst = [
        asyncio.create_task(claim_of(budgets, each).wait_to_connect()) for each in busy for _ in range(20)
    ]
    quiet = asyncio.create_task(claim_of(budgets, "quiet").wait_to_connect())
    await burst[0]
    assert sum(each.done() for each in burst) <= 2 * HANDSHAKES_AT_ONCE
    await quiet
    assert sum(each.done() for each in burst) <= (len(busy) + 2) * HANDSHAKES_AT_ONCE
    await asyncio.gather(*burst)
