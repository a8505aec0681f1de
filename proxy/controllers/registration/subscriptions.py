"""A namespace's subscriptions, as a pure function of its webhooks, its policy and API discovery.

They are held to a quota. A namespace that exceeds it is widened: it subscribes to more than its rules name,
which is cheap to register, and the proxy sorts the requests out. That costs no other namespace anything.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from proxy.controllers.registration.entries import (
    DIRECT,
    MAX_RULE_BYTES,
    TURNS,
    Delivery,
    Subscription,
    rule_bytes,
    selector_bytes,
)
from proxy.model.discovery import Discovery
from proxy.model.names import ANY, is_qualified_name, listed
from proxy.routing.builtin import BUILT_IN_GROUPS
from proxy.routing.exclusions import EVENT_GROUPS, Exclusions
from proxy.routing.policy import NamespacePolicy
from proxy.routing.route import MUTATING, Hook
from proxy.routing.rules import Rule, split, union
from proxy.routing.selectors import Selector, Term

MAX_TIMEOUT = 30  # Kubernetes' own limit.
# Most operators name two or three versions. Beyond this many, the namespace shares widened entries.
MAX_OWN_DELIVERIES = 16
# The API server also converts to a CRD's unserved versions, which discovery does not list. Any made-up name
# could be one, so a namespace gets entries for only this many.
MAX_UNSERVED_VERSIONS = 8

# Each subscription, with the seconds that its webhooks can need.
Subscriptions = dict[Subscription, int]


class _Convertible(NamedTuple):
    """Those of a rule's groups in which a request may have to be converted."""

    groups: tuple[str, ...]
    served: frozenset[str]  # Their versions.
    has_crds: bool


def subscriptions_of(hooks: Sequence[Hook], policy: NamespacePolicy, discovery: Discovery) -> Subscriptions:
    """Of one namespace's webhooks of one type: at most one for each delivery."""
    if not hooks:
        return {}
    direct = union({rule for hook in hooks for rule in hook.rules})
    wanted = _conversions([hook for hook in hooks if hook.equivalent], discovery)
    fits = rule_bytes(direct) <= MAX_RULE_BYTES
    rules = {DIRECT: direct, **(_within_quota(wanted) or {})} if fits else {}
    subscriptions = {}
    for form, its in [(DIRECT, hooks), *wanted.items()]:
        # Both turns have the same rules. So a webhook that a change moves to the other turn is still called.
        has_turns = policy.reinvokes_after_cluster and any(hook.reinvoked for hook in its)
        for turn in TURNS if has_turns else ("",):
            delivery, strict = form._replace(turn=turn), any(hook.strict for hook in its)
            parts = _parts(delivery, hooks, policy.exclusions) if fits and form.is_direct else ()
            whole = rules.get(form) or form.everything()
            subscriptions[Subscription(delivery, strict, policy.exclusions, whole, parts=parts)] = _timeout(
                its
            )
    return subscriptions


def _parts(delivery: Delivery, hooks: Sequence[Hook], exclusions: Exclusions) -> tuple[Subscription, ...]:
    """Not for converted requests: the API server tests labels before a converter may change them."""
    return tuple(
        Subscription(
            delivery,
            any(hook.strict for hook in its),
            exclusions,
            union({rule for hook in its for rule in hook.rules}),
            selector,
        )
        for selector, its in by_selector(hooks)
    )


def _conversions(hooks: Iterable[Hook], discovery: Discovery) -> dict[Delivery, dict[Hook, list[Rule]]]:
    """For each form that a request may have to be converted to, who wants it and by which rules."""
    wanted: dict[Delivery, dict[Hook, list[Rule]]] = {}
    convertible, delivery_of = cache(partial(_convertible, discovery)), cache(Delivery)
    unserved: set[str] = set()
    for hook in hooks:
        for rule in dict.fromkeys(hook.rules):
            for delivery in _event_deliveries(rule, discovery):
                wanted.setdefault(delivery, {}).setdefault(hook, []).append(
                    rule._replace(groups=(delivery.group,), resources=("events",))
                )
            groups, served, has_crds = convertible(rule.groups)
            narrowed = rule._replace(groups=groups)
            for version in rule.versions if groups and ANY not in rule.versions else ():
                if version not in served and has_crds and len(unserved) < MAX_UNSERVED_VERSIONS:
                    unserved.add(version)
                if version in served or (has_crds and version in unserved):
                    wanted.setdefault(delivery_of(version), {}).setdefault(hook, []).append(narrowed)
    return wanted


def _convertible(discovery: Discovery, named: tuple[str, ...]) -> _Convertible:
    groups = tuple(
        group
        for group in discovery.groups(named)
        # A CRD can gain a version at any moment.
        if group not in EVENT_GROUPS and (group not in BUILT_IN_GROUPS or len(discovery.versions(group)) > 1)
    )
    served = frozenset(version for group in groups for version in discovery.versions(group))
    return _Convertible(groups, served, not BUILT_IN_GROUPS.issuperset(groups))


def _event_deliveries(rule: Rule, discovery: Discovery) -> Iterator[Delivery]:
    for group in EVENT_GROUPS if rule.has_resource("events", "") else ():
        for version in discovery.versions(group) if listed(group, rule.groups) else ():
            if listed(version, rule.versions):
                yield Delivery(version, group)


def _within_quota(wanted: dict[Delivery, dict[Hook, list[Rule]]]) -> dict[Delivery, tuple[Rule, ...]] | None:
    """The exact rules of each converted delivery, or None if together they are too many or too long."""
    if len(wanted) > MAX_OWN_DELIVERIES:
        return None
    exact, room = {}, MAX_RULE_BYTES
    for delivery, by_hook in wanted.items():
        distinct = {rule for rules in by_hook.values() for rule in rules}
        exact[delivery] = union(rule._replace(versions=(delivery.version,)) for rule in distinct)
        if (room := room - rule_bytes(exact[delivery])) < 0:
            return None
    return exact


def _timeout(hooks: Collection[Hook]) -> int:
    """What the webhooks can need, and a second for the proxy to answer in."""
    if any(hook.type == MUTATING for hook in hooks):
        seconds = sum(hook.timeout * (2 if hook.reinvoked else 1) for hook in hooks)
    else:
        seconds = max(hook.timeout for hook in hooks)
    return min(seconds + 1, MAX_TIMEOUT)


# Carrying object selectors into entries, so that an object which no webhook selects skips the proxy.
#
# The proxy runs every webhook that a review matches, whichever entry sent it. So entries must not
# overlap: webhooks that can meet the same resource share one, with the terms that all their selectors have.
#
# That loses no call. An object that fails a shared term fails each of the selectors, so no webhook is called
# for it, and then no mutator can add a label that a later one selects on.


# A namespace's quota. An operator has one or two selectors, of a term or two. Beyond this many, or this
# length, the namespace gets fewer entries with fewer terms, and the proxy tests the rest.
MAX_SELECTORS = 8
MAX_SELECTOR_BYTES = 1024


class _Group(NamedTuple):
    hooks: list[Hook]
    terms: frozenset[Term]  # Those that all the webhooks have.
    reach: set[tuple[str, str]]  # Each API group and resource that they name.

    def meets(self, other: "_Group") -> bool:
        return _covers_some(self.reach, other.reach) or _covers_some(other.reach, self.reach)


def by_selector(hooks: Sequence[Hook]) -> list[tuple[Selector, list[Hook]]]:
    """The webhooks in groups that no request meets two of. Empty if that would spare no object."""
    alike: dict[frozenset[Term], list[Hook]] = {}
    for hook in hooks:
        alike.setdefault(frozenset(hook.selector), []).append(hook)
    if not any(alike):
        return []
    groups = [_Group(its, terms, _reach(its)) for terms, its in alike.items()]
    apart = _apart(groups) if len(groups) <= MAX_SELECTORS else [_joined(groups)]
    result: dict[Selector, list[Hook]] = {}
    for group in apart:
        result.setdefault(_registrable(group.terms), []).extend(group.hooks)
    return list(result.items()) if any(result) else []


def _apart(groups: list[_Group]) -> list[_Group]:
    apart: list[_Group] = []
    for group in groups:
        met = [each for each in apart if each.meets(group)]
        apart = [*(each for each in apart if each not in met), _joined([*met, group])]
    return apart


def _joined(groups: list[_Group]) -> _Group:
    return _Group(
        [hook for each in groups for hook in each.hooks],
        groups[0].terms.intersection(*(each.terms for each in groups)),
        {pair for each in groups for pair in each.reach},
    )


def _reach(hooks: list[Hook]) -> set[tuple[str, str]]:
    rules = {rule for hook in hooks for rule in hook.rules}
    return {(group, split(each)[0]) for rule in rules for group in rule.groups for each in rule.resources}


def _covers_some(wide: set[tuple[str, str]], other: set[tuple[str, str]]) -> bool:
    if any(group == ANY for group, _ in wide) and any(resource == ANY for _, resource in other):
        return True
    return any(not wide.isdisjoint([(g, r), (ANY, r), (g, ANY), (ANY, ANY)]) for g, r in other)


def _registrable(terms: frozenset[Term]) -> Selector:
    """In an order of their own, and without any that is too long or that the API server would refuse."""
    kept: Selector = ()
    for term in sorted(terms, key=lambda each: (each.key, each.operator, sorted(each.values))):
        if is_qualified_name(term.key) and selector_bytes((*kept, term)) <= MAX_SELECTOR_BYTES:
            kept = (*kept, term)
    return kept
