"""How CEL's values are held in Python, and how an evaluation fails.

Decoded JSON is used as it is, so an evaluation costs nothing for the parts of an object that it leaves
alone. The price is that an item taken out of a list or a map must pass through `adapt`.

A value's class is its type: `True`, `1`, `Uint(1)` and `1.0` are told apart by `type()`, never by `==`.
"""

from collections.abc import Hashable, Iterator
from typing import Any, ClassVar

from msgspec import Struct

from proxy.cel import types

Value = Any
Map = dict[Any, Value]  # Its keys come from `as_key`.

MIN_INT, MAX_INT, MAX_UINT = -(2**63), 2**63 - 1, 2**64 - 1
# The API server's cost limit stops a concatenation at 10 million characters.
MAX_SIZE = 10_000_000


class EvaluationError(Exception):
    """A part of the expression has no value. The whole may still have one, as in `false && error`."""


class LimitError(Exception):
    """The evaluation has reached a limit on its work. Unlike an EvaluationError, this always ends it."""


class Uint(int):
    __slots__ = ()


class Duration(Struct, frozen=True):
    nanoseconds: int


class Timestamp(Struct, frozen=True):
    nanoseconds: int  # Since 1970.
    offset: int = 0  # Seconds east of UTC. Only `string()` shows it.


class Option(Struct, frozen=True):
    """CEL's optional."""

    present: bool
    content: Value = None  # `reread` may leave an error here.

    @property
    def value(self) -> Value:
        if type(self.content) is _Lost:
            raise EvaluationError(f"Kubernetes cannot pass on an optional {self.content.type_name}")
        return self.content


class _Lost(Struct, frozen=True):
    """Stands in an optional for a value that `reread` could not keep."""

    type_name: str


NONE = Option(False)


class Opaque(Struct, frozen=True):
    """A value of one of Kubernetes' own types."""

    TYPE_NAME: ClassVar[str]
    SURVIVES_REREADING: ClassVar[bool] = False

    def equals(self, other: Value) -> bool | None:
        """Returns None for a value of another type, for which cel-go has no overload of `==`."""
        return self == other if type(other) is type(self) else None


class Key:
    """A map's key that is not a string. Python would take `true`, `1`, `1u` and `1.0` for one key."""

    __slots__ = ("_identity", "value")

    def __init__(self, value: Value) -> None:
        self.value = value
        is_unique = type(value) in (list, dict, Option)  # Go compares these by address, so they never match.
        self._identity: Hashable = object() if is_unique else (type(value), value)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and self._identity == other._identity


NUMBERS = (int, Uint, float)
_TYPE_NAMES: dict[type, str] = {
    type(None): types.NULL.name,
    bool: "bool",
    int: "int",
    Uint: "uint",
    float: "double",
    str: "string",
    bytes: "bytes",
    list: types.LIST,
    dict: types.MAP,
    Duration: types.DURATION.name,
    Timestamp: types.TIMESTAMP.name,
    Option: types.OPTIONAL,
    types.Type: "type",
}


def type_name(class_: type) -> str:
    return class_.TYPE_NAME if issubclass(class_, Opaque) else _TYPE_NAMES[class_]


def no_overload(function: str, *arguments: Value) -> EvaluationError:
    given = ", ".join(type_name(type(each)) for each in arguments)
    return EvaluationError(f"no such overload: '{function}' applied to ({given})")


def adapt(item: Value) -> Value:
    """Turns an integer beyond 64 bits into a double, which is how the API server holds it."""
    return float(item) if type(item) is int and not MIN_INT <= item <= MAX_INT else item


def reread(value: Value) -> Value:
    """Imitates cel-go, which rebuilds an optional that is read from a variable or chosen by `?:`.

    That is lossy: nested optionals become one, a type becomes its name, and most of Kubernetes' own values
    become an error when they are next used.
    """
    if type(value) is not Option or not value.present:
        return value
    while type(value) is Option:
        value = value.content
    if isinstance(value, Opaque) and not value.SURVIVES_REREADING:
        value = _Lost(value.TYPE_NAME)
    return Option(True, value.name if type(value) is types.Type else value)


def elements(items: list[Value]) -> Iterator[Value]:
    return map(adapt, items)


def keys(entries: Map) -> Iterator[Value]:
    return (key if type(key) is str else key.value for key in entries)


def as_key(value: Value) -> str | Key:
    return value if type(value) is str else Key(value)


def find_key(entries: Map, wanted: Value) -> str | Key | None:
    """The key under which the map holds `wanted`. A whole number also finds the int or uint of its value."""
    forms = [wanted]
    if type(wanted) in NUMBERS and float(wanted).is_integer():
        forms += [int(wanted), Uint(wanted)]
    return next((key for key in map(as_key, forms) if key in entries), None)


def checked_int(number: int) -> int:
    if not MIN_INT <= number <= MAX_INT:
        raise EvaluationError("integer overflow")
    return number


def checked_uint(number: int) -> Uint:
    if not 0 <= number <= MAX_UINT:
        raise EvaluationError("unsigned integer overflow")
    return Uint(number)


def check_size(size: int) -> None:
    """Call before making a string or a list that can be far larger than what it is made from."""
    if size > MAX_SIZE:
        raise LimitError(f"makes a value of over {MAX_SIZE:,} characters or items")
