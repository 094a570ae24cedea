import numpy as np
import pytest

import jaxdp
from jaxdp import PolicyIteration, ValueIteration
from jaxdp.problems import arrows, gambler, grid_4x3, grid_4x4, gridworld
from tests.helpers import METHODS, assert_certified

UNIFORM = np.full((4, 4, 4), 0.25)
# Sutton and Barto, Figure 4.1.
RANDOM_WALK = [[0, -14, -20, -22], [-14, -18, -20, -20], [-20, -20, -18, -14], [-22, -20, -14, 0]]


def walk(values, in_place):
    """One pass of the uniform policy over the 4x4 grid."""
    new = values.copy()
    seen = new if in_place else values
    for row, column in list(np.ndindex(4, 4))[1:-1]:
        around = np.clip(
            [[row - 1, row + 1, row, row], [column, column, column - 1, column + 1]], 0, 3
        )
        new[row, column] = seen[tuple(around)].mean() - 1
    return new


@pytest.mark.thorough
def test_the_uniform_policy_on_the_4x4_grid():
    assert_certified(jaxdp.evaluate(grid_4x4(), UNIFORM), RANDOM_WALK)


@pytest.mark.parametrize(("in_place", "backups"), [(False, 173), (True, 114)])
def test_its_iterates(in_place, backups):
    run = jaxdp.history(grid_4x4().under(UNIFORM), ValueIteration(in_place), 180)
    values = np.zeros((4, 4))
    for k in range(11):
        np.testing.assert_allclose(run.values[k], values, atol=1e-13)
        values = walk(values, in_place)
    changes = np.abs(np.diff(run.values, axis=0)).max((1, 2))
    assert (changes < 1e-4).argmax() + 1 == backups


def test_reference_iterates(reference):
    answers = reference("gridworld_4x4")
    for in_place, name in [(False, "two_array"), (True, "in_place_row_major")]:
        run = jaxdp.history(grid_4x4().under(UNIFORM), ValueIteration(in_place), 180)
        for k, values in answers[name]["after_k_sweeps"].items():
            np.testing.assert_allclose(run.values[int(k)], values, atol=1e-13)


@pytest.mark.thorough
def test_policy_iteration_from_the_uniform_policy_needs_one_step():
    run = jaxdp.history(grid_4x4(), PolicyIteration(), 2, initial_policy=UNIFORM)
    steps_to_a_corner = np.minimum(*(sum(np.indices((4, 4))), 6 - sum(np.indices((4, 4)))))
    np.testing.assert_allclose(run.values[:2], [RANDOM_WALK, -steps_to_a_corner], atol=1e-9)


@pytest.mark.thorough
@pytest.mark.parametrize("method", [ValueIteration(), PolicyIteration()])
def test_the_4x3_world(method):
    mdp = grid_4x3(discount=0.9)
    assert arrows(mdp, jaxdp.solve(mdp, method)) == "> > > .\n^ # ^ .\n^ > ^ <"
    values = jaxdp.solve(grid_4x3(), method).values
    assert values[2, 0] == pytest.approx(0.7053082, abs=5e-8)
    assert (values[0, 3], values[1, 3], values[1, 1]) == (1, -1, 0)


@pytest.mark.thorough
def test_one_sweep_finds_the_nine_policy_regions():
    rewards = -np.geomspace(2, 0.01, 2000)
    policies = jaxdp.sweep(grid_4x3, grid={"step_reward": rewards}).action.values
    changes = np.flatnonzero(np.diff(policies, axis=0).any((1, 2)))
    exact = [1.6497075, 1.5642591, 0.7311384, 0.4526245, 0.0849888, 0.0448331, 0.0273573, 0.0221453]
    assert len(changes) == 8
    assert (-rewards[changes] > exact).all()
    assert (-rewards[changes + 1] < exact).all()


@pytest.mark.thorough
def test_a_reward_of_zero_is_not_a_wall():
    mdp = gridworld([[0, 0, 0, 1], [0, None, 0, -1], [0, 0, 0, 0]], [(0, 3), (1, 3)], slip=0.2)
    solution = jaxdp.solve(mdp)
    truth = [[1, 1, 1, 1], [1, 0, 1, -1], [1, 1, 1, 1]]
    assert_certified(solution, truth)
    assert_certified(jaxdp.evaluate(mdp, solution), truth)


@pytest.mark.parametrize(
    ("cells", "terminals", "message"),
    [
        ([[0, 1], [0]], [], "row 1 has 1 cells"),
        ([[0, None]], [(0, 1)], r"terminal \(0, 1\) is a wall"),
        ([[0, 1]], [(-1, 0)], "outside"),
        ([[0, 1]], (0, 1), "pairs"),
        ([[0, np.nan]], [], r"cell \(0, 1\)"),
        ([[0, "#"]], [], "real numbers"),
    ],
)
def test_bad_grids_are_named(cells, terminals, message):
    with pytest.raises(ValueError, match=message):
        gridworld(cells, terminals)


@pytest.mark.thorough
def test_the_gambler():
    mdp = gambler(0.4)
    solution = jaxdp.solve(mdp)
    assert abs(solution.values[50] - 0.4) <= solution.error_bound <= 1e-6
    assert mdp.actions[np.asarray(jaxdp.optimal_actions(mdp, solution)[64])].tolist() == [
        11,
        14,
        36,
    ]
    odds = (0.45 / 0.55) ** np.arange(101)
    assert_certified(jaxdp.solve(gambler(0.55)), (1 - odds) / (1 - odds[-1]))


def test_reference_gambler(reference):
    for case in reference("gambler")["cases"]:
        mdp = gambler(case["p"])
        solution = jaxdp.solve(mdp)
        assert_certified(solution, case["values"])
        best = np.asarray(jaxdp.optimal_actions(mdp, solution))
        assert [mdp.actions[row].tolist() for row in best[1:-1]] == case["optimal_stakes"][1:-1]
        assert solution.action[1:-1].tolist() == [min(x) for x in case["optimal_stakes"][1:-1]]


#: Figure 4.3, for capitals 1 to 99: the way to the nearest multiple of 25, or at one, bold play.
SMALLEST_STAKES = [min(s % 25, -s % 25) or min(s, 100 - s) for s in range(1, 100)]


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["default", "policy"])
def test_the_gambler_takes_the_smallest_best_stake(method):
    for p, stakes in {0.4: SMALLEST_STAKES, 0.25: SMALLEST_STAKES, 0.5: [1] * 99}.items():
        assert jaxdp.solve(gambler(p), METHODS[method]).action[1:-1].tolist() == stakes


@pytest.mark.thorough
def test_the_smallest_stake_in_a_float32_sweep(float32):
    results = jaxdp.sweep(gambler, grid={"p": [0.4, 0.25]})
    assert results.action.values[:, 1:-1].tolist() == [SMALLEST_STAKES] * 2
