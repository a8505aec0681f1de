"""Finding the native webhooks among the documents, in the order that Kubernetes calls them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from proxy.manifests.documents import Document
from proxy.manifests.objects import is_definition, typed
from proxy.routing.route import CONVERSION, MUTATING, VALIDATING
from proxy.tools.importer.notes import Note

_TYPES = {"MutatingWebhookConfiguration": MUTATING, "ValidatingWebhookConfiguration": VALIDATING}
# What Helm and kustomize write on the objects that they pass through a step.
BOOKKEEPING = (
    "helm.sh/hook",
    "postrenderer.helm.sh/",
    "config.kubernetes.io/",
    "config.k8s.io/",
    "internal.config.k",
    "kustomize.config.k8s.io/",
)
CA_INJECTION = ("cert-manager.io/inject-", "service.beta.openshift.io/inject-cabundle")

# A route has v1's defaults, so these must be spelled out.
_V1BETA1_DEFAULTS = {
    "failurePolicy": "Ignore",
    "matchPolicy": "Exact",
    "timeoutSeconds": 30,
    "sideEffects": "Unknown",
    "admissionReviewVersions": ["v1beta1"],
}

# Annotations that are about the configuration as such, or about the step of a tool that has it in hand.
_NOT_INHERITED = (
    *BOOKKEEPING,
    *CA_INJECTION,
    "argocd.argoproj.io/tracking-id",
    "kubectl.kubernetes.io/last-applied-configuration",
    "meta.helm.sh/",
)


class ServiceReference(Struct):
    name: str
    namespace: str | None = None
    port: int | None = None
    path: str | None = None


class ClientConfig(Struct, rename="camel"):
    service: ServiceReference | None = None
    url: str | None = None
    ca_bundle: str | None = None


class NativeRule(Struct, rename="camel"):
    api_groups: list[str] | None = None
    api_versions: list[str] | None = None
    resources: list[str] | None = None
    operations: list[str] | None = None
    scope: str | None = None


class _Webhook(Struct, rename="camel"):
    name: str
    client_config: ClientConfig
    rules: list[NativeRule] | None = None


class _Configuration(Struct):
    webhooks: list[_Webhook] | None = None


class _Converter(Struct, rename="camel"):
    client_config: ClientConfig | None = None
    conversion_review_versions: list[str] | None = None


class _Conversion(Struct, rename="camel"):
    strategy: str | None = None
    webhook: _Converter | None = None
    # Where v1beta1 had the fields of `webhook`.
    webhook_client_config: ClientConfig | None = None
    conversion_review_versions: list[str] | None = None


class _DefinitionSpec(Struct):
    conversion: _Conversion | None = None


class _Definition(Struct):
    spec: _DefinitionSpec


@dataclass(eq=False)
class Native:
    """One native webhook. For a converter, `name` is the CRD's."""

    document: Document
    type: str
    name: str
    client: ClientConfig
    rules: list[NativeRule] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)  # Every other field, as written.

    @property
    def metadata(self) -> dict[str, Any]:
        """What its route inherits. A CRD's annotations, such as its early sync wave, do not suit a route."""
        own = self.document.without_annotations(*_NOT_INHERITED)
        keys = ("labels",) if self.type == CONVERSION else ("labels", "annotations")
        return {key: own.at(dict, "metadata", key) for key in keys}

    def __str__(self) -> str:
        if self.type == CONVERSION:
            return f"conversion webhook of {self.name}"
        return f'{self.type} webhook "{self.name}" of {self.document.name}'


def is_configuration(document: Document) -> bool:
    return document.kind in _TYPES


def find(documents: Iterable[Document], notes: list[Note]) -> list[Native]:
    """Configurations by name, and their webhooks by position. Converters come last."""
    latest: dict[tuple[bool, str, str], Document] = {}
    for document in documents:
        if is_configuration(document) or is_definition(document):
            key = (is_definition(document), document.name, document.kind)
            if (earlier := latest.get(key)) and earlier.body != document.body:
                notes.append(Note("dropped", str(earlier), f"it is defined again in {document}"))
            latest[key] = document
    return [
        webhook
        for _, document in sorted(latest.items())
        for webhook in (_converter if is_definition(document) else _admission)(document)
    ]


def _admission(document: Document) -> Iterator[Native]:
    defaults = _V1BETA1_DEFAULTS if document.version == "v1beta1" else {}
    for position, webhook in enumerate(typed(document, _Configuration).webhooks or ()):
        written = document.body["webhooks"][position]
        settings = {
            key: value
            for key, value in written.items()
            if value not in (None, [], {}) and key not in ("name", "clientConfig", "rules")
        }
        type_, rules = _TYPES[document.kind], webhook.rules or []
        yield Native(document, type_, webhook.name, webhook.client_config, rules, defaults | settings)


def _converter(document: Document) -> Iterator[Native]:
    conversion = typed(document, _Definition).spec.conversion
    if conversion and conversion.strategy == "Webhook":
        webhook = conversion.webhook or _Converter(
            conversion.webhook_client_config, conversion.conversion_review_versions
        )
        versions = webhook.conversion_review_versions or [document.version]
        client = webhook.client_config or ClientConfig()
        yield Native(document, CONVERSION, document.name, client, [], {"conversionReviewVersions": versions})
