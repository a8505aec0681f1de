"""Policies on a cluster that does what the real one will not. tests/e2e/test_policies.py has that one."""

import asyncio

import pytest

from tests.support.clock import on_fake_clock, until
from tests.support.manifests import namespace, policy, rule, webhook
from tests.support.memory_cluster import refusal
from tests.support.memory_install import VALIDATING, installed

POLICIES = "webhookroutepolicies"
SERVED, WITHOUT = {"v1alpha1": ["webhookroutes", POLICIES]}, {"v1alpha1": ["webhookroutes"]}


async def disabled(install):
    install.served["webhookproxy.dev"] = SERVED
    install.put("namespaces", namespace("team"))
    install.put(POLICIES, policy("off", routing="Disabled"))
    install.route("team")
    replica = install.start()
    await until(lambda: install.reason("team") == "RoutingDisabled" and replica.ready)
    return replica


@on_fake_clock
async def test_without_their_crd_nobody_asks_for_policies_and_with_it_they_count_at_once():
    async with installed() as install:
        install.served["webhookproxy.dev"] = WITHOUT
        install.put("namespaces", namespace("team"))
        install.route("team")
        install.start()
        await until(lambda: install.reason("team") == "Ready")
        await asyncio.sleep(100)
        assert POLICIES not in {each.resource for each in install.requests}
        install.served["webhookproxy.dev"] = SERVED
        install.put(POLICIES, policy("off", routing="Disabled"))
        await until(lambda: install.reason("team") == "RoutingDisabled", within=4)


@on_fake_clock
async def test_a_crd_that_is_missing_for_a_moment_lifts_no_policy():
    async def not_found(request):
        return refusal(404) if request.resource == POLICIES else None

    async with installed() as install:
        replica = await disabled(install)
        install.served["webhookproxy.dev"] = WITHOUT
        install.intercept = not_found
        assert await until(lambda: replica.table.policy.for_namespace("team").routed, within=70) >= 60


@on_fake_clock
async def test_without_the_right_to_list_policies_a_replica_keeps_those_it_has_and_no_new_one_starts():
    async def forbidden(request):
        return refusal(403) if request.resource == POLICIES else None

    async with installed() as install:
        running = await disabled(install)
        install.intercept = forbidden
        new = install.start()
        await asyncio.sleep(200)
        assert (running.ready, new.ready, install.reason("team")) == (True, False, "RoutingDisabled")


@on_fake_clock
async def test_a_policy_that_turns_unreadable_stays_as_it_was_and_a_new_replica_calls_no_backend():
    async with installed() as install:
        await disabled(install)
        install.put(POLICIES, policy("off", routing="Paused"))
        await until(lambda: "status" in install.get(POLICIES, "off"))
        (accepted,) = install.get(POLICIES, "off")["status"]["conditions"]
        assert (accepted["status"], accepted["reason"]) == ("False", "InvalidSpec")
        assert accepted["message"].startswith("spec.routing: ")
        await asyncio.sleep(5)
        assert install.reason("team") == "RoutingDisabled"
        table = install.start().table
        await until(lambda: table.routes("team") and table.policy.overrides)
        assert table.resolve(table.routes("team")["route"]).reason == "PolicyUnreadable"


@on_fake_clock
async def test_a_burst_of_namespaces_takes_few_writes_of_a_policys_status_and_rest_takes_none():
    async with installed() as install:
        await disabled(install)
        for number in range(300):
            install.put("namespaces", namespace(f"team-{number}"))
            await asyncio.sleep(0.01)
        await asyncio.sleep(300)
        assert install.get(POLICIES, "off")["status"]["selectedNamespaces"] == 301
        assert len(install.writes(POLICIES)) <= 6


@on_fake_clock
async def test_a_replica_that_starts_before_the_api_server_lists_its_crds_still_reads_the_policies():
    async with installed() as install:
        install.put("namespaces", namespace("team"))
        install.put(POLICIES, policy("off", routing="Disabled"))
        install.route("team")
        install.start()
        assert await until(lambda: install.reason("team")) < 10
        assert install.reason("team") == "RoutingDisabled"


@on_fake_clock
async def test_a_policy_reaches_a_route_whose_namespace_has_no_labels_and_is_listed_last():
    async def slow(request):
        await asyncio.sleep({POLICIES: 0.5, "namespaces": 1}.get(request.resource, 0))

    async with installed() as install:
        install.served["webhookproxy.dev"], install.intercept = SERVED, slow
        install.put("namespaces", namespace("team"))
        install.put(POLICIES, policy("short", maxTimeoutSeconds=2))
        install.route("team")
        table = install.start().table
        await until(lambda: install.reason("team") == "Ready")
        assert table.routes("team")["route"].hooks[0].timeout == 2
        assert install.entries("team")[0]["timeoutSeconds"] == 5  # The shortest that an entry gets.


@pytest.mark.parametrize("is_frozen", [False, True])
@on_fake_clock
async def test_a_lifted_exclusion_shows_in_the_status_only_once_the_entries_have_lost_it(is_frozen):
    async def frozen(request):
        return refusal(403) if (request.resource, request.method) == (VALIDATING, "PATCH") else None

    async with installed() as install:
        install.served["webhookproxy.dev"] = SERVED
        install.put("namespaces", namespace("team"))
        install.put(POLICIES, policy("private", excludeResources=["secrets"]))
        install.route("team", validating=[webhook("/", rule("secrets pods"))])
        install.start()
        await until(lambda: install.reason("team") == "Ready")
        await asyncio.sleep(10)
        install.intercept = frozen if is_frozen else None
        install.delete(POLICIES, "private")
        await until(lambda: "policies" not in install.get("webhookroutes", "route", "team")["status"])
        assert install.reason("team") == ("NotRegistered" if is_frozen else "Ready")
        assert is_frozen or install.writes("webhookroutes")[-1].at - install.writes(VALIDATING)[-1].at >= 1


@on_fake_clock
async def test_a_route_that_is_enabled_again_while_its_entry_is_being_removed_is_not_ready_without_one():
    async def slow(request):
        await asyncio.sleep(2 if (request.resource, request.method) == (VALIDATING, "PATCH") else 0)

    async with installed() as install:
        await disabled(install)
        install.delete(POLICIES, "off")
        await until(lambda: install.reason("team") == "Ready")
        install.intercept = slow
        install.put(POLICIES, policy("off", routing="Disabled"))
        await asyncio.sleep(1)
        install.delete(POLICIES, "off")
        await until(lambda: not install.entries("team"))
        assert install.reason("team") == "RoutingDisabled"
        await until(lambda: install.reason("team") == "Ready")
        assert install.entries("team")


@pytest.mark.parametrize(
    "trust", [{"issueCertificate": True}, {"caFrom": {"kind": "ConfigMap", "name": "ca"}}], ids=str
)
@on_fake_clock
async def test_a_route_that_is_out_of_force_says_so_whatever_its_trust_source(trust):
    async with installed() as install:
        await disabled(install)
        install.route("team", "other", {"service": {"name": "backend"}, **trust})
        await until(lambda: install.reason("team", "other") == "RoutingDisabled")
