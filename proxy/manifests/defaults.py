"""An object as webhooks see it, which is not as it was written.

Before admission the API server drops what is null or empty, and fills in defaults. A rule that reads
`object.spec.replicas` relies on that. This module knows the lasting defaults of Pods, workloads, Services and
Secrets, and those in a CRD's schema. A test compares them with the API server's.
"""

import base64
from copy import deepcopy
from typing import Any, NamedTuple

from proxy.manifests.documents import Document
from proxy.manifests.objects import is_definition
from proxy.routing.builtin import BUILT_IN_GROUPS

Manifest = dict[str, Any]


class _IfSet(NamedTuple):
    """The defaults within a field that stays unset. If it is a list, they are those of each item."""

    fields: Manifest


_PROBE = _IfSet(
    {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}
    | {"httpGet": _IfSet({"path": "/", "scheme": "HTTP"})}
)
_CONTAINER = _IfSet(
    {
        "resources": {},
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "ports": _IfSet({"protocol": "TCP"}),
        "env": _IfSet({"valueFrom": _IfSet({"fieldRef": _IfSet({"apiVersion": "v1"})})}),
        **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"), _PROBE),
    }
)
_FILES = dict.fromkeys(("secret", "configMap", "downwardAPI", "projected"), _IfSet({"defaultMode": 0o644}))
_POD = {
    "restartPolicy": "Always",
    "dnsPolicy": "ClusterFirst",
    "schedulerName": "default-scheduler",
    "securityContext": {},
    "terminationGracePeriodSeconds": 30,
    "containers": _CONTAINER,
    "initContainers": _CONTAINER,
    "volumes": _IfSet(_FILES | {"hostPath": _IfSet({"type": ""})}),
}
_TEMPLATE = {"template": {"metadata": {}, "spec": _POD}}
_REPLICATED = _TEMPLATE | {"replicas": 1}
_REVISED = {"revisionHistoryLimit": 10}
_SPECS: dict[str, Manifest] = {
    "Pod": _POD | {"enableServiceLinks": True, "serviceAccountName": "default"},
    "ReplicaSet": _REPLICATED,
    "ReplicationController": _REPLICATED,
    "Deployment": _REPLICATED
    | _REVISED
    | {"progressDeadlineSeconds": 600, "strategy": {"type": "RollingUpdate"}},
    "StatefulSet": _REPLICATED
    | _REVISED
    | {"podManagementPolicy": "OrderedReady", "updateStrategy": {"type": "RollingUpdate"}},
    "DaemonSet": _TEMPLATE | _REVISED | {"updateStrategy": {"type": "RollingUpdate"}},
    "Job": _TEMPLATE
    | {"parallelism": 1, "backoffLimit": 6, "completionMode": "NonIndexed", "suspend": False},
    "CronJob": {
        "concurrencyPolicy": "Allow",
        "suspend": False,
        "successfulJobsHistoryLimit": 3,
        "failedJobsHistoryLimit": 1,
        "jobTemplate": {"metadata": {}, "spec": _TEMPLATE},
    },
    "Service": {"type": "ClusterIP", "sessionAffinity": "None", "ports": _IfSet({"protocol": "TCP"})},
    "PersistentVolumeClaim": {"volumeMode": "Filesystem"},
}
_TEXT_MAPS = {"labels", "annotations", "data", "stringData", "matchLabels", "nodeSelector"}
# Kubernetes cannot tell false or 0 from unset in these, so `has` is false for them.
_DROPPED_IF_ZERO = {"hostNetwork", "hostPID", "hostIPC", "hostPort", "stdin", "tty", "paused"}


def as_admitted(written: Manifest, documents: list[Document]) -> Manifest:
    """`documents` may hold the object's CRD. What has the wrong type is left as it is."""
    document = Document("", "", written)
    if document.group not in BUILT_IN_GROUPS:
        custom = deepcopy(written) | {"metadata": _decoded(written.get("metadata") or {})}
        _follow_schema(custom, _schema_of(document, documents))
        return custom
    body: Manifest = _decoded(written)
    if document.kind in _SPECS:
        _fill(body, {"spec": _SPECS[document.kind]})
        _derive(document.kind, body["spec"])
    elif document.kind == "Secret":
        body.setdefault("type", "Opaque")
        if isinstance(texts := body.pop("stringData", None), dict):
            encoded = {key: base64.b64encode(str(text).encode()).decode() for key, text in texts.items()}
            body["data"] = document.at(dict, "data") | encoded
    return body


def _decoded(value: Any, field: str = "") -> Any:
    """A copy, as it comes out of Go's types."""
    if isinstance(value, list):
        return [_decoded(each) for each in value]
    if not isinstance(value, dict):
        return value
    if field in _TEXT_MAPS:
        return {key: "" if each is None else each for key, each in value.items()}
    if field in ("limits", "requests"):
        return {key: str(each) for key, each in value.items()}
    return {
        key: _decoded(each, key)
        for key, each in value.items()
        if each not in (None, []) and (each or key not in _TEXT_MAPS | _DROPPED_IF_ZERO)
    }


def _fill(value: Any, defaults: Manifest) -> None:
    for item in _mappings(value):
        for key, default in defaults.items():
            if isinstance(default, _IfSet):
                _fill(item.get(key), default.fields)
            elif isinstance(default, dict):
                _fill(item.setdefault(key, {}), default)
            else:
                item.setdefault(key, default)


def _derive(kind: str, spec: Any) -> None:
    """The defaults that depend on another field."""
    for port in _at(spec, "ports"):
        port.setdefault("targetPort", port.get("port"))
    for pod in (
        *_at(spec),
        *_at(spec, "template", "spec"),
        *_at(spec, "jobTemplate", "spec", "template", "spec"),
    ):
        for container in (*_at(pod, "containers"), *_at(pod, "initContainers")):
            name, _, digest = str(container.get("image")).rpartition("/")[2].partition("@")
            is_latest = name.endswith(":latest") or not (digest or ":" in name)
            container.setdefault("imagePullPolicy", "Always" if is_latest else "IfNotPresent")
            for limits in _at(container, "resources", "limits") if kind == "Pod" else ():
                _fill(container["resources"], {"requests": limits})


def _at(value: Any, *path: str) -> list[Manifest]:
    """The mappings at this path, through any lists on the way."""
    found = _mappings(value)
    for key in path:
        found = [child for each in found for child in _mappings(each.get(key))]
    return found


def _mappings(value: Any) -> list[Manifest]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def _schema_of(document: Document, documents: list[Document]) -> Manifest:
    schemas = (
        schema
        for each in filter(is_definition, documents)
        if (each.at(str, "spec", "group"), each.at(str, "spec", "names", "kind"))
        == (document.group, document.kind)
        for version in _at(each.body, "spec", "versions")
        if version.get("name") == document.version
        for schema in _at(version, "schema", "openAPIV3Schema")
    )
    return next(schemas, {})


def _follow_schema(value: Any, schema: Manifest) -> None:
    if isinstance(value, list):
        for items in _at(schema, "items"):
            for each in value:
                _follow_schema(each, items)
    elif isinstance(value, dict):
        fields = {key: each for each in _at(schema, "additionalProperties") for key in value}
        fields |= {key: each for all_ in _at(schema, "properties") for key in all_ for each in _at(all_, key)}
        for key, field in fields.items():
            if value.get(key, ...) is None and not field.get("nullable"):
                del value[key]
            if "default" in field:
                value.setdefault(key, deepcopy(field["default"]))
            _follow_schema(value.get(key), field)
