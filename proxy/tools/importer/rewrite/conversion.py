"""A CRD's conversion webhook becomes the proxy.

Left as it is, it would send every namespace's objects to the tenant without the administrator's opt-in. With
no converter, the API server would lose fields. So conversions fail until the proxy is told to take the CRD.
"""

import json

from proxy.manifests.documents import Document
from proxy.model import names
from proxy.model.configuration import client_config
from proxy.tools.importer import webhooks
from proxy.tools.importer.backends import service_of
from proxy.tools.importer.importer import Destination
from proxy.tools.importer.notes import Note, NotImportableError

# What `release` restores, on a CRD that points at the proxy.
_PREVIOUS = f"{names.GROUP}/previous-conversion"


def converted_by_proxy(definition: Document, destination: Destination, notes: list[Note]) -> Document:
    definition = definition.without_annotations(*webhooks.CA_INJECTION)
    native = next(iter(webhooks.find([definition], [])), None)
    if native is None:
        return definition
    try:
        service = service_of(native.client)
    except NotImportableError:
        notes.append(
            Note("check", definition.subject, "it keeps its own conversion webhook, which is no Service")
        )
        return definition
    if (service.name, service.namespace) == (names.PROXY, destination.proxy_namespace):
        return definition
    own = {"namespace": destination.namespace, "name": service.name, "port": service.port or 443}
    direct = {"clientConfig": {"service": own | {"path": service.path or "/"}}, **native.settings}
    previous = json.dumps({"strategy": "Webhook", "webhook": direct})
    proxy = {"service": client_config(destination.proxy_namespace, "/convert", b"")["service"]}
    conversion = {
        "strategy": "Webhook",
        "webhook": {"clientConfig": proxy, "conversionReviewVersions": ["v1"]},
    }
    notes.append(Note("changed", definition.subject, "its conversion webhook is now the proxy"))
    definition = definition.with_value(previous, "metadata", "annotations", _PREVIOUS)
    return definition.with_value(conversion, "spec", "conversion")


def points_at_proxy(definition: Document) -> bool:
    return (
        definition.at(str, "spec", "conversion", "webhook", "clientConfig", "service", "name") == names.PROXY
    )
