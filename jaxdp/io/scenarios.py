"""A spreadsheet with a row for each scenario."""

import datetime
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxdp.io import cells
from jaxdp.io.columns import Columns
from jaxdp.io.headers import Header, split_unit
from jaxdp.io.histograms import as_parameter, read_histograms
from jaxdp.io.sheets import READABLE_SUFFIXES, read_sheet
from jaxdp.model.names import defaults_of, split_key

if TYPE_CHECKING:
    import pandas as pd

_NAMES = ("name", "scenario")
_NAME_SYNONYMS = ("scenario name", "plan", "plan name", "case")
#: What surely is a unit in a header, and so not the name of a lot.
_UNIT = re.compile(
    r"[$€£¥%/]|\b(?-i:[A-Z]{3})\b|\b(per|daily|days?|cars?|units?|mean|average|avg)\b|^\W*$", re.I
)
#: Whole numbers with a comma between them. `1,250` is left to the rule for thousands.
_LIST_OR_DECIMAL = re.compile(r"[+-]?\d+,(0|[1-9]\d?|[1-9]\d{3,})")
_BARE_LIST = re.compile(r"[-+.\d]+([,; ]+[-+.\d]+)+")


def default_for(key: str, defaults: dict[str, Any]) -> Any:
    """A value of the kind that `key` takes. An entry such as `requests[0]` is a number, unless
    the parameter has no default to tell."""
    name, entry = split_key(key)
    return 0.0 if entry and defaults[name] is not None else defaults[name]


def read_scenarios(
    path: Path | str,
    build: Callable[..., Any],
    *,
    sheet: str | None = None,
    encoding: str | None = None,
) -> "pd.DataFrame":
    """A DataFrame for `sweep(build, variants=...)` from a CSV, TSV or xlsx file.

    Its columns are those of `build`'s parameters that the file has; none of their cells may be
    empty. The index holds the column `name`, or else the rows' numbers in the file, which
    `attrs["rows"]` always has. `attrs["carried"]` has the cells of each other column by its
    header, and `attrs["sources"]` the files of daily counts that cells name.
    """
    import pandas as pd

    defaults = defaults_of(build)
    names = [name for name in _NAMES if name not in defaults]
    header = Header([*defaults, *names], dict.fromkeys(names[:1], _NAME_SYNONYMS), defaults)
    found = read_sheet(path, header.score, sheet=sheet, encoding=encoding)
    table = Columns(found, header, labels=names, totals=True)
    keys = [key for key in table.cells if key not in names]
    if unusable := [key for key in keys if split_key(key)[0] not in defaults]:
        raise table.header_error(f"the column {unusable[0]!r} is not a parameter")
    if table.others and not keys:
        raise table.unknown_column(next(iter(table.others)))

    parameters = _Parameters(table, keys, build, Path(path).parent, encoding)
    columns = {key: parameters.read(key) for key in keys}
    named = next((name for name in _NAMES if name in table.cells), None)
    labels = table.read(named, cells.label) if named else table.rows
    frame = pd.DataFrame(columns, pd.Index(labels, name="name" if named else "row"))
    spare = {table.titles[x]: table.cells[x] for x in names if x in table.cells and x != named}
    carried = spare | table.others
    for title in carried:
        found.notice(f"the column {title!r} is not a parameter, and is carried along")
    frame.attrs.update(
        rows=table.rows,
        carried={title: _as_carried(column) for title, column in carried.items()},
        sources=list(parameters.histograms),
    )
    return frame


def _as_carried(column: list[Any]) -> list[Any]:
    """As typed. Text becomes numbers only if nothing is lost, as it would be from `007`."""

    def plain(cell: Any) -> Any:
        if isinstance(cell, float):
            return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
        return cell if isinstance(cell, str | int | datetime.date) else str(cell)

    number = re.compile(r"0|-?[1-9][0-9]{0,14}|-?(0|[1-9][0-9]{0,6})\.[0-9]{0,7}[1-9]|")
    if all(isinstance(cell, str) and number.fullmatch(cell) for cell in column):
        column = [cell and float(cell) for cell in column]
    return list(map(plain, column))


class _Parameters:
    """Reads the cells of the parameters' columns."""

    def __init__(
        self,
        table: Columns,
        keys: list[str],
        build: Callable[..., Any],
        folder: Path,
        encoding: str | None,
    ) -> None:
        self._table, self._folder, self._encoding = table, folder, encoding
        self._defaults, self._mark = defaults_of(build), table.decimal_mark(keys)
        self.histograms: dict[Path, Any] = {}
        declared = inspect.signature(build).parameters

        def is_one_number(key: str) -> bool:
            if split_key(key)[1]:
                return default_for(key, self._defaults) is not None
            return key == "discount" or declared[key].annotation in (float, int, "float", "int")

        self._one_number = set(filter(is_one_number, keys))
        unmistakable = (
            cell
            for key in keys
            for cell in set(table.cells[key])
            if key in self._one_number or not _LIST_OR_DECIMAL.fullmatch(str(cell))
        )
        shown = cells.decimal_mark(unmistakable, "\t")
        self._has_decimal_commas = shown == "," or (not shown and table.sheet.delimiter == ";")

    def read(self, key: str) -> list[Any]:
        table, default = self._table, default_for(key, self._defaults)
        self._check_unit(key, default)
        values = table.read(key, lambda cell: self._value(key, cell, default))
        is_text = [isinstance(value, str) for value in values]
        if any(is_text) and not all(is_text):
            at = is_text.index(True)
            raise table.error(at, key, f"{values[at]!r} is not a number")
        return self._as_fractions(key, values, default) if table.is_percentage(key) else values

    def _check_unit(self, key: str, default: Any) -> None:
        """`Requests (Airport)` may be meant for one lot, and would set them all."""
        title = self._table.titles[key]
        if _UNIT.search(unit := split_unit(title)[1]) or key in self._one_number:
            return
        if isinstance(default, tuple | list):
            raise self._table.header_error(
                f"in {title!r}, {unit} could be a unit or one entry of {key}; take it out of the "
                f"header, or write {key}[0] for the first entry"
            )
        self._table.sheet.notice(f"in {title!r}, {unit} is taken as a unit, so all of {key} is set")

    def _value(self, key: str, cell: Any, default: Any) -> Any:
        if not isinstance(cell, str) or isinstance(default, str):
            return cells.value(cell, default, self._mark)
        if self._names_counts(key, cell):
            return self._histograms_in(self._folder / cell)
        if key not in self._one_number and _BARE_LIST.fullmatch(cell):
            is_either = _LIST_OR_DECIMAL.fullmatch(cell) and not self._has_decimal_commas
            if is_either:
                raise ValueError(
                    f"{cell!r} could be one number or several; write {cell.replace(',', '.')} "
                    f"for a decimal, or ({cell.replace(',', ', ')}) for a list"
                )
            if not cells.is_number(cell):
                raise ValueError(f"{cell!r} is not a number; write a list as (3, 4)")
        return cells.value(cell, default, self._mark)

    @staticmethod
    def _names_counts(key: str, cell: str) -> bool:
        """A parameter that is no histogram may take the name of a file as text."""
        takes_histogram = re.search("pmf|hist", split_key(key)[0]) is not None
        return takes_histogram and cell.lower().endswith(READABLE_SUFFIXES)

    def _histograms_in(self, path: Path) -> Any:
        if not path.is_file():
            raise ValueError(f"there is no file {path}")
        if path not in self.histograms:
            self.histograms[path] = as_parameter(read_histograms(path, encoding=self._encoding))
        return self.histograms[path]

    def _as_fractions(self, key: str, values: list[Any], default: Any) -> list[Any]:
        """Below `(%)`, 90 is 90%. But a cell that a workbook shows as 90% holds 0.9."""
        bare = {
            at: value
            for at, (cell, value) in enumerate(zip(self._table.cells[key], values, strict=True))
            if isinstance(value, int | float) and value and "%" not in str(cell)
        }
        above_one = {at for at, value in bare.items() if abs(value) > 1}
        takes_fractions = not isinstance(default, int | float) or abs(default) <= 1
        if key == "discount":
            scaled = above_one  # Nobody means a discount of 0.9%.
        elif not bare or (above_one and takes_fractions):
            scaled = set(bare)
        else:
            at, value = next(iter(bare.items()))
            raise self._table.error(
                at,
                key,
                f"below {self._table.titles[key]!r}, {value} could be {value}% or {value}; "
                "type the % in each cell as text, or take it out of the header",
            )
        if scaled:
            self._table.sheet.notice(f"the column {self._table.titles[key]!r} is read as per cent")
        return [cells.number(f"{x}%") if at in scaled else x for at, x in enumerate(values)]
