"""A WebhookRoute in the compact form that reviews read. All per-route work is done here, once."""

import base64
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain
from typing import Any, Final, NamedTuple

from msgspec.structs import replace
from pydantic import ValidationError

from proxy.model import admission, conversion, webhook, wire
from proxy.model.interning import Interner
from proxy.model.objects import Metadata
from proxy.model.route import DEFAULT_CA_OVERLAP_SECONDS, Backend, Converter, RouteSpec
from proxy.model.schema import Lapse, Problem, bad_fields, problems_of, read_known
from proxy.model.validations import Validation, Validations, Violation
from proxy.routing.rules import EVERYTHING, Rule, normal_form
from proxy.routing.selectors import Selector, terms_of

VALIDATING = "validating"
MUTATING = "mutating"
CONVERSION = "conversion"
ADMISSION_TYPES = (VALIDATING, MUTATING)

_BYTES_PER_OBJECT = 128  # A string's or a container's own header, and its place in a set.
_interned = Interner(1024)
_interned_ca = Interner(8)  # A namespace's routes often share a CA, and are listed together.


class CASource(NamedTuple):
    kind: str
    name: str
    key: str


class Issuer(Enum):
    PROXY = auto()


ISSUED: Final = Issuer.PROXY  # The trust source of `issueCertificate`.


class Target(NamedTuple):
    """Where a route's reviews go. Nothing else may assume that this is the route's own namespace."""

    namespace: str = ""
    service: str = ""
    port: int = 0
    ca: bytes | CASource | Issuer = b""
    ca_overlap: int = DEFAULT_CA_OVERLAP_SECONDS  # For how many seconds a source's previous CA is trusted.

    @property
    def hostname(self) -> str:
        return f"{self.service}.{self.namespace}.svc"


class Fault(NamedTuple):
    """Why a route does not work: a word for programs, and the cause and the fix for people."""

    reason: str
    message: str


# The reason of a fault that passes by itself in a moment.
PENDING = "Pending"


@dataclass(slots=True, eq=False)
class Hook:
    """One webhook. For a converter, `name` is the CRD's and the admission fields are unused."""

    route: "Route" = field(repr=False)
    type: str
    name: str
    path: str
    api_version: str
    timeout: int = 30  # `asked_timeout`, cut to the namespace's maximum by the table.
    rules: tuple[Rule, ...] = ()
    selector: Selector = ()
    conditions: tuple[tuple[str, str], ...] = ()  # (name, expression)
    equivalent: bool = False  # matchPolicy: Equivalent
    fails_closed: bool = True  # failurePolicy: Fail
    reinvoked: bool = False  # reinvocationPolicy: IfNeeded
    enforcement: str = "Deny"
    asked_timeout: int = 30
    validations: Validations | None = None  # With these it calls nobody, and its conditions are among them.

    def expressions(self) -> tuple[str | Validations, ...]:
        """What must be evaluated before it is called, or in place of that."""
        return (self.validations,) if self.validations else tuple(text for _, text in self.conditions)

    @property
    def strict(self) -> bool:
        """Whether a request must be refused when this webhook cannot be asked."""
        return self.fails_closed and self.enforcement == "Deny"

    def rule_count(self) -> int:
        """A rule counts once for each pair of group and resource, since that is what it costs to read."""
        return sum(len(rule.groups) * len(rule.resources) for rule in self.rules)

    def log_fields(self) -> dict[str, str]:
        return {**self.route.log_fields(), "webhook": self.name, "type": self.type}

    def __str__(self) -> str:
        return f'webhook "{self.name}" of route {self.route}'


@dataclass(slots=True, eq=False)
class Route:
    metadata: Metadata
    target: Target = field(default_factory=Target)
    self_recovery: bool = False
    hooks: tuple[Hook, ...] = ()
    fault: Fault | None = None  # Set if the spec could not be read whole.
    unknown_field: str | None = None  # The path of the first one. A rollback or a typo leaves such fields.
    size: int = 0  # About how many bytes it takes here, which can be twenty times its JSON.
    revision: int | None = None  # A hash of the stored object that it was compiled from.
    suspended: bool = False
    report_messages: bool = False
    release: str = ""  # The Helm release that it belongs to.
    awaits_ca: bool = False  # Its operator has yet to inject a caBundle.

    @property
    def has_backend(self) -> bool:
        return bool(self.target.service)

    @property
    def is_shared(self) -> bool:
        """Whether it names another namespace's Service."""
        return self.target.namespace not in ("", self.metadata.namespace)

    def rule_count(self) -> int:
        return sum(hook.rule_count() for hook in self.hooks)

    def admission_hooks(self) -> Iterator[tuple[str, Hook]]:
        """Each admission webhook, with the path of its field in the spec."""
        for type_ in ADMISSION_TYPES:
            for position, hook in enumerate(hook for hook in self.hooks if hook.type == type_):
                yield f"spec.{type_}[{position}]", hook

    def expressions(self) -> dict[str, str | Validations]:
        """Each match condition by its field in the spec, and each webhook's validations by that webhook's."""
        return {
            field if hook.validations else f"{field}.matchConditions[{position}].expression": expression
            for field, hook in self.admission_hooks()
            for position, expression in enumerate(hook.expressions())
        }

    def problems(self, violations: Iterable[list[Violation]]) -> list[Problem]:
        """Name the field of each violation that compiling found. Each of `expressions` has a list."""
        return [
            (Problem if each.is_error else Lapse)(f"{field}.{each.field}".rstrip("."), each.message)
            for field, found in zip(self.expressions(), violations, strict=True)
            for each in found
        ]

    def log_fields(self) -> dict[str, str]:
        return {"namespace": self.metadata.namespace, "route": self.metadata.name}

    def __str__(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"


def compile_route(metadata: Metadata, spec: RouteSpec) -> Route:
    route = Route(metadata, suspended=bool(spec.suspend), report_messages=bool(spec.report_messages))
    if spec.backend:
        _set_backend(route, spec.backend)
    route.hooks = (
        *(_hook(route, VALIDATING, each) for each in spec.validating),
        *(_hook(route, MUTATING, each) for each in spec.mutating),
        *(_converter(route, each) for each in spec.conversion),
    )
    ca = route.target.ca
    route.size = (len(ca) if isinstance(ca, bytes) else 0) + sum(map(_size, route.hooks))
    return route


def _set_backend(route: Route, backend: Backend) -> None:
    route.self_recovery = backend.self_recovery
    ca: bytes | CASource | Issuer = b""
    if backend.issue_certificate and not backend.ca_bundle:
        ca = ISSUED
    elif backend.ca_from and not backend.ca_bundle:
        ca = CASource(backend.ca_from.kind, backend.ca_from.name, backend.ca_from.key)
    else:
        try:
            ca = _interned_ca(
                base64.b64decode("".join((backend.ca_bundle or "").splitlines()), validate=True)
            )
        except ValueError:
            route.fault = Fault("InvalidSpec", "spec.backend.caBundle: is not base64; encode the PEM file")
    route.awaits_ca = not (backend.ca_bundle or ca)
    service = backend.service
    route.target = Target(service.namespace or route.metadata.namespace, service.name, service.port, ca)
    if backend.ca_from and backend.ca_from.overlap_seconds is not None:
        route.target = route.target._replace(ca_overlap=backend.ca_from.overlap_seconds)


def compile_stored(metadata: Metadata, spec: Any) -> Route:
    """Compile whatever the cluster holds. A spec that is not valid keeps the rules that can be read.

    Unknown fields are ignored, as they would be had the API server dropped them. Status reports them.
    """
    try:
        known, unknown = read_known(RouteSpec, spec)
    except ValidationError as error:
        route = Route(metadata, fault=Fault("InvalidSpec", str(problems_of(error, "spec")[0])))
        route.hooks = tuple(_salvage(route, spec))
        route.suspended = isinstance(spec, dict) and spec.get("suspend") is True
        return route
    route = compile_route(metadata, known)
    route.unknown_field = next(iter(unknown), None)
    return route


def unreadable_route(metadata: Metadata, cause: str) -> Route:
    """Nobody knows what such a route forbids, so it refuses every write that its namespace can route."""
    message = f"spec: cannot be read, so every write here is refused; apply it again or delete it: {cause}"
    route = Route(metadata, fault=Fault("InvalidSpec", message))
    route.hooks = (
        Hook(
            route, VALIDATING, "unreadable", "/", f"{admission.GROUP}/v1", 1, (EVERYTHING,), asked_timeout=1
        ),
    )
    return route


def _hook(route: Route, type_: str, spec: webhook.ValidatingWebhook | webhook.MutatingWebhook) -> Hook:
    validations = _validations(spec) if isinstance(spec, webhook.ValidatingWebhook) else None
    return Hook(
        route,
        type_,
        _interned(spec.name),
        _interned(spec.path),
        _api_version(admission.GROUP, spec.admission_review_versions),
        timeout=spec.timeout_seconds,
        rules=tuple(normal_form(rule) for rule in spec.rules),
        selector=terms_of(spec.object_selector),
        conditions=() if validations else _named(spec.match_conditions),
        equivalent=spec.match_policy == "Equivalent",
        fails_closed=spec.failure_policy == "Fail",
        reinvoked=isinstance(spec, webhook.MutatingWebhook) and spec.reinvocation_policy == "IfNeeded",
        enforcement=spec.enforcement or "Deny",
        asked_timeout=spec.timeout_seconds,
        validations=validations,
    )


def _validations(spec: webhook.ValidatingWebhook) -> Validations | None:
    if not spec.validations:
        return None
    compact = Validations(
        tuple(
            Validation(
                each.expression, each.message or "", each.message_expression or "", each.reason or "Invalid"
            )
            for each in spec.validations
        ),
        _named(spec.variables or ()),
        _named(spec.match_conditions),
        wire.encode(spec.params).decode(),
    )
    reads_namespace = any("namespaceObject" in text for _, text in compact.expressions())
    return replace(compact, size=len(wire.encode(compact)), reads_namespace=reads_namespace)


def _named(items: Iterable[webhook.MatchCondition | webhook.Variable]) -> tuple[tuple[str, str], ...]:
    return tuple((each.name, each.expression) for each in items)


def _size(hook: Hook) -> int:
    texts = [
        (hook.name, hook.path),
        *chain.from_iterable(hook.rules),
        *hook.conditions,
        *((term.key, *term.values) for term in hook.selector),
    ]
    size = sum(_BYTES_PER_OBJECT * (1 + len(each)) + sum(map(len, each)) for each in texts)
    if spec := hook.validations:
        size += spec.size + 3 * _BYTES_PER_OBJECT * sum(1 for _ in spec.expressions())
    return size


def _converter(route: Route, spec: Converter) -> Hook:
    api_version = _api_version(conversion.GROUP, spec.conversion_review_versions)
    return Hook(route, CONVERSION, spec.crd, spec.path, api_version)


def _api_version(group: str, preferences: list[str]) -> str:
    return _interned(next(f"{group}/{each}" for each in preferences if each in webhook.REVIEW_VERSIONS))


def _salvage(route: Route, spec: Any) -> Iterator[Hook]:
    """Each webhook with its unreadable rules left out, and its other unreadable fields at their defaults."""
    for type_, model in ((VALIDATING, webhook.ValidatingWebhook), (MUTATING, webhook.MutatingWebhook)):
        for position, fields in enumerate(_mappings(spec, type_)):
            rules = [rule for rule in _mappings(fields, "rules") if not bad_fields(webhook.Rule, rule)]
            fields = {**fields, "rules": rules}
            bad = bad_fields(model, fields)
            readable = {"name": f"webhook-{position}"} | {k: v for k, v in fields.items() if k not in bad}
            if not bad_fields(model, readable):
                yield _hook(route, type_, model.model_validate(readable))


def _mappings(parent: Any, key: str) -> list[dict[str, Any]]:
    items = parent.get(key) if isinstance(parent, dict) else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
