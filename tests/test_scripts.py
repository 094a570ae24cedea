import matplotlib.pyplot as plt
import numpy as np
import pytest

from scripts import (
    best_price,
    bus_engines,
    figure_car_rental,
    figure_grid_4x3,
    figure_grid_4x4,
    policy_gradient,
)
from scripts.benchmarks.research import nested_fixed_point


@pytest.fixture(autouse=True)
def leaves_a_picture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    assert len(list(tmp_path.glob("*.png"))) == len(plt.get_fignums())
    plt.close("all")


@pytest.mark.mostly_thorough
@pytest.mark.parametrize(
    ("script", "panels"), [(figure_car_rental, 6), (figure_grid_4x4, 6), (figure_grid_4x3, 9)]
)
def test_textbook_figures(script, panels):
    script.main()
    assert sum(bool(ax.get_title()) for ax in plt.gcf().axes) == panels


@pytest.mark.thorough
def test_the_best_price_tops_the_curve():
    best_price.main()
    curve, found = (line.get_ydata() for line in plt.gca().lines)
    assert curve.max() - 1e-6 <= found[0] < curve.max() + 0.05


@pytest.mark.thorough
def test_policy_gradient_reaches_the_optimum(capsys):
    policy_gradient.main()
    assert capsys.readouterr().out.startswith("> > > .\n^ # ^ .\n^ > ^ <")
    assert abs(plt.gca().lines[0].get_ydata()[-1]) < 1e-6


@pytest.mark.thorough
def test_bus_engines_on_simulated_data(capsys):
    bus_engines.main([])
    cost, slope = nested_fixed_point(bus_engines.simulated_counts(), bus_engines.INCREMENTS, "BFGS")
    assert f"RC = {cost:.3f}, theta11 = {slope:.3f}" in capsys.readouterr().out


@pytest.mark.thorough
def test_bus_engines_on_rusts_data(reference, capsys):
    data = reference("rust_bus")["data"]
    np.savetxt(
        "counts.csv",
        np.c_[data["keep"], data["replace"]],
        "%d",
        ",",
        header="Keep,Replace",
        comments="",
    )
    bus_engines.main(["counts.csv"])
    assert capsys.readouterr().out.splitlines() == [
        "RC = 10.075, theta11 = 2.293",
        "log-likelihood = -163.584",
        "standard errors, outer product: 1.582, 0.638",
        "standard errors, Hessian: 1.351, 0.554",
    ]
