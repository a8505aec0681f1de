"""Who makes each backend's certificate, and so what its route trusts.

Where the proxy is to issue it, the Pods mount the proxy's Secret, and whatever made their own is dropped.
"""

import copy
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from proxy.manifests.documents import Document
from proxy.model import names
from proxy.model.messages import CommandError
from proxy.routing.route import ISSUED, CASource
from proxy.tools.importer.backends import CA, CERT_MANAGER, Authorities, annotated, ca_key
from proxy.tools.importer.notes import Note, listing
from proxy.tools.importer.rewrite.permissions import Access
from proxy.tools.importer.rewrite.workloads import Workload, behind, certgen_secret, is_workload, workloads_in
from proxy.tools.importer.webhooks import Native

_SECRET_SETTING = re.compile(r"(cert|tls|webhook).*secret(.?name)?$", re.IGNORECASE)
_CHECK = "check that it holds the CA, or pass --ca-from or --issue-certificate"
_KEYS = ("tls.crt", "tls.key", "ca.crt")
_CERTIFICATE = re.compile("cert|tls|ssl|webhook|admission")
_FOR_WEBHOOKS = re.compile("webhook|admission|serving")
_FOR_OTHERS = re.compile(r"metrics|client|\bca(certs?)?\b")
_KEYSTORE = re.compile(
    r"\.(p12|pfx|pkcs12|jks|jceks|bcfks|der)$|(key|trust).?store(?!.*\.(pem|crt|key)$)", re.IGNORECASE
)


class CAFinder:
    """Finds each webhook's CA in a whole install stream. It tries the strongest evidence first."""

    def __init__(
        self, documents: list[Document], webhooks: list[Native], access: Mapping[str, Access], *, moved: bool
    ) -> None:
        self._documents, self._access, self._moved = documents, access, moved
        self._authorities = Authorities(documents, webhooks)
        self._workloads = workloads_in(documents)
        self._secrets = {each.name: each for each in documents if each.is_kind("", "Secret")}

    def find(self, webhook: Native, service: str) -> tuple[CA, str | None]:
        """The CA, and what the tenant should check about it."""
        backends = list(behind(service, self._documents))
        mounted = serving_secret(backends)
        replaceable = mounted and not _keystores(mounted, self._documents)
        stated, doubt = self._authorities.stated(webhook, service) or (None, None)
        if isinstance(stated, str) and self._moved:
            if replaceable:
                return ISSUED, "its certificate was made for another namespace, so the proxy issues one"
            return stated, "its certificate was made for another namespace; render the stream for this one"
        if stated:
            return stated, doubt
        if source := self._from_platform(service) or self._from_job(service, mounted):
            return source, None
        # An operator that asks cert-manager for the CA makes none itself, even if its Certificate is missing.
        expects = annotated(webhook, "inject-ca-from")
        for source, evidence in () if expects else self._from_operator(service, backends, mounted):
            named = f"key {source.key} of {source.kind} {source.name}"
            return (
                source,
                f"the operator seems to make its own certificate, in {named} ({evidence}); {_CHECK}",
            )
        if replaceable:
            return ISSUED, f"nothing in the input makes Secret {mounted}, so the proxy issues its certificate"
        return self._authorities.find(webhook, service)

    def _from_platform(self, service: str) -> CASource | None:
        """OpenShift signs for an annotated Service, and publishes its CA in every namespace."""
        for each in self._documents:
            annotations = each.at(dict, "metadata", "annotations")
            asks = any(key.endswith(".openshift.io/serving-cert-secret-name") for key in annotations)
            if asks and each.is_kind("", "Service") and each.name == service:
                return CASource("ConfigMap", "openshift-service-ca.crt", "service-ca.crt")
        return None

    def _from_job(self, service: str, mounted: str | None) -> CASource | None:
        for job in self._workloads:
            hosts = {host.partition(".")[0] for host in job.settings.get("--host", "").split(",")}
            if (secret := certgen_secret(job)) and (service in hosts or secret == mounted):
                return CASource("Secret", secret, job.settings.get("--ca-name") or "ca")
        return None

    def _from_operator(
        self, service: str, backends: list[Workload], mounted: str | None
    ) -> Iterator[tuple[CASource, str]]:
        related = [*backends, *(each for each in self._workloads if service in each.settings.values())]
        for workload in related:
            if source := self._by_convention(workload):
                yield source, f"from the settings of {workload}"
        if mounted in self._secrets:
            yield CASource("Secret", mounted, ca_key([self._secrets[mounted]])), "its Pods mount that"
        if mounted and any(self._makes_certificates(each) for each in self._workloads):
            # Such a Secret need not hold a CA, and the certificate itself can be trusted.
            yield CASource("Secret", mounted, "tls.crt"), "its Pods mount that"
        for workload in related:
            for setting, value in workload.settings.items():
                if _SECRET_SETTING.search(setting) and _is_name(value):
                    yield CASource("Secret", value, "ca.crt"), f"from {setting} of {workload}"

    def _by_convention(self, workload: Workload) -> CASource | None:
        """The certificate libraries that keep their CA under a name of their own."""
        settings = workload.settings
        if _is_name(name := settings.get("--ca-secret-name", "")):
            return CASource("Secret", name, "tls.crt")
        if _is_name(name := settings.get("--webhook-secret-name", "")) and "--webhook-svc-name" in settings:
            return CASource("Secret", name, "ca-cert.pem")
        if settings.get("PILOT_CERT_PROVIDER") == "istiod":
            return CASource("ConfigMap", "istio-ca-root-cert", "root-cert.pem")
        if "SYSTEM_NAMESPACE" in settings:
            # knative.dev/pkg gives its CA and its certificate one subject, so only the latter verifies.
            candidates = [settings.get("WEBHOOK_SECRET_NAME", ""), *self._secrets]
            for name in (each for each in candidates if _is_name(each) and each.endswith("-certs")):
                return CASource("Secret", name, "server-cert.pem")
        return None

    def _makes_certificates(self, workload: Workload) -> bool:
        access = self._access.get(workload.account, Access())
        return access.managed_webhooks or any(each[:3] == ("", "secrets", "create") for each in access.kept)


def _is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9][-.a-z0-9]{0,252}", text))


def serving_secret(backends: Iterable[Workload]) -> str | None:
    """Of the Secrets that these Pods mount, the one whose names most suggest a webhook's certificate."""
    ranked = []
    for workload in backends:
        for volume in workload.spec.volumes or ():
            for source, field in _secret_sources(volume):
                words = " ".join(
                    [source[field], str(volume.get("name")), *workload.mount_paths(volume.get("name"))]
                )
                if _CERTIFICATE.search(words):
                    ranked.append(
                        (bool(_FOR_OTHERS.search(words)), not _FOR_WEBHOOKS.search(words), source[field])
                    )
    return min(ranked)[-1] if ranked else None


def certificate_secrets(backends: list[Workload]) -> set[str]:
    """Where these Pods read or keep their certificate, whether or not the stream makes the Secret."""
    named = (
        value for each in backends for key, value in each.settings.items() if _SECRET_SETTING.search(key)
    )
    return set(filter(_is_name, (serving_secret(backends) or "", *named)))


def with_issued_certificates(
    documents: list[Document], services: set[str], notes: list[Note]
) -> list[Document]:
    """The Services' Pods mount the proxy's Secret, and what made their own is gone."""
    replaced: dict[str, str] = {}  # The Service whose Pods mount each Secret.
    for service in sorted(services):
        if not (secret := serving_secret(behind(service, documents))):
            message = f"have its Pods serve tls.crt and tls.key of Secret {names.BACKEND_SECRET}"
            notes.append(Note("check", f"Service {service}", message))
        elif stores := _keystores(secret, documents):
            raise CommandError(
                f"the Pods of Service {service} read a keystore from Secret {secret} ({listing(stores)}), "
                "and the proxy issues only PEM files; set them to read PEM, or leave out --issue-certificate"
            )
        elif secret != names.BACKEND_SECRET:
            replaced[secret] = service
    if not replaced:
        return documents
    replaced = dict(_metrics_secrets(documents, list(replaced.values()))) | replaced
    documents = [
        _remounted(Workload(each), set(replaced), documents, notes)
        if is_workload(each)
        else _rescraped(each, replaced, notes)
        for each in documents
    ]
    makers = _with_their_issuers([each for each in documents if _secret_made_by(each) in replaced], documents)
    makers += _unused_secrets(set(replaced), [each for each in documents if each not in makers])
    notes += (Note("dropped", each.subject, "the proxy issues the backend's certificate") for each in makers)
    return [each for each in documents if each not in makers]


def _metrics_secrets(documents: list[Document], services: list[str]) -> Iterator[tuple[str, str]]:
    """kubebuilder's scaffold has a second Certificate, for metrics, which alone would need cert-manager."""
    served = {each.document.subject: name for name in services for each in behind(name, documents)}
    for each in documents:
        secret = each.at(str, "spec", "secretName")
        if each.is_kind(CERT_MANAGER, "Certificate") and "metrics" in each.name + secret:
            users = [served.get(str(pods)) for pods in workloads_in(documents) if secret in pods.mentions]
            if all(users) and not _keystores(secret, documents):
                yield secret, next(filter(None, users), services[0])


def _rescraped(monitor: Document, replaced: Mapping[str, str], notes: list[Note]) -> Document:
    """A ServiceMonitor that trusted a replaced Secret trusts the proxy's, under the webhook's host name."""
    if not monitor.is_kind("monitoring.coreos.com", "ServiceMonitor"):
        return monitor
    endpoints = copy.deepcopy(monitor.at(list, "spec", "endpoints"))
    for endpoint in endpoints:
        match endpoint:
            case {"tlsConfig": {"ca": {"secret": {"name": str(secret)}}}} if secret in replaced:
                endpoint["tlsConfig"] = {
                    "ca": {"secret": {"name": names.BACKEND_SECRET, "key": "ca.crt"}},
                    "serverName": f"{replaced[secret]}.{monitor.namespace}.svc",
                }
                notes.append(
                    Note("changed", monitor.subject, f"it trusts Secret {names.BACKEND_SECRET}, not {secret}")
                )
    return monitor.with_value(endpoints, "spec", "endpoints") if endpoints else monitor


def _unused_secrets(replaced: set[str], documents: list[Document]) -> list[Document]:
    """The stream's own copies of these Secrets, and of their CA. A chart makes them anew with each render."""
    secrets = [each for each in documents if each.is_kind("", "Secret")]
    values = [value for each in secrets if each.name in replaced for value in _data(each).values() if value]
    return [
        each
        for each in secrets
        if (each.name in replaced or any(value in values for value in _data(each).values()))
        and not any(_uses_secret(other.body.get("spec"), each.name) for other in documents)
    ]


def _uses_secret(value: Any, name: str, key: str = "") -> bool:
    """Whether a field or a setting below names the Secret. A Service or a volume may share its name."""
    if isinstance(value, dict):
        if "value" in value:
            return _uses_secret(value["value"], name, f"{key} {value.get('name')}")
        return any(_uses_secret(item, name, f"{key} {field}") for field, item in value.items())
    if isinstance(value, list):
        return any(_uses_secret(item, name, key) for item in value)
    setting, _, last = str(value).rpartition("=")
    return last == name and "secret" in f"{key} {setting}".lower()


def _data(secret: Document) -> dict[str, Any]:
    return secret.at(dict, "data") | secret.at(dict, "stringData")


def _keystores(secret: str, documents: list[Document]) -> set[str]:
    """The files of a Secret that are not PEM, as far as the stream shows."""
    files = {
        f"keystore.{kind}"
        for each in documents
        if _secret_made_by(each) == secret
        for kind, options in each.at(dict, "spec", "keystores").items()
        if isinstance(options, dict) and options.get("create", True)
    }
    for workload in workloads_in(documents):
        for volume in workload.spec.volumes or ():
            for source, field in _secret_sources(volume):
                if source[field] == secret:
                    files |= _files_read(workload, volume.get("name"), secret, documents)
                    files.update(re.findall(r"[-.\w]+", json.dumps(source.get("items"), default=str)))
    return set(filter(_KEYSTORE.search, files))


def _with_their_issuers(makers: list[Document], documents: list[Document]) -> list[Document]:
    """Adds the chain of Issuers and CA Certificates behind them, as far as nothing else needs it."""
    for _ in makers:  # The list grows meanwhile, so the loop follows the chain to its end.
        rest = [each for each in documents if each not in makers]
        unneeded = {need for each in makers for need in _needs(each)} - {n for e in rest for n in _needs(e)}
        makers += [
            each
            for each in rest
            if each.group == CERT_MANAGER
            and {(each.kind, each.name), ("Secret", _secret_made_by(each))} & unneeded
        ]
    return makers


def _needs(document: Document) -> Iterator[tuple[str, str]]:
    if document.is_kind(CERT_MANAGER, "Certificate"):
        issuer = document.at(str, "spec", "issuerRef", "kind") or "Issuer"
        yield issuer, document.at(str, "spec", "issuerRef", "name")
    elif document.is_kind(CERT_MANAGER, "Issuer"):
        yield "Secret", document.at(str, "spec", "ca", "secretName")
    elif is_workload(document):
        for volume in Workload(document).spec.volumes or ():
            yield from (("Secret", source[field]) for source, field in _secret_sources(volume))


def _secret_made_by(document: Document) -> str | None:
    if document.is_kind(CERT_MANAGER, "Certificate"):
        return document.at(str, "spec", "secretName")
    return certgen_secret(Workload(document)) if is_workload(document) else None


def _secret_sources(volume: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Each part of a volume that names a Secret, with the field that does."""
    match volume:
        case {"secret": {"secretName": str()} as source}:
            yield source, "secretName"
        case {"projected": {"sources": list(sources)}}:
            for each in sources:
                match each:
                    case {"secret": {"name": str()} as source}:
                        yield source, "name"


def _remounted(
    workload: Workload, secrets: set[str], documents: list[Document], notes: list[Note]
) -> Document:
    volumes, replaced = copy.deepcopy(workload.spec.volumes or []), []
    for volume in volumes:
        for source, field in _secret_sources(volume):
            if source[field] in secrets:
                replaced.append(source[field])
                files = _files_read(workload, volume.get("name"), source[field], documents)
                source[field] = names.BACKEND_SECRET
                source.pop("optional", None)  # The Pod must wait for it.
                if items := _items(source.get("items"), files):
                    source["items"] = items
    for secret in replaced:
        notes.append(Note("changed", str(workload), f"it mounts Secret {names.BACKEND_SECRET}, not {secret}"))
    return workload.with_spec("volumes", volumes) if replaced else workload.document


def _files_read(workload: Workload, volume: object, secret: str, documents: list[Document]) -> set[str]:
    """The files of a Secret's volume that the stream names in keys, mounts, settings or ConfigMaps."""
    configs = (value for each in documents if each.is_kind("", "ConfigMap") for value in _data(each).values())
    text = "\n".join(map(str, (*workload.words, *workload.settings.values(), *configs)))
    files = {
        str(key)
        for each in documents
        if each.is_kind("", "Secret") and each.name == secret
        for key in _data(each)
    }
    for path in filter(None, workload.mount_paths(volume)):
        files.update(re.findall(rf"(?<![-.\w]){re.escape(path)}/(\w[-.\w]*)", text))
    return files.union(workload.sub_paths(volume))


def _items(written: Any, files: set[str]) -> list[dict[str, Any]]:
    """The proxy's keys, under the file names that the backend expects."""
    if isinstance(written, list) and written:
        return [each | {"key": _key_for(str(each.get("key")))} for each in written if isinstance(each, dict)]
    others = sorted(files.difference(_KEYS))
    return [{"key": _key_for(file), "path": file} for file in (*_KEYS, *others)] if others else []


def _key_for(file: str) -> str:
    if "key" in file.lower():
        return "tls.key"
    return "ca.crt" if re.search(r"(?<![a-z])(ca|root)", file.lower()) else "tls.crt"
