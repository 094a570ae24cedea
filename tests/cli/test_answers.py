"""Each of an analyst's questions takes one command."""

import io
import re

import numpy as np
import pandas as pd
import pytest

from jaxdp.cli.wording import CAR_RENTAL
from tests import oracles
from tests.cli.running import MODEL, SMALL, daily_reward, run, small

COSTS = """state,action,next_state,probability,cost
new,run,new,0.8,4
new,run,worn,0.2,4
worn,run,worn,1,2
worn,mend,new,1,3
"""


def table_of(result):
    return pd.read_csv(io.StringIO(result.stdout), keep_default_na=False)


def test_what_to_do_tonight():
    values, policy = oracles.optimal_values(*oracles.car_rental_tensor(), 0.9)
    text = run("solve car-rental --start 14,3").stdout
    assert f"Start: V(14, 3) = {values[14 * 21 + 3]:.4f}" in text
    assert policy[14 * 21 + 3] - 5 == 4
    assert "Action at (14, 3): 4 (move 4 cars from lot 1 to lot 2)" in text
    assert CAR_RENTAL.action(-1) == "move 1 car from lot 2 to lot 1"
    assert CAR_RENTAL.action([-2, 0, 2]) == "lot 1 gives 2 cars, lot 3 gains 2 cars"


def test_all_rows_share_one_stated_start():
    result = run("sweep gambler --grid goal=8,4 --set p=0.5 --discount 0.5 --horizon 1")
    assert "start: capital = 2" in result.stderr
    # Only with a goal of 4 can one flip win, with a stake of 2.
    assert table_of(result)[["start_value", "start_action"]].values.tolist() == [[0, 1], [0.25, 2]]


def test_actions_that_are_text(folder):
    (folder / "model.py").write_text(MODEL)
    table = table_of(run("sweep model.py:shop --grid order=ab,ba --horizon 2"))
    assert table[["start_value", "start_action"]].values.tolist() == [[1.5, "a"]] * 2


@pytest.mark.thorough
def test_what_a_typed_policy_costs(folder):
    (folder / "never.csv").write_text("0,0,0,0,0\n" * 5)
    text = run(f"solve car-rental {SMALL} --baseline never.csv --start 4,0").stdout
    (P, R, values, policy), never = small(), np.full(25, 2)
    losses = values - oracles.policy_values(P, R, 0.9, never)
    assert f"loses {losses[20]:.4f} in all, discounted, from (4, 0)" in text
    assert f"loses at most {losses.max():.4f}" in text
    assert f"loses {daily_reward(P, R, policy) - daily_reward(P, R, never):.4f} a day" in text
    assert f"another action in {(policy != never).sum()} of 25 states" in text


@pytest.mark.thorough
def test_costs_are_shown_as_costs(folder):
    (folder / "costs.csv").write_text(COSTS)
    text = run("solve costs.csv --discount 0.5 --start worn").stdout
    assert re.search(r"cost\n +new +run 7.3333\n +worn +run 4.0000", text)
    assert "lower is better" in text
    table = table_of(run("sweep costs.csv --grid discount=0.5 --start new"))
    assert [table.start_value[0], table.cost[0]] == pytest.approx([22 / 3, 2])


@pytest.mark.thorough
def test_breakpoints_are_where_the_policy_changes(folder):
    run(
        f"breakpoints car-rental {SMALL} --along move_cost=0:9 --start 4,0 --out b.csv --plot b.png"
    )
    table = pd.read_csv("b.csv")
    points = np.append(table.move_cost, 9)
    between = [small(move_cost=cost)[3] for cost in (points[1:] + points[:-1]) / 2]
    assert len(between) > 5
    assert table.start_action.tolist() == [policy[20] - 2 for policy in between]
    assert table.states_changed[1:].tolist() == (np.diff(between, axis=0) != 0).sum(1).tolist()
    for row, cost in enumerate(points[1:-1]):
        assert np.array_equal(small(move_cost=cost - 2e-5)[3], between[row])
        assert np.array_equal(small(move_cost=cost + 2e-5)[3], between[row + 1])
    assert (folder / "b.png").exists()


@pytest.mark.thorough
def test_ties_are_no_breakpoints(folder):
    (folder / "model.py").write_text(
        "import jax.numpy as jnp, jaxdp\n"
        "def bet(x=0.0):\n"
        "    rewards = jnp.array([[1, x / 3 * 3, x + 1e-3 - 1e-3]])\n"
        "    return jaxdp.MDP(jnp.ones((1, 3, 1)), rewards, 0.5)\n"
    )
    table = table_of(run("breakpoints model.py:bet --along x=0:3 --method value"))
    assert table.x.tolist() == pytest.approx([0, 1], abs=1e-5)


@pytest.mark.thorough
def test_the_ranking_by_elasticity(folder):
    run(f"sensitivity car-rental {SMALL} --start 4,0 --out s.csv --plot s.png")
    table = pd.read_csv("s.csv", index_col="parameter")
    value = small()[2][20]
    for name, nudged in {
        "price": lambda h: {"price": 10 + h},
        "move_cost": lambda h: {"move_cost": 2 + h},
        "returns[1]": lambda h: {"returns": (3, 2 + h)},
    }.items():
        slope = (small(**nudged(1e-5))[2][20] - small(**nudged(-1e-5))[2][20]) / 2e-5
        assert table.derivative[name] == pytest.approx(slope, rel=1e-6)
        assert table.elasticity[name] == pytest.approx(table.setting[name] * slope / value)
    assert table.index[0] == "discount"
    assert table.elasticity.abs().is_monotonic_decreasing
    assert (folder / "s.png").exists()


@pytest.mark.thorough
def test_the_five_policies_from_never_moving(folder):
    text = run("solve car-rental --initial-policy 0 --show all --plot five.png").stdout
    assert re.findall(r"After step (\d+)", text) == list("01234")
    rows = [line.split("|")[1].split() for line in text.splitlines() if re.match(r" ?\d+ \|", line)]
    (P, R), policy = oracles.car_rental_tensor(), np.full(441, 5)
    for shown in np.array(rows, int).reshape(6, 441)[:5]:
        assert np.array_equal(shown, policy - 5)
        policy = (R + 0.9 * P @ oracles.policy_values(P, R, 0.9, policy)).argmax(1)
    assert (folder / "five.png").exists()


def test_histograms_from_daily_counts(folder):
    (folder / "days.csv").write_text("date,north,south\n2027-01-04,0,2\n2027-01-05,1,2\n")
    from_file = run(f"solve car-rental {SMALL} --set request_pmf=days.csv").stdout
    assert from_file == run(f"solve car-rental {SMALL} --set request_pmf=(1,1),(0,0,2)").stdout


def test_a_problem_says_what_its_parameters_mean():
    text = run("problems Car-Rental").stdout
    assert re.search(r"move_cost=2.0\n +The cost", text)
    assert "rented" in text
    assert not re.search("^(Returns|Raises|Example)|>>>", text, re.MULTILINE)
