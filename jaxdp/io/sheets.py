"""Rows of cells in CSV, TSV and xlsx files."""

import contextlib
import csv
import datetime
import io
import itertools
import json
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from jaxdp.backend import check_memory
from jaxdp.backend.drafts import draft_of
from jaxdp.backend.spelling import option
from jaxdp.io.cells import Cell
from jaxdp.io.workbooks import Line, Table, read_cells, sheet_names, write_workbook
from jaxdp.model.names import unknown_name

DELIMITERS = ";\t,|"
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
XLSX_ROWS = 1_048_576
#: How far down a header is looked for.
LEADING_ROWS = 100
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
READABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
#: The memory that reading takes, for each byte of the file.
_BYTES_FOR_TEXT, _BYTES_FOR_WORKBOOK = 40, 150
#: Where a formula could begin: at a cell's start, or after what another locale splits cells at.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=['\" ]*[-=+@])")
_ESCAPED_FORMULA = re.compile(r"(^|[;\t\r\n])'(?=['\" ]*[-=+@])")


class Row(NamedTuple):
    #: In the file, from 1.
    number: int
    #: Up to the last that is filled. An empty cell is "".
    cells: list[Cell]

    @property
    def filled(self) -> list[Cell]:
        return [cell for cell in self.cells if cell != ""]

    def at(self, place: int) -> Cell:
        return self.cells[place] if place < len(self.cells) else ""


#: Rates a sheet's leading rows. A score of 1 or more means that they hold the wanted table.
type Score = Callable[[list[Row]], float]


class Sheet(NamedTuple):
    """A text file, or one sheet of a workbook."""

    #: As messages name it.
    name: str
    #: Those that are not empty.
    rows: list[Row]
    #: The numbers of the rows that have cells, but only empty ones.
    blank_rows: list[int]
    #: None for a workbook, or a single column.
    delimiter: str | None = None
    has_other_sheets: bool = False

    def notice(self, message: str) -> None:
        """Tell the user how the file was understood."""
        logging.getLogger("jaxdp").info("%s: %s", self.name, message)

    def error(self, problem: str, **place: object) -> ValueError:
        """An error that names the file, and a place in it such as `row=3, column="price"`."""
        where = "".join(f", {kind} {at}" for kind, at in place.items())
        return ValueError(f"{self.name}{where}: {problem}")

    def layout_error(self, problem: str, **place: object) -> ValueError:
        """For a fault which may mean that another sheet holds the table."""
        hint = f"; for another sheet, give {option('sheet')}" if self.has_other_sheets else ""
        return self.error(problem + hint, **place)


def read_sheet(
    path: Path | str,
    score: Score,
    sheet: str | None = None,
    encoding: str | None = None,
    delimiters: str = DELIMITERS,
) -> Sheet:
    """`score` picks a text's delimiter or, unless `sheet` names one, a workbook's sheet."""
    path = Path(path)
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    size = path.stat().st_size * (_BYTES_FOR_WORKBOOK if is_workbook else _BYTES_FOR_TEXT)
    check_memory(size, str(path), "split it", on_host=True)
    if is_workbook:
        found = _from_workbook(path, score, sheet)
    else:
        found = _from_text(path, score, delimiters, encoding)
    if not found.rows:
        raise ValueError(f"{found.name} is empty")
    return found


def _from_workbook(path: Path, score: Score, wanted: str | None) -> Sheet:
    """The first visible sheet that scores as the table, or else the first that is not empty."""
    visible = sheet_names(path)
    names = [name for name in visible if visible[name]]
    if wanted is not None:
        names = [name for name in visible if name.casefold().strip() == wanted.casefold().strip()]
        if not names:
            raise ValueError(f"{path}: {unknown_name('sheet', wanted, visible)}")
    chosen, rows, blanks = "", list[Row](), list[int]()
    for name in names:
        candidate = _numbered(read_cells(path, name))
        holds_table = score(candidate[0][:LEADING_ROWS]) >= 1
        if holds_table or not rows:
            chosen, (rows, blanks) = name, candidate
        if holds_table:
            break
    logging.getLogger("jaxdp").info("%s: read the sheet %r", path, chosen)
    several = len(visible) > 1
    return Sheet(f"{path}, sheet {chosen!r}" if several else str(path), rows, blanks, None, several)


def _decoded(path: Path, encoding: str | None) -> str:
    data = path.read_bytes()
    # This tells UTF-8, UTF-16 and UTF-32 apart. A byte-order mark overrides `encoding`.
    unicode = json.detect_encoding(data)
    try:
        text = data.decode(encoding if encoding and unicode == "utf-8" else unicode)
    except LookupError:
        remedy = "give one such as cp1252 or shift-jis"
        raise ValueError(f"{path}: {encoding!r} is not an encoding; {remedy}") from None
    except UnicodeDecodeError as error:
        line = len(data[: error.start + 1].splitlines())
        raise ValueError(
            f"{path}, row {line}: this is not text in {encoding or 'UTF-8'}; save it as CSV UTF-8, "
            f"or give {option('encoding')}: cp1252 for Western Europe and the Americas, "
            "cp1250 for Central Europe, cp1251 for Cyrillic, cp932 for Japanese"
        ) from None
    if "\0" in text:
        raise ValueError(f"{path} is not text; save it as CSV in UTF-8, or as .xlsx")
    return text.lstrip("\ufeff")


def _from_text(path: Path, score: Score, delimiters: str, encoding: str | None) -> Sheet:
    text = _decoded(path, encoding)

    def lines(delimiter: str, strict: bool) -> Iterator[list[str]]:
        source = io.StringIO(text, newline="")
        return csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=strict)

    def leading(delimiter: str) -> list[Row]:
        return _numbered(itertools.islice(filter(any, lines(delimiter, False)), LEADING_ROWS))[0]

    try:
        delimiter = max(delimiters, key=lambda delimiter: score(leading(delimiter)))
        rows, blanks = _numbered(lines(delimiter, strict=True))
    except csv.Error as error:
        raise ValueError(f"{path} is not a table; check its quotation marks ({error})") from error
    return Sheet(str(path), rows, blanks, delimiter if delimiter in text else None)


def _numbered(lines: Iterable[Sequence[Cell]]) -> tuple[list[Row], list[int]]:
    """The rows that are filled, and the numbers of the blank ones."""
    rows, blanks = [], []
    for number, line in enumerate(lines, 1):
        cells = [_unescaped(cell.strip()) if isinstance(cell, str) else cell for cell in line]
        while cells and cells[-1] == "":
            cells.pop()
        if cells:
            rows.append(Row(number, cells))
        elif len(line) > 1:
            blanks.append(number)
    return rows, blanks


def _escaped(cell: object) -> object:
    """In CSV, an apostrophe is all that keeps a spreadsheet from running text as a formula."""
    if isinstance(cell, (float, int)):
        return cell if cell == cell else ""
    if isinstance(cell, str):
        return _FORMULA.sub(r"\1'", cell)
    return cell.isoformat() if isinstance(cell, datetime.date) else cell


def _unescaped(cell: str) -> str:
    return _ESCAPED_FORMULA.sub(r"\1", cell) if "'" in cell else cell


def check_output(path: Path, suffixes: Sequence[str]) -> None:
    """Raise now what writing would raise after the work is done."""
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"cannot write {path}: its name must end in {', '.join(suffixes)}")
    if not os.access(path.resolve().parent, os.W_OK) or not path.resolve().parent.is_dir():
        raise ValueError(f"cannot write {path}: its folder is missing or read-only")
    if path.is_dir() and path.suffix.lower() != ".zarr":
        raise ValueError(f"cannot write {path}: it is a folder")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the place of `path` only once it is complete."""
    path = path.resolve()
    with draft_of(path, path.suffix) as draft:
        yield draft
        if path.exists():
            shutil.copymode(path, draft)


def write_csv(file: TextIO, columns: Table, delimiter: str = ",") -> None:
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(_escaped, columns))
    writer.writerows(zip(*(map(_escaped, cells) for cells in columns.values()), strict=True))


def write_table(path: Path, columns: Table, *, about: Sequence[Line] | None = None) -> None:
    """By the suffix. Text stays text, and NaN is an empty cell.

    In a workbook, the rows of `about` make a second sheet.
    """
    check_output(path, TABLE_SUFFIXES)
    check_rows(path, len(next(iter(columns.values()))))
    with replacing(path) as draft:
        if path.suffix.lower() == ".xlsx":
            write_workbook(draft, columns, about)
            return
        cells = itertools.chain(columns, *columns.values())
        # Without a byte-order mark, Excel garbles accents.
        plain = all(cell.isascii() for cell in cells if isinstance(cell, str))
        with draft.open("w", encoding="utf-8" if plain else "utf-8-sig", newline="") as file:
            write_csv(file, columns, "\t" if path.suffix.lower() == ".tsv" else ",")


def check_rows(path: Path, count: int) -> None:
    if path.suffix.lower() == ".xlsx" and count >= XLSX_ROWS:
        raise ValueError(f"{count:,} rows do not fit a worksheet; write .csv instead of {path}")
