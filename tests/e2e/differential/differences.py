"""The differences in docs/reference/differences.md that a single request can show."""

import json

from tests.e2e.differential import actions as do
from tests.e2e.differential.case import Case, Expect, mutator, validator, widgets
from tests.e2e.differential.conditions import when
from tests.e2e.differential.encodings import framed, rewritten
from tests.e2e.differential.patches import AGAIN, SIDECAR, append, items
from tests.support.backend import Reply, add_label, allow, deny, patch
from tests.support.chains import UNSUPPORTED
from tests.support.manifests import rule
from tests.support.patches import op

IN_V2 = do.creating(do.widget("v2"))
PODS = rule("pods")
DENIED, FAILED = Expect(403, "a"), Expect(500, "a", says="failed calling")
ROLE = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": do.NAME}}


def _answer(call, response):
    return json.dumps(call.answer(response)).encode()


def _length_of(body):
    return b"Content-Length: %d\r\n" % len(body)


def _compares_uids(call):
    return allow(warnings=["same" if call.request["uid"] == call.backend.calls[0].request["uid"] else "own"])


def _redirects_once(call):
    return deny() if len(call.backend.calls) > 1 else Reply(status=307, headers={"Location": call.path})


CASES = [
    *(
        Case(name, [validator(deny())], DENIED, certificate=shape, routed=Expect(500, "", says=cause))
        for name, (shape, cause) in UNSUPPORTED.items()
    ),
    Case(
        "no defaults between mutators",
        [
            mutator(SIDECAR, PODS),
            mutator(patch(op("add", "/spec/containers/1/resources/limits", {"cpu": "1"})), PODS),
        ],
        Expect(201, "ab", {"spec.containers.1.resources.limits.cpu": "1"}),
        do.creating(do.pod()),
        routed=Expect(500, "ab", {"": None}, says="does not apply"),
    ),
    Case(
        "no decoding between mutators",
        [mutator(patch(op("add", "/data", 5)), rule()), mutator(None, rule())],
        Expect(500, "a", {"": None}),
        do.creating(do.config_map()),
        routed=Expect(500, "ab", {"": None}),
    ),
    Case(
        "mutators of another version run last",
        [mutator(append("x")), mutator(append("y"), widgets(versions="v2"))],
        Expect(201, "ab", items("x", "y")),
        IN_V2,
        routed=Expect(201, "ba", items("y", "x")),
    ),
    Case(
        "another version is chosen as listed",
        [validator(None, widgets(versions="v3 v1"))],
        Expect(201, "a", versions="v1"),
        IN_V2,
        routed=Expect(201, "a", versions="v3"),
    ),
    Case(
        "no reinvocation across versions",
        [mutator(None, widgets(versions="v2"), **AGAIN), mutator(append("x"))],
        Expect(201, "aba"),
        IN_V2,
        routed=Expect(201, "ab"),
    ),
    Case(
        "no reinvocation after a built-in plugin",  # DefaultTolerationSeconds puts them back.
        [mutator(patch(op("remove", "/spec/tolerations")), PODS, **AGAIN)],
        Expect(201, "aa"),
        do.creating(do.pod()),
        routed=Expect(201, "a"),
    ),
    Case(
        "mutators never get RBAC",
        [mutator(add_label, rule("*", "CREATE", "*"))],
        Expect(201, "a", {"metadata.labels.mutated": "true"}),
        do.creating(ROLE),
        routed=Expect(201, "", {"metadata.labels": "absent"}),
    ),
    Case(
        "one uid for all backends",
        [mutator(), mutator(_compares_uids)],
        Expect(201, "ab", warnings=("own",)),
        routed=Expect(201, "ab", warnings=("same",)),
    ),
    Case(
        "every denial is reported",
        [validator(deny("no")), validator(deny("no"))],
        Expect(403, "ab", says="denied the request: no"),
        routed=Expect(403, "ab", says='no; webhook "b.example.com" of route'),
    ),
    Case(
        "audit keys share a prefix",
        [mutator(allow(auditAnnotations={"key": "1"})), mutator(allow(auditAnnotations={"key": "2"}))],
        Expect(201, "ab", audited=[("key", "1"), ("key", "2")]),
        routed=Expect(201, "ab", audited=[("key", "1"), ("key.2", "2")]),
    ),
    Case(
        "failing open has its own audit key",
        [validator(Reply(status=500), failurePolicy="Ignore")],
        Expect(201, "a", audited=[]),
        routed=Expect(201, "a", audited=[("failed-open", 'webhook "a.example.com" of route team/route')]),
    ),
    Case(
        "no large answer in YAML",
        [validator(lambda call: Reply(b"---\n" + _answer(call, deny()) + b" " * 20_000))],
        DENIED,
        routed=FAILED,
    ),
    Case(
        "no length given twice",
        [validator(framed(lambda body: b"HTTP/1.1 200 OK\r\n%b\r\n%b" % (_length_of(body) * 2, body)))],
        DENIED,
        routed=FAILED,
    ),
    Case(
        "two responses are not merged",
        [validator(rewritten(deny(), lambda body: body[:-1] + b', "response": {}}'))],
        DENIED,
        routed=FAILED,
    ),
    Case(
        "the content type is not read",
        [validator(rewritten(deny(), bytes, {"Content-Type": "application/json; charset"}))],
        Expect(500, "a"),
        routed=DENIED,
    ),
    Case("no redirect", [validator(_redirects_once)], Expect(403, "aa"), routed=FAILED),
    Case(
        "no answer over the limit",
        [validator(lambda call: Reply(_answer(call, deny()) + b" " * 5_000_000))],
        DENIED,
        routed=Expect(500, "a", says="--max-answer-bytes"),
    ),
    Case(
        "no patch of over 10,000 operations",
        [mutator(patch(*[op("add", "/spec/size", 9)] * 10_001), failurePolicy="Ignore")],
        Expect(201, "a", {"spec.size": 9}),
        routed=Expect(500, "a", says="whatever the failurePolicy"),
    ),
    Case(
        "a whole double is an int in a condition",
        [validator(**when("type(object.spec.ratio) == double"))],
        Expect(201, "a"),
        do.creating(do.widget(spec={"ratio": 2.0})),
        routed=Expect(201, ""),
    ),
    Case(
        "a condition has no cost budget",
        [validator(**when(f"object.spec.text.contains('{'x' * 200}')"))],
        Expect(403, "", says="cost limit"),
        do.creating(do.widget(spec={"text": "x" * 1_000_000})),
        routed=Expect(201, "a"),
    ),
    Case(
        "no pattern of over 8 MiB",
        [validator(**when(r"!object.kind.matches(r'\pL{1000}')"))],
        Expect(201, "a"),
        routed=Expect(403, "", says="too large"),
    ),
    Case(
        "a condition has a value where cel-go fails",
        [validator(**when("!(dyn(bytes(object.kind)) in {'a': 1})"))],
        Expect(403, "", says="internal error"),
        routed=Expect(201, "a"),
    ),
]
