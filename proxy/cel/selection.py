"""Fields and indexes: `a.b`, `a[b]`, their optional forms, and `has()`.

A chain of them is one unit, as in cel-go: from its first `?`, or from a root that is an optional, every
step is optional. Null and scalars have no fields, so an optional step finds nothing there.
"""

from difflib import get_close_matches
from functools import partial
from typing import NamedTuple

from proxy.cel import types
from proxy.cel.code import VARIABLES, Code, Compile, Frame, Run, Scope, require
from proxy.cel.syntax import Call, CompileError, Name, Node, Select
from proxy.cel.types import BOOL, DYN, INT, LIST, MAP, OPTIONAL, Type
from proxy.cel.values import (
    NONE,
    NUMBERS,
    EvaluationError,
    Option,
    Value,
    adapt,
    find_key,
    no_overload,
    reread,
)

_ABSENT = object()


class _Step(NamedTuple):
    key: str | Run
    optional: bool


def selection(node: Select, scope: Scope, compile_: Compile) -> Code:
    type_, root, steps = _chain(node, scope, compile_)
    walk = partial(_walk, steps)
    fields = [step.key for step in steps if isinstance(step.key, str) and not step.optional]
    if len(fields) < len(steps):
        return Code(type_, lambda frame: walk(root(frame), frame))

    def run(frame: Frame) -> Value:
        """Most selections are plain fields that all exist. This loop reads those in a third of the time."""
        value = start = root(frame)
        try:
            for field in fields:
                value = value[field]
        except (KeyError, TypeError):
            return walk(start, frame)
        return adapt(value) if type(value) is int else value

    return Code(type_, run)


def presence(call: Call, scope: Scope, compile_: Compile) -> Code:
    """`has(a.b)` is `a.?b.hasValue()`."""
    (node,) = call.arguments
    if not (isinstance(node, Select) and isinstance(node.key, str)) or node.optional:
        raise CompileError(node.offset, "has() takes a field selection, such as has(object.spec)")
    _, root, steps = _chain(node, scope, compile_)
    steps[-1] = _Step(node.key, True)
    return Code(BOOL, lambda frame: _walk(steps, root(frame), frame).present)


def _chain(last: Select, scope: Scope, compile_: Compile) -> tuple[Type, Run, list[_Step]]:
    nodes: list[Select] = []
    node: Node = last
    while isinstance(node, Select):
        nodes.append(node)
        node = node.operand
    type_, root, _ = compile_(node, scope)
    if type_.name == "kubernetes.variables" and isinstance(node, Name) and isinstance(nodes[-1].key, str):
        root = partial(_one_variable, nodes[-1].key)
    steps = []
    for node in reversed(nodes):
        if isinstance(node.key, str):
            type_ = _selected_type(node, type_, None)
            steps.append(_Step(node.key, node.optional))
        else:
            key = compile_(node.key, scope)
            type_ = _selected_type(node, type_, key)
            is_text = key.is_constant and key.type == types.STRING
            steps.append(_Step(key.run({}) if is_text else key.run, node.optional))
    return type_, root, steps


def _one_variable(name: str, frame: Frame) -> Value:
    """In place of all of `variables`, so that the others are not evaluated."""
    return {name: frame[VARIABLES][name]}


def _selected_type(node: Select, operand: Type, index: Code | None) -> Type:
    container = operand.parameters[0] if operand.name == OPTIONAL else operand
    if index and container in (DYN, types.NULL):
        return DYN  # As in cel-go, the result is dyn even for `a[?b]`.
    if container == DYN:
        found = DYN
    elif container.fields is not None and not index:
        found = _field_type(node, dict(container.fields))
    elif container.name == MAP or (index and container.name == LIST):
        found = container.parameters[-1]
        if index:
            require(container.parameters[0] if container.name == MAP else INT, index, node)
    else:
        raise CompileError(node.offset, f"{container} has no {'items' if index else 'fields'}")
    return types.generic(OPTIONAL, found) if node.optional or operand.name == OPTIONAL else found


def _field_type(node: Select, fields: dict[str, Type]) -> Type:
    assert isinstance(node.key, str)
    if node.key not in fields:
        hint = "".join(f"; did you mean '{each}'?" for each in get_close_matches(node.key[:64], fields, 1))
        raise CompileError(node.offset, f"undefined field '{node.key}'{hint}")
    return fields[node.key]


def _walk(steps: list[_Step], value: Value, frame: Frame) -> Value:
    if is_optional := type(value) is Option:
        if not value.present:
            return NONE
        value = reread(value).value
    for key, optional in steps:
        is_optional |= optional
        wanted = key if isinstance(key, str) else key(frame)
        if type(value) is dict and type(wanted) is str:
            value = value.get(wanted, _ABSENT)
        else:
            value = _look_up(value, wanted)
        if value is _ABSENT:
            if is_optional:
                return NONE
            raise EvaluationError(f"no such key: {wanted}")
    return Option(True, adapt(value)) if is_optional else adapt(value)


def _look_up(container: Value, wanted: Value) -> Value:
    if type(wanted) not in (str, bool, *NUMBERS):
        raise no_overload("[]", adapt(container), wanted)
    if type(container) is list:
        if type(wanted) not in NUMBERS or not float(wanted).is_integer() or _overflows_int(wanted):
            raise no_overload("[]", container, wanted)
        return container[int(wanted)] if 0 <= wanted < len(container) else _ABSENT
    if type(container) is dict and (key := find_key(container, wanted)) is not None:
        return container[key]
    return _ABSENT


def _overflows_int(number: float) -> bool:
    return type(number) is not int and abs(number) >= 2**63
