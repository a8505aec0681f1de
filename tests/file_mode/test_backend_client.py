import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.backend import Reply, allow, deny
from tests.support.certificates import identity
from tests.support.link import Link
from tests.support.manifests import rule, webhook
from tests.support.site import failure_in, review
from tests.support.waiting import eventually

OK = b"HTTP/1.1 200 OK\r\n"


def connections(backend):
    return {call.peer for call in backend.calls}


def test_calls_reuse_one_connection_even_across_a_reload(team):
    team.serve(validating=[webhook("/allow")])
    assert team.validate()["allowed"] and team.validate()["allowed"]
    team.serve(validating=[webhook("/deny")])
    assert failure_in(team.validate(), 403)
    assert (len(team.backend.calls), len(connections(team.backend))) == (3, 1)


def test_a_connection_is_not_lent_to_a_route_that_trusts_another_ca(team):
    wrong_ca = {"caBundle": identity("other").ca_bundle}
    team.apply(
        team.route("trusting", validating=[webhook("/allow")]),
        team.route("wary", wrong_ca, validating=[webhook("/allow", rule("secrets"))]),
    )
    assert team.validate()["allowed"]
    assert "not trusted" in failure_in(team.validate(resource="secrets"))
    assert len(team.backend.calls) == 1


def test_a_connection_ends_with_the_trust_that_opened_it(team):
    team.serve(validating=[webhook("/allow")])
    assert team.validate()["allowed"]
    team.serve(backend={"caBundle": identity("other").ca_bundle}, validating=[webhook("/allow")])
    assert "not trusted" in failure_in(team.validate())


def test_a_service_that_points_at_another_namespaces_backend_is_not_believed(team, neighbour):
    assert failure_in(neighbour.validate(), 403)
    team.backend = neighbour.backend
    team.serve(validating=[webhook("/allow")])
    assert "not trusted" in failure_in(team.validate())
    assert not neighbour.backend.calls_to("/allow")


def test_a_call_that_dies_on_a_reused_connection_is_sent_once_more(team):
    answers = iter([allow(), None, deny()])
    team.backend.behaviours["/flaky"] = lambda call: next(answers)
    team.serve(validating=[webhook("/flaky")])
    assert team.validate()["allowed"]
    assert failure_in(team.validate(), 403)
    assert len(connections(team.backend)) == 2


def test_there_is_one_retry_however_many_connections_are_idle(team):
    together = threading.Barrier(3, timeout=60)
    team.backend.behaviours["/meet"] = lambda call: allow(warnings=[str(together.wait())])
    meeting = [webhook("/meet", name=f"meet-{number}.example.com") for number in range(3)]
    team.serve(validating=meeting, mutating=[webhook("/hang-up")])
    assert team.validate()["allowed"]
    assert "without an answer" in failure_in(team.mutate())
    assert len(team.backend.calls_to("/hang-up")) == 2


def test_one_silent_connection_ends_those_that_were_idle_beside_it(team):
    together = threading.Barrier(3, timeout=60)
    team.backend.behaviours["/meet"] = lambda call: allow(warnings=[str(together.wait())])
    meeting = [webhook("/meet", name=f"meet-{number}.example.com") for number in range(3)]
    with Link([(team.backend.host, team.backend.port)]) as link:
        team.backend.port = link.port
        team.serve(validating=meeting, mutating=[webhook("/allow", timeoutSeconds=3)])
        assert team.validate()["allowed"]
        link.mend(forget=True)
        assert [team.mutate()["allowed"] for _ in range(3)] == [False, True, True]


def test_a_call_that_dies_on_a_new_connection_is_not_retried(team):
    team.serve(validating=[webhook("/hang-up")])
    assert "without an answer" in failure_in(team.validate())
    assert len(team.backend.calls) == 1


def test_a_call_is_not_retried_once_its_answer_has_begun(team):
    team.backend.behaviours["/half"] = lambda call: (each for each in [OK])
    team.serve(validating=[webhook("/allow")], mutating=[webhook("/half")])
    assert team.validate()["allowed"]
    assert "mid-answer" in failure_in(team.mutate())
    assert len(team.backend.calls_to("/half")) == 1


def test_a_restarted_backend_loses_no_call(team):
    team.serve(validating=[webhook("/allow")])
    for _ in range(3):
        assert team.validate()["allowed"]
        team.backend.stop()
        team.backend.start()
    team.backend.stop()
    assert "Connection refused" in failure_in(team.validate())


@pytest.mark.parametrize("greeting", [b"", OK.ljust(60_000)], ids=["closes", "plain HTTP"])
def test_a_backend_without_tls_is_a_failed_call(team, greeting):
    team.backend.stop()
    with socket.create_server(("127.0.0.1", 0)) as plain, ThreadPoolExecutor() as pool:
        plain.settimeout(60)
        team.backend.port = plain.getsockname()[1]
        response = pool.submit(team.serve(validating=[webhook("/allow")]).validate)
        with plain.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(greeting)
        assert "TLS" in failure_in(response.result())


def test_a_call_ends_when_its_caller_leaves(team):
    ended = threading.Event()

    def trickle(call):
        try:
            yield OK + b"\r\n"
            while not call.backend.released.wait(0.05):
                yield b" "
        finally:
            ended.set()

    team.backend.behaviours["/trickle"] = trickle
    team.serve(validating=[webhook("/trickle", timeoutSeconds=30)])
    body = json.dumps(review(team.namespace)).encode()
    with team.site.connect() as connection:
        connection.sendall(
            b"POST /validate HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(body) + body
        )
        eventually(lambda: team.backend.calls)
    assert ended.wait(60)
    assert not team.log("call failed")  # It did not have to time out.


@pytest.fixture(scope="module")
def framed(site):
    """Returns the proxy's response when a backend frames an allowing answer in some way."""
    team = site.team().serve(validating=[webhook("/framed")])

    def ask(frame):
        def behaviour(call):
            yield frame(json.dumps(call.answer(allow())).encode())

        team.backend.behaviours["/framed"] = behaviour
        return team.validate()

    return ask


def sized(body, excess=0):
    return b"Content-Length: %d\r\n\r\n%b" % (len(body) + excess, body)


def chunked(body):
    return b"Transfer-Encoding: chunked\r\n\r\n1\r\n%b\r\n%x\r\n%b\r\n" % (body[:1], len(body) - 1, body[1:])


GOOD_FRAMES = {
    "chunks and a trailer": lambda body: OK + chunked(body) + b"0\r\nA: b\r\n\r\n",
    "HTTP/1.0, ended by closing": lambda body: b"HTTP/1.0 200 OK\r\n\r\n" + body,
    "Connection: close": lambda body: OK + b"Connection: close\r\n" + sized(body),
    "100 Continue first": lambda body: b"HTTP/1.1 100 Continue\r\n\r\n" + OK + sized(body),
    "201 with no reason": lambda body: b"HTTP/1.1 201\r\n" + sized(body),
    "a second answer": lambda body: OK + sized(body) + OK + sized(b"unasked"),
}
BAD_FRAMES = {
    "shorter than its length": lambda body: OK + sized(body, excess=1),
    "no last chunk": lambda body: OK + chunked(body),
    "no HTTP": lambda body: body,
    "an error status": lambda body: b"HTTP/1.1 500 Oops\r\n" + sized(body),
    "an upgrade": lambda body: b"HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n" + body,
    "no content": lambda body: b"HTTP/1.1 204 No Content\r\n\r\n",
}


@pytest.mark.parametrize("name", GOOD_FRAMES)
def test_an_answer_may_be_framed_in_any_valid_way(framed, name):
    assert framed(GOOD_FRAMES[name])["allowed"]


@pytest.mark.parametrize("name", BAD_FRAMES)
def test_a_badly_framed_answer_is_a_failed_call(framed, name):
    assert "failed calling" in failure_in(framed(BAD_FRAMES[name]))


@pytest.mark.parametrize(
    ("status", "location"),
    [
        (307, "/allow"),
        (307, "https://other.example/moved/"),
        (308, "//other.example/moved/"),
        (302, "/moved/"),
    ],
)
def test_a_redirect_to_anywhere_else_is_not_followed(team, status, location):
    team.backend.behaviours["/moved"] = lambda call: Reply(status=status, headers={"Location": location})
    team.serve(validating=[webhook("/moved")])
    assert str(status) in failure_in(team.validate())
    assert len(team.backend.calls) == 1


def test_a_path_is_sent_as_written_and_a_slash_is_followed_once(team):
    for path, other in (("/moved/", "/moved"), ("/moved", "/moved/")):
        team.backend.behaviours[path] = lambda call, to=other: Reply(status=307, headers={"Location": to})
    team.serve(validating=[webhook("/moved/")])
    assert "307" in failure_in(team.validate())
    assert [call.path for call in team.backend.calls] == ["/moved/", "/moved"]


def test_a_retry_waits_as_long_as_it_was_told_to(team):
    times = []

    def busy_once(call):
        times.append(time.monotonic())
        return allow() if times[1:] else Reply(status=503, headers={"Retry-After": "1"})

    team.backend.behaviours["/busy"] = busy_once
    assert team.serve(validating=[webhook("/busy")]).validate()["allowed"]
    assert times[1] - times[0] > 0.99
