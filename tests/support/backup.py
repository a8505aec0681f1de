"""A backup of API objects, and a restore that goes about it as Velero does."""

from tests.support.waiting import eventually

# Velero restores these first, and all other resources in the order of their names.
_FIRST = ("customresourcedefinitions", "namespaces", "serviceaccounts", "secrets", "configmaps", "services")
_CLUSTER_SCOPED = {
    "customresourcedefinitions": "apis/apiextensions.k8s.io/v1",
    "namespaces": "api/v1",
    "clusterrolebindings": "apis/rbac.authorization.k8s.io/v1",
    "clusterroles": "apis/rbac.authorization.k8s.io/v1",
    "flowschemas": "apis/flowcontrol.apiserver.k8s.io/v1",
    "mutatingwebhookconfigurations": "apis/admissionregistration.k8s.io/v1",
    "validatingwebhookconfigurations": "apis/admissionregistration.k8s.io/v1",
    "webhookroutepolicies": "apis/webhookproxy.dev/v1alpha1",
}
_NAMESPACED = {
    "serviceaccounts": "api/v1",
    "secrets": "api/v1",
    "services": "api/v1",
    "deployments": "apis/apps/v1",
    "leases": "apis/coordination.k8s.io/v1",
    "rolebindings": "apis/rbac.authorization.k8s.io/v1",
    "roles": "apis/rbac.authorization.k8s.io/v1",
    "webhookroutes": "apis/webhookproxy.dev/v1alpha1",
}
_ROOTS = _CLUSTER_SCOPED | _NAMESPACED
BY_VELERO = {"velero.io/restore-name": "restore"}


def back_up(api, namespace=None):
    """Each object with its resource, in the order of a restore. It has no status, uid or version."""
    scope, resources = (f"namespaces/{namespace}/", _NAMESPACED) if namespace else ("", _ROOTS)
    query = "labelSelector=velero.io/exclude-from-backup!%3Dtrue"
    order = [each for each in _FIRST if each in resources] + sorted(resources.keys() - _FIRST)
    return [
        (resource, _portable(each))
        for resource in order
        for each in api.get(f"/{_ROOTS[resource]}/{scope}{resource}?{query}").ok()["items"]
    ]


def restore(api, backup, namespace=None, labels=None):
    """Creates each object once, by default in the namespace that it had. Returns the refusals."""
    refusals = []
    for resource, saved in backup:
        metadata = saved["metadata"] | ({"namespace": namespace} if namespace else {})
        metadata["labels"] = metadata.get("labels", {}) | (labels or {})
        scope = f"namespaces/{metadata['namespace']}/" if resource in _NAMESPACED else ""
        collection = f"/{_ROOTS[resource]}/{scope}{resource}"
        eventually(lambda path=collection: api.get(f"{path}?limit=1").ok())  # Its CRD may be new.
        answer = api.post(collection, saved | {"metadata": metadata})
        if answer.status != 201 and api.get(f"{collection}/{metadata['name']}").status != 200:
            refusals.append(answer.message)
    return refusals


def _portable(stored):
    kept = ("name", "namespace", "labels", "annotations")
    metadata = {key: value for key, value in stored["metadata"].items() if key in kept}
    return {key: value for key, value in stored.items() if key != "status"} | {"metadata": metadata}
