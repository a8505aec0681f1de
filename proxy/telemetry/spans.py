"""OpenTelemetry spans: one for a review, and one for each of its calls. This needs the extra `otel`.

Like the log, they hold nothing of an object under review and none of a backend's words.
"""

# mypy: disable-error-code="import-not-found"

import threading
import time

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from proxy import __version__
from proxy.model.admission import Request
from proxy.routing.route import Hook
from proxy.telemetry.calls import Call

# A review can reach thousands of webhooks, and all namespaces share the exporter's queue of 2,048.
MAX_CALL_SPANS = 32
_MAX_TEXT = 512
# How long a stopping replica waits to export its last spans. A collector that is down must not hold up
# a rollout.
_CLOSE_SECONDS = 2
_NAME = "webhook-proxy"

_w3c = TraceContextTextMapPropagator()


class Tracer:
    def __init__(self) -> None:
        own = Resource.create({"service.name": _NAME, "service.version": __version__})
        resource = own.merge(OTELResourceDetector().detect())  # The variables win.
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer(_NAME, __version__)

    def begin_review(self, type_: str, path: str, traceparent: str | None) -> "ReviewSpan | None":
        """None if the review is not sampled."""
        parent = _w3c.extract({"traceparent": traceparent} if traceparent else {})
        span = self._tracer.start_span(f"{type_} review", parent, SpanKind.SERVER, {"url.path": path})
        return ReviewSpan(self._tracer, span) if span.is_recording() else None

    def close(self) -> None:
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        closing.join(_CLOSE_SECONDS)


class ReviewSpan:
    def __init__(self, tracer: trace.Tracer, span: trace.Span) -> None:
        self._tracer, self._span = tracer, span
        self._calls: list[CallSpan] = []
        self._omitted = 0
        self.traceparent = _traceparent(span)

    def describe(self, request: Request) -> None:
        resource = request.resource
        texts = {
            "k8s.namespace.name": request.namespace,
            "webhookproxy.uid": request.uid,
            "webhookproxy.operation": request.operation,
            "webhookproxy.group": resource.group,
            "webhookproxy.version": resource.version,
            "webhookproxy.resource": resource.resource,
            "webhookproxy.subresource": request.sub_resource,
        }
        self._span.set_attributes({key: text[:_MAX_TEXT] for key, text in texts.items() if text})
        self._span.set_attribute("webhookproxy.dry_run", bool(request.dry_run))

    def begin_call(self, hook: Hook) -> "CallSpan | None":
        if len(self._calls) >= MAX_CALL_SPANS:
            self._omitted += 1
            return None
        attributes = {
            "k8s.namespace.name": hook.route.metadata.namespace,
            "webhookproxy.route": hook.route.metadata.name,
            "webhookproxy.webhook": hook.name,
            "server.address": hook.route.target.hostname,
        }
        parent, now = trace.set_span_in_context(self._span), time.time_ns()
        span = self._tracer.start_span(f"{hook.type} call", parent, SpanKind.CLIENT, attributes, (), now)
        self._calls.append(CallSpan(span, now))
        return self._calls[-1]

    def end(self, outcome: str) -> None:
        for call in self._calls:
            call.abandon()
        if self._omitted:
            self._span.set_attribute("webhookproxy.omitted_calls", self._omitted)
        if outcome in ("error", "invalid"):
            self._span.set_status(StatusCode.ERROR)
        self._span.set_attribute("webhookproxy.outcome", outcome)
        self._span.end()


class CallSpan:
    def __init__(self, span: trace.Span, started: int) -> None:
        self._span, self._started = span, started
        self.traceparent = _traceparent(span)

    def end(self, call: Call) -> None:
        """The record may come well after the answer: webhooks that run together are judged together."""
        if call.cause:
            self._span.set_attribute("error.type", call.cause.reason)
            self._span.set_status(StatusCode.ERROR, call.cause.message[:_MAX_TEXT])
        self._span.set_attribute("webhookproxy.outcome", call.outcome)
        self._span.end(self._started + int((call.seconds or 0) * 1e9))

    def abandon(self) -> None:
        """End the span of a call that was cancelled. One that has ended stays as it is."""
        if self._span.is_recording():
            self._span.set_attribute("webhookproxy.outcome", "cancelled")
            self._span.end()


def _traceparent(span: trace.Span) -> str:
    headers: dict[str, str] = {}
    _w3c.inject(headers, trace.set_span_in_context(span))
    return headers["traceparent"]
