"""`webhook-proxy sidecar`: what becomes of each request.

A cluster-wide list or watch of a namespaced resource goes to the namespace's URL instead. A few requests for
cluster-scoped objects are answered here. Every other one is forwarded as it is. Whatever reaches the API
server carries the caller's token, so RBAC alone decides.
"""

import asyncio
import os
import re
import signal
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from aiohttp import web
from cachetools import TTLCache

from proxy.model.messages import CommandError
from proxy.sidecar.cluster_scoped import ClusterScoped, Target
from proxy.sidecar.directory import Directory
from proxy.sidecar.forwarding import forward
from proxy.sidecar.upstream import MAX_HEAD_BYTES, Caller, StatusError, Upstream, find_cluster, new_session
from proxy.sidecar.views import is_true

# A collection or an object, in no namespace. `/watch` is the old way to ask for a watch.
_CLUSTER_WIDE = re.compile(
    r"(?P<root>/api/v1|/apis/[^/]+/[^/]+)(?P<watch>/watch)?/(?P<resource>[^/]+)(/(?P<name>[^/]+))?/?"
)
# A resource changes its scope only if its CRD is deleted and made again.
_SCOPE_SECONDS = 60
# The API server's own limit. It applies only to a write that the sidecar answers itself.
_MAX_BODY = 3 * 2**20


class _Resource(NamedTuple):
    kind: str
    namespaced: bool


class Sidecar:
    def __init__(self, namespace: str, upstream: Upstream) -> None:
        self._namespace, self._upstream = namespace, upstream
        self._cluster_scoped = ClusterScoped(namespace)
        self._resources: TTLCache[tuple[str, str], _Resource] = TTLCache(4096, _SCOPE_SECONDS)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._answer(request)
        except StatusError as error:
            return error.response()
        except ConnectionError:
            return web.Response()  # The caller has left.

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        url, caller = request.rel_url.raw_path_qs, Caller.of(request, self._upstream)
        path = _CLUSTER_WIDE.fullmatch(request.rel_url.raw_path)
        if not (path and (resource := await self._find(caller, path["root"], path["resource"]))):
            return await forward(request, url, self._upstream)
        if not resource.namespaced:
            watch = bool(path["watch"]) or is_true(request.query.get("watch"))
            api_version, name = path["root"].split("/", 2)[2], unquote(path["name"] or "")
            target = Target(api_version, path["resource"], resource.kind, name, watch)
            if (response := await self._cluster_scoped.answer(request, caller, target)) is not None:
                return response
        elif request.method == "GET" and not path["name"]:
            start = path.start("resource")
            url = f"{url[:start]}namespaces/{self._namespace}/{url[start:]}"
        return await forward(request, url, self._upstream)

    async def _find(self, caller: Caller, root: str, resource: str) -> _Resource | None:
        """What is not served is asked about each time, since its CRD may be on its way."""
        if known := self._resources.get((root, resource)):
            return known
        try:
            served = (await caller.get(root)).get("resources") or ()
        except StatusError as error:
            if error.code not in (401, 403, 404):
                raise
            return None  # The API server refuses the request itself in the same way.
        found = {(root, each["name"]): _Resource(each["kind"], each["namespaced"]) for each in served}
        self._resources.update(found)
        return found.get((root, resource))


async def serve(namespace: str, port: int, path: Path, kubeconfig: Path | None, tokens: Path | None) -> None:
    """Runs until SIGTERM or SIGINT."""
    cluster, directory, stopped = find_cluster(kubeconfig), Directory(path), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with new_session() as session:
        server = web.Server(
            Sidecar(namespace, Upstream(cluster, session)).handle,
            handler_cancellation=True,  # A watch ends when its caller leaves.
            access_log=None,
            auto_decompress=False,
            request_factory=partial(
                web.BaseRequest, loop=asyncio.get_running_loop(), client_max_size=_MAX_BODY
            ),
            max_line_size=MAX_HEAD_BYTES,
            max_field_size=MAX_HEAD_BYTES,
        )
        # The kubelet stops a sidecar after the Pod's other containers, so nobody is left to wait for.
        await (runner := web.ServerRunner(server, shutdown_timeout=0.1)).setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", port, ssl_context=directory.server_context()).start()
            directory.publish(tokens)
        except OSError as error:
            culprit = error.filename or f"127.0.0.1:{port}"
            raise CommandError(f"cannot use {culprit}: {os.strerror(error.errno or 0)}") from None
        else:
            print(f"serving namespace {namespace} of {cluster.url} on https://127.0.0.1:{port}", flush=True)
            await stopped.wait()
        finally:
            await runner.cleanup()
