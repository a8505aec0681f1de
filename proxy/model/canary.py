"""The canary's write, the guard's reply to it, and the result that the leader publishes on its Lease."""

import re
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address
from typing import Any, Final, Literal

from msgspec import Struct

from proxy.model import names, wire
from proxy.model.admission import Request

# The WebhookRoute that is written, as a dry run, in the proxy's own namespace.
ROUTE: Final = "webhook-proxy-canary"
# The guard admits it with this warning. Success alone proves nothing: a skipped webhook gives that too.
REPLY: Final = "the canary reached webhook-proxy"
# That review's outcome. Its connection is then closed: a kept one would outlive a broken Service or firewall.
REVIEW_OUTCOME: Final = "canary"
# On the Lease: the holder's last Result, as JSON. It goes out with the renewals, so it costs no write.
ANNOTATION: Final = f"{names.GROUP}/canary"
# On the Lease too: the addresses that the canary has lately come from, with commas between them.
ADDRESSES_ANNOTATION: Final = f"{names.GROUP}/api-server-addresses"

_CALLED_FROM = "webhook-proxy was called from "
_ADDRESS = re.compile(f"{_CALLED_FROM}([0-9a-f.:]+)")

Outcome = Literal["passed", "failed", "unknown"]


class Result(Struct, frozen=True):
    """`unknown` says nothing about the path: the write could not be made."""

    outcome: Outcome
    reason: str  # One word, for programs.
    message: str  # The cause and the fix.
    time: str = ""  # When it was found, in RFC 3339.
    address: str = ""  # The API server's, as the replica that answered saw it.


def result_in(annotations: Mapping[str, str]) -> Result | None:
    """From the Lease's annotations. None in a leader's first seconds."""
    try:
        return wire.read(Result, annotations.get(ANNOTATION, "").encode())
    except wire.MalformedError:
        return None


def addresses_in(annotations: Mapping[str, str]) -> list[str]:
    """From the Lease's annotations. What is no address is left out."""
    addresses = []
    for text in annotations.get(ADDRESSES_ANNOTATION, "").split(","):
        with suppress(ValueError):
            addresses.append(str(ip_address(text)))
    return addresses


def called_from(address: str) -> str:
    """A replica says this in its reply to the canary and in each refusal, and the API server passes it on."""
    return _CALLED_FROM + address


def address_in(text: str) -> str:
    """The address that `called_from` put into this text, if any."""
    return found[1] if (found := _ADDRESS.search(text)) else ""


def route() -> dict[str, Any]:
    """A route that the schema accepts. Its CA is invalid, so the guard would refuse it outside a dry run."""
    return {
        "apiVersion": names.API_VERSION,
        "kind": names.KIND,
        "metadata": {"name": ROUTE},
        "spec": {"backend": {"service": {"name": ROUTE}, "caBundle": "none"}},
    }


def is_canary(request: Request, proxy_namespace: str) -> bool:
    return bool(request.dry_run) and (request.namespace, request.name) == (proxy_namespace, ROUTE)
