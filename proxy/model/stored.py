"""Routes, policies and Services as a cluster holds them: unchecked, and of whatever size a tenant chose."""

from collections.abc import Iterable
from functools import cache

from msgspec import Raw, Struct, field
from msgspec.structs import astuple, replace

from proxy.model import names, wire
from proxy.model.interning import Interner
from proxy.model.objects import Metadata, Object, ServicePort, ServiceSpec
from proxy.model.patterns import Namespaces
from proxy.model.workloads import HelmAnnotations

# Real selectors have a few labels. The API server stores a hundred thousand, which take 15 MB once decoded.
MAX_SELECTOR_BYTES = 4096
MAX_APPLIED_POLICIES = 32  # In one route's status. Those that decide something come first.
BACKEND_HEALTHY = "BackendHealthy"

# Most statuses say the same. One copy of their words saves a fifth of a route's memory.
_interned = Interner(64)


class Condition(Struct, rename="camel", frozen=True, gc=False):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    observed_generation: int = 0
    last_transition_time: str = ""

    def following(self, earlier: Iterable["Condition"]) -> "Condition":
        """This condition, with the earlier one's lastTransitionTime if its status is the same."""
        same = (each for each in earlier if (each.type, each.status) == (self.type, self.status))
        since = next((each.last_transition_time for each in same), None)
        return replace(self, last_transition_time=since or wire.timestamp())


class AppliedPolicy(Struct, frozen=True, gc=False):
    name: str
    sets: tuple[str, ...] = ()


class RouteStatus(Struct, rename="camel", frozen=True, gc=False):
    observed_generation: int = 0
    conditions: tuple[Condition, ...] = ()
    policies: tuple[AppliedPolicy, ...] | None = None

    def condition(self, type_: str) -> Condition | None:
        return next((each for each in self.conditions if each.type == type_), None)

    def is_ready(self, generation: int) -> bool:
        ready = self.condition("Ready")
        return ready is not None and (ready.status, ready.observed_generation) == ("True", generation)


class _RouteMetadata(Metadata):
    annotations: HelmAnnotations | None = None


class StoredRoute(Object, kw_only=True):
    metadata: _RouteMetadata = field(default_factory=_RouteMetadata)
    spec: Raw = wire.NULL
    status: Raw = wire.NULL

    @property
    def release(self) -> str:
        return self.metadata.annotations.release if self.metadata.annotations else ""

    def read_status(self) -> RouteStatus:
        """The status is the proxy's to write, so one that it cannot read counts as empty."""
        try:
            status = wire.read(RouteStatus, self.status)
        except wire.MalformedError:
            return RouteStatus()
        conditions = tuple(Condition(*map(_interned, astuple(each))) for each in status.conditions)
        return RouteStatus(status.observed_generation, conditions, _interned(status.policies))


class PolicyStatus(Struct, rename="camel", frozen=True):
    observed_generation: int = 0
    selected_namespaces: int = 0
    conditions: tuple[Condition, ...] = ()


class StoredPolicy(Object):
    spec: Raw = wire.NULL
    status: PolicyStatus | None = None


class _ServiceAnnotations(Struct):
    allowed_namespaces: str | None = field(default=None, name=names.ALLOWED_NAMESPACES)


class _ServiceMetadata(Metadata):
    annotations: _ServiceAnnotations = field(default_factory=_ServiceAnnotations)


class _StoredSpec(Struct):
    type: str = "ClusterIP"
    cluster_ip: str | None = field(default=None, name="clusterIP")
    ports: tuple[ServicePort, ...] | None = None
    selector: Raw = wire.NULL


class StoredService(Object, kw_only=True):
    metadata: _ServiceMetadata = field(default_factory=_ServiceMetadata)
    spec: _StoredSpec = field(default_factory=_StoredSpec)

    def needed(self) -> ServiceSpec:
        """Only what a route to this Service could use. Every Service of the cluster is kept like this."""
        spec, consent = self.spec, Namespaces.of_annotation(self.metadata.annotations.allowed_namespaces)
        if spec.cluster_ip in (None, "", "None"):
            return ServiceSpec(spec.type, spec.cluster_ip, consent=consent)
        ports = tuple(_tcp_port(each.port) for each in spec.ports or () if each.protocol == "TCP")
        short = spec.selector != wire.NULL and len(spec.selector) <= MAX_SELECTOR_BYTES
        selector = wire.read(dict[str, str], spec.selector) if short else None
        return ServiceSpec(spec.type, spec.cluster_ip, ports, selector, consent)


@cache  # There are only 65,535.
def _tcp_port(number: int) -> ServicePort:
    return ServicePort(number)
