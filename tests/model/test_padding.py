"""Small models that share their programs give what they would with programs of their own."""

import numpy as np
import pytest
from scipy import sparse

import jaxdp
from jaxdp import MDP, SolveError, Sparse
from jaxdp.model import padding
from tests import oracles
from tests.helpers import assert_certified


@pytest.fixture(autouse=True)
def padded(monkeypatch):
    monkeypatch.setattr(padding, "UNPADDED_SHAPES", 0)
    monkeypatch.setattr(padding, "_unpadded", set())


def as_sparse(P):
    order = np.argsort(P == 0, axis=-1, kind="stable")[..., : (P > 0).sum(-1).max()]
    return Sparse(order, np.take_along_axis(P, order, -1))


FORMS = {
    "dense": lambda P: P,
    "sparse": as_sparse,
    "scipy": lambda P: Sparse.from_scipy(sparse.csr_array(P.reshape(-1, len(P))), P.shape[1]),
}


def model(seed, states, actions):
    """Each pair has three successors, or fewer where they coincide."""
    random, P = np.random.default_rng(seed), np.zeros((states, actions, states))
    np.put_along_axis(P, random.integers(states, size=(states, actions, 3)), [0.5, 0.3, 0.2], -1)
    return P / P.sum(-1, keepdims=True), random.normal(size=(states, actions))


@pytest.mark.parametrize("form", FORMS)
def test_nearby_sizes_compile_nothing(form, compilations):
    for states in range(1, 32):
        P, R = model(states, states, 1 + states % 4)
        mdp = MDP(FORMS[form](P), R, 0.9)
        solution = jaxdp.solve(mdp)
        if states == 1:
            compilations.clear()
        best = oracles.optimal_values(P, R, 0.9)[0]
        error = np.abs(np.asarray(solution.values) - best).max()
        assert error <= float(solution.error_bound) + 1e-13
        assert (np.asarray(solution.policy) == (R + 0.9 * P @ best).argmax(1)).all()
    assert not [name for name in compilations if "_solve" in name or "_prepare" in name]


@pytest.mark.mostly_thorough
@pytest.mark.parametrize("form", FORMS)
def test_the_model_and_the_solution_keep_their_own_shapes_and_labels(form, monkeypatch):
    P, R = model(0, 6, 3)
    by_successor = np.random.default_rng(1).normal(size=P.shape) - 2
    if form == "sparse":
        by_successor = np.take_along_axis(by_successor, as_sparse(P).successors, -1)

    def run():
        mdp = MDP(
            FORMS[form](P),
            by_successor,
            0.8,
            allowed=R < 1.2,
            terminal=np.arange(6) == 4,
            terminal_values=np.arange(6.0),
            states=(2, 3),
            actions=[[1.5, 0], [2.5, 0], [0, 1]],
        )
        solution = jaxdp.solve(mdp, temperature=0.5, initial_values=np.ones((2, 3)), tol=1e-11)
        arrays = mdp.pairs.payments.rows, mdp.pairs.form.probabilities, mdp.rewards, mdp.terminal
        return *arrays, mdp.facts.terms, solution.values, solution.action, solution.probabilities

    found = run()
    monkeypatch.setattr(padding, "UNPADDED_SHAPES", 9)
    for ours, own in zip(found, run(), strict=True):
        np.testing.assert_allclose(ours, own, atol=1e-10, strict=True)


@pytest.mark.thorough
def test_other_criteria_and_text_labels():
    P, R = model(2, 7, 2)
    P[..., 6] += 0.1
    mdp = MDP(P / 1.1, -np.abs(R), 1, terminal=np.arange(7) == 6, actions=["rest", "work"])
    solution, cut = jaxdp.solve(mdp), np.where(np.arange(7)[:, None, None] == 6, 0, P / 1.1)
    rewards = np.where(np.arange(7)[:, None] == 6, 0, -np.abs(R))
    best = oracles.optimal_values(cut, rewards, 1)[0]
    assert_certified(solution, best)
    assert (solution.action == np.array(["rest", "work"])[(rewards + cut @ best).argmax(1)]).all()
    assert solution.lower.shape == (7,)
    assert (jaxdp.reach(mdp, np.arange(7) == 6).lower == 1).all()
    assert jaxdp.solve_average(MDP(P / 1.1, np.full((7, 2), 3.0))).gain == pytest.approx(3)


@pytest.mark.thorough
def test_faults_are_found_and_named_in_the_models_own_terms():
    successors, chances = np.array([[[0, 1]], [[1, 2]]]), np.full((2, 1, 2), 0.5)
    with pytest.raises(ValueError, match=r"state 1, action 0: .* 2 is not from 0 to 1"):
        MDP(Sparse(successors, chances), np.zeros(2), 0.9)
    with pytest.raises(ValueError, match=r"must have shape \(2, 1, 2\)"):
        MDP(chances, np.zeros((2, 1, 3)), 0.9)
    with pytest.raises(SolveError, match="UNBOUNDED at state 0"):
        jaxdp.solve(MDP(np.eye(2)[:, None], [1.0, 0.0], 1))
