"""How Events are counted and bounded, on a fake clock."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from msgspec import Raw

from proxy.budgets.budget import Budgets
from proxy.controllers import decisions
from proxy.controllers.events import IDLE_SECONDS, MAX_SERIES, WRITES_PER_SECOND, Events
from proxy.model.admission import Request, Resource
from proxy.routing.policy import Policy
from proxy.telemetry.calls import Call
from tests.support.clock import on_fake_clock, until
from tests.support.manifests import webhook
from tests.support.memory_cluster import Link, MemoryCluster, refusal
from tests.support.memory_install import installed
from tests.support.routes import compiled

ROUTE, OTHER = compiled("team"), compiled("other")


@asynccontextmanager
async def recording():
    cluster = MemoryCluster()
    events = Events(Link(cluster).api, Budgets(Policy()))
    task = asyncio.create_task(events.run())
    try:
        yield cluster, events
    finally:
        task.cancel()


def stored(cluster, namespace="team"):
    found = (each for key, each in cluster.objects.items() if key[1] == namespace)
    return [(each["reason"], each["count"], each["message"]) for each in found]


@on_fake_clock
async def test_a_flood_is_counted_in_few_writes_and_hides_no_news():
    async with recording() as (cluster, events):
        for number in range(10_000):
            events.record(ROUTE, "Denied", f"number {number}", subject=number % 10)
            await asyncio.sleep(0.01)
        events.record(ROUTE, "SlowCall", "news")
        await until(lambda: ("SlowCall", 1, "news") in stored(cluster), within=1)
        assert len(cluster.writes("events")) <= 50 + 1 + 101 * 5 / 4
        await until(lambda: sum(count for _, count, _ in stored(cluster)) == 10_001, within=120)
        assert len(stored(cluster)) == 11


@on_fake_clock
async def test_new_events_are_bounded_for_a_namespace_and_for_the_replica():
    async with recording() as (cluster, events):
        for number in range(1000):
            events.record(ROUTE, "Denied", "", subject=number)
        await asyncio.sleep(IDLE_SECONDS)
        assert len(stored(cluster)) == MAX_SERIES

        for number in range(1000):
            events.record(compiled(f"team-{number}"), "Denied", "")
        await asyncio.sleep(2)
        assert 2 * WRITES_PER_SECOND <= len(cluster.objects) - MAX_SERIES <= 3 * WRITES_PER_SECOND + 1


@on_fake_clock
async def test_a_flood_of_events_is_held_to_the_budget_and_does_not_delay_the_namespaces_status():
    async def flood():
        for number in itertools.count():
            denial = call()._replace(hook=replace(hook, name=f"webhook-{number}"))
            for observe in replica.source.observers:
                observe(denial)
            await asyncio.sleep(0.02)

    async with installed() as install:
        replica = install.start()
        await until(lambda: replica.ready)
        install.route("team")
        at_rest = await until(lambda: install.reason("team") == "Ready")
        (hook,) = replica.table.routes("team")["route"].hooks
        flooding = asyncio.create_task(flood())
        await asyncio.sleep(20)
        install.requests.clear()
        await asyncio.sleep(10)
        assert len(install.writes("events")) in (12, 13)
        assert not replica.budgets.of("team").api_writes.used()
        for number in range(40):
            install.route("team", f"more-{number}")
        await until(lambda: all(install.reason("team", f"more-{n}") for n in range(40)), at_rest + 0.5)
        flooding.cancel()


@on_fake_clock
async def test_a_namespace_whose_events_hang_delays_no_other():
    async def hang(request):
        if request.body["involvedObject"]["namespace"] == "team":
            await asyncio.Future()

    async with recording() as (cluster, events):
        cluster.intercept = hang
        for number in range(1000):
            events.record(ROUTE, "Denied", "", subject=number)
        await asyncio.sleep(1)
        events.record(OTHER, "Denied", "")
        await until(lambda: stored(cluster, "other"), within=0.1)


@on_fake_clock
async def test_a_deleted_event_comes_back_with_its_count_and_an_idle_series_ends():
    async with recording() as (cluster, events):
        events.record(ROUTE, "Denied", "first")
        await until(lambda: stored(cluster))
        cluster.objects.clear()
        events.record(ROUTE, "Denied", "second")
        await until(lambda: stored(cluster) == [("Denied", 2, "second")])
        await asyncio.sleep(2 * IDLE_SECONDS)
        events.record(ROUTE, "Denied", "third")
        await until(lambda: stored(cluster) == [("Denied", 2, "second"), ("Denied", 1, "third")])


@pytest.mark.parametrize(("code", "attempts"), [(403, 1), (503, 3)])
@on_fake_clock
async def test_a_write_that_fails_is_given_up(code, attempts):
    async def fail(_):
        return refusal(code)

    async with recording() as (cluster, events):
        cluster.intercept = fail
        events.record(ROUTE, "Denied", "")
        await asyncio.sleep(IDLE_SECONDS)
        assert len(cluster.writes("events")) == attempts


@on_fake_clock
async def test_a_message_is_one_bounded_line():
    async with recording() as (cluster, events):
        events.record(ROUTE, "Denied", "a\n\x1b[2J\ud800" + "\N{SNOWMAN}" * 5000)
        await until(lambda: stored(cluster))
        assert stored(cluster)[0][2] == "a  [2J " + "\N{SNOWMAN}" * 339


def call(outcome="denied", seconds=0.01, timeout=10, **fields):
    (hook,) = compiled(validating=[webhook("/size", timeoutSeconds=timeout)]).hooks
    fields = {key: Raw(json.dumps(v).encode()) if isinstance(v, dict) else v for key, v in fields.items()}
    request = Request("uid", Resource(group="apps", version="v1", resource="deployments"), "CREATE", **fields)
    return Call(hook, request, outcome, seconds)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"name": "web", "sub_resource": "scale", "user_info": {"username": "al"}}, '/scale "web" by al'),
        ({"object": {"metadata": {"generateName": "web-"}}}, ' "web-*" by an unknown user'),
        (
            {"old_object": {"metadata": {"name": "web"}}, "user_info": {"username": 7}},
            ' "web" by an unknown user',
        ),
    ],
)
def test_a_message_names_whatever_the_request_does(fields, words):
    expected = f'validating webhook "size.example.com" denied CREATE of deployments.apps{words}'
    assert decisions.message(call(**fields), "Denied") == expected


@pytest.mark.parametrize(
    ("seconds", "timeout", "is_slow"), [(0.9, 10, False), (1.1, 10, True), (0.4, 1, False), (0.6, 1, True)]
)
def test_a_call_is_slow_past_a_second_or_half_its_timeout(seconds, timeout, is_slow):
    assert decisions.reasons(call("allowed", seconds, timeout)) == (("SlowCall",) if is_slow else ())


def test_a_long_list_of_paths_ends_with_how_many_were_left_out():
    paths = tuple(f"/metadata/annotations/{number:078}" for number in range(32))
    patched = call("would_patch", name="web")._replace(paths=paths, more_paths=8)
    assert decisions.message(patched, "WouldPatch").endswith(f"user: {', '.join(paths[:5])} and 35 more")
