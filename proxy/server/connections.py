"""How long the API server's connections stay open.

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
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError

log = logging.getLogger(__name__)

# aiohttp stops reading at twice this. It holds no more of a body that is yet to be counted against a budget.
_READ_AHEAD_BYTES = 1024 * 1024


def _unless_malformed(record: logging.LogRecord) -> bool:
    """Left alone, aiohttp logs broken HTTP with a traceback and the bytes that it read."""
    if record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError):
        log.warning("request refused", extra={"cause": "the request is not valid HTTP/1.1"})
        return False
    return True


http_log = logging.getLogger("aiohttp.server")
http_log.addFilter(_unless_malformed)


class Connections(web.Server):
    def __init__(
        self,
        handle: Callable[["Connections", web.BaseRequest], Awaitable[web.StreamResponse]],
        max_age: float,
    ) -> None:
        """A `max_age` of 0 means no limit."""
        super().__init__(
            partial(handle, self),
            handler_cancellation=True,  # When the API server gives up, so do its backend calls.
            access_log=None,
            logger=http_log,
            auto_decompress=False,
            read_bufsize=_READ_AHEAD_BYTES,
        )
        self.draining = False
        self._max_age = max_age or math.inf
        self._old_at: dict[web.RequestHandler, float] = {}

    def may_stay_open(self, request: web.BaseRequest) -> bool:
        """After this request's answer."""
        return not self.draining and time.monotonic() < self._old_at.get(request.protocol, 0)

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        # Those that a burst opened together should not all be opened again together.
        self._old_at[handler] = time.monotonic() + self._max_age * random.uniform(0.5, 1)

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._old_at.pop(handler, None)
