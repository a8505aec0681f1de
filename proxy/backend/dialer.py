"""Opening a TLS connection to a backend, and handing it out only once its certificate is verified."""

import asyncio
import fcntl
import os
import socket
import ssl
import termios
import time
from array import array
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any, cast

import aiofastnet

from proxy.backend.connection import Connection
from proxy.backend.errors import (
    HandshakeError,
    RefusedError,
    UnreachableError,
    UntrustedError,
    WrongNameError,
)
from proxy.budgets.stopwatch import Charge, measuring
from proxy.certs import tls
from proxy.routing.table import Endpoint
from proxy.trust.verification import ChainError, HostnameError, verify

# OpenSSL parses each certificate that a server sends, at up to 1 ms a KiB. Most handshakes are about 2 KiB.
MAX_HANDSHAKE_BYTES = 32 * 1024
# Only a probe, or a connection that was given up as it opened, says goodbye. No backend may drag that out.
_SHUTDOWN_SECONDS = 1


class Dialer:
    def __init__(self) -> None:
        self._context = tls.unverifying_context()

    async def dial(self, endpoint: Endpoint, deadline: float, charge: Charge) -> Connection:
        """Raises CallError, or TimeoutError at the deadline. `charge` gets the TLS work's processor time."""
        where = f"{endpoint.hostname}:{endpoint.port}"
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                connection = await self._handshake(await _connected_socket(endpoint), endpoint, charge)
            try:
                with measuring(charge):
                    presented = connection.peer_certificates()
                    if sum(map(len, presented)) > MAX_HANDSHAKE_BYTES:  # Some came as OpenSSL was reading.
                        raise _too_large(endpoint)
                    verify(presented, endpoint.ca, endpoint.hostname, datetime.now(UTC))
            except BaseException:
                connection.close()
                raise
        except ChainError as error:
            distrust = WrongNameError if isinstance(error, HostnameError) else UntrustedError
            raise distrust(f"the certificate of {where} is not trusted: {error}") from None
        except TimeoutError:
            raise
        except ssl.SSLError as error:
            raise HandshakeError(f"TLS with {where} failed: {tls.reason(error)}") from None
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else "closed during the TLS handshake"
            kind = RefusedError if isinstance(error, ConnectionRefusedError) else UnreachableError
            raise kind(f"cannot connect to {where}: {reason}") from None
        except UnicodeError:
            raise UnreachableError(f"{where} is not a valid host name") from None
        return connection

    async def _handshake(self, plain: socket.socket, endpoint: Endpoint, charge: Charge) -> Connection:
        """The socket is ours. Had aiofastnet made it, a cancellation just after the handshake would close it
        while the event loop still polls it, and libuv would abort the process."""
        too_large = asyncio.timeout(None)
        loop = _HandshakeLoop(charge, too_large)
        try:
            async with too_large:
                try:
                    _, connection = await aiofastnet.create_connection(
                        cast(asyncio.AbstractEventLoop, loop),
                        Connection,
                        sock=plain,
                        ssl=self._context,
                        server_hostname=endpoint.hostname,
                        ssl_shutdown_timeout=_SHUTDOWN_SECONDS,
                        ssl_outgoing_bio_size=tls.REVIEW_BUFFER_BYTES,
                        ssl_incoming_bio_size=tls.ANSWER_BUFFER_BYTES,
                    )
                except Exception:  # After a cancellation there is a transport, which closes it.
                    plain.close()
                    raise
        except TimeoutError:
            if not too_large.expired():
                raise
            raise _too_large(endpoint) from None
        finally:
            loop.finish()
        return connection


def _too_large(endpoint: Endpoint) -> HandshakeError:
    cause = f"the handshake is larger than {MAX_HANDSHAKE_BYTES // 1024} KiB"
    return HandshakeError(f"TLS with {endpoint.hostname}:{endpoint.port} failed: {cause}")


class _HandshakeLoop:
    """The event loop, as one connection's transport sees it.

    OpenSSL does its part of a handshake whenever the socket is readable, and no protocol or coroutine runs
    then. So until `finish` the transport's reader is wrapped, to bound what it reads and to charge its time.
    """

    def __init__(self, charge: Charge, too_large: asyncio.Timeout) -> None:
        self._loop, self._too_large = asyncio.get_running_loop(), too_large
        self._charge: Charge | None = charge  # None once the handshake is over.
        self._task = asyncio.current_task()
        self._readers: dict[int, Callable[[], object]] = {}
        self._received = 0
        self._handshake_timer: asyncio.TimerHandle | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loop, name)

    def add_reader(self, descriptor: int, reader: Callable[[], object]) -> None:
        if self._charge:
            self._readers[descriptor] = reader
            reader = partial(self._read, descriptor, self._charge)
        self._loop.add_reader(descriptor, reader)

    def remove_reader(self, descriptor: int) -> None:
        self._readers.pop(descriptor, None)
        self._loop.remove_reader(descriptor)

    def call_later(
        self, seconds: float, callback: Callable[..., object], *args: object
    ) -> asyncio.TimerHandle:
        timer = self._loop.call_later(seconds, callback, *args)
        self._handshake_timer = self._handshake_timer or timer
        return timer

    def finish(self) -> None:
        self._charge = None
        if self._handshake_timer:  # After a cancellation, it would keep the transport's buffers for a minute.
            self._handshake_timer.cancel()
        while self._readers:
            self.add_reader(*self._readers.popitem())

    def _read(self, descriptor: int, charge: Charge) -> None:
        waiting = array("i", [0])
        fcntl.ioctl(descriptor, termios.FIONREAD, waiting)
        self._received += waiting[0]
        if self._received > MAX_HANDSHAKE_BYTES:
            self.remove_reader(descriptor)
            self._too_large.reschedule(0)
        elif not (self._task and self._task.cancelling()):  # A call that was given up must cost no more.
            with measuring(charge):
                self._readers[descriptor]()


async def _connected_socket(endpoint: Endpoint) -> socket.socket:
    family = socket.AF_INET6 if ":" in endpoint.address else socket.AF_INET
    plain = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)  # Only then is TCP_NODELAY set.
    try:
        plain.setblocking(False)
        await asyncio.get_running_loop().sock_connect(plain, (endpoint.address, endpoint.port))
    except BaseException:
        plain.close()
        raise
    return plain
