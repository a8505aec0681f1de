"""What a scan found, what it could not check, and how both are shown."""

import base64
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

from proxy.model.messages import one_line
from proxy.routing.route import Hook

PASSED, DENIED, FAILED, INCOMPLETE = 0, 1, 2, 3  # Exit statuses. 2 is also argparse's.

WOULD_DENY, WOULD_PATCH = "WouldDeny", "WouldPatch"
# A scan can never check these, so they are the only gaps that leave it complete.
NOT_REPLAYABLE = "NotReplayable"
_NAMES_SHOWN = 5  # For one cause. A line stays readable, and JSON has them all.
REDACTED = "[redacted]"
# A message may quote a part of a value, or escape some of it. Shorter runs occur in both by chance.
_RUN = 8


class Subject(NamedTuple):
    """What a row is about. An empty field means all."""

    resource: str = ""
    operation: str = ""
    name: str = ""
    makes: str = ""  # For a workload: the resource of the object that was replayed in its place.


class _Row(NamedTuple):
    """A finding or a gap, in the order of the output. The operations that gave it are kept beside it."""

    namespace: str
    resource: str
    name: str
    makes: str
    route: str
    type: str
    webhook: str
    reason: str
    message: str
    paths: tuple[str, ...] = ()

    def source(self) -> str:
        if self.webhook:
            return f'{self.type} webhook "{self.webhook}" of route {self.route}'
        return f"route {self.route}" if self.route else ""


_Rows = dict[_Row, set[str]]


class ScanReport:
    def __init__(self, namespace: str | None, webhooks: int) -> None:
        """Without a namespace it is about several, and each line names its own."""
        self._namespace, self._webhooks = namespace, webhooks
        self._findings: _Rows = {}
        self._gaps: _Rows = {}
        self._objects: set[tuple[str, str, str]] = set()

    def count(self, namespace: str, resource: str, name: str) -> None:
        """Note an object that some webhook's rules match."""
        self._objects.add((namespace, resource, name))

    def find(self, hook: Hook, subject: Subject, reason: str, message: str, paths: tuple[str, ...]) -> None:
        self._findings.setdefault(_row(hook, subject, reason, message, paths), set()).add(subject.operation)

    def skip(self, hook: Hook, subject: Subject, reason: str, message: str) -> None:
        self._gaps.setdefault(_row(hook, subject, reason, message, ()), set()).add(subject.operation)

    def skip_route(self, namespace: str, route: str, reason: str, message: str) -> None:
        """Without a name, this is about every route."""
        self._gaps[_Row(namespace, "", "", "", route, "", "", reason, message)] = set()

    def is_complete(self) -> bool:
        return all(gap.reason == NOT_REPLAYABLE for gap in self._gaps)

    def exit_status(self) -> int:
        if any(finding.reason == WOULD_DENY for finding in self._findings):
            return DENIED
        return PASSED if self.is_complete() else INCOMPLETE

    def summary(self) -> dict[str, int]:
        """Each object counts once, under the worst that is known of it."""
        states = dict.fromkeys(self._objects, "passed")
        for state, rows in (
            ("wouldPatch", [each for each in self._findings if each.reason == WOULD_PATCH]),
            ("notChecked", [each for each in self._gaps if each.name]),
            ("wouldDeny", [each for each in self._findings if each.reason == WOULD_DENY]),
        ):
            states.update(((each.namespace, each.resource, each.name), state) for each in rows)
        counts = Counter(states.values())
        order = ("wouldDeny", "wouldPatch", "notChecked", "passed")
        return {"objects": len(states), **{state: counts[state] for state in order}}

    def as_json(self) -> dict[str, Any]:
        def listed(rows: _Rows) -> list[dict[str, Any]]:
            return [each._asdict() | {"operations": sorted(rows[each] - {""})} for each in sorted(rows)]

        return {
            "namespace": self._namespace,
            "complete": self.is_complete(),
            "summary": self.summary(),
            "findings": listed(self._findings),
            "notChecked": [{k: v for k, v in each.items() if k != "paths"} for each in listed(self._gaps)],
        }

    def lines(self) -> Iterator[str]:
        for each, operations in sorted(self._findings.items()):
            label = "would deny" if each.reason == WOULD_DENY else "would patch"
            yield _line(
                self._placed(label, each),
                each,
                [each.name],
                operations,
                each.message or ", ".join(each.paths),
            )
        alike: dict[tuple[_Row, frozenset[str]], list[str]] = {}
        for each, operations in sorted(self._gaps.items()):
            alike.setdefault((each._replace(name=""), frozenset(operations)), []).append(each.name)
        for (each, shared), names in alike.items():
            yield _line(self._placed("not checked", each), each, names, set(shared), each.message)
        yield self._last_line()

    def _placed(self, label: str, row: _Row) -> str:
        return f"{label}: namespace {row.namespace}" if row.namespace and not self._namespace else label

    def _last_line(self) -> str:
        if not (self._webhooks or self._gaps):
            scope = f"Namespace {self._namespace} has" if self._namespace else "These namespaces have"
            return f"{scope} no route with an admission webhook."
        counts = (
            "Objects: {objects}. Would be denied: {wouldDeny}. Would be patched: {wouldPatch}. "
            "Not checked: {notChecked}. Passed: {passed}."
        ).format(**self.summary())
        return counts if self.is_complete() else f"{counts} The scan is incomplete."


def _row(hook: Hook, subject: Subject, reason: str, message: str, paths: tuple[str, ...]) -> _Row:
    route, about = hook.route.metadata, (subject.resource, subject.name, subject.makes)
    return _Row(route.namespace, *about, route.name, hook.type, hook.name, reason, message, paths)


def _line(label: str, row: _Row, names: list[str], operations: set[str], message: str) -> str:
    objects = ", ".join(f"{row.resource}/{name}" if name else row.resource for name in names[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        objects += f" and {len(names) - _NAMES_SHOWN} more"
    requests = ", ".join(sorted(operations)) + (f" of its {row.makes}" if row.makes else "")
    subject = f"{objects} ({requests})" if objects else ""
    return one_line(": ".join(filter(None, (label, subject, row.source(), message))))


def redact(message: str, data: Mapping[str, str]) -> str:
    """The message without a Secret's values, plain or in base64. A scan's output often ends in a CI log."""
    decoded = (base64.b64decode(each).decode(errors="replace").strip() for each in data.values())
    values = [each for each in (*data.values(), *decoded) if each]
    hidden: set[int] = set()
    everything = "\0".join(map(_spaced, values))
    spaced = _spaced(message)
    for start in range(len(message) - _RUN + 1):
        if spaced[start : start + _RUN] in everything:
            hidden.update(range(start, start + _RUN))
    for value in (each for each in values if len(each) < _RUN):
        for word in re.finditer(rf"(?<![^\W_]){re.escape(_spaced(value))}(?![^\W_])", spaced):
            hidden.update(range(*word.span()))
    runs = groupby(range(len(message)), hidden.__contains__)
    return "".join(REDACTED if is_hidden else "".join(message[i] for i in run) for is_hidden, run in runs)


def _spaced(text: str) -> str:
    """On its way here, a message may have lost its control characters to spaces."""
    return re.sub(r"[\x00-\x1f\x7f]", " ", text)
