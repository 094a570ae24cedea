"""Finite horizons, average reward and temperatures, beyond what every form shares."""

import functools

import jax
import numpy as np
import pytest
from scipy import special

import jaxdp
from jaxdp import MDP, SolveError, Status
from tests import oracles
from tests.helpers import METHODS, assert_certified, error

P, R = oracles.random_model(6)


def test_a_finite_horizon_with_a_temperature_and_terminal_states():
    terminal = np.arange(12) == 3
    mdp = MDP(P, R, 1, terminal=terminal, terminal_values=5.0)
    solution = jaxdp.solve_finite(mdp, 4, -1.0, temperature=2.0)
    values = np.where(terminal, 5.0, -1.0)
    for t in reversed(range(4)):
        q = R + P @ values
        np.testing.assert_allclose(jaxdp.q_values(mdp, solution)[t][~terminal], q[~terminal])
        chances = jaxdp.action_probabilities(mdp, solution)[t]
        np.testing.assert_allclose(chances[~terminal], special.softmax(q / 2, 1)[~terminal])
        values = np.where(terminal, 5.0, 2 * special.logsumexp(q / 2, 1))
        assert np.abs(solution.values[t] - values).max() <= solution.error_bound


def test_a_horizon_of_zero():
    solution = jaxdp.solve_finite(MDP(P, R, 0.9), 0, 2.0)
    assert (solution.values.tolist(), solution.policy.shape) == ([[2.0] * 12], (0, 12))


def test_the_float32_bound_of_a_long_horizon(float32):
    values = np.zeros(12)
    for _ in range(300):
        values = (R + 0.999 * P @ values).max(1)
    solution = jaxdp.solve_finite(MDP(P, R, 0.999), 300)
    assert np.abs(solution.values[0] - values).max() <= solution.error_bound


def test_a_soft_gain_is_the_limit_of_soft_values():
    solution = jaxdp.solve_average(MDP(P, R), temperature=0.5)
    limit = 1e-7 * oracles.soft_values(P, R, 1 - 1e-7, 0.5)[0]
    np.testing.assert_allclose(limit, solution.gain, atol=2e-6)


def test_a_barely_better_class_is_worth_a_costly_move():
    moves = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]]], float)
    solution = jaxdp.solve_average(MDP(moves, [[1, -100], [1 + 1e-5, -100]]))
    assert abs(solution.gain - (1 + 1e-5)) <= solution.error_bound <= 1e-6
    assert solution.policy.tolist() == [1, 0]


def test_a_fair_game_is_worth_nothing():
    mdp = MDP(jaxdp.Sparse([[[0, 0]]], [[[0.5, 0.5]]]), [[[1.0, -1.0]]], 0.9)
    for solution in (jaxdp.solve(mdp), jaxdp.solve_finite(mdp, 3), jaxdp.solve_average(mdp)):
        assert_certified(solution, np.zeros(solution.values.shape), tol=1e-12)


@pytest.mark.thorough
def test_one_huge_reward_does_not_hide_different_gains(float32):
    with pytest.raises(SolveError):
        jaxdp.solve_average(MDP(np.eye(3)[[0, 1, 0]][:, None], [1, 1.5, -1e6]))


@pytest.mark.thorough
def test_tied_actions_under_the_average_criterion():
    slow = 0.999 * np.eye(12)[:, None] + 0.001 * P
    bias = np.random.default_rng(0).normal(size=12)
    mdp = MDP(slow, 2 + bias[:, None] - slow @ bias - [0, 0, 1e-5])
    best = jaxdp.optimal_actions(mdp, jaxdp.solve_average(mdp, METHODS["value"]))
    assert best.tolist() == [[True, True, False]] * 12


def test_an_ended_episode_gains_nothing():
    terminal = np.arange(12) == 0
    solution = jaxdp.solve_average(MDP(P, R - 5, terminal=terminal, terminal_values=9.0))
    assert abs(solution.gain) <= solution.error_bound <= 1e-6
    stay = np.eye(12)[:, None].repeat(3, 1)
    with pytest.raises(SolveError, match="differs between states"):
        jaxdp.solve_average(MDP(stay, np.ones(12), terminal=terminal, terminal_values=9.0))


@pytest.mark.mostly_thorough
@pytest.mark.parametrize("method", METHODS)
def test_every_method_with_a_temperature(method):
    for temperature in (0.01, 1, 50):
        solution = jaxdp.solve(MDP(P, R, 0.95), METHODS[method], temperature=temperature)
        assert_certified(solution, oracles.soft_values(P, R, 0.95, temperature)[0])


def test_temperatures_under_vmap():
    mdp = MDP(P, R, 0.9)
    batch = jax.vmap(lambda t: jaxdp.solve(mdp, temperature=t))(np.array([0.0, -1.0]))
    assert batch.status.tolist() == [0, Status.INVALID_ARGUMENT]
    hard = jax.tree.map(lambda leaf: leaf[0], batch)
    assert error(hard, oracles.optimal_values(P, R, 0.9)[0]) <= hard.error_bound


def test_other_criteria_in_a_sweep():
    options = {"build": lambda scale: MDP(P, R * scale, 1), "grid": {"scale": [1, 2]}}
    average = jaxdp.sweep(**options, solve=jaxdp.solve_average)
    np.testing.assert_allclose(average.gain, np.array([1, 2]) * oracles.best_gain(P, R), atol=1e-6)
    finite = jaxdp.sweep(**options, solve=functools.partial(jaxdp.solve_finite, horizon=2))
    assert finite.value.dims == ("scale", "time", "state")
    np.testing.assert_allclose(finite.value[1, 0], 2 * (R + P @ R.max(1)).max(1))
