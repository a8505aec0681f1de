"""The steps of an import, in order, and what becomes of a `namespaceSelector` on the way."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import ValidationError

from proxy.manifests.documents import Document
from proxy.model import names
from proxy.model.names import NAME_LABEL
from proxy.model.schema import problems_of
from proxy.model.webhook import LabelSelector, native_path
from proxy.routing.route import CONVERSION, CASource, Hook, Issuer
from proxy.routing.selectors import Selector, selects, spelled, terms_of
from proxy.tools.importer.backends import CA, Backend, service_of
from proxy.tools.importer.notes import Note, NotImportableError, listing
from proxy.tools.importer.routes import Translation, ca_role_manifests, pack, packed_manifest, route_manifest
from proxy.tools.importer.rules import Catalog, Narrowing, overlap
from proxy.tools.importer.webhooks import Native
from proxy.validation.documents import read_route
from proxy.validation.rights import TooManyRightsError, rights_of

UNKNOWN_RESOURCES = (
    "kept, but not known to exist and be namespaced; add their CRDs to the input, or --kubeconfig"
)
_POSITION = re.compile(r"^spec\.\w+\[0\]\.")

# The CA of a webhook on a Service, and what the tenant should check about it.
FindCA = Callable[[Native, str], tuple[CA, str | None]]


@dataclass(frozen=True)
class Destination:
    namespace: str
    labels: Mapping[str, str]
    proxy_namespace: str
    ca: CASource | Issuer | None  # From a flag. It overrides what the input says.


class Imported(NamedTuple):
    ca_roles: list[dict[str, Any]]  # The Roles and RoleBindings that let the proxy read the CAs.
    routes: list[dict[str, Any]]
    notes: list[Note]
    found: int
    translations: list[Translation]
    judged: Sequence[Hook] = ()  # The webhooks that admission policies became.

    def hooks(self) -> list[Hook]:
        return [*(each.hook for each in self.translations), *self.judged]


def import_webhooks(
    natives: list[Native], find_ca: FindCA, destination: Destination, catalog: Catalog
) -> Imported:
    notes: list[Note] = []
    translator = _Translator(destination, catalog, find_ca)
    translations = []
    for native in natives:
        try:
            translations.append(translator.translate(native))
        except NotImportableError as error:
            notes.append(Note("dropped", str(native), str(error)))
    translations = _without_rivals(translations, destination.namespace, notes)

    namespace = destination.namespace
    routes = [packed_manifest(name, namespace, route) for name, route in pack(translations, catalog).items()]
    notes += dict.fromkeys(note for translation in translations for note in translation.notes)
    if unknown := listing(name for translation in translations for name in translation.unknown):
        notes.append(Note("check", unknown, UNKNOWN_RESOURCES))
    ca_roles = ca_role_manifests(translations, namespace, destination.proxy_namespace)
    return Imported(ca_roles, routes, notes, len(natives), translations)


def _without_rivals(translations: list[Translation], namespace: str, notes: list[Note]) -> list[Translation]:
    """Two webhooks on the same requests may have selectors that keep them in different namespaces.

    Both must not run in this one. The one whose selector accepts its name is kept, or else the first.
    """
    kept: list[Translation] = []
    for translation in sorted(translations, key=lambda each: not _is_named(each.by_name, namespace)):
        rivals = (each for each in kept if exclude_each_other(translation.by_name, each.by_name))
        if rival := next((each for each in rivals if overlap(translation.hook, each.hook)), None):
            reason = f"its namespaceSelector ({spelled(translation.by_name)}) excludes that of {rival.native}"
            notes.append(Note("dropped", str(translation.native), reason))
        else:
            kept.append(translation)
    return [translation for translation in translations if translation in kept]


class _Translator:
    def __init__(self, destination: Destination, catalog: Catalog, find_ca: FindCA) -> None:
        self._destination, self._catalog, self._find_ca = destination, catalog, find_ca

    def translate(self, native: Native) -> Translation:
        """Raises NotImportableError for a webhook that no route could call."""
        namespace = self._destination.namespace
        service = service_of(native.client)
        if (service.name, service.namespace) == (names.PROXY, self._destination.proxy_namespace):
            raise NotImportableError("it belongs to the proxy itself")
        chosen = self._destination.ca
        ca, doubt = (chosen, None) if chosen else self._find_ca(native, service.name)
        backend = Backend(service.name, 443 if service.port is None else service.port, ca)
        translate = self._converter if native.type == CONVERSION else self._admission
        written = service.path or "/"
        translation = translate(native, backend, path := native_path(written))

        if path != written:
            cleaned = f"its path {written} became {path}, which is what the API server calls"
            translation.notes.append(Note("changed", str(native), cleaned))
        if native.client.service is None:
            translation.notes.append(Note("changed", str(native), f"its url became Service {service.name}"))
        if service.namespace and service.namespace != namespace:
            moved = (
                f"it was in namespace {service.namespace}; it must run in {namespace}, "
                f"with a certificate for {service.name}.{namespace}.svc"
            )
            translation.notes.append(Note("check", f"Service {service.name}", moved))
        if doubt:
            translation.notes.append(Note("check", f"Service {service.name}", doubt))
        return translation

    def _converter(self, native: Native, backend: Backend, path: str) -> Translation:
        fields = {"crd": native.name, "path": path, **native.settings}
        translation = Translation(native, backend, fields, self._compiled(native, backend, fields))
        flag = f"--conversion {native.name}={self._destination.namespace}"
        translation.notes.append(
            Note("check", str(native), f"it is called once the administrator sets {flag}")
        )
        return translation

    def _admission(self, native: Native, backend: Backend, path: str) -> Translation:
        if not native.rules:
            raise NotImportableError(
                "it has no rules; if the operator fills them in as it runs, "
                "import the output of `kubectl get -o yaml` instead"
            )
        settings = dict(native.settings)
        by_name, by_label = split_selector(settings.pop("namespaceSelector", {}))
        require_selected(by_label, self._destination.namespace, self._destination.labels)
        changes = []
        if by_name or by_label:
            terms = spelled(by_name + by_label)
            changes.append(f"the route's namespace replaces its namespaceSelector ({terms})")
        if (side_effects := settings.get("sideEffects")) in ("Some", "Unknown"):
            settings["sideEffects"] = "NoneOnDryRun"
            changes.append(f"sideEffects {side_effects} became NoneOnDryRun, so it now receives dry runs")

        translation, narrowing = self._narrowed(
            native, backend, {"name": native.name, "path": path}, settings
        )
        translation.by_name, translation.unknown = by_name, narrowing.unknown
        translation.notes += (Note("changed", str(native), each) for each in (*changes, *narrowing.changes()))
        translation.notes += (Note("check", str(native), each) for each in narrowing.cautions())
        return translation

    def _narrowed(
        self, native: Native, backend: Backend, head: dict[str, Any], settings: dict[str, Any]
    ) -> tuple[Translation, Narrowing]:
        """Wildcards are expanded, unless that gives more resources than one route may name."""
        for narrowing in self._narrowings(native):
            fields = {**head, "rules": narrowing.rules, **settings}
            try:
                return Translation(
                    native, backend, fields, self._compiled(native, backend, fields)
                ), narrowing
            except NotImportableError as error:
                failure = error
        raise failure

    def _narrowings(self, native: Native) -> Iterator[Narrowing]:
        for expand in (True, False):
            narrowing = Narrowing(native, self._catalog, expand=expand)
            if not narrowing.rules:
                raise NotImportableError(f"no rule is left: {'; '.join(narrowing.changes())}")
            yield narrowing

    def _compiled(self, native: Native, backend: Backend, fields: dict[str, Any]) -> Hook:
        """The webhook, if a route that held it alone would be accepted."""
        body = route_manifest("route", self._destination.namespace, backend, [(native.type, fields)])
        route, problems = read_route(Document(native.document.file, native.document.position, body))
        if route is None or problems:
            raise NotImportableError("; ".join(_POSITION.sub("", str(each)) for each in problems[:3]))
        try:
            rights_of(route, self._catalog.policy, self._catalog.discovery)
        except TooManyRightsError as error:
            raise NotImportableError(str(error)) from None
        return route.hooks[0]


def split_selector(written: Any) -> tuple[Selector, Selector]:
    """The terms that list namespaces by name, and the others."""
    try:
        terms = terms_of(LabelSelector.model_validate(written))
    except ValidationError as error:
        raise NotImportableError(str(problems_of(error, "namespaceSelector")[0])) from None
    by_name = tuple(term for term in terms if term.key == NAME_LABEL and term.values)
    return by_name, tuple(term for term in terms if term not in by_name)


def require_selected(terms: Selector, namespace: str, labels: Mapping[str, str]) -> None:
    if unmet := tuple(term for term in terms if not term.holds({**labels, NAME_LABEL: namespace})):
        raise NotImportableError(
            f"its namespaceSelector needs {spelled(unmet)}, which the namespace's labels do not meet "
            "(import takes them from --namespace-labels)"
        )


def _is_named(by_name: Selector, namespace: str) -> bool:
    return selects(by_name, {NAME_LABEL: namespace})


def exclude_each_other(first: Selector, second: Selector) -> bool:
    """Whether no namespace has a name that both accept."""
    both = first + second
    candidates = {"some other name"}.union(*(term.values for term in both))
    return bool(first and second) and not any(_is_named(both, name) for name in candidates)
