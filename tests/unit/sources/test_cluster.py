"""What the route table keeps of a cluster's objects."""

import asyncio
import gc
import tracemalloc

import pytest

from proxy.model.admission import Request, Resource
from proxy.sources import routes
from tests.support.clock import on_fake_clock, until
from tests.support.manifests import service, webhook
from tests.support.memory_install import BACKEND, MUTATING, installed


@on_fake_clock
async def test_a_route_that_cannot_be_compiled_closes_its_own_namespace_and_says_why(monkeypatch):
    def compile_stored(metadata, spec):
        return original(metadata, spec) if metadata.namespace != "odd" else 1 / 0

    original = routes.compile_stored
    monkeypatch.setattr(routes, "compile_stored", compile_stored)
    async with installed() as install:
        install.route("odd", validating=[webhook("/", failurePolicy="Ignore")])
        install.route("other")
        table = install.start().table
        await until(lambda: install.reason("other") == "Ready")
        assert install.reason("odd") == "InvalidSpec"
        assert "every write here is refused" in install.readiness("odd")["message"]
        direct = install.entries("odd")[0]
        assert (direct["failurePolicy"], direct["rules"][0]["resources"]) == ("Fail", ["*/*"])
        pod = Request("uid", Resource(version="v1", resource="pods"), "DELETE", namespace="odd")
        assert [table.resolve(hook.route).reason for hook in table.matching("validating", pod)] == [
            "InvalidSpec"
        ]


@on_fake_clock
async def test_a_service_that_cannot_be_read_fails_its_routes_and_an_odd_status_does_not_matter():
    async with installed() as install:
        install.start()
        install.put("webhookroutes", install.route("team") | {"status": {"observedGeneration": "one"}})
        await until(lambda: install.reason("team") == "Ready")
        install.put("services", service("team", ports="none"))
        await until(lambda: install.reason("team") == "ServiceUnsupported")
        assert "cannot be read" in install.readiness("team")["message"]


@on_fake_clock
async def test_another_spec_under_the_same_generation_is_noticed():
    """That is what a restore of etcd and a second edit leave."""
    async with installed() as install:
        stored = install.route("team")
        install.start()
        await until(lambda: install.entries("team"))
        install.put("webhookroutes", stored | {"spec": {"backend": BACKEND, "mutating": [webhook("/")]}})
        await until(lambda: install.entries("team", MUTATING))


@pytest.mark.parametrize(
    "spec",
    [
        {"clusterIP": "None", "selector": {f"k{number}": "" for number in range(110_000)}},
        {"clusterIP": "127.0.0.1", "selector": {f"k{number}": "" for number in range(110_000)}},
        {
            "clusterIP": "127.0.0.1",
            "ports": [{"port": number, "protocol": "UDP"} for number in range(1, 30_000)],
        },
    ],
    ids=["headless", "selector", "ports"],
)
@on_fake_clock
async def test_a_huge_service_takes_next_to_no_memory(spec):
    async with installed() as install:
        replica = install.start()
        await until(lambda: replica.ready)
        tracemalloc.start()
        install.put("services", service("team", **spec))
        await until(lambda: "team" in replica.table.tenants)
        await asyncio.sleep(31)  # The watch that carried it has ended.
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert kept < 256 * 1024
