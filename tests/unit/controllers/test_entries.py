"""The entries that routes are registered as."""

import json
import re
import tracemalloc
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.controllers.registration import packing, subscriptions
from proxy.controllers.registration.entries import DIRECT, Delivery, Renderer
from proxy.model.admission import Request, Resource
from proxy.model.discovery import Discovery, Served
from proxy.model.policy import PolicySpec
from proxy.routing.builtin import BUILT_IN
from proxy.routing.overrides import compile_policy
from proxy.routing.rules import EVERYTHING
from tests.support.manifests import rule
from tests.support.routes import hooks_by_namespace, plan_of, table_of

# Each family is one stored resource: the (group, version) pairs that serve it, and its subresources.
FAMILIES = {
    "pods": ([("", "v1")], ["", "exec", "status"]),
    "events": ([("", "v1"), ("events.k8s.io", "v1")], [""]),
    "horizontalpodautoscalers": ([("autoscaling", "v1"), ("autoscaling", "v2")], ["", "status"]),
    "orders": ([("shop.example", version) for version in ("v1", "v2", "v3")], ["", "status"]),
}
REQUESTS = [
    (form, resource, subresource, operation)
    for resource, (forms, subresources) in FAMILIES.items()
    for form, subresource, operation in product(forms, subresources, ["CREATE", "DELETE"])
]


def names(rule, form, resource, subresource, operation):
    """The API server's matching, written apart from the proxy's. `rule` is as a tenant or we wrote it."""
    patterns = [pattern.partition("/")[::2] for pattern in rule["resources"]]
    return (
        {form[0], "*"} & set(rule["apiGroups"])
        and {form[1], "*"} & set(rule["apiVersions"])
        and {operation, "*"} & set(rule["operations"])
        and any(name in (resource, "*") and sub in (subresource, "*") for name, sub in patterns)
    )


def sent_as(hook, form, resource, *rest):
    """The form in which the API server sends a request to a webhook, or None."""
    others = FAMILIES[resource][0] if hook["matchPolicy"] == "Equivalent" else []
    for candidate in (form, *others):
        if any(names(each, candidate, resource, *rest) for each in hook["rules"]):
            return candidate
    return None


def reviews_sent(webhooks, namespace, request):
    """Each entry that is called, with the form that it gets."""
    for entry in webhooks:
        if namespace in entry["namespaceSelector"]["matchExpressions"][0]["values"]:
            form = sent_as(entry, *request)
            is_left = any(names(each, *request) for each in left_to_a_strict_entry(entry))
            if form and (entry["matchPolicy"] == "Exact" or form != request[0]) and not is_left:
                yield entry, form


def left_to_a_strict_entry(entry):
    """The rules that its condition lists. tests/e2e/test_outage.py has the API server evaluate it."""
    for condition in entry.get("matchConditions", ()):
        if condition["name"] == "no-strict-rule":
            for each in json.JSONDecoder().raw_decode(condition["expression"], 1)[0]:
                yield rule(each["resources"], each["operations"], each["groups"], each["versions"])


def hooks_run(table, namespace, request, form):
    asked, resource, subresource, operation = request
    received, original = (Resource(group=g, version=v, resource=resource) for g, v in (form, asked))
    return table.matching("validating", Request("uid", received, operation, original, subresource, namespace))


def rendered(plan, type_="validating"):
    return Renderer(type_, "webhook-proxy", b"").webhooks(plan.entries)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(hooks_by_namespace(), st.sampled_from([256, 1]), st.sampled_from([16, 0]))
def test_a_request_meets_at_most_one_direct_entry_and_each_webhook_that_wants_it_once(
    tenants, max_entries, quota
):
    table = table_of("validating", tenants)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "MAX_ENTRIES", max_entries)
        patch.setattr(subscriptions, "MAX_OWN_DELIVERIES", quota)
        webhooks = rendered(plan_of("validating", table))
    for (namespace, hooks), request in product(tenants.items(), REQUESTS):
        sent = list(reviews_sent(webhooks, namespace, request))
        assert sum(entry["matchPolicy"] == "Exact" for entry, _ in sent) <= 1
        run = [(hook, entry) for entry, form in sent for hook in hooks_run(table, namespace, request, form)]
        wanting = [f"w{number}" for number, hook in enumerate(hooks) if sent_as(hook, *request)]
        assert sorted(hook.name for hook, _ in run) == wanting
        for hook, entry in run:
            assert entry["failurePolicy"] == "Fail" or not hook.strict
            assert entry["timeoutSeconds"] >= min(hook.timeout + 1, 30)
        if all(hook["failurePolicy"] == "Ignore" for hook in hooks):
            assert all(entry["failurePolicy"] == "Ignore" for entry, _ in sent)
        if max_entries == 256 and quota:
            refused_in_an_outage = any(entry["failurePolicy"] == "Fail" for entry, _ in sent)
            assert refused_in_an_outage == any(hook.strict for hook, _ in run)


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(hooks_by_namespace())
def test_the_plan_does_not_depend_on_the_order_in_which_routes_arrived(tenants):
    backwards = dict(reversed(tenants.items()))
    assert plan_of("mutating", table_of("mutating", tenants)) == plan_of(
        "mutating", table_of("mutating", backwards)
    )


@pytest.mark.parametrize(
    ("rules", "deliveries"),
    [
        (rule("pods"), []),
        (rule("deployments", groups="apps"), []),
        (rule("*"), [("v1", "")]),
        (rule("events", groups="*", versions="*"), [("v1", ""), ("v1", "events.k8s.io")]),
        (rule("horizontalpodautoscalers", groups="autoscaling", versions="v2 v9"), [("v2",)]),
        (rule("orders", groups="shop.example autoscaling", versions="v1 v9"), [("v1",), ("v9",)]),
        (rule("orders", groups="shop.example", versions=list("abcdefghij")), [(v,) for v in "abcdefgh"]),
        (rule("orders", groups="not.installed"), [("v1",)]),
        (rule("orders", groups="*", versions="v9"), [("v9",)]),
        (rule("orders", groups="shop.example", versions="*"), []),
    ],
)
def test_converted_entries_exist_only_where_a_conversion_can_happen(rules, deliveries):
    plan = plan_of("validating", table_of("validating", {"a": [{"rules": [rules]}]}))
    assert [entry.subscription.delivery for entry in plan.entries] == [
        DIRECT,
        *(Delivery(*each) for each in deliveries),
    ]


def test_mutators_add_up_their_time_and_validators_do_not():
    hooks = [{"rules": [rule()], "timeoutSeconds": seconds} for seconds in (2, 5)]
    assert plan_of("validating", table_of("validating", {"a": hooks})).entries[0].subscription.timeout == 6
    hooks[0]["reinvocationPolicy"] = "IfNeeded"
    assert plan_of("mutating", table_of("mutating", {"a": hooks})).entries[0].subscription.timeout == 10


def operator(own):
    return [
        {"rules": [rule(own)], "timeoutSeconds": 20},
        {"rules": [rule("pods")], "failurePolicy": "Ignore", "timeoutSeconds": 6},
    ]


def policies_of(plan, namespace):
    entries = (each for each in plan.entries if namespace in each.namespaces)
    return sorted((each.subscription.strict, each.subscription.timeout) for each in entries)


def test_the_usual_pair_of_webhooks_needs_no_condition_and_each_waits_its_own_time():
    plan = plan_of("validating", table_of("validating", {"a": operator("secrets")}))
    assert policies_of(plan, "a") == [(False, 7), (True, 21)]
    assert not any("matchConditions" in each for each in rendered(plan))


def test_namespaces_with_their_own_strict_rules_share_the_lenient_entry():
    tenants = {f"own-{n:03}": operator(f"r{n}") for n in range(255)}
    plan = plan_of("validating", table_of("validating", tenants))
    assert all(policies_of(plan, name) == [(False, 7), (True, 21)] for name in tenants)


def test_failure_policies_stay_apart_in_a_full_configuration_and_go_before_selectors():
    tenants = {f"own-{n:03}": [{"rules": [rule(f"r{n}")]}] for n in range(300)}
    for n in range(200):
        tenants[f"app-{n:03}"] = [{"rules": [rule("pods")], "objectSelector": {"matchLabels": {f"a{n}": ""}}}]
    plan = plan_of("validating", table_of("validating", tenants | {"z": operator("secrets")}))
    assert len(plan.entries) == packing.MAX_ENTRIES
    assert [strict for strict, _ in policies_of(plan, "z")] == [False, True]


def test_an_overlap_that_is_too_long_for_a_condition_leaves_one_strict_entry():
    long = {"rules": [rule([f"r{n:060}" for n in range(200)])]}
    wide = {"rules": [rule("*")], "failurePolicy": "Ignore", "matchPolicy": "Exact"}
    plan = plan_of("validating", table_of("validating", {"a": [long, wide]}))
    assert policies_of(plan, "a") == [(True, 11)]


def test_past_256_entries_only_the_smallest_groups_merge():
    tenants = {f"own-{n:03}": [{"rules": [rule(f"r{n}")]}] for n in range(300)}
    tenants |= {f"same-{n}": [{"rules": [rule("pods")]}] for n in range(3)}
    plan = plan_of("validating", table_of("validating", tenants))
    assert sorted(len(entry.namespaces) for entry in plan.entries) == [1] * 254 + [3, 46]
    assert plan.entries[-1].subscription.rules[0].resources == ("pods",)


def test_a_tenants_enormous_rules_widen_only_its_own_entry():
    huge = [{"rules": [rule([f"r{n}-{m}" for m in range(256)]) for n in range(32)]}]
    plan = plan_of("validating", table_of("validating", {"huge": huge, "plain": [{"rules": [rule("pods")]}]}))
    assert [entry.subscription.rules[0].resources for entry in plan.entries] == [
        EVERYTHING.resources,
        ("pods",),
    ]


def with_crds(count):
    crds = (Served(f"g{n}.example", "v1", "things", "Thing", True) for n in range(count))
    return Discovery([*BUILT_IN.served, *crds])


def names_in(plan, namespace):
    return [
        each["name"]
        for each in rendered(plan)
        if namespace in each["namespaceSelector"]["matchExpressions"][0]["values"]
    ]


MODEST = {
    f"team-{n}": [{"rules": [rule(resource)]}] for n, resource in enumerate(["secrets", "pods", "services"])
}
GREEDY = {
    "every group": [{"rules": [rule("*", groups="*")]}],
    "made-up versions": [
        {"rules": [rule("*/*", "*", "*", [f"v{h}x{r}x{v}" for v in range(16)]) for r in range(128)]}
        for h in range(32)
    ],
    "the same versions": [{"rules": [rule("*/*", "*", "*", [f"v{v}" for v in range(16)])] * 128}] * 32,
    "long rules in each version": [
        {
            "rules": [
                rule([f"{r}-{m:050}" for m in range(256)], "*", "*", [f"v{v}" for v in range(16)])
                for r in range(2)
            ]
        }
    ],
}


@pytest.mark.parametrize("greed", GREEDY)
def test_a_greedy_namespace_has_few_short_entries_and_changes_nobody_elses(greed):
    discovery = with_crds(260)
    alone = plan_of("validating", table_of("validating", MODEST, discovery))
    table = table_of("validating", {"greedy": GREEDY[greed], **MODEST}, discovery)
    tracemalloc.start()
    beside = plan_of("validating", table)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [each for each in rendered(beside) if each in rendered(alone)] == rendered(alone)
    assert len(names_in(beside, "greedy")) <= 13  # Direct, two for events, v1, v2, and eight unserved.
    assert len(json.dumps(rendered(beside))) < 80_000
    assert peak < 8 * 2**20


def test_converted_entries_merge_among_themselves_and_leave_direct_ones_alone():
    made_up = {
        f"greedy-{n}": [{"rules": [rule("things", groups="*", versions=[f"v{n}x{v}" for v in range(8)])]}]
        for n in range(40)
    }
    tenants = made_up | MODEST | {"operator": operator("limitranges")}
    plan = plan_of("validating", table_of("validating", tenants, with_crds(3)))
    assert len(plan.entries) > packing.MAX_ENTRIES
    assert policies_of(plan, "operator") == [(False, 7), (True, 21)]
    assert all([name] in [entry.namespaces for entry in plan.entries] for name in MODEST)


def test_an_entrys_name_stays_as_other_namespaces_come_and_go():
    crowd = {"a-first": [{"rules": [rule("limitranges")]}], "a-same": MODEST["team-1"], **MODEST}
    few, many = (plan_of("validating", table_of("validating", each)) for each in (MODEST, crowd))
    for name in MODEST:
        assert names_in(few, name) == names_in(many, name)
        assert re.fullmatch(r"fail-\d+\.routes\.webhookproxy\.dev", *names_in(few, name))


@pytest.mark.parametrize("greedy", [0, 80])
def test_the_configuration_always_fits_and_only_the_greedy_are_left_out(greedy):
    tenants = {
        f"plain-{n:050}": [{"rules": [rule([f"{n}-{m:060}" for m in range(20)])]}] for n in range(1500)
    }
    for n in range(greedy):
        made_up = [f"v{n}x{v}" for v in range(8)]
        tenants[f"greedy-{n:050}"] = [{"rules": [rule("things", groups="*", versions=made_up)]}]
    renderer = Renderer("mutating", "webhook-proxy", b"x" * 600)
    plan = plan_of("mutating", table_of("mutating", tenants, with_crds(350)), renderer.entry_bytes())
    assert len(json.dumps(renderer.webhooks(plan.entries), separators=(",", ":"))) <= packing.MAX_BYTES
    assert bool(plan.left_out) == bool(greedy)
    assert all(name.startswith("greedy") for name in plan.left_out)
    direct = [
        name for entry in plan.entries if entry.subscription.delivery == DIRECT for name in entry.namespaces
    ]
    assert sorted(direct) == sorted(tenants.keys() - plan.left_out)


def test_the_exclusions_of_policies_count_towards_the_size_of_a_configuration():
    tenants = {f"team-{n}": [{"rules": [rule(["*", f"thing{n}/status"], groups="*")]}] for n in range(250)}
    table = table_of("validating", tenants)
    excluded = [f"resource-{n}.operator.platform.shop.example" for n in range(100)]
    table.policy.override("wide", compile_policy("wide", PolicySpec(excludeResources=excluded)))
    renderer = Renderer("validating", "webhook-proxy", b"x" * 600)
    plan = plan_of("validating", table, renderer.entry_bytes())
    assert len(json.dumps(renderer.webhooks(plan.entries), separators=(",", ":"))) <= packing.MAX_BYTES
    assert not plan.left_out


def test_a_policy_with_its_own_exclusions_for_each_of_many_namespaces_leaves_none_out():
    tenants = {f"team-{n}": [{"rules": [rule("*", groups="*", versions="*")]}] for n in range(600)}
    table = table_of("validating", tenants)
    for name in tenants:
        selector = {"matchLabels": {"kubernetes.io/metadata.name": name}}
        spec = PolicySpec(namespaceSelector=selector, excludeResources=["secrets", f"*.{name}.example"])
        table.policy.override(name, compile_policy(name, spec))
        table.policy.label(name, {})
    plan = plan_of("validating", table)
    assert not plan.left_out and len(plan.entries) <= packing.MAX_ENTRIES
    for entry in plan.entries:
        for name in entry.namespaces:
            assert {"secrets"} <= entry.subscription.exclusions.added <= {"secrets", f"*.{name}.example"}
