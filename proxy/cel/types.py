"""Static types.

Checking is gradual: what is not known, such as a field of `object` or the elements of `[]`, is `dyn`, and
fits anywhere. So it accepts all that cel-go's checker does, and leaves a little more to evaluation.
"""

from collections.abc import Iterable

from msgspec import Struct


class Type(Struct, frozen=True):
    """A static type. Without parameters, it is also the value that `type(x)` gives."""

    name: str
    parameters: tuple["Type", ...] = ()
    fields: tuple[tuple[str, "Type"], ...] | None = None  # Only an object has them, such as `request`.

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})" if self.parameters else self.name


DYN, NULL, TYPE = Type("dyn"), Type("null_type"), Type("type")
BOOL, INT, STRING = Type("bool"), Type("int"), Type("string")
DURATION, TIMESTAMP = Type("google.protobuf.Duration"), Type("google.protobuf.Timestamp")
LIST, MAP, OPTIONAL = "list", "map", "optional_type"

_NEVER_NULL = frozenset(["bool", "int", "uint", "double", "string", "bytes", "type", LIST, MAP])
# Each `.map(x, {x: x})` doubles the size of a type. No real expression nests its literals this deep.
_MAX_DEPTH = 5


def generic(name: str, *parameters: Type) -> Type:
    """A list, map or optional type. Parameters that nest deeper than _MAX_DEPTH become dyn."""
    return Type(name, tuple(_pruned(each, _MAX_DEPTH) for each in parameters))


def join(one: Type, other: Type) -> Type | None:
    """Returns the type that covers both, or None if they are incompatible."""
    if one == other:
        return one
    if DYN in (one, other):
        return DYN
    if NULL in (one, other):
        return None if {one.name, other.name} & _NEVER_NULL else DYN
    if one.name != other.name:
        return None
    joined = [join(a, b) for a, b in zip(one.parameters, other.parameters, strict=True)]
    return None if None in joined else Type(one.name, tuple(filter(None, joined)))


def common(types: Iterable[Type]) -> Type:
    """The element type of a list or map literal with elements of these types."""
    first, *others = [*types] or [DYN]
    for each in others:
        first = join(first, each) or DYN
    return first


def _pruned(type_: Type, depth: int) -> Type:
    if not type_.parameters:
        return type_
    return Type(type_.name, tuple(_pruned(each, depth - 1) for each in type_.parameters)) if depth else DYN
