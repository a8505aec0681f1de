"""Passing a request on, and its answer back. Bodies are copied as they arrive, and never decoded."""

import asyncio
from contextlib import suppress

from aiohttp import web
from multidict import CIMultiDictProxy

from proxy.sidecar.upstream import CONNECT_SECONDS, Cluster, StatusError, Upstream, unreachable

# These describe one connection, and not the message that it carries.
_HOP_BY_HOP = {"connection", "expect", "host", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
_CHUNK_BYTES = 64 * 1024


async def forward(request: web.BaseRequest, target: str, upstream: Upstream) -> web.StreamResponse:
    """`target` is the path and query to ask the API server for."""
    if "upgrade" in request.headers.get("Connection", "").lower() and not request.body_exists:
        return await _tunnel(request, target, upstream.cluster)
    body: object = request.content if request.body_exists else None
    if request.body_exists and not request.can_read_body:
        body = await request.read()  # The sidecar has looked at it already.
    response = web.StreamResponse()
    try:
        async with upstream.open(
            request.method, target, headers=_end_to_end(request.headers), data=body
        ) as answer:
            response.set_status(answer.status)
            response.headers.extend(_end_to_end(answer.headers))
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
    except StatusError:
        if not response.prepared:
            raise
        if request.transport:  # An answer that was cut short must not look complete.
            request.transport.abort()
    return response


def _end_to_end(headers: CIMultiDictProxy[str]) -> list[tuple[str, str]]:
    return [(key, value) for key, value in headers.items() if key.lower() not in _HOP_BY_HOP]


async def _tunnel(request: web.BaseRequest, target: str, cluster: Cluster) -> web.StreamResponse:
    """For exec, attach and port-forward, over WebSocket or SPDY. aiohttp would not carry the latter."""
    url = cluster.url
    lines = [
        f"{request.method} {url.raw_path.rstrip('/')}{target} HTTP/1.1".encode(errors="surrogateescape"),
        f"Host: {url.host_port_subcomponent}".encode(),
        *(b"%b: %b" % header for header in request.raw_headers if header[0].lower() != b"host"),
    ]
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            from_server, to_server = await asyncio.open_connection(
                url.host, url.port, ssl=cluster.tls, server_hostname=cluster.server_name
            )
    except OSError as error:
        raise unreachable(error) from None
    copies: list[asyncio.Task[None]] = []
    try:
        from_caller, to_caller = _take_over(request)
        to_server.write(b"\r\n".join([*lines, b"", b""]))
        with suppress(OSError):
            to_caller.write(status := await from_server.readline())
            if status.split()[1:2] != [b"101"]:  # No later request on this connection would be looked at.
                to_caller.write(b"Connection: close\r\n")
        copies += map(asyncio.create_task, (_copy(from_server, to_caller), _copy(from_caller, to_server)))
        await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
        to_caller.close()
    finally:
        to_server.close()
        for copy in copies:
            copy.cancel()
    return web.Response()  # It is never sent, since the connection is closing.


def _take_over(request: web.BaseRequest) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """The caller's connection as plain streams. aiohttp still learns when it ends."""
    if (transport := request.transport) is None:
        raise ConnectionResetError

    class Protocol(asyncio.StreamReaderProtocol):
        def connection_lost(self, error: Exception | None) -> None:
            super().connection_lost(error)
            request.protocol.connection_lost(error)

    protocol = Protocol(reader := asyncio.StreamReader())
    transport.set_protocol(protocol)
    protocol.connection_made(transport)
    return reader, asyncio.StreamWriter(transport, protocol, reader, asyncio.get_running_loop())


async def _copy(source: asyncio.StreamReader, destination: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while chunk := await source.read(_CHUNK_BYTES):
            destination.write(chunk)
            await destination.drain()
