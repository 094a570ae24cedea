from fractions import Fraction

import jax
import numpy as np
import pytest

import jaxdp
from jaxdp import MDP, SolveError, Status
from tests import oracles
from tests.helpers import METHODS, assert_certified

P, R = oracles.random_model(0)
HALVES = np.full((2, 1, 2), 0.5)


@pytest.mark.parametrize("reward", [1e-36, 1e-38, -1e-38, 1e-60])
@pytest.mark.parametrize("shape", [(2,), (2, 1, 2)])
def test_rewards_that_underflow_keep_a_true_bound(float32, reward, shape):
    for rewards in (np.full(shape, reward), np.full(shape, reward, np.float32)):
        solution = jaxdp.solve(MDP(HALVES, rewards, 0.5), METHODS["value"], strict=False)
        error = abs(Fraction(float(solution.values[0])) - 2 * Fraction(float(rewards.flat[0])))
        assert error <= Fraction(float(solution.error_bound))


def test_subnormal_float64_is_not_taken_for_zero():
    with pytest.raises(SolveError, match="PRECISION"):
        jaxdp.solve(MDP(HALVES, [1e-310, 1e-310], 0.5), METHODS["value"])


def test_a_model_from_before_float64_says_so():
    with jax.enable_x64(False):
        mdp = MDP(P, R, 0.9)
    with pytest.warns(UserWarning, match="before jax_enable_x64 was switched on"):
        solution = jaxdp.solve(mdp, METHODS["value"])
    assert_certified(solution, oracles.optimal_values(P, R, 0.9)[0], tol=1e-3)
    with (
        pytest.warns(UserWarning, match="built in float32"),
        pytest.raises(SolveError, match=r"built in float32.*build it again"),
    ):
        jaxdp.solve(mdp, METHODS["value"], tol=1e-9)


def test_a_float64_model_in_float32_says_so():
    mdp = MDP(P, R, 0.9)
    with jax.enable_x64(False), pytest.raises(ValueError, match="built in float64"):
        jaxdp.solve(mdp)


def test_a_backend_without_true_float64_is_refused(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    with pytest.raises(ValueError, match="'tpu' has no true float64"):
        MDP(P, R, 0.9)


def test_only_float32_is_told_to_use_float64():
    assert not any("float64" in status.advice for status in Status)
    with jax.enable_x64(False):
        assert "use float64" in Status.PRECISION.advice
