import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import jaxdp
from jaxdp import MDP, Factored, Sparse, Status
from jaxdp.model import validation
from tests import oracles
from tests.helpers import as_sparse, assert_certified

P, R = oracles.random_model(4, forbid=0)
VALUE = jaxdp.ValueIteration()


def changed(array, index, value):
    array = np.array(array)
    array[index] = value
    return array


def test_rounded_probabilities_are_accepted():
    rows = np.array(
        [[[0.06, 0.94, 0]], [[0.333333, 0.333333, 0.333333]], [[0.9, 0.1, 1 - 0.9 - 0.1]]]
    )
    np.testing.assert_allclose(MDP(rows, [1, 2, 3], 0.9).transitions.sum(-1), 1, atol=1e-15)


def test_long_float32_rows_get_more_room():
    rows = np.full((1000, 1, 1000), 1.00004e-3)
    assert MDP(rows.astype(np.float32), np.zeros(1000), 0.9).dtype == np.float64
    with pytest.raises(ValueError, match=r"sum to 1\.00004"):
        MDP(rows, np.zeros(1000), 0.9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MDP(P.transpose(1, 0, 2), R, 0.9), r"pymdptoolbox.*transpose\(1, 0, 2\)"),
        (lambda: MDP(P.transpose(0, 2, 1), R, 0.9), r"\[S, next S, A\]"),
        (lambda: MDP(P.transpose(2, 1, 0), R, 0.9), r"\[next S, A, S\]"),
        (lambda: MDP(P, R.T, 0.9), "swapped"),
        (lambda: MDP(P, R[0], 0.9), "rewards must have shape"),
        (lambda: MDP(P, R[..., None], 0.9), "rewards by successor"),
        (lambda: MDP(P, R, [0.5, 0.9]), "use vmap or sweep"),
        (lambda: MDP(P, R, 0.9, states=(5, 2)), "labels have 10"),
        (lambda: MDP(P, R, 0.9, actions=[1, 2, 1]), "label 1 twice"),
        (lambda: MDP(P, R, 0.9, terminal=[3]), r"terminal must have shape \(12,\)"),
        (lambda: MDP(P, R, 0.9, terminal=np.arange(12)), "not a list of indices"),
        (lambda: MDP(P, R, 0.9, terminal=np.arange(12) == 4, terminal_values=np.nan), "state 4"),
        (lambda: MDP(P, R, 0.9, metrics={"reward": R}), "cannot be named"),
        (lambda: MDP(sparse.eye_array(3), R, 0.9), "Sparse.from_scipy"),
        (lambda: Sparse(P, P), "integer indices"),
        (lambda: Sparse.from_scipy(sparse.eye_array(3), 2), r"\[S \* 2, S\]"),
        (lambda: MDP(Factored([[0], [1]], [np.ones((2, 3)) / 3]), [0, 0]), "lead to a grid"),
        (lambda: MDP(Factored([[0], [2]], [np.eye(2)]), [0, 0]), "state 1, action 0: a successor"),
        (lambda: MDP(Factored([[0], [1]], [[[1, 0], [0.5, 0]]]), [0, 0]), "state 1, .* sum to 0.5"),
        (lambda: jaxdp.solve(MDP(P, R)), "no discount"),
        (lambda: MDP(P, R).replace(allowed=R > 0), "build a new MDP"),
        (lambda: MDP(P, R, actions=[1, 2, 3 * 10**9]), "32-bit"),
        (lambda: MDP(P, R, actions=[1e-7, 1e-6, 1e9]).action_index(4e-7), "unknown action"),
        (lambda: MDP(Factored([[0]] * 2, [jnp.bfloat16([[0.1, 0.9]] * 2)]), [0, 1]), "sum to"),
    ],
)
def test_bad_models_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("successor", [-1, 12, 2**32 + 1])
def test_a_successor_out_of_range_counts_only_if_it_can_happen(successor):
    form, (s, a, k) = as_sparse(P), np.argwhere(P[..., ::-1] == 0)[0]
    MDP(Sparse(changed(form.successors.astype(int), (s, a, k), successor), form.probabilities), R)
    stray = Sparse(changed(form.successors.astype(int), (7, 1), successor), form.probabilities)
    labels = {"states": {"row": list("abc"), "column": [10, 20, 30, 40]}, "actions": list("xyz")}
    with pytest.raises(ValueError, match=r"state \('b', 40\), action 'y': a successor is outside"):
        MDP(stray, R, **labels)


def test_traced_faults_become_statuses():
    tensors = np.stack([P, changed(P, (1, 1), 0), changed(P, (1, 1, 0), np.nan), P, P])
    rewards = np.stack([R, R, R, changed(R, (0, 0), np.inf), changed(R, 5, -np.inf)])
    batch = jax.vmap(lambda P, R: jaxdp.solve(MDP(P, R, 0.9), VALUE, strict=False))(
        tensors, rewards
    )
    assert [Status(status).name for status in batch.status.tolist()] == [
        "CONVERGED",
        "INVALID_ROW_SUM",
        "INVALID_PROBABILITY",
        "INVALID_REWARD",
        "NO_ACTION",
    ]
    assert np.isnan(batch.values[1:]).all()


def test_labels():
    mdp = MDP(P, R, 0.9, states={"a": [0.1, 0.2, 0.3], "b": 4}, actions=[[0, 1], [1, 0], [1, 1]])
    solution = jaxdp.solve(mdp, VALUE)
    assert solution.action.shape == (3, 4, 2)
    assert np.array_equal(mdp.action_index(solution.action), solution.policy)
    with pytest.raises(ValueError, match=r"unknown action \[0 0\]"):
        mdp.action_index([0, 0])
    named = mdp.replace(actions=["wait", "go", "sell"])
    assert np.array_equal(named.action_index(jaxdp.solve(named, VALUE).action), solution.policy)
    assert mdp.replace(actions=[0.3, 0.1, 0.2]).action_index(0.1 + 0.2) == 0


def test_replace_checks_and_rebuilds():
    mdp = MDP(P, R, 0.9, terminal=np.arange(12) == 0, terminal_values=3.0)
    with pytest.raises(ValueError, match="state 2, action 1"):
        mdp.replace(rewards=changed(R, (2, 1), np.nan))
    truth = oracles.optimal_values(changed(P, 0, 0), changed(2 * R, 0, 3), 0.5)[0]
    assert_certified(jaxdp.solve(mdp.replace(rewards=2 * R, discount=0.5), VALUE), truth)
    with jax.enable_x64(False):
        narrowed = jaxdp.solve(mdp.replace(rewards=2 * R).replace(discount=0.5), VALUE)
    assert_certified(narrowed, truth, tol=1e-3)


def test_a_model_too_large_for_memory_is_refused_before_it_is_made(monkeypatch):
    monkeypatch.setattr(validation, "tabulate", None)
    tensor = np.broadcast_to(1e-6, (10**6, 2, 10**6))
    with pytest.raises(ValueError, match=r"needs 16,000\.\d GB .* from_function"):
        MDP(tensor, jnp.zeros(10**6), 0.9)
