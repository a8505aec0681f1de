"""What the rewritten operator will run into, and no edit of its manifests can be sure to prevent."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from proxy.manifests.documents import Document
from proxy.model.discovery import Discovery, qualified
from proxy.model.names import NAME_LABEL
from proxy.model.sidecar import CRD
from proxy.model.webhook import LabelSelector
from proxy.routing.route import ISSUED
from proxy.routing.rules import split
from proxy.routing.selectors import selects, terms_of
from proxy.tools.importer.admin import is_custom
from proxy.tools.importer.backends import CERT_MANAGER, Backend
from proxy.tools.importer.importer import Destination
from proxy.tools.importer.notes import Note, listing
from proxy.tools.importer.rewrite.permissions import WEBHOOK_CONFIGURATIONS, Access
from proxy.tools.importer.rewrite.workloads import Workload, behind, certgen_secret, workloads_in
from proxy.tools.importer.routes import Translation

# What must be written before a backend of each kind can answer. Self-recovery admits its Pods.
_NEEDED_TO_START = {
    "Deployment": {("apps", "deployments"), ("apps", "replicasets")},
    "StatefulSet": {("apps", "statefulsets")},
}


def advice(
    documents: list[Document],
    translations: list[Translation],
    access: Mapping[str, Access],
    destination: Destination,
) -> Iterator[Note]:
    for workload in workloads_in(documents):
        if workload.account in access and not certgen_secret(workload):
            for message in _for_workload(workload, access[workload.account], destination):
                yield Note("check", str(workload), message)
    for backend in dict.fromkeys(each.backend for each in translations):
        for policy in _shutting_out(destination.proxy_namespace, backend, documents):
            message = f"webhook calls now come from namespace {destination.proxy_namespace}; let them in"
            yield Note("check", policy.subject, message)
    for translation in translations:
        for message in _for_webhook(translation, documents, access):
            yield Note("check", str(translation.native), message)


def unknown_kinds(
    documents: list[Document], discovery: Discovery, destination: Destination
) -> Iterator[Note]:
    known = {(each.group, each.kind) for each in discovery.served}
    for each in documents:
        if is_custom(each.group) and (each.group, each.kind) not in known:
            could_issue = each.group == CERT_MANAGER and destination.ca is not ISSUED
            way_out = "--issue-certificate" if could_issue else "--kubeconfig"
            message = f"the cluster must serve this kind; if it does not, pass {way_out}"
            yield Note("check", f"{each.kind}.{each.group}", message)


def _shutting_out(caller: str, backend: Backend, documents: list[Document]) -> Iterator[Document]:
    """The NetworkPolicies that isolate the backend's Pods, unless one of them admits this namespace."""
    ports: set[int | str] = {backend.port}
    for service in (
        each for each in documents if each.is_kind("", "Service") and each.name == backend.service
    ):
        for port in service.at(list, "spec", "ports"):
            match port:
                case {"port": backend.port, "targetPort": int(target) | str(target)}:
                    ports = {target}
    for labels in [each.labels for each in behind(backend.service, documents)] or [{}]:
        isolating = [
            each
            for each in documents
            if each.is_kind("networking.k8s.io", "NetworkPolicy")
            and ("ingress" in each.at(dict, "spec") or "Ingress" in each.at(list, "spec", "policyTypes"))
            and _selects(each.at(dict, "spec", "podSelector"), labels)
        ]
        if not any(
            _admits(rule, caller, ports) for each in isolating for rule in each.at(list, "spec", "ingress")
        ):
            yield from isolating


def _admits(rule: Any, namespace: str, ports: set[Any]) -> bool:
    try:
        return any(
            _selects(peer.get("namespaceSelector"), {NAME_LABEL: namespace})
            for peer in rule.get("from") or [{"namespaceSelector": {}}]
        ) and any(each.get("port") in {None, *ports} for each in rule.get("ports") or [{}])
    except (AttributeError, TypeError):
        return False  # The API server will say what is wrong with it.


def _selects(selector: Any, labels: Mapping[str, str]) -> bool:
    try:
        return selects(terms_of(LabelSelector.model_validate(selector)), labels)
    except ValidationError:
        return False


def _for_webhook(
    translation: Translation, documents: list[Document], access: Mapping[str, Access]
) -> Iterator[str]:
    if blocked := _blocked_at_start(translation, documents):
        yield (
            f"while its backend is down it refuses writes of {blocked}, now also the operator's own; "
            "exempt those with an objectSelector"
        )
    if (service := translation.native.client.service) and not service.path:
        accounts = (each.account for each in behind(service.name, documents))
        if any(access[each].managed_webhooks for each in accounts if each in access):
            yield "it has no path; if the operator fills that in as it runs, set it in the route"


def _for_workload(workload: Workload, access: Access, destination: Destination) -> Iterator[str]:
    namespace, settings = destination.namespace, workload.watch_settings
    if access.may_watch_everywhere and not workload.watches_only(namespace):
        how = f"with {listing(settings)}" if settings else "often with WATCH_NAMESPACE or --namespace"
        yield f"tell it to watch only namespace {namespace}, {how}; its cluster-wide lists will be refused"
    if access.managed_webhooks:
        then = (
            ""
            if destination.ca
            else ", and pass --issue-certificate if it then no longer makes a certificate"
        )
        yield f"it patches its own webhook configuration, and will not find it; switch that off{then}"
    if any(each.resource == CRD.resource and each.verb == "create" for each in access.lost):
        yield "if it applies its own CRDs as it starts, that is refused; switch that off"
    others = (each for each in access.lost if split(each.resource)[0] not in WEBHOOK_CONFIGURATIONS)
    if lost := {qualified(each.group, split(each.resource)[0]) for each in others}:
        yield f"it loses its rights on these, so switch off what needs them: {listing(lost)}"


def _blocked_at_start(translation: Translation, documents: list[Document]) -> str:
    fields = translation.fields
    if fields.get("failurePolicy", "Fail") != "Fail" or fields.keys() & {"objectSelector", "matchConditions"}:
        return ""
    named = {
        (group, each) for rule in translation.hook.rules for group in rule.groups for each in rule.resources
    }
    kinds = {each.document.kind for each in behind(translation.backend.service, documents)}
    needed = {("", "secrets")}.union(*(_NEEDED_TO_START.get(each, ()) for each in kinds or _NEEDED_TO_START))
    return listing(qualified(*pair) for pair in named & needed)
