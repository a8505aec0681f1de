"""What a schema cannot say about a route. The guard, `check`, the file source and status share these."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from proxy.model.admission import Resource
from proxy.model.discovery import Discovery, qualified
from proxy.model.names import ANY
from proxy.model.schema import Problem
from proxy.routing import faults
from proxy.routing.builtin import BUILT_IN
from proxy.routing.exclusions import Exclusions
from proxy.routing.policy import NamespacePolicy, Policy
from proxy.routing.route import CONVERSION, VALIDATING, Hook, Route
from proxy.routing.rules import Rule, split

UNKNOWN_RESOURCE = "UnknownResource"
_PODS = Resource(group="", version="v1", resource="pods")


class Misspelling(Problem):
    """An unknown resource that is close to a known one."""


def bundle_problems(route: Route) -> list[Problem]:
    if route.fault:
        return [Problem(*route.fault.message.split(": ", 1))]
    if route.awaits_ca or not (route.has_backend and isinstance(route.target.ca, bytes)):
        return []
    from proxy.trust.bundles import ca_problem  # It would slow `check` down, and most routes have no bundle.

    return [Problem("spec.backend.caBundle", problem)] if (problem := ca_problem(route.target.ca)) else []


def expression_problems(route: Route) -> list[Problem]:
    """For files only, since it compiles in this process. The guard has a worker compile instead."""
    if not (fields := route.expressions()):
        return []
    from proxy.cel.validations import faults_of  # Slow to import, and most routes have no expression.

    return route.problems(map(faults_of, fields.values()))


def policy_problems(route: Route, policy: Policy) -> list[Problem]:
    """What a WebhookRoutePolicy forbids."""
    namespace = route.metadata.namespace
    own = policy.for_namespace(namespace)
    only_converts = route.hooks and all(_is_default_converter(hook, policy) for hook in route.hooks)
    if (decider := own.disabled_by) and not only_converts:
        return [Problem("metadata.namespace", faults.routing_disabled(namespace, decider))]
    if fault := faults.forbidden(route, own):
        field = "spec.backend.service.namespace" if fault.reason == faults.SHARING_FORBIDDEN else "spec"
        return [Problem(field, fault.message)]
    return []


def policy_warnings(route: Route, policy: Policy) -> list[Problem]:
    """Where the administrator's settings make a route do less than it says."""
    namespace = route.metadata.namespace
    own = policy.for_namespace(namespace)
    problems = [
        Problem(
            f"{field}.timeoutSeconds", f"is cut to {own.max_timeout} by {own.decider('maxTimeoutSeconds')}"
        )
        for field, hook in route.admission_hooks()
        if hook.asked_timeout > own.max_timeout
    ]
    if own.bypassed and any(route.admission_hooks()):
        return [Problem("metadata.namespace", faults.bypassed(namespace).message), *problems]
    return problems


def exclusion_problems(excluded: Iterable[str]) -> list[Problem]:
    """Entries of `excludeResources` that exclude nothing, though kubectl takes that spelling."""
    meant = {
        ".".join(filter(None, (name, *place))): qualified(each.group, each.resource)
        for each in sorted(BUILT_IN.served)
        for name in (each.resource, each.kind.lower())
        for place in ((), (each.group,), (each.version, each.group))
    }
    right = set(meant.values())
    return [
        Problem("spec.excludeResources", f"{each} excludes nothing; write {meant[each]}")
        for each in excluded
        if each in meant and each not in right
    ]


def _is_default_converter(hook: Hook, policy: Policy) -> bool:
    opt_in = policy.opt_ins.get(hook.name) if hook.type == CONVERSION else None
    return bool(opt_in and opt_in.default == hook.route.metadata.namespace)


def reach_problems(route: Route, policy: Policy, discovery: Discovery) -> list[Problem]:
    """The parts of a route that could never receive a review."""
    namespace = route.metadata.namespace
    own = policy.for_namespace(namespace)
    if not (own.routed or own.disabled_by) and any(route.admission_hooks()):
        return [Problem("metadata.namespace", f"requests in {namespace} are never routed")]
    problems = []
    for field, hook, rule in _rules(route):
        if all(_is_never_routed(hook, *pair, own.exclusions, discovery) for pair in _pairs(rule)):
            named = _listing(sorted({qualified(*pair) for pair in _pairs(rule)}))
            why = _excluded_by(hook, own, ((group, split(pattern)[0]) for group, pattern in _pairs(rule)))
            problems.append(
                Problem(field, f"names only what is cluster-scoped or never routed{why}: {named}")
            )
    return problems


def resource_problems(route: Route, policy: Policy, discovery: Discovery) -> dict[str, Problem]:
    """Resources in the rules that match nothing in this cluster: for each reason, the first."""
    own = policy.for_namespace(route.metadata.namespace)
    problems: dict[str, Problem] = {}
    for field, hook, rule in _rules(route):
        for pattern in rule.resources:
            if (found := _resource_problem(hook, rule, pattern, own, discovery)) and found[0] not in problems:
                reason, message = found
                if reason == UNKNOWN_RESOURCE and (meant := correction(rule.groups, pattern, discovery)):
                    problems[reason] = Misspelling(field, f"{message}; {meant}")
                    continue
                message += "; correct the rule, or install the CRD" if reason == UNKNOWN_RESOURCE else ""
                problems[reason] = Problem(field, message)
    return problems


def correction(groups: tuple[str, ...], pattern: str, discovery: Discovery) -> str | None:
    """A question that names what was probably meant, if the resource is in none of these groups."""
    resource, subresource = split(pattern)
    if parents := list(discovery.find(groups, (ANY,), resource)):
        known = {each for parent in parents for each in parent.subresources}
        close = [] if subresource in ("", ANY, *known) else get_close_matches(subresource, known, 1)
        return f"did you mean {resource}/{close[0]}?" if close else None
    slash = pattern.removeprefix(resource)
    nearby = {each.resource for each in discovery.find(tuple(set(groups) - {ANY}), (ANY,), ANY)}
    longer = sorted(
        (each for each in nearby if each.startswith(resource)), key=lambda each: (len(each), each)
    )
    if close := get_close_matches(resource, nearby, 1, cutoff=0.8) or longer:
        return f"did you mean {close[0]}{slash}?"
    if any("." in group and group not in discovery.groups() for group in groups):
        return None  # Its CRD may be yet to come.
    name = resource.partition(".")[0]  # kubectl also takes `deployments.apps`.
    meant = min(
        (each for each in BUILT_IN.served if name in (each.resource, each.kind.lower())), default=None
    )
    return f'did you mean {meant.resource}{slash} in apiGroups ["{meant.group}"]?' if meant else None


def debugging_gap(route: Route) -> Problem | None:
    """`kubectl debug` adds a container through a subresource, which a rule on `pods` does not cover."""
    hooks = [(field, hook) for field, hook in route.admission_hooks() if hook.type == VALIDATING]
    if any(rule.matches(_PODS, "ephemeralcontainers", "UPDATE") for _, hook in hooks for rule in hook.rules):
        return None
    message = (
        "pods does not cover the containers that kubectl debug adds; to review those, add a rule for UPDATE "
        "of pods/ephemeralcontainers, which needs that right"
    )
    return next(
        (Problem(f"{field}.rules", message) for field, hook in hooks if _judges_containers(hook)), None
    )


def _judges_containers(hook: Hook) -> bool:
    """What a backend looks at is unknown. One that follows a running Pod most likely cares for its images."""
    covered = {each for each in ("CREATE", "UPDATE") for rule in hook.rules if rule.matches(_PODS, "", each)}
    if hook.validations:
        return bool(covered) and any(
            "containers" in text.lower() for _, text in hook.validations.expressions()
        )
    return "UPDATE" in covered


def _resource_problem(
    hook: Hook, rule: Rule, pattern: str, policy: NamespacePolicy, discovery: Discovery
) -> tuple[str, str] | None:
    resource, subresource = split(pattern)
    if resource == ANY and ANY in rule.groups:
        return None
    served = [
        each
        for each in discovery.find(rule.groups, rule.versions, resource)
        if subresource in ("", ANY) or subresource in each.subresources
    ]
    if not served:
        return UNKNOWN_RESOURCE, (
            f"the cluster serves no {pattern} in apiGroups {list(rule.groups[:5])} and apiVersions "
            f"{list(rule.versions)}"
        )
    if not any(each.namespaced for each in served):
        return "ClusterScopedResource", f"{pattern} is cluster-scoped, so it is never routed; remove it"
    if all(policy.exclusions.covers(hook.type, each.group, each.resource) for each in served):
        why = _excluded_by(hook, policy, ((each.group, each.resource) for each in served))
        return "ExcludedResource", f"{pattern} is never routed to a {hook.type} webhook{why}; remove it"
    return None


def _excluded_by(hook: Hook, policy: NamespacePolicy, resources: Iterable[tuple[str, str]]) -> str:
    """Names the policy that excludes one of these resources, if a policy does."""
    excluder = next(filter(None, (policy.excluder(hook.type, *each) for each in resources)), None)
    return f" (excluded by {excluder})" if excluder else ""


def _is_never_routed(hook: Hook, group: str, pattern: str, exclusions: Exclusions, served: Discovery) -> bool:
    resource = split(pattern)[0]
    return exclusions.covers(hook.type, group, resource) or served.is_cluster_scoped(group, resource)


def _rules(route: Route) -> Iterator[tuple[str, Hook, Rule]]:
    for field, hook in route.admission_hooks():
        for position, rule in enumerate(hook.rules):
            yield f"{field}.rules[{position}]", hook, rule


def _pairs(rule: Rule) -> Iterator[tuple[str, str]]:
    return ((group, pattern) for group in rule.groups for pattern in rule.resources)


def _listing(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
