"""The resources that are never routed, whatever a rule says."""

from collections.abc import Iterable

from proxy.model import names
from proxy.model.admission import Request, Resource
from proxy.model.names import ANY, listed
from proxy.routing.rules import Rule, split

# A Namespace's review carries its own name as `namespace`, so it looks like one of its contents.
NAMESPACES = ("", "namespaces")
# A broken route can always be deleted.
ROUTES = (names.GROUP, names.PLURAL)
# A RoleBinding is checked against the rights of whoever writes it, not of whoever patched it. OpenShift's
# group writes the same objects, as the writer.
RBAC = {("rbac.authorization.k8s.io", ANY), ("authorization.openshift.io", ANY)}

# The one resource that is served under two groups.
EVENT_GROUPS = ("", "events.k8s.io")


class Exclusions:
    def __init__(self, resources: Iterable[str] = ()) -> None:
        """Add to the fixed list. Resources are spelled `secrets`, `deployments.apps` or `*.shop.example`."""
        self.added = frozenset(resources)
        added = {(group, name) for name, _, group in (each.partition(".") for each in self.added)}
        if any((group, "events") in added for group in EVENT_GROUPS):
            added.update((group, "events") for group in EVENT_GROUPS)
        always = frozenset({NAMESPACES, ROUTES, *added})
        self._resources = {"validating": always, "mutating": always | RBAC}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Exclusions) and self._resources == other._resources

    def __hash__(self) -> int:
        return hash(self._resources["validating"])

    def covers(self, type_: str, group: str, resource: str) -> bool:
        """Whether webhooks of this type never get this resource, or any of its subresources."""
        excluded = self._resources[type_]
        return (group, resource) in excluded or (group, ANY) in excluded

    def covers_request(self, type_: str, request: Request) -> bool:
        def covered(resource: Resource | None) -> bool:
            return resource is not None and self.covers(type_, resource.group, resource.resource)

        return covered(request.resource) or covered(request.request_resource)

    def covers_rule(self, type_: str, rule: Rule) -> bool:
        return all(
            self.covers(type_, group, split(each)[0]) for group in rule.groups for each in rule.resources
        )

    def within(self, type_: str, rules: Iterable[Rule]) -> list[tuple[str, str]]:
        """The excluded (group, resource) pairs that these rules would otherwise match."""
        reached: set[tuple[str, str]] = set()
        for rule in rules:
            resources = tuple(split(pattern)[0] for pattern in rule.resources)
            reached.update(
                (group, resource)
                for group, resource in self._resources[type_]
                if listed(group, rule.groups) and (resource == ANY or listed(resource, resources))
            )
        return sorted(reached)
