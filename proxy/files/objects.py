"""From documents to the objects that the proxy works with."""

from collections.abc import Iterable
from typing import TypeVar

import msgspec
from msgspec import Struct
from pydantic import ValidationError

from proxy.files.documents import Document, FileError
from proxy.model import names
from proxy.model.objects import Metadata, Object
from proxy.model.route import WebhookRoute
from proxy.model.schema import Problem, problems_of
from proxy.routing import checks
from proxy.routing.discovery import Served
from proxy.routing.route import Route, compile_route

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
    scope: str
    versions: list[_Version]


class _Definition(Struct):
    spec: _DefinitionSpec


def typed(document: Document, type_: type[T]) -> T:
    """The fields of a document that `type_` declares."""
    try:
        return msgspec.convert(document.body, type_)
    except msgspec.ValidationError as error:
        message, _, field = str(error).partition(" - at `$.")
        raise FileError(f"{document}: {Problem(field.removesuffix('`'), message)}") from None


def is_route(document: Document) -> bool:
    """Whether the document was meant as a route. A misspelt one must be reported, not passed over."""
    return document.group == names.GROUP or document.kind.lower() == names.KIND.lower()


def read_route(document: Document, default_namespace: str = "") -> tuple[Route | None, list[Problem]]:
    """The route, if it fits the schema, and all that keeps it from being accepted."""
    try:
        model = WebhookRoute.model_validate(document.body)
    except ValidationError as error:
        return None, problems_of(error)
    metadata: Metadata = typed(document, Object).metadata
    metadata.namespace = metadata.namespace or default_namespace
    route = compile_route(metadata, model.spec)
    return route, [*checks.bundle_problems(route), *checks.expression_problems(route)]


def served_by(documents: Iterable[Document]) -> list[Served]:
    """The resources that the CRDs among these documents define."""
    specs = [typed(each, _Definition).spec for each in documents if each.kind == "CustomResourceDefinition"]
    return [
        Served(
            spec.group,
            version.name,
            spec.names.plural,
            spec.names.kind,
            spec.scope == "Namespaced",
            frozenset(version.subresources or ()),
        )
        for spec in specs
        for version in spec.versions
        if version.served
    ]
