"""Who made a write."""

import re
from contextlib import suppress

from msgspec import Struct

from proxy.model import wire
from proxy.model.admission import Request
from proxy.model.patterns import Namespaces
from proxy.model.workloads import Reference

# Each controller has a ServiceAccount in kube-system, unless the controller manager writes for them all.
_COMPONENT = re.compile(
    r"system:(apiserver|kube-controller-manager|kube-scheduler|node:.+|serviceaccount:kube-system:.+)"
)
_SERVICE_ACCOUNT = "system:serviceaccount:"


class _Named(Struct):
    username: str = ""


class _Owners(Struct, rename="camel"):
    owner_references: list[Reference]


class _Owned(Struct):
    metadata: _Owners


def username_of(request: Request) -> str:
    """Empty if the review does not say."""
    try:
        return wire.read(_Named, request.user_info).username
    except wire.MalformedError:
        return ""


def is_component(username: str) -> bool:
    """Whether the user is a part of Kubernetes itself."""
    return _COMPONENT.fullmatch(username) is not None


def is_controller(request: Request, excluded: Namespaces) -> bool:
    """Whether the writer is a program that serves many objects with a few workers, and retries by itself.

    A component is, and so is a ServiceAccount of an excluded namespace. Any other controller shows itself by
    creating an object that it owns. Whoever pretends to be one gains nothing but an earlier 429.
    """
    name = username_of(request)
    if name.split(":")[2] in excluded if name.startswith(_SERVICE_ACCOUNT) else is_component(name):
        return True
    return request.operation == "CREATE" and any(each.controller for each in _owners(bytes(request.object)))


def _owners(obj: bytes) -> list[Reference]:
    """The object is read only up to the end of that list, since most of a large one lies after it."""
    if (start := obj.find(b'"ownerReferences"')) >= 0:
        with suppress(wire.MalformedError):
            return wire.read(_Owned, obj[: obj.find(b"]", start)] + b"]}}").metadata.owner_references
    return []


def is_secret_written_by(request: Request, username: str | None) -> bool:
    is_secret = (request.resource.group, request.resource.resource) == ("", "secrets")
    return is_secret and username_of(request) == username
