import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

import jaxdp
from jaxdp import plot
from jaxdp.cli.outputs import saving_picture
from jaxdp.problems import car_rental, gambler, grid_4x3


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


def test_the_action_labels_supply_the_caption():
    def colour_bar_of(mdp):
        mesh = plot.policy(mdp, np.zeros(mdp.shape, int)).collections[0]
        return mesh.colorbar.ax.get_ylabel(), mesh.get_array().max()

    two_lots, three_lots = car_rental().replace(metrics={}), car_rental(1, 1, (1, 1, 1), 1)
    assert colour_bar_of(two_lots) == ("cars moved from lot 1 to lot 2", -5)
    assert colour_bar_of(three_lots) == ("cars that lot 1 gains", 2)
    assert colour_bar_of(car_rental().replace(actions=11)) == ("action", 0)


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


@pytest.mark.thorough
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


def test_only_a_parameter_that_varies_alone_gets_a_line():
    table = pd.DataFrame({"a": [1, 2, 3], "b": [6, 4, 5], "c": [0.5, 0.1, 0.2], "y": [1, 3, 2]})
    assert [ax.lines[0].get_linestyle() for ax in plot.sweep(table, "y")] == ["None"] * 3
    assert plot.sweep(table, "y", ["a"])[0].lines[0].get_linestyle() == "-"


def row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def made_up_run(mdp, actions):
    """At step `k`, every state takes `actions[k]` and is worth `k`."""
    ones = np.ones(mdp.shape, int)
    steps = np.arange(len(actions), dtype=float)
    return jaxdp.History(np.multiply.outer(steps, ones), np.multiply.outer(actions, ones), 0)


def test_iterates_stop_at_the_last_change_and_share_a_scale():
    mdp = car_rental()
    *policies, values = plot.iterates(mdp, made_up_run(mdp, [5, 5, 7, 7]), costs=True)
    meshes = [ax.collections[0] for ax in policies]
    assert [mesh.get_array().max() for mesh in meshes] == [0, 0, 2]
    assert {mesh.get_clim() for mesh in meshes} == {(-5.5, 5.5)}
    assert sum(mesh.colorbar is not None for mesh in meshes) == 1
    assert (values.get_title(), values.collections[0].get_array().max()) == ("Costs at step 2", -2)
    with pytest.raises(ValueError, match="0 to 1"):
        plot.iterates(mdp, made_up_run(mdp, [5, 5]), [2])


def test_iterates_of_one_axis_and_of_a_grid():
    axes = plot.iterates(gambler(), made_up_run(gambler(), np.arange(40)))
    assert (len(axes), axes[-2].get_title()) == (12, "Policy at step 39")
    assert axes[0].get_ylim() == axes[-2].get_ylim()
    up, right = plot.iterates(grid_4x3(), made_up_run(grid_4x3(), [0, 2, 1]), [0, 2])
    assert (up.collections[-1].V < 0).all()
    assert (right.collections[-1].U > 0).all()
    assert (right.get_title(), right.texts[0].get_text()) == ("Values and policy at step 2", "2")


def test_costs_are_minus_the_values():
    line = plot.values(gambler(), -np.arange(101.0), costs=True)
    assert (line.get_ylabel(), line.lines[0].get_ydata()[7]) == ("cost", 7)
    cells = plot.grid(grid_4x3(), 0.0 - np.arange(12).reshape(3, 4), costs=True)
    assert [cells.get_title(), *(text.get_text() for text in cells.texts[:2])] == [
        "Costs",
        "0",
        "1",
    ]


SCENARIOS = pd.DataFrame(
    {
        "name": ["today", "broken", "cheap", "today"],
        "start_value": [5.0, np.nan, 3.0, 4.0],
        "start_action": [0, np.nan, -2, 3],
    }
)


def test_each_named_scenario_has_a_row():
    value, action = plot.sweep(SCENARIOS, ["start_value", "start_action"], ["name"])
    assert row_labels(value) == SCENARIOS["name"].tolist()
    assert value.yaxis_inverted()
    np.testing.assert_array_equal(value.lines[0].get_xdata(), SCENARIOS.start_value)
    np.testing.assert_array_equal(action.lines[0].get_xdata(), SCENARIOS.start_action)


def test_each_named_scenario_has_a_row_of_a_heat_map():
    table = SCENARIOS.merge(pd.DataFrame({"price": [2, 1]}), how="cross")
    table["start_value"] *= table.price
    table["start_action"] = np.repeat(["keep", "", "sell", "keep"], 2)
    value, action = plot.sweep(table, ["start_value", "start_action"], ["name", "price"])
    cells = value.collections[0].get_array().filled(np.nan)
    np.testing.assert_array_equal(cells, np.outer(SCENARIOS.start_value, [1, 2]))
    assert row_labels(value) == SCENARIOS["name"].tolist()
    mesh = action.collections[0]
    assert mesh.get_array()[:, 0].tolist() == [0, None, 1, 0]
    assert (mesh.cmap.N, row_labels(mesh.colorbar.ax)) == (2, ["keep", "sell"])


def test_a_dataset_plots_by_name():
    def named(names):
        numbers = ("variant", np.arange(len(names)))
        return xr.Dataset({"y": numbers, "status": numbers}, {"variant": names, "price": numbers})

    assert row_labels(plot.sweep(named(["b", "a", "b"]), "y")[0]) == ["b", "a", "b"]
    crossed = named(["b", "a"]).expand_dims(cost=[1, 2, 3], axis=1)
    assert row_labels(plot.sweep(crossed, "y")[0]) == ["b", "a"]
    many = named([f"site {i}" for i in range(300)])
    assert plot.sweep(many, "y", ["price"])[0].get_xlabel() == "price"
    (thinned,) = plot.sweep(many, "y", ["name"])
    assert (len(thinned.lines[0].get_xdata()), row_labels(thinned)[:2]) == (
        300,
        ["site 0", "site 5"],
    )


def test_a_nearly_constant_result_looks_constant():
    table = pd.DataFrame({"a": [1, 1, 2, 2], "b": [1, 2, 1, 2], "y": [2, 2.001, 2.003, 2.004]})
    assert np.ptp(plot.sweep(table, "y")[0].collections[0].norm(table.y)) < 0.05
    assert np.ptp(plot.sweep(table, "y", ["a"])[0].get_ylim()) > 0.1


def test_elasticities_are_ranked_by_size():
    (ax,) = plot.elasticities({"rho": np.nan, "price": 0.5, "move_cost": -2.0, "fee": 0.0})
    assert row_labels(ax) == ["move cost", "price", "fee"]
    assert [bar.get_width() for bar in ax.patches] == [-2, 0.5, 0]
    assert ax.yaxis_inverted()


@pytest.mark.parametrize("count", [0, 3, 400])
def test_breakpoints(count):
    points, changes = np.linspace(0, 4, count + 2), 1 + np.arange(count) % 5
    above, below = plot.breakpoints("move_cost", points, -points, changes)
    assert above.lines[1].get_xydata().tolist() == [[x, -x] for x in points[1:-1]]
    tips = [stem[1].tolist() for stem in below.collections[0].get_segments()]
    assert tips == np.c_[points[1:-1], changes].tolist()
    with pytest.raises(ValueError, match="two more entries"):
        plot.breakpoints("move_cost", points[1:], -points[1:], changes)


@pytest.fixture
def japanese(monkeypatch):
    """Draws Japanese labels, on a machine with only Matplotlib's own fonts."""
    own = [font for font in font_manager.fontManager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", own)
    labels = {"states": {"状態": ["新品", "故障"]}, "actions": ["運転", "修理"]}
    mdp = jaxdp.MDP(np.full((2, 2, 2), 0.5), np.zeros((2, 2)), 0.9, **labels)
    return lambda: plot.iterates(mdp, made_up_run(mdp, [0, 1]))


def test_a_missing_font_is_reported_once(japanese, tmp_path, capsys):
    with saving_picture(tmp_path / "labels.png"):
        japanese()
    (line,) = capsys.readouterr().err.splitlines()
    assert "install a font" in line


def test_an_installed_font_supplies_the_characters(japanese, tmp_path, capsys, caplog):
    font, path = FontBuilder(1000), str(tmp_path / "font.ttf")
    glyphs = [".notdef", "any"]
    font.setupGlyphOrder(glyphs)
    font.setupCharacterMap(dict.fromkeys(map(ord, "状態新品故障運転修理"), "any"))
    font.setupGlyf({name: TTGlyphPen(None).glyph() for name in glyphs})
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Yu Gothic", "styleName": "Regular"})
    font.setupOS2(usWeightClass=400)
    font.setupPost()
    font.save(path)
    font_manager.fontManager.addfont(path)
    with saving_picture(tmp_path / "labels.png"):
        ax = japanese()[0]
    assert row_labels(ax) == ["運転", "修理"]
    assert not capsys.readouterr().err
    assert not caplog.records
    assert "Yu Gothic" not in plt.rcParams["font.family"]


def test_infinite_values_stay_off_the_scales():
    values = np.arange(12.0).reshape(3, 4)
    values[0, 0] = -np.inf
    ax = plot.grid(grid_4x3(), values, costs=True)
    assert ax.collections[0].get_clim() == (-11, -1)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["inf"]
    (ax,) = plot.sweep(pd.DataFrame({"x": [0, 1, 2], "y": [1, 2, -np.inf]}), "y")
    assert ax.get_ylim() == pytest.approx((0.95, 2.05))
    assert ax.lines[-1].get_xdata().tolist() == [2]
