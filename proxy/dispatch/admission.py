"""Admission: from a review to the webhooks that it is for, and back with one verdict."""

from proxy.backend.errors import CallError
from proxy.dispatch import scans
from proxy.dispatch.backends import Backends, RequestContext
from proxy.dispatch.budgets import Reservation
from proxy.dispatch.chain import Entry
from proxy.dispatch.conditions import MatchConditions
from proxy.dispatch.run import Run
from proxy.dispatch.verdict import Verdict
from proxy.model.admission import Review
from proxy.model.findings import Finding, is_scan
from proxy.routing.route import MUTATING, VALIDATING
from proxy.routing.table import RouteTable
from proxy.telemetry.calls import Observer


class Admission:
    def __init__(
        self, table: RouteTable, backends: Backends, conditions: MatchConditions, observe: Observer
    ) -> None:
        self.table, self.backends, self.conditions, self.observe = table, backends, conditions, observe

    async def validate(self, review: Review, context: RequestContext) -> Verdict:
        if review.request.dry_run and is_scan(review.request):
            return await self._scan(VALIDATING, review, context, Entry.ONLY)
        if not (hooks := self.table.matching(VALIDATING, review.request)):
            return Verdict()
        with Reservation(self.backends.budget(review.request.namespace)) as reservation:
            run = Run(self, review, context, reservation)
            return await (run.fail(hooks, error) if (error := run.begin()) else run.validate(hooks))

    async def mutate(self, review: Review, context: RequestContext, entry: Entry = Entry.ONLY) -> Verdict:
        if review.request.dry_run and is_scan(review.request):
            return await self._scan(MUTATING, review, context, entry)
        if not (hooks := entry.share_of(self.table.matching(MUTATING, review.request))):
            return Verdict()
        with Reservation(self.backends.budget(review.request.namespace)) as reservation:
            run = Run(self, review, context, reservation)
            return await (run.fail(hooks, error) if (error := run.begin()) else run.mutate(hooks, entry))

    async def turn_away(
        self, type_: str, envelope: Review, context: RequestContext, error: CallError, entry: Entry
    ) -> Verdict:
        """For a review whose objects were not taken in: a failed call for each webhook whose rules match."""
        reservation = Reservation(self.backends.budget(envelope.request.namespace))
        hooks = entry.share_of(self.table.matching(type_, envelope.request))
        return await Run(self, envelope, context, reservation).fail(hooks, error)

    async def _scan(self, type_: str, review: Review, context: RequestContext, entry: Entry) -> Verdict:
        """After a denial the API server sends no further review, so their webhooks are asked here."""
        request, asked = review.request, [(type_, entry)]
        hooks = self.table.matching(type_, request)
        found: list[Finding] = []
        with Reservation(self.backends.budget(request.namespace)) as reservation:
            run = Run(self, review, context, reservation)
            run.judgement.findings, verdict = found, run.judgement.verdict
            if hooks and (error := run.begin()):
                await run.fail(entry.share_of(hooks), error)
            elif type_ == VALIDATING:
                await run.validate(hooks)
            elif not (await run.mutate(entry.share_of(hooks), entry)).allowed:
                if entry is Entry.ONCE:
                    await run.mutate(Entry.REINVOKED.share_of(hooks), Entry.REINVOKED)
                    asked.append((MUTATING, Entry.REINVOKED))
                await run.validate(self.table.matching(VALIDATING, request))
                asked.append((VALIDATING, Entry.ONLY))
            with reservation.budget.response_cpu.charging():
                verdict.warn_only(scans.report(self.table, request, asked, found))
        return verdict
