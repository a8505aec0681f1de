"""Arithmetic, relations, `in` and `size`. The arithmetic of times is in `times`."""

import math
import operator
from collections.abc import Callable
from typing import TypeVar

from proxy.cel.comparison import compare, contains, equal
from proxy.cel.library.overloads import Library
from proxy.cel.values import (
    MIN_INT,
    EvaluationError,
    Map,
    Value,
    check_size,
    checked_int,
    checked_uint,
    find_key,
    no_overload,
)

Joinable = TypeVar("Joinable", str, bytes, list[Value])

library = Library()

_NUMBERS = ("int", "uint", "double")
# Python compares these as CEL does. It differs on NaN, and on an integer beside a double.
_PLAIN = [f"{each}, {each} -> bool" for each in ("int", "uint", "string", "bytes", "bool")]
_OTHERWISE_ORDERED = [
    *(f"{one}, {other} -> bool" for one in _NUMBERS for other in _NUMBERS if one != other),
    *(f"{each}, {each} -> bool" for each in ("double", "duration", "timestamp")),
]
_SIZED = ("string -> int", "bytes -> int", "list(A) -> int", "map(K, V) -> int")


def _declare_integer_arithmetic(symbol: str, exact: Callable[[int, int], int]) -> None:
    library.function(symbol, "int, int -> int")(lambda left, right: checked_int(exact(left, right)))
    library.function(symbol, "uint, uint -> uint")(lambda left, right: checked_uint(exact(left, right)))


def _declare_relation(symbol: str, holds: Callable[[Value, Value], bool]) -> None:
    library.function(symbol, *_PLAIN)(holds)
    library.function(symbol, *_OTHERWISE_ORDERED)(lambda left, right: holds(compare(left, right), 0))


def quotient(dividend: int, divisor: int) -> int:
    """Rounded toward zero."""
    if divisor == 0:
        raise EvaluationError("division by zero")
    whole = abs(dividend) // abs(divisor)
    return whole if (dividend < 0) == (divisor < 0) else -whole


def _remainder(dividend: int, divisor: int) -> int:
    if (dividend, divisor) == (MIN_INT, -1):
        raise EvaluationError("integer overflow")
    return dividend - divisor * quotient(dividend, divisor)


for _symbol, _operation in {"+": operator.add, "-": operator.sub, "*": operator.mul}.items():
    _declare_integer_arithmetic(_symbol, _operation)
    library.function(_symbol, "double, double -> double")(_operation)
_declare_integer_arithmetic("/", quotient)
_declare_integer_arithmetic("%", _remainder)
for _symbol, _operation in {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}.items():
    _declare_relation(_symbol, _operation)

library.function("!", "bool -> bool")(operator.not_)
library.function("-", "int -> int")(lambda number: checked_int(-number))
library.function("-", "double -> double")(operator.neg)
library.function("==", *_PLAIN)(operator.eq)
library.function("!=", *_PLAIN)(operator.ne)
library.function("!=", "A, A -> bool")(lambda left, right: not equal(left, right))
library.function("in", "A, list(A) -> bool")(lambda wanted, items: contains(items, wanted))
library.function("size", *_SIZED)(len)
library.method("size", *_SIZED)(len)


@library.function("/", "double, double -> double")
def _divide(dividend: float, divisor: float) -> float:
    return dividend / divisor if divisor else dividend * math.copysign(math.inf, divisor)


@library.function("+", "string, string -> string", "bytes, bytes -> bytes", "list(A), list(A) -> list(A)")
def _concatenate(left: Joinable, right: Joinable) -> Joinable:
    check_size(len(left) + len(right))
    return left + right


@library.function("==", "A, A -> bool")
def _equals(left: Value, right: Value) -> bool:
    if (verdict := equal(left, right)) is None:
        raise no_overload("==", left, right)
    return verdict


@library.function("in", "K, map(K, V) -> bool")
def _has_key(wanted: Value, entries: Map) -> bool:
    return wanted in entries if type(wanted) is str else find_key(entries, wanted) is not None
