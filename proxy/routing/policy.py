"""What the administrator decided. `for_namespace` is the only source of a namespace's settings.

The flags are the base, and the WebhookRoutePolicies that select a namespace override it field by field. All
of that is worked out when a policy or a label changes, so their number costs a review nothing.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, fields
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, Self

from pydantic.alias_generators import to_camel

from proxy.model import names, wire
from proxy.model.names import NAME_LABEL
from proxy.model.patterns import Namespaces
from proxy.routing.exclusions import Exclusions
from proxy.routing.selectors import Selector, selects

MIB = 1024 * 1024
# The cluster must be able to start, whatever becomes of the proxy.
SYSTEM_NAMESPACES = ("kube-system", "kube-node-lease", "kube-public")
BUDGET = "budgets."
_OPT_IN = re.compile(rf"{names.DNS_LABEL}\.{names.DNS_SUBDOMAIN}={names.DNS_LABEL}(,(\*|{names.DNS_LABEL}))*")


class OptIn(NamedTuple):
    """One `--conversion`: the namespaces that the administrator lets convert a CRD."""

    crd: str
    default: str  # The namespace whose converter serves all that have none.
    others: frozenset[str]  # Those that may bring their own. "*" is any.

    @classmethod
    def parse(cls, text: str) -> "OptIn":
        if not _OPT_IN.fullmatch(text):
            raise ValueError(
                f"{text!r} is not CRD=NAMESPACE[,NAMESPACE...], such as orders.shop.example=home,team-a; "
                "the first namespace holds the default converter and cannot be *"
            )
        crd, _, namespaces = text.partition("=")
        default, *others = namespaces.split(",")
        return cls(crd, default, frozenset(others))

    def allows(self, namespace: str) -> bool:
        return namespace == self.default or namespace in self.others or "*" in self.others


class Override(NamedTuple):
    """One WebhookRoutePolicy."""

    name: str
    selector: Selector
    priority: int
    values: Mapping[str, Any]  # Only what it sets, by its path in the spec, such as "budgets.maxRoutes".
    excluded: tuple[str, ...]
    problem: str | None = None  # Set if the spec could not be read whole. It may then only narrow.
    blocks: bool = False  # An unreadable field may forbid routing, so no backend is called.


@dataclass(frozen=True)
class Limits:
    """What one namespace may store, and use of a replica. Each field is a flag of the same name."""

    max_routes: int = 64
    # An operator with 40 webhooks has about 50. This many take some tens of milliseconds to register.
    max_rules: int = 4096
    # An operator takes 100 KB, and the largest route that etcd stores, of long label values, takes 5 MB.
    max_route_bytes: int = 16 * MIB
    # An API server admits 200 writes at a time by default, and each may reach a few webhooks.
    max_calls: int = 512
    # etcd stores 1.5 MB. A patch that rewrites all of it is 2 MB in base64.
    max_answer_bytes: int = 4 * MIB
    # Forty calls with two of the largest objects that etcd stores.
    max_buffered_bytes: int = 128 * MIB
    max_patch_share: float = 0.25
    max_condition_share: float = 0.25
    condition_timeout: float = 0.5


_exclusions = lru_cache(maxsize=256)(Exclusions)
_BUDGETS = {each.name: BUDGET + to_camel(each.name) for each in fields(Limits)}
# Each switch with no policy, and the value that grants the least.
_SWITCHES = {
    "routing": ("Enabled", "Disabled"),
    "sharedBackends": ("Allowed", "Forbidden"),
    "reinvocation": ("WithinNamespace", "WithinNamespace"),
}


@dataclass(frozen=True)
class NamespacePolicy:
    routed: bool
    exclusions: Exclusions
    limits: Limits
    max_timeout: int = 30
    shares_backends: bool = True
    reinvokes_after_cluster: bool = False
    bypassed: bool = False
    overrides: tuple[Override, ...] = ()  # Those that select the namespace, in order of precedence.
    deciders: Mapping[str, str] = field(default_factory=dict)  # The policy that set a field, by its path.

    @property
    def disabled_by(self) -> str | None:
        """The policy that switches routing off here, as messages name it."""
        return None if self.routed else self.decider("routing")

    def decider(self, path: str) -> str | None:
        """The policy that decided this field, as messages name it."""
        return f"{names.POLICY_KIND} {name}" if (name := self.deciders.get(path)) else None

    def excluder(self, type_: str, group: str, resource: str) -> str | None:
        """The policy that keeps this resource from being routed, as messages name it."""
        if not _exclusions(()).covers(type_, group, resource):
            for each in self.overrides:
                if each.excluded and _exclusions(each.excluded).covers(type_, group, resource):
                    return f"{names.POLICY_KIND} {each.name}"
        return None

    def how_to_raise(self, limit: str) -> str:
        """Where the administrator changes a field of `limits`."""
        decider = self.decider(path := _BUDGETS[limit])
        return f"{path} of {decider}" if decider else f"--{limit.replace('_', '-')}"


class _Case(NamedTuple):
    """All that decides a namespace's settings. Namespaces that agree in it share one NamespacePolicy."""

    excluded: bool
    bypassed: bool
    selected_by: frozenset[str]


class Policy:
    def __init__(
        self,
        excluded_namespaces: Iterable[str] = (),
        excluded_resources: Iterable[str] = (),
        limits: Limits | None = None,
        opt_ins: Iterable[OptIn] = (),
    ) -> None:
        self.opt_ins = {each.crd: each for each in opt_ins}
        self.overrides: dict[str, Override] = {}
        self.excluded_namespaces = Namespaces.parse(" ".join([*SYSTEM_NAMESPACES, *excluded_namespaces]))
        self._excluded_resources, self._limits = tuple(excluded_resources), limits or Limits()
        self._labels: dict[str, bytes] = {}  # As JSON, which takes a tenth of the memory.
        self._cases: dict[str, _Case] = {}
        self._combined: dict[_Case, NamespacePolicy] = {}

    def for_namespace(self, name: str) -> NamespacePolicy:
        """A namespace whose labels are unknown is selected by its name. A cluster-scoped object's is ""."""
        case = self._cases.get(name) or self._case(name, {NAME_LABEL: name})
        if (combined := self._combined.get(case)) is None:
            combined = self._combined[case] = self._combine(case)
        return combined

    def labels(self, namespace: str) -> dict[str, str]:
        return {**wire.read(dict[str, str], self._labels.get(namespace, b"{}")), NAME_LABEL: namespace}

    def label(self, namespace: str, labels: Mapping[str, str] | None) -> bool:
        """Set a namespace's labels, or with None forget it. Returns whether anything changed."""
        before = self._labels.get(namespace)
        if labels is None:
            self._labels.pop(namespace, None)
            self._cases.pop(namespace, None)
        else:
            self._labels[namespace] = wire.encode(labels)
            self._cases[namespace] = self._case(namespace, {**labels, NAME_LABEL: namespace})
        if len(self._combined) > 2 * len(self._cases):
            self._combined.clear()  # Most of its entries belong to no namespace any more.
        return self._labels.get(namespace) != before

    def override(self, name: str, override: Override | None) -> list[str]:
        """Add, replace or remove a policy. Returns the labelled namespaces that it selects or selected."""
        if self.overrides.get(name) == override:
            return []
        self.overrides.pop(name, None)
        if override:
            self.overrides[name] = override
        self._combined = {case: each for case, each in self._combined.items() if name not in case.selected_by}
        affected = []
        for namespace, case in self._cases.items():
            selected = override and selects(override.selector, self.labels(namespace))
            if selected or name in case.selected_by:
                affected.append(namespace)
                selected_by = case.selected_by | {name} if selected else case.selected_by - {name}
                self._cases[namespace] = case._replace(selected_by=selected_by)
        return affected

    def bypassed(self) -> list[str]:
        return [namespace for namespace, case in self._cases.items() if case.bypassed]

    def selections(self) -> Counter[str]:
        """How many namespaces each policy selects."""
        return Counter(chain.from_iterable(case.selected_by for case in self._cases.values()))

    def replace(self, overrides: Mapping[str, Override], labels: Mapping[str, Mapping[str, str]]) -> None:
        """All policies and all namespaces at once, as files give them."""
        self.overrides, self._labels, self._cases, self._combined = dict(overrides), {}, {}, {}
        for namespace, its in labels.items():
            self.label(namespace, its)

    def replaced(self, overrides: Mapping[str, Override], labels: Mapping[str, Mapping[str, str]]) -> Self:
        """The same flags with these policies and namespaces."""
        other = copy(self)
        other.replace(overrides, labels)
        return other

    def only(self, namespace: str) -> Self:
        """A copy that knows this one namespace as it stands now, and that no later change reaches."""
        return self.replaced(self.overrides, {namespace: self.labels(namespace)})

    def _case(self, name: str, labels: Mapping[str, str]) -> _Case:
        return _Case(
            not name or name in self.excluded_namespaces,
            labels.get(names.BYPASS_LABEL) == "true",
            frozenset(each.name for each in self.overrides.values() if selects(each.selector, labels)),
        )

    def _combine(self, case: _Case) -> NamespacePolicy:
        selecting = (self.overrides[name] for name in case.selected_by)
        overrides = tuple(sorted(selecting, key=lambda each: (-each.priority, each.name)))
        values: dict[str, Any] = {path: getattr(self._limits, name) for name, path in _BUDGETS.items()}
        values |= {"maxTimeoutSeconds": 30, **{path: base for path, (base, _) in _SWITCHES.items()}}
        deciders = {}
        for each in reversed(overrides):
            for path, value in each.values.items():
                if not each.problem or _narrows(path, value, values[path]):
                    values[path], deciders[path] = value, each.name
        if case.excluded:
            deciders.pop("routing", None)
        return NamespacePolicy(
            not case.excluded and values["routing"] == "Enabled",
            Exclusions([*self._excluded_resources, *(name for each in overrides for name in each.excluded)]),
            Limits(**{name: values[path] for name, path in _BUDGETS.items()}),
            values["maxTimeoutSeconds"],
            values["sharedBackends"] == "Allowed",
            values["reinvocation"] == "AfterClusterWebhooks",
            case.bypassed,
            overrides,
            deciders,
        )


def _narrows(path: str, value: Any, current: Any) -> bool:
    return bool(value == _SWITCHES[path][1] if path in _SWITCHES else value < current)
