"""The rights that a route exercises over other people's writes, and that its author must therefore hold.

The API server authorizes a patched object against its writer, and never against whoever patched it. Where a
field takes a further right, a mutator would borrow the writer's. For a Role's rules or a binding's subjects
that can be any right, so RBAC objects never reach a mutator. For `ownerReferences` it is `delete`, since the
garbage collector deletes an object whose owner is gone, so a mutator's author must hold that too.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from proxy.model.discovery import Discovery, qualified
from proxy.model.names import ANY
from proxy.routing.policy import Policy
from proxy.routing.route import CONVERSION, MUTATING, VALIDATING, Hook, Route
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

# Writing these cannot change the object's owners. Any other subresource might, as most kinds' status does.
_KEEP_OWNERS = {"attach", "binding", "ephemeralcontainers", "eviction", "exec", "log", "portforward", "proxy"}
_KEEP_OWNERS |= {"resize", "scale", "token"}
_POD_STATUS = ("", "pods", "status")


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
    # These do not count against the limit. There is at most one for every two that do.
    deletions = {right for hook in route.hooks for right in owner_rights(hook)}
    return sorted(rights | {each for each in deletions if not discovery.is_cluster_scoped(*each[:2])})


def owner_rights(hook: Hook) -> Iterator[Right]:
    """`delete` on each resource to whose objects the webhook could add an ownerReference."""
    for rule in hook.rules if hook.type == MUTATING else ():
        if not {"CREATE", "UPDATE", ANY}.isdisjoint(rule.operations):
            for group, (resource, subresource) in product(rule.groups, map(split, rule.resources)):
                if subresource not in _KEEP_OWNERS and (group, resource, subresource) != _POD_STATUS:
                    yield Right(group, resource, "", "delete")


def _mentioned_rights(route: Route, policy: Policy) -> Iterator[Right]:
    for hook in route.hooks:
        opt_in = policy.opt_ins.get(hook.name)
        if hook.type == CONVERSION and opt_in and opt_in.allows(route.metadata.namespace):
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
