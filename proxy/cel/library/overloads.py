"""Declaring functions.

Parameters and results are written as CEL writes types: "list(A), int -> A". A single capital stands for any
type, the same one throughout. A method's receiver is its first parameter.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from proxy.cel import types
from proxy.cel.types import DYN, Type
from proxy.cel.values import EvaluationError, Value, type_name

Body = TypeVar("Body", bound=Callable[..., Value])

_SHORT_NAMES = {
    "duration": types.DURATION.name,
    "timestamp": types.TIMESTAMP.name,
    "optional": types.OPTIONAL,
}


@dataclass(frozen=True, eq=False, slots=True)
class Overload:
    name: str
    is_method: bool
    parameters: tuple[Type, ...]
    result: Type
    body: Callable[..., Value]

    def result_for(self, arguments: tuple[Type, ...]) -> Type | None:
        """The result's type for arguments of these static types, or None if they do not fit."""
        bound: dict[str, Type] = {}
        return _substituted(self.result, bound) if _all_fit(self.parameters, arguments, bound) else None

    def takes(self, classes: tuple[type, ...]) -> bool:
        """Whether values of these classes fit. The body must check what is inside a list or an optional."""
        return all(
            parameter == DYN or is_variable(parameter) or parameter.name == type_name(class_)
            for parameter, class_ in zip(self.parameters, classes, strict=True)
        )


class Library:
    """One module's overloads. Where several take the same values, the first is called."""

    def __init__(self) -> None:
        self.overloads: list[Overload] = []

    def function(self, name: str, *signatures: str) -> Callable[[Body], Body]:
        return self._declaration(name, False, signatures)

    def method(self, name: str, *signatures: str) -> Callable[[Body], Body]:
        return self._declaration(name, True, signatures)

    def _declaration(self, name: str, is_method: bool, signatures: Iterable[str]) -> Callable[[Body], Body]:
        def declare(body: Body) -> Body:
            for signature in signatures:
                *parameters, result = _parsed(re.findall(r"[\w.]+|[()]", signature)[::-1])
                self.overloads.append(Overload(name, is_method, tuple(parameters), result, body))
            return body

        return declare


def succeeds(body: Callable[..., Value]) -> Callable[..., bool]:
    """Makes a test such as `isIP` from a function such as `ip`. It is true if that gives no error."""

    def test(*arguments: Value) -> bool:
        try:
            body(*arguments)
        except EvaluationError:
            return False
        return True

    return test


def by_name(overloads: Iterable[Overload]) -> dict[str, list[Overload]]:
    table: dict[str, list[Overload]] = {}
    for overload in overloads:
        table.setdefault(overload.name, []).append(overload)
    return table


def is_variable(type_: Type) -> bool:
    return len(type_.name) == 1


def _parsed(words: list[str]) -> Iterator[Type]:
    """Takes types off the end of `words`, up to a closing parenthesis."""
    while words and (name := words.pop()) != ")":
        has_parameters = words[-1:] == ["("] and words.pop()
        yield Type(_SHORT_NAMES.get(name, name), tuple(_parsed(words)) if has_parameters else ())


def _all_fit(parameters: tuple[Type, ...], arguments: tuple[Type, ...], bound: dict[str, Type]) -> bool:
    return len(parameters) == len(arguments) and all(
        _fits(parameter, argument, bound) for parameter, argument in zip(parameters, arguments, strict=True)
    )


def _fits(parameter: Type, argument: Type, bound: dict[str, Type]) -> bool:
    if is_variable(parameter):
        joined = types.join(bound.get(parameter.name, argument), argument)
        bound[parameter.name] = joined or DYN
        return joined is not None
    if parameter.name == argument.name:
        return _all_fit(parameter.parameters, argument.parameters, bound)
    unknowns = (DYN,) * len(parameter.parameters)
    return types.join(parameter, argument) is not None and _all_fit(parameter.parameters, unknowns, bound)


def _substituted(type_: Type, bound: dict[str, Type]) -> Type:
    if is_variable(type_):
        return bound.get(type_.name, DYN)
    if not type_.parameters:
        return type_
    return types.generic(type_.name, *(_substituted(each, bound) for each in type_.parameters))
