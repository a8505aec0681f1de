import json

from tests.support.backend import Reply, allow, deny, patch
from tests.support.manifests import config_map, rule, webhook
from tests.support.site import review

FLAGS = ["--log-level=debug"]


def series_of(team):
    samples = team.site.proxy.samples()
    return [sample.labels for sample in samples if sample.labels.get("namespace") == team.namespace]


def test_every_outcome_is_counted(new_site):
    site = new_site()
    outcomes = {
        "allowed": webhook("/allow", rule("allowed")),
        "denied": webhook("/deny", rule("denied")),
        "error": webhook("/error", rule("error")),
        "failed_open": webhook("/garbage", rule("failed-open"), failurePolicy="Ignore"),
        "would_deny": webhook("/deny", rule("would-deny"), name="trial.example.com", enforcement="Warn"),
        "would_fail": webhook("/missing", rule("would-fail"), enforcement="Audit"),
    }
    team, metric = site.team().serve(validating=list(outcomes.values())), site.proxy.metric
    for outcome, hook in outcomes.items():
        team.validate(resource=hook["rules"][0]["resources"][0])
        labels = {"namespace": team.namespace, "route": "main", "webhook": hook["name"], "type": "validating"}
        assert metric("backend_calls_total", **labels, outcome=outcome) == 1
    site.client.post("/validate", b"{}")

    reviews = {"allowed": 4, "denied": 1, "error": 1, "invalid": 1}
    assert {each: metric("reviews_total", type="validating", outcome=each) for each in reviews} == reviews
    assert metric("review_duration_seconds_count", type="validating") == 7
    assert metric("backend_calls_total") == metric("backend_duration_seconds_count", route="main") == 6


def test_routes_are_counted_by_readiness(new_site):
    site = new_site()
    team = site.team()
    team.apply(team.route("a"), team.route("b"), team.route("c", {"service": {"name": "missing"}}))
    assert [site.proxy.metric("routes", ready=each) for each in ("true", "false")] == [2, 1]


def test_series_go_with_their_webhook_and_their_route(team):
    team.serve(validating=[webhook("/allow"), webhook("/warn")]).validate()
    assert {each.get("webhook") for each in series_of(team)} == {
        None,
        "allow.example.com",
        "warn.example.com",
    }
    team.serve(validating=[webhook("/allow")])
    assert {each.get("webhook") for each in series_of(team)} == {None, "allow.example.com"}
    assert team.site.proxy.metric("backend_calls_total", namespace=team.namespace) == 1
    team.apply()
    assert series_of(team) == []


def test_a_call_that_outlives_its_route_leaves_no_series(team):
    team.backend.behaviours["/leave"] = lambda call: team.apply() and deny()
    team.serve(validating=[webhook("/leave", timeoutSeconds=30)])
    assert team.validate()["status"]["code"] == 403
    assert series_of(team) == []


def test_no_label_comes_from_a_request(site):
    site.ask("/validate", review("made-up", resource="made-up"))
    site.client.post("/made-up", b"")
    assert "made-up" not in site.proxy.health.get("/metrics").text


def test_a_calls_log_entry_names_the_review_and_the_route(team):
    team.serve(validating=[webhook("/deny"), webhook("/error")])
    uid = 'a "uid"\n{"message": "forged"}'
    team.validate(uid=uid)
    [denial], [failure] = team.log("call answered"), team.log("call failed")
    common = {"uid": uid, "namespace": team.namespace, "route": "main", "type": "validating"}
    assert denial.items() >= (common | {"webhook": "deny.example.com", "outcome": "denied"}).items()
    assert failure.items() >= (common | {"webhook": "error.example.com", "level": "warning"}).items()
    assert "500" in failure["cause"]
    assert not team.site.proxy.logs("forged")


def test_nothing_of_an_object_is_logged_even_at_debug(team):
    secret = "hunter2"
    behaviours = {
        "/quote": lambda call: deny(secret) | {"warnings": [secret]},
        "/echo-error": lambda call: Reply(call.body, 500),
        "/echo": lambda call: Reply(call.body[:-1]),
        "/wrong-type": lambda call: allow(auditAnnotations={secret: [secret]}),
        "/bad-patch": lambda call: patch({"op": "remove", "path": f"/{secret}"}),
    }
    team.backend.behaviours |= behaviours
    condition = {"name": "lookup", "expression": "object[object.data.password] == 1"}
    hooks = [webhook(path, rule(path[1:])) for path in behaviours]
    team.serve(mutating=[*hooks, webhook("/allow", rule("allow"), matchConditions=[condition])])
    obj = config_map(data={"password": secret})
    for path in (*behaviours, "/allow"):
        assert not team.mutate(obj, resource=path[1:])["allowed"]
    assert (
        team.site.client.post("/mutate", json.dumps(review(team.namespace, obj)).encode()[:-1]).status == 400
    )
    assert len(team.log("call failed")) == 5
    assert secret not in team.site.proxy.output
