"""The WebhookRoute resource. The docstrings are what `kubectl explain` prints.

A field that is added to a released version has no default in the CRD. The API server would store the default
in every route, and after a rollback the release without the field would refuse them all.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator

from proxy.model import names
from proxy.model.schema import Model, keyed_by, matching, require_unique, rule
from proxy.model.stored import MAX_APPLIED_POLICIES
from proxy.model.webhook import MutatingWebhook, Name, Path, ReviewVersions, ValidatingWebhook

# A bundle of every public root is about 220 KB.
MAX_CA_BYTES = 256 * 1024

# The kubelet updates a mounted Secret within two minutes. An hour leaves time to roll the backend's Pods too.
DEFAULT_CA_OVERLAP_SECONDS = 3600

_ONE_CA = "set exactly one of caBundle, caFrom and issueCertificate"
_TRUST_SOURCES = "[has(self.caBundle), has(self.caFrom), has(self.issueCertificate) && self.issueCertificate]"
_HAS_ONE_CA = (
    "has(self.injectCABundle) && self.injectCABundle"
    " ? !(has(self.caFrom) && has(self.issueCertificate) && self.issueCertificate)"
    f" : {_TRUST_SOURCES}.exists_one(each, each)"
)
_NEEDS_BACKEND = "backend is required, unless every webhook has validations"
_CALLS_NOBODY = (
    "(!has(self.mutating) || size(self.mutating) == 0)"
    " && (!has(self.conversion) || size(self.conversion) == 0)"
    " && (!has(self.validating) || self.validating.all(each, has(each.validations)))"
)


class ServiceReference(Model):
    name: Annotated[str, matching(names.DNS_LABEL, 63)]
    """The Service's name. It needs a cluster IP, so it cannot be headless or an ExternalName."""
    port: int = Field(default=443, ge=1, le=65535)
    """One of the Service's TCP ports."""
    namespace: Annotated[str, matching(names.DNS_LABEL, 63)] | None = None
    """Unset means the route's. A Service in another namespace must list the route's namespace in its
    annotation webhookproxy.dev/allowed-namespaces."""


class CAReference(Model):
    kind: Literal["Secret", "ConfigMap"] = "Secret"
    """The kind of object that holds the CA."""
    name: Name
    """The object's name."""
    key: Annotated[str, matching(r"[-._a-zA-Z0-9]+", 253)] = "ca.crt"
    """The key that holds the PEM certificates."""
    overlap_seconds: int | None = Field(default=None, ge=0, le=86400)
    """How long a CA stays trusted after a new one has replaced it, so that the backend can load its new
    certificate. Unset means 3600, and 0 ends that trust at once. If several routes name the same key, the
    shortest applies."""


class Backend(Model):
    model_config = ConfigDict(json_schema_extra=rule(_HAS_ONE_CA, _ONE_CA))

    service: ServiceReference
    """The Service that leads to the backend. Its certificate must name <name>.<namespace>.svc."""
    # Not `format: byte`: to evaluate the rule above, the API server would decode it as URL-safe base64.
    ca_bundle: str | None = Field(default=None, min_length=1, max_length=MAX_CA_BYTES * 4 // 3)
    """The PEM certificates to trust, in base64. Set this, caFrom or issueCertificate."""
    ca_from: CAReference | None = None
    """An object in the route's namespace that holds the certificates to trust, followed as it changes.
    A Role must let the proxy's ServiceAccount get it. Set this, caBundle or issueCertificate."""
    issue_certificate: bool | None = None
    """With true, the proxy keeps a certificate for the Service in the Secret webhook-proxy-backend, in the
    Service's namespace, and trusts it. The backend mounts that Secret. Set this, caBundle or caFrom."""
    inject_ca_bundle: bool | None = Field(default=None, alias="injectCABundle")
    """With true, the backend's operator writes caBundle as it runs, through its sidecar. Until then the route
    needs no CA, and from then on caBundle takes the place of caFrom or issueCertificate."""
    self_recovery: bool = True
    """While the backend cannot be reached, admits the writes that restart a backend in this namespace, if
    they come from the cluster's own components or from a user who may change this route."""

    @model_validator(mode="after")
    def _one_ca(self) -> Self:
        others = bool(self.ca_from) + bool(self.issue_certificate)
        if others > 1 or not (self.inject_ca_bundle or others + bool(self.ca_bundle) == 1):
            raise ValueError(_ONE_CA)
        return self


class Converter(Model):
    """A conversion webhook for one CRD."""

    crd: Annotated[str, matching(rf"{names.DNS_LABEL}\.{names.DNS_SUBDOMAIN}", 253)]
    """The CRD's name, as plural.group."""
    path: Path = "/"
    """The URL path on the backend, sent as it is written."""
    conversion_review_versions: ReviewVersions = ["v1"]  # noqa: RUF012
    """The ConversionReview versions that the backend reads. The first of v1 and v1beta1 is used."""


class RouteSpec(Model):
    model_config = ConfigDict(json_schema_extra=rule(f"has(self.backend) || {_CALLS_NOBODY}", _NEEDS_BACKEND))

    backend: Backend | None = None
    """The HTTPS server that receives this route's reviews. A route needs none if all its webhooks have
    validations."""
    validating: list[ValidatingWebhook] = Field(
        default_factory=list, max_length=64, json_schema_extra=keyed_by("name")
    )
    """Validating webhooks. All that match are called at the same time."""
    mutating: list[MutatingWebhook] = Field(
        default_factory=list, max_length=64, json_schema_extra=keyed_by("name")
    )
    """Mutating webhooks. They are called in order: by route name, then by position in this list."""
    conversion: list[Converter] = Field(
        default_factory=list, max_length=64, json_schema_extra=keyed_by("crd")
    )
    """Conversion webhooks. Each takes effect only if the administrator opted its CRD and this
    namespace in."""
    suspend: bool | None = None
    """With true, the route is out of force: its webhooks are not called, and it is not Ready."""
    report_messages: bool | None = None
    """With true, the route's Events also carry the backend's messages. A message can quote a Secret, and
    more people may read Events than Secrets."""

    @field_validator("validating", "mutating", "conversion")
    @classmethod
    def _keys_are_unique(cls, items: list[Any], info: ValidationInfo) -> list[Any]:
        key = "crd" if info.field_name == "conversion" else "name"
        require_unique(key, (getattr(item, key) for item in items))
        return items

    @model_validator(mode="after")
    def _calls_have_a_backend(self) -> Self:
        if not self.backend and (
            self.mutating or self.conversion or not all(w.validations for w in self.validating)
        ):
            raise ValueError(_NEEDS_BACKEND)
        return self


class Condition(Model):
    """One aspect of the object's state."""

    type: str = Field(max_length=316)
    """Which aspect it is."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition holds."""
    reason: str = Field(max_length=1024)
    """The cause, as one word for programs."""
    message: str = Field(max_length=32768)
    """The cause and the fix, for people."""
    observed_generation: int = Field(default_factory=int, ge=0, json_schema_extra={"format": "int64"})
    """The generation of the object that the condition describes."""
    last_transition_time: str = Field(json_schema_extra={"format": "date-time"})
    """When the status last changed."""


class AppliedPolicy(Model):
    """A WebhookRoutePolicy that selects the route's namespace."""

    name: str = Field(max_length=253)
    """The policy's name."""
    sets: list[Annotated[str, Field(max_length=512)]] = Field(default_factory=list, max_length=128)
    """What it decides here, each as field=value. A value that another policy overrides is left out."""


class RouteStatus(Model):
    observed_generation: int = Field(default_factory=int, ge=0, json_schema_extra={"format": "int64"})
    """The generation of the route that the proxy last acted on."""
    conditions: list[Condition] = Field(
        default_factory=list, max_length=8, json_schema_extra=keyed_by("type")
    )
    """Accepted: the spec is valid. ResolvedRefs: all that it names exists. Ready: it is being enforced.
    BackendHealthy: the backend can be reached, and its answers can be used."""
    policies: list[AppliedPolicy] = Field(default_factory=list, max_length=MAX_APPLIED_POLICIES)
    """The administrator's policies for this namespace, in order of precedence."""


class RouteMetadata(Model):
    model_config = ConfigDict(extra="ignore")

    name: Name
    namespace: Annotated[str, matching(names.DNS_LABEL, 63)] | None = None


class WebhookRoute(Model):
    """WebhookRoute has the writes to its own namespace reviewed by a Service, or judged by CEL."""

    api_version: Literal["webhookproxy.dev/v1alpha1"]
    """The versioned schema of this object."""
    kind: Literal["WebhookRoute"]
    """The kind of this object."""
    metadata: RouteMetadata
    spec: RouteSpec
    """The backend, and the requests that it receives."""
    status: RouteStatus | None = None
    """What the proxy made of the route."""
