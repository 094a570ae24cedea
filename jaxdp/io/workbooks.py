"""The cells of a workbook's sheets, read with calamine and written with XlsxWriter."""

import contextlib
import datetime
import inspect
import math
import posixpath
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

_SCIENTIFIC = "0.00E+00"
#: In characters.
_NARROWEST, _WIDEST = 8, 60


@contextlib.contextmanager
def _opened(path: Path) -> Iterator["CalamineWorkbook"]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            yield book
    except CalamineError as error:
        raise ValueError(f"{path} cannot be read as a workbook: {error}") from error


def sheet_names(path: Path) -> dict[str, bool]:
    """Each sheet's name, in order, and whether it is visible."""
    from python_calamine import SheetVisibleEnum

    with _opened(path) as book:
        return {x.name: x.visible == SheetVisibleEnum.Visible for x in book.sheets_metadata}


def read_cells(path: Path, name: str) -> list[list[Any]]:
    """From A1 on. A cell that is merged downwards stands in each of its rows. An error such as
    #DIV/0!, or a formula that was never calculated, is read as its text."""
    from python_calamine import CellError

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
    from xlsxwriter.utility import xl_cell_to_rowcol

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


def _number_format(name: str, numbers: np.ndarray) -> tuple[str, int]:
    """A format that suits these numbers, and its width."""
    sizes = np.abs(numbers[np.isfinite(numbers)])
    largest = sizes.max(initial=0)
    if name == "error_bound" or largest >= 1e12 or 0 < largest < 1e-4:
        return _SCIENTIFIC, 9
    # Numbers as someone typed them, such as a discount of 0.99999, keep all their decimals.
    typed = (n for n in range(9) if np.allclose(sizes.round(n), sizes, rtol=1e-14, atol=0))
    decimals = next(typed, 2 if largest >= 100 else 4 if largest >= 0.1 else 6)
    style = f"#,##0.{'0' * decimals}" if decimals else "General" if largest < 1e11 else "0"
    return style, len(f"-{largest:,.{decimals}f}")


def _column_style(name: str, cells: list[Any]) -> tuple[str, int]:
    """A column's number format, and the width of its widest cell."""
    kinds = set(map(type, cells))
    style, width = "General", 0
    if kinds & {int, float}:
        numbers = [x for x in cells if type(x) in (int, float)] if kinds - {int, float} else cells
        style, width = _number_format(name, np.array(numbers, float))
    if kinds - {int, float}:
        width = max(width, max(len(str(x)) for x in cells if type(x) not in (int, float)))
    return style, max(width, len(name))


def write_workbook(
    path: Path, columns: dict[str, list[Any]], about: Sequence[Sequence[Any]] | None
) -> None:
    """Text stays text, and NaN is an empty cell."""
    import xlsxwriter
    from xlsxwriter.exceptions import FileCreateError
    from xlsxwriter.worksheet import Worksheet

    class FastSheet(Worksheet):
        """A cell's only attributes are its place and its format's number. Not searching them for
        characters to escape saves the time that the formats cost."""

        _escape_attributes = staticmethod(str)

    book = xlsxwriter.Workbook(path, {"constant_memory": True, "remove_timezone": True})
    day, moment = (book.add_format({"num_format": f"yyyy-mm-dd{x}"}) for x in ("", " hh:mm:ss"))

    def write(sheet: Any, row: int, column: int, cell: Any) -> None:
        if isinstance(cell, bool):
            sheet.write_boolean(row, column, cell)
        elif isinstance(cell, int | float) and math.isfinite(cell):
            sheet.write_number(row, column, cell)
        elif isinstance(cell, datetime.date):
            timed = isinstance(cell, datetime.datetime) and cell.time() != datetime.time()
            sheet.write_datetime(row, column, cell, moment if timed else day)
        elif cell is not None and cell == cell:
            sheet.write_string(row, column, str(cell))

    def fitted(width: int) -> int:
        return min(max(width + 2, _NARROWEST), _WIDEST)

    sheet = book.add_worksheet(worksheet_class=FastSheet)
    bold, formats = book.add_format({"bold": True}), []
    sheet.freeze_panes(1, 0)
    for column, (name, cells) in enumerate(columns.items()):
        style, width = _column_style(name, cells)
        formats.append(None if style == "General" else book.add_format({"num_format": style}))
        sheet.set_column(column, column, fitted(width), formats[-1])
        sheet.write_string(0, column, name, bold)
    # Most cells go the shortest way, past the wrapper that lets a place be given as "A1".
    write_number, write_string = map(
        inspect.unwrap, (Worksheet.write_number, Worksheet.write_string)
    )
    for row, record in enumerate(zip(*columns.values(), strict=True), 1):
        for column, cell in enumerate(record):
            if type(cell) in (float, int) and math.isfinite(cell):
                write_number(sheet, row, column, cell, formats[column])
            elif type(cell) is str and cell:
                write_string(sheet, row, column, cell)
            elif cell != "":
                write(sheet, row, column, cell)
    if about is not None:
        sheet, widths = book.add_worksheet("About"), dict[int, int]()
        for row, line in enumerate(about):
            for column, cell in enumerate(line):
                write(sheet, row, column, cell)
                widths[column] = max(widths.get(column, 0), len(str(cell)))
        for column, width in widths.items():
            sheet.set_column(column, column, fitted(width))
    try:
        book.close()
    except FileCreateError as error:
        raise error.args[0] from None
