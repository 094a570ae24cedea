"""Small models with exact answers, each built to break one kind of solver."""

import json
from pathlib import Path

import numpy as np
import pytest

import jaxdp
from jaxdp import MDP, SolveError, Status
from tests import oracles
from tests.helpers import METHODS, as_sparse, thorough_except

CASES = json.loads((Path(__file__).parents[1] / "hard_cases.json").read_text("utf-8"))["cases"]
FORMS = {"dense": lambda P: P, "sparse": as_sparse}
# Rounding alone exceeds 1e-6 in these.
LOOSE = {"large_rewards_6x2": 1e-3, "slow_exit_3x2": 1e-3}


def numbers(case, key):
    return np.array(case[key], object).astype(float)


def padded(case, states):
    """With copies of state 0 and forbidden actions, so that many cases share a compilation."""
    P, R = numbers(case, "P"), np.where(case["allowed"], numbers(case, "R"), -np.inf)
    rows = np.where(np.arange(states) < len(P), np.arange(states), 0)
    P = np.pad(P[rows], [(0, 0), (0, 6 - R.shape[1]), (0, states - len(P))])
    R = np.pad(R[rows], [(0, 0), (0, 6 - R.shape[1])], constant_values=-np.inf)
    return P, R, np.array(case["terminal"])[rows], rows


def check(case, form, method):
    P, R, terminal, rows = padded(case, 50 if case["criterion"] == "discounted" else 16)
    mdp = MDP(FORMS[form](P), R, case["discount"], terminal=terminal)
    solve = jaxdp.solve_average if case["criterion"] == "average" else jaxdp.solve
    if case["expect"] != "values":
        with pytest.raises(SolveError) as caught:
            solve(mdp, METHODS[method])
        assert caught.value.status is Status[case["expect"].upper()]
        if case["expect"] == "unbounded":
            culprit = int(caught.value.result.culprit)
            assert np.isinf(numbers(case, "values")[rows[culprit]])
            assert f"state {culprit}:" in str(caught.value)
        return

    solution = solve(mdp, METHODS[method])
    bound, policy = float(solution.error_bound), np.asarray(solution.policy)
    assert bound <= LOOSE.get(case["name"], 1e-6)
    P = np.where(terminal[:, None, None], 0, P / np.maximum(P.sum(2, keepdims=True), 1e-9))
    R = np.where(terminal[:, None], 0, R)
    chosen = np.arange(len(P)), policy
    if case["criterion"] == "average":
        best, found = numbers(case, "gain")[rows], solution.gain
        earned = oracles.limit_matrix(P[chosen]) @ R[chosen]
    else:
        best, found = numbers(case, "values")[rows], solution.values
        earned = oracles.total_reward(P * case["discount"], R, policy)
        listed = np.asarray(jaxdp.optimal_actions(mdp, solution))
        for state, actions in enumerate(case["optimal_actions"]):
            assert terminal[state] or listed[state, actions].all()
        finite = np.isfinite(best)
        assert (np.isfinite(found) == finite).all()
        best, found, earned = best[finite], found[finite], earned[finite]
    assert (np.abs(found - best) <= bound + np.spacing(np.abs(best)) / 2).all()
    assert (best - earned).max() <= 2 * bound + 1e-9 * np.abs(best).max()


_CRITERIA = ["discounted", "total", "average"]
_WAYS = [*(("dense", method) for method in METHODS), ("sparse", "default")]


@pytest.mark.parametrize(
    ("form", "method", "criterion"),
    thorough_except(
        [("dense", "default", criterion) for criterion in _CRITERIA],
        [(*way, criterion) for way in _WAYS for criterion in _CRITERIA],
    ),
)
def test_hard_cases(form, method, criterion, subtests):
    for case in CASES:
        if case["criterion"] == criterion and case["expect"] != "invalid":
            with subtests.test(case["name"]):
                check(case, form, method)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("row_sum", "state 1, action 1: the probabilities sum to 0.9,"),
        ("negative_probability", "state 2, action 1: a probability is negative"),
        ("nan_reward", "state 1, action 1: a reward is NaN"),
        ("inf_reward", r"state 2, action 1: a reward is NaN or \+inf"),
        ("no_action", "state 2 is not terminal and has no allowed action"),
        ("discount_above_one", "discount must be between 0 and 1"),
        ("discount_negative", "discount must be between 0 and 1"),
    ],
)
def test_invalid_cases(form, kind, message):
    case = next(case for case in CASES if case["kind"] == f"invalid_{kind}")
    transitions = FORMS[form](numbers(case, "P"))
    with pytest.raises(ValueError, match=message):
        MDP(transitions, numbers(case, "R"), case["discount"], allowed=case["allowed"])
