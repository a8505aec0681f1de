"""A scan's requests: paced, repeated when the API server asks for that, and never a real write."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple
from urllib.parse import quote

from msgspec import Raw, Struct

from proxy.kube.api import API, APIError
from proxy.kube.lists import Collection, pages
from proxy.model import findings, wire
from proxy.model.discovery import Served
from proxy.model.objects import Object
from proxy.tools.scan.bodies import Manifest

_DRY_RUN = {"dryRun": "All", "fieldManager": findings.FIELD_MANAGER}
_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
# A review can take 30 s for the mutating webhooks and as long for the others.
_DRY_RUN_SECONDS = 65
_ATTEMPTS = 10  # As client-go.
_SILENT_ATTEMPTS = 3  # Each can take a whole timeout.
_LONGEST_PAUSE = 60  # API Priority and Fairness asks for up to 32 s.
_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')


class Reply(NamedTuple):
    """What came of a dry run. Webhooks may have answered even if it was refused."""

    report: findings.Findings
    error: APIError | None


class _Answer(NamedTuple):
    body: bytes
    report: findings.Findings


class _Access(Struct):
    allowed: bool


class _AccessReview(Struct):
    status: _Access


def is_fatal(error: APIError) -> bool:
    """Whether no other request would fare better."""
    return error.code in (0, 401)


class Client:
    def __init__(self, api: API, namespace: str, qps: float) -> None:
        self.namespace = namespace
        self._api, self._interval = api, 1 / qps
        self._turn = asyncio.Lock()
        self._next = 0.0

    def path(self, served: Served, name: str = "") -> str:
        root = f"/apis/{served.group}" if served.group else "/api"
        collection = f"{root}/{served.version}/namespaces/{self.namespace}/{served.resource}"
        return f"{collection}/{quote(name, safe='')}" if name else collection

    async def items(self, path: str, *, metadata_only: bool = False) -> AsyncIterator[Raw]:
        """Each object once. A list that breaks off, or expires under a slow reader, is begun again."""
        collection = Collection(path, metadata_only=metadata_only, new_connection=False)
        seen: set[tuple[str, str]] = set()
        failures = 0
        while True:
            try:
                await self._wait_for_turn()
                async for page in pages(self._api, collection):
                    for item in page.items or ():
                        metadata = wire.read(Object, item).metadata
                        if (key := (metadata.namespace, metadata.name)) not in seen:
                            seen.add(key)
                            failures = 0
                            yield item
                return
            except APIError as error:
                failures += 1
                if not self._pauses_for(error, failures):
                    raise

    async def read(self, served: Served, name: str) -> bytes | None:
        """None if the object is gone."""
        try:
            return (await self._request("GET", self.path(served, name), None, {})).body
        except APIError as error:
            if error.code != 404:
                raise
            return None

    async def may(self, verb: str, served: Served) -> bool:
        """A dry run's own 403 could as well be a quota's or a webhook's."""
        wanted = {"verb": verb, "group": served.group, "resource": served.resource}
        review = {"spec": {"resourceAttributes": wanted | {"namespace": self.namespace}}}
        answer = await self._request("POST", _ACCESS_REVIEWS, review, _DRY_RUN)
        return wire.read(_AccessReview, answer.body).status.allowed

    async def dry_run(self, operation: str, served: Served, body: Manifest) -> Reply:
        method, path = "POST", self.path(served)
        if operation == "UPDATE":
            method, path = "PUT", self.path(served, body["metadata"]["name"])
        try:
            return Reply((await self._request(method, path, body, _DRY_RUN)).report, None)
        except APIError as error:
            if is_fatal(error):
                raise
            return Reply(_report(error.headers.getall("Warning", ())), error)

    async def _request(self, method: str, path: str, body: object, query: dict[str, str]) -> _Answer:
        attempt = 1
        while True:
            await self._wait_for_turn()
            try:
                async with self._api.open(method, path, body, query=query, timeout=_DRY_RUN_SECONDS) as got:
                    return _Answer(await got.read(), _report(got.headers.getall("Warning", ())))
            except APIError as error:
                if not self._pauses_for(error, attempt):
                    raise
                attempt += 1

    async def _wait_for_turn(self) -> None:
        async with self._turn:
            while (wait := self._next - time.monotonic()) > 0:  # A pause may begin meanwhile.
                await asyncio.sleep(wait)
            self._next = time.monotonic() + self._interval

    def _pauses_for(self, error: APIError, attempts: int) -> bool:
        """Whether the request is worth repeating. If it is, every request waits, and not only this one."""
        asked = error.headers.get("Retry-After", "")
        seconds = min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else 1
        is_busy = error.code == 429 or (error.code >= 500 and bool(asked))
        if attempts >= (_ATTEMPTS if error.code else _SILENT_ATTEMPTS):
            return False
        if not (is_busy or error.code in (0, 410)):  # 410 is a list that has expired.
            return False
        if _report(error.headers.getall("Warning", ())).findings:  # A webhook may deny with any code.
            return False
        self._next = max(self._next, time.monotonic() + seconds)
        return True


def _report(warnings: Iterable[str]) -> findings.Findings:
    return findings.decode(
        re.sub(r"\\(.)", r"\1", text) for header in warnings for text in _WARNING.findall(header)
    )
