"""Webhooks with `validations`, as a tenant meets them. differential/ has their verdicts."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.control_plane import ControlPlane
from tests.support.installation import conditions_of, wait_for_reason
from tests.support.manifests import config_map, rule, webhook
from tests.support.releases.deployment import Deployment, manifests_of
from tests.support.releases.table import CURRENT, RELEASES
from tests.support.tenant import Tenant
from tests.support.waiting import eventually

POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies?dryRun=All"
NEEDS_TEAM = {"expression": "'team' in object.metadata.?labels.orValue({})", "message": "name a team"}


def judging(*validations, **fields):
    validations = [{"expression": each} if isinstance(each, str) else each for each in validations]
    return {"name": "labels.example.com", "rules": [rule()], "validations": validations, **fields}


def submit(tenant, *hooks, **spec):
    return tenant.api.post(
        f"{tenant.routes}?dryRun=All", tenant.manifest(backend=False, validating=list(hooks), **spec)
    )


def test_a_route_with_no_backend_is_ready_and_its_denials_are_reported_as_any_webhooks_are(tenant, proxy):
    quoting = {"expression": "has(object.metadata.labels)", "messageExpression": "'in ' + object.data.secret"}
    stored = tenant.route(backend=False, validating=[judging(quoting)])
    assert {type_: each["status"] for type_, each in conditions_of(stored).items()} == dict.fromkeys(
        ["Accepted", "ResolvedRefs", "Ready"], "True"
    )
    assert tenant.create(config_map(labels={"team": "shop"})).status == 201
    assert tenant.create(config_map(data={"secret": "hunter2"})).message.endswith("/route: in hunter2")
    assert tenant.create(config_map(data={"hunter2": ""})).status == 422  # Its message has no value.
    [event, *_] = eventually(lambda: tenant.events("Denied"))
    assert "hunter2" not in event["message"] + proxy.output
    assert proxy.metric("backend_calls_total", namespace=tenant.namespace, outcome="denied") == 2


def test_one_route_can_both_judge_and_call(tenant):
    tenant.route(validating=[webhook("/warn"), judging(NEEDS_TEAM)], mutating=[webhook("/label")])
    assert tenant.create().message.endswith("name a team")
    assert tenant.create(config_map(labels={"team": "shop"})).warnings == ["a warning from the backend"]


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        (
            {"validations": [{"expression": "request.userinfo.username == 'a'"}]},
            "1:8: undefined field 'userinfo'; did you mean 'userInfo'?",
        ),
        ({"validations": [{"expression": "request.userInfo.groups == 'a'"}]}, "validations[0].expression"),
        ({"validations": [{"expression": "request.uid != ''"}]}, "undefined field 'uid'"),
        ({"validations": [{"expression": "request.name"}]}, "must evaluate to a bool"),
        ({"validations": [{"expression": "has(variables.missing)"}]}, "undefined field 'missing'"),
        ({"validations": [{"expression": "namespaceObject.labels.a == 'b'"}]}, "undefined field 'labels'"),
        (
            {"validations": [{"expression": "true", "messageExpression": "1"}]},
            "validations[0].messageExpression: must evaluate to a string",
        ),
        (
            {"variables": [{"name": "a", "expression": "variables.b"}, {"name": "b", "expression": "1"}]},
            "variables[0].expression",
        ),
        (
            {
                "variables": [{"name": "a", "expression": "1"}],
                "validations": [{"expression": "variables.a == 'a'"}],
            },
            "no overload",
        ),
        ({"variables": [{"name": "a-b", "expression": "1"}]}, "variables[0].name"),
        (
            {
                "variables": [{"name": "a", "expression": "true"}],
                "matchConditions": [{"name": "c", "expression": "variables.a"}],
            },
            "matchConditions[0].expression",
        ),
    ],
)
def test_a_mistake_that_kubernetes_refuses_is_refused_with_its_place(tenant, fields, says):
    hook = judging("true") | fields
    spec = {key: value for key, value in hook.items() if key not in ("name", "rules")}
    policy = {"metadata": {"name": "trial"}, "spec": spec | {"matchConstraints": {"resourceRules": [rule()]}}}
    native, routed = tenant.api.post(POLICIES, policy), submit(tenant, hook)
    assert (native.status, routed.status) == (422, 422)
    assert "spec.validating[0]." in routed.message and says in routed.message


def test_a_call_needs_a_backend_and_variables_need_validations(tenant):
    assert "backend is required" in submit(tenant, judging("true"), webhook("/allow")).message
    assert "backend is required" in submit(tenant, judging("true"), mutating=[webhook("/allow")]).message
    stray = tenant.manifest(validating=[webhook("/allow", params={"a": 1})])
    assert "params: has no effect without validations" in tenant.api.post(tenant.routes, stray).message


def test_of_a_namespace_that_is_too_large_only_the_name_and_labels_can_be_read(tenant):
    metadata = {"labels": {"tier": "gold"}, "annotations": {"long": "x" * 100_000}}
    tenant.api.patch(f"/api/v1/namespaces/{tenant.namespace}", {"metadata": metadata}).ok()
    tenant.route(backend=False, validating=[judging("namespaceObject.metadata.labels['tier'] == 'gold'")])
    assert tenant.create().status == 201
    hook = judging("!has(namespaceObject.metadata.annotations)", failurePolicy="Ignore")
    tenant.route(backend=False, validating=[hook])
    assert "too large to keep" in tenant.create().message


def test_a_rule_that_is_too_costly_is_never_skipped_and_holds_no_other_namespace_up(new_tenant):
    costly, other = new_tenant(), new_tenant()
    slow = "object.data.all(a, object.data.all(b, !object.data.text.matches('(a|b)*' + b + 'z$')))"
    costly.route(backend=False, validating=[judging(slow, "false", failurePolicy="Ignore")])
    other.route(backend=False, validating=[judging("object.metadata.name.find('.') != ''")])
    large = config_map(data={"text": "a" * 900_000} | {f"key-{number}": "" for number in range(2000)})
    with ThreadPoolExecutor(4) as pool:
        writes = [pool.submit(costly.create, large, "?dryRun=All") for _ in range(4)]
        while not all(each.done() for each in writes):
            assert other.create(query="?dryRun=All").status == 201
    assert all("denied whatever the failurePolicy" in each.result().message for each in writes)


@pytest.mark.timeout(600)
def test_an_upgrade_keeps_a_misspelt_condition_in_force_and_no_old_replica_admits_what_validations_forbid(
    tmp_path,
):
    [release] = (each for each in RELEASES if each.version == "0.2.0")
    if not release.can_run:
        pytest.skip("git does not have the code of 0.2.0")
    (tmp_path / "old").mkdir()
    old, misspelt = (
        release.check_out(tmp_path / "old"),
        "request.uid != '' || request.userinfo.username == ''",
    )
    hook = webhook("/deny", rule("secrets"), matchConditions=[{"name": "c", "expression": misspelt}])
    with (
        ControlPlane(tmp_path) as plane,
        Deployment(plane, manifests_of(old, {"replicas": 1})) as deployment,
        Tenant(plane) as tenant,
    ):
        deployment.roll_to(old)
        tenant.route(validating=[hook])
        deployment.apply(manifests_of(CURRENT, {"replicas": 1}))
        deployment.roll_to(CURRENT)
        found = wait_for_reason(tenant, "ResolvedRefs", "InvalidExpression")
        assert "matchConditions[0].expression" in found["ResolvedRefs"]["message"]
        assert (found["Accepted"]["status"], found["Ready"]["status"]) == ("True", "True")
        assert tenant.create(config_map() | {"kind": "Secret"}).status == 403
        tenant.route(validating=[hook | {"timeoutSeconds": 5}])  # It can still be edited, but not copied.
        assert tenant.api.post(tenant.routes, tenant.manifest("copy", validating=[hook])).status == 422

        tenant.route("labels", backend=False, validating=[judging(NEEDS_TEAM, failurePolicy="Ignore")])
        assert tenant.create(config_map(labels={"team": "shop"})).status == 201
        with deployment.serving_from(old):
            assert {tenant.create().status for _ in range(20)} == {400}

        tenant.route("labels", backend=False, validating=[judging(NEEDS_TEAM)])
        deployment.apply(manifests_of(old, {"replicas": 1}))  # What the upgrade notes say of a rollback.
        deployment.roll_to(old)
        wait_for_reason(tenant, "Accepted", "InvalidSpec", name="labels")
        assert tenant.create(config_map(labels={"team": "shop"})).status == 500
