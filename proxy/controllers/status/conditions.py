"""A route's status, as a pure function of what is known about it."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from proxy.model.discovery import Discovery
from proxy.model.schema import Lapse, Problem
from proxy.model.stored import BACKEND_HEALTHY, MAX_APPLIED_POLICIES, AppliedPolicy, Condition, RouteStatus
from proxy.routing import faults
from proxy.routing.policy import NamespacePolicy
from proxy.routing.route import CONVERSION, PENDING, Fault, Hook, Route
from proxy.routing.table import RouteTable
from proxy.validation import checks

_MAX_MESSAGE = 2048


class RouteFaults(NamedTuple):
    """What is wrong, for each condition. None means that it holds."""

    accepted: Fault | None
    resolved_refs: Fault | None
    ready: Fault | None


class Inspection(NamedTuple):
    """What is slow to find out about a route. It is kept until the route, discovery or policy changes."""

    problems: list[Problem]  # Of the CA bundle and the expressions. The guard usually keeps them out.
    idle_rules: Fault | None
    discovery: Discovery
    policy: NamespacePolicy

    def is_current(self, route: Route, table: RouteTable) -> bool:
        policy = table.policy.for_namespace(route.metadata.namespace)
        return self.discovery is table.discovery and self.policy is policy


def inspect(route: Route, table: RouteTable, problems: list[Problem]) -> Inspection:
    idle = checks.resource_problems(route, table.policy, table.discovery)
    fault = Fault(next(iter(idle)), "; ".join(map(str, idle.values()))) if idle else None
    return Inspection(problems, fault, table.discovery, table.policy.for_namespace(route.metadata.namespace))


def faults_of(
    route: Route,
    table: RouteTable,
    inspection: Inspection,
    crd_fault: Callable[[str], Fault | None],
    registration_fault: Fault | None,
) -> RouteFaults:
    problems = [each for each in inspection.problems if not isinstance(each, Lapse)]
    lapses = (Fault("InvalidExpression", str(each)) for each in inspection.problems if each not in problems)
    refusal = table.refusal(route) or (Fault("InvalidSpec", str(problems[0])) if problems else None)
    backend = None
    if route.has_backend or route.fault:
        backend = faults.service_fault(route.target, table.service(route)) or table.trust(route).fault
    converters = [hook for hook in route.hooks if hook.type == CONVERSION]
    conversion = next(filter(None, (_converter_fault(each, table, crd_fault) for each in converters)), None)
    if conversion and conversion.reason == PENDING and registration_fault:
        conversion = None  # It waits for registration, so that is the news.
    # A rule that matches nothing does not keep the others from being enforced, so it leaves Ready alone.
    ready = _switched_off(route, table) or refusal or _out_of_force(route, table)
    unknown = faults.unknown_field(route)
    ready = ready or registration_fault or backend or conversion or unknown
    unresolved = backend or conversion or next(lapses, None) or inspection.idle_rules
    return RouteFaults(refusal or unknown, unresolved, ready)


def replica_behind(lease: str) -> Fault:
    return Fault(
        "ReplicaBehind",
        f"the proxy's replica with the Lease {lease} has yet to confirm that it enforces the route. "
        "This ends once it has, or has stopped admitting; if that takes minutes, tell the administrator",
    )


def status(
    route: Route, found: RouteFaults, health: Condition | None, policy: NamespacePolicy, before: RouteStatus
) -> RouteStatus:
    """If `health` is None, BackendHealthy stays as it was."""
    generation = route.metadata.generation

    def dated(condition: Condition) -> Condition:
        current = replace(condition, message=condition.message[:_MAX_MESSAGE], observed_generation=generation)
        return current.following(before.conditions)

    def condition(type_: str, fault: Fault | None, good: str) -> Condition:
        return dated(Condition(type_, str(fault is None), *(fault or (type_, good))))

    conditions: tuple[Condition | None, ...] = (
        condition("Accepted", found.accepted, "the spec is valid"),
        condition("ResolvedRefs", found.resolved_refs, "all that the route names exists"),
        condition("Ready", found.ready, "the route is being enforced"),
    )
    if route.has_backend or route.fault:
        conditions += (dated(health) if health else before.condition(BACKEND_HEALTHY),)
    return RouteStatus(generation, tuple(filter(None, conditions)), _applied(policy) or None)


def _applied(policy: NamespacePolicy) -> tuple[AppliedPolicy, ...]:
    """A tenant may not read policies, so its routes tell it what they decide."""
    applied = [
        AppliedPolicy(
            each.name,
            (
                *(f"{k}={v}" for k, v in each.values.items() if policy.deciders.get(k) == each.name),
                *(f"excludeResources={resource}" for resource in each.excluded),
            ),
        )
        for each in policy.overrides
    ]
    return tuple(sorted(applied, key=lambda each: not each.sets)[:MAX_APPLIED_POLICIES])


def _switched_off(route: Route, table: RouteTable) -> Fault | None:
    policy = table.policy.for_namespace(route.metadata.namespace)
    only_converts = bool(route.hooks) and not any(route.admission_hooks())
    if off := faults.switched_off(route, policy):
        if not table.converts_by_default(route):
            return off
        if route.suspended or not only_converts:
            still = "Its conversion goes on, because the whole cluster depends on a default converter"
            return off._replace(message=f"{off.message}. {still}")
    return faults.bypassed(route.metadata.namespace) if policy.bypassed and not only_converts else None


def _out_of_force(route: Route, table: RouteTable) -> Fault | None:
    namespace = route.metadata.namespace
    # A default converter serves wherever it is, and for as long as its route exists.
    only_converts = route.hooks and all(table.converter(hook.name, namespace) is hook for hook in route.hooks)
    if only_converts or table.is_in_force(route):
        return None
    if not table.policy.for_namespace(namespace).routed:
        return Fault("NamespaceExcluded", f"requests in {namespace} are never routed; use another namespace")
    return Fault("Terminating", "the route or its namespace is being deleted, so it is out of force")


def _converter_fault(hook: Hook, table: RouteTable, crd_fault: Callable[[str], Fault | None]) -> Fault | None:
    namespace, opt_in = hook.route.metadata.namespace, table.policy.opt_ins.get(hook.name)
    if opt_in is None or not opt_in.allows(namespace):
        flag = f"{hook.name}={opt_in.default},{namespace}" if opt_in else f"{hook.name}={namespace}"
        return Fault(
            "ConversionNotGranted",
            f"the administrator has not opted in CRD {hook.name} for namespace {namespace}, so this route "
            f"receives none of its objects; ask for --conversion {flag}",
        )
    if (chosen := table.converter(hook.name, namespace)) and chosen is not hook:
        return Fault("ConverterConflict", f"route {chosen.route} already converts {hook.name}; remove one")
    return crd_fault(hook.name)
