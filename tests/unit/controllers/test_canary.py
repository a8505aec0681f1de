"""When the canary reports, and what it makes of each refusal. tests/e2e/test_canary.py has the real path."""

import asyncio

import pytest

from proxy.controllers.canary import CONFIRM_SECONDS, INTERVAL_SECONDS
from proxy.model import canary
from tests.support.clock import on_fake_clock, until
from tests.support.manifests import namespace, policy, webhook
from tests.support.memory_cluster import refusal
from tests.support.memory_install import ENTRIES, MUTATING, installed

UNREACHABLE = 500, 'Internal error occurred: failed calling webhook "guard.webhookproxy.dev": no endpoints'
REACHED = 201, ""
DENIED = 422, 'admission webhook "guard.webhookproxy.dev" denied the request: spec.backend.caBundle: ...'


def answering(install, *answers):
    """The dry runs get these answers in turn, and the last from then on."""
    remaining = list(answers)

    async def intercept(request):
        if request.resource == "webhookroutes" and "dryRun" in request.query:
            answer = remaining.pop(0) if remaining[1:] else remaining[0]
            return refusal(*answer, **{"Warning": canary.REPLY} if answer == REACHED else {})
        return None

    install.intercept = intercept


def published(install):
    """Each reason that the Lease has had."""
    leases = (each["metadata"] for _, resource, each in install.history if resource == "leases")
    return {result.reason for each in leases if (result := canary.result_in(each.get("annotations", {})))}


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (UNREACHABLE, "Unreachable"),
        (REACHED, "Reached"),
        (DENIED, "NotRun"),
        ((500, 'Internal error occurred: failed calling webhook "policy.example.com": EOF'), "NotRun"),
        ((403, 'admission webhook "policy.example.com" denied the request: no owner label'), "NotRun"),
    ],
)
@on_fake_clock
async def test_only_the_guards_own_answer_or_failure_says_anything_about_the_path(answer, reason):
    async with installed() as install:
        answering(install, answer)
        install.start()
        await until(lambda: published(install))
        assert published(install) == {reason}


@on_fake_clock
async def test_one_failure_is_not_reported_and_results_cost_no_write():
    async with installed() as install:
        answering(install, REACHED, UNREACHABLE, REACHED)
        install.start()
        await until(lambda: published(install))
        install.requests.clear()
        await asyncio.sleep(60)
        assert published(install) == {"Reached"}
        writes = [each for each in install.requests if each.method != "GET" and "dryRun" not in each.query]
        assert {each.resource for each in writes} == {"leases"}
        assert len(writes) <= 60 / 3 + 60 / 5  # The renewals of the leader's Lease, and of the replica's.


@on_fake_clock
async def test_a_deleted_configuration_fails_the_proof():
    async with installed() as install:
        answering(install, REACHED)
        install.start()
        await until(lambda: published(install))
        install.delete(MUTATING, ENTRIES)
        await until(lambda: "NotRegistered" in published(install), INTERVAL_SECONDS + CONFIRM_SECONDS + 4)


@on_fake_clock
async def test_the_end_of_a_failure_is_seen_sooner_than_its_start():
    async with installed() as install:
        answering(install, UNREACHABLE, UNREACHABLE, REACHED)
        install.start()
        await until(lambda: "Reached" in published(install), 4 * INTERVAL_SECONDS)
        first, second, third, *_ = (
            each.at
            for each in install.requests
            if each.resource == "webhookroutes" and "dryRun" in each.query
        )
        assert round(second - first) == round(third - second) == CONFIRM_SECONDS


@on_fake_clock
async def test_the_entries_of_after_cluster_webhooks_pass_the_proof():
    async with installed() as install:
        answering(install, REACHED)
        install.served["webhookproxy.dev"] = {"v1alpha1": ["webhookroutes", "webhookroutepolicies"]}
        install.put("namespaces", namespace("team"))
        install.put("webhookroutepolicies", policy("again", reinvocation="AfterClusterWebhooks"))
        install.route("team", mutating=[webhook("/", reinvocationPolicy="IfNeeded")])
        install.start()
        await asyncio.sleep(3 * INTERVAL_SECONDS)
        assert len(install.entries("team", MUTATING)) == 2
        assert published(install) == {"Reached"}
