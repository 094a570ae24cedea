import os
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from jaxdp.cli import outputs, settings
from jaxdp.problems import car_rental
from tests import oracles
from tests.cli.running import MODEL, SMALL, daily_reward, run, small


def test_solve_prints_the_car_rental(folder):
    text = run("solve car-rental --plot map.png").stdout
    assert "V(0, 0) = 421.4141" in text
    assert "V(20, 20) = 636.9896" in text
    rows = [line.split("|")[1].split() for line in text.splitlines() if "|" in line][1:]
    assert np.shape(rows) == (21, 21)
    assert (rows[0][20], rows[20][0]) == ("-4", "5")
    assert float(text.split("Error bound: ")[1].split(",")[0]) <= 1e-6
    assert (folder / "map.png").read_bytes().startswith(b"\x89PNG")


def test_a_grid_sweep_writes_a_row_for_each_variant(folder):
    run(
        f"sweep car-rental {SMALL} --grid move_cost=0:4:5 "
        "--grid Price=8,10,12 --out o.csv --plot o.svg"
    )
    table = pd.read_csv("o.csv")
    assert ",".join(table) == (
        "move_cost,price,status,error_bound,start_value,start_action,reward,lost,moved,rented,cause"
    )
    assert table[["move_cost", "price"]].values.tolist() == [
        [c, p] for c in range(5) for p in (8, 10, 12)
    ]
    P, R, values, policy = small(move_cost=1, price=12)
    assert table.start_value[5] == pytest.approx(values[0])
    assert table.reward[5] == pytest.approx(daily_reward(P, R, policy))
    assert (folder / "o.svg").exists()


@pytest.mark.thorough
def test_scenarios_with_a_baseline_and_a_failure(folder):
    run(f"solve car-rental {SMALL} --out today.xlsx")
    (folder / "plan.csv").write_text(
        "Plan\nName;Move Cost;requests[0];Status\n=same;2;3;old\ncheap;0,5;1;new\nbad;2;-1;\n"
    )
    result = run(
        f"sweep car-rental {SMALL} --scenarios plan.csv --baseline today.xlsx --out o.xlsx", 1
    )
    assert "1 of 3 scenarios failed; the first is row 5, 'bad'" in result.stderr
    table = pd.read_excel("o.xlsx", engine="openpyxl")
    assert table["name"].tolist() == ["=same", "cheap", "bad"]
    assert table.status.tolist() == ["converged", "converged", "invalid_parameter"]
    assert "requests must be" in table.cause[2]
    assert table["Status (given)"][:2].tolist() == ["old", "new"]
    about = pd.read_excel("o.xlsx", "About", header=None, index_col=0, engine="openpyxl")[1]
    assert (about["Problem"], about["max_cars"], about["price"]) == ("car-rental", 4, 10)
    assert about["Start"] == "lot_1 = 0, lot_2 = 0"
    P, R, best, policy = small(move_cost=0.5, requests=(1, 4))
    daily = [daily_reward(P, R, chosen) for chosen in (policy, small()[3])]
    assert table.baseline_loss_per_step[1] == pytest.approx(daily[0] - daily[1])
    assert table.baseline_states_differing[:2].tolist() == [0, (policy != small()[3]).sum()]
    loss = (best - oracles.policy_values(P, R, 0.9, small()[3])).max()
    np.testing.assert_allclose(table.baseline_loss, [0, loss, np.nan], atol=3e-6)


@pytest.mark.thorough
def test_the_textbook_grids(folder):
    assert (
        "> > > .\n^ # ^ .\n^ > ^ <" in run("solve grid-4x3 --discount 0.9 --method policy").stdout
    )
    text = run("solve grid-4x4 --uniform --show 1,2 --plot g.png").stdout
    assert "0.0000 -1.7500 -2.0000 -2.0000" in text
    assert "0.0000 -14.0000 -20.0000 -22.0000" in text


@pytest.mark.thorough
def test_a_grid_from_a_file(folder):
    (folder / "map.txt").write_text(". . . 1*\n. # . -1*\nS . . .\n")
    options = "gridworld --cells map.txt --set slip=0.2"
    assert "Start: V(2, 0) = 0.7053" in run(f"solve {options} --set step_reward=-0.04").stdout
    rows = run(f"sweep {options} --grid step_reward=-0.04,1", 1).stdout.splitlines()
    assert rows[0] == "step_reward,status,error_bound,start_value,start_action,cause"
    assert ",0.7053082" in rows[1]
    assert rows[2].startswith("1.0,unbounded")


@pytest.mark.thorough
def test_a_table_and_a_function_of_ones_own(folder):
    (folder / "m.csv").write_text(
        "state,action,next_state,probability,reward\nhère,wait,hère,1,1\n"
    )
    assert "hère   wait 2.0000" in run("solve m.csv --discount 0.5").stdout
    assert "Average reward: 1.0000000" in run("solve m.csv --average").stdout
    assert "hère   wait 3.0000" in run("solve m.csv --discount 1 --horizon 3").stdout
    assert "give --discount" in run("solve m.csv", 2).stderr

    (folder / "model.py").write_text(MODEL)
    command = "sweep model.py:coin --grid prize=2,4 --out o.zarr --shard"
    assert "left for the others: 1" in run(f"{command} 0/2").stderr
    run(f"{command} 1/2")
    np.testing.assert_allclose(xr.open_zarr("o.zarr", chunks=None).value, [[1, 3], [2, 6]])


@pytest.mark.thorough
def test_a_baseline_is_matched_by_its_labels_in_every_scenario(folder):
    (folder / "model.py").write_text(MODEL)
    (folder / "base.csv").write_text("stock,action\n0,a\n1,a\n")
    options = "--grid order=ab,ba --grid low=10,0 --grid size=3,2 --static size --method value"
    run(f"sweep model.py:shop {options} --baseline base.csv --out o.csv", 1)
    table = pd.read_csv("o.csv")
    fits = (table.low == 0) & (table["size"] == 2)
    assert table.baseline_loss[fits].tolist() == [0, 0]
    assert table.cause[~fits].str.contains("baseline does not fit").all()


@pytest.mark.thorough
def test_a_long_table_survives_a_failed_write(folder, monkeypatch):
    def full(*arguments, **options):
        raise OSError(28, "No space left on device")

    (folder / "model.py").write_text(MODEL)
    command = "sweep model.py:coin --grid prize=0:1:1001 --out o.csv"
    with monkeypatch.context() as patched:
        patched.setattr(outputs, "write_table", full)
        assert run(command, 2).stderr == "jaxdp: No space left on device\n"
    monkeypatch.setattr("jaxdp.batch.engine.Runner", None)
    run(command)
    np.testing.assert_allclose(pd.read_csv("o.csv").reward, np.linspace(0, 0.5, 1001), atol=1e-9)
    assert sorted(path.name for path in folder.iterdir()) == ["model.py", "o.csv"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("solve car-rentl", "did you mean 'car-rental'"),
        ("solve car-rental --set prize=3", "choose from max_cars, max_move"),
        ("solve car-rental --set price=8,5", "one number or several"),
        ("solve car-rental --set price", "NAME=VALUE"),
        ("solve car-rental --set price=ten", "'ten' is not a number"),
        ("solve car-rental --set overflow=spill", "'forbid' or 'discard'"),
        ("solve car-rental --set max_cars=100000", "too many"),
        ("solve car-rental --discount 2", "between 0 and 1"),
        ("solve car-rental --method newton", "choose from default, value-iteration"),
        ("solve car-rental --out o.doc", "must end in .csv"),
        ("solve car-rental --plot nowhere/o.png", "folder is missing"),
        ("solve gridworld", "--cells FILE"),
        ("solve missing.csv", "No such file or directory: missing.csv"),
        ("solve car-rental --initial-policy 9", "takes a file or an action"),
        ("solve car-rental --show all --method value", "only policy iteration has a last step"),
        ("breakpoints car-rental --along move_cost=2", "NAME=LOW:HIGH"),
        ("breakpoints car-rental --along max_move=1:5", "use jaxdp sweep"),
        ("problems car-rentl", "did you mean 'car-rental'"),
        ("sweep car-rental", "give --grid"),
        ("sweep car-rental --grid price=1:2", "start:stop:count"),
        ("sweep car-rental --grid price=1:2:0.5", "the count must be"),
        ("sweep car-rental --grid overflow=spill", "'forbid' or 'discard'"),
        ("sweep car-rental --grid price=1 --shard 3/3", "from 0 to N - 1"),
        ("sweep car-rental --grid price=0:1:2000000 --out o.xlsx", "do not fit a worksheet"),
    ],
)
def test_mistakes_get_one_line(command, message):
    result = run(command, 2)
    assert message in result.stderr
    assert len(result.output.splitlines()) == 1


def test_an_input_is_never_overwritten(folder):
    (folder / "plan.csv").write_text("price\n1\n")
    assert (
        "also an input" in run("sweep car-rental --scenarios plan.csv --out ./plan.csv", 2).stderr
    )


# Python warns so of any traceback through a script that `runpy` ran.
@pytest.mark.filterwarnings("ignore:Module globals is missing a __spec__.loader")
def test_running_out_of_memory_gets_one_line(folder):
    (folder / "model.py").write_text(
        "import jax.numpy as jnp\ndef huge():\n    jnp.zeros(2**55).block_until_ready()\n"
    )
    assert run("solve model.py:huge", 1).stderr.startswith("jaxdp: out of memory; use a smaller")


def test_any_grid_text_gives_values_or_a_message():
    pieces = [*"0159.,:-e()[]% ", "1e308", "nan", "inf", "None", "9" * 30, "::", "²"]
    rng, read, messages = random.Random(0), 0, []
    for _ in range(5000):
        name = rng.choice(
            ["price", "requests", "requests[0]", "overflow", "routes", "[", "price[x]"]
        )
        try:
            grid = settings.read_ranges(
                [f"{name}={''.join(rng.choices(pieces, k=rng.randint(1, 5)))}"], car_rental
            )
            read += len(grid[name]) > 0
        except ValueError as error:
            messages.append(str(error))
    assert read + len(messages) == 5000
    assert read > 100
    assert all(message.startswith(("--grid", "unknown parameter")) for message in messages)


def test_the_program_itself(folder):
    def jaxdp(*arguments):
        environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
        command = [sys.executable, "-m", "jaxdp", *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=environment)

    wrong = jaxdp("solve", "car-rental", "--plto")
    assert (wrong.returncode, len(wrong.stderr.splitlines())) == (2, 1)
    failed = jaxdp("solve", "car-rental", "--method", "value", "--tol", "1e-20")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "jaxdp: PRECISION" in failed.stderr
    assert sys.platform != "linux" or any((folder / "cache" / "jaxdp").iterdir())
    assert "max_cars=20" in run("problems").stdout
