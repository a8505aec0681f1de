"""The work and the log lines that a review causes are bounded, and are its namespace's."""

import asyncio
import itertools
import json
import logging
import time
from types import SimpleNamespace

import pytest

from proxy.budgets import share
from proxy.dispatch import token_bucket
from proxy.dispatch.run import STEPS_PER_TURN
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
def costly(monkeypatch):
    """Each timed piece of work takes ten seconds of a processor."""
    clock = SimpleNamespace(monotonic=time.monotonic, thread_time=itertools.count(step=10).__next__)
    monkeypatch.setattr(token_bucket, "time", clock)


async def test_a_review_is_not_encoded_for_a_backend_that_cannot_be_called(crowded, monkeypatch):
    monkeypatch.setattr(Review, "body_as", lambda *_: pytest.fail("encoded"))
    [review] = await crowded.start("mutate", obj=LARGE)
    assert ((await review).allowed, len(crowded.failures)) == (True, HOOKS)


@pytest.mark.parametrize("type_", ["mutate", "validate"])
async def test_however_many_reviews_a_namespace_has_others_run_after_a_few_of_its_webhooks(crowded, type_):
    judged = [0]

    async def watch():
        while judged[-1] < 8 * HOOKS:
            await asyncio.sleep(0)
            judged.append(len(crowded.failures))

    watching = asyncio.create_task(watch())
    await asyncio.gather(watching, *await crowded.start(type_, count=8))
    # Each review's first steps are taken as it arrives.
    in_one_turn = [after - before for before, after in itertools.pairwise(judged) if after > before]
    assert len(in_one_turn) > 8 and max(in_one_turn[1:]) <= STEPS_PER_TURN


async def test_many_webhooks_draw_on_the_share_and_a_few_do_not(crowded, monkeypatch):
    monkeypatch.setattr(token_bucket, "time", SimpleNamespace(monotonic=lambda: 0.0))
    for namespace in ("team", "other"):
        await asyncio.gather(*await crowded.start("mutate", namespace))
    assert [crowded.backends.budget(each).response_cpu.is_full() for each in ("team", "other")] == [
        False,
        True,
    ]


async def test_a_review_stops_waiting_for_its_turn_when_its_time_is_up(crowded):
    slowed = asyncio.create_task(crowded.backends.budget("team").turn_to_work(1000))
    await asyncio.gather(*await crowded.start("mutate", seconds=0.1))
    assert (len(crowded.failures), slowed.done()) == (HOOKS, False)
    slowed.cancel()


@pytest.mark.parametrize(
    "fields", [OLD, {"objectSelector": {"matchLabels": {"a": "b"}}}], ids=["encoding", "labels"]
)
async def test_a_pass_over_the_objects_is_charged(tmp_path, network, costly, fields):
    dispatch = Dispatch(tmp_path, routed("team", validating=[webhook("/a", **fields)]))
    await dispatch.start(obj=LARGE)
    [second] = await dispatch.start(obj=LARGE)
    assert "--max-patch-share" in (await second).status.message


async def test_a_review_and_a_namespace_each_have_so_many_log_lines(crowded, caplog, monkeypatch):
    now = time.monotonic()
    monkeypatch.setattr(share, "time", SimpleNamespace(monotonic=lambda: now))
    crowded.admission.observe = logs.CallLog().observe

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
