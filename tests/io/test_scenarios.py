"""Scenarios and daily counts, as analysts keep them."""

import datetime

import numpy as np
import openpyxl
import pytest
import xlsxwriter

import jaxdp
from jaxdp import io
from jaxdp.batch.keywords import keywords_for
from jaxdp.io import sheets
from jaxdp.problems import car_rental, grid_4x3
from tests.io.samples import saved, workbook

PLANS = "name,price,move_cost\na,10,2\nb,13,1\n"
DAYS = "date,Airport,Town\n2027-01-04,3,1\n2027-01-05,0,2\n2027-01-06,3,2\n"
HISTOGRAMS = ((1, 0, 0, 2), (0, 1, 2))


def read(folder, content, build=car_rental, **options):
    return io.read_scenarios(saved(folder, content), build, **options)


def test_the_first_sheet_that_names_a_parameter_is_read(tmp_path, notices):
    day = datetime.date(2027, 1, 4)
    path = workbook(
        tmp_path,
        cover=[["Name", "Fleet plan"]],
        hidden=[["price"], [1]],
        plans=[["ID", "Date", "Owner", "Done", "Price ($/day)"], [7, day, "ops", True, 10]],
        old=[["name", "price", "move_cost"], ["a", 7, 4]],
    )
    frame = io.read_scenarios(path, car_rental)
    assert frame.to_dict("list") == {"price": [10]}
    assert frame.attrs["carried"] == {"ID": [7], "Date": [day], "Owner": ["ops"], "Done": [True]}
    assert "read the sheet 'plans'" in notices.text
    assert "'Owner' is not a parameter" in notices.text
    assert io.read_scenarios(path, car_rental, sheet="Old").price.tolist() == [7]
    with pytest.raises(ValueError, match="unknown sheet 'plan'"):
        io.read_scenarios(path, car_rental, sheet="plan")


@pytest.mark.parametrize(
    ("rows", "merged", "message"),
    [
        ([["prise"], [1]], [], "unknown column 'prise'.*--sheet"),
        ([["price"], ["#DIV/0!"]], [], "'#DIV/0!' is not a number"),
        ([["price"], [1], ["=A2*2"]], [], "row 3.*formula with no saved value"),
        ([["requests", None], ["north", "south"], [3, 4]], ["A1:B1"], "merged cells"),
    ],
)
def test_a_faulty_sheet_is_never_passed_over(tmp_path, rows, merged, message):
    path = workbook(tmp_path, merged, new=rows, old=[["price"], [1]])
    with pytest.raises(ValueError, match=f"sheet 'new'.*{message}"):
        io.read_scenarios(path, car_rental)


def test_a_formulas_placeholder_is_no_value(tmp_path):
    def read_formula(*value):
        with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write("A1", "price")
            sheet.write_formula("A2", "=5*2", None, *value)
        return io.read_scenarios(tmp_path / "book.xlsx", car_rental).price.tolist()

    assert read_formula(10) == [10]
    with pytest.raises(ValueError, match="no saved value"):
        read_formula()


@pytest.mark.parametrize(("name", "encoding"), [("Łódź", "cp1250"), ("平日", "shift-jis")])
def test_an_older_encoding_must_be_named(tmp_path, name, encoding):
    text = f"name,price\n{name},1\n"
    with pytest.raises(ValueError, match=r"row 2.*--encoding"):
        read(tmp_path, text.encode(encoding))
    for saved_as in (encoding, "utf-8-sig"):
        assert read(tmp_path, text.encode(saved_as), encoding=encoding).index.tolist() == [name]
    with pytest.raises(ValueError, match="'ansii' is not an encoding"):
        read(tmp_path, text, encoding="ansii")


@pytest.mark.parametrize(
    "below",
    [
        "Total,23,3",
        "Grand Total:,23,1.5",
        ",23,3",
        ",11.5,1.5",
        "Sum,23,",
        "\nSource: the ledger, 2026",
    ],
)
def test_totals_and_footers_are_left_out(tmp_path, notices, below):
    assert read(tmp_path, PLANS + below).price.to_dict() == {"a": 10, "b": 13}
    assert "and was left out" in notices.text


@pytest.mark.parametrize(
    "content",
    [
        "name,price\nlow,8\naverage,10\nhigh,13",
        "price,move_cost\n1,2\n2,4\n3,6",
        "name,scope,price\na,part,1\nb,total,2\nc,total,9",
    ],
)
def test_what_only_looks_like_a_total_is_a_scenario(tmp_path, content):
    assert len(read(tmp_path, content)) == 3


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("price,move_cost\n $10.00 , $-   \n", {"price": [10], "move_cost": [0]}),
        ("name;price\na;10,12\n", {"price": [10.12]}),
        ("price\tdiscount\n10,5\t0,9\n", {"price": [10.5], "discount": [0.9]}),
        ("Discount (%)\n90\n0.95\n99.5%\n", {"discount": [0.9, 0.95, 0.995]}),
        ("Old price,Price [EUR]\n8,10\n", {"price": [10]}),
    ],
)
def test_ordinary_cells(tmp_path, content, expected):
    assert read(tmp_path, content).to_dict("list") == expected


def test_per_cent_in_a_header(tmp_path):
    assert read(tmp_path, "Slip %\n0.5%\n20\n", grid_4x3).slip.tolist() == [0.005, 0.2]
    with pytest.raises(ValueError, match=r"could be 0\.5% or 0\.5"):
        read(tmp_path, "Slip %\n0.5\n20\n", grid_4x3)


def test_carried_text_loses_nothing(tmp_path):
    carried = read(tmp_path, "Code,Size,price,Notes\n007,-2,1,keep me\n8,1.5,2,\n").attrs["carried"]
    assert carried == {"Code": ["007", "8"], "Size": [-2, 1.5], "Notes": ["keep me", ""]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('name,price\na,10\nb,"10,12"\n', r"row 3.*write 10\.12 for a decimal, or \(10, 12\)"),
        ("price\n1,5\n", "one number or several"),
        ("price,Rental move cost\n1,2\n", "mean 'move_cost'"),
        ("price,Requests (lot 1)\n1,2\n", "mean 'requests'"),
        ("Run,Price per day\n1,2\n", "mean 'price'"),
        ("name,tariff\na,1\n", "unknown column 'tariff'"),
        ("name,today,busy\nprice,10,11\n", "transpose"),
        ("price,move_cost\n10,2\n13,1\n23,3\n", "row 4: this row sums the others"),
        (PLANS + "Average,11.5,1.5\n", "row 4: 'Average' may summarise"),
        (PLANS + "North total,23,3\nc,1,1\n", "row 4: 'North total' may summarise"),
        (PLANS + "c\n", "row 4, column price: the cell is empty"),
        ("request_pmf\nlost.csv\n", "row 2.*no file"),
    ],
)
def test_doubts_are_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "content",
    [
        DAYS,
        "Requests\n\n" + DAYS.replace(",", ";") + "Total;6;5\n\nSource: tills",
        "Day,1,2\n1,3,1\n2,0,2\n3,3,2\n",
        "3,1\n0,2\n3,2\n",
        "Weekday,A,B,Total,Notes\nMon,3,1,4,rain\nTue,0,2,2\nWed,3,2,5\n",
    ],
)
def test_daily_counts(tmp_path, content):
    assert io.read_histograms(saved(tmp_path, content)) == HISTOGRAMS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (DAYS.replace(",0,", ",,"), "row 3, column 2: the cell is empty"),
        (DAYS.replace(",0,", ",0.5,"), "not a count"),
        (DAYS.replace("3,1", "closed,closed"), "row 2, column 2: 'closed'"),
        (DAYS + "Average,2,2\n", "'Average' may summarise"),
        ("requests,frequency\n0,4\n1,7\n", "a histogram already"),
    ],
)
def test_bad_daily_counts_are_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        io.read_histograms(saved(tmp_path, content))


def test_each_lot_has_its_own_histogram(tmp_path):
    saved(tmp_path, DAYS, "days.csv")
    saved(tmp_path, "cars\n1\n1\n0\n", "one.csv")
    assert read(tmp_path, "request_pmf\ndays.csv\n").request_pmf.tolist() == [HISTOGRAMS]
    frame = read(tmp_path, 'request_pmf[1],request_pmf[0]\n"(0,1)","(1,0,3)"\n"(1,1,2)",one.csv\n')
    # With full lots, no moves and no future, the value is the price times the mean requests.
    fixed = {"max_cars": 2, "max_move": 0, "price": (10, 1), "discount": 0}

    def solve(mdp):
        return jaxdp.solve(mdp, jaxdp.ValueIteration())

    values = jaxdp.sweep(car_rental, variants=frame, fixed=fixed, solve=solve).value
    np.testing.assert_allclose(values[:, 2, 2], [15 + 1, 20 / 3 + 1.25])
    with pytest.raises(ValueError, match="every entry from 0 on"):
        keywords_for(car_rental, {"request_pmf[1]": (1, 2)})


def test_a_workbook_is_formatted(tmp_path):
    day = datetime.date(2027, 1, 4)
    table = {
        "name": ["a rather long name", "b"],
        "day": [day, ""],
        "discount": [0.9, 0.99999],
        "value": [1000 / 3, np.nan],
        "error_bound": [0.002, 0.0],
    }
    sheets.write_table(tmp_path / "out.xlsx", table, about=[["problem", "=x"], ["price", 10]])
    book = openpyxl.load_workbook(tmp_path / "out.xlsx")
    formats = [cell.number_format for cell in book.active[2]]
    assert formats == ["General", "yyyy-mm-dd", "General", "#,##0.00", "0.00E+00"]
    assert book.active["B2"].value.date() == day
    assert book.active.column_dimensions["A"].width > len(table["name"][0])
    assert list(book["About"].values) == [("problem", "=x"), ("price", 10)]
    assert book["About"]["B1"].data_type == "s"
    sheets.write_table(tmp_path / "out.csv", {"day": [day]}, about=[["unused"]])
    assert (tmp_path / "out.csv").read_text() == "day\n2027-01-04\n"


def test_a_lot_is_not_taken_for_a_unit(tmp_path):
    with pytest.raises(ValueError, match=r"or write requests\[0\]"):
        io.read_scenarios(saved(tmp_path, "Plan,Requests (Airport)\na,3\n"), car_rental)
    frame = io.read_scenarios(saved(tmp_path, "Plan,Requests (cars)\na,3\n"), car_rental)
    assert frame.requests.to_dict() == {"a": 3}
    with pytest.raises(ValueError, match=r"requests\[0\]"):
        io.read_scenarios(saved(tmp_path, "name,Requests lot 2\na,3\n"), car_rental)


@pytest.mark.parametrize("header", ["date,lot,requests", "date,Requests,Returns"])
def test_columns_that_are_no_lots_are_refused(tmp_path, header):
    with pytest.raises(ValueError, match=r"column (must be )?a lot"):
        io.read_histograms(saved(tmp_path, f"{header}\n2027-01-04,1,3\n2027-01-04,2,6\n"))
