"""What the cluster serves, polled into the table. Discovery cannot be watched."""

import asyncio
import logging

from proxy.kube.api import API, APIError
from proxy.kube.discovery import DiscoveryReader
from proxy.kube.queue import WorkQueue
from proxy.routing.table import RouteTable
from proxy.signals import Signal
from proxy.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

POLL_SECONDS = 2


class DiscoveryCache(DiscoveryReader):
    def __init__(self, api: API, table: RouteTable, metrics: Metrics) -> None:
        super().__init__(api)
        self.changed: Signal[[]] = Signal()
        self.listed = asyncio.Event()
        self._table, self._metrics, self._reading = table, metrics, asyncio.Lock()

    async def run(self) -> None:
        await WorkQueue[str]("discovery", lambda _: self._poll()).run({"/apis": ()})

    async def poll_now(self) -> None:
        """For a decision that should know of a CRD made a moment ago. A failure keeps the last result."""
        try:
            await self._poll()
        except APIError as error:
            log.debug("keeping the last discovery", extra={"cause": str(error)})

    async def _poll(self) -> float:
        async with self._reading:
            before = (self.current, self.recent)
            await self.refresh()
        if (self.current, self.recent) != before:
            self._table.discovery = self.current
            self.changed.fire()
        self.listed.set()
        self._metrics.source_synced.labels("discovery").set_to_current_time()
        return POLL_SECONDS
