"""Expressions that are provably cheap, evaluated on the event loop. A trip to a worker costs ten times more.

Such an expression is short, reads a small review or excerpt, and uses only operations that take one *step*,
or one *scan* of a string or a list by native code. None of them makes a value larger than it was given. So
its text bounds the cost of evaluating each node once, and the iterations are limited to what keeps the whole
under MAX_STEPS. Only `matches` costs what its operands make it cost, so it is checked each time that it runs.
Whatever does not fit is given no value here, and a worker evaluates it from the start.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn

from cachetools import LRUCache

from proxy.cel import language, reads, validations
from proxy.cel.code import ITERATIONS, Code, Compile, Frame, Run, Scope, allowance, new_frame, require
from proxy.cel.compiler import MACROS, UNTYPED_ROOTS, UnknownNamesError, compile_tree
from proxy.cel.jobs import Expression, Failure, Value
from proxy.cel.language import Program
from proxy.cel.lexer import tokenize
from proxy.cel.library.regexes import matches_quickly
from proxy.cel.parser import parse
from proxy.cel.syntax import Call, CompileError, ListLiteral, Literal, MapLiteral, Node, children
from proxy.cel.types import BOOL, STRING, Type
from proxy.model import wire
from proxy.model.validations import Validations

# Each of these keeps its part to a millisecond or two: compiling, decoding and evaluating.
MAX_LENGTH, MAX_TOKENS = 512, 100
MAX_BYTES = 16 * 1024
MAX_STEPS = 2000
MAX_VALIDATIONS_BYTES, MAX_VARIABLES = 8 * 1024, 16
_SCANNED_BYTES_PER_STEP = 32
# No further expression is compiled after this long, and likewise none is evaluated.
_COMPILE_SECONDS, _EVALUATE_SECONDS = 0.0005, 0.001
# Decoding all of a smaller review costs no more than making an excerpt.
_EXCERPT_BYTES = 4 * 1024
# Some 1,500 ordinary conditions, since each counts in both caches below.
MAX_CACHE_BYTES = 16 * 1024 * 1024

_STEPS = {"&&", "||", "?:", "!", "has", "size", "all", "exists", "hasValue", "value", "or", "orValue"}
_RELATIONS = {"==", "!=", "<", "<=", ">", ">="}
_EVERYTHING: frozenset[reads.Path] = frozenset({()})
_BOUNDS = "@bounds"  # A frame's key for when to stop, and for the most bytes that one scan can cover.


class _CostlyError(Exception):
    """It is left to a worker."""


class _Plan(NamedTuple):
    """A match condition, or a webhook's validations, as far as the event loop knows them."""

    paths: frozenset[reads.Path] = _EVERYTHING
    code: Run | str | validations.Compiled | None = None
    size: int = 0  # In bytes, estimated.


# Keyed by text and scope. A webhook whose compiling ran out of time resumes from these at its next review.
_programs = LRUCache[tuple[str, Type, Type, Type | None], Program](
    MAX_CACHE_BYTES // 2, getsizeof=lambda program: program.size
)
_plans = LRUCache[Expression, _Plan](MAX_CACHE_BYTES // 2, getsizeof=lambda plan: plan.size)


def evaluate(expressions: Sequence[Expression], review: bytes) -> tuple[dict[Expression, Value], bytes]:
    """The values of those that are cheap, and as much of the review as a worker needs for the others."""
    until, plans = time.thread_time() + _COMPILE_SECONDS, dict[Expression, _Plan]()
    with suppress(_CostlyError):
        for each in expressions:
            plans[each] = _plans.get(each) or _plan(each, until)
    if len(review) > _EXCERPT_BYTES and len(plans) == len(expressions):
        part = reads.excerpt(review, frozenset().union(*(plan.paths for plan in plans.values())))
        review = part if len(part) <= MAX_BYTES else review
    if len(review) > MAX_BYTES or not any(plan.code for plan in plans.values()):
        return {}, review
    try:
        request = wire.decode(wire.anything, review)["request"]
    except wire.MalformedError:
        return {}, review
    return dict(_values(plans, request, len(review))), review


def _values(
    plans: dict[Expression, _Plan], request: dict[str, Any], size: int
) -> Iterator[tuple[Expression, Value]]:
    roots, until = language.variables_of(request), time.thread_time() + _EVALUATE_SECONDS
    for each, (_, code, _) in plans.items():
        try:
            if isinstance(code, validations.Compiled):
                assert isinstance(each, Validations)
                roots[_BOUNDS] = until, max(size, each.size)
                value = validations.judge(each, code, request, roots, None)
            elif code:
                roots[_BOUNDS] = until, size
                value = language.truth(code, new_frame(roots))
            else:
                continue
        except _CostlyError:
            continue
        if not (isinstance(value, Failure) and value.over_limit):
            yield each, value


def _plan(expression: Expression, until: float) -> _Plan:
    """Raises _CostlyError if it is not done compiling by `until`."""
    if not isinstance(expression, str):
        return _plan_validations(expression, until)
    if len(expression) > MAX_LENGTH:
        return _Plan()
    code, size, _, paths = _program(until, expression, UNTYPED_ROOTS, BOOL)
    return _plans.setdefault(expression, _Plan(paths, None if code is _give_up else code, size))


def _plan_validations(spec: Validations, until: float) -> _Plan:
    """A messageExpression need not be cheap, since only a write that is denied has it evaluated."""
    if spec.size > MAX_VALIDATIONS_BYTES or len(spec.variables) > MAX_VARIABLES or spec.reads_namespace:
        return _Plan()
    _check_time(until)
    compiled = validations.compile_with(partial(_program, until), spec)
    programs = compiled.programs.items()
    is_cheap = all(each.code is not _give_up or "messageExpression" in field for field, each in programs)
    paths = frozenset(path for _, each in programs for path in each.paths)
    return _plans.setdefault(spec, _Plan(paths, compiled if is_cheap else None, compiled.size + spec.size))


def _program(until: float, text: str, roots: dict[str, Code], wanted: Type) -> Program:
    key = text, wanted, roots["request"].type, roots["variables"].type if "variables" in roots else None
    if key not in _programs:
        _check_time(until)
        _programs[key] = _compile(text, roots, wanted)
    return _programs[key]


def _compile(text: str, roots: dict[str, Code], wanted: Type) -> Program:
    program = Program(_give_up, language.estimated_bytes(text, 0), paths=_EVERYTHING)
    with suppress(CompileError, UnknownNamesError):  # A worker says why.
        if len(text) > MAX_LENGTH or len(tokens := tokenize(text)) > MAX_TOKENS:
            return program
        scans = list(map(_scans, _nodes_in(tree := parse(tokens))))
        size, paths = language.estimated_bytes(text, len(tokens)), frozenset(reads.paths_in(tree))
        program = Program(_give_up, size, paths=paths)
        macros = {**MACROS, "matches": (_quick_match, {1})}
        if None not in scans and language.fits(code := compile_tree(tree, roots, macros), wanted):
            return Program(_bounded(code.run, len(scans), sum(filter(None, scans))), size, code.type, paths)
    return program


def _bounded(code: Run, steps: int, scans: int) -> Run:
    def run(frame: Frame) -> Any:
        until, size = frame[_BOUNDS]
        _check_time(until)
        if not (passes := MAX_STEPS // (steps + scans * size // _SCANNED_BYTES_PER_STEP)):
            raise _CostlyError
        frame[ITERATIONS] = allowance(passes - 1, _give_up)
        return code(frame)

    return run


def _quick_match(call: Call, scope: Scope, compile_: Compile) -> Code:
    assert call.target
    subject, regex = (compile_(each, scope) for each in (call.target, *call.arguments))
    require(STRING, subject, call)
    require(STRING, regex, call)

    def run(frame: Frame) -> bool:
        text, pattern = subject.run(frame), regex.run(frame)
        _check_time(frame[_BOUNDS][0])
        found = matches_quickly(text, pattern) if type(text) is type(pattern) is str else None
        return _give_up() if found is None else found

    return Code(BOOL, run)


def _check_time(until: float) -> None:
    if time.thread_time() > until:
        raise _CostlyError


def _give_up(*_: Frame) -> NoReturn:
    raise _CostlyError


def _nodes_in(node: Node) -> Iterator[Node]:
    yield node
    for child in children(node):
        yield from _nodes_in(child)


def _scans(node: Node) -> int | None:
    """How many the node itself makes, or None if it may cost more than that."""
    match node:
        case ListLiteral() | MapLiteral():
            return 0 if all(isinstance(each, Literal) for each in children(node)) else None
        case Call(function=name, arguments=arguments) if name in _RELATIONS:
            return 0 if any(isinstance(each, Literal | ListLiteral) for each in arguments) else None
        case Call(function="in", arguments=(_, ListLiteral())):
            return 0
        case Call(function="startsWith" | "endsWith", arguments=(argument,)):
            return 0 if isinstance(argument, Literal) else 1
        case Call(function="in" | "contains", arguments=(Literal(value=str(wanted)), *_)):
            return 1 + len(wanted) // 8  # A search may compare most of it at each position.
        case Call(function="matches", target=Node(), arguments=(_,)):
            return 0
        case Call():
            return 0 if node.function in _STEPS else None
    return 0
