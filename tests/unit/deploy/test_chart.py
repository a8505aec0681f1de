"""The chart as it renders. tests/e2e has what the API server makes of it."""

import argparse
import json
import re
import subprocess
from ipaddress import ip_network
from pathlib import Path

import pytest
import yaml

from proxy import __version__
from proxy.cli import serve
from proxy.model import names
from proxy.routing.policy import OptIn
from proxy.runtime import settings
from tests.support.chart import CHART, CLIENT_CA_VALUES, FULL_VALUES, ChartError, container, pod_spec, render
from tests.support.tools import ROOT, tool

DEPLOYMENT = f"Deployment/{names.PROXY}"
DEFAULT_VALUES = yaml.safe_load((CHART / "values.yaml").read_text())
OPERATOR_VALUES = {
    "certificates": {"source": "CertManager"},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "prometheusRule": {"enabled": True, "labels": {"release": "prometheus"}},
}


@pytest.fixture(scope="module")
def default():
    return render({})


@pytest.fixture(scope="module")
def full():
    return render(FULL_VALUES)


@pytest.fixture(scope="module")
def with_operators():
    return render(OPERATOR_VALUES, namespace="admission")


def settings_of(objects):
    command, *flags = container(objects[DEPLOYMENT])["args"]
    assert command == "serve"
    parser = argparse.ArgumentParser(allow_abbrev=False)
    serve.configure(parser)
    return serve.read(parser.parse_args(flags))


def rights(role):
    verbs = {}
    for rule in role["rules"]:
        for resource in rule["resources"]:
            verbs.setdefault((resource, *rule.get("resourceNames", ())), []).extend(rule["verbs"])
    return {key: " ".join(each) for key, each in verbs.items()}


def test_helm_finds_no_fault():
    done = subprocess.run([tool("helm"), "lint", "--strict", CHART], capture_output=True, check=False)
    assert done.returncode == 0, done.stdout


def test_the_chart_has_the_version_of_the_package(default):
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__
    assert container(default[DEPLOYMENT])["image"] == f"webhook-proxy:{__version__}"


def test_the_default_values_are_the_defaults_of_the_command(default):
    assert settings_of(default).model_dump() == settings.Settings().model_dump()


def test_values_reach_the_command(full):
    defaults = dict(settings.Settings())
    assert {name: value for name, value in settings_of(full) if value != defaults[name]} == {
        "backend_secret_labels": {"copy": "false"},
        "backend_secret_annotations": {"example.com/to": "^a, $(b) c$"},
        "host": "0.0.0.0",
        "port": 10260,
        "metrics_port": 10261,
        "log_level": "debug",
        "shutdown_delay": 20,
        "lease_duration": 30,
        "allow_caller": [ip_network("10.0.0.1/32"), ip_network("fd00::/64"), "tunnel-*"],
        "exclude_namespace": ["vault", "123"],
        "exclude_resource": ["secrets", "*.shop.example"],
        "max_buffered_bytes": 2**31,
        "max_patch_share": 1,
        "conversion": [
            OptIn("orders.shop.example", "home", frozenset({"team-a", "*"})),
            OptIn("carts.shop.example", "home", frozenset()),
        ],
        "tls_cert": Path("/etc/webhook-proxy/tls/tls.crt"),
        "tls_key": Path("/etc/webhook-proxy/tls/tls.key"),
        "tls_ca": Path("/etc/webhook-proxy/tls/ca.crt"),
    }


@pytest.mark.parametrize(("value", "off"), [({"enabled": False}, True), ({}, False), (None, False)])
def test_backend_certificates_are_on_unless_turned_off(value, off):
    objects = render({"backendCertificates": value})
    assert ("--no-backend-certificates" in container(objects[DEPLOYMENT])["args"]) == off
    assert any("secrets" in each for each in rights(objects["ClusterRole/webhook-proxy"])) != off


def test_an_excluded_namespace_can_be_a_pattern():
    objects = render({"exclude": {"namespaces": ["openshift-*"]}})
    assert "--exclude-namespace=openshift-*" in container(objects[DEPLOYMENT])["args"]


def test_the_files_that_flags_name_are_mounted():
    full = render(CLIENT_CA_VALUES | {"certificates": FULL_VALUES["certificates"]})
    volumes = {volume["name"]: volume for volume in pod_spec(full[DEPLOYMENT])["volumes"]}
    mounted = {Path(m["mountPath"]): volumes[m["name"]] for m in container(full[DEPLOYMENT])["volumeMounts"]}
    given = settings_of(full)
    for file in (given.tls_cert, given.tls_key, given.tls_ca):
        assert mounted[file.parent]["secret"] == {"secretName": "my-certificate"}
    assert mounted[given.client_ca.parent]["configMap"] == {"name": "api-server-ca"}
    assert mounted[Path("/tmp")]["emptyDir"]["medium"] == "Memory"


PORTS = [{}, {"https": 10260, "metrics": 10261, "secureMetrics": 10262}, {"https": 8443, "metrics": 8444}]


@pytest.mark.parametrize("values", [{"ports": each} for each in PORTS])
def test_the_service_the_probes_and_the_network_policy_lead_to_the_ports_of_the_command(values):
    objects = render(values | {"networkPolicy": {"enabled": True}})
    server, given = container(objects[DEPLOYMENT]), settings_of(objects)
    ingress = objects[f"NetworkPolicy/{names.PROXY}"]["spec"]["ingress"]
    assert [rule["ports"] for rule in ingress] == [
        [{"port": given.port}],
        [{"port": given.metrics_port}, {"port": given.secure_metrics_port}],
    ]
    assert not given.secure_metrics_port_is_taken
    ports = {port["name"]: port["containerPort"] for port in server["ports"]}
    service = objects[f"Service/{names.PROXY}"]["spec"]["ports"]
    assert {port["port"]: ports[port["targetPort"]] for port in service} == {
        names.SERVICE_PORT: given.port,
        8080: given.metrics_port,
        8443: given.secure_metrics_port,
    }
    (headless,) = objects["Service/webhook-proxy-replicas"]["spec"]["ports"]
    assert headless["port"] == ports[headless["targetPort"]] == given.secure_metrics_port
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert ports[server[probe]["httpGet"]["port"]] == given.metrics_port


@pytest.mark.parametrize("probe", ["startupProbe", "readinessProbe", "livenessProbe"])
def test_a_value_changes_a_probes_timing_and_nothing_else(default, probe):
    before, timing = container(default[DEPLOYMENT]), {"failureThreshold": 300, "initialDelaySeconds": 7}
    assert container(render({probe: timing})[DEPLOYMENT]) == before | {probe: before[probe] | timing}
    with pytest.raises(ChartError, match="httpGet"):
        render({probe: {"httpGet": {"port": 80}}})


def test_service_links_cannot_set_the_variables_of_the_command(full):
    assert pod_spec(full[DEPLOYMENT])["enableServiceLinks"] is False


def test_on_the_hosts_network_names_resolve_and_a_rollout_needs_no_spare_node(default):
    deployment = render({"hostNetwork": True})[DEPLOYMENT]
    assert pod_spec(deployment)["hostNetwork"]
    assert pod_spec(deployment)["dnsPolicy"] == "ClusterFirstWithHostNet"
    assert deployment["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 1
    assert default[DEPLOYMENT]["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    assert not {"hostNetwork", "dnsPolicy"} & pod_spec(default[DEPLOYMENT]).keys()


def test_additions_to_the_pod_keep_what_the_chart_sets(default, full):
    for part, own, added in [
        (pod_spec, "volumes", "extraVolumes"),
        (container, "volumeMounts", "extraVolumeMounts"),
        (container, "env", "extraEnv"),
    ]:
        assert all(each in part(full[DEPLOYMENT])[own] for each in part(default[DEPLOYMENT]).get(own, []))
        assert part(full[DEPLOYMENT])[own][-1:] == FULL_VALUES[added]
    for part, added in [(pod_spec, "podSecurityContext"), (container, "securityContext")]:
        restricted = part(default[DEPLOYMENT])["securityContext"]
        assert part(full[DEPLOYMENT])["securityContext"] == restricted | FULL_VALUES[added]
    assert pod_spec(full[DEPLOYMENT])["dnsPolicy"] == "Default"


def test_the_pods_stay_out_of_service_meshes_unless_the_values_say_otherwise(default):
    metadata = default[DEPLOYMENT]["spec"]["template"]["metadata"]
    assert metadata["labels"]["sidecar.istio.io/inject"] == "false"
    assert metadata["labels"]["istio.io/dataplane-mode"] == "none"
    assert metadata["annotations"]["linkerd.io/inject"] == "disabled"
    meshed = render({"podLabels": {"sidecar.istio.io/inject": "true"}})[DEPLOYMENT]
    assert meshed["spec"]["template"]["metadata"]["labels"]["sidecar.istio.io/inject"] == "true"


def test_the_flow_schema_can_be_left_out(default):
    assert default.keys() - render({"flowSchema": {"enabled": False}}).keys() == {"FlowSchema/webhook-proxy"}


def test_no_user_is_fixed_so_that_openshift_can_choose_one(default):
    for part in (pod_spec, container):
        assert (
            not {"runAsUser", "runAsGroup", "fsGroup"} & part(default[DEPLOYMENT])["securityContext"].keys()
        )


def test_the_values_of_an_earlier_release_give_the_defaults_of_this_one(default):
    """That is what `helm upgrade --reuse-values` renders with."""
    later = ["ports", "hostNetwork", "dnsPolicy", "webhookConfigurations", "backendCertificates"]
    later += ["extraEnv", "extraVolumes", "extraVolumeMounts", "podSecurityContext", "securityContext"]
    later += ["allowedCallers", "flowSchema"]
    assert render(dict.fromkeys(later)) == default


def test_aks_is_told_to_leave_the_configurations_alone_unless_the_values_say_otherwise(default):
    def told(objects):
        found = [each for name, each in objects.items() if "WebhookConfiguration/" in name]
        return [each["metadata"].get("annotations", {}).get("admissions.enforcer/disabled") for each in found]

    assert told(default) == ["true"] * 3
    given = {"annotations": {"admissions.enforcer/disabled": "false"}}
    assert told(render({"webhookConfigurations": given})) == ["false"] * 3


def test_rendered_output_holds_no_hook_since_it_would_run_when_applied(full):
    assert [name for name in full if name.startswith(("Job/", "Pod/"))] == []
    assert "helm.sh/hook" not in json.dumps(full)


def test_a_replica_has_time_to_drain(full):
    assert pod_spec(full[DEPLOYMENT])["terminationGracePeriodSeconds"] > FULL_VALUES["shutdownDelay"] + 30


def test_names_do_not_depend_on_the_release(default):
    assert render({}, release="another") == default


def test_the_namespace_value_moves_everything():
    values = FULL_VALUES | OPERATOR_VALUES
    moved = render(values | {"namespace": "admission"}, namespace="elsewhere")
    assert moved == render(values, namespace="admission")
    assert set(re.findall(r'"namespace": "(.*?)"', json.dumps(moved))) == {"admission"}
    assert settings_of(moved).namespace == "admission"


def test_the_proxy_has_these_rights_and_no_others(default):
    assert rights(default["ClusterRole/webhook-proxy"]) == {
        ("webhookroutes",): "list watch",
        ("webhookroutes/status",): "patch",
        ("webhookroutepolicies",): "list watch",
        ("webhookroutepolicies/status",): "patch",
        ("services",): "list watch",
        ("namespaces",): "list watch",
        ("events",): "create patch",
        ("secrets", "webhook-proxy-backend"): "get list watch create patch delete",
        ("pods",): "list watch get",
        ("apiservices",): "list watch",
        ("deployments",): "list",
        ("statefulsets",): "list",
        ("daemonsets",): "list",
        ("replicasets",): "list",
        ("tokenreviews",): "create",
        ("subjectaccessreviews",): "create",
        ("validatingwebhookconfigurations", names.CONFIGURATION, names.GUARD_CONFIGURATION): (
            "get list watch patch"
        ),
        ("mutatingwebhookconfigurations", names.CONFIGURATION): "get list watch patch",
    }
    assert rights(default["Role/webhook-proxy"]) == {
        ("leases",): "list watch create patch delete",
        ("leases", names.PROXY): "get update",
        ("webhookroutes", "webhook-proxy-canary"): "create patch",
        ("secrets",): "create",
        ("secrets", names.CERTIFICATE_SECRET): "get list watch patch",
    }


def test_a_proxy_that_is_given_its_certificate_has_no_right_to_secrets(full, with_operators):
    for objects in (full, with_operators):
        assert {resource for resource, *_ in rights(objects["Role/webhook-proxy"])} == {
            "leases",
            "webhookroutes",
        }


def test_conversion_adds_rights_for_exactly_its_crds(default, full):
    crds = ["orders.shop.example", "carts.shop.example"]
    assert rights(full["ClusterRole/webhook-proxy"]) == rights(default["ClusterRole/webhook-proxy"]) | {
        ("customresourcedefinitions", *crds): "get list watch patch"
    }


def test_the_service_selects_the_replicas_whatever_labels_they_are_given():
    objects = render(FULL_VALUES | {"podLabels": {"app.kubernetes.io/name": "another"}})
    selector = objects[f"Service/{names.PROXY}"]["spec"]["selector"].items()
    assert selector <= objects[DEPLOYMENT]["spec"]["template"]["metadata"]["labels"].items()


def test_an_upgrade_leaves_the_count_of_replicas_to_the_autoscaler(default, full):
    assert default[DEPLOYMENT]["spec"]["replicas"] == 2
    assert "replicas" not in full[DEPLOYMENT]["spec"]


def test_cert_manager_issues_the_mounted_certificate_from_a_ca_that_keeps_its_key(with_operators):
    serving = with_operators["Certificate/webhook-proxy"]["spec"]
    ca = with_operators["Certificate/webhook-proxy-ca"]["spec"]
    volumes = pod_spec(with_operators[DEPLOYMENT])["volumes"]
    assert [each["secret"]["secretName"] for each in volumes if "secret" in each] == [serving["secretName"]]
    assert serving["dnsNames"] == ["webhook-proxy.admission.svc"]
    issuer = with_operators["{kind}/{name}".format(**serving["issuerRef"])]
    assert issuer["spec"] == {"ca": {"secretName": ca["secretName"]}}
    assert with_operators["{kind}/{name}".format(**ca["issuerRef"])]["spec"] == {"selfSigned": {}}
    assert ca["privateKey"]["rotationPolicy"] == "Never"
    assert int(ca["renewBefore"].removesuffix("h")) > int(serving["duration"].removesuffix("h"))


def test_another_issuer_takes_the_place_of_the_ca():
    issuer = {"kind": "ClusterIssuer", "name": "company"}
    objects = render({"certificates": {"source": "CertManager", "issuerRef": issuer}})
    (only,) = (each for each in objects.values() if each["apiVersion"] == "cert-manager.io/v1")
    assert only["spec"]["issuerRef"] == issuer


def test_the_prometheus_operator_gets_the_alerts_and_keeps_the_namespaces_of_tenants(with_operators):
    rule, monitor, service = (
        with_operators[f"{kind}/webhook-proxy"] for kind in ("PrometheusRule", "ServiceMonitor", "Service")
    )
    assert rule["spec"] == yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())
    assert rule["metadata"]["labels"]["release"] == monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    (endpoint,) = monitor["spec"]["endpoints"]
    assert endpoint["honorLabels"]
    assert {port["name"]: port["port"] for port in service["spec"]["ports"]}[endpoint["port"]] == 8443
    assert endpoint["tlsConfig"]["ca"]["secret"]["name"] == "webhook-proxy-serving"
    assert endpoint["tlsConfig"]["serverName"] == "webhook-proxy.admission.svc"


def test_each_alert_links_to_the_runbook_where_it_is_published():
    page = "https://wiki.example.com/runbook"
    objects = render({"prometheusRule": {"enabled": True, "runbookURL": page}})
    rules = [
        rule for group in objects["PrometheusRule/webhook-proxy"]["spec"]["groups"] for rule in group["rules"]
    ]
    assert {rule["annotations"]["runbook_url"].partition("#")[0] for rule in rules} == {page}


ORDERS = {"crd": "orders.shop.example", "defaultNamespace": "home"}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"replicaCount": 3}, "replicaCount"),
        ({"budgets": {"maxCall": 1}}, "maxCall"),
        ({"budgets": {"maxPatchShare": 2}}, "maxPatchShare"),
        ({"logLevel": "verbose"}, "logLevel"),
        ({"namespace": "Not_A_Name"}, "namespace"),
        ({"exclude": {"resources": ["pods/exec"]}}, "exclude/resources/0"),
        ({"conversion": [{"crd": "orders.shop.example"}]}, "defaultNamespace"),
        ({"conversion": [ORDERS | {"defaultNamespace": "*"}]}, "defaultNamespace"),
        ({"conversion": [ORDERS, ORDERS]}, "conversion lists orders.shop.example twice"),
        ({"conversion": [ORDERS], **CLIENT_CA_VALUES}, "clientCA cannot go with conversion"),
        ({"ports": {"https": 443}}, "ports/https"),
        ({"ports": {"secureMetrics": 8080}}, "ports.secureMetrics must differ"),
        ({"ports": {"https": 8080}}, "ports.https and ports.metrics must differ"),
        (
            {"hostNetwork": True, "networkPolicy": {"enabled": True}},
            "networkPolicy cannot go with hostNetwork",
        ),
        ({"extraEnv": {"NAME": "value"}}, "extraEnv"),
        ({"webhookConfigurations": {"annotations": {"disabled": True}}}, "annotations/disabled"),
        ({"certificates": {"source": "Secret"}}, "secretName"),
        ({"certificates": {"secretName": "unused"}}, "secretName"),
        ({"certificates": {"issuerRef": {"name": "unused"}}}, "issuerRef"),
        ({"networkPolicy": {"reviewsFrom": [{"cidr": "10.0.0.0/8"}]}}, "cidr"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, cause):
    with pytest.raises(ChartError, match=cause):
        render(values)


def value_names(values, schema, prefix=""):
    assert set(schema["properties"]) - {"global"} == set(values)
    for name, value in values.items():
        field = schema["properties"][name]
        if value and "properties" in field:
            yield from value_names(value, field, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def test_the_values_the_schema_and_the_manual_agree():
    schema = json.loads((CHART / "values.schema.json").read_text())
    documented = dict(
        re.findall(r"^\| `([\w.]+)` \| (.*?) \|", (ROOT / "docs/reference/chart.md").read_text(), re.M)
    )
    defaults = dict(value_names(DEFAULT_VALUES, schema))
    assert documented.keys() == defaults.keys()
    quoted = {name: yaml.safe_load(text.strip("`")) for name, text in documented.items() if text[0] == "`"}
    assert quoted == {name: defaults[name] for name in quoted}
