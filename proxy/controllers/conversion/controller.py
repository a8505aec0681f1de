"""Pointing the opted-in CRDs at the proxy, once it can convert for them."""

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
from proxy.routing.route import PENDING, Fault, Route
from proxy.routing.table import RouteTable
from proxy.signals import Signal
from proxy.telemetry.metrics import Metrics

# Telling a fight over a CRD's `spec.conversion` from a single change, and backing off from it.
#
# Each write of a CRD makes the API server rebuild its storage and end its watches, and a CA injector answers
# ours at once. So a fight gains nothing. The proxy leaves the other value in place, and tries again ever more
# rarely. It never hands the CRD back by itself: the earlier converter could drop fields.


# A manifest that is applied twice in a row is no fight.
ROUNDS = 3
# A value that stands for this long has won. Controllers react to a change within seconds.
CALM_SECONDS = 30
# The longest wait is also the longest that a CRD stays broken after the other writer has stopped.
FIRST_WAIT, LONGEST_WAIT = 5, 60


class Contest:
    """What has become of the proxy's value in one CRD."""

    def __init__(self) -> None:
        self.rival = ""  # The field manager that last overwrote it.
        self._rounds = 0  # Overwrites since it last stood for CALM_SECONDS.
        self._ours: dict[str, Any] | None = None  # The value, until it is found overwritten.
        self._since = 0.0  # When it was written, or found overwritten.
        self._annotations: set[str] = set()  # The CRD's, at that overwrite.

    @property
    def is_open(self) -> bool:
        return self._rounds >= ROUNDS

    def is_overwritten(self, crd: Definition) -> bool:
        """Since the last `stands`, and not yet told to `lose`."""
        return self._ours is not None and crd.spec.conversion != self._ours

    def lose(self, crd: Definition) -> None:
        self.rival = " and ".join(crd.managers_of_changes(self._ours or {})) or "unknown"
        self._rounds += 1
        self._ours, self._since, self._annotations = None, time.monotonic(), set(crd.metadata.annotations)

    def stands(self, crd: Definition) -> float | None:
        """The CRD has the proxy's value. Returns the seconds until that settles the matter, if it has not."""
        if self._ours is None:
            self._since = time.monotonic()
        self._ours = crd.spec.conversion
        if (remaining := self._since + CALM_SECONDS - time.monotonic()) <= 0:
            self._rounds = 0
        return remaining if self._rounds else None

    def wait(self, crd: Definition) -> float:
        """Seconds until the proxy may write again. An injector is turned off by removing an annotation."""
        if (
            not self.is_open
            or self._ours is not None
            or self._annotations.difference(crd.metadata.annotations)
        ):
            return 0
        seconds: int = min(FIRST_WAIT * 2 ** (self._rounds - ROUNDS), LONGEST_WAIT)
        return max(0, self._since + seconds - time.monotonic())


log = logging.getLogger(__name__)

# After a write. It keeps the rounds of a fight apart, until `Contest` has seen enough of them.
_PAUSE_SECONDS = 1
CONTESTED, OVERWRITTEN = "ConversionContested", "ConversionOverwritten"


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
        self._queue.add(
            *(crd for crd, grant in self._table.policy.grants.items() if grant.default == namespace)
        )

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
        if not self._has_default(name):
            home = self._table.policy.grants[name].default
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
        if watched.value and contest.is_overwritten(watched.value):
            await watched.refresh()  # The watch may be showing what our own write replaced.
        crd, ca = watched.value, self._rotation.bundle
        patch = crds.taking(crd, self._namespace, ca) if crd and ca else None
        if crd and ca and not patch:
            return contest.stands(crd)
        if not (crd and patch and (crd.points_at_proxy(self._namespace) or await self._may_take(name, crd))):
            self._contests[name] = Contest()  # The proxy does not want it, so there is nothing to fight over.
            return None
        if contest.is_overwritten(crd):
            contest.lose(crd)
            self._report_overwrite(name)
        if seconds := contest.wait(crd):
            return seconds
        calm_in = contest.stands(await watched.patch(crd, patch))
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
        default = self._table.converter(name, self._table.policy.grants[name].default)
        seconds = self._registration.enforced_in(default.route) if default else None
        if seconds != 0:
            if seconds:
                self._queue.add_after(name, seconds)
            return False
        if not self._has_default(name) or self._why_leave_alone(crd):
            return False
        await self._rotation.in_use.wait()
        await self._guard.refresh()  # `release` marks the guard first, but our two watches keep no order.
        return not self._why_leave_alone(crd)

    def _has_default(self, name: str) -> bool:
        default = self._table.converter(name, self._table.policy.grants[name].default)
        return default is not None and not isinstance(self._table.resolve(default.route), Fault)

    def _why_leave_alone(self, crd: Definition) -> Fault | None:
        name, guard = crd.metadata.name, self._guard.value
        if guard is None:  # An uninstall deletes the guard, and its marks, while the proxy still runs.
            return Fault(
                "NotRegistered",
                f"the proxy leaves CRD {name} alone while configuration {names.GUARD_CONFIGURATION} "
                "does not exist; tell the administrator",
            )
        if crd.release_mark in guard.metadata.annotations:
            return Fault(
                "ConversionReleased",
                f"CRD {name} was released; to undo that, the administrator runs: kubectl annotate "
                f"validatingwebhookconfiguration {names.GUARD_CONFIGURATION} {crd.release_mark}-",
            )
        return None
