"""Which requests for cluster-scoped objects the sidecar answers itself.

    Webhook configurations   the operator's own, which routes stand for
    CRDs                     the operator's own that have a conversion webhook
    Namespaces               a list or a watch shows the one
    Any other                an empty list, if the rewrite named the resource on the sidecar's Role

Each answer is built from requests with the caller's token. If those are refused, the caller's own request is
forwarded, so that the refusal is the API server's.
"""

import hashlib
from typing import NamedTuple

from aiohttp import web
from cachetools import TTLCache

from proxy.model import wire
from proxy.model.discovery import qualified
from proxy.model.messages import one_line
from proxy.model.sidecar import ACCOUNTS, CRD, EMPTY_LISTS, KINDS, Object, role_name
from proxy.sidecar.originals import Originals
from proxy.sidecar.upstream import JSON, Caller, StatusError
from proxy.sidecar.views import Empty, OwnNamespace, Reading, View
from proxy.sidecar.writes import NotOwnError, Write

_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_IDENTITY_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
_MAX_WARNINGS, _MAX_WARNING_LENGTH = 16, 256
_WRITES = {("POST", False), ("PUT", True), ("PATCH", True)}  # A method, and whether its URL has a name.


class Target(NamedTuple):
    """What a request's URL names."""

    api_version: str
    resource: str
    kind: str
    name: str
    watch: bool

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


class ClusterScoped:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._users: TTLCache[bytes, str] = TTLCache(64, 600)  # By a digest of the credentials.

    async def answer(
        self, request: web.BaseRequest, caller: Caller, target: Target
    ) -> web.StreamResponse | None:
        """None if the request is to be forwarded."""
        is_list = request.method == "GET" and (target.watch or not target.name)
        resource = (target.api_version, target.resource)
        kind = next((each for each in KINDS if (f"{each.group}/v1", each.resource) == resource), None)
        view: View | None = None
        try:
            if kind:
                view = Originals(caller, self._namespace, kind, await self._account(caller))
                if not await self._shows(request, view, target):
                    return None
            elif is_list and resource == ("v1", "namespaces") and target.name in ("", self._namespace):
                await (view := OwnNamespace(caller, self._namespace)).read()
            elif is_list:
                view = await self._empty(caller, target)
        except StatusError as error:
            if error.code not in (401, 403, 404):
                raise
            return None
        if isinstance(view, Originals) and not is_list:
            return await self._answer_for(request, view, target)
        if view is None:
            return None
        reading = Reading(request, target.api_version, target.kind, target.name)
        return await (reading.watch if target.watch else reading.list)(view)

    async def _shows(self, request: web.BaseRequest, view: Originals, target: Target) -> bool:
        own = (await view.read()).objects
        if view.kind != CRD:
            return True
        if request.method != "GET":
            return request.method in ("PUT", "PATCH") and target.name in own
        if target.name or own:  # An administrator may have given the right to read the real ones.
            return (not target.name or target.name in own) and not await _may_read(view.caller, target)
        return await self._empty(view.caller, target) is not None

    async def _answer_for(
        self, request: web.BaseRequest, view: Originals, target: Target
    ) -> web.StreamResponse | None:
        reading, name = Reading(request, target.api_version, target.kind, target.name), target.name
        if request.method == "GET":
            if not (found := (await view.read()).objects.get(name)):
                raise view.error(404, "NotFound", name, "not found")
            return web.Response(body=wire.encode(reading.shown(found)), content_type=JSON)
        write = Write(request, await request.read(), view, await self._accounts(view))
        if request.method == "DELETE":
            for each in [name] if name else reading.select(await view.read()):
                await write.delete(each)
            return web.json_response(
                {"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success"}
            )
        if (request.method, bool(name)) not in _WRITES:
            return None
        try:
            stored = reading.shown(await write.make(name))
        except NotOwnError:
            return None
        response = web.Response(
            body=wire.encode(stored), status=201 if write.created else 200, content_type=JSON
        )
        for warning in map(one_line, write.warnings[:_MAX_WARNINGS]):
            print(warning, flush=True)  # Few operators show the warnings that they receive.
            text = warning[:_MAX_WARNING_LENGTH].replace("\\", "\\\\").replace('"', '\\"')
            response.headers.add("Warning", f'299 - "{text}"')
        return response

    async def _empty(self, caller: Caller, target: Target) -> Empty | None:
        if role := await self._role(caller):
            listed = role.get("annotations", {}).get(EMPTY_LISTS, "").split(",")
            if qualified(target.group, target.resource) in listed and not await _may_read(caller, target):
                return Empty(role["resourceVersion"])
        return None

    async def _accounts(self, view: Originals) -> str:
        """The ServiceAccounts of the caller's operator."""
        listed = (await self._role(view.caller)).get("annotations", {}).get(ACCOUNTS)
        return listed or view.account or ""

    async def _role(self, caller: Caller) -> Object:
        """The metadata of the Role that the rewrite made for the caller's sidecar. Empty if there is none."""
        if account := await self._account(caller):
            roles = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{self._namespace}/roles"
            try:
                return dict((await caller.get(f"{roles}/{role_name(account)}"))["metadata"])
            except StatusError as error:
                if error.code not in (403, 404):
                    raise
        return {}

    async def _account(self, caller: Caller) -> str | None:
        """The caller's name, if it is one of the namespace's ServiceAccounts."""
        key = hashlib.sha256(repr(caller.credentials).encode()).digest()
        if (user := self._users.get(key)) is None:
            review = await caller.send("POST", _IDENTITY_REVIEWS, {})
            user = self._users[key] = review["status"]["userInfo"]["username"]
        prefix = f"system:serviceaccount:{self._namespace}:"
        return user.removeprefix(prefix) if user.startswith(prefix) else None


async def _may_read(caller: Caller, target: Target) -> bool:
    verb = "watch" if target.watch else "get" if target.name else "list"
    attributes = {"verb": verb, "group": target.group, "resource": target.resource, "name": target.name}
    review = await caller.send("POST", _ACCESS_REVIEWS, {"spec": {"resourceAttributes": attributes}})
    return bool(review["status"]["allowed"])
