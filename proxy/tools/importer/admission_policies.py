"""From ValidatingAdmissionPolicies to routes that need no backend.

Kubernetes evaluates a policy once for each of its bindings, and for each object that the binding names as
params. Each such evaluation becomes a webhook with `validations`, and a policy's webhooks make one route.

A request must match both the policy and the binding. The webhook's rules are what their rules have in common.
What rules cannot say becomes a match condition: names, exclusions, and a second object selector. A binding is
imported whole or dropped with a note, so that no rule comes out weaker than it reads.
"""

import json
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from msgspec import Struct, field
from pydantic import ValidationError

from proxy.manifests.defaults import as_admitted
from proxy.manifests.documents import Document
from proxy.manifests.objects import typed
from proxy.model import names
from proxy.model.names import ANY, NAME_LABEL
from proxy.model.schema import problems_of
from proxy.model.webhook import LabelSelector
from proxy.routing.route import VALIDATING, Hook
from proxy.routing.rules import split
from proxy.routing.selectors import Selector, selects, spelled, terms_of
from proxy.tools.importer.importer import Destination, Imported, require_selected, split_selector
from proxy.tools.importer.notes import Note, NotImportableError
from proxy.tools.importer.rules import Catalog, Narrowing
from proxy.tools.importer.webhooks import ClientConfig, Native, NativeRule
from proxy.validation.documents import read_route
from proxy.validation.rights import TooManyRightsError, rights_of

_GROUP, _POLICY, _BINDING = (
    "admissionregistration.k8s.io",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
)
_NO_PARAMS = (
    "failed to configure binding: no params found for policy binding with `Deny` parameterNotFoundAction"
)

Manifest = dict[str, Any]


class _Rule(NativeRule):
    resource_names: list[str] | None = None


class _Match(Struct, rename="camel"):
    resource_rules: list[_Rule] | None = None
    exclude_resource_rules: list[_Rule] | None = None
    namespace_selector: Manifest | None = None
    object_selector: Manifest | None = None
    match_policy: str | None = None


class _ParamKind(Struct, rename="camel"):
    api_version: str
    kind: str


class _ParamRef(Struct, rename="camel"):
    name: str | None = None
    namespace: str | None = None
    selector: Manifest | None = None
    parameter_not_found_action: str | None = None


class _Spec(Struct, rename="camel"):
    """A policy's, and then a binding's."""

    match_constraints: _Match | None = None
    param_kind: _ParamKind | None = None
    failure_policy: str | None = None
    match_conditions: list[Manifest] | None = None
    variables: list[Manifest] | None = None
    validations: list[Manifest] | None = None
    audit_annotations: list[Manifest] | None = None

    policy_name: str = ""
    match_resources: _Match | None = None
    param_ref: _ParamRef | None = None
    validation_actions: list[str] | None = None


class _Specified(Struct):
    spec: _Spec = field(default_factory=_Spec)


def is_admission_policy(document: Document) -> bool:
    """Or the binding of one."""
    return document.is_kind(_GROUP, _POLICY, _BINDING)


def with_policies(
    imported: Imported,
    documents: list[Document],
    destination: Destination,
    catalog: Catalog,
    moved: Collection[str] = (),
) -> Imported:
    """Adds a route for each policy. `moved` are the namespaces whose objects go to the destination."""
    latest = {(each.kind, each.name): each for each in documents if is_admission_policy(each)}
    bindings: dict[str, list[Document]] = {name: [] for kind, name in latest if kind == _POLICY}
    notes, routes, hooks = list(imported.notes), list(imported.routes), list[Hook]()
    for binding in (each for each in latest.values() if each.kind == _BINDING):
        if (name := typed(binding, _Specified).spec.policy_name) in bindings:
            bindings[name].append(binding)
        else:
            notes.append(Note("dropped", binding.subject, f"the input has no {_POLICY} {name}"))
    lost = 0
    for name, own in bindings.items():
        policy = _Policy(latest[_POLICY, name], documents, destination, catalog, moved)
        while any(route["metadata"]["name"] == name for route in routes):
            name += "-policy"
        try:
            if webhooks := policy.webhooks(own):
                hooks += policy.compiled(name, webhooks)
                routes.append(policy.route(name, webhooks))
            lost += policy.dropped
            notes += policy.notes
        except NotImportableError as error:
            lost += 1
            notes.append(Note("dropped", policy.document.subject, str(error)))
    return imported._replace(
        routes=routes, notes=notes, found=imported.found + len(hooks) + lost, judged=hooks
    )


class _Policy:
    def __init__(
        self,
        document: Document,
        documents: list[Document],
        destination: Destination,
        catalog: Catalog,
        moved: Collection[str],
    ) -> None:
        self.document, self._spec = document, typed(document, _Specified).spec
        self._documents, self._destination, self._catalog = documents, destination, catalog
        self._homes = {"", destination.namespace, *moved}
        self.notes: list[Note] = []
        self.dropped = 0  # Of its bindings.

    def webhooks(self, bindings: list[Document]) -> list[Manifest]:
        if not bindings:
            raise NotImportableError(f"it has no effect until a {_BINDING} names it; add one to the input")
        if not self._spec.validations:
            raise NotImportableError("it has no validations, and a route writes no auditAnnotations")
        if self._spec.audit_annotations:
            self._note("changed", self.document, "left out its auditAnnotations, which a route cannot write")
        # Bindings are often one for each namespace. If one is for this namespace, the others are not.
        named = {
            each.name: split_selector(_binding_match(each).namespace_selector or {})[0] for each in bindings
        }
        homes = [{NAME_LABEL: each} for each in self._homes if each]
        own = {name for name, terms in named.items() if any(selects(terms, each) for each in homes)}
        webhooks = []
        for binding in bindings:
            try:
                if own and binding.name not in own:
                    raise NotImportableError(f"it is for other namespaces: {spelled(named[binding.name])}")
                webhooks += self._bound(binding)
            except NotImportableError as error:
                self.dropped += 1
                self._note("dropped", binding, str(error))
        return webhooks

    def route(self, name: str, webhooks: list[Manifest]) -> Manifest:
        metadata = {"name": name, "namespace": self._destination.namespace}
        spec = {VALIDATING: webhooks}
        return {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata, "spec": spec}

    def compiled(self, name: str, webhooks: list[Manifest]) -> tuple[Hook, ...]:
        """The webhooks, if their route would be accepted."""
        route, problems = read_route(replace(self.document, body=self.route(name, webhooks)))
        if route is None or problems:
            raise NotImportableError(
                "; ".join(str(each).removeprefix("spec.validating[0].") for each in problems[:3])
            )
        try:
            rights_of(route, self._catalog.policy, self._catalog.discovery)
        except TooManyRightsError as error:
            raise NotImportableError(str(error)) from None
        return route.hooks

    def _bound(self, binding: Document) -> list[Manifest]:
        spec, bound = self._spec, typed(binding, _Specified).spec
        own, narrower = spec.match_constraints or _Match(), _binding_match(binding)
        enforcement = next(
            (e for e in ("Deny", "Warn", "Audit") if e in (bound.validation_actions or ())), None
        )
        if enforcement is None:
            raise NotImportableError("its validationActions must have Deny, Warn or Audit")
        for match in (own, narrower):
            by_name, by_label = split_selector(match.namespace_selector or {})
            require_selected(by_label, self._destination.namespace, self._destination.labels)
            if terms := spelled(by_name + by_label):
                self._note(
                    "changed", binding, f"the route's namespace replaces the namespaceSelector ({terms})"
                )
        conditions = [
            {"name": f"{names.GROUP}/{name}", "expression": expression}
            for name, expression in self._conditions(own, narrower)
        ]
        shared = {
            "rules": self._rules(binding, own, narrower),
            "matchPolicy": own.match_policy,
            "objectSelector": own.object_selector or narrower.object_selector,
            "failurePolicy": spec.failure_policy,
            "enforcement": enforcement,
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
            missing = f"the input has no {spec.param_kind.kind} that its paramRef names"
            if bound.param_ref.parameter_not_found_action == "Allow" or spec.failure_policy == "Ignore":
                raise NotImportableError(f"{missing}, so it would allow everything; add that object")
            self._note("check", binding, f"{missing}, so it denies all that it matches; add that object")
            variants = [
                {
                    "matchConditions": conditions,
                    "validations": [{"expression": "false", "message": _NO_PARAMS}],
                }
            ]
        return [
            {"name": f"{binding.name}-{number}" if number > 1 else binding.name}
            | {key: value for key, value in (shared | variant).items() if value}
            for number, variant in enumerate(variants, start=1)
        ]

    def _rules(self, binding: Document, own: _Match, narrower: _Match) -> list[Manifest]:
        rules = list[NativeRule](own.resource_rules or ())
        if narrower.resource_rules:
            rules = [each for pair in product(rules, narrower.resource_rules) if (each := _common(*pair))]
        native = Native(binding, VALIDATING, binding.name, ClientConfig(), rules)
        narrowing = Narrowing(native, self._catalog, expand=True)
        if not narrowing.rules:
            why = "; ".join(narrowing.changes()) or "it and its policy have no resource in common"
            raise NotImportableError(f"no rule is left: {why}")
        self.notes += (Note("changed", binding.subject, each) for each in narrowing.changes())
        self.notes += (Note("check", binding.subject, each) for each in narrowing.cautions())
        return narrowing.rules

    def _conditions(self, own: _Match, narrower: _Match) -> Iterator[tuple[str, str]]:
        for whose, match in (("policy", own), ("binding", narrower)):
            rules, is_exact = match.resource_rules or [], match.match_policy == "Exact"
            if any(each.resource_names for each in rules) or (rules and is_exact and match is narrower):
                yield f"{whose}-rules", " || ".join(_rule_test(each, is_exact) for each in rules)
            # An exclusion covers the other versions only if the cluster serves the one that it names.
            excluded = match.exclude_resource_rules or ()
            if tests := [_rule_test(each, is_exact or not self._is_served(each)) for each in excluded]:
                yield f"{whose}-exclusions", f"!({' || '.join(tests)})"
        # One selector may match the old object and the other the new, so the two cannot be joined.
        if own.object_selector and (terms := _terms(narrower.object_selector or {}, "objectSelector")):
            yield "binding-selector", _selector_test(terms)

    def _is_served(self, rule: _Rule) -> bool:
        groups, versions = tuple(rule.api_groups or ()), tuple(rule.api_versions or ())
        find = self._catalog.discovery.find
        return all(any(find(groups, versions, split(each)[0])) for each in rule.resources or ())

    def _params(self, binding: Document, kind: _ParamKind, reference: _ParamRef) -> list[Manifest]:
        if (kind.api_version, kind.kind) == ("v1", "Secret"):
            raise NotImportableError("its params are a Secret, which whoever may read routes would then see")
        if not reference.name and reference.selector is None:
            raise NotImportableError("its paramRef needs a name or a selector")
        selector = _terms(reference.selector or {}, "paramRef.selector")
        homes = {"", reference.namespace} if reference.namespace else self._homes
        found = {
            each.name: each
            for each in self._documents
            if each.is_kind(kind.api_version.rpartition("/")[0], kind.kind)
            and each.namespace in homes
            and reference.name in (None, "", each.name)
            and selects(selector, each.at(dict, "metadata", "labels"))
        }
        for each in found.values():
            if each.at(str, "apiVersion") != kind.api_version:
                raise NotImportableError(f"its params, {each.subject}, must be written as {kind.api_version}")
            self._note(
                "changed", binding, f"params is now a copy of {each.subject}; to change it, edit the route"
            )
        bodies = (
            each.with_value(None, "metadata", "managedFields").body for _, each in sorted(found.items())
        )
        return [as_admitted(each, self._documents) for each in bodies]

    def _note(self, level: Any, document: Document, message: str) -> None:
        self.notes.append(Note(level, document.subject, message))


def _binding_match(binding: Document) -> _Match:
    return typed(binding, _Specified).spec.match_resources or _Match()


def _terms(selector: Manifest, name: str) -> Selector:
    try:
        return terms_of(LabelSelector.model_validate(selector))
    except ValidationError as error:
        raise NotImportableError(str(problems_of(error, name)[0])) from None


def _common(own: NativeRule, narrower: NativeRule) -> NativeRule | None:
    """In the policy's versions, since those decide what its expressions see."""

    def both(first: list[str] | None, second: list[str] | None) -> list[str]:
        return [
            b if a == ANY else a for a, b in product(first or (), second or ()) if a == b or ANY in (a, b)
        ]

    resources = [
        f"{resource}/{subresource}".removesuffix("/")
        for a, b in product(map(split, own.resources or ()), map(split, narrower.resources or ()))
        for resource, subresource in product(both([a[0]], [b[0]]), both([a[1]], [b[1]]))
    ]
    groups, operations = both(own.api_groups, narrower.api_groups), both(own.operations, narrower.operations)
    scope = "Cluster" if "Cluster" in (own.scope, narrower.scope) else None
    is_empty = not (groups and resources and operations)
    return None if is_empty else NativeRule(groups, own.api_versions, resources, operations, scope)


def _rule_test(rule: _Rule, by_version: bool) -> str:
    """A CEL expression for whether a request matches the rule."""

    def among(value: str, listed: list[str] | None) -> list[str]:
        return [] if ANY in (listed or ()) else [f"{value} in {json.dumps(listed or [], ensure_ascii=False)}"]

    if rule.scope == "Cluster":
        return "false"
    targets = (
        " && ".join(
            among("request.resource.resource", [resource]) + among('request.?subResource.orValue("")', [sub])
        )
        for resource, sub in map(split, rule.resources or ())
    )
    tests = [
        *among("request.operation", rule.operations),
        *among("request.resource.group", rule.api_groups),
        *(among("request.resource.version", rule.api_versions) if by_version else ()),
        f"({' || '.join(each or 'true' for each in targets) or 'false'})",
    ]
    if rule.resource_names:  # Here, `*` is only a name.
        tests.append(f'request.?name.orValue("") in {json.dumps(rule.resource_names, ensure_ascii=False)}')
    return " && ".join(tests)


def _selector_test(selector: Selector) -> str:
    """A CEL expression for whether the object or the old object has such labels."""
    tests = ["each != null", "has(each.metadata)"]
    for term in selector:
        label = f"each.metadata.?labels[?{json.dumps(term.key)}]"
        test = f"{label}.hasValue()"
        if term.values:
            test += f" && {label}.value() in {json.dumps(sorted(term.values))}"
        tests.append(f"!({test})" if term.holds({}) else test)
    return f"[object, oldObject].exists(each, {' && '.join(tests)})"
