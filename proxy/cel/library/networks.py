"""Kubernetes' `ip()` and `cidr()`."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from proxy.cel.library.overloads import Library, succeeds
from proxy.cel.values import EvaluationError, Opaque

library = Library()

_PREFIX_LENGTH = re.compile(r"0|[1-9][0-9]{0,2}")
# The ranges are those of Go's `netip`. Python's `is_loopback` and the like differ on some.
_RANGES = {
    "isUnspecified": ("0.0.0.0/32", "::/128"),
    "isLoopback": ("127.0.0.0/8", "::1/128"),
    "isLinkLocalUnicast": ("169.254.0.0/16", "fe80::/10"),
    "isLinkLocalMulticast": ("224.0.0.0/24", *(f"ff{flags:x}2::/16" for flags in range(16))),
}
_NOT_GLOBAL_UNICAST = (
    *(text for texts in _RANGES.values() for text in texts),
    *("224.0.0.0/4", "ff00::/8", "255.255.255.255/32"),
)


class IP(Opaque, frozen=True):
    TYPE_NAME = "net.IP"

    address: IPv4Address | IPv6Address


class CIDR(Opaque, frozen=True):
    TYPE_NAME = "net.CIDR"

    address: IPv4Address | IPv6Address  # As written: the bits after the prefix are kept.
    length: int


@library.function("ip", "string -> net.IP")
def _parse_ip(text: str) -> IP:
    try:
        address = ip_address(text)
    except ValueError:
        raise EvaluationError("the string is not an IP address") from None
    if isinstance(address, IPv6Address) and (address.scope_id or address.ipv4_mapped):
        raise EvaluationError("an IP address may not have a zone, or be IPv4-mapped")
    return IP(address)


@library.function("cidr", "string -> net.CIDR")
def _parse_cidr(text: str) -> CIDR:
    start, _, length = text.rpartition("/")
    address = _parse_ip(start).address
    if not _PREFIX_LENGTH.fullmatch(length) or int(length) > address.max_prefixlen:
        raise EvaluationError("the prefix length is invalid")
    return CIDR(address, int(length))


def _declare_range_test(name: str, ranges: tuple[str, ...], inside: bool = True) -> None:
    networks = [ip_network(each) for each in ranges]
    library.method(name, "net.IP -> bool")(lambda ip: any(ip.address in each for each in networks) == inside)


for _name, _texts in _RANGES.items():
    _declare_range_test(_name, _texts)
_declare_range_test("isGlobalUnicast", _NOT_GLOBAL_UNICAST, inside=False)

library.function("isIP", "string -> bool")(succeeds(_parse_ip))
library.function("isCIDR", "string -> bool")(succeeds(_parse_cidr))
library.function("ip.isCanonical", "string -> bool")(lambda text: str(_parse_ip(text).address) == text)
library.function("string", "net.IP -> string")(lambda ip: str(ip.address))
library.function("string", "net.CIDR -> string")(lambda cidr: f"{cidr.address}/{cidr.length}")
library.method("family", "net.IP -> int")(lambda ip: ip.address.version)
library.method("ip", "net.CIDR -> net.IP")(lambda cidr: IP(cidr.address))
library.method("prefixLength", "net.CIDR -> int")(lambda cidr: cidr.length)


@library.method("masked", "net.CIDR -> net.CIDR")
def _masked(cidr: CIDR) -> CIDR:
    host_bits = cidr.address.max_prefixlen - cidr.length
    return CIDR(type(cidr.address)(int(cidr.address) >> host_bits << host_bits), cidr.length)


@library.method("containsIP", "net.CIDR, net.IP -> bool", "net.CIDR, string -> bool")
def _contains_ip(cidr: CIDR, ip: IP | str) -> bool:
    address = (_parse_ip(ip) if isinstance(ip, str) else ip).address
    return address.version == cidr.address.version and _masked(CIDR(address, cidr.length)) == _masked(cidr)


@library.method("containsCIDR", "net.CIDR, net.CIDR -> bool", "net.CIDR, string -> bool")
def _contains_cidr(outer: CIDR, other: CIDR | str) -> bool:
    inner = _parse_cidr(other) if isinstance(other, str) else other
    return outer.length <= inner.length and _contains_ip(outer, IP(inner.address))
