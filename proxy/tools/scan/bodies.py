"""A stored object, as the body of a request that could have been sent."""

import json
from collections.abc import Iterator
from typing import Any

from proxy.model import wire
from proxy.model.discovery import Served

Manifest = dict[str, Any]

# The API server sets these. With `generateName`, it would answer a name that exists with Retry-After.
_SET_ON_CREATE = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "generateName",
)
_JOB_UID_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")


def to_update(served: Served, stored: Manifest) -> Manifest:
    """The items of a list may lack their type."""
    api_version = f"{served.group}/{served.version}".removeprefix("/")
    return {**stored, "apiVersion": api_version, "kind": served.kind}


def to_create(served: Served, stored: Manifest) -> Manifest:
    """The object without the fields that the cluster added, which it refuses in a new object."""
    body: Manifest = wire.read(Manifest, wire.encode(to_update(served, stored)))  # A deep copy.
    _drop(body["metadata"], *_SET_ON_CREATE)
    if "status" in served.subresources:
        _drop(body, "status")
    match served.group, served.resource:
        case "", "services":
            _release_allocations(body["spec"], json.dumps(stored["metadata"].get("managedFields")))
        case "", "pods":
            _drop(body["spec"], "ephemeralContainers")
            for term in _placement_terms(body["spec"]):
                _unmerge_label_keys(term, body["metadata"].get("labels", {}))
        case "batch", "jobs" if not body["spec"].get("manualSelector"):
            _drop(body["spec"], "selector")
            for metadata in (body["metadata"], body["spec"]["template"].get("metadata", {})):
                _drop(metadata.get("labels", {}), *_JOB_UID_LABELS)
    return body


def _release_allocations(spec: Manifest, managed_fields: str) -> None:
    """An address or a port that a client asked for stays, since a webhook may have a rule about it."""

    def was_allocated(field: str) -> bool:
        return f'"f:{field}"' not in managed_fields

    if spec.get("clusterIP") != "None" and was_allocated("clusterIP") and was_allocated("clusterIPs"):
        _drop(spec, "clusterIP", "clusterIPs")
    if was_allocated("healthCheckNodePort"):
        _drop(spec, "healthCheckNodePort")
    if was_allocated("nodePort"):
        for port in spec.get("ports", ()):
            _drop(port, "nodePort")


def _placement_terms(spec: Manifest) -> Iterator[Manifest]:
    yield from spec.get("topologySpreadConstraints", ())
    for kind in ("podAffinity", "podAntiAffinity"):
        affinity = spec.get("affinity", {}).get(kind, {})
        yield from affinity.get("requiredDuringSchedulingIgnoredDuringExecution", ())
        for each in affinity.get("preferredDuringSchedulingIgnoredDuringExecution", ()):
            yield each["podAffinityTerm"]


def _unmerge_label_keys(term: Manifest, labels: Manifest) -> None:
    """The API server adds each of these labels to a new Pod's selector, and refuses one that is there."""
    merged = labels.keys() & {*term.get("matchLabelKeys", ()), *term.get("mismatchLabelKeys", ())}
    if expressions := term.get("labelSelector", {}).get("matchExpressions"):
        expressions[:] = [each for each in expressions if each["key"] not in merged]


def _drop(mapping: Manifest, *keys: str) -> None:
    for key in keys:
        mapping.pop(key, None)
