"""A large table is used as it was given, with a scale for each row, if that is safe."""

import jax
import numpy as np
import pytest

import jaxdp
from tests import oracles


@pytest.fixture
def arrays():
    return oracles.random_model(0, states=400, actions=14)


def assert_same_model(mdp, P, R):
    values = np.cos(np.arange(len(P)))
    np.testing.assert_allclose(jaxdp.q_values(mdp, values), R + 0.9 * P @ values, atol=1e-13)
    np.testing.assert_allclose(mdp.transitions, P * np.isfinite(R)[..., None], atol=1e-15)


def test_rounded_rows_are_normalised_by_their_scales(arrays):
    P, R = arrays
    rounded = P * (1 + 5e-6 * np.sin(np.arange(14)))[:, None]
    mdp = jaxdp.MDP(rounded, R, 0.9)
    assert np.array_equal(mdp.pairs.form.form.probabilities, rounded)
    rows = mdp.pairs.form.rows()
    np.testing.assert_allclose(rows.probabilities, P * np.isfinite(R)[..., None], atol=1e-15)
    assert_same_model(mdp, P, R)


@pytest.mark.parametrize("passed_as", [np.asarray, jax.device_put])
def test_changing_the_memory_afterwards_changes_nothing(arrays, passed_as):
    P, R = arrays
    memory = np.empty(P.nbytes + 64, np.uint8)
    aligned = np.ndarray(P.shape, P.dtype, memory, -memory.ctypes.data % 64)
    aligned[:] = P
    mdp = jaxdp.MDP(passed_as(aligned), R, 0.9)
    aligned[:] = 0
    assert_same_model(mdp, P, R)


def test_ignored_rows_do_not_widen_the_bound(arrays):
    P, R = arrays
    sure = np.where(np.isfinite(R)[..., None], P.max(2, keepdims=True) == P, 1 / 400) * 1.000004
    sure[0] = 1 / 400
    assert jaxdp.MDP(sure, R, 0.9, terminal=np.arange(400) == 0).facts.terms == 2


def test_the_structure_depends_on_the_shape_alone(arrays):
    P, R = arrays
    unclean = np.where(np.isfinite(R)[..., None], P, np.nan)
    traced = jax.eval_shape(lambda rewards: jaxdp.MDP(P, rewards, 0.9), R)
    models = [jaxdp.MDP(P, R, 0.9), jaxdp.MDP(unclean, R, 0.9), traced]
    assert len(set(map(jax.tree.structure, models))) == 1


def test_a_forbidden_row_may_hold_nan_and_an_allowed_one_may_not(arrays):
    P, R = arrays
    given = np.where(np.isfinite(R)[..., None], P, np.nan)
    assert_same_model(jaxdp.MDP(given, R, 0.9), P, R)
    with pytest.raises(ValueError, match="negative or not finite"):
        jaxdp.MDP(given, np.zeros_like(R), 0.9)


def test_a_row_that_does_not_sum_to_one_is_named(arrays):
    P, R = arrays
    P[321, 5], R[321, 5] = P[321, 5] / 2, 0
    with pytest.raises(ValueError, match=r"state 321, action 5: the probabilities sum to 0\.5"):
        jaxdp.MDP(P, R, 0.9)


@pytest.mark.parametrize("stray", [0, -5], ids=["in range", "impossible stray"])
def test_rewards_by_successor(stray):
    rng = np.random.default_rng(0)
    shape = (2**15, 4, 16)
    successors, chances = rng.integers(shape[0], size=shape), rng.dirichlet(np.ones(15), shape[:2])
    chances, rewards = np.pad(chances, [(0, 0), (0, 0), (0, 1)]), rng.normal(size=shape)
    successors[..., -1] = stray
    mdp = jaxdp.MDP(jaxdp.Sparse(successors, chances * 1.000004), rewards, 0.9)
    values = rng.normal(size=shape[0])
    expected = (chances * (rewards + 0.9 * values[successors])).sum(2)
    np.testing.assert_allclose(jaxdp.q_values(mdp, values), expected, atol=1e-13)
