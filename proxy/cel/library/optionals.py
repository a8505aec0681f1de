"""Functions that make and open optionals."""

from proxy.cel.library import times
from proxy.cel.library.overloads import Library
from proxy.cel.values import NONE, Duration, EvaluationError, Option, Timestamp, Value, adapt, no_overload

library = Library()

library.function("optional.of", "A -> optional(A)")(lambda value: Option(True, value))
library.function("optional.none", "-> optional(A)")(lambda: NONE)
library.method("hasValue", "optional(A) -> bool")(lambda option: option.present)
library.method("first", "list(A) -> optional(A)")(
    lambda items: Option(True, adapt(items[0])) if items else NONE
)
library.method("last", "list(A) -> optional(A)")(
    lambda items: Option(True, adapt(items[-1])) if items else NONE
)


@library.function("optional.ofNonZeroValue", "A -> optional(A)")
def _of_non_zero_value(value: Value) -> Option:
    if type(value) is Timestamp:
        is_zero = value.nanoseconds == times.YEAR_ONE
    else:
        is_zero = not (value.nanoseconds if type(value) is Duration else value)
    return NONE if is_zero else Option(True, value)


@library.method("value", "optional(A) -> A")
def _value(option: Option) -> Value:
    if not option.present:
        raise EvaluationError("the optional has no value")
    return option.value


@library.function("optional.unwrap", "list(optional(A)) -> list(A)")
@library.method("unwrapOpt", "list(optional(A)) -> list(A)")
def _unwrap(options: list[Value]) -> list[Value]:
    if any(type(each) is not Option for each in options):
        raise no_overload("unwrapOpt", options)
    return [each.value for each in options if each.present]
