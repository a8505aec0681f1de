"""Names: the ones this project owns, and Kubernetes' syntax for everyone's."""

import re
from typing import Final

GROUP: Final = "webhookproxy.dev"
VERSION: Final = "v1alpha1"
API_VERSION: Final = f"{GROUP}/{VERSION}"
KIND: Final = "WebhookRoute"
PLURAL: Final = "webhookroutes"
POLICY_KIND: Final = "WebhookRoutePolicy"
POLICY_PLURAL: Final = "webhookroutepolicies"

NAME_LABEL: Final = "kubernetes.io/metadata.name"  # The API server gives it to every Namespace.
# On a Namespace, with the value "true": the API server sends none of its reviews to the proxy.
BYPASS_LABEL: Final = f"{GROUP}/bypass"
# On a Service: the other namespaces whose routes may name it.
ALLOWED_NAMESPACES: Final = f"{GROUP}/allowed-namespaces"
# In a Service's namespace, for routes with `issueCertificate`.
BACKEND_SECRET: Final = "webhook-proxy-backend"

# The installation's Namespace (by default), ServiceAccount, Service and Lease.
PROXY: Final = "webhook-proxy"
SERVICE_PORT: Final = 9443
CERTIFICATE_SECRET: Final = "webhook-proxy-tls"
# Configurations run in name order, so the administrator's own mutating webhooks have the last word.
CONFIGURATION: Final = "0-webhook-proxy"
GUARD_CONFIGURATION: Final = "webhook-proxy-guard"
# The names by which a Pod can reach the API server.
API_SERVER_HOSTS: Final = tuple(
    f"kubernetes{each}" for each in ("", ".default", ".default.svc", ".default.svc.cluster.local")
)

# These patterns also go into the CRD, so they keep to what Go, Rust and Python read alike.
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
DNS_LABEL: Final = _LABEL
DNS_SUBDOMAIN: Final = rf"{_LABEL}(\.{_LABEL})*"
QUALIFIED_NAME: Final = rf"({DNS_SUBDOMAIN}/)?{_NAME}"
LABEL_VALUE: Final = rf"({_NAME})?"
# A resource as kubectl spells it, or every resource of one group.
RESOURCE_PATTERN: Final = rf"{DNS_SUBDOMAIN}|\*\.{DNS_SUBDOMAIN}"

ANY: Final = "*"  # In a rule: every group, version, resource or operation.

_qualified_name = re.compile(QUALIFIED_NAME)
_label_value = re.compile(LABEL_VALUE)


def is_qualified_name(text: str) -> bool:
    """Whether `text` can be the key of a label."""
    return text.find("/") <= 253 and len(text) <= 253 + 1 + 63 and bool(_qualified_name.fullmatch(text))


def is_label_value(text: str) -> bool:
    return bool(_label_value.fullmatch(text))


def listed(value: str, values: tuple[str, ...]) -> bool:
    return value in values or ANY in values
