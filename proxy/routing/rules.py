"""Rules, matched as the API server matches them."""

from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from proxy.model import webhook
from proxy.model.admission import Resource
from proxy.model.interning import Interner
from proxy.model.names import ANY, listed

_OPERATIONS = ("CONNECT", "CREATE", "DELETE", "UPDATE")
_interned = Interner(1024)


class Rule(NamedTuple):
    """A rule in normal form: free of overlap, so the API server accepts it, and shared between routes."""

    groups: tuple[str, ...]
    versions: tuple[str, ...]  # In the order listed, which is the order of preference for conversion.
    operations: tuple[str, ...]
    resources: tuple[str, ...]

    def matches(self, resource: Resource, subresource: str, operation: str) -> bool:
        return (
            listed(operation, self.operations)
            and listed(resource.group, self.groups)
            and listed(resource.version, self.versions)
            and self.has_resource(resource.resource, subresource)
        )

    def has_resource(self, resource: str, subresource: str) -> bool:
        return any(pattern in self.resources for pattern in _patterns_for(resource, subresource))

    def overlaps(self, other: "Rule") -> bool:
        """Whether some request matches both rules."""
        return (
            _meet(self.groups, other.groups)
            and _meet(self.versions, other.versions)
            and _meet(self.operations, other.operations)
            and pairs_meet({*map(split, self.resources)}, {*map(split, other.resources)})
        )

    def without(self, others: Iterable["Rule"]) -> Iterator["Rule"]:
        """What is left of this rule, as far as rules can say it: a wildcard cannot leave one name out."""
        wider = [o for o in others if _covers(o.groups, self.groups) and _covers(o.versions, self.versions)]
        left: dict[tuple[str, ...], tuple[str, ...]] = {}
        for operation in _OPERATIONS if ANY in self.operations else self.operations:
            taken = {p for other in wider if listed(operation, other.operations) for p in other.resources}
            resources = tuple(p for p in self.resources if taken.isdisjoint(_patterns_for(*split(p))))
            left[resources] = (*left.get(resources, ()), operation)
        for resources, operations in left.items():
            if resources:
                kept = operations if len(left) > 1 else self.operations
                yield self._replace(operations=kept, resources=resources)


EVERYTHING = Rule((ANY,), (ANY,), (ANY,), ("*/*",))


def split(pattern: str) -> tuple[str, str]:
    """A pattern's resource and subresource."""
    resource, _, subresource = pattern.partition("/")
    return resource, subresource


def normal_form(rule: webhook.Rule) -> Rule:
    return _interned(
        Rule(
            tuple(sorted(_collapsed(rule.api_groups))),
            _collapsed(rule.api_versions),
            tuple(sorted(_collapsed(rule.operations))),
            _without_overlap(rule.resources),
        )
    )


def union(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    """Rules that match exactly what these do, in an order that does not depend on theirs."""
    resources: dict[tuple[tuple[str, ...], ...], set[str]] = {}
    for rule in rules:
        key = (rule.groups, tuple(sorted(rule.versions)), rule.operations)
        resources.setdefault(key, set()).update(rule.resources)
    return tuple(
        _interned(Rule(groups, versions, operations, _without_overlap(patterns)))
        for (groups, versions, operations), patterns in sorted(resources.items())
    )


def pairs_meet(one: Set[tuple[str, str]], other: Set[tuple[str, str]]) -> bool:
    """Whether some pair of names matches a pair of each set. Either half of a pair may be a wildcard."""
    for wide, narrow in ((one, other), (other, one)):
        if any(first == ANY for first, _ in wide) and any(second == ANY for _, second in narrow):
            return True
        if any(not wide.isdisjoint([(a, b), (ANY, b), (a, ANY), (ANY, ANY)]) for a, b in narrow):
            return True
    return False


def _meet(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    return ANY in one or ANY in other or not set(one).isdisjoint(other)


def _covers(wide: tuple[str, ...], narrow: tuple[str, ...]) -> bool:
    return ANY in wide or set(wide).issuperset(narrow)


def _patterns_for(resource: str, subresource: str) -> tuple[str, ...]:
    """Every pattern that covers this resource and subresource."""
    suffix = f"/{subresource}" if subresource else ""
    return (resource + suffix, ANY + suffix, f"{resource}/*", "*/*")


def _without_overlap(patterns: Iterable[str]) -> tuple[str, ...]:
    distinct = set(patterns)

    def is_covered(pattern: str) -> bool:
        return any(wider != pattern and wider in distinct for wider in _patterns_for(*split(pattern)))

    return tuple(sorted(pattern for pattern in distinct if not is_covered(pattern)))


def _collapsed(values: Iterable[str]) -> tuple[str, ...]:
    distinct = tuple(dict.fromkeys(values))
    return (ANY,) if ANY in distinct else distinct
