"""The routes: what each covers, what its conditions say is wrong, and whether its namespace is bypassed."""

from proxy.kube.api import API
from proxy.kube.lists import Collection
from proxy.model import names, wire
from proxy.model.messages import CommandError
from proxy.model.objects import Namespace
from proxy.model.stored import Condition, StoredRoute
from proxy.routing import faults
from proxy.routing import route as compiled
from proxy.routing.selectors import spelled
from proxy.tools.status.report import Route, Rule, Severity, StatusReport, Webhook, items

# Several conditions can give the same reason. The first in this order has the fullest message.
_CONDITIONS = ("Ready", "Accepted", "BackendHealthy", "ResolvedRefs")
# Somebody chose these, or they break nothing yet.
_WARNINGS = {
    "Suspended",
    "RoutingDisabled",
    "ResourcesExcluded",
    "Bypassed",
    "Terminating",
    "CertificateExpiring",
}
_PODS = "see that its Pods are ready, and that no NetworkPolicy keeps the proxy out: {endpoints}"
# For the reasons whose message gives only the cause.
_FIXES = {
    "InvalidSpec": "correct it: kubectl -n {namespace} edit webhookroute {name}",
    "Terminating": "if that lasts, look at the finalizers of both",
    "ConnectionFailed": _PODS,
    "ConnectionRefused": _PODS,
    "Timeout": _PODS,
    "TLSHandshakeFailed": "point spec.backend.service.port at the backend's HTTPS port",
    "CertificateUntrusted": "give the route the CA that signed it, or have the backend load its current one",
    "CertificateNameMismatch": "issue the backend a certificate for {hostname}",
    "BadAnswers": "check the webhook's path and admissionReviewVersions, and read the backend's log",
}
_NAMESPACES = "/api/v1/namespaces"


async def add_routes(api: API, report: StatusReport) -> None:
    scope = f"namespaces/{report.namespace}/" if report.namespace else ""
    with report.reading("the routes" if scope else "the routes of all namespaces (for one, use -n)"):
        collection = Collection(f"/apis/{names.API_VERSION}/{scope}{names.PLURAL}")
        report.routes = [_describe(each, report) async for each in items(api, collection, StoredRoute)]


def _describe(stored: StoredRoute, report: StatusReport) -> Route:
    metadata, status = stored.metadata, stored.read_status()
    try:
        spec = compiled.compile_stored(metadata, wire.decode(wire.anything, stored.spec))
    except wire.MalformedError as error:
        spec = compiled.unreadable_route(metadata, str(error))
    target = spec.target
    route = Route(
        metadata.namespace,
        metadata.name,
        metadata.uid,
        f"{target.namespace}/{target.service}:{target.port}" if target.service else "",
        [_webhook(hook) for _, hook in spec.admission_hooks()],
        [hook.name for hook in spec.hooks if hook.type == compiled.CONVERSION],
        [each for each in status.conditions if each.observed_generation == metadata.generation],
        list(status.policies or ()),
    )
    _diagnose(route, spec, report)
    return route


def _webhook(hook: compiled.Hook) -> Webhook:
    return Webhook(
        hook.type,
        hook.name,
        "Fail" if hook.fails_closed else "Ignore",
        hook.enforcement,
        [Rule(each.operations, each.groups, each.versions, each.resources) for each in hook.rules],
        spelled(hook.selector),
        [name for name, _ in (hook.validations or hook).conditions],
        len(hook.validations.validations) if hook.validations else 0,
    )


def _diagnose(route: Route, spec: compiled.Route, report: StatusReport) -> None:
    subject = (names.KIND, route.namespace, route.name)
    if route.condition("Ready") is None:
        message = (
            "the proxy has not acted on its latest change, so that may not be enforced; if this lasts more "
            "than a minute, ask the administrator to run: webhook-proxy status -A"
        )
        report.add("warning", subject, compiled.PENDING, message)
    failing: dict[str, Condition] = {}
    for condition in filter(None, map(route.condition, _CONDITIONS)):
        if condition.status == "False":
            failing.setdefault(condition.reason, condition)
    for reason, condition in failing.items():
        report.add(_severity(condition), subject, reason, _with_fix(condition, route, spec.target))
    unread = spec.fault.message if spec.fault else spec.unknown_field
    if unread and route.holds("Accepted"):
        message = f"this command may show it wrongly, as the proxy is newer; upgrade: {unread}"
        report.add("warning", subject, "UnknownField", message)


def _severity(condition: Condition) -> Severity:
    """If only ResolvedRefs is false, one rule matches nothing, and the other rules are still enforced."""
    is_mild = condition.reason in _WARNINGS or condition.type == "ResolvedRefs"
    return "warning" if is_mild else "error"


def _with_fix(condition: Condition, route: Route, target: compiled.Target) -> str:
    fix = _FIXES.get(condition.reason, "").format(
        namespace=route.namespace,
        name=route.name,
        hostname=target.hostname,
        endpoints=f"kubectl -n {target.namespace} describe service {target.service}",
    )
    return f"{condition.message}; {fix}" if fix else condition.message


async def add_bypasses(api: API, report: StatusReport) -> None:
    """Reads the Namespaces, since no condition is written while the proxy is down. Call it second."""
    with report.reading(f"the label {names.BYPASS_LABEL}"):
        bypassed = await _bypassed(api, report.namespace)
        report.problems = [
            each for each in report.problems if not (each.reason == "Bypassed" and each.namespace in bypassed)
        ]
        for name in bypassed:
            report.add("warning", ("Namespace", "", name), *faults.bypassed(name))


async def _bypassed(api: API, only: str | None) -> set[str]:
    if only is None:
        labelled = Collection(_NAMESPACES, metadata_only=True, labels=f"{names.BYPASS_LABEL}=true")
        return {each.metadata.name async for each in items(api, labelled, Namespace)}
    # A tenant may get its Namespace, but not list it.
    if (namespace := await api.find(f"{_NAMESPACES}/{only}", Namespace)) is None:
        raise CommandError(f"there is no namespace {only}")
    return {only} if (namespace.metadata.labels or {}).get(names.BYPASS_LABEL) == "true" else set()
