"""Reading what the cluster serves."""

import time
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from proxy.model import wire
from proxy.model.admission import Kind
from proxy.model.discovery import Discovery, Served
from proxy.model.objects import Object

if TYPE_CHECKING:  # The sidecar never logs in, and the library for that would take 34 MB in each Pod.
    from proxy.kube.api import API

AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_WRITES = {"create", "update", "patch", "delete"}

# A restarting API server lists its CRDs a moment late. Their entries must not be dropped in that moment.
_LINGER_SECONDS = 60


class _Subresource(Struct):
    subresource: str


class _Resource(Struct, rename="camel"):
    resource: str
    scope: str
    response_kind: Kind | None = None
    verbs: list[str] | None = None
    subresources: list[_Subresource] | None = None


class _Version(Struct):
    version: str
    resources: list[_Resource] | None = None
    freshness: str = ""


class _Group(Object):
    versions: list[_Version] | None = None


class _Groups(Struct):
    items: list[_Group]


class _Page(NamedTuple):
    etag: str = ""
    served: frozenset[Served] = frozenset()
    unknown: frozenset[tuple[str, str]] = frozenset()


class DiscoveryReader:
    """Keeps the last result when a read fails. A read costs next to nothing while nothing changes."""

    def __init__(self, api: "API") -> None:
        self._api = api
        self._pages: dict[str, _Page] = {}
        self._vanished: dict[Served, float] = {}
        self.current = Discovery()
        self.recent = Discovery()  # `current`, and what it held within the last minute.

    def unknown(self) -> set[tuple[str, str]]:
        """The (group, version) of each aggregated API that is down and has not listed its resources."""
        return {each for page in self._pages.values() for each in page.unknown}

    async def refresh(self) -> None:
        served = await self._read("/api") | await self._read("/apis")
        now = time.monotonic()
        if served != self.current.served:
            self._vanished.update(dict.fromkeys(self.current.served - served, now))
            self.current = Discovery(served)
        self._vanished = {each: at for each, at in self._vanished.items() if now - at < _LINGER_SECONDS}
        if (recent := served.union(self._vanished)) != self.recent.served:
            self.recent = Discovery(recent)

    async def _read(self, path: str) -> frozenset[Served]:
        page = self._pages.get(path, _Page())
        headers = {"Accept": AGGREGATED, "If-None-Match": page.etag}
        async with self._api.open("GET", path, headers=headers) as response:
            if response.status != 304:
                groups = wire.read(_Groups, await response.read())
                page = _Page(response.headers.get("ETag", ""), _served(groups), _unknown(groups))
                self._pages[path] = page
        return page.served


def served_in(page: bytes) -> frozenset[Served]:
    """`page` is the answer of `/api` or `/apis`, in the format AGGREGATED."""
    return _served(wire.read(_Groups, page))


def _unknown(groups: _Groups) -> frozenset[tuple[str, str]]:
    return frozenset(
        (group.metadata.name, version.version)
        for group in groups.items
        for version in group.versions or ()
        if version.freshness == "Stale" and not version.resources
    )


def _served(groups: _Groups) -> frozenset[Served]:
    return frozenset(
        Served(
            group.metadata.name,
            version.version,
            resource.resource,
            resource.response_kind.kind if resource.response_kind else "",
            resource.scope == "Namespaced",
            frozenset(each.subresource for each in resource.subresources or ()),
            writable=not _WRITES.isdisjoint(resource.verbs or ()),
        )
        for group in groups.items
        for version in group.versions or ()
        for resource in version.resources or ()
    )
