"""The operator's webhook configurations and CRDs, as the routes that stand for them keep them.

One route has one original, so its uid, its resourceVersion and its watch events serve for that object too.
The operator sees three layers:

1. The original as the stream had it, from an annotation that the stream owns.
2. The operator's changes, as a merge patch in an annotation that no stream has. So an upgrade replaces the
   first layer and keeps the second, much as `kubectl apply` does with a native object.
3. The route's `caBundle`, which is kept only there.

Whoever else changes the route's webhooks or Service, as an upgrade can, may have undone the operator's
changes. Those are then no longer shown, so that the operator notices and makes them again.
"""

import copy
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass

import aiohttp
import msgspec

from proxy.model import names, wire
from proxy.model.sidecar import (
    ACCOUNTS,
    CHANGES,
    CRD,
    ORIGINAL,
    PART_OF,
    Kind,
    Object,
    as_text,
    client_configs,
    digest,
    outline,
)
from proxy.model.webhook import MutatingWebhook, ValidatingWebhook
from proxy.sidecar.patches import difference, merged
from proxy.sidecar.upstream import Caller, StatusError
from proxy.sidecar.views import Snapshot

# What Python raises for JSON that has not the form that the code expects.
MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

_WEBHOOK_DEFAULTS = {
    "failurePolicy": "Fail",
    "matchPolicy": "Equivalent",
    "namespaceSelector": {},
    "objectSelector": {},
    "timeoutSeconds": 10,
}
_WEBHOOK_FIELDS = {
    "name",
    "clientConfig",
    "rules",
    "sideEffects",
    "admissionReviewVersions",
    "matchConditions",
}
_FROM_ROUTE = ("uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp")


class _Metadata(msgspec.Struct, rename="camel", omit_defaults=True):
    name: str
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[Object] = []
    finalizers: list[str] = []


def normalized(kind: Kind, written: Object) -> Object:
    """The fields that are kept, with the API server's defaults. Raises one of MISSHAPEN."""
    written = copy.deepcopy(merged({}, written))
    metadata = msgspec.to_builtins(msgspec.convert(written.get("metadata"), _Metadata))
    original = {"apiVersion": f"{kind.group}/v1", "kind": kind.name, "metadata": metadata}
    if kind == CRD:
        spec, its_kind = written["spec"], written["spec"]["names"]["kind"]
        spec["names"] = {"singular": its_kind.lower(), "listKind": f"{its_kind}List"} | spec["names"]
        original["spec"] = spec | {"versions": [outline(each) for each in spec["versions"]]}
    elif webhooks := [_webhook(kind, merged({}, each)) for each in written.get("webhooks", ())]:
        if len({each["name"] for each in webhooks}) < len(webhooks):
            raise ValueError("two webhooks have the same name")
        original["webhooks"] = webhooks
    for client in client_configs(original):
        client.get("service", {}).setdefault("port", 443)
    return original


def _webhook(kind: Kind, written: Object) -> Object:
    defaults = _WEBHOOK_DEFAULTS | ({"reinvocationPolicy": "Never"} if kind.list == "mutating" else {})
    webhook = defaults | {
        key: value for key, value in written.items() if key in {*_WEBHOOK_FIELDS, *defaults}
    }
    webhook["rules"] = [{"scope": "*"} | merged({}, each) for each in written.get("rules", ())]
    return {key: value for key, value in webhook.items() if value != []}


def annotations(route: Object) -> dict[str, str]:
    found: dict[str, str] = route["metadata"].setdefault("annotations", {})
    return found


def changes_in(route: Object) -> Object:
    """The `patch`, a digest of the `webhooks` that it led to, and the fields `applied` by each manager."""
    return wire.read(Object, annotations(route).get(CHANGES, "{}").encode())


def original_in(kind: Kind, route: Object) -> Object | None:
    """What the operator sees, if this route stands for an object of this kind."""
    try:
        first, changes = wire.read(Object, annotations(route)[ORIGINAL].encode()), changes_in(route)
        name = first["metadata"]["name"]
        if first["kind"] != kind.name or route["metadata"]["name"] != kind.route_name(name):
            return None
        patch = changes.get("patch", {})
        if changes.get("webhooks") != _webhooks_digest(kind, route):
            patch = {"metadata": patch.get("metadata", {})}
        original = normalized(kind, _listed(merged(_keyed(normalized(kind, first)), patch)))
    except MISSHAPEN:
        return None
    if bundle := _bundle(route):
        for client in client_configs(original):
            client.setdefault("caBundle", bundle)
    original["metadata"] |= {key: route["metadata"][key] for key in _FROM_ROUTE if key in route["metadata"]}
    if kind == CRD:
        original["status"] = _status(original)
    return original


def record(kind: Kind, route: Object, original: Object, applied: Object) -> None:
    """Annotate a route, whose spec is as it will be stored, so that it shows this original."""
    original = copy.deepcopy(original)
    for client in client_configs(original):
        if client.get("caBundle") == _bundle(route):
            client.pop("caBundle", None)
    first = wire.read(Object, annotations(route).setdefault(ORIGINAL, as_text(original)).encode())
    patch = difference(_keyed(normalized(kind, first)), _keyed(original))
    changes = {"patch": patch, "webhooks": _webhooks_digest(kind, route), "applied": applied}
    annotations(route)[CHANGES] = as_text(changes)


def _bundle(route: Object) -> str | None:
    bundle: str | None = route["spec"].get("backend", {}).get("caBundle")
    return bundle


def _keyed(original: Object) -> Object:
    """With its webhooks by name, so that a merge patch can change one and leave the others."""
    webhooks = {each["name"]: each for each in original.get("webhooks", ())}
    return original | {"webhooks": webhooks, "order": list(webhooks)}


def _listed(keyed: Object) -> Object:
    """A change to a webhook that the stream no longer has leaves a part with no name, which is dropped."""
    webhooks = (
        keyed["webhooks"].get(name, {}) for name in dict.fromkeys([*keyed["order"], *keyed["webhooks"]])
    )
    return keyed | {"webhooks": [each for each in webhooks if "name" in each]}


def _webhooks_digest(kind: Kind, route: Object) -> str:
    """The same before and after the API server adds its defaults. `enforcement` is the tenant's to change."""
    model = MutatingWebhook if kind.list == "mutating" else ValidatingWebhook
    webhooks = map(model.model_validate, () if kind == CRD else route["spec"].get(kind.list, ()))
    fields = [each.model_dump(exclude_defaults=True, exclude={"enforcement"}) for each in webhooks]
    service = route["spec"].get("backend", {}).get("service", {})
    return digest([fields, service.get("name"), service.get("port", 443)])


def _status(definition: Object) -> Object:
    """The administrator applies a CRD before the tenant can apply the route that stands for it."""
    spec, since = definition["spec"], definition["metadata"].get("creationTimestamp")
    return {
        "acceptedNames": spec["names"],
        "storedVersions": [each["name"] for each in spec["versions"] if each.get("storage")],
        "conditions": [
            {"type": each, "status": "True", "lastTransitionTime": since}
            for each in ("NamesAccepted", "Established")
        ],
    }


@dataclass(frozen=True)
class Originals:
    """The view of one kind, for one caller."""

    caller: Caller
    namespace: str
    kind: Kind
    account: str | None  # The caller's ServiceAccount. Another operator's objects are hidden from it.

    @property
    def path(self) -> str:
        return f"/apis/{names.API_VERSION}/namespaces/{self.namespace}/{names.PLURAL}"

    async def read(self, version: str = "") -> Snapshot:
        listed = await self.caller.get(
            self.path, resourceVersion=version, resourceVersionMatch=version and "Exact"
        )
        originals = filter(None, map(self.shown, listed["items"]))
        return Snapshot(listed["metadata"]["resourceVersion"], {e["metadata"]["name"]: e for e in originals})

    async def follow(self, snapshot: Snapshot) -> AsyncGenerator[Snapshot]:
        query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": snapshot.version}
        async with self.caller.open("GET", self.path, None, query) as response:
            async for event in _events(response):
                route = event["object"]
                if event["type"] == "ERROR":
                    raise StatusError(route["code"], route["message"], route.get("reason", ""))
                changed = route["metadata"].get("name")
                objects = {k: v for k, v in snapshot.objects.items() if self.kind.route_name(k) != changed}
                if event["type"] in ("ADDED", "MODIFIED") and (original := self.shown(route)):
                    objects[original["metadata"]["name"]] = original
                yield (snapshot := Snapshot(route["metadata"]["resourceVersion"], objects))

    async def routes(self, name: str) -> list[Object]:
        """The route that stands for this object, and then its parts. Empty if there is no such object."""
        first, routes = self.kind.route_name(name), (await self.caller.get(self.path))["items"]
        found = [each for each in routes if each["metadata"]["name"] == first and self.shown(each)]
        return found and found + [each for each in routes if annotations(each).get(PART_OF) == first]

    def shown(self, route: Object) -> Object | None:
        accounts = annotations(route).get(ACCOUNTS)
        if self.account and accounts and self.account not in accounts.split(","):
            return None
        return original_in(self.kind, route)

    def error(self, code: int, reason: str, name: str, problem: str) -> StatusError:
        details: Object = {"name": name, "group": self.kind.group, "kind": self.kind.resource}
        if code == 422:  # kubectl shows only the causes.
            details |= {"causes": [{"message": problem}]}
        return StatusError(
            code, f'{self.kind.resource}.{self.kind.group} "{name}" {problem}', reason, details
        )


async def _events(response: aiohttp.ClientResponse) -> AsyncIterator[Object]:
    rest = b""
    async for chunk in response.content.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield wire.read(Object, line)
