import json
import secrets
import signal
import socket

import pytest

from proxy.telemetry.spans import MAX_CALL_SPANS
from tests.support.collector import Collector
from tests.support.manifests import config_map, webhook
from tests.support.site import Site, review
from tests.support.waiting import eventually

CRD = "orders.shop.example"


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def site(collector, tmp_path_factory):
    environment = collector.environment | {"OTEL_SERVICE_NAME": "renamed"}
    with Site(tmp_path_factory.mktemp("site"), f"--conversion={CRD}=home", environment=environment) as site:
        yield site


def sampled():
    parent = secrets.token_hex(8)
    return parent, {"traceparent": f"00-{secrets.token_hex(16)}-{parent}-01"}


def traced(team, collector, path="/validate", obj=None):
    """The review's span, and those of its calls by webhook. The review's ends last."""
    parent, headers = sampled()
    team.site.ask(path, review(team.namespace, obj), headers)
    [span] = eventually(lambda: collector.children(parent))
    calls = collector.children(span.id)
    return span, {each.attributes["webhookproxy.webhook"].partition(".")[0]: each for each in calls}


def test_a_failed_call_is_an_error_that_quotes_nothing_and_a_skipped_one_has_no_span(team, collector):
    def when(path, expression):
        conditions = [{"name": "a", "expression": expression}]
        return webhook(path, failurePolicy="Ignore", matchConditions=conditions)

    hooks = [when("/error", "true"), when("/allow", "false"), when("/warn", "object[object.data.key]")]
    team.serve(validating=[*hooks, webhook("/deny")])
    span, calls = traced(team, collector, obj=config_map(data={"key": "kept-to-itself"}))
    assert {name: each.attributes["webhookproxy.outcome"] for name, each in calls.items()} == {
        "error": "failed_open",
        "warn": "failed_open",
        "deny": "denied",
    }
    assert "HTTP status 500" in calls["error"].error
    assert (calls["warn"].error, calls["warn"].seconds) == ('match condition "a" has no value', 0)
    assert (calls["deny"].error, span.error, span.service) == (None, None, "renamed")
    assert b"kept-to-itself" not in collector.received


def test_a_mutator_on_trial_has_its_own_span(team, collector):
    team.serve(mutating=[webhook("/label", enforcement="Audit"), webhook("/allow")])
    _, calls = traced(team, collector, "/mutate")
    assert calls["label"].attributes["webhookproxy.outcome"] == "would_patch"
    assert calls["label"].id in team.backend.calls_to("/label")[0].headers["traceparent"]


def test_a_conversion_is_traced(site, collector):
    home = site.team("home").serve(conversion=[{"crd": CRD, "path": "/error"}])
    order = {"apiVersion": "shop.example/v1", "kind": "Order", "metadata": {"namespace": "home"}}
    request = {"uid": "1", "desiredAPIVersion": "shop.example/v2", "objects": [order]}
    envelope, (parent, headers) = (
        {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview"},
        sampled(),
    )
    site.ask("/convert", envelope | {"request": request}, headers)
    [span] = eventually(lambda: collector.children(parent))
    [call] = collector.children(span.id)
    assert (span.name, call.name, "HTTP status 500" in call.error) == (
        "conversion review",
        "conversion call",
        True,
    )
    assert call.id in home.backend.calls[0].headers["traceparent"]


def test_a_review_has_so_many_call_spans(team, collector):
    team.serve(mutating=[webhook("/allow", name=f"n{n}.example.com") for n in range(MAX_CALL_SPANS + 2)])
    span, calls = traced(team, collector, "/mutate")
    assert (len(calls), span.attributes["webhookproxy.omitted_calls"]) == (MAX_CALL_SPANS, 2)
    assert span.id in team.backend.calls[-1].headers["traceparent"]


def test_a_review_that_its_caller_gave_up_ends_its_spans(team, collector):
    team.serve(validating=[webhook("/hang")])
    (parent, headers), body = sampled(), json.dumps(review(team.namespace))
    head = f"POST /validate HTTP/1.1\r\nHost: proxy\r\ntraceparent: {headers['traceparent']}\r\n"
    with team.site.connect() as caller:
        caller.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        eventually(lambda: team.backend.calls)
    [span] = eventually(lambda: collector.children(parent))
    ended = [span, *collector.children(span.id)]
    assert [each.attributes["webhookproxy.outcome"] for each in ended] == ["cancelled"] * 2


def test_a_review_that_is_not_sampled_passes_its_header_on(team):
    team.serve(validating=[webhook("/allow")])
    traceparent = f"00-{'a' * 32}-{'b' * 16}-00"
    team.site.ask("/validate", review(team.namespace), {"traceparent": traceparent})
    assert team.backend.calls[0].headers["traceparent"] == traceparent


def test_a_collector_that_never_answers_holds_up_neither_reviews_nor_the_exit(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "3600",
            "OTEL_BSP_SCHEDULE_DELAY": "1",
        }
        with Site(tmp_path, environment=environment) as site:
            site.ask("/validate", review("team"))
            with silent.accept()[0]:
                assert site.ask("/validate", review("team"))["allowed"]
                site.proxy.signal(signal.SIGTERM)
                assert site.proxy.wait() == 0
