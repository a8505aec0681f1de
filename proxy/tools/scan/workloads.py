"""The objects that workloads would make.

A CronJob between its runs, or a Deployment at 0 replicas, has no Pod to replay. Yet its next Pod must pass
the webhooks, and when that fails only a controller is told. So a scan builds the object as that controller
would, and replays its creation.
"""

from proxy.model.discovery import Served
from proxy.routing.builtin import BUILT_IN
from proxy.tools.scan.bodies import Manifest, to_create

_BY_KIND = {each.kind: each for each in BUILT_IN.served}
_POD_MAKERS = (
    "CronJob",
    "DaemonSet",
    "Deployment",
    "Job",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
)
# For the group and name of a resource, the workloads that make its objects.
MAKERS = {
    ("", "pods"): [_BY_KIND[kind] for kind in _POD_MAKERS],
    ("batch", "jobs"): [_BY_KIND["CronJob"]],
}
_HASH = "scan"  # Stands for the digest of a template, which controllers put in names and labels.


def made_by(maker: Served, workload: Manifest, served: Served) -> Manifest | None:
    """The workload's next object of the resource `served`. None if it will make no more."""
    if not workload["spec"].get("template", True) or _is_spent(maker.kind, workload):
        return None
    made = {**workload, "apiVersion": f"{maker.group}/{maker.version}".lstrip("/"), "kind": maker.kind}
    while made["kind"] != served.kind:
        made = _next(made)
    body = to_create(served, made)
    if maker.kind != "StatefulSet":  # The API server shortens a prefix that is too long.
        body["metadata"]["generateName"] = body["metadata"].pop("name").removesuffix(_HASH)
    return body


def _is_spent(kind: str, workload: Manifest) -> bool:
    """A Job that has finished, or a ReplicaSet for which its Deployment speaks or that is only history."""
    if kind == "Job":
        conditions = workload.get("status", {}).get("conditions") or ()
        return any(each["type"] in ("Complete", "Failed") and each["status"] == "True" for each in conditions)
    owners = [
        each["kind"] for each in workload["metadata"].get("ownerReferences", ()) if each.get("controller")
    ]
    is_replicated = kind in ("ReplicaSet", "ReplicationController")
    return (
        is_replicated and bool(owners) and (owners == ["Deployment"] or not workload["spec"].get("replicas"))
    )


def _next(owner: Manifest) -> Manifest:
    """What the owner's controller creates."""
    spec, name = owner["spec"], owner["metadata"]["name"]
    match owner["kind"]:
        case "CronJob":
            return _owned(owner, "batch/v1", "Job", spec["jobTemplate"], {})
        case "Deployment":
            template = _labelled(spec["template"], {"pod-template-hash": _HASH})
            return _owned(owner, "apps/v1", "ReplicaSet", template | {"spec": {"template": template}}, {})
        case "Job" if not spec.get("manualSelector"):
            labels = dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), name)
            return _owned(owner, "v1", "Pod", spec["template"], labels)
        case "DaemonSet":
            return _owned(owner, "v1", "Pod", spec["template"], {"controller-revision-hash": _HASH})
        case "StatefulSet":
            return _first_of_set(owner)
    return _owned(owner, "v1", "Pod", spec["template"], {})


def _first_of_set(owner: Manifest) -> Manifest:
    spec, index = owner["spec"], str(owner["spec"].get("ordinals", {}).get("start", 0))
    name = f"{owner['metadata']['name']}-{index}"
    labels = {
        "controller-revision-hash": _HASH,
        "statefulset.kubernetes.io/pod-name": name,
        "apps.kubernetes.io/pod-index": index,
    }
    pod = _owned(owner, "v1", "Pod", spec["template"], labels)
    volumes = {each["name"]: each for each in pod["spec"].get("volumes", ())}
    for claim in (each["metadata"]["name"] for each in spec.get("volumeClaimTemplates", ())):
        volumes[claim] = {"name": claim, "persistentVolumeClaim": {"claimName": f"{claim}-{name}"}}
    identity = {"hostname": name, "subdomain": spec.get("serviceName", ""), "volumes": [*volumes.values()]}
    return pod | {"metadata": pod["metadata"] | {"name": name}, "spec": pod["spec"] | identity}


def _owned(owner: Manifest, api_version: str, kind: str, template: Manifest, labels: Manifest) -> Manifest:
    name, uid = owner["metadata"]["name"], owner["metadata"]["uid"]
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid}
    written = _labelled(template, labels)["metadata"]
    metadata = {key: written[key] for key in ("labels", "annotations", "finalizers") if written.get(key)}
    metadata |= {
        "name": f"{name[:240]}-{_HASH}",
        "uid": uid,
        "ownerReferences": [reference | {"controller": True}],
    }
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": template["spec"]}


def _labelled(template: Manifest, labels: Manifest) -> Manifest:
    metadata = template.get("metadata", {})
    return template | {"metadata": metadata | {"labels": metadata.get("labels", {}) | labels}}
