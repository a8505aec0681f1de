"""The report for people. Tenants wrote much of it, so `lines` escapes every line that it gives."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice

from proxy.model.discovery import qualified
from proxy.model.messages import one_line
from proxy.tools.status.report import (
    Decision,
    Installation,
    Policy,
    Problem,
    Route,
    Rule,
    StatusReport,
    Webhook,
)

# How many of each the text shows. The JSON has them all.
_SUBJECTS, _RESOURCES_IN_A_ROW, _RESOURCES_IN_A_RULE, _DECISIONS = 3, 4, 12, 20
_WIDEST_COLUMN = 40  # A longer cell shifts its own row, and not everybody's.
_UNKNOWN = "unknown"

_Row = Sequence[str]


def lines(report: StatusReport, headed: bool = False) -> Iterator[str]:
    if headed:
        yield f"== Namespace {report.namespace} =="
    yield from map(one_line, _problems(report))
    for title, body in _sections(report):
        yield from map(one_line, ("", title, *(f"  {line}" for line in body)))


def _sections(report: StatusReport) -> Iterator[tuple[str, Iterable[str]]]:
    if report.not_read:
        yield "Not read", (f"{each.what}: {each.cause}" for each in report.not_read)
    if report.installation:
        title = f"Installation in namespace {report.installation.namespace}"
        yield title, _table(_installation(report.installation, report.time))
    if report.policies:
        yield "Policies", _table(_policies(report.policies))
    if report.routes == []:
        yield f"No routes in {f'namespace {report.namespace}' if report.namespace else 'any namespace'}.", ()
    elif report.routes and report.namespace is None:
        yield "Routes", _table(_overview(report.routes))
    elif report.routes:
        yield from ((f"Route {each.namespace}/{each.name}", _route(each)) for each in report.routes)
        yield "Policies in force", _policies_in_force(report.routes)
    if report.decisions is not None:
        yield "Recent decisions", _decisions(report.decisions, report.time)


def _problems(report: StatusReport) -> Iterator[str]:
    if not report.problems:
        if report.routes is None:
            yield "The routes could not be read."
        else:
            yield "No problems in what could be read." if report.not_read else "No problems."
        return
    alike: dict[tuple[str, ...], list[Problem]] = {}
    for each in report.problems:
        alike.setdefault((each.severity, each.kind, each.reason, each.message), []).append(each)
    yield "Problems"
    for (severity, kind, reason, message), problems in alike.items():
        subjects = _some((f"{each.namespace}/{each.name}".strip("/") for each in problems), _SUBJECTS)
        yield f"  {severity}: {f'{kind} {subjects}'.strip()}: {reason}"
        yield f"    {message}"


def _installation(found: Installation, now: datetime) -> Iterator[_Row]:
    replicas = leader = canary = _UNKNOWN
    if found.replicas:
        ready = "an unknown number" if found.replicas.ready is None else found.replicas.ready
        replicas = f"{ready} of {found.replicas.desired} ready, from {found.image}"
    if found.leader:
        leader, canary = found.leader.identity or "none", "no result"
    if found.canary:
        canary = f"{found.canary.outcome} ({found.canary.reason})"
        if found.canary.address:
            canary += f", from {found.canary.address}"
        with suppress(ValueError, TypeError):
            canary += f", {_relative(datetime.fromisoformat(found.canary.time), now)}"
    entries = (f"{e.type} {e.used} of {e.limit} (namespaces: {e.namespaces})" for e in found.entries)
    expiries = (f"{e.name} {e.expires:%Y-%m-%d} ({_relative(e.expires, now)})" for e in found.certificates)
    yield "Replicas", replicas
    yield "Leader", leader
    yield "Canary", canary
    yield "Entries", ", ".join(entries) or _UNKNOWN
    yield "Certificates expire", ", ".join(expiries) or _UNKNOWN
    yield "Taken CRDs", _UNKNOWN if found.taken_crds is None else ", ".join(found.taken_crds) or "none"


def _policies(policies: list[Policy]) -> Iterator[_Row]:
    yield "NAME", "PRIORITY", "SELECTOR", "NAMESPACES", "SETS"
    for each in policies:
        selected = _UNKNOWN if each.selected_namespaces is None else str(each.selected_namespaces)
        yield each.name, str(each.priority), each.namespace_selector or "all", selected, ", ".join(each.sets)


def _overview(routes: list[Route]) -> Iterator[_Row]:
    yield "NAMESPACE", "NAME", "READY", "HEALTHY", "ON FAILURE", "ENFORCEMENT", "POLICIES", "RESOURCES"
    for route in routes:
        resources = _resources([rule for each in route.webhooks for rule in each.rules], _RESOURCES_IN_A_ROW)
        converts = route.converts and f"converts {_some(route.converts, _RESOURCES_IN_A_ROW)}"
        yield (
            route.namespace,
            route.name,
            _state(route, "Ready"),
            "" if _calls_nobody(route) else _state(route, "BackendHealthy"),
            ",".join(sorted({each.failure_policy for each in route.webhooks})),
            ",".join(sorted({each.enforcement for each in route.webhooks})),
            _some((each.name for each in route.policies), _SUBJECTS),
            "; ".join(filter(None, (resources, converts or ""))),
        )


def _route(route: Route) -> Iterator[str]:
    types = ("Ready", "BackendHealthy", "Accepted", "ResolvedRefs")
    shown = [each for each in types if each != "BackendHealthy" or not _calls_nobody(route)]
    yield ", ".join(f"{type_}: {_state(route, type_)}" for type_ in shown)
    absent = "none" if _calls_nobody(route) else _UNKNOWN
    yield f"Backend: {f'Service {route.backend}' if route.backend else absent}"
    if route.converts:
        yield f"Converts: {', '.join(route.converts)}"
    if route.webhooks:
        header = ("WEBHOOK", "TYPE", "ON FAILURE", "ENFORCEMENT", "REQUESTS")
        yield from _table([header, *(row for each in route.webhooks for row in _webhook(each))])


def _webhook(webhook: Webhook) -> Iterator[_Row]:
    requests = [f"{','.join(e.operations)} {_resources([e], _RESOURCES_IN_A_RULE)}" for e in webhook.rules]
    if webhook.validations:
        requests.append(f"judged in the proxy, by validations: {webhook.validations}")
    if webhook.object_selector:
        requests.append(f"only with labels: {webhook.object_selector}")
    if webhook.match_conditions:
        requests.append(f"only if: {', '.join(webhook.match_conditions)}")
    yield webhook.name, webhook.type, webhook.failure_policy, webhook.enforcement, requests[0]
    yield from ((" ", " ", " ", " ", each) for each in requests[1:])


def _policies_in_force(routes: list[Route]) -> Iterable[str]:
    """Every route of a namespace is told the same, once the proxy has acted on it."""
    if (told := next((each for each in routes if each.condition("Accepted")), None)) is None:
        return ["unknown, until the proxy has acted on a route"]
    rows = ((each.name, ", ".join(each.sets) or "decides nothing here") for each in told.policies)
    return _table(rows) or ["none"]


def _decisions(decisions: list[Decision], now: datetime) -> Iterable[str]:
    if not decisions:
        return ["none"]
    rows = ((_relative(e.last_seen, now), str(e.count), e.reason, e.route, e.message) for e in decisions)
    shown = _table([("LAST SEEN", "COUNT", "REASON", "ROUTE", "LATEST"), *islice(rows, _DECISIONS)])
    return [*shown, f"and {more} more, in -o json"] if (more := len(decisions) - _DECISIONS) > 0 else shown


def _calls_nobody(route: Route) -> bool:
    return not route.backend and bool(route.webhooks) and all(each.validations for each in route.webhooks)


def _state(route: Route, type_: str) -> str:
    return condition.status if (condition := route.condition(type_)) else "Unknown"


def _resources(rules: list[Rule], most: int) -> str:
    """The first few. Groups times resources can be millions, so the rest are not even counted."""
    found: dict[str, None] = {}
    for name in (qualified(g, each) for rule in rules for g in rule.api_groups for each in rule.resources):
        if name not in found and len(found) == most:
            return f"{', '.join(found)} and more"
        found[name] = None
    return ", ".join(found)


def _some(names: Iterable[str], most: int) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if listed[most:] else "")


def _relative(time: datetime, now: datetime) -> str:
    """`now` was taken before the reads, so a time a little after it is not in the future."""
    seconds = int((now - time).total_seconds())
    if -60 < seconds < 1:
        return "just now"
    units = (("d", 86400), ("h", 3600), ("m", 60))
    unit, size = next(((unit, size) for unit, size in units if abs(seconds) >= 2 * size), ("s", 1))
    return f"{seconds // size}{unit} ago" if seconds > 0 else f"in {-seconds // size}{unit}"


def _table(rows: Iterable[_Row]) -> list[str]:
    cells = [[one_line(cell) or "-" for cell in row] for row in rows]
    columns = zip(*cells, strict=True)
    widths = [max((n for n in map(len, column) if n <= _WIDEST_COLUMN), default=0) for column in columns]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
