"""What `import --rewrite --sidecar` adds to a stream, and what the notes say without the flag."""

import pytest

from tests.support.commands import configuration, definition, native
from tests.support.manifests import rule
from tests.support.streams import (
    HOME,
    Split,
    binding,
    manifest,
    may,
    pod_of,
    rights_in,
    role,
    served,
    workload,
)

FLAGS = ("--sidecar", "proxy:1")
ADMISSION = "admissionregistration.k8s.io"
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
WATCHES = [role(may("list watch", "pods")), binding()]
PATCHES = [role(may("get update", "validatingwebhookconfigurations", ADMISSION)), binding()]


def with_pod(**fields):
    deployment = workload()
    pod_of(deployment).update(fields)
    return deployment


def pod_after(*stream):
    return pod_of(Split(*stream, flags=FLAGS).one("Deployment"))


def mounts(container):
    return {each["mountPath"]: each["name"] for each in container["volumeMounts"]}


def variables(container):
    return {each["name"]: each["value"] for each in container["env"]}


def test_the_sidecar_starts_first_holds_no_token_and_every_other_container_calls_it():
    pod = pod_after(*WATCHES, with_pod(initContainers=[{"name": "migrate"}]))
    sidecar, migrate = pod["initContainers"]
    assert (sidecar["image"], sidecar["restartPolicy"]) == ("proxy:1", "Always")
    assert {"--namespace=team-a", "--port=443"} < set(sidecar["args"])
    volumes = {each["name"]: each for each in pod["volumes"]}
    assert volumes[mounts(sidecar)[ACCOUNT]]["configMap"] == {"name": "kube-root-ca.crt"}
    assert not any("projected" in volumes[each] for each in mounts(sidecar).values())
    for container in (migrate, *pod["containers"]):
        assert variables(container)["KUBERNETES_SERVICE_HOST"] == "127.0.0.1"
        assert mounts(container)[ACCOUNT] == mounts(sidecar)["/var/run/sidecar"]
    assert "kubernetes.default.svc" in pod["hostAliases"][0]["hostnames"]


@pytest.mark.parametrize(
    "stream",
    [
        [workload()],
        [*WATCHES, with_pod(automountServiceAccountToken=False)],
        [*WATCHES, workload(), manifest("v1", "ServiceAccount", "shop", automountServiceAccountToken=False)],
    ],
)
def test_a_pod_with_no_rights_or_no_token_gets_no_sidecar(stream):
    assert "initContainers" not in pod_after(*stream)


def test_a_token_that_the_chart_mounts_itself_is_the_one_that_is_linked_to():
    own = {"name": "main", "volumeMounts": [{"name": "own", "mountPath": ACCOUNT}]}
    pod = pod_after(*WATCHES, with_pod(automountServiceAccountToken=False, containers=[own]))
    (linked,) = (each for each in pod["initContainers"][0]["args"] if each.startswith("--token-directory="))
    assert mounts(pod["containers"][0])[linked.partition("=")[2]] == "own"


def service(selected="shop", **port):
    return manifest("v1", "Service", "shop", spec={"selector": {"app": selected}, "ports": [port]})


@pytest.mark.parametrize(
    ("stream", "port"),
    [
        ([with_pod(hostNetwork=True)], "16443"),
        ([with_pod(containers=[{"name": "main", "ports": [{"containerPort": 443}]}])], "16443"),
        ([workload("--listen=:443")], "16443"),
        ([workload(), service(port=443)], "16443"),
        ([workload(), service(port=8443, targetPort=443)], "16443"),
        ([workload(), service(port=443, targetPort=9443)], "443"),
        ([workload(), service("other", port=443)], "443"),
    ],
)
def test_the_sidecar_leaves_port_443_to_an_operator_that_may_need_it(stream, port):
    pod = pod_after(*WATCHES, *stream)
    assert variables(pod["containers"][0])["KUBERNETES_SERVICE_PORT"] == port
    assert f"--port={port}" in pod["initContainers"][0]["args"]
    assert ("hostAliases" in pod) == (port == "443")


@pytest.mark.parametrize(
    ("stream", "verdict"),
    [
        ([*PATCHES, workload()], "it needs the sidecar, to find its own webhook configuration"),
        ([role(may("list", "nodes")), binding(), workload()], "it needs the sidecar, if it watches any"),
        ([*WATCHES, workload()], "it needs the sidecar, unless it can be told to watch one namespace"),
        ([binding("edit"), workload()], "it needs the sidecar, unless"),
        ([binding("view"), workload()], "it needs the sidecar, unless"),
        ([*WATCHES, workload("--namespace=team-a")], "it does not need the sidecar"),
        (
            [role(may("list", "pods"), namespace=HOME), binding(namespace=HOME), workload()],
            "it does not need",
        ),
    ],
)
def test_without_the_flag_a_note_says_whether_it_is_needed_and_with_it_none_asks(stream, verdict):
    assert f"Deployment shop: {verdict}" in Split(*stream).result.err
    followed = Split(*stream, flags=FLAGS).result.err
    assert [
        each for each in ("need the sidecar", "--sidecar", "tell it", "will not find") if each in followed
    ] == []


def test_a_ca_that_the_operator_writes_is_not_guessed():
    stream = [*served(), *PATCHES, workload(secrets=["tls"])]
    assert "caFrom" in Split(*stream).one("WebhookRoute")["spec"]["backend"]
    split = Split(*stream, flags=FLAGS)
    assert split.one("WebhookRoute")["spec"]["backend"].keys() == {"service", "injectCABundle"}
    assert "--ca-from" not in split.result.err


def test_a_webhook_with_no_rules_is_called_dropped_only_if_the_operator_cannot_fill_them_in():
    stream = [configuration(native("a.example"), native("b.example") | {"rules": []}), workload()]
    assert "it has no rules" in Split(*stream, *WATCHES, flags=FLAGS).notes("dropped")
    split = Split(*stream, *PATCHES, flags=FLAGS)
    assert "it has no rules" not in split.notes("dropped")
    assert '"b.example" of hooks: it has no rules yet' in split.notes("info")


def test_it_has_the_rights_to_fill_in_rules_on_its_own_resources_and_their_status():
    crd = definition("carts.shop.example", subresources=["status"])
    split = Split(crd, configuration(native() | {"rules": []}), *PATCHES, workload(), flags=FLAGS)
    granted = [each for each in split.admin if each["metadata"]["name"].endswith("sidecar:shop:granted")]
    assert {"create shop.example/carts", "create shop.example/carts/status"} <= rights_in(granted)


def test_its_routes_and_roles_keep_the_labels_that_tools_select_by():
    deployment, labels = workload(), {"part-of": "shop"}
    deployment["metadata"]["labels"] = labels
    split = Split(configuration(native(), labels=labels), *PATCHES, deployment, flags=FLAGS)
    added = [split.one(kind, "webhook-proxy-sidecar:shop") for kind in ("Role", "RoleBinding")]
    assert [each["metadata"]["labels"] for each in (*added, split.one("WebhookRoute"))] == [labels] * 3


def test_it_may_change_only_the_routes_of_the_configurations_that_it_could_change():
    right = may("patch", "validatingwebhookconfigurations", ADMISSION) | {"resourceNames": ["own"]}
    stream = [configuration(native(), name=each) for each in ("own", "other")]
    split = Split(*stream, role(right), binding(), workload(), flags=FLAGS)
    rules = split.one("Role", "webhook-proxy-sidecar:shop")["rules"]
    assert [(e.get("resourceNames"), e["verbs"]) for e in rules if e["resources"] == ["webhookroutes"]] == [
        (None, ["get", "list", "watch"]),
        (["validating-own"], ["update"]),
    ]


@pytest.mark.parametrize(("verbs", "is_noted"), [("create patch", True), ("get patch", False)])
def test_an_operator_that_may_apply_its_crds_is_told_that_the_sidecar_does_not_help(verbs, is_noted):
    stream = [role(may(verbs, "customresourcedefinitions", "apiextensions.k8s.io")), binding(), workload()]
    assert ("if it applies its own CRDs" in Split(*stream, flags=FLAGS).notes("check")) == is_noted


@pytest.mark.parametrize(("kind", "is_noted"), [("StatefulSet", True), ("Deployment", False)])
def test_a_webhook_is_said_to_block_its_backend_only_for_that_backends_kind(kind, is_noted):
    notes = Split(*served(rule("statefulsets", groups="apps")), workload(kind=kind)).notes("check")
    assert ("it refuses writes of statefulsets" in notes) == is_noted
