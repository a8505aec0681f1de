"""The proxy's own write of a backend's certificate skips the webhooks. No other write does."""

import json

import pytest

from proxy.model.admission import Review
from tests.support.clock import on_fake_clock, until
from tests.support.manifests import rule, webhook
from tests.support.memory_install import installed
from tests.support.site import review

PROXY, ISSUED = "system:serviceaccount:webhook-proxy:webhook-proxy", "webhook-proxy-backend"


@pytest.mark.parametrize(
    ("user", "resource", "name", "settings", "is_reviewed"),
    [
        (PROXY, "secrets", ISSUED, {}, False),
        ("mallory", "secrets", ISSUED, {}, True),
        ("system:serviceaccount:team:webhook-proxy", "secrets", ISSUED, {}, True),
        (PROXY, "secrets", "another", {}, True),
        (PROXY, "configmaps", ISSUED, {}, True),
        (PROXY, "secrets", ISSUED, {"no_backend_certificates": True}, True),
    ],
)
@on_fake_clock
async def test_only_the_proxys_write_of_the_issued_secret_skips_webhooks(
    user, resource, name, settings, is_reviewed
):
    body = review("team", resource=resource, name=name, userInfo={"username": user})
    async with installed() as install:
        install.route("team", validating=[webhook("/", rule("secrets configmaps"))])
        table = install.start(**settings).table
        await until(lambda: table.routes("team"))
        assert bool(table.matching("validating", Review(json.dumps(body).encode()).request)) == is_reviewed
