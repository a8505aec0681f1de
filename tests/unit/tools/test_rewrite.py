"""Where `import --rewrite` puts each object, and what it says."""

import json
import subprocess

import pytest

from proxy.controllers.conversion.crds import PREVIOUS
from proxy.manifests.yaml_syntax import to_yaml
from proxy.model.configuration import client_config
from tests.support.commands import FIXTURES, configuration, definition, native, run
from tests.support.manifests import rule
from tests.support.proxy import COMMAND
from tests.support.streams import (
    HOME,
    Split,
    binding,
    manifest,
    may,
    names_in,
    pod_of,
    role,
    served,
    workload,
)

MILL = FIXTURES / "mill" / "install.yaml"


@pytest.fixture(scope="module")
def mill():
    return Split(flags=[MILL])


def test_each_object_goes_to_whoever_can_apply_it(mill):
    assert names_in(mill.tenant) == [
        *("Role mill", "RoleBinding mill", "Role mill-cluster", "RoleBinding mill-cluster"),
        *("ServiceAccount mill", "Service mill", "Deployment mill", "Job mill-create", "Sack first"),
        *(f"{kind} webhook-proxy-secret-mill-admission" for kind in ("Role", "RoleBinding")),
        *("WebhookRoute mill", "WebhookRoute mill-conversion"),
    ]
    assert {each["metadata"]["namespace"] for each in mill.tenant} == {"team-a"}
    assert [each["kind"] for each in mill.admin] == [
        *("Role", "Role", "Role", "RoleBinding", "ResourceQuota"),
        *["CustomResourceDefinition"] * 2,
    ]
    assert {each["metadata"].get("namespace") for each in mill.admin} == {None, "team-a"}
    assert "priorityClassName" not in pod_of(mill.one("Deployment"))
    assert run("check", stdin=mill.result.out).status == 0


def test_whatever_is_dropped_or_narrowed_has_a_note(mill):
    for name in ("APIService", "PriorityClass mill", "Job mill-patch", "ClusterRoleBinding mill-delegator"):
        assert f"dropped: {name}" in mill.notes("dropped")
    for lost in ("enforce=privileged", "nodes", "/metrics", "escalate roles", "Group system:authenticated"):
        assert lost in mill.notes("changed")
    assert "may not write: pods/ephemeralcontainers" in mill.notes("changed")


def test_the_summary_names_every_grant_and_its_holder(mill):
    for sentence in (
        "Bind the tenant to it, in team-a, to use the CRDs: read, write: sacks.mill.example It binds nobody",
        "routes: get, create, update, delete: loaves.bakery.example update: sacks.mill.example/status",
        "It grants ServiceAccount team-a/mill, in team-a only:",
        "Caution: whoever writes pods/status",
        "kubectl apply --server-side -f FILE Namespace team-a must exist.",
        "in team-a: ResourceQuota mill",
        "{crd: sacks.mill.example, defaultNamespace: team-a}",
    ):
        assert sentence in mill.summary


def test_a_file_with_nothing_for_the_administrator_says_so():
    split = Split(*served())
    assert (split.admin, split.summary[:26]) == ([], "There is nothing to apply.")


def test_a_name_cannot_break_out_of_the_summary():
    split = Split(manifest("v1", "LimitRange", "a\n---\nkind: ClusterRoleBinding\u2028b: \x1b[2J"))
    assert [each["kind"] for each in split.admin] == ["LimitRange"]
    assert "\x1b" not in split.admin_text + split.result.err


def test_a_crd_is_converted_by_the_proxy_and_can_be_released(mill):
    crd = mill.admin[-2]
    proxy = client_config("webhook-proxy", "/convert", b"")["service"]
    assert crd["spec"]["conversion"]["webhook"]["clientConfig"] == {"service": proxy}
    assert list(crd["metadata"]["annotations"]) == [PREVIOUS]
    assert json.loads(crd["metadata"]["annotations"][PREVIOUS])["webhook"] == {
        "clientConfig": {
            "service": {"namespace": "team-a", "name": "mill", "port": 8443, "path": "/convert"}
        },
        "conversionReviewVersions": ["v1beta1"],
    }
    assert crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["grams"]["maximum"] == 10**6


def test_a_converter_outside_the_cluster_is_named_in_the_summary():
    crd = definition("orders.shop.example")
    crd["spec"]["conversion"] = {
        "strategy": "Webhook",
        "webhook": {"clientConfig": {"url": "https://a.example"}},
    }
    assert "sends every namespace's objects to https://a.example" in Split(crd).summary


def test_rewriting_the_tenants_stream_again_changes_nothing(mill):
    again = Split(*mill.tenant).tenant
    assert sorted(again, key=repr) == sorted(mill.tenant, key=repr)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("--url=https://shop.shop-system.svc:443/a", "--url=https://shop.team-a.svc:443/a"),
        ("--peer=shop.shop-system:80", "--peer=shop.team-a:80"),
        ("--config=shop-system/shop", "--config=team-a/shop"),
        ("--namespace shop-system", "--namespace team-a"),
        ("--user=system:serviceaccount:shop-system:shop", "--user=system:serviceaccount:team-a:shop"),
        ("--leader-election-namespace=kube-system", "--leader-election-namespace=team-a"),
        ("--dns-namespace=kube-system", None),
        ("--exempt-namespace=shop-system", None),
        ("--namespace=shop-system-2", None),
        ("--sidecar=shop-system/agent:1", None),
        ("--group=shop.shop-system.example", None),
        ("--class=shop-system", None),
    ],
)
def test_only_what_can_mean_nothing_but_the_namespace_is_moved(before, after):
    split = Split(*served(), workload(*before.split()), role(may("get", "pods"), namespace="kube-system"))
    assert pod_of(split.one("Deployment"))["containers"][0]["args"] == (after or before).split()
    assert ("now names namespace team-a" in split.notes("changed")) == bool(after)


def test_variables_and_config_files_are_moved():
    config = manifest("v1", "ConfigMap", "shop", data={"a.yaml": f"name: {HOME}\nwatchNamespace: '{HOME}'\n"})
    split = Split(config, workload(env={"SYSTEM_NAMESPACE": HOME, "NAME": HOME}))
    assert split.one("ConfigMap")["data"]["a.yaml"] == f"name: {HOME}\nwatchNamespace: 'team-a'\n"
    assert [each["value"] for each in pod_of(split.one("Deployment"))["containers"][0]["env"]] == [
        "team-a",
        HOME,
    ]


def test_a_system_namespace_is_left_behind_unless_the_operator_runs_there():
    agent = workload(kind="DaemonSet", name="agent", namespace="kube-system")
    assert names_in(Split(workload(), agent).tenant) == ["Deployment shop"]
    assert names_in(Split(agent).tenant) == ["DaemonSet agent"]


def test_of_two_objects_that_would_share_a_name_the_first_stays():
    split = Split(*(manifest("v1", "ConfigMap", "a", each, data={"from": each}) for each in ("one", "two")))
    assert split.one("ConfigMap")["data"] == {"from": "one"}
    assert "it was in namespace two" in split.notes("dropped")


def test_an_unknown_kind_is_kept_unless_it_seems_cluster_scoped():
    kinds = ("Monitor", "Cluster", "ClusterMonitor", "GatewayClass")
    split = Split(*(manifest("other.example/v1", kind, "a", None) for kind in kinds))
    assert names_in(split.tenant) == ["Monitor a", "Cluster a"]
    assert "Monitor.other.example: the cluster must serve this kind" in split.notes("check")


def test_a_job_goes_only_if_all_that_it_could_write_is_cluster_scoped():
    job, crds = workload(kind="Job"), may("patch", "customresourcedefinitions", "apiextensions.k8s.io")
    assert names_in(Split(job, role(crds, may("get", "pods")), binding()).tenant, "Job") == []
    assert names_in(Split(job, role(crds, may("create", "pods")), binding()).tenant, "Job") == ["Job shop"]


def test_the_notes_say_what_the_operator_must_be_told():
    patch = may("update", "validatingwebhookconfigurations", "admissionregistration.k8s.io")
    policy = manifest("networking.k8s.io/v1", "NetworkPolicy", "shop", spec={"ingress": []})
    stream = [*served(rule("secrets")), role(may("list", "pods nodes"), patch), binding(), policy]
    notes = Split(*stream, workload("--watch-namespace=")).notes("check")
    for advice in (
        "Deployment shop: tell it to watch only namespace team-a, with --watch-namespace",
        "Deployment shop: it patches its own webhook configuration, and will not find it",
        "switch off what needs them: nodes",
        "NetworkPolicy shop: webhook calls now come from namespace webhook-proxy",
        "it refuses writes of secrets",
        "it has no path",
    ):
        assert advice in notes
    assert "tell it to watch" not in Split(*stream, workload("--watch-namespace=team-a")).notes("check")


@pytest.mark.parametrize(("excluded", "called"), [(HOME, ["web"]), ("kube-system", ["shop", "web"])])
def test_a_webhook_that_left_out_its_own_namespace_leaves_out_its_own_backend(tmp_path, excluded, called):
    configuration, service = served(rule("deployments", groups="apps"))
    term = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [excluded]}
    configuration["webhooks"][0]["namespaceSelector"] = {"matchExpressions": [term]}
    split = Split(configuration, service, workload(), workload(name="web"))
    (objects := tmp_path / "objects.yaml").write_text(
        to_yaml(e for e in split.tenant if e["kind"] == "Deployment")
    )
    requests = run("check", "--object", objects, "-o", "json", stdin=split.result.out).json["requests"]
    assert [each["name"] for each in requests if each["webhooks"][0]["called"]] == called


def test_crds_may_come_from_another_file_whose_other_objects_do_not_count():
    split = Split(*served(rule("rivers sacks", groups="mill.example")), flags=["--crds", MILL])
    assert split.one("WebhookRoute", "shop")["spec"]["validating"][0]["rules"][0]["resources"] == ["sacks"]
    assert names_in(split.tenant, "Deployment") == []


@pytest.mark.parametrize(
    ("flags", "stdin", "status", "message"),
    [
        ([MILL, "--admin-output=a"], "", 2, "need --rewrite"),
        ([MILL, "--rewrite", "--admin-output=-"], "", 2, "name a file"),
        ([MILL, "--rewrite", "--tenant=alice"], "", 2, "is not User/NAME"),
        ([MILL, "--rewrite", "--admin-output", MILL.parent], "", 1, "Is a directory"),
        (["--rewrite"], "# Nothing.", 1, "holds no objects"),
        (["--rewrite"], [role({"verbs": "get"})], 1, "(ClusterRole shop): rules[0].verbs: Expected"),
        (
            ["--rewrite"],
            [workload(env={7: ""})],
            1,
            "(Deployment shop): containers[0].env[0].name: must be text",
        ),
    ],
)
def test_bad_input_is_refused_with_its_cause(flags, stdin, status, message):
    result = run("import", "-n", "team-a", *flags, stdin=stdin)
    assert (result.status, result.out) == (status, "")
    assert message in result.err


def test_an_input_is_never_overwritten(tmp_path):
    (file := tmp_path / "install.yaml").write_text(MILL.read_text())
    result = run("import", "-n", "team-a", tmp_path, "--rewrite", "--admin-output", file)
    assert (result.status, file.read_text()) == (1, MILL.read_text())


def test_a_file_of_crds_is_never_overwritten_even_if_it_has_none(tmp_path):
    (file := tmp_path / "stream.yaml").write_text(text := to_yaml([workload()]))
    result = run("import", "-n", "team-a", MILL, "--rewrite", "--crds", file, "--admin-output", file)
    assert (result.status, file.read_text()) == (1, text)


@pytest.mark.parametrize(
    ("script", "message"),
    [('ulimit -f 1; "$@"', "File too large"), ('"$@" > /dev/full', "standard output is incomplete")],
)
def test_a_write_that_fails_leaves_the_administrators_file_as_it_was(tmp_path, script, message):
    (file := tmp_path / "admin.yaml").write_text("earlier")
    command = [COMMAND, "import", "-n", "team-a", MILL, "--rewrite", "--admin-output", file]
    done = subprocess.run(["sh", "-c", script, "sh", *command], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, file.read_text()) == (1, "", "earlier")
    assert message in done.stderr.splitlines()[-1]
    assert list(tmp_path.iterdir()) == [file]


def test_values_mean_the_same_to_kubectl_afterwards():
    text = "{apiVersion: a.example/v1, kind: A, metadata: {name: a}, spec: [1e3, y, 22:22, 12e4567]}"
    (rewritten,) = run("import", "-n", "team-a", "--rewrite", stdin=text).objects
    assert rewritten["spec"] == [1000, True, "22:22", "12e4567"]


def test_a_crd_loses_the_namespace_that_a_chart_gave_it():
    crd = definition("orders.shop.example")
    crd["metadata"]["namespace"] = HOME
    assert Split(crd).admin[-1]["metadata"] == {"name": "orders.shop.example"}


@pytest.mark.parametrize("service", [{"name": "webhook-proxy"}, {"name": "shop", "port": 0}])
def test_the_summary_names_a_converted_crd_whatever_becomes_of_its_converter(service):
    crd = definition("orders.shop.example")
    webhook = {
        "clientConfig": {"service": {"namespace": HOME, **service}},
        "conversionReviewVersions": ["v1"],
    }
    crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    split = Split(crd)
    client = split.admin[-1]["spec"]["conversion"]["webhook"]["clientConfig"]
    assert client["service"]["namespace"] == "webhook-proxy"
    assert "{crd: orders.shop.example," in split.summary


def test_the_summary_warns_of_an_object_that_the_tenant_may_not_write(mill):
    assert "ResourceQuota mill Caution: whoever writes resourcequotas" in mill.summary


def test_a_monitor_follows_the_namespace():
    spec = {"namespaceSelector": {"matchNames": [HOME]}}
    split = Split(manifest("monitoring.example/v1", "ServiceMonitor", "shop", spec=spec))
    assert split.one("ServiceMonitor")["spec"]["namespaceSelector"] == {"matchNames": ["team-a"]}


@pytest.mark.parametrize(("built_in", "kept"), [("edit", True), ("view", False)])
def test_a_job_that_writes_through_a_built_in_role_stays(built_in, kept):
    split = Split(workload(kind="Job"), role(may("patch", "nodes")), binding(), binding(built_in))
    assert ("Job shop" in names_in(split.tenant)) == kept


@pytest.mark.parametrize(
    "body", [configuration(), manifest("constraints.gatekeeper.sh/v1beta1", "RequiredLabels", "owner", None)]
)
def test_an_empty_configuration_and_a_constraint_are_dropped_with_a_note(body):
    split = Split(body)
    assert (split.tenant, names_in(split.admin)) == ([], [])
    assert body["kind"] in split.notes("dropped")


def test_kinds_of_kubernetes_1_37_are_known_with_no_cluster():
    bundle = manifest("certificates.k8s.io/v1", "ClusterTrustBundle", "a", None)
    migration = manifest("storagemigration.k8s.io/v1", "StorageVersionMigration", "b", None)
    split = Split(bundle, migration, manifest("certificates.k8s.io/v1", "PodCertificateRequest", "c"))
    assert split.notes("dropped").count("it is cluster-scoped") == 2
    assert (split.tenant, names_in(split.admin)) == ([], ["PodCertificateRequest c"])


WAVE = "argocd.argoproj.io/sync-wave"


def test_a_route_and_its_roles_keep_the_configurations_labels_and_annotations():
    obsolete = ("cert-manager.io/inject-ca-from", "helm.sh/hook", "argocd.argoproj.io/tracking-id")
    hooks, service = served(annotations={WAVE: "5", **dict.fromkeys(obsolete, "a")})
    hooks["metadata"]["labels"] = {"app": "shop"}
    for flags in (["--rewrite"], []):
        made = run("import", "-n", "team-a", *flags, stdin=[hooks, service]).objects[-3:]
        assert [each["kind"] for each in made] == ["Role", "RoleBinding", "WebhookRoute"]
        for metadata in (each["metadata"] for each in made):
            assert (metadata["labels"], metadata["annotations"]) == ({"app": "shop"}, {WAVE: "5"})


def test_configurations_share_a_route_unless_they_disagree_and_a_shared_role_takes_the_first_wave():
    stream = [
        configuration(native(f"{name}.example"), name=name, labels={name: "x"}, annotations={WAVE: wave})
        for name, wave in (("a", "10"), ("b", "10"), ("c", "9"))
    ]
    assert [
        (e["kind"], [*e["metadata"]["labels"]], e["metadata"]["annotations"][WAVE])
        for e in Split(*stream).tenant
    ] == [
        ("Role", ["a", "b", "c"], "9"),
        ("RoleBinding", ["a", "b", "c"], "9"),
        ("WebhookRoute", ["a", "b"], "10"),
        ("WebhookRoute", ["c"], "9"),
    ]


def test_a_converters_route_takes_the_labels_of_its_crd_and_not_the_annotations():
    crd = definition("orders.shop.example")
    crd["metadata"] |= {"labels": {"app": "shop"}, "annotations": {"helm.sh/resource-policy": "keep"}}
    crd["spec"]["conversion"] = {
        "strategy": "Webhook",
        "webhook": {"clientConfig": {"service": {"name": "a"}}},
    }
    metadata = Split(crd).one("WebhookRoute")["metadata"]
    assert (metadata["labels"], metadata.get("annotations")) == ({"app": "shop"}, None)


@pytest.mark.parametrize(
    ("argument", "variable", "is_told"),
    [
        ("", "WATCH_NAMESPACE", True),
        ("--namespace=$(POD_NAMESPACE)", "POD_NAMESPACE", True),
        ("-kubernetes.namespace=team-a", "POD_NAMESPACE", True),
        ("", "POD_NAMESPACE", False),
        ("-leader-election.namespace=team-a", "POD_NAMESPACE", False),
        ("--namespace=$(OTHER)", "POD_NAMESPACE", False),
    ],
)
def test_an_operator_that_watches_its_own_namespace_is_not_asked_to(argument, variable, is_told):
    operator, source = workload(argument), {"fieldRef": {"fieldPath": "metadata.namespace"}}
    pod_of(operator)["containers"][0]["env"] = [{"name": variable, "valueFrom": source}]
    notes = Split(operator, role(may("list", "pods")), binding()).notes("check")
    assert ("watch only" not in notes) == is_told


def test_no_note_asks_for_a_flag_that_was_passed():
    patch = may("update", "validatingwebhookconfigurations", "admissionregistration.k8s.io")
    stream = [*served(), workload(secrets=["tls"]), role(patch), binding()]
    stream.append(manifest("cert-manager.io/v1", "Certificate", "ui"))
    assert Split(*stream).notes("check").count("--issue-certificate") == 3
    assert "--issue-certificate" not in Split(*stream, flags=["--issue-certificate"]).result.err


def callers_from(namespace):
    return {"from": [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}]}


@pytest.mark.parametrize(
    ("specs", "is_noted"),
    [
        ([{"ingress": [callers_from("kube-system")]}], True),
        ([{"ingress": [callers_from("webhook-proxy")]}], False),
        ([{"ingress": []}, {"ingress": [callers_from("webhook-proxy")]}], False),
        ([{"ingress": [{}]}], False),
        ([{"ingress": [{"ports": [{"port": 443}]}]}], False),
        ([{"ingress": [{"ports": [{"port": 8080}]}]}], True),
        ([{"ingress": [], "podSelector": {"matchLabels": {"app": "other"}}}], False),
    ],
)
def test_a_network_policy_has_a_note_until_the_proxy_is_let_in(specs, is_noted):
    policies = [
        manifest("networking.k8s.io/v1", "NetworkPolicy", f"p{n}", spec=e) for n, e in enumerate(specs)
    ]
    assert ("let them in" in Split(*served(), workload(), *policies).notes("check")) == is_noted


def test_a_long_note_goes_on_in_further_lines_and_loses_nothing():
    urls = [f"/path-{number}/" for number in range(300)]
    split = Split(role({"nonResourceURLs": urls, "verbs": ["get"]}), binding(), workload())
    assert max(map(len, split.result.err.splitlines())) <= 400
    assert [each for each in urls if each not in split.notes("dropped")] == []
