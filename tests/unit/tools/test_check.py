import json

import pytest

from tests.support.commands import FIXTURES, definition, run
from tests.support.manifests import config_map, namespace, pod, policy, route, rule, webhook
from tests.support.tools import ROOT

BACKEND = {"service": {"name": "backend"}, "caFrom": {"name": "tls"}}
ORDER = {"apiVersion": "shop.example/v2", "kind": "Order", "metadata": {"name": "one"}}
ORDERS_V1 = rule("orders", groups="shop.example")
SELECTED = {"objectSelector": {"matchLabels": {"tier": "web"}}}


def validating(*rules, name="shop", namespace="team-a", backend=BACKEND, **fields):
    return route(namespace, name, backend, validating=[webhook("/a", *rules, **fields)])


def when(expression):
    return {"matchConditions": [{"name": "test", "expression": expression}]}


@pytest.fixture
def saved(tmp_path):
    def save(*objects, name="object.json"):
        (tmp_path / name).write_text(json.dumps({"kind": "List", "items": objects}))
        return tmp_path / name

    return save


def test_a_valid_route_passes_in_silence():
    assert run("check", FIXTURES / "route.yaml") == (0, "route team-a/shop is valid\n", "")


@pytest.mark.parametrize(
    ("objects", "field", "message"),
    [
        ([validating(failurPolicy="Fail")], "spec.validating[0].failurPolicy", "unknown field"),
        ([validating(timeoutSeconds=31)], "spec.validating[0].timeoutSeconds", "30"),
        ([validating() | {"kind": "Webhookroute"}], "kind", "WebhookRoute"),
        (
            [validating(backend={**BACKEND, "caFrom": None, "caBundle": "Cg=="})],
            "spec.backend.caBundle",
            "PEM",
        ),
        ([validating(**when("1 +"))], "spec.validating[0].matchConditions[0].expression", "does not compile"),
        ([validating(rule("nodes"))], "spec.validating[0].rules[0]", "cluster-scoped"),
        (
            [definition("orders.shop.example", "Cluster"), validating(ORDERS_V1)],
            "spec.validating[0].rules[0]",
            "cluster-scoped",
        ),
        ([validating(namespace="webhook-proxy")], "metadata.namespace", "never routed"),
        ([validating(rule([f"r{n}" for n in range(200)], "*"))], "spec", "at most 512 rights"),
        ([validating(*[rule("pods secrets")] * 100, name=f"r{n}") for n in range(21)], "spec", "4200 rules"),
        ([policy("p", routing="Off")], "spec.routing", "Disabled"),
        ([policy("p", routing="Disabled"), validating()], "metadata.namespace", "WebhookRoutePolicy p"),
        (
            [
                policy("p", {"a": "b"}, excludeResources=["configmaps"]),
                namespace("team-a", {"a": "b"}),
                validating(),
            ],
            "spec.validating[0].rules[0]",
            "WebhookRoutePolicy p",
        ),
        ([validating(), validating()], "metadata.name", "already defined in"),
        ([validating(name=f"r{n}") for n in range(65)], "metadata.namespace", "may have 64 routes"),
    ],
)
def test_an_error_names_the_file_and_the_field(saved, objects, field, message):
    file = saved(*objects)
    for_programs, for_people = run("check", file, "-o", "json"), run("check", file)
    (error,) = for_programs.json["errors"]
    assert (for_programs.status, for_people.status, for_programs.json["valid"]) == (1, 1, False)
    assert (error["file"], error["field"]) == (str(file), field)
    assert error["document"].startswith(f"document 1, item {len(objects)} (")
    assert message in error["message"]
    assert for_people.err == f"error: {file}: {error['document']}: {field}: {error['message']}\n"


def test_one_unreadable_file_does_not_hide_the_errors_of_another(saved):
    report = run("check", "absent.yaml", saved(validating(rule("nodes"))), "-o", "json").json
    assert [error["field"] for error in report["errors"]] == ["", "spec.validating[0].rules[0]"]
    assert report["errors"][0]["file"] == "absent.yaml"


def test_input_with_no_route_fails():
    assert run("check", stdin=[config_map()]) == (1, "", "error: stdin: holds no WebhookRoute\n")


@pytest.mark.parametrize(
    ("manifest", "warning"),
    [
        (validating(rule("pods nodes")), "nodes is cluster-scoped"),
        (validating(ORDERS_V1, rule("deployments")), "serves no deployments"),
        (route("team-a", "shop", BACKEND), "does nothing"),
        (validating(**when("namespaceObject.metadata.name == 'a'")), "namespaceObject is always null"),
    ],
)
def test_a_part_that_does_nothing_is_a_warning(manifest, warning):
    result = run("check", stdin=[manifest])
    assert (result.status, warning in result.notes("warning")) == (0, True)


def test_a_path_that_a_native_webhook_would_not_be_called_at_is_a_warning():
    converters = [{"crd": "a.shop.example"}, {"crd": "b.shop.example", "path": "/convert/"}]
    manifest = route("team-a", "shop", BACKEND, validating=[webhook("/a")], conversion=converters)
    report = run("check", "-o", "json", stdin=[manifest]).json
    (warning,) = (each for each in report["warnings"] if each["field"].endswith(".path"))
    assert (report["valid"], warning["field"]) == (True, "spec.conversion[1].path")
    assert "called at /convert;" in warning["message"]


@pytest.mark.parametrize(
    ("manifest", "written", "flags", "failed_test", "reason"),
    [
        (validating(), config_map(), "", None, ""),
        (validating(), pod(), "", "rules", "no rule names the resource pods"),
        (validating(), config_map(), "--operation delete", "rules", "the operation is DELETE"),
        (validating(), config_map(), "-n team-b", "namespace", "the object in team-b"),
        (validating(), config_map(), "-n kube-system", "neverRouted", "kube-system"),
        (validating(rule("*")), {"apiVersion": "v1", "kind": "Node"}, "", "neverRouted", "cluster-scoped"),
        (validating(rule("*", groups="*", versions="*")), validating(), "", "neverRouted", "webhookroutes"),
        (validating(rule("*", "*")), pod(), "--subresource status", "rules", "pods/status"),
        (validating(rule("pods/*", "*")), pod(), "--subresource status", None, ""),
        (validating(ORDERS_V1), ORDER, "", None, "converted to shop.example/v1"),
        (validating(ORDERS_V1, matchPolicy="Exact"), ORDER, "", "rules", "matchPolicy is Exact"),
        (validating(**SELECTED), config_map(), "", "objectSelector", "tier in (web)"),
        (validating(**SELECTED), config_map(labels={"tier": "web"}), "", None, ""),
        (
            validating(rule("pods/exec", "CONNECT"), **SELECTED),
            pod(labels={"tier": "web"}),
            "--operation CONNECT --subresource exec",
            "objectSelector",
            "no labels at all",
        ),
        (
            validating(rule("pods/eviction"), **SELECTED),
            pod(labels={"tier": "web"}),
            "--subresource eviction",
            "objectSelector",
            "tier in (web)",
        ),
        (validating(**when("request.userInfo.username != 'ci'")), config_map(), "", None, ""),
        (
            validating(**when("request.userInfo.username != 'ci'")),
            config_map(),
            "--user ci",
            "matchConditions",
            '"test" is false',
        ),
        (
            validating(**when("object.data.a == 'b'")),
            config_map(),
            "",
            "matchConditions",
            "request is refused",
        ),
        (
            validating(rule(operations="DELETE"), **when("object == null && oldObject.metadata.name == 'a'")),
            config_map("a"),
            "--operation DELETE",
            None,
            "",
        ),
    ],
)
def test_an_object_gets_the_first_test_that_fails(saved, manifest, written, flags, failed_test, reason):
    result = run("check", "--object", saved(written), "-o", "json", *flags.split(), stdin=[manifest])
    ((verdict,),) = (request["webhooks"] for request in result.json["requests"])
    assert (result.status, verdict["called"], verdict["failedTest"]) == (0, failed_test is None, failed_test)
    assert reason in verdict["reason"]


def test_the_old_object_counts_for_a_selector(saved):
    old = saved(config_map("a", {"tier": "web"}), name="old.json")
    arguments = ("check", "--object", saved(config_map("a")), "--old-object", old, "-o", "json")
    (request,) = run(*arguments, stdin=[validating(rule(operations="UPDATE"), **SELECTED)]).json["requests"]
    assert (request["operation"], request["webhooks"][0]["called"]) == ("UPDATE", True)


def test_webhooks_are_listed_in_calling_order(saved):
    routes = [
        validating(name="b"),
        validating(name="a"),
        route("team-a", "c", BACKEND, mutating=[webhook("/m")]),
    ]
    (request,) = run("check", "--object", saved(pod()), "-o", "json", stdin=routes).json["requests"]
    assert [each["route"] for each in request["webhooks"]] == ["team-a/c", "team-a/a", "team-a/b"]


def test_the_manual_shows_the_real_output(saved):
    output = run("check", FIXTURES / "route.yaml", "--object", saved(pod("web"))).out
    assert f"```text\n{output}```" in (ROOT / "docs/reference/commands.md").read_text()


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ([], "holds no object"),
        ([{"kind": "Pod"}], "apiVersion: required"),
        ([pod(labels={"replicas": 3})], "labels cannot be read"),
        ([pod() | {"metadata": ["web"]}], "metadata: Expected `object`"),
    ],
)
def test_a_bad_object_is_an_error(saved, written, message):
    result = run("check", "--object", saved(*written), stdin=[validating()])
    assert (result.status, message in result.notes("error")) == (1, True)


def test_a_flag_about_the_request_needs_an_object():
    assert run("check", "--user", "ci") == (1, "", "webhook-proxy check: --user needs --object\n")


def test_a_file_of_policies_alone_is_checked(saved):
    assert run("check", saved(policy("p", routing="Disabled"))) == (0, "policy p is valid\n", "")


@pytest.mark.parametrize(
    ("objects", "failed_test"),
    [
        ([route("team-a", "shop", BACKEND, validating=[webhook("/a")], suspend=True)], "suspend"),
        ([validating(), namespace("team-a", {"webhookproxy.dev/bypass": "true"})], "bypass"),
        ([validating(rule("*")), policy("p", excludeResources=["configmaps"])], "neverRouted"),
        ([validating(), policy("p", {"another": "team"}, routing="Disabled")], None),
    ],
)
def test_the_explanation_follows_policies_and_switches(saved, objects, failed_test):
    _, output, _ = run(
        "check", saved(*objects, name="in.json"), "--object", saved(config_map()), "-o", "json"
    )
    assert json.loads(output)["requests"][0]["webhooks"][0]["failedTest"] == failed_test


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("secret", "secrets"),
        ("secrets.v1", "secrets"),
        ("deployments", "deployments.apps"),
        ("deployments.v1.apps", "deployments.apps"),
        ("deployments.shop.example", None),
        ("events", None),
        ("*.apps", None),
    ],
)
def test_an_exclusion_that_misses_a_built_in_resource_gets_a_warning(saved, written, meant):
    warnings = run("check", saved(policy("p", excludeResources=[written])), "-o", "json").json["warnings"]
    assert [each["message"].rpartition("write ")[2] for each in warnings] == ([meant] if meant else [])


@pytest.mark.parametrize("name", ["Team-A", "team-a.", None])
def test_labels_of_a_misspelt_namespace_do_not_silently_escape_a_policy(saved, name):
    misspelt = namespace(name, {"stage": "production"})
    misspelt["metadata"] = {key: value for key, value in misspelt["metadata"].items() if value}
    errors = run("check", saved(validating(), misspelt), "-o", "json").json["errors"]
    assert [each["field"] for each in errors] == ["metadata.name"]


def test_a_budget_as_helm_prints_it_and_an_empty_label_are_read_as_by_the_api_server(saved):
    objects = namespace("team-a", {"gold": None}), policy("p", {"gold": ""}, budgets={"maxRules": 1.0})
    errors = run("check", saved(validating(rule("pods secrets")), *objects), "-o", "json").json["errors"]
    assert [each["message"].partition("raise ")[2] for each in errors] == [
        "budgets.maxRules of WebhookRoutePolicy p from 1"
    ]
