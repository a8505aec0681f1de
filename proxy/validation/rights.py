"""The rights that a route exercises over other people's writes, and that its author must therefore hold."""

from collections.abc import Iterator
from typing import NamedTuple

from proxy.model.discovery import Discovery, qualified
from proxy.model.names import ANY
from proxy.routing.policy import Policy
from proxy.routing.route import CONVERSION, VALIDATING, Hook, Route
from proxy.routing.rules import Rule, split

# Each right is one SubjectAccessReview. An operator with 40 webhooks needs about 100.
MAX_RIGHTS = 512
# Rules that repeat each other add no rights, but they still take time to read.
_MAX_MENTIONS = 32 * MAX_RIGHTS

_VERBS = {
    "CREATE": ("create",),
    "UPDATE": ("update",),
    "DELETE": ("delete",),
    "CONNECT": ("create",),
    ANY: ("create", "update", "delete"),
}


class Right(NamedTuple):
    group: str
    resource: str
    subresource: str
    verb: str

    @property
    def target(self) -> str:
        return qualified(self.group, f"{self.resource}/{self.subresource}".removesuffix("/"))


class TooManyRightsError(Exception):
    def __init__(self) -> None:
        super().__init__(
            f"its rules name too many resources: at most {MAX_RIGHTS} rights are checked for one route; "
            "split the route, or list only the pairs of group and resource that exist"
        )


def rights_of(route: Route, policy: Policy, discovery: Discovery) -> list[Right]:
    rights: set[Right] = set()
    for mentions, right in enumerate(_mentioned_rights(route, policy)):
        if not discovery.is_cluster_scoped(right.group, right.resource):
            rights.add(right)
        if len(rights) > MAX_RIGHTS or mentions > _MAX_MENTIONS:
            raise TooManyRightsError
    return sorted(rights)


def _mentioned_rights(route: Route, policy: Policy) -> Iterator[Right]:
    for hook in route.hooks:
        grant = policy.grants.get(hook.name)
        if hook.type == CONVERSION and grant and grant.allows(route.metadata.namespace):
            resource, _, group = hook.name.partition(".")
            yield from (Right(group, resource, "", verb) for verb in ("get", "update"))
        for rule in hook.rules:
            yield from _rule_rights(hook, rule)


def _rule_rights(hook: Hook, rule: Rule) -> Iterator[Right]:
    verbs = {verb for operation in rule.operations for verb in _VERBS[operation]}
    for group in rule.groups:
        for resource, subresource in map(split, rule.resources):
            yield Right(group, resource, "", "get")
            if subresource == "status" and hook.type == VALIDATING:
                # Few tenants may write a status. Refusing one does less than updating the object could.
                subresource = ""
            for each in {"", ANY} if subresource == ANY else {subresource}:
                yield from (Right(group, resource, each, verb) for verb in verbs)
