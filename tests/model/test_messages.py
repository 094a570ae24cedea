"""A message names the true cause, and a remedy that works."""

import numpy as np
import pytest
from scipy import sparse

import jaxdp
from jaxdp import MDP, Factored, Sparse
from jaxdp.problems import car_rental, gridworld

EVEN = np.full((3, 3, 3), 1 / 3)


def message_of(call, *arguments, **options):
    with pytest.raises((ValueError, TypeError)) as caught:
        call(*arguments, **options)
    return str(caught.value)


def test_transposing_is_advised_only_where_it_works():
    assert "transpose" not in message_of(MDP, EVEN, np.full(3, np.nan))
    assert "transpose" not in message_of(MDP, np.full((2, 3, 3), 0.2), np.zeros(3))
    tensor = np.random.default_rng(0).dirichlet(np.ones(3), (3, 2))
    for axes in [(1, 0, 2), (1, 2, 0), (0, 2, 1), (2, 1, 0)]:
        advice = message_of(MDP, tensor.transpose(axes), np.zeros(3)).split("transitions.")[-1]
        mended = eval(f"given.{advice}", {"given": tensor.transpose(axes)})
        assert np.array_equal(mended, tensor)


def test_a_row_of_zeros_points_to_allowed():
    message = message_of(MDP, EVEN * (np.arange(3) != 1)[:, None], np.zeros(3))
    assert "forbid it with allowed" in message
    assert "transpose" not in message


def test_action_labels_as_a_policy_point_to_action_index():
    mdp = car_rental(4, 2)
    for labels in (0, np.full((5, 5), -1)):
        assert "action_index" in message_of(mdp.under, labels)
    named = MDP(EVEN, np.zeros(3), actions=["a", "b", "c"])
    assert "action_index" in message_of(named.under, ["a", "a", "b"])


def test_a_stray_successor_is_shown():
    steps = np.array([1, -5, 0])[:, None, None]
    assert "-5 is not from 0 to 2" in message_of(MDP, Sparse(steps, np.ones((3, 1, 1))), np.ones(3))
    assert "7 is not from 0 to 2" in message_of(
        MDP, Factored([[0], [7], [1]], [np.eye(3)]), [1] * 3
    )
    factor = Sparse(steps, np.ones((3, 1, 1)))
    assert "factor 0" in message_of(MDP, Factored([[0], [1], [1]], [factor]), [1] * 3)
    matrix = sparse.eye_array(3).tocsr()
    matrix.indices[1] = 9
    assert "9 is not from 0 to 2" in message_of(Sparse.from_scipy, matrix, 1)

    def step(state, action, event):
        return (state[0], state[1] + 0.25 * event), 0, 0.5

    options = {"states": {"x": 2, "y": [0.5, 1.0]}, "actions": 1, "events": 2}
    assert "event number 1 leads to (0, 0.75)" in message_of(MDP.from_function, step, **options)


def test_no_message_prints_a_whole_table():
    mdp, table = car_rental(4, 2), np.arange(900.0).reshape(30, 30)
    for wrong in (table, table.tolist()):
        messages = [
            message_of(jaxdp.solve, mdp, wrong),
            message_of(jaxdp.solve, mdp, tol=wrong),
            message_of(jaxdp.solve_finite, mdp, wrong),
            message_of(car_rental, overflow=wrong),
            message_of(car_rental, request_pmf=-np.ravel(wrong)),
            message_of(gridworld, [[0, 0]], wrong),
        ]
        assert max(map(len, messages)) < 450


def test_a_failed_variant_is_named_without_its_tables():
    with pytest.raises(jaxdp.SolveError) as caught:
        jaxdp.sweep(
            lambda table: MDP(table, np.zeros(9), 0.5),
            variants={"table": np.ones((1, 9, 9, 9))},
            solve=lambda mdp: jaxdp.solve(mdp, jaxdp.ValueIteration()),
        )
    assert "table=an array of shape (9, 9, 9)" in str(caught.value)


def test_a_label_with_too_few_numbers():
    mdp = MDP(np.ones((1, 2, 1)), [[0, 1]], 0.5, actions=[[0, 0], [1, -1]])
    with pytest.raises(ValueError, match=r"several numbers, as in \(0, 0\)"):
        mdp.action_index(0)
