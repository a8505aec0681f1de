"""Bad days, each under a steady stream of permitted and forbidden writes."""

import signal
import socket
from contextlib import ExitStack

import pytest

from tests.support.client import Client
from tests.support.installation import GUARD, LEASE, VALIDATING, entries_for, leader_of, wait_for_reason
from tests.support.manifests import pod, rule, webhook
from tests.support.proxy import Proxy
from tests.support.relay import Relay
from tests.support.tenant import Tenant
from tests.support.traffic import Traffic
from tests.support.waiting import eventually


@pytest.fixture
def stack(plane):
    with ExitStack() as stack:
        yield stack
    plane.api.delete(LEASE)  # So that the next test need not wait for a killed leader.


@pytest.fixture
def start(plane, stack):
    return lambda *flags, **options: stack.enter_context(Proxy.on_cluster(plane, *flags, **options))


@pytest.fixture
def new_tenant(plane, stack):
    return lambda: stack.enter_context(Tenant(plane))


def assert_route_changes_are_followed(tenant):
    tenant.route("later", validating=[webhook("/deny", rule("pods"))])
    assert tenant.create(pod()).status == 403


def test_a_rolling_restart_fails_no_write(start, new_tenant):
    # A Lease that outlasts the test, so that only a release can hand it on.
    flags = ("--shutdown-delay=1", "--lease-duration=600")
    old = [start(*flags), start(*flags)]
    with Traffic(new_tenant()) as traffic:
        new = []
        for replica in old:
            new.append(start(*flags))
            assert replica.terminate() == 0
            traffic.keeps_flowing()
        leader_of(new)
        assert_route_changes_are_followed(new_tenant())
    assert (traffic.admitted_forbidden, traffic.failed_permitted) == ([], [])


def test_another_replica_takes_over_from_a_killed_leader_and_rewrites_nothing(start, new_tenant):
    replicas = [start("--lease-duration=4"), start("--lease-duration=4")]
    tenant = new_tenant()
    with Traffic(tenant) as traffic:
        before = [tenant.api.get(path).ok() for path in (f"{tenant.routes}/policy", GUARD)]
        leader_of(replicas).kill()
        traffic.keeps_flowing()
        assert_route_changes_are_followed(new_tenant())
        assert [tenant.api.get(path).ok() for path in (f"{tenant.routes}/policy", GUARD)] == before
    assert traffic.admitted_forbidden == []


def test_a_leader_that_was_paused_steps_down(start, new_tenant):
    first, second = start("--lease-duration=4"), start("--lease-duration=4")
    paused = leader_of([first, second])
    other = second if paused is first else first
    paused.signal(signal.SIGSTOP)
    leader_of([other])
    paused.signal(signal.SIGCONT)
    assert leader_of([first, second]) is other
    assert_route_changes_are_followed(new_tenant())


def test_a_replica_outlives_an_api_server_restart(plane, start, new_tenant):
    replica, tenant = start(), new_tenant()
    with Traffic(tenant) as traffic:
        plane.stop_api_server()
        eventually(lambda: replica.logs("retrying"))
        assert replica.ready
        plane.start_api_server()
        traffic.keeps_flowing()
        assert_route_changes_are_followed(new_tenant())
    assert traffic.admitted_forbidden == []


def test_a_broken_watch_is_followed_by_a_fresh_list(plane, stack, start, new_tenant):
    relay = stack.enter_context(Relay(plane))
    start(kubeconfig=plane.kubeconfig(token=plane.token(), server=relay.url))
    leaving = new_tenant()
    leaving.route(validating=[webhook("/deny")])
    with Traffic(new_tenant()) as traffic:
        relay.refusing = True
        relay.cut()
        leaving.api.delete(f"{leaving.routes}/route").ok()
        plane.restart_api_server()  # Its watch cache starts anew, so the deletion can no longer be watched.
        eventually(lambda: plane.api.get(leaving.routes).status == 200)
        relay.refusing = False
        eventually(lambda: not entries_for(leaving))
        traffic.keeps_flowing()
        assert_route_changes_are_followed(new_tenant())
    assert traffic.admitted_forbidden == []


def test_a_silent_watch_is_replaced(plane, stack, start, new_tenant):
    relay = stack.enter_context(Relay(plane))
    replica = start("--watch-timeout=3", kubeconfig=plane.kubeconfig(token=plane.token(), server=relay.url))
    later = new_tenant()
    later.route("later", validating=[webhook("/allow", rule("services"))])
    with Traffic(new_tenant()) as traffic:
        relay.silence()
        later.api.delete(later.path("services/backend")).ok()
        wait_for_reason(later, "Ready", "ServiceNotFound", "later")
        assert any("did not answer" in each["cause"] for each in replica.logs("retrying"))
        assert_route_changes_are_followed(new_tenant())
    assert (traffic.admitted_forbidden, traffic.failed_permitted) == ([], [])


def test_a_rotated_token_is_picked_up(plane, start, new_tenant):
    file, old = plane.new_path("token"), plane.token()
    file.write_text(old)
    start("--watch-timeout=3", kubeconfig=plane.kubeconfig(token_file=file))
    with Traffic(new_tenant()) as traffic:
        accounts = "/api/v1/namespaces/webhook-proxy/serviceaccounts"
        plane.api.delete(f"{accounts}/webhook-proxy").ok()
        plane.install()
        file.write_text(plane.token())
        revoked = plane.client(token=old)
        eventually(lambda: revoked.get("/api").status == 401)
        assert_route_changes_are_followed(new_tenant())
    assert (traffic.admitted_forbidden, traffic.failed_permitted) == ([], [])


def test_with_every_replica_down_only_what_asked_to_fail_closed_does(start, new_tenant):
    replica = start()
    unrouted, strict, lenient, trial, wildcard = (new_tenant() for _ in range(5))
    strict.route(validating=[webhook("/allow")], wait=False)
    lenient.route(mutating=[webhook("/deny", failurePolicy="Ignore")], wait=False)
    trial.route(validating=[webhook("/deny", enforcement="Warn")], wait=False)
    everything = [webhook("/allow", rule("*/*", "*", "*", "*"))]
    role = ("--clusterrole=cluster-admin", "--user=owner", "--namespace", wildcard.namespace)
    wildcard.plane.kubectl("create", "rolebinding", "owner", *role)
    wildcard.route(validating=everything, mutating=everything)
    replica.kill()

    assert (strict.create().status, wildcard.create().status) == (500, 500)
    assert [each.create().status for each in (unrouted, lenient, trial)] == [201] * 3
    assert strict.create(pod()).status == 201
    route = f"{wildcard.routes}/route"
    assert wildcard.api.patch(route, {"metadata": {"labels": {"a": "b"}}}).status == 200
    assert wildcard.plane.client(user="owner").patch(route, {"spec": {"mutating": []}}).status == 500
    assert wildcard.api.delete(route).status == 200


def test_a_replica_takes_no_review_before_it_knows_the_routes(plane, stack, start):
    relay = stack.enter_context(Relay(plane))
    relay.refusing = True
    replica = start(kubeconfig=plane.kubeconfig(token=plane.token(), server=relay.url), wait=False)
    ports = replica.wait_until(lambda: replica.logs("starting"))[0]
    health = stack.enter_context(Client(replica.host, ports["metrics_port"]))
    assert health.get("/healthz").status == 200
    assert (health.get("/readyz").status, health.get("/readyz").text) == (503, "waiting for API discovery\n")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((replica.host, ports["port"]))
    relay.refusing = False
    replica.wait_ready()


def test_routes_are_not_ready_while_their_configuration_is_missing(plane, start, new_tenant):
    replica, tenant = start(), new_tenant()
    tenant.route(validating=[webhook("/deny")])
    plane.api.delete(VALIDATING).ok()
    assert "does not exist" in wait_for_reason(tenant, "Ready", "NotRegistered")["Ready"]["message"]
    assert replica.metric("registration_lag_seconds") > 0
    other = new_tenant()
    other.route(mutating=[webhook("/deny")], wait=False)
    eventually(lambda: other.create().status == 403)
    assert plane.api.get(VALIDATING).status == 404
    plane.install()
    tenant.wait_for()
    assert tenant.create().status == 403
    assert replica.metric("registration_lag_seconds") == 0


def test_the_administrators_exclusions_hold_even_for_stored_routes(start, new_tenant):
    first, excluded, partly = start(), new_tenant(), new_tenant()
    for tenant in (excluded, partly):
        tenant.route(validating=[webhook("/deny", rule("configmaps pods"))])
    first.terminate()
    second = start("--exclude-namespace", excluded.namespace, "--exclude-resource", "pods")
    wait_for_reason(excluded, "Ready", "NamespaceExcluded")
    wait_for_reason(partly, "ResolvedRefs", "ExcludedResource")
    assert partly.create().status == 403
    second.kill()
    assert (excluded.create().status, partly.create(pod()).status) == (201, 201)


def test_a_bad_route_that_got_past_the_guard_is_not_accepted_and_fails_closed(plane, start, new_tenant):
    bad_ca, bad_expression = new_tenant(), new_tenant()
    plane.api.delete(GUARD).ok()
    bad_ca.route(validating=[webhook("/allow")], backend={"caBundle": "eA=="}, wait=False)
    conditions = [{"name": "c", "expression": "object.("}]
    bad_expression.route(validating=[webhook("/allow", matchConditions=conditions)], wait=False)
    plane.install()
    start()
    for tenant, field, status in ((bad_ca, "caBundle", 500), (bad_expression, "matchConditions[0]", 403)):
        found = wait_for_reason(tenant, "Accepted", "InvalidSpec")
        assert field in found["Accepted"]["message"]
        assert found["Ready"]["status"] == "False"
        eventually(lambda tenant=tenant, status=status: tenant.create().status == status)
