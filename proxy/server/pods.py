"""Which running Pods have an address, without a copy of all Pods.

A look-up is a watch with a field selector for one address. So it hears at once of a Pod that reports the
address late, ends, or takes the address over, and it costs nothing while none does.

That selector sees only a Pod's first address. A dual-stack Pod's second one is found by a scan, which reads
all Pods page by page and keeps none. One scan serves all look-ups that are due. It stops after the first page
unless that shows second addresses of a wanted family, which is rare: the API server calls through the
Service, whose family is nearly always that of the Pods' first addresses.
"""

import asyncio
import time
from collections.abc import Callable, Mapping, Set
from enum import Enum, auto
from functools import partial

from msgspec import Struct, field

from proxy.budgets.budget import Budgets
from proxy.kube.api import API
from proxy.kube.backoff import log_failure
from proxy.kube.lists import Collection, pages
from proxy.kube.watch import Key, Unusable, Watch
from proxy.model import wire
from proxy.model.objects import LabelledMetadata, Object, ServiceSpec
from proxy.model.patterns import Namespaces
from proxy.routing.table import RouteTable

# A Pod's address is reported one or two seconds after its first container starts.
SETTLE_SECONDS = 3
_RESCAN_SECONDS, _RETRY_SECONDS = 60, 5
_SCAN_SHARE = 0.2  # Scans run for at most this part of the time, however many Pods there are.
_WATCH_SECONDS = 600
_MAX_LABELS = 64  # A Pod with more is kept without them, so that its owner cannot fill the memory.

_PODS = "/api/v1/pods"
# A finished Pod keeps an address that another may have by now. One on the host's network shows its node's.
_RUNNING = "spec.hostNetwork=false,status.phase!=Succeeded,status.phase!=Failed"

Labels = Mapping[str, str]


class _Address(Struct):
    ip: str = ""


class _PodStatus(Struct):
    addresses: list[_Address] = field(default_factory=list, name="podIPs")


class _Pod(Object, kw_only=True):
    metadata: LabelledMetadata = field(default_factory=LabelledMetadata)
    status: _PodStatus = field(default_factory=_PodStatus)

    @property
    def labels(self) -> Labels:
        labels = self.metadata.labels or {}
        return labels if len(labels) <= _MAX_LABELS else {}


class _ServiceReference(Struct):
    namespace: str
    name: str


class _APIServiceSpec(Struct):
    service: _ServiceReference | None = None


class _APIService(Object, kw_only=True):
    spec: _APIServiceSpec = field(default_factory=_APIServiceSpec)


class _Scan(Enum):
    TOO_EARLY = auto()  # A Pod may have yet to report the address.
    DUE = auto()
    DONE = auto()


class Lookup:
    """What is known of one address. It stays current until it is closed."""

    _timer: asyncio.TimerHandle  # For the next scan.

    def __init__(self, address: str, watch: Callable[..., Watch[_Pod]], due: "asyncio.Queue[Lookup]") -> None:
        self.address = address
        self.needs_rescans = True
        self._first: dict[Key, Labels] = {}  # The Pods whose first address it is.
        self._second: dict[Key, Labels] = {}  # Those whose second address it was at the last scan.
        self._due, self._changed = due, asyncio.Event()
        self._watch = watch(self._apply, _WATCH_SECONDS, on_current=lambda _: self.notify())
        self._task = asyncio.create_task(self._watch.run())
        self._start_settling()

    @property
    def pods(self) -> Mapping[Key, Labels]:
        return (self._first or self._second) if self._watch.listed.is_set() else {}

    @property
    def is_settled(self) -> bool:
        """Whether a Pod with this address would have been found by now."""
        return self._scan is _Scan.DONE and self._watch.listed.is_set()

    async def changed(self) -> None:
        await self._changed.wait()

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    def close(self) -> None:
        self._task.cancel()
        self._timer.cancel()
        self._scan = _Scan.TOO_EARLY  # So that a scan which is under way plans no other.
        self.notify()

    def scanned(self, found: dict[Key, Labels] | None, again_in: float | None) -> None:
        """`found` is None if the scan failed or was skipped."""
        if self._scan is _Scan.TOO_EARLY:
            return
        if found is not None:
            self._second, self._scan = found, _Scan.DONE
            self.notify()
        if again_in:
            self._timer = asyncio.get_running_loop().call_later(again_in, self._ask_for_scan)

    def _start_settling(self) -> None:
        self.vacant_since, self._scan = time.monotonic(), _Scan.TOO_EARLY
        self._timer = asyncio.get_running_loop().call_later(SETTLE_SECONDS, self._ask_for_scan)

    def _ask_for_scan(self) -> None:
        if self._scan is _Scan.TOO_EARLY:
            self._scan = _Scan.DUE
        if self._scan is _Scan.DONE and not self.needs_rescans:
            self.scanned(None, _RESCAN_SECONDS)
        elif not self._first:
            self._due.put_nowait(self)

    def _apply(self, key: Key, pod: _Pod | Unusable | None) -> None:
        if pod is not None:
            self._first[key] = pod.labels if isinstance(pod, _Pod) else {}
        elif self._first.pop(key, None) is not None and not self._first:
            self._timer.cancel()
            self._start_settling()  # The next Pod to get this address reports it late too.
        self.notify()


class Pods:
    def __init__(
        self, api: API, table: RouteTable, budgets: Budgets, own_namespace: str, named: Namespaces
    ) -> None:
        self._api, self._table, self._budgets, self._named = api, table, budgets, named
        self._version_path = f"/api/v1/namespaces/{own_namespace}/pods"
        self._aggregated: dict[Key, _ServiceReference] = {}
        collection = Collection("/apis/apiregistration.k8s.io/v1/apiservices")
        self.api_services = Watch(api, collection, _APIService, self._apply_api_service, _WATCH_SECONDS)
        self._due: asyncio.Queue[Lookup] = asyncio.Queue()
        self._second_families: set[int] = set()  # Those of the second addresses that the last scan saw.

    def look_up(self, address: str) -> Lookup:
        selected = f"status.podIP={address},{_RUNNING}"
        pods = Collection(_PODS, metadata_only=True, fields=selected, version_path=self._version_path)
        return Lookup(address, partial(Watch, self._api, pods, _Pod, budget_of=self._budgets.of), self._due)

    def needs_whole_scan(self, address: str) -> bool:
        return _family(address) in self._second_families

    def belongs_to_tenant(self, pod: Key, labels: Labels) -> bool:
        """Only the flags exclude a namespace here. A policy that disables its routes shows no trust in it."""
        namespace = pod[0]
        if namespace in self._table.policy.excluded_namespaces or namespace in self._named:
            return False
        return not any(
            self._selects(each, labels) for each in self._aggregated.values() if each.namespace == namespace
        )

    async def run(self) -> None:
        """Make the scans that are due."""
        while True:
            due = {await self._due.get(), *(self._due.get_nowait() for _ in range(self._due.qsize()))}
            started = time.monotonic()
            try:
                found = await self._scan({each.address for each in due})
            except Exception as error:
                log_failure("scan of Pods", error)
                self._second_families = set()
                for lookup in due:
                    lookup.scanned(None, _RETRY_SECONDS)
                continue
            for lookup in due:
                again_in = _RESCAN_SECONDS if self.needs_whole_scan(lookup.address) else None
                lookup.scanned(found.get(lookup.address, {}), again_in)
            await asyncio.sleep((time.monotonic() - started) * (1 / _SCAN_SHARE - 1))

    async def _scan(self, addresses: Set[str]) -> dict[str, dict[Key, Labels]]:
        found: dict[str, dict[Key, Labels]] = {}
        families: set[int] = set()
        async for page in pages(self._api, Collection(_PODS, fields=f"status.podIP!=,{_RUNNING}")):
            for item in page.items or ():
                pod = wire.read(_Pod, item)
                for second in pod.status.addresses[1:]:
                    families.add(_family(second.ip))
                    if second.ip in addresses:
                        key = (pod.metadata.namespace, pod.metadata.name)
                        found.setdefault(second.ip, {})[key] = pod.labels
            self._second_families = families
            if families.isdisjoint(map(_family, addresses)):
                break
        return found

    def _selects(self, reference: _ServiceReference, labels: Labels) -> bool:
        """A Service without a selector may lead to any Pod of its namespace."""
        tenant = self._table.tenants.get(reference.namespace)
        service = tenant.services.get(reference.name) if tenant else None
        return isinstance(service, ServiceSpec) and (service.selector or {}).items() <= labels.items()

    def _apply_api_service(self, key: Key, found: _APIService | Unusable | None) -> None:
        if isinstance(found, _APIService) and found.spec.service:
            self._aggregated[key] = found.spec.service
        else:
            self._aggregated.pop(key, None)


def _family(address: str) -> int:
    return 6 if ":" in address else 4
