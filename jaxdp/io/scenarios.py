"""A spreadsheet with a row for each scenario."""

import datetime
import re
from collections.abc import Callable, Mapping
from pathlib import Path

lazy import pandas as pd

from jaxdp.io import cells
from jaxdp.io.cells import Cell, Value
from jaxdp.io.columns import Columns
from jaxdp.io.headers import Header, split_unit
from jaxdp.io.histograms import as_parameter, read_histograms
from jaxdp.io.sheets import READABLE_SUFFIXES, read_sheet
from jaxdp.model import MDP
from jaxdp.model.names import defaults_of, split_key, unknown_name

_NAMES = ("name", "scenario")
_NAME_SYNONYMS = ("scenario name", "plan", "plan name", "case")
#: Text in a header's brackets that is surely a unit, and not the name of a lot.
_UNIT = re.compile(
    r"[$€£¥%/]|\b(?-i:[A-Z]{3})\b|\b(per|daily|days?|cars?|units?|mean|average|avg)\b|^\W*$", re.I
)
#: Whole numbers with a comma between them. `1,250` is left to the rule for thousands.
_LIST_OR_DECIMAL = re.compile(r"[+-]?\d+,(0|[1-9]\d?|[1-9]\d{3,})")
#: Text that loses nothing by becoming a number, unlike `007` or `1.50`; or an empty cell.
_LOSSLESS = re.compile(r"0|-?[1-9][0-9]{0,14}|-?(0|[1-9][0-9]{0,6})\.[0-9]{0,7}[1-9]|")


def default_for(key: str, defaults: Mapping[str, object]) -> object:
    """A value of the kind that `key` takes. An entry such as `requests[0]` is a number, unless
    the parameter has no default to tell."""
    name, entry = split_key(key)
    return 0.0 if entry and defaults[name] is not None else defaults[name]


def read_scenarios(
    path: Path | str,
    build: Callable[..., MDP],
    *,
    sheet: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a table with a row for each scenario, for `sweep(build, variants=...)`.

    Args:
        path: A text file or workbook. A column is one of `build`'s parameters, an entry such as
            `requests[0]`, the scenario's `name`, or anything else to carry along.
        build: The problem. Its defaults say which kind of value each parameter takes.
        sheet: The workbook's sheet; by default the first that names a parameter.
        encoding: A text file's encoding, if it is not UTF-8, UTF-16 or UTF-32.

    Returns:
        A DataFrame of the parameters' columns. Its index is the column `name`, or else the rows'
        numbers in the file, which `attrs["rows"]` always has. `attrs["carried"]` has the other
        columns by header, and `attrs["sources"]` the files of daily counts that cells name.

    Raises:
        ValueError: If a parameter's cell is empty or ambiguous, or a header nearly names a
            parameter. The message gives the row and the column.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("plans.csv").write_text("name,Price ($)\\ntoday,10\\ndearer,12")
        >>> jaxdp.io.read_scenarios("plans.csv", jaxdp.problems.car_rental).to_dict()
        {'price': {'today': 10, 'dearer': 12}}
    """
    table = _Scenarios(path, build, sheet, encoding)
    columns = {key: table.parameter(key) for key in table.keys}
    named = table.first_of(*_NAMES)
    labels = table.read(named, cells.label) if named else table.rows
    frame = pd.DataFrame(columns, pd.Index(labels, name="name" if named else "row"))
    spare = {table.titles[x]: table.cells[x] for x in table.cells if x not in (*columns, named)}
    carried = {title: _as_carried(column) for title, column in (spare | table.others).items()}
    for title in carried:
        table.sheet.notice(f"the column {title!r} is not a parameter, and is carried along")
    frame.attrs.update(rows=table.rows, carried=carried, sources=list(table.histograms))
    return frame


def _as_carried(column: list[Cell]) -> list[Cell]:
    """A column that is no parameter. Its text becomes numbers only if that loses nothing."""
    texts = [cell for cell in column if isinstance(cell, str) and _LOSSLESS.fullmatch(cell)]
    if len(texts) == len(column):
        column = [text and float(text) for text in texts]
    column = [cells.int_if_whole(cell) if isinstance(cell, float) else cell for cell in column]
    return [x if isinstance(x, str | int | float | datetime.date) else str(x) for x in column]


class _Scenarios(Columns):
    """A sheet of scenarios. `keys` names the columns that are parameters, or entries of them."""

    def __init__(
        self,
        path: Path | str,
        build: Callable[..., MDP],
        sheet: str | None,
        encoding: str | None,
    ) -> None:
        self._defaults = defaults = defaults_of(build)
        names = [name for name in _NAMES if name not in defaults]
        header = Header([*defaults, *names], dict.fromkeys(names[:1], _NAME_SYNONYMS), defaults)
        found = read_sheet(path, header.score, sheet, encoding)
        super().__init__(found, header, labels=names, totals=True)
        self.keys = keys = [key for key in self.cells if key not in names]
        if unusable := [key for key in keys if split_key(key)[0] not in defaults]:
            raise self.header_error(f"the column {unusable[0]!r} is not a parameter")
        if self.others and not keys:
            unknown = unknown_name("column", next(iter(self.others)), header.known)
            raise self.header_error(str(unknown))
        self._folder, self._encoding = Path(path).parent, encoding
        self._mark = self.decimal_mark(keys)
        self.histograms: dict[Path, Value] = {}
        # Only where no list can stand does a comma show the file's decimal mark.
        sure = (cell for key in keys if self._is_one_number(key) for cell in self.cells[key])
        shown = self._mark if found.delimiter == ";" else cells.decimal_mark(sure, "\t")
        self._has_decimal_commas = shown == ","

    def _is_one_number(self, key: str) -> bool:
        name, entry = split_key(key)
        return key == "discount" or (bool(entry) and self._defaults[name] is not None)

    def parameter(self, key: str) -> list[Value]:
        """Its value in each scenario."""
        title, default = self.titles[key], default_for(key, self._defaults)
        # `Requests (Airport)` may be meant for one lot, and would set them all.
        if not _UNIT.search(unit := split_unit(title)[1]) and not self._is_one_number(key):
            if isinstance(default, tuple | list):
                raise self.header_error(
                    f"in {title!r}, {unit} could be a unit or one entry of {key}; take it out of "
                    f"the header, or write {key}[0] for the first entry"
                )
            self.sheet.notice(f"in {title!r}, {unit} is taken as a unit, so all of {key} is set")
        convert = self._fraction if re.search("(?i)%|percent", unit) else self._value
        values = self.read(key, lambda cell: convert(key, cell, default))
        texts = [at for at, value in enumerate(values) if isinstance(value, str)]
        if 0 < len(texts) < len(values):
            raise self.error(texts[0], key, f"{values[texts[0]]!r} is not a number")
        return values

    def _value(self, key: str, cell: Cell, default: object) -> Value:
        if not isinstance(cell, str) or isinstance(default, str):
            return cells.value(cell, default, self._mark)
        # Only a histogram is read from a file. Another parameter may take a file's name as text.
        if re.search("pmf|hist", key) and cell.lower().endswith(READABLE_SUFFIXES):
            return self._histograms_in(self._folder / cell)
        is_decimal = self._has_decimal_commas or self._is_one_number(key)
        if _LIST_OR_DECIMAL.fullmatch(cell) and not is_decimal:
            raise ValueError(
                f"{cell!r} could be one number or several; write {cell.replace(',', '.')} "
                f"for a decimal, or ({cell.replace(',', ', ')}) for a list"
            )
        return cells.value(cell, default, self._mark)

    def _histograms_in(self, path: Path) -> Value:
        if not path.is_file():
            raise ValueError(f"there is no file {path}")
        if path not in self.histograms:
            self.histograms[path] = as_parameter(read_histograms(path, encoding=self._encoding))
        return self.histograms[path]

    def _fraction(self, key: str, cell: Cell, default: object) -> Value:
        """Below `(%)`, 90 is 90%. But a cell that a workbook shows as 90% holds 0.9."""
        value = self._value(key, cell, default)
        if not isinstance(value, int | float) or value == 0 or "%" in str(cell):
            return value
        takes_fractions = not isinstance(default, int | float) or abs(default) <= 1
        if abs(value) > 1 and takes_fractions:
            return cells.number(f"{value}%")
        if key == "discount":  # Nobody means a discount of 0.9%.
            return value
        raise ValueError(
            f"below {self.titles[key]!r}, {value} could be {value}% or {value}; type the % in "
            "each cell as text, or take it out of the header"
        )
