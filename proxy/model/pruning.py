"""What the API server drops from a custom resource: the fields that its version's schema does not name."""

from typing import Any

from msgspec import Struct, field

_OF_EVERY_RESOURCE = ("apiVersion", "kind", "metadata")


class Schema(Struct, rename="camel"):
    """The parts of a structural schema that decide what is dropped."""

    properties: "dict[str, Schema] | None" = None
    additional_properties: "Schema | bool | None" = None
    items: "Schema | list[Any] | None" = None
    keeps_unknown: bool = field(default=False, name="x-kubernetes-preserve-unknown-fields")
    is_resource: bool = field(default=False, name="x-kubernetes-embedded-resource")


class _Validation(Struct):
    root: Schema | None = field(default=None, name="openAPIV3Schema")


class Version(Struct):
    """An item of a CRD's `spec.versions`."""

    name: str
    schema: _Validation | None = None


def schema_of(versions: list[Version], name: str) -> Schema | None:
    return next((each.schema.root for each in versions if each.name == name and each.schema), None)


def prune(resource: dict[str, Any], root: Schema) -> None:
    empty = Schema()
    pending: list[tuple[Any, Schema, bool]] = [(resource, root, root.keeps_unknown)]
    while pending:
        value, schema, keeps_unknown = pending.pop()
        if isinstance(value, list):
            items = schema.items if isinstance(schema.items, Schema) else empty
            pending += ((item, items, keeps_unknown or items.keeps_unknown) for item in value)
        elif isinstance(value, dict):
            for key in list(value):
                if key in _OF_EVERY_RESOURCE and (schema.is_resource or value is resource):
                    continue
                known = (schema.properties or {}).get(key, schema.additional_properties)
                if known is not None:
                    inner = known if isinstance(known, Schema) else empty
                    pending.append((value[key], inner, inner.keeps_unknown))
                elif not keeps_unknown:
                    del value[key]
