"""Who made a write."""

import re

from msgspec import Struct

from proxy.model import wire
from proxy.model.admission import Request
from proxy.model.patterns import Namespaces

# Each controller has a ServiceAccount in kube-system, unless the controller manager writes for them all.
_COMPONENT = re.compile(
    r"system:(apiserver|kube-controller-manager|kube-scheduler|node:.+|serviceaccount:kube-system:.+)"
)
_SERVICE_ACCOUNT = "system:serviceaccount:"


class _Named(Struct):
    username: str = ""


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
    """Whether the writer serves the whole cluster: a component, or a ServiceAccount of no tenant's."""
    name = username_of(request)
    return name.split(":")[2] in excluded if name.startswith(_SERVICE_ACCOUNT) else is_component(name)


def is_secret_written_by(request: Request, username: str | None) -> bool:
    is_secret = (request.resource.group, request.resource.resource) == ("", "secrets")
    return is_secret and username_of(request) == username
