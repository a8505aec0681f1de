"""Compiles a parsed expression to Python closures.

One pass over the tree resolves the names, checks the types and builds a closure for each node. An ordinary
function gets its arguments already evaluated: their static types narrow its overloads down here, and the
classes of their values choose one as it runs. Field selections and macros, which control the evaluation of
their own operands, have modules of their own, and are handed `_compile` for those operands.
"""

from collections.abc import Callable
from functools import cache, partial
from operator import itemgetter

from proxy.cel import macros, selection, types
from proxy.cel.code import Code, Compile, Frame, Macro, Macros, Run, Scope, constant, optional_content
from proxy.cel.library import CONSTANTS, FUNCTIONS, METHODS
from proxy.cel.library.overloads import Overload
from proxy.cel.objects import NAMESPACE, REQUEST
from proxy.cel.syntax import (
    MAX_DEPTH,
    TOO_DEEP,
    Call,
    CompileError,
    Item,
    ListLiteral,
    Literal,
    MapLiteral,
    Name,
    Node,
    Select,
    dotted_name,
)
from proxy.cel.types import DYN, LIST, MAP, Type
from proxy.cel.values import Map, Option, Value, as_key, no_overload, type_name

TYPED_ROOTS = {
    name: Code(type_, itemgetter(name))
    for name, type_ in {
        "object": DYN,
        "oldObject": DYN,
        "request": REQUEST,
        "namespaceObject": NAMESPACE,
    }.items()
}
# A stored match condition is run with these, so it may read a field that Kubernetes does not declare.
UNTYPED_ROOTS = {name: code._replace(type=DYN) for name, code in TYPED_ROOTS.items()}
_LAZY_OPERATORS: dict[str, Macro] = {"&&": macros.junction, "||": macros.junction, "?:": macros.conditional}
MACROS: Macros = {
    "all": (macros.quantifier, {2, 3}),
    "exists": (macros.quantifier, {2, 3}),
    "exists_one": (macros.exists_one, {2, 3}),
    "existsOne": (macros.exists_one, {2, 3}),
    "filter": (macros.filter_, {2}),
    "map": (macros.transform_list, {2, 3}),
    "transformList": (macros.transform_list, {3, 4}),
    "transformMap": (macros.transform_map, {3, 4}),
    "transformMapEntry": (macros.transform_map_entry, {3, 4}),
    "sortBy": (macros.sort_by, {2}),
    "optMap": (macros.optional_map, {2}),
    "optFlatMap": (macros.optional_map, {2}),
    "or": (macros.fallback, {1}),
    "orValue": (macros.fallback, {1}),
}


class UnknownNamesError(Exception):
    """The expression uses variables or functions that do not exist here. `args` has their names."""


def compile_tree(tree: Node, roots: dict[str, Code] = UNTYPED_ROOTS, methods: Macros = MACROS) -> Code:
    """`roots` are the names that the expression may start from, and `methods` its macros."""
    scope = Scope(roots, 0, [], methods)
    try:
        code = _compile(tree, scope)
    except CompileError:
        if not scope.unknown:  # An unknown name is the likelier cause, so it is reported instead.
            raise
    if scope.unknown:
        raise UnknownNamesError(*dict.fromkeys(scope.unknown))
    return code


def _compile(node: Node, outer: Scope) -> Code:
    if outer.depth >= MAX_DEPTH:
        raise CompileError(node.offset, TOO_DEEP)
    scope = Scope(outer.variables, outer.depth + 1, outer.unknown, outer.macros)
    match node:
        case Literal():
            return _constant(node.value)
        case Name():
            return _name(node.name, scope)
        case Select():
            name = dotted_name(node) or ""
            if name in CONSTANTS and name.partition(".")[0] not in scope.variables:
                return _constant(CONSTANTS[name])
            return selection.selection(node, scope, _compile)
        case Call():
            return _macro_for(node, scope)(node, scope, _compile)
        case ListLiteral():
            return _list_literal(node, scope)
    assert isinstance(node, MapLiteral)
    return _map_literal(node, scope)


def _constant(value: Value) -> Code:
    return constant(Type(type_name(type(value))), value)


def _name(name: str, scope: Scope) -> Code:
    if variable := scope.variables.get(name):
        return variable
    return _constant(CONSTANTS[name]) if name in CONSTANTS else _unknown(name, scope)


def _macro_for(node: Call, scope: Scope) -> Macro:
    if node.target:
        macro, counts = scope.macros.get(node.function, (_call, set()))
        return macro if len(node.arguments) in counts else _call
    if node.function == "has" and len(node.arguments) == 1:
        return selection.presence
    return _LAZY_OPERATORS.get(node.function, _call)


def _call(node: Call, scope: Scope, compile_: Compile) -> Code:
    name, table, operands = node.function, FUNCTIONS, node.arguments
    if node.target:
        qualified = f"{dotted_name(node.target)}.{name}"
        # `sets.contains(a, b)` is a function, but `sets.contains(a)` is a method of a variable `sets`.
        if any(len(each.parameters) == len(operands) for each in FUNCTIONS.get(qualified, ())):
            name = qualified
        else:
            table, operands = METHODS, (node.target, *operands)
    arguments = [compile_(each, scope) for each in operands]
    return _overloaded_call(node, table[name], arguments) if name in table else _unknown(name, scope)


def _unknown(name: str, scope: Scope) -> Code:
    scope.unknown.append(name)
    return constant(DYN, None)


def _overloaded_call(node: Call, overloads: list[Overload], arguments: list[Code]) -> Code:
    given = tuple(each.type for each in arguments)
    fitting = [each for each in overloads if each.parameters == given] or overloads
    results = {each: result for each in fitting if (result := each.result_for(given))}
    if not results:
        listed = ", ".join(map(str, given))
        raise CompileError(node.offset, f"no overload of '{overloads[0].name}' takes ({listed})")
    if node.function == "in" and arguments[1].is_constant and arguments[1].run({}) == []:
        return constant(types.BOOL, False)  # cel-go's optimizer drops the operand, and any error in it.
    type_, *others = set(results.values())
    run = _invocation(_dispatcher(tuple(results)), arguments)
    return Code(types.DYN if others else type_, run)


class _Dispatcher(dict[tuple[type, ...], Callable[..., Value]]):
    """Maps the classes of a call's arguments to the body of the overload that takes them."""

    def __init__(self, overloads: tuple[Overload, ...]) -> None:
        self._overloads = overloads

    def __missing__(self, classes: tuple[type, ...]) -> Callable[..., Value]:
        for overload in self._overloads:
            if overload.takes(classes):
                self[classes] = overload.body
                return overload.body
        return partial(_refuse, self._overloads[0].name)


_dispatcher = cache(_Dispatcher)  # Bounded, since the library's overloads are fixed.


def _refuse(function: str, *arguments: Value) -> Value:
    raise no_overload(function, *arguments)


def _invocation(bodies: _Dispatcher, codes: list[Code]) -> Run:
    """Nearly every call has one or two arguments. Passing those without a list takes a third of the time."""
    arguments = [each.run for each in codes]
    if len(codes) == 2 and codes[1].is_constant:
        operand, given = arguments[0], arguments[1]({})
        class_ = type(given)
        return lambda frame: bodies[type(value := operand(frame)), class_](value, given)
    if len(arguments) == 1:
        (only,) = arguments
        return lambda frame: bodies[(type(value := only(frame)),)](value)
    if len(arguments) == 2:
        first, second = arguments
        return lambda frame: bodies[type(left := first(frame)), type(right := second(frame))](left, right)

    def run(frame: Frame) -> Value:
        values = [each(frame) for each in arguments]
        return bodies[tuple(map(type, values))](*values)

    return run


def _list_literal(node: ListLiteral, scope: Scope) -> Code:
    """A list or map of constants is built only once, which is safe because no value is ever changed."""
    items = [_item(each, scope) for each in node.items]
    type_ = types.generic(LIST, types.common(each.type for each in items))
    steps = [(code.run, item.optional) for code, item in zip(items, node.items, strict=True)]

    def run(frame: Frame) -> list[Value]:
        built = []
        for step, optional in steps:
            value = step(frame)
            if not optional:
                built.append(value)
            elif _option(value).present:
                built.append(value.value)
        return built

    return constant(type_, run({})) if all(each.is_constant for each in items) else Code(type_, run)


def _map_literal(node: MapLiteral, scope: Scope) -> Code:
    keys = [_compile(key, scope) for key, _ in node.entries]
    values = [_item(item, scope) for _, item in node.entries]
    type_ = types.generic(MAP, *(types.common(each.type for each in codes) for codes in (keys, values)))
    steps = [
        (k.run, v.run, item.optional) for k, v, (_, item) in zip(keys, values, node.entries, strict=True)
    ]

    def run(frame: Frame) -> Map:
        built: Map = {}
        for key_step, value_step, optional in steps:
            key, value = as_key(key_step(frame)), value_step(frame)
            if not optional:
                built[key] = value
            elif _option(value).present:
                built[key] = value.value
            else:
                built.pop(key, None)
        return built

    return constant(type_, run({})) if all(each.is_constant for each in keys + values) else Code(type_, run)


def _item(item: Item, scope: Scope) -> Code:
    code = _compile(item.value, scope)
    return Code(optional_content(code, item.value), code.run) if item.optional else code


def _option(value: Value) -> Option:
    if type(value) is not Option:
        raise no_overload("?", value)
    return value
