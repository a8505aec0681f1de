"""Why a webhook would or would not be called. The matching itself is the server's."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from proxy.model import admission, wire
from proxy.model.admission import Request, Resource, Review
from proxy.model.discovery import Discovery, Served, qualified
from proxy.model.names import BYPASS_LABEL, listed
from proxy.model.validations import Validations
from proxy.routing.matching import matches_selector, wanted_as
from proxy.routing.policy import Policy
from proxy.routing.route import Hook
from proxy.routing.rules import split
from proxy.routing.selectors import Selector, spelled

# The review of one of these carries an object of its own kind, which has none of the parent's labels.
_OWN_KINDS = {
    "scale": ("autoscaling", "Scale"),
    "eviction": ("policy", "Eviction"),
    "binding": ("", "Binding"),
    "token": ("authentication.k8s.io", "TokenRequest"),
}


class Write(NamedTuple):
    """A request that someone might make."""

    served: Served
    operation: str
    subresource: str
    namespace: str
    name: str
    user: str
    object: dict[str, Any]
    old_object: dict[str, Any]


class Explanation(NamedTuple):
    failed_test: str | None  # None if the webhook is called.
    reason: str


def review_of(write: Write) -> Review:
    """The review that the API server would send. Raises MalformedError."""
    served, operation = write.served, write.operation
    kind = {"group": served.group, "version": served.version, "kind": served.kind}
    identity = {key: value for key, value in (("name", write.name), ("namespace", write.namespace)) if value}
    new, old = (
        {**each, "metadata": {**(each.get("metadata") or {}), **identity}}
        for each in (write.object, write.old_object)
    )
    if operation == "CONNECT":
        new = {}
    elif write.subresource in _OWN_KINDS:
        group, name = _OWN_KINDS[write.subresource]
        kind = {"group": group, "version": "v1", "kind": name}
        head = {"apiVersion": f"{group}/v1".lstrip("/"), "kind": name, "metadata": identity}
        new, old = (head | (_scale_of(each) if name == "Scale" else {}) for each in (new, old))
    resource = Resource(group=served.group, version=served.version, resource=served.resource)
    options = {"apiVersion": "meta.k8s.io/v1", "kind": f"{operation.title()}Options"}
    request = {
        "uid": "check",
        "kind": kind,
        "requestKind": kind,
        "resource": resource,
        "requestResource": resource,
        **(
            dict.fromkeys(("subResource", "requestSubResource"), write.subresource)
            if write.subresource
            else {}
        ),
        **identity,
        "operation": operation,
        "userInfo": {"username": write.user, "groups": _groups_of(write.user)},
        "object": None if operation == "DELETE" else new,
        "oldObject": old if operation in ("UPDATE", "DELETE") else None,
        "dryRun": False,
        "options": None if operation == "CONNECT" else options,
    }
    review = Review(
        wire.encode({"apiVersion": f"{admission.GROUP}/v1", "kind": admission.KIND, "request": request})
    )
    review.labels()
    return review


def _scale_of(parent: dict[str, Any]) -> dict[str, Any]:
    """A Scale leaves out a count of 0."""
    replicas = spec.get("replicas") if isinstance(spec := parent.get("spec"), dict) else None
    return {"spec": {"replicas": replicas} if replicas else {}}


def _groups_of(user: str) -> list[str]:
    match user.split(":"):
        case ["system", "serviceaccount", namespace, _]:
            return ["system:serviceaccounts", f"system:serviceaccounts:{namespace}", "system:authenticated"]
    return ["system:authenticated"]


def explain(hook: Hook, review: Review, policy: Policy, discovery: Discovery) -> Explanation:
    """The tests in the order that the server makes them, up to the first that fails."""
    request = review.request
    if not request.namespace:
        return Explanation("neverRouted", "cluster-scoped objects are never routed")
    settings = policy.for_namespace(request.namespace)
    if not settings.routed or settings.exclusions.covers_request(hook.type, request):
        what = f"{_target(request)} in {request.namespace}"
        by = settings.disabled_by or settings.excluder(
            hook.type, request.resource.group, request.resource.resource
        )
        why = f", by {by}" if by else ""
        return Explanation("neverRouted", f"{what} are never routed to a {hook.type} webhook{why}")
    if request.namespace != (own := hook.route.metadata.namespace):
        return Explanation("namespace", f"the route is in {own}, and the object in {request.namespace}")
    if settings.bypassed:
        return Explanation("bypass", f"namespace {own} has the label {BYPASS_LABEL}=true")
    if hook.route.suspended:
        return Explanation("suspend", "the route is suspended")
    wanted = wanted_as(hook, request, discovery)
    if wanted is None:
        return Explanation("rules", _rule_mismatch(hook, request))
    if not matches_selector(hook, review):
        return Explanation("objectSelector", _selector_mismatch(hook.selector, review))
    if (hook.conditions or hook.validations) and (failure := _condition_failure(hook, review)):
        return Explanation("matchConditions", failure)
    converted = f"{wanted.group}/{wanted.version}".lstrip("/")
    return Explanation(None, "" if wanted == request.resource else f"converted to {converted}")


def _target(request: Request) -> str:
    return qualified(
        request.resource.group, f"{request.resource.resource}/{request.sub_resource}".rstrip("/")
    )


def _rule_mismatch(hook: Hook, request: Request) -> str:
    """Which of the resource, the operation and the version is the first that no rule matches."""
    resource, target = request.resource, _target(request)
    rules = [
        rule
        for rule in hook.rules
        if listed(resource.group, rule.groups) and rule.has_resource(resource.resource, request.sub_resource)
    ]
    if not rules:
        return f"no rule names the resource {target}"
    if not (for_operation := [rule for rule in rules if listed(request.operation, rule.operations)]):
        operations = ", ".join(sorted({each for rule in rules for each in rule.operations}))
        return f"the operation is {request.operation}, and the rules for {target} list {operations}"
    versions = ", ".join(sorted({each for rule in for_operation for each in rule.versions}))
    why = "which it cannot be converted to" if hook.equivalent else "and matchPolicy is Exact"
    return f"the version is {resource.version}, and the rules for {target} list {versions}, {why}"


def _selector_mismatch(selector: Selector, review: Review) -> str:
    if not (versions := review.labels()):
        return "the object of this request has no labels at all, so only an empty selector matches"
    return f"the labels do not meet {spelled(tuple(t for t in selector if not t.holds(versions[0])))}"


def _condition_failure(hook: Hook, review: Review) -> str | None:
    from proxy.cel import language as cel  # Slow to import, and most routes have no condition.
    from proxy.cel.validations import evaluator

    request = wire.decode(wire.anything, wire.fold(review.body))["request"]
    if spec := hook.validations:  # Its conditions can read `params`, and an error in one is its verdict.
        alone = (
            (each[0], Validations((), conditions=(each,), params=spec.params)) for each in spec.conditions
        )
        value_of = evaluator(request, b"null")
        return next((f'"{name}" is false' for name, one in alone if value_of(one) is False), None)
    outcome = cel.evaluate(hook.conditions, request)
    if outcome is None:
        return None
    if outcome.error is None:
        return f'"{outcome.condition}" is false'
    effect = "the request is refused" if hook.strict else "the request goes on"
    return f'"{outcome.condition}" has no value, so {effect}: {outcome.error}'


def assuming_served(hooks: Iterable[Hook], discovery: Discovery) -> Discovery:
    """With no cluster to ask, whatever rules name in an unknown group is taken to be served."""
    assumed = (
        Served(group, version, resource, "", True, frozenset(split(each)[1] for each in rule.resources))
        for rule in {rule for hook in hooks for rule in hook.rules}
        for group in rule.groups
        if not discovery.groups((group,))
        for version in rule.versions
        for resource, _ in map(split, rule.resources)
    )
    return Discovery([*discovery.served, *assumed])
