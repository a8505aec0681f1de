"""Trusting the CAs that a `caFrom` held before it was renewed, until the backend has its new certificate."""

import time

from proxy.certs.tls import split
from proxy.kube.queue import WorkQueue
from proxy.routing.table import PreviousCA, RouteTable, Trust

# A renewal replaces one certificate or a short chain, of about 1 KB each. Every TLS context holds them all.
MAX_PREVIOUS = 8
MAX_PREVIOUS_BYTES = 32 * 1024


def succeeding(stored: Trust | None, read: Trust) -> Trust:
    """What was read, with the CAs that it and its forerunners replaced."""
    if stored is None or stored.ca is None or read.ca is None:
        return read
    if read.ca == stored.ca:
        return read._replace(previous=stored.previous)
    before, current, now = split(stored.ca), set(split(read.ca)), time.monotonic()
    # To take a CA out of a bundle without putting one in is no renewal. It ends the trust.
    replaced = [] if current.issubset(before) else [PreviousCA(each, now) for each in before]
    previous, room = [], MAX_PREVIOUS_BYTES
    for each in (*replaced, *stored.previous):
        if each.certificate not in current and len(each.certificate) <= room:
            previous.append(each)
            room -= len(each.certificate)
    return read._replace(previous=tuple(previous[:MAX_PREVIOUS]))


class CAOverlapController:
    """Forgets each previous CA when its overlap is over. A longer overlap then does not bring it back."""

    def __init__(self, table: RouteTable) -> None:
        self._table = table
        self._queue = WorkQueue("CA overlap", self._reconcile)

    async def run(self) -> None:
        with self._table.listening(self._follow):
            await self._queue.run()

    def _follow(self, namespace: str) -> None:
        tenant = self._table.tenants.get(namespace)
        if tenant and any(trust.previous for trust in tenant.trust.values()):
            self._queue.add(namespace)

    async def _reconcile(self, namespace: str) -> float | None:
        if (tenant := self._table.tenants.get(namespace)) is None:
            return None
        now, remaining = time.monotonic(), list[float]()
        for source, trust in list(tenant.trust.items()):
            targets = (route.target for route in tenant.routes.values())
            overlap = min((each.ca_overlap for each in targets if each.ca == source), default=0)
            kept = tuple(each for each in trust.previous if now < each.replaced_at + overlap)
            remaining += (each.replaced_at + overlap - now for each in kept)
            if kept != trust.previous:
                with self._table.editing(namespace):
                    tenant.trust[source] = trust._replace(previous=kept)
        return min(remaining, default=None)
