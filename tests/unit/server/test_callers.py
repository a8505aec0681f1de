"""What takes minutes, or an API server that misbehaves. tests/e2e/test_callers.py has the rest."""

import asyncio
import time
from contextlib import asynccontextmanager
from ipaddress import ip_network

import pytest

from proxy.budgets.budget import Budgets
from proxy.kube.lease import Election
from proxy.model import canary
from proxy.model.patterns import Namespaces
from proxy.routing.policy import Policy
from proxy.routing.table import RouteTable
from proxy.server.callers import (
    CANARIES_REMEMBERED,
    IDLE_SECONDS,
    LOOKUPS_PER_SECOND,
    MAX_LOOKUPS,
    PATIENCE_SECONDS,
    Callers,
)
from proxy.server.connections import plain_address
from proxy.server.pods import SETTLE_SECONDS, Pods
from proxy.telemetry.metrics import Metrics
from tests.support.clock import on_fake_clock
from tests.support.memory_cluster import Answer, Link, MemoryCluster

API_SERVER, ADDRESS = "192.0.2.1", "198.51.100.7"


class Cluster(MemoryCluster):
    """`pods` are (namespace, *addresses). A scan gets one of them a page, each after `page_seconds`."""

    def __init__(self, *pods):
        super().__init__()
        self.pods, self.page_seconds, self.events = list(pods), 0, []
        self.intercept = self._list_pods

    def lists(self, selecting=""):
        pods = (each for each in self.requests if each.resource == "pods" and "continue" in each.query)
        return [each for each in pods if selecting in each.query["fieldSelector"]]

    async def _list_pods(self, request):
        if request.resource != "pods" or "continue" not in request.query:
            return None
        term, start = request.query["fieldSelector"].partition(",")[0], int(request.query["continue"] or 0)
        pods, more = [each for each in self.pods if term == f"status.podIP={each[1]}"], False
        if term == "status.podIP!=":
            await asyncio.sleep(self.page_seconds)
            pods, more = self.pods[start : start + 1], self.pods[start + 1 :]
        items = [
            {
                "metadata": {"namespace": ns, "name": "pod"},
                "status": {"podIPs": [{"ip": a} for a in addresses]},
            }
            for ns, *addresses in pods
        ]
        metadata = {"resourceVersion": "0", "continue": str(start + 1) if more else ""}
        return Answer({"metadata": metadata, "items": items})


@asynccontextmanager
async def screening(cluster, *named):
    cluster.link = Link(cluster)
    pods = Pods(cluster.link.api, RouteTable(Policy()), Budgets(Policy()), "proxy", Namespaces())
    cluster.election = Election(cluster.link.api, "proxy", "proxy", 15)
    networks = [ip_network(each) for each in named]
    screen = Callers(pods, networks, cluster.election, lambda *event: cluster.events.append(event), Metrics())
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(pods.run()), group.create_task(screen.run())]
        await asyncio.sleep(0)
        yield screen
        for task in tasks:
            task.cancel()


def watches():
    return sum(task.get_coro().__qualname__ == "Watch.run" for task in asyncio.all_tasks())


async def outcome(screen, address, path="/validate"):
    """The HTTP status, and the whole seconds that it took."""
    started = time.monotonic()
    refusal = await screen.refusal(address, path)
    return 200 if refusal is None else refusal.status, round(time.monotonic() - started)


@pytest.mark.parametrize(
    ("peer", "address"),
    [("::ffff:10.0.0.1", "10.0.0.1"), ("::ffff:1", "::ffff:1"), ("fe80::1%eth0", "fe80::1")],
)
def test_a_peer_is_spelled_as_a_pods_status_spells_it(peer, address):
    assert plain_address(peer) == address


@on_fake_clock
async def test_only_an_address_of_no_pod_waits_and_only_once():
    cluster = Cluster(("kube-system", "10.0.0.1"), ("team", "10.0.0.2"))
    async with screening(cluster, "10.9.0.0/16") as screen:
        cluster.election.read_from_other.fire({canary.ADDRESSES_ANNOTATION: f"{API_SERVER},x=y,"})
        for address in (API_SERVER, "10.0.0.1", "10.9.8.7"):
            assert await outcome(screen, address) == (200, 0)
        assert await outcome(screen, "10.0.0.2") == await outcome(screen, "fe80::1") == (403, 0)
        assert await outcome(screen, ADDRESS) == (200, SETTLE_SECONDS)
        assert await outcome(screen, ADDRESS) == (200, 0)
        assert not cluster.lists("10.9.8.7")


@on_fake_clock
async def test_the_canarys_proof_ends_a_wait():
    async with screening(Cluster()) as screen:
        asyncio.get_running_loop().call_later(1, screen.saw_canary, ADDRESS)
        assert await outcome(screen, ADDRESS) == (200, 1)


@on_fake_clock
async def test_a_caller_is_served_unchecked_when_the_api_server_does_not_answer():
    async with screening(cluster := Cluster()) as screen:
        cluster.link.cut = True
        assert await outcome(screen, ADDRESS) == (200, PATIENCE_SECONDS)
        assert await outcome(screen, ADDRESS) == (200, 0)
        assert {reason for reason, *_ in cluster.events} == {"CallerUnchecked"}


@on_fake_clock
async def test_a_scan_stops_after_a_page_unless_pods_have_second_addresses_of_the_callers_family():
    cluster = Cluster(*(("team", f"10.0.0.{n}", f"fd00::{n}") for n in range(1, 10)))
    cluster.page_seconds = 0.4
    async with screening(cluster) as screen:
        assert await outcome(screen, ADDRESS) == (200, SETTLE_SECONDS)
        await asyncio.sleep(300)
        assert len(cluster.lists("podIP!=")) == 1
        assert await outcome(screen, "fd00::9") == (429, PATIENCE_SECONDS)  # Not served for being far down.
        await asyncio.sleep(10)
        assert await outcome(screen, "fd00::9") == (403, 0)
        cluster.pods[-1] = ("kube-system", "10.0.0.9", "fd00::9")
        await asyncio.sleep(100)
        assert await outcome(screen, "fd00::9") == (200, 0)


@on_fake_clock
async def test_a_flood_is_asked_to_try_again_but_the_canary_gets_its_address_at_once():
    async with screening(Cluster()) as screen:
        for number in range(100):
            screen.serves(f"10.0.0.{number}")
        assert await outcome(screen, API_SERVER) == (429, 0)
        refusal = await screen.refusal(API_SERVER, "/guard")
        assert refusal.status == 403
        screen.saw_canary(canary.address_in(refusal.text))
        assert screen.serves(API_SERVER)


@on_fake_clock
async def test_lookups_are_bounded_and_pods_give_way_first():
    addresses = [f"10.0.{number // 250}.{number % 250}" for number in range(2 * MAX_LOOKUPS)]
    async with screening(Cluster(*(("team", each) for each in addresses))) as screen:
        await outcome(screen, ADDRESS)
        for address in addresses:
            assert await outcome(screen, address) == (403, 0)
            await asyncio.sleep(1 / LOOKUPS_PER_SECOND)
        assert watches() == MAX_LOOKUPS
        assert await outcome(screen, ADDRESS) == (200, 0)
        await asyncio.sleep(1.2 * IDLE_SECONDS)
        assert watches() == 0


@on_fake_clock
async def test_a_pod_that_keeps_connecting_gets_few_handshakes():
    async with screening(Cluster(("team", ADDRESS))) as screen:
        allowed = [await screen.may_connect(ADDRESS) for _ in range(1000)]
        assert 0 < sum(allowed) < 200


@on_fake_clock
async def test_an_address_in_doubt_stays_proven_only_while_the_canary_comes_from_it():
    async with screening(Cluster(("team", ADDRESS))) as screen:
        assert await outcome(screen, ADDRESS) == (403, 0)
        assert not screen.saw_canary(ADDRESS)
        for _ in range(CANARIES_REMEMBERED - 1):
            assert screen.saw_canary(API_SERVER) and screen.serves(ADDRESS)
        assert not screen.saw_canary(API_SERVER)
        assert await outcome(screen, ADDRESS) == (403, 0)


@on_fake_clock
async def test_a_system_pods_address_is_not_proven_so_its_next_holder_inherits_nothing():
    cluster = Cluster(("kube-system", ADDRESS))
    async with screening(cluster) as screen:
        await outcome(screen, ADDRESS)
        screen.saw_canary(ADDRESS)
        cluster.pods.clear()
        await asyncio.sleep(1.2 * IDLE_SECONDS)
        cluster.pods.append(("team", ADDRESS))
        assert await outcome(screen, ADDRESS) == (403, 0)
