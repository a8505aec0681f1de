"""Kept-alive, verified TLS connections. Each route has its own, so trust is never shared."""

import asyncio
import time
from typing import Protocol

from proxy.backend.connection import Connection, UnansweredError
from proxy.backend.errors import ConnectTimeoutError, StatusError
from proxy.backend.retries import Retries
from proxy.budgets.budget import Claim
from proxy.budgets.stopwatch import Charge
from proxy.routing.table import Endpoint

# An idle TLS connection holds 60 to 120 KB. Losing one costs its route only a handshake.
MAX_IDLE = 512
# The API server's client has the same two. Each idle connection that has gone silent can cost a call.
IDLE_SECONDS = 90
MAX_IDLE_PER_ROUTE = 25
# Under steady load, answers come in batches. So connections beyond that number are kept for the next batch.
SURPLUS_SECONDS = 0.1


class Dials(Protocol):
    async def dial(self, endpoint: Endpoint, deadline: float, charge: Charge) -> Connection: ...


class AllPools:
    """What all pools share: the dialer, and one bound on idle connections."""

    def __init__(self, dialer: Dials | None = None) -> None:
        if dialer is None:
            from proxy.backend.dialer import Dialer  # It needs Unix, and `check` brings one that does not.

            dialer = Dialer()
        self.dialer = dialer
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
    def __init__(self, endpoint: Endpoint, all_pools: AllPools) -> None:
        self.endpoint = endpoint
        self.idle: list[Connection] = []  # Longest idle first.
        self._all = all_pools
        self._closed = False

    async def post(self, head: bytes, body: bytes, deadline: float, claim: Claim) -> bytes:
        """The body of a successful answer. Raises CallError, what the claim raises, or TimeoutError.

        The deadline moves by each wait for the budget, which must never count against the webhook.
        """
        retries, connection = None, self._take()
        while True:
            reused = connection is not None
            if connection is None:
                before = time.monotonic()
                await claim.wait_to_connect()
                deadline += time.monotonic() - before
                try:
                    connection = await self._all.dialer.dial(self.endpoint, deadline, claim.charge_socket)
                except TimeoutError:
                    raise ConnectTimeoutError("timed out") from None
            try:
                return await self._post_on(connection, head, body, deadline, claim)
            except UnansweredError:
                if not reused:  # Otherwise the backend closed it as idle, just as we took it.
                    raise
            except StatusError as error:
                retries = retries or Retries(head, self.endpoint)
                await retries.wait_after(error, deadline)
                head = retries.head
            connection = None

    async def _post_on(
        self, connection: Connection, head: bytes, body: bytes, deadline: float, claim: Claim
    ) -> bytes:
        started = time.monotonic()
        try:
            answer = await connection.post(head, body, deadline, claim.hold_answer, claim.charge_socket)
        except TimeoutError:
            # What silences one connection, such as a lost node, silences those that were open beside it.
            self._discard_idle(before=started)
            raise
        self._keep(connection)
        return answer

    def close(self) -> None:
        """Calls in flight finish, and their connections close then."""
        self._closed = True
        for connection in self.idle[:]:
            self._all.discard(connection)

    def _take(self) -> Connection | None:
        if len(self.idle) > MAX_IDLE_PER_ROUTE:
            self._discard_idle(before=time.monotonic() - SURPLUS_SECONDS, spare=MAX_IDLE_PER_ROUTE)
        while self.idle:
            connection = self.idle.pop()
            del self._all.idle[connection]
            if connection.reusable:
                return connection
        return None

    def _discard_idle(self, before: float, spare: int = 0) -> None:
        while len(self.idle) > spare and self._all.idle[self.idle[0]][1] < before:
            self._all.discard(self.idle[0])

    def _keep(self, connection: Connection) -> None:
        if self._closed or not connection.reusable:
            connection.close()
            return
        everyones = self._all.idle
        self.idle.append(connection)
        everyones[connection] = (self, time.monotonic())
        if len(everyones) > MAX_IDLE:
            self._all.discard(next(iter(everyones)))
