"""With no registration in front of it, the proxy sees every request and must hold these lines itself."""

import pytest

from tests.support.manifests import pod, rule, webhook
from tests.support.site import failure_in, review

FLAGS = [
    *("--namespace=home", "--exclude-namespace=vault"),
    *("--exclude-resource=secrets", "--exclude-resource=*.shop.example", "--exclude-resource=events"),
]

EVERYTHING = [webhook("/deny", rule("*/*", "*", "*", "*"))]
BY_A_CONTROLLER = {"resource": "pods", "userInfo": {"username": "system:kube-controller-manager"}}


@pytest.fixture(scope="module")
def greedy(site):
    return site.team().serve(validating=EVERYTHING, mutating=EVERYTHING)


def is_routed(team, **request):
    """By validating and by mutating webhooks."""
    return [not response["allowed"] for response in (team.validate(**request), team.mutate(**request))]


@pytest.mark.parametrize(
    ("group", "resource", "expected"),
    [
        ("", "configmaps", [True, True]),
        ("other.example", "secrets", [True, True]),
        ("rbac.authorization.k8s.io", "rolebindings", [True, False]),
        ("", "namespaces", [False, False]),
        ("webhookproxy.dev", "webhookroutes", [False, False]),
        ("", "secrets", [False, False]),
        ("shop.example", "orders", [False, False]),
        ("events.k8s.io", "events", [False, False]),
    ],
)
@pytest.mark.parametrize("subresource", ["", "status"])
def test_a_wildcard_reaches_all_but_the_excluded_resources(greedy, group, resource, subresource, expected):
    assert is_routed(greedy, group=group, resource=resource, subResource=subresource) == expected


def test_a_cluster_scoped_object_is_not_routed(site, greedy):
    assert site.ask("/validate", review("", resource="nodes", name=greedy.namespace))["allowed"]


@pytest.mark.parametrize("namespace", ["kube-system", "kube-public", "kube-node-lease", "home", "vault"])
def test_a_route_in_an_excluded_namespace_gets_nothing(site, namespace):
    team = site.team(namespace).serve(validating=EVERYTHING, mutating=EVERYTHING)
    assert is_routed(team) == [False, False]
    assert not team.backend.calls


def test_a_terminating_namespace_and_a_deleted_route_are_out_of_force(team):
    deleted = {"deletionTimestamp": "2026-01-02T03:04:05Z"}
    route = team.route(validating=EVERYTHING, mutating=EVERYTHING)
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": team.namespace}}
    assert is_routed(team.apply(route, namespace)) == [True, True]
    namespace["metadata"] |= deleted
    assert is_routed(team.apply(route, namespace)) == [False, False]
    assert is_routed(team.apply(route)) == [True, True]
    route["metadata"] |= deleted
    assert is_routed(team.apply(route)) == [False, False]


def test_self_recovery_admits_the_backend_pods_of_every_route_in_the_namespace(team):
    def routes(**first):
        hooks = [webhook("/deny", rule("pods"))]
        second = {"service": {"name": "second", "port": team.backend.port}}
        return team.route("a", first, validating=hooks), team.route("b", second, validating=hooks)

    def admitted():
        pods = [pod(labels={"app": app}) for app in ("backend", "second", "unrouted")]
        return [team.validate(each, **BY_A_CONTROLLER)["allowed"] for each in pods]

    services = team.service("second"), team.service("unrouted")
    team.apply(*services, *routes()).backend.stop()
    assert admitted() == [True, True, False]
    team.apply(*services, *routes(selfRecovery=False))
    assert admitted() == [False, False, False]


def test_self_recovery_admits_only_the_backends_own_pods_and_only_while_it_is_down(team):
    own, other = pod(labels={"app": "backend"}), pod(labels={"app": "shop"})
    hooks = [webhook("/deny", rule("pods configmaps", "CREATE UPDATE"))]
    team.serve(validating=hooks)
    assert failure_in(team.validate(own, **BY_A_CONTROLLER), 403)

    team.backend.stop()
    admitted = team.validate(own, **BY_A_CONTROLLER)
    assert admitted["allowed"] and "selfRecovery" in admitted["warnings"][0]
    assert failure_in(team.validate(other, **BY_A_CONTROLLER))
    assert failure_in(team.validate(own, **BY_A_CONTROLLER | {"resource": "configmaps"}))
    assert failure_in(team.validate(own, **BY_A_CONTROLLER | {"userInfo": {"username": "mallory"}}))
    assert failure_in(team.validate(own, operation="UPDATE", oldObject=other, **BY_A_CONTROLLER))

    team.serve(backend={"selfRecovery": False}, validating=hooks)
    assert failure_in(team.validate(own, **BY_A_CONTROLLER))
