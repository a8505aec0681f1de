"""A replica whose Pod has only an IPv6 address: kubelet, the API server and Prometheus all call that."""

import base64
import socket

import pytest
import yaml

from tests.support import chart
from tests.support.client import Client
from tests.support.control_plane import INSTALL
from tests.support.installation import SECRET
from tests.support.proxy import Proxy
from tests.support.site import review


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.skipif(not has_ipv6_loopback(), reason="this machine has no ::1")
def test_with_the_shipped_flags_every_port_answers_on_both_families(plane):
    manifests = yaml.load_all(INSTALL.read_text(), yaml.CSafeLoader)
    (deployment,) = (each for each in manifests if each and each["kind"] == "Deployment")
    with Proxy.on_cluster(plane, *chart.container(deployment)["args"][1:], "--port=0") as replica:
        ca = base64.b64decode(plane.api.get(SECRET).ok()["data"]["ca.crt"])
        ports = [value for name, value in replica.logs("ready")[0].items() if name.endswith("port")]
        for host in ("::1", "127.0.0.1"):
            for port in ports:
                socket.create_connection((host, port), 10).close()
            with Client(host, replica.metrics_port) as kubelet:
                assert kubelet.get("/readyz").status == 200
            with Client(host, replica.port, ca=ca, server_name="webhook-proxy.webhook-proxy.svc") as caller:
                assert caller.post("/validate", review("default")).ok()["response"]["allowed"]
