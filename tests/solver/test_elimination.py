"""Large tables skip the actions that cannot win; the answers must not show it."""

import jax
import numpy as np
import pytest
from scipy import sparse

import jaxdp
from jaxdp.bellman import elimination
from jaxdp.bellman.operator import Bellman
from tests import oracles
from tests.helpers import assert_certified

STATES, ACTIONS, WIDTH = 6000, 30, 12


@pytest.fixture(autouse=True)
def only_on_a_cpu():
    if jax.default_backend() != "cpu":
        pytest.skip("actions are eliminated only on a CPU")


def ring(seed):
    """Moves of a few states at a time, so that the best actions keep changing."""
    rng = np.random.default_rng(seed)
    shape = (STATES, ACTIONS, WIDTH)
    moves = rng.integers(-9, 10, (STATES, ACTIONS, 1)) + rng.integers(-2, 3, shape)
    successors = (np.arange(STATES)[:, None, None] + moves) % STATES
    chances = rng.dirichlet(np.ones(WIDTH), shape[:2])
    rewards = rng.normal(size=shape[:2]) + np.sin(np.arange(STATES) / 40)[:, None]
    rewards[:, 1:][rng.random((STATES, ACTIONS - 1)) < 0.2] = -np.inf
    rewards[7, 1:] = -np.inf
    return successors, chances, rewards


@pytest.mark.thorough
def test_a_finite_horizon_with_terminal_states_and_ends():
    successors, chances, rewards = ring(0)
    terminal, ends = np.arange(STATES) % 97 == 0, successors % 89 == 0
    form = jaxdp.Sparse(successors, chances, ends)
    mdp = jaxdp.MDP(form, rewards, 0.8, terminal=terminal, terminal_values=3.0)
    assert elimination.is_worthwhile(Bellman.of(mdp))
    final = np.cos(np.arange(STATES))
    solution = jaxdp.solve_finite(mdp, 25, final)

    values = [np.where(terminal, 3, final)]
    for time in reversed(range(25)):
        q = rewards + 0.8 * (chances * ~ends * values[0][successors]).sum(2)
        values.insert(0, np.where(terminal, 3, q.max(1)))
        assert (solution.policy[time] == q.argmax(1))[~terminal].all()
    assert_certified(solution, np.array(values), oracle_error=1e-14)


def test_the_policy_is_the_best_for_its_own_values():
    successors, chances, rewards = ring(1)
    solution = jaxdp.solve(jaxdp.MDP(jaxdp.Sparse(successors, chances), rewards, 0.97), tol=1e-9)
    chosen, rows = (np.arange(STATES), np.asarray(solution.policy)), np.arange(STATES).repeat(WIDTH)
    chain = sparse.csc_array((chances[chosen].ravel(), (rows, successors[chosen].ravel())))
    earned = sparse.linalg.spsolve(sparse.eye_array(STATES) - 0.97 * chain, rewards[chosen])
    assert ((rewards + 0.97 * (chances * earned[successors]).sum(2)).max(1) - earned).max() < 1e-11
    assert_certified(solution, earned, 1e-9)


def test_a_dense_tensor_with_tied_actions_from_a_poor_start():
    P, R = oracles.random_model(0, states=400, actions=14)
    P[::9, 1], R[::9, :2] = P[::9, 0], 5
    mdp = jaxdp.MDP(P, R, 0.9)
    assert elimination.is_worthwhile(Bellman.of(mdp))
    start = np.where(np.isfinite(R), R, np.inf).argmin(1)
    start[::9] = 1
    solution = jaxdp.solve(mdp, jaxdp.ValueIteration(), initial_policy=start)
    assert_certified(solution, oracles.optimal_values(P, R, 0.9)[0])
    assert (solution.policy[::9] == 1).all()
