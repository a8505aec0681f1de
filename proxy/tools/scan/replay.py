"""Replaying the objects of one resource, and reading what came of it.

An object passes a webhook in two ways only: the webhook's selector does not select it, or the proxy reported
in full on the review that the webhook runs on. How the dry run itself ends proves nothing: it succeeds where
no webhook was asked, and a CREATE fails after all have answered, since the name is taken.

The proxy need not hear of an object that no webhook selects. It is replayed all the same, because a mutator
may give it a label.

With a `maker`, the objects are those that the workloads of that resource would make, and the report names
the workloads.
"""

import asyncio
from collections.abc import Callable, Container

from msgspec import Raw

from proxy.kube.api import APIError
from proxy.model import wire
from proxy.model.discovery import Served, qualified
from proxy.model.findings import Finding, review_name
from proxy.model.objects import Object
from proxy.routing.route import Fault, Hook
from proxy.routing.selectors import selects
from proxy.tools.scan.bodies import Manifest, to_create, to_update
from proxy.tools.scan.client import Client, Reply, is_fatal
from proxy.tools.scan.report import WOULD_DENY, WOULD_PATCH, ScanReport, Subject, redact
from proxy.tools.scan.workloads import made_by

# Enough for the default rate with a backend that takes 80 ms, and a small part of a namespace's `maxCalls`.
_IN_FLIGHT = 8
_READS = 3  # Of an object that keeps changing.
_BODIES = {"UPDATE": to_update, "CREATE": to_create}  # UPDATE first, while the object is freshest.
_LABELS = "/metadata/labels"
_UNREADY = Fault("RouteNotReady", "the route is not Ready")
_EXEMPTED = "the administrator has exempted this namespace or resource"
_REASONS = {
    "denied": WOULD_DENY,
    "would_deny": WOULD_DENY,
    "patched": WOULD_PATCH,
    "would_patch": WOULD_PATCH,
}


# What came of one operation on one object. A Fault if no dry run could be sent.
_Outcome = Reply | Fault


class Replay:
    def __init__(
        self,
        client: Client,
        served: Served,
        hooks: dict[str, list[Hook]],
        unready: Container[str],
        report: ScanReport,
        maker: Served | None = None,
    ) -> None:
        self._client, self._served, self._hooks = client, served, hooks
        self._unready, self._report = unready, report
        self._resource = qualified(served.group, served.resource)
        self._forbidden: set[str] = set()
        self._maker, self.listed = maker, maker or served
        self._subject = Subject(
            qualified(self.listed.group, self.listed.resource), makes=self._resource if maker else ""
        )

    async def run(self, advance: Callable[[], None]) -> None:
        """Raises APIError, perhaps in a group, only if the scan cannot go on."""
        room = asyncio.Semaphore(_IN_FLIGHT)

        async def check(item: Raw) -> None:
            await (self._check_made if self._maker else self._check)(bytes(item))
            room.release()
            advance()

        for operation in self._hooks:
            if not await self._client.may(operation.lower(), self._served):
                self._forbidden.add(operation)
        async with asyncio.TaskGroup() as group:
            try:
                async for item in self._client.items(self._client.path(self.listed)):
                    await room.acquire()
                    group.create_task(check(item))
            except APIError as error:
                if is_fatal(error):
                    raise
                reason = "Forbidden" if error.code == 403 else "ListFailed"
                for operation, hooks in self._hooks.items():
                    for hook in hooks:
                        self._report.skip(
                            hook, self._subject._replace(operation=operation), reason, str(error)
                        )

    async def _check(self, item: bytes) -> None:
        for _ in range(_READS):
            stored: Manifest = wire.read(Manifest, folded := wire.fold(item))
            operations = (each for each in _BODIES if each in self._hooks)
            outcomes = {each: await self._ask(each, stored, folded != item) for each in operations}
            if not any(_may_have_changed(*each) for each in outcomes.items()):
                break
            try:
                fresh = await self._client.read(self._served, stored["metadata"]["name"])
            except APIError as error:
                if is_fatal(error):
                    raise
                break
            if fresh is None:
                return
            if wire.read(Object, fresh).metadata.resource_version == stored["metadata"].get(
                "resourceVersion"
            ):
                break
            item = fresh
        self._record_all(stored["metadata"]["name"], stored, outcomes)

    async def _check_made(self, item: bytes) -> None:
        workload: Manifest = wire.read(Manifest, wire.fold(item))
        if made := made_by(self.listed, workload, self._served):
            outcome = await self._ask("CREATE", made, is_folded=False)
            self._record_all(workload["metadata"]["name"], made, {"CREATE": outcome})

    async def _ask(self, operation: str, stored: Manifest, is_folded: bool) -> _Outcome:
        if all(hook.route.metadata.name in self._unready for hook in self._hooks[operation]):
            return _UNREADY
        if operation in self._forbidden:
            return Fault("Forbidden", f"a dry run needs the right to {operation.lower()} {self._resource}")
        if is_folded:
            return Fault("TooDeep", f"the object nests more than {wire.FOLD_DEPTH} levels deep")
        body = stored if self._maker else _BODIES[operation](self._served, stored)
        return await self._client.dry_run(operation, self._served, body)

    def _record_all(self, name: str, stored: Manifest, outcomes: dict[str, _Outcome]) -> None:
        self._report.count(self._client.namespace, self._subject.resource, name)
        for operation, outcome in outcomes.items():
            for hook in self._hooks[operation]:
                self._record(hook, self._subject._replace(operation=operation, name=name), stored, outcome)

    def _record(self, hook: Hook, subject: Subject, stored: Manifest, outcome: _Outcome) -> None:
        route = hook.route.metadata.name
        if route in self._unready:
            self._report.skip(hook, subject, *_UNREADY)
            return

        def shown(message: str) -> str:
            return redact(message, stored.get("data") or {}) if self._resource == "secrets" else message

        findings = outcome.report.findings if isinstance(outcome, Reply) else []
        own = [f for f in findings if (f.route, f.type, f.webhook) == (route, hook.type, hook.name)]
        for finding in own:
            if reason := _REASONS.get(finding.outcome):
                self._report.find(hook, subject, reason, shown(finding.message), _paths(finding))
            else:
                self._report.skip(hook, subject, "CallFailed", f"the call failed: {shown(finding.message)}")
        if any(each.outcome == "patched" for each in own) and (invalid := _invalidity(outcome)):
            self._report.skip(hook, subject, invalid.reason, shown(invalid.message))
        review = review_name(hook.type, self._served.group, self._served.version, hook.reinvoked)
        if own or not (gap := _gap(outcome, review)):
            return
        may_be_selected = gap.reason == "Refused" and any(map(_may_relabel, findings))
        if may_be_selected or selects(hook.selector, stored["metadata"].get("labels") or {}):
            self._report.skip(hook, subject, gap.reason, shown(gap.message))


def _may_have_changed(operation: str, outcome: _Outcome) -> bool:
    if not isinstance(outcome, Reply):
        return False
    if operation == "CREATE":
        return outcome.error is None  # The name is free.
    return outcome.error is not None and outcome.error.code in (404, 409)


def _may_relabel(finding: Finding) -> bool:
    reaches_labels = any(path.startswith(_LABELS) or _LABELS.startswith(path) for path in finding.paths)
    return finding.outcome == "patched" and (reaches_labels or finding.more_paths > 0)


def _invalidity(outcome: _Outcome) -> Fault | None:
    """A patch may be why the object is invalid, as when it changes a field that is immutable."""
    if not (isinstance(outcome, Reply) and outcome.error and outcome.error.code == 422):
        return None
    if any(each.outcome == "denied" for each in outcome.report.findings):  # A webhook may choose that code.
        return None
    return Fault("Refused", f"the dry run was refused after the patch: {outcome.error}")


def _gap(outcome: _Outcome, review: str) -> Fault | None:
    """Why it is not known what the webhooks of this review said."""
    if not isinstance(outcome, Reply):
        return outcome
    report, error = outcome
    if review in report.answered:
        return None
    # AlreadyExists comes after admission, so it is not what kept a webhook from being asked.
    if error and not (error.code == 409 and str(error).endswith("already exists")):
        return Fault("Refused", f"the dry run was refused: {error}")
    if report.seen:
        return Fault("NotReported", report.gap or f"the proxy did not ask it; {_EXEMPTED}")
    return Fault("NotReported", f"{report.gap}; it is down or older than 0.2.0, or {_EXEMPTED}")


def _paths(finding: Finding) -> tuple[str, ...]:
    return (*finding.paths, "...") if finding.more_paths else finding.paths
