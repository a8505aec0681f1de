"""The objects that tell the API server how to reach the proxy: webhook configurations, and CRDs."""

import base64
from collections.abc import Iterator
from typing import Any

from msgspec import Raw, Struct, field

from proxy.model import names, wire
from proxy.model.names import NAME_LABEL
from proxy.model.objects import AnnotatedMetadata, AnnotatedObject
from proxy.model.pruning import Version

# In every entry, so that the label works while the proxy is down.
NOT_BYPASSED = {"key": names.BYPASS_LABEL, "operator": "NotIn", "values": ["true"]}
COLLECTIONS = {
    "validating": "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
    "mutating": "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
}
PATHS = {"validating": "/validate", "mutating": "/mutate"}  # Where each type's entries lead.
_RELEASED = f"released.{names.GROUP}/"


class Configuration(AnnotatedObject):
    webhooks: list[dict[str, Any]] | None = None

    def client_configs(self) -> Iterator[dict[str, Any]]:
        return (webhook["clientConfig"] for webhook in self.webhooks or ())

    def selected_namespaces(self) -> set[str]:
        """The namespaces that some entry names."""
        return {
            name
            for webhook in self.webhooks or ()
            for term in webhook.get("namespaceSelector", {}).get("matchExpressions", ())
            if (term["key"], term["operator"]) == (NAME_LABEL, "In")
            for name in term["values"]
        }


def client_config(namespace: str, path: str, ca: bytes) -> dict[str, Any]:
    """How the API server reaches the proxy that runs in `namespace`."""
    service = {"namespace": namespace, "name": names.PROXY, "path": path, "port": names.SERVICE_PORT}
    return {"service": service, "caBundle": base64.b64encode(ca).decode()}


def ca_of(config: dict[str, Any]) -> bytes:
    return base64.b64decode(config.get("caBundle") or "")


class _Spec(Struct):
    conversion: dict[str, Any] = field(default_factory=lambda: {"strategy": "None"})
    versions: list[Version] = field(default_factory=list)


class _SpecFields(Struct):
    conversion: dict[str, Any] = field(default_factory=dict, name="f:conversion")


class _Fields(Struct):
    spec: _SpecFields = field(default_factory=_SpecFields, name="f:spec")


class _ManagedFields(Struct, rename="camel"):
    manager: str = ""
    fields_v1: Raw = Raw(b"{}")

    def in_conversion(self) -> dict[str, Any]:
        try:
            return wire.read(_Fields, self.fields_v1).spec.conversion
        except wire.MalformedError:
            return {}


class _ManagedMetadata(AnnotatedMetadata):
    managed_fields: list[_ManagedFields] = field(default_factory=list)


class Definition(AnnotatedObject, kw_only=True):
    metadata: _ManagedMetadata = field(default_factory=_ManagedMetadata)
    spec: _Spec = field(default_factory=_Spec)

    @property
    def client_config(self) -> dict[str, Any]:
        return dict(self.spec.conversion.get("webhook", {}).get("clientConfig", {}))

    def points_at_proxy(self, namespace: str | None = None) -> bool:
        """Whether its conversion goes to the proxy in this namespace. None means any namespace."""
        service = self.client_config.get("service", {})
        return service.get("name") == names.PROXY and namespace in (None, service.get("namespace"))

    def managers_of_changes(self, before: dict[str, Any]) -> list[str]:
        """Who set what differs from `before` in `spec.conversion`. Nobody owns a field that was removed."""
        entries, now = self.metadata.managed_fields, self.spec.conversion
        return sorted({each.manager for each in entries if _owns_change(each.in_conversion(), before, now)})

    @property
    def release_mark(self) -> str:
        """The guard's annotation that keeps a running proxy from taking this CRD again.

        It is on the guard so that it goes with an uninstall, and leaves the CRD exactly as it was.
        """
        return _RELEASED + self.metadata.uid

    def release_marks_on(self, guard: Configuration) -> list[str]:
        """A restore gives the CRD a new uid, and creates it before the guard. Its name then counts."""
        is_older = (self.metadata.creation_timestamp or "") <= (guard.metadata.creation_timestamp or "")
        marks = {key: name for key, name in guard.metadata.annotations.items() if key.startswith(_RELEASED)}
        return [
            key
            for key in marks
            if key == self.release_mark or (is_older and marks[key] == self.metadata.name)
        ]


def _owns_change(owned: Any, before: Any, now: Any) -> bool:
    if not isinstance(now, dict):
        return bool(now != before)
    before = before if isinstance(before, dict) else {}
    return isinstance(owned, dict) and any(
        _owns_change(owned[f"f:{key}"], before.get(key), value)
        for key, value in now.items()
        if f"f:{key}" in owned
    )
