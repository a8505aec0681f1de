"""Asking the API server which rights a user holds."""

import asyncio
import secrets
import time

from cachetools import TTLCache
from msgspec import Struct, field, to_builtins

from proxy.budgets.budget import Budgets
from proxy.kube.api import API
from proxy.model.admission import User
from proxy.model.names import ANY
from proxy.validation.rights import Right

# Long enough for one `kubectl apply` of many routes. A refusal is not kept, so a new Role counts at once.
_CACHE_SECONDS = 5
# The access reviews that one route has in flight.
_BATCH = 16

_EVERY_RIGHT = Right("*", "*", "", "*")
# A Role on `pods/*` grants nothing, yet it would match an access review that is spelled the same. So for
# every subresource we ask about a random one, which only a Role on the resource `*` can grant.
_ANY_SUBRESOURCE = f"any-{secrets.token_hex(8)}"
_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"


class _Status(Struct):
    allowed: bool = False


class _AccessReview(Struct):
    status: _Status = field(default_factory=_Status)


async def holds(api: API, user: User, namespace: str, right: Right, name: str = "") -> bool:
    """Whether the user has the right on the named object, or else on all. Raises APIError."""
    if right.subresource == ANY:
        right = right._replace(subresource=_ANY_SUBRESOURCE)
    attributes = {"namespace": namespace, "name": name, "version": "*", **right._asdict()}
    return await is_allowed(api, user, resourceAttributes=attributes)


async def is_allowed(api: API, user: User, **attributes: object) -> bool:
    """One SubjectAccessReview, with its `resourceAttributes` or `nonResourceAttributes`."""
    spec = to_builtins(user) | attributes
    spec["user"] = spec.pop("username")
    return (await api.send("POST", _REVIEWS, {"spec": spec}, _AccessReview)).status.allowed


class AccessReviews:
    def __init__(self, api: API, budgets: Budgets) -> None:
        self._api, self._budgets = api, budgets
        self._held: TTLCache[tuple[bytes, str, Right], bool] = TTLCache(
            10_000, _CACHE_SECONDS, time.monotonic
        )
        self._holds_all: TTLCache[bytes, bool] = TTLCache(1024, _CACHE_SECONDS, time.monotonic)

    async def missing(self, user: User, namespace: str, rights: list[Right]) -> list[Right]:
        """Those of the rights that the user lacks in the namespace. Raises APIError if that is unknown."""
        who, loop = user.digest(), self._budgets.of(namespace).loop
        if await self._holds_everything(user, who):
            return []
        missing, unknown = [], [right for right in rights if (who, namespace, right) not in self._held]
        for start in range(0, len(unknown), _BATCH):
            batch = unknown[start : start + _BATCH]
            asked = (loop.measure(self._may(user, namespace, right)) for right in batch)
            for right, allowed in zip(batch, await asyncio.gather(*asked), strict=True):
                if allowed:
                    self._held[who, namespace, right] = True
                else:
                    missing.append(right)
        return missing

    async def _may(self, user: User, namespace: str, right: Right) -> bool:
        """A patch can make any change that an update can, and reaches a webhook as an UPDATE too."""
        if await holds(self._api, user, namespace, right):
            return True
        return right.verb == "update" and await holds(
            self._api, user, namespace, right._replace(verb="patch")
        )

    async def _holds_everything(self, user: User, who: bytes) -> bool:
        """One question instead of thousands, when a cluster's administrator applies every tenant's routes."""
        if (known := self._holds_all.get(who)) is None:
            known = self._holds_all[who] = await holds(self._api, user, "", _EVERY_RIGHT)
        return known
