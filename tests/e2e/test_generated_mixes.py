"""The verdict rule over generated mixes, through the API server. `make mixes` runs many more of them."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import mixes
from tests.support.backend import Reply
from tests.support.dispatch import CONTROLLER
from tests.support.manifests import policy

POLICIES = "/apis/webhookproxy.dev/v1alpha1/webhookroutepolicies"
FIRST, COUNT = int(os.environ.get("MIX_SEED", 1)), int(os.environ.get("MIXES", 2))


def behaviour(call):
    seconds, response = mixes.behave(call.path, call.object)
    call.backend.released.wait(seconds)
    return response or Reply(b"broken", 500)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_no_safeguard_chooses_a_verdict(cluster, tenant, seed):
    mix, name = mixes.generate(seed), tenant.namespace
    hooks = mix.hooks()
    tenant.backend.behaviours = {hook["path"]: behaviour for each in hooks.values() for hook in each}
    person, controller = tenant.api, cluster.client(user=CONTROLLER, groups=["system:masters"])

    def code_of(write):
        time.sleep(write.at)  # This shapes the load, and waits for nothing.
        path = tenant.path("configmaps") + (f"?timeout={write.seconds}s" if write.seconds else "")
        try:
            return (controller if write.is_controller else person).post(path, write.obj).status
        except ConnectionError:
            if not write.seconds:
                raise
            return 504  # At the writer's deadline, the API server sometimes hangs up instead.

    tenant.api.post(POLICIES, policy(name, {"kubernetes.io/metadata.name": name}, budgets=mix.budgets)).ok()
    try:
        tenant.route(**hooks)
        with ThreadPoolExecutor(len(mix.writes)) as pool:
            codes = list(pool.map(code_of, mix.writes))
    finally:
        tenant.api.delete(f"{POLICIES}/{name}").ok()
    stored = {each["metadata"]["name"] for each in tenant.api.get(tenant.path("configmaps")).ok()["items"]}
    for write, code in zip(mix.writes, codes, strict=True):
        mix.check(write, 201 if write.obj["metadata"]["name"] in stored else code)
