"""The live side of the route table: each route's connections and breakers, and each namespace's budget."""

import asyncio
import math
import time
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

from proxy import __version__
from proxy.backend.breaker import Breaker
from proxy.backend.errors import CallError, CallTimeoutError
from proxy.backend.pool import Connections, Pool
from proxy.backend.trust import with_current_ca
from proxy.budgets.wait import Wait
from proxy.dispatch.budgets import HANDSHAKES_PER_TURN, Budget, Reservation
from proxy.dispatch.errors import OutOfTimeError
from proxy.dispatch.memory import Memory
from proxy.routing.route import CONVERSION, Fault, Hook, Route
from proxy.routing.table import RouteTable

if TYPE_CHECKING:
    from proxy.telemetry.spans import CallSpan, ReviewSpan

# No call gets the 30 s that a webhook may ask for, since the proxy must answer within them. This is as good.
_LONGEST_CALL_SECONDS = 29


class RequestContext(NamedTuple):
    """What a call inherits from the review that caused it."""

    deadline: float  # On the monotonic clock.
    traceparent: str | None = None
    arrived: float = math.inf
    reserved: float = 0  # Seconds before the deadline that are kept for later webhooks.
    may_probe: bool = True  # Whether it may be the call that an open breaker gives the full timeout.
    span: "ReviewSpan | None" = None  # If the review is traced.

    def traced_call(self, hook: Hook) -> "tuple[RequestContext, CallSpan | None]":
        """The context for one call, in which the backend's spans are children of the call's."""
        span = self.span.begin_call(hook) if self.span else None
        return (self._replace(traceparent=span.traceparent) if span else self), span


class _Backend:
    """A route that has taken traffic."""

    __slots__ = ("breakers", "heads", "pool", "route")

    def __init__(self, route: Route, pool: Pool | Fault) -> None:
        self.route, self.pool = route, pool
        self.breakers: dict[Hook, Breaker] = {}
        self.heads: dict[Hook, bytes] = {}

    def change_to(self, route: Route) -> None:
        """A webhook keeps its breaker, so that editing a route does not buy a hung backend new time."""
        breakers = {(hook.type, hook.name): breaker for hook, breaker in self.breakers.items()}
        self.breakers = {hook: kept for hook in route.hooks if (kept := breakers.get((hook.type, hook.name)))}
        self.route, self.heads = route, {}

    def close(self) -> None:
        if isinstance(self.pool, Pool):
            self.pool.close()


class Backends:
    def __init__(self, table: RouteTable, memory: Memory | None = None, breakers: bool = True) -> None:
        self._table, self._has_breakers = table, breakers
        self.memory = memory or Memory()
        self._connections = Connections()
        self._handshakes = asyncio.Semaphore(HANDSHAKES_PER_TURN)
        self._backends: dict[str, dict[str, _Backend]] = {}
        # A budget lives as long as a route or a call does, so that recreating routes does not reset it.
        self._budgets: WeakValueDictionary[str, Budget] = WeakValueDictionary()
        self._budgets_of_routes: dict[str, Budget] = {}

    async def run(self) -> None:
        try:
            with self._table.listening(self._follow):
                await self._connections.expire_idle()
        finally:
            for connection in list(self._connections.idle):
                self._connections.discard(connection)

    def budget(self, namespace: str) -> Budget:
        if budget := self._budgets_of_routes.get(namespace):
            return budget
        policy = self._table.policy.for_namespace(namespace)
        budget = self._budgets.get(namespace) or Budget(policy, self.memory, self._handshakes)
        self._budgets[namespace] = budget
        budget.follow(policy)  # The table tells of changes only where there are routes.
        if self._table.routes(namespace):
            self._budgets_of_routes[namespace] = budget
        return budget

    def fault(self, hook: Hook) -> Fault | None:
        """Why the webhook cannot be called at all, if it cannot."""
        pool = self._backend(hook.route).pool
        return pool if isinstance(pool, Fault) else None

    def is_breaker_open(self, hook: Hook) -> bool:
        breaker = self._backend(hook.route).breakers.get(hook)
        return breaker is not None and breaker.is_open

    async def call(
        self,
        hook: Hook,
        body: bytes,
        context: RequestContext,
        reservation: Reservation,
        is_kept: bool = False,
    ) -> bytes:
        """Send a review, and return the body of the answer. With `is_kept`, `reservation` holds `body`."""
        backend = self._backend(hook.route)
        if isinstance(backend.pool, Fault):
            raise CallError(backend.pool.message)
        now = time.monotonic()
        seconds = min(hook.timeout, context.deadline - context.reserved - now)
        if seconds <= 0:
            raise OutOfTimeError("the namespace's earlier webhooks used up the request's time")
        if (template := backend.heads.get(hook)) is None:
            template = backend.heads[hook] = _head_template(hook, backend.pool)
        trace = f"traceparent: {context.traceparent}\r\n".encode() if context.traceparent else b""
        head = template % (math.ceil(seconds), len(body), trace)
        if (breaker := backend.breakers.get(hook)) is None:
            breaker = backend.breakers[hook] = Breaker()
        answers_before = breaker.answers
        held = reservation.begin_call(len(body), is_kept)
        try:
            with Wait(reservation.waits, breaker.waits) as wait:
                if breaker.is_open:
                    breaker.begin(wait, context.may_probe)
                answer = await backend.pool.post(head, body, now + seconds, reservation)
        except TimeoutError:
            cause = f"timed out: no answer within {seconds:.3g} s"
            if seconds < min(hook.timeout, _LONGEST_CALL_SECONDS - context.reserved):
                raise OutOfTimeError(cause) from None  # With all its time, it might have answered.
            # A conversion that is cut short has no failurePolicy to fall back on.
            if self._has_breakers and hook.type != CONVERSION:
                breaker.timed_out(answers_before)
            raise CallTimeoutError(cause) from None
        finally:
            reservation.end_call(held)
        breaker.answered()
        reservation.begin_work()  # Again, or a backend could hold many calls and answer them all at once.
        return answer

    def _backend(self, route: Route) -> _Backend:
        namespace, name = route.metadata.namespace, route.metadata.name
        backends = self._backends.get(namespace)
        if backends and (backend := backends.get(name)) and backend.route is route:
            return backend
        backend = _Backend(route, self._pool(route))
        if self._table.routes(namespace).get(name) is route:
            self._backends.setdefault(namespace, {})[name] = backend
        else:  # The route changed under a review in flight, which must leave nothing behind.
            backend.close()
        return backend

    def _pool(self, route: Route) -> Pool | Fault:
        endpoint = self._table.resolve(route)
        renewed = partial(with_current_ca, self._table, route.metadata.namespace, route.metadata.name)
        return endpoint if isinstance(endpoint, Fault) else Pool(endpoint, self._connections, renewed)

    def _follow(self, namespace: str) -> None:
        backends, routes = self._backends.get(namespace, {}), self._table.routes(namespace)
        for name, backend in list(backends.items()):
            route = routes.get(name)
            if route is None:
                backend.close()
                del backends[name]
                continue
            if not (isinstance(backend.pool, Pool) and backend.pool.endpoint == self._table.resolve(route)):
                backend.close()
                backend.pool = self._pool(route)
            backend.change_to(route)
        if not backends:
            self._backends.pop(namespace, None)
        if budget := self._budgets.get(namespace):
            budget.follow(self._table.policy.for_namespace(namespace))
        if not routes:
            self._budgets_of_routes.pop(namespace, None)


def _head_template(hook: Hook, pool: Pool) -> bytes:
    """The request's head, with gaps for the timeout, the length and the trace header.

    The schema keeps every character that HTTP or `%` would interpret out of the path and the names.
    """
    return (
        f"POST {hook.path}?timeout=%ds HTTP/1.1\r\n"
        f"Host: {pool.endpoint.hostname}:{pool.endpoint.port}\r\n"
        f"User-Agent: webhook-proxy/{__version__}\r\n"
        "Accept: application/json, */*\r\n"
        "Accept-Encoding: identity\r\n"
        "Content-Type: application/json\r\n"
        "Content-Length: %d\r\n%b\r\n"
    ).encode()
