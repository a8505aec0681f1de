"""What each view holds. A route's series are spelled by hand, and must say what the client library would."""

import pytest
from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.parser import text_string_to_metric_families

from proxy.model.objects import Metadata
from proxy.model.stored import Condition, RouteStatus
from proxy.routing.route import compile_stored
from proxy.telemetry import metrics
from tests.support.dispatch import routed
from tests.support.manifests import webhook


def samples(families):
    found = [(each.type, sample) for each in families if "_backend_" in each.name for sample in each.samples]
    return sorted(
        (type_, sample.name, sorted(sample.labels.items()), sample.value) for type_, sample in found
    )


def labels_in(view):
    return [
        sample.labels for each in text_string_to_metric_families("".join(view)) for sample in each.samples
    ]


def test_a_metric_with_an_unlisted_label_is_private_without_anybody_saying_so():
    ours = metrics.Metrics()
    ours._counter("new_total", "", "outcome", "service").labels("denied", "shop").inc()
    ours._gauge("newer", "", "namespace").labels("shop").set(1)
    ours.for_route("shop", "route").count("validating", "hook", "allowed", 1)
    ours.show_bypassed(["shop"])
    assert "shop" not in "".join(ours.public_view())
    assert all(f"\nwebhook_proxy_{name}{{" in "".join(ours.whole_view()) for name in ("new_total", "newer"))


def test_a_namespaces_view_has_its_own_series_and_touches_no_other():
    ours = metrics.Metrics()
    ours.show_bypassed(["team", "team-b"])
    for namespace in ("team", "team-b"):
        ours.for_route(namespace, "route").count("validating", "hook", "allowed", 1)
    own = [labels for labels in labels_in(ours.whole_view()) if labels.get("namespace") == "team"]
    del ours.for_route("team-b", "route")._labels  # Spelling its series would now raise.
    assert labels_in(ours.namespace_view("team")) == own
    assert {"namespace": "team"} in own
    assert labels_in(ours.namespace_view("absent")) == []


def test_the_series_of_many_routes_equal_the_client_librarys():
    ours, registry = metrics.Metrics(), CollectorRegistry()
    labels = ["namespace", "route", "webhook", "type", "outcome"]
    calls = Counter("webhook_proxy_backend_calls", "", labels, registry=registry)
    buckets = (0.005, 0.025, 0.1, 0.5, 1, 2.5, 10, 30)
    durations = Histogram(
        "webhook_proxy_backend_duration_seconds", "", labels[:2], registry=registry, buckets=buckets
    )
    for route in map(str, range(70)):
        series = ours.for_route("team", route)
        for seconds in (0, 0.005, 0.006, 1, 31):
            series.count("conversion", "orders.shop.example", "converted", seconds)
            calls.labels("team", route, "orders.shop.example", "conversion", "converted").inc()
            durations.labels("team", route).observe(seconds)
        calls.labels("team", route, "orders.shop.example", "conversion", "error")
    ours.for_route("deleted", "route")
    ours.follow("deleted", {})

    scraped = text_string_to_metric_families("".join(ours.whole_view()))
    assert samples(scraped) == samples(registry.collect())


def values_in(view):
    return {
        (sample.name.removeprefix("webhook_proxy_"), sample.labels.get("reason")): sample.value
        for each in text_string_to_metric_families("".join(view))
        for sample in each.samples
    }


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ([], {("route_ready", "Pending"): 0}),
        ([("Ready", "True", "Ready", "", 1)], {("route_ready", "Pending"): 0}),
        ([("Ready", "False", 'x"} 1\nforged{a="', "", 2)], {("route_ready", "Unknown"): 0}),
        (
            [("Ready", "True", "Ready", "", 2), ("BackendHealthy", "False", "Timeout")],
            {("route_ready", "Ready"): 1, ("backend_healthy", "Timeout"): 0},
        ),
        (
            [("Ready", "False", "Suspended", "", 2), ("BackendHealthy", "Unknown", "NotProbed")],
            {("route_ready", "Suspended"): 0},
        ),
    ],
)
def test_a_routes_conditions_are_series_of_its_namespace(conditions, expected):
    ours, status = metrics.Metrics(), RouteStatus(conditions=tuple(Condition(*each) for each in conditions))
    ours.for_route("team", "route").show_status(status, generation=2)
    assert values_in(ours.namespace_view("team")) == expected


def test_a_route_costs_as_many_series_as_the_manual_says():
    ours, spec = (
        metrics.Metrics(),
        routed("team", validating=[webhook("/a")], mutating=[webhook("/b")])[0]["spec"],
    )
    ours.follow("team", {"main": compile_stored(Metadata(name="main", namespace="team"), spec)})
    series = ours.for_route("team", "main")
    series.show_status(RouteStatus(conditions=(Condition("BackendHealthy", "True"),)), generation=0)
    assert len(labels_in(ours.namespace_view("team"))) == 2 + 5 + 5
    series.count("validating", "a.example.com", "allowed", 0.1)
    series.count("mutating", "b.example.com", "allowed", 0.1)
    assert len(labels_in(ours.namespace_view("team"))) == 13 + 8 + 9
