"""One webhook of a WebhookRoute. The docstrings are what `kubectl explain` prints.

Every list and string has a greatest length, which the API server needs to estimate the cost of a CRD's rules.
"""

import posixpath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from proxy.model import names
from proxy.model.schema import Model, keyed_by, matching, require_unique, rule

REVIEW_VERSIONS = ("v1", "v1beta1")

_NO_KNOWN_VERSION = "must include v1 or v1beta1"
_VALUES_AND_OPERATOR = "In and NotIn need values; Exists and DoesNotExist take none"


def _known_version(versions: list[str]) -> list[str]:
    if not any(version in REVIEW_VERSIONS for version in versions):
        raise ValueError(_NO_KNOWN_VERSION)
    return versions


def native_path(path: str) -> str:
    """What the API server calls for a native webhook with this path: no `//`, `.`, `..` or last `/`."""
    return posixpath.normpath("/" + path.lstrip("/")) if path.startswith("/") else path


_PART = r"(\*|[a-z0-9][-a-z0-9.]*)"
Name = Annotated[str, matching(names.DNS_SUBDOMAIN, 253)]
Path = Annotated[str, matching(r"/[-A-Za-z0-9._~/]*", 1024)]
LabelKey = Annotated[str, matching(names.QUALIFIED_NAME, 317)]
LabelValue = Annotated[str, matching(names.LABEL_VALUE, 63)]
ReviewVersions = Annotated[
    list[Annotated[str, matching(names.DNS_LABEL, 63)]],
    Field(max_length=8, json_schema_extra=rule("'v1' in self || 'v1beta1' in self", _NO_KNOWN_VERSION)),
    AfterValidator(_known_version),
]


class Rule(Model):
    """A set of operations on a set of resources."""

    api_groups: list[Annotated[str, matching(f"{_PART}?", 253)]] = Field(min_length=1, max_length=64)
    """API groups. "" is the core group and "*" is every group."""
    api_versions: list[Annotated[str, matching(_PART, 63)]] = Field(min_length=1, max_length=16)
    """API versions. "*" is every version."""
    resources: list[Annotated[str, matching(f"{_PART}(/{_PART})?", 127)]] = Field(
        min_length=1, max_length=256
    )
    """Plural resource names. "pods/exec" is a subresource, "pods/*" is Pods and their subresources,
    "*" is every resource but no subresource, and "*/*" is everything."""
    operations: list[Literal["CREATE", "UPDATE", "DELETE", "CONNECT", "*"]] = Field(
        min_length=1, max_length=8
    )
    """Operations. "*" is all four."""
    scope: Literal["Namespaced", "*"] = "Namespaced"
    """Both values mean the same, because a route only ever sees namespaced objects."""


class Requirement(Model):
    """A test of one label."""

    model_config = ConfigDict(
        json_schema_extra=rule(
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            _VALUES_AND_OPERATOR,
        )
    )

    key: LabelKey
    """The label's key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label is tested. NotIn and DoesNotExist match an object that lacks the label."""
    values: list[LabelValue] = Field(default_factory=list, max_length=256)
    """The values for In and NotIn."""

    @model_validator(mode="after")
    def _values_fit_operator(self) -> Self:
        if (self.operator in ("In", "NotIn")) != bool(self.values):
            raise ValueError(_VALUES_AND_OPERATOR)
        return self


class LabelSelector(Model):
    """Labels and tests of labels, all of which must hold."""

    match_labels: dict[LabelKey, LabelValue] = Field(default_factory=dict, max_length=64)
    """Labels that the object must carry."""
    match_expressions: list[Requirement] = Field(default_factory=list, max_length=64)
    """Tests that the object's labels must pass."""


class MatchCondition(Model):
    """A CEL expression that must be true for the webhook to be called."""

    name: LabelKey
    """Identifies the condition in messages."""
    expression: str = Field(min_length=1, max_length=8192)
    """A boolean CEL expression over object, oldObject and request. There is no authorizer."""


class Webhook(Model):
    name: Name
    """Identifies the webhook in denials, Events and metrics. Unique within its list."""
    path: Path = "/"
    """The URL path on the backend, sent as it is written."""
    rules: list[Rule] = Field(min_length=1, max_length=128)
    """The requests that the webhook receives. One matching rule is enough."""
    failure_policy: Literal["Fail", "Ignore"] = "Fail"
    """What a failed call means: Fail refuses the request and Ignore lets it pass."""
    match_policy: Literal["Equivalent", "Exact"] = "Equivalent"
    """With Equivalent, a request made through another API version is converted and sent too."""
    object_selector: LabelSelector = Field(default_factory=LabelSelector)
    """Calls the webhook only if the object or the old object has matching labels."""
    match_conditions: list[MatchCondition] = Field(
        default_factory=list, max_length=64, json_schema_extra=keyed_by("name")
    )
    """Calls the webhook only if all are true. If none is false and one errs, failurePolicy applies."""
    timeout_seconds: int = Field(default=10, ge=1, le=30)
    """How long a call may take. A namespace's webhooks of one type share 30 seconds."""
    side_effects: Literal["None", "NoneOnDryRun"] = "None"
    """The backend's promise that a dry run changes nothing. Dry runs are sent under both values."""
    admission_review_versions: ReviewVersions = ["v1"]  # noqa: RUF012
    """The AdmissionReview versions that the backend reads. The first of v1 and v1beta1 is used."""

    @field_validator("match_conditions")
    @classmethod
    def _names_are_unique(cls, conditions: list[MatchCondition]) -> list[MatchCondition]:
        require_unique("name", (condition.name for condition in conditions))
        return conditions


Expression = Annotated[str, Field(min_length=1, max_length=32768)]


class Variable(Model):
    """A value that the validations, and the later variables, read as variables.<name>."""

    name: Annotated[str, matching(r"[_a-zA-Z][_a-zA-Z0-9]*", 253)]
    """A CEL identifier, unique within its list."""
    expression: Expression
    """A CEL expression. It is evaluated only if it is read, and at most once for a request."""


class Validation(Model):
    """A test that a request must pass."""

    expression: Expression
    """A boolean CEL expression over object, oldObject, request, namespaceObject, params and variables. There
    is no authorizer. If it is false the request is denied, and if it errs failurePolicy applies."""
    message: str | None = Field(default=None, max_length=8192)
    """What the writer is told. Unset means "failed expression:" and the expression."""
    message_expression: Expression | None = None
    """A CEL expression that gives the message. If it errs, or its result is empty, over 5 KiB or of several
    lines, `message` is used."""
    reason: Literal["Unauthorized", "Forbidden", "Invalid", "RequestEntityTooLarge"] | None = None
    """The denial's reason, whose status code is 401, 403, 422 or 413. Unset means Invalid."""


class ValidatingWebhook(Webhook):
    """A webhook that allows or denies a request."""

    enforcement: Literal["Deny", "Warn", "Audit"] = "Deny"
    """Warn turns a denial or a failed call into a warning. Audit only records it, in an audit
    annotation and a metric."""
    validations: list[Validation] | None = Field(default=None, min_length=1, max_length=256)
    """With these, the webhook calls no backend. The proxy judges the request itself, as Kubernetes would by
    a ValidatingAdmissionPolicy, and the first that fails gives the denial."""
    variables: list[Variable] | None = Field(default=None, max_length=256)
    """Named expressions for the validations."""
    params: Any = Field(default=None, json_schema_extra={"x-kubernetes-preserve-unknown-fields": True})
    """Any JSON, which the match conditions, variables and validations read as params."""

    @field_validator("variables", "params")
    @classmethod
    def _serve_validations(cls, value: Any, info: ValidationInfo) -> Any:
        if info.data.get("validations", ()) is None:
            raise ValueError("has no effect without validations")
        if info.field_name == "variables":
            require_unique("name", (each.name for each in value))
        return value


class MutatingWebhook(Webhook):
    """A webhook that may also patch the object."""

    reinvocation_policy: Literal["Never", "IfNeeded"] = "Never"
    """With IfNeeded, the webhook is called once more if a later one in this namespace changed the object.
    A WebhookRoutePolicy can extend that to the cluster's own webhooks."""
    enforcement: Literal["Deny", "Warn", "Audit"] | None = None  # No default in the CRD: see `route`.
    """Unset means Deny. With Warn and Audit the patch is reported and not applied, and a denial or a failed
    call blocks nothing. Warn also tells the writer, in a warning."""
