"""What a backend may answer, and what each answer means."""

import base64
import gzip
import json

from tests.e2e.differential import actions as do
from tests.e2e.differential.case import Case, Expect, mutator, validator, widgets
from tests.support.backend import BEHAVIOURS, Reply, allow, deny, patch

RESIZE = patch({"op": "add", "path": "/spec/size", "value": 9})
V1BETA1 = {"admissionReviewVersions": ["v1beta1"]}
FAILED, UNCHANGED = Expect(500, "a", {"": None}), Expect(201, "a", {"spec": do.SPEC})
RESIZED, DENIED = Expect(201, "a", {"spec.size": 9}), Expect(403, "a", {"": None})


def enveloped(response, **envelope):
    """An answer with these fields in place of the right ones. None leaves one out."""
    return lambda call: Reply({k: v for k, v in (call.answer(response) | envelope).items() if v is not None})


def over_http(response, status=200, headers=None):
    return lambda call: Reply(call.answer(response), status, headers or {})


def encoded(text):
    return allow(patchType="JSONPatch", patch=base64.b64encode(text).decode())


def _compressed_if_accepted(call):
    body = json.dumps(call.answer(deny())).encode()
    if "gzip" in call.headers["Accept-Encoding"]:
        return Reply(gzip.compress(body), headers={"Content-Encoding": "gzip"})
    return Reply(body)


# Most of them also deny or patch, so that taking one for an answer shows under Ignore too.
FAILED_CALLS = {
    "no response": (
        validator,
        lambda call: Reply({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}),
    ),
    "not JSON": (validator, Reply(b"not JSON")),
    "an empty body": (validator, Reply(b"")),
    "a JSON list": (validator, Reply([])),
    "half an answer": (validator, lambda call: Reply(json.dumps(call.answer(deny())).encode()[:-2])),
    "HTTP 403": (validator, over_http(deny(), 403)),
    "HTTP 500": (mutator, over_http(RESIZE, 500)),
    "no answer at all": (validator, BEHAVIOURS["/hang-up"]),
    "a wrong uid": (validator, {**deny(), "uid": "other"}),
    "a wrong apiVersion": (validator, enveloped(deny(), apiVersion="admission.k8s.io/v1beta1")),
    "a wrong kind": (validator, enveloped(deny(), kind="Review")),
    "no apiVersion or kind": (validator, enveloped(deny(), apiVersion=None, kind=None)),
    "allowed as a string": (validator, {"allowed": "false"}),
    "a code as a string": (validator, deny(code="403")),
    "warnings as a string": (validator, {**deny(), "warnings": "careful"}),
    "a patch without patchType": (mutator, {**RESIZE, "patchType": None}),
    "patchType without a patch": (mutator, {**deny(), "patchType": "JSONPatch"}),
    "an empty patchType": (mutator, {**RESIZE, "patchType": ""}),
    "an unknown patchType": (mutator, {**RESIZE, "patchType": "MergePatch"}),
    "a patch from a validator": (validator, RESIZE),
    "patchType from a validator": (validator, {**deny(), "patchType": "JSONPatch"}),
    "a patch that is not base64": (mutator, {**RESIZE, "patch": "[{}]"}),
    "a patch without base64 padding": (mutator, {**RESIZE, "patch": "W10"}),
}
UNREADABLE_PATCHES = {
    "a patch that is not JSON": b"[{",
    "a patch that is not a list": b'{"op": "remove", "path": "/spec"}',
    "a patch that lists a number": b"[1]",
}


def _failed_calls():
    for name, (hook, behaviour) in FAILED_CALLS.items():
        yield Case(f"{name} under Fail", [hook(behaviour)], FAILED)
        yield Case(f"{name} under Ignore", [hook(behaviour, failurePolicy="Ignore")], UNCHANGED)
    for name, text in UNREADABLE_PATCHES.items():
        yield Case(f"{name} under Fail", [mutator(encoded(text))], FAILED)
        ignored = [mutator(encoded(text), failurePolicy="Ignore")]
        yield Case(f"{name} under Ignore", ignored, UNCHANGED, before_1_34=FAILED)


HANG = BEHAVIOURS["/hang"]
DETAILS = {
    "name": "thing",
    "kind": "Widget",
    "causes": [{"reason": "Big", "message": "too big", "field": "spec"}],
}
DOES_NOT_APPLY = patch({"op": "remove", "path": "/spec/missing"})

CASES = [
    *_failed_calls(),
    Case("a timeout under Fail", [validator(HANG, timeoutSeconds=2)], FAILED),
    Case("a timeout under Ignore", [mutator(HANG, timeoutSeconds=2, failurePolicy="Ignore")], UNCHANGED),
    Case(
        "an ignored timeout beside a strict webhook",
        [validator(HANG, timeoutSeconds=2, failurePolicy="Ignore"), validator()],
        Expect(201, "ab"),
    ),
    Case("a denial", [validator(deny("too big"))], Expect(403, "a", {"": None}, says="too big")),
    Case("a denial under Ignore", [validator(deny(), failurePolicy="Ignore")], DENIED),
    Case("a denial from a mutator", [mutator(deny("too big"))], Expect(403, "a", says="too big")),
    Case("a denial with a patch", [mutator({**DOES_NOT_APPLY, **deny()})], DENIED),
    Case("a denial with an unknown patchType", [mutator({**RESIZE, **deny(), "patchType": "Other"})], DENIED),
    Case(
        "a denial with no status",
        [validator({"allowed": False})],
        Expect(400, "a", says="without explanation"),
    ),
    Case("a denial by saying nothing", [validator(lambda call: {})], Expect(400, "a")),
    Case("a denial with code 200", [validator(deny("no", 200))], Expect(400, "a", says="no")),
    Case("a denial with code 503", [validator(deny(code=503), failurePolicy="Ignore")], Expect(503, "a")),
    Case("a denial that claims Success", [validator(deny(status="Success"))], DENIED),
    Case(
        "a denial with only a reason", [validator(deny("", reason="TooBig"))], Expect(403, "a", says="TooBig")
    ),
    Case(
        "a denial with details",
        [validator(deny(code=422, reason="Invalid", details=DETAILS))],
        Expect(422, "a"),
    ),
    Case("a denial in any script", [validator(deny('größe\n"大"'))], Expect(403, "a", says='größe\n"大"')),
    Case("one denial among three", [validator(), validator(deny()), validator()], Expect(403, "abc")),
    Case("two denials", [validator(deny("no")), validator(deny("no"))], Expect(403, "ab", says="no")),
    Case("an allowance with a status", [validator(allow(status={"code": 403}))], UNCHANGED),
    Case("unknown fields", [validator(allow(novelty={"x": 1}))], UNCHANGED),
    Case("null fields", [mutator(allow(status=None, patch=None, patchType=None, warnings=None))], UNCHANGED),
    Case("a field in another case", [validator({"Allowed": True})], Expect(400, "a")),
    Case("the request sent back", [validator(lambda call: Reply(call.review | call.answer(deny())))], DENIED),
    Case("HTTP 201", [validator(over_http(deny(), 201))], DENIED),
    Case(
        "plain text for a content type",
        [validator(over_http(deny(), headers={"Content-Type": "text/plain"}))],
        DENIED,
    ),
    Case("compression on request", [validator(_compressed_if_accepted)], DENIED),
    Case("an empty patch", [mutator(patch())], UNCHANGED),
    Case("an empty patch of an unknown type", [mutator({**patch(), "patchType": "Other"})], UNCHANGED),
    Case("a null patch", [mutator(encoded(b"null"))], UNCHANGED),
    Case(
        "base64 on several lines",
        [mutator({**RESIZE, "patch": "\r\n".join(RESIZE["patch"].partition("I"))})],
        RESIZED,
    ),
    Case("a patch that does not apply", [mutator(DOES_NOT_APPLY)], FAILED),
    Case(
        "a patch that does not apply under Ignore", [mutator(DOES_NOT_APPLY, failurePolicy="Ignore")], FAILED
    ),
    Case(
        "a patch of a DELETE under Ignore",
        [mutator(RESIZE, widgets("DELETE"), failurePolicy="Ignore")],
        Expect(500, "a", {"spec.size": 1}),
        do.delete,
    ),
    Case(
        "an empty patch of a DELETE",
        [mutator(patch(), widgets("DELETE"))],
        Expect(200, "a", {"": None}),
        do.delete,
    ),
    Case("v1beta1 allows", [validator(**V1BETA1)], UNCHANGED),
    Case("v1beta1 denies", [validator(deny(), **V1BETA1)], DENIED),
    Case(
        "v1beta1 patches",
        [mutator(RESIZE, **V1BETA1), mutator(**V1BETA1)],
        Expect(201, "ab", {"spec.size": 9}),
    ),
    Case(
        "v1beta1 after an unknown version",
        [validator(admissionReviewVersions=["v9", "v1beta1", "v1"])],
        UNCHANGED,
    ),
    Case("v1beta1 with no response", [validator(Reply({"kind": "AdmissionReview"}), **V1BETA1)], FAILED),
    Case("v1beta1 with a wrong uid", [validator({**deny(), "uid": "other"}, **V1BETA1)], DENIED),
    Case(
        "v1beta1 with a wrong apiVersion",
        [validator(enveloped(deny(), apiVersion="admission.k8s.io/v1"), **V1BETA1)],
        FAILED,
    ),
    Case("v1beta1 with a wrong kind", [validator(enveloped(deny(), kind="Review"), **V1BETA1)], FAILED),
    Case(
        "v1beta1 with no envelope",
        [validator(enveloped(deny(), apiVersion=None, kind=None), **V1BETA1)],
        DENIED,
    ),
    Case(
        "v1beta1 with a patch and no patchType", [mutator({**RESIZE, "patchType": None}, **V1BETA1)], RESIZED
    ),
    Case(
        "v1beta1 with an unknown patchType", [mutator({**RESIZE, "patchType": "Other"}, **V1BETA1)], RESIZED
    ),
    Case(
        "v1beta1 with patchType and no patch", [mutator(allow(patchType="JSONPatch"), **V1BETA1)], UNCHANGED
    ),
    Case("v1beta1 with a patch from a validator", [validator(RESIZE, **V1BETA1)], UNCHANGED),
    Case(
        "warnings of every webhook",
        [
            mutator(allow(warnings=["one", 'a "größe"'])),
            validator(allow(warnings=["two"])),
            validator(allow(warnings=["one"])),
        ],
        Expect(201, "abc", warnings=("one", 'a "größe"', "two")),
    ),
    Case(
        "warnings with a denial",
        [validator({**deny(), "warnings": ["one"]})],
        Expect(403, "a", warnings=("one",)),
    ),
    Case(
        "warnings that cannot be sent",
        [validator(allow(warnings=["", None, "two\nlines", "fine"]))],
        Expect(201, "a", warnings=("fine",)),
    ),
    Case(
        "warnings with a wrong uid",
        [validator(allow(uid="other", warnings=["one"]), failurePolicy="Ignore")],
        UNCHANGED,
    ),
    *(
        Case(
            f"warnings with {name}",
            [mutator({**response, "warnings": ["one"]}, failurePolicy="Ignore")],
            Expect(status, "a", warnings=("one",)),
        )
        for name, response, status in [
            ("a patch that does not apply", DOES_NOT_APPLY, 500),
            ("an unknown patchType", {**RESIZE, "patchType": "Other"}, 201),
        ]
    ),
    Case(
        "warnings with a patch that does not decode",
        [mutator({**encoded(b"[{"), "warnings": ["one"]})],
        Expect(500, "a", warnings=("one",)),
    ),
    Case(
        "audit annotations",
        [mutator(allow(auditAnnotations={"first": "1"})), validator(allow(auditAnnotations={"second": "2"}))],
        Expect(201, "ab", audited=[("first", "1"), ("second", "2")]),
    ),
    Case(
        "audit annotations with a denial",
        [validator({**deny(), "auditAnnotations": {"why": "size"}})],
        Expect(403, "a", audited=[("why", "size")]),
    ),
    Case(
        "audit annotations with bad keys",
        [validator(allow(auditAnnotations={"a/b": "1", "k" * 64: "2", "a b": "3", "": "4", "k" * 63: "5"}))],
        Expect(201, "a", audited=[("k" * 63, "5")]),
    ),
]
