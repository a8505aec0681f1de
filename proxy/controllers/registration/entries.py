"""What the proxy asks the API server for: subscriptions, and the entries that namespaces share."""

import hashlib
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from proxy.model import names
from proxy.model.configuration import NOT_BYPASSED, PATHS, client_config
from proxy.model.names import ANY, NAME_LABEL
from proxy.routing.exclusions import Exclusions
from proxy.routing.route import MUTATING
from proxy.routing.rules import EVERYTHING, Rule
from proxy.routing.selectors import Selector, Term

# An operator with 40 webhooks needs 6 KB. Longer rules are registered as "everything", and matched here.
MAX_RULE_BYTES = 32 * 1024


class Delivery(NamedTuple):
    """How requests arrive: as they were made, or converted to one API version.

    Only the API server can convert, and it converts to the first version that an entry's rules name. With
    two in one entry, a webhook that needs the second could be bypassed. Events are also converted from one
    group to another, so they have a delivery for each.

    The API server reinvokes a whole entry or none of it. So mutators that are to be called again after the
    cluster's own have two deliveries, one for each of TURNS.
    """

    version: str
    group: str = ANY
    turn: str = ""

    @property
    def is_direct(self) -> bool:
        return not self.version

    def everything(self) -> tuple[Rule, ...]:
        """Rules that are wider than any others, and short."""
        return (EVERYTHING._replace(groups=(self.group,), versions=(self.version or ANY,)),)


DIRECT = Delivery("")
# In the order of their calls. Each is the last part of an endpoint's path.
ONCE, REINVOKED = TURNS = ("once", "reinvoked")


class Subscription(NamedTuple):
    """The requests that a namespace wants. Namespaces with equal ones share an entry."""

    delivery: Delivery
    strict: bool
    exclusions: Exclusions
    rules: tuple[Rule, ...]
    selector: Selector = ()
    # Narrower subscriptions that can stand in for this one. No request meets two of them.
    parts: tuple["Subscription", ...] = ()


@dataclass(slots=True)
class Entry:
    """One webhook of a configuration."""

    subscription: Subscription
    timeout: int = 0
    namespaces: list[str] = field(default_factory=list)


def entry_path(type_: str, turn: str) -> str:
    return f"{PATHS[type_]}/{turn}".rstrip("/")


def bounded(delivery: Delivery, rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
    return rules if rule_bytes(rules) <= MAX_RULE_BYTES else delivery.everything()


def rule_bytes(rules: tuple[Rule, ...]) -> int:
    return sum(90 + sum(map(text_bytes, rule)) for rule in rules)  # 90 for the keys and the scope.


def selector_bytes(selector: Selector) -> int:
    return sum(50 + text_bytes([term.key, *term.values]) for term in selector)


def text_bytes(texts: Collection[str]) -> int:
    return sum(map(len, texts)) + 3 * len(texts)  # With quotes and a comma.


# What the API server adds to `managedFields` for each entry, and room for the longest delivery's condition.
_BOOKKEEPING_BYTES = 700
_NUMBERS = 10**9  # Among 256 entries, two have the same number once in 30,000 configurations.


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
        return [self._webhook(number, entry) for number, entry in numbers.items()]

    def entry_bytes(self) -> int:
        """The most that an entry takes, beside its rules and namespaces."""
        return (
            len(
                json.dumps(
                    self._webhook(_NUMBERS, Entry(Subscription(DIRECT, False, Exclusions(), (EVERYTHING,))))
                )
            )
            + _BOOKKEEPING_BYTES
        )

    def _webhook(self, number: int, entry: Entry) -> dict[str, Any]:
        policy = "Fail" if entry.subscription.strict else "Ignore"
        direct, turn = entry.subscription.delivery.is_direct, entry.subscription.delivery.turn
        terms = [_term(each) for each in entry.subscription.selector]
        selected = {"key": NAME_LABEL, "operator": "In", "values": entry.namespaces}
        webhook = {
            "name": f"{policy.lower()}-{number}.{'routes' if direct else 'converted'}.{names.GROUP}",
            "clientConfig": client_config(self._namespace, entry_path(self._type, turn), self._ca),
            "rules": [_rule(rule) for rule in entry.subscription.rules],
            "namespaceSelector": {"matchExpressions": [selected, NOT_BYPASSED]},
            "objectSelector": {"matchExpressions": terms} if terms else {},
            "matchPolicy": "Exact" if direct else "Equivalent",
            "failurePolicy": policy,
            "timeoutSeconds": entry.timeout,
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
        }
        if conditions := [
            {"name": name, "expression": text} for name, text in self._conditions(entry.subscription)
        ]:
            webhook["matchConditions"] = conditions
        if self._type == MUTATING:
            # The administrator's own webhooks keep the last word, unless a policy gives it away.
            webhook["reinvocationPolicy"] = "IfNeeded" if turn == REINVOKED else "Never"
        return webhook

    def _conditions(self, subscription: Subscription) -> Iterator[tuple[str, str]]:
        asked = "request.requestResource"
        if not subscription.delivery.is_direct:
            # The direct entry has the requests that need no conversion. The version alone would miss
            # events, and the kind alone would miss /scale.
            version = json.dumps(subscription.delivery.version)
            yield "converted", f"{asked}.version != {version} || request.kind != request.requestKind"
        # The proxy checks these too. Here they hold while it is down.
        if excluded := subscription.exclusions.within(self._type, subscription.rules):
            groups = json.dumps([group for group, resource in excluded if resource == ANY])
            pairs = json.dumps([f"{group}/{resource}" for group, resource in excluded if resource != ANY])
            tests = {groups: f"{asked}.group", pairs: f'{asked}.group + "/" + {asked}.resource'}
            either = " || ".join(f"{value} in {listed}" for listed, value in tests.items() if listed != "[]")
            yield "routed", f"!({either})"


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
    """For an entry's name, which labels the API server's metrics. It depends on no other entry."""
    delivery, strict, exclusions, rules, selector, _ = subscription
    text = json.dumps([delivery, strict, exclusions.within(MUTATING, rules), rules, [*map(_term, selector)]])
    return int.from_bytes(hashlib.sha256(text.encode()).digest()) % _NUMBERS
