"""Rows that are not data: totals, averages, and remarks below a table."""

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from jaxdp.io import cells
from jaxdp.io.sheets import Row, Sheet

_TOTAL = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|sum|summe|gesamt|totale|totaal|итого|合計|合计)\W*", re.I
)
#: Names that a summary may have, and so may a scenario.
_SUMMARY = re.compile(
    r"(average|avg|mean|mittelwert|moyenne|median|(min|max)(imum)?|count|std|st ?dev|sd"
    r"|standard deviation)\W*|.*\b(total|subtotal|sum)\b.*",
    re.I,
)
_REMARK = re.compile(
    r"[#*]|(sources?|notes?) ?(:|$)|page \d|(generated|exported|printed|prepared|updated)\b", re.I
)
_PROSE = re.compile(r".*: |(\S+\s+){3}|\(?\d+ (rows|records)\b")


def is_total(cell: cells.Cell) -> bool:
    return isinstance(cell, str) and bool(_TOTAL.fullmatch(cell))


def without_footers(
    sheet: Sheet, rows: list[Row], labels: Collection[int], others: Collection[int]
) -> list[Row]:
    """Leave out the incomplete rows that are remarks or totals. The caller checks the rest.

    `labels` are the places of the columns that hold names, and `others` those of the rest.
    """
    numeric = [place for place in others if rows and cells.is_number(rows[0].at(place))]
    names = {place: {row.at(place) for row in rows} for place in labels}

    def is_complete(row: Row) -> bool:
        is_filled = all(row.at(place) != "" for place in (*labels, *others))
        return is_filled and all(cells.is_number(row.at(place)) for place in numeric)

    end = next((row.number for row in reversed(rows) if is_complete(row)), 0)

    def is_footer(row: Row) -> bool:
        first, text = next((i, str(x)) for i, x in enumerate(row.cells) if x != "")
        is_prose = row.number > end and len(row.filled) == 1 and _PROSE.match(text)
        if not (is_prose or is_total(text) or _REMARK.match(text)):
            return False
        # A state may be named "Total", and then another column has that name too.
        return not is_complete(row) and not any(text in names[x] for x in labels if x != first)

    return _only(sheet, rows, [row for row in rows if not is_footer(row)], "a total or a remark")


def without_totals(sheet: Sheet, rows: list[Row], places: Sequence[int]) -> list[Row]:
    """Leave out totals, and refuse the rows that may be one. Their numbers are at `places`."""

    def words_of(row: Row) -> list[str]:
        outside = (x for place, x in enumerate(row.cells) if place not in places and x != "")
        return list(map(cells.label, outside))

    data: list[Row] = []
    since_total = 0
    for index, row in enumerate(rows):
        words, is_last = words_of(row), index == len(rows) - 1
        name = next((word for word in words if re.search(r"[^\W\d]", word)), "")
        is_unnamed = not words and data and words_of(data[-1])
        groups = ([*data[start:], row] for start in (0, since_total))
        is_summary = is_unnamed and any(_summarises(x, places, or_mean=True) for x in groups)
        if is_summary or (is_total(name) and len(rows) > 1):
            since_total = len(data)
        elif len(data) > 1 and _SUMMARY.fullmatch(name):
            remedy = "if it does, delete it or name it Total, and otherwise rename it"
            raise sheet.error(f"{name!r} may summarise the rows above; {remedy}", row=row.number)
        elif is_last and not re.search(r"\d", "".join(words)) and _may_sum([*data, row], places):
            remedy = "if it is a total, delete it or name it Total, and otherwise move it up"
            raise sheet.error(f"this row sums the others; {remedy}", row=row.number)
        else:
            data.append(row)
    return _only(sheet, rows, data, "a total or a summary of those above")


def _numeric_columns(rows: list[Row], places: Sequence[int]) -> Iterator[np.ndarray]:
    for place in places:
        column = [row.at(place) for row in rows]
        mark = cells.decimal_mark(column, ";") or "."
        with contextlib.suppress(ValueError):
            yield np.array([cells.number(cell, mark) for cell in column])


def _summarises(rows: list[Row], places: Sequence[int], or_mean: bool = False) -> bool:
    """Whether each number in the last row is the sum, or perhaps the mean, of those above it."""

    def matches(column: np.ndarray) -> bool:
        decimals = len(f"{column[-1]:.12g}".partition(".")[2])
        # Allow for rounding to the decimals shown. A whole number below 100 must be exact.
        slack = 0.51 * 10.0**-decimals if decimals or abs(column[-1]) >= 100 else 1e-9
        is_mean = or_mean and abs(column[:-1].mean() - column[-1]) <= slack
        return is_mean or abs(column[:-1].sum() - column[-1]) <= slack

    columns = list(_numeric_columns(rows, places))
    return len(rows) > 2 and bool(columns) and all(map(matches, columns))


def _may_sum(rows: list[Row], places: Sequence[int]) -> bool:
    """Whether the last row sums the others, and not by accident as in 1, 2, 3 or 4, 0, 4."""
    columns = _numeric_columns(rows, places)
    telling = (np.count_nonzero(x) > 2 and not np.allclose(np.diff(x, 2), 0) for x in columns)
    return _summarises(rows, places) and sum(map(bool, telling)) * (len(rows) - 1) > 2


def _only(sheet: Sheet, rows: list[Row], kept: list[Row], others_are: str) -> list[Row]:
    """The rows that are `kept`, with a notice for each of the others."""
    for number in sorted({row.number for row in rows} - {row.number for row in kept}):
        sheet.notice(f"row {number} is {others_are}, and was left out")
    return kept
