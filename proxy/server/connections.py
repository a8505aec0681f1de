"""The open connections of a port: how long they stay open, and that each request's caller is still welcome.

A Service picks a replica once for each connection, and the API server keeps a busy one for ever. A new
replica would then get next to no reviews. So an old connection's next answer says `Connection: close`. The
proxy never closes an idle one for its age: a review might be on its way, and would fail.
"""

import asyncio
import logging
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple

from aiohttp import web
from aiohttp.http import HttpProcessingError

if TYPE_CHECKING:  # It needs the Kubernetes client, which a proxy on route files never imports.
    from proxy.server.callers import Callers

log = logging.getLogger(__name__)

# aiohttp stops reading at twice this. It holds no more of a body that is yet to be counted against a budget.
_READ_AHEAD_BYTES = 1024 * 1024
# A refused caller has this long to send a request and read why. Its connection holds buffers meanwhile.
_REFUSED_SECONDS = 5


def _unless_malformed(record: logging.LogRecord) -> bool:
    """Left alone, aiohttp logs broken HTTP with a traceback and the bytes that it read."""
    if record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError):
        log.warning("request refused", extra={"cause": "the request is not valid HTTP/1.1"})
        return False
    return True


http_log = logging.getLogger("aiohttp.server")
http_log.addFilter(_unless_malformed)


def plain_address(peer: str) -> str:
    """As Kubernetes writes it. A port that takes both families sees an IPv4 peer as ::ffff:10.0.0.1."""
    return peer.removeprefix("::ffff:") if "." in peer else peer.partition("%")[0]


class _Connection(NamedTuple):
    address: str
    old_at: float


class Connections(web.Server):
    def __init__(
        self,
        handle: Callable[["Connections", web.BaseRequest], Awaitable[web.StreamResponse]],
        max_age: float,
        callers: "Callers | None" = None,
    ) -> None:
        """A `max_age` of 0 means no limit. Without `callers`, anybody is served."""
        super().__init__(
            self._screen,
            handler_cancellation=True,  # When the API server gives up, so do its backend calls.
            access_log=None,
            logger=http_log,
            auto_decompress=False,
            read_bufsize=_READ_AHEAD_BYTES,
        )
        self.draining = False
        self._handle, self._callers, self._max_age = handle, callers, max_age or math.inf
        self._open: dict[web.RequestHandler, _Connection] = {}

    def may_stay_open(self, request: web.BaseRequest) -> bool:
        """After this request's answer."""
        connection = self._open.get(request.protocol)
        return not self.draining and connection is not None and time.monotonic() < connection.old_at

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        address = plain_address(peer[0]) if (peer := transport.get_extra_info("peername")) else ""
        # Those that a burst opened together should not all be opened again together.
        self._open[handler] = _Connection(address, time.monotonic() + self._max_age * random.uniform(0.5, 1))
        if self._callers and not self._callers.serves(address):
            asyncio.get_running_loop().call_later(_REFUSED_SECONDS, self._drop_if_refused, handler)

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._open.pop(handler, None)

    def _screen(self, request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        connection = self._open.get(request.protocol)
        if self._callers is None or (connection and self._callers.serves(connection.address)):
            return self._handle(self, request)
        return self._handle_unless_refused(self._callers, request)

    async def _handle_unless_refused(
        self, callers: "Callers", request: web.BaseRequest
    ) -> web.StreamResponse:
        refusal = await callers.refusal(plain_address(request.remote or ""), request.rel_url.raw_path)
        return await self._handle(self, request) if refusal is None else refusal

    def _drop_if_refused(self, handler: web.RequestHandler) -> None:
        connection = self._open.get(handler)
        if connection and self._callers and handler.transport and self._callers.refuses(connection.address):
            handler.transport.abort()
