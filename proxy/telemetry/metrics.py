"""Every metric that the proxy exports, and who may read which.

Label values come from stored objects or fixed sets, never from a request. There are three views:

- The public view needs no token. A metric is in it only if each of its labels is listed in `PUBLIC_LABELS`,
  so a metric with a new label stays private until somebody decides that the label names no tenant.
- A namespace's view has the series that carry its name. They are kept by namespace, so that this view costs
  nothing for the series of others.
- The whole view has every series.

Prometheus cannot see the increase with which a series begins. So a counter starts at 0 before it can count:
with the process, or when its route is loaded.
"""

import asyncio
import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from proxy.model import canary
from proxy.model.stored import BACKEND_HEALTHY, Condition, RouteStatus
from proxy.routing.route import CONVERSION, MUTATING, PENDING, Fault, Hook, Route
from proxy.routing.table import RouteTable
from proxy.telemetry.calls import Call

PREFIX = "webhook_proxy"

# Their values are fixed sets, but for `crd` and `manager`, which come from CRDs that the administrator lists.
PUBLIC_LABELS = frozenset({"crd", "manager", "outcome", "ready", "reason", "source", "type"})

_ADMISSION = ("allowed", "denied", "error", "throttled")
REVIEW_OUTCOMES = {
    "validating": (*_ADMISSION, "invalid"),
    "mutating": (*_ADMISSION, "invalid"),
    "guard": (*_ADMISSION, "invalid", canary.REVIEW_OUTCOME),
    "conversion": ("converted", "error", "invalid"),
}
CALL_OUTCOMES = {
    "validating": (*_ADMISSION, "failed_open", "would_deny", "would_fail"),
    "mutating": (*_ADMISSION, "failed_open", "would_deny", "would_fail", "would_patch"),
    "conversion": ("converted", "error"),
}
_REVIEW_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
# A call has fewer buckets than a review, because every route that takes traffic has its own set.
_BACKEND_BUCKETS = (0.005, 0.025, 0.1, 0.5, 1, 2.5, 10, 30)
_BOUNDS = (*map(str, map(float, _BACKEND_BUCKETS)), "+Inf")
_CALLS, _DURATION = f"{PREFIX}_backend_calls_total", f"{PREFIX}_backend_duration_seconds"
_BREAKER, _BYPASSED = f"{PREFIX}_backend_breaker_open", f"{PREFIX}_namespace_bypassed"
_READY, _HEALTHY = f"{PREFIX}_route_ready", f"{PREFIX}_backend_healthy"
# A reason is read from a route's status, where a tenant with the right to that could write any text.
_REASON = re.compile(r"[A-Za-z]{1,64}")
_NONE: frozenset[tuple[str, str]] = frozenset()


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._public, self._private = CollectorRegistry(), CollectorRegistry()
        self._route_series: dict[str, dict[str, RouteSeries]] = {}  # By namespace and route.
        self._bypassed: frozenset[str] = frozenset()
        ProcessCollector(namespace=PREFIX, registry=self._public)

        reviews = self._counter("reviews_total", "Reviews answered.", "type", "outcome")
        durations = Histogram(
            f"{PREFIX}_review_duration_seconds",
            "Time to answer a review.",
            ["type"],
            registry=self._registry_for(["type"]),
            buckets=_REVIEW_BUCKETS,
        )
        self._reviews = {
            (type_, outcome): (reviews.labels(type_, outcome), durations.labels(type_))
            for type_, outcomes in REVIEW_OUTCOMES.items()
            for outcome in outcomes
        }
        self.own_errors = self._counter(
            "own_errors_total", "Reviews that failed for a cause other than a tenant's route.", "type"
        )
        for type_ in REVIEW_OUTCOMES:
            self.own_errors.labels(type_)
        self._routes = self._gauge("routes", "WebhookRoutes, by whether they are ready.", "ready")
        self.count_routes(ready=0, total=0)

        self.certificate_expiry = self._gauge(
            "certificate_expiry_timestamp_seconds", "When the serving certificate expires."
        )
        self.ready = self._gauge("ready", "1 while this replica takes reviews.")
        self.leader = self._gauge("leader", "1 on the replica that holds the Lease.")
        self.registration_entries = self._gauge(
            "registration_entries", "Entries in the webhook configuration, on the leader.", "type"
        )
        self.registration_writes = self._counter(
            "registration_writes_total", "Writes of the webhook configurations."
        )
        self.registration_amended = self._gauge(
            "registration_amended",
            "1 while another writer's terms stand in the entries' namespace selectors, on the leader.",
            "type",
        )
        self.registration_lag = self._gauge(
            "registration_lag_seconds", "Age of the oldest change that the leader has yet to register."
        )
        self.source_synced = self._gauge(
            "source_synced_timestamp_seconds", "When a source was last known to be current.", "source"
        )
        self.source_max_age = self._gauge(
            "source_max_age_seconds", "The age of a source at which this replica is stale."
        )
        self.conversion_contested = self._gauge(
            "conversion_contested",
            "1 while another writer keeps changing a CRD's conversion.",
            "crd",
            "manager",
        )
        self.canary_result = self._gauge(
            "canary_result", "1 for the canary's current result, on the leader.", "outcome", "reason"
        )
        self.canary_probes = self._counter("canary_probes_total", "The canary's dry runs.", "outcome")
        for outcome in get_args(canary.Outcome):
            self.canary_probes.labels(outcome)
        self.callers_refused = self._counter("callers_refused_total", "Calls that were refused.", "reason")
        for reason in ("tenant", "link_local", "busy"):
            self.callers_refused.labels(reason)
        self.callers_unchecked = self._counter(
            "callers_unchecked_total", "Calls that were served because their look-up failed."
        )

    def count_routes(self, ready: int, total: int) -> None:
        self._routes.labels("true").set(ready)
        self._routes.labels("false").set(total - ready)

    def count_review(self, type_: str, outcome: str, seconds: float) -> None:
        reviews, durations = self._reviews[type_, outcome]
        reviews.inc()
        durations.observe(seconds)

    def show_bypassed(self, namespaces: Collection[str]) -> None:
        self._bypassed = frozenset(namespaces)

    def for_route(self, namespace: str, route: str) -> "RouteSeries":
        known = self._route_series.setdefault(namespace, {})
        if (series := known.get(route)) is None:
            series = known[route] = RouteSeries(namespace, route)
        return series

    def follow(self, namespace: str, routes: Mapping[str, Route]) -> None:
        """Give the namespace the series of these routes' webhooks, and no others."""
        if not routes:
            self._route_series.pop(namespace, None)
            return
        kept = self._route_series[namespace] = {name: self.for_route(namespace, name) for name in routes}
        for name, series in kept.items():
            series.follow(routes[name].hooks)

    # Each view is Prometheus' text format, in parts that take a millisecond at most to make.

    def public_view(self) -> Iterator[str]:
        yield generate_latest(self._public).decode()

    def namespace_view(self, namespace: str) -> Iterator[str]:
        routes = list(self._route_series.get(namespace, {}).values())
        yield from _tenant_text(routes, self._bypassed.intersection([namespace]))

    def whole_view(self) -> Iterator[str]:
        yield from self.public_view()
        yield generate_latest(self._private).decode()
        routes = [series for known in self._route_series.values() for series in known.values()]
        yield from _tenant_text(routes, self._bypassed)

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(name, text, labels, PREFIX, registry=self._registry_for(labels))

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(name, text, labels, PREFIX, registry=self._registry_for(labels))

    def _registry_for(self, labels: Collection[str]) -> CollectorRegistry:
        return self._public if PUBLIC_LABELS.issuperset(labels) else self._private


def _tenant_text(routes: list["RouteSeries"], bypassed: Collection[str]) -> Iterator[str]:
    flags = (f'{_BYPASSED}{{namespace="{namespace}"}} 1\n' for namespace in bypassed)
    for name, type_, meaning, lines in (
        (_READY, "gauge", "1 while a route is Ready.", map(RouteSeries.ready_lines, routes)),
        (_HEALTHY, "gauge", "1 while a route's backend is healthy.", map(RouteSeries.health_lines, routes)),
        (_CALLS, "counter", "Calls to backends.", map(RouteSeries.call_lines, routes)),
        (_DURATION, "histogram", "Time that backend calls took.", map(RouteSeries.duration_lines, routes)),
        (_BREAKER, "gauge", "1 while a webhook's breaker is open.", map(RouteSeries.breaker_lines, routes)),
        (_BYPASSED, "gauge", "1 for each namespace that has the bypass label.", [flags]),
    ):
        yield f"# HELP {name} {meaning}\n# TYPE {name} {type_}\n"
        yield from map("".join, lines)


class CallMetrics:
    """Counts calls. A route's series appear when it is loaded, and go when it is deleted."""

    def __init__(self, table: RouteTable, metrics: Metrics) -> None:
        self._table, self._metrics = table, metrics

    async def run(self) -> None:
        with self._table.listening(lambda name: self._metrics.follow(name, self._table.routes(name))):
            await asyncio.Future()

    def observe(self, call: Call) -> None:
        hook = call.hook
        namespace, name = hook.route.metadata.namespace, hook.route.metadata.name
        # A review can outlast its route, and must not bring the route's series back.
        if self._table.routes(namespace).get(name) is hook.route:
            series = self._metrics.for_route(namespace, name)
            series.count(hook.type, hook.name, call.outcome, call.seconds, call.breaker_open)


class RouteSeries:
    """The series of one route, as plain numbers.

    As the client library's objects, 10,000 routes' series would take 90 MB, and hold reviews up for seconds
    at each scrape. Their label values are DNS names, which need no escaping.

    Until it is first called, a webhook has only the outcomes that it can end in, and a route has no
    histogram. That keeps a route that nobody calls at a third of the series.
    """

    __slots__ = ("_buckets", "_calls", "_healthy", "_hooks", "_labels", "_open", "_ready", "_seconds")

    def __init__(self, namespace: str, route: str) -> None:
        self._labels = f'namespace="{namespace}",route="{route}"'
        self._calls: dict[tuple[str, str], dict[str, int]] = {}
        self._open: frozenset[tuple[str, str]] = _NONE
        self._buckets = [0] * (len(_BACKEND_BUCKETS) + 1)
        self._seconds = 0.0
        self._hooks: Sequence[Hook] = ()
        self._ready: Condition | None = None  # None until there is one for the current spec.
        self._healthy: Condition | None = None

    def show_status(self, status: RouteStatus, generation: int) -> None:
        ready = status.condition("Ready")
        self._ready = ready if ready and ready.observed_generation == generation else None
        self._healthy = status.condition(BACKEND_HEALTHY)

    def show_fault(self, fault: Fault | None) -> None:
        """For a route from a file, which has no status."""
        self._ready = Condition("Ready", str(fault is None), fault.reason if fault else "Ready")

    def count(
        self, type_: str, webhook: str, outcome: str, seconds: float | None, breaker_open: bool = False
    ) -> None:
        """Count one outcome. `seconds` is None if it was reached without calling the backend."""
        calls = self._calls.get((type_, webhook))
        if calls is None:  # All outcomes start together, since the route may be changed to have others.
            calls = self._calls[type_, webhook] = dict.fromkeys(CALL_OUTCOMES[type_], 0)
        calls[outcome] += 1
        if (breaker_open or self._open) and breaker_open != ((type_, webhook) in self._open):
            self._open ^= {(type_, webhook)}
        if seconds is not None:
            self._buckets[bisect_left(_BACKEND_BUCKETS, seconds)] += 1
            self._seconds += seconds

    def follow(self, hooks: Sequence[Hook]) -> None:
        if hooks is self._hooks:
            return
        self._hooks, webhooks = hooks, {(hook.type, hook.name) for hook in hooks}
        self._calls = {key: calls for key, calls in self._calls.items() if key in webhooks}
        self._open = self._open.intersection(webhooks) or _NONE

    def ready_lines(self) -> list[str]:
        return [self._condition_line(_READY, self._ready or Condition("Ready", "False", PENDING))]

    def health_lines(self) -> list[str]:
        if self._healthy is None or self._healthy.status == "Unknown":
            return []
        return [self._condition_line(_HEALTHY, self._healthy)]

    def call_lines(self) -> list[str]:
        uncalled = {(hook.type, hook.name): dict.fromkeys(_outcomes_of(hook), 0) for hook in self._hooks}
        return [
            f'{_CALLS}{{{self._labels},webhook="{webhook}",type="{type_}",outcome="{outcome}"}} {count}\n'
            for (type_, webhook), calls in (uncalled | self._calls).items()
            for outcome, count in calls.items()
        ]

    def breaker_lines(self) -> list[str]:
        return [
            f'{_BREAKER}{{{self._labels},webhook="{webhook}",type="{type_}"}} '
            f"{(type_, webhook) in self._open:d}\n"
            for type_, webhook in self._calls
            if type_ != CONVERSION
        ]

    def duration_lines(self) -> list[str]:
        if not any(self._buckets):
            return []
        counts = list(accumulate(self._buckets))
        return [
            *(
                f'{_DURATION}_bucket{{{self._labels},le="{le}"}} {n}\n'
                for le, n in zip(_BOUNDS, counts, strict=True)
            ),
            f"{_DURATION}_count{{{self._labels}}} {counts[-1]}\n",
            f"{_DURATION}_sum{{{self._labels}}} {self._seconds}\n",
        ]

    def _condition_line(self, name: str, condition: Condition) -> str:
        reason = condition.reason if _REASON.fullmatch(condition.reason) else "Unknown"
        return f'{name}{{{self._labels},reason="{reason}"}} {condition.status == "True":d}\n'


def _outcomes_of(hook: Hook) -> tuple[str, ...]:
    if hook.type == CONVERSION:
        return CALL_OUTCOMES[CONVERSION]
    if hook.enforcement != "Deny":
        tried = ("allowed", "would_deny", "would_fail")
        return (*tried, "would_patch") if hook.type == MUTATING else tried
    return (*_ADMISSION, "failed_open")  # Under Fail too, by self-recovery.
