"""How often a review's match conditions cross to a worker, and with what."""

import json
import time
from types import SimpleNamespace

import pytest

from proxy.budgets import stopwatch
from proxy.cel import inline, language
from proxy.cel.jobs import Reply
from proxy.cel.workers import Workers
from proxy.dispatch import conditions
from tests.support.backend import patch
from tests.support.dispatch import Dispatch, routed, settled
from tests.support.manifests import config_map, webhook

CHEAP, COSTLY = "object.metadata.name == 'web'", "(object.metadata.name.find('^w') != '')"
WEB = config_map("web", data={"text": "x" * 100_000})


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Evaluating takes no time."""
    clock = SimpleNamespace(monotonic=time.monotonic, thread_time=lambda: 0)
    monkeypatch.setattr(inline, "time", clock)


@pytest.fixture
def jobs(monkeypatch):
    """All that were submitted. They are evaluated in this process."""
    jobs = []

    async def submit(_, job, *__):
        jobs.append(job)
        variables = language.variables_of(json.loads(bytes(job.review))["request"])
        values, extras = (
            [language.value_of(e, variables) for e in its] for its in (job.expressions, job.extras)
        )
        return Reply(values, extras=extras)

    monkeypatch.setattr(Workers, "submit", submit)
    return jobs


def when(*lists, **fields):
    """A webhook `/0`, `/1` and so on for each list of expressions."""
    return [
        webhook(
            f"/{n}", matchConditions=[{"name": f"c{m}", "expression": e} for m, e in enumerate(its)], **fields
        )
        for n, its in enumerate(lists)
    ]


async def called(dispatch, network):
    [task] = await dispatch.start(obj=WEB)
    paths = [each.path for each in network.waiting]
    for each in network.waiting:
        each.answer(allowed=True)
    assert (await task).allowed
    return paths


async def test_cheap_conditions_never_cross_and_a_false_one_spares_the_others(tmp_path, network, jobs):
    hooks = when([CHEAP], [COSTLY, "object.missing", f"!({CHEAP})"], ["true", CHEAP])
    assert await called(Dispatch(tmp_path, routed("team", validating=hooks)), network) == ["/0", "/2"]
    assert jobs == []


async def test_the_rest_cross_once_each_expression_once_and_with_only_what_they_read(tmp_path, network, jobs):
    other = f"!{COSTLY}"
    hooks = when([CHEAP], [COSTLY, CHEAP], [other], [COSTLY], [COSTLY, other])
    assert await called(Dispatch(tmp_path, routed("team", validating=hooks)), network) == ["/0", "/1", "/3"]
    [job] = jobs
    assert (job.expressions, job.extras, len(job.review) < 1000) == ((COSTLY,), (other,), True)


async def test_a_webhook_far_ahead_gets_what_it_reads(tmp_path, network, jobs):
    hooks = when(*[[f"!{COSTLY}"]] * (conditions.MAX_AHEAD + 1), ["object.data.text.find('x') != ''"])
    dispatch = Dispatch(tmp_path, routed("team", validating=hooks))
    assert (await called(dispatch, network), len(jobs)) == ([hooks[-1]["path"]], 2)


async def test_a_patch_makes_earlier_values_void(tmp_path, network, jobs):
    dispatch = Dispatch(tmp_path, routed("team", mutating=when([CHEAP, COSTLY], [CHEAP], [COSTLY], ["true"])))
    [task] = await dispatch.start("mutate", obj=WEB)
    network.waiting[0].answer(**patch({"op": "add", "path": "/metadata/name", "value": "db"}))
    await settled()
    network.waiting[0].answer(allowed=True)
    assert [each.path for each in network.posted] == ["/0", "/3"]
    assert (await task).allowed


async def test_what_is_evaluated_on_the_event_loop_is_charged_and_then_waits_for_the_debt(
    tmp_path, jobs, monkeypatch
):
    spent, evaluate = SimpleNamespace(seconds=0, thread_time=lambda: spent.seconds), inline.evaluate

    def costly(*arguments):
        spent.seconds += 100
        time.sleep(0.002)  # Longer than a review runs between two looks at its share.
        return evaluate(*arguments)

    monkeypatch.setattr(stopwatch, "time", spent)
    monkeypatch.setattr(inline, "evaluate", costly)
    hooks = when(*([f"object.metadata.name == '{n}.{m}'" for m in range(64)] for n in range(4)))
    [task] = await Dispatch(tmp_path, routed("team", validating=hooks)).start(obj=WEB)
    assert ((await task).status.code, spent.seconds) == (429, 100)
