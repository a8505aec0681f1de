"""`webhook-proxy import`: native webhook configurations in, WebhookRoutes out."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from proxy.manifests.documents import Document, read_named
from proxy.manifests.objects import discovery_with, is_definition
from proxy.manifests.yaml_syntax import to_yaml
from proxy.model.discovery import Discovery
from proxy.model.messages import CommandError, one_line
from proxy.routing.builtin import BUILT_IN
from proxy.routing.faults import too_many_rules
from proxy.routing.policy import Policy
from proxy.tools.importer import webhooks
from proxy.tools.importer.admission_policies import Move, with_policies
from proxy.tools.importer.backends import Authorities
from proxy.tools.importer.importer import Destination, Imported, import_webhooks
from proxy.tools.importer.notes import Note, in_order
from proxy.tools.importer.rules import Catalog


class Inputs(NamedTuple):
    files: list[str]
    crd_files: list[str]  # Only their CRDs are used.
    kubeconfig: Path | None

    def documents(self) -> list[Document]:
        documents = _read(self.files)
        defined = {each.name for each in documents if is_definition(each)}
        further = _read(self.crd_files)
        return documents + [each for each in further if is_definition(each) and each.name not in defined]


def _read(files: list[str]) -> list[Document]:
    def warn(warning: str) -> None:  # At once, since it may explain an error that follows.
        print(one_line(f"check: {warning}"), file=sys.stderr)

    return [document for name in files for document in read_named(name, warn)]


def print_routes(inputs: Inputs, destination: Destination) -> None:
    notes: list[Note] = []
    documents, catalog = read_inputs(inputs, destination)
    natives = webhooks.find(documents, notes)
    imported = import_webhooks(natives, Authorities(documents, natives).find, destination, catalog)
    imported = with_policies(imported, documents, destination, catalog, Move())
    print_notes([*notes, *imported.notes])
    if not imported.found:
        raise CommandError(
            "the input holds no webhook configuration with webhooks, no CRD with one, and no policy"
        )
    if not imported.routes:
        raise CommandError("no webhook can be imported")
    require_room(imported, destination, catalog)
    print_objects([*imported.ca_roles, *imported.routes])
    print(outcome(imported), file=sys.stderr)


def read_inputs(inputs: Inputs, destination: Destination) -> tuple[list[Document], Catalog]:
    """The documents, and the resources that are known to exist."""
    policy = Policy([destination.proxy_namespace])
    own = policy.for_namespace(destination.namespace)
    if not own.routed:
        raise CommandError(
            f"requests in {destination.namespace} are never routed; choose another --namespace"
        )
    documents, kubeconfig = inputs.documents(), inputs.kubeconfig
    discovery = discovery_with(_ask_cluster(kubeconfig) if kubeconfig else BUILT_IN, documents)
    return documents, Catalog(discovery, kubeconfig is not None, policy, own.exclusions)


def print_objects(objects: list[dict[str, Any]]) -> None:
    try:
        print(to_yaml(objects), end="", flush=True)
    except OSError as error:
        with suppress(OSError):  # Or Python would try to write the rest as it exits.
            sys.stdout.close()
        raise CommandError(f"standard output is incomplete, so do not apply it: {error.strerror}") from None


def print_notes(notes: Iterable[Note]) -> None:
    for note in in_order(notes):
        print(*note.lines(), sep="\n", file=sys.stderr)


def require_room(imported: Imported, destination: Destination, catalog: Catalog) -> None:
    limits = catalog.policy.for_namespace(destination.namespace).limits
    if len(imported.routes) > limits.max_routes:
        raise CommandError(
            f"the webhooks need {len(imported.routes)} routes, and a namespace may have "
            f"{limits.max_routes}; import fewer configurations"
        )
    if (rules := sum(each.rule_count() for each in imported.hooks())) > limits.max_rules:
        raise CommandError(too_many_rules(rules, limits.max_rules))


def outcome(imported: Imported) -> str:
    routes = ", ".join(route["metadata"]["name"] for route in imported.routes) or "no route"
    return f"imported {len(imported.hooks())} of {imported.found} webhooks into: {routes}"


def _ask_cluster(kubeconfig: Path) -> Discovery:
    # These take longer to import than the rest of the command takes to run.
    import asyncio

    from proxy.kube.api import connect
    from proxy.kube.discovery import DiscoveryReader

    async def read() -> Discovery:
        async with connect(kubeconfig) as api:
            reader = DiscoveryReader(api)
            await reader.refresh()
            return reader.current

    return asyncio.run(read())
