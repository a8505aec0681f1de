"""Routes that reached the cluster without the schema's or the guard's consent."""

import pytest

from proxy.model.objects import Metadata
from proxy.routing.policy import Limits, Policy
from proxy.routing.route import compile_stored
from proxy.routing.table import RouteTable
from tests.support.manifests import rule, webhook
from tests.support.routes import BACKEND, compiled


def test_an_invalid_route_keeps_its_readable_rules_and_its_failure_policy():
    hooks = [
        webhook("/a", rule("pods"), rule("NOT A NAME"), timeoutSeconds=99),
        webhook("/b", failurePolicy="Ignore", fromALaterRelease=True),
    ]
    route = compile_stored(Metadata("r", "team"), {"backend": BACKEND, "validating": hooks})
    assert route.fault.message.startswith("spec.validating[0].rules[1].resources[0]: ")
    kept = [(hook.strict, [each.resources for each in hook.rules]) for hook in route.hooks]
    assert kept == [(True, [("pods",)]), (False, [("configmaps",)])]


def test_an_unknown_field_in_a_rule_loses_no_rule_even_of_an_invalid_route():
    hooks = [webhook("/a", rule("pods") | {"later": 1}, timeoutSeconds=99)]
    route = compile_stored(Metadata("r", "team"), {"backend": BACKEND, "validating": hooks})
    assert [each.resources for hook in route.hooks for each in hook.rules] == [("pods",)]


@pytest.mark.parametrize("spec", [None, 7, [], {"validating": 7}, {"mutating": [7, {}, {"rules": [7]}]}])
def test_a_spec_of_any_shape_is_a_fault_and_no_crash(spec):
    route = compile_stored(Metadata("r", "team"), spec)
    assert (route.fault.reason, route.hooks) == ("InvalidSpec", ())


def test_past_the_limit_the_newest_routes_are_refused():
    table = RouteTable(Policy(limits=Limits(max_routes=2)))
    with table.editing("team") as tenant:
        for name, year in (("a", 2030), ("b", 2010), ("c", 2020)):
            tenant.routes[name] = compiled(name=name)
            tenant.routes[name].metadata.creation_timestamp = f"{year}-01-01T00:00:00Z"
    refusals = {name: table.refusal(route) for name, route in table.routes("team").items()}
    assert (refusals["a"].reason, refusals["b"], refusals["c"]) == ("TooManyRoutes", None, None)
