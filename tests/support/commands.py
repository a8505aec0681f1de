"""Running `import` and `check` as the command line does, but in this process."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

import yaml

from proxy.cli.main import run_command
from tests.support.tools import ROOT
from tests.support.waiting import eventually

FIXTURES = ROOT / "tests" / "fixtures"


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def objects(self):
        return list(yaml.load_all(self.out, yaml.CSafeLoader))

    @property
    def routes(self):
        return [each for each in self.objects if each["kind"] == "WebhookRoute"]

    def notes(self, level):
        return "\n".join(line for line in self.err.splitlines() if line.startswith(f"{level}: "))


def run(*arguments, stdin=b""):
    """`stdin` is bytes, text, or a list of objects."""
    if isinstance(stdin, list):
        stdin = "\n---\n".join(map(json.dumps, stdin))
    stream = io.TextIOWrapper(io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin))
    with (
        mock.patch.multiple(sys, argv=["webhook-proxy", *map(str, arguments)], stdin=stream),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
    ):
        try:
            status = run_command()
        except SystemExit as stop:
            status = stop.code
    return Result(status, out.getvalue(), err.getvalue())


def native(name="hook.example.com", *rules, service="backend", client=None, **fields):
    """A native webhook. `client` overrides fields of its clientConfig."""
    default = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "resources": ["configmaps"],
        "operations": ["CREATE"],
    }
    return {
        "name": name,
        "clientConfig": {"service": {"name": service}, **(client or {})},
        "rules": list(rules) or [default],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        **fields,
    }


def configuration(*webhooks, kind="Validating", name="hooks", **metadata):
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": f"{kind}WebhookConfiguration",
        "metadata": {"name": name, **metadata},
        "webhooks": list(webhooks),
    }


def admission_policy(name="policy", **spec):
    """By default it denies every new ConfigMap."""
    default = {
        "matchConstraints": {"resourceRules": native()["rules"]},
        "validations": [{"expression": "false"}],
    }
    return _cluster_wide("ValidatingAdmissionPolicy", name, default | spec)


def binding(policy="policy", name=None, **spec):
    default = {"policyName": policy, "validationActions": ["Deny"]}
    return _cluster_wide("ValidatingAdmissionPolicyBinding", name or policy, default | spec)


def _cluster_wide(kind, name, spec):
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    }


def definition(name, scope="Namespaced", versions=("v1",), subresources=()):
    """The CRD of `name`, which is plural.group."""
    plural, _, group = name.partition(".")
    version = {
        "served": True,
        "schema": {"openAPIV3Schema": {"type": "object"}},
        "subresources": {each: {} for each in subresources},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"plural": plural, "kind": plural.removesuffix("s").title()},
            "versions": [{"name": each, "storage": each == versions[0], **version} for each in versions],
        },
    }


def admin_kubeconfig(tenant):
    """The kubeconfig of a user whose only right is the built-in `admin` role in the tenant's namespace."""
    plane, user = tenant.plane, f"admin-of-{tenant.namespace}"
    plane.kubectl(
        "create", "rolebinding", user, "-n", tenant.namespace, "--clusterrole=admin", f"--user={user}"
    )
    client = plane.client(user=user)
    eventually(lambda: client.get(tenant.routes).status == 200)
    return plane.kubeconfig(user=user)
