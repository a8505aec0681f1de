"""From ValidatingAdmissionPolicies to routes that need no backend.

Kubernetes evaluates a policy once for each of its bindings, and for each object that the binding names as
params. Each such evaluation becomes a webhook with `validations`, and a policy's webhooks make one route.
Whatever is changed or left out on the way gets a note, so that no rule comes out weaker than it reads.
"""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from proxy.manifests.defaults import as_admitted
from proxy.manifests.documents import Document
from proxy.model import names
from proxy.model.names import NAME_LABEL
from proxy.model.objects import Metadata
from proxy.routing.route import VALIDATING, Hook, Route
from proxy.routing.selectors import Selector, selects, spelled
from proxy.tools.importer import policy_matching
from proxy.tools.importer.importer import (
    UNKNOWN_RESOURCES,
    Destination,
    Imported,
    exclude_each_other,
    require_selected,
    split_selector,
)
from proxy.tools.importer.notes import Level, Note, NotImportableError, listing
from proxy.tools.importer.policy_matching import Match
from proxy.tools.importer.routes import MAX_PER_LIST, inherited
from proxy.tools.importer.rules import Catalog, Narrowing
from proxy.tools.importer.webhooks import ClientConfig, Native
from proxy.validation.documents import read_route
from proxy.validation.rights import TooManyRightsError, rights_of

_GROUP = "admissionregistration.k8s.io"
_POLICY, _BINDING = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"
_MUTATING_POLICY, _MUTATING_BINDING = "MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"
_NO_PARAMS = (
    "failed to configure binding: no params found for policy binding with `Deny` parameterNotFoundAction"
)
# `kubectl apply` copies a route into an annotation, and those may take 256 KiB.
_SHARED_ROUTE_BYTES = 128 * 1024

Manifest = dict[str, Any]
T = TypeVar("T")


class _ParamKind(Struct, rename="camel", forbid_unknown_fields=True):
    api_version: str
    kind: str


class _ParamRef(Struct, rename="camel", forbid_unknown_fields=True):
    name: str | None = None
    namespace: str | None = None
    selector: Manifest | None = None
    parameter_not_found_action: str | None = None


class _PolicySpec(Struct, rename="camel", forbid_unknown_fields=True):
    match_constraints: Match
    param_kind: _ParamKind | None = None
    failure_policy: str | None = None
    match_conditions: list[Manifest] | None = None
    variables: list[Manifest] | None = None
    validations: list[Manifest] | None = None
    audit_annotations: list[Manifest] | None = None


class _BindingSpec(Struct, rename="camel", forbid_unknown_fields=True):
    policy_name: str
    match_resources: Match | None = None
    param_ref: _ParamRef | None = None
    validation_actions: list[str] | None = None


class Move(NamedTuple):
    """What a rewrite does to the stream. A plain import moves nothing."""

    left: Collection[str] = ()  # The namespaces whose objects go to the destination.
    rewritten: Callable[[Document], Document] = lambda document: document


@dataclass
class _Draft:
    """A route in the making."""

    name: str
    webhooks: list[Manifest]
    hooks: list[Hook] = field(default_factory=list)
    origins: list[Manifest] = field(default_factory=list)  # The labels and annotations of its policies.

    def manifest(self, namespace: str) -> Manifest:
        metadata = {"name": self.name, "namespace": namespace, **inherited(self.origins)}
        spec = {VALIDATING: self.webhooks}
        return {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata, "spec": spec}


def is_admission_policy(document: Document) -> bool:
    """Or the binding of one."""
    return document.is_kind(_GROUP, _POLICY, _BINDING, _MUTATING_POLICY, _MUTATING_BINDING)


def with_policies(
    imported: Imported, documents: list[Document], destination: Destination, catalog: Catalog, move: Move
) -> Imported:
    """Adds a route for each policy."""
    notes, drafts = list[Note](), list[_Draft]()
    for policy, bindings in _with_bindings(documents, notes):
        try:
            translator = _Translator(move.rewritten(policy), documents, destination, catalog, move)
            drafts += translator.drafts(bindings)
            notes += translator.notes
        except NotImportableError as error:
            notes.append(Note("dropped", policy.subject, str(error)))
    hooks = [hook for draft in drafts for hook in draft.hooks]
    found = imported.found + len(hooks) + sum(note.level == "dropped" for note in notes)

    routes, most = (
        list(imported.routes),
        catalog.policy.for_namespace(destination.namespace).limits.max_routes,
    )
    if drafts and len(routes) + len(drafts) > most:
        shared = f"they share routes, without their labels and annotations, since a namespace may have {most}"
        notes.append(Note("changed", "the policies", shared))
        drafts = _packed(drafts, catalog)
    for draft in drafts:
        while any(route["metadata"]["name"] == draft.name for route in routes):
            draft.name += "-policy"
        routes.append(draft.manifest(destination.namespace))
    return imported._replace(routes=routes, notes=imported.notes + notes, found=found, judged=hooks)


def _with_bindings(documents: list[Document], notes: list[Note]) -> list[tuple[Document, list[Document]]]:
    latest: dict[tuple[str, str], Document] = {}
    for each in filter(is_admission_policy, documents):
        if (earlier := latest.get((each.kind, each.name))) and earlier.body != each.body:
            notes.append(Note("changed", each.subject, f"its first definition gives way to {each}"))
        latest[each.kind, each.name] = each
    bindings: dict[str, list[Document]] = {name: [] for kind, name in latest if kind == _POLICY}
    for each in latest.values():
        if each.kind in (_MUTATING_POLICY, _MUTATING_BINDING):
            notes.append(Note("dropped", each.subject, "a route can mutate only through a webhook server"))
        elif each.kind == _BINDING:
            if (name := each.at(str, "spec", "policyName")) in bindings:
                bindings[name].append(each)
            else:
                cause = f"the input has no {_POLICY} {name}" if name else "it has no policyName"
                notes.append(Note("dropped", each.subject, cause))
    return [(latest[_POLICY, name], own) for name, own in bindings.items()]


def _packed(drafts: list[_Draft], catalog: Catalog) -> list[_Draft]:
    """Routes that each hold as many whole policies as fit."""
    packed: list[_Draft] = []
    for draft in drafts:
        if not (packed and _fit_together(packed[-1], draft, catalog)):
            packed.append(_Draft(f"policies-{len(packed) + 1}", []))
        packed[-1].webhooks += draft.webhooks
        packed[-1].hooks += draft.hooks
    return packed


def _fit_together(first: _Draft, second: _Draft, catalog: Catalog) -> bool:
    hooks = (*first.hooks, *second.hooks)
    try:
        rights_of(Route(Metadata(), hooks=hooks), catalog.policy, catalog.discovery)
    except TooManyRightsError:
        return False
    size = len(msgspec.json.encode(first.webhooks + second.webhooks))
    return len({hook.name for hook in hooks}) == len(hooks) <= MAX_PER_LIST and size <= _SHARED_ROUTE_BYTES


def _spec_of(document: Document, type_: type[T]) -> T:
    """An unknown field is an error, since it may be a misspelt or a newer one that decides the verdict."""
    try:
        return msgspec.convert(document.at(dict, "spec"), type_)
    except msgspec.ValidationError as error:
        message, _, path = str(error).partition(" - at `$")
        raise NotImportableError(f"spec{path.removesuffix('`')}: {message}") from None


class _Translator:
    """One policy's webhooks, and the notes on them."""

    def __init__(
        self,
        policy: Document,
        documents: list[Document],
        destination: Destination,
        catalog: Catalog,
        move: Move,
    ) -> None:
        self._policy, self._spec = policy, _spec_of(policy, _PolicySpec)
        self._documents, self._destination, self._catalog, self._move = documents, destination, catalog, move
        self._homes = [destination.namespace, *sorted(move.left)]
        self.notes: list[Note] = []

    def drafts(self, bindings: list[Document]) -> list[_Draft]:
        """Its route, unless every binding is dropped."""
        if not bindings:
            raise NotImportableError(f"it has no effect until a {_BINDING} names it; add one to the input")
        if not self._spec.validations:
            raise NotImportableError("it has no validations, and a route writes no auditAnnotations")
        if self._spec.audit_annotations:
            self._note("changed", self._policy, "left out its auditAnnotations, which a route cannot write")
        webhooks = []
        for binding, spec in self._for_this_namespace(bindings):
            kept = len(self.notes)
            try:
                webhooks += self._webhooks(binding, spec)
            except NotImportableError as error:
                self.notes[kept:] = [Note("dropped", binding.subject, str(error))]
        if not webhooks:
            return []
        origin = Native(self._policy, VALIDATING, self._policy.name, ClientConfig()).metadata
        draft = _Draft(self._policy.name, webhooks, origins=[origin])
        draft.hooks += self._compiled(draft)
        self._note_namespaces_that_moved(draft.hooks)
        return [draft]

    def _for_this_namespace(self, bindings: list[Document]) -> Iterator[tuple[Document, _BindingSpec]]:
        """Bindings are often one for each namespace. If none is for this one, the first stands in."""
        read: list[tuple[Document, _BindingSpec, Selector]] = []
        for each in bindings:
            try:
                spec = _spec_of(each, _BindingSpec)
                by_name, _ = split_selector((spec.match_resources or Match()).namespace_selector or {})
                read.append((each, spec, by_name))
            except NotImportableError as error:
                self._note("dropped", each, str(error))
        selectors = [by_name for _, _, by_name in read]
        home = next((h for h in self._homes if any(selects(s, {NAME_LABEL: h}) for s in selectors)), None)
        for binding, spec, by_name in read:
            if (
                selects(by_name, {NAME_LABEL: home})
                if home
                else not exclude_each_other(by_name, selectors[0])
            ):
                yield binding, spec
            else:
                self._note("dropped", binding, f"it is for other namespaces: {spelled(by_name)}")

    def _webhooks(self, binding: Document, bound: _BindingSpec) -> list[Manifest]:
        spec, own, narrower = self._spec, self._spec.match_constraints, bound.match_resources or Match()
        self._replace_namespace_selectors(binding, own, narrower)
        conditions = [
            {"name": f"{names.GROUP}/{name}", "expression": expression}
            for name, expression in policy_matching.conditions(own, narrower, self._catalog.discovery)
        ]
        shared = {
            "rules": self._rules(binding, own, narrower),
            "matchPolicy": own.match_policy,
            "objectSelector": own.object_selector or narrower.object_selector,
            "failurePolicy": spec.failure_policy,
            "enforcement": self._enforcement(binding, bound.validation_actions or []),
        }
        judging: Manifest = {
            "matchConditions": conditions + (spec.match_conditions or []),
            "variables": spec.variables,
            "validations": [{k: v for k, v in each.items() if v} for each in spec.validations or ()],
        }
        if not (spec.param_kind and bound.param_ref):
            variants = [judging]
        elif found := self._params(binding, spec.param_kind, bound.param_ref):
            variants = [judging | {"params": each} for each in found]
        else:
            self._note_missing_params(binding, spec.param_kind, bound.param_ref)
            failing = [{"expression": "false", "message": _NO_PARAMS}]
            variants = [{"matchConditions": conditions, "validations": failing}]
        return [
            {"name": f"{binding.name}.{number}" if number > 1 else binding.name}
            | {key: value for key, value in (shared | variant).items() if value}
            for number, variant in enumerate(variants, start=1)
        ]

    def _enforcement(self, binding: Document, actions: list[str]) -> str:
        known = [each for each in ("Deny", "Warn", "Audit") if each in actions]
        if not known or set(known) != set(actions):
            raise NotImportableError("its validationActions must list one or more of Deny, Warn and Audit")
        if len(known) > 1:
            self._note("changed", binding, f"validationActions {', '.join(known)} became only {known[0]}")
        return known[0]

    def _replace_namespace_selectors(self, binding: Document, *matches: Match) -> None:
        for match in matches:
            by_name, by_label = split_selector(match.namespace_selector or {})
            require_selected(by_label, self._destination.namespace, self._destination.labels)
            replaced = f"the route's namespace replaces the namespaceSelector ({spelled(by_name + by_label)})"
            if spared := listing(each for each in self._homes if not selects(by_name, {NAME_LABEL: each})):
                self._note("check", binding, f"{replaced}, so it now judges the objects of {spared} too")
            elif by_name or by_label:
                self._note("changed", binding, replaced)

    def _rules(self, binding: Document, own: Match, narrower: Match) -> list[Manifest]:
        rules = policy_matching.common_rules(own, narrower)
        native = Native(binding, VALIDATING, binding.name, ClientConfig(), rules)
        narrowing = Narrowing(native, self._catalog, expand=True)
        if not narrowing.rules:
            why = "; ".join(narrowing.changes()) or "it and its policy have no resource in common"
            raise NotImportableError(f"no rule is left: {why}")
        self.notes += (Note("changed", binding.subject, each) for each in narrowing.changes())
        self.notes += (Note("check", binding.subject, each) for each in narrowing.cautions())
        if narrowing.unknown:
            self.notes.append(Note("check", listing(narrowing.unknown), UNKNOWN_RESOURCES))
        return narrowing.rules

    def _params(self, binding: Document, kind: _ParamKind, reference: _ParamRef) -> list[Manifest]:
        if (kind.api_version, kind.kind) == ("v1", "Secret"):
            raise NotImportableError("its params are a Secret, which whoever may read routes would then see")
        if not reference.name and reference.selector is None:
            raise NotImportableError("its paramRef needs a name or a selector")
        selector = policy_matching.selector(reference.selector or {}, "paramRef.selector")
        group, discovery = kind.api_version.rpartition("/")[0], self._catalog.discovery
        is_namespaced = not discovery.is_cluster_scoped(group, discovery.plural(group, kind.kind))
        homes = ["", *([reference.namespace] if reference.namespace else self._homes)]
        found = {
            each.name: each
            for each in self._documents
            if each.is_kind(group, kind.kind)
            and (each.namespace in homes or not is_namespaced)
            and reference.name in (None, "", each.name)
            and selects(selector, each.at(dict, "metadata", "labels"))
        }
        stays = reference.namespace and reference.namespace not in self._homes
        home, copies = reference.namespace if stays else self._destination.namespace, []
        for _, each in sorted(found.items()):
            if each.at(str, "apiVersion") != kind.api_version:
                raise NotImportableError(f"its params, {each.subject}, must be written as {kind.api_version}")
            self._note(
                "changed", binding, f"params is a copy of {each.subject}; to change it, edit the route"
            )
            copy = self._move.rewritten(each).with_value(None, "metadata", "managedFields")
            if is_namespaced:
                copy = copy.with_value(home, "metadata", "namespace")
            copies.append(as_admitted(copy.body, self._documents))
        return copies

    def _note_missing_params(self, binding: Document, kind: _ParamKind, reference: _ParamRef) -> None:
        wanted = f"{kind.kind} {reference.name or 'with the labels of its paramRef'}"
        missing = f"the input has no {wanted} for namespace {reference.namespace or self._homes[0]}"
        advice = "add that object to the input"
        if reference.parameter_not_found_action == "Allow" or self._spec.failure_policy == "Ignore":
            raise NotImportableError(f"{missing}, so it would allow everything; {advice}")
        self._note("check", binding, f"{missing}, so every write that it matches fails it; {advice}")

    def _compiled(self, draft: _Draft) -> tuple[Hook, ...]:
        """The webhooks, if their route would be accepted."""
        route, problems = read_route(replace(self._policy, body=draft.manifest(self._destination.namespace)))
        if route is None or problems:
            causes = dict.fromkeys(re.sub(r"^spec\.validating\[\d+\]\.", "", str(each)) for each in problems)
            raise NotImportableError("; ".join(list(causes)[:3]))
        try:
            rights_of(route, self._catalog.policy, self._catalog.discovery)
        except TooManyRightsError as error:
            raise NotImportableError(str(error)) from None
        return route.hooks

    def _note_namespaces_that_moved(self, hooks: list[Hook]) -> None:
        """Only the reader can tell whether such a name picks out the operator's namespace or exempts it."""
        specs = [hook.validations for hook in hooks if hook.validations]
        texts = [
            *(text for each in specs for _, text in each.expressions()),
            *(each.params for each in specs),
        ]
        for old in sorted(self._move.left):
            if any(f"{quote}{old}{quote}" in text for text in texts for quote in "'\""):
                message = f'it still says "{old}"; if that is the namespace, it is now {self._homes[0]}'
                self._note("check", self._policy, message)

    def _note(self, level: Level, document: Document, message: str) -> None:
        self.notes.append(Note(level, document.subject, message))
