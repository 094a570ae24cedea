"""Histograms from a file of daily counts."""

import re
from pathlib import Path

import numpy as np

from jaxdp.io import cells
from jaxdp.io.footers import is_total, without_footers, without_totals
from jaxdp.io.headers import split_unit
from jaxdp.io.sheets import Row, Sheet, read_sheet

_CALENDAR = re.compile(
    r"(date|day|weekday|day.?of.?\w+|week|month|year|time|timestamp|period|id|index|row|no|#)"
    r"[ _]?(no|number|id|#)?\.?",
    re.I,
)
_FREQUENCY = re.compile(r"freq(uency)?|prob(ability)?|share|(number of )?days", re.I)
_LOT = re.compile(r"(lot|site|location|branch|store|station)[ _]?(no|number|id|name|#)?\.?")
_LAYOUT = "give a row a day, and a column a lot"
_LARGEST_COUNT = 100_000
#: A column that rises by 1 in each of at least so many rows holds row numbers.
_LONG_RUN = 5

type Histogram = tuple[int, ...]


def _score(rows: list[Row]) -> float:
    """1 or more if several rows hold numbers."""
    numbers = [sum(map(cells.is_number, row.cells)) for row in rows]
    return float(sum(numbers)) if np.count_nonzero(numbers) > 1 else min(sum(numbers) / 100, 0.9)


def _is_calendar(title: cells.Cell) -> bool:
    return bool(_CALENDAR.fullmatch(split_unit(cells.label(title))[0]))


def _split_header(sheet: Sheet) -> tuple[Row, list[Row]]:
    """The header, which may be empty, and the rows below it."""
    rows = sheet.rows

    def is_day(row: Row) -> bool:  # Beside `date`, numbers name the lots.
        return any(map(cells.is_number, row.cells)) and not _is_calendar(row.filled[0])

    first = next((at for at, row in enumerate(rows) if is_day(row)), None)
    if first is None:
        raise sheet.layout_error(f"there are no counts; {_LAYOUT}")
    if first == 0:
        return Row(0, []), rows
    widths = [len(row.filled) for row in rows[:first]]
    at = widths.index(max(widths)) if max(widths) > 1 else first - 1
    return rows[at], rows[at + 1 :]


def _count(sheet: Sheet, row: Row, place: int, mark: str | None) -> int:
    cell = row.at(place)
    try:
        if cell == "":
            raise ValueError("the cell is empty; write 0, or delete a day that has no record")
        count = cells.number(cell, mark)
        if not (count.is_integer() and 0 <= count <= _LARGEST_COUNT):
            raise ValueError(f"{cells.label(cell)!r} is not a count from 0 to {_LARGEST_COUNT:,}")
    except ValueError as error:
        raise sheet.error(str(error), row=row.number, column=place + 1) from None
    return int(count)


def _check_layout(sheet: Sheet, header: Row, body: list[Row]) -> None:
    """Refuse the two common layouts whose columns are not lots."""
    titles = [cells.label(cell).casefold() for cell in header.cells]
    for place, title in enumerate(titles):
        column = [row.at(place) for row in body if row.at(place) != ""]
        if _LOT.fullmatch(title) and len(set(column)) > 1:
            raise sheet.error(f"the column {title!r} gives each lot rows of its own; {_LAYOUT}")
    if all(any(kind in title for title in titles) for kind in ("request", "return")):
        raise ValueError(
            f"{sheet.name} has both requests and returns, but each column must be a lot; give "
            "each kind a file of its own"
        )


def _lots(sheet: Sheet, header: Row, body: list[Row]) -> list[int]:
    """The places of the columns that hold counts."""
    places = []
    for place in range(max(len(row.cells) for row in body)):
        title, column = header.at(place), [row.at(place) for row in body if row.at(place) != ""]
        numbers = [cells.number(cell) for cell in column if cells.is_number(cell)]
        if _is_calendar(title) or not numbers or 2 * len(numbers) < len(column):
            continue
        is_run = len(numbers) >= _LONG_RUN and (np.diff(numbers) == 1).all()
        if _FREQUENCY.fullmatch(cells.label(title)) or (is_run and title and numbers[0] == 0):
            raise sheet.layout_error(
                "this seems to be a histogram already; give a row a day, with its number under "
                "'day', or type the histogram as a list such as (2, 5, 9)",
                column=place + 1,
            )
        if is_run or is_total(title):
            kind = "numbers the rows" if is_run else "is a total"
            sheet.notice(f"column {place + 1} {kind}, and was left out")
        else:
            places.append(place)
    if not places:
        raise sheet.layout_error(f"no column holds counts; {_LAYOUT}")
    return places


def read_histograms(
    path: Path | str, *, sheet: str | None = None, encoding: str | None = None
) -> tuple[Histogram, ...]:
    """Count the days on which each column of a file was 0, 1, 2, ...

    Args:
        path: A text file or workbook with a row a day and a column a lot. Dates, day numbers,
            text and totals are ignored.
        sheet: The workbook's sheet; by default the first that holds numbers.
        encoding: A text file's encoding, if it is not UTF-8, UTF-16 or UTF-32.

    Returns:
        A histogram for each lot, as `car_rental` takes for `request_pmf` and `return_pmf`.

    Raises:
        ValueError: If a count is empty or not a whole number, or the columns are not lots.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("days.csv").write_text("day,Airport,Town\\nMon,2,0\\nTue,0,1\\nWed,2,1")
        >>> jaxdp.io.read_histograms("days.csv")
        ((1, 0, 2), (1, 2))
    """
    found = read_sheet(path, _score, sheet, encoding)
    header, body = _split_header(found)
    _check_layout(found, header, body)
    places = _lots(found, header, body)
    body = without_totals(found, without_footers(found, body, (), places), places)
    if not body:
        raise ValueError(f"{found.name} has no day's counts")
    mark = cells.decimal_mark((row.at(x) for row in body for x in places), found.delimiter)
    counts = [[_count(found, row, place, mark) for row in body] for place in places]
    titles = ", ".join(repr(cells.label(header.at(x)) or f"column {x + 1}") for x in places)
    found.notice(f"counted {len(body):,} days of {titles}")
    return tuple(tuple(np.bincount(lot).tolist()) for lot in counts)


def as_parameter(histograms: tuple[Histogram, ...]) -> Histogram | tuple[Histogram, ...]:
    """What a parameter takes. A file's only column serves every lot, or the one that is set."""
    return histograms[0] if len(histograms) == 1 else histograms
