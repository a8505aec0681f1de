"""Damaged reviews, answers and patches. The standard library's parser says what each of them holds."""

import base64
import json
import random
from collections import Counter
from unittest.mock import patch as replaced

import pytest

from proxy.backend.pool import Pool
from proxy.model import admission, conversion, wire
from proxy.routing.policy import OptIn, Policy
from tests.support.certificates import identity
from tests.support.dispatch import Dispatch, context
from tests.support.manifests import route, service, webhook
from tests.support.site import review

ROUNDS = 4000
CRD = "orders.shop.example"

OBJECT = {
    "apiVersion": "shop.example/v1",
    "kind": "Order",
    "metadata": {"name": "a", "namespace": "team", "uid": "1", "labels": {"app": "shop"}},
    "items": [1, {"a": None}],
}
REVIEW = review("team", OBJECT, uid="uid", oldObject=OBJECT, subResource="", userInfo={"username": "a"})
PATCH = [
    {"op": "add", "path": "/items/0", "value": {"b": [1.5]}},
    {"op": "copy", "from": "/metadata/labels", "path": "/copy"},
    {"op": "move", "from": "/copy/app", "path": "/items/-"},
    {"op": "test", "path": "/items/1", "value": 1},
    {"op": "replace", "path": "/metadata/labels/app", "value": "shop"},
    {"op": "remove", "path": "/items/2/a"},
]
CONVERSION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "ConversionReview",
    "request": {"uid": "uid", "desiredAPIVersion": "shop.example/v2", "objects": [OBJECT]},
}

VALUES = [
    None,
    True,
    False,
    0,
    -1,
    2**70,
    1.5,
    "",
    "true",
    "é\n",
    "\ud800",
    "/",
    "/metadata",
    "/items/9",
    [],
    {},
]
VALUES += [[None], {"": {}}, "remove", "copy", "move", "test"]
SPLINTERS = [b'"', b"\\", b"{", b"]", b",", b"\x00", b"\xff", b"\xed\xa0\x80", b"1e999", b"NaN", b"9" * 5000]
SPLINTERS += [b"[" * 2000, b"\\u", b"\xef\xbb\xbf", b" "]


def with_a_wrong_value(value, chance):
    if not (value and isinstance(value, dict | list)) or chance.random() < 0.1:
        return chance.choice(VALUES)
    value = value.copy()
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.2:
        del value[key]
    else:
        value[key] = with_a_wrong_value(value[key], chance)
    return value


def damaged(document):
    """The document, each time with a few values or bytes changed."""
    chance = random.Random(1)
    for _ in range(ROUNDS):
        value = document
        for _ in range(chance.choice([0, 1, 1, 2])):
            value = with_a_wrong_value(value, chance)
        data = json.dumps(value).encode()
        if value is document or chance.random() < 0.2:
            start = chance.randrange(len(data))
            end = start + chance.choice([0, 0, 1, 5, len(data)])
            data = data[:start] + chance.choice([b"", *SPLINTERS]) + data[end:]
        yield data


def parsed(data):
    """Like Go, it takes bad UTF-8 inside a string and a number of any length, but not NaN."""
    return json.loads(data.decode(errors="replace"), parse_int=float, parse_constant=pytest.fail)


def answer(asked, **response):
    return {"apiVersion": asked["apiVersion"], "kind": asked["kind"], "response": {"uid": "uid", **response}}


def patching(patch):
    return answer(REVIEW, allowed=True, patchType="JSONPatch", patch=base64.b64encode(patch).decode())


def answering(*bodies):
    """Stands in for the network: every call gets the next of these."""
    remaining = iter(bodies)

    async def post(*_):
        body = next(remaining)
        return body if isinstance(body, bytes) else json.dumps(body).encode()

    return replaced.object(Pool, "post", post)


@pytest.fixture
def dispatch(tmp_path):
    selector = {"objectSelector": {"matchExpressions": [{"key": "skip", "operator": "DoesNotExist"}]}}
    hooks = {
        "validating": [webhook("/validate", **selector)],
        "mutating": [webhook("/first"), webhook("/second", admissionReviewVersions=["v1beta1"], **selector)],
        "conversion": [{"crd": CRD}],
    }
    backend = {"service": {"name": "backend"}, "caBundle": identity("backend").ca_bundle}
    objects = [route("team", "main", backend, **hooks), service("team", port=443, clusterIP="127.0.0.1")]
    return Dispatch(tmp_path, objects, Policy(opt_ins=[OptIn.parse(f"{CRD}=team")]))


async def judged(judge, body):
    """The response, as the API server would read it."""
    received = admission.Review(body)
    verdict = await judge(received, context())
    return parsed(admission.encode_answer(received, verdict.response()))["response"]


async def converted(dispatch, body):
    received = conversion.Review(body)
    response = await dispatch.conversion.convert(received, context())
    return parsed(conversion.encode_answer(received, response))["response"].get("convertedObjects")


def assert_both_happened(outcomes):
    assert min(outcomes[True], outcomes[False]) > ROUNDS / 100, outcomes


@pytest.mark.parametrize("type_", ["validate", "mutate"])
async def test_a_damaged_review_passes_a_denying_backend_only_if_it_asks_for_something_else(dispatch, type_):
    accepted = Counter()
    for body in damaged(REVIEW):
        try:
            with answering(*[answer(REVIEW, allowed=False)] * 2):
                response = await judged(getattr(dispatch, type_), body)
        except wire.MalformedError:
            accepted[False] += 1
            continue
        accepted[True] += 1
        request = parsed(body)["request"]
        assert response["uid"] == request["uid"]
        if response["allowed"]:
            routing = {key: request.get(key) for key in ("namespace", "resource", "subResource")}
            routing["resource"] = {"group": "", **routing["resource"]}
            objects = [request.get(key) or {} for key in ("object", "oldObject")]
            unlabelled = all(each.get("metadata") is None for each in objects)
            asks_the_same = all((value or "") == REVIEW["request"][key] for key, value in routing.items())
            assert unlabelled or not asks_the_same, body
    assert_both_happened(accepted)


async def test_a_damaged_answer_allows_only_if_it_still_says_so(dispatch):
    allowed = Counter()
    status = {"code": 200, "message": "fine", "details": {"causes": [{"field": "a"}]}}
    whole = answer(REVIEW, allowed=True, status=status, warnings=["a"], auditAnnotations={"a": "b"})
    for body in damaged(whole):
        with answering(body):
            response = await judged(dispatch.validate, json.dumps(REVIEW).encode())
        allowed[response["allowed"]] += 1
        if response["allowed"]:
            said = parsed(body)
            assert said["response"]["allowed"] is True
            assert (said["apiVersion"], said["response"]["uid"]) == (REVIEW["apiVersion"], "uid")
        else:
            assert response["status"]["code"] >= 400
    assert_both_happened(allowed)


async def test_a_damaged_patch_is_refused_or_passed_on_as_it_was(dispatch):
    allowed, last = Counter(), {"response": {"allowed": True}}
    for patch in damaged(PATCH):
        with answering(patching(patch), last):
            response = await judged(dispatch.mutate, json.dumps(REVIEW).encode())
        allowed[response["allowed"]] += 1
        if response["allowed"]:
            assert parsed(base64.b64decode(response.get("patch", "W10="))) == (parsed(patch) or [])
            assert all(each["op"] in {known["op"] for known in PATCH} for each in parsed(patch) or [])
        else:
            assert "patch" not in response
    assert_both_happened(allowed)


async def test_a_damaged_mutating_answer_yields_json_or_nothing(dispatch):
    allowed, last = Counter(), {"response": {"allowed": True}}
    for body in damaged(patching(json.dumps(PATCH).encode())):
        with answering(body, last):
            response = await judged(dispatch.mutate, json.dumps(REVIEW).encode())
        allowed[response["allowed"]] += 1
        if response["allowed"]:
            assert parsed(body)["response"]["allowed"] is True
            assert isinstance(parsed(base64.b64decode(response.get("patch", "W10="))), list)
    assert allowed[True] and allowed[False]


async def test_a_damaged_conversion_never_changes_what_an_object_is(dispatch):
    passed, wanted = Counter(), OBJECT | {"apiVersion": "shop.example/v2"}
    whole = answer(CONVERSION, result={"status": "Success"}, convertedObjects=[wanted])
    for body in damaged(whole):
        with answering(body):
            objects = await converted(dispatch, json.dumps(CONVERSION).encode())
        passed[objects is not None] += 1
        if objects is not None:
            [obj] = objects
            assert (obj["apiVersion"], obj["kind"]) == ("shop.example/v2", "Order")
            assert obj["metadata"].items() >= {"name": "a", "namespace": "team", "uid": "1"}.items()
    assert_both_happened(passed)


async def test_a_damaged_conversion_review_is_refused_or_answered_in_full(dispatch):
    accepted, wanted = Counter(), OBJECT | {"apiVersion": "shop.example/v2"}
    for body in damaged(CONVERSION):
        try:
            with answering(answer(CONVERSION, result={"status": "Success"}, convertedObjects=[wanted])):
                objects = await converted(dispatch, body)
        except wire.MalformedError:
            accepted[False] += 1
            continue
        accepted[True] += 1
        assert objects is None or len(objects) == len(parsed(body)["request"]["objects"])
    assert_both_happened(accepted)
