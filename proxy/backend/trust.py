"""What a backend is trusted by: a bundle, or a `caFrom` whose Secret or ConfigMap has been looked up."""

import asyncio
from contextlib import suppress

from proxy.routing.table import Endpoint, RouteTable

# The API server takes milliseconds to answer a read. A call that would fail anyway waits this long for it.
REREAD_SECONDS = 1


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
