"""Packing webhooks into routes, and writing the manifests."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, pairwise
from typing import Any

from proxy.model import names
from proxy.model.objects import Metadata
from proxy.routing.route import CONVERSION, MUTATING, VALIDATING, CASource, Hook, Route
from proxy.routing.selectors import Selector
from proxy.tools.importer.backends import Backend
from proxy.tools.importer.notes import Note
from proxy.tools.importer.rules import Catalog
from proxy.tools.importer.webhooks import Native
from proxy.validation.rights import TooManyRightsError, rights_of

MAX_PER_LIST = 64  # As the schema allows.
SYNC_WAVE = "argocd.argoproj.io/sync-wave"
RBAC = "rbac.authorization.k8s.io"


@dataclass(eq=False)
class Translation:
    """One native webhook, and what it becomes in a route."""

    native: Native
    backend: Backend
    fields: dict[str, Any]
    hook: Hook
    by_name: Selector = ()  # The terms of its namespaceSelector that test the namespace's name.
    notes: list[Note] = field(default_factory=list)
    unknown: set[str] = field(default_factory=set)


def pack(translations: list[Translation], catalog: Catalog) -> dict[str, list[Translation]]:
    """Each backend gets one route, or more if a limit, the mutators' order or a label requires it."""
    routes: list[list[Translation]] = []
    for translation in sorted(translations, key=lambda each: each.hook.type != MUTATING):
        candidates = routes[-1:] if translation.hook.type == MUTATING else routes
        if home := next((route for route in candidates if _fits(translation, route, catalog)), None):
            home.append(translation)
        else:
            routes.append([translation])
    for route in routes:
        _rename_duplicates(route)
    return dict(zip(_names(routes, catalog), routes, strict=True))


def _fits(translation: Translation, route: list[Translation], catalog: Catalog) -> bool:
    hooks = tuple(each.hook for each in (*route, translation))
    if (
        translation.backend != route[0].backend
        or sum(h.type == translation.hook.type for h in hooks) > MAX_PER_LIST
    ):
        return False
    if translation.hook.type != CONVERSION and _disagrees(translation.native, route):
        return False
    # A route with a converter is not Ready until the administrator opts in, which an install must not await.
    if catalog.for_tenant and (translation.hook.type == CONVERSION) != (hooks[0].type == CONVERSION):
        return False
    try:
        rights_of(Route(Metadata(), hooks=hooks), catalog.policy, catalog.discovery)
    except TooManyRightsError:
        return False
    return True


def _disagrees(native: Native, route: list[Translation]) -> bool:
    """Whether it gives a label or an annotation another value. Tools select and order objects by those."""
    taken = inherited(each.native.metadata for each in route)
    return any(
        taken.get(field_, {}).get(key, value) != value
        for field_, pairs in native.metadata.items()
        for key, value in pairs.items()
    )


def inherited(origins: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The labels and annotations of all this metadata. The first value counts, and the earliest sync wave."""
    merged: dict[str, dict[str, Any]] = {}
    for origin in origins:
        for field_ in ("labels", "annotations"):
            for key, value in origin.get(field_, {}).items():
                known = merged.setdefault(field_, {}).setdefault(key, value)
                if key == SYNC_WAVE:
                    with suppress(TypeError, ValueError):
                        merged[field_][key] = min(known, value, key=int)
    return merged


def _names(routes: list[list[Translation]], catalog: Catalog) -> list[str]:
    """Each route takes its Service's name. Routes run in name order, so they are numbered if they must be."""
    suffixes = {CONVERSION: "-conversion"} if catalog.for_tenant else {}
    services = [route[0].backend.service + suffixes.get(route[0].hook.type, "") for route in routes]
    seen: Counter[str] = Counter()
    plain = []
    for service in services:
        seen[service] += 1
        plain.append(service if seen[service] == 1 else f"{service}-{seen[service]}")
    mutating = [name for name, route in zip(plain, routes, strict=True) if route[0].hook.type == MUTATING]
    if len(set(plain)) == len(plain) and all(a < b for a, b in pairwise(mutating)):
        return plain
    return [f"{position:02}-{service}" for position, service in enumerate(services, start=1)]


def _rename_duplicates(route: list[Translation]) -> None:
    """A native name is unique only within its configuration."""
    taken = {(translation.hook.type, translation.hook.name) for translation in route}
    seen = set()
    for translation in route:
        type_, name = translation.hook.type, translation.hook.name
        if (type_, name) in seen:
            stem = name[:248].rstrip(".")
            name = next(f"{stem}-{n}" for n in count(2) if (type_, f"{stem}-{n}") not in taken)
            taken.add((type_, name))
            translation.fields["name"] = name
            translation.notes.append(
                Note("changed", str(translation.native), f'renamed to "{name}", to be unique')
            )
        seen.add((type_, name))


def route_manifest(
    name: str, namespace: str, backend: Backend, webhooks: list[tuple[str, dict[str, Any]]]
) -> dict[str, Any]:
    spec: dict[str, Any] = {"backend": backend.manifest()}
    for wanted in (MUTATING, VALIDATING, CONVERSION):
        if of_type := [fields for type_, fields in webhooks if type_ == wanted]:
            spec[wanted] = of_type
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata, "spec": spec}


def packed_manifest(name: str, namespace: str, route: list[Translation]) -> dict[str, Any]:
    manifest = route_manifest(
        name, namespace, route[0].backend, [(each.hook.type, each.fields) for each in route]
    )
    manifest["metadata"] |= inherited(each.native.metadata for each in route)
    return manifest


def ca_role_manifests(
    translations: list[Translation], namespace: str, proxy_namespace: str
) -> list[dict[str, Any]]:
    """A Role and a RoleBinding for each object, named after it, so that two imports never undo each other."""
    readers: dict[tuple[str, str], list[Native]] = {}
    for each in translations:
        if isinstance(source := each.backend.ca, CASource):
            readers.setdefault((source.kind.lower(), source.name), []).append(each.native)
    manifests: list[dict[str, Any]] = []
    for (kind, name), natives in readers.items():
        role = f"{names.PROXY}-{kind}-{name}"
        metadata = {"name": role, "namespace": namespace, **inherited(each.metadata for each in natives)}
        rule = {"apiGroups": [""], "resources": [f"{kind}s"], "resourceNames": [name], "verbs": ["get"]}
        proxy = {"kind": "ServiceAccount", "name": names.PROXY, "namespace": proxy_namespace}
        manifests += [role_manifest(metadata, [rule]), binding_manifest(metadata, "Role", role, [proxy])]
    return manifests


def role_manifest(metadata: dict[str, Any], rules: list[dict[str, Any]]) -> dict[str, Any]:
    return {"apiVersion": f"{RBAC}/v1", "kind": "Role", "metadata": metadata, "rules": rules}


def binding_manifest(
    metadata: dict[str, Any], kind: str, role: str, subjects: list[dict[str, str]]
) -> dict[str, Any]:
    return {
        "apiVersion": f"{RBAC}/v1",
        "kind": "RoleBinding",
        "metadata": metadata,
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
        "subjects": subjects,
    }
