"""From a namespace's webhooks to the dry runs that reach them, and to what no dry run can."""

from collections.abc import Iterable, Iterator
from itertools import product

from proxy.model.discovery import Discovery, Served, qualified
from proxy.model.names import ANY, listed
from proxy.routing.exclusions import EVENT_GROUPS, Exclusions
from proxy.routing.route import Hook
from proxy.routing.rules import Rule, split
from proxy.tools.scan.report import NOT_REPLAYABLE, ScanReport, Subject

# Only these two carry a field manager, by which the proxy knows a scan.
REPLAYED = ("CREATE", "UPDATE")
# The namespaced resources that can be created, but are never stored.
_NOT_STORED = {("", "bindings"), ("authorization.k8s.io", "localsubjectaccessreviews")}
_NEVER_ROUTED = Exclusions()

# For each resource in one version, and each operation, the webhooks that are to answer.
Plan = dict[Served, dict[str, list[Hook]]]


def plan_for(hooks: Iterable[Hook], discovery: Discovery, report: ScanReport) -> Plan:
    """Whatever a rule names is either in the plan, or in the report as not checked."""
    plan: Plan = {}
    for hook in hooks:
        forms: dict[tuple[str, str, str], Served] = {}
        for rule in hook.rules:
            for served, operation in _replays(hook, rule, discovery, report):
                # An object is served in several versions, and an Event in two groups. One form is enough.
                is_event = served.resource == "events" and served.group in EVENT_GROUPS
                forms.setdefault(("" if is_event else served.group, served.resource, operation), served)
        for (_, _, operation), served in forms.items():
            plan.setdefault(served, {}).setdefault(operation, []).append(hook)
        if not forms:
            report.skip(hook, Subject(), "NothingToReplay", "a scan can replay none of this webhook's rules")
    return plan


def note_unknown(hooks: Iterable[Hook], unknown: Iterable[tuple[str, str]], report: ScanReport) -> None:
    """A group and version whose resources are unknown may hold objects that a rule names."""
    for hook, (group, version) in product(hooks, unknown):
        if any(listed(group, rule.groups) and listed(version, rule.versions) for rule in hook.rules):
            cause = f"the server of {group}/{version} does not answer, so its resources are unknown"
            for operation in REPLAYED:
                report.skip(hook, Subject(qualified(group, ANY), operation), "ListFailed", cause)


def _replays(
    hook: Hook, rule: Rule, discovery: Discovery, report: ScanReport
) -> Iterator[tuple[Served, str]]:
    def cannot(resource: str, operations: Iterable[str], cause: str) -> None:
        for group in rule.groups:
            for operation in operations:
                report.skip(hook, Subject(qualified(group, resource), operation), NOT_REPLAYABLE, cause)

    replayed = [each for each in REPLAYED if listed(each, rule.operations)]
    for pattern in rule.resources:
        resource, subresource = split(pattern)
        if subresource:
            cannot(pattern, rule.operations, "a scan does not replay requests to subresources")
        if subresource not in ("", ANY):
            continue
        # `*` leaves out CONNECT here, which only subresources have.
        others = ["DELETE" if each == ANY else each for each in rule.operations if each not in REPLAYED]
        cannot(resource, others, "a scan replays only CREATE and UPDATE")
        if not (forms := _stored_forms(hook, rule, resource, discovery)):
            cannot(resource, replayed, "in the rule's versions, the cluster has no such objects to route")
        yield from ((served, operation) for served in forms for operation in replayed)


def _stored_forms(hook: Hook, rule: Rule, resource: str, discovery: Discovery) -> list[Served]:
    """In the rule's order of preference. Each is a form that the rule names, so none needs conversion."""
    return [
        served
        for version in rule.versions
        for served in discovery.find(rule.groups, (version,), resource)
        if served.namespaced
        and served.writable
        and (served.group, served.resource) not in _NOT_STORED
        and not _NEVER_ROUTED.covers(hook.type, served.group, served.resource)
    ]
