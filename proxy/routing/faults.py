"""Why a route is out of force, refused or without a backend, in the words that its tenant reads."""

from proxy.model import names
from proxy.model.objects import ServiceSpec
from proxy.routing.policy import NamespacePolicy
from proxy.routing.route import CONVERSION, PENDING, CASource, Fault, Issuer, Route, Target
from proxy.routing.rules import split

SHARING_FORBIDDEN = "SharedBackendForbidden"
_SUSPENDED = Fault("Suspended", "spec.suspend is true, so the route is out of force; remove that to resume")


def switched_off(route: Route, policy: NamespacePolicy) -> Fault | None:
    """Why its tenant or a WebhookRoutePolicy has put the route out of force, if one has."""
    if route.suspended:
        return _SUSPENDED
    if not policy.overrides:
        return None
    if decider := policy.disabled_by:
        return Fault("RoutingDisabled", routing_disabled(route.metadata.namespace, decider))
    if excluder := _excluder(route, policy):
        return Fault("ResourcesExcluded", f"{excluder} excludes what the route names; ask the administrator")
    return None


def _excluder(route: Route, policy: NamespacePolicy) -> str | None:
    """If every resource that the route names is excluded, a policy that excludes one."""
    rules = [(hook.type, rule) for hook in route.hooks for rule in hook.rules]
    if any(hook.type == CONVERSION for hook in route.hooks) or not all(
        policy.exclusions.covers_rule(*each) for each in rules
    ):
        return None
    excluders = (
        policy.excluder(type_, group, split(pattern)[0])
        for type_, rule in rules
        for group in rule.groups
        for pattern in rule.resources
    )
    return next(filter(None, excluders), None)


def routing_disabled(namespace: str, decider: str) -> str:
    return f"{decider} disables routing in namespace {namespace}; ask the administrator"


def bypassed(namespace: str) -> Fault:
    return Fault(
        "Bypassed",
        f"namespace {namespace} has the label {names.BYPASS_LABEL}=true, so none of its writes is reviewed; "
        f"to end that, the administrator runs: kubectl label namespace {namespace} {names.BYPASS_LABEL}-",
    )


def forbidden(route: Route, policy: NamespacePolicy) -> Fault | None:
    """Why a policy lets nothing be sent to the route's backend. Its failurePolicy then applies."""
    if unreadable := next((each for each in policy.overrides if each.blocks), None):
        return Fault(
            "PolicyUnreadable",
            f"{names.POLICY_KIND} {unreadable.name} cannot be read, and may forbid this route; "
            "tell the administrator",
        )
    if route.is_shared and not policy.shares_backends:
        return Fault(
            SHARING_FORBIDDEN,
            f"{policy.decider('sharedBackends')} forbids routes here to name another namespace's Service; "
            f"run the backend in {route.metadata.namespace}, or ask the administrator",
        )
    return None


NOT_INJECTED = Fault(
    "CANotFound",
    "the operator has yet to write its CA; check that it runs, with its sidecar and its certificate "
    "management on, or set spec.backend.caFrom",
)


def no_consent(route: Route) -> Fault:
    """The message does not tell whether the Service exists."""
    target, namespace = route.target, route.metadata.namespace
    return Fault(
        "BackendNotPermitted",
        f"no Service {target.namespace}/{target.service} lists {namespace} in its annotation "
        f"{names.ALLOWED_NAMESPACES}; ask the Service's owner to add it, or correct spec.backend.service",
    )


def unknown_field(route: Route) -> Fault | None:
    if route.unknown_field is None:
        return None
    return Fault(
        "UnknownField",
        f"{route.unknown_field}: this release of the proxy does not know the field, so it keeps it and "
        "follows only the rest of the spec; correct or remove it, or ask the administrator to upgrade",
    )


def pending(source: CASource | Issuer) -> Fault:
    if isinstance(source, CASource):
        return Fault(PENDING, f"{source.kind} {source.name} is yet to be read")
    return Fault(PENDING, "the certificate is yet to be issued")


def too_many_routes(namespace: str, policy: NamespacePolicy) -> Fault:
    return Fault(
        "TooManyRoutes",
        f"namespace {namespace} may have {policy.limits.max_routes} routes; merge some, "
        f"or ask the administrator to raise {policy.how_to_raise('max_routes')}",
    )


def too_many_rules(count: int, limit: int, setting: str = "--max-rules") -> str:
    return (
        f"the namespace's routes would have {count} rules, counting each once for every group and resource "
        f"that it names; name fewer, or ask the administrator to raise {setting} from {limit}"
    )


def service_fault(target: Target, service: ServiceSpec | Fault | None) -> Fault | None:
    if isinstance(service, Fault):
        return service
    name = f"Service {target.namespace}/{target.service}"
    if service is None:
        return Fault("ServiceNotFound", f"{name} does not exist; create it, or correct spec.backend.service")
    if service.type == "ExternalName":
        return Fault("ServiceUnsupported", f"{name} is an ExternalName; use a Service with a cluster IP")
    if service.cluster_ip in (None, "", "None"):
        return Fault("ServiceUnsupported", f"{name} is headless; use a Service with a clusterIP")
    ports = [each.port for each in service.ports or () if each.protocol == "TCP"]
    if target.port not in ports:
        return Fault(
            "PortNotFound",
            f"{name} has no TCP port {target.port}; set spec.backend.service.port to one of {ports[:16]}",
        )
    return None
