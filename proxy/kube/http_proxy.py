"""Which HTTP proxy leads to the API server, by the rules of Go clients.

Python's rules differ: they know no CIDR in NO_PROXY, prefer the lower-case variable, and proxy loopback too.
"""

import os
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit


def chosen(server: str, proxy_url: str | None) -> str | None:
    """A kubeconfig's `proxy-url` wins over the environment."""
    proxy = proxy_url or from_environment(server)
    if proxy and (scheme := urlsplit(proxy).scheme) not in ("http", "https"):
        origin = "proxy-url" if proxy_url else "the environment's proxy"
        raise ValueError(f"{origin} has the scheme {scheme!r}, and only http and https proxies are supported")
    return proxy


def from_environment(server: str) -> str | None:
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    if not (proxy := _variable(f"{url.scheme}_proxy")):
        return None
    if host == "localhost" or ((address := _address(host)) and address.is_loopback):
        return None
    if any(_exempts(entry.strip(), host, port) for entry in _variable("no_proxy").lower().split(",")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _exempts(entry: str, host: str, port: int) -> bool:
    """Whether one entry of NO_PROXY covers the server. One that makes no sense covers nothing."""
    if entry == "*":
        return True
    entry = entry if _address(entry) else entry.removesuffix(f":{port}").strip("[]")
    if address := _address(host):
        with suppress(ValueError):
            return address in ip_network(entry, strict=False)
        return False
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and f".{host}".endswith(f".{entry}")


def _address(text: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(text)
    return None
