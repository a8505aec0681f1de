"""What the sources know of each namespace, and who hears of a change to it.

Sources write here, one namespace at a time and without awaiting, so no review sees half a change. A route may
name another namespace's Service. The store keeps an index of such users, and tells each of them of a change
that it can see. `routing/table.py` adds the questions that reviews and controllers ask of this data.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import TTLCache
from msgspec.structs import replace

from proxy.model.objects import ServiceSpec
from proxy.routing.policy import Policy
from proxy.routing.route import CONVERSION, ISSUED, CASource, Fault, Hook, Issuer, Route
from proxy.routing.selector_index import SelectorIndex
from proxy.signals import Signal

# The API server answers a read in milliseconds. A call that would fail anyway waits this long for one.
REREAD_SECONDS = 1

TrustKey = tuple[str, CASource | Issuer]  # A namespace, and its `caFrom` or its issued Secret.


class PreviousCA(NamedTuple):
    certificate: bytes
    replaced_at: float  # On the monotonic clock.


class Trust(NamedTuple):
    """The outcome of reading a CA's Secret or ConfigMap. After a failed read, `ca` is the last good one."""

    ca: bytes | None = None
    fault: Fault | None = None
    previous: tuple[PreviousCA, ...] = ()  # Newest first. They are trusted beside `ca`, and never without it.
    created: str = ""  # Of an issued Secret: its creationTimestamp.


@dataclass(slots=True)
class Tenant:
    """What the sources know about one namespace."""

    routes: dict[str, Route] = field(default_factory=dict)
    services: dict[str, ServiceSpec | Fault] = field(default_factory=dict)
    trust: dict[CASource | Issuer, Trust] = field(default_factory=dict)
    terminating: bool = False


class Rereads:
    """Requests to read a CA again. A backend can have its new certificate before the proxy has the new CA.

    All who ask about one CA within REREAD_SECONDS share one read.
    """

    def __init__(self) -> None:
        self.asked: Signal[[TrustKey]] = Signal()  # Whoever listens reads the CA within `answering`.
        self._answers: TTLCache[TrustKey, asyncio.Event] = TTLCache(10_000, REREAD_SECONDS, time.monotonic)

    async def ask(self, key: TrustKey) -> None:
        if not self.asked.has_listeners():  # Files are followed, and never read on request.
            return
        if (answer := self._answers.get(key)) is None:
            answer = self._answers[key] = asyncio.Event()
            self.asked.fire(key)
        await answer.wait()

    @contextmanager
    def answering(self, key: TrustKey) -> Iterator[None]:
        answer = self._answers.get(key)  # A request that comes during this read needs the next one.
        try:
            yield
        finally:
            if answer:
                answer.set()


class RouteStore:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.tenants: dict[str, Tenant] = {}
        self.namespace_objects: dict[str, bytes] = {}  # As validations see them.
        self.changed: Signal[[str]] = Signal()  # With a namespace whose routes may work differently now.
        self.trust_changed: Signal[[str]] = Signal()  # With one whose trust, or need of it, may have changed.
        self.rereads = Rereads()
        self._matches: dict[str, dict[object, tuple[Hook, ...]]] = {}  # The table's, until the routes change.
        self._selector_indexes: dict[str, SelectorIndex] = {}  # Likewise.
        self._users: dict[str, dict[str, set[str]]] = {}  # By the Service's namespace, and then by its name.

    def listening(self, listener: Callable[[str], None]) -> AbstractContextManager[None]:
        """Listen to `changed`, and first hear of every namespace that has routes now."""
        for namespace in self.routed_namespaces():
            listener(namespace)
        return self.changed.listening(listener)

    def routes(self, namespace: str) -> Mapping[str, Route]:
        tenant = self.tenants.get(namespace)
        return tenant.routes if tenant else {}

    def routed_namespaces(self) -> list[str]:
        """Those that have a route, in force or not."""
        return [name for name, tenant in self.tenants.items() if tenant.routes]

    def routes_naming(self, namespace: str) -> Iterator[Route]:
        """The routes that name a Service of this namespace, whether they may or not."""
        users = set[str]().union(*self._users.get(namespace, {}).values())
        routes = (route for each in (namespace, *users) for route in self.routes(each).values())
        return (route for route in routes if route.target.namespace == namespace)

    def stored_service(self, namespace: str, name: str) -> ServiceSpec | Fault | None:
        tenant = self.tenants.get(namespace)
        return tenant.services.get(name) if tenant else None

    def stored_trust(self, namespace: str, source: CASource | Issuer) -> Trust:
        tenant = self.tenants.get(namespace)
        return tenant.trust.get(source, Trust()) if tenant else Trust()

    def store_trust(self, namespace: str, source: CASource | Issuer, trust: Trust) -> None:
        if trust != self.stored_trust(namespace, source):
            with self.editing(namespace) as tenant:
                tenant.trust[source] = trust

    @contextmanager
    def editing(self, namespace: str) -> Iterator[Tenant]:
        """Change one namespace. The block must not await."""
        tenant = self.tenants.get(namespace) or Tenant()
        routes, terminating = dict(tenant.routes), tenant.terminating
        issued, users = tenant.trust.get(ISSUED), self._users.get(namespace, {})
        shared = {name: tenant.services.get(name) for name in users}
        yield tenant
        named = {ISSUED, *(route.target.ca for route in tenant.routes.values())}
        tenant.trust = {
            source: trust
            for source, trust in tenant.trust.items()
            if source in named and (trust.ca or trust.fault or trust.previous)
        }
        if tenant.routes or tenant.services or tenant.terminating or tenant.trust:
            self.tenants[namespace] = tenant
        else:
            self.tenants.pop(namespace, None)

        if (routes, terminating) != (tenant.routes, tenant.terminating):
            self._follow_routes(namespace, before=routes)
        elif routes:
            self.changed.fire(namespace)
        if routes or tenant.routes or users or tenant.trust:
            self.trust_changed.fire(namespace)
        is_reissued = issued != tenant.trust.get(ISSUED)
        affected: set[str] = set()
        for name, before in shared.items():
            affected |= _affected(users[name], before, tenant.services.get(name), is_reissued)
        for user in affected:
            self.changed.fire(user)

    def follow_policy(self, namespaces: Iterable[str]) -> None:
        """Call it when these namespaces' settings may have changed."""
        for namespace in namespaces:
            self._follow_routes(namespace, before=self.routes(namespace))

    def _follow_routes(self, namespace: str, before: Mapping[str, Route]) -> None:
        routes, longest = self.routes(namespace), self.policy.for_namespace(namespace).max_timeout
        self._matches.pop(namespace, None)
        self._selector_indexes.pop(namespace, None)
        for route in routes.values():
            for hook in route.hooks:
                if hook.type != CONVERSION:
                    hook.timeout = min(hook.asked_timeout, longest)
        named, named_before = _shared_services(routes), _shared_services(before)
        for owner, service in named:
            self._users.setdefault(owner, {}).setdefault(service, set()).add(namespace)
        for owner, service in named_before - named:
            self._users[owner][service].remove(namespace)
            if not self._users[owner][service]:
                del self._users[owner][service]
            if not self._users[owner]:
                del self._users[owner]
        if routes or before:
            self.changed.fire(namespace)
        for owner, service in named | named_before:  # A route without consent costs the owner nothing.
            if consents(self.stored_service(owner, service), namespace):
                self.trust_changed.fire(owner)


def consents(service: ServiceSpec | Fault | None, user: str) -> bool:
    """Whether the routes of another namespace may name this Service."""
    return isinstance(service, ServiceSpec) and service.consent is not None and user in service.consent


def _shared_services(routes: Mapping[str, Route]) -> set[tuple[str, str]]:
    return {(each.target.namespace, each.target.service) for each in routes.values() if each.is_shared}


def _affected(
    users: set[str], before: ServiceSpec | Fault | None, now: ServiceSpec | Fault | None, is_reissued: bool
) -> set[str]:
    """The users that see a change to a Service, or to its certificate. None sees who else has consent."""
    if before is now and not is_reissued:
        return set()
    had, have = ({user for user in users if consents(each, user)} for each in (before, now))
    if isinstance(before, ServiceSpec) and isinstance(now, ServiceSpec) and not is_reissued:
        return had ^ have if replace(before, consent=now.consent) == now else had | have
    return had | have
