"""The proxy knows when it does not know."""

import shutil
import signal
from contextlib import ExitStack

import pytest

from tests.support.client import Client
from tests.support.installation import GUARD, LEASE, MUTATING, VALIDATING, entries_for, wait_for_reason
from tests.support.link import Link
from tests.support.manifests import config_map, pod, rule, webhook
from tests.support.process import Process
from tests.support.proxy import Proxy
from tests.support.tenant import Tenant
from tests.support.waiting import eventually

PODS = [webhook("/deny", rule("pods"))]


@pytest.fixture
def stack(plane):
    with ExitStack() as stack:
        yield stack
    if plane.api_server.running:
        plane.api.delete(LEASE)  # So that the next test need not wait for a killed leader.


@pytest.fixture
def start(plane, stack):
    return lambda *flags, **options: stack.enter_context(Proxy.on_cluster(plane, *flags, **options))


def test_a_new_or_edited_route_is_not_ready_while_a_replica_that_has_missed_it_admits(plane, stack, start):
    # The API server reaches only the replica that is cut off. The other one leads.
    link = stack.enter_context(Link([(plane.host, plane.port)]))
    start("--port=0")
    start(kubeconfig=plane.kubeconfig(token=plane.token(), server=f"https://{link.host}:{link.port}"))
    new, edited = tenants = [stack.enter_context(Tenant(plane)) for _ in range(2)]
    edited.route(validating=[webhook("/allow")])
    plane.api.delete(GUARD).ok()  # It needs the API server.
    stack.callback(plane.install)

    link.cut_off()
    for tenant in tenants:
        tenant.route(validating=[webhook("/deny")], wait=False)
    for tenant in tenants:
        wait_for_reason(tenant, "Ready", "ReplicaBehind")
    assert (new.create().status, edited.create().status) == (201, 201)  # So Ready would have been wrong.

    link.mend()
    for tenant in tenants:
        tenant.wait_for()
        assert tenant.create().status == 403


def test_a_replica_that_is_cut_off_admits_nothing_until_it_has_caught_up(plane, stack, start):
    # The API server reaches only the replica that is cut off. The other one leads.
    link = stack.enter_context(Link([(plane.host, plane.port)]))
    start("--port=0")
    kubeconfig = plane.kubeconfig(token=plane.token(), server=f"https://{link.host}:{link.port}")
    replica = start("--watch-timeout=2", kubeconfig=kubeconfig)
    known, new, lenient = (stack.enter_context(Tenant(plane)) for _ in range(3))
    known.route(validating=[webhook("/deny")])
    lenient.route(validating=[webhook("/allow", failurePolicy="Ignore", timeoutSeconds=1)])
    plane.api.delete(GUARD).ok()  # It needs the API server.

    link.cut_off()
    new.route(validating=[webhook("/deny", timeoutSeconds=1)])
    eventually(lambda: not replica.ready)
    assert "waiting for the API server" in replica.health.get("/readyz").text
    assert [each.create().status for each in (known, new, lenient)] == [403, 500, 201]
    assert not new.backend.calls

    link.mend(forget=True)
    eventually(lambda: replica.ready)
    assert new.create().status == 403
    plane.install()


def test_the_first_write_after_a_long_outage_of_the_api_server_succeeds(plane, stack, start):
    replica, tenant = start("--watch-timeout=2"), stack.enter_context(Tenant(plane))
    tenant.route(validating=[webhook("/allow", timeoutSeconds=30)])
    plane.stop_api_server()
    eventually(lambda: not replica.ready)
    plane.start_api_server()
    assert tenant.create().status == 201
    assert replica.ready and tenant.backend.calls


def test_after_a_reinstall_a_ready_replica_means_that_stored_routes_are_enforced(plane, stack, start):
    old, tenant = start("--lease-duration=600"), stack.enter_context(Tenant(plane))
    tenant.route(validating=[webhook("/deny")])
    old.kill()
    for path in (GUARD, VALIDATING, MUTATING):
        plane.api.delete(path).ok()
    plane.install()
    new = start(wait=False)
    health = stack.enter_context(
        Client(new.host, new.wait_until(lambda: new.logs("starting"))[0]["metrics_port"])
    )
    eventually(lambda: health.get("/readyz").text == "waiting for the leader to register the stored routes\n")
    assert not entries_for(tenant)
    plane.api.delete(LEASE).ok()
    new.wait_ready()
    assert tenant.create().status == 403


def test_after_etcd_is_restored_the_routes_are_those_of_the_new_history(plane, stack, start):
    """Last, because it ends the module's control plane."""
    start("--watch-timeout=5")
    restored, new = (stack.enter_context(Tenant(plane)) for _ in range(2))
    restored.route(validating=[webhook("/deny")])
    data, backup = plane.directory / "etcd", plane.new_path("backup")
    plane.etcd.signal(signal.SIGSTOP)
    shutil.copytree(data, backup)
    plane.etcd.signal(signal.SIGCONT)
    for _ in range(300):  # The lost history is longer than the new one gets.
        new.create(config_map()).ok()
    restored.api.delete(f"{restored.routes}/route").ok()
    eventually(lambda: not entries_for(restored))

    plane.stop_api_server()
    plane.etcd.kill()
    shutil.rmtree(data)
    backup.rename(data)
    with Process(plane.etcd.command, plane.new_path("etcd.log")):
        plane.start_api_server()
        new.route(validating=PODS)
        assert (restored.create().status, new.create(pod()).status) == (403, 403)
        stack.close()
    plane.stop_api_server()
