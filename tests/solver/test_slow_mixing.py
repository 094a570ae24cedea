"""Queues, chains and corridors too long for Krylov steps, and too large for a dense LU."""

import jax
import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import jaxdp
from jaxdp import MDP, SolveError, Sparse
from jaxdp.problems import gambler, gridworld
from tests.chains import queue, ruin, walk
from tests.helpers import assert_certified

SIZE = 3000
HEIGHT = np.arange(SIZE)


@pytest.mark.thorough
def test_a_long_queue_has_a_long_run():
    assert jaxdp.long_run(queue(SIZE, 0.48), 0)["reward"] == pytest.approx(-12, abs=1e-6)


@pytest.mark.thorough
def test_a_long_queue_has_derivatives():
    def gain(up):
        return jaxdp.solve_average(queue(SIZE, up)).gain

    def earned(up):
        return jaxdp.long_run(queue(SIZE, up), 0, start=5)["reward"]

    # The mean length is up / (1 - 2 up).
    for function in (gain, earned):
        np.testing.assert_allclose(jax.jit(jax.value_and_grad(function))(0.48), [-12, -625], 1e-6)
    np.testing.assert_allclose(jax.jacfwd(jax.grad(gain))(0.48), -62500, 1e-4)


@pytest.mark.thorough
def test_fair_ruin():
    assert_certified(jaxdp.solve(ruin(SIZE)), HEIGHT / (SIZE - 1))
    durations = HEIGHT * (SIZE - 1.0 - HEIGHT)
    assert_certified(jaxdp.solve(ruin(SIZE, cost=1.0, prize=0.0)), -durations, 1e-4, 0)
    slope = jax.grad(lambda up: jaxdp.solve(ruin(SIZE, up)).values[1000])(0.5)
    assert slope == pytest.approx(2 * durations[1000] / (SIZE - 1), rel=1e-6)


@pytest.mark.thorough
def test_a_loop_inherits_the_error_of_where_it_leads():
    # Two more states pass between themselves, until they enter a fair ruin at height 1,000.
    successors = np.stack([HEIGHT + 1, HEIGHT - 1], 1).clip(0, SIZE - 1)
    successors = np.concatenate([successors, [[SIZE + 1, 1000], [SIZE, 1000]]])[:, None]
    states = np.arange(SIZE + 2)
    mdp = MDP(Sparse(successors, np.full(successors.shape, 0.5)), 0 * states)
    solution = jaxdp.reach(mdp, states == SIZE - 1, states == 0)
    assert solution.lower[-1] <= solution.lower[1000] <= 1000 / (SIZE - 1)
    assert solution.upper[-1] >= solution.upper[1000] >= 1000 / (SIZE - 1)


@pytest.mark.thorough
def test_a_fair_gambler_whose_stakes_all_tie():
    assert_certified(jaxdp.solve(gambler(0.5, 300)), np.arange(301) / 300)


@pytest.mark.thorough
def test_a_fair_walk_in_any_numbering_spends_equal_time_everywhere():
    order = np.random.default_rng(0).permutation(200_000)
    shares = jaxdp.stationary(walk(len(order), 0.5, order=order), 0)
    assert np.abs(shares - 1 / len(order)).sum() <= 1e-6


@pytest.mark.thorough
def test_a_controlled_queue_near_discount_1_matches_a_direct_solve():
    served, discount = np.array([0.2, 0.4, 0.6]), 0.99999
    successors = np.stack([HEIGHT + 1, HEIGHT - 1, HEIGHT], 1).clip(0, SIZE - 1)[:, None]
    chances = np.stack([np.full(3, 0.35), served, 0.65 - served], 1)
    form = Sparse(*np.broadcast_arrays(successors, chances))
    mdp = MDP(form, -HEIGHT[:, None] / 100 - [0, 20, 80], discount)
    solution = jaxdp.solve(mdp)
    matrix, rewards = jaxdp.io.to_scipy(mdp), np.ravel(mdp.rewards)
    rows = 3 * HEIGHT + np.asarray(solution.policy)
    truth = linalg.spsolve(sparse.eye_array(SIZE) - discount * matrix[rows], rewards[rows])
    assert_certified(solution, truth, tol=1e-3, oracle_error=1e-10)
    assert ((rewards + discount * matrix @ truth).reshape(-1, 3).max(1) <= truth + 1e-6).all()


@pytest.mark.thorough
def test_a_long_corridor():
    cells = np.full((3, 20_000), -1.0)
    rows, columns = np.indices(cells.shape)
    solution = jaxdp.solve(gridworld(cells, [(0, 0)]))
    assert_certified(solution, -1.0 - rows - columns, tol=1e-4)


@pytest.mark.thorough
def test_the_gain_from_a_start_and_its_derivative():
    def bet(chance):
        """State 0 may bet on reaching 1, which pays 1 for ever, or settle for 0.5 a step."""
        successors = np.array([[[1, 2], [0, 0]], [[1, 1], [1, 1]], [[2, 2], [2, 2]]])
        chances = jax.numpy.broadcast_to(jax.numpy.array([chance, 1 - chance]), successors.shape)
        return MDP(Sparse(successors, chances), [[0, 0.5], [1, 1], [0, 0]])

    with pytest.raises(SolveError, match="MULTICHAIN"):
        jaxdp.solve_average(bet(0.7))
    bold, meek = (jaxdp.solve_average(bet(chance), start=0) for chance in (0.7, 0.3))
    np.testing.assert_allclose([bold.gains, meek.gains], [[0.7, 1, 0], [0.5, 1, 0]], atol=1e-12)
    assert (bold.policy[0], meek.policy[0]) == (0, 1)
    slope = jax.grad(lambda chance: jaxdp.solve_average(bet(chance), start=[0.5, 0.5, 0]).gain)
    assert slope(0.7) == pytest.approx(0.5)
