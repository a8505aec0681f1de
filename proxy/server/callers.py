"""Who may call the review port: anybody but a tenant's Pod.

The API server shows a webhook no credential unless its own flags say so, and the address that it appears at
depends on the network plugin. So callers are told apart by their addresses, and those that are refused are
the ones which Kubernetes says are tenants'. In this order:

1. An address that the administrator has named is served.
2. So is one that the canary has come from. That is a *proven* address.
3. A running Pod's address is refused if the Pod is a tenant's, and is otherwise served.
4. Any other address waits until a new Pod would have reported it, and is then served.

Each request is judged, so a connection that was kept alive is refused once its Pod is known. A Pod that hides
its address from Kubernetes passes under the last rule: docs/operating/security.md says how, and what helps.

Locking the API server out is the worse failure, so a caller whose look-up fails is served, and reported. And
every answer to the canary names the caller's address, even a refusal. The leader reads it from the API
server's answer to its own dry run, so a Pod that imitates the canary proves nothing. The leader publishes
the proven addresses on the Lease, from where a new replica has them before its first review.

A tenant's Pod may show a proven address for two reasons: its status is forged, or the API server has moved
and the address was given out again. The canary then runs faster, and the address stays proven only if the
canary still comes from it.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address

from aiohttp import web
from cachetools import TTLCache

from proxy.budgets.share import Share
from proxy.kube.lease import Election
from proxy.model import canary
from proxy.server.pods import SETTLE_SECONDS, Lookup, Pods
from proxy.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

# The longest that a caller waits. It leaves a second of the shortest timeout that an entry has.
PATIENCE_SECONDS = SETTLE_SECONDS + 1
# Each look-up holds a connection to the API server, and starts with a list that goes through all Pods there.
MAX_LOOKUPS, LOOKUPS_PER_SECOND, LOOKUPS_BURST = 256, 5, 64
IDLE_SECONDS = 600  # A look-up ends once its address has not called for this long.
# An address is proven while one of this many latest canaries came from it. With five API servers, the chance
# that a given one sent none of them is 1 in 800.
CANARIES_REMEMBERED = 30
# Telling a caller that it is refused takes a handshake. Beyond this rate, its connections are just closed.
_HANDSHAKES_PER_SECOND, _HANDSHAKES_BURST = 10, 100
_LOG_SECONDS = 60  # Between two lines about the same namespace or address.


class _Access(Enum):
    SERVED = auto()
    WAITING = auto()  # No Pod has the address, but one may be about to report it.
    UNCHECKED = auto()  # The look-up has failed or is slow, so the caller is served.
    TENANT = auto()  # Only tenants' Pods have the address.
    LINK_LOCAL = auto()  # Every Pod has such an address, and none reports it. No Service leads from one.
    BUSY = auto()  # There are too many look-ups, or a long scan is under way. The caller may try again.


_CAUSES = {
    _Access.TENANT: "which is the address of a tenant's Pod",
    _Access.LINK_LOCAL: "which is a link-local address",
    _Access.BUSY: "which has yet to be looked up",
}


@dataclass(slots=True)
class _Caller:
    lookup: Lookup
    called_at: float = 0
    handshakes: Share = field(default_factory=lambda: Share(_HANDSHAKES_PER_SECOND, _HANDSHAKES_BURST))


class Callers:
    def __init__(
        self,
        pods: Pods,
        named: Sequence[IPv4Network | IPv6Network],
        election: Election,
        record_event: Callable[[str, str, str], None],
        metrics: Metrics,
    ) -> None:
        """`record_event` takes a reason, a message, and a subject that keeps Events apart."""
        self._pods, self._election, self._record_event, self._metrics = pods, election, record_event, metrics
        self._is_named = lru_cache(MAX_LOOKUPS)(
            lambda address: any(ip_address(address) in network for network in named)
        )
        self._callers: dict[str, _Caller] = {}
        self._lookups = Share(LOOKUPS_PER_SECOND, LOOKUPS_BURST)
        self._canaries: deque[str | None] = deque(maxlen=CANARIES_REMEMBERED)  # Where each came from.
        self._proven: set[str] = set()
        self._logged: TTLCache[tuple[str, ...], bool] = TTLCache(MAX_LOOKUPS, _LOG_SECONDS, time.monotonic)

    async def run(self) -> None:
        """Follow what the leader publishes, and forget the addresses that no longer call."""
        try:
            with self._election.read_from_other.listening(self._follow_lease):
                while True:
                    await asyncio.sleep(IDLE_SECONDS / 10)
                    for address in self._callers.keys() - self._proven:
                        if time.monotonic() - self._callers[address].called_at > IDLE_SECONDS:
                            self._callers.pop(address).lookup.close()
        finally:
            for caller in self._callers.values():
                caller.lookup.close()

    def serves(self, address: str) -> bool:
        """Whether the caller is known to be welcome. If not, ask for its `refusal`."""
        return address in self._proven or self._access(address) is _Access.SERVED

    def refuses(self, address: str) -> bool:
        return self._access(address) in _CAUSES

    async def may_connect(self, address: str) -> bool:
        """Ask before the handshake, since a connection that waits there holds no buffers."""
        if await self._decide(address) is not _Access.TENANT:
            return True
        handshakes = self._callers[address].handshakes
        if handshakes.delay():
            self._report(address, _Access.TENANT)
            return False
        handshakes.charge(1)
        return True

    async def refusal(self, address: str, path: str) -> web.Response | None:
        """The answer to a request that is not to be served. A writer may see it, so it names no Pod."""
        if (access := await self._decide(address)) is _Access.SERVED:
            return None
        self._report(address, access)
        if access is _Access.UNCHECKED:
            return None
        text = f"{canary.called_from(address)}, {_CAUSES[access]}, and refuses it\n"
        response = web.Response(status=403, text=text)
        # The API server tries again after a 429. The canary must get its answer now, to end the refusals.
        if access is _Access.BUSY and path != "/guard":
            response.set_status(429)
            response.headers["Retry-After"] = "1"
        response.force_close()
        return response

    def saw_canary(self, address: str) -> bool:
        """On the leader. Returns whether a tenant's Pod shows one of the other proven addresses."""
        self._canaries.append(address)
        # A Pod that is no tenant's needs no proof, and a proof would outlive it.
        self._prove([None if each and self._is_trusted_pod(each) else each for each in self._canaries])
        return any(self._callers[each].lookup.pods for each in self._proven - {address})

    def _follow_lease(self, annotations: Mapping[str, str]) -> None:
        self._prove(canary.addresses_in(annotations))

    def _prove(self, canaries: Iterable[str | None]) -> None:
        self._canaries = deque(canaries, CANARIES_REMEMBERED)
        self._proven = {each for each in self._canaries if each and not self._is_named(each)}
        for address in self._proven - self._callers.keys():
            self._add(address)
        for address, caller in self._callers.items():
            caller.lookup.needs_rescans = address not in self._proven
            caller.lookup.notify()
        self._election.annotate(canary.ADDRESSES_ANNOTATION, ",".join(sorted(self._proven)))

    async def _decide(self, address: str) -> _Access:
        """Returns any access but WAITING."""
        while (access := self._access(address)) is _Access.WAITING:
            lookup = self._callers[address].lookup
            with suppress(TimeoutError):
                async with asyncio.timeout(lookup.vacant_since + PATIENCE_SECONDS - time.monotonic()):
                    await lookup.changed()
            if lookup.is_settled and not lookup.pods and self._is_news("new", address):
                log.info("serving a caller that is no known Pod", extra={"peer": address})
        return access

    def _access(self, address: str) -> _Access:
        """Starts a look-up, if the address needs one."""
        if address in self._proven:
            return _Access.SERVED
        if (caller := self._callers.get(address)) is None:
            if not address:  # The peer has reset the connection.
                return _Access.BUSY
            if self._is_named(address):
                return _Access.SERVED
            if address.startswith("fe80:"):
                return _Access.LINK_LOCAL
            if self._lookups.delay():
                return _Access.BUSY
            self._lookups.charge(1)
            caller = self._add(address)
        lookup, caller.called_at = caller.lookup, time.monotonic()
        if lookup.pods:
            return _Access.SERVED if self._is_trusted_pod(address) else _Access.TENANT
        if lookup.is_settled:
            return _Access.SERVED
        if caller.called_at < lookup.vacant_since + PATIENCE_SECONDS:
            return _Access.WAITING
        return _Access.BUSY if self._pods.needs_whole_scan(address) else _Access.UNCHECKED

    def _is_trusted_pod(self, address: str) -> bool:
        """One such Pod is enough, so that a tenant cannot lock it out by showing the same address."""
        pods = caller.lookup.pods if (caller := self._callers.get(address)) else {}
        return not all(self._pods.belongs_to_tenant(pod, labels) for pod, labels in pods.items())

    def _add(self, address: str) -> _Caller:
        if len(self._callers) >= MAX_LOOKUPS:
            self._callers.pop(min(self._callers.keys() - self._proven, key=self._worth)).lookup.close()
        caller = self._callers[address] = _Caller(self._pods.look_up(address), time.monotonic())
        return caller

    def _worth(self, address: str) -> tuple[bool, float]:
        """A Pod is found again in milliseconds, while any other caller would have to wait again."""
        caller = self._callers[address]
        return not caller.lookup.pods, caller.called_at

    def _report(self, address: str, access: _Access) -> None:
        namespace, who = "", address
        if access is _Access.TENANT:
            namespace, name = next(iter(self._callers[address].lookup.pods))
            who = f"Pod {namespace}/{name} at {address}"
        if access is _Access.UNCHECKED:
            self._metrics.callers_unchecked.inc()
            reason, line = "CallerUnchecked", "caller served unchecked"
            message = f"served {who} unchecked; see that the proxy may list and watch Pods, and read its log"
        else:
            self._metrics.callers_refused.labels(access.name.lower()).inc()
            reason, line = "CallerRefused", "caller refused"
            message = f"refused {who}, {_CAUSES[access]}; if it must call, name it in allowedCallers"
        self._record_event(reason, message, namespace)
        if self._is_news(reason, namespace):
            log.warning(line, extra={"peer": address, "namespace": namespace, "cause": message})

    def _is_news(self, *topic: str) -> bool:
        if is_news := topic not in self._logged:
            self._logged[topic] = True
        return is_news
