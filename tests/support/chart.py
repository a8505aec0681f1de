"""The Helm chart, rendered."""

import re
import subprocess

import yaml

from proxy import __version__
from tests.support.tools import ROOT, tool

CHART = ROOT / "deploy" / "chart"

# Turns on each optional object whose kind is built into Kubernetes, and each optional field but clientCA
# and hostNetwork, which rule others out.
FULL_VALUES = {
    "image": {"repository": "registry.example.com/webhook-proxy", "digest": "sha256:" + "a" * 64},
    "imagePullSecrets": [{"name": "registry-login"}],
    "host": "0.0.0.0",
    "logLevel": "debug",
    "shutdownDelay": 20,
    "extraArgs": ["--lease-duration=30"],
    "ports": {"https": 10260, "metrics": 10261},
    "dnsPolicy": "Default",
    "extraEnv": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
    "extraVolumes": [{"name": "collector-ca", "configMap": {"name": "collector-ca"}}],
    "extraVolumeMounts": [{"name": "collector-ca", "mountPath": "/etc/collector"}],
    "webhookConfigurations": {
        "annotations": {"example.com/owner": "platform"},
        "labels": {"team": "platform"},
    },
    "podSecurityContext": {"runAsUser": 1000680000},
    "securityContext": {"runAsGroup": 2000},
    "exclude": {"namespaces": ["vault", "123"], "resources": ["secrets", "*.shop.example"]},
    "budgets": {"maxBufferedBytes": 2**31, "maxPatchShare": 1},
    "conversion": [
        {"crd": "orders.shop.example", "defaultNamespace": "home", "otherNamespaces": ["team-a", "*"]},
        {"crd": "carts.shop.example", "defaultNamespace": "home"},
    ],
    "certificates": {"source": "Secret", "secretName": "my-certificate"},
    "tolerations": [{"key": "dedicated", "operator": "Exists"}],
    "affinity": {
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{"matchExpressions": [{"key": "system", "operator": "Exists"}]}]
            }
        }
    },
    "backendCertificates": {"labels": {"copy": "false"}, "annotations": {"example.com/to": "^a, $(b) c$"}},
    "podLabels": {"team": "platform"},
    "podAnnotations": {"example.com/scrape": "true"},
    "allowedCallers": ["10.0.0.1", "fd00::/64", "tunnel-*"],
    "flowSchema": {"priorityLevel": "leader-election"},
    "autoscaling": {"enabled": True},
    "networkPolicy": {
        "enabled": True,
        "reviewsFrom": [{"ipBlock": {"cidr": "10.0.0.0/28"}}],
        "metricsFrom": [{"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}],
    },
}
CLIENT_CA_VALUES = {"clientCA": {"configMapName": "api-server-ca"}}


class ChartError(Exception):
    pass


def metadata():
    """Chart.yaml, with the version of the package."""
    text = (CHART / "Chart.yaml").read_text()
    return re.sub(r"^(version|appVersion): .*", rf"\1: {__version__}", text, flags=re.M)


def template(values, namespace="webhook-proxy", release="webhook-proxy", plane=None, chart=CHART):
    """Helm's output for these values, which are a dict or the text of a values file.

    With a control plane it is what `helm install` would see there, which includes the hooks.
    """
    options = [f"--namespace={namespace}", "--kube-version=1.30.0", "--values=-"]
    if plane:
        options += [f"--kubeconfig={plane.admin_kubeconfig}", "--dry-run=server", "--take-ownership"]
    done = subprocess.run(
        [tool("helm"), "template", release, chart, *options],
        input=values if isinstance(values, str) else yaml.safe_dump(values),
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise ChartError(done.stderr)
    return done.stdout


def render(values, **options):
    """The chart's objects, by "Kind/name"."""
    objects = filter(None, yaml.load_all(template(values, **options), yaml.CSafeLoader))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}


def pod_spec(workload):
    return workload["spec"]["template"]["spec"]


def container(workload):
    (only,) = pod_spec(workload)["containers"]
    return only
