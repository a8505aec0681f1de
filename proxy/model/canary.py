"""The canary's write, the guard's reply to it, and the result that the leader publishes on its Lease."""

from collections.abc import Mapping
from typing import Any, Final, Literal

from msgspec import Struct

from proxy.model import names, wire
from proxy.model.admission import Request

# The WebhookRoute that is written, as a dry run, in the proxy's own namespace.
ROUTE: Final = "webhook-proxy-canary"
# The guard admits it with this warning. Success alone is also what a skipped or ignored webhook gives.
REPLY: Final = "the canary reached webhook-proxy"
# That review's outcome. Its connection is then closed: a kept one would outlive a broken Service or firewall.
REVIEW_OUTCOME: Final = "canary"
# On the Lease: the holder's last Result, as JSON. It goes out with the renewals, so it costs no write.
ANNOTATION: Final = f"{names.GROUP}/canary"

Outcome = Literal["passed", "failed", "unknown"]


class Result(Struct, frozen=True):
    """`unknown` says nothing about the path: the write could not be made."""

    outcome: Outcome
    reason: str  # One word, for programs.
    message: str  # The cause and the fix.
    time: str = ""  # When it was found, in RFC 3339.

    def annotations(self) -> dict[str, str]:
        return {ANNOTATION: wire.encode(self).decode()}


def result_in(annotations: Mapping[str, str]) -> Result | None:
    """From the Lease's annotations. None in a leader's first seconds."""
    try:
        return wire.read(Result, annotations.get(ANNOTATION, "").encode())
    except wire.MalformedError:
        return None


def route() -> dict[str, Any]:
    """It fits the schema, so it reaches the guard. Its CA is no certificate, so it could never be stored."""
    return {
        "apiVersion": names.API_VERSION,
        "kind": names.KIND,
        "metadata": {"name": ROUTE},
        "spec": {"backend": {"service": {"name": ROUTE}, "caBundle": "none"}},
    }


def is_probe(request: Request, proxy_namespace: str) -> bool:
    return bool(request.dry_run) and (request.namespace, request.name) == (proxy_namespace, ROUTE)
