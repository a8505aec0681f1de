"""Kubernetes' quantities, such as `quantity('1.5Gi')`.

Kubernetes holds one as a 64-bit integer times a power of ten where it can tell cheaply that this is exact,
and otherwise as a big decimal. Expressions can tell which, since `isInteger()` is false for every big one.
"""

import re
from decimal import Decimal

from proxy.cel.library import numerals
from proxy.cel.library.overloads import Library, succeeds
from proxy.cel.values import MAX_INT, MIN_INT, EvaluationError, LimitError, Opaque, Value, checked_int

library = Library()

_QUANTITY = re.compile(r"([-+]?)(0*+)([0-9]*+)(?:\.([0-9]*+))?([KMGTPE]i|[numkMGTPE]?|[eE][-+]?[0-9]++)")
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_POWERS_OF_TWO = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_NANO = -9
# Arithmetic on this many digits takes a tenth of a second, and `1e999999999` must not be multiplied out.
_MAX_DIGITS = 100_000
_Q = "kubernetes.Quantity"


class Quantity(Opaque, frozen=True):
    TYPE_NAME = _Q

    digits: int
    exponent: int
    is_big: bool = False
    is_computed: bool = False  # A result of `add` or `sub`, which Kubernetes refuses on the right of `==`.

    def equals(self, other: Value) -> bool | None:
        return _compare(self, other) == 0 if type(other) is Quantity and not other.is_computed else None


@library.function("quantity", f"string -> {_Q}")
def _parse(text: str) -> Quantity:
    if not (text and (match := _QUANTITY.fullmatch(text))):
        raise EvaluationError("the string is not a quantity")
    sign, zeros, whole, fraction, suffix = match.groups("")
    _check_digits(len(whole + fraction))
    digits, length = int(Decimal(f"{sign}0{whole}{fraction}")), len(whole or "0") + len(fraction)
    if bits := _POWERS_OF_TWO.get(suffix):
        digits, exponent = digits << bits, -len(fraction)
        is_small = not fraction and length + bits * 3 // 10 <= 14
    else:
        exponent = _power_of_ten(suffix) - len(fraction)
        is_small = length <= 18 and exponent >= _NANO
    if is_small:
        return Quantity(digits, exponent)
    if not (zeros or whole or fraction):
        raise EvaluationError("the string is not a quantity")
    big = _in_nanos(digits, exponent) if digits else Quantity(0, exponent, True)
    if bits and abs(big.digits) > MAX_INT * 10**9:
        return Quantity(MAX_INT if digits > 0 else -MAX_INT, 0, True)
    return big


def _power_of_ten(suffix: str) -> int:
    if suffix in _POWERS_OF_TEN:
        return _POWERS_OF_TEN[suffix]
    return (checked_int(numerals.parse_integer(suffix[1:])) + 2**31) % 2**32 - 2**31  # Cut to 32 bits.


def _in_nanos(digits: int, exponent: int) -> Quantity:
    """Converts to a big quantity of billionths, rounding away from zero."""
    if exponent >= _NANO:
        return Quantity(_scaled(digits, exponent - _NANO), _NANO, True)
    size = -(-abs(digits) // _scaled(1, min(_NANO - exponent, digits.bit_length())))
    return Quantity(size if digits > 0 else -size, _NANO, True)


library.function("isQuantity", "string -> bool")(succeeds(_parse))
library.function("sign", f"{_Q} -> int")(lambda quantity: _sign(quantity.digits))


@library.method("compareTo", f"{_Q}, {_Q} -> int")
def _compare(one: Quantity, other: Quantity) -> int:
    # A shift by more places than either number has digits cannot change the order, so it is cut short.
    enough = max(one.digits.bit_length(), other.digits.bit_length())
    shift = max(-enough, min(one.exponent - other.exponent, enough))
    left, right, _ = _aligned(Quantity(one.digits, shift), Quantity(other.digits, 0))
    return _sign(left - right)


library.method("isGreaterThan", f"{_Q}, {_Q} -> bool")(lambda one, other: _compare(one, other) > 0)
library.method("isLessThan", f"{_Q}, {_Q} -> bool")(lambda one, other: _compare(one, other) < 0)


@library.method("asInteger", f"{_Q} -> int")
def _as_integer(quantity: Quantity) -> int:
    if quantity.is_big or quantity.exponent < 0:
        raise EvaluationError("the quantity is not held as an integer")
    return checked_int(_scaled(quantity.digits, min(quantity.exponent, len(str(MAX_INT)))))


library.method("isInteger", f"{_Q} -> bool")(succeeds(_as_integer))


@library.method("asApproximateFloat", f"{_Q} -> double")
def _as_double(quantity: Quantity) -> float:
    try:
        digits = float(quantity.digits)
    except OverflowError:
        digits = _sign(quantity.digits) * float("inf")
    # Go multiplies or divides two entries of a table to get a power of ten, which rounds twice.
    coarse, fine = abs(quantity.exponent) // 32 * 32, abs(quantity.exponent) % 32
    if quantity.exponent < 0:
        return digits * (float(f"1e-{coarse}") / float(f"1e{fine}"))
    return digits * (float(f"1e{coarse}") * float(f"1e{fine}"))


@library.method("add", f"{_Q}, {_Q} -> {_Q}", f"{_Q}, int -> {_Q}")
def _add(one: Quantity, term: Quantity | int) -> Quantity:
    other = term if isinstance(term, Quantity) else Quantity(term, 0)
    is_big = one.is_big or other.is_big
    if not is_big and not (one.digits and other.digits):
        kept = other if other.digits else one
        return Quantity(kept.digits, kept.exponent, is_computed=True)
    left, right, exponent = _aligned(one, other)
    overflows = any(not MIN_INT <= each <= MAX_INT for each in (left, right, left + right))
    return Quantity(left + right, exponent, is_big or overflows, is_computed=True)


@library.method("sub", f"{_Q}, {_Q} -> {_Q}", f"{_Q}, int -> {_Q}")
def _subtract(one: Quantity, term: Quantity | int) -> Quantity:
    other = term if isinstance(term, Quantity) else Quantity(term, 0)
    return _add(one, Quantity(-other.digits, other.exponent, other.is_big))


def _aligned(one: Quantity, other: Quantity) -> tuple[int, int, int]:
    """The digits of both at the same exponent, and that exponent."""
    least = min(one.exponent, other.exponent)
    return _scaled(one.digits, one.exponent - least), _scaled(other.digits, other.exponent - least), least


def _scaled(digits: int, places: int) -> int:
    _check_digits(places)
    return int(digits * 10**places)


def _check_digits(count: int) -> None:
    if count > _MAX_DIGITS:
        raise LimitError(f"makes a quantity of over {_MAX_DIGITS:,} digits")


def _sign(number: int) -> int:
    return (number > 0) - (number < 0)
