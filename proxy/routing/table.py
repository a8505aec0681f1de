"""The route table: which webhooks a request reaches, and where and how their backends are called."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from proxy.model import names
from proxy.model.admission import Request
from proxy.model.discovery import Discovery
from proxy.model.interning import Interner
from proxy.model.objects import ServiceSpec
from proxy.routing import faults
from proxy.routing.matching import matches_rules
from proxy.routing.policy import Policy
from proxy.routing.route import CONVERSION, ISSUED, CASource, Fault, Hook, Issuer, Route
from proxy.routing.selector_index import SelectorIndex
from proxy.routing.store import REREAD_SECONDS, RouteStore, Trust, TrustKey, consents
from proxy.routing.writers import is_secret_written_by

# A namespace sees a few dozen kinds of request. The bound is for callers that invent more.
_MAX_REMEMBERED_MATCHES = 256
_interned = Interner(_MAX_REMEMBERED_MATCHES)


class Endpoint(NamedTuple):
    """Where a route's backend is, and how to recognise it."""

    address: str
    port: int
    hostname: str
    ca: bytes


class RouteTable(RouteStore):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        # With route files, the table skips a bypassed namespace. On a cluster the API server does, so a
        # review that arrives shows that the label is gone.
        self.applies_bypass = False
        self.issuer: str | None = None  # The user as whom the proxy writes the backends' Secrets.
        self._discovery = Discovery()

    @property
    def discovery(self) -> Discovery:
        return self._discovery

    @discovery.setter
    def discovery(self, discovery: Discovery) -> None:
        self._discovery = discovery
        self._matches.clear()

    def routes_issued_for(self, namespace: str) -> Iterator[Route]:
        """The routes, in force or not, that need this namespace's issued Secret and may have it."""
        routes = self.routes_naming(namespace)
        return (route for route in routes if route.target.ca is ISSUED and self._may_reach(route))

    def is_in_force(self, route: Route) -> bool:
        policy = self.policy.for_namespace(route.metadata.namespace)
        return (
            policy.routed
            and not (policy.bypassed and self.applies_bypass)
            and not self._is_leaving(route)
            and not faults.switched_off(route, policy)
        )

    def in_force(self, namespace: str, type_: str) -> list[Hook]:
        """A namespace's webhooks of one type, in calling order."""
        routes = [route for _, route in sorted(self.routes(namespace).items()) if self.is_in_force(route)]
        return [hook for route in routes for hook in route.hooks if hook.type == type_]

    def matching(self, type_: str, request: Request) -> tuple[Hook, ...]:
        """The webhooks whose rules match, in calling order. Selectors and conditions are yet to be asked."""
        if request.name == names.BACKEND_SECRET and is_secret_written_by(request, self.issuer):
            return ()  # The webhook's own backend may be waiting for this certificate.
        namespace = request.namespace
        remembered = self._matches.get(namespace)
        if remembered is None:
            if not self.routes(namespace):
                return ()
            remembered = self._matches[namespace] = {}
        key = (type_, request.resource, request.request_resource, request.sub_resource, request.operation)
        hooks = remembered.get(key)
        if hooks is None:
            if len(remembered) >= _MAX_REMEMBERED_MATCHES:
                remembered.clear()
            excluded = self.policy.for_namespace(namespace).exclusions.covers_request(type_, request)
            candidates = [] if excluded else self.in_force(namespace, type_)
            hooks = tuple(hook for hook in candidates if matches_rules(hook, request, self._discovery))
            remembered[_interned(key)] = hooks
        return hooks

    def selector_index(self, namespace: str) -> SelectorIndex:
        if (index := self._selector_indexes.get(namespace)) is None:
            routes = self.routes(namespace)
            index = SelectorIndex(hook for route in routes.values() for hook in route.hooks)
            if routes:  # A review can outlast them, and must leave nothing behind.
                self._selector_indexes[namespace] = index
        return index

    def converter(self, crd: str, namespace: str) -> Hook | None:
        """The namespace's own converter for a CRD, if it has one and may."""
        opt_in = self.policy.opt_ins.get(crd)
        if opt_in is None or not opt_in.allows(namespace):
            return None
        routes = [route for _, route in sorted(self.routes(namespace).items())]
        # The whole cluster depends on the default, so it serves for as long as its route exists. One that is
        # switched off counts as failing, so that the default stands in only where that loses nothing.
        if namespace != opt_in.default:
            policy = self.policy.for_namespace(namespace)
            routes = [r for r in routes if (policy.routed or policy.disabled_by) and not self._is_leaving(r)]
        hooks = (hook for route in routes for hook in route.hooks)
        return next((hook for hook in hooks if hook.type == CONVERSION and hook.name == crd), None)

    def service(self, route: Route) -> ServiceSpec | Fault | None:
        """A route learns nothing about another namespace's Service, unless that consents."""
        service = self.stored_service(route.target.namespace, route.target.service)
        if route.is_shared and not consents(service, route.metadata.namespace):
            return faults.no_consent(route)
        return service

    def trust(self, route: Route) -> Trust:
        if route.awaits_ca:
            return Trust(fault=faults.NOT_INJECTED)
        if isinstance(ca := route.target.ca, bytes):
            return Trust(ca)
        if ca is ISSUED and not self._may_reach(route):  # Nothing will be issued, so it is not pending.
            return Trust(fault=self.refusal(route) or faults.no_consent(route))
        trust = self.stored_trust(*_trust_key(route, ca))
        return trust if trust.ca or trust.fault else Trust(fault=faults.pending(ca))

    def refusal(self, route: Route) -> Fault | None:
        """Why a stored route is not accepted. Past the limit on routes, the oldest ones are."""
        namespace = route.metadata.namespace
        routes, policy = self.routes(namespace), self.policy.for_namespace(namespace)
        limit = policy.limits.max_routes
        if len(routes) > limit and sum(age(other) < age(route) for other in routes.values()) >= limit:
            return faults.too_many_routes(namespace, policy)
        return route.fault or faults.forbidden(route, policy)

    def resolve(self, route: Route) -> Endpoint | Fault | None:
        """Where the route's backend is, or why the route cannot work. None if it needs no backend."""
        service, trust = self.service(route), self.trust(route)
        off = faults.switched_off(route, self.policy.for_namespace(route.metadata.namespace))
        if off and not self.converts_by_default(route):
            return off
        if fault := self.refusal(route):
            return fault
        if not route.has_backend:
            return None
        if fault := faults.service_fault(route.target, service):
            return fault
        if trust.ca is None:
            assert trust.fault
            return trust.fault
        assert isinstance(service, ServiceSpec) and service.cluster_ip
        ca = trust.ca + b"".join(each.certificate for each in trust.previous)
        return Endpoint(service.cluster_ip, route.target.port, route.target.hostname, ca)

    async def resolve_again(self, route: Route) -> Endpoint | None:
        """After a certificate error: the endpoint once its CA was read again, if the route still has one."""
        if not isinstance(ca := route.target.ca, bytes):
            with suppress(TimeoutError):
                async with asyncio.timeout(REREAD_SECONDS):
                    await self.rereads.ask(_trust_key(route, ca))
        if self.routes(route.metadata.namespace).get(route.metadata.name) is not route:
            return None
        return endpoint if isinstance(endpoint := self.resolve(route), Endpoint) else None

    def _may_reach(self, route: Route) -> bool:
        if not route.is_shared:
            return True
        policy = self.policy.for_namespace(route.metadata.namespace)
        return policy.shares_backends and isinstance(self.service(route), ServiceSpec)

    def _is_leaving(self, route: Route) -> bool:
        """A Terminating namespace's Pods go first, and a dead backend would wedge the teardown."""
        return bool(route.metadata.deletion_timestamp) or self.tenants[route.metadata.namespace].terminating

    def converts_by_default(self, route: Route) -> bool:
        opt_ins = (self.policy.opt_ins.get(hook.name) for hook in route.hooks if hook.type == CONVERSION)
        return any(opt_in and opt_in.default == route.metadata.namespace for opt_in in opt_ins)


def _trust_key(route: Route, source: CASource | Issuer) -> TrustKey:
    """A `caFrom` is always in the route's own namespace, and an issued Secret in the Service's."""
    return (route.target.namespace if source is ISSUED else route.metadata.namespace), source


def age(route: Route) -> tuple[str, str]:
    return route.metadata.creation_timestamp or "", route.metadata.name
