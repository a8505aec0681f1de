"""`webhook-proxy import --rewrite`: an install stream in, the tenant's part and the administrator's out."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from proxy.manifests.documents import Document
from proxy.manifests.objects import served_by
from proxy.model.discovery import qualified
from proxy.model.messages import CommandError, one_line
from proxy.model.objects import Metadata
from proxy.routing.route import ISSUED, Route
from proxy.tools.importer import webhooks
from proxy.tools.importer.admission_policies import Move, is_admission_policy, with_policies
from proxy.tools.importer.backends import service_of
from proxy.tools.importer.command import (
    Inputs,
    outcome,
    print_notes,
    print_objects,
    read_inputs,
    require_room,
)
from proxy.tools.importer.importer import Destination, Imported, import_webhooks
from proxy.tools.importer.notes import Note, NotImportableError, listing
from proxy.tools.importer.rewrite.admin_file import (
    AddedRole,
    AdminFile,
    Subject,
    role_name,
    tenant_permissions,
)
from proxy.tools.importer.rewrite.advice import advice, unknown_kinds
from proxy.tools.importer.rewrite.certificates import CAFinder, with_issued_certificates
from proxy.tools.importer.rewrite.conversion import converted_by_proxy
from proxy.tools.importer.rewrite.exemption import exempt_backend, labels_of
from proxy.tools.importer.rewrite.placement import Placement
from proxy.tools.importer.rewrite.relocation import Relocation
from proxy.tools.importer.rewrite.roles import Roles, is_rbac
from proxy.tools.importer.rewrite.sidecar import Sidecars
from proxy.tools.importer.rewrite.workloads import without_futile_jobs
from proxy.tools.importer.rules import Catalog
from proxy.tools.importer.webhooks import Native, is_configuration
from proxy.validation.rights import rights_of


def print_stream(
    inputs: Inputs,
    destination: Destination,
    admin_output: Path | None,
    tenants: list[tuple[str, str]],
    aggregate: bool,
    image: str | None,
) -> None:
    """`tenants` are the kinds and names of those who apply the stream, if they are known."""
    namespace = destination.namespace
    subjects = [Subject(kind, name, namespace if kind == "ServiceAccount" else "") for kind, name in tenants]
    documents, catalog = read_inputs(inputs, destination)
    if not documents:
        raise CommandError("the input holds no objects")
    files = {*inputs.files, *inputs.crd_files, *(each.file for each in documents)}
    if admin_output and os.path.realpath(admin_output) in map(os.path.realpath, files):
        raise CommandError(f"{admin_output} is also an input; choose another --admin-output")
    defined = frozenset(each.group for each in served_by(documents))
    catalog = replace(catalog, for_tenant=True, defined_groups=defined)
    rewritten = rewrite(documents, destination, catalog, subjects, aggregate, image)
    print_notes(rewritten.notes)
    require_room(rewritten.imported, destination, catalog)

    count = len(rewritten.admin_file.manifests())
    with _replacing(admin_output, rewritten.admin_file.text()) if admin_output else nullcontext():
        print_objects(rewritten.tenant)
    where = f"wrote them to {admin_output}" if admin_output else "--admin-output FILE writes them"
    print(outcome(rewritten.imported), file=sys.stderr)
    print(one_line(f"objects that an administrator must apply first: {count}; {where}"), file=sys.stderr)


@contextmanager
def _replacing(path: Path, text: str) -> Iterator[None]:
    """Once the block succeeds, the file holds all of the text. After any error it is as it was."""
    try:
        if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
            path.write_text(text, encoding="utf-8")
            yield
            return
        target = Path(os.path.realpath(path))
        with TemporaryDirectory(dir=target.parent, prefix=".") as directory:
            draft = Path(directory, target.name)
            draft.write_text(text, encoding="utf-8")
            yield
            draft.replace(target)
    except OSError as error:
        raise CommandError(f"{path}: {error.strerror}") from None


class Rewritten(NamedTuple):
    tenant: list[dict[str, Any]]
    admin_file: AdminFile
    imported: Imported
    notes: list[Note]


def rewrite(
    documents: list[Document],
    destination: Destination,
    catalog: Catalog,
    tenants: list[Subject],
    aggregate: bool,
    image: str | None,
) -> Rewritten:
    """`tenants` get the rights that the tenant needs. With `aggregate`, every namespace's admin does.

    `image` is the sidecar's, if the operator is to have one.
    """
    notes: list[Note] = []
    namespace, documents = destination.namespace, _latest(documents, notes)
    backends = _backend_namespaces(webhooks.find(documents, [])) - {destination.proxy_namespace}
    move = Relocation(documents, backends, namespace)
    if move.left:
        notes.append(Note("changed", f"namespace {listing(move.left)}", f"its objects move to {namespace}"))

    roles = Roles([each for each in documents if is_rbac(each)], move, catalog.discovery, notes)
    others = [
        each
        for each in documents
        if not (is_rbac(each) or is_configuration(each) or is_admission_policy(each))
    ]
    placed = Placement(others, move, catalog, notes)
    objects = without_futile_jobs(placed.tenant, roles.access, notes)

    configurations = [move.rewritten(each, notes) for each in documents if is_configuration(each)]
    empty = (each for each in configurations if not (each.at(list, "webhooks") or image))
    notes += (Note("dropped", each.subject, "it has no webhooks") for each in empty)
    natives = webhooks.find([*configurations, *placed.definitions], notes)
    homes = [labels_of(each, documents) for each in backends]
    for native in natives:
        exempt_backend(native, homes, objects, notes)
        if (service := native.client.service) and service.namespace in move.left:
            service.namespace = namespace
    finder = CAFinder(objects, natives, roles.access, moved=bool(backends - {namespace}))
    sidecars = Sidecars(image, objects, roles.access, destination, catalog, notes)
    find_ca = sidecars.unguessed(finder.find)
    imported = import_webhooks(natives, find_ca, destination, catalog)
    imported = sidecars.routes(imported, originals := [*configurations, *placed.definitions], find_ca)
    sidecar_roles, granted = sidecars.roles(imported, originals)
    relocated = Move(move.left, partial(move.rewritten, notes=notes))
    imported = with_policies(imported, documents, destination, catalog, relocated)
    translations = imported.translations
    issued = {each.backend.service for each in translations if each.backend.ca is ISSUED}
    objects = with_issued_certificates(objects, issued, notes)

    routes = (Route(Metadata(), hooks=(each,)) for each in imported.hooks())
    rights = [right for route in routes for right in rights_of(route, catalog.policy, catalog.discovery)]
    added = [
        AddedRole(role_name(namespace, permissions), tenants, permissions, purpose, aggregate)
        for purpose, permissions in tenant_permissions(placed.definitions, objects, rights, catalog).items()
        if permissions
    ]
    admin_file = AdminFile(
        namespace,
        [converted_by_proxy(each, destination, notes) for each in placed.definitions],
        placed.administrator,
        [*added, *roles.added, *granted],
    )
    notes += [*imported.notes, *advice(objects, translations, sidecars.remaining(), destination)]
    notes += unknown_kinds(objects, catalog.discovery, destination)
    if added and not (tenants or aggregate):
        resources = listing(
            qualified(each.group, each.resource) for role in added for each in role.permissions
        )
        advised = "the administrator's file gives nobody your rights on these; name yourself with --tenant"
        notes.append(Note("check", resources, advised))
    # Rights come before the Pods that use them, and routes after all that they could refuse.
    bodies = [each.body for each in sidecars.added_to(objects)]
    tenant = [*roles.manifests, *sidecar_roles, *bodies, *imported.ca_roles, *imported.routes]
    return Rewritten(tenant, admin_file, imported, notes)


def _latest(documents: list[Document], notes: list[Note]) -> list[Document]:
    """Of an object that appears twice the later one counts, as with `kubectl apply`."""
    latest: dict[object, Document] = {}
    for position, each in enumerate(documents):
        key = (each.group, each.kind, each.namespace, each.name or position, each.is_helm_hook)
        if key in latest and latest[key].body != each.body:
            notes.append(Note("dropped", each.subject, f"its first definition gives way to {each}"))
        latest[key] = each
    return list(latest.values())


def _backend_namespaces(natives: list[Native]) -> set[str]:
    namespaces = set()
    for native in natives:
        with suppress(NotImportableError):  # The import reports it.
            namespaces.add(service_of(native.client).namespace or "")
    return namespaces - {""}
