"""The columns of a table whose header has known names."""

import functools
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

from jaxdp.io import cells
from jaxdp.io.footers import without_footers, without_totals
from jaxdp.io.headers import Header, split_unit
from jaxdp.io.sheets import LEADING_ROWS, Row, Sheet, read_sheet
from jaxdp.model.names import unknown_name

T = TypeVar("T")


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
        self._header = header = known if isinstance(known, Header) else Header(known)
        self.sheet = source if isinstance(source, Sheet) else read_sheet(source, header.score)
        at = self._find_header()
        self._top = self.sheet.rows[at]
        titles = [" ".join(cells.label(cell).split()) for cell in self._top.cells]
        # Files that were joined repeat their header.
        body = [row for row in self.sheet.rows[at + 1 :] if row.cells != self._top.cells]
        self._misspellings: dict[str, str] = {}
        places = self._places(titles, body)
        self.titles = {name: titles[place] for name, place in places.items()}
        for name in required:
            self.require(name)
        if self._misspellings and not required:
            raise self._near_miss(*self._misspellings.popitem())
        amounts = [place for name, place in places.items() if name not in labels]
        body = without_footers(self.sheet, body, set(places.values()) - set(amounts), amounts)
        if totals:
            body = without_totals(self.sheet, body, amounts)
        if not body:
            raise ValueError(f"{self.sheet.name} has no rows below its header")

        self.rows = [row.number for row in body]
        self.cells = {name: [row.at(place) for row in body] for name, place in places.items()}
        self.others: dict[str, list[Any]] = {}
        for place in range(max(len(row.cells) for row in [self._top, *body])):
            if place not in places.values():
                self._keep_other(place, [row.at(place) for row in body], body[0])

    def _find_header(self) -> int:
        rows, header = self.sheet.rows, self._header
        at = header.find(rows)
        is_found = at is not None and header.score([rows[at]]) >= 1
        for row in rows[: at if is_found else LEADING_ROWS]:
            names = [
                cell
                for cell in row.cells
                if isinstance(cell, str) and header.name_of(cell.rstrip(":= ")) in header.sought
            ]
            if names and any(map(cells.is_number, row.cells)):
                raise self.sheet.layout_error(
                    f"row {row.number}: {names[0]!r} has a value above the header, where it would "
                    "be ignored; make it a column"
                    if is_found
                    else f"row {row.number}: {names[0]!r} heads a row, but it must head a column; "
                    "transpose the table"
                )
        if at is None:
            raise self.sheet.layout_error(
                f"row {rows[0].number}: the header is missing, or has no known name; the columns "
                f"can be {', '.join(header.known)}"
            )
        return at

    def _places(self, titles: list[str], body: list[Row]) -> dict[str, int]:
        """Where each known column is. A synonym counts unless the name itself is there."""
        header, places = self._header, dict[str, int]()
        spelt = [header.name_of(title) for title in titles]
        for place, title in enumerate(titles):
            name = spelt[place] or header.synonym_of(title)
            if name is None:
                self._check_not_near_miss(title, spelt, (row.at(place) for row in body))
            elif spelt[place] or name not in spelt:
                if name in places:
                    both = f"as {titles[places[name]]!r} and {title!r}"
                    raise self.header_error(f"the column {name!r} is there twice, {both}")
                places[name] = place
        return places

    def _check_not_near_miss(self, title: str, present: list[Any], column: Iterable[Any]) -> None:
        misspelt, overlaps = self._header.misspelling_of(title), self._header.overlaps_of(title)
        # `Old price` beside `price` is no slip. Alone, it would leave the price at its default.
        absent = [name for name in overlaps if name not in present]
        if misspelt and (misspelt not in overlaps or misspelt in absent):
            self._misspellings[misspelt] = title
        elif absent and any(cells.is_number(x) or str(x).startswith(("(", "[")) for x in column):
            raise self._near_miss(absent[0], title)

    def _near_miss(self, meant: str, title: str) -> ValueError:
        entry = f", or for its first entry '{meant}[0]'" if re.search(r"\d", title) else ""
        return self.header_error(
            f"unknown column {title!r} (did you mean {meant!r}{entry}?); correct it or, if it is "
            f"only a remark, name it 'Note: {title}'"
        )

    def _keep_other(self, place: int, column: list[Any], first: Row) -> None:
        title = cells.label(self._top.at(place))
        if not title:
            typed = [cells.label(cell) for cell in column]
            counted = ([str(i + start) for i in range(len(column))] for start in (0, 1))
            if not any(typed) or (place == 0 and typed in counted):  # pandas and R number rows.
                return
            numeric = [i for i, cell in enumerate(column) if cells.is_number(cell)]
            if numeric and column[0] != "" and not any(map(cells.is_number, first.cells)):
                raise self.header_error(
                    "the header takes two rows, or has merged cells; give each column one header "
                    "of its own, with a list's entries as name[0], name[1]"
                )
            if numeric:
                at = next(i for i, text in enumerate(typed) if text)
                raise ValueError(
                    f"{self.sheet.name}, row {self.rows[at]}: {typed[at]!r} is in "
                    f"column {place + 1}, which has no header"
                )
        is_distinct = title and title not in self.others
        self.others[title if is_distinct else f"{title} column {place + 1}".strip()] = column

    def require(self, *choices: str, remedy: str = "") -> str:
        """The first of these columns that is there."""
        if present := [name for name in choices if name in self.titles]:
            return present[0]
        if misspelt := [name for name in choices if name in self._misspellings]:
            raise self._near_miss(misspelt[0], self._misspellings[misspelt[0]])
        raise self.header_error(f"the column {' or '.join(map(repr, choices))} is missing{remedy}")

    def unknown_column(self, title: str) -> ValueError:
        return self.header_error(str(unknown_name("column", title, self._header.known)))

    def is_percentage(self, name: str) -> bool:
        """Whether the column's header says so."""
        unit = split_unit(self.titles[name])[1].casefold()
        return "%" in unit or "percent" in unit

    def decimal_mark(self, names: Iterable[str]) -> str | None:
        """As `cells.decimal_mark`, going by these columns."""
        return cells.decimal_mark(
            (cell for name in names for cell in set(self.cells[name])), self.sheet.delimiter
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

    def header_error(self, problem: str) -> ValueError:
        return self.sheet.layout_error(f"row {self._top.number}: {problem}")

    def error(self, index: int, name: str, problem: str) -> ValueError:
        return ValueError(f"{self.sheet.name}, row {self.rows[index]}, column {name}: {problem}")
