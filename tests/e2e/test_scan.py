"""`webhook-proxy scan`, run by a user who has rights in one namespace only."""

import base64
import os
import pty
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

from proxy.model.names import BYPASS_LABEL
from tests.support import commands, scans
from tests.support.backend import allow, deny, patch
from tests.support.commands import admin_kubeconfig
from tests.support.installation import wait_for_reason
from tests.support.manifests import config_map, pod, policy, rule, service, unique
from tests.support.proxy import COMMAND, Proxy
from tests.support.scans import BOTH, audited, entries
from tests.support.tenant import Tenant

POLICIES = "/apis/webhookproxy.dev/v1alpha1/webhookroutepolicies"
OWNED = {"owner": "me"}
OBJECTS = int(os.environ.get("SCAN_OBJECTS", 520))  # More than a page.


@pytest.fixture
def kubeconfig(tenant):
    tenant.backend.behaviours.update(scans.BEHAVIOURS)
    return admin_kubeconfig(tenant)


@pytest.fixture
def scan(tenant, kubeconfig):
    return partial(scans.scan, tenant, kubeconfig, "-o", "json")


def test_of_many_objects_exactly_the_bad_ones_are_found_and_none_changes(tenant, scan):
    names = [f"map-{number:04}" for number in range(OBJECTS)]
    bad = sorted({*names[::97], *names[499:501], names[-1]})  # Also on both sides of a page's end.
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda name: tenant.create(config_map(name, None if name in bad else OWNED)).ok(), names)
        )
    tenant.route(validating=[audited("/owner", rule(operations="UPDATE"))])

    def versions():
        items = tenant.api.get(tenant.path("configmaps")).ok()["items"]
        return {each["metadata"]["name"]: each["metadata"]["resourceVersion"] for each in items}

    before = versions()
    result = scan("--qps", 5000)
    assert result.status == 1
    assert entries(result, "findings", "name", "message") == [(name, "add an owner label") for name in bad]
    assert result.json["notChecked"] == []
    assert result.json["summary"]["passed"] == OBJECTS - len(bad)
    assert versions() == before
    assert [call.request["dryRun"] for call in tenant.backend.calls] == [True] * OBJECTS


@pytest.mark.parametrize("enforcement", ["Audit", "Warn", "Deny"])
def test_denials_and_patches_are_found_at_any_enforcement_and_nothing_is_written(tenant, scan, enforcement):
    stored = [
        tenant.create(config_map(name, labels)).ok()
        for name, labels in {"bad": {"tier": "x"}, "due": OWNED, "good": OWNED | {"tier": "x"}}.items()
    ]
    tenant.route(
        validating=[audited("/owner", enforcement=enforcement)],
        mutating=[audited("/tier", enforcement=enforcement, reinvocationPolicy="IfNeeded")],
    )
    result = scan()
    assert entries(result, "findings", "name", "reason", "webhook", "operations", "paths") == [
        ("bad", "WouldDeny", "owner.example.com", ["CREATE", "UPDATE"], []),
        ("due", "WouldPatch", "tier.example.com", ["CREATE", "UPDATE"], ["/metadata/labels/tier"]),
    ]
    assert result.json["summary"] == {
        "objects": 3,
        "wouldDeny": 1,
        "wouldPatch": 1,
        "notChecked": 0,
        "passed": 1,
    }
    assert (result.status, result.json["complete"]) == (1, True)
    after = tenant.api.get(tenant.path("configmaps")).ok()["items"]
    assert [each["metadata"] for each in after] == [each["metadata"] for each in stored]


def test_what_the_cluster_added_does_not_keep_an_object_from_being_created_again(tenant, scan):
    template = {"spec": pod()["spec"] | {"restartPolicy": "Never"}}
    own = {"matchExpressions": [{"key": "app", "operator": "Exists"}]}
    term = {"topologyKey": "zone", "labelSelector": own, "matchLabelKeys": ["hash"]}
    apart = {"weight": 1, "podAffinityTerm": term | {"mismatchLabelKeys": ["team"]}}
    spread = pod("spread", {"hash": "1", "team": "a"})
    spread["spec"] |= {
        "topologySpreadConstraints": [term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
        "affinity": {
            "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]},
            "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [apart]},
        },
    }
    for manifest in (
        service(tenant.namespace, "open", type="LoadBalancer", externalTrafficPolicy="Local"),
        service(tenant.namespace, "headless", clusterIP="None"),
        {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": "job"},
            "spec": {"template": template},
        },
        pod("debugged") | {"metadata": {"name": "debugged", "generateName": "debug"}},
        spread,
    ):
        tenant.create(manifest).ok()
    debugger = {"spec": {"ephemeralContainers": [{"name": "debug", "image": "example.com/debug:1"}]}}
    tenant.api.patch(tenant.path("pods/debugged/ephemeralcontainers"), debugger).ok()
    tenant.route(validating=[audited("/owner", rule("services pods jobs", BOTH, ["", "batch"]))])

    result = scan()
    assert [
        each[:2] for each in entries(result, "findings", "name", "operations", "makes") if not each[2]
    ] == [
        (name, ["CREATE", "UPDATE"]) for name in ("job", "debugged", "spread", "backend", "headless", "open")
    ]
    assert result.json["complete"]
    headless = [call for call in tenant.backend.calls if call.request["name"] == "headless"]
    assert [call.object["spec"]["clusterIP"] for call in headless] == ["None", "None"]
    updated, created = (call.object for call in tenant.backend.calls if call.request["name"] == "spread")
    assert created["spec"] == updated["spec"]


def workload(kind, name, image="example.com/bad:1", owner=None, **spec):
    labels = {"app": name}
    container = {"name": "main", "image": image}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    if kind == "StatefulSet":  # Its Pod is invalid without the volume that the controller adds.
        container["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
        size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": size}]
    if kind.endswith("Job"):
        template["spec"]["restartPolicy"] = "Never"
        spec["template"], api_version = template, "batch/v1"
        spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": spec}} if kind == "CronJob" else spec
    elif kind == "ReplicationController":
        spec["template"], api_version = template, "v1"
    else:
        spec, api_version = spec | {"selector": {"matchLabels": labels}, "template": template}, "apps/v1"
    metadata = {"name": name, "ownerReferences": [owner] if owner else []}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def test_a_workload_is_judged_by_what_it_would_make(tenant, kubeconfig, scan):
    fixed = tenant.create(workload("Deployment", "fixed", "example.com/good:1", replicas=0)).ok()
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "fixed", "uid": fixed["metadata"]["uid"]}
    tenant.create(workload("ReplicaSet", "history", owner=owner | {"controller": True}, replicas=0)).ok()
    kinds = [
        "CronJob",
        "DaemonSet",
        "Deployment",
        "Job",
        "ReplicaSet",
        "ReplicationController",
        "StatefulSet",
    ]
    for kind in kinds:
        idle = {} if kind in ("CronJob", "DaemonSet", "Job") else {"replicas": 0}
        tenant.create(workload(kind, kind.lower(), **idle)).ok()

    def judge(call):
        is_naked = not call.object["metadata"].get("ownerReferences")
        return deny("no") if is_naked or "bad" in call.object["spec"]["containers"][0]["image"] else allow()

    tenant.backend.behaviours["/images"] = judge
    tenant.route(validating=[audited("/images", rule("pods"))])
    result = scan()
    assert entries(result, "findings", "name", "makes") == [(kind.lower(), "pods") for kind in kinds]
    assert (result.status, result.json["notChecked"], result.json["summary"]["passed"]) == (1, [], 1)
    assert "would deny: cronjobs.batch/cronjob (CREATE of its pods): " in scans.scan(tenant, kubeconfig).out
    assert tenant.api.get(tenant.path("pods")).ok()["items"] == []

    tenant.route(validating=[audited("/deny", rule("jobs", groups="batch"))])
    assert entries(scan(), "findings", "name", "makes") == [("cronjob", "jobs.batch"), ("job", "")]


def test_several_namespaces_are_scanned_and_shown_together(tenant, new_tenant):
    tenants, name = sorted([tenant, new_tenant()], key=lambda each: each.namespace), unique("route")
    for each in tenants:
        each.create(config_map("bad")).ok()
        each.route(name, validating=[audited("/deny")])
    namespaces = [each.namespace for each in tenants]
    both = ["--kubeconfig", tenant.plane.admin_kubeconfig, "-n", namespaces[0], "-n", namespaces[1]]
    for flags in (both, [*both[:2], "-A", "--route", name]):
        result = commands.run("scan", *flags, "-o", "json")
        assert entries(result, "findings", "namespace", "name") == [(each, "bad") for each in namespaces]
        assert (result.status, result.json["namespace"], result.json["summary"]["objects"]) == (1, None, 2)
    assert f"would deny: namespace {namespaces[0]}: configmaps/bad" in commands.run("scan", *both).out
    assert commands.run("scan", *both, "-n", unique("absent")).status == 2

    assert entries(commands.run("status", *both, "-o", "json"), "routes", "namespace") == list(
        zip(namespaces)
    )
    assert all(f"Route {each}/{name}" in commands.run("status", *both).out for each in namespaces)


def test_a_patch_that_the_api_server_refuses_is_not_a_clean_result(tenant, scan):
    tenant.create(pod("web")).ok()
    tenant.backend.behaviours["/pin"] = lambda _: patch({"op": "add", "path": "/spec/hostname", "value": "a"})
    tenant.route(mutating=[audited("/pin", rule("pods", BOTH), enforcement="Deny")])
    result = scan()
    assert entries(result, "findings", "reason", "operations") == [("WouldPatch", ["CREATE", "UPDATE"])]
    assert entries(result, "notChecked", "reason", "operations") == [("Refused", ["UPDATE"])]
    assert (result.status, "pod updates may not change" in result.json["notChecked"][0]["message"]) == (
        3,
        True,
    )


def test_a_dry_run_that_is_refused_before_the_webhook_is_not_checked(tenant, scan):
    pinned = service(tenant.namespace, "pinned", type="NodePort", ports=[{"port": 80, "nodePort": 30011}])
    tenant.create(pinned).ok()
    tenant.route(validating=[audited("/allow", rule("services", BOTH))])
    result = scan()
    assert entries(result, "notChecked", "name", "operations", "reason") == [
        ("pinned", ["CREATE"], "Refused")
    ]
    assert "already allocated" in result.json["notChecked"][0]["message"]
    assert (result.status, result.json["summary"]["passed"]) == (3, 1)

    tenant.route("tiers", mutating=[audited("/tier", rule("services"), enforcement="Deny")])
    standard = {"matchLabels": {"tier": "standard"}}
    tenant.route(validating=[audited("/allow", rule("services"), objectSelector=standard)])
    assert entries(scan("--route", "route"), "notChecked", "name", "reason") == [("pinned", "Refused")]


def test_a_wildcard_is_expanded_and_what_the_user_may_not_do_is_listed(tenant, scan):
    tenant.create(config_map("bad")).ok()
    quota = {"metadata": {"name": "quota"}, "spec": {"hard": {"count/jobs.batch": "1"}}}
    tenant.api.post(tenant.path("resourcequotas"), quota).ok()
    tenant.route(validating=[audited("/owner", rule("*", "UPDATE", "*", "*"))])
    result = scan("--qps", 1000)
    assert {("configmaps", "bad"), ("services", "backend")} <= {
        *entries(result, "findings", "resource", "name")
    }
    gaps = entries(result, "notChecked", "resource", "name", "reason")
    assert ("resourcequotas", "quota", "Forbidden") in gaps  # It may be read, and not written.
    assert ("podtemplates", "", "Forbidden") in gaps
    assert not {"bindings", "webhookroutes.webhookproxy.dev", "nodes"} & {resource for resource, *_ in gaps}
    assert (result.status, result.json["complete"]) == (1, False)


def test_an_object_of_several_versions_is_one_finding_for_each_webhook(tenant, scan):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    scaler = {"metadata": {"name": "web"}, "spec": {"scaleTargetRef": target, "maxReplicas": 2}}
    tenant.api.post(tenant.path("horizontalpodautoscalers", "autoscaling/v2"), scaler).ok()
    scalers = partial(rule, "horizontalpodautoscalers", BOTH, "autoscaling")
    tenant.route(
        validating=[
            audited("/owner", scalers("v1"), name="old"),
            audited("/owner", scalers("v2"), name="new", matchPolicy="Exact"),
            audited("/owner", scalers("*"), name="any"),
        ]
    )
    result = scan()
    assert entries(result, "findings", "webhook") == [("any",), ("new",), ("old",)]
    assert (result.json["summary"]["objects"], result.json["complete"]) == (1, True)


def test_what_cannot_be_replayed_is_listed_and_never_sent(tenant, scan):
    tenant.create(config_map("good", OWNED)).ok()
    tenant.route("mixed", validating=[audited("/owner", rule(operations="*"), rule("pods/exec", "CONNECT"))])
    tenant.route("deletes", validating=[audited("/deny", rule(operations="DELETE"))])

    mixed = scan("--route", "mixed")
    assert entries(mixed, "notChecked", "resource", "operations", "reason") == [
        ("configmaps", ["DELETE"], "NotReplayable"),
        ("pods/exec", ["CONNECT"], "NotReplayable"),
    ]
    assert mixed.status == 0
    everything = scan()
    assert ("deletes", "NothingToReplay") in entries(everything, "notChecked", "route", "reason")
    assert everything.status == 3
    assert {call.request["operation"] for call in tenant.backend.calls} == {"CREATE", "UPDATE"}


def test_an_object_that_is_not_selected_passes_unless_a_mutator_labels_it(tenant, scan):
    for name, tier in {"gold": "gold", "standard": "standard", "unlabelled": None}.items():
        tenant.create(config_map(name, tier and {"tier": tier})).ok()
    untiered = {"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]}
    tenant.route(
        "tiers", mutating=[audited("/tier", enforcement="Deny", objectSelector=untiered)], wait=False
    )
    tenant.route(
        "owners", validating=[audited("/owner", objectSelector={"matchLabels": {"tier": "standard"}})]
    )
    tenant.wait_for("tiers")
    for result in (scan(), scan("--route", "owners")):
        found = entries(result, "findings", "name", "reason")
        assert [name for name, reason in found if reason == "WouldDeny"] == ["standard", "unlabelled"]
        assert (result.json["summary"]["passed"], result.json["notChecked"]) == (1, [])


def test_a_failed_call_is_not_a_pass_nor_a_denial(tenant, scan):
    tenant.create(config_map("map")).ok()
    hooks = [
        audited("/error", name="audited"),
        audited("/error", name="failing", enforcement="Deny"),
        audited("/error", name="ignored", enforcement="Deny", failurePolicy="Ignore"),
        audited("/error", name="unselected", objectSelector={"matchLabels": {"no": "such"}}),
    ]
    tenant.route(validating=hooks)
    result = scan()
    assert entries(result, "notChecked", "webhook", "reason") == [
        (name, "CallFailed") for name in ("audited", "failing", "ignored")
    ]
    assert (result.status, result.json["summary"]["passed"]) == (3, 0)


def test_a_route_that_is_out_of_force_passes_nothing(tenant, scan):
    def assert_not_ready(reason):
        tenant.wait_for(status="False")
        wait_for_reason(tenant, "Ready", reason)
        result = scan()
        assert entries(result, "notChecked", "name", "reason") == [
            ("", "RouteNotReady"),
            ("map", "RouteNotReady"),
        ]
        assert result.json["notChecked"][0]["message"].startswith(f"{reason}: ")
        assert (result.status, result.json["summary"]["passed"]) == (3, 0)

    tenant.create(config_map("map")).ok()
    tenant.route(validating=[audited("/allow")], suspend=True, wait=False)
    assert_not_ready("Suspended")

    tenant.label({BYPASS_LABEL: "true"})
    tenant.route(validating=[audited("/allow")], wait=False)
    assert_not_ready("Bypassed")

    name = unique("policy")
    tenant.api.post(POLICIES, policy(name, {"policy": name}, routing="Disabled")).ok()
    try:
        tenant.label({BYPASS_LABEL: None, "policy": name})
        assert_not_ready("RoutingDisabled")
    finally:
        tenant.api.delete(f"{POLICIES}/{name}")


def test_a_proxy_that_does_not_answer_passes_nothing_though_its_routes_are_ready(plane):
    with Tenant(plane) as tenant:
        kubeconfig = plane.admin_kubeconfig
        tenant.create(config_map("map")).ok()
        with Proxy.on_cluster(plane):
            tenant.route(validating=[audited("/allow")])
        result = scans.scan(tenant, kubeconfig, "-o", "json")
    assert entries(result, "notChecked", "name", "reason") == [("map", "NotReported")]
    assert (result.status, result.json["summary"]["passed"]) == (3, 0)


def test_a_change_during_the_scan_is_followed(tenant, scan):
    """The first object's call edits the last two, which have been listed and are not yet under way."""
    for name in [*(f"map-{number}" for number in range(10)), "y-fixed", "z-deleted"]:
        tenant.create(config_map(name, OWNED if name.startswith("map") else None)).ok()
    edited = threading.Event()

    def edit_first(call):
        if call.request["name"] == "map-0":
            tenant.api.patch(tenant.path("configmaps/y-fixed"), {"metadata": {"labels": OWNED}}).ok()
            tenant.api.delete(tenant.path("configmaps/z-deleted")).ok()
            tenant.api.patch(f"{tenant.routes}/route", {"spec": {"reportMessages": True}}).ok()
            edited.set()
        elif call.request["dryRun"]:
            edited.wait(9)
        return scans.require_owner(call)

    tenant.backend.behaviours["/owner"] = edit_first
    tenant.route(validating=[audited("/owner", rule(operations="UPDATE"))])
    result = scan()
    assert result.json["summary"]["objects"] == result.json["summary"]["passed"] == 11
    assert entries(result, "notChecked", "route", "reason") == [("route", "RouteChanged")]


def test_the_output_holds_no_secret_and_no_control_character(tenant, kubeconfig):
    value = "correct-horse-battery"
    tenant.api.post(tenant.path("secrets"), {"metadata": {"name": "db"}, "stringData": {"key": value}}).ok()
    encoded = base64.b64encode(value.encode()).decode()
    tenant.backend.behaviours["/quote"] = lambda call: deny(f'\x1b[2J"{value}"\n\\ {encoded} \u202eis weak')
    tenant.backend.behaviours["/copy"] = lambda call: patch(
        {"op": "add", "path": "/data/copy", "value": encoded}
    )
    secrets = rule("secrets", BOTH)
    tenant.route(validating=[audited("/quote", secrets)], mutating=[audited("/copy", secrets)])

    text = scans.scan(tenant, kubeconfig)
    patched, denied, _ = text.out.splitlines()
    assert patched.endswith("/data/copy")
    assert denied.endswith(r'\x1b[2J"[redacted]"\n\ [redacted] \u202eis weak')
    for output in (text.out, scans.scan(tenant, kubeconfig, "-o", "json").out):
        assert value not in output and encoded not in output
        assert output.replace("\n", "").isprintable()


def test_a_scan_that_cannot_run_exits_with_2(tenant, new_tenant, kubeconfig, tmp_path):
    for cause, result in {
        "forbidden": scans.scan(new_tenant(), kubeconfig),
        "has no route absent": scans.scan(tenant, kubeconfig, "--route", "absent"),
        "cannot use kubeconfig": scans.scan(tenant, tmp_path / "absent"),
        "not a number above 0": scans.scan(tenant, kubeconfig, "--qps", "0"),
        "there is no namespace": commands.run(
            "scan", "--kubeconfig", tenant.plane.admin_kubeconfig, "-n", unique("absent")
        ),
    }.items():
        assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
        assert cause in result.err


def test_only_a_terminal_gets_a_progress_bar(tenant, kubeconfig, scan):
    tenant.create(config_map("good", OWNED)).ok()
    tenant.route(validating=[audited("/owner")])
    assert scan().err == ""

    screen, terminal = pty.openpty()
    command = [COMMAND, "scan", "--kubeconfig", kubeconfig, "-n", tenant.namespace]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env={"TERM": "xterm"}) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(screen, 4096):
                shown += chunk
        os.close(screen)
        assert process.stdout.read().startswith(b"Objects: 1.")
    assert b"1/1" in shown
