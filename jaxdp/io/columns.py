"""A table with a header of known names, somewhere below any titles."""

import difflib
import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from jaxdp.io import cells
from jaxdp.io.sheets import LEADING_ROWS, Row, read_rows
from jaxdp.models.names import find_name, plain_name, unknown_name

T = TypeVar("T")
#: Columns that any table may have, and that are not read.
_NOTES = ("notes", "comment", "remarks")


class Columns:
    """Reads `path`. Every column must be one of `known`, in any case and spacing."""

    def __init__(self, path: Any, known: Iterable[str], required: Iterable[str] = ()) -> None:
        self.path, self._known = Path(path), list(known)
        self._likeness = functools.cache(self._likeness_of)
        rows, delimiter = read_rows(self.path, lambda rows: max(map(self._score, rows), default=0))
        if not rows:
            raise ValueError(f"{self.path} is empty")
        at = self._find_header(rows[:LEADING_ROWS])
        number, header = rows[at]
        self.rows = [row[0] for row in rows[at + 1 :]]
        self.cells = self._by_name(number, header, rows[at + 1 :])
        if missing := [name for name in required if name not in self.cells]:
            raise ValueError(f"{self.path}, row {number}: the column {missing[0]!r} is missing")
        if not self.rows:
            raise ValueError(f"{self.path} has no rows below its header")
        self._delimiter = delimiter

    def _likeness_of(self, cell: str) -> float:
        if find_name(cell, [*self._known, *_NOTES]):
            return 1
        close = difflib.get_close_matches(
            plain_name(cell)[:60], map(plain_name, self._known), 1, 0.75
        )
        return 0.6 if close else 0

    def _score(self, row: Row) -> float:
        """From 1 up for a header: no numbers, and mostly known names or near misses."""
        filled = [cell for cell in row[1] if cell != ""]
        likeness = [self._likeness(cell) for cell in filled if isinstance(cell, str)]
        is_header = 2 * sum(map(bool, likeness)) > len(filled) and not any(
            map(cells.is_number, filled)
        )
        return 1 + sum(likeness) if is_header else sum(likeness) / (len(filled) + 1)

    def _find_header(self, rows: list[Row]) -> int:
        """The best before the first data, since a title may itself be a column's name."""
        scores = list(map(self._score, rows))
        first = next((i for i, score in enumerate(scores) if score >= 1), 0)
        has_number = [any(map(cells.is_number, row)) for _, row in rows]
        end = next((i for i in range(first + 1, len(rows)) if has_number[i]), len(rows))
        candidates = range(first, end) if scores[first] >= 1 else range(len(rows))
        at = max(candidates, key=lambda i: (scores[i], i if scores[i] >= 1 else -i))
        for (number, row), numeric in zip(rows[:at], has_number, strict=False):
            names = [
                x for x in row if isinstance(x, str) and find_name(x.rstrip(":= "), self._known)
            ]
            if numeric and names:
                raise ValueError(
                    f"{self.path}, row {number}: {names[0]!r} has a value above the header, "
                    "where it would be ignored; make it a column"
                )
        return at

    def _by_name(self, number: int, header: list[Any], body: list[Row]) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {}
        width = max(len(row) for _, row in [(number, header), *body])
        for place in range(width):
            column = [row[place] if place < len(row) else "" for _, row in body]
            title = cells.label(header[place]) if place < len(header) else ""
            if not title:
                counts = [cells.label(cell) for cell in column]
                if place == 0 and counts in (
                    [str(i + k) for i in range(len(body))] for k in (0, 1)
                ):
                    continue  # The row numbers that pandas and R write.
                for row, cell in zip(self.rows, column, strict=True):
                    if cell != "":
                        raise ValueError(
                            f"{self.path}, row {row}: {str(cell)!r} is in column "
                            f"{place + 1}, which has no header"
                        )
                continue
            name = find_name(title, self._known)
            if name is None and find_name(title, _NOTES):
                continue
            if name is None:
                raise ValueError(
                    f"{self.path}, row {number}: {unknown_name('column', title, self._known)}"
                )
            if name in columns:
                raise ValueError(f"{self.path}, row {number}: the column {name!r} is there twice")
            columns[name] = column
        return columns

    def decimal_mark(self, names: Iterable[str]) -> str | None:
        """As `cells.decimal_mark`, going by these columns."""
        return cells.decimal_mark(
            (cell for name in names for cell in set(self.cells[name])), self._delimiter
        )

    def read(self, name: str, convert: Callable[[Any], T]) -> list[T]:
        """A column, converted; a `ValueError` gains the cell's place."""
        convert, found = functools.lru_cache(4096, typed=True)(convert), []
        try:
            for cell in self.cells[name]:
                found.append(convert(cell))
        except ValueError as error:
            raise self.error(len(found), name, str(error)) from None
        return found

    def error(self, index: int, name: str, problem: str) -> ValueError:
        return ValueError(f"{self.path}, row {self.rows[index]}, column {name}: {problem}")
