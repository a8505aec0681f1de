"""What reviews hold is counted, for their namespace and for the replica."""

import asyncio
import base64
import json

import pytest
import yaml

from proxy.budgets.budget import MAX_TOTAL_BUFFERED_BYTES
from proxy.cel.worker import MAX_MEMORY_BYTES
from proxy.routing.policy import MIB
from tests.support.dispatch import Dispatch, routed, settled
from tests.support.manifests import config_map, webhook
from tests.support.tools import ROOT

pytestmark = pytest.mark.timeout(60)

LARGE = config_map(data={"text": "x" * MIB})
OLD = {"admissionReviewVersions": ["v1beta1"]}


async def finish(network, reviews):
    while network.waiting:
        network.waiting[0].answer(allowed=True)
        await settled()
    return await asyncio.gather(*reviews)


async def test_sixteen_webhooks_of_another_version_share_one_counted_copy(tmp_path, network):
    dispatch = Dispatch(tmp_path, routed("team", validating=[webhook(f"/{n}", **OLD) for n in range(16)]))
    reviews = await dispatch.start(obj=LARGE)
    assert (len(network.waiting), len({id(call.body) for call in network.waiting})) == (16, 1)
    assert dispatch.budgets.of("team").buffered // MIB == 2
    assert dispatch.budgets.commons.weight // MIB == 2 + 16 + 2  # With what the sockets and TLS may hold.
    await finish(network, reviews)
    assert dispatch.budgets.commons.weight == 0


async def test_a_patched_review_is_counted_in_place_of_the_one_before(tmp_path, network):
    dispatch = Dispatch(tmp_path, routed("team", mutating=[webhook(f"/{n}") for n in range(4)]))
    reviews = await dispatch.start("mutate", obj=LARGE)
    for number in range(3):
        patch = json.dumps([{"op": "add", "path": "/data/n", "value": str(number)}]).encode()
        network.waiting[0].answer(allowed=True, patchType="JSONPatch", patch=base64.b64encode(patch).decode())
        await settled()
        assert dispatch.budgets.of("team").buffered // MIB == 2
    await finish(network, reviews)


async def test_decoded_labels_are_counted(tmp_path, network):
    hook = webhook("/a", objectSelector={"matchLabels": {"0": ""}})
    dispatch = Dispatch(tmp_path, routed("team", validating=[hook]))
    reviews = await dispatch.start(obj=config_map(labels=dict.fromkeys(map(str, range(50_000)), "")))
    assert dispatch.budgets.of("team").buffered > 8 * MIB
    await finish(network, reviews)


async def test_when_memory_is_full_the_heaviest_namespace_makes_room_and_cannot_take_it_back(
    tmp_path, network
):
    names = ("heavy", "middling", "light")
    objects = [each for name in names for each in routed(name, validating=[webhook(f"/{name}")])]
    dispatch = Dispatch(tmp_path, objects, max_bytes=13 * MIB)
    heavy = await dispatch.start(namespace="heavy", obj=LARGE, count=4)
    others = await dispatch.start(namespace="middling", obj=LARGE, count=2)
    assert len(network.waiting) == 6
    others += await dispatch.start(namespace="light", obj=LARGE)
    heavy += await dispatch.start(namespace="heavy", obj=LARGE)
    assert sorted(call.path for call in network.waiting) == ["/heavy"] * 3 + ["/light"] + ["/middling"] * 2
    assert dispatch.budgets.commons.weight <= 13 * MIB
    assert all(each.allowed for each in await finish(network, others))
    refusals = [each.status for each in await asyncio.gather(*heavy) if not each.allowed]
    assert [(each.code, "--max-total-buffered-bytes" in each.message) for each in refusals] == [
        (429, True)
    ] * 2
    assert (dispatch.budgets.commons.weight, dispatch.budgets.commons.claims) == (0, set())


def test_the_total_and_the_workers_leave_room_in_the_charts_memory_limit():
    values = yaml.safe_load((ROOT / "deploy/chart/values.yaml").read_text())
    limit = int(values["resources"]["limits"]["memory"].removesuffix("Mi")) * MIB
    assert values["maxTotalBufferedBytes"] == MAX_TOTAL_BUFFERED_BYTES
    assert limit - values["conditionWorkers"] * MAX_MEMORY_BYTES - MAX_TOTAL_BUFFERED_BYTES >= 448 * MIB
