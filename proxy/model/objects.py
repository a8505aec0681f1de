"""The few fields that the proxy reads of other Kubernetes objects."""

from datetime import datetime
from typing import Any

from msgspec import Struct, field, to_builtins

from proxy.model import wire
from proxy.model.patterns import Namespaces

# Every Namespace is kept in memory. Most take 400 bytes, and one that several tools annotate a few thousand.
MAX_NAMESPACE_BYTES = 32 * 1024


class Metadata(Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None

    @property
    def created(self) -> datetime | None:
        """By the API server's clock."""
        return datetime.fromisoformat(self.creation_timestamp) if self.creation_timestamp else None


class Object(Struct, kw_only=True):
    metadata: Metadata = field(default_factory=Metadata)


class AnnotatedMetadata(Metadata):
    annotations: dict[str, str] = field(default_factory=dict)


class AnnotatedObject(Object, kw_only=True):
    """Apart from `Object`, because a route's annotations can be larger than the route."""

    metadata: AnnotatedMetadata = field(default_factory=AnnotatedMetadata)


class LabelledMetadata(Metadata):
    labels: dict[str, str] | None = None


class NamespaceMetadata(LabelledMetadata):
    generate_name: str | None = None
    annotations: dict[str, str] | None = None
    finalizers: list[str] | None = None


class Namespace(Object, kw_only=True):
    metadata: NamespaceMetadata = field(default_factory=NamespaceMetadata)
    spec: dict[str, Any] = field(default_factory=lambda: {"finalizers": ["kubernetes"]})
    status: dict[str, Any] = field(default_factory=lambda: {"phase": "Active"})

    def as_seen_by_cel(self) -> bytes:
        """`namespaceObject`, in JSON. Of one that is too large, only the name and the labels are kept."""
        metadata = {key: value for key, value in to_builtins(self.metadata).items() if value}
        whole = wire.encode({"metadata": metadata, "spec": self.spec, "status": self.status})
        if len(whole) <= MAX_NAMESPACE_BYTES:
            return whole
        return wire.encode({"metadata": {"name": self.metadata.name, "labels": self.metadata.labels}})


class ServicePort(Struct, frozen=True, gc=False):
    port: int
    protocol: str = "TCP"


class ServiceSpec(Struct, gc=False):
    type: str = "ClusterIP"
    cluster_ip: str | None = field(default=None, name="clusterIP")
    ports: tuple[ServicePort, ...] | None = None
    selector: dict[str, str] | None = None
    consent: Namespaces | None = None  # From the annotation: the other namespaces whose routes may name it.


class Service(AnnotatedObject):
    spec: ServiceSpec = field(default_factory=ServiceSpec)


class Secret(Object, rename="camel"):
    data: dict[str, bytes] | None = None
    string_data: dict[str, str] | None = None

    def contents(self) -> dict[str, bytes]:
        return _merged(self.data, self.string_data)


class ConfigMap(Object, rename="camel"):
    data: dict[str, str] | None = None
    binary_data: dict[str, bytes] | None = None

    def contents(self) -> dict[str, bytes]:
        return _merged(self.binary_data, self.data)


def _merged(binary: dict[str, bytes] | None, text: dict[str, str] | None) -> dict[str, bytes]:
    return {**(binary or {}), **{key: value.encode() for key, value in (text or {}).items()}}
