"""The proxy's serving certificate changes with no failed request."""

import base64
import socket
import ssl
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from proxy.certs import pki
from proxy.certs.self_issued import CA_LIFETIME, LEAF_LIFETIME, RENEW_AT
from proxy.certs.tls import client_context
from tests.support.certificates import identity
from tests.support.installation import GUARD, LEASE, SECRET, SECRETS, VALIDATING
from tests.support.manifests import webhook
from tests.support.proxy import Proxy
from tests.support.tenant import Tenant
from tests.support.traffic import Traffic
from tests.support.waiting import eventually

HOST = "webhook-proxy.webhook-proxy.svc"
YEAR = timedelta(days=365)
JSON_PATCH = "application/json-patch+json"


@pytest.fixture
def stack(plane):
    with ExitStack() as stack:
        yield stack
    for path in (LEASE, SECRET):
        plane.api.delete(path)


@pytest.fixture
def start(plane, stack):
    return lambda *flags, **options: stack.enter_context(Proxy.on_cluster(plane, *flags, **options))


@pytest.fixture
def tenant(plane, stack):
    return stack.enter_context(Tenant(plane))


def stored(plane, key):
    return base64.b64decode(plane.api.get(SECRET).ok()["data"][key])


def store(plane, ca, leaf):
    """Spelled out, because these keys are a stored format."""
    files = {"ca.crt": ca.certificate, "ca.key": ca.key, "tls.crt": leaf.certificate, "tls.key": leaf.key}
    data = {name: base64.b64encode(content).decode() for name, content in files.items()}
    secret = {"metadata": {"name": "webhook-proxy-tls"}, "type": "kubernetes.io/tls", "data": data}
    exists = plane.api.get(SECRET).status == 200
    (plane.api.put(SECRET, secret) if exists else plane.api.post(SECRETS, secret)).ok()


def trusted(plane, configuration):
    return base64.b64decode(plane.api.get(configuration).ok()["webhooks"][0]["clientConfig"]["caBundle"])


def served(replica, ca):
    plain = socket.create_connection((replica.host, replica.port))
    with client_context(ca).wrap_socket(plain, server_hostname=HOST) as secure:
        return ssl.DER_cert_to_PEM_cert(secure.getpeercert(binary_form=True)).encode()


def wait_until_serving(replicas, certificate):
    expiry = pki.expiry(certificate).timestamp()
    eventually(
        lambda: all(each.metric("certificate_expiry_timestamp_seconds") == expiry for each in replicas)
    )


def reconnect(plane):
    """A changed configuration makes the API server handshake anew, so it meets the current certificate."""
    plane.api.patch(VALIDATING, {"metadata": {"labels": {"at": str(datetime.now(UTC).microsecond)}}}).ok()


def test_replicas_that_start_together_agree_on_one_ca(plane, start):
    replicas = [start(wait=False) for _ in range(3)]
    for replica in replicas:
        replica.wait_ready()
    assert sum(len(each.logs("writing the certificate Secret")) for each in replicas) == 1
    assert stored(plane, "ca.crt") in trusted(plane, GUARD)
    assert {served(replicas[0], stored(plane, "ca.crt")) for _ in range(12)} == {stored(plane, "tls.crt")}


def test_a_stored_certificate_is_used_as_it_is(plane, start):
    now = datetime.now(UTC)
    ca = pki.issue_ca("earlier", now, YEAR)
    leaf = pki.issue_leaf(ca, [HOST], now, YEAR)
    store(plane, ca, leaf)
    assert served(start(), ca.certificate) == leaf.certificate == stored(plane, "tls.crt")


@pytest.mark.parametrize("renewed", ["leaf", "ca"])
def test_a_renewal_fails_no_write(plane, start, tenant, renewed):
    """The certificates are dated so that one comes due a few seconds after the writes have begun."""
    replicas = [start(), start()]
    with Traffic(tenant) as traffic:
        now = datetime.now(UTC)
        lifetime = {"leaf": LEAF_LIFETIME, "ca": CA_LIFETIME}[renewed]
        soon_due = (now - lifetime * RENEW_AT + timedelta(seconds=12), lifetime)
        ca = pki.issue_ca("ageing", *(soon_due if renewed == "ca" else (now, 9 * YEAR)))
        leaf = pki.issue_leaf(ca, [HOST], *(soon_due if renewed == "leaf" else (now, LEAF_LIFETIME / 2)))
        store(plane, ca, leaf)
        eventually(lambda: stored(plane, "tls.crt") != leaf.certificate)
        assert (stored(plane, "ca.crt") != ca.certificate) == (renewed == "ca")
        wait_until_serving(replicas, stored(plane, "tls.crt"))
        assert served(replicas[0], stored(plane, "ca.crt")) == stored(plane, "tls.crt")
        assert ca.certificate in trusted(plane, VALIDATING)
        reconnect(plane)
        traffic.keeps_flowing()
    assert (traffic.admitted_forbidden, traffic.failed_permitted) == ([], [])


@pytest.mark.parametrize("key", [None, "tls.key", "ca.crt", "ca.key"])
def test_a_deleted_or_damaged_secret_is_written_anew(plane, start, tenant, key):
    replica = start()
    with Traffic(tenant) as traffic:
        before = stored(plane, "tls.crt")
        (plane.api.patch(SECRET, {"data": {key: "eA=="}}) if key else plane.api.delete(SECRET)).ok()
        eventually(lambda: stored(plane, "tls.crt") != before)
        eventually(lambda: served(replica, stored(plane, "ca.crt")) == stored(plane, "tls.crt"))
        reconnect(plane)
        traffic.keeps_flowing()
    assert (traffic.admitted_forbidden, traffic.failed_permitted) == ([], [])


def test_a_rollout_to_files_and_their_new_ca_fail_no_write(plane, start, tenant, tmp_path):
    self_issued = start("--shutdown-delay=1")
    with Traffic(tenant) as traffic:
        first, second = identity(HOST), identity(HOST)
        certificate, key, ca = first.write(tmp_path)
        replica = start("--tls-cert", certificate, "--tls-key", key, "--tls-ca", ca)
        assert self_issued.terminate() == 0

        certificate.write_bytes(second.pair.certificate)
        key.write_bytes(second.pair.key)
        eventually(lambda: replica.logs("keeping the last good certificates"))
        assert served(replica, first.ca) == first.pair.certificate
        ca.write_bytes(second.ca)
        eventually(lambda: served(replica, second.ca) == second.pair.certificate)
        reconnect(plane)
        traffic.keeps_flowing()
    assert (traffic.admitted_forbidden, traffic.failed_permitted) == ([], [])


def test_a_ca_is_retired_only_once_no_replica_serves_under_it(plane, start, tenant, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from proxy.certs import rotation\nrotation.RETIRE_SECONDS = 1"
    )
    replica = start(environment={"PYTHONPATH": str(tmp_path)})
    tenant.route(mutating=[webhook("/allow")])
    old, stranger = stored(plane, "ca.crt"), identity(HOST).ca
    role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/webhook-proxy"
    rules = plane.api.get(role).ok()["rules"]
    for each in rules:
        if each["resources"] == ["mutatingwebhookconfigurations"]:
            each["verbs"].remove("patch")
    plane.api.patch(role, {"rules": rules}).ok()
    plane.api.delete(SECRET).ok()
    eventually(lambda: stored(plane, "ca.crt") in trusted(plane, GUARD))

    bundle = base64.b64encode(trusted(plane, GUARD) + stranger).decode()
    plane.api.patch(
        GUARD, [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": bundle}], JSON_PATCH
    ).ok()
    eventually(lambda: stranger not in trusted(plane, GUARD))  # So the time to retire a CA has passed.
    assert old in trusted(plane, GUARD)
    assert served(replica, old)
    plane.install()
    eventually(lambda: trusted(plane, GUARD) == stored(plane, "ca.crt"))
    assert tenant.create().status == 201


def test_a_certificate_for_another_name_is_one_clear_line(start, tmp_path):
    certificate, key, _ = identity("elsewhere.svc").write(tmp_path)
    replica = start("--tls-cert", certificate, "--tls-key", key, wait=False)
    assert replica.wait() == 1
    (line,) = replica.output.splitlines()
    assert f"would not accept it as {HOST}" in line


def test_a_replaced_guard_gets_its_ca_back(plane, start):
    start()
    plane.api.patch(GUARD, [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}], JSON_PATCH).ok()
    eventually(lambda: "caBundle" in plane.api.get(GUARD).ok()["webhooks"][0]["clientConfig"])
    assert stored(plane, "ca.crt") in trusted(plane, GUARD)
