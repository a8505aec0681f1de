"""Real worker processes. The tests count what finished before what, and never how long it took."""

import asyncio
import json
import os
import signal
from contextlib import asynccontextmanager

import msgspec
import pytest

from proxy.cel.jobs import Job
from proxy.cel.scheduler import Scheduler
from proxy.cel.workers import Workers
from tests.support.site import review

SLOW = "object.items.all(a, object.items.all(b, object.text.split(' ').size() > 0))"
SLOW_OBJECT = {"items": list(range(90)), "text": "a " * 20_000}


class Account:
    def __init__(self):
        self.charged = 0

    def charge(self, seconds):
        self.charged += seconds


@pytest.fixture
def started(monkeypatch):
    """Every worker process, in order."""
    processes, create = [], asyncio.create_subprocess_exec

    async def recording(*command, **options):
        processes.append(await create(*command, **options))
        return processes[-1]

    monkeypatch.setattr(asyncio, "create_subprocess_exec", recording)
    return processes


@asynccontextmanager
async def running(count, job_seconds=0.5):
    workers = Workers(count)

    def submit(expression, obj=None, account=None, extras=()):
        body = msgspec.Raw(json.dumps(review("team", obj)).encode())
        job = Job((expression,), body, job_seconds, extras=extras)
        return asyncio.create_task(workers.submit(job, account or Account()))

    task = asyncio.create_task(workers.run())
    try:
        yield submit
    finally:
        task.cancel()
        await asyncio.wait([task])


async def test_cheap_conditions_and_large_objects_go_ahead_of_24_slow_namespaces():
    async with running(3) as submit:
        slow = [submit(SLOW, SLOW_OBJECT) for _ in range(24)]
        cheap, large = submit("true"), submit("object.text.size() > 0", {"text": "x" * 1_000_000})
        assert ((await cheap).values, (await large).values) == ([True], [True])
        assert sum(each.done() for each in slow) < 4
        for each in slow:
            each.cancel()
        await asyncio.wait(slow)


@pytest.mark.parametrize(("workers", "cores"), [(2, 8), (8, 2)])
async def test_a_worker_and_a_core_are_kept_for_first_slices_even_of_a_namespace_that_has_used_more(
    monkeypatch, workers, cores
):
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    scheduler, job, busy = Scheduler(workers), Job((), seconds=0.5), Account()
    cheap = scheduler.join(job, busy)
    scheduler.done(await scheduler.next(), 100)
    scheduler.leave(cheap)
    for _ in range(2):
        scheduler.lengthen(scheduler.join(job, Account()))
    cheap = scheduler.join(job, busy)
    assert [await scheduler.next() is cheap for _ in range(2)] == [False, True]


async def test_the_namespace_that_has_used_the_least_goes_first():
    scheduler, job = Scheduler(1), Job((), seconds=0.5)
    first, second = scheduler.join(job, Account()), scheduler.join(job, Account())
    assert await scheduler.next() is first
    scheduler.done(first, 0.01)
    assert await scheduler.next() is second


async def served(scheduler, account, seconds):
    ticket = scheduler.join(Job((), seconds=0.5), account)
    scheduler.done(await scheduler.next(), seconds)
    scheduler.leave(ticket)


@pytest.mark.parametrize(("interval", "is_first"), [(0.04, True), (0.001, False)], ids=["steady", "a flood"])
async def test_cheap_conditions_go_ahead_of_a_newcomers_unless_they_are_many(monkeypatch, interval, is_first):
    scheduler, job, cheap = Scheduler(1), Job((), seconds=0.5), Account()
    for number in range(1000):
        monkeypatch.setattr("proxy.cel.scheduler.monotonic", lambda now=number * interval: now)
        await served(scheduler, cheap, 0.0002)
    await served(scheduler, newcomer := Account(), 0.0001)
    scheduler.join(job, newcomer)
    ticket = scheduler.join(job, cheap)
    assert (await scheduler.next() is ticket) == is_first


async def test_a_slow_condition_is_interrupted_and_its_worker_lives_on(started):
    async with running(1, job_seconds=0.2) as submit:
        assert not (await submit(SLOW, SLOW_OBJECT, account := Account())).finished
        assert ((await submit("true")).values, len(started)) == ([True], 1)
        assert account.charged > 0.15


async def test_a_worker_that_was_killed_costs_the_next_job_nothing(started):
    async with running(1) as submit:
        await submit("true")
        os.kill(started[0].pid, signal.SIGSTOP)
        job = submit("true", account=(account := Account()))
        await asyncio.wait([job], timeout=0.1)  # The stopped worker has it now.
        started[0].kill()
        assert ((await job).values, len(started)) == ([True], 2)
        assert account.charged < 0.2


async def test_a_worker_that_keeps_much_memory_is_replaced_at_the_cost_of_whoever_filled_it(
    started, monkeypatch, tmp_path
):
    # This worker leaks as much as the object says.
    (tmp_path / "sitecustomize.py").write_text(
        "from proxy.cel import language\n"
        "kept, variables_of = [], language.variables_of\n"
        "def leaking(request):\n"
        "    kept.append(bytearray(request['object'].get('leak', 0)))\n"
        "    return variables_of(request)\n"
        "language.variables_of = leaking\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    async with running(1, job_seconds=30) as submit:
        greedy, other = Account(), Account()
        assert (await submit("true", {"leak": 150_000_000}, greedy)).values == [True]
        assert (await submit("true", {"leak": 0}, other)).values == [True]
        assert (len(started), greedy.charged >= 0.24 > other.charged) == (2, True)


async def test_a_limit_is_told_from_an_expressions_own_error():
    async with running(1, job_seconds=30) as submit:
        doubling = "object.text" + ".replace('a', 'aaaaaaaaaaaaaaaa')" * 5 + " != ''"
        replies = [await submit(each, SLOW_OBJECT) for each in (doubling, "object.missing")]
        assert [value.over_limit for each in replies for value in each.values] == [True, False]


async def test_extras_are_evaluated_up_to_a_slow_one_which_costs_the_job_nothing():
    async with running(1, job_seconds=30) as submit:
        reply = await submit("false", SLOW_OBJECT, account := Account(), extras=("true", SLOW, "true"))
        assert (reply.values, reply.extras, account.charged < 1) == ([False], [True], True)


async def test_an_extra_that_ends_the_worker_does_not_fail_the_job(monkeypatch, tmp_path):
    # In this worker `false` stands for native code that cannot be interrupted.
    (tmp_path / "sitecustomize.py").write_text(
        "from proxy.cel import language\n"
        "language.value_of = lambda expression, _: expression == 'true' or sum(range(10**12))\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    async with running(1, job_seconds=0.1) as submit:
        assert (await submit("true", extras=("false",))).values == [True]
