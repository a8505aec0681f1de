"""When BackendHealthy changes, with two replicas on a fake clock. The network is a table of faults."""

import asyncio
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from itertools import groupby

import pytest

from proxy.backend.probe import EXPIRING, TIMEOUT_SECONDS
from proxy.controllers.health.calls import EXPIRE_SECONDS, RECENT_SECONDS
from proxy.controllers.health.probes import INTERVAL_SECONDS, SETTLED_PER_SECOND, State
from proxy.kube.queue import KEYS_PER_NAMESPACE
from proxy.model import names
from proxy.model.admission import Request, Resource
from proxy.routing.route import Fault
from proxy.telemetry.calls import Call
from tests.support.certificates import identity
from tests.support.clock import on_fake_clock, until
from tests.support.installation import conditions_of
from tests.support.manifests import service, webhook
from tests.support.memory_cluster import refusal
from tests.support.memory_install import BACKEND, installed

PROMISED_SECONDS = 15
WELL = "BackendHealthy"
REFUSED, HUNG, BAD = (Fault(each, "as a test") for each in ("ConnectionRefused", "Timeout", "BadAnswers"))
SHARED = BACKEND | {"service": {"name": "backend", "namespace": "shop"}}
REQUEST = Request("uid", Resource(version="v1", resource="configmaps"), "CREATE", dry_run=True)


class Site:
    def __init__(self, install):
        self.install, self.faults, self.costs, self.probes = install, {}, {}, defaultdict(list)
        install.probe = self._probe

    async def _probe(self, endpoint, charge):
        namespace = endpoint.hostname.split(".")[1]
        self.probes[namespace].append(time.monotonic())
        fault = self.faults.get(namespace)
        charge(self.costs.get(namespace, 0))
        await asyncio.sleep(TIMEOUT_SECONDS if fault is HUNG else 0.001)
        return fault

    def condition(self, namespace="team", name="route"):
        return conditions_of(self.install.get("webhookroutes", name, namespace)).get(WELL, {})

    async def becomes(self, reason, namespace="team", within=PROMISED_SECONDS):
        return await until(lambda: self.condition(namespace).get("reason") == reason, within)

    def reasons(self):
        """Each that the route in `team` has had, in order."""
        versions = (m for _, _, m in self.install.history if m["metadata"]["namespace"] == "team")
        found = (conditions_of(each).get(WELL, {}).get("reason") for each in versions)
        return [reason for reason, _ in groupby(filter(None, found))]

    def call(self, replica, fault=None, position=0, **fields):
        hook = replica.table.routes("team")["route"].hooks[position]
        for observe in replica.source.observers:
            observe(Call(hook, REQUEST, "error" if fault else "allowed", 0.01, fault, **fields))

    async def calls(self, seconds, *turns):
        """Each turn is the arguments of `call`. All are made ten times a second."""
        for _ in range(seconds * 10):
            for turn in turns:
                self.call(*turn)
            await asyncio.sleep(0.1)


@asynccontextmanager
async def running(**lists):
    async with installed() as install:
        site = Site(install)
        install.route("team", **lists)
        site.leader = install.start()
        await site.becomes(WELL)
        site.follower = install.start()
        await until(lambda: site.follower.ready and install.reason("team") == "Ready")
        yield site


@pytest.mark.parametrize("fault", [REFUSED, HUNG, Fault(EXPIRING, "soon")], ids=lambda each: each.reason)
@on_fake_clock
async def test_with_no_traffic_it_follows_the_backend_in_time_and_is_not_written_at_rest(fault):
    async with running() as site:
        for state in (fault, None, fault):
            probed = len(site.probes["team"])
            await until(lambda probed=probed: len(site.probes["team"]) > probed)  # The worst moment.
            site.faults["team"] = state
            await site.becomes(state.reason if state else WELL)
            writes = len(site.install.writes("webhookroutes"))
            await asyncio.sleep(120)
            assert len(site.install.writes("webhookroutes")) == writes
        assert site.install.reason("team") == "Ready"


@on_fake_clock
async def test_a_blip_changes_nothing_and_a_backend_that_comes_and_goes_stays_false():
    async def down_and_up(down, up):
        site.faults["team"] = REFUSED
        await asyncio.sleep(down)
        del site.faults["team"]
        await asyncio.sleep(up)

    async with running() as site:
        for _ in range(10):
            await down_and_up(3, 13.3)
        assert site.reasons() == [WELL]
        for _ in range(40):
            await down_and_up(2, 2.3)
        assert site.reasons() == [WELL, REFUSED.reason]
        await site.becomes(WELL, within=45)


@on_fake_clock
async def test_a_followers_bad_answers_outrank_the_leaders_probes_until_they_end():
    async with running() as site:
        await site.calls(180, (site.follower, BAD), (site.leader, None))
        assert site.reasons() == [WELL, BAD.reason]
        site.call(site.follower)
        await site.becomes(WELL)
        await asyncio.sleep(EXPIRE_SECONDS)
        assert site.reasons() == [WELL, BAD.reason, WELL]


@on_fake_clock
async def test_a_replica_that_saw_old_failures_does_not_undo_anothers_recovery():
    async with running() as site:
        await site.calls(20, (site.follower, BAD), (site.leader, BAD))
        site.call(site.leader)
        await asyncio.sleep(120)
        assert site.reasons() == [WELL, BAD.reason, WELL]


@on_fake_clock
async def test_a_few_failures_among_answers_and_those_of_a_budget_are_not_the_backends():
    async with running() as site:
        await site.calls(30, (site.leader, None), (site.leader, None), (site.leader, BAD))
        await site.calls(30, (site.follower, Fault("CallFailed", "too many calls are in flight")))
        assert site.reasons() == [WELL]


@on_fake_clock
async def test_only_answers_of_the_failing_webhook_end_a_failure_that_another_replica_saw():
    async with running(validating=[webhook("/a"), webhook("/b")]) as site:
        await site.calls(10, (site.follower, BAD, 0))
        await site.calls(120, (site.leader, None, 1))
        assert site.reasons() == [WELL, BAD.reason]
        site.call(site.leader, None, 0)
        await site.becomes(WELL)
        await asyncio.sleep(EXPIRE_SECONDS)
        assert site.reasons() == [WELL, BAD.reason, WELL]


@on_fake_clock
async def test_a_backend_is_not_called_healthy_because_the_replica_that_saw_it_fail_is_gone():
    async with running() as site:
        await site.calls(10, (site.follower, BAD))
        site.follower.task.cancel()
        await asyncio.sleep(120)
        assert site.reasons() == [WELL, BAD.reason, "NoRecentCalls"]


@on_fake_clock
async def test_a_new_leader_leaves_what_calls_and_probes_found_as_it_is():
    async with running() as site:
        site.install.route("down")
        site.faults["down"] = REFUSED
        await site.calls(10, (site.follower, BAD))
        writes = len(site.install.writes("webhookroutes"))
        await site.leader.manager.step_down()
        await asyncio.sleep(60)
        assert len(site.install.writes("webhookroutes")) == writes
        del site.faults["down"]
        await site.becomes(WELL, "down")


@on_fake_clock
async def test_an_open_breaker_is_reported_at_once_and_until_an_answer_or_a_long_silence():
    async with running() as site:
        site.call(site.follower, HUNG, breaker_open=True)
        await site.becomes("BreakerOpen", within=1)
        site.call(site.follower)
        await site.becomes(WELL, within=5)
        site.call(site.follower, HUNG, breaker_open=True)
        await site.becomes("BreakerOpen", within=1)
        writes = len(site.install.writes("webhookroutes"))
        assert await site.becomes("NoRecentCalls", within=EXPIRE_SECONDS + 1) > EXPIRE_SECONDS - 2
        await asyncio.sleep(60)
        assert site.condition()["status"] == "Unknown"
        assert len(site.install.writes("webhookroutes")) == writes + 1
        site.call(site.leader)
        await site.becomes(WELL)
        await asyncio.sleep(2 * RECENT_SECONDS)
        assert site.condition()["reason"] == WELL


@on_fake_clock
async def test_the_timeouts_of_an_outage_do_not_outlast_it_though_no_call_follows():
    async with running() as site:
        site.faults["team"] = HUNG
        await site.calls(20, (site.follower, HUNG))
        del site.faults["team"]
        await site.becomes(WELL, within=PROMISED_SECONDS + 2)
        await asyncio.sleep(60)
        assert site.reasons() == [WELL, HUNG.reason, WELL]


@on_fake_clock
async def test_calls_that_a_quick_restart_refuses_change_nothing():
    async with running() as site:
        await site.calls(3, (site.follower, REFUSED))
        await asyncio.sleep(60)
        assert site.reasons() == [WELL]


@on_fake_clock
async def test_an_outage_that_only_a_follower_has_is_reported_for_as_long_as_it_lasts():
    async with running() as site:
        await site.calls(120, (site.follower, REFUSED))
        await site.becomes(WELL)
        assert site.reasons() == [WELL, REFUSED.reason, WELL]


@pytest.mark.parametrize(("path", "reason"), [("/mended", WELL), ("/", BAD.reason)])
@on_fake_clock
async def test_what_calls_saw_outlasts_an_edit_unless_the_webhook_is_now_another(path, reason):
    async with running() as site:
        await site.calls(6, (site.follower, BAD))
        await site.becomes(BAD.reason)
        site.install.route("team", validating=[webhook("/", timeoutSeconds=3) | {"path": path}])
        await asyncio.sleep(PROMISED_SECONDS)
        assert (site.condition()["reason"], site.condition()["observedGeneration"]) == (reason, 2)


@on_fake_clock
async def test_among_many_hung_backends_probes_are_bounded_and_a_new_route_is_on_time():
    async with installed() as install:
        site, crowd = Site(install), [f"crowd-{number}" for number in range(400)]
        for namespace in crowd:
            install.route(namespace)
        site.faults = dict.fromkeys(crowd[::2], HUNG)
        install.start()
        install.start()
        await until(lambda: site.probes)
        install.route("team")
        await site.becomes(WELL)
        await asyncio.sleep(30)
        assert Counter(site.condition(each)["reason"] for each in crowd) == {WELL: 200, HUNG.reason: 200}

        site.probes.clear()
        await asyncio.sleep(55)
        at_rest = sum(SETTLED_PER_SECOND.values())
        assert sum(map(len, site.probes.values())) <= 56 * at_rest
        assert len(site.probes) == 401


@on_fake_clock
async def test_a_new_leader_probes_no_faster_than_one_at_rest():
    async with installed() as install:
        site, crowd = Site(install), [f"crowd-{number}" for number in range(400)]
        for namespace in crowd:
            install.route(namespace)
        install.start()
        await until(lambda: all(map(site.condition, crowd)), 60)
        install.replicas[0].task.cancel()
        site.probes.clear()
        install.start()
        await until(lambda: site.probes, 60)
        await asyncio.sleep(60)
        assert sum(map(len, site.probes.values())) < 1.2 * 60 * SETTLED_PER_SECOND[State.PASSING]


@on_fake_clock
async def test_routes_to_one_backend_share_its_probes_which_end_with_the_last_route():
    async with running() as site:
        for number in range(20):
            site.install.route("team", f"more-{number}")
        await until(lambda: site.condition("team", "more-19"), PROMISED_SECONDS)
        site.probes.clear()
        await asyncio.sleep(10 * INTERVAL_SECONDS)
        assert len(site.probes["team"]) in (9, 10, 11)

        for name in list(site.leader.table.routes("team")):
            site.install.delete("webhookroutes", name, "team")
        await until(lambda: not site.leader.table.routes("team"))
        site.probes.clear()
        await asyncio.sleep(10 * INTERVAL_SECONDS)
        assert not site.probes


@on_fake_clock
async def test_a_backend_that_a_route_may_not_or_need_not_reach_is_not_probed():
    async with installed() as install:
        site = Site(install)
        install.route("kube-system")
        install.route("paused", validating=[webhook("/")], suspend=True)
        install.route("team", backend=BACKEND | {"service": {"name": "missing"}})
        install.start()
        await site.becomes("NotProbed", "kube-system")
        await site.becomes("NotProbed", "paused")
        await site.becomes("ServiceNotFound")
        await asyncio.sleep(PROMISED_SECONDS)
        assert not site.probes


@on_fake_clock
async def test_a_route_whose_status_is_refused_does_not_hold_up_the_next():
    async def refuse(request):
        is_odd = request.method == "PATCH" and odd["metadata"]["uid"] in str(request.body)
        return refusal(500) if is_odd else None

    async with installed() as install:
        install.intercept = refuse
        odd = install.route("team", "odd")
        install.route("team")
        install.start()
        await Site(install).becomes(WELL)


def share(install, consent):
    manifest = service("shop", port=443, clusterIP="127.0.0.1")
    manifest["metadata"]["annotations"] = {names.ALLOWED_NAMESPACES: consent}
    install.put("services", manifest)


@on_fake_clock
async def test_another_namespaces_service_is_probed_and_known_of_only_while_it_consents():
    async with installed() as install:
        site = Site(install)
        install.route("team", backend=SHARED)
        install.start()
        await site.becomes("BackendNotPermitted")
        while_missing = site.condition()
        share(install, "others")
        await asyncio.sleep(PROMISED_SECONDS)
        assert (site.condition(), site.probes) == (while_missing, {})

        share(install, "team")
        await site.becomes(WELL)
        share(install, "others")
        await asyncio.sleep(0.01)
        site.probes.clear()
        await asyncio.sleep(PROMISED_SECONDS)
        assert (site.condition()["message"], site.probes) == (while_missing["message"], {})


@on_fake_clock
async def test_a_namespace_whose_probes_are_costly_does_not_delay_those_of_a_backend_that_it_shares():
    async with installed() as install:
        site = Site(install)
        share(install, "*")
        site.costs["first"] = 100
        install.route("first", "costly")
        for namespace in ("first", "second"):
            install.route(namespace, backend=SHARED)
        install.start()
        await until(lambda: site.probes["first"])
        site.probes.clear()
        await asyncio.sleep(10 * INTERVAL_SECONDS)
        assert len(site.probes["shop"]) in (9, 10, 11) and not site.probes["first"]


@on_fake_clock
async def test_costly_probes_take_only_the_spare_of_their_namespaces_budget():
    async with installed() as install:
        site = Site(install)
        site.costs["team"] = 0.5
        for number in range(64):
            install.route("team", f"r{number}", BACKEND | {"caBundle": identity(f"ca-{number}").ca_bundle})
        replica = install.start()
        await until(lambda: site.probes)
        await asyncio.sleep(120)
        budget = replica.budgets.of("team")
        earned = 1 + 120 * budget.policy.limits.max_patch_share
        assert earned / 2 < 0.5 * len(site.probes["team"]) <= earned + 0.5 * (KEYS_PER_NAMESPACE + 1)
        assert not budget.loop.delay()


@on_fake_clock
async def test_a_slow_write_of_ready_does_not_bring_the_old_health_back():
    async def delay(request):
        if request.resource == "webhookroutes":
            await asyncio.sleep(0.1)

    async with running() as site:
        site.install.intercept = delay
        site.install.delete("services", "backend", "team")
        await asyncio.sleep(PROMISED_SECONDS)
        assert site.reasons() == [WELL, "ServiceNotFound"]


@on_fake_clock
async def test_a_term_can_end_in_the_middle_of_a_round_of_probes(caplog):
    async with installed() as install:
        site = Site(install)
        for number in range(20):
            install.route(f"team-{number}")
            site.faults[f"team-{number}"] = HUNG
        leader = install.start()
        await until(lambda: len(site.probes) > 5)
        await leader.manager.step_down()
        site.probes.clear()
        await asyncio.sleep(PROMISED_SECONDS)
        assert not site.probes
        assert not [each for each in caplog.records if each.levelname == "ERROR"]
