"""`backend.issueCertificate`. The tenant's guide has the way from nothing to an enforced route."""

import base64

from proxy.certs import pki
from proxy.trust import backend_secret
from tests.support.backend import patch
from tests.support.certificates import identity
from tests.support.installation import GUARD, SECRET, leader_of, wait_for_reason
from tests.support.issued import ISSUED, NAME, identity_in, issued_earlier, restart_with, secret_of
from tests.support.manifests import BACKEND_PORT, rule, service, webhook
from tests.support.proxy import Proxy
from tests.support.tenant import Tenant
from tests.support.traffic import Traffic
from tests.support.waiting import eventually

APPLY, MERGE = "application/apply-patch+yaml", "application/merge-patch+json"
DENIED = "denied by the backend"
ALL_WRITES = rule("secrets configmaps", "CREATE UPDATE DELETE")


def own_secret(name=NAME, **fields):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, **fields}


def path_of(tenant):
    return tenant.path(f"secrets/{NAME}")


def enforce(tenant):
    """Returns the Secret, once the backend serves it."""
    tenant.route(backend=ISSUED, validating=[webhook("/deny")])
    restart_with(tenant.backend, secret := secret_of(tenant))
    assert DENIED in tenant.create().message
    return secret


def test_the_proxy_has_rights_on_no_other_secret(cluster, tenant):
    enforce(tenant)
    tenant.api.post(tenant.path("secrets"), own_secret("other")).ok()
    api, secrets = cluster.client(token=cluster.token()), tenant.path("secrets")
    assert api.get(path_of(tenant)).status == 200
    answers = [
        api.get(f"{secrets}/other"),
        api.get(secrets),
        api.get("/api/v1/secrets"),
        api.get("/api/v1/secrets?watch=true&timeoutSeconds=1"),
        api.get("/api/v1/secrets?fieldSelector=metadata.name%3Dother"),
        api.get(f"/api/v1/secrets?fieldSelector=metadata.name!%3D{NAME}"),
        api.post(secrets, own_secret("new")),
        api.patch(f"{secrets}/new?fieldManager=tests", own_secret("new"), APPLY),
        api.patch(f"{secrets}/other", {"data": {}}, MERGE),
        api.delete(f"{secrets}/other"),
        api.delete(secrets),
    ]
    assert [each.status for each in answers] == [403] * len(answers)


def test_a_second_service_is_added_and_what_the_tenant_added_stays(tenant):
    first = enforce(tenant)
    additions = {"metadata": {"labels": {"team": "a"}}, "data": {"extra": "eA=="}}
    tenant.api.patch(path_of(tenant), additions, MERGE).ok()
    tenant.api.post(tenant.path("services"), service(tenant.namespace, "second")).ok()
    backend = ISSUED | {"service": {"name": "second", "port": BACKEND_PORT}}
    tenant.route("second", backend=backend, validating=[webhook("/", rule("pods"))])
    second = secret_of(tenant, other_than=first)
    certificate = identity_in(second).pair.certificate.decode()
    assert f"second.{tenant.namespace}.svc".encode() in base64.b64decode(certificate.split("-----")[2])
    assert (second["metadata"]["labels"]["team"], second["data"]["extra"]) == ("a", "eA==")
    assert DENIED in tenant.create().message


def test_a_secret_that_the_proxy_did_not_make_is_neither_changed_nor_trusted_nor_deleted(new_tenant):
    tenant, witness = new_tenant(), new_tenant()
    own = tenant.backend.identity
    data = {"ca.crt": own.ca, "tls.crt": own.pair.certificate, "tls.key": own.pair.key}
    manifest = own_secret(type="kubernetes.io/tls", stringData={k: v.decode() for k, v in data.items()})
    stored = tenant.api.post(tenant.path("secrets"), manifest).ok()
    tenant.route(backend=ISSUED, validating=[webhook("/allow")], wait=False)
    message = wait_for_reason(tenant, "Ready", "SecretConflict")["Ready"]["message"]
    assert f"Secret {tenant.namespace}/{NAME} was not made by the proxy" in message
    eventually(lambda: message in (tenant.create().message or ""))

    enforce(witness)
    for each in (tenant, witness):
        each.api.delete(each.routes).ok()
    eventually(lambda: witness.api.get(path_of(witness)).status == 404)
    assert tenant.api.get(path_of(tenant)).ok() == stored

    tenant.route(backend=ISSUED, validating=[webhook("/allow")], wait=False)
    wait_for_reason(tenant, "Ready", "SecretConflict")
    tenant.api.delete(path_of(tenant)).ok()
    tenant.wait_for()


def test_the_creating_apply_cannot_take_a_secret_that_has_just_appeared(cluster, new_tenant):
    api = cluster.client(token=cluster.token())
    for fields in ({}, {"type": "kubernetes.io/tls", "data": {"tls.crt": "", "tls.key": ""}}):
        tenant = new_tenant()
        stored = tenant.api.post(tenant.path("secrets"), own_secret(**fields)).ok()
        manifest = issued_earlier(tenant.namespace, days=0)
        assert api.patch(f"{path_of(tenant)}?fieldManager=webhook-proxy", manifest, APPLY).status == 409
        assert tenant.api.get(path_of(tenant)).ok() == stored


def test_webhooks_on_secrets_miss_only_the_proxys_own_writes_of_this_one(cluster, tenant):
    tenant.backend.behaviours["/spoil"] = lambda _: patch({"op": "add", "path": "/immutable", "value": True})
    hooks = {"validating": [webhook("/deny", ALL_WRITES)], "mutating": [webhook("/spoil", rule("secrets"))]}
    tenant.route(**hooks)
    tenant.route("issued", backend=ISSUED, **hooks)  # Its backend cannot answer without the Secret.
    assert "immutable" not in secret_of(tenant)
    assert tenant.backend.calls == []

    tenant.api.delete(f"{tenant.routes}/route").ok()
    restart_with(tenant.backend, secret_of(tenant))
    as_proxy = "system:serviceaccount:webhook-proxy:webhook-proxy"
    namesake = f"system:serviceaccount:{tenant.namespace}:webhook-proxy"
    for user in ("somebody", namesake):
        api = cluster.client(user=user, groups=["system:masters"])
        eventually(lambda api=api: DENIED in api.patch(path_of(tenant), {"data": {"a": ""}}, MERGE).message)
        assert DENIED in api.delete(path_of(tenant)).message
    api = cluster.client(user=as_proxy, groups=["system:masters"])
    assert DENIED in api.post(tenant.path("secrets"), own_secret("other")).message
    assert DENIED in api.post(tenant.path("configmaps"), {"metadata": {"name": NAME}}).message
    assert api.delete(path_of(tenant)).status == 200
    assert "immutable" not in secret_of(tenant)


def test_a_certificate_is_valid_neither_in_another_namespace_nor_as_the_proxy(cluster, new_tenant):
    one, other = new_tenant(), new_tenant()
    secret = enforce(one)
    enforce(other)
    restart_with(other.backend, secret)
    assert "is not trusted" in other.create().message

    host, issued = "webhook-proxy.webhook-proxy.svc", identity_in(secret)
    bundle = base64.b64decode(cluster.api.get(GUARD).ok()["webhooks"][0]["clientConfig"]["caBundle"])
    assert pki.serving_problem(identity_in(cluster.api.get(SECRET).ok()).pair, bundle, host) is None
    assert "issuer" in pki.serving_problem(issued.pair, bundle, f"backend.{one.namespace}.svc")
    assert "mismatch" in pki.serving_problem(issued.pair, issued.ca, host)


def test_a_ca_that_a_tenant_adds_to_its_secret_counts_in_no_other_namespace(new_tenant):
    one, other = new_tenant(), new_tenant()
    secret = enforce(one)
    enforce(other)
    for_both = identity(*(f"backend.{each.namespace}.svc" for each in (one, other)))
    bundle = base64.b64encode(identity_in(secret).ca + for_both.ca).decode()
    one.api.patch(path_of(one), {"data": {"ca.crt": bundle}}, MERGE).ok()
    for each in (one, other):
        each.backend.stop()
        each.backend.identity = for_both
        each.backend.start()
    eventually(lambda: DENIED in one.create().message)
    assert "is not trusted" in other.create().message


def test_a_shared_backend_gets_its_certificate_from_the_first_route_that_has_consent(new_tenant):
    owner, user, stranger = new_tenant(), new_tenant(), new_tenant()
    consent = {"metadata": {"annotations": {"webhookproxy.dev/allowed-namespaces": user.namespace}}}
    owner.api.patch(owner.path("services/backend"), consent, MERGE).ok()
    backend = ISSUED | {"service": {"name": "backend", "port": BACKEND_PORT, "namespace": owner.namespace}}
    stranger.route(backend=backend, validating=[webhook("/deny")], wait=False)
    wait_for_reason(stranger, "Ready", "BackendNotPermitted")
    assert owner.api.get(path_of(owner)).status == 404

    user.route(backend=backend, validating=[webhook("/deny")])
    restart_with(owner.backend, secret_of(owner))
    assert DENIED in user.create().message
    assert [each.api.get(path_of(each)).status for each in (user, stranger)] == [404, 404]


def test_a_backend_that_never_loads_a_renewal_works_on_and_is_warned_weeks_ahead(tenant):
    served = tenant.api.post(tenant.path("secrets"), issued_earlier(tenant.namespace, days=340)).ok()
    restart_with(tenant.backend, served)
    tenant.route(backend=ISSUED, validating=[webhook("/deny")])
    secret_of(tenant, other_than=served)
    conditions = wait_for_reason(tenant, "BackendHealthy", "CertificateExpiring")
    assert "restart the backend" in conditions["BackendHealthy"]["message"]
    assert conditions["Ready"]["status"] == "True"
    assert DENIED in tenant.create().message


def test_a_quota_that_refuses_the_secret_is_named_in_status(tenant):
    quota = {"metadata": {"name": "none"}, "spec": {"hard": {"secrets": "0"}}}
    tenant.api.post(tenant.path("resourcequotas"), quota).ok()
    used = {"status": {"hard": {"secrets": "0"}, "used": {"secrets": "0"}}}
    tenant.api.patch(tenant.path("resourcequotas/none/status"), used, MERGE).ok()
    eventually(lambda: tenant.create(own_secret(), "?dryRun=All").status == 403)
    tenant.route(backend=ISSUED, validating=[webhook("/deny")], wait=False)
    assert "exceeded quota: none" in wait_for_reason(tenant, "Ready", "IssuingFailed")["Ready"]["message"]
    tenant.api.delete(tenant.path("resourcequotas/none")).ok()
    tenant.wait_for()


def test_renewal_under_traffic_fails_no_write_on_any_replica(plane):
    with (
        Proxy.on_cluster(plane, "--lease-duration=600") as one,
        Proxy.on_cluster(plane, "--lease-duration=600") as other,
        Tenant(plane) as tenant,
    ):
        served = tenant.api.post(tenant.path("secrets"), issued_earlier(tenant.namespace, days=100)).ok()
        restart_with(tenant.backend, served)
        with Traffic(tenant, backend=ISSUED) as traffic:
            days = (backend_secret.LIFETIME - backend_secret.RENEW_BEFORE).days
            due = issued_earlier(tenant.namespace, days)
            due["data"]["ca.crt"] = base64.b64encode(identity_in(due).ca + identity_in(served).ca).decode()
            tenant.api.patch(path_of(tenant), due, MERGE).ok()
            renewed = secret_of(tenant, other_than=due)
            traffic.keeps_flowing()  # The backend has yet to load it.

            tenant.backend.present(identity_in(renewed))
            tenant.api.delete(path_of(tenant)).ok()
            newest = secret_of(tenant, other_than=renewed)
            traffic.keeps_flowing()
        assert (traffic.failed_permitted, traffic.admitted_forbidden) == ([], [])

        leader = leader_of([one, other])
        leader.kill()
        follower = one if leader is other else other
        for secret in (served, renewed, newest):
            restart_with(tenant.backend, secret)
            eventually(lambda: tenant.create().status == 201)
        assert not follower.metric("leader")
