"""Judging a request by a webhook's `validations`, as Kubernetes does by a ValidatingAdmissionPolicy.

The match conditions come first. They see neither the variables nor the Namespace. Then every validation is
evaluated, and each that is not true is a violation. A variable is evaluated when it is first read, and at
most once. It can read only the variables before it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from proxy.cel import language
from proxy.cel.code import VARIABLES, Code, new_frame
from proxy.cel.compiler import TYPED_ROOTS
from proxy.cel.jobs import Expression, Failure, Value
from proxy.cel.language import Program
from proxy.cel.objects import object_type
from proxy.cel.types import BOOL, DYN, LIST, MAP, STRING, Type
from proxy.cel.values import EvaluationError
from proxy.model import wire
from proxy.model.validations import Validation, Validations, Violation

# Kubernetes drops a longer result of a messageExpression.
MAX_MESSAGE_BYTES = 5 * 1024
# Decoded JSON takes up to this many times its text.
_BYTES_PER_PARAMS_BYTE = 30
# A variable of any other type, such as an optional, is dyn to those who read it.
_KEPT_TYPES = {"bool", "bytes", "double", "int", "uint", "string"}
# What is left of a Namespace that is too large to keep.
_ALWAYS_KEPT = (("namespaceObject", "metadata", "name"), ("namespaceObject", "metadata", "labels"))
_PARAMS = {"params": Code(DYN, lambda frame: frame["params"])}


class Compiled(NamedTuple):
    programs: dict[str, Program]  # By their fields in the webhook.
    variables: dict[str, Program]
    params: Any
    needs_whole_namespace: bool
    size: int


def faults_of(expression: Expression) -> list[Violation]:
    """What does not compile, in a match condition or in a webhook's validations. A lapse is no error."""
    if not isinstance(expression, str):
        codes = ((field, each.code) for field, each in _compile(expression).programs.items())
        return [Violation(field, code, is_error=True) for field, code in codes if isinstance(code, str)]
    error = language.problem(expression)
    return (
        [Violation("", found, is_error=bool(error))] if (found := error or language.lapse(expression)) else []
    )


def evaluator(request: dict[str, Any], namespace: bytes) -> Callable[[Expression], Value]:
    """Gives the value of any webhook's expressions for one request. `namespace` is JSON."""
    roots, decoded = language.variables_of(request), wire.decode(wire.anything, namespace)

    def value_of(each: Expression) -> Value:
        if isinstance(each, str):
            return language.value_of(each, roots)
        return judge(each, _compile(each), request, roots, decoded)

    return value_of


def judge(
    spec: Validations,
    compiled: Compiled,
    request: dict[str, Any],
    roots: dict[str, Any],
    namespace: dict[str, Any] | None,
) -> Value:
    """The violations, False if a match condition is, or a Failure that is over a limit.

    `roots` are the request's variables, as a match condition sees them.
    """
    roots = roots | {"params": compiled.params}
    fields = (f"matchConditions[{position}].expression" for position in range(len(spec.conditions)))
    values = ((field, language.truth(compiled.programs[field].code, new_frame(roots))) for field in fields)
    if outcome := language.outcome_of(values):
        if outcome.error is None:
            return False
        return (
            Failure(outcome.error, True)
            if outcome.over_limit
            else [_error(spec, outcome.condition, outcome.error)]
        )
    if compiled.needs_whole_namespace and not (namespace and "status" in namespace):
        return Failure("reads more than the name and labels of a Namespace that is too large to keep", True)
    # Unlike a condition, a validation sees the resource that the webhook's rules matched.
    roots |= {"namespaceObject": namespace, "request": roots["request"] | {"resource": request["resource"]}}
    roots[VARIABLES] = _Variables(compiled.variables, roots)
    try:
        return _violations(spec, compiled.programs, roots)
    finally:
        del roots[VARIABLES]  # That cycle would keep the objects, and the collector is off during a job.


def _violations(spec: Validations, programs: dict[str, Program], roots: dict[str, Any]) -> Value:
    found = []
    for position, each in enumerate(spec.validations):
        field = f"validations[{position}]"
        value = language.run(programs[f"{field}.expression"].code, new_frame(roots))
        if isinstance(value, Failure):
            if value.over_limit:
                return Failure(f"{field} {value.error}", True)
            found.append(_error(spec, f"{field}.expression", value.error))
        elif value is not True:
            program = programs.get(f"{field}.messageExpression")
            message = language.run(program.code, new_frame(roots)) if program else None
            found.append(Violation(field, _message(each, message), each.reason))
    return found


def _message(validation: Validation, computed: object) -> str:
    text = computed.strip() if type(computed) is str else ""
    if "\n" in text or len(text.encode(errors="replace")) > MAX_MESSAGE_BYTES:
        text = ""
    return text or validation.message.strip() or f"failed expression: {validation.expression.strip()}"


def _error(spec: Validations, field: str, error: str) -> Violation:
    expression = dict(spec.expressions())[field]
    return Violation(field, f"expression '{expression}' resulted in error: {error}", is_error=True)


class _Variables(dict[str, Any]):
    """The values that have been read so far. An error is remembered too, and raised at each reading."""

    def __init__(self, programs: dict[str, Program], roots: dict[str, Any]) -> None:
        self._programs, self._roots, self._errors = programs, roots, dict[str, str]()

    def __missing__(self, name: str) -> Any:
        if name not in self._errors:
            try:
                if isinstance(code := self._programs[name].code, str):
                    raise EvaluationError(code)
                return self.setdefault(name, code(new_frame(self._roots)))
            except EvaluationError as error:
                self._errors[name] = f'composited variable "{name}" fails to evaluate: {error}'
        raise EvaluationError(self._errors[name])


@cached(
    LRUCache(language.MAX_CACHE_BYTES // 2, getsizeof=lambda compiled: compiled.size), key=lambda spec: spec
)
def _compile(spec: Validations) -> Compiled:
    return compile_with(language.compile_text, spec)


def compile_with(
    compile_text: Callable[[str, dict[str, Code], Type], Program], spec: Validations
) -> Compiled:
    programs, variables = dict[str, Program](), dict[str, Program]()
    names, roots = (name for name, _ in spec.variables), TYPED_ROOTS | _PARAMS
    in_scope = roots | {"variables": _variables_root(variables)}
    for field, text in spec.expressions():
        if field.startswith("matchConditions"):
            programs[field] = compile_text(text, roots, BOOL)
        elif field.startswith("variables"):
            programs[field] = variables[next(names)] = compile_text(text, in_scope, DYN)
            in_scope = roots | {"variables": _variables_root(variables)}
        else:
            wanted = STRING if field.endswith("messageExpression") else BOOL
            programs[field] = compile_text(text, in_scope, wanted)
    read = (path for field, each in programs.items() if "matchConditions" not in field for path in each.paths)
    return Compiled(
        programs,
        variables,
        wire.decode(wire.anything, wire.fold(spec.params.encode())),
        any(path[:1] == ("namespaceObject",) and path not in _ALWAYS_KEPT for path in read),
        sum(each.size for each in programs.values()) + _BYTES_PER_PARAMS_BYTE * len(spec.params),
    )


def _variables_root(variables: dict[str, Program]) -> Code:
    """`selection` reads one variable at a time. Only an expression that passes this whole gets them all."""
    type_ = object_type(
        "kubernetes.variables", **{name: _declared(each.type) for name, each in variables.items()}
    )
    names = tuple(variables)
    return Code(type_, lambda frame: {name: frame[VARIABLES][name] for name in names})


def _declared(type_: Type) -> Type:
    if type_.name in (LIST, MAP):
        return Type(type_.name, tuple(map(_declared, type_.parameters)))
    return type_ if type_.name in _KEPT_TYPES else DYN
