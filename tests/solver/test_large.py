"""The paths that only large models take, checked by a residual that NumPy computes."""

import numpy as np
import pytest
from scipy import sparse

import jaxdp
from jaxdp.forms.banded import Banded
from jaxdp.problems import car_rental, gridworld
from tests import oracles
from tests.helpers import assert_certified


@pytest.mark.thorough
@pytest.mark.parametrize(("requests", "axis"), [(3, 0), (3, 1), (150, 0)])
def test_a_long_factor_is_banded_if_it_is_narrow(requests, axis):
    lots = [(399, requests, requests), (24, 2, 3)][:: -1 if axis else 1]
    cars, wanted, returned = zip(*lots, strict=True)
    mdp = car_rental(cars, 7, wanted, returned, discount=0.95)
    rough, probe = (
        mdp.transitions.float32_approximation(),
        np.cos(np.arange(10_000, dtype=np.float32)),
    )
    np.testing.assert_allclose(rough.expect(probe), mdp.transitions.expect(probe), atol=1e-5)
    rough = rough.factors[axis]
    assert isinstance(rough, Banded)
    assert rough.fits == (requests == 3)
    solution = jaxdp.solve(mdp, tol=1e-8)
    first, second = (np.asarray(factor.probabilities[:, 0]) for factor in mdp.transitions.factors)
    values = np.asarray(solution.values)
    expected = (first @ values @ second.T).ravel()[mdp.transitions.afterstate]
    residual = (np.asarray(mdp.rewards) + 0.95 * expected).max(1) - values.ravel()
    assert np.abs(residual).max() / 0.05 < 1e-6
    assert solution.steps < 30


@pytest.mark.mostly_thorough
@pytest.mark.parametrize("discount", [0.999, 1])
def test_news_crosses_a_large_grid_in_few_backups(discount):
    mdp = gridworld(-np.ones((100, 100)), [(99, 99)], 0.2, discount)
    solution = jaxdp.solve(mdp)
    assert solution.steps < 60
    successors, chances = map(
        np.asarray, (mdp.transitions.successors, mdp.transitions.probabilities)
    )
    chosen, rows = (np.arange(10_000), np.ravel(solution.policy)), np.arange(10_000).repeat(3)
    chain = sparse.csc_array((chances[chosen].ravel(), (rows, successors[chosen].ravel())))
    earned = sparse.linalg.spsolve(sparse.eye_array(10_000) - discount * chain, -np.ones(10_000))
    assert (-1 + discount * (chances * earned[successors]).sum(2).max(1) - earned).max() < 1e-8
    assert_certified(solution, earned, oracle_error=1e-11)


def test_a_large_dense_tensor():
    P, R = oracles.random_model(0, states=150, actions=13)
    solution = jaxdp.solve(jaxdp.MDP(P, R, 0.9), jaxdp.ValueIteration())
    assert_certified(solution, oracles.optimal_values(P, R, 0.9)[0])


@pytest.mark.parametrize("staying", [0, 0.99], ids=["backups alone", "evaluation too"])
def test_a_large_tensor_with_few_actions(staying):
    P, R = oracles.random_model(0, states=1030, actions=2)
    P = staying * np.eye(1030)[:, None] + (1 - staying) * P
    solution = jaxdp.solve(jaxdp.MDP(P, R, 0.99))
    assert_certified(solution, oracles.optimal_values(P, R, 0.99)[0])
    assert solution.steps < 12
