import asyncio

from proxy.controllers.registration import controller
from tests.support.clock import on_fake_clock, until
from tests.support.manifests import rule, webhook
from tests.support.memory_cluster import refusal
from tests.support.memory_install import MUTATING, VALIDATING, installed

EVERYTHING = rule("*/*", "*", "*", "*")


async def ready(install, *namespaces):
    await until(lambda: all(install.reason(each) == "Ready" for each in namespaces))


@on_fake_clock
async def test_a_route_is_ready_no_sooner_than_a_second_after_its_entries_were_stored():
    async with installed() as install:
        install.start()
        for resource in ("configmaps", "pods"):
            await asyncio.sleep(10)
            install.route("team", validating=[webhook("/", rule(resource))])
            await ready(install, "team")
            assert 1 <= install.writes("webhookroutes")[-1].at - install.writes(VALIDATING)[-1].at < 1.1


@on_fake_clock
async def test_a_route_that_keeps_changing_holds_no_other_of_its_namespace_up():
    async with installed() as install:
        install.start()
        install.route("team", "calm")
        for number in range(100):
            install.route("team", "restless", validating=[webhook("/", rule(f"r{number}"))])
            await asyncio.sleep(0.1)
        assert install.reason("team", "calm") == "Ready"
        assert len(install.writes(VALIDATING)) < 15


@on_fake_clock
async def test_a_resource_that_leaves_discovery_keeps_its_entries_for_a_minute():
    async with installed() as install:
        scalers = "horizontalpodautoscalers"
        install.served["autoscaling"] = {"v1": [scalers], "v2": [scalers]}
        install.route("team", validating=[webhook("/", rule(scalers, groups="autoscaling"))])
        install.start()
        await ready(install, "team")
        assert len(install.entries("team")) == 2
        del install.served["autoscaling"]["v2"]
        assert await until(lambda: len(install.entries("team")) == 1, within=70) >= 60


@on_fake_clock
async def test_an_exception_in_a_reconcile_is_retried(monkeypatch):
    async with installed() as install:
        install.start()
        with monkeypatch.context() as patch:
            patch.setattr(controller.Writer, "is_up_to_date", lambda _: 1 / 0)
            install.route("team")
            await asyncio.sleep(10)
            assert not install.entries("team")
        await ready(install, "team")


async def autopilot(request):
    """Refuses a mutating rule on every group and resource."""
    if request.resource == MUTATING and request.method == "PATCH":
        rules = [each for entry in request.body[-1]["value"] for each in entry["rules"]]
        if any((each["apiGroups"], each["resources"]) == (["*"], ["*/*"]) for each in rules):
            return refusal(403, "no wildcards here")
    return None


@on_fake_clock
async def test_a_refused_route_is_left_out_alone_and_comes_in_once_the_cluster_relents():
    async with installed() as install:
        install.intercept = autopilot
        teams = [f"team-{number}" for number in range(40)]
        for team in teams:
            install.route(team, mutating=[webhook("/")])
        for team in ("team-7", "team-30"):
            install.route(team, "wide", mutating=[webhook("/", EVERYTHING)])
        replica = install.start()
        await ready(install, *teams)
        await until(lambda: replica.ready)
        for team in ("team-7", "team-30"):
            found = install.readiness(team, "wide")
            assert (found["status"], found["reason"]) == ("False", "RegistrationRefused")
            assert found["message"].endswith("no wildcards here")
            assert [entry["rules"][0]["resources"] for entry in install.entries(team, MUTATING)] == [
                ["configmaps"]
            ]

        await asyncio.sleep(200)
        install.route("later", mutating=[webhook("/")])
        await ready(install, "later")
        assert len(install.writes(MUTATING)) == 3  # The refused one, the rest, and this one.
        install.intercept = None
        await until(lambda: install.reason("team-7", "wide") == "Ready", within=65)


@on_fake_clock
async def test_where_only_the_sum_of_a_namespaces_routes_is_refused_the_newest_give_way():
    async with installed() as install:
        install.intercept = autopilot
        for number in range(6):
            long = rule([f"{number}-{each:050}" for each in range(180)])  # A fourth of these passes 32 KiB.
            install.route("team", f"route-{number}", mutating=[webhook("/", long)])
        install.start()
        await until(lambda: install.reason("team", "route-0") == "Ready")
        reasons = [install.reason("team", f"route-{number}") for number in range(6)]
        assert reasons[3:] == ["RegistrationRefused"] * 3 and "RegistrationRefused" not in reasons[:3]


@on_fake_clock
async def test_a_cluster_that_refuses_every_entry_blames_no_route_and_loses_none():
    async def no_entries(request):
        is_write = request.resource == VALIDATING and isinstance(request.body, list)
        return refusal(403, "frozen") if is_write and request.body[-1]["value"] else None

    async with installed() as install:
        install.route("team")
        install.start()
        await ready(install, "team")
        install.intercept = no_entries
        install.route("late")
        await asyncio.sleep(30)
        assert (install.reason("team"), install.reason("late")) == ("Ready", "NotRegistered")
        assert install.entries("team")
