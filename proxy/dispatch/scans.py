"""The proxy's side of `webhook-proxy scan`: a dry run that is told what each webhook said.

A scan is denied whenever any other write would be. Anyone can ask for one, and a dry run is not always
harmless: an aggregated API server is free to ignore that it is one.
"""

from collections.abc import Iterable

from proxy.dispatch.chain import Entry
from proxy.model import findings
from proxy.model.admission import Request
from proxy.routing.matching import wanted_as
from proxy.routing.route import ADMISSION_TYPES
from proxy.routing.table import RouteTable

# By `Hook.reinvoked`.
_ANSWERS_FOR = {Entry.ONLY: (False, True), Entry.ONCE: (False,), Entry.REINVOKED: (True,)}


def report(
    table: RouteTable, request: Request, asked: Iterable[tuple[str, Entry]], found: Iterable[findings.Finding]
) -> list[str]:
    """The warnings for a review on which the webhooks of these types and entries were asked."""
    exclusions, form = table.policy.for_namespace(request.namespace).exclusions, request.resource
    expected = {
        (type_, hook.reinvoked, wanted)
        for type_ in ADMISSION_TYPES
        if not exclusions.covers_request(type_, request)
        for hook in table.in_force(request.namespace, type_)
        if (wanted := wanted_as(hook, request, table.discovery))
    }
    reviews = [
        findings.review_name(type_, form.group, form.version, reinvoked)
        for type_, entry in asked
        for reinvoked in _ANSWERS_FOR[entry]
        if (type_, reinvoked, form) in expected
    ]
    return findings.encode(found, reviews, len(expected))
