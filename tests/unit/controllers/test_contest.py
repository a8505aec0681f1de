"""Another writer of a taken CRD's conversion, over minutes. tests/e2e/test_conversion.py has the real one."""

import asyncio
import copy
import itertools

from proxy.controllers.conversion.controller import CALM_SECONDS, LONGEST_WAIT
from tests.support.certificates import identity
from tests.support.clock import on_fake_clock, until
from tests.support.memory_install import installed

CRDS, ORDERS = "customresourcedefinitions", "orders.shop.example"
THEIRS = identity("operator").ca_bundle
OWNS_CA = {"f:spec": {"f:conversion": {"f:webhook": {"f:clientConfig": {"f:caBundle": {}}}}}}
OWNS_STRATEGY = {"f:spec": {"f:conversion": {".": {}, "f:strategy": {}}}}
FLAGS = {"conversion": [f"{ORDERS}=home"]}


async def take(install):
    install.put(CRDS, {"metadata": {"name": ORDERS, "annotations": {"inject": "true"}}, "spec": {}})
    install.route("home", conversion=[{"crd": ORDERS}])
    install.start(**FLAGS)
    await until(lambda: install.reason("home") == "Ready")
    install.requests.clear()


def is_ours(install):
    return install.get(CRDS, ORDERS)["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"] != THEIRS


def overwrite(install):
    crd = copy.deepcopy(install.get(CRDS, ORDERS))
    crd["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"] = THEIRS
    crd["metadata"]["managedFields"] = [
        {"manager": "helm", "fieldsV1": OWNS_STRATEGY},
        {"manager": "injector", "fieldsV1": OWNS_CA},
    ]
    install.put(CRDS, crd)


async def inject(install, seconds):
    for _ in range(10 * seconds):
        if is_ours(install):
            overwrite(install)
        await asyncio.sleep(0.1)


@on_fake_clock
async def test_the_proxy_tries_ever_more_rarely_and_recovers_once_the_other_writer_stops():
    async with installed() as install:
        await take(install)
        await inject(install, 260)
        gaps = [round(b.at - a.at) for a, b in itertools.pairwise(install.writes(CRDS))]
        assert gaps == [1, 6, 11, 21, 41, 61, 61]
        assert install.readiness("home")["message"].startswith('field manager "injector" keeps')
        assert len(install.writes("webhookroutes")) == 1, "the status flapped"

        await until(lambda: is_ours(install), within=LONGEST_WAIT + 1)
        await until(lambda: install.reason("home") == "Ready", within=CALM_SECONDS + 2)


@on_fake_clock
async def test_changes_that_are_far_apart_are_each_undone_at_once():
    async with installed() as install:
        await take(install)
        for _ in range(5):
            await asyncio.sleep(CALM_SECONDS + 2)
            overwrite(install)
            await until(lambda: is_ours(install), within=0.5)
        assert install.writes("webhookroutes") == []


@on_fake_clock
async def test_removing_an_annotation_ends_the_wait():
    async with installed() as install:
        await take(install)
        await inject(install, 50)
        crd = copy.deepcopy(install.get(CRDS, ORDERS))
        del crd["metadata"]["annotations"]["inject"]
        install.put(CRDS, crd)
        await until(lambda: is_ours(install), within=0.5)


@on_fake_clock
async def test_a_contested_crd_does_not_keep_a_new_replica_from_serving():
    async with installed() as install:
        await take(install)
        await inject(install, 50)
        replica = install.start(**FLAGS)
        await until(lambda: replica.ready, within=5)
