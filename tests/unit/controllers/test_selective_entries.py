"""Entries that carry object selectors call the same webhooks as entries that do not."""

from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.controllers.registration import packing
from proxy.controllers.registration.entries import Renderer
from proxy.model.admission import Request, Resource
from proxy.model.webhook import LabelSelector
from proxy.routing.selectors import selects, terms_of
from tests.support.manifests import rule
from tests.support.routes import plan_of, table_of

LABELS = st.dictionaries(st.sampled_from("ab"), st.sampled_from("12"))
TERMS = st.sampled_from(
    [
        {"key": "a", "operator": "In", "values": ["1"]},
        {"key": "a", "operator": "NotIn", "values": ["1", "2"]},
        {"key": "b", "operator": "Exists"},
        {"key": "b", "operator": "DoesNotExist"},
    ]
)
RULES = st.builds(
    rule,
    st.sampled_from(["pods", "pods/status", "orders", "secrets", "*", "*/status"]),
    groups=st.sampled_from(["", "shop.example", "*"]),
)
HOOK = {
    "rules": st.lists(RULES, min_size=1, max_size=2),
    "objectSelector": st.fixed_dictionaries({"matchExpressions": st.lists(TERMS, max_size=2)}),
    "failurePolicy": st.sampled_from(["Fail", "Ignore"]),
    "matchPolicy": st.just("Exact"),
}
HOOKS = st.lists(st.fixed_dictionaries(HOOK), min_size=1, max_size=4)
REQUESTS = [
    Request(
        "uid", Resource(group=group, version="v1", resource=resource), "CREATE", None, subresource, "team"
    )
    for group, resource in (
        ("", "pods"),
        ("", "secrets"),
        ("shop.example", "orders"),
        ("shop.example", "pods"),
    )
    for subresource in ("", "status")
]


def meets(request, rules):
    return any(each.matches(request.resource, request.sub_resource, "CREATE") for each in rules)


def chain(hooks, old, new, effects):
    """The mutators that are called, if each sets the labels that `effects` gives it."""
    called = []
    for hook in hooks:
        if any(selects(hook.selector, labels) for labels in (new, *old)):
            called.append(hook)
            new = effects[int(hook.name[1:])]
    return called, new


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(HOOKS, HOOKS, st.lists(LABELS, max_size=1), LABELS, st.lists(LABELS, min_size=4, max_size=4))
def test_every_mutator_runs_as_natively_though_each_may_change_the_labels(hooks, others, old, new, effects):
    table = table_of("mutating", {"team": hooks, "other": others})
    plan = plan_of("mutating", table)
    for request in REQUESTS:
        matching, called, labels = table.matching("mutating", request), [], new
        for entry, spelled in zip(
            plan.entries, Renderer("mutating", "p", b"").webhooks(plan.entries), strict=True
        ):
            selector = terms_of(LabelSelector.model_validate(spelled["objectSelector"]))
            if (
                "team" in entry.namespaces
                and meets(request, entry.subscription.rules)
                and not meets(request, entry.subscription.unless)
                and any(selects(selector, each) for each in (labels, *old))
            ):
                now, labels = chain(matching, old, labels, effects)
                assert entry.subscription.strict or not any(hook.strict for hook in now)
                called += now
        assert (called, labels) == chain(matching, old, new, effects)


def selecting(resource, **labels):
    return {"rules": [rule(resource)], "objectSelector": {"matchLabels": labels}}


def selectors(tenants):
    entries = plan_of("validating", table_of("validating", tenants)).entries
    return {
        (*each.namespaces, *each.subscription.rules[0].resources): len(each.subscription.selector)
        for each in entries
    }


def test_webhooks_on_one_resource_share_the_terms_that_they_all_have():
    hooks = [selecting("pods", a="1", b="1"), selecting("pods", a="1", b="2"), selecting("secrets")]
    assert selectors({"team": hooks}) == {("team", "pods"): 1, ("team", "secrets"): 0}


def test_a_wildcard_group_and_a_wildcard_resource_can_meet():
    hooks = [selecting("*", a="1"), selecting("pods", b="1") | {"rules": [rule("pods", groups="*")]}]
    (direct,) = (
        e
        for e in plan_of("validating", table_of("validating", {"team": hooks})).entries
        if e.subscription.delivery.is_direct
    )
    assert direct.subscription.selector == ()


def test_a_term_that_is_too_long_or_that_the_api_server_refuses_stays_in_the_proxy():
    long = {"key": "k", "operator": "In", "values": [f"{number:060}" for number in range(100)]}
    hook = selecting("pods", **{"a" * 254 + "/b": "1", "fine": "1"})
    hook["objectSelector"]["matchExpressions"] = [long]
    assert selectors({"team": [hook]}) == {("team", "pods"): 1}


def test_selectors_take_only_the_room_that_is_left_and_the_most_shared_go_first():
    tenants = {f"own-{n:03}": [selecting("pods", app=f"n{n}")] for n in range(300)}
    tenants |= {f"same-{n}": [selecting("pods", app="same")] for n in range(2)}
    tenants |= {f"plain-{n:03}": [selecting(f"r{n}")] for n in range(200)}
    found = selectors(tenants)
    assert len(found) == packing.MAX_ENTRIES
    assert found["same-0", "same-1", "pods"] == 1
    assert all((f"plain-{n:03}", f"r{n}") in found for n in range(200))
