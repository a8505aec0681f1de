"""Literals of protobuf's well-known messages, such as `google.protobuf.Duration{seconds: 5}`.

Each is only another way to write a plain value. The parser passes the fields as a map.
"""

import base64
import struct
from collections.abc import Callable

from proxy.cel.library import times
from proxy.cel.library.overloads import Library
from proxy.cel.values import (
    MAX_INT,
    MIN_INT,
    NUMBERS,
    Duration,
    EvaluationError,
    Map,
    Uint,
    Value,
    adapt,
    no_overload,
)

library = Library()

TYPE_NAMES: list[str] = []


def _declare(message: str, build: Callable[..., Value], **defaults: Value) -> None:
    """`build` takes the fields, in the order of `defaults`."""
    name = f"google.protobuf.{message}"

    def construct(fields: Map) -> Value:
        if any(
            key not in defaults or type(value) is not type(defaults[key]) for key, value in fields.items()
        ):
            raise EvaluationError(f"{name} has no such field, or none of that type")
        return build(*(defaults | fields).values())

    TYPE_NAMES.append(name)
    library.function(name + "{}", "map(string, dyn) -> dyn")(construct)


def _within(number: int, lowest: int, highest: int) -> int:
    if not lowest <= number <= highest:
        raise EvaluationError("integer overflow")
    return number


def _int32(number: int) -> int:
    return _within(number, -(2**31), 2**31 - 1)


def _float32(number: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", number))[0])
    except OverflowError:
        return number * float("inf")


def _duration(seconds: int, nanos: int) -> Duration:
    return Duration(min(max(seconds * times.SECOND + _int32(nanos), MIN_INT), MAX_INT))


def _as_json(value: Value) -> Value:
    """JSON has doubles for numbers, and strings for what a double cannot hold."""
    if type(value) is list:
        return [_as_json(adapt(each)) for each in value]
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: _as_json(adapt(each)) for key, each in value.items()}
    if type(value) in NUMBERS:
        return float(value) if type(value) is float or abs(value) < 2**53 else str(value)
    if type(value) is bytes:
        return base64.b64encode(value).decode()
    if value is None or type(value) in (bool, str):
        return value
    raise no_overload("google.protobuf.Value", value)


for _message, _zero in {"Bool": False, "Bytes": b"", "Double": 0.0, "Int64": 0, "String": ""}.items():
    _declare(f"{_message}Value", lambda value: value, value=_zero)
_declare("UInt64Value", lambda value: value, value=Uint(0))
_declare("UInt32Value", lambda value: _within(value, 0, 2**32 - 1), value=Uint(0))
_declare("Int32Value", _int32, value=0)
_declare("FloatValue", _float32, value=0.0)
_declare("Duration", _duration, seconds=0, nanos=0)
_declare("Timestamp", lambda s, ns: times.timestamp(s * times.SECOND + _int32(ns)), seconds=0, nanos=0)
_declare("ListValue", _as_json, values=[])
_declare("Struct", _as_json, fields={})
TYPE_NAMES += ["google.protobuf.Any", "google.protobuf.Value"]


@library.function("google.protobuf.Value{}", "map(string, dyn) -> dyn")
def _value(fields: Map) -> Value:
    name, value = [("null_value", None), *fields.items()][-1]
    return None if name == "null_value" else _as_json(value)
