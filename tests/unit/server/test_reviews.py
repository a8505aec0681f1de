"""A replica that may not know every route admits nothing. tests/e2e/test_knowing.py shows when that is."""

import asyncio

import aiohttp
import pytest

from proxy.dispatch.verdict import Verdict, internal_error
from proxy.server.connections import Connections
from proxy.server.reviews import Reviews
from proxy.telemetry.metrics import Metrics
from tests.support.dispatch import Dispatch, routed
from tests.support.manifests import webhook
from tests.support.site import review


async def admitting_guard(review, context):
    return Verdict()


async def failing_guard(review, context):
    verdict = Verdict()
    verdict.refuse(internal_error("the API server did not answer"), "error")
    return verdict


async def broken_guard(review, context):
    raise ZeroDivisionError


async def ask(directory, path, namespace, is_current, guard=admitting_guard, metrics=None):
    """The answer's status, Retry-After and body. In `team`, a route with no Service refuses the write."""
    without_service = routed("team", validating=[webhook("/")])[0]
    dispatch = Dispatch(directory, [without_service])
    parts = (dispatch.admission, dispatch.conversion, guard, dispatch.budgets, metrics or Metrics())
    connections = Connections(Reviews(*parts, lambda: is_current, None).handle, max_age=0)
    server = await asyncio.get_running_loop().create_server(connections, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}{path}"
    written = {"group": "webhookproxy.dev", "resource": "webhookroutes"} if path == "/guard" else {}
    async with server, aiohttp.request("POST", url, json=review(namespace, **written)) as answer:
        return answer.status, answer.headers.get("Retry-After"), await answer.text()


@pytest.mark.parametrize("path", ["/validate", "/mutate", "/mutate/once", "/mutate/reinvoked", "/guard"])
async def test_a_stale_replica_has_the_api_server_ask_again_instead_of_admitting(tmp_path, path):
    status, _, text = await ask(tmp_path, path, "unknown", is_current=True)
    assert (status, '"allowed":true' in text) == (200, True)
    assert (await ask(tmp_path, path, "unknown", is_current=False))[:2] == (503, "1")


async def test_a_stale_replica_still_refuses_what_a_known_route_refuses(tmp_path):
    status, _, text = await ask(tmp_path, "/validate", "team", is_current=False)
    assert (status, '"allowed":false' in text) == (200, True)


@pytest.mark.parametrize(
    ("path", "namespace", "is_current", "guard", "is_own"),
    [
        ("/validate", "team", True, None, False),
        ("/validate", "unknown", False, None, True),
        ("/guard", "team", True, admitting_guard, False),
        ("/guard", "team", True, failing_guard, True),
        ("/guard", "team", True, broken_guard, True),
    ],
)
async def test_an_error_is_the_proxys_own_unless_a_route_caused_it(
    tmp_path, path, namespace, is_current, guard, is_own
):
    await ask(tmp_path, path, namespace, is_current, guard, metrics := Metrics())
    assert sum(each.value for each in metrics.own_errors.collect()[0].samples) == is_own
