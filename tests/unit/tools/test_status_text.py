"""The text of `status` stays short, whatever a tenant stores."""

from datetime import UTC, datetime, timedelta

from proxy.tools.status import text
from proxy.tools.status.report import Decision, Route, Rule, StatusReport, Webhook

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def route(name, groups=("",), resources=("pods",)):
    rules = [Rule(("CREATE",), groups, ("v1",), resources)]
    return Route(
        "team", name, "", "", [Webhook("validating", "w", "Fail", "Deny", rules, "", [])], [], [], []
    )


def test_one_routes_long_name_and_many_resources_do_not_widen_anothers_row():
    many = tuple(f"n{n}" for n in range(256))
    *_, alone = text.lines(StatusReport(NOW, None, routes=[route("neat")]))
    *_, large, beside = text.lines(
        StatusReport(NOW, None, routes=[route("x" * 253, many, many), route("neat")])
    )
    assert beside == alone
    assert large.endswith("n0.n0, n1.n0, n2.n0, n3.n0 and more")


def test_a_problem_of_many_routes_is_told_once():
    report = StatusReport(NOW, None, routes=[])
    for n in range(100):
        report.add("warning", ("WebhookRoute", "team", f"r{n}"), "Pending", "wait")
    assert list(text.lines(report))[:4] == [
        "Problems",
        "  warning: WebhookRoute team/r0, team/r1, team/r2 and 97 more: Pending",
        "    wait",
        "",
    ]


def test_only_the_latest_decisions_are_shown():
    decisions = [Decision("r", "Denied", 1, NOW - timedelta(minutes=n), "m") for n in range(25)]
    lines = [line.split() for line in text.lines(StatusReport(NOW, "team", routes=[], decisions=decisions))]
    assert [" ".join(line[:2]) for line in lines[-21:-18]] == ["just now", "60s ago", "2m ago"]
    assert " ".join(lines[-1]) == "and 5 more, in -o json"
