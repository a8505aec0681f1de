"""Events on a route, since tenants cannot read the proxy's log.

Occurrences with one route, reason and subject are a *series*, which is one Event. The first is written at
once. The rest only raise a count in memory, which is written now and then with the latest message. New
Events are written before counts, so a flood of repeats hides no news.

Events use only the spare of a namespace's budget, so a flood of them does not delay its routes' status. Its
Events are written one at a time, so a webhook that holds them up holds up no other namespace's.
"""

import logging
import math
import secrets
import socket
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from proxy.budgets.budget import Budgets
from proxy.controllers import decisions
from proxy.kube.api import API, MERGE_PATCH, APIError
from proxy.kube.queue import WorkQueue
from proxy.model import admission, names, wire
from proxy.model.objects import Metadata, Object
from proxy.routing.route import Route
from proxy.telemetry.calls import Call

log = logging.getLogger(__name__)

# Anybody who is denied causes an Event, so each counts as this many of the namespace's API writes.
_WEIGHT = 4
# One Event is written at most this often.
REPEAT_SECONDS = 5
# A series ends after this long without an occurrence, well before the API server drops its Event at an hour.
IDLE_SECONDS = 600
MAX_SERIES = 64  # For a namespace. With their messages they take about 100 KB.
WRITES_PER_SECOND = 50  # For a replica.
MAX_MESSAGE = 1024  # The API's limit for an Event's note.
# Writing an Event may wait for the very webhook that it is about. This many namespaces can wait at once.
_WRITERS = 128
_ATTEMPTS = 3
# Ends each Event's name. By it, any replica knows the review of an Event that any other wrote.
_SUFFIX = f".{names.PROXY}"


class _Service(Metadata):
    """Stands in a series where a route does."""


@dataclass(slots=True)
class _Series:
    route: Metadata
    reason: str
    name: str
    first_seen: float  # This and `last_seen` are for the Event. The other times are monotonic.
    last_seen: float = 0
    message: str = ""
    count: int = 0
    attempts: int = 0  # How many are left for writing the count. None are once it is written.
    attempted_at: float = -math.inf
    exists: bool = False

    @property
    def due(self) -> float:
        """When it is to be written, or to end if there is nothing to write."""
        return self.attempted_at + (REPEAT_SECONDS if self.attempts else IDLE_SECONDS)


class Events:
    def __init__(self, api: API, budgets: Budgets) -> None:
        self._api, self._budgets = api, budgets
        self._series: dict[str, dict[Hashable, _Series]] = {}  # By namespace.
        self._queue = WorkQueue(
            "Events",
            self._reconcile,
            _WRITERS,
            budget_of=budgets.of,
            writes=True,
            spare=True,
            per_second=WRITES_PER_SECOND,
        )

    async def run(self) -> None:
        await self._queue.run()

    def record(self, route: Route, reason: str, message: str, subject: Hashable = None) -> None:
        """Never waits or fails. `subject` keeps apart what should not be counted as a repeat."""
        self._count(route.metadata, reason, subject, lambda: message)

    def record_on_service(self, namespace: str, reason: str, message: str, subject: Hashable = None) -> None:
        """The same for the proxy's own Service, about what concerns no route."""
        self._count(_Service(names.PROXY, namespace), reason, subject, lambda: message)

    def observe(self, call: Call) -> None:
        if (reasons := decisions.reasons(call)) and not _is_own_event(call):
            hook = call.hook
            for reason in reasons:
                wording = partial(decisions.message, call, reason)
                self._count(hook.route.metadata, reason, (hook.type, hook.name), wording)

    def _count(self, route: Metadata, reason: str, subject: Hashable, wording: Callable[[], str]) -> None:
        known, key = self._series.setdefault(route.namespace, {}), (route.uid, reason, subject)
        if (series := known.get(key)) is None:
            if len(known) >= MAX_SERIES and not _end_quietest(known):
                return
            name = f"{route.name[:200].rstrip('.-')}.{secrets.token_hex(6)}{_SUFFIX}"
            series = known[key] = _Series(route, reason, name, time.time())
        # Wording a message can take parsing a huge object, so a namespace in debt keeps the last one.
        spare = self._budgets.of(route.namespace).loop.spare
        if not (series.count and spare.delay()):
            with spare.measuring():
                series.message = wording()[:MAX_MESSAGE]
        was_written = not series.attempts
        series.count, series.last_seen, series.attempts = series.count + 1, time.time(), _ATTEMPTS
        if was_written:
            self._queue.add_after(route.namespace, series.due - time.monotonic())

    async def _reconcile(self, namespace: str) -> float | None:
        known, now = self._series.get(namespace, {}), time.monotonic()
        for key in [key for key, each in known.items() if each.due <= now and not each.attempts]:
            del known[key]
        if not known:
            self._series.pop(namespace, None)
            return None
        if (first := min(known.values(), key=lambda each: each.due)).due <= now:
            self._budgets.of(namespace).api_writes.spare.charge(_WEIGHT)
            await self._attempt(first)
        return min(each.due for each in known.values()) - time.monotonic()

    async def _attempt(self, series: _Series) -> None:
        count = series.count
        series.attempted_at = time.monotonic()
        try:
            await self._write(series)
        except APIError as error:
            if error.code == (404 if series.exists else 409):  # It was deleted, or an answer was lost.
                series.exists = not series.exists
            else:
                fields = {"namespace": series.route.namespace, "code": error.code}
                log.info("an Event was not written", extra=fields)  # The error may quote a backend.
                if error.is_refusal:
                    series.attempts = 1
            series.attempts -= 1
        else:
            series.exists = True
            if series.count == count:
                series.attempts = 0

    async def _write(self, series: _Series) -> None:
        path = f"/api/v1/namespaces/{series.route.namespace}/events"
        if series.exists:
            await self._api.send(
                "PATCH", f"{path}/{series.name}", _latest(series), Object, content_type=MERGE_PATCH
            )
        else:
            await self._api.send("POST", path, _event(series), Object)


def _end_quietest(known: dict[Hashable, _Series]) -> bool:
    """Returns False if every series has something left to write."""
    written = [key for key, each in known.items() if not each.attempts]
    if written:
        del known[min(written, key=lambda key: known[key].attempted_at)]
    return bool(written)


def _is_own_event(call: Call) -> bool:
    """An Event about the review of an Event would be reviewed in turn, for ever."""
    request = call.request
    if not isinstance(request, admission.Request):
        return False
    return request.resource.resource == "events" and request.name.endswith(_SUFFIX)


def _event(series: _Series) -> dict[str, Any]:
    is_route = not isinstance(series.route, _Service)
    return {
        "metadata": {"name": series.name},
        "involvedObject": {
            "apiVersion": names.API_VERSION if is_route else "v1",
            "kind": names.KIND if is_route else "Service",
            "namespace": series.route.namespace,
            "name": series.route.name,
            "uid": series.route.uid,
        },
        "type": "Normal" if series.reason == decisions.WOULD_PATCH else "Warning",
        "reason": series.reason,
        "source": {"component": names.PROXY},
        "reportingComponent": names.PROXY,
        "reportingInstance": socket.gethostname(),
        "firstTimestamp": _timestamp(series.first_seen),
        **_latest(series),
    }


def _latest(series: _Series) -> dict[str, Any]:
    message = "".join(each if each.isprintable() else " " for each in series.message)
    return {
        "message": message.encode()[:MAX_MESSAGE].decode(errors="ignore"),
        "lastTimestamp": _timestamp(series.last_seen),
        "count": series.count,
    }


def _timestamp(seconds: float) -> str:
    return wire.timestamp(datetime.fromtimestamp(seconds, UTC))
