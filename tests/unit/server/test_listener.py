import asyncio
import socket

from proxy.budgets.share import Share
from proxy.certs import tls
from proxy.server import listener
from proxy.server.listener import bind
from proxy.server.monitoring import MonitoringServer
from tests.support.certificates import identity
from tests.support.clock import until


def test_a_kernel_without_ipv6_gets_every_ipv4_address(monkeypatch):
    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: False)
    with bind("::", 0, reuse_port=False) as claimed:
        assert claimed.getsockname()[0] == "0.0.0.0"


async def test_new_connections_wait_while_the_pace_is_in_debt(monkeypatch):
    monkeypatch.setattr(listener, "_LAST_REQUESTS_SECONDS", 0)
    pace, claimed = Share(rate=1e-6, burst=1.5), bind("127.0.0.1", 0, reuse_port=False)
    port = listener.Listener(claimed, MonitoringServer(None), pace=pace)
    await port.serve_with(tls.server_context(identity("127.0.0.1").pair))
    for _ in range(5):
        socket.create_connection(claimed.getsockname()).close()
    await until(pace.delay)
    await asyncio.sleep(0)
    assert round(pace.used()) == 2
    await port.drain(0)
