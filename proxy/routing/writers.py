"""Who made a write."""

import re
from contextlib import suppress

from msgspec import Struct

from proxy.model import wire
from proxy.model.admission import Request, Review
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


def is_controller(review: Review, excluded: Namespaces) -> bool:
    """Whether the writer is a program that serves many objects with a few workers, and retries by itself.

    A component is, and so is a ServiceAccount of an excluded namespace. Any other controller shows itself by
    creating an object that it owns. Whoever pretends to be one gains nothing but an earlier 429.
    """
    request, name = review.request, username_of(review.request)
    if name.split(":")[2] in excluded if name.startswith(_SERVICE_ACCOUNT) else is_component(name):
        return True
    if request.operation != "CREATE" or b'"ownerReferences"' not in review.body:
        return False
    with suppress(wire.MalformedError):
        return any(each.controller for each in wire.read(_Owned, request.object).metadata.owner_references)
    return False


def is_secret_written_by(request: Request, username: str | None) -> bool:
    is_secret = (request.resource.group, request.resource.resource) == ("", "secrets")
    return is_secret and username_of(request) == username
