"""The memory of old CAs, which a running backend may still use though no object lists them any more.

- A CA that a `caFrom` renewal replaced stays trusted for the route's `overlapSeconds`.
- The CAs of an issued Secret that went with its last route are kept for a day. If a route comes back, the
  leader puts them into the next Secret.
"""

import time

from proxy.certs.tls import split
from proxy.kube.queue import WorkQueue
from proxy.routing.route import ISSUED, CASource, Issuer
from proxy.routing.store import PreviousCA, RouteStore, Trust

# A renewal replaces one certificate or a short chain, of about 1 KB each.
MAX_PREVIOUS = 8
MAX_PREVIOUS_BYTES = 32 * 1024
# A route or a consent that was removed by mistake is back within a day, while its backend may run on.
ISSUED_SECONDS = 24 * 3600


def succeeding(stored: Trust, read: Trust) -> Trust:
    """What was read of a `caFrom`, with the CAs that it and its forerunners replaced."""
    if stored.ca is None:
        return read
    if read.ca is None or read.ca == stored.ca:  # After a failed read, the last good CA stays.
        return stored._replace(fault=read.fault)
    current = set(split(read.ca))
    # To take a CA out of a bundle without putting one in is no renewal. It ends the trust.
    replaced = () if current.issubset(split(stored.ca)) else _replaced_now(stored.ca)
    previous, room = [], MAX_PREVIOUS_BYTES
    for each in (*replaced, *stored.previous):
        if each.certificate not in current and len(each.certificate) <= room:
            previous.append(each)
            room -= len(each.certificate)
    return read._replace(previous=tuple(previous[:MAX_PREVIOUS]))


def retired(stored: Trust) -> Trust:
    """What is kept of an issued Secret that is gone, once no route needs it."""
    return Trust(previous=_replaced_now(stored.ca) if stored.ca else stored.previous, created=stored.created)


def _replaced_now(bundle: bytes) -> tuple[PreviousCA, ...]:
    now = time.monotonic()
    return tuple(PreviousCA(each, now) for each in split(bundle))


class Overlap:
    """Forgets each previous CA when its time is over. A longer overlap then does not bring it back."""

    def __init__(self, store: RouteStore) -> None:
        self._store = store
        self._queue = WorkQueue("CA overlap", self._reconcile)

    async def run(self) -> None:
        with self._store.trust_changed.listening(self._follow):
            await self._queue.run()

    def _follow(self, namespace: str) -> None:
        tenant = self._store.tenants.get(namespace)
        if tenant and any(trust.previous for trust in tenant.trust.values()):
            self._queue.add(namespace)

    async def _reconcile(self, namespace: str) -> float | None:
        tenant, now, remaining = self._store.tenants.get(namespace), time.monotonic(), list[float]()
        for source, trust in list(tenant.trust.items()) if tenant else ():
            seconds = self._seconds(namespace, source)
            kept = tuple(each for each in trust.previous if now < each.replaced_at + seconds)
            remaining += (each.replaced_at + seconds - now for each in kept)
            self._store.store_trust(namespace, source, trust._replace(previous=kept))
        return min(remaining, default=None)

    def _seconds(self, namespace: str, source: CASource | Issuer) -> float:
        if source is ISSUED:
            return ISSUED_SECONDS
        targets = (route.target for route in self._store.routes(namespace).values())
        return min((each.ca_overlap for each in targets if each.ca == source), default=0)
