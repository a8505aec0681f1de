"""One of the two webhook configurations: who subscribes to what in it, and writing it."""

import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from cachetools import TTLCache

from proxy.certs.rotation import CARotation
from proxy.controllers.registration.amendments import Amendments, with_amendments
from proxy.controllers.registration.entries import DIRECT, Entry, Renderer, Subscription
from proxy.controllers.registration.packing import MAX_ENTRIES, pack
from proxy.kube.api import APIError
from proxy.kube.watched import Watched
from proxy.model import names
from proxy.model.configuration import Configuration
from proxy.model.discovery import Discovery
from proxy.model.interning import Interner
from proxy.routing.exclusions import Exclusions
from proxy.routing.offload import offload
from proxy.routing.policy import NamespacePolicy, Policy
from proxy.routing.route import Hook, Route
from proxy.routing.rules import Rule
from proxy.routing.table import age
from proxy.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

# The codes with which admission and validation refuse a configuration.
REFUSAL_CODES = (400, 403, 422)
# A refused route is tried again this often, in case the cluster's policy has changed.
RETRY_SECONDS = 60
_CONFIG_MAPS = Rule(("",), ("v1",), ("CREATE",), ("configmaps",))
_HARMLESS = Subscription(DIRECT, True, Exclusions(), (_CONFIG_MAPS,), timeout=10)
_interned = Interner(256)


class Inputs(NamedTuple):
    """All that a namespace's subscriptions depend on."""

    hooks: list[Hook]
    policy: NamespacePolicy
    discovery: Discovery


class Subscribers:
    """Updated one namespace at a time, so that a change does not revisit every route."""

    def __init__(self) -> None:
        self.revision = 0  # Grows with each change of what `entries` returns.
        self.inputs: dict[str, Inputs] = {}
        self._subscriptions: dict[str, frozenset[Subscription]] = {}
        self._namespaces: dict[Subscription, set[str]] = {}

    def of(self, namespace: str) -> frozenset[Subscription]:
        return self._subscriptions.get(namespace, frozenset())

    def update(self, namespace: str, inputs: Inputs, wanted: frozenset[Subscription]) -> None:
        before, wanted = self._subscriptions.pop(namespace, frozenset()), frozenset(map(_interned, wanted))
        self.inputs.pop(namespace, None)
        for subscription in before - wanted:
            self._namespaces[subscription].remove(namespace)
            if not self._namespaces[subscription]:
                del self._namespaces[subscription]
        for subscription in wanted:
            self._namespaces.setdefault(subscription, set()).add(namespace)
        if wanted:
            self.inputs[namespace], self._subscriptions[namespace] = inputs, wanted
        self.revision += wanted != before

    def entries(self) -> list[Entry]:
        """One for each distinct subscription, before any packing."""
        return [Entry(each, sorted(namespaces)) for each, namespaces in self._namespaces.items()]


class _Written(NamedTuple):
    """The last write of a configuration, and what it was made from."""

    revision: int
    ca: bytes
    webhooks: list[dict[str, Any]]  # As the API server returned them: some clusters amend what they are sent.


class Writer:
    def __init__(
        self,
        type_: str,
        namespace: str,
        watched: Watched[Configuration],
        rotation: CARotation,
        is_leading: Callable[[], bool],
        policy: Policy,
        metrics: Metrics,
    ) -> None:
        self.type, self.changed = type_, watched.changed
        self.subscribers = Subscribers()
        self.amendments = Amendments(type_, policy.labels)
        self.left_out: frozenset[str] = frozenset()
        self._namespace, self._watched, self._rotation = namespace, watched, rotation
        self._is_leading, self._metrics = is_leading, metrics
        self._written: _Written | None = None
        # The last dry run of each route, so that a tenant who keeps changing one pays for that one only.
        self._refusals: TTLCache[Route, str | None] = TTLCache(1024, RETRY_SECONDS / 2, time.monotonic)

    def is_intact(self) -> bool:
        """Whether the configuration is as it was last written, apart from amendments."""
        if not (self._watched.value and self._written):
            return False
        found = self._watched.value.webhooks or []
        return found == self._written.webhooks or found == with_amendments(self._written.webhooks, found)

    def is_up_to_date(self) -> bool:
        wanted = (self.subscribers.revision, self._rotation.bundle)
        self._note_amendments()
        is_current = self._written is not None and self._written[:2] == wanted
        return is_current and self.is_intact() and not self.amendments.are_due_for_removal

    def _note_amendments(self) -> None:
        self.amendments.note((self._watched.value and self._watched.value.webhooks) or [])
        self._metrics.registration_amended.labels(self.type).set(bool(self.amendments.terms))

    async def write(self) -> bool:
        """Make the configuration hold every subscription. Returns whether it had to change."""
        revision, ca = self.subscribers.revision, self._rotation.bundle
        wanted, left_out = await self._render(self.subscribers.entries())
        if (current := self._watched.value) is None:
            raise APIError(404, f"the {self.type} configuration {names.CONFIGURATION} does not exist")
        found = current.webhooks or []
        if not (removing := self.amendments.are_due_for_removal):
            wanted = with_amendments(wanted, found)
        if changed := wanted != found:
            if not self._is_leading():
                raise APIError(409, "the Lease was not renewed in time")
            started = time.monotonic()
            found = (await self._watched.set_field(current, "webhooks", wanted)).webhooks or []
            if removing:
                self.amendments.note_removal()
            self._note_amendments()
            self._metrics.registration_writes.inc()
            seconds = round(time.monotonic() - started, 3)
            log.info("registered", extra={"type": self.type, "entries": len(wanted), "seconds": seconds})
        self._written, self.left_out = _Written(revision, ca, found), left_out
        self._metrics.registration_entries.labels(self.type).set(len(wanted))
        return changed

    async def refused_namespaces(self) -> list[str]:
        """The namespaces whose subscriptions the cluster refuses, found by a binary search with dry runs.

        A refusal is of the whole configuration, and its message need not name an entry. If the cluster also
        refuses a harmless entry, no namespace is to blame.
        """

        async def search(some: Sequence[str]) -> list[str]:
            if not await self._refusal({name: self.subscribers.of(name) for name in some}):
                return []
            half = len(some) // 2
            return await search(some[:half]) + await search(some[half:]) if half else list(some)

        if await self._refusal({"default": frozenset([_HARMLESS])}):
            return []
        self._refusals.clear()
        return await search(list(self.subscribers.inputs))

    async def refused_routes(
        self,
        namespace: str,
        hooks: list[Hook],
        subscribe: Callable[[list[Hook]], Awaitable[frozenset[Subscription]]],
    ) -> dict[Route, str]:
        """The routes to leave out, with the cluster's message. If only their sum is refused, the newest."""

        async def refusal(some: list[Route]) -> str | None:
            return await self._refusal({namespace: await subscribe([h for h in hooks if h.route in some])})

        routes, refused = sorted({hook.route for hook in hooks}, key=age), {}
        for route in routes:
            try:
                message = self._refusals[route]
            except KeyError:
                message = self._refusals[route] = await refusal([route])
            if message:
                refused[route] = message
        rest = [route for route in routes if route not in refused]
        if len(rest) > 1 and (message := await refusal(rest)):
            taken, too_many = 1, len(rest)
            while too_many - taken > 1:
                middle = (taken + too_many) // 2
                taken, too_many = (taken, middle) if await refusal(rest[:middle]) else (middle, too_many)
            refused |= dict.fromkeys(rest[taken:], message)
        return refused

    async def _refusal(self, by_namespace: Mapping[str, frozenset[Subscription]]) -> str | None:
        """Why the cluster would refuse a configuration of just these. Raises APIError if that is unknown."""
        entries = [Entry(each, [name]) for name, wanted in by_namespace.items() for each in wanted]
        webhooks, _ = await self._render(entries)
        try:
            await self._watched.try_field("webhooks", webhooks)
        except APIError as error:
            if error.code not in REFUSAL_CODES:
                raise
            return str(error)
        return None

    async def _render(self, entries: list[Entry]) -> tuple[list[dict[str, Any]], frozenset[str]]:
        renderer = Renderer(self.type, self._namespace, self._rotation.bundle)
        packed = await offload(partial(pack, entries, renderer.entry_bytes()), if_=len(entries) > MAX_ENTRIES)
        return renderer.webhooks(packed.entries), packed.left_out
