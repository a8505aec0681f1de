"""CEL with Kubernetes' libraries, evaluated as kube-apiserver 1.34 does.

An expression goes through `lexer`, `parser` and `compiler`, and comes out as closures over decoded JSON.
No part of it is ever run as Python.

Iterations and the sizes of values are bounded here, but time is not. So the server evaluates in a worker
process that can be killed, unless `inline` can prove that an expression is cheap.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from proxy.cel import reads
from proxy.cel.code import Code, Frame, Run, new_frame
from proxy.cel.compiler import TYPED_ROOTS, UNTYPED_ROOTS, UnknownNamesError, compile_tree
from proxy.cel.jobs import Failure, Value
from proxy.cel.lexer import tokenize
from proxy.cel.parser import parse
from proxy.cel.syntax import CompileError
from proxy.cel.types import BOOL, DYN, Type
from proxy.cel.values import EvaluationError, LimitError

# An eighth of a worker's memory. It holds some 5,000 ordinary conditions.
MAX_CACHE_BYTES = 32 * 1024 * 1024
# The worst expressions measured take 220 bytes a token. A character can take 4, and 4 more in a literal.
_BYTES_PER_PROGRAM, _BYTES_PER_TOKEN, _BYTES_PER_CHARACTER = 1000, 300, 8
# A message can quote a key of the object, which may be of any length.
_MAX_MESSAGE = 300


class Outcome(NamedTuple):
    """The condition that keeps a webhook from being called: it was false, or else it had this error."""

    condition: str
    error: str | None = None
    over_limit: bool = False  # The error is a limit that a large or deep object can reach.


class Program(NamedTuple):
    code: Run | str  # The closure, or the reason why the expression does not compile.
    size: int  # In bytes, estimated.
    type: Type = DYN
    paths: frozenset[reads.Path] = frozenset()  # What it reads, if that may include the Namespace.


def problem(expression: str) -> str | None:
    """Why the expression cannot run as a match condition, if it cannot."""
    code = _program(expression).code
    return code if isinstance(code, str) else None


def lapse(expression: str) -> str | None:
    """Why Kubernetes would refuse a match condition that does run here, such as for a misspelt field."""
    code = compile_text(expression, TYPED_ROOTS, BOOL).code
    return code if isinstance(code, str) else None


def evaluate(conditions: Iterable[tuple[str, str]], request: dict[str, Any]) -> Outcome | None:
    """Evaluates one webhook's (name, expression) pairs. Returns None if all are true."""
    variables = variables_of(request)
    return outcome_of((name, value_of(expression, variables)) for name, expression in conditions)


def outcome_of(values: Iterable[tuple[str, Value | None]]) -> Outcome | None:
    """Combines one webhook's (name, value) pairs. A false one decides, so the others may lack a value."""
    failure = None
    for name, value in values:
        if value is False:
            return Outcome(name)
        if isinstance(value, Failure):
            failure = failure or Outcome(name, value.error, value.over_limit)
    return failure


def variables_of(request: dict[str, Any]) -> dict[str, Any]:
    return {
        "object": request.get("object"),
        "oldObject": request.get("oldObject"),
        "namespaceObject": None,  # The API server looks the Namespace up for no match condition.
        # In a condition, the API server gives `resource` as it was asked for, even after a conversion.
        "request": {key: value for key, value in request.items() if key not in ("object", "oldObject")}
        | {"resource": request.get("requestResource") or request["resource"]},
    }


def value_of(expression: str, variables: dict[str, Any]) -> bool | Failure:
    """Of a match condition."""
    return truth(_program(expression).code, new_frame(variables))


def truth(code: Run | str, frame: Frame) -> bool | Failure:
    value = run(code, frame)
    return value if isinstance(value, bool | Failure) else Failure("does not evaluate to a bool")


def run(code: Run | str, frame: Frame) -> Any:
    """A program's value, or a Failure."""
    try:
        return Failure(code) if isinstance(code, str) else code(frame)
    except EvaluationError as error:
        return Failure(_one_line(str(error)))
    except LimitError as error:
        return Failure(str(error), over_limit=True)
    except RecursionError:
        return Failure("works on a value that is nested too deeply", over_limit=True)
    except OverflowError:  # Only a patch can add such a number, and the API server will refuse it.
        return Failure("reads a number that is too large for a double")
    except MemoryError:
        return Failure("needs too much memory", over_limit=True)


def estimated_bytes(expression: str, tokens: int) -> int:
    """The most memory that the expression takes once it is compiled."""
    return _BYTES_PER_PROGRAM + _BYTES_PER_CHARACTER * len(expression) + _BYTES_PER_TOKEN * tokens


@cached(LRUCache(MAX_CACHE_BYTES, getsizeof=lambda program: program.size), key=lambda expression: expression)
def _program(expression: str) -> Program:
    return compile_text(expression, UNTYPED_ROOTS, BOOL)


def compile_text(expression: str, roots: dict[str, Code], wanted: Type) -> Program:
    try:
        tokens = tokenize(expression)
        code = compile_tree(tree := parse(tokens), roots)
    except CompileError as error:
        before = expression[: error.offset].split("\n")
        reason = f"does not compile: {len(before)}:{len(before[-1]) + 1}: {error}"
    except UnknownNamesError as error:
        reason = f"uses what is unknown or not supported: {', '.join(error.args)}"
    else:
        if fits(code, wanted):
            paths = frozenset(reads.paths_in(tree) if "namespaceObject" in expression else ())
            return Program(code.run, estimated_bytes(expression, len(tokens)), code.type, paths)
        reason = f"must evaluate to a {wanted}, not to {code.type}"
    return Program(_one_line(reason), estimated_bytes(expression, 0))


def fits(code: Code, wanted: Type) -> bool:
    return DYN in (code.type, wanted) or code.type == wanted


def _one_line(message: str) -> str:
    return message[:_MAX_MESSAGE].partition("\n")[0]
