"""Chances and totals in a UMB file, and values that are infinite."""

import numpy as np
import pandas as pd
import pytest

from jaxdp.cli.goal_report import Answer, answer_text, bounded
from tests.cli.running import run
from tests.io.test_umb import COST, TIME, written_by_umbi


@pytest.fixture(autouse=True)
def model(folder):
    """State 0 takes 1 to go to 1 or 2, or takes 2 to go to 3. State 2 is initial, and takes 3 to
    go to 1, which is a deadlock. State 3 goes back to 0. The label goal marks 1 and 3."""
    written_by_umbi(folder / "m.umb", time=TIME, cost=COST)


@pytest.mark.thorough
def test_a_chance():
    result = run("solve m.umb")
    assert result.stdout == "The greatest chance of reaching goal\nFrom state 2: 1 (exact)\n"
    assert "Labels: init, goal. Reward structures: time, cost" in result.stderr
    assert "From state 0: 0.5 (" in run("solve m.umb --goal init --start 0").stdout
    assert "From state 3: 0 (" in run("solve m.umb --goal init --avoid !goal --start 3").stdout


@pytest.mark.thorough
def test_a_total_in_both_directions():
    command = "solve m.umb --goal goal --reward time --start 0"
    assert "From state 0: 2 (" in run(f"{command} --min --out o.csv").stdout
    table = pd.read_csv("o.csv")
    assert (table.action[0], table.value.tolist()) == (1, pytest.approx([2, 0, 3, 0]))
    assert "From state 0: 2.5 (" in run(f"{command} --max").stdout


@pytest.mark.thorough
@pytest.mark.parametrize("direction", ["--min", "--max"])
def test_a_deadlock_misses_the_goal(direction):
    text = run(f"solve m.umb --goal init --reward time --start 0 {direction} --out o.csv").stdout
    assert "From state 0: inf (infinite, since no policy surely reaches init)" in text
    assert pd.read_csv("o.csv").value.tolist() == [np.inf, np.inf, 0, np.inf]


def test_digits_follow_the_bounds():
    assert bounded(5.7607e-25, 5.758e-25, 5.763e-25).startswith("5.76e-25 (between 5.75")
    assert bounded(1 / 3, 0.33333, 1 / 3 + 1e-6) == "0.33333 (between 0.33333 and 0.3333344)"
    assert bounded(1 / 3, 1 / 3, 1 / 3).endswith("0.33333333333333 and 0.33333333333334)")
    assert bounded(-0.0, 0.0, 0.0) == "0 (exact)"
    many = answer_text(Answer(*[np.arange(99.0)] * 3), np.arange(5, 50), "goal", True)
    assert many.splitlines()[1:] == ["From state 5: 5 (exact)", "From state 49: 49 (exact)"]


@pytest.mark.thorough
def test_a_dead_end_and_a_baseline_that_risks_it(folder):
    (folder / "trip.csv").write_text(
        "state,action,next_state,probability,cost\nhome,road,town,1,5\n"
        "home,ford,town,0.9,1\nhome,ford,bog,0.1,1\nbog,dig,bog,1,1\ntown,,,,0\n"
    )
    (folder / "ford.csv").write_text("state,action,cost\nhome,ford,inf\nbog,dig,inf\n")
    text = run("solve trip.csv --discount 1 --baseline ford.csv --out o.csv").stdout
    assert "V(home) = 5.0000" in text
    assert "In 1 of 3 states, inf means" in text
    assert "loses inf in all" in text
    assert "nan" not in text
    assert pd.read_csv("o.csv").cost.tolist() == pytest.approx([5, np.inf, 0])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("m.umb --goal gaol", "did you mean 'goal'"),
        ("m.umb --reward tim", "did you mean 'time'"),
        ("m.umb --reward time", "needs --min or --max"),
        ("m.umb --min --max", "not both"),
        ("m.umb --rewards time", "with --reward"),
        ("m.umb --reward time --min --avoid init", "--avoid is for a chance"),
        ("m.umb --tol 1e-3", "give --rtol"),
        ("m.umb --plot p.png", "--plot does not go with a goal"),
        ("m.umb --normalize", "--normalize is for a table"),
        ("m.umb --goal goal --horizon 3", "--goal does not go with"),
        ("m.umb --discount 0.5", "give --reward, with one of time, cost"),
        ("m.umb --discount 0.5 --reward time --must-end", "needs --discount 1"),
        ("gambler --goal won", "--goal is for a UMB file"),
        ("gambler --min", "--min is for a UMB file"),
        ("gambler --average --rtol 0.1", "--rtol goes with neither"),
        ("gambler --must-end --show 1", "--show does not go with --must-end"),
    ],
)
def test_what_does_not_apply_is_refused_by_name(command, message):
    result = run(f"solve {command}", 2)
    assert message in result.stderr
    assert len(result.output.splitlines()) == 1


@pytest.mark.thorough
def test_the_average_from_a_start(folder):
    (folder / "bet.csv").write_text(
        "state,action,next_state,probability,reward\nrich,stay,rich,1,1\n"
        "mid,bet,rich,0.7,0\nmid,bet,broke,0.3,0\nbroke,stay,broke,1,0\n"
    )
    assert "give --start" in run("solve bet.csv --average", 1).stderr
    assert "reward from (mid): 0.7000000" in run("solve bet.csv --average --start mid").stdout
    run("sweep bet.csv --grid discount=0.5 --average --start mid --out o.csv")
    assert pd.read_csv("o.csv").start_value[0] == pytest.approx(0.7)
