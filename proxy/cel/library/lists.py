"""Functions of lists, and of lists as sets."""

from collections.abc import Callable, Iterable
from functools import cmp_to_key, partial, reduce
from itertools import pairwise

from proxy.cel.code import MAX_ITERATIONS
from proxy.cel.comparison import ORDERED, compare, contains, equal
from proxy.cel.library import times
from proxy.cel.library.overloads import Library
from proxy.cel.values import (
    Duration,
    EvaluationError,
    LimitError,
    Uint,
    Value,
    adapt,
    check_size,
    checked_int,
    checked_uint,
    elements,
    no_overload,
)

library = Library()

_ADDITIONS: dict[type, Callable[[Value, Value], Value]] = {
    int: lambda total, each: checked_int(total + each),
    Uint: lambda total, each: checked_uint(total + each),
    float: lambda total, each: total + each,
    Duration: times.add_durations,
}

library.method("reverse", "list(A) -> list(A)")(lambda items: items[::-1])


@library.method("sum", "list(dyn) -> dyn")
def _sum(items: list[Value], empty: Value = 0) -> Value:
    terms = list(elements(items)) or [empty]
    class_, *others = set(map(type, terms))
    if others or class_ not in _ADDITIONS:
        raise EvaluationError("sum() takes ints, uints, doubles or durations, all of one type")
    return reduce(_ADDITIONS[class_], terms, Duration(0) if class_ is Duration else class_(0))


# An empty list adds up to the zero of its static type, so each of those types has an overload.
for _name, _zero in {"uint": Uint(0), "double": 0.0, "duration": Duration(0)}.items():
    library.method("sum", f"list({_name}) -> dyn")(partial(_sum, empty=_zero))


@library.method("isSorted", "list(dyn) -> bool")
def _is_sorted(items: list[Value]) -> bool:
    _check_ordered(items[:1])
    return all(_loose_order(one, other) <= 0 for one, other in pairwise(elements(items)))


def _extreme(items: list[Value], direction: int) -> Value:
    if not items:
        raise EvaluationError("an empty list has no min() or max()")
    _check_ordered(items[:1])
    return reduce(lambda best, each: each if _loose_order(each, best) == direction else best, elements(items))


library.method("min", "list(dyn) -> dyn")(partial(_extreme, direction=-1))
library.method("max", "list(dyn) -> dyn")(partial(_extreme, direction=1))


@library.method("indexOf", "list(dyn), dyn -> int")
def _index_of(items: list[Value], wanted: Value) -> int:
    return next((position for position, each in enumerate(items) if equal(each, wanted)), -1)


@library.method("lastIndexOf", "list(dyn), dyn -> int")
def _last_index_of(items: list[Value], wanted: Value) -> int:
    from_end = _index_of(items[::-1], wanted)
    return -1 if from_end < 0 else len(items) - 1 - from_end


@library.function("sets.contains", "list(dyn), list(dyn) -> bool")
def _contains_all(items: list[Value], wanted: list[Value]) -> bool:
    return all(map(_membership(items), wanted))


@library.function("sets.equivalent", "list(dyn), list(dyn) -> bool")
def _equivalent(one: list[Value], other: list[Value]) -> bool:
    return _contains_all(one, other) and _contains_all(other, one)


@library.function("sets.intersects", "list(dyn), list(dyn) -> bool")
def _intersects(one: list[Value], other: list[Value]) -> bool:
    return any(map(_membership(other), one))


@library.method("distinct", "list(A) -> list(A)")
def _distinct(items: list[Value]) -> list[Value]:
    if set(map(type, items)) in ({str}, {int}):
        return list(dict.fromkeys(items))
    kept: list[Value] = []
    for each in items:
        if not contains(kept, each):
            kept.append(each)
    return kept


@library.method("slice", "list(A), int, int -> list(A)")
def _slice(items: list[Value], start: int, end: int) -> list[Value]:
    if not 0 <= start <= end <= len(items):
        raise EvaluationError(f"cannot slice({start}, {end}) a list of {len(items)}")
    return items[start:end]


@library.method("flatten", "list(dyn) -> list(dyn)", "list(dyn), int -> list(dyn)")
def _flatten(items: list[Value], depth: int = 1) -> list[Value]:
    if depth < 0:
        raise EvaluationError("the depth of flatten() cannot be negative")
    while depth and any(type(each) is list for each in items):
        parts = [each if type(each) is list else [each] for each in items]
        check_size(sum(map(len, parts)))
        items, depth = [each for part in parts for each in part], depth - 1
    return items


@library.function("lists.range", "int -> list(int)")
def _range(count: int) -> list[int]:
    if count > MAX_ITERATIONS:
        raise LimitError(f"takes over {MAX_ITERATIONS:,} iterations")
    return list(range(count))


@library.method("sort", "list(dyn) -> dyn")
def _sort(items: list[Value]) -> list[Value]:
    return sorted_by([(each, each) for each in elements(items)])


def sorted_by(pairs: list[tuple[Value, Value]]) -> list[Value]:
    """The items of (key, item) pairs, in the order of their keys."""
    _check_ordered(key for key, _ in pairs)
    if len({type(key) for key, _ in pairs}) > 1:
        raise EvaluationError("only values of one type can be sorted")
    rank = cmp_to_key(_loose_order)
    return [item for _, item in sorted(pairs, key=lambda pair: rank(pair[0]))]


def _membership(items: list[Value]) -> Callable[[Value], bool]:
    """`contains`, in constant time for strings."""
    strings = {each for each in items if type(each) is str}
    return lambda wanted: wanted in strings if type(wanted) is str else contains(items, wanted)


def _loose_order(one: Value, other: Value) -> int:
    """Kubernetes treats two values as equal here if their types have an order, but not a common one."""
    _check_ordered((one, other))
    try:
        return compare(one, other)
    except EvaluationError:
        return 0


def _check_ordered(items: Iterable[Value]) -> None:
    for each in items:
        if type(each) not in ORDERED:
            raise no_overload("<", adapt(each))
