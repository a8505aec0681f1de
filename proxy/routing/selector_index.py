"""An index of a namespace's object selectors, which rules most of them out without testing each.

A selector is filed under one label that it needs. So an object without that label cannot be selected, and any
other is still tested. A selector that only forbids labels is not filed, and is never ruled out.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

from proxy.routing.route import Hook
from proxy.routing.selectors import Term

# A term with more values is filed under its key alone. That keeps the index smaller than the routes.
_MAX_VALUES = 8

_Label = tuple[str, str | None]  # A key and a value, or None for any value.


class SelectorIndex:
    def __init__(self, hooks: Iterable[Hook]) -> None:
        needs = {hook: list(filter(None, map(_labels_for, hook.selector))) for hook in hooks}
        users = Counter(label for terms in needs.values() for labels in terms for label in labels)
        self._filed = {hook for hook, terms in needs.items() if terms}
        self._by_label: dict[str, dict[str | None, list[Hook]]] = {}
        for hook in self._filed:
            rarest = min(needs[hook], key=lambda labels: sum(users[each] for each in labels))
            for key, value in rarest:
                self._by_label.setdefault(key, {}).setdefault(value, []).append(hook)

    def ruled_out(self, objects: Iterable[Mapping[str, str]]) -> set[Hook]:
        """Webhooks whose selectors select none of the objects that have these labels."""
        candidates: list[Hook] = []
        for labels in objects:
            for key in self._by_label.keys() & labels.keys():
                candidates += self._by_label[key].get(labels[key], ())
                candidates += self._by_label[key].get(None, ())
        return self._filed.difference(candidates)


def _labels_for(term: Term) -> list[_Label]:
    """The term holds only for an object that has one of these. Empty if it needs no label."""
    if term.operator == "In" and len(term.values) <= _MAX_VALUES:
        return [(term.key, value) for value in term.values]
    return [(term.key, None)] if term.operator in ("In", "Exists") else []
