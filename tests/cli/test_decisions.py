"""Cycles, limits and risks on the command line."""

import io

import numpy as np
import pandas as pd
import pytest

from tests import oracles
from tests.cli.running import SMALL, run

DAYS = [(3, 4), (6, 2)]
BOTH = "requests=(3,4),(6,2)"
MOVED = np.tile(np.abs(np.arange(-2.0, 3)), (25, 1))


def table(command):
    return pd.read_csv(io.StringIO(run(command).stdout))


@pytest.mark.thorough
def test_a_cycle_is_solved_swept_and_drawn(folder):
    def truth(**options):
        days = [(*oracles.car_rental_tensor(4, 2, x, **options), 0.9) for x in DAYS]
        return oracles.backward(days * 150)[0][:2]

    run(f"solve car-rental {SMALL} --cycle {BOTH} --out p.csv --plot p.png")
    np.testing.assert_allclose(pd.read_csv("p.csv")["value"], truth().ravel(), atol=1e-6)
    rows = table(f"sweep car-rental {SMALL} --cycle {BOTH} --grid move_cost=1,3 --start 1,0,0")
    np.testing.assert_allclose(
        rows.start_value, [truth(move_cost=x)[1, 0] for x in (1, 3)], atol=1e-6
    )
    rows = table(
        f"sweep car-rental {SMALL} --cycle {BOTH} --grid discount=0.5,0.9 --risk entropic=0"
    )
    assert rows.start_value[1] == pytest.approx(truth()[0, 0], abs=1e-6)


@pytest.mark.thorough
def test_a_limit_is_solved_swept_and_differentiated(folder):
    def truth(limit=1, **options):
        P, R = oracles.car_rental_tensor(4, 2, (6, 1), **options)
        return oracles.within_limits(P, R, [MOVED], [limit], 0.9, np.eye(25)[0])

    base, (optimum, (price,)) = f"car-rental {SMALL} --set requests=6,1", truth()
    text = run(f"solve {base} --limit Moved=1 --out p.csv").stdout
    assert f"V(0, 0) = {optimum:.4f}" in text
    assert f"1.0000 {price:.4f}" in text
    assert pd.read_csv("p.csv")["chances"].count() == 1
    assert "random policy" in run(f"solve {base} --baseline p.csv", 2).stderr
    rows = table(f"sweep {base} --limit moved=1 --grid price=10,12")
    expected = [np.hstack(truth(price=x)) for x in (10, 12)]
    np.testing.assert_allclose(rows[["start_value", "moved_price"]], expected, atol=1e-6)
    slopes = table(f"sensitivity {base} --limit moved=1").set_index("parameter").derivative
    assert slopes["move_cost"] == pytest.approx(-1)
    curve = table(f"frontier {base} --metric moved --plot f.png")
    assert np.interp(1, curve.limit, curve.start_value) == pytest.approx(optimum, abs=1e-6)
    assert (
        "least that can be reached is moved = 0" in run(f"solve {base} --limit moved=-1", 1).stderr
    )


@pytest.mark.thorough
def test_the_worst_of_two_demands_follows_a_sweep():
    rows = table(f"sweep car-rental {SMALL} --worst-of {BOTH} --grid price=10,12")
    for price, found in zip((10, 12), rows.start_value, strict=True):
        models, values = (
            [oracles.car_rental_tensor(4, 2, x, price=price) for x in DAYS],
            np.zeros(25),
        )
        for _ in range(300):
            values = np.min([R + 0.9 * P @ values for P, R in models], 0).max(1)
        assert found == pytest.approx(values[0], abs=1e-6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--limit moved", "takes NAME=NUMBER"),
        ("--limit mover=1", "did you mean 'moved'"),
        ("--limit moved=1 --horizon 3", "--horizon does not go with --limit"),
        ("--risk entropy=1", "did you mean 'entropic'"),
        ("--risk entropic=1 --average", "--risk has no proved bound"),
        ("--risk l1=0.1", "L1 needs stored rows"),
        ("--cycle price=1,2 --cycle move_cost=1,2,3", "2 for price, 3 for move_cost"),
        ("--cycle price=1,2 --set price=3", "price is given by --cycle"),
        ("--worst-of discount=0.5,0.9", "cannot vary the discount"),
    ],
)
def test_what_does_not_go_together(options, cause):
    assert cause in run(f"solve car-rental {SMALL} {options}", 2).stderr


def test_a_model_from_rates_is_told_how_to_get_a_discount(folder):
    model = "import jaxdp\ndef machine(): return jaxdp.MDP.from_rates([[[0, 1]], [[3, 0]]], [8, 0])"
    (folder / "model.py").write_text(model)
    assert "give from_rates a discount_rate" in run("solve model.py:machine --horizon 3", 2).stderr
