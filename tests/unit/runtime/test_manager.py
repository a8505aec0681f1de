"""The order in which a replica starts, and when it is ready."""

import asyncio
import time

import pytest

from tests.support.clock import on_fake_clock, until
from tests.support.memory_cluster import refusal
from tests.support.memory_install import MUTATING, VALIDATING, installed


@pytest.mark.parametrize("slow", ["webhookroutes", "services", "namespaces", "/apis", MUTATING])
@on_fake_clock
async def test_nothing_is_served_or_written_before_every_first_list(slow):
    async def hold(request):
        if request.resource == slow:
            await asyncio.sleep(12)

    async with installed() as install:
        install.route("team")
        install.intercept = hold
        replica = install.start()
        await asyncio.sleep(11)
        assert [request for request in install.requests if request.method != "GET"] == []
        assert (replica.certificates, replica.ready) == ([], False)
        install.intercept = None
        await until(lambda: replica.ready and install.reason("team") == "Ready")


@on_fake_clock
async def test_after_a_reinstall_ready_waits_for_the_old_lease_and_the_entries():
    async with installed() as install:
        install.route("team")
        old = install.start()
        await until(lambda: install.reason("team") == "Ready")
        old.task.cancel()
        install.apply_manifests()
        new = install.start()
        await asyncio.sleep(10)
        assert new.manager.waiting_for() == "the leader to register the stored routes"
        await until(lambda: new.ready)
        assert install.entries("team")
        assert time.monotonic() - install.writes(VALIDATING)[-1].at >= 1


@on_fake_clock
async def test_a_rollout_finishes_beside_a_route_that_cannot_be_registered():
    async def frozen(request):
        return refusal(403) if request.resource == VALIDATING and request.method == "PATCH" else None

    async with installed() as install:
        install.route("team")
        install.start()
        await until(lambda: install.reason("team") == "Ready")
        install.intercept = frozen
        install.route("late")
        await until(lambda: install.reason("late") == "NotRegistered")
        new = install.start()
        await until(lambda: new.ready, within=1)
        assert install.reason("team") == "Ready"


@pytest.mark.parametrize("timeout", [5, 60])
@on_fake_clock
async def test_a_replica_that_is_cut_off_is_unready_within_the_bound_and_back_within_seconds(timeout):
    async with installed() as install:
        replica = install.start(watch_timeout=timeout)
        await until(lambda: replica.ready)
        with pytest.raises(AssertionError, match="not true"):
            await until(lambda: not replica.ready, within=3 * timeout)
        replica.link.cut = True
        assert await until(lambda: not replica.ready, within=timeout + 10.1) > timeout / 2 + 9
        install.route("team")
        await asyncio.sleep(100)
        replica.link.cut = False
        await until(lambda: replica.ready, within=5.1)
        assert replica.table.routes("team")


@on_fake_clock
async def test_a_new_leader_that_was_behind_unregisters_nothing():
    async with installed() as install:
        first = install.start()
        await until(lambda: first.ready)
        second = install.start(watch_timeout=600)
        await until(lambda: second.ready)
        await asyncio.sleep(1)
        second.link.cut = True  # Its watches hang from here on, and nothing tells it so.
        install.route("team")
        await until(lambda: install.reason("team") == "ReplicaBehind")
        writes = len(install.writes(VALIDATING))
        await first.manager.step_down()
        second.link.cut = False
        await asyncio.sleep(30)
        install.route("later")
        await until(lambda: install.reason("later") == "Ready")
        assert install.entries("team") and len(install.writes(VALIDATING)) == writes + 1
