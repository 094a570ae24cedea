"""Grids, and policies that are typed as matrices."""

import numpy as np
import pytest

import jaxdp
from jaxdp import io
from jaxdp.problems import car_rental, grid_4x3
from tests.io.samples import MACHINE, saved, workbook

LAKE = "SFFF\nFHFH\nFFFH\nHFFG\n"
MOVES = [[0, 0, -1], [0, 0, 0], [1, 1, 0]]


@pytest.mark.parametrize("content", [LAKE, "The lake\n" + " ".join(LAKE.lower())])
def test_the_frozen_lake_has_gymnasiums_values(tmp_path, content):
    import gymnasium

    grid = io.read_grid(saved(tmp_path, content))
    table, values = gymnasium.make("FrozenLake-v1").unwrapped.P, np.zeros(16)
    for _ in range(200):
        values = [
            max(sum(p * (r + 0.9 * values[to]) for p, to, r, _ in x) for x in table[s].values())
            for s in table
        ]
    solution = jaxdp.solve(grid.model(slip=2 / 3, discount=0.9), jaxdp.ValueIteration(), tol=1e-9)
    np.testing.assert_allclose(np.ravel(solution.values), values, atol=1e-8)


def test_a_maze_with_no_separators(tmp_path):
    grid = io.read_grid(saved(tmp_path, "#####\n#S .#\n#   #\n###G#\n"))
    assert grid.rewards(-1)[1:] == [[None, -1, -1, -1, None]] * 2 + [[None] * 3 + [1, None]]
    assert (grid.start, grid.terminals) == ((1, 1), [(3, 3)])


def test_blank_cells_are_open(tmp_path):
    expected = [[7, 7, 1], [7, 7, 7], [7, None, 7], [7, 7, 7]]
    assert io.read_grid(saved(tmp_path, ",,1*\n,,\n,#,\nS,,\n")).rewards(7) == expected
    book = workbook(tmp_path, map=[[], [None, None, None, "1*"], [], {3: "#"}, {2: "S"}])
    assert io.read_grid(book).rewards(7) == expected


@pytest.mark.parametrize(
    ("content", "rewards"),
    [("S -2 -2 1*", [-2, -2, -2, 1]), ("-3S -1 1*", [-3, -1, 1]), (".S -1 1*", [7, -1, 1])],
)
def test_what_the_start_pays_among_numbers(tmp_path, content, rewards):
    assert io.read_grid(saved(tmp_path, content)).rewards(7) == [rewards]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("S -1 -2 1*", "what does S pay"),
        ("XXXX\n" + LAKE, "row 1, column 1: 'X' is not a cell"),
        ("S . G\nwall wall wall", "row 2, column 1"),
        (LAKE.replace("SFFF", "SFXF"), "row 1, column 3: 'X' is not a cell"),
        (LAKE.replace("FFFH", "FFH"), "row 3: 3 cells"),
    ],
)
def test_bad_maps_are_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        io.read_grid(saved(tmp_path, content))


@pytest.mark.parametrize(
    "content",
    [
        "0,0,-1\n0,0,0\n1,1,0\n",
        "Policy (rows: lot_1, columns: lot_2)\n  | 0 1  2\n0 | 0 0 -1\n1 | 0 0  0\n2 | 1 1  0\n"
        "\nValues\nV(0, 0) = 1.5\n",
        "lot 1 \\ lot 2;0;1;2\n2;1;1;0\n1;0;0;0\n0;0;0;-1\n",
        "2\t1\t0\n-1\t0\t0\n0\t0\t0\n0\t1\t1\n",
    ],
)
def test_a_policy_as_a_matrix(tmp_path, content):
    mdp = car_rental(2, 1)
    assert np.asarray(mdp.actions)[io.read_policy(saved(tmp_path, content), mdp)].tolist() == MOVES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("2 1 1 0\n1 0 0 0\n0 0 0 -1\n  0 1 2\n", "labels above and at the left; this has 4"),
        ("0,0,-1\n0,0,0\n", "matrix of 3 rows.*this has 2"),
        ("0,0,-1\n0,0\n1,1,0\n", "row 2: 2 cells"),
        ("0,0,-1\n0,0,0\n5,1,0\n", r"row 3, state \(2, 0\): '5' is not one"),
    ],
)
def test_bad_matrices_are_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        io.read_policy(saved(tmp_path, content), car_rental(2, 1))


def test_an_upside_down_matrix_is_not_evaluated(tmp_path, notices):
    mdp = car_rental(2, 1)
    policy = io.read_policy(saved(tmp_path, "1,1,0\n0,0,0\n0,0,-1\n"), mdp)
    assert "the top one is lot_1 = 0" in notices.text
    with pytest.raises(ValueError, match="forbidden"):
        jaxdp.evaluate(mdp, policy)


def test_a_policy_as_arrows(tmp_path):
    policy = io.read_policy(saved(tmp_path, "Policy\n> > > .\n^ # ^ .\n^ < < v\n"), grid_4x3())
    assert policy.tolist() == [[1, 1, 1, 0], [0, 0, 0, 0], [0, 3, 3, 2]]


def test_a_terminal_state_may_have_an_action_but_no_other_may_lack_one(tmp_path):
    mdp = io.read_transitions(saved(tmp_path, MACHINE))
    table = "state,action,value\nnew,run,1.5\nworn,mend,2.0\nscrap,run,0.0\n"
    assert io.read_policy(saved(tmp_path, table), mdp).tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match="state 'worn' needs an action"):
        io.read_policy(saved(tmp_path, table.replace("mend", "")), mdp)


def test_a_matrix_that_says_it_is_transposed(tmp_path):
    with pytest.raises(ValueError, match="its rows are lot_2"):
        io.read_policy(saved(tmp_path, "Lot 2 \\ Lot 1;0;1\n0;0;0\n1;0;0\n"), car_rental(1, 1))
