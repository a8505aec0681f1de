"""`webhook-proxy sidecar`: what becomes of each request.

A cluster-wide list or watch of a namespaced resource goes to the namespace's URL instead. Every other request
is forwarded as it is. Each request carries its caller's token, so RBAC alone decides.
"""

import asyncio
import os
import re
import signal
from pathlib import Path

from aiohttp import web
from cachetools import TTLCache

from proxy.model.messages import CommandError
from proxy.sidecar.directory import Directory
from proxy.sidecar.forwarding import forward
from proxy.sidecar.upstream import MAX_HEAD_BYTES, Caller, StatusError, Upstream, find_cluster, new_session

# A collection or an object, in no namespace. `/watch` is the old way to ask for a watch.
_CLUSTER_WIDE = re.compile(
    r"(?P<root>/api/v1|/apis/(?P<group>[^/]+)/[^/]+)(?P<watch>/watch)?/(?P<resource>[^/]+)(/(?P<name>[^/]+))?/?"
)
# A resource changes its scope only if its CRD is deleted and made again.
_SCOPE_SECONDS = 60


class Sidecar:
    def __init__(self, namespace: str, upstream: Upstream) -> None:
        self._namespace, self._upstream = namespace, upstream
        self._scopes: TTLCache[tuple[str, str], bool] = TTLCache(4096, _SCOPE_SECONDS)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._answer(request)
        except StatusError as error:
            return error.response()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        target = request.rel_url.raw_path_qs
        if path := _CLUSTER_WIDE.fullmatch(request.rel_url.raw_path):
            caller = Caller.of(request, self._upstream)
            is_list = request.method == "GET" and not path["name"]
            if is_list and await self._is_namespaced(caller, path["root"], path["resource"]):
                start = path.start("resource")
                target = f"{target[:start]}namespaces/{self._namespace}/{target[start:]}"
        return await forward(request, target, self._upstream)

    async def _is_namespaced(self, caller: Caller, root: str, resource: str) -> bool:
        """What is not served is asked about each time, since its CRD may be on its way."""
        if (known := self._scopes.get((root, resource))) is not None:
            return known
        try:
            served = (await caller.get(root)).get("resources") or ()
        except StatusError as error:
            if error.code not in (401, 403, 404):
                raise
            return False  # The API server refuses the request itself in the same way.
        scopes = {(root, each["name"]): bool(each.get("namespaced")) for each in served}
        self._scopes.update(scopes)
        return scopes.get((root, resource), False)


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
