"""A replica whose Pod has only an IPv6 address: kubelet, the API server and Prometheus all call that."""

import base64
import socket

import pytest
import yaml

from tests.support import chart, manifests
from tests.support.client import Client
from tests.support.control_plane import INSTALL, PROXY
from tests.support.installation import SECRET
from tests.support.proxy import Proxy
from tests.support.site import review
from tests.support.waiting import eventually


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


needs_ipv6 = pytest.mark.skipif(not has_ipv6_loopback(), reason="this machine has no ::1")


@pytest.fixture(scope="module")
def replica(plane):
    """With the shipped flags, but for free ports: it binds them on every address."""
    objects = yaml.load_all(INSTALL.read_text(), yaml.CSafeLoader)
    (deployment,) = (each for each in objects if each and each["kind"] == "Deployment")
    flags = [*chart.container(deployment)["args"][1:], "--port=0", "--secure-metrics-port=0"]
    with Proxy.on_cluster(plane, *flags) as replica:
        yield replica


def ask(plane, replica, host, source=None):
    ca, name = base64.b64decode(plane.api.get(SECRET).ok()["data"]["ca.crt"]), f"{PROXY}.{PROXY}.svc"
    with Client(host, replica.port, ca=ca, server_name=name, source=source) as caller:
        return caller.post("/validate", review("default"))


@needs_ipv6
@pytest.mark.parametrize("host", ["::1", "127.0.0.1"])
def test_every_port_answers_on_both_families(plane, replica, host):
    ports = [value for name, value in replica.logs("ready")[0].items() if name.endswith("port")]
    assert len(ports) == 3
    for port in ports:
        socket.create_connection((host, port), 10).close()
    with Client(host, replica.metrics_port) as kubelet:
        assert kubelet.get("/readyz").status == 200
    assert ask(plane, replica, host).ok()["response"]["allowed"]


@needs_ipv6
def test_a_tenants_pod_is_refused_at_its_address_of_either_family(plane, replica):
    pods, addresses = "/api/v1/namespaces/default/pods", ["::1", "127.78.0.1"]
    plane.api.post(pods, manifests.pod("caller")).ok()
    status = {"podIP": addresses[0], "podIPs": [{"ip": each} for each in addresses]}
    plane.api.patch(f"{pods}/caller/status", {"status": status}).ok()
    try:
        eventually(lambda: ask(plane, replica, "::1").status == 403)
        assert ask(plane, replica, "127.0.0.1", source="127.78.0.1").status == 403
    finally:
        plane.api.delete(f"{pods}/caller").ok()
