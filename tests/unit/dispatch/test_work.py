"""The work and the log lines that a review causes are bounded, and are its namespace's."""

import asyncio
import itertools
import json
import logging
import time
from types import SimpleNamespace

import pytest

from proxy.budgets import budget, share, stopwatch
from proxy.model.admission import Review
from proxy.telemetry import logs
from tests.support.dispatch import Dispatch, routed
from tests.support.manifests import config_map, webhook

pytestmark = pytest.mark.timeout(120)

LARGE = config_map(data={"text": "x" * 100_000})
OLD = {"admissionReviewVersions": ["v1beta1"]}
HOOKS = 256


@pytest.fixture
def crowded(tmp_path):
    """A namespace of many `Ignore` webhooks whose Service is gone, and one with a single such webhook."""
    hooks = json.dumps([webhook(f"/{number}", failurePolicy="Ignore", **OLD) for number in range(64)])
    routes = [
        routed("team", f"route-{number}", mutating=json.loads(hooks), validating=json.loads(hooks))[0]
        for number in range(HOOKS // 64)
    ]
    return Dispatch(tmp_path, [*routes, routed("other", mutating=json.loads(hooks)[:1])[0]])


@pytest.fixture
def spend(monkeypatch):
    """For budgets, time passes only when this is called, and the processor works all through it."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, thread_time=lambda: clock.now)
    for module in (budget, share, stopwatch):
        monkeypatch.setattr(module, "time", clock)

    def spend(seconds):
        clock.now += seconds

    return spend


def each_call_takes(dispatch, spend, seconds):
    record = dispatch.observe
    dispatch.observe = lambda call: (record(call), spend(seconds))


async def test_a_review_is_not_encoded_for_a_backend_that_cannot_be_called(crowded, monkeypatch):
    monkeypatch.setattr(Review, "body_as", lambda *_: pytest.fail("encoded"))
    [review] = await crowded.start("mutate", obj=LARGE)
    assert ((await review).allowed, len(crowded.failures)) == (True, HOOKS)


@pytest.mark.parametrize("type_", ["mutate", "validate"])
async def test_however_many_reviews_a_namespace_has_others_run_after_a_few_of_its_webhooks(
    crowded, spend, type_
):
    each_call_takes(crowded, spend, 0.0001)
    judged = [0]

    async def watch():
        while judged[-1] < 8 * HOOKS:
            await asyncio.sleep(0)
            judged.append(len(crowded.failures))

    watching = asyncio.create_task(watch())
    await asyncio.gather(watching, *await crowded.start(type_, count=8))
    at_once = [after - before for before, after in itertools.pairwise(judged) if after > before]
    assert len(at_once) > 8 and max(at_once[1:]) <= 8 * 32


async def test_webhooks_are_charged_what_they_were_measured_to_take_beyond_what_is_free(crowded, spend):
    each_call_takes(crowded, spend, 0.000_001)
    await asyncio.gather(*await crowded.start("mutate"))
    assert crowded.budgets.of("team").loop.used() == 0
    each_call_takes(crowded, spend, 0.001)
    await asyncio.gather(*await crowded.start("mutate"))
    assert crowded.budgets.of("team").loop.used() == pytest.approx(HOOKS * 0.001 * 3 / 4, rel=0.05)


@pytest.mark.parametrize(
    ("fields", "step"), [(OLD, "body_as"), ({"objectSelector": {"matchLabels": {"a": "b"}}}, "labels")]
)
async def test_a_pass_over_the_objects_is_charged(tmp_path, network, spend, monkeypatch, fields, step):
    real = getattr(Review, step)
    monkeypatch.setattr(Review, step, lambda *arguments: spend(1000) or real(*arguments))
    dispatch = Dispatch(tmp_path, routed("team", validating=[webhook("/a", **fields)]))
    await dispatch.start(obj=LARGE, seconds=1)
    assert dispatch.budgets.of("team").loop.used() >= 750


async def test_a_review_and_a_namespace_each_have_so_many_log_lines(crowded, caplog, monkeypatch):
    now = time.monotonic()
    monkeypatch.setattr(share, "time", SimpleNamespace(monotonic=lambda: now))
    crowded.observe = logs.CallLog().observe

    async def lines_of(namespace="team", count=1):
        caplog.clear()
        await asyncio.gather(*await crowded.start("mutate", namespace, count=count))
        return [each for each in caplog.records if each.name == logs.log.name]

    with caplog.at_level(logging.INFO):
        assert len(await lines_of()) == logs.LINES_PER_REVIEW
        assert len(await lines_of(count=9)) == logs.LINES_AT_ONCE - logs.LINES_PER_REVIEW
        assert (len(await lines_of()), len(await lines_of("other"))) == (0, 1)
        now += 1
        assert (await lines_of())[0].omitted > HOOKS
