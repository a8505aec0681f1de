"""From documents to the objects that the proxy works with."""

import re
from collections.abc import Iterable
from typing import TypeVar

import msgspec
from msgspec import Struct

from proxy.manifests.documents import Document, FileError
from proxy.model import names
from proxy.model.discovery import Discovery, Served
from proxy.model.pruning import Version
from proxy.model.schema import NEEDS_QUOTES, Problem

T = TypeVar("T")


class _Names(Struct):
    plural: str
    kind: str


class _Version(Struct):
    name: str
    served: bool = True
    subresources: dict[str, object] | None = None


class _DefinitionSpec(Struct):
    group: str
    names: _Names
    scope: str = "Namespaced"
    versions: list[_Version] | None = None
    # In v1beta1, these stood for every version.
    version: str = ""
    subresources: dict[str, object] | None = None


class _Definition(Struct):
    spec: _DefinitionSpec


class _SchemasSpec(Struct):
    versions: list[Version] | None = None


class _Schemas(Struct):
    spec: _SchemasSpec


def typed(document: Document, type_: type[T]) -> T:
    """The fields of a document that `type_` declares."""
    try:
        return msgspec.convert(document.body, type_)
    except msgspec.ValidationError as error:
        message, _, field = str(error).partition(" - at `$.")
        if re.fullmatch(r"Expected `str.*`, got `(bool|int|float)`", message):
            message = NEEDS_QUOTES
        raise FileError(f"{document}: {Problem(field.removesuffix('`'), message)}") from None


def is_route(document: Document) -> bool:
    """Whether the document was meant as a route. A misspelt one must be reported, not passed over."""
    is_ours = document.group == names.GROUP and not is_policy(document)
    return is_ours or document.kind.lower() == names.KIND.lower()


def is_policy(document: Document) -> bool:
    return document.kind.lower() == names.POLICY_KIND.lower()


def is_definition(document: Document) -> bool:
    return document.is_kind("apiextensions.k8s.io", "CustomResourceDefinition")


def served_by(documents: Iterable[Document]) -> list[Served]:
    """The resources that the CRDs among these documents define."""
    specs = [typed(each, _Definition).spec for each in documents if is_definition(each)]
    return [
        Served(
            spec.group,
            version.name,
            spec.names.plural,
            spec.names.kind,
            spec.scope == "Namespaced",
            frozenset(version.subresources or spec.subresources or ()),
        )
        for spec in specs
        for version in spec.versions or [_Version(spec.version)]
        if version.served
    ]


def versions_in(definition: Document) -> list[Version]:
    """A CRD's versions, with their schemas."""
    return typed(definition, _Schemas).spec.versions or []


def discovery_with(known: Discovery, documents: Iterable[Document]) -> Discovery:
    """What would be served once the CRDs among these documents are applied."""
    defined = served_by(documents)
    replaced = {(each.group, each.resource) for each in defined}
    return Discovery([*(e for e in known.served if (e.group, e.resource) not in replaced), *defined])
