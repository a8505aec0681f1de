"""A webhook that the proxy judges by itself, in the compact form that is sent to a worker, and its result."""

from collections.abc import Iterator

from msgspec import Struct


class Validation(Struct, frozen=True, array_like=True):
    expression: str
    message: str = ""
    message_expression: str = ""
    reason: str = "Invalid"


class Validations(Struct, frozen=True, cache_hash=True):
    """All the CEL of one such webhook. Its match conditions are here too, since they can read `params`."""

    validations: tuple[Validation, ...]
    variables: tuple[tuple[str, str], ...] = ()  # (name, expression)
    conditions: tuple[tuple[str, str], ...] = ()  # The same.
    params: str = "null"  # As JSON.
    size: int = 0  # Of all its texts.
    reads_namespace: bool = False

    def expressions(self) -> Iterator[tuple[str, str]]:
        """Each with its field in the webhook."""
        for field, named in (("matchConditions", self.conditions), ("variables", self.variables)):
            yield from ((f"{field}[{n}].expression", text) for n, (_, text) in enumerate(named))
        for position, each in enumerate(self.validations):
            yield f"validations[{position}].expression", each.expression
            if each.message_expression:
                yield f"validations[{position}].messageExpression", each.message_expression


class Violation(Struct, frozen=True):
    """An expression that was not true."""

    field: str
    message: str  # It may quote the object.
    reason: str = "Invalid"
    is_error: bool = False  # It had no value, so the webhook's failurePolicy decides.
