"""Replicas and API servers are killed, paused, cut off and restarted at random, while routes come and go.

FAULT_SEED and FAULT_SECONDS choose the run. `make faults` makes a long one.
"""

import os
from contextlib import ExitStack

import pytest

from tests.support.control_plane import ControlPlane
from tests.support.faults.history import ADMITTED, DENIED, History
from tests.support.faults.plan import REPLICA
from tests.support.faults.rig import Rig
from tests.support.faults.workload import Workload
from tests.support.manifests import webhook
from tests.support.tenant import Tenant
from tests.support.waiting import eventually

SEED = os.environ.get("FAULT_SEED") or "1"
SECONDS = float(os.environ.get("FAULT_SECONDS") or 50)
WATCH_TIMEOUT = 2
STALE_SECONDS = WATCH_TIMEOUT + 10  # The longest that a replica which is cut off goes on admitting.


def assert_it_recovers(rig, workload, tenant):
    for replica in rig.parts[REPLICA]:
        replica.process.wait_until(lambda replica=replica: replica.process.ready)
    last = workload.new_generation(tenant)
    tenant.route("last", validating=[webhook(f"/{last.name}")])

    def is_right_through_both_servers():
        attempts = [(server, tenant, last.resource, by) for server in (0, 1) for by in (None, last)]
        return [workload.write(*each).outcome for each in attempts] == [ADMITTED, DENIED] * 2

    eventually(is_right_through_both_servers)


@pytest.mark.timeout(SECONDS + 400)
def test_no_write_is_admitted_that_a_ready_route_forbids_and_the_cluster_recovers(tmp_path):
    history = History(STALE_SECONDS)
    with ExitStack() as stack:
        plane = stack.enter_context(ControlPlane(tmp_path))
        plane.install()
        tenants = [stack.enter_context(Tenant(plane)) for _ in range(10)]
        rig = stack.enter_context(Rig(plane, f"--watch-timeout={WATCH_TIMEOUT}", "--lease-duration=3"))
        workload = Workload(plane, rig, tenants, history, SEED)
        try:
            workload.run(SECONDS)
        finally:
            print(f"\nFAULT_SEED={SEED} FAULT_SECONDS={SECONDS:g}\n{history.summary()}")

        violations = history.violations()
        first_of_each_route = {each.forbidden_by.name: each for each in reversed(violations)}
        stories = "\n".join(map(history.story_of, reversed(first_of_each_route.values())))
        assert len(violations) == 0, f"forbidden writes were admitted. The first of each route:\n{stories}"

        # A cluster that refused everything, or a run that was all windows, would prove nothing.
        telling = [each for each in history.checked() if not history.window_of(each)]
        assert {each.server for each in telling if each.outcome == DENIED} == {0, 1}
        assert_it_recovers(rig, workload, tenants[0])
