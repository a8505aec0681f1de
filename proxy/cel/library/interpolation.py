"""`'%s and %d'.format([a, b])`, in version 2 of cel-go's string library, which Kubernetes keeps to."""

import math
import re
from collections.abc import Callable

from proxy.cel.library import conversions, numerals, strings, times
from proxy.cel.library.overloads import Library
from proxy.cel.types import Type
from proxy.cel.values import (
    Duration,
    EvaluationError,
    Timestamp,
    Uint,
    Value,
    check_size,
    elements,
    keys,
    no_overload,
)

library = Library()

_CLAUSE = re.compile(r"%(?:%|(?:\.([0-9]++))?(.?))", re.DOTALL)
_SUPERSCRIPTS = str.maketrans("0123456789-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻")
_TIMES_TEN = "\N{MULTIPLICATION SIGN}10"
_SCALARS: dict[type, Callable[[Value], str]] = {
    str: str,
    int: str,
    Uint: str,
    float: numerals.general,
    bool: lambda value: "true" if value else "false",
    bytes: conversions.decode,
    type(None): lambda value: "null",
    Duration: times.duration_text,
    Timestamp: times.timestamp_text,
    Type: str,
}


@library.method("format", "string, list(dyn) -> string")
def _format(template: str, arguments: list[Value]) -> str:
    remaining, size = list(elements(arguments))[::-1], len(template)

    def fill(clause: re.Match[str]) -> str:
        nonlocal size
        if clause[0] == "%%":
            return "%"
        if not remaining:
            raise EvaluationError("format() has too few arguments")
        text = _clause(clause[2], numerals.parse_integer(clause[1] or "6"), remaining.pop())
        check_size(size := size + len(text))
        return text

    return _CLAUSE.sub(fill, template)


def _clause(verb: str, precision: int, value: Value) -> str:
    match verb, value:
        case "s", _:
            return _text(value)
        case "b", bool():
            return str(int(value))
        case "d" | "b" | "o" | "x" | "X", int() if type(value) is not bool:
            return format(value, verb)
        case "x" | "X", str() | bytes():
            digits = (value.encode() if isinstance(value, str) else value).hex()
            return digits.upper() if verb == "X" else digits
        case "f" | "e", float() | "NaN" | "Infinity" | "-Infinity":
            check_size(precision)
            return _fixed(float(value), precision) if verb == "f" else _scientific(float(value), precision)
    raise no_overload(f"%{verb}", value)


def _fixed(number: float, precision: int) -> str:
    """Formats in cel-go's default locale, en-US: 1,234.50."""
    if math.isnan(number):
        return "NaN"
    digits = "∞" if math.isinf(number) else f"{abs(number):,.{precision}f}"
    return "-" + digits if number < 0 else digits


def _scientific(number: float, width: int) -> str:
    """cel-go passes the precision on as the width, so there are always six decimals."""
    if not math.isfinite(number):
        return _fixed(number, 0).rjust(width)
    mantissa, _, exponent = f"{number + 0.0:e}".partition("e")
    return (mantissa + _TIMES_TEN + exponent.removeprefix("+").translate(_SUPERSCRIPTS)).rjust(width)


def _text(value: Value) -> str:
    if type(value) is list:
        return _enclosed("[]", [_member(each) for each in elements(value)])
    if type(value) is dict:
        entries = sorted(zip(map(_key, keys(value)), elements([*value.values()]), strict=True), key=_first)
        return _enclosed("{}", [f"{key}:{_member(each)}" for key, each in entries])
    if type(value) not in _SCALARS:
        raise no_overload("%s", value)
    return _SCALARS[type(value)](value)


def _first(entry: tuple[str, Value]) -> str:
    return entry[0]


def _enclosed(brackets: str, members: list[str]) -> str:
    check_size(sum(map(len, members)))
    return brackets[0] + ", ".join(members) + brackets[1]


def _key(value: Value) -> str:
    if type(value) not in (str, bool, int, Uint):
        raise no_overload("%s", value)
    return _member(value)


def _member(value: Value) -> str:
    """Inside a list or a map, a value is written more like its literal."""
    match value:
        case str():
            return _quoted(value)
        case bytes():
            return "b" + _quoted(_text(value))
        case float():
            return f"{value:f}" if math.isfinite(value) else _quoted(_text(value))
        case Duration():
            return f'duration("{_text(value)}")'
        case Timestamp():
            return f'timestamp("{_text(value)}")'
    return _text(value)


def _quoted(text: str) -> str:
    """Go's %q."""
    text = text.translate(strings.ESCAPES)
    return '"' + (text if text.isprintable() else "".join(map(_printable, text))) + '"'


def _printable(character: str) -> str:
    code = ord(character)
    if character.isprintable():
        return character
    return f"\\x{code:02x}" if code < 0x80 else f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"
