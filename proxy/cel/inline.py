"""Conditions that are provably cheap, evaluated on the event loop. A trip to a worker costs ten times more.

Such an expression is short, reads a small review or excerpt, and uses only operations that take one *step*,
or one *scan* of a string or a list by native code. None of them makes a value larger than it was given. So
its text bounds the cost of evaluating each node once, and the iterations are limited to what keeps the whole
under MAX_STEPS. Whatever does not fit is given no value here, and a worker evaluates it from the start.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cachetools import LRUCache, cached

from proxy.cel import language, reads
from proxy.cel.code import Run, new_frame
from proxy.cel.compiler import UnknownNamesError, compile_tree
from proxy.cel.jobs import Expression, Failure, Value
from proxy.cel.lexer import tokenize
from proxy.cel.parser import parse
from proxy.cel.syntax import Call, CompileError, ListLiteral, Literal, MapLiteral, Node, children
from proxy.cel.types import BOOL, DYN
from proxy.model import wire

# Each of these keeps its part to a millisecond or two: compiling, decoding and evaluating.
MAX_LENGTH, MAX_TOKENS = 512, 100
MAX_BYTES = 16 * 1024
MAX_STEPS = 2000
_SCANNED_BYTES_PER_STEP = 32
# No further expression is compiled after this long, and likewise none is evaluated.
_SECONDS = 0.0005
# Decoding all of a smaller review costs no more than making an excerpt.
_EXCERPT_BYTES = 4 * 1024
# Some 3,000 ordinary conditions.
MAX_CACHE_BYTES = 16 * 1024 * 1024

_STEPS = {"&&", "||", "?:", "!", "has", "size", "all", "exists", "hasValue", "value", "or", "orValue"}
_RELATIONS = {"==", "!=", "<", "<=", ">", ">="}


class _Plan(NamedTuple):
    paths: frozenset[reads.Path] = frozenset({()})
    code: Run | None = None  # Only if it is cheap.
    steps: int = 0
    scans: int = 0
    size: int = 0  # In bytes, estimated.


def evaluate(expressions: Sequence[Expression], review: bytes) -> tuple[dict[Expression, Value], bytes]:
    """The values of those that are cheap, and as much of the review as a worker needs for the others."""
    plans = {
        each: _plan(each) if isinstance(each, str) and len(each) <= MAX_LENGTH else _Plan()
        for each in _for_a_moment(expressions)
    }
    if len(review) > _EXCERPT_BYTES and len(plans) == len(expressions):
        part = reads.excerpt(review, frozenset().union(*(plan.paths for plan in plans.values())))
        review = part if len(part) <= MAX_BYTES else review
    cheap = [text for text, plan in plans.items() if plan.code]
    if not cheap or len(review) > MAX_BYTES:
        return {}, review
    try:
        variables = language.variables_of(wire.decode(wire.anything, review)["request"])
    except wire.MalformedError:
        return {}, review
    values: dict[Expression, Value] = {}
    for text in _for_a_moment(cheap):
        _, code, steps, scans, _ = plans[text]
        passes = MAX_STEPS // (steps + scans * len(review) // _SCANNED_BYTES_PER_STEP)
        if code and passes:
            value = language.truth(code, new_frame(variables, iterations=passes - 1))
            if not (isinstance(value, Failure) and value.over_limit):
                values[text] = value
    return values, review


def _for_a_moment(expressions: Iterable[Expression]) -> Iterator[Expression]:
    until = time.thread_time() + _SECONDS
    for each in expressions:
        yield each
        if time.thread_time() > until:
            return


@cached(LRUCache(MAX_CACHE_BYTES, getsizeof=lambda plan: plan.size), key=lambda expression: expression)
def _plan(expression: str) -> _Plan:
    plan = _Plan(size=language.estimated_bytes(expression, 0))
    try:
        if len(tokens := tokenize(expression)) > MAX_TOKENS:
            return plan
        nodes = list(_nodes_in(tree := parse(tokens)))
        plan = _Plan(frozenset(reads.paths_in(tree)), size=language.estimated_bytes(expression, len(tokens)))
        scans = [_scans(node) for node in nodes]
        if None not in scans and (code := compile_tree(tree)).type in (BOOL, DYN):
            return plan._replace(code=code.run, steps=len(nodes), scans=sum(filter(None, scans)))
    except (CompileError, UnknownNamesError):
        pass  # A worker says why.
    return plan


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
        case Call():
            return 0 if node.function in _STEPS else None
    return 0
