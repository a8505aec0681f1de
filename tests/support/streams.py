"""The parts of an operator's install stream, and running `import --rewrite` on them."""

import tempfile
from pathlib import Path

from proxy.manifests.yaml_syntax import Reader
from tests.support.commands import configuration, native, run

HOME, RBAC = "shop-system", "rbac.authorization.k8s.io"


class Split:
    """The two streams of a rewrite into team-a."""

    def __init__(self, *objects, flags=()):
        with tempfile.TemporaryDirectory() as directory:
            file = Path(directory) / "admin.yaml"
            self.result = run(
                "import", "-n", "team-a", "--rewrite", "--admin-output", file, *flags, stdin=list(objects)
            )
            assert self.result.status == 0, self.result.err
            self.admin_text = file.read_text()
        self.tenant, self.admin = self.result.objects, Reader(self.admin_text.encode(), print).documents()
        self.notes = self.result.notes
        comments = self.admin_text.partition("\n---\n")[0].splitlines()
        self.summary = " ".join(word for line in comments for word in line.removeprefix("#").split())

    def one(self, kind, name=None):
        (found,) = (e for e in self.tenant if e["kind"] == kind and name in (None, e["metadata"]["name"]))
        return found

    def trust(self):
        backend = self.one("WebhookRoute")["spec"]["backend"]
        if "caFrom" in backend:
            return "{kind}/{name}:{key}".format(**backend["caFrom"])
        return "issued" if backend.get("issueCertificate") else backend["caBundle"]


def names_in(objects, *kinds):
    return [f"{e['kind']} {e['metadata']['name']}" for e in objects if not kinds or e["kind"] in kinds]


def rights_in(objects, kind="Role"):
    """Each as `verb group/resource`."""
    rules = [rule for each in objects if each["kind"] == kind for rule in each["rules"]]
    return {f"{v} {g}/{r}" for e in rules for v in e["verbs"] for g in e["apiGroups"] for r in e["resources"]}


def manifest(api_version, kind, name, namespace=HOME, annotations=None, **fields):
    metadata = {"name": name, "namespace": namespace, "annotations": annotations}
    metadata = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def may(verbs, resources, group=""):
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def role(*rules, name="shop", namespace=None, **fields):
    """With no namespace, a ClusterRole."""
    kind = "Role" if namespace else "ClusterRole"
    return manifest(f"{RBAC}/v1", kind, name, namespace, rules=list(rules), **fields)


def binding(role_name="shop", *subjects, namespace=None, kind=None):
    """With no namespace, a ClusterRoleBinding. By default it binds the ServiceAccount `shop`."""
    reference = {"kind": kind or ("Role" if namespace else "ClusterRole"), "name": role_name}
    subjects = list(subjects) or [{"kind": "ServiceAccount", "name": "shop", "namespace": HOME}]
    own_kind = "RoleBinding" if namespace else "ClusterRoleBinding"
    return manifest(f"{RBAC}/v1", own_kind, role_name, namespace, roleRef=reference, subjects=subjects)


def workload(*args, kind="Deployment", name="shop", secrets=(), env=None, namespace=HOME):
    """Each Secret is mounted at /NAME."""
    container = {
        "name": "main",
        "args": list(args),
        "env": [{"name": key, "value": value} for key, value in (env or {}).items()],
        "volumeMounts": [{"name": each, "mountPath": f"/{each}"} for each in secrets],
    }
    volumes = [{"name": each, "secret": {"secretName": each}} for each in secrets]
    pod = {"serviceAccountName": "shop", "containers": [container], "volumes": volumes}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    return manifest(
        "batch/v1" if kind == "Job" else "apps/v1", kind, name, namespace, spec={"template": template}
    )


def pod_of(manifest):
    return manifest["spec"]["template"]["spec"]


def served(*rules, namespace=HOME, annotations=None, service_annotations=None, **client):
    """A webhook, and the Service `shop` that leads to the workload of that name."""
    hook = native("a.example", *rules, client={"service": {"name": "shop", "namespace": namespace}, **client})
    service = manifest(
        "v1", "Service", "shop", namespace, service_annotations, spec={"selector": {"app": "shop"}}
    )
    return [configuration(hook, annotations=annotations or {}), service]
