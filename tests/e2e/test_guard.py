"""A route's author must hold the rights that the route would exercise."""

import base64
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.backend import patch
from tests.support.manifests import config_map, rule, unique, webhook
from tests.support.waiting import eventually

RBAC = "rbac.authorization.k8s.io"


def bind(tenant, role, subject, kind="User"):
    binding = {
        "apiVersion": f"{RBAC}/v1",
        "kind": "RoleBinding",
        "metadata": {"name": unique("binding")},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": [{"apiGroup": RBAC, "kind": kind, "name": subject}],
    }
    tenant.create(binding).ok()


def member(tenant, role):
    """A client whose only rights are those of a built-in role in the tenant's namespace, through a group."""
    group = unique("group")
    bind(tenant, role, group, "Group")
    client = tenant.plane.client(user=unique("user"), groups=[group])
    eventually(lambda: client.get(tenant.routes).status == 200)
    return client


def author(tenant, resources, verbs):
    """A client that may write routes, and has these rights in the core group and no others."""
    role, user = unique("role"), unique("user")
    rules = [
        {"apiGroups": [""], "resources": resources, "verbs": verbs},
        {"apiGroups": ["webhookproxy.dev"], "resources": ["webhookroutes"], "verbs": ["*"]},
    ]
    tenant.api.post(f"/apis/{RBAC}/v1/clusterroles", {"metadata": {"name": role}, "rules": rules}).ok()
    bind(tenant, role, user)
    client = tenant.plane.client(user=user)
    eventually(lambda: client.get(tenant.routes).status == 200)
    return client


def submit(client, tenant, **spec):
    return client.post(f"{tenant.routes}?dryRun=All", tenant.manifest(**spec))


@pytest.fixture
def admin(tenant):
    return member(tenant, "admin")


@pytest.mark.parametrize(
    ("type_", "rules"),
    [
        ("mutating", rule("pods configmaps", "*")),
        ("validating", rule("pods/exec", "CONNECT")),
        ("validating", rule("deployments/status", "UPDATE", "apps")),
    ],
)
def test_a_namespace_admin_can_route_what_it_could_write(tenant, admin, type_, rules):
    assert submit(admin, tenant, **{type_: [webhook("/allow", rules)]}).status == 201


@pytest.mark.parametrize(
    ("type_", "rules", "missing"),
    [
        ("validating", rule("resourcequotas", "CREATE UPDATE"), "resourcequotas: create, update"),
        ("validating", rule("pods pods/binding"), "pods/binding: create"),
        ("mutating", rule("deployments/status", "UPDATE", "apps"), "deployments.apps/status: update"),
        ("validating", rule("*"), "*: create, get"),
        ("validating", rule("pods/*"), "pods/*: create"),
        ("validating", rule("pods", groups="*"), "pods.*: create, get"),
    ],
)
def test_a_refusal_lists_exactly_the_missing_rights(tenant, admin, type_, rules, missing):
    answer = submit(admin, tenant, **{type_: [webhook("/allow", rules)]})
    assert answer.status == 403
    assert answer.message.endswith(f"ask for these: {missing}")


@pytest.mark.parametrize(
    ("held", "routed", "status"),
    [
        ("pods pods/*", "pods/*", 403),
        ("pods */*", "pods/*", 403),
        ("pods */status pods/*", "pods/exec", 403),
        ("pods */status", "pods/status", 201),
        ("*", "pods/* */*", 201),
    ],
)
def test_a_role_counts_for_the_subresources_that_rbac_reads_in_it(tenant, held, routed, status):
    client = author(tenant, held.split(), ["*"])
    assert submit(client, tenant, mutating=[webhook("/allow", rule(routed))]).status == status


@pytest.mark.parametrize(
    ("group", "written", "meant"),
    [
        ("apps", "deployment", "deployments"),
        ("apps", "deploymnets", "deployments"),
        ("apps", "deploy", "deployments"),
        ("", "pods/exce", "pods/exec"),
        ("", "deployments", 'deployments in apiGroups ["apps"]'),
        ("extensions", "ingress", 'ingresses in apiGroups ["networking.k8s.io"]'),
    ],
)
def test_a_misspelt_resource_is_named_as_that_and_not_as_a_missing_right(
    tenant, admin, group, written, meant
):
    hooks = [webhook("/allow", rule(written, groups=group))]
    message = submit(admin, tenant, validating=hooks).message
    assert "there is no such resource" in message and message.endswith(f"; did you mean {meant}?")
    (warning,) = submit(tenant.api, tenant, validating=hooks).warnings
    assert "did you mean" in warning


def test_whoever_may_patch_an_object_can_route_its_update(tenant):
    client = author(tenant, ["configmaps"], ["get", "patch"])
    answers = [
        submit(client, tenant, validating=[webhook("/", rule(operations=e))]) for e in ("UPDATE", "CREATE")
    ]
    assert [each.status for each in answers] == [201, 403]


def test_a_rule_that_misses_kubectl_debug_gets_one_warning_where_containers_matter(tenant):
    def warnings(*hooks):
        return len(submit(tenant.api, tenant, validating=hooks).warnings)

    def judged(expression):
        return webhook("/", rule("pods"), validations=[{"expression": expression}])

    called = webhook("/allow", rule("pods", "CREATE UPDATE"))
    assert warnings(called, called | {"name": "second"}) == 1
    assert warnings(judged("object.spec.containers.all(each, each.image != 'a')")) == 1
    assert warnings(judged("has(object.metadata.labels)")) == 0
    assert warnings(webhook("/allow", rule("pods", "DELETE"))) == 0
    assert warnings(called, webhook("/debug", rule("pods/ephemeralcontainers", "UPDATE"))) == 0
    tenant.route(validating=[called])
    edit = {"spec": {"reportMessages": True}}
    assert tenant.api.patch(f"{tenant.routes}/route", edit).warnings == []


ADOPTIONS = [("configmaps", "CREATE"), ("configmaps", "UPDATE"), ("services/status", "UPDATE")]


@pytest.mark.parametrize(("resource", "operation"), ADOPTIONS)
def test_only_who_may_delete_an_object_can_have_a_mutator_give_it_an_owner(tenant, resource, operation):
    """The garbage collector deletes an object once its owner is gone."""
    parent, _, subresource = resource.partition("/")
    owner = tenant.create().ok()["metadata"]
    owners = [{"apiVersion": "v1", "kind": "ConfigMap", "name": owner["name"], "uid": owner["uid"]}]
    tenant.backend.behaviours["/adopt"] = lambda _: patch(
        {"op": "add", "path": "/metadata/ownerReferences", "value": owners}
    )
    hooks, verbs = [webhook("/adopt", rule(resource, operation))], ["get", "create", "update"]

    writer = author(tenant, [parent, resource], verbs)
    refusal = submit(writer, tenant, mutating=hooks)
    assert refusal.status == 403
    assert "ownerReference" in refusal.message
    assert refusal.message.endswith(f"ask for these: {parent}: delete")
    assert submit(writer, tenant, validating=hooks).status == 201

    deleter = author(tenant, [parent, resource], [*verbs, "delete"])
    deleter.post(tenant.routes, tenant.manifest(mutating=hooks)).ok()
    tenant.wait_for()
    written = tenant.create(config_map("backend")).ok()
    if operation == "UPDATE":
        path = tenant.path(f"{parent}/backend/{subresource}".removesuffix("/"))
        written = tenant.api.patch(path, {"metadata": {"annotations": {"a": "b"}}}).ok()
    assert written["metadata"]["ownerReferences"] == owners


def test_the_refusal_appears_at_kubectl_apply(cluster, tenant):
    bind(tenant, "admin", "alice")
    manifest = tenant.manifest(validating=[webhook("/allow", rule("resourcequotas"))])
    alice = cluster.kubeconfig(user="alice")
    eventually(
        lambda: "resourcequotas: create" in cluster.apply(manifest, kubeconfig=alice, check=False).stderr
    )


def test_a_new_right_counts_at_once_and_only_for_its_holder(tenant):
    bind(tenant, "admin", "alice")
    alice, other = tenant.plane.client(user="alice"), member(tenant, "admin")
    spec = {"validating": [webhook("/allow", rule("resourcequotas"))]}
    assert "lacks rights" in submit(alice, tenant, **spec).message
    bind(tenant, "cluster-admin", "alice")
    eventually(lambda: submit(alice, tenant, **spec).status == 201)
    assert submit(other, tenant, **spec).status == 403


def test_changing_the_spec_needs_the_rights_and_changing_a_label_does_not(tenant, admin):
    tenant.route(validating=[webhook("/allow", rule("resourcequotas"))], wait=False)
    path = f"{tenant.routes}/route"
    assert admin.patch(path, {"metadata": {"labels": {"a": "b"}}}).status == 200
    assert admin.patch(path, {"spec": {"backend": {"service": {"name": "mine"}}}}).status == 403
    assert admin.patch(f"{path}/status", {"status": {"observedGeneration": 7}}).status == 403


def test_a_viewer_reads_routes_and_an_editor_writes_them(tenant):
    assert submit(member(tenant, "view"), tenant, validating=[webhook("/allow")]).status == 403
    assert submit(member(tenant, "edit"), tenant, validating=[webhook("/allow")]).status == 201


def condition(expression):
    return {"validating": [webhook("/allow", matchConditions=[{"name": "c", "expression": expression}])]}


_MANY = rule([f"r{n}" for n in range(256)], groups=[f"g{n}.example" for n in range(64)])


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"backend": {"caBundle": base64.b64encode(b"x").decode()}}, "caBundle: holds no PEM certificate"),
        (condition("object.metadata.name =="), "matchConditions[0].expression: does not compile"),
        (condition("authorizer.path('/').check('get').allowed()"), "authorizer"),
        ({"backend": {"url": "https://example.com"}}, "spec.backend.url: unknown field"),
        ({"validating": [webhook("/allow", namespaceSelector={})]}, "[0].namespaceSelector: unknown field"),
        (condition("1 + 1"), "must evaluate to a bool"),
        ({"validating": [webhook("/allow", rule("nodes namespaces"))]}, "never routed: namespaces, nodes"),
        (
            {"validating": [webhook("/allow", rule("webhookroutes", groups="webhookproxy.dev"))]},
            "never routed",
        ),
        ({"mutating": [webhook("/allow", rule("rolebindings", groups=RBAC))]}, "never routed"),
        ({"validating": [webhook("/allow", _MANY)]}, "at most 512 rights"),
    ],
)
def test_the_guard_refuses_what_the_schema_cannot(tenant, spec, words):
    answer = submit(tenant.api, tenant, **spec)
    assert answer.status == 422
    assert words in answer.message


def test_a_rule_that_is_partly_never_routed_gets_a_warning(tenant):
    answer = submit(tenant.api, tenant, validating=[webhook("/allow", rule("pods nodes"))])
    assert answer.status == 201
    assert answer.warnings == [
        "spec.validating[0].rules[0]: nodes is cluster-scoped, so it is never routed; remove it"
    ]


@pytest.mark.parametrize("namespace", ["kube-system", "webhook-proxy"])
def test_no_route_is_accepted_where_nothing_is_routed(tenant, namespace):
    manifest = tenant.manifest(validating=[webhook("/allow")])
    manifest["metadata"]["namespace"] = namespace
    answer = tenant.api.post(tenant.routes.replace(tenant.namespace, namespace), manifest)
    assert f"requests in {namespace} are never routed" in answer.message


def test_routes_submitted_in_parallel_cannot_outrun_the_limit_on_rules(tenant):
    hooks = [webhook(f"/w{number}", *[rule("pods secrets configmaps")] * 100) for number in range(6)]

    def create(number):
        return tenant.api.post(tenant.routes, tenant.manifest(f"r{number}", validating=hooks))

    with ThreadPoolExecutor(4) as pool:
        answers = sorted(pool.map(create, range(4)), key=lambda answer: answer.status)
    assert [answer.status for answer in answers] == [201, 201, 403, 403]
    assert "would have 5400 rules" in answers[-1].message
    tenant.api.delete(f"{tenant.routes}/{answers[0].json['metadata']['name']}").ok()
    eventually(lambda: create(9).status == 201)


def test_a_route_past_the_limit_is_refused_and_the_others_can_still_change(tenant):
    for number in range(64):
        tenant.api.post(tenant.routes, tenant.manifest(f"r{number}")).ok()
    tenant.route("r63", validating=[webhook("/allow")])
    answer = submit(tenant.api, tenant)
    assert answer.status == 403
    assert "may have 64 routes" in answer.message


def test_routes_that_would_take_too_much_memory_are_refused(tenant):
    values = [str(number) for number in range(256)]
    selector = {"matchExpressions": [{"key": "k", "operator": "In", "values": values}] * 64}
    hooks = [webhook(f"/w{number}", objectSelector=selector) for number in range(8)]
    assert submit(tenant.api, tenant, validating=hooks[:1]).status == 201
    refused = submit(tenant.api, tenant, validating=hooks)
    assert (refused.status, "raise --max-route-bytes" in refused.message) == (403, True)
