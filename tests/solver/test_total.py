"""Discount 1, beyond the hard cases."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdp
from jaxdp import MDP, SolveError, Sparse, Status
from jaxdp.problems import car_rental, grid_4x3
from tests import oracles
from tests.helpers import assert_certified, deterministic


@pytest.mark.thorough
def test_a_loop_whose_rewards_cancel_is_not_certified():
    with pytest.raises(SolveError, match="UNCERTIFIED"):
        jaxdp.solve(deterministic([[1, 2], [0, 2]], [[1, 0], [-1, -5]]))


def test_a_loop_that_barely_loses_or_gains():
    losing = jaxdp.solve(deterministic([[0, 2], [0, 2]], [[-1e-9, -1], [-1e-9, -5]]))
    assert_certified(losing, [-1, -1 - 1e-9, 0])
    with pytest.raises(SolveError, match="UNBOUNDED at state"):
        jaxdp.solve(deterministic([[0, 2], [0, 2]], [[1e-9, 1], [0, 5]]))


def test_the_first_of_tied_actions_is_returned():
    # From state 0, the direct way looks better until state 1's value is known.
    mdp = deterministic([[1, 2], [2, 2]], [[0, 1], [1, -1]])
    assert jaxdp.solve(mdp).policy[:2].tolist() == [0, 0]
    assert jaxdp.solve(mdp, initial_policy=np.array([1, 0, 0])).policy[:2].tolist() == [1, 0]


def test_a_tied_action_that_never_ends_is_passed_over():
    solution = jaxdp.solve(deterministic([[1, 2], [1, 2]], [[0, 1], [0, 1]]))
    assert_certified(solution, [1, 1, 0])
    assert solution.policy[1] == 1


def test_a_small_difference_is_no_tie_beside_a_large_value():
    solution = jaxdp.solve(deterministic([[2, 2], [2, 2]], [[1e-12, 2e-12], [1e6, 1e6]]))
    assert solution.policy[:2].tolist() == [1, 0]


@pytest.mark.thorough
def test_a_tied_action_too_slow_to_certify_is_passed_over():
    # Waiting also wins for certain, but only after 1e12 steps.
    chances = np.array([[[1 - 1e-12, 1e-12], [0, 1]], [[0, 1], [0, 1]]])
    mdp = MDP(chances, np.zeros((2, 2)), 1, terminal=[False, True], terminal_values=[0, 1])
    solution = jaxdp.solve(mdp, jaxdp.PolicyIteration())
    assert_certified(solution, [1, 1])
    assert solution.policy[0] == 1


@pytest.mark.thorough
def test_a_step_limit_holds():
    with pytest.raises(SolveError, match="MAX_STEPS"):
        jaxdp.solve(grid_4x3(), jaxdp.ValueIteration(), max_steps=3)


@pytest.mark.thorough
def test_a_batch_may_mix_discounts():
    discounts = [0.9, 1.0, 1.0, 1.5]
    rewards = [-0.04, -0.04, 0.1, -0.04]
    batch = jax.vmap(lambda r, d: jaxdp.solve(grid_4x3(r, 0.2, d)))(
        *jnp.array([rewards, discounts])
    )
    assert batch.status.tolist() == [0, 0, Status.UNBOUNDED, Status.INVALID_DISCOUNT]
    np.testing.assert_allclose(
        batch.values[:2, 2, 0], [0.296466541094377, 0.7053082191780822], atol=1e-6
    )


def test_a_discounted_program_holds_no_code_for_discount_1():
    def loops(discount):
        program = jax.make_jaxpr(lambda d: jaxdp.solve(car_rental(2, 1, discount=discount(d))))(0.9)
        return str(program).count("while[")

    assert loops(lambda d: d) == loops(lambda d: 0.9) < loops(lambda d: 1.0)


@pytest.mark.thorough
def test_an_ending_transition_pays_and_stops():
    successors, chances = np.zeros((1, 1, 2), int), np.array([[[0.75, 0.25]]])
    form = Sparse(successors, chances, ends=np.array([[[False, True]]]))
    for discount in (1, 0.5):
        solution = jaxdp.solve(MDP(form, np.array([[[1.0, 5.0]]]), discount))
        assert_certified(solution, [2 / (1 - 0.75 * discount)])


@pytest.mark.thorough
def test_a_temperature_at_discount_1():
    P, R = oracles.random_model(3)
    terminal = np.arange(12) % 3 == 0
    solution = jaxdp.solve(MDP(P, R - 3, 1, terminal=terminal), temperature=0.5)
    P[terminal], R[terminal] = 0, [3, -np.inf, -np.inf]
    values, weights = oracles.soft_values(P, R - 3, 1, 0.5)
    assert_certified(solution, values)
    np.testing.assert_allclose(solution.probabilities[~terminal], weights[~terminal], atol=1e-9)
