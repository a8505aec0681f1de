"""The questions that self-recovery asks the API server, and only while a backend cannot be reached."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, TypeVar
from urllib.parse import quote
from weakref import WeakValueDictionary

from cachetools import TTLCache

from proxy.budgets.budget import Budgets
from proxy.kube.api import API, APIError
from proxy.kube.lists import Collection, pages
from proxy.model import names, wire
from proxy.model.admission import Labels, User
from proxy.model.workloads import WORKLOAD_RESOURCES, Workload, Written
from proxy.routing.route import Route
from proxy.validation.access import holds
from proxy.validation.rights import Right

log = logging.getLogger(__name__)

T = TypeVar("T")

# One look-up serves all the webhooks of a write, and a controller that retries finds a new ReplicaSet soon.
CACHE_SECONDS = 2
# This includes the wait for the namespace's budget. It is half of a webhook's default timeout.
TIMEOUT = 5


class ClusterLookups:
    """A namespace has one look-up under way at a time, and pays for it from its budget."""

    def __init__(self, api: API, budgets: Budgets) -> None:
        self._api, self._budgets = api, budgets
        self._answers: TTLCache[Hashable, asyncio.Task[Any]] = TTLCache(1024, CACHE_SECONDS, time.monotonic)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def may_change(self, user: User, route: Route) -> bool:
        namespace, name = route.metadata.namespace, route.metadata.name

        async def ask() -> bool:
            for verb in ("patch", "update"):
                await self._pay_for_request(namespace)
                if await holds(self._api, user, namespace, Right(names.GROUP, names.PLURAL, "", verb), name):
                    return True
            return False

        return await self._answer(namespace, ("access", user.digest(), name), ask) or False

    async def pod_labels(self, namespace: str, name: str) -> Labels:
        async def ask() -> Labels | None:
            await self._pay_for_request(namespace)
            path = f"/api/v1/namespaces/{namespace}/pods/{quote(name, safe='')}"
            pod = await self._api.find(path, Written)
            return pod.metadata.labels if pod else None

        return await self._answer(namespace, ("pod", name), ask) or {}

    async def workloads(self, namespace: str, selector: Labels) -> Sequence[Workload]:
        async def ask() -> list[Workload]:
            selected = []
            for resource in WORKLOAD_RESOURCES:  # The API server cannot select by a template's labels.
                path = f"/apis/apps/v1/namespaces/{namespace}/{resource}"
                await self._pay_for_request(namespace)
                async for page in pages(self._api, Collection(path, new_connection=False)):
                    for item in page.items or ():
                        workload = wire.read(Written, item)
                        if selector.items() <= (workload.spec.template.metadata.labels or {}).items():
                            selected.append(Workload.of(resource, workload))
                    if page.metadata.next_page:
                        await self._pay_for_request(namespace)
            return selected

        return await self._answer(namespace, ("workloads", *selector.items()), ask) or ()

    async def _answer(self, namespace: str, question: Hashable, ask: Callable[[], Awaitable[T]]) -> T | None:
        """None if the look-up failed. It outlasts a review that gives up, so that a retry finds it done."""
        task: asyncio.Task[T | None] | None = self._answers.get((namespace, question))
        if task is None:
            task = self._answers[namespace, question] = asyncio.create_task(self._look_up(namespace, ask))
        return await asyncio.shield(task)

    async def _look_up(self, namespace: str, ask: Callable[[], Awaitable[T]]) -> T | None:
        try:
            async with asyncio.timeout(TIMEOUT), self._locks.setdefault(namespace, asyncio.Lock()):
                return await self._budgets.of(namespace).loop.measure(ask())
        except (APIError, TimeoutError, wire.MalformedError) as error:
            cause = str(error) or f"it took over {TIMEOUT} s"
            log.warning("a look-up for selfRecovery failed", extra={"namespace": namespace, "cause": cause})
            return None

    async def _pay_for_request(self, namespace: str) -> None:
        budget = self._budgets.of(namespace)
        await budget.loop.wait()
        await budget.api_writes.wait()
        budget.api_writes.charge(1)
