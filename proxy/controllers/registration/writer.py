"""One of the two webhook configurations: writing it, and asking whether the cluster would take something."""

import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from cachetools import TTLCache

from proxy.certs.rotation import CARotation
from proxy.controllers.registration import packing
from proxy.controllers.registration.amendments import Amendments, with_amendments
from proxy.controllers.registration.entries import DIRECT, Entry, Renderer, Subscription
from proxy.controllers.registration.subscriptions import Subscriptions
from proxy.kube.api import APIError
from proxy.kube.watched import Watched
from proxy.model import names
from proxy.model.configuration import Configuration
from proxy.model.discovery import Discovery
from proxy.model.interning import Interner
from proxy.routing.exclusions import Exclusions
from proxy.routing.policy import NamespacePolicy, Policy
from proxy.routing.route import Hook, Route
from proxy.routing.rules import Rule
from proxy.routing.table import age
from proxy.telemetry.metrics import Metrics

_interned = Interner(256)


class Basis(NamedTuple):
    """All that a namespace's subscriptions depend on."""

    hooks: list[Hook]
    policy: NamespacePolicy
    discovery: Discovery


class _Made(NamedTuple):
    basis: Basis
    subscriptions: Subscriptions


class Subscribers:
    def __init__(self) -> None:
        self.revision = 0  # Grows with each change of what `entries` returns.
        self._timeouts: dict[Subscription, dict[str, int]] = {}
        self._made: dict[str, _Made] = {}

    def basis(self, namespace: str) -> Basis | None:
        made = self._made.get(namespace)
        return made.basis if made else None

    def update(self, namespace: str, basis: Basis, wanted: Subscriptions) -> None:
        before, wanted = self.of(namespace), {_interned(each): timeout for each, timeout in wanted.items()}
        for subscription in before:
            del self._timeouts[subscription][namespace]
            if not self._timeouts[subscription]:
                del self._timeouts[subscription]
        for subscription, timeout in wanted.items():
            self._timeouts.setdefault(subscription, {})[namespace] = timeout
        if wanted:
            self._made[namespace] = _Made(basis, wanted)
        else:
            self._made.pop(namespace, None)
        self.revision += wanted != before

    def of(self, namespace: str) -> Subscriptions:
        made = self._made.get(namespace)
        return made.subscriptions if made else {}

    def hooks(self, namespace: str) -> list[Hook]:
        made = self._made.get(namespace)
        return made.basis.hooks if made else []

    def entries(self) -> list[Entry]:
        """One for each distinct subscription, however many that makes."""
        return [
            Entry(each, max(timeouts.values()), sorted(timeouts)) for each, timeouts in self._timeouts.items()
        ]


log = logging.getLogger(__name__)

# What admission and validation answer with.
REFUSALS = (400, 403, 422)


class _Stored(NamedTuple):
    """A configuration that is known to be right, and what it was made from."""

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
        self._stored: _Stored | None = None

    def is_intact(self) -> bool:
        """Whether the configuration is as it was last written, but for amendments."""
        if not (self._watched.value and self._stored):
            return False
        found = self._watched.value.webhooks or []
        return found == self._stored.webhooks or found == with_amendments(self._stored.webhooks, found)

    def is_up_to_date(self) -> bool:
        wanted = (self.subscribers.revision, self._rotation.bundle)
        self._note_amendments()
        is_current = self._stored is not None and self._stored[:2] == wanted
        return is_current and self.is_intact() and not self.amendments.are_due_for_removal

    def _note_amendments(self) -> None:
        self.amendments.note((self._watched.value and self._watched.value.webhooks) or [])
        self._metrics.registration_amended.labels(self.type).set(bool(self.amendments.terms))

    async def write(self) -> bool:
        """Make the configuration hold every subscription. Returns whether it had to change."""
        if (current := self._watched.value) is None:
            raise APIError(404, f"the {self.type} configuration {names.CONFIGURATION} does not exist")
        revision, ca, found = self.subscribers.revision, self._rotation.bundle, current.webhooks or []
        wanted, left_out = self._render(self.subscribers.entries())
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
        self._stored, self.left_out = _Stored(revision, ca, found), left_out
        self._metrics.registration_entries.labels(self.type).set(len(wanted))
        return changed

    async def refusal(self, by_namespace: Mapping[str, Subscriptions]) -> str | None:
        """Why the cluster would refuse a configuration of just these. Raises APIError if that is unknown."""
        entries = packing.coalesced(
            Entry(each, timeout, [name])
            for name, wanted in by_namespace.items()
            for each, timeout in wanted.items()
        )
        try:
            await self._watched.try_field("webhooks", self._render(entries)[0])
        except APIError as error:
            if error.code not in REFUSALS:
                raise
            return str(error)
        return None

    def _render(self, entries: list[Entry]) -> tuple[list[dict[str, Any]], frozenset[str]]:
        renderer = Renderer(self.type, self._namespace, self._rotation.bundle)
        plan = packing.plan(entries, renderer.entry_bytes())
        return renderer.webhooks(plan.entries), plan.left_out


# Finding the routes whose entries a cluster refuses, so that the rest can be registered.
#
# A refusal is of the whole configuration, and its message need not name an entry. So parts are tried in dry
# runs: halves of the namespaces until one is left, and then that namespace's routes.


# A refused route is tried again this often, in case the cluster's policy has changed.
RETRY_SECONDS = 60
_HARMLESS = Subscription(DIRECT, True, Exclusions(), (Rule(("",), ("v1",), ("CREATE",), ("configmaps",)),))


class Refusals:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        # So that a tenant who keeps changing one route pays for that one only.
        self._verdicts: TTLCache[Route, str | None] = TTLCache(1024, RETRY_SECONDS / 2, time.monotonic)

    async def namespaces(self, among: Sequence[str]) -> list[str]:
        """Those that are refused on their own. None is to blame if the cluster refuses anything at all."""
        if await self._writer.refusal({"default": {_HARMLESS: 10}}):
            return []
        self._verdicts.clear()
        return await self._bisect(among)

    async def routes(
        self, namespace: str, hooks: list[Hook], subscribe: Callable[[list[Hook]], Awaitable[Subscriptions]]
    ) -> dict[Route, str]:
        """Those to leave out, with the cluster's message. Where only their sum is refused, the newest."""

        async def refusal(some: list[Route]) -> str | None:
            return await self._writer.refusal(
                {namespace: await subscribe([hook for hook in hooks if hook.route in some])}
            )

        routes, refused = sorted({hook.route for hook in hooks}, key=age), {}
        for route in routes:
            try:
                message = self._verdicts[route]
            except KeyError:
                message = self._verdicts[route] = await refusal([route])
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

    async def _bisect(self, names: Sequence[str]) -> list[str]:
        if not await self._writer.refusal({name: self._writer.subscribers.of(name) for name in names}):
            return []
        if len(names) <= 1:
            return list(names)
        half = len(names) // 2
        return await self._bisect(names[:half]) + await self._bisect(names[half:])
