"""On the event loop and on an excerpt, an expression has the value that it has on the whole review."""

import json
from random import Random
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from proxy.cel import inline, language, reads, validations
from proxy.cel.lexer import tokenize
from proxy.cel.parser import parse
from proxy.model import wire
from proxy.model.validations import Validation, Validations
from tests.support import expressions, random_expressions
from tests.support.site import review

PADDING = "x" * 100_000


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Work takes no time, unless the test sets `step`."""

    def thread_time():
        clock.now += clock.step
        return clock.now

    clock = SimpleNamespace(now=0, step=0, thread_time=thread_time)
    monkeypatch.setattr(inline, "time", clock)
    return clock


def review_of(**fields):
    obj = {"metadata": {"name": "web", "namespace": "team", "labels": expressions.LABELS}, **fields}
    user = {"username": "admin", "groups": ["system:masters"]}
    converted = {"group": "", "version": "v2", "resource": "configmaps"}
    return json.dumps(review("team", obj, userInfo=user, oldObject=None, requestResource=converted)).encode()


def value_on(body, text):
    return language.value_of(text, language.variables_of(json.loads(body)["request"]))


def compared(texts, body):
    """How many got a value on the event loop, and how many an excerpt."""
    here = shortened = 0
    for text in texts:
        values, excerpt = inline.evaluate([text], body)
        expected = value_on(body, text)
        assert (value_on(excerpt, text), values.get(text, expected)) == (expected, expected), text
        here, shortened = here + len(values), shortened + (PADDING.encode() not in excerpt)
    return here, shortened


def test_the_expressions_that_the_api_server_is_asked_about():
    texts = expressions.TRUE + expressions.TRUE_IN_1_34 + expressions.FALSE + expressions.ERRORS
    here, shortened = compared(texts, review_of(spec=expressions.SPEC, padding=PADDING))
    assert here > 20 and shortened > len(texts) / 2


def test_random_expressions():
    generator = random_expressions.Expressions(Random(1))
    texts = [random_expressions.as_condition(generator.any()) for _ in range(300)]
    assert compared(texts, review_of(spec=random_expressions.SPEC, padding=PADDING))[1] > 100


def test_random_paths_through_objects_of_every_shape():
    random = Random(1)

    def value(depth):
        if depth and random.random() < 0.75:
            return {key: value(depth - 1) for key in "ab" if random.random() < 0.8}
        return random.choice([None, 1, "a", ["a"], {}, [{"a": 1}]])

    def path():
        steps = [".a", ".a", ".b", ".?a", "['b']", "[0]", "[request.uid]", ".`a`"]
        root = random.choice(["object", "object", "object", "oldObject", "request.userInfo", "request"])
        return root + "".join(random.choices(steps, k=random.randrange(5)))

    forms = [
        "has(X.a)",
        "X == 1",
        "size(X) == 1",
        "'a' in X",
        "X.all(k, k == 'a')",
        "X == Y",
        "X.?b.hasValue()",
    ]
    forms += ["X.exists(object, object.a == 1 || Y != null)", "{'k': X}.k == [Y][0]"]
    here = shortened = 0
    for _ in range(100):
        texts = [form.replace("X", path()).replace("Y", path()) for form in forms]
        counts = compared(texts, review_of(a=value(3), b=value(3), padding=PADDING))
        here, shortened = here + counts[0], shortened + counts[1]
    assert here > 300 and shortened > 400


@pytest.mark.parametrize(
    "text",
    [
        "!('system:nodes' in request.userInfo.groups)",
        "!(request.userInfo.username in ['a', 'b'])",
        "request.resource.version == 'v2'",
        "'containers' in object.spec && !('app.yaml' in object.spec)",
        "size(object.spec['containers']) == 1",
        "!object.metadata.name.startsWith('kube-') && !object.metadata.name.contains('tmp')",
        "object.metadata.?labels['skip'].orValue('') != 'true'",
        "object.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')",
        r"object.spec.containers.all(c, !c.image.matches(r'(?i):(latest|v\d+)$'))",
        "object.spec.containers.all(c, ['a/', 'b/'].exists(p, c.image.startsWith(p)))",
    ],
)
def test_what_people_usually_write_needs_no_worker_however_large_the_object(text):
    body = review_of(spec={"containers": [{"image": "b/web"}], "padding": PADDING})
    assert inline.evaluate([text], body)[0] == {text: True}


@pytest.mark.parametrize(
    "text",
    [
        f"'{'a' * 257}'.matches('a')",
        "object.name.matches('(a?){100}a{100}')",
        "object.name.matches('(.{0,999})(.{0,999})')",
        r"object.name.matches(r'\p{Greek}')",
        r"object.name.matches(r'(?i)[a-\x{ffff}]')",
        "object.name.matches('(?i)[a-\uffff]')",
        f"object.name.matches('{'a|' * 64}a')",
        "'ä'.matches('a')",
        "object.text + object.text != ''",
        "object.items == object.items",
        "[object.items] == object.items",
        "object.items != {'a': object.items}",
        "1 in object.items",
        "object.text.contains(object.text)",
        "sets.contains(['a'], object.items)",
        "object.items.map(a, a).size() > 0",
        "object.items.all(a, object.items.all(b, true))",
        "object.items.all(a, !('b' in object.items))",
        "object.items.all(a, object.text.endsWith(object.text))",
        " && ".join(["!object.text.contains('b')"] * 10),
        f"object.text.contains('{'a' * 99}b')",
        "object.padding != ''",
        " && ".join(["true"] * inline.MAX_TOKENS),
        f"object.text != '{'b' * inline.MAX_LENGTH}'",
        "unknown",
        "1 +",
        "'no bool'",
    ],
    ids=lambda text: text[:50],
)
def test_what_may_cost_more_is_left_to_a_worker(text):
    body = review_of(items=[0] * 100, name="a" * 100, text="a" * 10_000, padding=PADDING)
    assert text not in inline.evaluate([text, "has(object.text)"], body)[0]


def test_random_patterns():
    random, subjects = (
        Random(1),
        ["''", "'ab'", r"'a\nb'", "'A-b 1'", "'äb'", "object.metadata", "object.none", "1"],
    )
    pieces = [*"ab.*+?|^$()", "[^a]", "(?i)", "(?m)", "(?s)", r"\b", r"\B", r"\d", r"\pL", "{2}", "ä"]
    patterns = ("".join(random.choices(pieces, k=random.randrange(5))) for _ in range(1000))
    texts = [f"{random.choice(subjects)}.matches(r'{each}')" for each in patterns]
    assert compared(texts, review_of())[0] > 300


def test_a_loop_of_matches_gets_only_a_moment(clock):
    text, body = "object.items.all(a, a.matches('a'))", review_of(items=["a"] * 100)
    assert inline.evaluate([text], body)[0] == {text: True}
    clock.step = 0.0001
    assert inline.evaluate([text], body)[0] == {}


def test_many_cheap_expressions_get_only_a_moment(clock):
    clock.step, texts = 0.0001, [f"object.metadata.name != '{number}'" for number in range(64)]
    values, excerpt = inline.evaluate(texts, body := review_of(padding="x" * 10_000))
    assert (0 < len(values) < 10, excerpt) == (True, body)


def rules(*texts, message="", **fields):
    spec = Validations(tuple(Validation(text, message_expression=message) for text in texts), **fields)
    return replace(spec, size=len(wire.encode(spec)))


SIZE = (("size", "size(object.spec.containers)"), ("twice", "variables.size == 2"))


@pytest.mark.parametrize(
    ("spec", "is_cheap"),
    [
        (rules("has(object.metadata.labels)", "object.spec.containers.all(c, c.image != 'web')"), True),
        (rules("object.missing == 1", "request.resource.version == 'v2'", "false"), True),
        (rules("variables.twice", "has(variables.size)", variables=SIZE), True),
        (rules("params.all(p, object.metadata.name.startsWith(p))", params='["w", "x"]'), True),
        (rules("false", conditions=(("a", "request.resource.version == 'v1'"),)), True),
        (rules("false", message="object.metadata.name"), True),
        (rules("true", message="'of ' + object.metadata.name"), True),
        (rules("false", message="'of ' + object.metadata.name"), False),
        (rules("false", message="object.items.all(a, object.items.all(b, true)) ? 'a' : 'b'"), False),
        (rules("true", "object.items.all(a, object.items.all(b, true))"), False),
        (rules("object.metadata.name.matches(params)", "'a'.matches(params)", params='"^w"'), True),
        (rules("true", "object.metadata.name.find('w') == 'w'"), False),
        (rules("variables.a", variables=(("a", "object.items.all(a, object.items.all(b, true))"),)), False),
        (rules("variables.size == 'a'", variables=SIZE), False),
        (rules(f"!params.contains('{'a' * 99}b')", params=f'"{"a" * 7000}"'), False),
        (rules("!has(request.userinfo)"), False),
        (rules("namespaceObject == null", reads_namespace=True), False),
    ],
)
def test_validations_are_judged_as_a_worker_would_or_left_to_one(spec, is_cheap):
    def judged(body):
        return validations.evaluator(json.loads(body)["request"], b'{"status": {}}')(spec)

    body = review_of(spec={"containers": [{"image": "web"}]}, items=[0] * 100, padding=PADDING)
    inline.evaluate([each.expression for each in spec.validations], body)  # In another scope.
    values, excerpt = inline.evaluate([spec], body)
    assert values == ({spec: judged(body)} if is_cheap else {})
    assert judged(excerpt) == judged(body)


def test_many_validations_are_compiled_over_several_reviews_and_evaluated_for_only_a_moment(clock):
    spec, body = rules(*(f"object.metadata.name != 'many-{number}'" for number in range(20))), review_of()
    clock.step = 0.00004
    assert [inline.evaluate([spec], body)[0] for _ in range(2)] == [{}, {spec: []}]
    clock.step = 0.0001
    assert inline.evaluate([spec], body)[0] == {}


@pytest.mark.parametrize(
    "odd",
    [b"[" * 9000 + b"]" * 9000, b'"\\ud800"', b'"\xff"', b"1e999"],
    ids=["deep", "half", "byte", "huge"],
)
@pytest.mark.parametrize("field", ["odd", "metadata"])
def test_odd_json_gives_the_right_value_or_none(odd, field):
    text = f"has(object.{field})"
    body = review_of(odd="ODD", padding="x" * 5000).replace(b'"ODD"', odd)
    assert inline.evaluate([text], body)[0] in ({}, {text: True})


def test_an_excerpt_holds_only_what_is_read():
    paths = frozenset(reads.paths_in(parse(tokenize("object.metadata.name == oldObject.metadata.name"))))
    request = json.loads(reads.excerpt(review_of(padding=PADDING), paths))["request"]
    assert request.keys() == {"object", "oldObject", "resource", "requestResource"}
    assert (request["object"], request["oldObject"]) == ({"metadata": {"name": "web"}}, None)
