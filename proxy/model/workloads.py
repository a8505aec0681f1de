"""What self-recovery reads of Pods, and of the objects that make and serve them, and of a Helm release."""

import hashlib
from typing import NamedTuple

from msgspec import Raw, Struct, field

from proxy.model import wire
from proxy.model.objects import LabelledMetadata

WORKLOAD_RESOURCES = ("deployments", "statefulsets", "daemonsets", "replicasets")  # In the group `apps`.


class Reference(Struct, rename="camel", frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class _Metadata(LabelledMetadata):
    owner_references: list[Reference] | None = None


class _TemplateMetadata(Struct):
    labels: dict[str, str] | None = None
    annotations: Raw = wire.NULL


class _Template(Struct):
    metadata: _TemplateMetadata = field(default_factory=_TemplateMetadata)
    spec: Raw = wire.NULL


class _Spec(Struct, rename="camel"):
    replicas: int | None = None
    template: _Template = field(default_factory=_Template)
    bound_object_ref: Reference = Reference()  # Of a TokenRequest.


class Written(Struct):
    """Any of these objects. A field that its kind lacks is empty."""

    metadata: _Metadata = field(default_factory=_Metadata)
    spec: _Spec = field(default_factory=_Spec)

    @property
    def controller(self) -> Reference | None:
        return next((each for each in self.metadata.owner_references or () if each.controller), None)


class HelmAnnotations(Struct, gc=False):
    release: str = field(default="", name="meta.helm.sh/release-name")


class _ReleasedMetadata(_Metadata):
    annotations: HelmAnnotations | None = None


class Released(Struct):
    """An object of any kind."""

    metadata: _ReleasedMetadata = field(default_factory=_ReleasedMetadata)

    def belongs_to(self, release: str) -> bool:
        """Whether it is an object of this Helm release, or a Secret or ConfigMap in which Helm records it."""
        own = self.metadata
        if any(each.controller for each in own.owner_references or ()):
            return False  # Controllers copy annotations from objects that others wrote.
        is_record = own.name.rpartition(".v")[0] == f"sh.helm.release.v1.{release}"
        return is_record or (own.annotations or HelmAnnotations()).release == release


class Workload(NamedTuple):
    resource: str
    name: str
    uid: str
    created: str
    owner: str | None  # The uid of its controller.
    replicas: int | None
    template: bytes  # A digest, which is the same for a Deployment and for its current ReplicaSet.

    @property
    def is_history(self) -> bool:
        """Whether it is a ReplicaSet that its owner keeps only for a rollback."""
        return self.resource == "replicasets" and bool(self.owner) and not self.replicas

    @classmethod
    def of(cls, resource: str, written: Written) -> "Workload":
        own, template, owner = written.metadata, written.spec.template, written.controller
        labels = {**(template.metadata.labels or {})}
        labels.pop("pod-template-hash", None)
        digest = hashlib.sha256(wire.encode([labels, template.metadata.annotations, template.spec])).digest()
        created, replicas = own.creation_timestamp or "", written.spec.replicas
        return cls(resource, own.name, own.uid, created, owner.uid if owner else None, replicas, digest)
