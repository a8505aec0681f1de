import base64
import json
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from proxy.certs import pki, self_issued, tls
from proxy.model import wire
from proxy.trust import backend_secret
from proxy.trust.backend_secret import MAX_CAS, MAX_NAMES, BackendSecret
from tests.support.issued import identity_in

NOW = datetime.now(UTC)
HOSTS = ["backend.team-a.svc"]


def issue(earlier=(), days=0, hosts=HOSTS, namespace="team-a"):
    return backend_secret.issue(namespace, hosts, earlier, NOW + timedelta(days=days))


def decoded(manifest):
    return wire.read(BackendSecret, json.dumps(manifest).encode())


def read(manifest, days=0):
    return backend_secret.read(decoded(manifest), NOW + timedelta(days=days))


def with_data(manifest, key, value):
    return manifest | {"data": manifest["data"] | {key: base64.b64encode(value).decode()}}


def problem(served, trusted, host):
    return pki.serving_problem(identity_in(served).pair, identity_in(trusted).ca, host)


def test_it_is_a_tls_secret_that_holds_no_key_which_can_sign():
    secret = issue()
    assert (secret["type"], set(secret["data"])) == ("kubernetes.io/tls", {"ca.crt", "tls.crt", "tls.key"})
    assert not pki.can_issue(identity_in(secret).pair)
    assert b"PRIVATE" not in identity_in(secret).ca + identity_in(secret).pair.certificate


@pytest.mark.parametrize("host", ["backend.team-a.svc", "added-later.team-a.svc"])
def test_it_is_valid_for_the_services_of_its_namespace(host):
    secret = issue()
    assert problem(secret, secret, host) is None


@pytest.mark.parametrize("host", ["backend.team-b.svc", "webhook-proxy.webhook-proxy.svc", "a.b.team-a.svc"])
def test_it_names_nothing_else_even_for_a_client_that_trusts_its_ca(host):
    secret = issue()
    assert "mismatch" in problem(secret, secret, host)


def test_no_two_secrets_share_a_ca():
    assert "issuer" in problem(issue(), issue(), HOSTS[0])


def test_renewal_is_due_after_120_days():
    contents = read(issue())
    assert [contents.is_due(HOSTS, NOW + timedelta(days=days)) for days in (119, 121)] == [False, True]


def test_a_renewal_trusts_each_earlier_certificate_until_it_runs_out():
    secrets = [issue(days=-480)]
    for days in (-360, -240, -120, 0):
        secrets.append(issue(read(secrets[-1]).cas, days))
    assert read(secrets[-1]).alive == 4
    assert [problem(each, secrets[-1], HOSTS[0]) is None for each in secrets] == [False, *[True] * 4]


def test_years_of_renewals_drop_the_cas_that_have_run_out_and_leave_room_for_a_new_service():
    secrets = [issue(days=-120 * (MAX_CAS + 4))]
    for days in range(-120 * (MAX_CAS + 3), 1, 120):
        secrets.append(issue(read(secrets[-1]).cas, days))
    assert read(secrets[-1]).cas == tuple(read(each).cas[0] for each in secrets[::-1][:MAX_CAS])
    assert read(secrets[-1]).is_due([*HOSTS, "second.team-a.svc"], NOW)


def test_a_certificate_that_a_clock_ahead_has_issued_is_due_once_it_is_corrected():
    assert read(issue(days=400), days=400).is_due(HOSTS, NOW)


@pytest.mark.parametrize("days", [-400, -20_000])
def test_a_clock_that_is_behind_issues_no_certificate_that_has_already_expired(days):
    replacement = issue(read(issue()).cas, days=days)
    assert not read(replacement).is_due(HOSTS, NOW)
    assert not read(replacement, days).is_due(HOSTS, NOW + timedelta(days=days))

    host = self_issued.hostname("proxy")
    own = self_issued.desired(self_issued.desired(None, host, NOW), host, NOW + timedelta(days=days))
    assert pki.serving_problem(own.leaf, own.ca.certificate, host) is None


def test_a_tenants_own_ca_does_not_make_the_next_certificate_last_longer():
    added = pki.issue_ca("mine", NOW, timedelta(days=3650)).certificate
    assert read(issue((added, *read(issue()).cas))).leaf.expiry <= NOW + backend_secret.LIFETIME


def test_a_new_service_is_added_only_while_that_crowds_out_no_ca():
    secret, more = issue(), [*HOSTS, "second.team-a.svc"]
    assert read(secret).is_due(more, NOW)
    assert not read(secret).is_due([], NOW)
    for _ in range(MAX_CAS // 2 - 1):
        secret = issue(read(secret).cas)
    assert not read(secret).is_due(more, NOW)


def test_of_too_many_cas_the_oldest_and_the_newest_stay():
    secrets = [issue()]
    for _ in range(MAX_CAS + 4):
        secrets.append(issue(read(secrets[-1]).cas))
    assert len(tls.split(identity_in(secrets[-1]).ca)) == MAX_CAS
    assert [problem(secrets[n], secrets[-1], HOSTS[0]) is None for n in (0, 10, -2)] == [True, False, True]


def test_the_most_and_longest_names_can_be_read_back():
    namespace = "n" * 63
    hosts = [f"{number:s>63}.{namespace}.svc" for number in range(MAX_NAMES + 10)]
    secret = issue(hosts=hosts, namespace=namespace)
    leaf = x509.load_pem_x509_certificate(identity_in(secret).pair.certificate)
    assert len(leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value) == 1 + MAX_NAMES
    assert not read(secret).is_due(hosts, NOW)
    assert problem(secret, secret, max(hosts)) is None


@pytest.mark.parametrize("key", ["ca.crt", "tls.crt", "tls.key"])
@pytest.mark.parametrize("damage", ["empty", "not PEM", "cut short", "another Secret's", "a megabyte"])
def test_a_damaged_secret_is_due(key, damage):
    secret = issue()
    whole, other = (base64.b64decode(each["data"][key]) for each in (secret, issue()))
    lines = whole.splitlines(keepends=True)
    value = {
        "empty": b"",
        "not PEM": b"\xff\x00",
        "cut short": b"".join([*lines[:2], lines[-1]]),
        "another Secret's": other,
        "a megabyte": other * 2000 + whole,
    }[damage]
    contents = read(with_data(secret, key, value))
    assert contents.is_due(HOSTS, NOW)
    assert len(contents.cas) <= 1


def test_a_large_key_is_never_loaded(monkeypatch):
    key = ec.generate_private_key(ec.SECP521R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    secret = with_data(issue(), "tls.key", key)
    monkeypatch.delattr(serialization, "load_pem_private_key")
    assert read(secret).leaf is None


def test_a_certificate_that_has_run_out_or_is_another_namespaces_is_due():
    assert read(issue(), days=366).leaf is None
    assert read(issue() | {"data": issue(namespace="team-b")["data"]}).leaf is None


def test_a_copy_from_another_namespace_or_of_another_type_is_not_the_proxys():
    secret = issue()
    assert decoded(secret).is_issued
    assert not decoded(secret | {"metadata": secret["metadata"] | {"namespace": "team-b"}}).is_issued
    assert not decoded(secret | {"type": "Opaque"}).is_issued
