"""The verdict rule over generated mixes, on a simulated clock. tests/e2e has the same on an API server."""

import asyncio
import random
from types import SimpleNamespace

import pytest
from pydantic.alias_generators import to_snake

from proxy.budgets import stopwatch
from proxy.routing.policy import Limits, Policy
from tests.support import mixes
from tests.support.clock import on_fake_clock
from tests.support.dispatch import CONTROLLER, Dispatch, routed
from tests.support.simulation import SimulatedBackends


async def codes_of(directory, mix, with_trials, debts):
    limits = Limits(**{to_snake(key): value for key, value in mix.budgets.items()})
    dispatch = Dispatch(directory, routed("team", **mix.hooks(with_trials)), Policy(limits=limits))

    async def code_of(write, debt):
        await asyncio.sleep(write.at)
        dispatch.budgets.of("team").loop.charge(debt)
        for type_, most in (("mutate", 6 * mixes.TIMEOUT), ("validate", mixes.TIMEOUT)):
            user = CONTROLLER if write.is_controller else "alice"
            [task] = await dispatch.start(
                type_, obj=write.obj, seconds=write.seconds or most + 0.5, user=user
            )
            if not (response := await task).allowed:
                return response.status.code
        return 201

    codes = await asyncio.gather(*map(code_of, mix.writes, debts))
    budget = dispatch.budgets.of("team")
    assert (budget.calls, budget.buffered, budget.commons.weight, budget.claims) == (0, 0, 0, set())
    return codes


@pytest.fixture(autouse=True)
def simulated(monkeypatch):
    """Work takes no time, but for the debts that the test charges."""
    monkeypatch.setattr(stopwatch, "time", SimpleNamespace(thread_time=lambda: 0))
    SimulatedBackends(monkeypatch, mixes.behave)


@pytest.mark.parametrize("seed", range(40))
@on_fake_clock
async def test_no_safeguard_chooses_a_verdict(tmp_path, seed):
    mix, rng = mixes.generate(seed), random.Random(seed)
    debts = [rng.choice([0, 0, 0, 0, 0.6]) * (seed % 2) for _ in mix.writes]
    for write, code in zip(mix.writes, await codes_of(tmp_path, mix, True, debts), strict=True):
        mix.check(write, code)


@pytest.mark.parametrize("seed", range(30))
@on_fake_clock
async def test_webhooks_on_trial_change_no_outcome(tmp_path, seed):
    """A mutator on trial delays the validation, which would then meet another load. So each type is alone."""
    mix = mixes.generate(seed)
    mix = mix._replace(enforced=dict([[*mix.enforced.items()][seed % 2]]))
    debts = [0] * len(mix.writes)
    assert await codes_of(tmp_path, mix, True, debts) == await codes_of(tmp_path, mix, False, debts)
