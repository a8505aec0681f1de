"""Entries: the webhooks that the proxy writes into its two configurations, and how they are spelled."""

import hashlib
import json
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from proxy.model import names
from proxy.model.configuration import NOT_BYPASSED, PATHS, client_config
from proxy.model.names import ANY, NAME_LABEL
from proxy.routing.exclusions import Exclusions
from proxy.routing.route import MUTATING
from proxy.routing.rules import EVERYTHING, Rule, split
from proxy.routing.selectors import Selector, Term

# An operator with 40 webhooks needs 6 KB. Longer rules are registered as "everything", and the proxy matches.
MAX_RULE_BYTES = 32 * 1024
# The API server reinvokes a whole entry or none of it. So where mutators are to be called again after the
# cluster's own, they get two entries, in this order. Each value is also the last part of its entry's path.
ONCE, REINVOKED = INVOCATIONS = ("once", "reinvoked")
# A replica of 0.2.0 cannot read `validations`, so it fails that webhook, and `Ignore` would admit the write.
# Such a namespace's reviews go to the guard's path instead, where that release denies whatever is no route.
GUARDED = "guarded"

# What the API server adds to `managedFields` for each entry, and room for the condition on conversion.
_BOOKKEEPING_BYTES = 700
_NUMBERS = 10**9  # Among 256 entries, two have the same number once in 30,000 configurations.
_ASKED = "request.requestResource"
# CEL for `Rule.matches`. In `rule.resources`, a pattern with no subresource ends in a slash.
_RULE_MATCHES = (
    "['*', request.operation].exists(x, x in rule.operations)"
    f" && ['*', {_ASKED}.group].exists(x, x in rule.groups)"
    f" && ['*', {_ASKED}.version].exists(x, x in rule.versions)"
    f" && ['*', {_ASKED}.resource].exists(x, x + '/*' in rule.resources"
    " || x + '/' + (has(request.subResource) ? request.subResource : '') in rule.resources)"
)


class Delivery(NamedTuple):
    """How requests arrive: as they were made (direct), or converted to one API version.

    Only the API server can convert, and it converts to the first version that an entry's rules name. With
    two in one entry, a webhook that needs the second could be bypassed. Events are also converted from one
    group to another, so they have a delivery for each group.
    """

    version: str
    group: str = ANY
    invocation: str = ""  # One of INVOCATIONS, if the namespace has both, or GUARDED.

    @property
    def is_direct(self) -> bool:
        return not self.version

    def everything(self) -> tuple[Rule, ...]:
        """One short rule that matches every request of this delivery."""
        return (EVERYTHING._replace(groups=(self.group,), versions=(self.version or ANY,)),)


DIRECT = Delivery("")


class Subscription(NamedTuple):
    """Requests that a namespace wants to receive by one delivery."""

    delivery: Delivery
    strict: bool  # Whether they are refused while the proxy is down.
    exclusions: Exclusions
    rules: tuple[Rule, ...]
    timeout: int = 0
    selector: Selector = ()
    unless: tuple[Rule, ...] = ()  # It leaves the requests that match these to a strict subscription.
    # Two ways to split it into parts that can take its place. No request meets two parts of a split.
    by_failure_policy: tuple["Subscription", ...] = ()
    by_selector: tuple["Subscription", ...] = ()

    @property
    def key(self) -> "Subscription":
        """Subscriptions with equal keys share an entry, which gets the longest of their timeouts."""
        return self._replace(timeout=0, by_failure_policy=(), by_selector=())


class Entry(NamedTuple):
    """One webhook of a configuration."""

    subscription: Subscription
    namespaces: list[str]

    def changed(self, **fields: Any) -> "Entry":
        """With other values in its subscription."""
        return Entry(self.subscription._replace(**fields), self.namespaces)


def entry_path(type_: str, invocation: str) -> str:
    return "/guard" if invocation == GUARDED else f"{PATHS[type_]}/{invocation}".rstrip("/")


def subscription_bytes(subscription: Subscription) -> int:
    """The most that a subscription adds to an empty entry."""
    size = rule_bytes(subscription.rules) + selector_bytes(subscription.selector)
    if subscription.unless:
        size += len(_RULE_MATCHES) + 2 * rule_bytes(subscription.unless)  # Its quotes are escaped.
    return size + text_bytes(subscription.exclusions.added)


def rule_bytes(rules: tuple[Rule, ...]) -> int:
    return sum(90 + sum(map(text_bytes, rule)) for rule in rules)  # 90 for the keys and the scope.


def selector_bytes(selector: Selector) -> int:
    return sum(50 + text_bytes([term.key, *term.values]) for term in selector)


def text_bytes(texts: Collection[str]) -> int:
    return sum(map(len, texts)) + 3 * len(texts)  # With quotes and a comma.


class Renderer:
    """Spells entries out with every default, so that what is stored can be compared with them."""

    def __init__(self, type_: str, namespace: str, ca: bytes) -> None:
        self._type, self._namespace, self._ca = type_, namespace, ca

    def webhooks(self, entries: list[Entry]) -> list[dict[str, Any]]:
        numbers: dict[int, Entry] = {}
        for entry in entries:
            number = _number(entry.subscription)
            while number in numbers:  # Two equal names would have the whole configuration refused.
                number += 1
            numbers[number] = entry
        return [self._webhook(number, *entry) for number, entry in numbers.items()]

    def entry_bytes(self) -> int:
        """The most that an entry takes, beside its subscription and its namespaces."""
        empty = self._webhook(_NUMBERS, Subscription(DIRECT, False, Exclusions(), (EVERYTHING,)), [])
        return len(json.dumps(empty)) + _BOOKKEEPING_BYTES

    def _webhook(self, number: int, subscription: Subscription, namespaces: list[str]) -> dict[str, Any]:
        policy = "Fail" if subscription.strict else "Ignore"
        direct, invocation = subscription.delivery.is_direct, subscription.delivery.invocation
        terms = [_term(each) for each in subscription.selector]
        selected = {"key": NAME_LABEL, "operator": "In", "values": namespaces}
        webhook = {
            "name": f"{policy.lower()}-{number}.{'routes' if direct else 'converted'}.{names.GROUP}",
            "clientConfig": client_config(self._namespace, entry_path(self._type, invocation), self._ca),
            "rules": [_rule(rule) for rule in subscription.rules],
            "namespaceSelector": {"matchExpressions": [selected, NOT_BYPASSED]},
            "objectSelector": {"matchExpressions": terms} if terms else {},
            "matchPolicy": "Exact" if direct else "Equivalent",
            "failurePolicy": policy,
            "timeoutSeconds": subscription.timeout,
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
        }
        if conditions := [{"name": name, "expression": cel} for name, cel in self._conditions(subscription)]:
            webhook["matchConditions"] = conditions
        if self._type == MUTATING:
            # The administrator's own webhooks keep the last word, unless a policy gives it away.
            webhook["reinvocationPolicy"] = "IfNeeded" if invocation == REINVOKED else "Never"
        return webhook

    def _conditions(self, subscription: Subscription) -> Iterator[tuple[str, str]]:
        if not subscription.delivery.is_direct:
            # The direct entry has the requests that need no conversion. The version alone would miss
            # events, and the kind alone would miss /scale.
            version = json.dumps(subscription.delivery.version)
            yield "converted", f"{_ASKED}.version != {version} || request.kind != request.requestKind"
        # The proxy checks exclusions too. This condition keeps them while the proxy is down.
        if excluded := subscription.exclusions.within(self._type, subscription.rules):
            groups = json.dumps([group for group, resource in excluded if resource == ANY])
            pairs = json.dumps([f"{group}/{resource}" for group, resource in excluded if resource != ANY])
            tests = {groups: f"{_ASKED}.group", pairs: f'{_ASKED}.group + "/" + {_ASKED}.resource'}
            either = " || ".join(f"{value} in {listed}" for listed, value in tests.items() if listed != "[]")
            yield "routed", f"!({either})"
        if subscription.unless:
            rules = [
                rule._asdict() | {"resources": ["/".join(split(each)) for each in rule.resources]}
                for rule in subscription.unless
            ]
            yield "no-strict-rule", f"!{json.dumps(rules)}.exists(rule, {_RULE_MATCHES})"


def _rule(rule: Rule) -> dict[str, Any]:
    return {
        "apiGroups": list(rule.groups),
        "apiVersions": list(rule.versions),
        "operations": list(rule.operations),
        "resources": list(rule.resources),
        "scope": "Namespaced",
    }


def _term(term: Term) -> dict[str, Any]:
    values = {"values": sorted(term.values)} if term.values else {}
    return {"key": term.key, "operator": term.operator, **values}


def _number(subscription: Subscription) -> int:
    """The number in an entry's name. The name labels the API server's metrics, so it should stay the same."""
    delivery, strict, exclusions, rules, *_ = subscription
    excluded, terms = exclusions.within(MUTATING, rules), [_term(each) for each in subscription.selector]
    text = json.dumps([delivery, strict, excluded, rules, terms, *subscription.unless])
    return int.from_bytes(hashlib.sha256(text.encode()).digest()) % _NUMBERS
