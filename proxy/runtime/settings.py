"""The settings of `serve`. Each is a flag and a variable, and its docstring is its help."""

import json
import re
from dataclasses import fields
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from proxy.budgets.budget import MAX_TOTAL_BUFFERED_BYTES
from proxy.model import names
from proxy.model.schema import matching, require_unique
from proxy.model.webhook import LabelKey, LabelValue
from proxy.routing.policy import Limits, OptIn, Policy

PREFIX = "WEBHOOK_PROXY_"

_Words = BeforeValidator(lambda value: value.split() if isinstance(value, str) else value)
_JSON = BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)
_Namespace = Annotated[str, matching(names.DNS_LABEL, 63)]
_Resource = Annotated[str, matching(names.RESOURCE_PATTERN, 317)]
_NAMESPACE_PATTERN = rf"{names.DNS_LABEL}|[a-z0-9][-a-z0-9]*\*"
_NamespacePattern = Annotated[str, matching(_NAMESPACE_PATTERN, 63)]
_Port = Annotated[int, Field(ge=0, le=65535)]
_Count = Annotated[int, Field(ge=1)]
_Fraction = Annotated[float, Field(gt=0, le=1)]
_Caller = str | IPv4Network | IPv6Network


def _caller(text: str) -> _Caller:
    if re.fullmatch(_NAMESPACE_PATTERN, text):
        return text
    try:
        return ip_network(text, strict=False)
    except ValueError:
        raise ValueError(f"{text!r} is not an address, a CIDR, or a namespace") from None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, use_attribute_docstrings=True)

    kubeconfig: Path | None = None
    """The cluster to serve. Without it: KUBECONFIG, then ~/.kube/config, then the Pod's ServiceAccount."""
    namespace: _Namespace = names.PROXY
    """The proxy's own namespace."""
    routes: Path | None = None
    """Use no cluster, and read routes from this file or directory."""

    host: str = "::"
    """The address that every port binds. :: is every IPv6 and IPv4 address."""
    port: _Port = names.SERVICE_PORT
    """The HTTPS port for reviews. 0 picks a free one."""
    metrics_port: _Port = 8080
    """The HTTP port for /healthz, /readyz and the metrics that name no tenant. 0 picks a free one."""
    secure_metrics_port: _Port = 8443
    """The HTTPS port for all metrics, for a bearer token. 0 picks a free one. Unused with --routes."""
    reuse_port: bool = False
    """Let several replicas on one host share the HTTPS ports."""

    tls_cert: Path | None = None
    """Serve this PEM certificate instead of a self-issued one."""
    tls_key: Path | None = None
    """The certificate's PEM key."""
    tls_ca: Path | None = None
    """The CA that the API server is told to trust. Without it, the certificate itself."""
    client_ca: Path | None = None
    """Admit only callers with a client certificate from this CA."""
    allow_caller: Annotated[list[Annotated[_Caller, PlainValidator(_caller)]], NoDecode, _Words] = []
    """Always serve calls from this address, CIDR or namespace. Tenants' Pods are otherwise refused."""

    no_backend_certificates: bool = False
    """Issue no certificates for backends. A route with issueCertificate is then not Ready."""
    backend_secret_labels: Annotated[dict[LabelKey, LabelValue], NoDecode, _JSON] = {}
    """Labels to add to each Secret webhook-proxy-backend, as a JSON object."""
    backend_secret_annotations: Annotated[dict[LabelKey, str], NoDecode, _JSON] = {}
    """Annotations to add to each, as a JSON object."""

    conversion: Annotated[list[Annotated[OptIn, PlainValidator(OptIn.parse)]], NoDecode, _Words] = []
    """Take over a CRD's conversion. The first namespace holds the default converter, and the others
    (* for any) may bring their own."""
    exclude_namespace: Annotated[list[_NamespacePattern], NoDecode, _Words] = []
    """Never route this namespace, or with a final * all that start so, such as openshift-*."""
    exclude_resource: Annotated[list[_Resource], NoDecode, _Words] = []
    """Never route this resource, such as secrets, deployments.apps or *.shop.example."""

    max_routes: _Count = Limits.max_routes
    """WebhookRoutes in one namespace."""
    max_rules: _Count = Limits.max_rules
    """Rules in one namespace. A rule counts once for each pair of group and resource that it names."""
    max_route_bytes: _Count = Limits.max_route_bytes
    """The memory that one namespace's WebhookRoutes may take in a replica."""
    max_calls: _Count = Limits.max_calls
    """Calls that one namespace may have in flight on a replica."""
    max_answer_bytes: _Count = Limits.max_answer_bytes
    """The size of one answer, and of one review's patches together."""
    max_buffered_bytes: _Count = Limits.max_buffered_bytes
    """Reviews and answers that one namespace may hold in a replica's memory."""
    max_total_buffered_bytes: _Count = MAX_TOTAL_BUFFERED_BYTES
    """The same for all namespaces together, with their connections. The heaviest is refused first."""
    max_patch_share: _Fraction = Limits.max_patch_share
    """The share of a core that one namespace's reviews, patches and other work may take."""
    max_condition_share: _Fraction = Limits.max_condition_share
    """The share of a core that one namespace's match conditions and validations may take."""
    condition_timeout: float = Field(default=Limits.condition_timeout, gt=0, le=30)
    """Processor seconds for one webhook's match conditions and validations."""
    condition_workers: int = Field(default=3, ge=1, le=64)
    """Processes that evaluate CEL. They start once a route has one."""
    no_breakers: bool = False
    """Give every call its full timeout, even to a webhook that keeps timing out."""

    watch_timeout: int = Field(default=60, ge=1, le=3600)
    """The most seconds that a watch lasts. A replica whose view is 10 s older than this admits nothing."""
    lease_duration: int = Field(default=15, ge=1, le=3600)
    """Seconds after which another replica takes over from a silent leader."""
    shutdown_delay: float = Field(default=5, ge=0, le=3600)
    """Seconds to keep serving after SIGTERM, while the Service forgets this replica."""
    max_connection_age: float = Field(default=60, ge=0, le=86400)
    """The most seconds before a caller is asked to reconnect, so that load spreads. 0 never asks."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """debug, info, warning or error."""

    @field_validator("conversion")
    @classmethod
    def _each_crd_once(cls, opt_ins: list[OptIn]) -> list[OptIn]:
        require_unique("CRD", (opt_in.crd for opt_in in opt_ins))
        return opt_ins

    @model_validator(mode="after")
    def _flags_fit_together(self) -> Self:
        if self.routes and self.kubeconfig:
            raise ValueError("--routes serves without a cluster, so it cannot go with --kubeconfig")
        given = self.routes or self.tls_cert or self.tls_key or self.tls_ca
        if given and not (self.tls_cert and self.tls_key):
            raise ValueError(
                f"{'--routes' if self.routes else 'a certificate'} needs --tls-cert and --tls-key"
            )
        if self.client_ca and self.conversion and not self.routes:
            raise ValueError(
                "--client-ca cannot go with --conversion: "
                "the API server presents no client certificate to a conversion webhook"
            )
        if self.port == self.metrics_port != 0:
            raise ValueError("--port and --metrics-port must differ")
        if "secure_metrics_port" in self.model_fields_set and self.secure_metrics_port_is_taken:
            raise ValueError("--secure-metrics-port must differ from --port and --metrics-port")
        return self

    @property
    def secure_metrics_port_is_taken(self) -> bool:
        return self.secure_metrics_port in {self.port, self.metrics_port} - {0}

    def policy(self) -> Policy:
        limits = Limits(**{each.name: getattr(self, each.name) for each in fields(Limits)})
        excluded = [self.namespace, *self.exclude_namespace]
        return Policy(excluded, self.exclude_resource, limits, self.conversion)
