import socket

from proxy.server.listener import bind


def test_a_kernel_without_ipv6_gets_every_ipv4_address(monkeypatch):
    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: False)
    with bind("::", 0, reuse_port=False) as claimed:
        assert claimed.getsockname()[0] == "0.0.0.0"
