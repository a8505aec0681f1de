"""Who may call the review port. A Pod's status names a loopback address, and the test calls from that.

The API server calls through a Link, which stands for the Service and can give it any address.
"""

import base64
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

from proxy.model import canary
from proxy.server.callers import LOOKUPS_BURST, LOOKUPS_PER_SECOND
from tests.support import manifests, status
from tests.support.client import Client
from tests.support.control_plane import PROXY
from tests.support.installation import LEASE, SECRET, entries_for
from tests.support.link import Link
from tests.support.manifests import webhook
from tests.support.proxy import Proxy
from tests.support.site import review
from tests.support.tenant import Tenant
from tests.support.traffic import Traffic
from tests.support.waiting import eventually

ENDPOINTS = ["/validate", "/mutate", "/mutate/once", "/mutate/reinvoked", "/guard", "/convert", "/other"]
API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices"
_numbers = itertools.count()


def new_address():
    number = next(_numbers)
    return f"127.78.{number // 250}.{number % 250 + 1}"


class Installation:
    def __init__(self, plane, stack):
        self.plane, self.api, self._stack = plane, plane.api, stack
        service = self.api.get(f"/api/v1/namespaces/{PROXY}/services/{PROXY}").ok()
        self.link = stack.enter_context(Link(address=(service["spec"]["clusterIP"], 9443)))
        self.api_server = self.move_api_server(new_address())
        self.replica = self.start()
        self.link.targets = [(self.replica.host, self.replica.port)]
        self._ca = base64.b64decode(self.api.get(SECRET).ok()["data"]["ca.crt"])
        self.victim = stack.enter_context(Tenant(plane))
        self.victim.route(validating=[webhook("/deny")])
        self.tenant = stack.enter_context(Tenant(plane)).namespace
        eventually(lambda: self.api_server in self.proven())

    def start(self, *flags):
        return self._stack.enter_context(Proxy.on_cluster(self.plane, "--port=0", *flags))

    def move_api_server(self, address):
        self.link.call_from(address)
        self.api_server = address
        return address

    def proven(self):
        return canary.addresses_in(self.api.get(LEASE).ok()["metadata"].get("annotations", {}))

    def pod(self, namespace, *addresses, labels=None, **spec):
        """Returns the path of its status."""
        pods, manifest = f"/api/v1/namespaces/{namespace}/pods", manifests.pod(labels=labels)
        manifest["spec"] |= spec
        path = f"{pods}/{self.api.post(pods, manifest).ok()['metadata']['name']}/status"
        if addresses:
            self.report(path, *addresses)
        return path

    def report(self, pod, *addresses):
        reported = {"phase": "Running", "podIP": addresses[0], "podIPs": [{"ip": each} for each in addresses]}
        self.api.patch(pod, {"status": reported}).ok()

    def finish(self, pod):
        self.api.patch(pod, {"status": {"phase": "Succeeded"}}).ok()

    def client(self, source, replica=None):
        replica, name = replica or self.replica, f"{PROXY}.{PROXY}.svc"
        client = Client(replica.host, replica.port, ca=self._ca, server_name=name, source=source)
        return self._stack.enter_context(client)

    def ask(self, client):
        """The HTTP status of a made-up review for the victim."""
        return client.post("/validate", review(self.victim.namespace)).status

    def call(self, source, replica=None):
        with self.client(source, replica) as client:
            return self.ask(client)

    def pod_lists(self):
        """How often the API server has been asked for the Pods of all namespaces."""
        lines = self.api.get("/metrics").text.splitlines()
        wanted = ('resource="pods"', 'scope="cluster"', 'verb="LIST"')
        counts = (line for line in lines if line.startswith("apiserver_request_total{"))
        return sum(int(line.split()[-1]) for line in counts if all(each in line for each in wanted))

    @contextmanager
    def without_right_to_list_pods(self):
        role = f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{PROXY}"
        rules = self.api.get(role).ok()["rules"]
        self.api.patch(role, {"rules": [each for each in rules if "pods" not in each["resources"]]}).ok()
        try:
            proxy = self.plane.client(token=self.plane.token())
            eventually(lambda: proxy.get("/api/v1/pods").status == 403)
            yield
        finally:
            self.api.patch(role, {"rules": rules}).ok()


@pytest.fixture(scope="module")
def installation(plane):
    with ExitStack() as stack:
        yield Installation(plane, stack)


@pytest.fixture
def it(installation):
    yield installation
    installation.replica.assert_no_traceback()


def problems(it, reason):
    found = status.report(it.plane.admin_kubeconfig, "-A")["problems"]
    return [each["message"] for each in found if each["reason"] == reason]


def test_a_tenants_pod_is_refused_on_every_endpoint_and_that_is_counted_logged_and_shown(it):
    name = it.pod(it.tenant, address := new_address()).split("/")[-2]
    calls, refused = len(it.victim.backend.calls), it.replica.metric("callers_refused_total")
    for path in ENDPOINTS:
        answer = it.client(address).post(path, review(it.victim.namespace))
        assert (answer.status, address in answer.text, it.tenant in answer.text) == (403, True, False)
    assert len(it.victim.backend.calls) == calls
    assert it.replica.metric("callers_refused_total", reason="tenant") == refused + len(ENDPOINTS)
    (line,) = it.replica.logs("caller refused")
    assert (line["peer"], line["namespace"]) == (address, it.tenant)
    (message,) = eventually(lambda: problems(it, "CallerRefused"))
    assert f"Pod {it.tenant}/{name} at {address}" in message


def test_a_pod_whose_address_is_reported_two_seconds_late_is_never_served(it):
    pod, address = it.pod(it.tenant), new_address()
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(it.call, address)
        time.sleep(2)  # The lateness under test.
        it.report(pod, address)
        assert answer.result() == 403


def test_what_is_no_tenants_pod_is_served_and_then_costs_no_request(it):
    finished, node, system, public, claimed, unused = addresses = [new_address() for _ in range(6)]
    it.finish(it.pod(it.tenant, finished))
    it.pod(it.tenant, node, hostNetwork=True)
    it.pod("kube-system", system)
    it.pod("kube-public", public)
    it.pod("kube-system", claimed)
    it.pod(it.tenant, claimed)
    with ThreadPoolExecutor(len(addresses)) as pool:
        assert list(pool.map(it.call, addresses)) == [200] * len(addresses)
    lists = it.pod_lists()
    assert [it.call(each) for each in 5 * addresses] == [200] * 30
    assert it.pod_lists() == lists
    logged = {each["peer"] for each in it.replica.logs("serving a caller that is no known Pod")}
    assert logged & set(addresses) == {finished, node, unused}


def test_an_address_follows_the_pod_that_has_it_even_on_a_kept_connection(it):
    first = it.pod("kube-system", address := new_address())
    kept = it.client(address)
    assert it.ask(kept) == 200
    second = it.pod(it.tenant, address)
    it.finish(first)
    eventually(lambda: it.ask(kept) == 403)
    it.finish(second)
    it.pod("kube-system", address)
    eventually(lambda: it.call(address) == 200)


def test_a_dual_stack_pod_is_known_by_its_second_address(it):
    tenants, systems = new_address(), new_address()
    pods = [it.pod(it.tenant, "fd00::1", tenants), it.pod("kube-system", "fd00::2", systems)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(it.call, [tenants, systems])) == [403, 200]
    for pod in pods:
        it.finish(pod)


def test_only_the_pods_behind_an_aggregated_api_are_served_of_their_namespace(it):
    namespace, server, neighbour = it.tenant, new_address(), new_address()
    service = manifests.service(namespace, "metrics", selector={"app": "metrics"})
    it.api.post(f"/api/v1/namespaces/{namespace}/services", service).ok()
    it.pod(namespace, server, labels={"app": "metrics", "version": "1"})
    it.pod(namespace, neighbour, labels={"app": "web"})
    assert it.call(server) == 403
    spec = {"group": "metrics.example", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1}
    spec |= {"service": {"namespace": namespace, "name": "metrics"}, "insecureSkipTLSVerify": True}
    it.api.post(API_SERVICES, {"metadata": {"name": "v1.metrics.example"}, "spec": spec}).ok()
    eventually(lambda: it.call(server) == 200)
    assert it.call(neighbour) == 403
    it.api.delete(f"{API_SERVICES}/v1.metrics.example").ok()
    eventually(lambda: it.call(server) == 403)


def test_a_pod_that_imitates_the_canary_proves_nothing(it):
    pod, address = it.pod(it.tenant), new_address()
    routes = {"group": "webhookproxy.dev", "resource": "webhookroutes"}
    imitation = review(PROXY, canary.route(), name=canary.ROUTE, dryRun=True, **routes)
    answer = it.client(address).post("/guard", imitation)  # While it has no reported address.
    assert canary.REPLY in answer.ok()["response"]["warnings"]
    it.report(pod, address)
    eventually(lambda: it.call(address) == 403)
    assert address not in it.proven()


def test_a_caller_is_served_and_reported_while_it_cannot_be_looked_up(it):
    it.pod(it.tenant, address := new_address())
    with it.without_right_to_list_pods():
        assert it.call(address) == 200
    assert it.replica.metric("callers_unchecked_total") == 1
    assert it.replica.logs("caller served unchecked")[0]["peer"] == address
    eventually(lambda: it.call(address) == 403)
    assert eventually(lambda: problems(it, "CallerUnchecked"))


def test_no_write_fails_when_the_api_server_moves_and_a_tenant_gets_its_old_address(it):
    old = it.api_server
    it.pod(it.tenant, old)  # Forged, for now.
    with Tenant(it.plane) as writer:
        with Traffic(writer) as traffic:
            traffic.keeps_flowing()
        assert traffic.failed_permitted == traffic.admitted_forbidden == []
        hasty = webhook("/deny", timeoutSeconds=2, failurePolicy="Ignore")  # Shorter than the first wait.
        writer.route(validating=[hasty])
        writer.api.delete(f"{writer.routes}/policy").ok()
        eventually(lambda: [each["failurePolicy"] for each in entries_for(writer)] == ["Ignore"])
        new = it.move_api_server(new_address())
        assert writer.create().status == 403
        writer.api.delete(f"{writer.routes}/route").ok()
        with Traffic(writer) as traffic:
            eventually(lambda: new in it.proven())
        assert traffic.failed_permitted == traffic.admitted_forbidden == []
    eventually(lambda: it.call(old) == 403, interval=0.5)
    eventually(lambda: it.proven() == [new])


def test_the_canary_ends_a_refusal_of_the_api_server(it):
    it.pod(it.tenant, address := new_address())
    it.move_api_server(address)
    eventually(lambda: "denied by the backend" in it.victim.create().text, interval=0.5)
    assert it.replica.metric("canary_probes_total", outcome="failed") > 0


def test_in_a_rollout_the_new_replica_knows_the_api_server_and_whom_the_administrator_names(it):
    # A tenant's Pod still shows the API server's address, so only the Lease can tell the new replica better.
    it.pod(it.tenant, it.api_server)
    eventually(lambda: it.api_server in it.proven())
    addresses = [new_address() for _ in range(4)]
    for namespace in ("tunnel-a", "vault"):
        it.api.post("/api/v1/namespaces", manifests.namespace(namespace)).ok()
    for namespace, address in zip([it.tenant, "tunnel-a", "vault", it.tenant], addresses, strict=True):
        it.pod(namespace, address)
    flags = [f"--allow-caller={addresses[0]}/32", "--allow-caller=tunnel-*", "--exclude-namespace=vault"]
    with Tenant(it.plane) as writer, Traffic(writer) as traffic:
        old, new = it.replica, it.start(*flags)
        it.replica, it.link.targets = new, [(new.host, new.port)]
        assert old.terminate() == 0
        eventually(lambda: new.metric("canary_result", outcome="passed"))
        traffic.keeps_flowing()
    assert traffic.failed_permitted == traffic.admitted_forbidden == []
    assert new.metric("callers_refused_total") == 0
    assert [it.call(each) for each in addresses] == [200, 200, 200, 403]


def test_a_flood_of_new_addresses_makes_few_lists_and_holds_up_no_write(it):
    def call(address):
        with suppress(OSError):
            return it.call(address)

    lists, started = it.pod_lists(), time.monotonic()
    with Tenant(it.plane) as writer, Traffic(writer) as traffic, ThreadPoolExecutor(100) as pool:
        statuses = set(pool.map(call, [new_address() for _ in range(200)]))
    assert traffic.failed_permitted == traffic.admitted_forbidden == []
    assert statuses == {200, 429}
    lookups = LOOKUPS_BURST + 1 + LOOKUPS_PER_SECOND * (time.monotonic() - started)
    assert it.pod_lists() - lists <= 2 * lookups  # A list, and at most one scan for each.
