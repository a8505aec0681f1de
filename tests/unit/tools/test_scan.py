"""`scan` against what a real cluster will not do on demand: throttle, go away, or run an older proxy."""

import base64
import json
from itertools import pairwise

import pytest
from multidict import CIMultiDict

from proxy.model import findings
from proxy.tools.scan import command
from proxy.tools.scan.report import redact
from tests.support import commands, manifests
from tests.support.clock import on_fake_clock
from tests.support.memory_cluster import Answer, Link, MemoryCluster, refusal

DENIAL = findings.Finding("route", "owner.example.com", "validating", "denied", "no")


def reported(*found, status=200, reviews=("validating /v1",), of=1, **headers):
    """The answer to a dry run of which one review reached the proxy."""
    warnings = findings.encode(found, reviews, of)
    fields = CIMultiDict(("Warning", f"299 - {json.dumps(each)}") for each in warnings)
    fields.update({name.replace("_", "-"): value for name, value in headers.items()})
    return Answer({}, status, fields)


def unreported(_):
    return Answer({}, headers=CIMultiDict(Warning='299 - "other"'))


class Cluster(MemoryCluster):
    """One Ready route on the update of ConfigMaps. `on_dry_run` and `on_list` may give the Answer.

    `fields` are those of its webhook.
    """

    def __init__(self, objects, on_dry_run=lambda request: None, on_list=lambda request: None, **fields):
        super().__init__()
        self.served["webhookproxy.dev"] = {"v1alpha1": ["webhookroutes"]}
        self._on_dry_run, self._on_list, self.intercept = on_dry_run, on_list, self._intercept
        hook = manifests.webhook("/owner", manifests.rule(operations="UPDATE"), **fields)
        backend = {"service": {"name": "backend"}, "caBundle": "text"}
        self._route = manifests.route("a", "route", backend, validating=[hook])
        self._route["metadata"]["uid"] = "constant"
        self.set_ready("True")
        for number in range(objects):
            self.put("configmaps", manifests.config_map(f"map-{number}"), "a")

    def set_ready(self, status):
        conditions = [{"type": "Ready", "status": status, "observedGeneration": 1}]
        self.put("webhookroutes", self._route | {"status": {"conditions": conditions}})

    async def _intercept(self, request):
        if request.resource == "selfsubjectaccessreviews":
            return Answer({"status": {"allowed": True}}, headers=CIMultiDict(Warning=""))
        if request.method == "PUT":
            return self._on_dry_run(request) or reported()
        return self._on_list(request) if request.resource == "configmaps" else None

    def dry_runs(self):
        return [each for each in self.requests if each.method == "PUT"]

    async def scan(self, qps=100):
        return await command.scan_with(Link(self).api, command.Options(None, None, ["a"], [], qps))


def reasons(report):
    return {each["reason"] for each in report.as_json()["notChecked"]}


@on_fake_clock
async def test_requests_keep_to_the_rate_and_none_is_a_real_write():
    cluster = Cluster(30)
    assert (await cluster.scan(qps=4)).summary()["passed"] == 30
    assert min(b.at - a.at for a, b in pairwise(cluster.dry_runs())) == pytest.approx(0.25)
    assert {each.query.get("dryRun") for each in cluster.requests if each.method != "GET"} == {"All"}


@on_fake_clock
async def test_a_429_pauses_the_whole_scan_and_loses_nothing():
    answers = [refusal(429, Retry_After="7")]
    cluster = Cluster(20, lambda request: answers.pop() if answers else None)
    report = await cluster.scan()
    first, second, *_ = cluster.dry_runs()
    assert second.at - first.at >= 7
    assert (report.exit_status(), report.summary()["passed"]) == (0, 20)


@on_fake_clock
async def test_an_object_that_is_always_throttled_is_not_checked():
    report = await Cluster(1, lambda request: refusal(429, Retry_After="1")).scan()
    assert (report.exit_status(), reasons(report)) == (3, {"Refused"})


@on_fake_clock
async def test_a_denial_with_the_code_429_is_a_finding_at_once():
    cluster = Cluster(1, lambda request: reported(DENIAL, status=429, Retry_After="1"))
    assert ((await cluster.scan()).exit_status(), len(cluster.dry_runs())) == (1, 1)


@on_fake_clock
async def test_a_list_that_expires_is_begun_again_and_no_object_is_replayed_twice():
    answers = [refusal(410)]
    cluster = Cluster(600, on_list=lambda request: request.query["continue"] and answers and answers.pop())
    report = await cluster.scan()
    assert (report.exit_status(), len(cluster.dry_runs()), answers) == (0, 600, [])


@on_fake_clock
async def test_a_list_that_fails_halfway_makes_the_scan_incomplete():
    report = await Cluster(600, on_list=lambda request: request.query["continue"] and refusal(500)).scan()
    assert (report.exit_status(), reasons(report), report.summary()["passed"]) == (3, {"ListFailed"}, 500)


@pytest.mark.parametrize(("group", "status"), [("*", 3), ("", 0)])
@on_fake_clock
async def test_an_aggregated_api_that_is_down_is_listed_if_a_rule_covers_it(monkeypatch, group, status):
    cluster = Cluster(1, rules=[manifests.rule(operations="UPDATE") | {"apiGroups": [group]}])
    down = {"metadata": {"name": "down.example.com"}, "versions": [{"version": "v1", "freshness": "Stale"}]}
    served = cluster._discovery
    monkeypatch.setattr(cluster, "_discovery", lambda core: {"items": [*served(core)["items"], down]})
    report = await cluster.scan()
    assert (report.exit_status(), report.summary()["passed"]) == (status, 1)


@on_fake_clock
async def test_a_scan_that_loses_the_api_server_stops_and_keeps_what_it_found():
    def answer(request):
        if request.body["metadata"]["name"] != "map-0":
            raise ConnectionResetError
        return reported(DENIAL, status=403)

    cluster = Cluster(100, answer)
    report = await cluster.scan()
    assert (report.exit_status(), reasons(report), report.summary()["passed"]) == (1, {"Stopped"}, 0)
    assert len(cluster.dry_runs()) < 100


@pytest.mark.parametrize(
    "answer",
    [
        unreported,
        lambda _: reported(reviews=["mutating /v1"], of=2),
        lambda _: reported(reviews=[], of=0),
        lambda _: reported(*(DENIAL._replace(route=f"other-{number}") for number in range(200))),
    ],
    ids=["no proxy", "half a report", "an excluded resource", "too many findings"],
)
@on_fake_clock
async def test_a_dry_run_that_succeeds_without_a_whole_report_is_not_a_pass(answer):
    report = await Cluster(12, answer).scan()
    assert (report.exit_status(), reasons(report), report.summary()["passed"]) == (3, {"NotReported"}, 0)
    shared, _ = report.lines()
    assert " and 7 more (UPDATE): " in shared


@on_fake_clock
async def test_an_object_that_no_webhook_selects_passes_though_the_proxy_never_hears_of_it():
    cluster = Cluster(2, unreported, objectSelector={"matchLabels": {"watched": "yes"}})
    cluster.put("configmaps", manifests.config_map("selected", {"watched": "yes"}), "a")
    report = await cluster.scan()
    assert [each["name"] for each in report.as_json()["notChecked"]] == ["selected"]
    assert report.summary()["passed"] == 2


@on_fake_clock
async def test_a_webhook_needs_only_the_report_of_its_own_review():
    """The API server need not send the mutating one, if no mutator selects the object."""
    report = await Cluster(1, lambda _: reported(of=2)).scan()
    assert (report.exit_status(), report.summary()["passed"]) == (0, 1)


@on_fake_clock
async def test_a_route_that_stops_being_ready_makes_the_scan_incomplete():
    cluster = Cluster(1, lambda _: cluster.set_ready("False"))
    report = await cluster.scan()
    assert (report.exit_status(), reasons(report)) == (3, {"RouteChanged"})


@on_fake_clock
async def test_an_object_that_nests_too_deeply_is_not_checked_and_costs_no_other():
    cluster = Cluster(1)
    cluster.put("configmaps", manifests.config_map("deep", data=json.loads("[" * 700 + "]" * 700)), "a")
    report = await cluster.scan()
    assert (reasons(report), report.summary()["passed"]) == ({"TooDeep"}, 1)


def test_a_crash_does_not_look_like_a_denial(monkeypatch):
    monkeypatch.setattr(command, "scan", lambda options: 1 / 0)
    result = commands.run("scan")
    assert (result.status, "ZeroDivisionError" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("value", "message", "shown"),
    [
        ("correct-horse\n", "correct-horse is weak", "[redacted] is weak"),
        ("correct-horse", "got Y29ycmVjdC1ob3JzZQ==.", "got [redacted]."),
        ("user=me\npassword=hunter2", "bad line: password=hunter2", "bad line:[redacted]"),
        ("a-long-token-value", "starts with a-long-tok...", "starts with [redacted]..."),
        ("pin", "'pin' is too short; see the pinned note", "'[redacted]' is too short; see the pinned note"),
        ("", "the value is empty", "the value is empty"),
    ],
)
def test_a_secrets_value_is_taken_out_of_a_message(value, message, shown):
    assert redact(message, {"key": base64.b64encode(value.encode()).decode()}) == shown
