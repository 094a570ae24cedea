"""A concrete model compiles a fallback only if it needs it, and then gets the same answer."""

import numpy as np
import pytest

import jaxdp
from jaxdp import MDP
from tests import oracles
from tests.helpers import assert_certified


def walk(size, discount):
    """A fair walk that pays its position: the slowest of chains to mix."""
    P = (np.eye(size, k=1) + np.eye(size, k=-1)) / 2
    P[0, 0] = P[-1, -1] = 0.5
    return P[:, None], np.arange(size)[:, None] / size, discount


@pytest.mark.thorough
def test_an_easy_model_takes_one_program_and_a_hard_one_two(compilations):
    size = 701
    P, R = np.full((size, 1, size), 1 / size), np.arange(size)[:, None] / size
    jaxdp.solve(MDP(P, R, 0.9999))
    assert sum("_solve" in name for name in compilations) == 1
    model = walk(size, 1 - 1e-7)
    found = jaxdp.solve(MDP(*model), tol=1)
    assert sum("_solve" in name for name in compilations) == 2
    assert_certified(found, oracles.optimal_values(*model)[0], 1)


@pytest.mark.thorough
def test_several_classes_are_still_told_from_one():
    mdp = MDP(np.eye(5)[[1, 0, 3, 2, 0]][:, None], np.arange(5.0))
    with pytest.raises(jaxdp.SolveError, match="SEVERAL_CLASSES"):
        jaxdp.long_run(mdp, 0)
    one_class = MDP(np.eye(5)[[1, 0, 3, 4, 0]][:, None], np.arange(5.0))
    assert jaxdp.long_run(one_class, 0)["reward"] == pytest.approx(0.5)
