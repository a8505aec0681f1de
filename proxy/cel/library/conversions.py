"""`int()`, `string()` and the like. Conversions of times and addresses are in their own modules."""

from proxy.cel.library import numerals
from proxy.cel.library.overloads import Library
from proxy.cel.types import Type
from proxy.cel.values import EvaluationError, Uint, checked_int, checked_uint, type_name

library = Library()

_BOOLS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}

for _name in ("bool", "int", "uint", "double", "string", "bytes", "duration", "timestamp"):
    library.function(_name, f"{_name} -> {_name}")(lambda value: value)
library.function("dyn", "A -> dyn")(lambda value: value)
library.function("type", "A -> type")(lambda value: Type(type_name(type(value))))

library.function("int", "uint -> int")(lambda number: checked_int(int(number)))
library.function("int", "string -> int")(lambda text: checked_int(numerals.parse_integer(text)))
library.function("uint", "int -> uint")(checked_uint)
library.function("double", "int -> double", "uint -> double")(float)
library.function("double", "string -> double")(numerals.parse_double)
library.function("string", "bool -> string")(lambda value: "true" if value else "false")
library.function("string", "int -> string", "uint -> string")(str)
library.function("string", "double -> string")(numerals.general)
library.function("bytes", "string -> bytes")(str.encode)


@library.function("int", "double -> int")
def _double_to_int(number: float) -> int:
    if not abs(number) < 2**63:
        raise EvaluationError("integer overflow")
    return int(number)


@library.function("uint", "double -> uint")
def _double_to_uint(number: float) -> Uint:
    if not 0 <= number < 2**64:
        raise EvaluationError("unsigned integer overflow")
    return Uint(number)


@library.function("uint", "string -> uint")
def parse_uint(text: str) -> Uint:
    if text.startswith(("-", "+")):
        raise EvaluationError("a uint has no sign")
    return checked_uint(numerals.parse_integer(text))


@library.function("bool", "string -> bool")
def _parse_bool(text: str) -> bool:
    if text not in _BOOLS:
        raise EvaluationError("the string is not a bool")
    return _BOOLS[text]


@library.function("string", "bytes -> string")
def decode(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise EvaluationError("the bytes are not UTF-8") from None
