"""How long a decision on a token is kept. tests/e2e has the real API server's decisions."""

import asyncio

import msgspec
from aiohttp import web

from proxy.budgets.budget import Budgets
from proxy.kube.api import APIError
from proxy.routing.policy import Policy
from proxy.server import scrapers
from tests.support.clock import on_fake_clock


class Cluster:
    """It knows the tokens that start with "good"."""

    def __init__(self):
        self.allows, self.error, self.asked = True, None, 0
        self.scrapers = scrapers.Scrapers(self, Budgets(Policy()))

    async def send(self, _, path, body, type_):
        await asyncio.sleep(0.01)
        if self.error:
            raise self.error
        self.asked += path.endswith("tokenreviews")
        known = body["spec"].get("token", "").startswith("good")
        return msgspec.convert({"status": {"authenticated": known, "allowed": self.allows}}, type_)

    async def status(self, token="good", address="192.0.2.1"):
        try:
            await self.scrapers.authorize(token, "team", address)
        except web.HTTPException as refusal:
            return refusal.status
        return 200


@on_fake_clock
async def test_one_question_serves_many_scrapes_until_the_decision_has_aged():
    cluster = Cluster()
    assert await asyncio.gather(*(cluster.status() for _ in range(20))) == [200] * 20
    cluster.allows = False
    await asyncio.sleep(scrapers.GRANT_SECONDS - 1)
    assert (await cluster.status(), cluster.asked) == (200, 1)
    await asyncio.sleep(2)
    assert await cluster.status() == 403
    cluster.allows = True
    assert (await cluster.status(), cluster.asked) == (403, 2)
    await asyncio.sleep(scrapers.REFUSAL_SECONDS)
    assert await cluster.status() == 200


@on_fake_clock
async def test_an_earlier_grant_outlasts_an_outage_but_not_a_refusal_to_check_it():
    cluster = Cluster()
    await cluster.status()
    cluster.error = APIError(0, "no answer")
    await asyncio.sleep(3600)
    assert (await cluster.status(), await cluster.status("good-but-new")) == (200, 503)
    cluster.error = APIError(403, "the proxy may not create tokenreviews")
    await asyncio.sleep(scrapers.REFUSAL_SECONDS)
    assert await cluster.status() == 503


@on_fake_clock
async def test_a_flood_from_one_address_leaves_room_for_others_and_one_from_many_for_known_tokens():
    cluster = Cluster()
    flood = asyncio.gather(*(cluster.status(f"bad-{number}") for number in range(500)))
    await asyncio.sleep(0.5)
    assert await asyncio.wait_for(cluster.status(address="192.0.2.2"), 0.2) == 200
    await flood

    await asyncio.sleep(scrapers.GRANT_SECONDS)
    cluster.asked = 0
    flood = asyncio.gather(*(cluster.status(f"bad-{number}", str(number)) for number in range(500)))
    await asyncio.sleep(0.1)
    assert await cluster.status() == 200
    await flood
    assert cluster.asked < scrapers.UNKNOWN_AT_ONCE + 3 * scrapers.UNKNOWN_PER_SECOND
