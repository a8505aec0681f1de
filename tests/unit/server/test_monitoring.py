"""What scrapes and their connections may cost."""

import asyncio
from contextlib import AsyncExitStack

import aiohttp
import pytest

from proxy.budgets.budget import Budgets
from proxy.routing.policy import Policy
from proxy.server import monitoring
from proxy.telemetry.metrics import Metrics


@pytest.fixture
def budgets():
    return Budgets(Policy())


@pytest.fixture
async def port(budgets):
    """The secure port's handler without TLS, where every token may read everything."""

    async def authorize(*_):
        pass

    metrics = Metrics()
    for route in map(str, range(200)):
        metrics.for_route("team", route).count("validating", "hook", "allowed", 1)
    server = monitoring.MonitoringServer(monitoring.Monitoring(metrics, budgets, authorize, str).secure_port)
    listening = await asyncio.get_running_loop().create_server(server, "127.0.0.1", 0)
    yield listening.sockets[0].getsockname()[1]
    listening.close()
    await server.shutdown()


async def scrape(port, query, method="GET"):
    url, headers = f"http://127.0.0.1:{port}/metrics{query}", {"Authorization": "Bearer any"}
    async with aiohttp.request(method, url, headers=headers) as answer:
        return answer.status, await answer.text()


async def test_a_scrape_is_charged_to_its_namespace_and_a_debt_holds_up_nobody_else(
    port, budgets, monkeypatch
):
    monkeypatch.setattr(monitoring, "_WAIT_SECONDS", 0.2)
    share = budgets.of("team").scrapes
    share.set_rate(1e-6)
    status, text = await scrape(port, "?namespace=team")
    assert (status, text.count("_duration_seconds_count")) == (200, 200)
    assert share.used() > 0
    assert budgets.of("team").loop.used() == budgets.of("other").scrapes.used() == 0
    share.charge(1)
    statuses = [(await scrape(port, query))[0] for query in ("?namespace=team", "?namespace=other", "")]
    assert statuses == [429, 200, 200]


async def test_head_has_no_body_and_post_is_refused(port):
    assert await scrape(port, "", "HEAD") == (200, "")
    assert (await scrape(port, "", "POST"))[0] == 405


async def test_past_the_limit_the_address_with_the_most_connections_loses_its_oldest(port, monkeypatch):
    monkeypatch.setattr(monitoring, "MAX_CONNECTIONS", 3)
    async with AsyncExitStack() as stack:

        async def connect(address):
            reader, writer = await asyncio.open_connection("127.0.0.1", port, local_addr=(address, 0))
            stack.callback(writer.close)
            return reader, writer

        modest, oldest, *_ = [await connect(f"127.0.0.{last}") for last in (2, 3, 3, 3)]
        assert await asyncio.wait_for(oldest[0].read(), 30) == b""
        modest[1].write(b"GET /absent HTTP/1.1\r\nHost: a\r\n\r\n")
        assert b"404" in await modest[0].readline()
