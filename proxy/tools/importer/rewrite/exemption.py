"""Keeping a webhook off its own backend, as its `namespaceSelector` did.

The backend now lives among the objects that it reviews. While it is down, a `Fail` webhook would refuse the
very writes that bring it back. Self-recovery admits its Pods and its Helm release. Match conditions exempt
its workload, the objects that its Pods need, and its own Leases and Events. There is one for each resource,
because the proxy evaluates a short condition ten times faster than a long one.
"""

import json
from collections.abc import Iterable, Iterator

from proxy.manifests.documents import Document
from proxy.model.names import ANY, NAME_LABEL, listed
from proxy.routing.exclusions import EVENT_GROUPS
from proxy.routing.rules import split
from proxy.routing.selectors import selects
from proxy.tools.importer.importer import split_selector
from proxy.tools.importer.notes import Note, NotImportableError, listing
from proxy.tools.importer.rewrite.certificates import certificate_secrets
from proxy.tools.importer.rewrite.workloads import Workload, behind
from proxy.tools.importer.webhooks import Native

EXEMPTION = "not-its-own-"  # How the names of these conditions start.


def labels_of(namespace: str, documents: list[Document]) -> dict[str, str]:
    """The labels that the stream gives a namespace."""
    own = (each for each in documents if each.is_kind("", "Namespace") and each.name == namespace)
    labels = {key: str(value) for each in own for key, value in each.at(dict, "metadata", "labels").items()}
    return labels | {NAME_LABEL: namespace}


def exempt_backend(
    webhook: Native, homes: list[dict[str, str]], objects: list[Document], notes: list[Note]
) -> None:
    """`homes` are the labels of the namespaces that the backends were in."""
    service, settings = webhook.client.service, webhook.settings
    conditions = settings.get("matchConditions", [])
    try:
        by_name, by_label = split_selector(settings.get("namespaceSelector", {}))
    except NotImportableError:
        return  # The import reports it.
    if not service or settings.get("failurePolicy", "Fail") != "Fail" or not isinstance(conditions, list):
        return
    if all(selects(by_name + by_label, labels) for labels in homes):
        return
    tests = {
        resource: f"request.resource.resource == '{resource}' "
        f"&& request.resource.group in {json.dumps(groups)} && {test}"
        for groups, resource, test in _own_writes(service.name, objects)
        if any(
            listed(group, tuple(rule.api_groups or ())) and split(pattern)[0] in (resource, ANY)
            for rule in webhook.rules
            for pattern in rule.resources or ()
            for group in groups
        )
    }
    if tests:
        added = ({"name": EXEMPTION + name, "expression": f"!({test})"} for name, test in tests.items())
        settings["matchConditions"] = [*conditions, *added]
        message = f"match conditions exempt its backend's own {listing(tests)}, as its selector did"
        notes.append(Note("changed", str(webhook), message))


def _own_writes(service: str, objects: list[Document]) -> Iterator[tuple[tuple[str, ...], str, str]]:
    """A resource's groups, its name, and a test in CEL for the writes of it that are the backend's own."""
    if not (backends := list(behind(service, objects))):
        return
    for (group, resource), names in _own_objects(service, backends, objects).items():
        if names:
            yield (group,), resource, f"has(request.name) && request.name in {json.dumps(sorted(names))}"
    if deployments := [f"{each.document.name}-" for each in backends if each.document.kind == "Deployment"]:
        yield ("apps",), "replicasets", _starts_with(deployments)
    users = {f"system:serviceaccount:{each.document.namespace}:{each.account}" for each in backends}
    by_itself = f"request.userInfo.username in {json.dumps(sorted(users))}"
    yield ("coordination.k8s.io",), "leases", by_itself
    # An Event's name starts with that of its object, such as one of the workload's Pods.
    yield EVENT_GROUPS, "events", f"({by_itself} || {_starts_with(each.document.name for each in backends)})"


def _own_objects(
    service: str, backends: list[Workload], objects: list[Document]
) -> dict[tuple[str, str], set[str]]:
    """By group and resource, the names of the backend's workloads and of what their Pods need."""
    mentioned = {name for each in backends for name in each.mentions}
    own = {
        ("", "services"): {service},
        ("", "serviceaccounts"): {each.account for each in backends} - {"default"},
        ("", "secrets"): certificate_secrets(backends),
    }
    for each in objects:
        if each.is_kind("", "ConfigMap", "Secret") and each.name in mentioned:
            own.setdefault(("", f"{each.kind.lower()}s"), set()).add(each.name)
    for each in (each.document for each in backends if each.document.group == "apps"):
        own.setdefault(("apps", f"{each.kind.lower()}s"), set()).add(each.name)
    return own


def _starts_with(prefixes: Iterable[str]) -> str:
    tests = (f"request.name.startsWith({json.dumps(each)})" for each in prefixes)
    return f"has(request.name) && ({' || '.join(tests)})"
