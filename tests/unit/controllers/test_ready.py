"""Ready waits for every replica that may admit, and for no other. On a fake clock, with default settings."""

import asyncio
import json
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from proxy.kube.replicas import LABEL, MAX_TOPIC_BYTES, RENEW_SECONDS, Topic
from tests.support.clock import on_fake_clock, until
from tests.support.manifests import service, webhook
from tests.support.memory_cluster import refusal
from tests.support.memory_install import installed

LEASE_SECONDS = 45
AT_REST = 1.2  # The second that the API server gets to load the entries, and little more.


@asynccontextmanager
async def two_replicas():
    async with installed() as install:
        install.route("team")
        install.leader = install.start()
        await until(lambda: is_ready(install))
        (install.leaders_lease,) = leases(install)
        follower = install.start()
        await until(lambda: follower.ready)
        await asyncio.sleep(1)
        yield install, follower


def leases(install):
    found = (each["metadata"] for key, each in install.objects.items() if key[0] == "leases")
    return {each["name"] for each in found if LABEL in each.get("labels", {})}


def is_ready(install, namespace="team"):
    return install.reason(namespace) == "Ready"


def on_another_node(install):
    """No replica finds another's lock file."""
    for path in Path(install.directory).iterdir():
        path.unlink()


async def crash(replica):
    replica.link.cut = True
    replica.task.cancel()
    await asyncio.wait([replica.task])


@pytest.mark.parametrize("namespace", ["new", "team"], ids=["created", "edited"])
@on_fake_clock
async def test_ready_comes_at_once_with_healthy_replicas_and_after_one_that_is_cut_off_has_stopped(namespace):
    async with two_replicas() as (install, follower):
        install.route(namespace, validating=[webhook("/first")])
        await until(lambda: is_ready(install, namespace), AT_REST)
        if namespace == "new":
            install.delete("webhookroutes", "route", namespace)
        await asyncio.sleep(1)
        follower.link.cut = True
        install.route(namespace, validating=[webhook("/second")])
        await until(lambda: install.reason(namespace) == "ReplicaBehind", AT_REST)
        await until(lambda: is_ready(install, namespace), LEASE_SECONDS + 1)
        assert not follower.source.is_current()


@on_fake_clock
async def test_a_replica_that_has_the_route_but_missed_its_service_holds_ready_back():
    async with two_replicas() as (install, follower):
        install.delete("services", "backend", "team")
        await until(lambda: install.reason("team") == "ServiceNotFound")
        await asyncio.sleep(1)
        follower.link.cut = True
        install.put("services", service("team", port=443, clusterIP="127.0.0.1"))
        await until(lambda: is_ready(install))
        assert not follower.source.is_current()


@on_fake_clock
async def test_a_route_that_is_ready_stays_so_beside_a_replica_that_is_cut_off_and_under_a_new_leader():
    async with two_replicas() as (install, follower):
        third = install.start()
        await until(lambda: third.ready)
        writes = len(install.writes("webhookroutes"))
        follower.link.cut = True
        await install.leader.manager.step_down()
        await asyncio.sleep(2 * LEASE_SECONDS)
        assert is_ready(install) and len(install.writes("webhookroutes")) == writes


@pytest.mark.parametrize("ending", ["stops", "crashes and restarts", "is lost with its node"])
@on_fake_clock
async def test_a_replica_that_has_ended_holds_ready_back_only_if_nobody_can_tell(ending):
    async with two_replicas() as (install, follower):
        if ending != "crashes and restarts":
            on_another_node(install)
        if ending == "stops":
            follower.task.cancel()
        else:
            await crash(follower)
        install.route("new")
        waited = await until(lambda: is_ready(install, "new"), LEASE_SECONDS + 1)
        assert (waited > AT_REST) == (ending == "is lost with its node")
        assert leases(install) == {install.leaders_lease}


@on_fake_clock
async def test_a_replica_whose_lease_was_deleted_lists_again_before_it_admits():
    """Its watches hang unnoticed, so it is yet to learn of a route for which nobody waited for it."""

    async def delay_lists(request):
        if request.resource == "webhookroutes" and "limit" in request.query:
            await asyncio.sleep(2)

    async with two_replicas() as (install, follower):
        (name,) = leases(install) - {install.leaders_lease}
        follower.link.cut = True
        await asyncio.sleep(0.1)
        install.delete("leases", name, "webhook-proxy")
        install.route("new")
        await until(lambda: is_ready(install, "new"), AT_REST)
        follower.link.cut, install.intercept = False, delay_lists
        await until(lambda: name in leases(install), RENEW_SECONDS + 4)
        await asyncio.sleep(1)
        assert not follower.source.is_current()
        await until(follower.source.is_current, 2)
        assert follower.table.routes("new")


@on_fake_clock
async def test_a_leader_that_cannot_see_the_leases_deletes_no_live_one_and_calls_nothing_ready():
    async def hide(request):
        return refusal(503) if request.resource == "leases" and "labelSelector" in request.query else None

    async with two_replicas() as (install, _):
        install.intercept = hide
        await asyncio.sleep(3 * LEASE_SECONDS)
        install.route("new")
        await until(lambda: install.reason("new") == "ReplicaBehind")
        assert not [
            kind for kind, resource, _ in install.history if (kind, resource) == ("DELETED", "leases")
        ]
        install.intercept = None
        await until(lambda: is_ready(install, "new"), 3)


@pytest.mark.parametrize(("code", "admits"), [(403, True), (500, True), (429, False), (504, False)])
@on_fake_clock
async def test_a_replica_whose_renewals_fail_stops_admitting_unless_the_cluster_forbids_them(code, admits):
    async def fail(request):
        return refusal(code) if (request.resource, request.method) == ("leases", "PATCH") else None

    async with two_replicas() as (install, follower):
        install.intercept = fail
        newcomer = install.start()
        await asyncio.sleep(LEASE_SECONDS + 1)
        assert follower.ready == admits
        assert newcomer.manager.waiting_for() == "its own Lease"


@on_fake_clock
async def test_confirming_takes_a_few_writes_a_second_however_many_routes_come_and_none_at_rest():
    def writes():
        return [each for each in install.writes("leases") if each.method == "PATCH"]

    async with two_replicas() as (install, _):
        install.requests.clear()
        for number in range(200):
            install.route(f"team-{number}")
            await asyncio.sleep(0.01)
        seconds = 2 + await until(lambda: is_ready(install, "team-199"))
        assert len(writes()) <= 2 * (1 + 5 * seconds)
        await asyncio.sleep(1)
        install.requests.clear()
        await asyncio.sleep(60)
        assert len(writes()) == 2 * 60 / RENEW_SECONDS
        assert {text for each in writes() for text in each.body["metadata"]["annotations"].values()} == {"{}"}


@on_fake_clock
async def test_more_new_routes_than_a_lease_holds_all_become_ready(monkeypatch):
    monkeypatch.setattr("proxy.kube.replicas.MAX_TOPIC_BYTES", 500)
    async with two_replicas() as (install, _):
        namespaces = [f"team-{number}" for number in range(60)]
        for namespace in namespaces:
            install.route(namespace)
        await until(lambda: all(is_ready(install, each) for each in namespaces), 5)


@on_fake_clock
async def test_a_confirmation_is_the_same_in_every_release():
    async with installed() as install:
        stored = install.route("team")
        install.put("webhookroutes", stored | {"metadata": stored["metadata"] | {"uid": "fixed"}})
        install.start()
        await until(lambda: is_ready(install))
        posted = [each.body["metadata"]["annotations"] for each in install.writes("leases")]
        assert '{"team":["a08a156ebb"]}' in [each.get("webhookproxy.dev/enforced-routes") for each in posted]


def test_a_full_topic_leaves_out_the_namespaces_that_post_the_most_and_any_text_stays_printable():
    topic = Topic("own", dict[str, list[str]], lambda: None)
    for number in range(200):
        topic.post(f"crowd-{number}", ["x" * 1000])
    topic.post("team", ["\x7f\x00\x85\N{SNOWMAN}"])
    text = topic.encode()
    assert len(text) <= MAX_TOPIC_BYTES and text.isascii() and text.isprintable()
    assert json.loads(text)["team"] == ["\x7f\x00\x85\N{SNOWMAN}"]
