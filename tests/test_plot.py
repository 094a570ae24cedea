import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import jaxdp
from jaxdp import plot
from jaxdp.problems import car_rental, grid_4x3


@pytest.fixture(autouse=True)
def no_window():
    plt.switch_backend("agg")
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def test_the_policy_map_is_centred_on_no_move():
    mdp = car_rental()
    solution = jaxdp.solve(mdp)
    policy, values = plot.solution(mdp, solution)
    assert np.array_equal(policy.collections[0].get_array(), solution.action)
    assert policy.collections[0].norm(0) == 0.5
    assert (policy.get_ylabel(), policy.get_xlabel()) == ("lot 1", "lot 2")
    assert not (values.get_xticks() % 1).any()


def test_a_grid_has_an_arrow_in_each_open_cell():
    mdp = grid_4x3(discount=0.9)
    ax = plot.grid(mdp, jaxdp.solve(mdp, jaxdp.ValueIteration()))
    arrows = ax.collections[-1]
    assert (arrows.N, len(ax.texts)) == (9, 11)
    assert np.sign([arrows.U[0], arrows.V[0], arrows.U[3], arrows.V[3]]).tolist() == [1, 0, 0, -1]
    assert ax.yaxis_inverted()


def test_convergence():
    run = jaxdp.History(np.array([[0, 0], [1, 4], [1.5, 5]]), None, None)
    assert plot.convergence(run).lines[0].get_ydata().tolist() == [4, 1]


def test_sweeps_by_the_number_of_parameters():
    grid = {"move_cost": [2, 1], "price": [8, 9, 10]}
    ds = jaxdp.sweep(car_rental, grid=grid, fixed={"max_cars": 4, "max_move": 2})
    with pytest.raises(ValueError, match="select one"):
        plot.sweep(ds, "value")
    corner = ds.sel(lot_1=0, lot_2=0)
    (heat,) = plot.sweep(corner, "value")
    assert np.array_equal(heat.collections[0].get_array(), corner.value.T[:, ::-1])
    (line,) = plot.sweep(corner.sel(move_cost=1), "value")
    assert np.array_equal(line.lines[0].get_ydata(), corner.value[1])
    pairs = jaxdp.sweep(
        car_rental, variants={"requests": [[1, 2], [2, 2]]}, fixed={"max_cars": 4, "max_move": 2}
    )
    assert plot.sweep(pairs, "steps")[0].get_xlabel() == "requests[0]"
    table = pd.DataFrame({"a": [1, 2, 3], "b": ["$x^$", "y", "z"], "c": [0.5, 0.1, 0.2], "y": 1.0})
    assert [ax.get_xlabel() for ax in plot.sweep(table, "y")] == ["a", "b", "c"]
    assert len(plot.sweep(table, "y", ["a", "c"])[0].collections[0].get_offsets()) == 3
