"""RBAC rules as single permissions, and which of them have a place in one namespace."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from msgspec import Struct, field

from proxy.model import names
from proxy.model.discovery import Discovery, qualified
from proxy.model.names import ANY
from proxy.routing.rules import split
from proxy.tools.importer.admin import READ, WRITE, admin_may, is_custom
from proxy.tools.importer.notes import listing

# A role may name this subresource of any resource, although discovery never lists it.
_FINALIZERS = "finalizers"
# Whoever runs Pods in a namespace holds its ServiceAccounts' rights. These would lift the tenant's limits.
# `use` is for OpenShift's SecurityContextConstraints, which are cluster-scoped, yet granted by a Role.
_ESCALATING_VERBS = ("bind", "escalate", "use")
_LIMITS = (("", "limitranges"), ("", "resourcequotas"))
_ONLY_CREATED = (
    "bindings",
    "localsubjectaccessreviews",
    "pods/binding",
    "pods/eviction",
    "serviceaccounts/token",
)

_CLUSTER_SCOPED = "removed what is cluster-scoped"
_NOT_SERVED = "removed what does not exist"
_WITHHELD = "withheld what would let the tenant lift its own limits"
_EXPANDED = "replaced a wildcard by the namespaced resources that are known"
_ORDINARY = "replaced the verb * by the ordinary verbs"
WEBHOOK_CONFIGURATIONS = ("mutatingwebhookconfigurations", "validatingwebhookconfigurations")


class PolicyRule(Struct, rename="camel"):
    verbs: list[str] | None = None
    api_groups: list[str] | None = None
    resources: list[str] | None = None
    resource_names: list[str] | None = None
    urls: list[str] | None = field(default=None, name="nonResourceURLs")


class Permission(NamedTuple):
    group: str
    resource: str  # With its subresource.
    verb: str
    names: tuple[str, ...] = ()  # Empty for every object.

    @property
    def writes(self) -> bool:
        return self.verb in WRITE


class Confined:
    """One role's rules, reduced to what has a place in one namespace, and notes on what changed."""

    def __init__(
        self, rules: Iterable[PolicyRule], discovery: Discovery, named: set[tuple[str, str]]
    ) -> None:
        """A wildcard covers what `discovery` knows, and the groups and resources in `named`."""
        self._discovery, self._named = discovery, named
        self._changes: defaultdict[str, set[str]] = defaultdict(set)
        self.kept: set[Permission] = set()
        self.lost: set[Permission] = set()  # Those on cluster-scoped resources.
        for rule in rules:
            if rule.urls:
                self._changes["removed what is no resource"].update(rule.urls)
            for group in rule.api_groups or ():
                for pattern in rule.resources or ():
                    self._add(group, pattern, rule.verbs or [], tuple(sorted(rule.resource_names or ())))

    def changes(self) -> list[str]:
        return [f"{reason}: {listing(targets)}" for reason, targets in self._changes.items()]

    def _add(self, group: str, pattern: str, verbs: list[str], names_: tuple[str, ...]) -> None:
        is_wildcard = group == ANY or (split(pattern)[0] == ANY and not is_custom(group))
        if is_wildcard:
            self._changes[_EXPANDED].add(qualified(group, pattern))
        if ANY in verbs:
            self._changes[_ORDINARY].add(qualified(group, pattern))
        for target in self._covered(group, pattern) if is_wildcard else [(group, pattern)]:
            meaningful = _verbs_of(target[1])
            for verb in meaningful if ANY in verbs else verbs:
                if is_wildcard and verb not in meaningful:
                    continue
                permission = Permission(*target, verb, names_)
                if (reason := self._objection(permission)) is None:
                    self.kept.add(permission)
                elif reason == _WITHHELD:
                    self._changes[reason].add(f"{verb} {qualified(*target)}")
                elif not is_wildcard:
                    self._changes[reason].add(qualified(*target))
                if reason == _CLUSTER_SCOPED:
                    self.lost.add(permission)

    def _covered(self, group: str, pattern: str) -> Iterator[tuple[str, str]]:
        resource, wanted = split(pattern)
        for each in self._discovery.find((group,), (ANY,), resource):
            for subresource in ("", _FINALIZERS, *each.subresources):
                if pattern == ANY or subresource == wanted:
                    yield each.group, f"{each.resource}/{subresource}".removesuffix("/")
        if group == pattern == ANY:
            yield from self._named

    def _objection(self, permission: Permission) -> str | None:
        group, target, verb, _ = permission
        resource, subresource = split(target)
        if (group, target, verb) == ("", "namespaces", "get"):
            return None  # A Role grants that on its own namespace.
        if self._discovery.is_cluster_scoped(group, resource):
            return _CLUSTER_SCOPED
        if admin_may(verb, group, target):
            return None
        if (
            verb in _ESCALATING_VERBS
            or group == names.GROUP
            or ((group, resource) in _LIMITS and verb in WRITE)
        ):
            return _WITHHELD
        served = self._discovery.find((group,), (ANY,), resource)
        if is_custom(group) or any(subresource in ("", _FINALIZERS, *each.subresources) for each in served):
            return None
        return _NOT_SERVED


def custom_resources_in(rules: Iterable[PolicyRule]) -> set[tuple[str, str]]:
    """Of a CRD that an operator creates as it runs, its stream shows nothing else."""
    named = ((g, r) for rule in rules for g in rule.api_groups or () for r in rule.resources or ())
    return {(g, r) for g, r in named if g != ANY and ANY not in r and is_custom(g)}


def _verbs_of(target: str) -> tuple[str, ...]:
    subresource = split(target)[1]
    if target in _ONLY_CREATED:
        return ("create",)
    if target == "pods/log":
        return ("get",)
    if subresource == _FINALIZERS:
        return ("update",)
    if subresource in ("status", "scale"):
        return ("get", "update", "patch")
    return ("get", "create", "update", "patch") if subresource else READ + WRITE


def as_rules(permissions: Iterable[Permission]) -> list[dict[str, Any]]:
    """One rule for the resources of a group that have the same verbs."""
    verbs: defaultdict[tuple[str, tuple[str, ...], str], list[str]] = defaultdict(list)
    order = {verb: position for position, verb in enumerate(READ + WRITE)}
    for each in sorted(set(permissions), key=lambda each: (order.get(each.verb, len(order)), each)):
        verbs[each.group, each.names, each.resource].append(each.verb)
    resources: defaultdict[tuple[str, tuple[str, ...], tuple[str, ...]], list[str]] = defaultdict(list)
    for (group, names_, resource), its_verbs in sorted(verbs.items()):
        resources[group, names_, tuple(its_verbs)].append(resource)
    return [
        {"apiGroups": [group], "resources": listed}
        | ({"resourceNames": list(names_)} if names_ else {})
        | {"verbs": list(its_verbs)}
        for (group, names_, its_verbs), listed in resources.items()
    ]


class Access(Struct):
    """What becomes of a ServiceAccount's rights, which says much about the workloads that run as it."""

    kept: set[Permission] = field(default_factory=set)
    lost: set[Permission] = field(default_factory=set)  # Those on cluster-scoped resources.
    was_cluster_wide: bool = False
    is_editor: bool = False  # Bound to the built-in `edit` or `admin`, whose rights are not in `kept`.

    @property
    def may_watch_everywhere(self) -> bool:
        """The rights of a built-in role are not in `kept`, and each of those roles can watch."""
        watches = any(each.verb in ("list", "watch") for each in self.kept | self.lost)
        return self.was_cluster_wide and (watches or self.is_editor or not self.kept)

    @property
    def managed_webhooks(self) -> bool:
        return any(each.writes and each.resource in WEBHOOK_CONFIGURATIONS for each in self.lost)
