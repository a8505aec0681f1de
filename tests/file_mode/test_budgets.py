"""Each test misbehaves in one namespace, and checks that another is served meanwhile."""

import gzip
import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.backend import Reply, allow, patch
from tests.support.manifests import config_map, rule, webhook
from tests.support.site import failure_in, review
from tests.support.waiting import eventually

MIB = 1024 * 1024
CALLS = 8
FLAGS = [
    *(f"--max-calls={CALLS}", f"--max-buffered-bytes={12 * MIB}"),
    *("--max-patch-share=0.01", "--max-condition-share=0.01", "--condition-timeout=0.3"),
]

# CEL's own budget counts 8,100 iterations here, and none of the splitting.
SLOW = "object.items.all(a, object.items.all(b, object.text.split(' ').size() > 0))"
SLOW_OBJECT = config_map(items=list(range(90)), text="a " * 50_000)


def assert_served(neighbour):
    assert "denied by the backend" in failure_in(neighbour.validate(), 403)


def conditional(path, expression, **fields):
    return webhook(path, matchConditions=[{"name": "only-if", "expression": expression}], **fields)


@pytest.mark.parametrize(
    ("size", "held", "flag"), [(0, CALLS, "--max-calls"), (5 * MIB, 2, "--max-buffered-bytes")]
)
def test_hung_calls_use_up_only_their_own_namespace(team, neighbour, size, held, flag):
    team.serve(validating=[webhook("/hang", timeoutSeconds=30)])
    obj = config_map(data={"text": "x" * size})
    with ThreadPoolExecutor(held) as pool:
        hung = [pool.submit(team.validate, obj) for _ in range(held)]
        eventually(lambda: len(team.backend.calls) == held)
        team.apply().serve(validating=[webhook("/hang", timeoutSeconds=30)])  # A new route, the same budget.
        assert flag in failure_in(team.site.ask("/validate?timeout=2s", review(team.namespace, obj)), 429)
        assert failure_in(neighbour.validate(obj), 403)
        team.backend.released.set()
        assert all(each.result()["allowed"] for each in hung)
    assert team.validate(obj)["allowed"]


def test_reading_deep_json_uses_up_only_its_own_namespace_which_is_then_not_read(team, neighbour):
    team.serve(validating=[webhook("/error", failurePolicy="Ignore")])
    # Python 3.14 parses this depth at once. Half a surrogate pair makes every version read the slow way.
    body = json.dumps(review(team.namespace, {"deep": "HERE", "text": "\ud800" + "x" * 3 * MIB})).encode()
    body = body.replace(b'"HERE"', b"[" * 10_000 + b"]" * 10_000)
    codes = set()

    def is_in_debt():
        """On a busy machine, a write's time can also run out as it is read."""
        if refusal := team.site.ask("/validate?timeout=2s", body).get("status"):
            codes.add(refusal["code"])
        return refusal and "--max-patch-share" in refusal["message"]

    eventually(is_in_debt)
    assert codes == {429}

    def unread():
        """Read, it would be a 400. The write above may have waited most of the debt off, so add to it."""
        team.site.ask("/validate?timeout=2s", body)
        return failure_in(team.site.ask("/validate?timeout=100ms", body[:-1]), 429)

    assert "--max-patch-share" in eventually(unread)
    assert_served(neighbour)


def test_a_body_is_counted_before_it_has_arrived(site, team):
    team.serve(validating=[webhook("/allow", failurePolicy="Ignore")])
    obj = config_map(data={"text": "x" * 7 * MIB})
    body = json.dumps(review(team.namespace, obj)).encode()
    with site.connect() as connection:
        head = b"POST /validate HTTP/1.1\r\nHost: proxy\r\nContent-Length: %d\r\n\r\n" % len(body)
        connection.sendall(head + body[:MIB])
        assert "--max-buffered-bytes" in eventually(lambda: team.validate(obj).get("status"))["message"]
    eventually(lambda: team.validate(obj)["allowed"])


def test_failed_calls_give_their_budget_back(team):
    team.serve(validating=[webhook("/error")])
    for _ in range(2 * CALLS):
        assert "status 500" in failure_in(team.validate(config_map(data={"text": "x" * MIB})))


def test_a_backend_that_drips_meets_its_timeout(team, neighbour):
    def drip(call):
        yield b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n"
        while not call.backend.released.wait(0.05):
            yield b" "

    team.backend.behaviours["/drip"] = drip
    team.serve(validating=[webhook("/drip", timeoutSeconds=1)])
    assert "no answer within 1 s" in failure_in(team.validate())
    assert_served(neighbour)


@pytest.mark.parametrize(
    "start",
    [b"Content-Length: 1073741824\r\n\r\n", b"\r\n", b"X-Header: "],
    ids=["sized", "unsized", "header"],
)
def test_a_gigabyte_answer_is_cut_off(team, neighbour, start):
    megabytes = itertools.count()

    def flood(call):
        yield b"HTTP/1.1 200 OK\r\n" + start
        while next(megabytes) < 1024:
            yield b"x" * MIB

    team.backend.behaviours["/flood"] = flood
    team.serve(validating=[webhook("/flood")])
    assert "--max-answer-bytes" in failure_in(team.validate())
    assert next(megabytes) < 64  # What the sockets' buffers took.
    assert_served(neighbour)


def test_a_compressed_answer_is_never_inflated(team, neighbour):
    def bomb(call):
        answer = gzip.compress(json.dumps(call.answer(allow())).encode())
        return Reply(answer + gzip.compress(b" " * MIB) * 1024, headers={"Content-Encoding": "gzip"})

    team.backend.behaviours["/bomb"] = bomb
    team.serve(validating=[webhook("/bomb")])
    assert "compressed" in failure_in(team.validate())
    assert_served(neighbour)


@pytest.mark.parametrize(
    ("operations", "cause"),
    [
        (
            [{"op": "copy", "from": "/metadata", "path": f"/metadata/{n}"} for n in range(100)],
            "copies more than",
        ),
        ([{"op": "add", "path": "/a" * n, "value": {}} for n in range(1, 800)], "deeper than 750"),
        ([{"op": "add", "path": "/a", "value": 1}] * 10_001, "10000 operations"),
    ],
    ids=["copies itself", "digs", "goes on"],
)
def test_a_runaway_patch_fails_its_own_write_alone(team, neighbour, operations, cause):
    team.backend.behaviours["/runaway"] = lambda call: patch(*operations)
    team.serve(mutating=[webhook("/runaway")])
    assert cause in failure_in(team.mutate())
    assert_served(neighbour)


def test_steadily_costly_patches_use_up_only_their_own_namespace(team, neighbour):
    costly = patch({"op": "add", "path": "/list", "value": [[{}]] * 300_000})
    team.backend.behaviours["/costly"] = lambda call: costly
    team.serve(mutating=[webhook("/costly", timeoutSeconds=30)])
    assert team.mutate()["allowed"]
    refusal = eventually(
        lambda: team.site.ask("/mutate?timeout=5s", review(team.namespace)).get("status"), timeout=200
    )
    assert (refusal["code"], "--max-patch-share" in refusal["message"]) == (429, True)
    assert_served(neighbour)


def test_a_slow_condition_is_killed_and_then_refused_in_its_own_namespace_alone(site, team):
    other = site.team().serve(validating=[conditional("/deny", "object.kind.find('Map') != ''")])
    team.serve(validating=[conditional("/allow", SLOW)])
    assert "--condition-timeout" in failure_in(team.validate(SLOW_OBJECT), 403)
    with ThreadPoolExecutor(6) as pool:
        slow = [
            pool.submit(site.ask, "/validate?timeout=5s", review(team.namespace, SLOW_OBJECT))
            for _ in range(6)
        ]
        for _ in range(6):
            assert_served(other)
        refusals = [each.result()["status"] for each in slow]
    assert {(each["code"], "--max-condition-share" in each["message"]) for each in refusals} == {
        (403, False),
        (429, True),
    }
    assert not team.backend.calls
    assert_served(other)


def test_the_largest_objects_fit_a_workers_memory(new_site):
    team = (
        new_site("--condition-timeout=30")
        .team()
        .serve(validating=[conditional("/deny", "object.items.size() == oldObject.items.size()")])
    )
    obj = config_map(items=[{"name": f"item-{number}", "fields": {".": {}}} for number in range(65_000)])
    assert len(json.dumps(obj)) > 2_900_000
    assert "denied by the backend" in failure_in(team.validate(obj, oldObject=obj), 403)


def test_an_object_that_makes_a_condition_slow_does_not_skip_an_ignore_webhook(team):
    team.serve(validating=[conditional("/deny", SLOW, failurePolicy="Ignore")])
    assert "whatever the failurePolicy" in failure_in(team.validate(SLOW_OBJECT), 403)
    assert "denied by the backend" in failure_in(team.validate(config_map(items=[])), 403)
    assert team.validate(config_map())["allowed"]  # The expression's own error is ignored, as it is natively.


def test_a_condition_that_eats_memory_fails_alone(team, neighbour):
    doubling = "object.text" + ".replace('a', 'aaaaaaaaaaaaaaaa')" * 5
    team.serve(validating=[conditional("/allow", f"{doubling}.size() > 0")])
    assert "only-if" in (cause := failure_in(team.validate(SLOW_OBJECT), 403)) or "memory" in cause
    assert team.validate(config_map(text="b"))["allowed"]
    assert_served(neighbour)


def test_the_costliest_validation_on_the_largest_object_is_never_skipped_and_delays_no_other_namespace(
    site, team
):
    def judging(expression):
        return [
            {
                "name": "a",
                "rules": [rule()],
                "failurePolicy": "Ignore",
                "validations": [{"expression": expression}],
            }
        ]

    other = site.team().serve(validating=judging("object.kind.find('Pod') != ''"))
    team.serve(validating=judging(SLOW))
    body = review(team.namespace, config_map(items=list(range(900)), text="a " * 700_000))
    with ThreadPoolExecutor(6) as pool:
        slow = [pool.submit(site.ask, "/validate?timeout=5s", body) for _ in range(6)]
        while not all(each.done() for each in slow):
            assert "failed expression" in failure_in(
                site.ask("/validate?timeout=2s", review(other.namespace)), 422
            )
    assert {each.result()["status"]["code"] for each in slow} == {403, 429}
