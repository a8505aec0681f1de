"""Kept-alive, verified TLS connections. Each route has its own, so trust is never shared."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from proxy.backend.connection import Connection, UnansweredError
from proxy.backend.dialer import Dialer
from proxy.backend.errors import StatusError, UntrustedError
from proxy.backend.meter import Meter
from proxy.backend.retries import Retries
from proxy.routing.table import Endpoint

# An idle TLS connection holds 60 to 120 KB. Losing one costs its route only a handshake.
MAX_IDLE = 512
# Both as the API server's own client. Each idle connection that has gone silent can cost a call.
IDLE_SECONDS = 90
MAX_IDLE_PER_ROUTE = 25
# Under steady load, answers come in batches. What is over that number lasts until the next batch.
SURPLUS_SECONDS = 0.1


class Connections:
    """What all pools share: the dialer, and one bound on idle connections."""

    def __init__(self) -> None:
        self.dialer = Dialer()
        self.idle: dict[Connection, tuple[Pool, float]] = {}  # Longest idle first.

    async def expire_idle(self) -> None:
        while True:
            await asyncio.sleep(IDLE_SECONDS / 10)
            cutoff = time.monotonic() - IDLE_SECONDS
            for connection in [each for each, (_, since) in self.idle.items() if since < cutoff]:
                self.discard(connection)

    def discard(self, connection: Connection) -> None:
        pool, _ = self.idle.pop(connection)
        pool.idle.remove(connection)
        connection.close()


class Pool:
    def __init__(
        self,
        endpoint: Endpoint,
        connections: Connections,
        renewed: Callable[[float], Awaitable[Endpoint | None]] | None = None,
    ) -> None:
        """`renewed` looks the endpoint up again, within so many seconds, after a certificate error."""
        self.endpoint, self._renewed = endpoint, renewed
        self.idle: list[Connection] = []  # Longest idle first.
        self._connections = connections
        self._closed = False

    async def post(self, head: bytes, body: bytes, deadline: float, meter: Meter) -> bytes:
        """The body of a successful answer. Raises CallError, or TimeoutError at the deadline."""
        retries, connection = None, self._take()
        while True:
            reused = connection is not None
            if connection is None:
                connection = await self._dial(deadline, meter)
            try:
                return await self._post_on(connection, head, body, deadline, meter)
            except UnansweredError:
                if not reused:  # Otherwise the backend closed it as idle, just as we took it.
                    raise
            except StatusError as error:
                retries = retries or Retries(head, self.endpoint, deadline, meter)
                await retries.wait_after(error)
                head = retries.head
            connection = None

    async def _dial(self, deadline: float, meter: Meter) -> Connection:
        dial = self._connections.dialer.dial
        async with asyncio.timeout(deadline - time.monotonic()):
            await meter.turn_to_connect()
        try:
            connection = await dial(self.endpoint, deadline, meter.charge)
        except UntrustedError:
            endpoint = await self._renewed(deadline - time.monotonic()) if self._renewed else None
            if endpoint is None or endpoint == self.endpoint:
                raise
            # That change has closed this pool, so the connection serves this call alone.
            connection = await dial(endpoint, deadline, meter.charge)
        return connection

    async def _post_on(
        self, connection: Connection, head: bytes, body: bytes, deadline: float, meter: Meter
    ) -> bytes:
        started = time.monotonic()
        try:
            answer = await connection.post(head, body, deadline, meter.receive)
        except TimeoutError:
            # What silences one connection, such as a lost node, silences those that were open beside it.
            self._discard_idle(before=started)
            raise
        finally:
            meter.charge(connection.cpu_seconds)
        self._keep(connection)
        return answer

    def close(self) -> None:
        """Calls in flight finish, and their connections close then."""
        self._closed = True
        for connection in self.idle[:]:
            self._connections.discard(connection)

    def _take(self) -> Connection | None:
        if len(self.idle) > MAX_IDLE_PER_ROUTE:
            self._discard_idle(before=time.monotonic() - SURPLUS_SECONDS, spare=MAX_IDLE_PER_ROUTE)
        while self.idle:
            connection = self.idle.pop()
            del self._connections.idle[connection]
            if connection.reusable:
                return connection
        return None

    def _discard_idle(self, before: float, spare: int = 0) -> None:
        while len(self.idle) > spare and self._connections.idle[self.idle[0]][1] < before:
            self._connections.discard(self.idle[0])

    def _keep(self, connection: Connection) -> None:
        if self._closed or not connection.reusable:
            connection.close()
            return
        everyones = self._connections.idle
        self.idle.append(connection)
        everyones[connection] = (self, time.monotonic())
        if len(everyones) > MAX_IDLE:
            self._connections.discard(next(iter(everyones)))
