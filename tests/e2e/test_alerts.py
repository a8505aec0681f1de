"""Which alerts fire when replicas or backends fail. tests/file_mode/test_alerts.py has more."""

from contextlib import ExitStack

import pytest

from tests.support.installation import LEASE, wait_for_reason
from tests.support.link import Link
from tests.support.manifests import webhook
from tests.support.proxy import Proxy, samples_in
from tests.support.replay import during, replaying
from tests.support.tenant import Tenant
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def replay(tmp_path_factory):
    with replaying(tmp_path_factory.mktemp("prometheus")) as replay:
        yield replay


@pytest.fixture
def stack(plane):
    with ExitStack() as stack:
        yield stack
    plane.api.delete(LEASE)  # So that the next test need not wait for a killed leader.


def test_routes_with_no_traffic_raise_alerts_with_their_namespace_and_reason(plane, stack, replay):
    proxy = stack.enter_context(Proxy.on_cluster(plane))
    tenants = [stack.enter_context(Tenant(plane, name)) for name in ("well", "dead", "lost", "paused")]
    well, dead, lost, paused = tenants
    hooks = [webhook("/allow", failurePolicy="Ignore")]
    dead.backend.stop()
    dead.route(validating=hooks)
    well.route(validating=hooks)
    lost.route(validating=hooks, backend={"service": {"name": "missing"}}, wait=False)
    paused.route(validating=hooks, suspend=True, wait=False)
    wait_for_reason(dead, "BackendHealthy", "ConnectionRefused")
    eventually(lambda: proxy.metric("backend_healthy", namespace="well"))
    eventually(lambda: all(f'"{each}"' in proxy.scrape().text for each in ("Suspended", "ConnectionRefused")))

    seen = replay([[proxy.scrape().text]] * 20)
    assert seen.alerts() == {
        "BackendUnhealthy dead ConnectionRefused": during(10, 20),
        "RouteNotReady lost ServiceNotFound": during(10, 20),
    }
    assert seen.panel("Why routes are not ready", "lost") == {"lost/route ServiceNotFound": 1}
    assert seen.panel("Why backends are unhealthy", "dead") == {"dead/route ConnectionRefused": 1}
    own = {(each.name, each.labels["namespace"]) for each in samples_in(proxy.scrape("?namespace=dead"))}
    assert own == {
        (f"webhook_proxy_{name}", "dead")
        for name in ("route_ready", "backend_healthy", "backend_calls_total")
    }


def test_replicas_that_are_lost_or_not_ready_raise_alerts_and_a_rollout_does_not(plane, stack, replay):
    links = [stack.enter_context(Link([(plane.host, plane.port)])) for _ in range(2)]

    def start(link):
        kubeconfig = plane.kubeconfig(token=plane.token(), server=f"https://{link.host}:{link.port}")
        return stack.enter_context(Proxy.on_cluster(plane, "--watch-timeout=2", kubeconfig=kubeconfig))

    def scrapes():
        return [each.health.get("/metrics").text for each in (leader, follower)]

    leader, follower = map(start, links)
    eventually(lambda: leader.metric("leader") and leader.ready and follower.ready)
    leading, following = scrapes()
    for link in links:
        link.cut_off()
    eventually(lambda: not leader.ready and not follower.ready)
    unready = scrapes()

    both, one = [[leading, following]], [[leading]]
    hour = one * 10 + both * 2 + one * 18  # A single replica is rolled out.
    hour += both * 10 + one * 2 + both * 18  # There are two, and one is replaced.
    minutes = [
        *hour,
        *([unready] * 10 + [[]] * 5 + both * 15),  # From minute 60 none is ready, and then none is there.
        *([[leading, unready[1]]] * 10 + both * 20),  # From minute 90 one is not ready.
        *(one * 90 + both * 5),  # From minute 120 one is gone.
    ]
    raised = replay(minutes).alerts()
    raised.pop("NoLeader", None)  # Whether a leader that is cut off still leads is a matter of seconds.
    assert raised == {"Down": during(62, 75), "ReplicaDown": during(95, 100) | during(125, 210)}
