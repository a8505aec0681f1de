"""From a native webhook's rules to rules that a tenant can route."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from proxy.model.discovery import Discovery, qualified
from proxy.model.names import ANY
from proxy.model.objects import Metadata
from proxy.routing.builtin import BUILT_IN_GROUPS
from proxy.routing.exclusions import Exclusions
from proxy.routing.policy import Policy
from proxy.routing.route import Hook, Route
from proxy.routing.rules import Rule, split
from proxy.tools.importer.admin import admin_holds, is_custom
from proxy.tools.importer.notes import listing
from proxy.tools.importer.webhooks import Native, NativeRule
from proxy.validation.rights import rights_of

_OPERATIONS = ("CREATE", "UPDATE", "DELETE", "CONNECT")

_CLUSTER_SCOPED = "removed what is cluster-scoped"
_NEVER_ROUTED = "removed what is never routed"
_NOT_SERVED = "removed what does not exist"
_BEYOND_ADMIN = "left out what the built-in admin role may not write"
_EXPANDED = "replaced a wildcard, which needs the wildcard right, by the resources that it covers"
_EXPANDED_TO_INPUT = "a wildcard group now covers no CRD that is not in the input"
_EXPANDED_OFFLINE = f"{_EXPANDED_TO_INPUT} (--kubeconfig adds them)"
_WILDCARD_KEPT = "kept a wildcard, so whoever applies the route needs the wildcard right"
_SUBRESOURCES_UNKNOWN = "left out the subresources of what no CRD in the input defines"
_NEEDS_MORE = "whoever applies the route needs more than the built-in admin role"


@dataclass(frozen=True)
class Catalog:
    """What is known to exist, and to be routed."""

    discovery: Discovery
    complete: bool  # Whether a cluster was asked, so that what is not listed does not exist.
    policy: Policy
    exclusions: Exclusions  # Those of the routes' namespace.
    # Whether the built-in `admin` role must suffice to apply the routes, given any right on custom resources.
    for_tenant: bool = False
    defined_groups: frozenset[str] = frozenset()  # With `for_tenant`: those of the input's CRDs.


class Narrowing:
    """One webhook's rules as a route may have them, one group to a rule, and notes on what changed."""

    def __init__(self, webhook: Native, catalog: Catalog, *, expand: bool) -> None:
        self._type, self._catalog, self._expand = webhook.type, catalog, expand
        self._changes: defaultdict[str, set[str]] = defaultdict(set)
        self._cautions: defaultdict[str, set[str]] = defaultdict(set)
        self.unknown: set[str] = set()  # The resources that were kept although they are not known to exist.
        self.rules = [narrowed for rule in webhook.rules for narrowed in self._narrow(rule)]

    def changes(self) -> list[str]:
        return [f"{reason}: {listing(names)}" for reason, names in self._changes.items()]

    def cautions(self) -> list[str]:
        return [f"{reason}: {listing(names)}" for reason, names in self._cautions.items()]

    def _narrow(self, native: NativeRule) -> Iterator[dict[str, Any]]:
        parts = (native.api_groups, native.api_versions, native.operations, native.resources)
        rule = Rule(*(tuple(dict.fromkeys(part or ())) for part in parts))
        if not all(rule):
            self._changes["removed a rule that matches nothing, as it lacks"].update(
                name for name, part in zip(Rule._fields, rule, strict=True) if not part
            )
            return
        pairs = [(group, pattern) for group in rule.groups for pattern in rule.resources]
        if native.scope == "Cluster":
            self._changes[_CLUSTER_SCOPED].update(qualified(*pair) for pair in pairs)
            return
        # A wildcard shrinks to what a tenant may route. A rule that names its resources keeps them.
        sweeping = self._expand and any(ANY in (group, *split(pattern)) for group, pattern in pairs)
        kept: defaultdict[tuple[str, tuple[str, ...]], dict[str, None]] = defaultdict(dict)
        for group, pattern in (each for pair in pairs for each in self._resolve(rule, *pair)):
            if operations := self._operations(rule, group, pattern, sweeping):
                kept[group, operations][pattern] = None
        for (group, operations), patterns in kept.items():
            yield {
                "apiGroups": [group],
                "apiVersions": list(rule.versions),
                "resources": list(patterns),
                "operations": list(operations),
            }

    def _resolve(self, rule: Rule, group: str, pattern: str) -> list[tuple[str, str]]:
        """The routable (group, pattern) pairs that one pair stands for."""
        discovery, name = self._catalog.discovery, qualified(group, pattern)
        resource, subresource = split(pattern)
        is_wildcard = ANY in (group, resource, subresource)
        if reason := self._never_routed(group, resource):
            self._changes[reason].add(name)
            return []
        served = [
            (each, sub)
            for each in discovery.find((group,), rule.versions, resource)
            for sub in ("", *sorted(each.subresources))
            if each.writable and subresource in (sub, ANY)
        ]
        if not served and self._is_absent(rule, group, resource):
            self._changes[_NOT_SERVED].add(name)
            return []
        if not is_wildcard:
            self.unknown.update([] if served else [name])
            return [(group, pattern)]
        if not (served and self._expand):
            self.unknown.update([] if served else [name])
            return self._unexpanded(group, pattern)
        self._changes[_EXPANDED].add(name)
        if group == ANY and self._catalog.for_tenant:
            # Or the administrator would be asked for rights on every other operator's resources.
            self._cautions[_EXPANDED_TO_INPUT].add(name)
            defined = self._catalog.defined_groups
            served = [(each, sub) for each, sub in served if each.group in BUILT_IN_GROUPS | defined]
        elif group == ANY and not self._catalog.complete:
            self._cautions[_EXPANDED_OFFLINE].add(name)
        return [
            (each.group, f"{each.resource}/{sub}".removesuffix("/"))
            for each, sub in served
            if not self._never_routed(each.group, each.resource)
        ]

    def _unexpanded(self, group: str, pattern: str) -> list[tuple[str, str]]:
        name, (resource, subresource) = qualified(group, pattern), split(pattern)
        if not self._catalog.for_tenant:
            self._cautions[_WILDCARD_KEPT].add(name)
        elif not is_custom(group):
            self._changes[_BEYOND_ADMIN].add(name)
            return []
        elif subresource == ANY:  # RBAC grants that only with every resource of the group.
            self._changes[_SUBRESOURCES_UNKNOWN].add(name)
            return [(group, resource)]
        return [(group, pattern)]

    def _never_routed(self, group: str, resource: str) -> str | None:
        if self._catalog.discovery.is_cluster_scoped(group, resource):
            return _CLUSTER_SCOPED
        return _NEVER_ROUTED if self._catalog.exclusions.covers(self._type, group, resource) else None

    def _is_absent(self, rule: Rule, group: str, resource: str) -> bool:
        """Whether something that is not listed is sure not to exist. The input may lack some CRDs."""
        if self._catalog.for_tenant and "." not in group and group not in (ANY, *BUILT_IN_GROUPS):
            return True  # Such as `extensions`. No CRD can have that group.
        if self._catalog.complete or (group in BUILT_IN_GROUPS and len(rule.groups) > 1):
            return True
        discovery = self._catalog.discovery
        homes = {each.group for each in discovery.find(rule.groups, (ANY,), resource)}
        return bool(discovery.versions(group) and homes and group not in homes)

    def _operations(self, rule: Rule, group: str, pattern: str, sweeping: bool) -> tuple[str, ...]:
        if ANY in (group, *split(pattern)) or not {ANY, *_OPERATIONS}.issuperset(rule.operations):
            return rule.operations  # The route's own validation reports an unknown operation.
        asked = _OPERATIONS if ANY in rule.operations else rule.operations
        allowed = tuple(operation for operation in asked if self._admin_may(group, pattern, operation))
        if allowed == asked:
            return rule.operations
        if not sweeping and self._catalog.for_tenant and is_custom(group):
            return rule.operations
        if not sweeping and not self._catalog.for_tenant:
            self._cautions[_NEEDS_MORE].add(qualified(group, pattern))
            return rule.operations
        if not allowed:  # A partial loss needs no note: evictions, for example, are only ever created.
            self._changes[_BEYOND_ADMIN].add(qualified(group, pattern))
        return allowed

    def _admin_may(self, group: str, pattern: str, operation: str) -> bool:
        route = Route(Metadata())
        rule = Rule((group,), (ANY,), (operation,), (pattern,))
        route.hooks = (Hook(route, self._type, "", "", "", rules=(rule,)),)
        return all(map(admin_holds, rights_of(route, self._catalog.policy, self._catalog.discovery)))


def overlap(first: Hook, second: Hook) -> bool:
    """Whether one request could match both. Versions do not count, since the API server converts."""
    in_any_version = [rule._replace(versions=(ANY,)) for rule in first.rules]
    return first.type == second.type and any(a.overlaps(b) for a in in_any_version for b in second.rules)
