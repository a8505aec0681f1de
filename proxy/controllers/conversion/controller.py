"""Pointing the opted-in CRDs at the proxy, once it can convert for them.

Another writer, such as a CA injector, may overwrite a CRD's `spec.conversion` as soon as the proxy has set
it. Each write makes the API server rebuild the CRD's storage and end its watches, so the proxy does not
answer in kind. After a few overwrites it opens a contest: it reports the other writer, and tries again ever
more rarely. It never hands a CRD back by itself, because the earlier converter could drop tenants' fields.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

from proxy.certs.rotation import CARotation
from proxy.controllers.conversion import crds
from proxy.controllers.registration.controller import RegistrationController
from proxy.kube.api import APIError
from proxy.kube.queue import WorkQueue
from proxy.kube.watched import Watched
from proxy.model import names
from proxy.model.configuration import Configuration, Definition
from proxy.routing.route import PENDING, Fault, Hook, Route
from proxy.routing.table import RouteTable
from proxy.signals import Signal
from proxy.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

# This many overwrites in a row open a contest. A manifest that is applied twice does not.
OVERWRITES = 3
# Controllers react within seconds, so once the proxy's value has stood this long, the other writer is gone.
CALM_SECONDS = 30
# The longest wait is also the longest that a CRD stays broken after the other writer has stopped.
FIRST_WAIT, LONGEST_WAIT = 5, 60
# After each write, so that the overwrites before a contest opens do not come in a rush.
_PAUSE_SECONDS = 1
CONTESTED, OVERWRITTEN = "ConversionContested", "ConversionOverwritten"


class Contest:
    """Whether another writer keeps overwriting the proxy's value in one CRD."""

    def __init__(self) -> None:
        self.rival = ""  # The field manager that last overwrote it.
        self._overwrites = 0  # Since the value last stood for CALM_SECONDS.
        self._ours: dict[str, Any] | None = None  # The value, until it is found overwritten.
        self._since = 0.0  # When it was written, or found overwritten.
        self._annotations: set[str] = set()  # The CRD's annotations at the last overwrite.

    @property
    def is_open(self) -> bool:
        return self._overwrites >= OVERWRITES

    def has_new_overwrite(self, crd: Definition) -> bool:
        return self._ours is not None and crd.spec.conversion != self._ours

    def note_overwrite(self, crd: Definition) -> None:
        self.rival = " and ".join(crd.managers_of_changes(self._ours or {})) or "unknown"
        self._overwrites += 1
        self._ours, self._since, self._annotations = None, time.monotonic(), set(crd.metadata.annotations)

    def note_ours(self, crd: Definition) -> float | None:
        """The CRD has the proxy's value. Returns the seconds until its overwrites are forgotten, if any."""
        if self._ours is None:
            self._since = time.monotonic()
        self._ours = crd.spec.conversion
        if (remaining := self._since + CALM_SECONDS - time.monotonic()) <= 0:
            self._overwrites = 0
        return remaining if self._overwrites else None

    def seconds_to_wait(self, crd: Definition) -> float:
        """Before the next write. Removing an annotation ends the wait, as that turns a CA injector off."""
        if not self.is_open or self._ours is not None or self._annotations - crd.metadata.annotations.keys():
            return 0
        seconds: int = min(FIRST_WAIT * 2 ** (self._overwrites - OVERWRITES), LONGEST_WAIT)
        return max(0, self._since + seconds - time.monotonic())


class ConversionController:
    def __init__(
        self,
        namespace: str,
        table: RouteTable,
        definitions: Mapping[str, Watched[Definition]],
        guard: Watched[Configuration],
        rotation: CARotation,
        registration: RegistrationController,
        record_event: Callable[[Route, str, str], None],
        metrics: Metrics,
    ) -> None:
        self.changed: Signal[[]] = Signal()
        self._namespace, self._table, self._definitions = namespace, table, definitions
        self._guard, self._rotation, self._registration = guard, rotation, registration
        self._record_event, self._metrics = record_event, metrics
        self._refusals: dict[str, str] = {}
        self._contests = {name: Contest() for name in definitions}
        self._queue = WorkQueue("conversion", self._reconcile, workers=len(definitions))

    async def run(self) -> None:
        shared = [self._guard.changed, self._rotation.bundle_changed]
        causes = {name: [crd.changed, *shared] for name, crd in self._definitions.items()}
        try:
            with self._registration.changed.listening(self._note_registered):
                await self._queue.run(causes)
        finally:
            self._metrics.conversion_contested.clear()

    def _note_registered(self, namespace: str) -> None:
        opt_ins = self._table.policy.opt_ins
        self._queue.add(*(crd for crd, opt_in in opt_ins.items() if opt_in.default == namespace))

    def fault(self, name: str) -> Fault | None:
        """Why an opted-in CRD's conversions do not come to the proxy."""
        crd = self._definitions[name].value
        if crd is None:
            return Fault("CRDNotFound", f"CRD {name} does not exist; ask the administrator to install it")
        if self._contests[name].is_open:
            return Fault(CONTESTED, self._contest_message(name))
        if crd.points_at_proxy(self._namespace):
            return None
        if fault := self._why_leave_alone(crd):
            return fault
        if not self._working_default(name):
            home = self._table.policy.opt_ins[name].default
            return Fault(
                "NoDefaultConverter", f"CRD {name} waits for a working converter in namespace {home}"
            )
        if refusal := self._refusals.get(name):
            return Fault("ConversionRefused", f"the proxy cannot change CRD {name}: {refusal}")
        return Fault(PENDING, f"CRD {name} is about to be pointed at the proxy")

    async def _reconcile(self, name: str) -> float | None:
        try:
            return await self._point_at_proxy(name)
        except APIError as error:
            if error.is_refusal:
                self._refusals[name] = str(error)
            raise
        finally:
            self._announce()

    async def _point_at_proxy(self, name: str) -> float | None:
        watched, contest = self._definitions[name], self._contests[name]
        if watched.value and contest.has_new_overwrite(watched.value):
            await watched.refresh()  # The watch may not have seen the proxy's own write yet.
        crd, ca = watched.value, self._rotation.bundle
        patch = crds.patch_to_take(crd, self._namespace, ca) if crd and ca else None
        if crd and ca and not patch:
            return contest.note_ours(crd)
        if not (crd and patch and (crd.points_at_proxy(self._namespace) or await self._may_take(name, crd))):
            self._contests[name] = Contest()  # The proxy does not want the CRD, so there is no contest.
            return None
        if contest.has_new_overwrite(crd):
            contest.note_overwrite(crd)
            self._report_overwrite(name)
        if seconds := contest.seconds_to_wait(crd):
            return seconds
        calm_in = contest.note_ours(await watched.patch(crd, patch))
        log.info("pointed a CRD at the proxy", extra={"crd": name})
        self._refusals.pop(name, None)
        self._announce()
        await asyncio.sleep(_PAUSE_SECONDS)
        return calm_in

    def _report_overwrite(self, name: str) -> None:
        contest = self._contests[name]
        fields = {"crd": name, "manager": contest.rival}
        if contest.is_open:
            log.warning("backing off from a fight over a CRD's conversion", extra=fields)
            reason, message = CONTESTED, self._contest_message(name)
        else:
            log.warning("a CRD's conversion was overwritten", extra=fields)
            reason = OVERWRITTEN
            message = f'field manager "{contest.rival}" overwrote spec.conversion of CRD {name}; restoring it'
        for namespace in self._table.routed_namespaces():
            if hook := self._table.converter(name, namespace):
                self._record_event(hook.route, reason, message)

    def _contest_message(self, name: str) -> str:
        return (
            f'field manager "{self._contests[name].rival}" keeps overwriting spec.conversion of CRD {name}, '
            "so its conversions fail or go elsewhere, and the proxy has backed off; ask the administrator to "
            "stop that writer, as by removing the CRD's CA injection annotation"
        )

    def _announce(self) -> None:
        self._metrics.conversion_contested.clear()
        for name, contest in self._contests.items():
            if contest.is_open:
                self._metrics.conversion_contested.labels(name, contest.rival).set(1)
        self.changed.fire()

    async def _may_take(self, name: str, crd: Definition) -> bool:
        default = self._working_default(name)
        seconds = self._registration.enforced_in(default.route) if default else None
        if seconds:
            self._queue.add_after(name, seconds)
        if seconds != 0 or self._why_leave_alone(crd):
            return False
        await self._rotation.in_use.wait()
        await self._guard.refresh()  # `release` marks the guard first, but the CRD's event may come first.
        return not self._why_leave_alone(crd)

    def _working_default(self, name: str) -> Hook | None:
        default = self._table.converter(name, self._table.policy.opt_ins[name].default)
        return default if default and not isinstance(self._table.resolve(default.route), Fault) else None

    def _why_leave_alone(self, crd: Definition) -> Fault | None:
        name, guard = crd.metadata.name, self._guard.value
        if guard is None:  # An uninstall deletes the guard, and its marks, while the proxy still runs.
            return Fault(
                "NotRegistered",
                f"the proxy leaves CRD {name} alone while configuration {names.GUARD_CONFIGURATION} "
                "does not exist; tell the administrator",
            )
        if marks := crd.release_marks_on(guard):
            return Fault(
                "ConversionReleased",
                f"CRD {name} was released; to undo that, the administrator runs: kubectl annotate "
                f"validatingwebhookconfiguration {names.GUARD_CONFIGURATION} {'- '.join(marks)}-",
            )
        return None
