"""What can be checked of the GPU path without a GPU."""

import re

import jax
import numpy as np
import pytest

import jaxdp
from jaxdp.backend.batching import narrowing_loop
from jaxdp.backend.tuning import ACCELERATOR
from jaxdp.problems import car_rental, grid_4x3
from tests import forms, oracles

pytestmark = pytest.mark.usefixtures("accelerator_tuning")


def measured(x):
    mdp = car_rental(move_cost=x, discount=x / 4)
    solution = jaxdp.solve(mdp)
    return solution.values[0, 0] + jaxdp.long_run(mdp, solution)["lost"]


PROGRAMS = {
    "gradient": jax.grad(measured),
    "total": lambda x: jaxdp.solve(forms.build("dense", x * forms.THETA, x, episodic=True)).values,
    "average": lambda x: jaxdp.solve_average(forms.build("recomputed", x * forms.THETA, None)).gain,
    "finite": lambda x: (
        jaxdp.solve_finite(forms.build("scipy", x * forms.THETA, x), 3, temperature=x).values
    ),
}


@pytest.mark.mostly_thorough
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_lower_for_cuda_with_full_precision_and_no_callback(name, float32):
    traced = jax.jit(jax.vmap(PROGRAMS[name])).trace(np.ones(1024 if name == "average" else 8))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    contractions = re.findall(r"stablehlo\.dot_general.*", text)
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in contractions)
    assert contractions or name in ("average", "finite")
    assert "callback" not in text


@pytest.mark.thorough
def test_a_lockstep_batch_gives_the_same_answers():
    rewards, discounts = np.array([[-0.04, -0.04, 0.1, np.nan], [0.9, 1, 1, 0.9]])
    batch = jax.jit(jax.vmap(lambda r, d: jaxdp.solve(grid_4x3(r, 0.2, d))))(rewards, discounts)
    assert batch.status.tolist() == [0, 0, jaxdp.Status.UNBOUNDED, jaxdp.Status.INVALID_REWARD]
    np.testing.assert_allclose(batch.values[:2, 2, 0], [0.296466541094, 0.705308219178], atol=1e-6)


@pytest.mark.thorough
def test_a_lockstep_gradient():
    def value(scale):
        return jaxdp.solve(jaxdp.MDP(P, scale * R, 0.99)).values[0]

    P, R = oracles.random_model(0, forbid=0)
    slopes = jax.jit(jax.vmap(jax.grad(value)))(np.array([1.0, -2.0]))
    expected = [sign * oracles.optimal_values(P, sign * R, 0.99)[0][0] for sign in (1, -1)]
    np.testing.assert_allclose(slopes, expected, rtol=1e-8)


def test_a_wide_batch_does_not_idle_behind_its_slowest_members():
    width = jax.custom_batching.custom_vmap(lambda x: x * 0 + 1)
    width.def_vmap(lambda count, _, x: (x * 0 + count, True))

    def work(steps):
        def step(state):
            return state[0] - 1, state[1] + width(steps)

        return narrowing_loop(ACCELERATOR, lambda state: state[0] > 0, step, (steps, 0 * steps))[1]

    steps = np.where(np.arange(8192) % 16 == 7, 3, np.arange(8192) % 2)
    steps[[5, 5000]] = 9
    expected = {0: 0, 1: 8192, 3: 8192 + 2 * 1024, 9: 8192 + 2 * 1024 + 6 * 128}
    assert jax.jit(jax.vmap(work))(steps).tolist() == [expected[count] for count in steps]


@pytest.mark.thorough
def test_a_narrowed_batch_gives_each_member_its_own_answer():
    P, R = oracles.random_model(0)
    discounts = np.random.default_rng(0).uniform(0, 0.999, 1024) ** 4
    batch = jax.jit(jax.vmap(lambda d: jaxdp.solve(jaxdp.MDP(P, R, d, continuing=True))))(discounts)
    truth = [oracles.optimal_values(P, R, discount)[0] for discount in discounts]
    assert (np.abs(batch.values - np.array(truth)).max(1) <= batch.error_bound + 1e-11).all()
    assert batch.converged.all()
    assert 0 < (batch.steps == batch.steps.max()).sum() < 128
