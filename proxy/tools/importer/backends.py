"""Which Service a webhook calls, and which CA vouches for it."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from proxy.manifests.documents import Document
from proxy.routing.route import CASource, Issuer
from proxy.tools.importer.notes import NotImportableError
from proxy.tools.importer.webhooks import ClientConfig, Native, ServiceReference

CERT_MANAGER = "cert-manager.io"
CA = str | CASource | Issuer  # A string is a bundle in base64.
INJECTED = ""  # The bundle that an operator has yet to write.

_SERVICE_URL = re.compile(
    r"https://(?P<name>[^./:]+)\.(?P<namespace>[^./:]+)\.svc(\.cluster\.local)?\.?"
    r"(:(?P<port>\d{1,5}))?(?P<path>/.*)?"
)
_CERTIFICATE_NAME = re.compile("cert|tls|webhook|admission")
# Where operators keep their CA, most likely first.
_CA_KEYS = ("ca.crt", "ca-cert.pem", "root-cert.pem", "ca.pem", "ca", "tls.crt")


class Backend(NamedTuple):
    service: str
    port: int
    ca: CA

    def manifest(self) -> dict[str, Any]:
        trust: dict[str, Any] = {"issueCertificate": True}
        if self.ca == INJECTED:
            trust = {"injectCABundle": True}
        elif not isinstance(self.ca, Issuer):
            trust = {"caBundle": self.ca} if isinstance(self.ca, str) else {"caFrom": self.ca._asdict()}
        return {"service": {"name": self.service, "port": self.port}, **trust}


def service_of(client: ClientConfig) -> ServiceReference:
    if client.service:
        return client.service
    if not client.url:
        raise NotImportableError("its clientConfig names no Service")
    if not (url := _SERVICE_URL.fullmatch(client.url)):
        raise NotImportableError("it calls a url, and a route calls only a Service in its own namespace")
    return ServiceReference(url["name"], url["namespace"], int(url["port"] or 443), url["path"])


class Authorities:
    """Finds each webhook's CA in the rest of the input."""

    def __init__(self, documents: list[Document], webhooks: list[Native]) -> None:
        self._documents = documents
        # Both search the whole input, and webhooks share Services, so the answers are kept.
        self._guess, self._stated_for = cache(self._new_guess), cache(self._newly_stated_for)
        self._certificates = [each for each in documents if each.is_kind(CERT_MANAGER, "Certificate")]
        self._siblings: dict[str, list[Native]] = {}
        for webhook in webhooks:
            if service := webhook.client.service:
                self._siblings.setdefault(service.name, []).append(webhook)

    def find(self, webhook: Native, service: str) -> tuple[CA, str | None]:
        """The CA, and what the tenant should check about it."""
        if stated := self.stated(webhook, service):
            return stated
        guess, evidence = self._guess(service)
        return guess, (
            f"the input holds no CA, so key {guess.key} of {guess.kind} {guess.name} is a guess "
            f"({evidence}); check that it holds the CA, or pass --ca-from [KIND/]NAME[:KEY]"
        )

    def stated(self, webhook: Native, service: str) -> tuple[CA, str | None] | None:
        """Like `find`, but None where that would have to guess."""
        return self._own(webhook) or self._stated_for(service)

    def _own(self, webhook: Native) -> tuple[CA, str | None] | None:
        if source := self._injected(webhook):  # cert-manager overwrites a bundle, so its Secret comes first.
            return source, None
        if bundle := _bundle(webhook):
            return bundle, "the caBundle is a copy; if the CA is ever renewed, follow it with --ca-from"
        return None

    def _newly_stated_for(self, service: str) -> tuple[CA, str | None] | None:
        if stated := next(filter(None, map(self._own, self._siblings.get(service, []))), None):
            return stated
        return (source, None) if (source := self._issued_for(service)) else None

    def _injected(self, webhook: Native) -> CASource | None:
        if secret := annotated(webhook, "inject-ca-from-secret"):
            return CASource("Secret", secret, "ca.crt")
        name = annotated(webhook, "inject-ca-from")
        return _secret_of(each for each in self._certificates if name and each.name == name)

    def _issued_for(self, service: str) -> CASource | None:
        return _secret_of(
            each
            for each in self._certificates
            if any(str(host).startswith(f"{service}.") for host in each.at(list, "spec", "dnsNames"))
        )

    def _new_guess(self, service: str) -> tuple[CASource, str]:
        webhooks = self._siblings.get(service, [])
        name, evidence = f"{service}-tls", "from the Service's name"
        certificate = next(filter(None, (annotated(each, "inject-ca-from") for each in webhooks)), None)
        if mounted := next(filter(_CERTIFICATE_NAME.search, self._mounted_secrets(service)), None):
            name, evidence = mounted, "the Service's Pods mount it"
        elif certificate:
            is_kubebuilder = certificate.endswith("serving-cert")
            name = "webhook-server-cert" if is_kubebuilder else certificate
            evidence = f"it should be the secretName of Certificate {certificate}, which is not in the input"
        return CASource("Secret", name, ca_key(self._named("Secret", name))), evidence

    def _mounted_secrets(self, service: str) -> Iterator[str]:
        selectors = [each.at(dict, "spec", "selector") for each in self._named("Service", service)]
        for workload in self._documents:
            labels = workload.at(dict, "spec", "template", "metadata", "labels")
            if any(selector and selector.items() <= labels.items() for selector in selectors):
                for volume in workload.at(list, "spec", "template", "spec", "volumes"):
                    match volume:
                        case {"secret": {"secretName": str(name)}}:
                            yield name

    def _named(self, kind: str, name: str) -> list[Document]:
        return [each for each in self._documents if each.is_kind("", kind) and each.name == name]


def ca_key(secrets: Iterable[Document]) -> str:
    keys = {key for secret in secrets for key in secret.at(dict, "data") | secret.at(dict, "stringData")}
    return next((key for key in _CA_KEYS if key in keys), "ca.crt")


def annotated(webhook: Native, annotation: str) -> str:
    """The name in one of cert-manager's NAMESPACE/NAME annotations."""
    value = webhook.document.at(str, "metadata", "annotations", f"cert-manager.io/{annotation}")
    return value.rpartition("/")[2]


def _secret_of(certificates: Iterator[Document]) -> CASource | None:
    names = filter(None, (each.at(str, "spec", "secretName") for each in certificates))
    return next((CASource("Secret", name, "ca.crt") for name in names), None)


def _bundle(webhook: Native) -> str | None:
    """The inline bundle, unless it is a placeholder such as `Cg==`."""
    bundle = "".join((webhook.client.ca_bundle or "").split())
    with suppress(ValueError):
        if (pem := base64.b64decode(bundle, validate=True)).strip():
            from proxy.trust.bundles import ca_problem  # It is slow to import, and few webhooks have a CA.

            return None if ca_problem(pem) else bundle
    return None
