"""The plain HTTP endpoints: metrics, liveness and readiness."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from aiohttp import web

from proxy.server.connections import http_log
from proxy.telemetry.metrics import Metrics

_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"


@asynccontextmanager
async def serve_health(
    claimed: socket.socket, metrics: Metrics, unready: Callable[[], str | None]
) -> AsyncIterator[None]:
    """`unready` says why the replica is not ready, or None if it is."""

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=_taking_turns(metrics.exposition()), headers={"Content-Type": _EXPOSITION})

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        reason = unready()
        return web.Response(status=503 if reason else 200, text=f"{reason or 'ok'}\n")

    application = web.Application()
    application.add_routes(
        [web.get("/metrics", scrape), web.get("/healthz", healthz), web.get("/readyz", readyz)]
    )
    runner = web.AppRunner(application, access_log=None, logger=http_log, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, claimed).start()
        yield
    finally:
        await runner.cleanup()


async def _taking_turns(pieces: Iterable[bytes]) -> AsyncIterator[bytes]:
    """Thousands of routes make megabytes. Reviews are served between the pieces."""
    for piece in pieces:
        yield piece
        await asyncio.sleep(0)
