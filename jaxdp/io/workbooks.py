"""The cells of a workbook's sheets, read with calamine and written with XlsxWriter."""

import contextlib
import datetime
import inspect
import itertools
import math
import posixpath
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
lazy import xlsxwriter
lazy from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum
lazy from xlsxwriter.utility import xl_cell_to_rowcol
lazy from xlsxwriter.worksheet import Worksheet

from jaxdp.io.cells import Cell

#: Columns to write, by their headers.
type Table = Mapping[str, Sequence[object]]
#: A row to write.
type Line = Sequence[object]

#: The limits of a column's width, in characters. The least fits any formatted number or date.
_NARROWEST, _WIDEST = 18, 60


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[CalamineWorkbook]:

    try:
        with CalamineWorkbook.from_path(path) as book:
            yield book
    except CalamineError as error:
        raise ValueError(f"{path} cannot be read as a workbook: {error}") from error


def sheet_names(path: Path) -> dict[str, bool]:
    """Each sheet's name, in order, and whether it is visible."""
    with _opened(path) as book:
        return {x.name: x.visible == SheetVisibleEnum.Visible for x in book.sheets_metadata}


def read_cells(path: Path, name: str) -> list[list[Cell]]:
    """From A1 on. A cell that is merged downwards stands in each of its rows. An error such as
    #DIV/0!, or a formula that was never calculated, is read as its text."""
    merges = path.suffix.lower() != ".ods"
    with _opened(path) as book:
        sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
        rows = [
            [cell.value if isinstance(cell, CellError) else cell for cell in row]
            for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
        ]
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        for row, column, formula in _uncalculated_formulas(path, name):
            rows += [[] for _ in range(row + 1 - len(rows))]
            rows[row] += [""] * (column + 1 - len(rows[row]))
            rows[row][column] = formula
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        for cells in rows[top + 1 : bottom + 1]:
            cells[left : left + 1] = rows[top][left : left + 1]
    return rows


def _uncalculated_formulas(path: Path, name: str) -> Iterator[tuple[int, int, str]]:
    """Programs that write formulas save no value for them, or 0. Calamine shows only that."""
    with zipfile.ZipFile(path) as archive:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        sheet = next(x for x in book.iterfind("{*}sheets/*") if x.get("name") == name)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        part = next(x.attrib["Target"] for x in links if x.get("Id") == link)
        content = archive.read(posixpath.join("/xl", part)[1:])
    if b"</f>" not in content:
        return
    zero_is_placeholder = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    for cell in ElementTree.fromstring(content).iterfind(".//{*}c[@r][{*}f]"):
        saved = cell.findtext("{*}v")
        if (not saved and cell.get("t") != "str") or (saved == "0" and zero_is_placeholder):
            row, column = xl_cell_to_rowcol(cell.attrib["r"])
            yield row, column, f"={cell.findtext('{*}f')}"


def _number_format(name: str, cells: Sequence[object]) -> str | None:
    """A format that suits a column's numbers, or None if they are best shown as they are."""
    sizes = np.abs([cell for cell in cells if type(cell) is float and math.isfinite(cell)])
    largest = sizes.max(initial=0)
    if name == "error_bound" or largest >= 1e10 or 0 < largest < 1e-4:
        return "0.00E+00"
    if np.allclose(sizes.round(8), sizes, rtol=1e-14, atol=0):
        return None  # Short decimals, such as a discount of 0.99999, keep all their digits.
    return "#,##0.00" if largest >= 100 else "0.0000" if largest >= 0.1 else "0.000000"


def _width(cells: Iterable[object]) -> int:
    longest = max((len(cell) for cell in cells if isinstance(cell, str)), default=0)
    return min(max(longest + 2, _NARROWEST), _WIDEST)


def write_workbook(path: Path, columns: Table, about: Sequence[Line] | None) -> None:
    """Text stays text, and NaN is an empty cell."""

    class FastSheet(Worksheet):
        """Skips the escaping of XML attributes, which hold only a cell's place and format."""

        _escape_attributes = staticmethod(str)

    dates = {"remove_timezone": True, "default_date_format": "yyyy-mm-dd"}
    book = xlsxwriter.Workbook(path, {"constant_memory": True, **dates})
    # For speed, these skip the wrapper that lets a place be given as "A1".
    write_number = inspect.unwrap(Worksheet.write_number)
    write_string = inspect.unwrap(Worksheet.write_string)

    def write(sheet: Worksheet, rows: Iterable[Line], top: int, formats: dict[int, object]) -> None:
        for row, line in enumerate(rows, top):
            for column, cell in enumerate(line):
                if type(cell) is bool:
                    sheet.write_boolean(row, column, cell)
                elif isinstance(cell, (float, int)) and math.isfinite(cell):
                    write_number(sheet, row, column, cell, formats.get(column))
                elif isinstance(cell, datetime.date):
                    sheet.write_datetime(row, column, cell)
                elif cell not in (None, "") and cell == cell:
                    write_string(sheet, row, column, str(cell))

    sheet = book.add_worksheet(worksheet_class=FastSheet)
    bold, formats = book.add_format({"bold": True}), {}
    sheet.freeze_panes(1, 0)
    for column, (name, cells) in enumerate(columns.items()):
        if style := _number_format(name, cells):
            formats[column] = book.add_format({"num_format": style})
        sheet.set_column(column, column, _width([name, *cells]), formats.get(column))
        sheet.write_string(0, column, name, bold)
    write(sheet, zip(*columns.values(), strict=True), 1, formats)
    if about is not None:
        sheet = book.add_worksheet("About")
        write(sheet, about, 0, {})
        for column, cells in enumerate(itertools.zip_longest(*about, fillvalue="")):
            sheet.set_column(column, column, _width(cells))
    try:
        book.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None
