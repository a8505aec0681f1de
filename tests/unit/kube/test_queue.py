import asyncio
import time

import pytest

from proxy.kube.api import APIError
from proxy.kube.queue import WorkQueue
from proxy.signals import Signal
from tests.support.clock import on_fake_clock


async def run_for(seconds, queue, causes=None):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(queue.run(causes), seconds)


@on_fake_clock
async def test_a_key_is_with_one_worker_at_a_time_and_a_change_meanwhile_is_not_lost():
    spans = []

    async def reconcile(key):
        spans.append((key, round(time.monotonic() - started)))
        if len(spans) == 1:
            queue.add("a", "a")
        await asyncio.sleep(1)

    queue, started = WorkQueue("test", reconcile, workers=4), time.monotonic()
    queue.add("a", "a", "b")
    await run_for(10, queue)
    assert spans == [("a", 0), ("b", 0), ("a", 1)]


@pytest.mark.parametrize("error", [APIError(500, "away"), RecursionError(), KeyError("x")])
@on_fake_clock
async def test_a_failing_key_backs_off_alone_however_often_it_is_added(error):
    times = {"bad": [], "good": []}

    async def reconcile(key):
        times[key].append(time.monotonic())
        queue.add("bad")
        if key == "bad":
            raise error
        return 1

    queue = WorkQueue("test", reconcile)
    queue.add("bad", "good")
    await run_for(60.5, queue)
    waits = [later - earlier for earlier, later in zip(times["bad"], times["bad"][1:], strict=False)]
    assert waits[0] <= 0.1 and all(2 <= wait <= 4.01 for wait in waits[6:]) and len(waits) > 15
    assert len(times["good"]) == 61


@on_fake_clock
async def test_the_earliest_of_several_times_counts_and_a_signal_adds_its_key():
    times, signal, started = [], Signal(), time.monotonic()

    async def reconcile(key):
        times.append((key, round(time.monotonic() - started)))

    queue = WorkQueue("test", reconcile)
    for seconds in (5, 2, 9):
        queue.add_after("timed", seconds)
    asyncio.get_running_loop().call_later(3, signal.fire)
    await run_for(20, queue, {"signalled": [signal]})
    assert times == [("signalled", 0), ("timed", 2), ("signalled", 3)]
