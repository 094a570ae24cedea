"""Tables of transitions, as their owners have them."""

import numpy as np
import pytest

import jaxdp
from jaxdp import io
from jaxdp.cli.catalogue import FileOptions, Problem, find_problem
from tests.helpers import assert_certified
from tests.io.samples import MACHINE, saved, workbook

HEADER, BODY = MACHINE.split("\n", 1)
UNPRICED = "from,action,to,p\nnew,run,new,.5\nnew,run,worn,.5\nworn,run,scrap,1\nworn,mend,new,1\n"
REWARDS = "state,action,reward\nnew,run,3\nworn,run,1\nworn,mend,-2\n"
OPEN_ENDED = MACHINE.replace("scrap\n", "")
PER_CENT = MACHINE.replace("ility", "ility (%)").replace("0.5", "50").replace(",1,", ",100,")
VALUES = [13 / 3, 1, 0]


def solved(path, discount=0.5, **options):
    return jaxdp.solve(io.read_transitions(path, discount, **options), jaxdp.ValueIteration())


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("idstatefrom,idaction,idstateto,probability,reward\n" + BODY, {}),
        ("Current State,Decision,Next State,Prob.,Profit ($),Country\n" + BODY, {}),
        (MACHINE.replace("probability", "count").replace("0.5", "40"), {}),
        (PER_CENT, {"normalize": True}),
        (MACHINE.replace("0.5", "0.499999").replace("p,1,", "p,1.0000000000000002,"), {}),
        (MACHINE.replace("0.5", "0.49"), {"normalize": True}),
        (MACHINE.replace("new,run,worn", "New,Run,Worn"), {}),
        (MACHINE + "Total,,,3,5\n\nSource: the log, 2026\n", {}),
        (OPEN_ENDED, {"terminal": ["scrap"]}),
        (OPEN_ENDED + "scrap,run,scrap,1,9\n", {"terminal": "scrap"}),
    ],
)
def test_one_model_however_written(tmp_path, content, options):
    assert_certified(solved(saved(tmp_path, content), **options), VALUES)


def test_rewards_in_a_second_file_or_sheet(tmp_path):
    rewards = saved(tmp_path, REWARDS + "scrap,,4\n", "rewards.csv")
    assert_certified(solved(saved(tmp_path, UNPRICED + "scrap"), rewards=rewards), [5, 3, 4])
    moves, amounts = ([x.split(",") for x in text.splitlines()] for text in (UNPRICED, REWARDS))
    book = workbook(tmp_path, moves=moves, amounts=amounts)
    assert_certified(solved(book, rewards=book, terminal=["scrap"]), VALUES)


def test_a_merged_state_holds_for_each_of_its_rows(tmp_path):
    book = workbook(tmp_path, ["A2:A3", "A4:A5"], a=[x.split(",") for x in MACHINE.splitlines()])
    assert_certified(solved(book), VALUES)


@pytest.mark.parametrize(
    ("rewards", "message"),
    [
        (REWARDS.replace("worn,mend,-2\n", ""), "no row for state 'worn', action 'mend'"),
        (REWARDS.replace("mend", "mnd"), "row 4, column action: 'mnd' is not in.*mean 'mend'"),
        (REWARDS + "new,run,4\n", "row 5.*another amount"),
    ],
)
def test_bad_rewards_are_named(tmp_path, rewards, message):
    with pytest.raises(ValueError, match=message):
        solved(saved(tmp_path, UNPRICED + "scrap"), rewards=saved(tmp_path, rewards, "r.csv"))


def test_costs_are_minimised(tmp_path):
    costs = saved(tmp_path, REWARDS.replace("reward", "cost"), "costs.csv")
    path = saved(tmp_path, UNPRICED)
    problem = find_problem(str(path), FileOptions(terminal=("scrap",), rewards=costs))
    assert (problem.costs, problem.sources) == (True, (path, costs))
    mdp = problem.build(0.5)
    solution = jaxdp.solve(mdp, jaxdp.ValueIteration())
    assert_certified(solution, [-4, 0, 0])
    io.write_policy(tmp_path / "out.csv", mdp, solution, costs=True)
    header, new, _, scrap = (tmp_path / "out.csv").read_text().splitlines()
    assert (header, scrap) == ("state,action,cost", "scrap,,0.0")
    assert float(new.split(",")[2]) == pytest.approx(4, abs=1e-4)
    assert io.read_policy(tmp_path / "out.csv", mdp).tolist() == [0, 1, 0]


def test_letter_case_tells_valid_names_apart(tmp_path):
    genes = f"{HEADER}\nAA,go,Aa,1,4\nAa,wait,aa,1,0\naa,go,aa,1,1\n"
    assert_certified(solved(saved(tmp_path, genes), 0.9), [12.1, 9, 10])
    with pytest.raises(ValueError, match="'aA' has no row"):
        solved(saved(tmp_path, genes.replace("go,Aa", "go,aA")))


def test_numbered_states_keep_their_order(tmp_path):
    path = saved(tmp_path, f"{HEADER}\n2,1,1.0,1,10\n2,0,0,1,3\n1,1,1,.5,1\n1,1,0,.5,1\n0\n")
    problem = find_problem(str(path), FileOptions())
    mdp = problem.build()
    assert (mdp.states["state"].tolist(), mdp.actions.tolist()) == ([0, 1, 2], [0, 1])
    assert problem.start_of(mdp, None) == (1,)
    assert_certified(solved(path), [0, 4 / 3, 10 + 2 / 3])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (OPEN_ENDED, {}, "row 4, column next_state: 'scrap' has no row.*--terminal"),
        (OPEN_ENDED, {"terminal": ["scarp"]}, "no state 'scarp'.*mean 'scrap'"),
        (MACHINE + "scarp,,,,-9", {}, "row 7.*nothing leads to it"),
        (MACHINE.replace("0.5", "0.499"), {}, r"sum to 0\.998.*--normalize"),
        (MACHINE.replace("0.5", "0"), {"normalize": True}, "every row has 0"),
        (PER_CENT, {}, "sum to 100.*--normalize"),
        (MACHINE + ",,,3,5", {}, "row 7, column state: the cell is empty"),
        (MACHINE + ",,,,5", {}, "row 7, column state: the cell is empty"),
        (BODY, {}, "the header is missing"),
        (UNPRICED, {}, "--rewards"),
        (MACHINE, {"rewards": "other.csv"}, "both give the rewards"),
        (f"{HEADER},cost\n{BODY}", {}, "both 'reward' and 'cost'"),
        (f"{HEADER},done\n{BODY}", {}, "'done' cannot be read"),
        (MACHINE.replace("probability", "probabilty"), {}, "mean 'probability'"),
    ],
)
def test_doubts_are_named(tmp_path, content, options, message):
    with pytest.raises(ValueError, match=message):
        io.read_transitions(saved(tmp_path, content), **options)


def test_a_tables_options_are_refused_elsewhere():
    with pytest.raises(ValueError, match="--normalize is for a table"):
        find_problem("car-rental", FileOptions(normalize=True))
    assert not find_problem("car-rental", FileOptions(sheet="a", encoding="cp1252")).costs


def test_a_starts_labels_may_hold_commas():
    states = {"town": ["Paris", "Paris, TX"], "cars": 2, "shift": ["(a,b)", "c"]}
    mdp = jaxdp.MDP(np.full((8, 1, 8), 1 / 8), np.zeros(8), states=states)
    start_of = Problem(lambda: mdp).start_of
    assert start_of(mdp, "Paris, TX,1,(a,b)") == (1, 1, 0)
    assert start_of(mdp, "(paris, 0, c)") == (0, 0, 1)
    with pytest.raises(ValueError, match="a label for each of town, cars, shift"):
        start_of(mdp, "Paris,1")
    with pytest.raises(ValueError, match="'2' is not one of"):
        start_of(mdp, "Paris,2,c")
