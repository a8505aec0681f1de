"""What users do. An action takes a Tenant, and returns the last response and the path of its object."""

from tests.support import manifests

GROUP = "shop.example"
NAME = "thing"
SPEC = {"size": 1, "items": ["a", "b", "c"], "nested": {"key": "value"}, "replicas": 1}

_OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_SUBRESOURCES = {
    "status": {},
    "scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"},
}
WIDGET_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"widgets.{GROUP}"},
    "spec": {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [
            {
                "name": version,
                "served": True,
                "storage": version == "v1",
                "schema": {"openAPIV3Schema": _OPEN},
                "subresources": _SUBRESOURCES,
            }
            for version in ("v1", "v2", "v3")
        ],
    },
}


def widget(version="v1", spec=SPEC, **metadata):
    metadata = {"name": NAME, **metadata}
    return {"apiVersion": f"{GROUP}/{version}", "kind": "Widget", "metadata": metadata, "spec": spec}


def pod():
    return manifests.pod(NAME)


def config_map(**data):
    return manifests.config_map(NAME, data=data)


def autoscaler(version):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    return {
        "apiVersion": f"autoscaling/{version}",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": NAME},
        "spec": {"scaleTargetRef": target, "maxReplicas": 3},
    }


def _path(tenant, manifest):
    return tenant.path(f"{manifest['kind'].lower()}s/{NAME}", manifest["apiVersion"])


def creating(manifest, query=""):
    return lambda tenant: (tenant.create(manifest, query), _path(tenant, manifest))


create = creating(widget())


def after_creating(manifest, method, suffix="", body=None):
    """Create the object, then make one more request at or under its path."""

    def action(tenant):
        tenant.create(manifest).ok()
        path = _path(tenant, manifest)
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        return tenant.api.request(method, path + suffix, body, headers), path

    return action


def updating(changes, manifest=None, subresource=""):
    return after_creating(manifest or widget(), "PATCH", subresource, changes)


def scaling(version):
    return updating({"spec": {"replicas": 2}}, widget(version), "/scale")


update = updating({"spec": {"size": 2}})
update_status = updating({"status": {"phase": "Done"}}, subresource="/status")
delete = after_creating(widget(), "DELETE")
# With no node, an exec that is admitted ends in 400.
execute = after_creating(pod(), "POST", "/exec?command=ls&stdout=true")
evict = after_creating(
    pod(), "POST", "/eviction", {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": NAME}}
)


def delete_collection(tenant):
    tenant.create(widget()).ok()
    return tenant.api.delete(tenant.path("widgets", f"{GROUP}/v1")), _path(tenant, widget())


def apply(tenant):
    path = _path(tenant, widget())
    return tenant.api.patch(f"{path}?fieldManager=user", widget(), "application/apply-patch+yaml"), path


def recording_event(api_version):
    def action(tenant):
        subject = {"kind": "Pod", "name": "web", "namespace": tenant.namespace}
        core = {"involvedObject": subject, "message": "started"}
        modern = {
            "regarding": subject,
            "note": "started",
            "eventTime": "2024-01-01T00:00:00.000000Z",
            "reportingController": "example.com/tests",
            "reportingInstance": "one",
            "action": "Start",
        }
        event = {"apiVersion": api_version, "kind": "Event", "metadata": {"name": NAME}}
        event |= {"reason": "Started", "type": "Normal", **(core if api_version == "v1" else modern)}
        return creating(event)(tenant)

    return action
