"""Routes and policies in files, held to the schema and to the checks that need no cluster."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec import Struct, field
from pydantic import ValidationError

from proxy.manifests.documents import Document
from proxy.manifests.objects import is_policy, typed
from proxy.model.names import DNS_LABEL, NAME_LABEL
from proxy.model.objects import Metadata, Namespace, NamespaceMetadata, Object
from proxy.model.policy import WebhookRoutePolicy
from proxy.model.route import WebhookRoute
from proxy.model.schema import Problem, problems_of
from proxy.routing.overrides import compile_policy
from proxy.routing.policy import Override
from proxy.routing.route import Route, compile_route
from proxy.validation import checks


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


class Policies(NamedTuple):
    """The arguments of `Policy.replace`, and what is wrong with the documents that they come from."""

    overrides: dict[str, Override]
    labels: dict[str, dict[str, str]]
    problems: list[tuple[Document, Problem]]
    annotations: dict[str, dict[str, str]]

    def namespace_objects(self, namespaces: Iterable[str]) -> dict[str, bytes]:
        """As validations see them. A Namespace that no file defines has only its name."""
        metadata = (
            NamespaceMetadata(
                name,
                labels={**self.labels.get(name, {}), NAME_LABEL: name},
                annotations=self.annotations.get(name),
            )
            for name in namespaces
        )
        return {each.name: Namespace(metadata=each).as_seen_by_cel() for each in metadata}


def read_policies(documents: list[Document]) -> Policies:
    """A Namespace may stand in several files, as in several teams'. Its labels then add up."""
    found, first = Policies({}, {}, [], {}), dict[str, Document]()
    for document in documents:
        problems = []
        if is_policy(document):
            try:
                policy = WebhookRoutePolicy.model_validate(document.body)
            except ValidationError as error:
                problems = problems_of(error)
            else:
                name = policy.metadata.name
                if first.setdefault(name, document) is document:
                    found.overrides[name] = compile_policy(name, policy.spec)
                else:
                    problems = [Problem("metadata.name", f"is already defined in {first[name]}")]
        elif (document.group, document.kind) == ("", "Namespace"):
            problems = _add_labels(document, found.labels.setdefault(document.name, {}))
            if isinstance(annotations := typed(document, _Namespace).metadata.annotations, dict):
                found.annotations.setdefault(document.name, {}).update(annotations)
        found.problems.extend((document, each) for each in problems)
    return found


class _Labelled(Struct):
    labels: dict[str, str | None] | None = None  # The API server reads `key:` as an empty value.
    annotations: Any = None  # Unchecked, since a stored route file may hold anything here.


class _Namespace(Struct):
    metadata: _Labelled = field(default_factory=_Labelled)


def _add_labels(document: Document, labels: dict[str, str]) -> list[Problem]:
    own = {key: value or "" for key, value in (typed(document, _Namespace).metadata.labels or {}).items()}
    if own and not re.fullmatch(DNS_LABEL, document.name):
        return [
            Problem("metadata.name", "must be a DNS label, such as team-a, or the labels apply to nothing")
        ]
    return [
        Problem(f"metadata.labels[{key}]", f"is {labels[key]!r} in another definition of this Namespace")
        for key, value in own.items()
        if labels.setdefault(key, value) != value
    ]
