"""Files as people save them."""

import csv
import random

import numpy as np
import pytest

import jaxdp
from jaxdp import io
from jaxdp.io import cells, sheets
from jaxdp.problems import car_rental, savings
from tests.helpers import assert_certified
from tests.io.samples import MACHINE, saved

SCENARIOS = "name,move_cost,requests[0],discount\nZürich,1.5,3,0.9\nb,2,1250,0.95\n"
EXPECTED = {"move_cost": [1.5, 2], "requests[0]": [3, 1250], "discount": [0.9, 0.95]}
GRID = ". . . 1*\n. # . -1*\nS -0.5 . .\n"


@pytest.mark.parametrize(
    "content",
    [
        SCENARIOS,
        SCENARIOS.encode("utf-8-sig"),
        SCENARIOS.encode("utf-32"),
        SCENARIOS.encode("utf-16-le"),
        SCENARIOS.replace(",", "\t").encode("utf-16"),
        SCENARIOS.replace("\n", "\r"),
        SCENARIOS.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
        SCENARIOS.replace(",", ", ").replace("\n", ",,\r\n,,,\r\n\r\n"),
        "Plan 2027; price study\n\nprice\n" + SCENARIOS,
        'NAME,Move Cost,Requests [0],Discount\n"Zürich",$1.50,3.0,90%\nb,2,"1,250",95 %',
    ],
)
def test_scenarios_however_saved(tmp_path, content):
    frame = io.read_scenarios(saved(tmp_path, content), car_rental)
    assert frame.to_dict("list") == EXPECTED
    assert frame.index.tolist() == ["Zürich", "b"]


def test_a_workbook_with_notes_and_an_offset_table(tmp_path):
    import openpyxl

    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in [
        ["Fleet plan"],
        [],
        [None, "Name", "Move cost", "requests"],
        [None, 7, "$1,5", "(3, 2)"],
    ]:
        sheet.append(row)
    book.save(tmp_path / "plan.xlsx")
    frame = io.read_scenarios(tmp_path / "plan.xlsx", car_rental)
    assert frame.to_dict("index") == {"7": {"move_cost": 1.5, "requests": (3, 2)}}
    assert frame.attrs["rows"] == [4]


def test_symbols_notes_and_row_numbers(tmp_path):
    content = ",Scenario,price,Notes\n0,\u221210% Δ,€10,ask ops\n1,b,2,\n"
    frame = io.read_scenarios(saved(tmp_path, content), car_rental)
    assert frame.price.to_dict() == {"\u221210% Δ": 10, "b": 2}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\nprice,move_cots\n1,2\n", "row 2: unknown column 'move_cots'.*mean 'move_cost'"),
        ("prise\n1\n", "unknown column 'prise'"),
        ("price,move_cost\n1,2\n\n1O,3\n", "row 4, column price: '1O' is not a number"),
        ("price,move_cost\n1\n", "row 2, column move_cost: the cell is empty"),
        ("price,move_cost\n1,2,5\n", "row 2: '5' is in column 3"),
        ("price,Price\n1,2\n", "twice"),
        ("price;move_cost\n1,250;2\n", "could be 1.250 or 1250"),
        ('price,requests\n1,"3,4"\n', "one number or several"),
        ("price\nnan\n", "not a number"),
        ("price\n", "no rows"),
        ("discount,0.99\n\nname,price\na,10\n", "row 1: 'discount' has a value above the header"),
        ("name,price\na,1\n\nname,price,move_cost\nc,2,1\n", "row 4: 'move_cost' is in column 3"),
        ('price,move_cost\n10.125,2\n9,"1,5"\n', "could be 10.125 or 10125"),
        ('price,name\n10,"big plan\n12,b\n', "quotation marks"),
        ("", "is empty"),
        (b"PK\x03\x04\x00\x00\x81", "not text"),
    ],
)
def test_bad_scenarios_are_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        io.read_scenarios(saved(tmp_path, content), car_rental)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 234,5", 1234.5),
        ("1,234.5", 1234.5),
        ("\u22122", -2),
        ("1/4", 0.25),
        ("($2.5)", -2.5),
        ("7,3%", 0.073),
        ("1E-3", 0.001),
    ],
)
def test_numbers(text, value):
    assert cells.number(text) == value


@pytest.mark.parametrize(
    "content", [MACHINE, "Machine\n" + MACHINE.upper().replace(",", ";").replace(".", ",")]
)
def test_a_table_of_transitions(tmp_path, content):
    mdp = io.read_transitions(saved(tmp_path, content), 0.5)
    solution = jaxdp.solve(mdp, jaxdp.ValueIteration())
    assert [name.lower() for name in mdp.states["state"]] == ["new", "worn", "scrap"]
    assert_certified(solution, [13 / 3, 1, 0])
    assert solution.action[1].lower() == "run"


def test_a_terminal_state_can_have_a_value(tmp_path):
    mdp = io.read_transitions(saved(tmp_path, MACHINE.replace("scrap\n", "scrap,,,,6\n")), 0.5)
    assert mdp.terminal_values.tolist() == [0, 0, 6]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("worn,0.5", "worn,0.4", "state 'new', action 'run': the probabilities sum to 0.9"),
        ("worn,0.5", "wornn,0.5", "row 3, column next_state: 'wornn' has no row"),
        ("scrap,1", "scrap,100", "row 4, column probability"),
        ("new,1,-2", "new,1,", "row 5, column reward: the cell is empty"),
        ("reward", "rewrd", "unknown column 'rewrd'.*mean 'reward'"),
    ],
)
def test_bad_transitions_are_named(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=message):
        io.read_transitions(saved(tmp_path, MACHINE.replace(old, new)))


@pytest.mark.parametrize(
    "content",
    [
        GRID,
        "My 3 by 4 grid\n\n" + GRID.replace(" ", "   ").replace("\n", " \r\n  "),
        GRID.replace(" ", ","),
        GRID.replace(" ", ";").replace("0.5", "0,5").lower(),
        GRID.replace("0.5", "0,5"),
        GRID.replace(" ", "\t"),
    ],
)
def test_grids_however_typed(tmp_path, content):
    grid = io.read_grid(saved(tmp_path, content, "map.txt"))
    assert grid.rewards(0) == [[0, 0, 0, 1], [0, None, 0, -1], [0, -0.5, 0, 0]]
    assert (grid.terminals, grid.start) == ([(0, 3), (1, 3)], (2, 0))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (". x 1*\n", "row 1, column 2: 'x'"),
        (". .\n.\n", "row 2: 1 cells"),
        ("S S", "keep one S"),
        ("wall wall 1*\n. . .\n", "row 1, column 1"),
        (".,,1", "empty"),
    ],
)
def test_bad_grids_are_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        io.read_grid(saved(tmp_path, content))


@pytest.mark.parametrize("suffix", sheets.TABLE_SUFFIXES)
def test_policies_come_back(tmp_path, suffix):
    named = io.read_transitions(saved(tmp_path, MACHINE.replace("mend", "=mend")), 0.99)
    for mdp in (named, savings(4, 3), car_rental(1, 1, (1, 2, 3), (3, 2, 1))):
        solution = jaxdp.solve(mdp, jaxdp.ValueIteration())
        io.write_policy(tmp_path / f"policy{suffix}", mdp, solution)
        assert np.array_equal(io.read_policy(tmp_path / f"policy{suffix}", mdp), solution.policy)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("new,run\n", "no row for state 'worn'"),
        ("new,fly\n", "'fly' is not one"),
        ("new,run\nNew,run\n", "twice"),
    ],
)
def test_bad_policies_are_named(tmp_path, rows, message):
    mdp = io.read_transitions(saved(tmp_path, MACHINE))
    with pytest.raises(ValueError, match=message):
        io.read_policy(saved(tmp_path, "state,action\n" + rows), mdp)


def test_text_stays_text(tmp_path):
    import openpyxl

    table = {"name": ["=1+1", "@x", "-2", "é;=1"], "x": [-1.5, np.nan, 2, 3]}
    sheets.write_table(tmp_path / "out.xlsx", table)
    first, second = openpyxl.load_workbook(tmp_path / "out.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in first[1:]] == [(x, "s") for x in table["name"]]
    assert [cell.value for cell in second[1:]] == [-1.5, None, 2, 3]
    sheets.write_table(tmp_path / "out.csv", table)
    rows = list(csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert rows[1:] == [["'=1+1", "-1.5"], ["'@x", ""], ["'-2", "2"], ["é;'=1", "3"]]


def test_a_failed_write_spoils_nothing(tmp_path, monkeypatch):
    def full(file, *rest):
        file.write("half")
        raise OSError(28, "No space left on device")

    path = saved(tmp_path, "yesterday")
    monkeypatch.setattr(sheets, "write_csv", full)
    with pytest.raises(OSError, match="No space"):
        sheets.write_table(path, {"x": [1]})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["yesterday"]


@pytest.mark.thorough
def test_damaged_files_give_a_result_or_a_message(tmp_path):
    machine = io.read_transitions(saved(tmp_path, MACHINE))
    rental = car_rental(1, 1)
    readers = [
        (SCENARIOS, lambda path: io.read_scenarios(path, car_rental), 600),
        (GRID, io.read_grid, 300),
        ("SFFF\nF# H\nHFFG\n", io.read_grid, 300),
        ("day,a,b\nMon,3,4\nTue,0,2\nWed,1,1\n", io.read_histograms, 300),
        (",0,1\n1,1,0\n0,0,-1\n", lambda path: io.read_policy(path, rental), 300),
        (
            "state,action,value\nnew,run,1\nworn,mend,2\n",
            lambda path: io.read_policy(path, machine),
            300,
        ),
        (MACHINE, io.read_transitions, 40),
    ]
    pieces = [
        *',;\t\n\r "#*.%/()[]-e09S\0é\ufeff',
        "1e999",
        "nan",
        "9" * 400,
        "None",
        "name",
        "[0]",
    ]
    rng = random.Random(0)
    for clean, read, rounds in readers:
        messages = []
        for _ in range(rounds):
            text = list(clean)
            for _ in range(rng.randint(1, 3)):
                at = rng.randrange(len(text))
                text[at : at + rng.choice([0, 1, 5])] = rng.choice(pieces)
            try:
                read(saved(tmp_path, "".join(text)))
            except ValueError as error:
                messages.append(str(error))
        assert 0 < len(messages) < rounds
        assert all("table.csv" in message for message in messages)
