"""Following a collection, and knowing how old the view of it is.

A watch that says nothing may have nothing to say, or may be dead. Only a list, or a watch that the API server
ended by itself, shows that the view was complete at some moment. So watches are kept short.

After any failure the collection is listed again. Resuming would be cheaper, but etcd may have been restored
from a backup meanwhile, and a watch from a revision of the lost history is accepted and stays silent.
"""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

import aiohttp
from msgspec import Raw, Struct

from proxy.budgets.stopwatch import measuring
from proxy.kube.api import API, APIError
from proxy.kube.backoff import FIRST_SECONDS, Backoff
from proxy.kube.lists import Collection, newest_version, pages
from proxy.kube.queue import Payer, WorkQueue
from proxy.model import wire
from proxy.model.admission import Status
from proxy.model.objects import Metadata, Object

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)
Key = tuple[str, str]  # (namespace, name)

# How long after the server should have ended a watch we take it for dead.
_GRACE_SECONDS = 5
# The longest pause between attempts. Writes wait for them, once the view is too old to admit any.
_RETRY_SECONDS = 2
_ABSENT_SECONDS = 0.5  # Between two looks at `is_served`.


class _Event(Struct):
    type: str
    object: Raw


class Unusable(NamedTuple):
    """An object that exists, but could not be read or applied."""

    metadata: Metadata
    cause: str


class Watch(Generic[T]):
    """Calls `apply` with each object that exists or changes, and with None for each that is gone.

    Whatever goes wrong with one object, `apply` hears of that one as Unusable, and the watch goes on.
    If `apply` is a coroutine function, the next object waits for it.
    `on_current` is told each later moment, on the monotonic clock, up to which `apply` has heard everything.
    A collection whose CRD may be absent has `is_served`, and counts as empty while that is false.

    With `budget_of`, each event's processor time is charged to the object's namespace. With `may_delay` too,
    the events of a namespace in debt wait, and only the latest of each object is applied. Lists never wait.
    """

    def __init__(
        self,
        api: API,
        collection: Collection,
        type_: type[T],
        apply: Callable[[Key, T | Unusable | None], Awaitable[None] | None],
        seconds: int,
        *,
        on_current: Callable[[float], None] = lambda _: None,
        is_served: Callable[[], Awaitable[bool]] | None = None,
        budget_of: Callable[[str], Payer] | None = None,
        may_delay: bool = False,
    ) -> None:
        self.collection = collection
        self.listed = asyncio.Event()
        self._api, self._handler, self._seconds, self._on_current = api, apply, seconds, on_current
        self._type, self._is_served = type_, is_served
        self._budget_of, self._may_delay = budget_of, may_delay
        self._keys: set[Key] = set()
        self._delayed: dict[Key, T | Unusable | None] = {}
        self._delays = WorkQueue(f"watch of {collection}", self._apply_delayed, budget_of=self._payer)
        self._version = ""  # Where to resume.
        self._awaiting_list: set[asyncio.Event] = set()
        self._round = asyncio.timeout(None)  # One list, and the watches that follow it.

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._delays.run())
            await self._follow()

    async def _follow(self) -> None:
        backoff = Backoff(f"watch of {self.collection}", _RETRY_SECONDS)
        while True:
            try:
                async with asyncio.timeout(None) as self._round:
                    while self._is_served and not await self._is_served():
                        await self._finish_list(time.monotonic(), set(self._awaiting_list), set(self._keys))
                        await asyncio.sleep(_ABSENT_SECONDS)
                    await self._list()
                    while not self._round.expired():
                        await self._watch()
                        backoff.reset()
                        await asyncio.sleep(FIRST_SECONDS)  # A server on its way down ends each at once.
            except Exception as error:
                if not self._round.expired():
                    await asyncio.sleep(backoff.after(error))

    def relist(self) -> asyncio.Event:
        """List now. The event is set once all that was stored before is applied."""
        self._awaiting_list.add(listed := asyncio.Event())
        with suppress(RuntimeError):  # Between two rounds, a list comes next anyway.
            self._round.reschedule(0)
        return listed

    async def _list(self) -> None:
        started, done, gone = time.monotonic(), set(self._awaiting_list), set(self._keys)
        async for page in pages(self._api, self.collection):
            for raw in page.items or ():
                found = self._decode(raw)
                gone.discard(key := _key(found))
                self._keys.add(key)
                await self._apply(key, found)
                await asyncio.sleep(0)
            self._version = page.metadata.resource_version
        await self._finish_list(started, done, gone)

    async def _finish_list(self, started: float, done: set[asyncio.Event], gone: set[Key]) -> None:
        for key in gone:
            self._keys.remove(key)
            await self._apply(key, None)
        self._on_current(started)
        self._awaiting_list -= done
        for listed in (self.listed, *done):
            listed.set()

    async def _watch(self) -> None:
        # Half of the time at most, which leaves the other half for riding out a restart of the API server.
        seconds, started = max(1, round(self._seconds * random.uniform(0.4, 0.5))), time.monotonic()
        query = {
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        options = self.collection.options("", query)
        async with self._api.open(
            "GET", self.collection.path, timeout=seconds + _GRACE_SECONDS, **options
        ) as response:
            async for line in _lines(response):
                await self._handle(line)
                await asyncio.sleep(0)  # A burst of events must not hold reviews up.
        ended = min(time.monotonic(), started + seconds)  # A process that was paused reads the end late.
        # An API server that has lost etcd, or whose etcd went back in time, still ends its watches in order.
        newest = await newest_version(self._api, self.collection)
        if newest.isdecimal() and self._version.isdecimal() and int(newest) < int(self._version):
            raise APIError(500, f"resourceVersion went back from {self._version} to {newest}")
        self._on_current(ended)

    async def _handle(self, line: bytes) -> None:
        decoding: list[float] = []  # Whose time it is shows only afterwards.
        with measuring(decoding.append):
            event = wire.read(_Event, line)
            if event.type == "ERROR":
                status = wire.read(Status, event.object)
                raise APIError(status.code or 500, status.message or "the watch failed")
            if event.type == "BOOKMARK":
                self._version = wire.read(Object, event.object).metadata.resource_version
                return
            changed = self._decode(event.object)
        key, self._version = _key(changed), changed.metadata.resource_version
        found = None if event.type == "DELETED" else changed
        if found is None:
            self._keys.discard(key)
        else:
            self._keys.add(key)
        if (budget := self._payer(key)) is None:
            await self._apply(key, found)
            return
        if self._may_delay and budget.loop.delay():
            self._delayed[key] = found
            self._delays.add(key)
        else:
            await budget.loop.measure(self._apply(key, found))
        budget.loop.charge(sum(decoding))

    def _payer(self, key: Key) -> Payer | None:
        namespace, name = key
        return self._budget_of(namespace or name) if self._budget_of else None  # A Namespace pays for itself.

    async def _apply_delayed(self, key: Key) -> None:
        if key in self._delayed:
            await self._apply(key, self._delayed[key])

    def _decode(self, raw: Raw) -> T | Unusable:
        try:
            return wire.read(self._type, raw)
        except wire.MalformedError as error:
            return Unusable(wire.read(Object, raw).metadata, str(error))

    async def _apply(self, key: Key, found: T | Unusable | None) -> None:
        self._delayed.pop(key, None)
        fields = {"source": str(self.collection), "namespace": key[0], "object": key[1]}
        if isinstance(found, Unusable):
            log.error("an object cannot be used", extra={**fields, "cause": found.cause})
        try:
            if applying := self._handler(key, found):
                await applying
        except Exception as error:
            log.exception("unexpected error", extra=fields)
            if isinstance(found, Object):
                await self._apply(key, Unusable(found.metadata, f"unexpected {type(error).__name__}"))


def _key(found: Object | Unusable) -> Key:
    return found.metadata.namespace, found.metadata.name


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """aiohttp's own `readline` refuses a line as long as a large route."""
    unfinished: list[bytes] = []
    async for chunk in response.content.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*unfinished, end])
            unfinished.clear()
        unfinished.append(rest)
