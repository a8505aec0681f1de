import asyncio

import pytest

from proxy.budgets.budget import Budgets
from proxy.model.admission import User
from proxy.routing.policy import Policy
from proxy.validation.access import AccessReviews
from proxy.validation.rights import Right
from tests.support.clock import on_fake_clock
from tests.support.memory_cluster import Answer, Link, MemoryCluster

GET, CREATE = Right("", "pods", "", "get"), Right("", "pods", "", "create")
ALICE = User("alice", groups=["team"])


def reviews_with(granted):
    """`granted` holds (user, namespace, verb)."""
    cluster = MemoryCluster()

    async def authorize(request):
        spec = request.body["spec"]
        asked = (spec["user"], spec["resourceAttributes"]["namespace"], spec["resourceAttributes"]["verb"])
        return Answer({"status": {"allowed": asked in granted and spec["groups"] == ["team"]}})

    cluster.intercept = authorize
    return AccessReviews(Link(cluster).api, Budgets(Policy())), cluster


@pytest.mark.parametrize(
    ("user", "namespace", "right"),
    [
        (ALICE, "other", GET),
        (ALICE, "home", CREATE),
        (User("bob", groups=["team"]), "home", GET),
        (User("alice"), "home", GET),
    ],
    ids=["namespace", "right", "user", "groups"],
)
@on_fake_clock
async def test_a_remembered_right_counts_for_nothing_else(user, namespace, right):
    access, _ = reviews_with({("alice", "home", "get")})
    assert await access.missing(ALICE, "home", [GET]) == []
    assert await access.missing(user, namespace, [right]) == [right]


@on_fake_clock
async def test_a_grant_is_remembered_for_five_seconds_and_a_refusal_not_at_all():
    granted = set()
    access, cluster = reviews_with(granted)
    assert await access.missing(ALICE, "home", [GET]) == [GET]
    granted.add(("alice", "home", "get"))
    assert await access.missing(ALICE, "home", [GET]) == []
    granted.clear()
    await asyncio.sleep(4.9)
    assert (await access.missing(ALICE, "home", [GET]), len(cluster.requests)) == ([], 3)
    await asyncio.sleep(0.2)
    assert await access.missing(ALICE, "home", [GET]) == [GET]
