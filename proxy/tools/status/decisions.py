"""What the proxy's Events say: the routes' recent decisions, and the callers that it refused.

Whoever may edit a namespace can write anything in its Events.
"""

import re
from contextlib import suppress
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Raw, Struct, field

from proxy.controllers.decisions import FAILED_OPEN
from proxy.kube.api import API
from proxy.kube.lists import Collection
from proxy.model import names, wire
from proxy.tools.status.report import Decision, StatusReport, items

_MAX_REASON, _MAX_MESSAGE = 128, 1024  # The limits of events.k8s.io. The core API has none.
# Each replica writes an Event of its own for a webhook, and only the message names that.
_WEBHOOK = re.compile(r'\w+ webhook "[^"]*"')


class _Reference(Struct):
    uid: str = ""


class _Event(Struct, rename="camel"):
    last_timestamp: Annotated[datetime, Meta(tz=True)]
    involved_object: _Reference = field(default_factory=_Reference)
    reason: str = ""
    message: str = ""
    count: int = 1


async def add_decisions(api: API, report: StatusReport) -> None:
    collection = Collection(
        f"/api/v1/namespaces/{report.namespace}/events",
        fields=f"involvedObject.kind={names.KIND},source={names.PROXY}",
    )
    routes = {each.uid: each.name for each in report.routes or ()}
    merged: dict[tuple[str, ...], Decision] = {}
    with report.reading("recent decisions"):
        async for item in items(api, collection, Raw):
            with suppress(wire.MalformedError):  # Then it is not the proxy's.
                event = wire.read(_Event, item)
                if route := routes.get(event.involved_object.uid):
                    _merge(merged, report.namespace or "", route, event)
        report.decisions = sorted(merged.values(), key=lambda each: each.last_seen, reverse=True)
    for each in report.decisions or ():
        if each.reason == FAILED_OPEN:  # Unlike a refusal, this is not seen by whoever wrote.
            fix = f"once the backend works, find what got through: webhook-proxy scan -n {report.namespace}"
            subject = (names.KIND, report.namespace or "", each.route)
            report.add("warning", subject, FAILED_OPEN, f"{each.message}; {fix}")


async def add_callers(api: API, report: StatusReport, namespace: str) -> None:
    collection = Collection(
        f"/api/v1/namespaces/{namespace}/events", fields=f"involvedObject.kind=Service,source={names.PROXY}"
    )
    with report.reading("refused callers"):
        async for event in items(api, collection, _Event):
            message = f"{event.message} (calls: {event.count}, last at {event.last_timestamp:%H:%M:%S} UTC)"
            report.add("warning", ("Service", namespace, names.PROXY), event.reason, message)


def _merge(merged: dict[tuple[str, ...], Decision], namespace: str, route: str, event: _Event) -> None:
    reason, message = event.reason[:_MAX_REASON], event.message[:_MAX_MESSAGE]
    key = (route, reason, webhook[0] if (webhook := _WEBHOOK.match(message)) else "")
    decision = merged.setdefault(key, Decision(route, reason, 0, event.last_timestamp, message, namespace))
    decision.count += event.count
    if event.last_timestamp > decision.last_seen:
        decision.last_seen, decision.message = event.last_timestamp, message
