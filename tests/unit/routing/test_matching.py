import json

import pytest

from proxy.model.admission import Review
from proxy.model.discovery import Discovery, Served
from proxy.model.objects import Metadata
from proxy.model.route import RouteSpec
from proxy.routing.matching import matches_rules, matches_selector
from proxy.routing.route import compile_route
from tests.support.manifests import rule, webhook

DISCOVERY = Discovery(
    [
        Served("shop", "v1", "orders", "Order", True, frozenset(["scale"])),
        Served("shop", "v2", "orders", "Order", True, frozenset(["scale"])),
        Served("shop", "v3", "orders", "Order", True),
        Served("other", "v1", "orders", "Order", True),
        Served("", "v1", "events", "Event", True),
        Served("events.k8s.io", "v1", "events", "Event", True),
    ]
)


def hook(*rules, **fields):
    backend = {"service": {"name": "backend"}, "caFrom": {"name": "ca"}}
    spec = RouteSpec.model_validate({"backend": backend, "validating": [webhook("/", *rules, **fields)]})
    return compile_route(Metadata(name="route", namespace="team"), spec).hooks[0]


def review(resource="/v1/pods", asked=None, **fields):
    def parts(text):
        return dict(zip(("group", "version", "resource"), text.split("/"), strict=True))

    request = {"uid": "1", "operation": "CREATE", "resource": parts(resource), **fields}
    request["requestResource"] = parts(asked or resource)
    envelope = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    return Review(json.dumps(envelope).encode())


def orders(versions, resources="orders", groups="shop", operations="CREATE"):
    return rule(resources, operations, groups, versions)


@pytest.mark.parametrize(
    ("rules", "policy", "subresource", "runs_on"),
    [
        ([orders("v2")], "Equivalent", "", ["v2"]),
        ([orders("v2")], "Exact", "", ["v2"]),
        ([orders("v1")], "Equivalent", "", ["v1"]),
        ([orders("v1")], "Exact", "", []),
        ([orders("*")], "Equivalent", "", ["v2"]),
        ([orders("v1"), orders("v2")], "Equivalent", "", ["v2"]),
        ([orders("v3 v1")], "Equivalent", "", ["v3"]),
        ([orders("v3"), orders("v1")], "Equivalent", "", ["v3"]),
        ([orders("v9 v1")], "Equivalent", "", ["v1"]),
        ([orders("v1", groups="*")], "Equivalent", "", ["v1"]),
        ([orders("v1", groups="other")], "Equivalent", "", []),
        ([orders("v1", operations="UPDATE")], "Equivalent", "", []),
        ([orders("v1")], "Equivalent", "scale", []),
        ([orders("v3 v1", "orders/scale")], "Equivalent", "scale", ["v1"]),
    ],
)
def test_a_request_through_v2_runs_a_webhook_on_one_review_at_most(rules, policy, subresource, runs_on):
    served = ["v1", "v2"] if subresource else ["v1", "v2", "v3"]
    reviews = {v: review(f"shop/{v}/orders", "shop/v2/orders", subResource=subresource) for v in served}
    wanting = hook(*rules, matchPolicy=policy)
    assert [v for v, each in reviews.items() if matches_rules(wanting, each.request, DISCOVERY)] == runs_on


def test_a_version_that_discovery_has_yet_to_see_is_still_matched():
    converted = review("shop/v4/orders", "shop/v2/orders")
    assert matches_rules(hook(orders("v4")), converted.request, DISCOVERY)


@pytest.mark.parametrize("asked", ["", "events.k8s.io"])
@pytest.mark.parametrize("groups", [[""], ["events.k8s.io"], ["", "events.k8s.io"], ["*"]])
def test_an_event_runs_a_webhook_once_whichever_group_it_came_by(groups, asked):
    wanting = hook(rule("events", "CREATE", groups))
    reviews = {g: review(f"{g}/v1/events", f"{asked}/v1/events") for g in ("", "events.k8s.io")}
    runs_on = [group for group, each in reviews.items() if matches_rules(wanting, each.request, DISCOVERY)]
    assert runs_on == [asked if asked in groups or "*" in groups else groups[0]]


def labelled(**labels):
    return {"metadata": {"labels": labels}}


@pytest.mark.parametrize(
    ("new", "old", "selected"),
    [
        (labelled(), None, True),
        ({"metadata": {}}, None, True),
        (labelled(skip="yes"), labelled(), True),
        (labelled(), labelled(skip="yes"), True),
        (labelled(skip="yes"), None, False),
        (None, labelled(skip="yes"), False),
        ({"command": ["ls"]}, None, False),
    ],
)
def test_a_selector_needs_one_object_with_metadata_that_matches(new, old, selected):
    selector = {"matchExpressions": [{"key": "skip", "operator": "DoesNotExist"}]}
    assert matches_selector(hook(objectSelector=selector), review(object=new, oldObject=old)) == selected
    assert matches_selector(hook(), review(object=new, oldObject=old))
