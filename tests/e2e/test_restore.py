"""Restoring a cluster, restoring or copying a namespace, and a leader whose clock is wrong for a while."""

import sys
from datetime import UTC, datetime

import pytest

from proxy.certs import pki
from tests.support.backup import BY_VELERO, back_up, restore
from tests.support.definitions import CRDS
from tests.support.installation import LEASE, SECRET, wait_for_reason
from tests.support.issued import ISSUED, identity_in, restart_with, secret_of
from tests.support.manifests import BACKEND_PORT, rule, service, webhook
from tests.support.proxy import Proxy
from tests.support.releases.deployment import Deployment, manifests_of
from tests.support.releases.estate import ISSUED_SECRET, POLICY, RELEASED_BEFORE, TAKEN, VALUES, Estate
from tests.support.releases.stream import Stream
from tests.support.releases.table import CURRENT, RELEASES
from tests.support.tenant import Tenant
from tests.support.tools import ROOT
from tests.support.traffic import Traffic
from tests.support.waiting import eventually


def test_a_whole_cluster_comes_back_before_the_proxy_does_and_admits_nothing_forbidden(new_control_plane):
    plane = new_control_plane()
    additions = {"labels": {"copy": "false"}, "annotations": {"example.com/to": "^a, $(b) c$"}}
    values = {"replicas": 1, "extraArgs": ["--lease-duration=6"], "backendCertificates": additions}
    manifests = manifests_of(CURRENT, VALUES | values)
    with Deployment(plane, manifests) as deployment, Estate(plane, RELEASES[-1]) as estate:
        deployment.roll_to(CURRENT)
        estate.populate(CURRENT)
        before, backup = estate.stored(), back_up(plane.api)
        names = [each["metadata"]["name"] for _, each in backup]
        assert not [name for name in names if name.startswith("webhook-proxy-replica-")]

        deployment.replicas.pop().kill()
        plane.lose_every_object()
        assert restore(plane.api, backup) == []

        eventually(lambda: estate.inline.create().status == 500)  # The entries came back too.
        with Stream(estate) as stream:
            deployment.roll_to(CURRENT)
            estate.wait_for_the_leader()
            for write in estate.permitted_writes().values():
                eventually(lambda write=write: [write()])
            stream.keeps_flowing()
            stream.phase = "restored"
            stream.keeps_flowing()
        assert stream.admitted_forbidden == []
        failures = [*stream.failed_permitted, *stream.refused_for_another_cause]
        assert [each for each in failures if each[0] == "restored"] == []

        for tenant in estate.tenants:
            tenant.wait_for()
        wait_for_reason(estate.shop, "Ready", "ConversionReleased", RELEASED_BEFORE)
        after = estate.stored()
    routes = [path for path in before if "/webhookroutes/" in path]
    for path in (*routes, POLICY, f"{CRDS}/{TAKEN}", f"{CRDS}/{RELEASED_BEFORE}"):
        assert after[path]["spec"] == before[path]["spec"]
    for path in (SECRET, ISSUED_SECRET):
        assert after[path]["data"] == before[path]["data"]
    assert all(
        given.items() <= after[ISSUED_SECRET]["metadata"][at].items() for at, given in additions.items()
    )


def test_while_the_proxy_is_down_only_a_writer_with_every_right_can_store_a_route(plane):
    with Tenant(plane) as tenant:
        binding = ("--clusterrole=cluster-admin", "--user=owner", "--namespace", tenant.namespace)
        plane.kubectl("create", "rolebinding", "owner", *binding)
        plane.kubectl("create", "clusterrolebinding", "tool", "--clusterrole=cluster-admin", "--user=tool")
        owner, tool = plane.client(user="owner"), plane.client(user="tool")
        route = tenant.manifest(validating=[webhook("/deny")])
        route["metadata"] = {"generateName": "route-", "labels": BY_VELERO}
        eventually(lambda: tool.post(tenant.routes, route).status == 201)
        assert 'failed calling webhook "guard.webhookproxy.dev"' in owner.post(tenant.routes, route).message


def test_velero_restores_a_route_that_the_guard_would_refuse_today(tenant):
    route = tenant.manifest(validating=[webhook("/deny"), webhook("/old", rule("nodes"))])
    assert "never routed" in restore(tenant.api, [("webhookroutes", route)])[0]
    assert restore(tenant.api, [("webhookroutes", route)], labels=BY_VELERO) == []
    tenant.wait_for()
    assert tenant.create().status == 403
    changed = tenant.api.patch(f"{tenant.routes}/route", {"spec": {"reportMessages": True}})
    assert "never routed" in changed.message


def test_a_namespace_that_is_copied_gets_a_certificate_of_its_own(new_tenant):
    original, copy = new_tenant(), new_tenant()
    original.route("policy", backend=ISSUED)
    restart_with(original.backend, copied := secret_of(original))
    with Traffic(original, backend=ISSUED) as traffic:
        backup = back_up(original.api, original.namespace)
        assert restore(copy.api, backup, copy.namespace, BY_VELERO) == []
        copy.wait_for("policy")
        own = secret_of(copy, other_than=copied)
        assert identity_in(copied).ca not in identity_in(own).ca

        restart_with(copy.backend, copied)
        assert "is not trusted" in copy.create().message
        restart_with(copy.backend, own)
        with Traffic(copy, backend=ISSUED) as in_the_copy:
            in_the_copy.keeps_flowing()
    for each in (traffic, in_the_copy):
        assert (each.failed_permitted, each.admitted_forbidden) == ([], [])
    assert secret_of(original) == copied


@pytest.mark.parametrize("ahead", ["400", "-400"])
def test_a_clock_that_is_400_days_wrong_for_a_while_leaves_every_certificate_trusted(plane, tmp_path, ahead):
    plane.api.delete(LEASE)  # Or it would wait for an earlier test's leader.
    days = tmp_path / "days"
    days.write_text("0")
    program = (sys.executable, ROOT / "tests" / "fixtures" / "wrong_clock.py", days)
    with Proxy.on_cluster(plane, program=program), Tenant(plane) as tenant:
        tenant.route("policy", backend=ISSUED)
        restart_with(tenant.backend, served := secret_of(tenant))
        own = plane.api.get(SECRET).ok()
        with Traffic(tenant, backend=ISSUED) as traffic:
            days.write_text(ahead)
            # Each of these has the leader look at one Secret now, and not when its timer ends.
            plane.api.patch(SECRET, {"metadata": {"labels": {"seen": f"days{ahead}"}}}).ok()
            tenant.api.post(tenant.path("services"), service(tenant.namespace, "second")).ok()
            second = ISSUED | {"service": {"name": "second", "port": BACKEND_PORT}}
            tenant.route("second", backend=second, wait=False)
            restart_with(tenant.backend, secret_of(tenant, other_than=served))
            traffic.keeps_flowing()
            eventually(lambda: plane.api.get(SECRET).ok()["data"] != own["data"])
            days.write_text("0")
            restart_with(tenant.backend, served)
            traffic.keeps_flowing()
        assert traffic.admitted_forbidden == []

        start, end = pki.validity(identity_in(plane.api.get(SECRET).ok()).pair.certificate)
        assert start < datetime.now(UTC) < end
        restart_with(tenant.backend, secret_of(tenant))
        eventually(lambda: tenant.create().status == 201)
