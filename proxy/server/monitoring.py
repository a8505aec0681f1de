"""The two ports for monitoring.

The open port is plain HTTP for anybody: the probes, and the series that name no tenant. The secure port is
HTTPS, and gives the holder of a bearer token the series that it has a right to.

Any Pod can reach both, and they share the event loop with reviews. So a scrape is made and sent in small
pieces, and each piece waits until the scraper's share of the loop is out of debt. A tenant's scrape draws on
its namespace's budget, and the administrator's on a share that no tenant can touch.
"""

import asyncio
import re
import zlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from aiohttp import web
from cachetools import LRUCache

from proxy.budgets import stopwatch
from proxy.budgets.budget import Budgets
from proxy.budgets.share import Share
from proxy.model import names
from proxy.server.connections import http_log
from proxy.telemetry.metrics import Metrics

# Raises the HTTP error to answer with, unless the token may read this namespace's series, or all for None.
# The last argument is the caller's address.
Authorize = Callable[[str, str | None, str], Awaitable[None]]

# A connection can hold half a megabyte of buffers and compression state.
MAX_CONNECTIONS = 256
# New connections to the secure port. A handshake takes about a millisecond.
HANDSHAKES_PER_SECOND, HANDSHAKES_AT_ONCE = 100, 200
# How long a request waits for its share before it is refused. Prometheus gives a scrape 10 s by default.
_WAIT_SECONDS = 2
_PIECE_BYTES = 32 * 1024  # This much takes under a millisecond to make and compress.
_ADDRESSES = 10_000

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BEARER = re.compile(r"(?i:bearer) +([!-~]+)")
_GZIP = re.compile(r"(^|,)\s*gzip\s*(,|$|;\s*q=(1|0\.0*[1-9]))", re.IGNORECASE)


class Monitoring:
    """With `authorize` None there is no cluster to ask, and the open port has every series."""

    def __init__(
        self,
        metrics: Metrics,
        budgets: Budgets,
        authorize: Authorize | None,
        unready: Callable[[], str | None],
    ) -> None:
        self._metrics, self._budgets, self._authorize = metrics, budgets, authorize
        self._unready = unready  # Says why the replica is not ready, or None if it is.
        # In seconds on the event loop. The whole view of 10,000 routes takes up to 0.2 s.
        self._administrators = Share(rate=0.25, burst=2)
        self._anonymous = AnonymousShares(rate=0.1, burst=1, fraction=0.25)

    async def open_port(self, request: web.BaseRequest) -> web.StreamResponse:
        _require_get(request, "/healthz", "/readyz", "/metrics")
        if request.path != "/metrics":
            reason = self._unready() if request.path == "/readyz" else None
            return web.Response(status=503 if reason else 200, text=f"{reason or 'ok'}\n")
        if self._authorize is None:
            return await _send(request, self._metrics.whole_view(), [self._administrators])
        return await _send(request, self._metrics.public_view(), self._anonymous.of(request.remote or ""))

    async def secure_port(self, request: web.BaseRequest) -> web.StreamResponse:
        assert self._authorize
        _require_get(request, "/metrics")
        if not (bearer := _BEARER.fullmatch(request.headers.get("Authorization", ""))):
            raise unauthorized("send a Kubernetes bearer token in the Authorization header")
        namespace = _namespace(request)
        await self._authorize(bearer[1], namespace, request.remote or "")
        if namespace is None:
            return await _send(request, self._metrics.whole_view(), [self._administrators])
        view = self._metrics.namespace_view(namespace)
        return await _send(request, view, [self._budgets.of(namespace).scrapes])


class AnonymousShares:
    """One share for all callers that have not proved who they are, of which an address may use a fraction."""

    def __init__(self, rate: float, burst: float, fraction: float) -> None:
        self._all, self._part = Share(rate, burst), (rate * fraction, burst * fraction)
        self._addresses: LRUCache[str, Share] = LRUCache(_ADDRESSES)

    def of(self, address: str) -> list[Share]:
        return [self._addresses.setdefault(address, Share(*self._part)), self._all]


async def wait_briefly(shares: Iterable[Share]) -> None:
    """Wait until each share is out of debt, or refuse the request."""
    try:
        async with asyncio.timeout(_WAIT_SECONDS):
            for share in shares:
                await share.wait()
    except TimeoutError:
        raise web.HTTPTooManyRequests(
            headers={"Retry-After": str(_WAIT_SECONDS)}, text="too many scrapes; scrape less often\n"
        ) from None


def unauthorized(message: str) -> web.HTTPException:
    return web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"}, text=f"{message}\n")


class MonitoringServer(web.Server):
    """One port's connections. Past the limit, the address that holds the most loses its oldest."""

    draining = False  # The listener sets it. A scraper needs no notice, since it simply connects again.

    def __init__(self, handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        super().__init__(
            handle,
            handler_cancellation=True,
            access_log=None,
            logger=http_log,
            auto_decompress=False,
            read_bufsize=1024,  # No request here has a body.
        )
        self._open: dict[web.RequestHandler, tuple[str, asyncio.Transport]] = {}

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._open[handler] = (transport.get_extra_info("peername") or [""])[0], transport
        if len(self._open) > MAX_CONNECTIONS:
            ((greediest, _),) = Counter(address for address, _ in self._open.values()).most_common(1)
            oldest = next(each for each, (address, _) in self._open.items() if address == greediest)
            self._open.pop(oldest)[1].abort()

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._open.pop(handler, None)

    async def shutdown(self, timeout: float | None = None) -> None:
        """A scrape is not worth delaying a rollout for."""
        for _, transport in list(self._open.values()):
            transport.abort()
        await super().shutdown(1)


def _require_get(request: web.BaseRequest, *paths: str) -> None:
    if request.path not in paths:
        raise web.HTTPNotFound
    if request.method not in ("GET", "HEAD"):
        raise web.HTTPMethodNotAllowed(request.method, ["GET", "HEAD"])


def _namespace(request: web.BaseRequest) -> str | None:
    match request.query.getall("namespace", []):
        case []:
            return None
        case [name] if len(name) <= 63 and re.fullmatch(names.DNS_LABEL, name):
            return name
    raise web.HTTPBadRequest(text="the parameter namespace must be the name of one namespace\n")


async def _send(request: web.BaseRequest, view: Iterator[str], shares: Sequence[Share]) -> web.StreamResponse:
    await wait_briefly(shares)
    response = web.StreamResponse(headers={"Content-Type": _CONTENT_TYPE, "Vary": "Accept-Encoding"})
    pieces = _pieces(view) if request.method == "GET" else iter(())
    if _GZIP.search(request.headers.get("Accept-Encoding", "")):
        response.headers["Content-Encoding"] = "gzip"
        pieces = _compressed(pieces) if request.method == "GET" else pieces

    def charge(seconds: float) -> None:
        for share in shares:
            share.charge(seconds)

    async def write() -> None:
        await response.prepare(request)
        for count, piece in enumerate(pieces):
            for share in shares if count else ():
                await share.wait()
            await response.write(piece)
        await response.write_eof()

    with suppress(ConnectionError):  # The scraper gave up.
        await stopwatch.measure(write(), charge)
    return response


def _pieces(view: Iterator[str]) -> Iterator[bytes]:
    piece = bytearray()
    for part in view:
        piece += part.encode()
        if len(piece) >= _PIECE_BYTES:
            yield bytes(piece)
            piece.clear()
    yield bytes(piece)


def _compressed(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """aiohttp would compress in a thread, where the time cannot be charged. The fastest level is enough."""
    gzip = zlib.compressobj(level=1, wbits=zlib.MAX_WBITS | 16)
    yield from map(gzip.compress, pieces)
    yield gzip.flush()
