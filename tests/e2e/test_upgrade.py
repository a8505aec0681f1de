"""From each release to the current code and back, under a stream of permitted and forbidden writes.

Each release is tried from its recording, and also from git if history has it. A recording has no code, so
there the writes start with the first current replica, and only the manifests go back.
"""

from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from tests.support.control_plane import ControlPlane
from tests.support.definitions import CRDS
from tests.support.installation import GUARD, SECRET, conditions_of
from tests.support.releases import stored_objects
from tests.support.releases.deployment import Deployment, manifests_of
from tests.support.releases.estate import (
    ISSUED_SECRET,
    POLICY,
    RELEASED_AFTER,
    RELEASED_BEFORE,
    TAKEN,
    VALUES,
    Estate,
)
from tests.support.releases.stream import Stream
from tests.support.releases.table import CURRENT, RELEASES, Release
from tests.support.waiting import eventually

PREVIOUS = "webhookproxy.dev/previous-conversion"
SOURCES = [pytest.param((each, False), id=f"{each.version}-recorded") for each in RELEASES]
SOURCES += [pytest.param((each, True), id=f"{each.version}-from-git") for each in RELEASES if each.can_run]

# The first test of each source waits for the whole journey.
pytestmark = pytest.mark.timeout(600)


@dataclass
class Journey:
    release: Release
    manifests: list
    recording: dict
    own_conversion: dict
    stream: Stream
    # What was stored at each stage, by URL path.
    installed: dict
    upgraded: dict
    rolled_back: dict


@pytest.fixture(scope="module", params=SOURCES)
def journey(request, tmp_path_factory):
    release, from_git = request.param
    old = release.check_out(tmp_path_factory.mktemp("release")) if from_git else None
    manifests = manifests_of(old, VALUES) if old else release.recorded("manifests.yaml")
    with ExitStack() as stack:
        plane = stack.enter_context(ControlPlane(tmp_path_factory.mktemp("plane")))
        deployment = stack.enter_context(Deployment(plane, manifests))
        estate = stack.enter_context(Estate(plane, release))
        if old:
            deployment.roll_to(old)
            estate.populate(old)
        else:
            stored_objects.restore(estate, release.recorded("stored.yaml"))
        recording, installed = stored_objects.record(estate), estate.stored()
        if not old:
            deployment.apply(manifests_of(CURRENT, VALUES))
            deployment.roll_to(CURRENT)
        for write in estate.permitted_writes().values():  # The API server has yet to load a changed CRD.
            eventually(lambda write=write: [write()])

        with Stream(estate) as stream:
            stream.phase = "upgrade"
            if old:
                deployment.apply(manifests_of(CURRENT, VALUES))
                deployment.roll_to(CURRENT, stream.keeps_flowing)
            estate.wait_for_the_leader()
            upgraded = estate.stored()
            estate.release(CURRENT, RELEASED_AFTER)

            stream.phase = "rollback"
            deployment.apply(manifests)
            if old:
                deployment.roll_to(old, stream.keeps_flowing)
                estate.wait_for_the_leader()
            stream.keeps_flowing()
        rolled_back = estate.stored()
    print(f"{stream.rounds} rounds, each with every kind of write")
    return Journey(
        release, manifests, recording, estate.own_conversion, stream, installed, upgraded, rolled_back
    )


@pytest.fixture(params=["upgraded", "rolled_back"])
def later(request, journey):
    return getattr(journey, request.param)


def holds(whole, part):
    """Whether `whole` is `part`, but for fields that were added, as a newer CRD's defaults are."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def marks_in(stored):
    annotations = stored[GUARD]["metadata"].get("annotations", {})
    return {key: crd for key, crd in annotations.items() if key.startswith("released.webhookproxy.dev/")}


def mark_of(crd, stored):
    return {f"released.webhookproxy.dev/{stored[f'{CRDS}/{crd}']['metadata']['uid']}": crd}


def test_the_recording_is_what_the_release_installs_and_stores(journey):
    assert journey.manifests == journey.release.recorded("manifests.yaml")
    assert journey.recording == journey.release.recorded("stored.yaml")


def test_no_forbidden_write_is_admitted(journey):
    assert journey.stream.admitted_forbidden == []
    assert journey.stream.refused_for_another_cause == []


def test_no_permitted_write_or_conversion_fails(journey):
    assert journey.stream.failed_permitted == []


def test_routes_keep_their_specs_and_never_stop_being_ready(journey, later):
    routes = {path: each for path, each in journey.installed.items() if each["kind"] == "WebhookRoute"}
    assert routes
    for path, before in routes.items():
        after = later[path]
        assert after["metadata"]["uid"] == before["metadata"]["uid"]
        assert holds(after["spec"], before["spec"])
        if before["metadata"]["name"] not in (RELEASED_BEFORE, RELEASED_AFTER):
            ready = conditions_of(after)["Ready"]
            assert (ready["status"], ready["observedGeneration"]) == ("True", after["metadata"]["generation"])
            assert ready["lastTransitionTime"] == conditions_of(before)["Ready"]["lastTransitionTime"]


def test_the_certificate_secrets_keep_their_data_and_a_policy_its_spec(journey, later):
    for path, part in ((SECRET, "data"), (ISSUED_SECRET, "data"), (POLICY, "spec")):
        if path in journey.installed:
            assert holds(later[path][part], journey.installed[path][part])


def test_a_taken_crd_stays_taken_and_remembers_its_own_conversion(journey, later):
    before, after = (each[f"{CRDS}/{TAKEN}"] for each in (journey.installed, later))
    assert after["spec"]["conversion"]["webhook"]["clientConfig"]["service"]["name"] == "webhook-proxy"
    assert after["metadata"]["annotations"][PREVIOUS] == before["metadata"]["annotations"][PREVIOUS]


def test_a_crd_that_the_release_handed_back_is_not_taken_again(journey, later):
    assert holds(marks_in(later), mark_of(RELEASED_BEFORE, later))
    assert later[f"{CRDS}/{RELEASED_BEFORE}"]["spec"]["conversion"] == journey.own_conversion


def test_the_current_code_restores_the_conversion_that_the_release_saved_and_a_rollback_leaves_it(journey):
    path = f"{CRDS}/{RELEASED_AFTER}"
    assert journey.upgraded[path]["spec"]["conversion"] != journey.own_conversion
    assert journey.rolled_back[path]["spec"]["conversion"] == journey.own_conversion
    assert PREVIOUS not in journey.rolled_back[path]["metadata"].get("annotations", {})
    assert holds(marks_in(journey.rolled_back), mark_of(RELEASED_AFTER, journey.rolled_back))
