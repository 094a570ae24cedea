"""Faults that users report in other solvers. The rest stand with their features:

a silent cap on iterations      solvers/test_solve.py, test_a_step_limit_is_loud
a hang on Taxi                  io/test_libraries.py, test_gymnasium_at_discount_1
rounded probabilities refused   models/test_validation.py, test_rounded_probabilities_are_accepted
sparse input made dense         models/test_forms.py, test_one_full_row_does_not_make_a_matrix_dense
a charge for cars not moved     problems/test_car_rental.py, test_only_cars_that_move_are_charged
"""

import numpy as np
import pytest

import jaxdp
from jaxdp import MDP
from jaxdp.problems import car_rental
from tests import oracles
from tests.helpers import METHODS, assert_certified

P, R = oracles.random_model(0)


def test_value_and_policy_iteration_give_the_same_values():
    mdp = MDP(P, R + 10, 0.999)
    by_value, by_policy = (jaxdp.solve(mdp, METHODS[name]) for name in ("value", "policy"))
    assert np.abs(by_value.values - by_policy.values).max() <= 2e-6


@pytest.mark.parametrize("method", METHODS)
def test_all_zero_rewards(method):
    assert_certified(jaxdp.solve(MDP(P, np.zeros((12, 3)), 0.9), METHODS[method]), np.zeros(12), 0)


def test_policy_iteration_does_not_cycle_on_ties():
    values = np.random.default_rng(0).normal(size=12)
    mdp = MDP(P, values[:, None] - 0.99 * P @ values, 0.99)
    solution = jaxdp.solve(mdp, METHODS["policy"])
    assert_certified(solution, values, oracle_error=1e-12)
    run = jaxdp.history(mdp, METHODS["policy"], 5)
    assert solution.steps == 2
    assert (run.policy == run.policy[0]).all()


@pytest.mark.thorough
def test_float32_does_not_stall_on_the_wrong_action(float32):
    best = oracles.optimal_values(*oracles.car_rental_tensor(), 0.9999)[1]
    for method in ("value", "policy", "modified"):
        solution = jaxdp.solve(car_rental(discount=0.9999), METHODS[method])
        assert np.array_equal(solution.policy.ravel(), best)
