"""Rows that are not data: totals, averages, and remarks below a table."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from jaxdp.io import cells
from jaxdp.io.sheets import Row, Sheet

_TOTAL = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|sum|summe|gesamt|totale|totaal|итого|合計|合计)\W*", re.I
)
#: These may also name a scenario, so its numbers decide.
_STATISTICS: dict[str, Callable[..., Any]] = {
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


def is_total(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_TOTAL.fullmatch(cell))


def _statistics_named(text: str) -> list[Callable[..., Any]]:
    return [f for name, f in _STATISTICS.items() if re.fullmatch(name, text.rstrip(".: "), re.I)]


def without_footers(
    sheet: Sheet, rows: list[Row], labels: Collection[int], others: Collection[int]
) -> list[Row]:
    """Leave out the incomplete rows that are remarks or totals. Any other is the reader's to judge.

    `labels` are the places of the columns that hold names, and `others` those of the rest.
    """
    numeric = [place for place in others if rows and cells.is_number(rows[0].at(place))]
    places = [*labels, *others]
    names = {place: {row.at(place) for row in rows} for place in labels}

    def kind_of(index: int, is_last: bool) -> str | None:
        row = rows[index]
        first, text = next((i, x) for i, x in enumerate(row.cells) if x != "")
        if not isinstance(text, str):
            return None
        if is_total(text):
            kind: str | None = "a total"
        elif is_last and _statistics_named(text) and (len(labels) > 1 or first not in labels):
            kind = "a summary"  # But a scenario named "Max" that lacks a cell is a mistake.
        elif _REMARK.match(text):
            kind = "a remark"
        else:
            is_apart = index > 0 and row.number > rows[index - 1].number + 1
            is_text = _PROSE.match(text) or (is_apart and first not in numeric)
            kind = "a footer" if is_last and len(row.filled) == 1 and is_text else None
        if kind is None or cells.is_number(text):
            return None
        is_complete = all(row.at(place) != "" for place in places) and all(
            cells.is_number(row.at(place)) for place in numeric
        )
        is_named_elsewhere = any(text in names[place] for place in labels if place != first)
        return None if is_complete or is_named_elsewhere else kind

    kinds: dict[int, str] = {}
    for index in reversed(range(len(rows))):
        if kind := kind_of(index, is_last=len(kinds) == len(rows) - 1 - index):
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
        statistics = [np.sum, np.mean] if is_unnamed else _statistics_named(name)
        if is_total(name) and len(rows) > 1:
            kinds[index], since_total = "a total", len(data)
        elif statistics and any(
            _summarises(row, above, places, statistics) for above in (data, data[since_total:])
        ):
            kinds[index] = "a total" if np.sum in statistics else "a summary of those above"
            since_total = len(data)
        elif is_last and not re.search(r"\d", "".join(words)) and _may_sum(row, data, places):
            raise ValueError(
                f"{sheet.name}, row {row.number}: this row sums the others; if it is a total, "
                "delete it or name it Total, and otherwise move it up"
            )
        else:
            data.append(row)
    return _leave_out(sheet, rows, kinds)


def _numbers(rows: list[Row], place: int) -> np.ndarray | None:
    column = [row.at(place) for row in rows]
    mark = cells.decimal_mark(column, ";") or "."
    try:
        return np.array([cells.number(cell, mark) for cell in column])
    except ValueError:
        return None


def _summarises(
    row: Row, above: list[Row], places: Sequence[int], statistics: Sequence[Any]
) -> bool:
    """Whether each of its numbers is one of these statistics, to the decimals that it shows."""
    columns = [x for place in places if (x := _numbers([*above, row], place)) is not None]

    def matches(column: np.ndarray, statistic: Any) -> bool:
        decimals = len(f"{column[-1]:.12g}".partition(".")[2])
        # A whole number is taken as rounded only beside larger ones.
        slack = 0.51 * 10.0**-decimals if decimals or abs(column[-1]) >= 100 else 1e-9
        return abs(statistic(column[:-1]) - column[-1]) <= slack

    return (
        len(above) > 1
        and bool(columns)
        and all(any(matches(column, f) for f in statistics) for column in columns)
    )


def _may_sum(row: Row, above: list[Row], places: Sequence[int]) -> bool:
    """Whether it sums the others by more than the chance that makes 1, 2, 3 or 4, 0, 4 do so."""
    if not _summarises(row, above, places, [np.sum]):
        return False
    columns = [x for place in places if (x := _numbers([*above, row], place)) is not None]
    telling = [x for x in columns if np.count_nonzero(x) > 2 and not np.allclose(np.diff(x, 2), 0)]
    return len(telling) * len(above) > 2


def _leave_out(sheet: Sheet, rows: list[Row], kinds: dict[int, str]) -> list[Row]:
    for index, kind in sorted(kinds.items()):
        sheet.notice(f"row {rows[index].number} is {kind}, and was left out")
    return [row for index, row in enumerate(rows) if index not in kinds]
