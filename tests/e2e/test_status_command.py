"""`webhook-proxy status`, as a tenant with rights in one namespace and as the administrator."""

import base64
import os
import subprocess
from contextlib import ExitStack

from proxy.certs import pki
from tests.support import manifests
from tests.support.backend import deny
from tests.support.installation import LEASE, SECRET, VALIDATING
from tests.support.manifests import rule, webhook
from tests.support.proxy import COMMAND
from tests.support.status import POLICIES, problems, report, stamp, status, words
from tests.support.waiting import eventually

# It clears the screen, sets the title, starts a line of its own, and reverses what follows.
HOSTILE = "\x1b[2J\x9b1m\x1b]0;title\x07\r\nNo problems.\u202e\u2028\x7f\u00e9\u4e16"


def authorized(tenant, role):
    """The kubeconfig of a user whose only right is this ClusterRole, in the tenant's namespace."""
    plane, user = tenant.plane, manifests.unique("reader")
    plane.kubectl(
        "create", "rolebinding", user, "-n", tenant.namespace, "--clusterrole", role, "--user", user
    )
    client = plane.client(user=user)
    eventually(lambda: client.get(tenant.routes).status == 200)
    return plane.kubeconfig(user=user)


def post_event(tenant, route, reason, message, **fields):
    subject = {
        "kind": "WebhookRoute",
        **{key: route["metadata"][key] for key in ("name", "namespace", "uid")},
    }
    event = {
        "metadata": {"name": manifests.unique("event")},
        "involvedObject": subject,
        "source": {"component": "webhook-proxy"},
        "lastTimestamp": stamp(),
        "count": 1,
    }
    tenant.api.post(tenant.path("events"), event | {"reason": reason, "message": message, **fields}).ok()


def test_a_tenant_sees_its_routes_their_health_and_their_decisions(tenant):
    tenant.backend.behaviours["/size"] = lambda call: deny()
    rules = rule(operations="CREATE UPDATE"), rule("deployments deployments/scale", groups="apps")
    tenant.route(
        validating=[webhook("/size", *rules, objectSelector={"matchLabels": {"app": "shop"}})],
        mutating=[webhook("/allow", rule("pods"), failurePolicy="Ignore")],
    )
    tenant.wait_for(condition="BackendHealthy")
    user = authorized(tenant, "view")
    assert tenant.create(manifests.config_map("big", {"app": "shop"})).status == 403
    eventually(lambda: report(user, "-n", tenant.namespace)["decisions"], interval=0.5)

    *lines, decision = words(status(user, "-n", tenant.namespace).out)
    assert lines == [
        "No problems.",
        "",
        f"Route {tenant.namespace}/route",
        "Ready: True, BackendHealthy: True, Accepted: True, ResolvedRefs: True",
        f"Backend: Service {tenant.namespace}/backend:8443",
        "WEBHOOK TYPE ON FAILURE ENFORCEMENT REQUESTS",
        "size.example.com validating Fail Deny CREATE,UPDATE configmaps",
        "CREATE deployments.apps, deployments.apps/scale",
        "only with labels: app in (shop)",
        "allow.example.com mutating Ignore Deny CREATE pods",
        "",
        "Policies in force",
        "none",
        "",
        "Recent decisions",
        "LAST SEEN COUNT REASON ROUTE LATEST",
    ]
    assert (
        '1 Denied route validating webhook "size.example.com" denied CREATE of configmaps "big"' in decision
    )


def test_problems_come_first_and_each_once_with_its_fix(tenant):
    hooks = {"validating": [webhook("/allow")]}
    tenant.backend.stop()
    tenant.route("down", wait=False, **hooks)
    tenant.route("lost", wait=False, backend={"service": {"name": "nothing"}}, **hooks)
    tenant.route("paused", wait=False, suspend=True, **hooks)
    tenant.route("typo", wait=False, validating=[webhook("/allow", rule("configmap"))])
    tenant.wait_for("lost", status="False")
    tenant.wait_for("paused", status="False")
    for name in "down", "typo":
        tenant.wait_for(name)
        tenant.wait_for(name, "BackendHealthy", "False")
    user = authorized(tenant, "view")

    assert problems(report(user, "-n", tenant.namespace)) == [
        ("error", "down", "ConnectionRefused"),
        ("error", "lost", "ServiceNotFound"),
        ("error", "typo", "ConnectionRefused"),
        ("warning", "paused", "Suspended"),
        ("warning", "typo", "UnknownResource"),
    ]
    lines = words(status(user, "-n", tenant.namespace).out)
    both = f"{tenant.namespace}/down, {tenant.namespace}/typo"
    assert lines[:2] == ["Problems", f"error: WebhookRoute {both}: ConnectionRefused"]
    assert lines[2].endswith(f"kubectl -n {tenant.namespace} describe service backend")
    assert lines[4].endswith("create it, or correct spec.backend.service")


def test_a_policy_reaches_the_tenant_through_its_route_and_the_administrator_whole(tenant, cluster):
    selector = {"matchLabels": {"kubernetes.io/metadata.name": tenant.namespace}}
    used, idle = tenant.namespace, f"{tenant.namespace}-idle"
    specs = {
        used: {"namespaceSelector": selector, "priority": 5, "maxTimeoutSeconds": 3},
        idle: {"namespaceSelector": {"matchLabels": {"tier": idle}}, "excludeResources": ["secret"]},
    }
    tenant.route(validating=[webhook("/allow")])
    user = authorized(tenant, "view")
    with ExitStack() as stack:
        for name, spec in specs.items():
            policy = {"apiVersion": "webhookproxy.dev/v1alpha1", "kind": "WebhookRoutePolicy", "spec": spec}
            tenant.api.post(POLICIES, policy | {"metadata": {"name": name}}).ok()
            stack.callback(tenant.api.delete, f"{POLICIES}/{name}")
        for path in f"{POLICIES}/{used}", f"{POLICIES}/{idle}":
            eventually(lambda path=path: tenant.api.get(path).json.get("status"))
        eventually(lambda: tenant.api.get(f"{tenant.routes}/route").json["status"].get("policies"))

        assert f"{used} maxTimeoutSeconds=3" in words(status(user, "-n", tenant.namespace).out)
        lines = words(status(cluster.admin_kubeconfig, "-A").out)
    assert f"{used} 5 kubernetes.io/metadata.name in ({used}) 1 maxTimeoutSeconds=3" in lines
    assert f"{idle} 0 tier in ({idle}) 0 excludeResources=secret" in lines
    assert f"warning: WebhookRoutePolicy {idle}: ExcludesNothing" in lines
    assert f"warning: WebhookRoutePolicy {idle}: SelectsNothing" in lines
    assert any(
        line.startswith(f"{used} route") and line.endswith(f"Deny {used} configmaps") for line in lines
    )


def test_the_administrator_sees_a_working_installation(tenant, cluster):
    tenant.route(validating=[webhook("/allow")])

    def proven():
        found = report(cluster.admin_kubeconfig, "-A")
        assert (found["installation"]["canary"] or {}).get("outcome") == "passed"
        assert {each["kind"] for each in found["problems"]} <= {"WebhookRoute", "Namespace"}  # Other tests'.
        return found

    found = eventually(proven, interval=0.5)
    installation = found["installation"]
    assert found["notRead"] == []
    assert installation["leader"]["identity"] == cluster.api.get(LEASE).json["spec"]["holderIdentity"]
    assert installation["entries"][0]["used"] == len(cluster.api.get(VALIDATING).json["webhooks"])
    served = base64.b64decode(cluster.api.get(SECRET).json["data"]["tls.crt"])
    assert {"name": "serving", "expires": f"{pki.expiry(served):%FT%TZ}"} in installation["certificates"]


def test_what_the_caller_may_not_read_is_named_and_never_called_well(tenant, new_tenant):
    tenant.route(validating=[webhook("/allow")])
    user = authorized(tenant, "view")

    everything = status(user, "-A", "-o=json")
    assert (everything.status, everything.json["routes"], everything.json["problems"]) == (1, None, [])
    assert [" is forbidden: User " in each["cause"] for each in everything.json["notRead"]] == [True] * 11
    assert {"Leader unknown", "Taken CRDs unknown"} < set(words(status(user, "-A").out))

    foreign = status(user, "-n", new_tenant().namespace)
    assert (foreign.status, "No routes" in foreign.out) == (1, False)
    assert words(foreign.out)[:3] == ["The routes could not be read.", "", "Not read"]

    narrow = authorized(tenant, "webhook-proxy-view")  # Routes, and neither Events nor the Namespace.
    lines = words(status(narrow, "-n", tenant.namespace).out)
    assert (lines[0], "Recent decisions" in lines) == ("No problems in what could be read.", False)
    assert f"Route {tenant.namespace}/route" in lines


def test_without_a_flag_the_namespace_is_the_contexts(tenant, cluster):
    kubeconfig = cluster.kubeconfig()
    context = ["config", "set-context", "other", "--cluster=local", "--user=local"]
    cluster.kubectl(*context, f"--namespace={tenant.namespace}", kubeconfig=kubeconfig)
    assert report(kubeconfig)["namespace"] == "default"
    assert status(kubeconfig, "--context=other").out.endswith(f"No routes in namespace {tenant.namespace}.\n")


def test_a_wrong_namespace_login_or_file_gets_one_line(cluster, tmp_path):
    for result, message in [
        (status(cluster.admin_kubeconfig, "-n", "absent"), "there is no namespace absent"),
        (
            status(cluster.kubeconfig(token="expired")),
            "the API server does not accept your login; log in again",
        ),
        (status(tmp_path / "a\x1b"), f"cannot use kubeconfig {tmp_path}/a\\x1b: no such file"),
    ]:
        assert result == (1, "", f"webhook-proxy status: {message}\n")


def test_the_events_of_several_replicas_add_up_for_each_webhook(tenant):
    route = tenant.route(validating=[webhook("/allow")])
    earlier = {"metadata": route["metadata"] | {"uid": "of-a-deleted-route"}}
    post_event(tenant, route, "Denied", 'validating webhook "a" old', count=4, lastTimestamp=stamp(minutes=9))
    post_event(tenant, route, "Denied", 'validating webhook "a" new', count=3, lastTimestamp=stamp(minutes=5))
    post_event(tenant, route, "Denied", 'validating webhook "b"', lastTimestamp=stamp(minutes=7))
    post_event(tenant, route, "FailedOpen", 'validating webhook "a" failed')
    post_event(tenant, route, "Synced", "by another controller", source={"component": "other"})
    post_event(tenant, route, "Undated", "by nobody", lastTimestamp=None)
    post_event(tenant, earlier, "Denied", 'validating webhook "c"')

    found = report(tenant.plane.admin_kubeconfig, "-n", tenant.namespace)
    assert [(each["reason"], each["count"], each["message"]) for each in found["decisions"]] == [
        ("FailedOpen", 1, 'validating webhook "a" failed'),
        ("Denied", 7, 'validating webhook "a" new'),
        ("Denied", 1, 'validating webhook "b"'),
    ]
    assert ("warning", "route", "FailedOpen") in problems(found)


def test_a_tenants_text_reaches_no_terminal_as_a_control_character(tenant):
    route = tenant.route(validating=[webhook("/allow")])
    post_event(tenant, route, "FailedOpen", HOSTILE)
    post_event(tenant, route, HOSTILE * 1000, HOSTILE * 1000)
    arguments = [tenant.plane.admin_kubeconfig, "-n", tenant.namespace]

    for form in "text", "json":
        lines = status(*arguments, "-o", form).out.split("\n")
        assert all(line.isprintable() and len(line) < 4000 for line in lines)
        assert "No problems." not in lines
        assert sum("]0;title" in line for line in lines) >= 3

    command = [COMMAND, "status", "--kubeconfig", *arguments]
    narrow = subprocess.run(command, capture_output=True, env={"PYTHONIOENCODING": "latin-1"}, check=True)
    assert b"\xe9\\u4e16" in narrow.stdout


def test_a_reader_that_has_left_causes_no_traceback(cluster):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        command = [COMMAND, "status", "--kubeconfig", cluster.admin_kubeconfig]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, check=False)
    assert (done.returncode, done.stderr) == (0, b"")
