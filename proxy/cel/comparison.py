"""Equality and order, as cel-go has them."""

from collections.abc import Iterator
from math import isnan

from proxy.cel.values import (
    NUMBERS,
    Duration,
    EvaluationError,
    Map,
    Opaque,
    Option,
    Timestamp,
    Value,
    adapt,
    find_key,
    no_overload,
)

ORDERED = (*NUMBERS, bool, str, bytes, Duration, Timestamp)


def equal(left: Value, right: Value) -> bool | None:
    """Returns None if one of Kubernetes' own types meets another: `==` is then an error, and `!=` true."""
    class_ = type(left)
    if class_ is str or left is None or right is None:
        return bool(left == right)
    if class_ in NUMBERS and type(right) in NUMBERS:
        left, right = _on_one_scale(adapt(left), adapt(right))
        return bool(left == right)
    if isinstance(left, Opaque):
        return left.equals(right)
    if class_ is not type(right):
        return False
    if class_ is list or class_ is dict:
        return _equal_throughout(left, right)
    if class_ is Option:
        return left.present == right.present and equal(left.value, right.value)
    return bool(left.nanoseconds == right.nanoseconds if class_ is Timestamp else left == right)


def contains(items: list[Value], wanted: Value) -> bool:
    return wanted in items if type(wanted) is str else any(equal(wanted, each) for each in items)


def compare(left: Value, right: Value) -> int:
    """Returns -1, 0 or 1, as the left value is less than, equal to or greater than the right."""
    class_ = type(left)
    if class_ in NUMBERS and type(right) in NUMBERS:
        left, right = _on_one_scale(left, right)
        if isnan(left) or isnan(right):
            raise EvaluationError("NaN values cannot be ordered")
    elif class_ is not type(right) or class_ not in ORDERED:
        raise no_overload("<", left, right)
    elif class_ in (Duration, Timestamp):
        left, right = left.nanoseconds, right.nanoseconds
    return int(left > right) - int(left < right)


def _on_one_scale(left: float, right: float) -> tuple[float, float]:
    """CEL rounds an integer to a double before it compares the two, where Python compares them exactly."""
    return (float(left), float(right)) if float in (type(left), type(right)) else (left, right)


def _equal_throughout(left: Value, right: Value) -> bool:
    """Compares two lists or maps without recursion, since an object can nest deeper than Python's stack."""
    pending = [(left, right)]
    while pending:
        left, right = pending.pop()
        if len(left) != len(right):
            return False
        for one, other in zip(left, right, strict=True) if type(left) is list else _paired(left, right):
            class_ = type(one)
            if class_ is str:
                if one != other:
                    return False
            elif (class_ is dict or class_ is list) and class_ is type(other):
                pending.append((one, other))
            elif equal(one, other) is False:
                return False
    return True


def _paired(left: Map, right: Map) -> Iterator[tuple[Value, Value]]:
    """Pairs the values under each key. A key that only the left map has gives an unequal pair."""
    for key, value in left.items():
        if key in right:
            yield value, right[key]
        elif type(key) is not str and (found := find_key(right, key.value)) is not None:
            yield value, right[found]
        else:
            yield True, False
