"""One scan, from the routes to the report."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from proxy.kube.api import API, APIError, connect
from proxy.kube.discovery import DiscoveryReader
from proxy.model import names, wire
from proxy.model.messages import CommandError
from proxy.model.objects import Object
from proxy.model.stored import StoredRoute
from proxy.routing.route import Hook, compile_stored
from proxy.tools.scan.client import Client
from proxy.tools.scan.plan import note_unknown, plan_for
from proxy.tools.scan.replay import Replay
from proxy.tools.scan.report import ScanReport
from proxy.tools.scan.workloads import MAKERS


class Options(NamedTuple):
    kubeconfig: Path | None
    context: str | None
    namespaces: list[str] | None  # Empty means the context's, and None all.
    routes: list[str]  # Empty means all.
    qps: float


class Listed(NamedTuple):
    version: tuple[str, int]  # Its uid and generation.
    hooks: list[Hook]
    unready: str  # Why it is not Ready, if it is not.


async def scan(options: Options) -> ScanReport:
    """Raises CommandError if it cannot begin. What goes wrong later is in the report."""
    async with connect(options.kubeconfig, options.context) as api:
        return await scan_with(api, options)


async def scan_with(api: API, options: Options) -> ScanReport:
    discovery = DiscoveryReader(api)
    await discovery.refresh()
    if not discovery.current.get(names.GROUP, names.VERSION, names.PLURAL):
        raise CommandError("this cluster serves no WebhookRoutes; is webhook-proxy installed there?")
    named = options.namespaces
    namespaces = await _routed_namespaces(api, options.qps) if named is None else named or [api.namespace]
    only = namespaces[0] if named is not None and len(namespaces) == 1 else None
    clients = [Client(api, each, options.qps) for each in namespaces]
    found = {client: await list_routes(client, options.routes) for client in clients}
    if missing := [name for name in options.routes if not any(name in each for each in found.values())]:
        scope = f"namespace {only} has" if only else "these namespaces have"
        raise CommandError(f"{scope} no route {', '.join(missing)}")
    for client in clients:
        if named is not None and not found[client]:
            await _require_namespace(api, client.namespace)

    report = ScanReport(only, sum(len(route.hooks) for each in found.values() for route in each.values()))
    try:
        for client, routes in found.items():
            await _replay(client, list(_replays(client, routes, discovery, report)))
            _note_changes(client.namespace, routes, await list_routes(client, options.routes), report)
    except* APIError as errors:
        report.skip_route(only or "", "", "Stopped", f"the scan stopped early: {errors.exceptions[0]}")
    return report


async def _routed_namespaces(api: API, qps: float) -> list[str]:
    routes = Client(api, "", qps).items(f"/apis/{names.API_VERSION}/{names.PLURAL}", metadata_only=True)
    return sorted({wire.read(Object, each).metadata.namespace async for each in routes})


async def _require_namespace(api: API, name: str) -> None:
    """A list in a namespace that does not exist is empty, so a misspelt name would pass the scan."""
    with suppress(APIError):  # A user who may list its routes, but not read it, has a RoleBinding in it.
        if await api.find(f"/api/v1/namespaces/{name}", Object) is None:
            raise CommandError(f"there is no namespace {name}")


def _replays(
    client: Client, routes: dict[str, Listed], discovery: DiscoveryReader, report: ScanReport
) -> Iterator[Replay]:
    hooks = [hook for route in routes.values() for hook in route.hooks]
    unready = {name for name, route in routes.items() if route.unready}
    for name in unready:
        report.skip_route(client.namespace, name, "RouteNotReady", routes[name].unready)
    note_unknown(hooks, discovery.unknown(), report)
    for served, wanted in sorted(plan_for(hooks, discovery.current, report).items()):
        yield Replay(client, served, wanted, unready, report)
        for maker in MAKERS.get((served.group, served.resource), ()):
            if "CREATE" in wanted and discovery.current.get(maker.group, maker.version, maker.resource):
                yield Replay(client, served, {"CREATE": wanted["CREATE"]}, unready, report, maker)


async def _replay(client: Client, replays: list[Replay]) -> None:
    title = TextColumn(f"Scanning {client.namespace}")
    columns = (title, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    shown = sys.stderr.isatty()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not shown) as progress:
        task = progress.add_task("", total=None)
        if shown:
            progress.update(task, total=await _count(client, replays))
        for replay in replays:
            await replay.run(lambda: progress.advance(task))


async def _count(client: Client, replays: list[Replay]) -> int:
    count = 0
    for replay in replays:
        with suppress(APIError):  # The scan itself will meet it, and report it.
            async for _ in client.items(client.path(replay.listed), metadata_only=True):
                count += 1
    return count


def _note_changes(
    namespace: str, before: dict[str, Listed], after: dict[str, Listed], report: ScanReport
) -> None:
    def states(routes: dict[str, Listed]) -> set[tuple[str, object]]:
        return {(name, (route.version, not route.unready)) for name, route in routes.items()}

    for name, _ in states(before) ^ states(after):
        report.skip_route(namespace, name, "RouteChanged", "it changed during the scan; scan again")


async def list_routes(client: Client, only: list[str]) -> dict[str, Listed]:
    """By name: those in `only`, or else all that have an admission webhook."""
    routes = {}
    path = f"/apis/{names.API_VERSION}/namespaces/{client.namespace}/{names.PLURAL}"
    async for item in client.items(path):
        stored = wire.read(StoredRoute, item)
        metadata = stored.metadata
        route = compile_stored(metadata, wire.decode(wire.anything, stored.spec))
        hooks = [hook for _, hook in route.admission_hooks()]
        if metadata.name in only if only else hooks or route.fault:
            unready = route.fault.message if route.fault else _unready(stored)
            routes[metadata.name] = Listed((metadata.uid, metadata.generation), hooks, unready)
    return routes


def _unready(stored: StoredRoute) -> str:
    for condition in stored.read_status().conditions:
        if (condition.type, condition.observed_generation) == ("Ready", stored.metadata.generation):
            return "" if condition.status == "True" else f"{condition.reason}: {condition.message}"
    return "the proxy has not acted on its latest change; wait for the condition Ready"
