"""The HTTPS endpoints: a review in, an answer out."""

import logging
import re
import time
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from aiohttp import HttpVersion11, web

from proxy.budgets.budget import Budgets
from proxy.budgets.errors import BusyError
from proxy.dispatch.admission import Admission
from proxy.dispatch.chain import Invocation
from proxy.dispatch.context import RequestContext
from proxy.dispatch.conversion import Conversion
from proxy.dispatch.verdict import Verdict, internal_error, unreviewed
from proxy.model import admission, canary, conversion, names, wire
from proxy.routing.route import MUTATING, VALIDATING
from proxy.server.connections import Connections, plain_address
from proxy.server.intake import MAX_SECONDS, Intake, NoVerdictError, TurnedAway
from proxy.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from proxy.telemetry.spans import Tracer

log = logging.getLogger(__name__)

_TIMEOUT = re.compile(r"(?:^|&)timeout=([0-9]{1,6}(?:\.[0-9]{1,9})?)(ms|s)(?:&|$)")
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_GUARD = "guard"
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"

RouteGuard = Callable[[admission.Review, RequestContext], Awaitable[Verdict]]
# An endpoint returns the review's type and outcome, as the metrics label them, and the body of the answer.
_Endpoint = Callable[[web.BaseRequest, RequestContext], Awaitable[tuple[str, str, bytes]]]


class _StaleError(Exception):
    """No known route forbids the write, but this replica may not know every route."""


class _Answer(web.StreamResponse):
    """A 200 with a JSON body, on a connection that stays open.

    Its head is always the same but for the length. Having `web.Response` work that out each time is a
    tenth of a review's cost.
    """

    keep_alive = True

    def __init__(self, body: bytes) -> None:
        super().__init__()
        self._bytes = _HEAD % (len(body), body)

    async def prepare(self, request: web.BaseRequest) -> None:
        await request.writer.write(self._bytes)

    async def write_eof(self, data: object = b"") -> None:
        """All has been written."""


class Reviews:
    def __init__(
        self,
        webhooks: Admission,
        converters: Conversion,
        guard: RouteGuard | None,
        budgets: Budgets,
        metrics: Metrics,
        is_current: Callable[[], bool],
        tracer: "Tracer | None",
    ) -> None:
        self._webhooks, self._converters, self._guard = webhooks, converters, guard
        self._metrics, self._is_current, self._tracer = metrics, is_current, tracer
        self._intake = Intake(budgets)
        self._endpoints: dict[str, tuple[str, _Endpoint]] = {
            "/validate": (VALIDATING, partial(self._admit, VALIDATING, Invocation.ONLY)),
            "/mutate": (MUTATING, partial(self._admit, MUTATING, Invocation.ONLY)),
            "/mutate/once": (MUTATING, partial(self._admit, MUTATING, Invocation.ONCE)),
            "/mutate/reinvoked": (MUTATING, partial(self._admit, MUTATING, Invocation.REINVOKED)),
            "/guard": (_GUARD, partial(self._admit, _GUARD, Invocation.ONLY)),
            # A path of its own, because earlier releases deny a policy at /guard, also during a rollout.
            "/guard/policies": (_GUARD, partial(self._admit, _GUARD, Invocation.ONLY)),
            "/convert": ("conversion", self._convert),
        }

    async def handle(self, connections: Connections, request: web.BaseRequest) -> web.StreamResponse:
        started = time.monotonic()
        url = request.rel_url
        if url.raw_path not in self._endpoints:
            return web.Response(status=404, text=f"the endpoints are {', '.join(self._endpoints)}\n")
        if request.method != "POST":
            return web.Response(status=405, text="use POST\n", headers={"Allow": "POST"})
        type_, endpoint = self._endpoints[url.raw_path]
        deadline = started + _seconds_to_answer(url.raw_query_string)
        context = RequestContext(deadline, _traceparent(request))
        if self._tracer and (span := self._tracer.begin_review(type_, url.raw_path, context.traceparent)):
            context = context._replace(traceparent=span.traceparent, span=span)
        outcome = "cancelled"
        try:
            type_, outcome, answer = await endpoint(request, context)
            # The canary needs a new connection each time: an old one can outlive a broken Service.
            stays_open = outcome != canary.REVIEW_OUTCOME and connections.may_stay_open(request)
            response = _respond(request, answer, stays_open)
            if type_ == _GUARD and outcome == "error":  # Any other review's error comes from a route.
                self._metrics.own_errors.labels(type_).inc()
        except NoVerdictError as error:
            self._metrics.own_errors.labels(type_).inc()
            log.warning("request refused", extra={"type": type_, "cause": str(error)})
            outcome, response = "invalid", web.Response(status=error.status, text=f"{error}\n")
            if not connections.may_stay_open(request):
                response.force_close()
        except _StaleError:
            self._metrics.own_errors.labels(type_).inc()
            outcome, response = "error", _ask_again()
        except Exception:
            self._metrics.own_errors.labels(type_).inc()
            raise
        finally:
            if context.span:
                context.span.end(outcome)
        self._metrics.count_review(type_, outcome, time.monotonic() - started)
        return response

    async def _admit(
        self, type_: str, invocation: Invocation, request: web.BaseRequest, context: RequestContext
    ) -> tuple[str, str, bytes]:
        try:
            received = await self._intake.admission_review(request, context.deadline)
        except wire.MalformedError as error:
            raise NoVerdictError(400, f"the body is not an AdmissionReview: {error}") from None
        review, turned_away = received if isinstance(received, TurnedAway) else (received, None)
        if context.span:
            context.span.describe(review.request)
        knows_every_route = self._is_current()
        if type_ == _GUARD and self._guard and review.request.resource.group != names.GROUP:
            # A tenant's write, sent to this path because a replica of 0.2.0 must deny it: see `GUARDED`.
            type_ = VALIDATING
        if turned_away and (type_ == _GUARD or not review.request.namespace):
            verdict, outcome = Verdict(), "throttled" if isinstance(turned_away, BusyError) else "denied"
            verdict.refuse(unreviewed("the write cannot be reviewed", turned_away), outcome)
        elif type_ != _GUARD:
            verdict = await self._webhooks.review(type_, review, context, invocation, turned_away)
        elif self._guard:
            verdict = await self._guard(review, context)
            if verdict.outcome == canary.REVIEW_OUTCOME:
                verdict.warn(canary.called_from(plain_address(request.remote or "")))
        else:
            verdict = Verdict()
            verdict.refuse(
                internal_error("with --routes there is no cluster to check an author's rights"), "error"
            )
        if verdict.allowed and not knows_every_route:
            raise _StaleError
        return type_, verdict.outcome, admission.encode_answer(review, verdict.response())

    async def _convert(self, request: web.BaseRequest, context: RequestContext) -> tuple[str, str, bytes]:
        try:
            review = conversion.Review(await self._intake.body(request, context.deadline))
        except wire.MalformedError as error:
            raise NoVerdictError(400, f"the body is not a ConversionReview: {error}") from None
        response = await self._converters.convert(review, context)
        outcome = "error" if response.converted_objects is None else "converted"
        return "conversion", outcome, conversion.encode_answer(review, response)


def _respond(request: web.BaseRequest, answer: bytes, stays_open: bool) -> web.StreamResponse:
    if stays_open and request.keep_alive and request.version == HttpVersion11:
        return _Answer(answer)
    response = web.Response(body=answer, content_type="application/json")
    if not stays_open:
        response.force_close()
    return response


def _ask_again() -> web.Response:
    """The API server tries again, on a new connection that may reach another replica.

    If its time runs out, the entry's failurePolicy decides, and the entry does know the current routes.
    """
    text = "this replica has lost sight of the API server, so it may not know every route\n"
    response = web.Response(status=503, text=text, headers={"Retry-After": "1"})
    response.force_close()
    return response


@lru_cache(maxsize=64)
def _seconds_to_answer(query: str) -> float:
    """A little less than the caller will wait. With no answer in time, an `Ignore` entry admits the write."""
    seconds = float(MAX_SECONDS)
    if found := _TIMEOUT.search(query):
        seconds = min(seconds, float(found[1]) / (1000 if found[2] == "ms" else 1))
    # No entry's timeout is under 2 s, but the API server passes on a client's own, which can be any.
    return seconds - (0.5 if seconds >= 2 else seconds / 10)


def _traceparent(request: web.BaseRequest) -> str | None:
    value = request.headers.get("traceparent")
    return value if value and _TRACEPARENT.fullmatch(value) else None
