"""What happened in a run, and the check of it. All times are seconds on one clock."""

import math
from collections import Counter
from dataclasses import dataclass, field

from tests.support.faults.plan import API_SERVER, CUT, FORGET, PAUSE, Fault

ADMITTED, DENIED, FAILED, UNANSWERED = "admitted", "denied by the backend", "failed closed", "unanswered"
LATE_SERVER = "through an API server that had yet to catch up"
CATCH_UP_SECONDS = 2
VIOLATION = "in no window, which is a violation"


@dataclass
class Generation:
    """One spec of a route. It forbids the writes that carry its `name`, which no other one does."""

    namespace: str
    name: str
    type: str
    resource: str
    sent: float
    stored: float = math.inf  # When it was first known to be stored.
    ready: float = math.inf  # When Ready=True was first seen for it.
    superseded: float = math.inf  # When the route's next change, or its deletion, was first sent.


@dataclass(frozen=True)
class Write:
    forbidden_by: Generation | None
    server: int
    began: float
    ended: float
    outcome: str

    @property
    def must_be_refused(self):
        route = self.forbidden_by
        return route is not None and route.ready < self.began and self.ended < route.superseded


@dataclass
class Episode:
    fault: Fault
    began: float
    ended: float = math.inf


@dataclass
class History:
    """`stale_seconds` is the longest that a replica which is cut off goes on admitting."""

    stale_seconds: float
    generations: list = field(default_factory=list)
    writes: list = field(default_factory=list)
    episodes: list = field(default_factory=list)

    def checked(self):
        return [write for write in self.writes if write.must_be_refused]

    def violations(self):
        return [write for write in self.checked() if write.outcome == ADMITTED and not self.window_of(write)]

    def window_of(self, write):
        """The stated window that a write fell in, if any. No fault of a replica opens one."""
        route = write.forbidden_by
        for episode in self.episodes:
            fault = episode.fault
            missed_it = episode.began < route.ready and route.sent < episode.ended
            is_late = (
                fault.part == API_SERVER
                and fault.kind in (PAUSE, CUT, FORGET)
                and write.server in fault.victims
            )
            if is_late and missed_it and write.began < episode.ended + CATCH_UP_SECONDS:
                return LATE_SERVER
        return None

    def summary(self):
        checked, permitted = self.checked(), [each for each in self.writes if each.forbidden_by is None]
        admitted = Counter(self.window_of(each) or VIOLATION for each in checked if each.outcome == ADMITTED)
        rows = {
            "faults": Counter(f"{each.fault.part} {each.fault.kind}" for each in self.episodes),
            "route generations": Counter(
                "seen Ready" if each.ready < math.inf else "never seen Ready" for each in self.generations
            ),
            "permitted writes": Counter(each.outcome for each in permitted),
            "forbidden writes": Counter(
                "checked" if each.must_be_refused else "not wholly within a Ready generation"
                for each in self.writes
                if each.forbidden_by
            ),
            "checked, by outcome": Counter(each.outcome for each in checked),
            "checked, by window": Counter(self.window_of(each) or "in no window" for each in checked),
            "checked and admitted": admitted,
        }
        return "\n".join(
            f"{title}: {counts.total()}" + "".join(f"; {n} {name}" for name, n in sorted(counts.items()))
            for title, counts in rows.items()
        )

    def story_of(self, write):
        """The write, its route, and the faults around them, in order."""
        route = write.forbidden_by
        events = [
            (getattr(route, step), f"route {step}") for step in ("sent", "stored", "ready", "superseded")
        ]
        events += [(write.began, f"write sent to API server {write.server}"), (write.ended, write.outcome)]
        for each in self.episodes:
            if each.began < write.ended and route.sent < each.ended + self.stale_seconds:
                name = f"{each.fault.kind} of {each.fault.part} {each.fault.victims}"
                events += [(each.began, f"{name} begins"), (each.ended, f"{name} ends")]
        lines = (f"  {time:8.2f}  {what}" for time, what in sorted(events) if time < math.inf)
        return "\n".join([f"{route.namespace}: {route.name}, {route.type} for {route.resource}", *lines])
