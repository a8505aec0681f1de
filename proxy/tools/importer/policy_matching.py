"""Which requests a ValidatingAdmissionPolicy judges, in the terms that a webhook has.

A request must match both the policy and its binding. The webhook's rules are what their rules have in common.
What rules cannot say becomes a match condition: names, exclusions, and a second object selector.
"""

import json
from collections.abc import Iterator
from itertools import product
from typing import Any

from msgspec import Struct
from pydantic import ValidationError

from proxy.model.discovery import Discovery
from proxy.model.names import ANY
from proxy.model.schema import problems_of
from proxy.model.webhook import LabelSelector
from proxy.routing.rules import split
from proxy.routing.selectors import Selector, terms_of
from proxy.tools.importer.notes import NotImportableError
from proxy.tools.importer.webhooks import NativeRule


class NamedRule(NativeRule, forbid_unknown_fields=True):
    resource_names: list[str] | None = None


class Match(Struct, rename="camel", forbid_unknown_fields=True):
    """A policy's `matchConstraints`, or a binding's `matchResources`."""

    resource_rules: list[NamedRule] | None = None
    exclude_resource_rules: list[NamedRule] | None = None
    namespace_selector: dict[str, Any] | None = None
    object_selector: dict[str, Any] | None = None
    match_policy: str | None = None


def common_rules(policy: Match, binding: Match) -> list[NativeRule]:
    rules = list[NativeRule](policy.resource_rules or ())
    if not binding.resource_rules:
        return rules
    return [each for pair in product(rules, binding.resource_rules) if (each := _common(*pair))]


def conditions(policy: Match, binding: Match, discovery: Discovery) -> Iterator[tuple[str, str]]:
    """The name and expression of each."""
    for whose, match in (("policy", policy), ("binding", binding)):
        rules, is_exact = match.resource_rules or [], match.match_policy == "Exact"
        if any(each.resource_names for each in rules) or (rules and is_exact and match is binding):
            yield f"{whose}-rules", " || ".join(_rule_test(each, is_exact) for each in rules)
        # An exclusion covers the other versions only if the cluster serves the one that it names.
        excluded = match.exclude_resource_rules or ()
        if tests := [_rule_test(each, is_exact or not _is_served(each, discovery)) for each in excluded]:
            yield f"{whose}-exclusions", f"!({' || '.join(tests)})"
    # One selector may match the old object and the other the new, so the two cannot be joined.
    if policy.object_selector and (terms := selector(binding.object_selector or {}, "objectSelector")):
        yield "binding-selector", _selector_test(terms)


def selector(written: dict[str, Any], field: str) -> Selector:
    try:
        return terms_of(LabelSelector.model_validate(written))
    except ValidationError as error:
        raise NotImportableError(str(problems_of(error, field)[0])) from None


def _is_served(rule: NamedRule, discovery: Discovery) -> bool:
    groups, versions = tuple(rule.api_groups or ()), tuple(rule.api_versions or ())
    return all(any(discovery.find(groups, versions, split(each)[0])) for each in rule.resources or ())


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


def _rule_test(rule: NamedRule, by_version: bool) -> str:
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


def _selector_test(terms: Selector) -> str:
    """A CEL expression for whether the object or the old object has such labels."""
    tests = ["each != null", "has(each.metadata)"]
    for term in terms:
        label = f"each.metadata.?labels[?{json.dumps(term.key)}]"
        test = f"{label}.hasValue()"
        if term.values:
            test += f" && {label}.value() in {json.dumps(sorted(term.values))}"
        tests.append(f"!({test})" if term.holds({}) else test)
    return f"[object, oldObject].exists(each, {' && '.join(tests)})"
