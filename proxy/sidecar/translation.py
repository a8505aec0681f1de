"""What a change to a webhook configuration does to the routes that stand for it.

Only the change is carried over. The importer translates the configuration as it was and as it will be, and a
field of the route is replaced where the two differ. So whatever the rewrite or the tenant has made of the
route, such as a narrower rule or `enforcement: Warn`, lasts until the operator changes that very field.
"""

import base64
import copy
from contextlib import suppress
from dataclasses import dataclass

from proxy.certs import tls
from proxy.kube.discovery import AGGREGATED, served_in
from proxy.manifests.documents import Document
from proxy.model import names
from proxy.model.discovery import Discovery, Served
from proxy.model.sidecar import PART_OF, Kind, Object, empty_spec
from proxy.routing.policy import Policy
from proxy.routing.selectors import selects
from proxy.sidecar.upstream import Caller
from proxy.tools.importer import webhooks
from proxy.tools.importer.backends import INJECTED, service_of
from proxy.tools.importer.importer import Destination, import_webhooks, split_selector
from proxy.tools.importer.notes import NotImportableError
from proxy.tools.importer.routes import MAX_PER_LIST, Translation
from proxy.tools.importer.rules import Catalog, Narrowing
from proxy.tools.importer.webhooks import Native

_RULES_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"


@dataclass(frozen=True)
class _Translator:
    destination: Destination
    catalog: Catalog

    @classmethod
    async def of(cls, caller: Caller, namespace: str) -> "_Translator":
        """A wildcard covers what `admin` may write, and the custom groups of the caller's Roles."""
        served: list[Served] = []
        for path in ("/api", "/apis"):
            async with caller.open("GET", path, None, {}, AGGREGATED) as response:
                served += served_in(await response.read())
        labels = (await caller.get(f"/api/v1/namespaces/{namespace}"))["metadata"]["labels"]
        review = await caller.send("POST", _RULES_REVIEWS, {"spec": {"namespace": namespace}})
        rules = review["status"].get("resourceRules") or ()
        groups = frozenset(group for rule in rules for group in rule.get("apiGroups", ()))
        policy = Policy([names.PROXY])
        exclusions = policy.for_namespace(namespace).exclusions
        # It is not called complete, because an operator may register a webhook before its CRD is served.
        catalog = Catalog(
            Discovery(served), False, policy, exclusions, for_tenant=True, defined_groups=groups
        )
        return cls(Destination(namespace, labels, names.PROXY, None), catalog)

    def translate(self, natives: list[Native]) -> tuple[dict[str, Translation], list[tuple[str, str]]]:
        """The translations by name, and each note with the webhook that it is about."""
        imported = import_webhooks(natives, lambda *_: (INJECTED, None), self.destination, self.catalog)
        notes = [(note.subject, note.message) for note in imported.notes]
        return {each.native.name: each for each in imported.translations}, notes

    def require_routable(self, native: Native) -> None:
        """A webhook that can match nothing here is left out. Any other is routed, or the write fails."""
        by_label = split_selector(native.settings.get("namespaceSelector", {}))[1]
        if selects(by_label, self.destination.labels) and Narrowing(native, self.catalog, expand=True).rules:
            translations, notes = self.translate([native])
            if not translations:
                raise NotImportableError(": ".join(notes[0]))


async def carry_over(
    caller: Caller, kind: Kind, routes: list[Object], before: Object, after: Object
) -> list[str]:
    """Change the routes' webhooks, and add parts if needed. Returns warnings. Raises NotImportableError."""
    old, new = _natives(before), _natives(after)
    changed = {name for name, each in new.items() if name not in old or _meaning(old[name]) != _meaning(each)}
    entries = {each["name"]: (route, each) for route in routes for each in route["spec"].pop(kind.list, ())}
    was: dict[str, Translation] = {}
    will_be: dict[str, Translation] = {}
    warnings = []
    if changed:
        translator = await _Translator.of(caller, routes[0]["metadata"]["namespace"])
        was, (will_be, notes) = (
            translator.translate([*old.values()])[0],
            translator.translate([*new.values()]),
        )
        for name in changed - will_be.keys():
            translator.require_routable(new[name])
        subjects = {str(new[name]) for name in changed}
        warnings = [f"{subject}: {message}" for subject, message in notes if subject in subjects]
    for name in sorted(new, key=lambda each: each in changed):  # Those that stay decide a route's Service.
        home, entry = entries.get(name, (None, {}))
        if name in changed and name in will_be:
            entry = _updated(entry, was[name].fields if name in was else None, will_be[name].fields)
            home = _home(kind, routes, after, will_be[name].backend.manifest()["service"])
        if home and (name in will_be or name not in changed):
            home["spec"].setdefault(kind.list, []).append(entry)
    order = list(new)
    for route in routes:
        route["spec"].get(kind.list, []).sort(key=lambda each: order.index(each["name"]))
    return warnings


def _natives(original: Object) -> dict[str, Native]:
    return {each.name: each for each in webhooks.find([Document("the request", "its body", original)], [])}


def _meaning(native: Native) -> object:
    return native.client.service, native.client.url, native.rules, native.settings


def _updated(entry: Object, was: Object | None, will_be: Object) -> Object:
    if was is None or not entry:
        return will_be | {key: value for key, value in entry.items() if key == "enforcement"}
    differing = {key for key in was.keys() | will_be.keys() if was.get(key) != will_be.get(key)}
    updated = {key: value for key, value in entry.items() if key not in differing}
    updated |= {key: value for key, value in will_be.items() if key in differing}
    if "matchConditions" in differing:  # The rewrite's own conditions keep a backend able to start.
        own = {each["name"] for fields in (was, will_be) for each in fields.get("matchConditions", ())}
        added = [each for each in entry.get("matchConditions", ()) if each["name"] not in own]
        updated["matchConditions"] = [*will_be.get("matchConditions", ()), *added]
    return updated


def _home(kind: Kind, routes: list[Object], original: Object, service: Object) -> Object:
    """A route to this Service that has room; or else one with no webhooks; or else a new part."""
    for route in routes:
        if _service(route) == service and len(route["spec"].get(kind.list, ())) < MAX_PER_LIST:
            return route
    if not (route := next((each for each in routes if not each["spec"].get(kind.list)), {})):
        first = routes[0]["metadata"]
        name = kind.route_name(original["metadata"]["name"], len(routes) + 1)
        routes.append(route := new_route(first["namespace"], name, {PART_OF: first["name"]}))
        if "uid" in first:  # No stream has this part, so an uninstall would leave it behind.
            owner = {"apiVersion": names.API_VERSION, "kind": names.KIND, "name": first["name"]}
            route["metadata"]["ownerReferences"] = [owner | {"uid": first["uid"]}]
    route["spec"].setdefault("backend", {"injectCABundle": True})["service"] = copy.copy(service)
    return route


def _service(route: Object) -> Object:
    service: Object = route["spec"].get("backend", {}).get("service", {})
    return service


def new_route(namespace: str, name: str, annotations: dict[str, str]) -> Object:
    metadata = {"name": name, "namespace": namespace, "annotations": annotations}
    return {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata, "spec": empty_spec()}


def carry_over_ca(routes: list[Object], after: Object) -> None:
    """Each route trusts the CAs of the webhooks on its Service."""
    bundles: dict[tuple[str, int], list[str]] = {}
    for native in _natives(after).values():
        with suppress(NotImportableError):
            service = service_of(native.client)
            bundles.setdefault((service.name, service.port or 443), []).append(native.client.ca_bundle or "")
    for route in routes:
        if (
            written := bundles.get((_service(route).get("name", ""), _service(route).get("port", 0)))
        ) is None:
            continue
        backend = route["spec"]["backend"]
        if backend.get("caBundle") != (bundle := _joined(written)):
            backend |= {"injectCABundle": True, "caBundle": bundle}
            if not bundle:
                del backend["caBundle"]


def _joined(bundles: list[str]) -> str | None:
    """A placeholder such as `Cg==` counts as none. A single bundle stays as it was written, byte for byte."""
    real = [each for each in dict.fromkeys(bundles) if _certificates(each)]
    if len(real) < 2:
        return real[0] if real else None
    certificates = dict.fromkeys(each for bundle in real for each in _certificates(bundle))
    return base64.b64encode(b"".join(certificates)).decode()


def _certificates(bundle: str) -> list[bytes]:
    return tls.split(base64.b64decode(bundle))
