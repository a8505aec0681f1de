"""Numbers as text, as Go's strconv reads and writes them."""

import math
import re
from decimal import Decimal

from proxy.cel.values import MAX_UINT, EvaluationError

_INTEGER = re.compile(r"[-+]?[0-9]+")
_DIGITS, _HEX_DIGITS = "[0-9]++(?:_[0-9]++)*+", "[0-9a-f]++(?:_[0-9a-f]++)*+"
_DECIMAL = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:e[-+]?{_DIGITS})?")
_HEXADECIMAL = re.compile(
    rf"[-+]?0x(?:_?{_HEX_DIGITS}(?:\.(?:{_HEX_DIGITS})?)?|\.{_HEX_DIGITS})p[-+]?{_DIGITS}"
)
_NOT_FINITE = re.compile(r"[-+]?inf(?:inity)?|nan")


def parse_integer(text: str) -> int:
    """Accepts a sign and leading zeros. The caller checks the exact range."""
    digits = text.lstrip("-+").lstrip("0") or "0"
    if not _INTEGER.fullmatch(text) or len(digits) > len(str(MAX_UINT)):
        raise EvaluationError("the string is not a 64-bit integer")
    return -int(digits) if text[0] == "-" else int(digits)


def parse_double(text: str) -> float:
    text = text.lower() if text.isascii() else ""
    if _NOT_FINITE.fullmatch(text):
        return float(text)
    try:
        if _HEXADECIMAL.fullmatch(text):
            return float.fromhex(text.replace("_", ""))
    except OverflowError:
        pass
    if _DECIMAL.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    raise EvaluationError("the string is not a double")


def positional(number: float) -> str:
    """The fewest digits that give the number back, with no exponent."""
    return format(Decimal(repr(number)).normalize(), "f")


def general(number: float) -> str:
    """Go's %g."""
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else f"{number:+}".replace("inf", "Inf")
    if number == 0 or 1e-4 <= abs(number) < 1e6:
        return positional(number)
    mantissa, _, exponent = format(Decimal(repr(number)).normalize(), "e").partition("e")
    return f"{mantissa}e{int(exponent):+03}"
