"""Listening for reviews: TLS whose certificate can change, and a shutdown that loses no request."""

import asyncio
import socket
import ssl

from aiohttp import web

from proxy.server.http_log import http_log
from proxy.server.reviews import MAX_BODY_BYTES, MAX_SECONDS, Reviews

# A connection that was accepted just before the port closed still has to send its request.
_LAST_REQUESTS_SECONDS = 0.5


def bind(host: str, port: int, reuse_port: bool) -> socket.socket:
    """Claim the port without listening yet: a replica takes no connection before it is ready."""
    family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    claimed = socket.socket(family, kind, protocol)
    try:
        claimed.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        claimed.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, reuse_port)
        claimed.bind(address)
    except OSError:
        claimed.close()
        raise
    return claimed


class Listener:
    def __init__(self, claimed: socket.socket, reviews: Reviews) -> None:
        self._socket, self._reviews = claimed, reviews
        server = web.Server(
            reviews.handle,
            handler_cancellation=True,  # When the API server gives up, so do its backend calls.
            access_log=None,
            logger=http_log,
            auto_decompress=False,
            read_bufsize=MAX_BODY_BYTES,
        )
        self._runner = web.ServerRunner(server, shutdown_timeout=MAX_SECONDS)
        self._site: web.SockSite | None = None

    async def serve_with(self, context: ssl.SSLContext) -> None:
        """Start listening, or switch new connections to another certificate. Open ones are untouched."""
        if self._site is None:
            await self._runner.setup()
        previous = self._site
        self._site = web.SockSite(self._runner, self._socket.dup(), ssl_context=context, backlog=1024)
        await self._site.start()
        if previous:
            await previous.stop()

    async def drain(self, delay: float) -> None:
        """Keep serving while the Service forgets this replica, then finish what is in flight."""
        if self._site is None:
            return
        self._reviews.draining = True
        await asyncio.sleep(delay)
        self._socket.close()
        await self._site.stop()
        await asyncio.sleep(_LAST_REQUESTS_SECONDS)
        await self._runner.cleanup()
