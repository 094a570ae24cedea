"""A spreadsheet with a row for each scenario."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdp.io import cells
from jaxdp.io.columns import Columns
from jaxdp.models.names import defaults_of, split_key

if TYPE_CHECKING:
    import pandas as pd


_NAMES = ("name", "scenario")


def default_for(key: str, defaults: dict[str, Any]) -> Any:
    """A value of the kind that `key` takes; an entry such as `requests[0]` is a number."""
    name, entry = split_key(key)
    return 0.0 if entry else defaults[name]


def read_scenarios(path: Any, build: Callable[..., Any]) -> "pd.DataFrame":
    """A DataFrame for `sweep(build, variants=...)` from a CSV, TSV or xlsx file.

    The columns are `build`'s parameters and, if wanted, `name` and `notes`. The index holds the
    names, or else the rows' numbers in the file, which `attrs["rows"]` always has. No parameter's
    cell may be empty.
    """
    import pandas as pd

    defaults = defaults_of(build)
    extras = [name for name in _NAMES if name not in defaults]
    table = Columns(path, [*defaults, *extras])
    keys = [key for key in table.cells if key not in extras]
    if unusable := [key for key in keys if split_key(key)[0] not in defaults]:
        raise ValueError(f"{table.path}: the column {unusable[0]!r} is not a parameter")
    mark, columns = table.decimal_mark(keys), {}
    for key in keys:
        values = table.read(
            key, functools.partial(cells.value, default=default_for(key, defaults), mark=mark)
        )
        is_text = [isinstance(value, str) for value in values]
        if any(is_text) and not all(is_text):
            raise table.error(
                is_text.index(True), key, f"{values[is_text.index(True)]!r} is not a number"
            )
        columns[key] = values
    named = next((name for name in _NAMES if name in table.cells), None)
    index = pd.Index(
        table.read(named, cells.label) if named else table.rows, name="name" if named else "row"
    )
    frame = pd.DataFrame(columns, index)
    numbers = frame.select_dtypes("number")
    if (
        named
        and index[-1].casefold() in ("total", "sum")
        and numbers.size
        and np.allclose(numbers[:-1].sum(), numbers.iloc[-1])
    ):
        raise table.error(len(frame) - 1, named, "this row sums the others; delete it")
    frame.attrs["rows"] = table.rows
    return frame
