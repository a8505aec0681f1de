"""A large route is worked on beside the event loop. These run on the real clock, as a thread does."""

import asyncio
import json
import threading
import time

import pytest

from proxy.budgets import budget
from proxy.controllers.registration import controller
from proxy.dispatch.context import RequestContext
from proxy.model.admission import Review
from proxy.sources import routes
from proxy.validation import guard
from tests.support.clock import until
from tests.support.manifests import route, rule, webhook
from tests.support.memory_install import BACKEND, installed
from tests.support.site import review

SMALL = [webhook("/")]
LARGE = [webhook(f"/{w}", *(rule(versions=["v1", f"v{w}x{r}"]) for r in range(128))) for w in range(4)]
SIZES = pytest.mark.parametrize(("hooks", "on_loop"), [(SMALL, True), (LARGE, False)], ids=["small", "large"])


def watch_calls(monkeypatch, module, name):
    """For each call, whether it ran on the event loop."""
    original, calls = getattr(module, name), []

    def noting(*arguments):
        calls.append(threading.current_thread() is threading.main_thread())
        return original(*arguments)

    monkeypatch.setattr(module, name, noting)
    return calls


def submit(replica, namespace, hooks, seconds=30):
    """The route is refused after it was read, so the cluster is asked nothing."""
    manifest = route(namespace, "route", BACKEND | {"caBundle": "AAAA"}, validating=hooks)
    body = review(namespace, manifest, resource="webhookroutes", group="webhookproxy.dev", userInfo={})
    return replica.source.guard(Review(json.dumps(body).encode()), RequestContext(time.monotonic() + seconds))


@SIZES
async def test_only_a_small_route_is_read_and_registered_on_the_event_loop(monkeypatch, hooks, on_loop):
    read = watch_calls(monkeypatch, routes, "compile_stored")
    planned = watch_calls(monkeypatch, controller, "subscriptions_of")
    async with installed() as install:
        install.route("team", validating=hooks)
        install.start()
        await until(lambda: install.entries("team"))
    assert (read[0], planned[0]) == (on_loop, on_loop)


@SIZES
async def test_only_a_small_route_is_checked_on_the_event_loop(monkeypatch, hooks, on_loop):
    checked = watch_calls(monkeypatch, guard, "compile_route")
    async with installed() as install:
        verdict = await submit(install.start(), "team", hooks)
    assert (verdict.response().status.code, checked) == (422, [on_loop])


async def test_large_routes_that_are_submitted_together_are_paid_for_one_by_one(monkeypatch):
    monkeypatch.setattr(budget, "_BURST_SECONDS", 0.001)
    async with installed() as install:
        replica = install.start(max_patch_share=1e-9)
        namespaces = ["team"] * 3 + ["other"]
        verdicts = await asyncio.gather(*(submit(replica, each, LARGE, seconds=4) for each in namespaces))
    assert [each.response().status.code for each in verdicts] == [422, 429, 429, 422]
