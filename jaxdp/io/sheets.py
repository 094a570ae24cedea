"""Rows of cells in CSV, TSV and xlsx files."""

import contextlib
import csv
import io
import itertools
import math
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from jaxdp.models.limits import check_memory

#: A row's number in the file, from 1, and its cells; an empty cell is "".
Row = tuple[int, list[Any]]

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
XLSX_ROWS = 1_048_576
#: How far down a header is looked for.
LEADING_ROWS = 100
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
READABLE_SUFFIXES = (".csv", ".tsv", ".txt", *_WORKBOOKS)
#: Where a formula could begin: at a cell's start, or after what another locale splits cells at.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=['\" ]*[-=+@])")
_ESCAPED_FORMULA = re.compile(r"(^|[;\t\r\n])'(?=['\" ]*[-=+@])")


def read_rows(
    path: Path, score: Callable[[list[Row]], float], delimiters: str = ";\t,|"
) -> tuple[list[Row], str | None]:
    """The rows that are not empty, and the delimiter.

    `score` says how much some leading rows look like the table that is wanted: from 1 up if they
    do. It picks a text's delimiter, and a workbook's sheet, of which only one may qualify.
    """
    is_workbook = path.suffix.lower() in _WORKBOOKS
    check_memory(
        path.stat().st_size * (150 if is_workbook else 40), str(path), "split it", on_host=True
    )
    if is_workbook:
        sheets = _sheets(path)
        scores = {name: score(rows[:LEADING_ROWS]) for name, rows in sheets.items()}
        if len(found := [name for name in sheets if scores[name] >= 1]) > 1:
            raise ValueError(f"{path} has such a table on the sheets {found}; hide all but one")
        return sheets[max(scores, key=scores.__getitem__)] if sheets else [], None

    import ftfy

    try:
        text = ftfy.guess_bytes(path.read_bytes())[0].lstrip("\ufeff")
        if "\0" in text:
            raise ValueError("it is not text; save it as CSV in UTF-8, or as .xlsx")
        delimiter = max(
            delimiters, key=lambda d: score(list(itertools.islice(_split(text, d), LEADING_ROWS)))
        )
        return list(_split(text, delimiter, strict=True)), delimiter
    except csv.Error as error:
        raise ValueError(f"{path} is not a table; check its quotation marks ({error})") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _split(text: str, delimiter: str, strict: bool = False) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    return _numbered(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict))


def _numbered(rows: Iterable[Sequence[Any]]) -> Iterator[Row]:
    for number, row in enumerate(rows, 1):
        cells = [_unescaped(cell.strip()) if isinstance(cell, str) else cell for cell in row]
        while cells and cells[-1] == "":
            cells.pop()
        if cells:
            yield number, cells


def _sheets(path: Path) -> dict[str, list[Row]]:
    """Those that are visible. An error such as #DIV/0! is read as that text."""
    from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

    def rows_of(name: str) -> list[Row]:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        return list(
            _numbered([x.value if isinstance(x, CellError) else x for x in row] for row in rows)
        )

    try:
        with CalamineWorkbook.from_path(path) as book:
            shown = (x for x in book.sheets_metadata if x.visible == SheetVisibleEnum.Visible)
            return {sheet.name: rows_of(sheet.name) for sheet in shown}
    except CalamineError as error:
        raise ValueError(f"{path} cannot be read as a workbook: {error}") from error


def _escaped(cell: Any) -> Any:
    """In CSV, an apostrophe is all that keeps a spreadsheet from running text as a formula."""
    if isinstance(cell, str):
        return _FORMULA.sub(r"\1'", cell)
    return "" if isinstance(cell, float) and math.isnan(cell) else cell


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
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_csv(file: TextIO, columns: dict[str, list[Any]], delimiter: str = ",") -> None:
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(_escaped, columns))
    writer.writerows(zip(*(map(_escaped, cells) for cells in columns.values()), strict=True))


def write_table(path: Path, columns: dict[str, list[Any]]) -> None:
    """By the suffix. Text stays text, and NaN is an empty cell."""
    check_output(path, TABLE_SUFFIXES)
    with replacing(path) as draft:
        if path.suffix.lower() == ".xlsx":
            _write_workbook(draft, columns)
            return
        cells = itertools.chain(columns, *columns.values())
        # Without a byte-order mark, Excel garbles accents.
        plain = all(cell.isascii() for cell in cells if isinstance(cell, str))
        with draft.open("w", encoding="utf-8" if plain else "utf-8-sig", newline="") as file:
            write_csv(file, columns, "\t" if path.suffix.lower() == ".tsv" else ",")


def check_rows(path: Path, count: int) -> None:
    if path.suffix.lower() == ".xlsx" and count >= XLSX_ROWS:
        raise ValueError(f"{count:,} rows do not fit a worksheet; write .csv instead of {path}")


def _write_workbook(path: Path, columns: dict[str, list[Any]]) -> None:
    import xlsxwriter
    from xlsxwriter.exceptions import FileCreateError

    check_rows(path, len(next(iter(columns.values()))))
    book = xlsxwriter.Workbook(path, {"constant_memory": True})
    sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
    sheet.freeze_panes(1, 0)
    for column, name in enumerate(columns):
        sheet.set_column(column, column, max(len(name) + 2, 12))
        sheet.write_string(0, column, name, bold)
    writers = {float: sheet.write_number, int: sheet.write_number, bool: sheet.write_boolean}
    for row, cells in enumerate(zip(*columns.values(), strict=True), 1):
        for column, cell in enumerate(cells):
            if type(cell) in writers and math.isfinite(cell):
                writers[type(cell)](row, column, cell)
            elif cell and cell == cell:
                sheet.write_string(row, column, str(cell))
    try:
        book.close()
    except FileCreateError as error:
        raise error.args[0] from None
