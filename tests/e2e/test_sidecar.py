"""What the sidecar forwards, for a ServiceAccount that has a Role in one namespace."""

import hashlib
import re
import socket
import ssl
import threading
from base64 import b64encode
from contextlib import ExitStack
from pathlib import Path

import pytest

from proxy.certs.tls import client_context
from tests.support.commands import run
from tests.support.manifests import unique
from tests.support.sidecar import Sidecar
from tests.support.waiting import eventually

RBAC = "rbac.authorization.k8s.io"
PROTOBUF = "application/vnd.kubernetes.protobuf"
LOG_BYTES = 64 * 2**20


class Home:
    """A namespace whose ServiceAccount may do anything there, a neighbour, and a sidecar."""

    def __init__(self, plane, stack):
        self.plane, self.name, self.neighbour = plane, unique("home"), unique("neighbour")
        for each in (self.name, self.neighbour):
            plane.api.post("/api/v1/namespaces", {"metadata": {"name": each}}).ok()
        metadata = {"name": "operator", "namespace": self.name}
        groups = ["", "apps", "coordination.k8s.io", "events.k8s.io"]
        rules = [{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]
        binding = {
            "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "operator"},
            "subjects": [{"kind": "ServiceAccount", **metadata}],
        }
        plane.apply(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
            {"apiVersion": f"{RBAC}/v1", "kind": "Role", "metadata": metadata, "rules": rules},
            {"apiVersion": f"{RBAC}/v1", "kind": "RoleBinding", "metadata": metadata, **binding},
        )
        self.token = plane.token(self.name, "operator")
        self.sidecar = stack.enter_context(Sidecar(plane, self.name))
        self.api = self.sidecar.client(self.token)
        eventually(lambda: self.api.get(f"/api/v1/namespaces/{self.name}/pods").status == 200)

    def add_config_map(self, namespace, name, **labels):
        body = {"metadata": {"name": name, "labels": labels}}
        self.plane.api.post(f"/api/v1/namespaces/{namespace}/configmaps", body).ok()


@pytest.fixture(scope="module")
def home(cluster):
    with ExitStack() as stack:
        yield Home(cluster, stack)


def names(listed):
    return [each["metadata"]["name"] for each in listed["items"]]


def test_a_cluster_wide_list_shows_one_namespace_with_its_selectors_and_pages(home):
    for namespace, name in ((home.name, "a"), (home.name, "b"), (home.neighbour, "c")):
        home.add_config_map(namespace, name, test="list")
    path = "/api/v1/configmaps?labelSelector=test%20in%20(list)"
    first = home.api.get(f"{path}&limit=1").ok()
    second = home.api.get(f"{path}&limit=1&continue={first['metadata']['continue']}").ok()
    assert (names(first), names(second), second["metadata"].get("continue")) == (["a"], ["b"], None)
    assert names(home.sidecar.client(home.plane.admin_token).get(path).ok()) == ["a", "b"]
    answer = home.api.request("GET", path, headers={"Accept": PROTOBUF})
    assert (answer.headers["Content-Type"], answer.body[:4]) == (PROTOBUF, b"k8s\0")


@pytest.mark.parametrize("path", ["/api/v1/configmaps?watch=true&", "/api/v1/watch/configmaps?"])
def test_a_cluster_wide_watch_streams_one_namespace(home, path):
    name = unique("watched")
    with home.sidecar.watch(home.token, f"{path}fieldSelector=metadata.name={name}") as events:
        home.add_config_map(home.neighbour, name)
        home.add_config_map(home.name, name)
        assert next(events)["object"]["metadata"]["namespace"] == home.name


def test_it_lends_no_credential_and_leaves_refusals_to_the_api_server(home):
    direct = home.plane.client(token=home.token)
    for path in (
        "/api/v1/nodes",
        f"/api/v1/namespaces/{home.neighbour}/secrets",
        "/apis/no.example/v1/things",
    ):
        answer = home.api.get(path)
        assert (answer.status, answer.body) == (403, direct.get(path).body)
    for path in ("/api/v1/configmaps", "/api/v1/namespaces"):
        assert "system:anonymous" in home.sidecar.client().get(path).message
        assert home.sidecar.client("expired").get(path).status == 401
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", home.sidecar.port))


def test_the_deployment_controllers_reconcile_one_namespace_as_its_leader(home):
    labels = {"app": "web"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "web"}]}}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    for each in (home.neighbour, home.name):
        body = {"metadata": {"name": "web"}, "spec": spec}
        home.plane.api.post(f"/apis/apps/v1/namespaces/{each}/deployments", body).ok()
    flags = [f"--kubeconfig={home.sidecar.kubeconfig(home.token)}", "--leader-elect=true"]
    flags += [f"--leader-elect-resource-namespace={home.name}"]
    with home.plane.controller_manager("deployment", "replicaset", flags=flags) as manager:
        deployment = f"/apis/apps/v1/namespaces/{home.name}/deployments/web"
        manager.wait_until(lambda: home.plane.api.get(deployment).ok()["status"].get("replicas") == 2)
        home.plane.api.patch(deployment, {"spec": {"replicas": 3}}).ok()
        manager.wait_until(lambda: home.plane.api.get(deployment).ok()["status"].get("replicas") == 3)
        assert "forbidden" not in manager.output
    assert not names(home.plane.api.get(f"/apis/apps/v1/namespaces/{home.neighbour}/replicasets").ok())


@pytest.fixture(scope="module")
def echoing_pod(home):
    """A Pod on a node whose kubelet has a long log, and after an upgrade sends back what it receives."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(home.plane.directory / "tls.crt", home.plane.directory / "tls.key")
    listener = socket.create_server(("127.0.0.1", 0))

    def echo():
        while True:
            try:
                accepted = listener.accept()[0]
            except OSError:
                return
            with context.wrap_socket(accepted, server_side=True) as connection:
                if b"/containerLogs/" in connection.recv(65536):
                    connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % LOG_BYTES)
                    connection.sendall(bytes(LOG_BYTES))
                    continue
                connection.sendall(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n\r\nhello")
                while data := connection.recv(65536):
                    connection.sendall(data)

    (thread := threading.Thread(target=echo, daemon=True)).start()
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.getsockname()[1]}},
    }
    home.plane.api.post("/api/v1/nodes", {"metadata": {"name": home.name}, "status": status}).ok()
    spec = {"nodeName": home.name, "containers": [{"name": "echo", "image": "echo"}]}
    home.api.post(f"/api/v1/namespaces/{home.name}/pods", {"metadata": {"name": "echo"}, "spec": spec}).ok()
    yield f"/api/v1/namespaces/{home.name}/pods/echo"
    home.plane.api.delete(f"/api/v1/nodes/{home.name}").ok()
    listener.shutdown(socket.SHUT_RDWR)
    listener.close()
    thread.join(10)


def upgrade(home, method, path, protocol):
    plain = socket.create_connection(("127.0.0.1", home.sidecar.port), timeout=30)
    connection = client_context(home.sidecar.ca).wrap_socket(plain, server_hostname="kubernetes.default.svc")
    headers = f"Authorization: Bearer {home.token}\r\nConnection: Upgrade\r\nUpgrade: {protocol}\r\n"
    key = f"Sec-WebSocket-Key: {b64encode(bytes(16)).decode()}\r\nSec-WebSocket-Version: 13\r\n"
    connection.sendall(f"{method} {path} HTTP/1.1\r\nHost: sidecar\r\n{headers}{key}\r\n".encode())
    return connection


@pytest.mark.parametrize(
    ("method", "action", "protocol"),
    [("POST", "exec?command=cat&stdout=true", "SPDY/3.1"), ("GET", "portforward?ports=80", "websocket")],
)
def test_an_upgraded_connection_carries_bytes_both_ways(home, echoing_pod, method, action, protocol):
    path = f"{echoing_pod}/{action}"
    with upgrade(home, method, path, protocol) as connection, connection.makefile("rb") as stream:
        assert b" 101 " in stream.readline()
        while stream.readline().strip():
            pass
        assert stream.read(5) == b"hello"
        for number in range(20):
            connection.sendall(data := hashlib.shake_128(bytes([number])).digest(50_000))
            assert stream.read(len(data)) == data


def test_its_memory_does_not_grow_with_an_answer(home, echoing_pod):
    def peak():
        status = Path(f"/proc/{home.sidecar.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024

    before = peak()
    assert len(home.api.get(f"{echoing_pod}/log").body) == LOG_BYTES
    assert peak() - before < LOG_BYTES / 4


def test_a_refused_upgrade_is_the_api_servers_answer(home):
    path = f"/api/v1/namespaces/{home.neighbour}/pods/web/exec"
    with upgrade(home, "POST", path, "SPDY/3.1") as connection, connection.makefile("rb") as stream:
        assert [stream.readline(), stream.readline()] == [
            b"HTTP/1.1 403 Forbidden\r\n",
            b"Connection: close\r\n",
        ]


def test_a_restart_keeps_the_ca_and_the_links_follow_the_token(home, tmp_path):
    (tmp_path / "token").write_text("rotated")
    with Sidecar(home.plane, home.name, tmp_path / "own", ["--token-directory", tmp_path]) as first:
        assert first.terminate() == 0
    with Sidecar(home.plane, home.name, tmp_path / "own", ["--token-directory", tmp_path]) as second:
        assert second.ca == first.ca
        assert second.client(home.token).get("/api/v1/pods").status == 200
    assert (tmp_path / "own" / "token").read_text() == "rotated"


def test_a_port_in_use_is_named_and_no_ca_is_published(home, tmp_path):
    flags = [
        "--port",
        home.sidecar.port,
        "--directory",
        tmp_path,
        "--kubeconfig",
        home.plane.admin_kubeconfig,
    ]
    done = run("sidecar", "--namespace", home.name, *flags)
    assert (done.status, (tmp_path / "ca.crt").exists()) == (1, False)
    assert f"cannot use 127.0.0.1:{home.sidecar.port}: Address already in use" in done.err
