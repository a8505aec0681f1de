"""A route's endpoint after a certificate error."""

from proxy.routing.store import REREAD_SECONDS
from proxy.routing.table import Endpoint, RouteTable

__all__ = ["REREAD_SECONDS", "with_current_ca"]


async def with_current_ca(table: RouteTable, namespace: str, name: str, seconds: float) -> Endpoint | None:
    route = table.routes(namespace).get(name)
    return await table.resolve_again(route, seconds) if route else None
