"""The rights that a route's author must hold."""

import pytest

from proxy.routing.policy import OptIn, Policy
from proxy.validation.rights import MAX_RIGHTS, rights_of
from tests.support.manifests import rule, webhook
from tests.support.routes import DISCOVERY, compiled


def needed(route, policy=None):
    return [f"{right.verb} {right.target}" for right in rights_of(route, policy or Policy(), DISCOVERY)]


@pytest.mark.parametrize(
    ("type_", "rules", "rights"),
    [
        ("validating", rule("pods", "*"), ["create pods", "delete pods", "get pods", "update pods"]),
        ("validating", rule("pods/exec", "CONNECT"), ["get pods", "create pods/exec"]),
        ("validating", rule("pods/status", "UPDATE"), ["get pods", "update pods"]),
        ("mutating", rule("pods/status", "UPDATE"), ["get pods", "update pods/status"]),
        ("mutating", rule("pods/*"), ["create pods", "delete pods", "get pods", "create pods/*"]),
        ("mutating", rule("*", groups="apps"), ["create *.apps", "delete *.apps", "get *.apps"]),
        ("mutating", rule("nodes pods"), ["create pods", "delete pods", "get pods"]),
        (
            "mutating",
            rule("later", groups="not.installed"),
            ["create later.not.installed", "delete later.not.installed", "get later.not.installed"],
        ),
    ],
)
def test_a_rule_needs_get_and_each_of_its_operations(type_, rules, rights):
    assert needed(compiled(**{type_: [webhook("/", rules)]})) == rights


@pytest.mark.parametrize(
    ("rules", "deleted"),
    [
        (rule("pods", "UPDATE"), ["pods"]),
        (rule("deployments/status deployments/scale", "UPDATE", "apps"), ["deployments.apps"]),
        (rule("orders/approval", "UPDATE", "shop.example"), ["orders.shop.example"]),
        (rule("*/status", "UPDATE"), ["*"]),
        (rule("deployments/scale", "UPDATE", "apps"), []),
        (rule("pods/binding pods/eviction pods/ephemeralcontainers", "CREATE UPDATE"), []),
        (rule("pods/*", "CONNECT"), []),
    ],
)
def test_a_mutator_needs_delete_wherever_it_could_add_an_owner(rules, deleted):
    rights = needed(compiled(mutating=[webhook("/", rules)]))
    assert [each.removeprefix("delete ") for each in rights if each.startswith("delete ")] == deleted


def test_that_right_takes_no_room_from_a_route_at_the_limit():
    hooks = [
        webhook(f"/{group}", rule(" ".join(f"kind{n}" for n in range(16)), groups=f"g{group}.example"))
        for group in range(MAX_RIGHTS // 32)
    ]
    assert len(needed(compiled(mutating=hooks))) == MAX_RIGHTS * 3 // 2


def test_a_converter_needs_to_read_and_write_what_it_converts():
    policy = Policy(opt_ins=[OptIn.parse("orders.shop.example=team")])
    route = compiled(conversion=[{"crd": "orders.shop.example"}])
    assert needed(route, policy) == ["get orders.shop.example", "update orders.shop.example"]
