"""What a replica and its source of routes, a cluster or files, give each other."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from proxy.budgets.budget import Budgets
from proxy.certs.tls import KeyPair
from proxy.dispatch.conditions import MatchConditions
from proxy.dispatch.recovery import Lookups
from proxy.model.pruning import Version
from proxy.routing.table import RouteTable
from proxy.runtime.manager import Leadership, Stage
from proxy.server.monitoring import Authorize
from proxy.server.reviews import RouteGuard
from proxy.telemetry.calls import Observer
from proxy.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from proxy.server.callers import Callers


class Parts(NamedTuple):
    table: RouteTable
    budgets: Budgets
    metrics: Metrics
    conditions: MatchConditions
    use_certificate: Callable[[KeyPair], None]


class Source(NamedTuple):
    guard: RouteGuard | None  # None if there is no cluster.
    caches: Sequence[Stage]  # These fill the table.
    certificate: Stage  # This calls `use_certificate`.
    versions_of: Callable[[str], list[Version]]  # Those of an opted-in CRD, with their schemas.
    checks: Sequence[Stage] = ()  # These hold readiness back, while the port answers already.
    leader: Leadership | None = None
    observers: Sequence[Observer] = ()
    is_current: Callable[[], bool] = lambda: True  # Whether the table can be relied on to be complete.
    lookups: Lookups | None = None  # For self-recovery.
    callers: "Callers | None" = None  # Without a cluster there are no Pods to refuse.
    authorize_scrape: Authorize | None = None
