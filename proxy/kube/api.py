"""The Kubernetes API as plain paths and JSON.

Generated models are slow to build and drop what they do not know, so answers are decoded here, into only the
fields that a caller reads.
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
from cachetools import TTLCache
from multidict import CIMultiDict

from proxy import __version__
from proxy.kube.login import ERRORS, Login, log_in
from proxy.model import wire
from proxy.model.admission import Status
from proxy.model.messages import CommandError

T = TypeVar("T")

JSON = "application/json"
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_MERGE_PATCH = "application/strategic-merge-patch+json"

# Any one request but a watch. A page of a list takes well under a second.
TIMEOUT = 15.0
# Connecting takes milliseconds. Giving up early lets a replica come back soon after its link does.
_CONNECT_SECONDS = 3
# API Priority and Fairness asks for up to 32 s.
_LONGEST_RETRY_AFTER = 60


class APIError(CommandError):
    """A request failed. `code` is the HTTP status, or 0 if the API server did not answer."""

    def __init__(self, code: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.headers = CIMultiDict(headers or {})  # The answer's. A refusal can carry warnings too.

    @property
    def is_refusal(self) -> bool:
        """Whether trying again is unlikely to help until somebody changes something."""
        return self.code in (400, 403, 404, 413, 422)


class API:
    def __init__(self, login: Login, pooled: aiohttp.ClientSession, unpooled: aiohttp.ClientSession) -> None:
        self.namespace = login.namespace
        self._login, self._pooled, self._unpooled = login, pooled, unpooled
        # By method and path, for whatever was answered with Retry-After.
        self._not_before: TTLCache[tuple[str, str], float] = TTLCache(
            1024, _LONGEST_RETRY_AFTER, time.monotonic
        )

    async def get(self, path: str, type_: type[T], **options: Any) -> T:
        return await self.send("GET", path, None, type_, **options)

    async def find(self, path: str, type_: type[T], **options: Any) -> T | None:
        """None if there is no such object."""
        try:
            return await self.get(path, type_, **options)
        except APIError as error:
            if error.code != 404:
                raise
            return None

    async def send(self, method: str, path: str, body: object, type_: type[T], **options: Any) -> T:
        async with self.open(method, path, body, **options) as response:
            return wire.read(type_, await response.read())

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        content_type: str = JSON,
        timeout: float = TIMEOUT,
        new_connection: bool = False,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Make a request. Whatever goes wrong with it, also while its answer is read, is an APIError.

        A kept connection may have gone silent, which costs a whole timeout to find out. `new_connection` is
        for requests that cannot afford that.
        """
        if (not_before := self._not_before.get((method, path))) is not None:
            await asyncio.sleep(not_before - time.monotonic())
        sent = {"Accept": JSON, "Content-Type": content_type, "User-Agent": f"webhook-proxy/{__version__}"}
        sent.update(headers or {})
        session = self._unpooled if new_connection else self._pooled

        async def request() -> aiohttp.ClientResponse:
            return await session.request(
                method,
                self._login.server + path,
                params=query,
                data=None if body is None else json.dumps(body),
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
                **await self._login.options(sent),
            )

        try:
            credential = await self._login.credential()  # A person who logs in is not held to the timeout.
            async with asyncio.timeout(timeout) as limit:
                response = await request()
                if response.status == 401 and credential:  # Nothing was done, so any request may repeat.
                    response.close()
                    limit.reschedule(None)
                    await self._login.credential(refused=credential)
                    limit.reschedule(asyncio.get_running_loop().time() + timeout)
                    response = await request()
                async with response:
                    if response.status >= 400:
                        self._note_retry_after(method, path, response)
                        raise APIError(response.status, await _refusal(response), response.headers)
                    yield response
        except aiohttp.ConnectionTimeoutError:
            raise APIError(0, f"the API server did not answer within {_CONNECT_SECONDS} s") from None
        except TimeoutError:
            raise APIError(0, f"the API server did not answer within {timeout:.0f} s") from None
        except (aiohttp.ClientError, wire.MalformedError, *ERRORS) as error:
            raise APIError(0, f"cannot talk to the API server: {_cause(error)}") from None

    def _note_retry_after(self, method: str, path: str, response: aiohttp.ClientResponse) -> None:
        with suppress(ValueError):
            seconds = min(int(response.headers.get("Retry-After", "")), _LONGEST_RETRY_AFTER)
            self._not_before[method, path] = time.monotonic() + seconds


async def _refusal(response: aiohttp.ClientResponse) -> str:
    with suppress(wire.MalformedError):
        if message := wire.read(Status, await response.read()).message:
            return message
    return f"the API server answered {response.status} {response.reason}"


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientHttpProxyError):  # Its own text can hold the proxy's password.
        return f"the HTTP proxy answered {error.status} {error.message}"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return f"the HTTP proxy at {error.host}:{error.port} cannot be reached: {error.strerror}"
    return str(error)


@asynccontextmanager
async def connect(kubeconfig: Path | None, context: str | None = None) -> AsyncIterator[API]:
    """Reach the cluster that kubectl would with these flags, as the same user."""
    login = await log_in(kubeconfig, context)
    async with _session(force_close=False) as pooled, _session(force_close=True) as unpooled:
        yield API(login, pooled, unpooled)


def _session(*, force_close: bool) -> aiohttp.ClientSession:
    # Connections have no limit. Each caller bounds itself, so that none can keep the Lease waiting.
    connector = aiohttp.TCPConnector(limit=0, force_close=force_close)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
