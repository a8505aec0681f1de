"""The lines of the guard that decide who gets in. tests/e2e/test_guard.py has what RBAC makes of them."""

import json
import time

import pytest

from proxy.dispatch.context import RequestContext
from proxy.model.admission import Review
from tests.support.clock import on_fake_clock
from tests.support.manifests import route, rule, webhook
from tests.support.memory_cluster import Answer, refusal
from tests.support.memory_install import BACKEND, installed
from tests.support.site import review

STORED = {"validating": [webhook("/", rule("secrets"))]}


def granting(install, *verbs):
    async def authorize(request):
        if request.resource == "subjectaccessreviews":
            return Answer(
                {"status": {"allowed": request.body["spec"]["resourceAttributes"]["verb"] in verbs}}
            )
        return None

    install.intercept = authorize
    return install.start()


async def submit(replica, spec, old=None, namespace="team"):
    """The guard's response to alice's creation of a route, or to her update of `old`."""
    request = {"resource": "webhookroutes", "group": "webhookproxy.dev", "userInfo": {"username": "alice"}}
    if old:
        request |= {"operation": "UPDATE", "oldObject": route(namespace, "route", BACKEND, **old)}
    body = review(namespace, route(namespace, "route", **{"backend": BACKEND} | spec), **request)
    context = RequestContext(time.monotonic() + 10)
    return (await replica.source.guard(Review(json.dumps(body).encode()), context)).response()


@pytest.mark.parametrize(
    ("held", "missing"), [((), "create, get"), (("get",), "create"), (("create",), "get")]
)
@on_fake_clock
async def test_an_author_who_lacks_a_right_is_refused(held, missing):
    async with installed() as install:
        status = (await submit(granting(install, *held), STORED)).status
    assert status.code == 403
    assert status.message.endswith(f"secrets: {missing}")


@on_fake_clock
async def test_an_author_who_holds_every_right_is_admitted():
    async with installed() as install:
        assert (await submit(granting(install, "get", "create"), STORED)).allowed


@on_fake_clock
async def test_a_route_is_refused_if_its_authors_rights_cannot_be_found_out():
    async def fail(request):
        return refusal(500) if request.resource == "subjectaccessreviews" else None

    async with installed() as install:
        install.intercept = fail
        assert (await submit(install.start(), STORED)).status.code == 500


SUSPENDED = STORED | {"suspend": True}


@pytest.mark.parametrize(
    ("old", "new", "allowed"),
    [
        pytest.param(STORED, SUSPENDED, True, id="suspending"),
        pytest.param(STORED | {"suspend": False}, SUSPENDED, True, id="suspending from false"),
        pytest.param(SUSPENDED, STORED | {"suspend": False}, False, id="resuming"),
        pytest.param(None, SUSPENDED, False, id="creating it suspended"),
        pytest.param(STORED, SUSPENDED | {"mutating": [webhook("/")]}, False, id="and adding a webhook"),
        pytest.param(
            SUSPENDED,
            SUSPENDED | {"backend": BACKEND | {"service": {"name": "mine"}}},
            False,
            id="changing the backend meanwhile",
        ),
    ],
)
@on_fake_clock
async def test_suspending_needs_no_rights_and_takes_no_other_change_with_it(old, new, allowed):
    async with installed() as install:
        response = await submit(granting(install), new, old)
    assert response.allowed if allowed else "lacks rights" in response.status.message


def nested(levels):
    value = []
    for _ in range(levels):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("old", "new", "allowed"),
    [
        pytest.param({"later": 1}, {"later": 1, "suspend": False}, True, id="keeping"),
        pytest.param({"later": nested(700)}, {"later": nested(700)}, True, id="keeping a deep one"),
        pytest.param({"later": 1}, {}, True, id="removing"),
        pytest.param({"later": 1}, {"later": 2}, False, id="changing"),
        pytest.param({}, {"later": 1, "suspend": True}, False, id="adding while suspending"),
    ],
)
@on_fake_clock
async def test_an_unknown_field_can_stay_or_go_but_not_come_or_change(old, new, allowed):
    async with installed() as install:
        response = await submit(granting(install, "get", "create"), STORED | new, STORED | old)
    assert response.allowed if allowed else response.status.message == "spec.later: unknown field"


def put_in_debt(replica, seconds):
    share = replica.budgets.of("team").loop
    while share.delay() < seconds:
        share.charge(0.01)


@on_fake_clock
async def test_a_route_waits_for_a_short_debt_of_its_namespace():
    async with installed() as install:
        replica, started = granting(install, "get", "create"), time.monotonic()
        put_in_debt(replica, seconds=3)
        assert (await submit(replica, STORED)).allowed
        assert time.monotonic() - started >= 3


@on_fake_clock
async def test_a_long_debt_gives_429_with_a_retry_delay_and_only_to_that_namespace():
    async with installed() as install:
        replica = granting(install, "get", "create")
        put_in_debt(replica, seconds=60)
        status = (await submit(replica, STORED)).status
        assert (status.code, status.details.retry_after_seconds) == (429, 1)
        assert (await submit(replica, STORED, namespace="other")).allowed


@on_fake_clock
async def test_a_route_whose_conditions_find_no_time_on_a_worker_gets_429():
    conditional = webhook("/", matchConditions=[{"name": "always", "expression": "true"}])
    async with installed() as install:
        replica = granting(install, "get", "create")
        replica.budgets.of("team").workers.charge(1000)
        assert (await submit(replica, {"validating": [conditional]})).status.code == 429
