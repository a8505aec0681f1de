"""The verdict on one write, reached by the proxy's own dispatch inside this process.

Three things stand in for a cluster. Every route's backend is at the one address that the user gave, its
certificate is not verified, and expressions are evaluated here and not by a worker. A webhook that cannot be
asked is taken to allow, so that the others are still heard, and it leaves the verdict unknown.
"""

import asyncio
import base64
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from proxy.backend.connection import Connection
from proxy.backend.errors import HandshakeError, RefusedError, UnreachableError
from proxy.budgets.budget import Budgets, Claim
from proxy.budgets.stopwatch import Charge
from proxy.cel import validations
from proxy.cel.jobs import Job, Reply
from proxy.cel.scheduler import Account
from proxy.cel.workers import Workers
from proxy.certs import tls
from proxy.dispatch.admission import Admission
from proxy.dispatch.backends import LONGEST_CALL_SECONDS, Backends
from proxy.dispatch.conditions import MatchConditions
from proxy.dispatch.context import RequestContext
from proxy.dispatch.patch import Patches
from proxy.dispatch.recovery import SelfRecovery
from proxy.model import admission, wire
from proxy.model.admission import Response, Review
from proxy.model.discovery import Discovery
from proxy.routing.policy import Policy
from proxy.routing.route import MUTATING, VALIDATING, Hook, Route
from proxy.routing.table import Endpoint, RouteTable
from proxy.telemetry.calls import Call


class Heard(NamedTuple):
    """What came of a write."""

    response: Response  # That of the last review, with the warnings of both.
    patch: list[Any]
    review: Review  # With the object as the mutators left it.
    calls: dict[Hook, Call]  # Each webhook's last.
    unasked: list[Hook]  # For want of an address.
    unreachable: str  # Why the backend could not be reached, if it could not.


class Offline(RouteTable):
    """The routes of some files, as a table."""

    def __init__(
        self, routes: Sequence[Route], policy: Policy, discovery: Discovery, backend: tuple[str, int] | None
    ) -> None:
        super().__init__(policy)
        self.discovery, self.applies_bypass, self.backend = discovery, True, backend
        for route in routes:
            with self.editing(route.metadata.namespace) as tenant:
                tenant.routes[route.metadata.name] = route

    def resolve(self, route: Route) -> Endpoint:
        return Endpoint(*(self.backend or ("", 0)), route.target.hostname, b"")


def hear(table: Offline, review: Review, defaulted: Callable[[dict[str, Any]], dict[str, Any]]) -> Heard:
    """`defaulted` does to a patched object what the API server would, before the validating webhooks."""
    return asyncio.run(_hear(table, review, defaulted))


async def _hear(
    table: Offline, review: Review, defaulted: Callable[[dict[str, Any]], dict[str, Any]]
) -> Heard:
    calls: dict[Hook, Call] = {}
    budgets, dialer = Budgets(table.policy), _Dialer()
    backends = _Backends(table, dialer)
    conditions = MatchConditions(table, budgets, _InThisProcess(0))
    webhooks = Admission(
        table,
        budgets,
        backends,
        conditions,
        SelfRecovery(table),
        lambda call: calls.update({call.hook: call}),
    )

    async def ask(type_: str) -> Response:
        context = RequestContext(time.monotonic() + LONGEST_CALL_SECONDS + 1)
        return (await webhooks.review(type_, review, context)).response()

    try:
        response = await ask(MUTATING)
        patch = base64.b64decode(response.patch) if isinstance(response.patch, str) else b"[]"
        patches = Patches(table.policy.for_namespace(review.request.namespace))
        if patched := patches.apply(patch, review.request.object):
            review = review.with_object(
                wire.encode(defaulted(wire.decode(wire.anything, wire.fold(patched))))
            )
        if response.allowed:
            review = _named(review)
            earlier, response = response.warnings or [], await ask(VALIDATING)
            response.warnings = earlier + (response.warnings or [])
    finally:
        await dialer.close()
    operations = wire.decode(wire.anything, wire.fold(patch))
    return Heard(response, operations, review, calls, backends.unasked, dialer.failure)


def _named(review: Review) -> Review:
    """The API server generates a name after the mutating webhooks, and before the validating ones."""
    body = wire.decode(wire.anything, wire.fold(review.body))
    metadata = (body["request"]["object"] or {}).get("metadata")
    if not isinstance(metadata, dict) or metadata.get("name") or not (prefix := metadata.get("generateName")):
        return review
    metadata["name"] = body["request"]["name"] = f"{str(prefix)[:58]}bcdfg"
    return Review(wire.encode(body))


class _Dialer:
    """A developer's server has a certificate of its own making, and on loopback nobody else can answer."""

    def __init__(self) -> None:
        self.failure = ""
        self._opened: list[Connection] = []

    async def dial(self, endpoint: Endpoint, deadline: float, charge: Charge) -> Connection:
        where = f"port {endpoint.port} of {endpoint.address}"
        error: UnreachableError
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                connection = await _connect(endpoint)
        except TimeoutError:
            self.failure = f"{where} did not finish the TLS handshake"
            raise
        except (ssl.SSLError, ConnectionResetError):
            error = HandshakeError(f"TLS with {where} failed; a backend must serve HTTPS")
        except OSError:
            error = RefusedError(f"nothing accepts connections at {where}; start the backend")
        else:
            self._opened.append(connection)
            return connection
        self.failure = str(error)
        raise error

    async def close(self) -> None:
        for connection in self._opened:
            connection.close()
        await asyncio.sleep(0)  # A transport lets go of its socket in the loop's next turn.


async def _connect(endpoint: Endpoint) -> Connection:
    """No resolver is asked, since it could lead off this machine."""
    if endpoint.address == "localhost":
        with suppress(ConnectionRefusedError):
            return await _connect(endpoint._replace(address="127.0.0.1"))
        return await _connect(endpoint._replace(address="::1"))
    _, connection = await asyncio.get_running_loop().create_connection(
        Connection,
        endpoint.address,
        endpoint.port,
        ssl=tls.unverifying_context(),
        server_hostname=endpoint.hostname,
    )
    return connection


class _Backends(Backends):
    def __init__(self, table: Offline, dialer: _Dialer) -> None:
        super().__init__(table, breakers=False, dialer=dialer)
        self._has_address = table.backend is not None
        self.unasked: list[Hook] = []

    async def call(
        self, hook: Hook, body: bytes, claim: Claim, traceparent: str | None, timeout: float | None = None
    ) -> bytes:
        if self._has_address:
            return await super().call(hook, body, claim, traceparent, timeout)
        self.unasked.append(hook)
        return admission.encode_answer(Review(body), Response(allowed=True))


class _InThisProcess(Workers):
    """A worker needs Unix, and is slow to start. Here a job that takes too long is noticed afterwards."""

    async def submit(self, job: Job, account: Account) -> Reply:
        started, request = (
            time.thread_time(),
            wire.decode(wire.anything, wire.fold(bytes(job.review)))["request"],
        )
        values = list(map(validations.evaluator(request, bytes(job.namespace)), job.expressions))
        return Reply(values, finished=time.thread_time() - started <= job.seconds)
