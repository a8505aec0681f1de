"""The API server, and the requests that the sidecar makes to it for a caller.

The sidecar does not log in. Of a kubeconfig it reads the server and its CA and never the user, so it has no
credential that it could lend by mistake.
"""

import base64
import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
from aiohttp import web
from yarl import URL

from proxy import __version__
from proxy.kube import kubeconfig
from proxy.model import wire
from proxy.model.messages import CommandError
from proxy.model.sidecar import Object

JSON = "application/json"
POD_CA = Path("/var/run/secrets/kubernetes.io/serviceaccount/ca.crt")
CONNECT_SECONDS = 10
# The API server's own limit for a request's head.
MAX_HEAD_BYTES = 2**20
# A watch may be silent for minutes, so only TCP can tell that the API server is gone. This takes 45 s.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class StatusError(Exception):
    """A failure, which the caller receives as a Kubernetes Status."""

    def __init__(self, code: int, message: str, reason: str = "", details: Object | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status: Object = {
            "apiVersion": "v1",
            "kind": "Status",
            "metadata": {},
            "status": "Failure",
            "message": message,
            "reason": reason or HTTPStatus(code).phrase.replace(" ", ""),
            "code": code,
            **({"details": details} if details else {}),
        }

    def response(self) -> web.Response:
        response = web.json_response(self.status, status=self.code)
        if seconds := self.status.get("details", {}).get("retryAfterSeconds"):
            response.headers["Retry-After"] = str(seconds)
        return response


class Cluster(NamedTuple):
    url: URL
    tls: ssl.SSLContext
    server_name: str | None  # The name in its certificate, if that is not the URL's.


def find_cluster(file: Path | None) -> Cluster:
    """The one in this file; or else in KUBECONFIG or ~/.kube/config; or else the Pod's."""
    files = str(file or os.environ.get("KUBECONFIG") or "~/.kube/config")
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    source = f"kubeconfig {files}"
    try:
        if host and not file and not kubeconfig.existing(files):
            source = f"the Pod's {POD_CA}"
            url = URL.build(scheme="https", host=host, port=int(os.getenv("KUBERNETES_SERVICE_PORT", "443")))
            return _cluster({"server": url, "certificate-authority": POD_CA})
        return _cluster(kubeconfig.read(files, None).cluster)
    except (kubeconfig.KubeconfigError, OSError, ValueError) as error:
        raise CommandError(f"cannot use {source}: {error}") from None


def _cluster(fields: Object) -> Cluster:
    if (url := URL(fields["server"])).scheme != "https":
        raise ValueError("its server must start with https://, because callers' tokens are sent there")
    data = base64.b64decode(fields.get("certificate-authority-data", "")).decode() or None
    tls = ssl.create_default_context(
        cafile=None if data else fields.get("certificate-authority"), cadata=data
    )
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Go clients do not apply it, and many clusters fail it.
    if fields.get("insecure-skip-tls-verify"):
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return Cluster(url, tls, fields.get("tls-server-name"))


def new_session() -> aiohttp.ClientSession:
    """A session that adds nothing to a request, and changes nothing in an answer."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, socket_factory=_new_socket),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        auto_decompress=False,
        max_field_size=MAX_HEAD_BYTES,
        max_headers=1024,  # Each warning is one.
    )


def _new_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    new = socket.socket(*address[:3])
    new.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        if hasattr(socket, option):
            new.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return new


def unreachable(error: Exception) -> StatusError:
    return StatusError(503, f"the sidecar cannot talk to the API server: {str(error) or 'it timed out'}")


class Upstream(NamedTuple):
    cluster: Cluster
    session: aiohttp.ClientSession

    @asynccontextmanager
    async def open(self, method: str, target: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        """`target` is a path and a query, already encoded."""
        url = URL(str(self.cluster.url).rstrip("/") + target, encoded=True)
        options |= {"ssl": self.cluster.tls, "server_hostname": self.cluster.server_name}
        try:
            async with self.session.request(method, url, allow_redirects=False, **options) as response:
                yield response
        except aiohttp.ClientError as error:
            raise unreachable(error) from None


@dataclass(frozen=True)
class Caller:
    """The API with the rights of whoever sent one request. It does not outlive that request."""

    upstream: Upstream
    credentials: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, request: web.BaseRequest, upstream: Upstream) -> "Caller":
        prefixes = ("authorization", "impersonate-")
        headers = request.headers.items()
        return cls(
            upstream, tuple((key, value) for key, value in headers if key.lower().startswith(prefixes))
        )

    async def get(self, path: str, **query: str) -> Object:
        return await self.send("GET", path, None, **query)

    async def send(self, method: str, path: str, body: Object | None, **query: str) -> Object:
        async with self.open(method, path, body, query) as response:
            return wire.read(Object, await response.read())

    @asynccontextmanager
    async def open(
        self, method: str, path: str, body: Object | None, query: dict[str, str], accept: str = JSON
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Raises StatusError if the API server refuses."""
        own = {"Accept": accept, "Content-Type": JSON, "User-Agent": f"webhook-proxy-sidecar/{__version__}"}
        async with self.upstream.open(
            method,
            str(URL(path).with_query({key: value for key, value in query.items() if value})),
            headers=[*own.items(), *self.credentials],
            data=None if body is None else wire.encode(body),
        ) as response:
            if response.status >= 300:
                status: Object = {}
                with suppress(wire.MalformedError):
                    status = wire.read(Object, await response.read())
                message = status.get("message") or f"the API server answered {response.status}"
                raise StatusError(response.status, message, status.get("reason", ""), status.get("details"))
            yield response
