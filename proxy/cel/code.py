"""What a node compiles to: its type, and a closure that gives its value."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain, repeat
from typing import NamedTuple, NoReturn

from proxy.cel import types
from proxy.cel.syntax import Call, CompileError, Node
from proxy.cel.types import Type
from proxy.cel.values import LimitError, Value

# One evaluation's state: the variables by name, and each comprehension's current item by its depth.
Frame = dict[str | int, Value]
Run = Callable[[Frame], Value]

# The API server allows an expression a cost of a million, and an iteration costs it more than one.
MAX_ITERATIONS = 1_000_000
ITERATIONS = "@iterations"  # The frame's key for an iterator that raises once no iteration is left.
VARIABLES = "@variables"  # Its key for a mapping that evaluates a webhook's variables as they are read.


class Code(NamedTuple):
    type: Type
    run: Run
    is_constant: bool = False  # If so, `run` does not read its frame.


class Scope(NamedTuple):
    """The variables that a node can see, and its depth in the tree."""

    variables: dict[str, Code]
    depth: int
    unknown: list[str]  # Collects the undeclared names of the whole expression.
    macros: "Macros"


Compile = Callable[[Node, Scope], Code]
Macro = Callable[[Call, Scope, Compile], Code]
# Each method that is not a plain function, and the numbers of arguments that it takes.
Macros = Mapping[str, tuple[Macro, set[int]]]


def constant(type_: Type, value: Value) -> Code:
    return Code(type_, lambda frame: value, True)


def new_frame(variables: dict[str, Value]) -> Frame:
    frame: Frame = {ITERATIONS: allowance(MAX_ITERATIONS, _too_many_iterations)}
    frame.update(variables.items())
    return frame


def allowance(iterations: int, give_up: Callable[[], NoReturn]) -> Iterator[None]:
    return chain(repeat(None, iterations), iter(give_up, None))


def require(wanted: Type, code: Code, node: Node) -> None:
    if types.join(wanted, code.type) is None:
        raise CompileError(node.offset, f"expected {wanted}, found {code.type}")


def optional_content(code: Code, node: Node) -> Type:
    """Checks that the code gives an optional, and returns the type of its content."""
    require(types.generic(types.OPTIONAL, types.DYN), code, node)
    return code.type.parameters[0] if code.type.parameters else types.DYN


def _too_many_iterations() -> NoReturn:
    raise LimitError(f"takes over {MAX_ITERATIONS:,} iterations")
