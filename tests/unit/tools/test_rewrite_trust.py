"""Each way that operators make certificates, against what the rewritten stream then makes and mounts."""

import pytest

from tests.support.certificates import identity
from tests.support.commands import run
from tests.support.streams import (
    HOME,
    Split,
    binding,
    manifest,
    may,
    names_in,
    pod_of,
    role,
    served,
    workload,
)

INJECTED = {"cert-manager.io/inject-ca-from": f"{HOME}/serving"}
ISSUED = {"secretName": "webhook-proxy-backend"}
PATCHER = [role(may("patch", "validatingwebhookconfigurations", "admissionregistration.k8s.io")), binding()]


def certificate(name, secret, issuer, kind="Issuer"):
    spec = {
        "secretName": secret,
        "dnsNames": [f"{name}.{HOME}.svc"],
        "issuerRef": {"kind": kind, "name": issuer},
    }
    return manifest("cert-manager.io/v1", "Certificate", name, spec=spec)


def issuer(name, **spec):
    return manifest("cert-manager.io/v1", "Issuer", name, spec=spec)


def certgen(*flags):
    return workload("create", "--host", f"shop,shop.{HOME}.svc", *flags, kind="Job", name="certgen")


def mounted(split):
    return [each["secret"] for each in pod_of(split.one("Deployment"))["volumes"]]


def test_with_cert_manager_the_route_follows_the_certificate_which_names_the_new_host():
    cluster_issuer = manifest("cert-manager.io/v1", "ClusterIssuer", "own", None, spec={"selfSigned": {}})
    serving = certificate("serving", "shop-tls", "own", "ClusterIssuer")
    split = Split(*served(annotations=INJECTED), workload(secrets=["shop-tls"]), serving, cluster_issuer)
    spec = split.one("Certificate")["spec"]
    assert split.trust() == f"Secret/{spec['secretName']}:ca.crt"
    assert (spec["dnsNames"], mounted(split)) == (["serving.team-a.svc"], [{"secretName": "shop-tls"}])
    assert split.one(spec["issuerRef"]["kind"], "own")["kind"] == "Issuer"
    assert split.one("Role")["rules"][0]["resourceNames"] == ["shop-tls"]


@pytest.mark.parametrize(("flags", "key"), [([], "ca"), (["--ca-name=ca.crt"], "ca.crt")])
def test_with_a_certgen_job_the_route_follows_the_secret_that_it_creates(flags, key):
    patch = workload("patch", "--webhook-name=hooks", "--secret-name=made", kind="Job", name="patch")
    split = Split(*served(), workload(), certgen("--secret-name=made", *flags), patch)
    assert split.trust() == f"Secret/made:{key}"
    assert "shop,shop.team-a.svc" in pod_of(split.one("Job"))["containers"][0]["args"]


@pytest.mark.parametrize(
    ("stream", "trust"),
    [
        ([workload(secrets=["tls"]), manifest("v1", "Secret", "tls")], "Secret/tls:ca.crt"),
        ([workload(secrets=["db", "metrics-tls", "tls"]), *PATCHER], "Secret/tls:tls.crt"),
        ([workload(secrets=["tls"]), role(may("create", "secrets")), binding()], "Secret/tls:tls.crt"),
        ([workload("--cert-secret-name=own")], "Secret/own:ca.crt"),
        ([workload("--webhook-secret-name=own", "--webhook-svc-name=shop")], "Secret/own:ca-cert.pem"),
        ([workload("--ca-secret-name=root", "--service-name=shop", name="other")], "Secret/root:tls.crt"),
        ([workload(env={"PILOT_CERT_PROVIDER": "istiod"})], "ConfigMap/istio-ca-root-cert:root-cert.pem"),
        (
            [workload(env={"SYSTEM_NAMESPACE": ""}), manifest("v1", "Secret", "webhook-certs")],
            "Secret/webhook-certs:server-cert.pem",
        ),
    ],
)
def test_an_operator_that_makes_its_own_certificate_is_a_guess_with_a_note(stream, trust):
    split = Split(*served(), *stream)
    assert split.trust() == trust
    assert "seems to make its own certificate" in split.notes("check")


def test_on_openshift_the_route_follows_the_service_ca():
    asks = {"service.beta.openshift.io/serving-cert-secret-name": "tls"}
    split = Split(*served(service_annotations=asks), workload(secrets=["tls"]))
    assert split.trust() == "ConfigMap/openshift-service-ca.crt:service-ca.crt"


def test_an_inline_bundle_is_kept_only_while_the_certificate_names_the_right_namespace():
    bundle = identity("shop").ca_bundle
    here = Split(*served(namespace="team-a", caBundle=bundle), workload(secrets=["tls"], namespace="team-a"))
    assert (here.trust(), mounted(here)) == (bundle, [{"secretName": "tls"}])
    moved = Split(*served(caBundle=bundle), workload(secrets=["tls"]))
    assert (moved.trust(), mounted(moved)) == ("issued", [ISSUED])


@pytest.mark.parametrize("stream", [served(), [*served(annotations=INJECTED), *PATCHER]])
def test_a_secret_that_nothing_makes_gives_way_to_the_proxys(stream):
    split = Split(*stream, workload(secrets=["ca-cert", "tls"]))
    assert (split.trust(), mounted(split)) == ("issued", [{"secretName": "ca-cert"}, ISSUED])


def test_an_issued_certificate_takes_the_file_names_that_the_backend_reads():
    backend = workload("--cert=/tls/cert", "--key", "/tls/key", secrets=["tls"])
    split = Split(*served(), backend, certgen("--secret-name=tls"), flags=["--issue-certificate"])
    files = {each["path"]: each["key"] for each in mounted(split)[0]["items"]}
    assert files.items() >= {"cert": "tls.crt", "key": "tls.key"}.items()
    assert names_in(split.tenant, "Job", "Role") == []


def test_an_issued_certificate_replaces_only_the_chain_that_made_the_old_one():
    chain = [
        certificate("serving", "tls", "ca"),
        issuer("ca", ca={"secretName": "root"}),
        certificate("root", "root", "self"),
        issuer("self"),
    ]
    stream, flags = (
        [*served(annotations=INJECTED), workload(secrets=["tls"]), *chain],
        ["--issue-certificate"],
    )
    assert names_in(Split(*stream, flags=flags).tenant, "Certificate", "Issuer") == []
    shared = Split(*stream, certificate("ui", "ui", "self"), flags=flags)
    assert names_in(shared.tenant, "Certificate", "Issuer") == ["Issuer self", "Certificate ui"]


def with_mount(**fields):
    backend = workload(secrets=["tls"])
    pod_of(backend)["containers"][0]["volumeMounts"][0] |= fields
    return backend


@pytest.mark.parametrize(
    "stream",
    [
        [workload(env={"KEY_STORE": "/tls/keystore.p12"}, secrets=["tls"])],
        [workload(env={"JAVA_OPTS": "-Dstore=file:/tls/server.jks -Xmx1g"}, secrets=["tls"])],
        [with_mount(subPath="server.pfx")],
        [workload(secrets=["tls"]), manifest("v1", "ConfigMap", "a", data={"a": "store=/tls/keystore\n"})],
        [workload(secrets=["tls"]), manifest("v1", "Secret", "tls", data={"keystore.p12": ""})],
        [
            workload(secrets=["tls"]),
            manifest(
                "cert-manager.io/v1", "Certificate", "a", spec={"secretName": "tls", "keystores": {"jks": {}}}
            ),
        ],
    ],
)
def test_a_backend_that_reads_a_keystore_is_never_given_pem(stream):
    refused = run("import", "-n", "team-a", "--rewrite", "--issue-certificate", stdin=[*served(), *stream])
    assert (refused.status, refused.out) == (1, "")
    assert "Service shop read a keystore from Secret tls" in refused.err
    assert mounted(Split(*served(), *stream)) == [{"secretName": "tls"}]


def test_an_issued_certificate_replaces_a_charts_own_so_that_every_render_is_the_same():
    def rendered(random, backend=None):
        own = manifest(
            "v1", "Secret", "tls", data={"cert.pem": random, "key.pem": "k", "ca.pem": f"ca{random}"}
        )
        authority = manifest("v1", "Secret", "root", data={"tls.crt": f"ca{random}"})
        stream = [
            *served(),
            backend or workload(secrets=["tls"]),
            own,
            authority,
            manifest("v1", "Secret", "db"),
        ]
        return Split(*stream, flags=["--issue-certificate"])

    split, reader = rendered("a"), workload(secrets=["tls"])
    assert (split.tenant, names_in(split.tenant, "Secret")) == (rendered("b").tenant, ["Secret db"])
    files = {each["path"]: each["key"] for each in mounted(split)[0]["items"]}
    assert files.items() >= {"cert.pem": "tls.crt", "key.pem": "tls.key", "ca.pem": "ca.crt"}.items()
    pod_of(reader)["containers"][0]["envFrom"] = [{"secretRef": {"name": "tls"}}]
    assert "Secret tls" in names_in(rendered("a", reader).tenant)


@pytest.mark.parametrize("secrets", [["tls"], ["tls", "metrics-cert"]])
def test_an_issued_certificate_serves_the_metrics_too_so_that_cert_manager_is_not_needed(secrets):
    chain = [
        certificate("serving", "tls", "self"),
        certificate("metrics", "metrics-cert", "self"),
        issuer("self"),
    ]
    scraping = {"endpoints": [{"tlsConfig": {"ca": {"secret": {"name": "metrics-cert", "key": "ca.crt"}}}}]}
    monitor = manifest("monitoring.coreos.com/v1", "ServiceMonitor", "shop", spec=scraping)
    stream = [*served(annotations=INJECTED), workload(secrets=secrets), *chain]
    assert "cert-manager" not in Split(*stream, flags=["--issue-certificate"]).result.out
    if len(secrets) == 2:
        split = Split(*stream, monitor, flags=["--issue-certificate"])
        assert mounted(split) == [ISSUED, ISSUED]
        assert split.one("ServiceMonitor")["spec"]["endpoints"][0]["tlsConfig"] == {
            "ca": {"secret": {"name": "webhook-proxy-backend", "key": "ca.crt"}},
            "serverName": "shop.team-a.svc",
        }
