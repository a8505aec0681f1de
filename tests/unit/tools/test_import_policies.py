"""`import` of ValidatingAdmissionPolicies. An end-to-end test compares one with the original."""

import json

import pytest

from tests.support.commands import admission_policy, binding, configuration, native, run
from tests.support.manifests import config_map, rule

WITH_PARAMS = admission_policy(paramKind={"apiVersion": "v1", "kind": "ConfigMap"})


def imported(*stream, flags=()):
    return run("import", "-n", "team-a", *flags, stdin=list(stream))


def hooks(result):
    return [hook for route in result.routes for hook in route["spec"]["validating"]]


def by_name(action, **more):
    return binding(paramRef={"name": "limits", "parameterNotFoundAction": action, **more})


def in_namespace(name):
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}


@pytest.mark.parametrize("flags", [[], ["--rewrite"]])
def test_a_policy_becomes_a_route_with_no_backend_and_its_params(flags):
    limits = config_map("limits", data={"most": "5"})
    result = imported(WITH_PARAMS, by_name("Deny"), limits, config_map("other"), flags=flags)
    ((hook,), (route,)) = hooks(result), result.routes
    limits["metadata"]["namespace"] = "team-a"
    assert (hook["params"], list(route["spec"]), result.notes("dropped")) == (limits, ["validating"], "")
    assert "imported 1 of 1 webhooks into: policy" in result.err
    assert run("check", stdin=result.out).status == 0


@pytest.mark.parametrize(
    ("stream", "note"),
    [
        ([admission_policy()], "no effect until"),
        ([binding()], "the input has no ValidatingAdmissionPolicy policy"),
        (
            [
                admission_policy(validations=[{"expression": "authorizer.path('/').check('get').allowed()"}]),
                binding(),
            ],
            "authorizer",
        ),
        ([admission_policy(validations=None), binding()], "no validations"),
        ([admission_policy(), binding(validationActions=[])], "validationActions"),
        (
            [admission_policy(), binding(matchResources={"resourceRules": [rule("pods")]})],
            "no resource in common",
        ),
        (
            [admission_policy(matchConstraints={"resourceRules": [rule("nodes")]}), binding()],
            "cluster-scoped",
        ),
        (
            [admission_policy(), binding(matchResources={"namespaceSelector": {"matchLabels": {"a": "b"}}})],
            "--namespace-labels",
        ),
        ([admission_policy(matchConditons=[]), binding()], "unknown field `matchConditons`"),
        ([admission_policy(), binding(matchResources={"excludeRules": []})], "spec.matchResources: "),
        ([admission_policy() | {"kind": "MutatingAdmissionPolicy"}], "only through a webhook server"),
        ([WITH_PARAMS, by_name("Allow")], "would allow everything"),
        ([admission_policy(paramKind={"apiVersion": "v1", "kind": "Secret"}), by_name("Deny")], "a Secret"),
    ],
)
def test_what_cannot_be_carried_over_is_dropped_with_the_reason(stream, note):
    result = imported(*stream)
    assert (result.status, result.out, note in result.notes("dropped")) == (1, "", True)


def test_params_that_are_missing_deny_as_they_would_natively():
    elsewhere = config_map("limits") | {"metadata": {"name": "limits", "namespace": "other"}}
    result = imported(WITH_PARAMS, by_name("Deny"), elsewhere)
    assert [each["expression"] for each in hooks(result)[0]["validations"]] == ["false"]
    assert "every write that it matches fails it" in result.notes("check")
    assert (
        hooks(imported(WITH_PARAMS, by_name("Deny", namespace="other"), elsewhere))[0]["params"] == elsewhere
    )


def test_each_object_that_a_selector_finds_is_a_webhook():
    selecting = binding(paramRef={"selector": {}, "parameterNotFoundAction": "Deny"})
    found = hooks(imported(WITH_PARAMS, selecting, config_map("b"), config_map("a")))
    assert [(each["name"], each["params"]["metadata"]["name"]) for each in found] == [
        ("policy", "a"),
        ("policy.2", "b"),
    ]


@pytest.mark.parametrize(("namespaces", "kept"), [("team-b team-a", "team-a"), ("stage prod", "stage")])
def test_of_bindings_for_several_namespaces_this_ones_is_kept_or_else_the_first(namespaces, kept):
    bindings = [binding(name=each, matchResources=in_namespace(each)) for each in namespaces.split()]
    result = imported(admission_policy(), *bindings)
    assert [each["name"] for each in hooks(result)] == [kept]
    assert "for other namespaces" in result.notes("dropped")
    assert ("now judges the objects of team-a" in result.notes("check")) == (kept != "team-a")


def test_a_rewrite_follows_the_operator_to_its_new_namespace():
    own = [
        {"expression": "request.userInfo.username == 'system:serviceaccount:old:operator'"},
        {"expression": "request.namespace != 'old'"},
    ]
    policy = admission_policy(paramKind={"apiVersion": "v1", "kind": "ConfigMap"}, validations=own)
    limits = config_map("limits", data={"operatorNamespace": "old"})
    limits["metadata"]["namespace"] = "old"
    result = imported(policy, by_name("Deny", namespace="old"), limits, flags=["--rewrite"])
    (hook,) = hooks(result)
    assert "system:serviceaccount:team-a:operator" in hook["validations"][0]["expression"]
    assert hook["params"]["data"] == {"operatorNamespace": "team-a"}
    assert hook["params"]["metadata"]["namespace"] == "team-a"
    assert 'it still says "old"' in result.notes("check")


def test_a_route_has_its_policys_labels_and_a_second_action_gets_a_note():
    policy = admission_policy() | {"metadata": {"name": "policy", "labels": {"app": "shop"}}}
    result = imported(policy, binding(validationActions=["Audit", "Warn"]))
    assert result.routes[0]["metadata"]["labels"] == {"app": "shop"}
    assert (hooks(result)[0]["enforcement"], "only Warn" in result.notes("changed")) == ("Warn", True)


def test_more_policies_than_a_namespace_may_have_routes_share_them():
    result = imported(*(each for n in range(70) for each in (admission_policy(f"p{n}"), binding(f"p{n}"))))
    assert [len(each["spec"]["validating"]) for each in result.routes] == [64, 6]
    assert run("check", stdin=result.out).status == 0


def test_audit_annotations_are_left_out_with_a_note_and_a_backends_route_keeps_its_name():
    policy = admission_policy("backend", auditAnnotations=[{"key": "a", "valueExpression": "'b'"}])
    result = imported(policy, binding("backend"), configuration(native()), flags=["--issue-certificate"])
    assert [each["metadata"]["name"] for each in result.routes] == ["backend", "backend-policy"]
    assert "auditAnnotations" in result.notes("changed")


@pytest.mark.parametrize(
    ("excluded", "verdict"),
    [
        (rule(), "allowed"),
        (rule("*/*", "*", "*", "*"), "allowed"),
        (rule(operations="UPDATE"), "denied"),
        (rule("configmaps/status"), "denied"),
        (rule(versions="v1beta1"), "denied"),
        (rule() | {"scope": "Cluster"}, "denied"),
        (rule() | {"resourceNames": ["*"]}, "denied"),
    ],
)
def test_an_exclusion_covers_no_more_than_it_names(tmp_path, excluded, verdict):
    routes = imported(admission_policy(), binding(matchResources={"excludeResourceRules": [excluded]})).out
    (written := tmp_path / "object.json").write_text(json.dumps(config_map()))
    (request,) = run("check", "--object", written, "-o", "json", stdin=routes).json["requests"]
    assert (request["verdict"], "no value" in request["message"]) == (verdict, False)
