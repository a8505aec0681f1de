"""Calls that decide for themselves whether, and how often, their arguments are evaluated.

These are `&&`, `||`, `?:`, `or` and `orValue`, and the comprehensions, which bind variables: `all`, `exists`,
`map`, `filter`, `optMap` and the like.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from proxy.cel import types
from proxy.cel.code import ITERATIONS, Code, Compile, Frame, Run, Scope, optional_content, require
from proxy.cel.library.lists import sorted_by
from proxy.cel.syntax import Call, CompileError, Name, Node
from proxy.cel.types import BOOL, DYN, INT, LIST, MAP, OPTIONAL, Type
from proxy.cel.values import (
    NONE,
    EvaluationError,
    Map,
    Option,
    Value,
    adapt,
    as_key,
    elements,
    find_key,
    keys,
    no_overload,
    reread,
    type_name,
)


def _predicate(node: Node, scope: Scope, compile_: Compile) -> Run:
    code = compile_(node, scope)
    require(BOOL, code, node)
    return code.run


def _truth(value: Value) -> bool:
    if not isinstance(value, bool):
        raise _not_a_bool(value)
    return value


def _decide(terms: Iterable[Run], frame: Frame, decisive: bool) -> bool:
    """Evaluates an `or` if `decisive` is true, else an `and`. A term with that value outweighs any error."""
    failure = None
    for term in terms:
        try:
            value = term(frame)
            if type(value) is not bool:
                raise _not_a_bool(value)
            if value == decisive:
                return decisive
        except EvaluationError as error:
            failure = failure or str(error)  # The error's traceback would keep the frame alive.
    if failure:
        raise EvaluationError(failure)
    return not decisive


def junction(call: Call, scope: Scope, compile_: Compile) -> Code:
    terms = [_predicate(each, scope, compile_) for each in call.arguments]
    decisive = call.function == "||"
    return Code(BOOL, lambda frame: _decide(terms, frame, decisive))


def conditional(call: Call, scope: Scope, compile_: Compile) -> Code:
    test = _predicate(call.arguments[0], scope, compile_)
    one, if_true, _ = compile_(call.arguments[1], scope)
    other, if_false, _ = compile_(call.arguments[2], scope)
    return Code(
        _either(call, one, other),
        lambda frame: reread(if_true(frame) if _truth(test(frame)) else if_false(frame)),
    )


def fallback(call: Call, scope: Scope, compile_: Compile) -> Code:
    """`a.or(b)` and `a.orValue(b)`. As in cel-go, both return `a` unchanged if it is not an optional."""
    assert call.target
    preferred, otherwise = compile_(call.target, scope), compile_(call.arguments[0], scope)
    content, unwraps = optional_content(preferred, call), call.function == "orValue"
    first, second = preferred.run, otherwise.run

    def run(frame: Frame) -> Value:
        value = first(frame)
        if type(value) is not Option:
            return value
        if not value.present:
            return second(frame)
        return value.value if unwraps else value

    return Code(_either(call, content if unwraps else types.generic(OPTIONAL, content), otherwise.type), run)


def _not_a_bool(value: Value) -> EvaluationError:
    return EvaluationError(f"expected bool, found {type_name(type(value))}")


def _either(call: Call, one: Type, other: Type) -> Type:
    if joined := types.join(one, other):
        return joined
    raise CompileError(call.offset, f"the alternatives of '{call.function}' are {one} and {other}")


class _Loop(NamedTuple):
    """What every comprehension has: variables, and a way to run over the items of its target."""

    variable: Code  # The first variable, which is an element, a key or an index.
    scope: Scope  # The scope of the arguments that follow the variables.
    # For each item, it binds the variables in the frame and then yields the closure that it was given.
    repeat: Callable[[Frame, Run], Iterator[Run]]


def quantifier(call: Call, scope: Scope, compile_: Compile) -> Code:
    """`all` and `exists`."""
    _, inner, repeat = _loop(call, len(call.arguments) - 1, scope, compile_)
    test, decisive = _predicate(call.arguments[-1], inner, compile_), call.function == "exists"
    return Code(BOOL, lambda frame: _decide(repeat(frame, test), frame, decisive))


def exists_one(call: Call, scope: Scope, compile_: Compile) -> Code:
    _, inner, repeat = _loop(call, len(call.arguments) - 1, scope, compile_)
    test = _predicate(call.arguments[-1], inner, compile_)
    return Code(BOOL, lambda frame: sum(_truth(each(frame)) for each in repeat(frame, test)) == 1)


def filter_(call: Call, scope: Scope, compile_: Compile) -> Code:
    loop = _loop(call, 1, scope, compile_)
    item, kept = loop.variable.run, _filtered(loop, call.arguments[1:], compile_)
    return Code(
        types.generic(LIST, loop.variable.type), lambda frame: [each(frame) for each in kept(frame, item)]
    )


def transform_list(call: Call, scope: Scope, compile_: Compile) -> Code:
    """`map` and `transformList`."""
    count = 1 if call.function == "map" else 2
    loop = _loop(call, count, scope, compile_)
    kept = _filtered(loop, call.arguments[count:-1], compile_)
    type_, transform, _ = compile_(call.arguments[-1], loop.scope)
    return Code(types.generic(LIST, type_), lambda frame: [each(frame) for each in kept(frame, transform)])


def transform_map(call: Call, scope: Scope, compile_: Compile) -> Code:
    loop = _loop(call, 2, scope, compile_)
    key, kept = loop.variable.run, _filtered(loop, call.arguments[2:-1], compile_)
    type_, transform, _ = compile_(call.arguments[-1], loop.scope)
    return Code(
        types.generic(MAP, loop.variable.type, type_),
        lambda frame: {as_key(key(frame)): each(frame) for each in kept(frame, transform)},
    )


def transform_map_entry(call: Call, scope: Scope, compile_: Compile) -> Code:
    loop = _loop(call, 2, scope, compile_)
    kept = _filtered(loop, call.arguments[2:-1], compile_)
    type_, transform, _ = compile_(call.arguments[-1], loop.scope)
    if type_ != DYN and type_.name != MAP:
        raise CompileError(call.arguments[-1].offset, f"expected a map, found {type_}")

    def run(frame: Frame) -> Map:
        merged: Map = {}
        for each in kept(frame, transform):
            if type(entries := each(frame)) is not dict:
                raise no_overload("transformMapEntry", entries)
            for key, value in zip(keys(entries), entries.values(), strict=True):
                if find_key(merged, key) is not None:
                    raise EvaluationError("transformMapEntry() gives a key twice")
                merged[as_key(key)] = value
        return merged

    return Code(type_, run)


def sort_by(call: Call, scope: Scope, compile_: Compile) -> Code:
    (type_, item, _), inner, repeat = _loop(call, 1, scope, compile_)
    key = compile_(call.arguments[1], inner).run
    return Code(
        types.generic(LIST, type_),
        lambda frame: sorted_by([(each(frame), item(frame)) for each in repeat(frame, key)]),
    )


def optional_map(call: Call, scope: Scope, compile_: Compile) -> Code:
    """`optMap` and `optFlatMap`."""
    assert call.target
    target, slot, wraps = compile_(call.target, scope), scope.depth, call.function == "optMap"
    variable = _variable(optional_content(target, call), slot)
    body = compile_(call.arguments[1], _with_variables(scope, call, [variable]))
    source, transform = target.run, body.run

    def run(frame: Frame) -> Value:
        if type(option := source(frame)) is not Option:
            raise no_overload("optMap", option)
        if not option.present:
            return NONE
        frame[slot] = option.value
        return reread(Option(True, transform(frame)) if wraps else transform(frame))

    if wraps:
        return Code(types.generic(OPTIONAL, body.type), run)
    optional_content(body, call.arguments[1])
    return Code(DYN if body.type == types.NULL else body.type, run)


def _loop(call: Call, count: int, scope: Scope, compile_: Compile) -> _Loop:
    """`count` is the number of variables. Two variables share one slot of the frame, as a pair."""
    assert call.target
    type_, target, _ = compile_(call.target, scope)
    slot, items = scope.depth, _items if count == 1 else _pairs
    first, second = _item_types(call, type_)
    if count == 1:
        variables = [_variable(second if type_.name == LIST else first, slot)]
    else:
        variables = [
            Code(first, lambda frame: frame[slot][0]),
            Code(second, lambda frame: reread(frame[slot][1])),
        ]

    def repeat(frame: Frame, body: Run) -> Iterator[Run]:
        for item, _ in zip(items(target(frame)), frame[ITERATIONS], strict=False):
            frame[slot] = item
            yield body

    return _Loop(variables[0], _with_variables(scope, call, variables), repeat)


def _filtered(
    loop: _Loop, tests: tuple[Node, ...], compile_: Compile
) -> Callable[[Frame, Run], Iterator[Run]]:
    """The loop's `repeat`, over only the items that pass the test, if there is one."""
    repeat = loop.repeat
    if not tests:
        return repeat
    test = _predicate(tests[0], loop.scope, compile_)
    return lambda frame, body: (each for each in repeat(frame, body) if _truth(test(frame)))


def _variable(type_: Type, slot: int) -> Code:
    return Code(type_, lambda frame: reread(value) if type(value := frame[slot]) is Option else value)


def _with_variables(scope: Scope, call: Call, variables: list[Code]) -> Scope:
    bound: dict[str, Code] = {}
    for node, variable in zip(call.arguments, variables, strict=False):
        if not isinstance(node, Name) or node.name in bound:
            raise CompileError(node.offset, f"{call.function}() needs a new variable's name here")
        bound[node.name] = variable
    return scope._replace(variables=scope.variables | bound)


def _item_types(call: Call, target: Type) -> tuple[Type, Type]:
    """The types of a list's index and element, or of a map's key and value."""
    if target == DYN:
        return DYN, DYN
    if target.name not in (LIST, MAP):
        raise CompileError(call.offset, f"{call.function}() needs a list or a map, found {target}")
    return INT if target.name == LIST else target.parameters[0], target.parameters[-1]


def _items(target: Value) -> Iterator[Value]:
    if type(target) not in (list, dict):
        raise no_overload("a comprehension", target)
    return elements(target) if type(target) is list else keys(target)


def _pairs(target: Value) -> Iterator[tuple[Value, Value]]:
    if type(target) is dict:
        return zip(keys(target), map(adapt, target.values()), strict=True)
    return enumerate(_items(target))
