"""What a backend is trusted by: a bundle, or a `caFrom` whose Secret or ConfigMap has been looked up."""

import asyncio
from contextlib import suppress

from proxy.certs import tls
from proxy.routing.route import CASource, Fault
from proxy.routing.table import Endpoint, RouteTable, Trust
from proxy.trust.bundles import ca_problem

# The API server takes milliseconds to answer a read. A call that would fail anyway waits this long for it.
REREAD_SECONDS = 1


def trust_in(
    contents: dict[str, bytes] | None, namespace: str, source: CASource, known: bytes | None = None
) -> Trust:
    """`contents` is None if the object does not exist. `known` is the last good CA, which a fault keeps."""
    holder = f"{source.kind} {namespace}/{source.name}"
    if contents is None:
        return Trust(
            known, Fault("CANotFound", f"{holder} does not exist; create it, or correct spec.backend.caFrom")
        )
    if source.key not in contents:
        keys = sorted(contents)[:16]
        return Trust(
            known,
            Fault(
                "CANotFound",
                f"{holder} has no key {source.key}; set spec.backend.caFrom.key to one of {keys}",
            ),
        )
    ca = tls.certificates_in(contents[source.key])
    if ca != known and (problem := ca_problem(ca)):
        return Trust(
            known, Fault("CAInvalid", f"key {source.key} of {holder} {problem}; put the backend's CA there")
        )
    return Trust(ca)


async def with_current_ca(table: RouteTable, namespace: str, name: str, seconds: float) -> Endpoint | None:
    """A route's endpoint after its `caFrom` was read again. A backend can have its new certificate first."""
    if table.reread_ca is None or (route := table.routes(namespace).get(name)) is None:
        return None
    with suppress(TimeoutError):
        async with asyncio.timeout(min(seconds, REREAD_SECONDS)):
            await table.reread_ca(route)
    if table.routes(namespace).get(name) is not route:
        return None
    return endpoint if isinstance(endpoint := table.resolve(route), Endpoint) else None
