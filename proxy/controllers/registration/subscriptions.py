"""A namespace's subscriptions, as a pure function of its webhooks, its policy and API discovery.

The proxy runs every webhook that a review matches, whichever entry sent it. So each webhook runs once, and
mutators run in their order, as long as a request meets one entry for each delivery. The API server reads a
configuration as a whole, so that also holds while the entries change.

A namespace therefore has one subscription for each delivery. It offers two ways to split it into parts that
no request meets two of, and `packing` uses them where there is room:

- By failure policy, so that an outage of the proxy refuses only the requests that a `Fail` webhook wants.
- By object selector as well, so that an object which no webhook selects does not come to the proxy.

Subscriptions are held to a quota. A namespace that exceeds it is widened: it subscribes to everything, which
is short to register, and the proxy sorts the requests out. That costs no other namespace anything.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from proxy.controllers.registration.entries import (
    DIRECT,
    GUARDED,
    INVOCATIONS,
    MAX_RULE_BYTES,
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
from proxy.routing.rules import Rule, pairs_meet, split, union
from proxy.routing.selectors import Selector, Term

MAX_TIMEOUT = 30  # Kubernetes' own limit.
# An API server's first call from a new address waits 3 s. Timing out there would skip an `Ignore` webhook.
MIN_TIMEOUT = 5
# Most operators name two or three versions. Beyond this many, the converted subscriptions are widened.
MAX_OWN_DELIVERIES = 16
# The API server also converts to a CRD's unserved versions, which discovery does not list. Any made-up name
# could be one, so a namespace gets entries for only this many.
MAX_UNSERVED_VERSIONS = 8
# The strict rules that a lenient entry's match condition may list. The API server compiles that condition
# whenever the configuration changes.
MAX_OVERLAP_BYTES = 8 * 1024
# An operator has one or two selectors, of a term or two. Beyond this many, or this length, the namespace gets
# fewer entries with fewer terms, and the proxy tests the rest.
MAX_SELECTORS, MAX_SELECTOR_BYTES = 8, 1024

# The webhooks that want requests by one delivery, each with the rules by which it does.
_Wanted = Mapping[Hook, Sequence[Rule]]


def subscriptions_of(
    hooks: Sequence[Hook], policy: NamespacePolicy, discovery: Discovery
) -> frozenset[Subscription]:
    """For one namespace's webhooks of one type."""
    if not hooks:
        return frozenset()
    direct: _Wanted = {hook: hook.rules for hook in hooks}
    converted = _conversions([hook for hook in hooks if hook.equivalent], discovery)
    direct_fits = _are_short({DIRECT: direct})
    converted_fit = direct_fits and len(converted) <= MAX_OWN_DELIVERIES and _are_short(converted)
    is_guarded = any(
        hook.validations and not hook.fails_closed and hook.enforcement == "Deny" for hook in hooks
    )
    subscriptions = set()
    for form, wanted in [(DIRECT, direct), *converted.items()]:
        # Both invocations have the same rules, so a webhook that moves from one to the other is still called.
        has_both = policy.reinvokes_after_cluster and any(hook.reinvoked for hook in wanted)
        for invocation in INVOCATIONS if has_both else (GUARDED if is_guarded else "",):
            delivery = form._replace(invocation=invocation)
            fits = direct_fits if form.is_direct else converted_fit
            subscriptions.add((_splittable if fits else _widened)(delivery, policy.exclusions, wanted))
    return frozenset(subscriptions)


def _widened(delivery: Delivery, exclusions: Exclusions, hooks: Collection[Hook]) -> Subscription:
    strict = any(hook.strict for hook in hooks)
    return Subscription(delivery, strict, exclusions, delivery.everything(), _timeout(hooks))


def _splittable(delivery: Delivery, exclusions: Exclusions, wanted: _Wanted) -> Subscription:
    def exact(some: _Wanted) -> Subscription:
        return _widened(delivery, exclusions, some)._replace(rules=_rules(delivery, some))

    by_selector: list[Subscription] = []
    # A converter may change an object's labels, and the API server tests them before it converts.
    for selector, hooks in _by_selector(wanted).items() if delivery.is_direct else ():
        some = {hook: wanted[hook] for hook in hooks}
        part = exact(some)._replace(selector=selector)
        by_selector += _by_failure_policy(part, some) or [part]
    whole = exact(wanted)
    return whole._replace(by_failure_policy=_by_failure_policy(whole, wanted), by_selector=tuple(by_selector))


def _by_failure_policy(whole: Subscription, wanted: _Wanted) -> tuple[Subscription, ...]:
    """A strict part for what any strict webhook wants, and a lenient part for the rest, if there are both."""
    lenient_hooks = {hook: rules for hook, rules in wanted.items() if not hook.strict}
    if not (whole.strict and lenient_hooks):
        return ()
    strict = _rules(whole.delivery, {hook: rules for hook, rules in wanted.items() if hook.strict})
    lenient = _rules(whole.delivery, lenient_hooks)
    if rule_bytes(strict + lenient) > MAX_RULE_BYTES:
        return ()
    rest = union(part for rule in lenient for part in rule.without(strict))
    unless = tuple(rule for rule in strict if any(map(rule.overlaps, rest)))
    if not rest or rule_bytes(unless) > MAX_OVERLAP_BYTES:
        return ()
    if not whole.delivery.is_direct:  # A condition sees the version that the request was made in.
        unless = tuple(rule._replace(versions=(ANY,)) for rule in unless)
    return (
        whole._replace(rules=strict),
        whole._replace(strict=False, rules=rest, unless=unless, timeout=_timeout(lenient_hooks)),
    )


def _rules(delivery: Delivery, wanted: _Wanted) -> tuple[Rule, ...]:
    distinct = {rule for rules in wanted.values() for rule in rules}
    if delivery.is_direct:
        return union(distinct)
    return union(rule._replace(versions=(delivery.version,)) for rule in distinct)


def _are_short(deliveries: Mapping[Delivery, _Wanted]) -> bool:
    return sum(rule_bytes(_rules(*each)) for each in deliveries.items()) <= MAX_RULE_BYTES


def _timeout(hooks: Collection[Hook]) -> int:
    """What the webhooks can need, and a second for the proxy to answer in."""
    if any(hook.type == MUTATING for hook in hooks):
        seconds = sum(hook.timeout * (2 if hook.reinvoked else 1) for hook in hooks)
    else:
        seconds = max(hook.timeout for hook in hooks)
    return min(max(seconds + 1, MIN_TIMEOUT), MAX_TIMEOUT)


def _conversions(hooks: Iterable[Hook], discovery: Discovery) -> Mapping[Delivery, _Wanted]:
    """Each form that a request may have to be converted to."""
    wanted: dict[Delivery, dict[Hook, list[Rule]]] = {}
    convertible, delivery_of = cache(partial(_convertible, discovery)), cache(Delivery)
    unserved: set[str] = set()
    for hook in hooks:
        for rule in dict.fromkeys(hook.rules):
            for delivery in _event_deliveries(rule, discovery):
                events = rule._replace(groups=(delivery.group,), resources=("events",))
                wanted.setdefault(delivery, {}).setdefault(hook, []).append(events)
            groups, served, has_crds = convertible(rule.groups)
            narrowed = rule._replace(groups=groups)
            for version in rule.versions if groups and ANY not in rule.versions else ():
                if version not in served and has_crds and len(unserved) < MAX_UNSERVED_VERSIONS:
                    unserved.add(version)
                if version in served or (has_crds and version in unserved):
                    wanted.setdefault(delivery_of(version), {}).setdefault(hook, []).append(narrowed)
    return wanted


def _convertible(discovery: Discovery, named: tuple[str, ...]) -> tuple[tuple[str, ...], set[str], bool]:
    """The groups in which a request may need converting, their versions, and whether any is a CRD's."""
    groups = tuple(
        group
        for group in ((ANY,) if ANY in named else named)
        # A CRD can appear in a new group, or gain a version, at any moment.
        if group not in EVENT_GROUPS and (group not in BUILT_IN_GROUPS or len(discovery.versions(group)) > 1)
    )
    served = {version for group in discovery.groups(groups) for version in discovery.versions(group)}
    return groups, served, not BUILT_IN_GROUPS.issuperset(groups)


def _event_deliveries(rule: Rule, discovery: Discovery) -> Iterator[Delivery]:
    for group in EVENT_GROUPS if rule.has_resource("events", "") else ():
        for version in discovery.versions(group) if listed(group, rule.groups) else ():
            if listed(version, rule.versions):
                yield Delivery(version, group)


class _Cohort(NamedTuple):
    """Webhooks that share an entry's object selector."""

    hooks: list[Hook]
    terms: frozenset[Term]  # Those that all the webhooks have.
    resources: set[tuple[str, str]]  # Each API group and resource that they name.


def _by_selector(hooks: Iterable[Hook]) -> dict[Selector, list[Hook]]:
    """Webhooks that can meet the same resource go together, with the terms that all their selectors have.

    That loses no call. An object that fails such a term fails each of the selectors, so no webhook is called
    for it, and no mutator can add a label that a later one selects on. If no term is left, it returns {}.
    """
    alike: dict[frozenset[Term], list[Hook]] = {}
    for hook in hooks:
        alike.setdefault(frozenset(hook.selector), []).append(hook)
    if not any(alike):
        return {}
    cohorts = [_Cohort(its, terms, _resources(its)) for terms, its in alike.items()]
    apart: list[_Cohort] = []
    for cohort in cohorts if len(cohorts) <= MAX_SELECTORS else [_joined(cohorts)]:
        met = [each for each in apart if pairs_meet(each.resources, cohort.resources)]
        apart = [*(each for each in apart if each not in met), _joined([*met, cohort])]
    result: dict[Selector, list[Hook]] = {}
    for cohort in apart:
        result.setdefault(_registrable(cohort.terms), []).extend(cohort.hooks)
    return result if any(result) else {}


def _joined(cohorts: list[_Cohort]) -> _Cohort:
    return _Cohort(
        [hook for each in cohorts for hook in each.hooks],
        frozenset.intersection(*(each.terms for each in cohorts)),
        {pair for each in cohorts for pair in each.resources},
    )


def _resources(hooks: list[Hook]) -> set[tuple[str, str]]:
    rules = {rule for hook in hooks for rule in hook.rules}
    return {(group, split(each)[0]) for rule in rules for group in rule.groups for each in rule.resources}


def _registrable(terms: frozenset[Term]) -> Selector:
    """The terms in sorted order, without any that is too long or that the API server would refuse."""
    kept: Selector = ()
    for term in sorted(terms, key=lambda each: (each.key, each.operator, sorted(each.values))):
        if is_qualified_name(term.key) and selector_bytes((*kept, term)) <= MAX_SELECTOR_BYTES:
            kept = (*kept, term)
    return kept
