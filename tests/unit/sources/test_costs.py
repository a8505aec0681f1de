"""What a tenant's objects cost a replica when they change, and who pays."""

import asyncio
import base64
from unittest import mock

from proxy.model import names, patterns
from tests.support import manifests
from tests.support.clock import on_fake_clock, until
from tests.support.memory_install import BACKEND, installed

USERS = [f"user-{number}" for number in range(20)]


def share(install, *consent, port=443):
    service = manifests.service("owner", port=port, clusterIP="127.0.0.1")
    service["metadata"]["annotations"] = {names.ALLOWED_NAMESPACES: ",".join(consent)}
    install.put("services", service)


async def started(install):
    replica = install.start()
    await until(lambda: replica.ready)
    await asyncio.sleep(10)
    return replica


@on_fake_clock
async def test_the_edit_of_a_shared_service_reaches_only_the_users_that_can_see_it():
    async with installed() as install:
        share(install, *USERS)
        for user in USERS:
            install.route(user, backend=BACKEND | {"service": BACKEND["service"] | {"namespace": "owner"}})
        replica = await started(install)

        async def told_of(*consent, **spec):
            told = set()
            with replica.table.changed.listening(told.add):
                share(install, *consent, **spec)
                await asyncio.sleep(1)
            return told

        parsed = patterns._items.cache_info().misses
        assert await told_of("user-*", *(f"other-{number}-*" for number in range(1000))) == set()
        assert patterns._items.cache_info().misses == parsed + 1
        assert await told_of(*USERS[1:]) == {USERS[0]}
        assert await told_of(*USERS[1:], port=8443) == set(USERS[1:])


@on_fake_clock
async def test_a_watch_event_is_charged_to_its_namespace():
    async with installed() as install:
        replica = await started(install)
        for resource, manifest in {
            "services": manifests.service("a", port=443, clusterIP="127.0.0.1"),
            "webhookroutes": manifests.route("b", "route", BACKEND, validating=[manifests.webhook("/")]),
            "namespaces": {"metadata": {"name": "c"}},
        }.items():
            install.put(resource, manifest)
        with mock.patch("time.thread_time", side_effect=(number / 100 for number in range(10**6))):
            await asyncio.sleep(0.001)
        assert [replica.budgets.of(name).loop.used() > 0 for name in "abcd"] == [True, True, True, False]


@on_fake_clock
async def test_a_debt_delays_the_namespaces_services_but_not_its_routes_or_anybody_else():
    async with installed() as install:
        replica = await started(install)
        table = replica.table
        replica.budgets.of("debtor").loop.charge(3)
        install.route("debtor")
        install.put("services", manifests.service("debtor", port=8443, clusterIP="127.0.0.1"))
        install.route("other")
        await until(lambda: table.routes("debtor") and table.stored_service("other", "backend"), within=1)
        assert await until(lambda: table.stored_service("debtor", "backend")) > 7
        assert table.stored_service("debtor", "backend").ports[0].port == 8443


@on_fake_clock
async def test_a_debt_delays_the_reads_of_a_ca_from_but_not_a_replicas_start():
    async with installed() as install:
        ca = base64.b64decode(BACKEND["caBundle"]).decode()
        for name in "ab":
            install.put("configmaps", {"metadata": {"name": name}, "data": {"ca.crt": ca}}, "debtor")

        def route(name):
            backend = {"service": BACKEND["service"], "caFrom": {"kind": "ConfigMap", "name": name}}
            install.route("debtor", name, backend)

        route("a")
        replica = install.start()
        replica.budgets.of("debtor").loop.charge(11)
        await until(lambda: len(getattr(replica.table.tenants.get("debtor"), "trust", ())) == 1, within=5)
        route("b")
        assert await until(lambda: len(replica.table.tenants["debtor"].trust) == 2) > 30
