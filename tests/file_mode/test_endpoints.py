import json
import socket
import ssl
from contextlib import suppress

import pytest

from proxy.model.wire import MAX_DEPTH
from proxy.server.intake import MAX_BODY_BYTES
from tests.support.backend import Reply, allow
from tests.support.manifests import config_map, webhook
from tests.support.site import failure_in, patch_in, review
from tests.support.waiting import eventually

ENDPOINTS = ["/validate", "/mutate", "/convert", "/guard"]
VERSIONS = ["v1", "v1beta1"]
TRACEPARENT = f"00-{'a' * 32}-{'b' * 16}-01"


def head(length, *headers):
    lines = ["POST /validate HTTP/1.1", "Host: proxy", f"Content-Length: {length}", *headers, "", ""]
    return "\r\n".join(lines).encode()


def changed(**request):
    body = review("team-a")
    body["request"] = {key: value for key, value in (body["request"] | request).items() if value is not None}
    return body


def test_the_health_port_answers(site):
    assert [site.proxy.health.get(path).status for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    assert site.proxy.health.post("/validate", review("team-a")).status == 404


def test_an_unknown_path_or_method_is_refused(site):
    assert site.client.post("/", review("team-a")).status == 404
    assert site.client.get("/metrics").status == 404
    assert [site.client.get(path).status for path in ENDPOINTS] == [405] * 4


@pytest.mark.parametrize("path", ["/validate", "/mutate"])
def test_a_namespace_with_no_route_is_allowed(site, neighbour, path):
    body = review("elsewhere")
    assert site.ask(path, body) == {"uid": body["request"]["uid"], "allowed": True}
    assert not neighbour.backend.calls


def test_the_guard_admits_nothing_without_a_cluster(site):
    assert "--routes" in failure_in(site.ask("/guard", review("team-a")))


@pytest.mark.parametrize("path", ENDPOINTS)
@pytest.mark.parametrize("body", [b"", b"not JSON", b"null", b"[]", b"{}", b"\xff\xfe{\x00}\x00"])
def test_a_body_that_is_not_a_review_gets_400(site, path, body):
    answer = site.client.post(path, body)
    assert answer.status == 400
    assert answer.text.startswith("the body is not a")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (review("team-a", version="v2"), "apiVersion"),
        (review("team-a") | {"kind": "ConversionReview"}, "kind"),
        (review("team-a") | {"request": None}, "request"),
        (changed(uid=None), "uid"),
        (changed(uid=""), "uid"),
        (changed(resource=None), "resource"),
        (changed(operation="PATCH"), "operation"),
        (changed(namespace=7), "namespace"),
        (changed(subResource="s" * 254), "subResource"),
        (review("team-a", resource="r" * 254), "resource.resource"),
        (json.dumps(review("team-a")).encode()[:-9], "truncated"),
        (json.dumps(review("team-a")).encode() * 2, "trailing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_400_names_the_cause(site, body, cause):
    answer = site.client.post("/validate", body)
    assert answer.status == 400
    assert cause in answer.text


def test_nesting_is_refused_only_past_what_the_api_server_can_send(team):
    def nested(depth):
        body = json.dumps(review(team.namespace, {"deep": "HERE"})).encode()
        return body.replace(b'"HERE"', b"[" * (depth - 3) + b"]" * (depth - 3))

    team.serve(validating=[webhook("/error")])
    assert "HTTP status 500" in failure_in(team.site.ask("/validate", nested(MAX_DEPTH)))
    assert team.backend.calls[0].body.count(b"[") == MAX_DEPTH - 3
    answer = team.site.client.post("/validate", nested(1_000_000))
    assert (answer.status, f"deeper than {MAX_DEPTH}" in answer.text) == (400, True)


def test_the_largest_body_is_served_and_one_byte_more_is_denied_even_under_ignore(team):
    team.serve(validating=[webhook("/deny", failurePolicy="Ignore")])
    body = json.dumps(review(team.namespace)).encode().ljust(MAX_BODY_BYTES)
    assert failure_in(team.site.ask("/validate", body), 403)
    assert str(MAX_BODY_BYTES) in failure_in(team.site.ask("/validate", body + b" "), 413)
    assert [len(call.body) for call in team.backend.calls] == [MAX_BODY_BYTES]


def test_a_body_over_the_limit_passes_where_no_enforced_webhook_matches(team):
    team.serve(validating=[webhook("/deny", enforcement="Warn")])
    body = json.dumps(review(team.namespace)).encode().ljust(MAX_BODY_BYTES + 1)
    warned, unmatched = (team.site.ask(path, body) for path in ("/validate", "/mutate"))
    assert warned["allowed"] and unmatched["allowed"]
    assert str(MAX_BODY_BYTES) in warned["warnings"][0]


def test_a_body_over_the_limit_is_denied_by_its_uid_alone_and_without_one_gets_413(site):
    request = {"uid": "the-uid", "name": "n" * MAX_BODY_BYTES} | changed(uid=None)["request"]
    response = site.ask("/validate", review("team-a") | {"request": request})
    assert failure_in(response, 413) and response["uid"] == "the-uid"
    assert site.client.post("/validate", b" " * (MAX_BODY_BYTES + 1)).status == 413


def test_an_announced_excess_is_refused_before_it_is_sent(site):
    with site.connect() as connection:
        connection.sendall(head(2**40))
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_chunked_body_is_read_and_has_the_same_limit(site, team):
    def answer_to(body):
        with site.connect() as connection:
            connection.sendall(
                b"POST /validate HTTP/1.1\r\nHost: proxy\r\nTransfer-Encoding: chunked\r\n\r\n"
            )
            connection.sendall(b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body))
            return json.loads(connection.recv(4096).partition(b"\r\n\r\n")[2])["response"]

    body = json.dumps(review(team.serve(validating=[webhook("/allow")]).namespace)).encode()
    assert answer_to(body)["allowed"] and answer_to(body.ljust(1_000_000))["allowed"]
    assert failure_in(answer_to(body.ljust(MAX_BODY_BYTES + 1)), 413)


def test_a_caller_that_expects_100_continue_gets_it(site):
    body = json.dumps(review("elsewhere")).encode()
    with site.connect() as connection:
        connection.sendall(head(len(body), "Expect: 100-continue"))
        assert connection.recv(4096).startswith(b"HTTP/1.1 100")
        connection.sendall(body)
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize(
    "request_",
    [
        b"POST /validate hunter2\r\n\r\n",
        b"POST /validate HTTP/1.1\r\nHost: proxy\r\nhunter2\r\n\r\n",
        b"POST /validate HTTP/1.1\r\nHost: proxy\r\nTransfer-Encoding: chunked\r\n\r\nhunter2\r\n\r\n",
    ],
    ids=["request line", "header", "chunk"],
)
def test_broken_http_is_one_log_line_without_its_bytes(site, request_):
    before = len(site.proxy.logs("request refused"))
    with site.connect() as connection:
        connection.sendall(request_)
        assert b" 400 " in connection.recv(4096)
    eventually(lambda: len(site.proxy.logs("request refused")) > before)
    assert "hunter2" not in site.proxy.output
    site.proxy.assert_no_traceback()


def test_callers_that_fail_the_handshake_or_leave_early_cause_no_traceback(site):
    address = ("127.0.0.1", site.proxy.port)
    socket.create_connection(address).close()
    with socket.create_connection(address, 60) as plain, suppress(ConnectionError):
        plain.sendall(head(700_000) + b"hunter2" * 100_000)
        assert b"HTTP" not in plain.recv(4096)
    with socket.create_connection(address, 60) as plain, pytest.raises(ssl.SSLCertVerificationError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(plain, server_hostname="127.0.0.1")
    with site.connect() as connection:
        connection.sendall(head(100) + b"hunter2")

    assert site.proxy.client().post("/validate", review("elsewhere")).status == 200
    assert "hunter2" not in site.proxy.output
    site.proxy.assert_no_traceback()


@pytest.mark.parametrize("backend_version", VERSIONS)
def test_each_side_speaks_its_own_review_version(team, backend_version):
    versions = {"admissionReviewVersions": ["v9", backend_version, "v1"]}
    team.serve(validating=[webhook("/deny", **versions)], mutating=[webhook("/label", **versions)])
    for version in VERSIONS:
        body = review(team.namespace, version=version)
        denied, patched = (team.site.client.post(path, body).ok() for path in ("/validate", "/mutate"))
        for answer in (denied, patched):
            assert (answer["apiVersion"], answer["kind"]) == (body["apiVersion"], "AdmissionReview")
            assert answer["response"]["uid"] == body["request"]["uid"]
        assert "denied by the backend" in failure_in(denied["response"], 403)
        assert patch_in(patched["response"])[0]["value"] == {"mutated": "true"}
    assert [call.review["apiVersion"] for call in team.backend.calls] == [
        f"admission.k8s.io/{backend_version}"
    ] * 4


def test_an_unchanged_review_is_forwarded_byte_for_byte(team):
    team.serve(validating=[webhook("/allow")])
    body = json.dumps(review(team.namespace, novel={"é": 1}) | {"novel": []}, indent=3).encode()
    team.site.ask("/validate", body)
    assert team.backend.calls[0].body == body


def test_unknown_fields_and_exact_numbers_survive_a_patch_and_a_change_of_version(team):
    team.serve(mutating=[webhook("/label"), webhook("/allow", admissionReviewVersions=["v1beta1"])])
    numbers = b"[18446744073709551617,0.10000000000000000001,1e400,1.0]"
    sent = review(team.namespace, config_map(novel="NUMBERS"), novel={"a": None}) | {"novel": [1]}
    team.site.ask("/mutate", json.dumps(sent).encode().replace(b'"NUMBERS"', numbers))
    [last] = team.backend.calls_to("/allow")
    assert (last.review["novel"], last.request["novel"]) == ([1], {"a": None})
    assert last.object["metadata"]["labels"] == {"mutated": "true"}
    assert numbers in last.body


def test_the_answer_comes_before_the_callers_timeout(team):
    team.serve(validating=[webhook("/hang", failurePolicy="Ignore", timeoutSeconds=30)])
    assert "time ran out" in failure_in(team.site.ask("/validate?timeout=2s", review(team.namespace)), 429)
    assert [entry["outcome"] for entry in team.log("call failed")] == ["throttled"]
    assert team.backend.calls[0].query == "timeout=2s"


def test_a_mutator_for_which_the_callers_timeout_leaves_no_time_is_not_skipped(team):
    team.serve(mutating=[webhook(path, failurePolicy="Ignore") for path in ("/hang", "/deny")])
    assert "time ran out" in failure_in(team.site.ask("/mutate?timeout=2s", review(team.namespace)), 429)


def test_no_header_but_traceparent_reaches_a_backend(team):
    team.serve(validating=[webhook("/allow")])
    team.backend.behaviours["/allow"] = lambda call: Reply(
        call.answer(allow()), headers={"Set-Cookie": "a=b"}
    )
    private = dict.fromkeys(
        ["Authorization", "Cookie", "X-Remote-User", "tracestate", "User-Agent"], "hunter2"
    )
    for traceparent in (TRACEPARENT, "hunter2"):
        team.site.ask("/validate", review(team.namespace), private | {"traceparent": traceparent})
    first, second = (call.headers for call in team.backend.calls)
    assert (first["traceparent"], second["traceparent"], second["Cookie"]) == (TRACEPARENT, None, None)
    assert first["Host"] == f"backend.{team.namespace}.svc:{team.backend.port}"
    assert "hunter2" not in f"{first}{second}"
