"""`check --object`: the verdict with no cluster."""

import json
import socket

import pytest

from tests.support.backend import Backend, allow, deny
from tests.support.certificates import identity
from tests.support.commands import definition, run
from tests.support.manifests import config_map, namespace, pod, route, rule, webhook

BACKEND = {"service": {"name": "backend"}, "issueCertificate": True}
OWNED = "has(object.metadata.labels) && 'owner' in object.metadata.labels"


def judged(expression=OWNED, *rules, **fields):
    return webhook("/rule", *rules, validations=[{"expression": expression, "message": "no"}], **fields)


@pytest.fixture
def check(tmp_path):
    def check(written, *flags, others=(), **hooks):
        (file := tmp_path / "object.json").write_text(json.dumps({"kind": "List", "items": written}))
        return run(
            "check", "--object", file, *flags, stdin=[route("team-a", "shop", BACKEND, **hooks), *others]
        )

    return check


@pytest.fixture
def request_for(check):
    return lambda written, *flags, **more: check([written], "-o", "json", *flags, **more).json["requests"][0]


@pytest.fixture
def backend():
    with Backend(identity("some.other.name")) as running:
        running.flags = ("--backend", f"localhost:{running.port}")
        yield running


@pytest.mark.parametrize(
    ("hook", "verdict", "code", "outcome"),
    [
        (judged(), "denied", 422, "denied"),
        (judged("true"), "allowed", None, "allowed"),
        (judged(enforcement="Warn"), "allowed", None, "would_deny"),
        (judged("object.data.a == 'b'"), "denied", 422, "error"),
        (judged("object.data.a == 'b'", failurePolicy="Ignore"), "allowed", None, "failed_open"),
        (
            judged(params=1, matchConditions=[{"name": "a", "expression": "params == 2"}]),
            "allowed",
            None,
            None,
        ),
        (webhook("/call"), "unknown", None, None),
        (webhook("/call", enforcement="Audit"), "allowed", None, None),
    ],
)
def test_the_verdict_follows_the_proxys_rule(request_for, hook, verdict, code, outcome):
    request = request_for(config_map(), validating=[hook])
    assert (request["verdict"], request["code"], request["webhooks"][0]["outcome"]) == (
        verdict,
        code,
        outcome,
    )


def test_a_false_condition_of_validations_is_named(request_for):
    hook = judged(params=1, matchConditions=[{"name": "two", "expression": "params == 2"}])
    assert request_for(config_map(), validating=[hook])["webhooks"][0]["reason"] == '"two" is false'


def test_a_denial_is_certain_unless_a_mutator_could_not_be_asked(request_for):
    assert request_for(config_map(), validating=[webhook("/call"), judged()])["verdict"] == "denied"
    assert (
        request_for(config_map(), validating=[judged()], mutating=[webhook("/call")])["verdict"] == "unknown"
    )


def test_a_webhook_after_a_denial_is_not_shown_as_having_passed(request_for):
    request = request_for(config_map(), validating=[judged(), judged() | {"name": "second"}])
    assert "denied first" in request["webhooks"][1]["reason"]


def test_a_name_is_generated_between_the_mutators_and_the_validators(request_for, backend):
    named = judged("object.metadata.name.startsWith('web-') && request.name == object.metadata.name")
    written = config_map() | {"metadata": {"generateName": "web-"}}
    request = request_for(written, *backend.flags, mutating=[webhook("/allow")], validating=[named])
    assert (request["verdict"], "name" in backend.calls[-1].object["metadata"]) == ("allowed", False)


@pytest.mark.parametrize(("replicas", "verdict"), [(3, "allowed"), (4, "denied")])
def test_a_scale_has_its_parents_replicas(request_for, replicas, verdict):
    hook = judged("object.spec.replicas <= 3", rule("deployments/scale", "UPDATE", "apps"))
    parent = config_map(spec={"replicas": replicas}) | {"apiVersion": "apps/v1", "kind": "Deployment"}
    request = request_for(parent, "--operation=UPDATE", "--subresource=scale", validating=[hook])
    assert (request["verdict"], request["webhooks"][0]["outcome"]) == (verdict, verdict)


def test_a_webhook_that_needs_another_version_leaves_the_verdict_unknown(request_for):
    order = {"apiVersion": "shop.example/v2", "kind": "Order", "metadata": {"name": "one"}}
    request = request_for(order, validating=[judged("false", rule("orders", groups="shop.example"))])
    assert request["verdict"] == "unknown"


@pytest.mark.parametrize(
    ("written", "hook", "statuses"),
    [
        ([config_map()], judged(), [0, 1, 0]),
        ([config_map(labels={"owner": "me"})], judged(), [0, 0, 1]),
        ([config_map(labels={"owner": "me"}), config_map()], judged(), [0, 1, 1]),
        ([config_map()], webhook("/call"), [0, 1, 1]),
    ],
)
def test_expect_sets_the_exit_status(check, written, hook, statuses):
    flags = ([], ["--expect", "allowed"], ["--expect", "denied"])
    assert [check(written, *each, validating=[hook]).status for each in flags] == statuses


def test_a_misspelt_kind_is_not_allowed_and_an_empty_field_is_unset(request_for):
    assert request_for(config_map() | {"kind": "Configmaps"}, validating=[judged()])["verdict"] == "unknown"
    assert (
        request_for(config_map() | {"apiVersion": "core/v1"}, validating=[judged()])["verdict"] == "unknown"
    )
    blank = config_map() | {"metadata": {"name": "a", "namespace": None, "labels": None}}
    assert request_for(blank, validating=[judged("!has(object.metadata.labels)")])["verdict"] == "allowed"


def test_a_namespace_in_either_file_is_the_namespace_object(check):
    hooks = [judged("namespaceObject.metadata.labels.?stage.orValue('') != 'production'")]
    production = namespace("team-a", {"stage": "production"})
    assert check([config_map()], "--expect", "allowed", validating=hooks).status == 0
    assert check([config_map()], "--expect", "denied", validating=hooks, others=[production]).status == 0
    assert check([production, config_map()], "--expect", "denied", validating=hooks).status == 0


def test_the_backend_is_called_whatever_its_certificate_and_validators_see_its_patch(check, backend):
    hooks = {
        "mutating": [webhook("/label")],
        "validating": [judged("object.metadata.labels.mutated == 'true'"), webhook("/warn")],
    }
    result = check([config_map()], *backend.flags, "--expect", "allowed", **hooks)
    assert result.status == 0
    assert result.out.splitlines()[-3:] == [
        '  patch    {"op": "add", "path": "/metadata/labels", "value": {"mutated": "true"}}',
        "  warning  a warning from the backend",
        "  verdict  allowed",
    ]
    assert backend.calls[-1].object["metadata"]["labels"] == {"mutated": "true"}


def test_a_backends_denial_is_printed_as_text(check, backend):
    backend.behaviours["/picky"] = lambda call: (
        allow() if call.request["name"] == "good" else deny("\x1b[2Jno")
    )
    out = check([config_map("good"), config_map()], *backend.flags, validating=[webhook("/picky")]).out
    assert [line for line in out.splitlines() if "verdict" in line] == [
        "  verdict  allowed",
        r'  verdict  denied (403): webhook "picky.example.com" of route team-a/shop: \x1b[2Jno',
    ]


@pytest.mark.parametrize(("policy", "verdict"), [("Fail", "denied"), ("Ignore", "allowed")])
def test_a_backend_that_is_down_meets_no_expectation(check, policy, verdict):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        flags = ("--backend", f"127.0.0.1:{closed.getsockname()[1]}", "--expect", verdict)
        result = check([config_map()], *flags, validating=[webhook("/a", failurePolicy=policy)])
    assert (result.status, f"verdict  {verdict}" in result.out) == (1, True)
    assert "start the backend" in result.err


@pytest.mark.parametrize("address", ["192.0.2.1:443", "backend.example:443", "localhost", "127.0.0.1:0"])
def test_only_a_loopback_address_is_taken(address):
    result = run("check", "--backend", address)
    assert (result.status, "not a loopback address" in result.err) == (2, True)


def test_a_crds_defaults_apply_and_a_missing_field_gets_a_note(request_for):
    crd, order = (
        definition("orders.shop.example"),
        {"apiVersion": "shop.example/v1", "kind": "Order", "spec": {}},
    )
    size = {"properties": {"size": {"default": 1}}}
    crd["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": {"properties": {"spec": size}}}
    hooks = [judged("object.spec.size == 1", rule("orders", groups="shop.example"))]
    assert request_for(order, validating=hooks, others=[crd])["verdict"] == "allowed"
    assert "--dry-run=server" in request_for(order, validating=hooks)["notes"][0]


@pytest.mark.parametrize(
    "spec", [None, "text", [1], {"containers": "a"}, {"containers": [{"resources": 1}, 2]}]
)
def test_a_misshapen_object_still_gets_a_verdict(request_for, spec):
    assert (
        request_for(pod() | {"spec": spec}, validating=[judged("false", rule("pods"))])["verdict"] == "denied"
    )
