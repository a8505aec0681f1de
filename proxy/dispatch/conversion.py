"""Conversion: each namespace's objects go to its own converter, or else to the default one.

Every cluster-wide reader waits for a namespace's converter, so when that is slow or fails, the default is
asked as well. Its result counts only if a round trip shows that it loses nothing. Whichever of the two first
has a result that counts is used, and if neither has, the conversion fails.

The round trip is also required while an opted-in namespace has no converter. Its route may be gone for a
reinstall, and its stored objects still hold the fields that only its converter knew.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple

from cachetools import TTLCache
from msgspec import Raw

from proxy.backend.errors import CallError
from proxy.budgets import stopwatch
from proxy.budgets.budget import Budget, Budgets, Claim
from proxy.budgets.share import Share
from proxy.dispatch.answers import converted_objects
from proxy.dispatch.backends import Backends
from proxy.dispatch.context import RequestContext
from proxy.dispatch.errors import NO_ANSWER, fault_of
from proxy.dispatch.round_trip import RoundTrip
from proxy.model import wire
from proxy.model.admission import Status
from proxy.model.conversion import Response, Review
from proxy.model.pruning import Version, schema_of
from proxy.routing.policy import NamespacePolicy
from proxy.routing.route import Fault, Hook
from proxy.routing.table import RouteTable
from proxy.telemetry.calls import Call, Observer

# The API server converts a list one object at a time, and every namespace's watches wait meanwhile.
HEAD_START_SECONDS = 1
# For this long after a namespace's converter was slow or failed, the default has the head start.
DEMOTED_SECONDS = 30
_QUICK_SECONDS = 0.05  # This much of each call is not held against a converter.

_Attempt = Callable[[], Coroutine[Any, Any, list[Raw]]]


class _Part(NamedTuple):
    """The objects of a review that go to one converter."""

    crd: str
    review: Review
    positions: list[int]
    context: RequestContext


class _DefaultBudget(Budget):
    """A default converter serves the whole cluster, so its namespace's webhooks must not starve it."""

    def follow(self, policy: NamespacePolicy) -> None:
        super().follow(policy)
        self.loop.set_rate(1)


class Conversion:
    def __init__(
        self,
        table: RouteTable,
        budgets: Budgets,
        backends: Backends,
        observe: Observer,
        versions_of: Callable[[str], list[Version]],
    ) -> None:
        self._table, self._backends, self._observe, self._versions_of = table, backends, observe, versions_of
        self._budgets = budgets
        # Both by (CRD, namespace). Evicting from either only gives a converter another chance.
        self._demoted: TTLCache[tuple[str, str], bool] = TTLCache(10_000, DEMOTED_SECONDS)
        self._patience: TTLCache[tuple[str, str], Share] = TTLCache(10_000, 10 * DEMOTED_SECONDS)
        self._default_budgets = {
            crd: _DefaultBudget(table.policy.for_namespace(opt_in.default), budgets.commons)
            for crd, opt_in in table.policy.opt_ins.items()
        }

    async def convert(self, review: Review, context: RequestContext) -> Response:
        parts: dict[tuple[str, str | None], _Part] = {}
        for position, identity in enumerate(review.identities):
            group = identity.api_version.rpartition("/")[0]
            crd = f"{self._table.discovery.plural(group, identity.kind)}.{group}"
            owner = self._owner(crd, identity.metadata.namespace if identity.metadata else "")
            parts.setdefault((crd, owner), _Part(crd, review, [], context)).positions.append(position)

        results = await asyncio.gather(*(self._convert_part(part, key[1]) for key, part in parts.items()))
        converted: dict[int, Raw] = {}
        for part, result in zip(parts.values(), results, strict=True):
            if isinstance(result, str):
                return Response(result=Status("Failure", message=f"cannot convert {part.crd}: {result}"))
            converted.update(zip(part.positions, result, strict=True))
        objects = [converted[position] for position in range(len(converted))]
        return Response(result=Status("Success"), converted_objects=objects)

    def _owner(self, crd: str, namespace: str) -> str | None:
        """The namespace, if it is opted in to convert its own objects. Otherwise they are the default's."""
        opt_in, tenant = self._table.policy.opt_ins.get(crd), self._table.tenants.get(namespace)
        if tenant and tenant.terminating:  # Kubernetes must be able to list the objects to delete them.
            return None
        is_opted_in = opt_in and namespace not in ("", opt_in.default) and opt_in.allows(namespace)
        return namespace if is_opted_in else None

    async def _convert_part(self, part: _Part, owner: str | None) -> list[Raw] | str:
        """The converted objects, or why there are none. Rewriting apiVersion instead would lose data."""
        try:
            if owner is None:
                return await self._ask_default(part)
            attempts: list[_Attempt] = [partial(self._ask_own, owner, part), partial(self._stand_in, part)]
            if (part.crd, owner) in self._demoted:
                attempts.reverse()
            return await _first_to_succeed(attempts)
        except CallError as error:
            return str(error)

    async def _ask_own(self, namespace: str, part: _Part) -> list[Raw]:
        if (hook := self._table.converter(part.crd, namespace)) is None:
            raise CallError(
                f"there is no converter in namespace {namespace}: restore or repair its WebhookRoute, "
                "or ask the administrator to opt the namespace out"
            )
        key, started = (part.crd, namespace), time.monotonic()
        try:
            objects = await self._ask(hook, part, self._budgets.of(namespace))
        except CallError as error:
            self._demoted[key] = True
            raise CallError(f"the converter in route {hook.route} failed: {str(error)[:1024]}") from None
        except asyncio.CancelledError:
            if time.monotonic() - started > HEAD_START_SECONDS / 2:  # It was not merely overtaken.
                self._demote(hook, part, "is slow")
            raise
        # Just under a second for each of a hundred objects would time a cluster-wide list out as well.
        patience = self._patience[key] = self._patience.get(key) or Share(rate=0.1, burst=5)
        patience.charge(max(time.monotonic() - started - _QUICK_SECONDS, 0))
        if patience.delay():
            self._demote(hook, part, "is steadily slow")
        return objects

    def _demote(self, hook: Hook, part: _Part, why: str) -> None:
        if (key := (part.crd, hook.route.metadata.namespace)) not in self._demoted:
            self._demoted[key] = True
            slow = CallError(f"the converter {why}; for {DEMOTED_SECONDS} s the default is asked first")
            self._observe(Call(hook, part.review.request, "error", None, fault_of(slow)))

    async def _stand_in(self, part: _Part) -> list[Raw]:
        """The default's result, if it is shown to lose nothing."""
        converted, request = await self._ask_default(part), part.review.request
        schema = schema_of(self._versions_of(part.crd), request.desired_api_version.rpartition("/")[2])
        cpu = self._default_budgets[part.crd].loop
        by_origin: dict[str, list[RoundTrip]] = {}
        try:
            with cpu.measuring():
                for position, result in zip(part.positions, converted, strict=True):
                    trip = RoundTrip(request.objects[position], result, schema)
                    by_origin.setdefault(part.review.identities[position].api_version, []).append(trip)
            for origin, trips in by_origin.items():
                with cpu.measuring():
                    back = part.review.of([trip.way_back() for trip in trips], origin)
                returned = await self._ask_default(part._replace(review=back, positions=[*range(len(trips))]))
                with cpu.measuring():
                    if path := next(filter(None, map(RoundTrip.lost, trips, returned)), None):
                        raise CallError(f"the default cannot stand in: it would lose {path}")
        except wire.MalformedError as error:
            raise CallError(f"the default cannot stand in: an object cannot be compared: {error}") from None
        return converted

    async def _ask_default(self, part: _Part) -> list[Raw]:
        if (opt_in := self._table.policy.opt_ins.get(part.crd)) is None:
            raise CallError("the administrator has not opted it in with --conversion")
        if (default := self._table.converter(part.crd, opt_in.default)) is None:
            raise CallError(f"no WebhookRoute in namespace {opt_in.default} has its default converter")
        budget = self._default_budgets[part.crd]
        budget.follow(self._table.policy.for_namespace(opt_in.default))
        try:
            return await self._ask(default, part, budget)
        except CallError as error:
            raise CallError(f"the default converter, in route {default.route}, failed: {error}") from None

    async def _ask(self, hook: Hook, part: _Part, budget: Budget) -> list[Raw]:
        traceparent, span = part.context.traced_call(hook)
        started, review = time.monotonic(), part.review
        sent = [review.identities[position] for position in part.positions]

        def record(outcome: str, cause: Fault | None) -> None:
            call = Call(hook, review.request, outcome, time.monotonic() - started, cause)
            self._observe(call)
            if span:
                span.end(call)

        async def call(claim: Claim) -> list[Raw]:
            await claim.pace()
            body = review.part(hook.api_version, part.positions)
            claim.hold_review(len(body))
            answer = await self._backends.call(hook, body, claim, traceparent)
            await claim.pace()
            return converted_objects(hook, review.request, sent, answer)

        try:
            with Claim(budget, part.context.deadline) as claim:
                objects = await stopwatch.measure(call(claim), claim.charge)
        except NO_ANSWER as error:  # A conversion has no failurePolicy, so they all come to the same.
            record("error", fault_of(error))
            raise CallError(str(error)) from None
        record("converted", None)
        return objects


async def _first_to_succeed(attempts: list[_Attempt]) -> list[Raw]:
    """Each starts once the one before has failed or had its head start. Raises CallError with every cause."""

    async def outcome_of(attempt: _Attempt) -> list[Raw] | str:
        try:
            return await attempt()
        except CallError as error:
            return str(error)

    waiting, causes = list(attempts), []
    running: set[asyncio.Task[list[Raw] | str]] = set()
    try:
        while waiting or running:
            if waiting:
                running.add(asyncio.create_task(outcome_of(waiting.pop(0))))
            done, running = await asyncio.wait(
                running, timeout=HEAD_START_SECONDS if waiting else None, return_when=asyncio.FIRST_COMPLETED
            )
            for task in done:
                if not isinstance(outcome := task.result(), str):
                    return outcome
                causes.append(outcome)
    finally:
        for task in running:
            task.cancel()
    raise CallError("; ".join(sorted(causes)))
