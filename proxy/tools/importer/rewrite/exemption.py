"""Keeping a webhook off its own backend, as its `namespaceSelector` did.

The backend now lives among the objects that it reviews. While it is down, a `Fail` webhook would refuse the
very writes that bring it back. Self-recovery admits its Pods. A match condition exempts its workload and its
certificate's Secret.
"""

import json
from collections.abc import Iterator

from proxy.manifests.documents import Document
from proxy.model.names import NAME_LABEL, listed
from proxy.routing.selectors import selects
from proxy.tools.importer.importer import split_selector
from proxy.tools.importer.notes import Note, NotImportableError, listing
from proxy.tools.importer.rewrite.certificates import serving_secret
from proxy.tools.importer.rewrite.workloads import behind
from proxy.tools.importer.webhooks import Native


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
        f"request.resource.group == '{group}' && request.resource.resource == '{name}' && {test}": name
        for group, name, test in _own_objects(service.name, objects)
        if any(
            listed(group, tuple(rule.api_groups or ())) and {name, "*", "*/*"} & set(rule.resources or ())
            for rule in webhook.rules
        )
    }
    if tests:
        expression = f"!has(request.name) || !({' || '.join(tests)})"
        settings["matchConditions"] = [*conditions, {"name": "not-its-own-backend", "expression": expression}]
        message = (
            f"a match condition exempts its backend's own {listing(tests.values())}, as its selector did"
        )
        notes.append(Note("changed", str(webhook), message))


def _own_objects(service: str, objects: list[Document]) -> Iterator[tuple[str, str, str]]:
    """A group, a resource, and a test of the name in CEL."""
    backends = list(behind(service, objects))
    for document in (each.document for each in backends if each.document.group == "apps"):
        yield "apps", f"{document.kind.lower()}s", f"request.name == {json.dumps(document.name)}"
        if document.kind == "Deployment":
            yield "apps", "replicasets", f"request.name.startsWith({json.dumps(f'{document.name}-')})"
    if secret := serving_secret(backends):
        yield "", "secrets", f"request.name == {json.dumps(secret)}"
