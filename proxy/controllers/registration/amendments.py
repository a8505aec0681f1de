"""Amendments: terms that another writer adds to the entries' namespace selectors, as AKS does.

Such a writer puts back whatever is removed, so terms that leave out no routed namespace are kept. Other terms
are removed, but at most once in REMOVAL_SECONDS. That repairs a stray edit at once, and starts no fight.
"""

import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from proxy.model.configuration import NOT_BYPASSED
from proxy.model.names import NAME_LABEL
from proxy.routing.selectors import Selector, Term, spelled

log = logging.getLogger(__name__)

REMOVAL_SECONDS = 600

_Webhook = dict[str, Any]


class Amendments:
    """The amendments that one configuration has."""

    def __init__(self, type_: str, labels_of: Callable[[str], Mapping[str, str]]) -> None:
        self.terms: frozenset[Term] = frozenset()
        self.unselected: dict[str, str] = {}  # Each namespace that they leave out, with the terms that do.
        self._type, self._labels_of = type_, labels_of
        self._removed_at = -math.inf

    @property
    def are_due_for_removal(self) -> bool:
        return bool(self.unselected) and time.monotonic() >= self._removed_at + REMOVAL_SECONDS

    def note(self, stored: list[_Webhook]) -> None:
        terms: set[Term] = set()
        self.unselected = {}
        for webhook in stored:
            own, added = _own_and_added(webhook)
            terms.update(added)
            for namespace in own["values"] if own and added else ():
                labels = self._labels_of(namespace)
                if failed := tuple(term for term in added if not term.holds(labels)):
                    self.unselected[namespace] = spelled(failed)
        if terms - self.terms:
            fields = {"type": self._type, "terms": spelled(tuple(terms)), "unselected": len(self.unselected)}
            log.warning("another writer amended the entries' namespace selectors", extra=fields)
        self.terms = frozenset(terms)

    def note_removal(self) -> None:
        self._removed_at = time.monotonic()


def with_amendments(wanted: list[_Webhook], stored: list[_Webhook]) -> list[_Webhook]:
    """Each wanted entry, with the amendments of the stored entry of the same name, in their order."""
    by_name = {each.get("name"): each for each in stored}
    return [_amended(each, by_name.get(each["name"], {})) for each in wanted]


def _amended(wanted: _Webhook, stored: _Webhook) -> _Webhook:
    own, added = _own_and_added(stored)
    if not (own and added):
        return wanted
    selector, new = stored["namespaceSelector"], _own_and_added(wanted)[0]
    expressions = [new if each is own else each for each in selector["matchExpressions"]]
    if NOT_BYPASSED not in expressions:
        expressions.append(NOT_BYPASSED)
    return wanted | {"namespaceSelector": selector | {"matchExpressions": expressions}}


def _own_and_added(webhook: _Webhook) -> tuple[dict[str, Any] | None, Selector]:
    """The term that lists an entry's namespaces, and those that the proxy did not write."""
    selector = webhook.get("namespaceSelector", {})
    expressions = selector.get("matchExpressions", ())
    own = next((each for each in expressions if (each["key"], each["operator"]) == (NAME_LABEL, "In")), None)
    return own, (
        *(Term(key, "In", frozenset([value])) for key, value in selector.get("matchLabels", {}).items()),
        *(
            Term(each["key"], each["operator"], frozenset(each.get("values", ())))
            for each in expressions
            if each is not own and each != NOT_BYPASSED
        ),
    )
