"""Calling routes' backends: each route's connections, and each webhook's breaker."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from proxy import __version__
from proxy.backend.breaker import Breaker
from proxy.backend.errors import (
    CallError,
    CallTimeoutError,
    ConnectTimeoutError,
    NoEndpointError,
    UntrustedError,
)
from proxy.backend.pool import AllPools, Dials, Pool
from proxy.budgets.budget import Claim
from proxy.budgets.wait import Wait
from proxy.routing.route import CONVERSION, Fault, Hook, Route
from proxy.routing.table import RouteTable

# Kubernetes gives the proxy 30 s, and it must answer within them even if a webhook asks for as many.
LONGEST_CALL_SECONDS = 29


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

    def head(self, hook: Hook, pool: Pool, seconds: float, size: int, traceparent: str | None) -> bytes:
        """The request line and headers. The CRD's schema keeps what needs escaping out of paths and names."""
        if (template := self.heads.get(hook)) is None:
            template = self.heads[hook] = (
                f"POST {hook.path}?timeout=%ds HTTP/1.1\r\n"
                f"Host: {pool.endpoint.hostname}:{pool.endpoint.port}\r\n"
                f"User-Agent: webhook-proxy/{__version__}\r\n"
                "Accept: application/json, */*\r\n"
                "Accept-Encoding: identity\r\n"
                "Content-Type: application/json\r\n"
                "Content-Length: %d\r\n%b\r\n"
            ).encode()
        trace = f"traceparent: {traceparent}\r\n".encode() if traceparent else b""
        return template % (math.ceil(seconds), size, trace)

    def close(self) -> None:
        if isinstance(self.pool, Pool):
            self.pool.close()


class Backends:
    def __init__(self, table: RouteTable, breakers: bool = True, dialer: Dials | None = None) -> None:
        self._table, self._has_breakers = table, breakers
        self._pools = AllPools(dialer)
        self._backends: dict[str, dict[str, _Backend]] = {}
        # The claim of each call that probes an open breaker, by its namespace and by whether it is on trial.
        self._probes: dict[tuple[str, bool], list[Claim]] = {}

    async def run(self) -> None:
        try:
            with self._table.listening(self._follow):
                await self._pools.expire_idle()
        finally:
            for connection in list(self._pools.idle):
                self._pools.discard(connection)

    def pool(self, hook: Hook) -> Pool:
        """Raises NoEndpointError if the webhook cannot be called at all."""
        if isinstance(pool := self._backend(hook.route).pool, Fault):
            raise NoEndpointError(pool.message)
        return pool

    def is_breaker_open(self, hook: Hook) -> bool:
        breaker = self._backend(hook.route).breakers.get(hook)
        return breaker is not None and breaker.is_open

    async def call(
        self, hook: Hook, body: bytes, claim: Claim, traceparent: str | None, timeout: float | None = None
    ) -> bytes:
        """Send a review, and return the body of the answer. Raises CallError, BusyError or LimitError.

        The webhook's timeout starts only when the budget has room, so waiting never counts against it.
        """
        seconds, held = min(timeout or hook.timeout, LONGEST_CALL_SECONDS), await claim.begin_call(len(body))
        try:
            pool = self.pool(hook)
            try:
                return await self._post(hook, pool, body, claim, traceparent, seconds)
            except UntrustedError:  # A backend can have its new certificate before the proxy has the CA.
                with claim.waiting("the backend's CA"):
                    renewed = await self._table.resolve_again(hook.route)
                if renewed in (None, pool.endpoint):
                    raise
            return await self._post(hook, self.pool(hook), body, claim, traceparent, seconds)
        finally:
            claim.end_call(held)

    async def _post(
        self, hook: Hook, pool: Pool, body: bytes, claim: Claim, traceparent: str | None, seconds: float
    ) -> bytes:
        backend, started = self._backend(hook.route), time.monotonic()
        if (breaker := backend.breakers.get(hook)) is None:
            breaker = backend.breakers[hook] = Breaker()
        is_impatient = claim.for_controller or claim.on_trial
        try:
            with (
                claim.waiting("the backend's answer", seconds) as wait,
                self._impatiently(hook, breaker, claim, wait) if is_impatient else nullcontext(),
            ):
                head = backend.head(
                    hook, pool, min(seconds, claim.deadline - started), len(body), traceparent
                )
                answer = await pool.post(head, body, started + seconds, claim)
        except (TimeoutError, ConnectTimeoutError) as error:
            is_unreachable = isinstance(error, ConnectTimeoutError)
            if self._has_breakers and hook.type != CONVERSION:
                breaker.timed_out(started, is_unreachable)
            kind = ConnectTimeoutError if is_unreachable else CallTimeoutError
            raise kind(f"timed out: no answer within {seconds:.3g} s") from None
        except CallError:
            breaker.heard(started)
            raise
        breaker.heard(started)
        return answer

    @contextmanager
    def _impatiently(self, hook: Hook, breaker: Breaker, claim: Claim, wait: Wait) -> Iterator[None]:
        """Around a call that an open breaker may shorten, unless it becomes the breaker's probe.

        One review of a namespace probes at a time, or each hung webhook would hold a controller's worker.
        """
        key = (hook.route.metadata.namespace, claim.on_trial)
        if breaker.is_open and (probes := self._probes.setdefault(key, []))[:1] in ([], [claim]):
            breaker.probe(hook.timeout)
            probes.append(claim)
            try:
                yield
            finally:
                probes.pop()
                if not probes:
                    del self._probes[key]
            return
        if breaker.is_open:
            breaker.shorten(wait)
        breaker.impatient.add(wait)
        try:
            yield
        finally:
            breaker.impatient.remove(wait)

    def _backend(self, route: Route) -> _Backend:
        namespace, name = route.metadata.namespace, route.metadata.name
        backends = self._backends.get(namespace)
        if backends and (backend := backends.get(name)) and backend.route is route:
            return backend
        backend = _Backend(route, self._new_pool(route))
        if self._table.routes(namespace).get(name) is route:
            self._backends.setdefault(namespace, {})[name] = backend
        else:  # The route changed under a review in flight, which must leave nothing behind.
            backend.close()
        return backend

    def _new_pool(self, route: Route) -> Pool | Fault:
        endpoint = self._table.resolve(route) or Fault("NoBackend", "the route has no backend")
        return endpoint if isinstance(endpoint, Fault) else Pool(endpoint, self._pools)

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
                backend.pool = self._new_pool(route)
            backend.change_to(route)
        if not backends:
            self._backends.pop(namespace, None)
