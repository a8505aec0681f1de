"""Listening on an HTTPS port: TLS whose certificate can change, and a shutdown that loses no request."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable

import aiofastnet

from proxy.budgets.share import Share
from proxy.certs import tls
from proxy.server.connections import Connections, plain_address
from proxy.server.intake import MAX_SECONDS
from proxy.server.monitoring import MonitoringServer

log = logging.getLogger(__name__)

HANDSHAKE_SECONDS = 10  # As long as the API server's client waits for one.
_BACKLOG = 1024
# A handshake takes about a millisecond. Reviews are served between each few of a burst.
_ACCEPTS_AT_ONCE = 4
# A connection that was accepted just before the port closed still has to send its request.
_LAST_REQUESTS_SECONDS = 0.5


def bind(host: str, port: int, reuse_port: bool) -> socket.socket:
    """Claim the port without listening yet: a replica takes no connection before it is ready.

    The host "::" stands for every address of both families, or of IPv4 where the kernel has no IPv6.
    """
    if host == "::" and not socket.has_dualstack_ipv6():
        host = "0.0.0.0"
    family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    claimed = socket.socket(family, kind, protocol)
    try:
        claimed.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        claimed.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, reuse_port)
        if family == socket.AF_INET6:
            claimed.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        claimed.bind(address)
    except OSError:
        claimed.close()
        raise
    return claimed


class Listener:
    """Accepts connections itself. An asyncio server is bound to one certificate, and replacing the server
    would abort the handshakes that are under way."""

    def __init__(
        self,
        claimed: socket.socket,
        connections: Connections | MonitoringServer,
        pace: Share | None = None,
        may_connect: Callable[[str], Awaitable[bool]] | None = None,
    ) -> None:
        """`pace` is charged 1 for each new connection. While it is in debt, they wait in the backlog.

        `may_connect` is asked about each peer's address before the handshake.
        """
        self._pace, self._may_connect = pace, may_connect
        self._socket, self._connections = claimed, connections
        self._loop = asyncio.get_running_loop()
        self._context: ssl.SSLContext | None = None
        self._handshakes: set[asyncio.Task[None]] = set()

    async def serve_with(self, context: ssl.SSLContext) -> None:
        """Start listening, or switch new connections to another certificate. Open ones are untouched."""
        if self._context is None:
            self._socket.setblocking(False)
            self._socket.listen(_BACKLOG)
            self._watch_port()
        self._context = context

    async def drain(self, delay: float) -> None:
        """Keep serving while the Service forgets this replica, then finish what is in flight."""
        if self._context is None:
            return
        self._connections.draining = True
        await asyncio.sleep(delay)
        self._loop.remove_reader(self._socket.fileno())
        self._accept(_BACKLOG)  # Closing would reset those that are queued.
        self._socket.close()
        await asyncio.gather(*self._handshakes)
        await asyncio.sleep(_LAST_REQUESTS_SECONDS)
        self._connections.pre_shutdown()
        await self._connections.shutdown(MAX_SECONDS)

    def _watch_port(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.add_reader(self._socket.fileno(), self._accept, _ACCEPTS_AT_ONCE)

    def _accept(self, count: int) -> None:
        for _ in range(count):
            try:
                accepted, (peer, *_port) = self._socket.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:  # Out of descriptors. The port stays readable, so pause.
                log.error("cannot accept connections", extra={"cause": error.strerror})
                self._pause(1)
                return
            task = self._loop.create_task(self._shake_hands(accepted, plain_address(peer)))
            self._handshakes.add(task)
            task.add_done_callback(self._handshakes.discard)
            if self._pace:
                self._pace.charge(1)
                if delay := self._pace.delay():
                    self._pause(delay)
                    return

    def _pause(self, seconds: float) -> None:
        self._loop.remove_reader(self._socket.fileno())
        self._loop.call_later(seconds, self._watch_port)

    async def _shake_hands(self, accepted: socket.socket, peer: str) -> None:
        if self._may_connect and not await self._may_connect(peer):
            accepted.close()
            return
        try:
            await aiofastnet.connect_accepted_socket(
                self._loop,
                self._connections,
                accepted,
                ssl=self._context,
                ssl_handshake_timeout=HANDSHAKE_SECONDS,
                ssl_incoming_bio_size=tls.REVIEW_BUFFER_BYTES,
                ssl_outgoing_bio_size=tls.ANSWER_BUFFER_BYTES,
            )
        except ssl.SSLError as error:
            log.warning("TLS handshake failed", extra={"peer": peer, "cause": tls.reason(error)})
        except OSError:
            pass  # The caller left or fell silent, as a TCP probe does.
