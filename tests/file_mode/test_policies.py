"""Policies, Namespace labels and the two switches in route files."""

import pytest

from tests.support.manifests import namespace, policy, webhook
from tests.support.site import KEPT, failure_in

DENYING = {"validating": [webhook("/deny")]}


def test_a_policy_follows_the_labels_of_the_namespace_in_the_files(team):
    off = policy(team.namespace, {"off": team.namespace}, routing="Disabled")
    team.apply(team.route(**DENYING), off, namespace(team.namespace, {"off": team.namespace}))
    assert team.validate()["allowed"]
    assert f"WebhookRoutePolicy {team.namespace}" in team.log("route is not ready")[-1]["cause"]
    team.apply(team.route(**DENYING), off, namespace(team.namespace))
    failure_in(team.validate(), 403)


def test_the_bypass_label_and_suspend_each_put_a_route_out_of_force(site, team):
    team.apply(team.route(**DENYING), namespace(team.namespace, {"webhookproxy.dev/bypass": "true"}))
    assert team.validate()["allowed"]
    assert site.proxy.metric("namespace_bypassed", namespace=team.namespace) == 1
    team.serve(suspend=True, **DENYING)
    assert team.validate()["allowed"]
    assert site.proxy.metric("namespace_bypassed") == 0
    failure_in(team.serve(**DENYING).validate(), 403)


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([policy("p", routing="Off")], "spec.routing"),
        ([policy("p", routing="Disabled"), policy("p")], "is already defined in"),
        ([namespace("n", {"a": "1"}), namespace("n", {"a": "2"})], "in another definition of this Namespace"),
    ],
)
def test_a_bad_policy_keeps_the_last_good_state(site, team, objects, cause):
    team.serve(**DENYING)
    entry = site.write(team.file, [team.service(), team.route(**DENYING), *objects])
    assert entry["message"] == KEPT and cause in entry["cause"]
    failure_in(team.validate(), 403)
    site.remove(team.file)
