"""Create, update, patch and delete of an original, each made as the caller's own write of its routes.

So RBAC and the guard judge it, and their refusal is the caller's answer. Of a CRD only the CA can be written.
"""

import secrets
from collections.abc import Callable

from aiohttp import web

from proxy.backend.errors import BadAnswerError
from proxy.budgets.errors import LimitError
from proxy.dispatch.errors import PatchError
from proxy.dispatch.patch import Patches
from proxy.manifests.documents import FileError
from proxy.manifests.yaml_syntax import Reader, ReadError
from proxy.model import wire
from proxy.model.sidecar import ACCOUNTS, CRD, Object, client_configs, without_zeros
from proxy.routing.policy import Policy
from proxy.sidecar import protobuf
from proxy.sidecar.originals import MISSHAPEN, Originals, changes_in, normalized, record
from proxy.sidecar.patches import fields_of, merged, released, strategically_merged
from proxy.sidecar.translation import carry_over, carry_over_ca, new_route
from proxy.sidecar.upstream import JSON, StatusError
from proxy.tools.importer.notes import NotImportableError

_APPLY = "application/apply-patch+yaml"
_JSON_PATCH = "application/json-patch+json"
_MERGES: dict[str, Callable[[Object, Object], Object]] = {
    "application/merge-patch+json": merged,
    "application/strategic-merge-patch+json": strategically_merged,
}
# The proxy writes a route's status at any time, which must not fail the operator's write.
_ATTEMPTS = 5
_CONFLICT = "has been modified; please apply your changes to the latest version and try again"


class NotOwnError(Exception):
    """The write is not one that a route can stand for, so the API server must answer it."""


class Write:
    """One request to write an original."""

    def __init__(self, request: web.BaseRequest, body: bytes, view: Originals, accounts: str) -> None:
        """`accounts` are the ServiceAccounts that will see an object that this request creates."""
        self._request, self._body, self._view, self._accounts = request, body, view, accounts
        self._kind, self._caller = view.kind, view.caller
        self._dry_run = request.query.get("dryRun", "")
        self.warnings: list[str] = []
        self.created = False

    async def make(self, name: str) -> Object:
        """Returns the object as it is stored. `name` is empty for a create."""
        try:
            name = name or self._new_name()
            for _ in range(_ATTEMPTS - 1):
                try:
                    return await self._attempt(name)
                except StatusError as error:
                    is_routes = error.status.get("details", {}).get("kind") != self._kind.resource
                    if not (error.code == 409 and is_routes):
                        raise
            return await self._attempt(name)
        except (NotImportableError, FileError, PatchError, LimitError, *MISSHAPEN) as error:
            if self._kind == CRD:
                raise NotOwnError from None
            problem = f"{error} is required" if isinstance(error, KeyError) else error
            raise self._view.error(422, "Invalid", name, f"is invalid: {problem}") from None

    async def delete(self, name: str) -> None:
        options = self._decoded("DeleteOptions") if self._body else {}
        routes = await self._view.routes(name)
        if not routes:
            raise self._view.error(404, "NotFound", name, "not found")
        dry_run = ["All"] if self._dry_run or options.get("dryRun") else []
        for position, route in enumerate(routes):  # The first has the uid and the resourceVersion.
            body = {"dryRun": dry_run, "preconditions": None if position else options.get("preconditions")}
            await self._caller.send("DELETE", f"{self._view.path}/{route['metadata']['name']}", body)

    def _new_name(self) -> str:
        metadata = self._decoded(self._kind.name)["metadata"]
        if not metadata.get("name") and metadata.get("generateName"):
            return f"{metadata['generateName']}{secrets.token_hex(3)[:5]}"
        return str(metadata["name"])

    async def _attempt(self, name: str) -> Object:
        routes = await self._view.routes(name) or [self._first_route(name)]
        before = self._view.shown(routes[0])
        if before and self._request.method == "POST":
            raise self._view.error(409, "AlreadyExists", name, "already exists")
        self.created, applied = not before, changes_in(routes[0]).get("applied", {})
        before = before or normalized(self._kind, {"metadata": {"name": name}})
        written = self._written(before, applied)
        if self._request.method == "POST":
            written["metadata"]["name"] = name
        after = normalized(self._kind, written)
        if (written.get("kind") or self._kind.name, after["metadata"]["name"]) != (self._kind.name, name):
            raise StatusError(400, f"the body is not the {self._kind.name} {name} that the URL names")
        if self._kind == CRD and _without_ca(after) != _without_ca(before):
            raise NotOwnError
        await self._require_current(name, before, written["metadata"])
        if self._kind != CRD:
            self.warnings = await carry_over(self._caller, self._kind, routes, before, after)
        carry_over_ca(routes, after)
        record(self._kind, routes[0], after, applied)
        if len(routes) > 1 and not self._dry_run:  # So that a refusal of one leaves all as they are.
            await self._store(routes, "All")
        return self._view.shown(await self._store(routes, self._dry_run)) or after

    def _first_route(self, name: str) -> Object:
        if self._kind == CRD:
            raise NotOwnError
        if self._request.method != "POST" and self._request.content_type != _APPLY:
            raise self._view.error(404, "NotFound", name, "not found")
        return new_route(self._view.namespace, self._kind.route_name(name), {ACCOUNTS: self._accounts})

    def _written(self, before: Object, applied: Object) -> Object:
        """The object that the request asks for. An apply also updates `applied`, its manager's fields."""
        type_ = self._request.content_type
        if self._request.method != "PATCH":
            return self._decoded(self._kind.name)
        if type_ in _MERGES:
            return _MERGES[type_](before, self._decoded(self._kind.name))
        if type_ == _JSON_PATCH:
            try:
                patched = Patches(Policy([]).for_namespace("")).apply(self._body, wire.encode(before))
            except BadAnswerError as error:
                raise StatusError(400, str(error)) from None
            return wire.read(Object, patched) if patched else before
        if type_ != _APPLY:
            raise StatusError(415, f"{type_} is not a type of patch")
        if not (manager := self._request.query.get("fieldManager")):
            raise ValueError("fieldManager is required for an apply")
        wanted, previous = self._decoded(self._kind.name), applied.get(manager, {})
        applied[manager] = fields_of(wanted)
        kept: Object = {}
        for fields in applied.values():
            kept = merged(kept, fields)
        return dict(strategically_merged(released(before, previous, kept), wanted))

    def _decoded(self, kind: str) -> Object:
        type_ = self._request.content_type
        try:
            if type_ == protobuf.CONTENT_TYPE:
                return protobuf.decode(self._body, kind)
            if type_.endswith("yaml") and not self._body.lstrip().startswith(b"{"):
                return dict(Reader(self._body, lambda _: None).documents()[0])
            if type_.endswith(("json", "yaml")) or "Content-Type" not in self._request.headers:
                return wire.read(Object, self._body)
        except (ReadError, *MISSHAPEN) as error:
            raise StatusError(400, f"the body cannot be read: {error}") from None
        raise StatusError(415, f"the body must be {JSON}, YAML or protobuf, and not {type_}")

    async def _require_current(self, name: str, before: Object, written: Object) -> None:
        """A resourceVersion is still current if only the route's status has changed since."""
        current, version = before["metadata"], written.get("resourceVersion")
        if written.get("uid") not in (None, "", current.get("uid")) and not self.created:
            raise self._view.error(409, "Conflict", name, _CONFLICT)
        if not version or version == current.get("resourceVersion", version):
            return
        then = None
        try:
            if int(version) < int(current["resourceVersion"]):
                then = (await self._view.read(version)).objects.get(name)
        except StatusError as error:
            if error.code != 410:
                raise
        if not then or normalized(self._kind, then) != normalized(self._kind, before):
            raise self._view.error(409, "Conflict", name, _CONFLICT)

    async def _store(self, routes: list[Object], dry_run: str) -> Object:
        """The first route is stored last, so that it shows no change that its parts do not have."""
        for route in reversed(routes):
            method, path = "POST", self._view.path
            if "uid" in route["metadata"]:
                method, path = "PUT", f"{path}/{route['metadata']['name']}"
            stored = await self._caller.send(method, path, route, dryRun=dry_run)
        return stored


def _without_ca(definition: Object) -> object:
    definition = without_zeros(normalized(CRD, definition))
    for client in client_configs(definition):
        client.pop("caBundle", None)
    return definition
