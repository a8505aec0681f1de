"""The proxy's own safeguards never choose a verdict, whatever the load. Native webhooks are the reference."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

from tests.support.backend import allow, deny
from tests.support.manifests import config_map, pod, policy, rule, webhook
from tests.support.proxy import Proxy
from tests.support.tenant import Tenant
from tests.support.waiting import eventually

POLICIES = "/apis/webhookproxy.dev/v1alpha1/webhookroutepolicies"
# What writes that are allowed and forbidden in turn must get.
RIGHT = [201, 403] * 4


@pytest.fixture(scope="module")
def plane(new_control_plane):
    """A namespace's label `calls` shrinks its budget, so that a few writers can spend it."""
    plane = new_control_plane(audit=True)
    plane.controller_manager("replicaset", flags=["--use-service-account-credentials"])
    plane.install()
    for calls in (1, 16):
        limited = policy(f"calls-{calls}", {"calls": str(calls)}, budgets={"maxCalls": calls})
        eventually(lambda limited=limited: plane.api.post(POLICIES, limited).ok())
    with Proxy.on_cluster(plane):
        yield plane


def judge(call):
    """Takes as many seconds as the object's label says."""
    labels = call.object["metadata"]["labels"]
    call.backend.released.wait(float(labels["seconds"]))
    return deny() if labels["forbidden"] == "True" else allow()


def write(tenant, seconds=0, forbidden=False, query="", name=None):
    labels = {"seconds": str(seconds), "forbidden": str(forbidden)}
    return tenant.create(config_map(name, labels), query).status


def at_once(work, *arguments):
    with ThreadPoolExecutor(len(arguments[0])) as pool:
        return list(pool.map(work, *arguments))


def verdicts(tenant, seconds=0):
    return at_once(lambda status: write(tenant, seconds, forbidden=status == 403), RIGHT)


def copies(count, hook):
    return [hook | {"name": f"{number:03}.{hook['name']}"} for number in range(count)]


@contextmanager
def routed(plane, calls=None, **lists):
    with Tenant(plane) as tenant:
        tenant.backend.behaviours["/judge"] = judge
        if calls:
            tenant.label({"calls": str(calls)})
        tenant.route(**lists)
        if calls:
            eventually(lambda: tenant.wait_for()["status"].get("policies"))
        yield tenant


@contextmanager
def both_ways(plane, type_, hooks, calls=None):
    """A tenant that has the webhooks natively, and one that has them in routes."""
    with Tenant(plane) as native, routed(plane, calls, **{type_: hooks[:64]}) as tenant:
        for start in range(64, len(hooks), 64):
            tenant.route(f"route-{start:03}", **{type_: hooks[start : start + 64]})
        native.backend.behaviours["/judge"] = judge
        with native.natively(type_, hooks):
            yield native, tenant


@contextmanager
def repeating(work, writers):
    """Each writer does `work` again and again, for at most a minute."""
    stop, deadline = threading.Event(), time.monotonic() + 60

    def repeat():
        while not stop.is_set() and time.monotonic() < deadline:
            work()

    with ThreadPoolExecutor(writers) as pool:
        running = [pool.submit(repeat) for _ in range(writers)]
        try:
            yield
        finally:
            stop.set()
    for each in running:
        each.result()


def time_out_thrice(tenant):
    at_once(lambda _: write(tenant, seconds=60), range(3))


@pytest.fixture(scope="module", autouse=True)
def timed_out_long_ago(plane):
    """A tenant whose quick backend timed out, and when. The other tests run while that grows old."""
    with routed(plane, validating=[webhook("/judge", timeoutSeconds=4, failurePolicy="Ignore")]) as tenant:
        assert verdicts(tenant) == RIGHT
        time_out_thrice(tenant)
        yield tenant, time.monotonic()


@pytest.mark.parametrize("failure_policy", ["Fail", "Ignore"])
def test_a_flood_of_dry_runs_changes_no_verdict(plane, failure_policy):
    def under_a_flood(tenant):
        with repeating(lambda: write(tenant, seconds=0.5, query="?dryRun=All"), writers=8):
            eventually(lambda: len(tenant.backend.calls_to("/judge")) >= 16)
            return verdicts(tenant)

    hooks = copies(4, webhook("/judge", failurePolicy=failure_policy, timeoutSeconds=30))
    with both_ways(plane, "validating", hooks, calls=16) as sides:
        assert at_once(under_a_flood, sides) == [RIGHT, RIGHT]


def test_a_client_that_retries_a_slow_object_cuts_off_no_ordinary_call(plane):
    def beside_that_client(tenant):
        assert verdicts(tenant, seconds=0.4) == RIGHT
        time_out_thrice(tenant)
        with repeating(lambda: write(tenant, seconds=60), writers=1):
            eventually(lambda: len(tenant.backend.calls_to("/judge")) > len(RIGHT) + 3)
            return verdicts(tenant, seconds=0.4)

    hooks = [webhook("/judge", timeoutSeconds=3, failurePolicy="Ignore")]
    with both_ways(plane, "validating", hooks) as sides:
        assert at_once(beside_that_client, sides) == [RIGHT, RIGHT]


@pytest.mark.parametrize("failure_policy", ["Fail", "Ignore"])
def test_hung_webhooks_on_trial_change_no_verdict(plane, failure_policy):
    on_trial = copies(16, webhook("/hang", enforcement="Audit", timeoutSeconds=1))
    hooks = [*on_trial, webhook("/judge", failurePolicy=failure_policy)]
    with routed(plane, calls=16, validating=hooks) as tenant:
        assert verdicts(tenant) == RIGHT
        assert tenant.backend.calls_to("/hang")


def test_many_mutators_that_do_not_match_refuse_no_write(plane):
    def outcomes(tenant):
        def client(_):
            return [tenant.create() for _ in range(12)]

        answers = [answer for answers in at_once(client, range(8)) for answer in answers]
        return {(each.status, "mutated" in each.json["metadata"].get("labels", ())) for each in answers}

    unmatched = copies(255, webhook("/deny", objectSelector={"matchLabels": {"wanted": "yes"}}))
    matched = webhook(
        "/label", objectSelector={"matchExpressions": [{"key": "a", "operator": "DoesNotExist"}]}
    )
    with both_ways(plane, "mutating", [*unmatched, matched]) as sides:
        assert [outcomes(side) for side in sides] == [{(201, True)}] * 2


@pytest.mark.parametrize("type_", ["validating", "mutating"])
def test_a_writers_own_deadline_skips_no_webhook(plane, type_):
    def stored(tenant):
        def hurried(timeout, seconds):
            with suppress(ConnectionError):  # At that deadline, the API server may just hang up.
                write(tenant, seconds, forbidden=True, query=f"?timeout={timeout}")

        at_once(hurried, ["1s", "1s", "1500ms", "2s"], [0.85, 5, 1.3, 1.7])
        assert write(tenant, name="allowed") == 201
        return [each["metadata"]["name"] for each in tenant.api.get(tenant.path("configmaps")).ok()["items"]]

    with both_ways(plane, type_, [webhook("/judge", failurePolicy="Ignore")]) as sides:
        assert at_once(stored, sides) == [["allowed"]] * 2


def test_kubectl_and_the_replica_set_controller_get_through_a_spent_budget_by_themselves(plane):
    def told_to_retry():
        events = [e for e in plane.audit_events() if e["objectRef"].get("namespace") == tenant.namespace]
        return {e["userAgent"].partition("/")[0] for e in events if e["responseStatus"]["code"] == 429}

    def pods():
        return tenant.api.get(tenant.path("pods")).ok()["items"]

    labels = {"app": "shop"}
    template = {"metadata": {"labels": labels}, "spec": pod()["spec"]}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    lists = {
        "mutating": [webhook("/hang", timeoutSeconds=30)],
        "validating": [webhook("/allow", rule("pods"), timeoutSeconds=2)],
    }
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(2))
        tenant = stack.enter_context(routed(plane, calls=1, **lists))
        pool.submit(tenant.create)
        eventually(lambda: tenant.backend.calls_to("/hang"))
        kubectl = pool.submit(plane.kubectl, "run", "web", "--image=example.com/web", "-n", tenant.namespace)
        tenant.create(
            {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "shop"}, "spec": spec}
        ).ok()
        eventually(lambda: told_to_retry() == {"kubectl", "kube-controller-manager"}, timeout=25)
        assert pods() == []

        tenant.backend.released.set()
        assert kubectl.result().stdout == "pod/web created\n"
        eventually(lambda: len(pods()) == 3)


def test_timeouts_are_no_longer_held_against_a_backend_after_twenty_seconds(timed_out_long_ago):
    tenant, when = timed_out_long_ago
    time.sleep(max(0, when + 20 - time.monotonic()))  # Any call that is answered meanwhile would clear them.
    assert verdicts(tenant, seconds=1.5) == RIGHT
