"""The columns of a table whose header has known names."""

import functools
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from jaxdp.io import cells
from jaxdp.io.cells import Cell
from jaxdp.io.footers import without_footers, without_totals
from jaxdp.io.headers import Header
from jaxdp.io.sheets import LEADING_ROWS, Row, Sheet, read_sheet


class Columns:
    """A sheet's columns: `cells` has the known ones by name, and `others` the rest by header.

    Args:
        source: A sheet, or a file.
        known: The names to look for.
        required: Those that must be there. If none must, a near miss of any name is an error,
            because nothing else would show that its column goes unread.
        labels: Those that hold names, and not amounts.
        totals: Whether a row with every cell filled may yet be a total of the others.
    """

    def __init__(
        self,
        source: Sheet | Path | str,
        known: Header | Iterable[str],
        required: Collection[str] = (),
        *,
        labels: Collection[str] = (),
        totals: bool = False,
    ) -> None:
        self.header = header = known if isinstance(known, Header) else Header(known)
        self.sheet = source if isinstance(source, Sheet) else read_sheet(source, header.score)
        at = self._find_header()
        self._top = self.sheet.rows[at]
        # Files that were joined repeat their header.
        body = [row for row in self.sheet.rows[at + 1 :] if row.cells != self._top.cells]
        self._required = required
        #: Each known column's header, as it was typed.
        self.titles: dict[str, str] = {}
        places = self._places(body)
        for name in required:
            self.require(name)
        amounts = [place for name, place in places.items() if name not in labels]
        body = without_footers(self.sheet, body, set(places.values()) - set(amounts), amounts)
        if totals:
            body = without_totals(self.sheet, body, amounts)
        if not body:
            raise ValueError(f"{self.sheet.name} has no rows below its header")

        #: The number in the file of each row of data.
        self.rows = [row.number for row in body]
        self.cells = {name: [row.at(place) for row in body] for name, place in places.items()}
        self.others: dict[str, list[Cell]] = {}
        for place in range(max(len(row.cells) for row in [self._top, *body])):
            if place not in places.values():
                self._keep_other(place, [row.at(place) for row in body])

    def _find_header(self) -> int:
        rows, header = self.sheet.rows, self.header
        at = header.find(rows)
        if at is not None and header.score([rows[at]]) >= 1:
            above = rows[:at]
            problem = "has a value above the header, where it would be ignored; make it a column"
        else:
            above = rows[:LEADING_ROWS]
            problem = "heads a row, but it must head a column; transpose the table"
        for row in above:
            texts = (cell for cell in row.cells if isinstance(cell, str))
            names = [text for text in texts if header.name_of(text.rstrip(":= ")) in header.sought]
            if names and any(map(cells.is_number, row.cells)):
                raise self.sheet.layout_error(f"{names[0]!r} {problem}", row=row.number)
        if at is None:
            problem = "the header is missing, or has no known name; the columns can be "
            raise self.sheet.layout_error(problem + ", ".join(header.known), row=rows[0].number)
        return at

    def _places(self, body: list[Row]) -> dict[str, int]:
        """Where each known column is. A synonym counts unless the name itself is there."""
        titles = [" ".join(cells.label(cell).split()) for cell in self._top.cells]
        spelt, places = list(map(self.header.name_of, titles)), {}
        for place, title in enumerate(titles):
            name = spelt[place] or self.header.synonym_of(title)
            if name is None:
                self._check_unknown(title, spelt, (row.at(place) for row in body))
            elif spelt[place] or name not in spelt:
                if name in places:
                    both = f"as {self.titles[name]!r} and {title!r}"
                    raise self.header_error(f"the column {name!r} is there twice, {both}")
                places[name], self.titles[name] = place, title
        return places

    def _check_unknown(self, title: str, present: list[str | None], column: Iterable[Cell]) -> None:
        """Refuse a misspelt header, and numbers below one such as `Rental price`."""
        misspelt, overlaps = self.header.misspelling_of(title), self.header.overlaps_of(title)
        # `Old price` beside `price` is no mistake. Alone, it would leave the price at its default.
        absent = [name for name in overlaps if name not in present]
        if misspelt and (misspelt not in overlaps or misspelt in absent):
            if not self._required:
                raise self._near_miss(misspelt, title)
        elif absent and any(cells.is_number(x) or str(x).startswith(("(", "[")) for x in column):
            raise self._near_miss(absent[0], title)

    def _near_miss(self, meant: str, title: str) -> ValueError:
        entry = f", or for its first entry '{meant}[0]'" if re.search(r"\d", title) else ""
        return self.header_error(
            f"unknown column {title!r} (did you mean {meant!r}{entry}?); correct it or, if it is "
            f"only a remark, name it 'Note: {title}'"
        )

    def _keep_other(self, place: int, column: list[Cell]) -> None:
        title = cells.label(self._top.at(place))
        if not title:
            typed = [cells.label(cell) for cell in column]
            counted = ([str(i + start) for i in range(len(column))] for start in (0, 1))
            if not any(typed) or (place == 0 and typed in counted):  # pandas and R number rows.
                return
            if any(map(cells.is_number, column)):
                at = next(i for i, text in enumerate(typed) if text)
                raise self.sheet.error(
                    f"{typed[at]!r} is in column {place + 1}, which has no header; give each "
                    "column its own, in one row with no merged cells, such as name[0] and name[1]",
                    row=self.rows[at],
                )
        is_distinct = title and title not in self.others
        self.others[title if is_distinct else f"{title} column {place + 1}".strip()] = column

    def first_of(self, *choices: str) -> str | None:
        """The first of these columns that is there."""
        return next((name for name in choices if name in self.titles), None)

    def require(self, *choices: str, remedy: str = "") -> None:
        """Raise unless one of these columns is there."""
        if self.first_of(*choices):
            return
        for title in map(cells.label, self._top.cells):
            if (meant := self.header.misspelling_of(title)) in choices:
                raise self._near_miss(meant, title)
        raise self.header_error(f"the column {' or '.join(map(repr, choices))} is missing{remedy}")

    def decimal_mark(self, names: Iterable[str]) -> str | None:
        """As `cells.decimal_mark`, going by these columns."""
        distinct = {cell for name in names for cell in self.cells[name]}
        return cells.decimal_mark(distinct, self.sheet.delimiter)

    def read[T](self, name: str, convert: Callable[[Cell], T]) -> list[T]:
        """A column, converted; a `ValueError` gains the cell's place."""
        convert, found = functools.lru_cache(4096, typed=True)(convert), []
        try:
            for cell in self.cells[name]:
                found.append(convert(cell))
        except ValueError as error:
            raise self.error(len(found), name, str(error)) from None
        return found

    def header_error(self, problem: str) -> ValueError:
        return self.sheet.layout_error(problem, row=self._top.number)

    def error(self, index: int, name: str, problem: str) -> ValueError:
        return self.sheet.error(problem, row=self.rows[index], column=name)
