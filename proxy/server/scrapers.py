"""Which series a bearer token may read. The API server decides, by a TokenReview and an access review.

Anybody can send tokens, so the API server is asked about an unknown one only at a bounded rate. A token that
was granted before is checked again outside that bound, so a flood of bad tokens cannot lock a scraper out.

A replica that has lost the API server is the one whose metrics matter most. So while the API server does
not answer, an earlier grant stands. An unknown token is never served.
"""

import asyncio
import hashlib
import logging
import time
from enum import Enum, auto
from weakref import WeakValueDictionary

from aiohttp import web
from cachetools import TTLCache
from msgspec import Struct, field

from proxy.budgets.budget import Budgets
from proxy.kube.api import API, APIError
from proxy.model import names
from proxy.model.admission import User
from proxy.server.monitoring import AnonymousShares, unauthorized, wait_briefly
from proxy.validation.access import is_allowed

log = logging.getLogger(__name__)

# How long a decision is kept: a revoked right ends within a minute, and a new one counts within seconds.
GRANT_SECONDS, REFUSAL_SECONDS = 60, 5
_OUTAGE_SECONDS = 24 * 3600
_REMEMBERED = 4096
# Unknown tokens, from all addresses together. A new replica learns 600 scrapers in one interval of 30 s.
UNKNOWN_PER_SECOND, UNKNOWN_AT_ONCE = 20, 100
_API_SECONDS = 3  # This leaves time to serve from an earlier grant before Prometheus gives up.

_TOKEN_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"

_Key = tuple[bytes, str | None]  # A token's digest, and the namespace that it asks for.


class _Decision(Enum):
    GRANTED = auto()
    UNAUTHENTICATED = auto()
    FORBIDDEN = auto()


class _TokenStatus(Struct):
    authenticated: bool = False
    user: User = field(default_factory=User)


class _TokenReview(Struct):
    status: _TokenStatus = field(default_factory=_TokenStatus)


class Scrapers:
    def __init__(self, api: API, budgets: Budgets) -> None:
        self._api, self._budgets = api, budgets
        self._granted_at: TTLCache[_Key, float] = TTLCache(_REMEMBERED, _OUTAGE_SECONDS, time.monotonic)
        # Refusals, and grants that could not be checked again.
        self._recent: TTLCache[_Key, _Decision] = TTLCache(_REMEMBERED, REFUSAL_SECONDS, time.monotonic)
        self._asking: WeakValueDictionary[_Key, asyncio.Lock] = WeakValueDictionary()
        self._unknown = AnonymousShares(UNKNOWN_PER_SECOND, UNKNOWN_AT_ONCE, fraction=0.25)

    async def authorize(self, token: str, namespace: str | None, address: str) -> None:
        """Raises the HTTP error to answer with, unless the token may read the namespace's series, or all."""
        key = hashlib.sha256(token.encode()).digest(), namespace
        async with self._asking.setdefault(key, asyncio.Lock()):
            decision = self._remembered(key) or await self._decide(key, token, address)
        if decision is _Decision.UNAUTHENTICATED:
            raise unauthorized("the API server does not accept this token")
        if decision is _Decision.FORBIDDEN and namespace:
            raise web.HTTPForbidden(text=f"this token may not list {names.PLURAL} in {namespace}\n")
        if decision is _Decision.FORBIDDEN:
            raise web.HTTPForbidden(
                text="this token may not get the URL /metrics; for one namespace, add ?namespace=NAME\n"
            )

    def _remembered(self, key: _Key) -> _Decision | None:
        if (granted_at := self._granted_at.get(key)) and time.monotonic() < granted_at + GRANT_SECONDS:
            return _Decision.GRANTED
        return self._recent.get(key)

    async def _decide(self, key: _Key, token: str, address: str) -> _Decision:
        namespace, is_known = key[1], key in self._granted_at
        shares = [self._budgets.of(namespace or "").api_writes] if is_known else self._unknown.of(address)
        await wait_briefly(shares)
        for share in shares:
            share.charge(1)
        try:
            async with asyncio.timeout(_API_SECONDS):
                decision = await self._ask(token, namespace)
        except (APIError, TimeoutError) as error:
            if is_known and not (isinstance(error, APIError) and error.is_refusal):
                self._recent[key] = _Decision.GRANTED
                return _Decision.GRANTED
            cause = str(error) or "the API server did not answer in time"
            log.warning("a scraper's token cannot be checked", extra={"cause": cause})
            raise web.HTTPServiceUnavailable(
                text="the token cannot be checked; see the proxy's log\n"
            ) from None
        if decision is _Decision.GRANTED:
            self._granted_at[key] = time.monotonic()
        else:
            self._granted_at.pop(key, None)
            self._recent[key] = decision
        return decision

    async def _ask(self, token: str, namespace: str | None) -> _Decision:
        status = (
            await self._api.send("POST", _TOKEN_REVIEWS, {"spec": {"token": token}}, _TokenReview)
        ).status
        if not status.authenticated:
            return _Decision.UNAUTHENTICATED
        routes = {"namespace": namespace, "group": names.GROUP, "resource": names.PLURAL, "verb": "list"}
        if namespace and await is_allowed(self._api, status.user, resourceAttributes=routes):
            return _Decision.GRANTED
        if await is_allowed(
            self._api, status.user, nonResourceAttributes={"path": "/metrics", "verb": "get"}
        ):
            return _Decision.GRANTED
        return _Decision.FORBIDDEN
