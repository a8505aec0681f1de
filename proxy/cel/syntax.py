"""The tree of a parsed expression."""

from msgspec import Struct

from proxy.cel.values import Value

# Parsing, compiling and evaluating all recurse, by up to four of Python's 1,000 frames for each level.
MAX_DEPTH = 200
TOO_DEEP = "the expression is nested too deeply"


class CompileError(Exception):
    """The expression is faulty at this offset in its text."""

    def __init__(self, offset: int, message: str) -> None:
        super().__init__(message)
        self.offset = offset


class Node(Struct, frozen=True):
    offset: int  # Its position in the expression's text, for error messages.


class Literal(Node, frozen=True):
    value: Value


class Name(Node, frozen=True):
    name: str


class Select(Node, frozen=True):
    """`operand.field`, where the key is a string, or `operand[key]`. Either may have a `?`."""

    operand: Node
    key: str | Node
    optional: bool


class Call(Node, frozen=True):
    """A function, a macro, or an operator, which is named by its symbol."""

    function: str
    arguments: tuple[Node, ...]
    target: Node | None = None


class Item(Struct, frozen=True):
    value: Node
    optional: bool  # Written with a `?`: the value is an optional, and is left out if it is empty.


class ListLiteral(Node, frozen=True):
    items: tuple[Item, ...]


class MapLiteral(Node, frozen=True):
    entries: tuple[tuple[Node, Item], ...]


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Select(operand=operand, key=key):
            return (operand,) if isinstance(key, str) else (operand, key)
        case Call(target=target, arguments=arguments):
            return (target, *arguments) if target else arguments
        case ListLiteral():
            return tuple(item.value for item in node.items)
        case MapLiteral():
            return tuple(each for key, item in node.entries for each in (key, item.value))
    return ()


def dotted_name(node: Node) -> str | None:
    """`a.b.c` as one name, which may be that of a type, or the start of a function's."""
    fields = []
    while isinstance(node, Select) and isinstance(node.key, str) and not node.optional:
        fields.append(node.key)
        node = node.operand
    return ".".join([node.name, *reversed(fields)]) if isinstance(node, Name) else None
