"""Operators that a namespace's admin installed with `import --rewrite --sidecar`, as they see the cluster."""

import re
import sys
from contextlib import contextmanager

import pytest
import yaml

from tests.support.backend import deny
from tests.support.certificates import identity
from tests.support.commands import FIXTURES, admin_kubeconfig, configuration, definition, native, run
from tests.support.manifests import BACKEND_PORT, rule
from tests.support.process import Process
from tests.support.sidecar import Sidecar
from tests.support.streams import HOME, binding, manifest, may, role, workload
from tests.support.tenant import Tenant
from tests.support.waiting import eventually

ADMISSION = "admissionregistration.k8s.io"
VALIDATING = f"/apis/{ADMISSION}/v1/validatingwebhookconfigurations"
MUTATING = f"/apis/{ADMISSION}/v1/mutatingwebhookconfigurations"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
PROTOBUF = "application/vnd.kubernetes.protobuf"
JSON_PATCH, APPLY = "application/json-patch+json", "application/apply-patch+yaml"
STRATEGIC = "application/strategic-merge-patch+json"
EVERY_VERB = "get list watch create update patch delete"


class Operator:
    """A stream, installed in a tenant's namespace, and a client with its ServiceAccount's token."""

    def __init__(self, tenant, sidecar, stream, account):
        self.tenant, self.sidecar, self.plane = tenant, sidecar, tenant.plane
        self.admin_file, self.kubeconfig = self.plane.new_path("admin.yaml"), admin_kubeconfig(tenant)
        flags = ["--sidecar", "webhook-proxy", "--admin-output", self.admin_file]
        flags += ["--tenant", f"User/admin-of-{tenant.namespace}"]
        self.rewritten = run("import", "-n", tenant.namespace, "--rewrite", *flags, stdin=stream)
        assert self.rewritten.status == 0, self.rewritten.err
        self.plane.kubectl("apply", "--server-side", "-f", self.admin_file)
        eventually(self.apply)
        self.token = self.plane.token(tenant.namespace, account)
        self.api = sidecar.client(self.token)
        eventually(lambda: self.api.get(VALIDATING).status == 200)

    def apply(self):
        return self.plane.kubectl("apply", "-f", "-", stdin=self.rewritten.out, kubeconfig=self.kubeconfig)

    def route(self, name):
        return self.tenant.api.get(f"{self.tenant.routes}/{name}").ok()["spec"]


@contextmanager
def installed(tenant, stream, account):
    with Sidecar(tenant.plane, tenant.namespace) as sidecar:
        operator = Operator(tenant, sidecar, stream, account)
        yield operator
    tenant.api.delete(tenant.routes)
    tenant.plane.kubectl("delete", "--wait=false", "-f", operator.admin_file)


def hook(name, *rules, path="/check", service="backend", **fields):
    client = {"service": {"name": service, "namespace": HOME, "port": BACKEND_PORT, "path": path}}
    return native(name, *rules, client=client, **fields)


def shop_stream():
    crd = definition("carts.sidecar.example", versions=("v1", "v2"))
    converter = {"clientConfig": hook("")["clientConfig"], "conversionReviewVersions": ["v1"]}
    crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": converter}
    deployment = workload()
    deployment["spec"]["selector"] = {"matchLabels": {"app": "shop"}}
    deployment["spec"]["template"]["spec"]["containers"][0]["image"] = "shop"
    spared = {
        "matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["a"]}]
    }
    rights = role(
        may(EVERY_VERB, "validatingwebhookconfigurations mutatingwebhookconfigurations", ADMISSION),
        may("get list watch update patch", "customresourcedefinitions", "apiextensions.k8s.io"),
        may("get list watch", "namespaces nodes"),
        may("get", "persistentvolumes"),
        may(EVERY_VERB, "secrets"),
    )
    return [
        *(crd, deployment, rights, binding(), manifest("v1", "ServiceAccount", "shop")),
        configuration(
            hook("a.shop.example", rule("configmaps nodes"), namespaceSelector=spared),
            hook("nodes.shop.example", rule("nodes")),
            name="shop",
            labels={"app": "shop"},
        ),
        configuration(hook("later.shop.example") | {"rules": []}, kind="Mutating", name="shop"),
        configuration(name="unfilled"),
    ]


@pytest.fixture(scope="module")
def installed_shop(cluster, shared_proxy):
    with Tenant(cluster) as tenant, installed(tenant, shop_stream(), "shop") as operator:
        yield operator


@pytest.fixture
def shop(installed_shop, proxy):
    """Its routes are as the stream has them."""
    tenant = installed_shop.tenant
    tenant.api.delete(tenant.routes).ok()
    for route in installed_shop.rewritten.routes:
        tenant.api.post(tenant.routes, route).ok()
    return installed_shop


def names(answer):
    return [each["metadata"]["name"] for each in answer.ok()["items"]]


def test_a_kopf_operator_that_watches_everything_registers_validates_and_reconciles(tenant, tmp_path):
    tenant.label({"pod-security.kubernetes.io/warn": "restricted"})
    with installed(tenant, (FIXTURES / "bakery" / "install.yaml").read_text(), "bakery") as bakery:
        template = tenant.api.get(tenant.path("deployments/bakery", "apps/v1")).ok()["spec"]["template"]
        pod = template | {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bakery"}}
        admitted = tenant.create(pod, "?dryRun=All")
        assert (admitted.status, admitted.warnings) == (201, [])

        identity(f"bakery.{tenant.namespace}.svc").write(tmp_path)
        environment = {
            "ADDRESS": tenant.api.get(tenant.path("services/bakery")).ok()["spec"]["clusterIP"],
            "POD_NAMESPACE": tenant.namespace,
            "KUBECONFIG": str(bakery.sidecar.kubeconfig(bakery.token)),
        }
        command = [
            sys.executable,
            "-m",
            "kopf",
            "run",
            "-A",
            "--standalone",
            FIXTURES / "bakery" / "bakery.py",
        ]
        with Process(command, tmp_path / "kopf.log", env=environment, cwd=tmp_path) as kopf:

            def bun(grams, query=""):
                head = {"apiVersion": "bakery.example/v1", "kind": "Bun", "metadata": {"name": "bun"}}
                return tenant.create(head | {"spec": {"grams": grams}}, query)

            kopf.wait_until(lambda: "that is a loaf" in bun(900, "?dryRun=All").message)
            bun(80).ok()
            path = tenant.path("buns/bun", "bakery.example/v1")
            kopf.wait_until(lambda: tenant.api.get(path).ok().get("status") == {"bake": {"minutes": 8}})
            assert "Not enough" not in kopf.output
        assert "bakery.example" not in names(tenant.api.get(VALIDATING))


def test_it_finds_its_configurations_as_the_api_server_would_have_stored_them(shop):
    assert names(shop.api.get(VALIDATING)) == ["shop", "unfilled"]
    (written,) = (each for each in shop_stream() if each.get("webhooks") and "labels" in each["metadata"])
    written = yaml.safe_load(yaml.dump(written).replace(HOME, shop.tenant.namespace))
    natively = shop.tenant.api.post(f"{VALIDATING}?dryRun=All", written).ok()
    shown = shop.api.get(f"{VALIDATING}/shop").ok()
    assert (shown["webhooks"], shown["metadata"]["labels"]) == (natively["webhooks"], {"app": "shop"})
    assert shop.api.get(f"{VALIDATING}/0-webhook-proxy").json["reason"] == "NotFound"

    assert names(shop.api.get(f"{VALIDATING}?labelSelector=app%20in%20(a,shop),!tier")) == ["shop"]
    assert names(shop.api.get(f"{VALIDATING}?fieldSelector=metadata.name!=shop")) == ["unfilled"]
    token = shop.api.get(f"{VALIDATING}?limit=1").ok()["metadata"]["continue"]
    assert names(shop.api.get(f"{VALIDATING}?limit=1&continue={token}")) == ["unfilled"]
    accept = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
    assert shop.api.request("GET", VALIDATING, headers=accept).ok()["kind"] == "PartialObjectMetadataList"


def test_another_operator_in_the_namespace_does_not_find_them(shop):
    plane, namespace = shop.plane, shop.tenant.namespace
    plane.kubectl("create", "serviceaccount", "other", "-n", namespace)
    other = shop.sidecar.client(plane.token(namespace, "other"))
    assert (
        other.get(VALIDATING).body == plane.client(token=plane.token(namespace, "other")).get(VALIDATING).body
    )
    subject = f"--serviceaccount={namespace}:other"
    plane.kubectl("create", "rolebinding", "other", "-n", namespace, "--clusterrole=admin", subject)
    eventually(lambda: names(other.get(VALIDATING)) == [])


def by_update(api, path, ca):
    stored = api.get(path).ok()
    for each in stored["webhooks"]:
        each["clientConfig"]["caBundle"] = ca
    return api.put(path, stored)


def by_json_patch(api, path, ca):
    return api.patch(
        path, [{"op": "replace", "path": "/webhooks/0/clientConfig/caBundle", "value": ca}], JSON_PATCH
    )


def by_merge_patch(api, path, ca):
    webhooks = api.get(path).ok()["webhooks"]
    return api.patch(
        path, {"webhooks": [e | {"clientConfig": e["clientConfig"] | {"caBundle": ca}} for e in webhooks]}
    )


def by_strategic_patch(api, path, ca):
    return api.patch(
        path, {"webhooks": [{"name": "a.shop.example", "clientConfig": {"caBundle": ca}}]}, STRATEGIC
    )


def by_apply(api, path, ca):
    body = configuration({"name": "a.shop.example", "clientConfig": {"caBundle": ca}}, name="shop")
    return api.patch(f"{path}?fieldManager=shop&force=true", yaml.dump(body).encode(), APPLY)


@pytest.mark.parametrize("write", [by_update, by_json_patch, by_merge_patch, by_strategic_patch, by_apply])
def test_each_way_to_write_a_ca_changes_only_that_in_the_route(shop, write):
    before, ca = shop.route("validating-shop"), identity("any").ca_bundle
    assert write(shop.api, f"{VALIDATING}/shop", ca).ok()["webhooks"][0]["clientConfig"]["caBundle"] == ca
    assert shop.route("validating-shop") == before | {"backend": before["backend"] | {"caBundle": ca}}


def test_a_written_ca_brings_the_route_into_force_and_outlasts_another_apply(shop):
    tenant = shop.tenant
    tenant.backend.behaviours["/check"] = lambda call: deny("not today")
    waiting = tenant.wait_for("validating-shop", "ResolvedRefs", "False")
    assert "the operator has yet to write its CA" in str(waiting["status"])
    by_update(shop.api, f"{VALIDATING}/shop", tenant.backend.identity.ca_bundle).ok()
    shop.apply()
    tenant.wait_for("validating-shop")
    assert "not today" in tenant.create().message


def test_rules_that_it_fills_in_reach_the_route_if_the_guard_agrees(shop):
    def fill_in(resources, query=""):
        patch = {"webhooks": [{"name": "later.shop.example", "rules": [rule(resources)]}]}
        return shop.api.patch(f"{MUTATING}/shop{query}", patch, STRATEGIC)

    refused = fill_in("services")
    assert refused.status == 403
    assert f'user "system:serviceaccount:{shop.tenant.namespace}:shop" lacks rights' in refused.message
    fill_in("secrets", query="?dryRun=All").ok()
    assert "rules" not in shop.api.get(f"{MUTATING}/shop").ok()["webhooks"][0]
    (warning,) = fill_in("secrets nodes").warnings
    assert warning.endswith("removed what is cluster-scoped: nodes")
    assert shop.route("mutating-shop")["mutating"][0]["rules"][0]["resources"] == ["secrets"]
    assert shop.api.get(f"{MUTATING}/shop").ok()["webhooks"][0]["rules"][0]["resources"] == [
        "secrets",
        "nodes",
    ]


def test_rules_that_it_filled_in_keep_their_service_or_are_seen_to_be_undone(shop):
    filled = {"webhooks": [{"name": "later.shop.example", "rules": [rule("secrets")]}]}
    shop.api.patch(f"{MUTATING}/shop", filled, STRATEGIC).ok()
    shop.apply()
    assert shop.route("mutating-shop")["backend"]["service"]["name"] == "backend"
    assert "rules" in shop.api.get(f"{MUTATING}/shop").ok()["webhooks"][0]
    moved = {"spec": {"backend": {"service": {"name": "other"}}}}
    shop.tenant.api.patch(f"{shop.tenant.routes}/mutating-shop", moved).ok()
    assert "rules" not in shop.api.get(f"{MUTATING}/shop").ok()["webhooks"][0]


def test_the_tenants_edits_stay_and_the_operator_sees_when_its_own_are_undone(shop):
    def edit(field, value):
        patch = [{"op": "add", "path": f"/spec/validating/0/{field}", "value": value}]
        shop.tenant.api.patch(f"{shop.tenant.routes}/validating-shop", patch, JSON_PATCH).ok()

    edit("enforcement", "Warn")
    shop.api.patch(
        f"{VALIDATING}/shop", {"webhooks": [{"name": "a.shop.example", "timeoutSeconds": 3}]}, STRATEGIC
    ).ok()
    (entry,) = shop.route("validating-shop")["validating"]
    assert (entry["enforcement"], entry["timeoutSeconds"]) == ("Warn", 3)
    edit("enforcement", "Audit")
    assert shop.api.get(f"{VALIDATING}/shop").ok()["webhooks"][0]["timeoutSeconds"] == 3
    edit("timeoutSeconds", 10)
    assert shop.api.get(f"{VALIDATING}/shop").ok()["webhooks"][0]["timeoutSeconds"] == 10


def test_it_creates_and_deletes_a_configuration_on_two_services(shop):
    body = configuration(
        hook("a.b.example", rule("secrets")), hook("b.b.example", rule("secrets"), service="b")
    )
    assert shop.api.post(VALIDATING, body).status == 201
    assert shop.api.post(VALIDATING, body).json["reason"] == "AlreadyExists"
    services = [shop.route(f"validating-hooks{e}")["backend"]["service"]["name"] for e in ("", ".part-2")]
    assert services == ["backend", "b"]
    shop.api.delete(f"{VALIDATING}/hooks").ok()
    assert not [each for each in names(shop.tenant.api.get(shop.tenant.routes)) if "hooks" in each]


def test_a_part_that_it_adds_is_owned_by_the_streams_route_so_that_an_uninstall_removes_it(shop):
    added = hook("b.shop.example", rule("configmaps"), service="b")
    shop.api.patch(f"{VALIDATING}/shop", {"webhooks": [added]}, STRATEGIC).ok()
    first, part = (
        shop.tenant.api.get(f"{shop.tenant.routes}/validating-shop{each}").ok()["metadata"]
        for each in ("", ".part-2")
    )
    assert [each["uid"] for each in part["ownerReferences"]] == [first["uid"]]


@pytest.mark.parametrize(
    ("webhooks", "problem"),
    [
        ([native("a.b.example", client={"service": None, "url": "https://a.example"})], "it calls a url"),
        ([hook("a.b.example", timeoutSeconds=99)], "timeoutSeconds"),
        ([hook("a.b.example"), hook("a.b.example")], "the same name"),
        ([{"name": "a.b.example"}], "clientConfig"),
        ("none", "is invalid"),
    ],
)
def test_a_webhook_that_no_route_can_hold_fails_the_write(installed_shop, webhooks, problem):
    answer = installed_shop.api.patch(f"{VALIDATING}/unfilled", {"webhooks": webhooks})
    assert (answer.status, problem in answer.message) == (422, True), answer.text


def test_only_a_change_of_the_configuration_makes_a_resource_version_stale(shop):
    first = shop.api.get(f"{VALIDATING}/shop").ok()
    shop.tenant.api.patch(f"{shop.tenant.routes}/validating-shop", {"spec": {"reportMessages": True}}).ok()
    first["metadata"]["labels"]["tier"] = "one"
    shop.api.put(f"{VALIDATING}/shop", first).ok()
    assert shop.api.put(f"{VALIDATING}/shop", first).json["reason"] == "Conflict"


@pytest.mark.parametrize("path", [VALIDATING, MUTATING])
def test_protobuf_is_read_as_the_api_server_writes_it(shop, path):
    fields = {
        "objectSelector": {
            "matchLabels": {"a": ""},
            "matchExpressions": [{"key": "b", "operator": "Exists"}],
        },
        "matchConditions": [{"name": "never", "expression": "false"}],
        "failurePolicy": "Ignore",
        "matchPolicy": "Exact",
        "timeoutSeconds": 7,
    }
    body = configuration(
        hook("a.b.example", rule("secrets"), **fields), labels={"a": "b"}, annotations={"c": "d"}
    )
    body["webhooks"][0]["clientConfig"]["caBundle"] = identity("any").ca_bundle
    del body["kind"]
    natively, encoded = (
        shop.tenant.api.request("POST", f"{path}?dryRun=All", body, {"Accept": each})
        for each in ("application/json", PROTOBUF)
    )
    created = shop.api.request("POST", path, encoded.body, {"Content-Type": PROTOBUF}).ok()
    assert created["webhooks"] == natively.ok()["webhooks"]
    assert (created["metadata"]["labels"], created["metadata"]["annotations"]) == ({"a": "b"}, {"c": "d"})
    assert shop.api.request("POST", path, encoded.body[:-20], {"Content-Type": PROTOBUF}).status == 400


def test_an_informer_syncs_and_misses_nothing_between_its_list_and_its_watch(shop):
    def seen(events):
        event = next(each for each in events if each["type"] != "BOOKMARK")
        return event["type"], event["object"]["metadata"]["name"]

    version = shop.api.get(VALIDATING).ok()["metadata"]["resourceVersion"]
    shop.api.delete(f"{VALIDATING}/unfilled").ok()
    query = f"watch=true&resourceVersion={version}&fieldSelector=metadata.name=unfilled"
    with shop.sidecar.watch(shop.token, f"{VALIDATING}?{query}") as events:
        assert ("DELETED", "unfilled") in (seen(events) for _ in range(10))
        shop.api.post(VALIDATING, configuration(name="unfilled", labels={"a": "b"})).ok()
        assert seen(events) == ("ADDED", "unfilled")

    query = "watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
    for path, expected in ((MUTATING, ["shop"]), ("/api/v1/nodes", [])):
        with shop.sidecar.watch(shop.token, f"{path}?{query}") as events:
            assert [seen(events) for _ in expected] == [("ADDED", each) for each in expected]
            assert next(events)["object"]["metadata"]["annotations"] == {"k8s.io/initial-events-end": "true"}


def test_it_sees_its_own_namespace_and_only_the_empty_lists_that_a_note_names(shop):
    namespace = shop.tenant.namespace
    listed = shop.api.get("/api/v1/namespaces")
    assert names(listed) == [namespace]
    version = listed.json["metadata"]["resourceVersion"]
    shop.tenant.label({"stage": "live"})
    with shop.sidecar.watch(shop.token, f"/api/v1/namespaces?watch=1&resourceVersion={version}") as events:
        event = next(events)
        assert (event["type"], event["object"]["metadata"]["labels"]["stage"]) == ("MODIFIED", "live")

    assert "lists empty: customresourcedefinitions.apiextensions.k8s.io, nodes" in shop.rewritten.notes(
        "check"
    )
    assert names(shop.api.get("/api/v1/nodes")) == []
    direct = shop.plane.client(token=shop.token)
    for path in (
        "/api/v1/persistentvolumes",
        "/api/v1/nodes/one",
        "/api/v1/namespaces/default",
        f"{CRDS}/a.b.c",
    ):
        assert (shop.api.get(path).status, shop.api.get(path).body) == (403, direct.get(path).body)
    assert shop.api.post("/api/v1/nodes", {"metadata": {"name": "one"}}).status == 403


def test_of_its_own_crd_it_can_write_the_ca_and_nothing_else(shop):
    path, ca = f"{CRDS}/carts.sidecar.example", identity("any").ca_bundle
    assert names(shop.api.get(CRDS)) == ["carts.sidecar.example"]
    real, shown = shop.tenant.api.get(path).ok()["spec"], shop.api.get(path).ok()
    client = shown["spec"]["conversion"]["webhook"]["clientConfig"]
    assert client["service"]["name"] == "backend"
    client["caBundle"] = ca
    shop.api.put(path, shown).ok()
    assert shop.route("conversion-carts.sidecar.example")["backend"]["caBundle"] == ca

    client["caBundle"] = ca = identity("other").ca_bundle
    twin = {
        "metadata": {"name": "carts.sidecaz.example"},
        "spec": shown["spec"] | {"group": "sidecaz.example"},
    }
    encoded = shop.tenant.api.request("POST", f"{CRDS}?dryRun=All", twin, {"Accept": PROTOBUF})
    uid = re.search(rb"[-0-9a-f]{36}", encoded.body)[0]  # The twin only gives the API server's encoding.
    body = encoded.body.replace(b"sidecaz", b"sidecar").replace(uid, shown["metadata"]["uid"].encode())
    shop.api.request("PUT", path, body, {"Content-Type": PROTOBUF}).ok()
    assert shop.route("conversion-carts.sidecar.example")["backend"]["caBundle"] == ca

    refused = shop.api.patch(path, {"spec": {"scope": "Cluster"}})
    assert (refused.status, "cannot patch" in refused.message) == (403, True)
    assert shop.tenant.api.get(path).ok()["spec"] == real
