"""Rows that are not data: totals, averages, and remarks below a table."""

import contextlib
import functools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import SupportsFloat, TypeAlias

import numpy as np

from jaxdp.io import cells
from jaxdp.io.sheets import Row, Sheet

Statistic: TypeAlias = Callable[[np.ndarray], SupportsFloat]

_TOTAL = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|sum|summe|gesamt|totale|totaal|итого|合計|合计)\W*", re.I
)
#: These may also be a scenario's name, so the row's numbers decide whether it is a summary.
_STATISTICS: dict[str, Statistic] = {
    "average|avg|mean|mittelwert|moyenne": np.mean,
    "median": np.median,
    "min|minimum": np.min,
    "max|maximum": np.max,
    "count": len,
    r"std|st ?dev|sd|standard deviation": functools.partial(np.std, ddof=1),
    r".*\b(total|subtotal|sum)\b.*": np.sum,
}
_REMARK = re.compile(
    r"[#*]|(sources?|notes?) ?(:|$)|page \d|(generated|exported|printed|prepared|updated)\b", re.I
)
_PROSE = re.compile(r".*: |(\S+\s+){3}|\(?\d+ (rows|records)\b")


def is_total(cell: cells.Cell) -> bool:
    return isinstance(cell, str) and bool(_TOTAL.fullmatch(cell))


def _statistics_named(text: str) -> list[Statistic]:
    return [f for name, f in _STATISTICS.items() if re.fullmatch(name, text.rstrip(".: "), re.I)]


def without_footers(
    sheet: Sheet, rows: list[Row], labels: Collection[int], others: Collection[int]
) -> list[Row]:
    """Leave out the incomplete rows that are remarks or totals. The caller checks the rest.

    `labels` are the places of the columns that hold names, and `others` those of the rest.
    """
    numeric = [place for place in others if rows and cells.is_number(rows[0].at(place))]
    names = {place: {row.at(place) for row in rows} for place in labels}

    def is_data(row: Row, first: int) -> bool:
        """Whether it is complete, or starts with a name that another column has too."""
        is_filled = all(row.at(place) != "" for place in (*labels, *others))
        is_complete = is_filled and all(cells.is_number(row.at(place)) for place in numeric)
        return is_complete or any(row.at(first) in names[x] for x in labels if x != first)

    kinds: dict[int, str] = {}
    for index in reversed(range(len(rows))):
        row, is_last = rows[index], len(kinds) == len(rows) - 1 - index
        first, text = next((i, x) for i, x in enumerate(row.cells) if x != "")
        if not isinstance(text, str):
            continue
        if is_total(text):
            kind = "a total"
        elif is_last and _statistics_named(text) and (len(labels) > 1 or first not in labels):
            kind = "a summary"  # But a scenario named "Max" that lacks a cell is a mistake.
        elif _REMARK.match(text):
            kind = "a remark"
        elif is_last and len(row.filled) == 1 and not cells.is_number(text):
            is_apart = index > 0 and row.number > rows[index - 1].number + 1
            kind = "a footer" if _PROSE.match(text) or (is_apart and first not in numeric) else ""
        else:
            continue
        if kind and not is_data(row, first):
            kinds[index] = kind
    return _leave_out(sheet, rows, kinds)


def without_totals(sheet: Sheet, rows: list[Row], places: Sequence[int]) -> list[Row]:
    """Leave out the rows that sum or average the numbers above them, in the columns at `places`."""

    def words_of(row: Row) -> list[str]:
        outside = (x for place, x in enumerate(row.cells) if place not in places and x != "")
        return list(map(cells.label, outside))

    kinds: dict[int, str] = {}
    data: list[Row] = []
    since_total = 0
    for index, row in enumerate(rows):
        words, is_last = words_of(row), index == len(rows) - 1
        name = next((word for word in words if re.search(r"[^\W\d]", word)), "")
        is_unnamed = not words and data and words_of(data[-1])
        statistics: list[Statistic] = [np.sum, np.mean] if is_unnamed else _statistics_named(name)
        groups = (data[start:] for start in (0, since_total))
        if is_total(name) and len(rows) > 1:
            kinds[index], since_total = "a total", len(data)
        elif statistics and any(_summarises([*x, row], places, statistics) for x in groups):
            kinds[index] = "a total" if np.sum in statistics else "a summary of those above"
            since_total = len(data)
        elif is_last and not re.search(r"\d", "".join(words)) and _may_sum([*data, row], places):
            remedy = "if it is a total, delete it or name it Total, and otherwise move it up"
            raise sheet.error(f"this row sums the others; {remedy}", row=row.number)
        else:
            data.append(row)
    return _leave_out(sheet, rows, kinds)


def _numeric_columns(rows: list[Row], places: Sequence[int]) -> Iterator[np.ndarray]:
    for place in places:
        column = [row.at(place) for row in rows]
        mark = cells.decimal_mark(column, ";") or "."
        with contextlib.suppress(ValueError):
            yield np.array([cells.number(cell, mark) for cell in column])


def _summarises(rows: list[Row], places: Sequence[int], statistics: list[Statistic]) -> bool:
    """Whether each number in the last row is one of these statistics of the numbers above it."""

    def matches(column: np.ndarray) -> bool:
        decimals = len(f"{column[-1]:.12g}".partition(".")[2])
        # Allow for rounding to the decimals shown. A whole number below 100 must be exact.
        slack = 0.51 * 10.0**-decimals if decimals or abs(column[-1]) >= 100 else 1e-9
        return any(abs(statistic(column[:-1]) - column[-1]) <= slack for statistic in statistics)

    columns = list(_numeric_columns(rows, places))
    return len(rows) > 2 and bool(columns) and all(map(matches, columns))


def _may_sum(rows: list[Row], places: Sequence[int]) -> bool:
    """Whether the last row sums the others, and not by accident as in 1, 2, 3 or 4, 0, 4."""
    columns = _numeric_columns(rows, places)
    telling = (np.count_nonzero(x) > 2 and not np.allclose(np.diff(x, 2), 0) for x in columns)
    return _summarises(rows, places, [np.sum]) and sum(map(bool, telling)) * (len(rows) - 1) > 2


def _leave_out(sheet: Sheet, rows: list[Row], kinds: dict[int, str]) -> list[Row]:
    for index, kind in sorted(kinds.items()):
        sheet.notice(f"row {rows[index].number} is {kind}, and was left out")
    return [row for index, row in enumerate(rows) if index not in kinds]
