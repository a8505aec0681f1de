"""A write that waits for a webhook holds a seat of its priority level. The proxy must not queue behind it."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

from tests.support.backend import allow
from tests.support.installation import LEASE
from tests.support.manifests import config_map, webhook
from tests.support.proxy import Proxy
from tests.support.tenant import Tenant
from tests.support.waiting import eventually

# A small API server, which WRITERS fill even after their level has borrowed all that it can.
FLAGS, WRITERS = ["--max-requests-inflight=20", "--max-mutating-requests-inflight=20"], 60
LEVELS = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations"


def waiting_in(plane, level):
    table = plane.api.get("/debug/api_priority_and_fairness/dump_priority_levels").text
    header, *rows = ([cell.strip() for cell in line.split(",")] for line in table.splitlines())
    return next(int(row[header.index("WaitingRequests")]) for row in rows if row[0] == level)


def test_a_tenant_that_fills_the_service_accounts_level_stops_neither_the_lease_nor_the_guard(
    new_control_plane,
):
    plane, answer = new_control_plane(flags=FLAGS), Event()
    plane.install()
    with Proxy.on_cluster(plane) as proxy, Tenant(plane) as slow, Tenant(plane) as other:
        slow.backend.behaviours["/slow"] = lambda _: answer.wait(30) and allow()
        slow.route(validating=[webhook("/slow", timeoutSeconds=29)])
        writer = f"system:serviceaccount:{slow.namespace}:writer"
        for user in (writer, "author"):
            plane.kubectl("create", "clusterrolebinding", user, "--clusterrole=cluster-admin", "--user", user)
        plane.api.post(slow.path("serviceaccounts"), {"metadata": {"name": "writer"}}).ok()
        client = plane.client(token=plane.token(slow.namespace, "writer"))
        with ThreadPoolExecutor(WRITERS) as pool:
            try:
                for _ in range(WRITERS):
                    pool.submit(client.post, slow.path("configmaps"), config_map())
                eventually(lambda: waiting_in(plane, "workload-low") > 10)
                renewed = plane.api.get(LEASE).ok()["spec"]["renewTime"]
                route = other.manifest(validating=[webhook("/deny")])
                plane.client(user="author").post(other.routes, route).ok()
                other.wait_for()
                eventually(lambda: plane.api.get(LEASE).ok()["spec"]["renewTime"] != renewed)
                assert waiting_in(plane, "workload-low") > 0
            finally:
                answer.set()
        assert len(proxy.logs("leading")) == 1


def test_events_which_wait_for_tenants_webhooks_stay_out_of_the_proxys_level(cluster):
    levels = {
        each["metadata"]["uid"]: each["metadata"]["name"] for each in cluster.api.get(LEVELS).ok()["items"]
    }
    client = cluster.client(token=cluster.token())

    def level(method, path):
        return levels[client.request(method, path, {}).headers["X-Kubernetes-PF-PriorityLevel-UID"]]

    eventually(lambda: level("GET", "/api/v1/services") == "workload-high")
    assert level("GET", "/apis") == "workload-high"
    assert level("PUT", LEASE) == "workload-high"
    assert level("POST", "/api/v1/namespaces/default/events") == "workload-low"
