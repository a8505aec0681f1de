"""Get, list and watch of the collections that the sidecar answers itself.

A view only has to give snapshots. Selectors, pages, events and bookmarks are derived from those here. Every
resourceVersion is one of the API server's, so a client can carry on after the sidecar has restarted.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, suppress
from typing import NamedTuple, Protocol

from aiohttp import web

from proxy.model import wire
from proxy.model.sidecar import Object
from proxy.routing.selectors import Term, selects
from proxy.sidecar.upstream import JSON, Caller, StatusError

# For a watch that names no timeout. It is the least that the API server would allow.
_WATCH_SECONDS = 1800
# A Role can grant `get` on its own Namespace, but no watch of the collection. So the object is polled.
_POLL_SECONDS = 2

_COMMA = re.compile(r",(?![^(]*\))")
_COMPARISON = re.compile(r"\s*([-\w./]+)\s*(==?|!=)\s*([-\w.]*)\s*")
_SET = re.compile(r"\s*([-\w./]+)\s+(in|notin)\s*\(([-\w.,\s]*)\)\s*")
_PRESENCE = re.compile(r"\s*(!?)\s*([-\w./]+)\s*")
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn"}


class Snapshot(NamedTuple):
    version: str
    objects: Mapping[str, Object]  # By name. An object with no `kind` existed, in a state that is unknown.


class View(Protocol):
    async def read(self, version: str = "") -> Snapshot:
        """As it was at that resourceVersion, or else as it is."""

    def follow(self, snapshot: Snapshot) -> AsyncGenerator[Snapshot]:
        """The states that come after this one."""


class OwnNamespace(NamedTuple):
    caller: Caller
    name: str

    async def read(self, version: str = "") -> Snapshot:
        namespace = await self.caller.get(f"/api/v1/namespaces/{self.name}")
        current = namespace["metadata"]["resourceVersion"]
        if version and version != current:
            return Snapshot(
                version, {self.name: {"metadata": {"name": self.name, "resourceVersion": version}}}
            )
        return Snapshot(current, {self.name: namespace})

    async def follow(self, snapshot: Snapshot) -> AsyncGenerator[Snapshot]:
        while True:
            yield await self.read()
            await asyncio.sleep(_POLL_SECONDS)


class Empty(NamedTuple):
    version: str

    async def read(self, version: str = "") -> Snapshot:
        return Snapshot(version or self.version, {})

    async def follow(self, snapshot: Snapshot) -> AsyncGenerator[Snapshot]:
        yield await asyncio.Future[Snapshot]()


class Reading:
    """One request to read objects of one kind."""

    def __init__(self, request: web.BaseRequest, api_version: str, kind: str, name: str = "") -> None:
        self._request, self._query = request, request.query
        self._type = {"apiVersion": api_version, "kind": kind}
        preferred = (each for each in request.headers.get("Accept", "").split(",") if "as=Table" not in each)
        self._only_metadata = "as=PartialObjectMetadata" in next(preferred, "")
        if self._only_metadata:
            self._type = {"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata"}
        self._labels = tuple(_terms(self._query.get("labelSelector", "")))
        self._fields = tuple(
            _terms(f"metadata.name={name}" if name else self._query.get("fieldSelector", ""))
        )
        known = {"metadata.name", "metadata.namespace", *(["status.phase"] if kind == "Namespace" else [])}
        if unknown := {term.key for term in self._fields} - known:
            raise StatusError(400, f"field label not supported: {min(unknown)}")

    def select(self, snapshot: Snapshot) -> dict[str, Object]:
        def is_selected(each: Object) -> bool:
            fields = {"metadata.name": each["metadata"]["name"], "metadata.namespace": ""}
            fields["status.phase"] = each.get("status", {}).get("phase", "")
            return selects(self._fields, fields) and selects(self._labels, each["metadata"].get("labels", {}))

        objects = sorted(snapshot.objects.items())
        return {name: each for name, each in objects if "kind" not in each or is_selected(each)}

    def shown(self, each: Object) -> Object:
        return self._type | ({"metadata": each["metadata"]} if self._only_metadata else each)

    async def list(self, view: View) -> web.StreamResponse:
        version, _, last = self._query.get("continue", "").partition("/")
        if self._query.get("resourceVersionMatch") == "Exact":
            version = self._query.get("resourceVersion", "")
        snapshot = await view.read(version)
        items = [each for name, each in self.select(snapshot).items() if name > last and "kind" in each]
        metadata = {"resourceVersion": snapshot.version}
        if 0 < (limit := self._number("limit")) < len(items):
            del items[limit:]
            metadata["continue"] = f"{snapshot.version}/{items[-1]['metadata']['name']}"
        listed = {
            "kind": f"{self._type['kind']}List",
            "metadata": metadata,
            "items": [*map(self.shown, items)],
        }
        return web.Response(body=wire.encode(self._type | listed), content_type=JSON)

    async def watch(self, view: View) -> web.StreamResponse:
        seconds = self._number("timeoutSeconds") or _WATCH_SECONDS
        version = self._query.get("resourceVersion", "").lstrip("0")
        initial = is_true(self._query.get("sendInitialEvents", str(not version)))
        response = web.StreamResponse(headers={"Content-Type": JSON})
        try:
            snapshot = await view.read("" if initial else version)
            await response.prepare(self._request)
            with suppress(TimeoutError):
                async with (
                    asyncio.timeout(seconds),
                    aclosing(self._events(view, snapshot, initial)) as events,
                ):
                    async for type_, each in events:
                        await response.write(wire.encode({"type": type_, "object": self.shown(each)}) + b"\n")
        except StatusError as error:
            if not response.prepared and error.code != 410:
                raise
            await response.prepare(self._request)
            await response.write(wire.encode({"type": "ERROR", "object": error.status}) + b"\n")
        return response

    async def _events(self, view: View, last: Snapshot, initial: bool) -> AsyncGenerator[tuple[str, Object]]:
        bookmarks, known = is_true(self._query.get("allowWatchBookmarks")), self.select(last)
        for each in known.values() if initial else ():
            yield "ADDED", each
        if bookmarks and is_true(self._query.get("sendInitialEvents")):
            end = {"k8s.io/initial-events-end": "true"}
            yield "BOOKMARK", {"metadata": {"resourceVersion": last.version, "annotations": end}}
        async with aclosing(view.follow(last)) as snapshots:
            async for snapshot in snapshots:
                current = self.select(snapshot)
                events = list(_differences(known, current, snapshot.version))
                if bookmarks and not events and snapshot.version != last.version:
                    events.append(("BOOKMARK", {"metadata": {"resourceVersion": snapshot.version}}))
                for event in events:
                    yield event
                known, last = current, snapshot

    def _number(self, parameter: str) -> int:
        try:
            return int(self._query.get(parameter) or 0)
        except ValueError:
            raise StatusError(400, f"{parameter} must be a number") from None


def is_true(parameter: str | None) -> bool:
    """As the API server reads a flag in a query."""
    return parameter is not None and parameter.lower() not in ("0", "false")


def _differences(before: Object, after: Object, version: str) -> Iterator[tuple[str, Object]]:
    for name, each in before.items():
        if name not in after:
            yield "DELETED", each | {"metadata": each["metadata"] | {"resourceVersion": version}}
    for name, each in after.items():
        if before.get(name) != each:
            yield "MODIFIED" if name in before else "ADDED", each


def _terms(selector: str) -> Iterator[Term]:
    for text in filter(str.strip, _COMMA.split(selector)):
        if found := _COMPARISON.fullmatch(text) or _SET.fullmatch(text):
            yield Term(found[1], _OPERATORS[found[2]], frozenset(map(str.strip, found[3].split(","))))
        elif found := _PRESENCE.fullmatch(text):
            yield Term(found[2], "DoesNotExist" if found[1] else "Exists", frozenset())
        else:
            raise StatusError(400, f"the selector cannot be read at {text!r}")
