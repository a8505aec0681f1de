"""The Helm chart, rendered with no cluster."""

import subprocess

import yaml

from tests.support.tools import ROOT, tool

CHART = ROOT / "deploy" / "chart"

# Turns on each optional object whose kind is built into Kubernetes, and each optional field but clientCA.
FULL_VALUES = {
    "image": {"repository": "registry.example.com/webhook-proxy", "digest": "sha256:" + "a" * 64},
    "imagePullSecrets": [{"name": "registry-login"}],
    "host": "::",
    "logLevel": "debug",
    "shutdownDelay": 20,
    "extraArgs": ["--lease-duration=30"],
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
    "podLabels": {"team": "platform"},
    "podAnnotations": {"example.com/scrape": "true"},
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


def template(values, namespace="webhook-proxy", release="webhook-proxy"):
    """Helm's output for these values, which are a dict or the text of a values file."""
    options = [f"--namespace={namespace}", "--kube-version=1.30.0", "--values=-"]
    done = subprocess.run(
        [tool("helm"), "template", release, CHART, *options],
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
