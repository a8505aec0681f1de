"""The fault test's check excuses a write only within a stated window."""

import itertools

import pytest

from tests.support.faults.history import ADMITTED, DENIED, Episode, Generation, History, Write
from tests.support.faults.plan import API_SERVER, CUT, KILL, PAUSE, REPLICA, Fault, faults

ROUTE = Generation(
    "team", "first", "validating", "configmaps", sent=100, stored=101, ready=102, superseded=150
)


def episode(part, kind, began, ended):
    return Episode(Fault(part, kind, (0,), calm=0, seconds=ended - began), began, ended)


@pytest.mark.parametrize(
    ("began", "outcome", "episodes", "is_violation"),
    [
        pytest.param(103, ADMITTED, [], True, id="with no fault"),
        pytest.param(103, DENIED, [], False, id="denied"),
        pytest.param(101.5, ADMITTED, [], False, id="begun before Ready"),
        pytest.param(149.5, ADMITTED, [], False, id="ended after the next change"),
        pytest.param(103, ADMITTED, [episode(REPLICA, CUT, 99, 140)], True, id="cut off just before"),
        pytest.param(104, ADMITTED, [episode(REPLICA, CUT, 103, 140)], True, id="cut off after Ready"),
        pytest.param(103, ADMITTED, [episode(REPLICA, CUT, 80, 90)], True, id="mended long before"),
        pytest.param(103, ADMITTED, [episode(REPLICA, KILL, 99, 104)], True, id="a killed replica"),
        pytest.param(103, ADMITTED, [episode(API_SERVER, KILL, 95, 99)], True, id="a broken watch"),
        pytest.param(121, ADMITTED, [episode(API_SERVER, PAUSE, 99, 120)], False, id="a late API server"),
        pytest.param(123, ADMITTED, [episode(API_SERVER, PAUSE, 99, 120)], True, id="one that caught up"),
        pytest.param(121, ADMITTED, [episode(API_SERVER, PAUSE, 103, 120)], True, id="one that knew"),
    ],
)
def test_an_admitted_write_is_a_violation_unless_a_window_explains_it(began, outcome, episodes, is_violation):
    write = Write(ROUTE, server=0, began=began, ended=began + 1, outcome=outcome)
    history = History(stale_seconds=7, writes=[write], episodes=episodes)
    assert history.violations() == [write] * is_violation


@pytest.mark.parametrize("part", [REPLICA, API_SERVER])
def test_the_seed_decides_the_faults(part):
    first, again, other = (list(itertools.islice(faults(seed, part, 7), 20)) for seed in "112")
    assert first == again != other
