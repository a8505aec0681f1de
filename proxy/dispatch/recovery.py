"""Self-recovery: which writes go on without a `Fail` webhook whose backend cannot be reached.

A backend lives in the namespace whose writes it reviews. Once it is down, its own webhooks would refuse the
writes that bring it back. Such a write is *covered* if all of these hold:

1. It is a step in the restart of a backend. `_STEPS` lists them. The backend may be that of any route in the
   namespace, or two that are down would block each other.
2. The writer is one of the cluster's components, or may change the route and so could switch it off anyway.
3. What a controller creates, it creates for the backend's own workload.

The third is needed because labels prove nothing. Whoever may create a Job or a ReplicaSet can give it the
backend's labels, and the cluster's own controller then writes the Pod. Kubernetes does not record who made a
workload, but nobody can forge its age. So the oldest workload that the Service selects is the backend's.

A write to the route's own Helm release is covered too, if the writer may change the route. An upgrade writes
all of a release's objects, and an uninstall deletes the Service first and the route last.

What the review does not show is looked up, and whatever cannot be found out is not covered.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple, Protocol, TypeVar

from proxy.model import wire
from proxy.model.admission import Labels, Request, User
from proxy.model.objects import ServiceSpec
from proxy.model.workloads import WORKLOAD_RESOURCES, Reference, Released, Workload, Written
from proxy.routing.route import Route
from proxy.routing.table import RouteTable
from proxy.routing.writers import is_component

T = TypeVar("T", Released, Written)

# The API versions of the workloads for which the controller manager creates objects.
_BUILT_IN_OWNERS = ("v1", "apps/v1", "batch/v1")
_SERVICE_NAME_LABEL = "kubernetes.io/service-name"


class _Link(Enum):
    """How a write is tied to a backend."""

    LABELS = auto()  # The Service selects the object's labels.
    TEMPLATE = auto()  # The Service selects the labels of the object's Pod template.
    POD_NAME = auto()  # The write names a Pod that the Service selects.
    BOUND_POD = auto()  # The token is bound to a Pod that the Service selects.
    WORKLOAD_NAME = auto()  # The write names a workload whose Pods the Service selects.
    SERVICE_NAME = auto()  # The object has the Service's name.
    SERVICE_LABEL = auto()  # The object names the Service in a label.
    NAMESPACE = auto()  # Creating or evicting any Pod fails unless the API server can update this count.


# By group, resource and subresource.
_STEPS = {
    ("", "pods", ""): _Link.LABELS,
    ("", "pods", "status"): _Link.LABELS,
    ("", "pods", "binding"): _Link.POD_NAME,
    ("", "bindings", ""): _Link.POD_NAME,
    ("", "pods", "eviction"): _Link.POD_NAME,
    ("", "serviceaccounts", "token"): _Link.BOUND_POD,
    ("", "endpoints", ""): _Link.SERVICE_NAME,
    ("discovery.k8s.io", "endpointslices", ""): _Link.SERVICE_LABEL,
    ("", "resourcequotas", "status"): _Link.NAMESPACE,
    ("policy", "poddisruptionbudgets", "status"): _Link.NAMESPACE,
    ("apps", "controllerrevisions", ""): _Link.LABELS,
    **{("apps", each, ""): _Link.TEMPLATE for each in WORKLOAD_RESOURCES},
    **{("apps", each, "status"): _Link.TEMPLATE for each in WORKLOAD_RESOURCES},
    **{("apps", each, "scale"): _Link.WORKLOAD_NAME for each in WORKLOAD_RESOURCES},
}


class Lookups(Protocol):
    """Questions to the cluster. One that cannot be answered gives False, or nothing."""

    async def may_change(self, user: User, route: Route) -> bool: ...

    async def pod_labels(self, namespace: str, name: str) -> Labels: ...

    async def workloads(self, namespace: str, selector: Labels) -> Sequence[Workload]:
        """Those whose Pods have these labels."""


class _Backend(NamedTuple):
    service: str
    selector: Labels

    def selects(self, labels: Labels | None) -> bool:
        return bool(self.selector) and self.selector.items() <= (labels or {}).items()


class SelfRecovery:
    """With route files there is no cluster to ask, so `lookups` is None and the review alone decides."""

    def __init__(self, table: RouteTable, lookups: Lookups | None = None) -> None:
        self._table, self._lookups = table, lookups

    async def covers(self, route: Route, request: Request) -> bool:
        """Whether the write may go on without the webhooks of `route`, whose backend cannot be reached."""
        return route.self_recovery and (
            await self._is_restart(route, request) or await self._is_release(route, request)
        )

    async def _is_release(self, route: Route, request: Request) -> bool:
        if not (route.release and self._lookups) or request.sub_resource:
            return False
        try:
            user, versions = wire.read(User, request.user_info), _versions(Released, request)
        except wire.MalformedError:
            return False
        is_own = bool(versions) and all(each.belongs_to(route.release) for each in versions)
        return is_own and not is_component(user.username) and await self._lookups.may_change(user, route)

    async def _is_restart(self, route: Route, request: Request) -> bool:
        link = _STEPS.get((request.resource.group, request.resource.resource, request.sub_resource))
        if not link:
            return False
        try:
            user, versions = wire.read(User, request.user_info), _versions(Written, request)
        except wire.MalformedError:
            return False
        # What costs nothing comes first, so that an ordinary refusal causes no look-up.
        backends = [
            backend
            for backend in self._backends(request.namespace)
            if versions and all(_fits(link, backend, each) for each in versions)
        ]
        if not backends or not await self._is_trusted(user, route):
            return False
        owner = _acting_for(user, request, versions[0]) if link in (_Link.LABELS, _Link.TEMPLATE) else None
        for backend in backends:
            if await self._is_named(link, backend, request, versions[0]) and (
                owner is None or await self._runs(owner, backend, request.namespace)
            ):
                return True
        return False

    def _backends(self, namespace: str) -> list[_Backend]:
        found = {
            route.target.service: _Backend(route.target.service, service.selector or {})
            for route in self._table.routes(namespace).values()
            if not route.is_shared and isinstance(service := self._table.service(route), ServiceSpec)
        }
        return list(found.values())

    async def _is_trusted(self, user: User, route: Route) -> bool:
        if is_component(user.username) or "system:masters" in (user.groups or ()):
            return True
        return self._lookups is not None and await self._lookups.may_change(user, route)

    async def _is_named(self, link: _Link, backend: _Backend, request: Request, written: Written) -> bool:
        """If the write only names a Pod or a workload: whether that is the backend's."""
        if link not in (_Link.POD_NAME, _Link.BOUND_POD, _Link.WORKLOAD_NAME):
            return True
        if self._lookups is None or not backend.selector:
            return False
        if link is _Link.WORKLOAD_NAME:
            selected = await self._lookups.workloads(request.namespace, backend.selector)
            return (request.resource.resource, request.name) in ((w.resource, w.name) for w in selected)
        pod = written.spec.bound_object_ref.name if link is _Link.BOUND_POD else request.name
        return backend.selects(await self._lookups.pod_labels(request.namespace, pod))

    async def _runs(self, owner: Reference, backend: _Backend, namespace: str) -> bool:
        """Whether `owner` is the backend's own workload, or makes the very same Pods."""
        if self._lookups is None:
            return owner.api_version == "apps/v1"
        selected = await self._lookups.workloads(namespace, backend.selector)
        own = _own_templates(selected)
        return any(each.uid == owner.uid and each.template in own for each in selected)


def _versions(model: type[T], request: Request) -> list[T]:
    """The object and the old object, as far as the operation has them."""
    return [wire.read(model, each) for each in (request.object, request.old_object) if each != wire.NULL]


def _fits(link: _Link, backend: _Backend, written: Written) -> bool:
    """Whether the object belongs to the backend, as far as the object shows."""
    match link:
        case _Link.LABELS:
            return backend.selects(written.metadata.labels)
        case _Link.TEMPLATE:
            return backend.selects(written.spec.template.metadata.labels)
        case _Link.SERVICE_NAME:
            return written.metadata.name == backend.service
        case _Link.SERVICE_LABEL:
            return (written.metadata.labels or {}).get(_SERVICE_NAME_LABEL) == backend.service
        case _Link.BOUND_POD:
            return written.spec.bound_object_ref.kind == "Pod"
        case _:
            return True


def _acting_for(user: User, request: Request, written: Written) -> Reference | None:
    """The owner for which a controller creates the object. Its author may be anybody."""
    owner = written.controller if request.operation == "CREATE" else None
    is_controller = owner and (is_component(user.username) or owner.api_version in _BUILT_IN_OWNERS)
    return owner if is_controller else None


def _own_templates(selected: Sequence[Workload]) -> set[bytes]:
    """That of the oldest workload and, while it rolls out, that of the ReplicaSet which it is replacing.

    An owner reference alone proves nothing, since a Deployment adopts any ReplicaSet that has its labels.
    """
    # Ages are whole seconds, so a Deployment is often as old as its first ReplicaSet.
    by_age = sorted(selected, key=lambda each: (each.created, each.resource == "replicasets"))
    current = [each for each in by_age if not each.is_history]
    own = current[:1]
    if own and own[0].resource == "deployments" and own[0].replicas:
        own += [each for each in current if (each.resource, each.owner) == ("replicasets", own[0].uid)][:1]
    return {each.template for each in own}
