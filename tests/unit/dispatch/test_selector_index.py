"""A review tests few of its namespace's selectors, and reaches the same webhooks as if it tested all."""

import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.cel import inline
from proxy.dispatch import run
from proxy.model.objects import Metadata
from proxy.routing.route import Hook, Route
from proxy.routing.selector_index import SelectorIndex
from proxy.routing.selectors import Term, selects
from tests.support.dispatch import Dispatch, routed, settled
from tests.support.manifests import webhook

KEYS, VALUES = st.sampled_from("abc"), st.sampled_from("0123456789")
OPERATORS = st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist"])
SELECTORS = st.lists(st.builds(Term, KEYS, OPERATORS, st.frozensets(VALUES)), max_size=3).map(tuple)


def selecting(name, labels, **fields):
    return webhook(f"/{name}", objectSelector={"matchLabels": labels}, **fields)


def labelled(**labels):
    return {"metadata": {"name": "x", "labels": labels}}


async def called(network, review, **labels_set_by):
    """Answers each call until the review ends. Returns the webhooks' names, in order."""
    while not review.done():
        for call in network.waiting:
            answer = {}
            if labels := labels_set_by.get(call.path[1:]):
                patch = json.dumps([{"op": "add", "path": "/metadata/labels", "value": labels}])
                answer = {"patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}
            call.answer(allowed=True, **answer)
        await settled()
    return [call.path[1:] for call in network.posted]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(SELECTORS, max_size=6), st.lists(st.dictionaries(KEYS, VALUES), max_size=2))
def test_the_index_rules_out_no_selector_that_matches(selectors, objects):
    route = Route(Metadata())
    hooks = [Hook(route, "mutating", "name", "/", "v1", selector=each) for each in selectors]
    for hook in SelectorIndex(hooks).ruled_out(objects):
        assert hook.selector and not any(selects(hook.selector, labels) for labels in objects)


@pytest.mark.parametrize("enforcement", ["Deny", "Audit"])
@pytest.mark.parametrize(("type_", "field"), [("mutate", "mutating"), ("validate", "validating")])
async def test_a_review_tests_a_few_of_many_selectors(
    tmp_path, network, monkeypatch, type_, field, enforcement
):
    tested, real = [], run.matches_selector
    monkeypatch.setattr(run, "matches_selector", lambda *pair: tested.append(pair) or real(*pair))
    hooks = [selecting(f"m{n}", {"app": "shop", "part": f"p{n}"}, enforcement=enforcement) for n in range(64)]
    dispatch = Dispatch(tmp_path, routed("team", **{field: hooks}))
    [review] = await dispatch.start(type_, obj=labelled(app="shop", part="p40"))
    assert await called(network, review) == ["m40"]
    assert len(tested) <= 3


@pytest.mark.parametrize("enforcement", ["Deny", "Audit"])
async def test_a_mutator_changes_which_later_ones_are_selected(tmp_path, network, enforcement):
    """One that was passed over in the first round is not reinvoked either."""
    again = {"reinvocationPolicy": "IfNeeded", "enforcement": enforcement}
    hooks = [
        selecting("early", {"stage": "two"}, **again),
        selecting("relabel", {"stage": "one"}),
        selecting("dropped", {"stage": "one"}, **again),
        selecting("gained", {"stage": "two"}, **again),
    ]
    [review] = await Dispatch(tmp_path, routed("team", mutating=hooks)).start(
        "mutate", obj=labelled(stage="one")
    )
    assert await called(network, review, relabel={"stage": "two"}) == ["relabel", "gained"]


async def test_conditions_are_not_evaluated_ahead_for_what_is_ruled_out(tmp_path, network, monkeypatch):
    evaluated, real = [], inline.evaluate
    monkeypatch.setattr(
        inline, "evaluate", lambda texts, *rest: evaluated.extend(texts) or real(texts, *rest)
    )
    hooks = [
        selecting(
            each, {"a": each}, matchConditions=[{"name": "c", "expression": f"request.name != '{each}'"}]
        )
        for each in "xyz"
    ]
    await Dispatch(tmp_path, routed("team", mutating=hooks)).start("mutate", obj=labelled(a="y"), seconds=1)
    assert evaluated == ["request.name != 'y'"]


async def test_labels_that_a_patch_has_spoilt_deny_the_write(tmp_path, network):
    hooks = [selecting("other", {"a": "x"}), webhook("/spoil"), selecting("later", {"a": "y"})]
    [review] = await Dispatch(tmp_path, routed("team", mutating=hooks)).start("mutate", obj=labelled(a="z"))
    await called(network, review, spoil={"a": 1})
    assert "labels cannot be read" in review.result().status.message


def test_the_index_goes_with_the_routes(tmp_path):
    table = Dispatch(tmp_path, routed("team", mutating=[selecting("a", {"a": "b"})])).table
    assert len(table.selector_index("team").ruled_out([{}])) == 1
    with table.editing("team") as tenant:
        tenant.routes.clear()
    assert not table.selector_index("team").ruled_out([{}])
