"""Every form gives the same answer, by every method and criterion."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest
from scipy import sparse

import jaxdp
from jaxdp import MDP, Factored, Sparse
from jaxdp.backend import tuning
from tests import forms, oracles
from tests.helpers import METHODS, assert_certified, thorough_except

THETAS = np.random.default_rng(0).uniform(0, 2, (4, 2))
every_form = pytest.mark.parametrize("form", forms.FORMS)


@pytest.fixture(autouse=True)
def uneven_blocks(monkeypatch):
    for name in ("CPU", "ACCELERATOR"):
        small = dataclasses.replace(getattr(tuning, name), block_entries=5 * 36)
        monkeypatch.setattr(tuning, name, small)


_PAIRS = list(itertools.product(forms.FORMS, METHODS))
# These two methods use all of a form's own code; the others use none besides.
_USUAL = [pair for pair in _PAIRS if pair[0] == "dense" or pair[1] in ("default", "in_place")]


@pytest.mark.mostly_thorough
@pytest.mark.parametrize(("form", "method"), thorough_except(_USUAL, _PAIRS))
def test_discounted(form, method):
    for theta, discount in zip(THETAS, [0.2, 0.9, 0.99, 0.9], strict=True):
        solution = jaxdp.solve(forms.build(form, theta, discount), METHODS[method])
        assert_certified(solution, oracles.optimal_values(*forms.dense_model(theta), discount)[0])


@pytest.mark.mostly_thorough
@pytest.mark.parametrize("form", thorough_except(["dense", "scipy", "factored"], forms.FORMS))
def test_total_reward(form):
    for theta in THETAS[:, ::-1] / 3:
        solution = jaxdp.solve(forms.build(form, theta, 1, episodic=True))
        best = oracles.linear_programme(*forms.dense_model(theta, episodic=True))
        assert_certified(solution, best, oracle_error=1e-10)


@pytest.mark.mostly_thorough
@every_form
def test_average_reward(form):
    for theta in THETAS:
        P, R = forms.dense_model(theta)
        solution = jaxdp.solve_average(forms.build(form, theta, None))
        assert abs(solution.gain - oracles.best_gain(P, R)) - 1e-10 <= solution.error_bound <= 1e-6
        chosen = np.arange(12), np.ravel(solution.policy)
        earned = oracles.limit_matrix(P[chosen]) @ R[chosen]
        assert (earned >= solution.gain - 3 * solution.error_bound - 1e-12).all()


@every_form
def test_finite_horizon_equals_quantecon(form):
    from quantecon.markov import DiscreteDP, backward_induction

    P, R = forms.dense_model(THETAS[0])
    final = np.arange(12.0)
    values, policies = backward_induction(DiscreteDP(R, P, 0.95), 7, final)
    solution = jaxdp.solve_finite(forms.build(form, THETAS[0], 0.95), 7, final.reshape(3, 4))
    assert solution.values.shape == (8, 3, 4)
    assert_certified(solution, values, tol=1e-12, oracle_error=1e-15)
    assert np.array_equal(solution.policy.reshape(7, 12), policies)


@pytest.mark.mostly_thorough
@every_form
def test_temperature_and_stochastic_policies(form):
    mdp, (P, R) = forms.build(form, THETAS[1], 0.95, True), forms.dense_model(THETAS[1], True)
    solution = jaxdp.solve(mdp, temperature=0.7)
    values, weights = oracles.soft_values(P, R, 0.95, 0.7)
    assert_certified(solution, values)
    found = np.reshape(jaxdp.action_probabilities(mdp, solution), (12, 3))
    np.testing.assert_allclose(found[~forms.TERMINAL], weights[~forms.TERMINAL], atol=1e-6)
    evaluated = jaxdp.evaluate(mdp, solution, METHODS["in_place"])
    found = np.where(forms.TERMINAL[:, None], weights, found)
    assert_certified(evaluated, oracles.policy_values(P, R, 0.95, found))


@pytest.mark.mostly_thorough
@every_form
def test_simulation_and_the_stationary_distribution(form):
    mdp, (P, R) = forms.build(form, THETAS[2], 0.9), forms.dense_model(THETAS[2])
    weights = forms.ALLOWED / forms.ALLOWED.sum(1, keepdims=True)
    shares = oracles.limit_matrix(np.einsum("sa,sat->st", weights, P))[0]
    policy = weights.reshape(3, 4, 3)
    np.testing.assert_allclose(jaxdp.stationary(mdp, policy).ravel(), shares, atol=1e-9)
    path = jaxdp.simulate(mdp, policy, jax.random.key(0), (0, 0), 20_000)
    states = np.ravel_multi_index(tuple(path.states.T), forms.SHAPE)
    assert (P[states[:-1], path.actions, states[1:]] > 0).all()
    np.testing.assert_allclose(path.rewards, R[states[:-1], path.actions], atol=1e-12)
    np.testing.assert_allclose(np.bincount(states, minlength=12) / len(states), shares, atol=0.015)


@pytest.mark.parametrize("form", ["scipy", "factored", "custom"])
def test_rewards_by_successor(form):
    P, _ = forms.dense_model(forms.THETA)
    rewards = np.random.default_rng(1).normal(size=P.shape)
    transitions = forms.build(form, forms.THETA, 0.9).transitions
    mdp = MDP(transitions, np.where(P > 0, rewards, np.nan), allowed=forms.ALLOWED, states=(3, 4))
    np.testing.assert_allclose(mdp.rewards, np.where(forms.ALLOWED, (P * rewards).sum(2), -np.inf))


def test_three_axes_with_one_that_stays():
    rng = np.random.default_rng(3)
    first, last = rng.dirichlet(np.ones(2), 3), rng.dirichlet(np.ones(4), 2)
    afterstate, rewards = rng.integers(3 * 3 * 2, size=(24, 2)), rng.normal(size=(24, 2))
    P = np.kron(np.kron(first, np.eye(3)), last)[afterstate]
    as_sparse = Sparse(np.broadcast_to(np.arange(4), (2, 1, 4)), last[:, None])
    for factor, states in [(last, None), (as_sparse, (2, 3, 4))]:
        mdp = MDP(Factored(afterstate, [first, None, factor]), rewards, 0.9, states=states)
        assert_certified(
            jaxdp.solve(mdp, METHODS["modified"]), oracles.optimal_values(P, rewards, 0.9)[0]
        )


def test_one_full_row_does_not_make_a_matrix_dense():
    states = 30_000
    matrix = sparse.vstack([np.full((1, states), 1 / states), sparse.eye_array(states - 1, states)])
    mdp = MDP(Sparse.from_scipy(matrix, 1), np.arange(states) % 2, 0.5)
    assert sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(mdp)) < 40 * matrix.nnz
    exact = np.zeros(states)
    for _ in range(60):
        exact = np.arange(states) % 2 + 0.5 * (matrix @ exact)
    assert_certified(jaxdp.solve(mdp, METHODS["in_place"]), exact)


@pytest.mark.parametrize("form", [form for form in forms.FORMS if form != "recomputed"])
def test_rows(form):
    rows = forms.build(form, forms.THETA, 0.9).pairs.form.rows()
    if form in ("scipy", "factored", "custom"):
        assert rows is None
        return
    tensor = (np.eye(12)[rows.successors] * rows.probabilities[..., None]).sum(2)
    P, _ = forms.dense_model(forms.THETA)
    np.testing.assert_allclose(tensor, P * forms.ALLOWED[..., None], atol=1e-15)
    assert rows.ends is None


def test_an_even_matrix_has_rows_and_takes_rewards_like_itself():
    P = np.array([[[0.5, 0, 0.5]], [[0, 1, 0]], [[0.25, 0.75, 0]]])
    mdp = MDP(Sparse.from_scipy(sparse.csr_array(P[:, 0]), 1), np.arange(9.0).reshape(3, 1, 3))
    assert mdp.rewards.ravel().tolist() == [1, 4, 6.75]
    assert mdp.transitions.rows().successors[:, 0].tolist() == [[0, 2], [1, 0], [0, 1]]


def test_a_form_that_lacks_a_member_is_named():
    class Incomplete(jaxdp.Form):
        shape = (2, 1)

    with pytest.raises(TypeError, match=r"Incomplete.*expect"):
        Incomplete()


def test_a_field_may_be_named_rows():
    class Longer(forms.Matrix):
        rows: jax.Array
        other: jax.Array

    assert Longer(np.ones(2), 2).rows.tolist() == [1, 1]
    with pytest.raises(TypeError, match="rows"):
        forms.Matrix()
