"""Small tools that the tests share."""

import numpy as np
import pytest

import jaxdp

METHODS = {
    "default": None,
    "value": jaxdp.ValueIteration(),
    "in_place": jaxdp.ValueIteration(in_place=True),
    "policy": jaxdp.PolicyIteration(),
    "modified": jaxdp.ModifiedPolicyIteration(),
}


def error(solution, truth):
    values = np.asarray(solution.values, np.float64)
    return np.abs(values - np.reshape(truth, values.shape)).max()


def assert_certified(solution, truth, tol=1e-6, oracle_error=1e-13):
    """The bound meets `tol` and is true, up to the oracle's own relative error."""
    assert solution.converged
    assert solution.error_bound <= tol
    assert error(solution, truth) <= solution.error_bound + oracle_error * np.abs(truth).max()


def as_sparse(P):
    """The same rows, with the successors in reverse order."""
    successors = np.broadcast_to(np.arange(len(P))[::-1], P.shape)
    return jaxdp.Sparse(successors, P[..., ::-1])


def thorough_except(usual, cases):
    """Parameters, of which only the `usual` run by default."""
    return [
        pytest.param(
            *np.atleast_1d(case).tolist(), marks=() if case in usual else pytest.mark.thorough
        )
        for case in cases
    ]


def deterministic(successors, rewards):
    """Three states and two actions; the last state is terminal."""
    successors = np.array([*successors, [2, 2]])[..., None]
    form = jaxdp.Sparse(successors, np.ones(successors.shape))
    return jaxdp.MDP(form, np.array([*rewards, [0, 0]], float), 1, terminal=[False, False, True])
