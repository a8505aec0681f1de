"""Every metric that the proxy exports. Label values come from routes or fixed sets, never from a request."""

from collections.abc import Collection

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

PREFIX = "webhook_proxy"

_ADMISSION = ("allowed", "denied", "error")
REVIEW_OUTCOMES = {
    "validating": (*_ADMISSION, "invalid"),
    "mutating": (*_ADMISSION, "invalid"),
    "guard": (*_ADMISSION, "invalid"),
    "conversion": ("converted", "error", "invalid"),
}
CALL_OUTCOMES = {
    "validating": (*_ADMISSION, "failed_open", "would_deny", "would_fail"),
    "mutating": (*_ADMISSION, "failed_open"),
    "conversion": ("converted", "error"),
}
_REVIEW_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
# Fewer, because every route that takes traffic has its own set.
_BACKEND_BUCKETS = (0.005, 0.025, 0.1, 0.5, 1, 2.5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        ProcessCollector(namespace=PREFIX, registry=self._registry)

        reviews = self._counter("reviews_total", "Reviews answered.", "type", "outcome")
        durations = self._histogram(
            "review_duration_seconds", "Time to answer a review.", _REVIEW_BUCKETS, "type"
        )
        self._reviews = {
            (type_, outcome): (reviews.labels(type_, outcome), durations.labels(type_))
            for type_, outcomes in REVIEW_OUTCOMES.items()
            for outcome in outcomes
        }
        self._backend_calls = self._counter(
            "backend_calls_total", "Calls to backends.", "namespace", "route", "webhook", "type", "outcome"
        )
        self._backend_duration = self._histogram(
            "backend_duration_seconds",
            "Time that backend calls took.",
            _BACKEND_BUCKETS,
            "namespace",
            "route",
        )
        self._routes = self._gauge("routes", "WebhookRoutes, by whether they are ready.", "ready")
        self.count_routes(ready=0, total=0)

        self.certificate_expiry = self._gauge(
            "certificate_expiry_timestamp_seconds", "When the serving certificate expires."
        )
        self.leader = self._gauge("leader", "1 on the replica that holds the Lease.")
        self.registration_entries = self._gauge(
            "registration_entries", "Entries in the webhook configuration, on the leader.", "type"
        )
        self.registration_writes = self._counter(
            "registration_writes_total", "Writes of the webhook configurations."
        )
        self.registration_lag = self._gauge(
            "registration_lag_seconds", "Age of the oldest change that the leader has yet to register."
        )
        self.source_synced = self._gauge(
            "source_synced_timestamp_seconds", "When a source was last known to be current.", "source"
        )

    def count_review(self, type_: str, outcome: str, seconds: float) -> None:
        counter, histogram = self._reviews[type_, outcome]
        counter.inc()
        histogram.observe(seconds)

    def count_routes(self, ready: int, total: int) -> None:
        self._routes.labels("true").set(ready)
        self._routes.labels("false").set(total - ready)

    def for_route(self, namespace: str, route: str) -> "RouteSeries":
        return RouteSeries(self._backend_calls, self._backend_duration, namespace, route)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(name, text, labels, PREFIX, registry=self._registry)

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(name, text, labels, PREFIX, registry=self._registry)

    def _histogram(self, name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        return Histogram(name, text, labels, PREFIX, registry=self._registry, buckets=buckets)


class RouteSeries:
    """The series of one route. They appear with its first call, and go when it does."""

    def __init__(self, calls: Counter, durations: Histogram, namespace: str, route: str) -> None:
        self._calls, self._durations = calls, durations
        self._labels = (namespace, route)
        self._duration = durations.labels(namespace, route)
        self._counters: dict[tuple[str, str], dict[str, Counter]] = {}

    def count(self, type_: str, webhook: str, outcome: str, seconds: float | None) -> None:
        """Count one outcome. `seconds` is None if it was reached without calling the backend."""
        counters = self._counters.get((type_, webhook))
        if counters is None:
            # All outcomes start together, so that rate() sees a webhook's first failure.
            counters = self._counters[type_, webhook] = {
                each: self._calls.labels(*self._labels, webhook, type_, each) for each in CALL_OUTCOMES[type_]
            }
        counters[outcome].inc()
        if seconds is not None:
            self._duration.observe(seconds)

    def keep_only(self, webhooks: Collection[tuple[str, str]]) -> None:
        """Drop the series of every (type, name) but these."""
        for type_, webhook in [key for key in self._counters if key not in webhooks]:
            for outcome in self._counters.pop((type_, webhook)):
                self._calls.remove(*self._labels, webhook, type_, outcome)

    def remove(self) -> None:
        self.keep_only(())
        self._durations.remove(*self._labels)
