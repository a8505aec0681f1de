"""What a route is told about the object that should hold its CA."""

from proxy.routing.route import CASource
from proxy.trust.bundles import trust_in


def test_an_empty_secret_is_called_empty_and_another_lists_its_keys():
    source = CASource("Secret", "tls", "ca.crt")
    assert trust_in({}, "team", source).fault.message.startswith("Secret team/tls is empty; ")
    assert trust_in({"a": b"", "b": b""}, "team", source).fault.message.endswith("to one of: a, b")
