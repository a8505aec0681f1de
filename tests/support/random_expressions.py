"""Random CEL that is mostly well typed, over every function of the library and an object of odd values."""

import math

from proxy.cel import types, values
from proxy.cel.code import new_frame
from proxy.cel.compiler import compile_tree
from proxy.cel.lexer import tokenize
from proxy.cel.library import OVERLOADS
from proxy.cel.library.overloads import is_variable
from proxy.cel.parser import parse
from proxy.cel.types import BOOL, DURATION, DYN, INT, LIST, MAP, OPTIONAL, STRING, TIMESTAMP, Type, generic
from proxy.cel.values import EvaluationError
from tests.support import odd_values
from tests.support.odd_values import TEXTS, literal

UINT, DOUBLE, BYTES = Type("uint"), Type("double"), Type("bytes")
SCALARS = [BOOL, INT, INT, UINT, DOUBLE, DOUBLE, STRING, STRING, STRING, BYTES, DURATION, TIMESTAMP]
KEYS = [STRING, STRING, INT, UINT, BOOL, DOUBLE]

# What the expressions read: the spec of the object.
SPEC = {
    "texts": TEXTS,
    "int": odd_values.INTS,
    "double": odd_values.DOUBLES,
    "bool": [True, False],
    "none": None,
    "empty": {},
    "mixed": [1, 1.5, "a", True, None, [1], {"a": 1}, 1e20],
    "keys": {"a\0b": 1, "a": 2, "": 3, "a.b": 4, "Größe": 1e20},
    "nested": {"key": {"key": "value"}},
}
# Of the wrong type, most likely. A map of several entries is left out: Go iterates it in random order.
_MISFITS = [
    *(f"object.spec.{path}" for path in ("none", "empty", "missing", "mixed", "nested", "nested.key")),
    *(f"object.spec.mixed[{position}]" for position in range(len(SPEC["mixed"]))),
    *(
        "oldObject",
        "dyn(1u)",
        "dyn(1.0)",
        "dyn([])",
        "dyn(int)",
        "dyn(duration('1s'))",
        "dyn(optional.of(1))",
    ),
]
_STEPS = [".key", ".key", ".?key", ".a", ".?a", "['key']", "[?'a']", "[0]", "[?0]", "[?9]", "[?dyn(0u)]"]
# The strings that a function reads, by its parameter's position.
_TOPICS = {
    **{(name, 0): name for name in TEXTS},
    **{(f"is{name}", 0): name.lower() for name in ("Quantity", "URL", "IP", "CIDR", "Semver")},
    **{(name, 1): "pattern" for name in ("matches", "find", "findAll")},
    **{(each.name, 1): "zone" for each in OVERLOADS if each.name.startswith("get")},
    ("uint", 0): "int",
    ("format", 0): "template",
    ("ip.isCanonical", 0): "ip",
    ("containsIP", 1): "ip",
    ("containsCIDR", 1): "cidr",
    ("validate", 1): "name",
    ("format.named", 0): "format",
}
_OPERATORS = ("+", "-", "*", "/", "%", "<", "<=", ">", ">=", "==", "!=", "in")
# Declared with dyn, though Kubernetes wants one type of element throughout.
_UNIFORM = {**dict.fromkeys(["sum", "min", "max"], Type("A")), "sort": generic(LIST, Type("A"))}


def _signature(overload):
    parameters = [_with_variable(each) for each in overload.parameters]
    if overload.name == "format":
        return overload.parameters, overload.result
    return parameters, _UNIFORM.get(overload.name, overload.result)


def _with_variable(type_):
    return Type("A") if type_ == DYN else Type(type_.name, tuple(map(_with_variable, type_.parameters)))


def _unify(pattern, wanted, bound):
    if is_variable(pattern):
        return bound.setdefault(pattern.name, wanted) == wanted
    pairs = zip(pattern.parameters, wanted.parameters, strict=True)
    return pattern.name == wanted.name and all(_unify(*pair, bound) for pair in pairs)


class Expressions:
    """For an API server of this minor version, which may still refuse some of them."""

    def __init__(self, random, minor_version=34):
        self._random = random
        # In older versions, a search from beyond the end of a string is an error.
        without = {"indexOf", "lastIndexOf"} if minor_version < 34 else set()
        self._variables = []
        self._overloads = [
            each
            for each in OVERLOADS
            if each.name not in {*without, "lists.range"} and not each.name.endswith("{}")
        ]

    def any(self):
        """An expression of any type. Each function is as likely as the next to be its outermost."""
        if self._random.random() < 0.25:
            return self._construct(self._type(), 2)
        name = self._pick(sorted({each.name for each in self._overloads}))
        overload = self._pick([each for each in self._overloads if each.name == name])
        return self._call(overload, {}, self._pick([1, 1, 2, 3]))

    def of(self, type_, depth, topic=""):
        roll = self._random.random()
        if roll < 0.04:
            return self._pick(_MISFITS)
        if roll < 0.3 and (names := [name for name, each in self._variables if each == type_]):
            return self._pick(names)
        if "." in type_.name and type_ not in SCALARS:  # One of Kubernetes' own, which has no literal.
            return self._call_giving(type_, depth)
        if depth <= 0 or roll < 0.35 or (topic and roll < 0.9):
            return self._leaf(type_, depth, topic)
        return (roll < 0.8 and self._call_giving(type_, depth)) or self._construct(type_, depth)

    def _pick(self, options):
        return self._random.choice(options)

    def _type(self):
        scalar = self._pick(SCALARS)
        wrapped = [generic(LIST, scalar), generic(MAP, self._pick(KEYS), scalar), generic(OPTIONAL, scalar)]
        return self._pick([scalar] * 6 + wrapped)

    def _call_giving(self, type_, depth):
        fitting = [
            (each, bound)
            for each in self._overloads
            if _unify(_signature(each)[1], type_, bound := {})
            and not (each.name in _UNIFORM and bound["A"] not in SCALARS)
            and (depth > 0 or not (each.is_method or bound))
        ]
        return fitting and self._call(*self._pick(fitting), depth)

    def _call(self, overload, bound, depth):
        def concrete(type_):
            if is_variable(type_):
                free = self._pick(KEYS) if type_.name == "K" else self._type()
                return bound.setdefault(type_.name, self._pick(SCALARS) if is_scalar else free)
            return Type(type_.name, tuple(map(concrete, type_.parameters)))

        name, is_scalar = overload.name, overload.name in (*_UNIFORM, "isSorted")
        arguments = [
            self.of(concrete(each), depth - 1, _TOPICS.get((name, position), ""))
            for position, each in enumerate(_signature(overload)[0])
        ]
        if name in ("int", "uint", "double", "bool", "duration", "timestamp"):
            return f"{name}({self._at_run_time(arguments[0])})"
        if name in (*_OPERATORS, "!"):
            return f"({f' {name} '.join(arguments)})" if arguments[1:] else f"({name}({arguments[0]}))"
        if is_scalar and "unwrap" in arguments[0]:  # A documented difference: cel-go guesses the type.
            arguments[0] = f"dyn({arguments[0]})"
        if name == "format":
            arguments[0] = self._at_run_time(arguments[0])
        if overload.is_method:
            return f"({arguments[0]}).{name}({', '.join(arguments[1:])})"
        return f"{name}({', '.join(arguments)})"

    def _at_run_time(self, text):
        """The API server refuses an expression in which it can see that a constant is bad."""
        return f"[{text}][0]"

    def _leaf(self, type_, depth, topic):
        if type_ == DYN:
            return f"dyn({self.of(self._type(), depth)})"
        if type_.parameters:
            return self._collection(type_, depth)
        if type_ in (DURATION, TIMESTAMP):
            name = type_.name.rpartition(".")[2].lower()
            return f"{name}({self._at_run_time(literal(self._pick(TEXTS[name][:12])))})"
        if type_ == UINT:
            return f"{self._pick(odd_values.UINTS)}u"
        if type_ == BYTES or type_ == types.TYPE:
            return literal(self._pick(odd_values.BYTES)) if type_ == BYTES else "int"
        if type_ == DOUBLE and self._random.random() < 0.4:
            return literal(self._pick([*odd_values.WHOLE_DOUBLES, math.nan, math.inf]))
        path, pool = (
            (f"texts['{topic}']", TEXTS[topic]) if type_ == STRING else (type_.name, SPEC[type_.name])
        )
        position = self._random.randrange(len(pool))
        text = literal(pool[position])
        return self._pick([f"object.spec.{path}[{position}]", self._at_run_time(text) if topic else text])

    def _collection(self, type_, depth):
        def item(of):  # The API server wants a literal's items to be of exactly one type.
            text = self.of(of, depth - 1)
            return f"dyn({text})" if is_loose else text

        count, is_loose = self._pick([0, 1, 1, 2, 2, 3, 4]), self._random.random() < 0.85
        if type_.name == OPTIONAL:
            return f"optional.of({self.of(type_.parameters[0], depth - 1)})" if count else "optional.none()"
        if type_.name == MAP:
            key, value = type_.parameters
            return "{" + ", ".join(f"{item(key)}: {item(value)}" for _ in range(count)) + "}"
        if type_.parameters[0].name in SPEC and self._random.random() < 0.2:
            return f"object.spec.{type_.parameters[0].name}"
        return f"[{', '.join(item(type_.parameters[0]) for _ in range(count))}]"

    def _construct(self, type_, depth):
        """What is syntax or a macro, and no function."""

        def sub(of):
            return self.of(of, depth - 1)

        other, inner = self._pick(SCALARS), (type_.parameters or [None])[-1]
        key = type_.parameters[0] if type_.name == MAP else self._pick(KEYS)
        items, entries, option = generic(LIST, other), generic(MAP, STRING, other), generic(OPTIONAL, other)
        path = self._pick(_MISFITS) + "".join(self._pick(_STEPS) for _ in range(self._pick([0, 0, 1, 2])))
        forms = [
            lambda: f"({sub(BOOL)} ? {sub(type_)} : {sub(type_)})",
            lambda: f"({sub(generic(LIST, type_))})[{sub(INT)}]",
            lambda: f"({sub(generic(MAP, key, type_))})[{self._pick([sub(key), sub(DYN)])}]",
            lambda: f"({sub(generic(OPTIONAL, type_))}).orValue({sub(type_)})",
            lambda: f"object.spec.keys[?{sub(STRING)}].optMap(x, {sub(type_)}).orValue({sub(type_)})",
        ]
        if type_ == BOOL:
            forms = [
                *forms[:2],
                *[lambda: f"({sub(BOOL)} {self._pick(['&&', '||'])} {sub(BOOL)})"] * 2,
                *[lambda: f"has({path}.key)", lambda: f"{path}{self._pick(_STEPS[2::3])} == {sub(DYN)}"] * 2,
                *[lambda: f"(dyn({sub(other)}) {self._pick(_OPERATORS[5:11])} {sub(DYN)})"] * 2,
                *(
                    lambda name=name, target=target, kinds=kinds: self._macro(
                        name, target, kinds, [BOOL], depth
                    )
                    for name in ("all", "exists", "exists_one")
                    for target, kinds in [(items, [other]), (entries, [STRING]), (entries, [STRING, other])]
                ),
            ]
        elif type_.name == LIST:
            forms += [
                lambda: self._macro("map", items, [other], self._pick([[inner], [BOOL, inner]]), depth),
                lambda: self._macro("filter", type_, [inner], [BOOL], depth),
                lambda: self._macro("transformList", items, [INT, other], [BOOL, inner], depth),
                lambda: f"[?optional.ofNonZeroValue(dyn({sub(inner)})), ?object.?missing]",
            ]
        elif type_.name == MAP:
            forms += [
                lambda: self._macro("transformMap", generic(MAP, key, other), [key, other], [inner], depth),
                lambda: self._macro("transformMapEntry", items, [INT, other], [type_], depth),
                lambda: f"{{?{sub(key)}: optional.ofNonZeroValue({sub(inner)})}}",
            ]
        elif type_.name == OPTIONAL:
            forms += [
                lambda: self._macro("optMap", option, [other], [inner], depth),
                lambda: self._macro("optFlatMap", option, [other], [type_], depth),
                lambda: f"({sub(type_)}).or({sub(type_)})",
                lambda: f"({sub(generic(LIST, inner))})[?{sub(INT)}]",
            ]
        return self._pick(forms)()

    def _macro(self, name, target, variables, bodies, depth):
        receiver, outer = self.of(target, depth - 1), self._variables
        names = [f"v{len(outer) + position}" for position in range(len(variables))]
        self._variables = [*outer, *zip(names, variables, strict=True)]
        arguments = [self.of(each, depth - 1) for each in bodies]
        self._variables = outer
        return f"({receiver}).{name}({', '.join(names + arguments)})"


def as_condition(text):
    """A condition that is true only where `text` has the value that the proxy gives it, or else an error.

    A random comparison would nearly always be false, whatever its operands were.
    """
    code = compile_tree(parse(tokenize(text)))
    try:
        value = values.reread(code.run(new_frame({"object": {"spec": SPEC}, "oldObject": None})))
    except EvaluationError:
        return f"[dyn({text})].map(it, it).size() == 1"
    return text if code.type == BOOL else f"[dyn({text})].all(it, {_claim('it', value)})"


def _claim(name, value):
    match value:
        case list():
            parts = [
                _claim(f"{name}[{position}]", values.adapt(each)) for position, each in enumerate(value[:6])
            ]
            return " && ".join([f"type({name}) == list", f"size({name}) == {len(value)}", *parts])
        case dict():
            pairs = [*zip(values.keys(value), value.values(), strict=True)][:6]
            parts = [
                _claim(f"{name}[{_scalar(key)}]", values.adapt(each)) for key, each in pairs if _scalar(key)
            ]
            return " && ".join([f"type({name}) == map", f"size({name}) == {len(value)}", *parts])
        case values.Option():
            return _claim(f"dyn({name}.value())", value.value) if value.present else f"!{name}.hasValue()"
        case values.Duration():
            return f"{name} == duration('{value.nanoseconds}ns')"
        case values.Timestamp():
            seconds, rest = divmod(value.nanoseconds, 10**9)
            return f"{name} == timestamp({seconds}) + duration('{rest}ns')"
        case Type():
            return f"{name} == {value.name}"
        case values.Opaque():
            return f"{name} != null"
        case float() if math.isnan(value):
            return f"{name} != {name}"
    return f"{name} == {_scalar(value)} && type({name}) == type({_scalar(value)})"


def _scalar(value):
    if type(value) is values.Uint:
        return f"{value}u"
    is_plain = value is None or (type(value) in (bool, int, float, str, bytes) and value == value)
    return literal(value) if is_plain else None
