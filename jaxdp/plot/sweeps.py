"""A sweep's results against its parameters, or against its scenarios' names."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from jaxdp.batch.layout import plain_labels
from jaxdp.plot.axes import PANEL, annotate, heat_map, inches_for, literal, new_axes, place
from jaxdp.plot.scales import ActionScale, AmountScale

#: The column of the scenarios' names, and the results that hold action labels.
_NAME, _ACTIONS = "name", ("start_action", "action")
#: The most scenarios that each get a labelled row, and the most that each get a line.
_MOST_ROWS, _MOST_LINES = 60, 20
#: The most panels of labelled rows that stand side by side.
_MOST_COLUMNS = 4


class _Result(NamedTuple):
    """A column of results."""

    scale: AmountScale | ActionScale
    #: Where each of the table's rows stands on the scale; NaN if it failed.
    numbers: np.ndarray

    @staticmethod
    def of(table: pd.DataFrame, name: str) -> "_Result":
        if name not in _ACTIONS:
            amounts = table[name].to_numpy(float, na_value=np.nan)
            return _Result(AmountScale(name, amounts), amounts)
        index, found = pd.factorize(table[name].mask(table[name].isin([""])), sort=True)
        labels = plain_labels(np.asarray(found)) if len(found) else np.array([""])
        scale = ActionScale(name, labels)
        return _Result(scale, np.where(index < 0, np.nan, scale.numbers[index]))

    def text(self, number: float) -> str:
        if np.isnan(number):
            return "no result"
        if isinstance(self.scale, ActionScale) and self.scale.names is not None:
            return literal(self.scale.names[int(number)])
        return f"{number:,.0f}" if 1e3 <= abs(number) < 1e9 else f"{number:.4g}"


class _Parameter(NamedTuple):
    """A column that results are drawn against."""

    name: str
    labels: np.ndarray
    #: For each row of the table, an index into `labels`.
    places: np.ndarray

    @staticmethod
    def of(table: pd.DataFrame, name: str) -> "_Parameter":
        """Names keep the table's order, and anything else is sorted."""
        index, found = pd.factorize(table[name], sort=name != _NAME, use_na_sentinel=False)
        return _Parameter(name, plain_labels(np.asarray(found)), index)

    @staticmethod
    def scenarios(table: pd.DataFrame, beside: list[str]) -> "_Parameter":
        """A name that comes again with the same parameters `beside` it is another scenario."""
        repeat = table.groupby([_NAME, *beside], dropna=False).cumcount()
        names = table[_NAME].astype(object).fillna("").map(str)
        index, found = pd.factorize(pd.MultiIndex.from_arrays([names, repeat]))
        return _Parameter("", np.array([name or "(no name)" for name, _ in found]), index)

    def positions(self, axis: Axis) -> np.ndarray:
        """Label an axis, and return where each row of the table stands on it."""
        return place(axis, self.name, self.labels)[self.places]


def sweep(
    results: xr.Dataset | pd.DataFrame,
    names: str | Sequence[str],
    over: Sequence[str] | None = None,
) -> np.ndarray:
    """Draw a sweep's results against the parameters that vary, on a new figure.

    Each result gets a panel: a line for one parameter, and a heat map for two, or coloured dots if
    the variants do not fill a grid. With more parameters, the first result is scattered against
    each.

    Args:
        results: What `jaxdp.sweep` returned, with any state axes selected away by `.sel`; or a
            DataFrame with a row for each variant.
        names: The result or results to draw. One called `start_action` or `action` holds action
            labels.
        over: The parameters to draw them against; by default, all. `["name"]` gives each scenario
            a labelled row, and `["name", parameter]` gives each a line. Those are the default for
            a Dataset whose `variant` coordinate holds names, unless they are too many to read.

    Returns:
        An array of the Matplotlib axes, one for each panel.

    Raises:
        ValueError: If a result still has a state axis, or there is no parameter.

    Example:
        >>> import pandas as pd
        >>> table = pd.DataFrame({"move_cost": [0, 2, 4], "profit": [50.1, 48.9, 48.2]})
        >>> (ax,) = jaxdp.plot.sweep(table, "profit")
        >>> ax.get_xlabel(), ax.get_ylabel()
        ('move cost', 'profit')
    """
    names = [names] if isinstance(names, str) else list(names)
    table = results if isinstance(results, pd.DataFrame) else _as_table(results, names)
    candidates = [name for name in table if name not in names] if over is None else list(over)
    if over is None and isinstance(results, xr.Dataset) and _has_names(results):
        candidates = _names_or_parameters(results[names], table[candidates])
    varying = [name for name in candidates if table[name].nunique(dropna=False) > 1]
    others = [name for name in varying if name != _NAME]
    if _NAME in candidates and len(others) <= 1:
        scenarios = _Parameter.scenarios(table, others)
        shown = [_Result.of(table, name) for name in names]
        if others:
            return _scenario_lines(shown, scenarios, _Parameter.of(table, others[0]))
        return _scenario_rows(shown, scenarios)

    parameters = [_Parameter.of(table, name) for name in varying or candidates[:1]]
    if not parameters:
        raise ValueError("there is no parameter to plot the results against")
    if len(parameters) > 2:
        panels = [(names[0], [one]) for one in parameters]
    else:
        panels = [(name, parameters) for name in names]
    axes = new_axes(len(panels))
    for ax, (name, against) in zip(axes, panels, strict=True):
        if len(against) == 1:
            _curve(ax, _Result.of(table, name), *against)
        else:
            _map(ax, _Result.of(table, name), *against)
    return axes


def _dot_area(count: int) -> float:
    return 25 if count <= 100 else 10 if count < 500 else 3


def _curve(ax: Axes, result: _Result, parameter: _Parameter) -> None:
    x = parameter.positions(ax.xaxis)
    if isinstance(result.scale, ActionScale):
        _action_dots(ax, x, result.numbers, result)
    else:
        order = np.argsort(parameter.places)
        joined = len(parameter.labels) == len(x) and parameter.labels.dtype.kind in "iuf"
        style, size = "o-" if joined else "o", _dot_area(len(x)) ** 0.5
        ax.plot(x[order], result.numbers[order], style, markersize=size)
    ax.set_ylim(result.scale.label_axis(ax.yaxis))


def _action_dots(ax: Axes, x: np.ndarray, y: np.ndarray, result: _Result) -> None:
    # The outline keeps the palest action in sight.
    area, colours = 2 * _dot_area(len(x)), result.scale.colours()
    ax.scatter(x, y, area, result.numbers, edgecolors="0.3", lw=area / 80, colorizer=colours)


def _map(ax: Axes, result: _Result, across: _Parameter, up: _Parameter) -> None:
    """A heat map if the rows mostly fill a grid, and otherwise coloured dots."""
    shape, count = (len(up.labels), len(across.labels)), len(result.numbers)
    cell = up.places * shape[1] + across.places
    if shape[0] * shape[1] <= 2 * count and len(np.unique(cell)) == count:
        cells = np.full(shape, np.nan)
        cells.flat[cell] = result.numbers
        axes = {up.name: up.labels, across.name: across.labels}
        result.scale.add_colour_bar(heat_map(ax, cells, axes, result.scale.colours()))
        if np.isnan(cells).any():
            # An empty cell must not look like the white in the middle of a colour scale.
            ax.patch.set(hatch="////", edgecolor="0.7")
    else:
        x, y = across.positions(ax.xaxis), up.positions(ax.yaxis)
        dots = ax.scatter(x, y, _dot_area(count), result.numbers, colorizer=result.scale.colours())
        if isinstance(result.scale, ActionScale):
            dots.set(edgecolor="0.3", linewidth=0.3)
        result.scale.add_colour_bar(dots)


def _scenario_rows(results: list[_Result], scenarios: _Parameter) -> np.ndarray:
    """Panels side by side, which share a row for each scenario."""
    count, bands = len(scenarios.labels), math.ceil(len(results) / _MOST_COLUMNS)
    columns, height = math.ceil(len(results) / bands), 1 + 0.24 * np.clip(count, 4, _MOST_ROWS)
    axes = new_axes(len(results), (3.1, height), 1 + inches_for(scenarios.labels), columns)
    for number, (ax, result) in enumerate(zip(axes, results, strict=True)):
        rows = place(ax.yaxis, "", scenarios.labels, _MOST_ROWS)
        if isinstance(result.scale, ActionScale):
            _action_dots(ax, result.numbers, rows, result)
        else:
            ax.plot(result.numbers, rows, "o", markersize=_dot_area(count) ** 0.5)
            ax.locator_params(axis="x", nbins=4)
        low, high = result.scale.label_axis(ax.xaxis)
        ax.set(xlim=(low, high), ylim=(count - 0.5, -0.5), axisbelow=True)
        ax.set(title=ax.get_xlabel(), xlabel="")
        ax.tick_params(labelleft=number % columns == 0)
        ax.grid(axis="y", color="0.9")
        for row, amount in enumerate(result.numbers if count <= _MOST_ROWS else ()):
            # Each figure stands beside its dot, on the side that has more room.
            offset, side = ((-7, 0), "right") if amount > (low + high) / 2 else ((7, 0), "left")
            x, grey = (amount, "0.2") if np.isfinite(amount) else (low, "0.5")
            annotate(ax, result.text(amount), (x, row), offset, ha=side, va="center", color=grey)
    return axes


def _scenario_lines(results: list[_Result], scenarios: _Parameter, over: _Parameter) -> np.ndarray:
    """A line for each scenario. Actions, whose lines would hide each other, and scenarios too
    many to tell apart get a heat map with a row for each."""
    few = len(scenarios.labels) <= _MOST_LINES
    height = max(PANEL[1], 1 + 0.18 * min(len(scenarios.labels), _MOST_ROWS))
    axes = new_axes(len(results), (PANEL[0], height), 0.7 + 2 * inches_for(scenarios.labels))
    for ax, result in zip(axes, results, strict=True):
        if isinstance(result.scale, ActionScale) or not few:
            _map(ax, result, over, scenarios)
            place(ax.yaxis, "", scenarios.labels, _MOST_ROWS)
            ax.invert_yaxis()
            continue
        x, order = over.positions(ax.xaxis), np.argsort(over.places)
        for scenario in range(len(scenarios.labels)):
            rows = order[scenarios.places[order] == scenario]
            style = f"C{scenario % 10}" + ("o-" if scenario < 10 else "s--")
            ax.plot(x[rows], result.numbers[rows], style, markersize=3)
        ax.set_ylim(result.scale.label_axis(ax.yaxis))
    if lines := next((ax.lines for ax in axes if ax.lines), None):
        labels = [literal(name) for name in scenarios.labels]
        axes[0].figure.legend(lines, labels, loc="outside right upper", fontsize=8)
    return axes


def _has_names(results: xr.Dataset) -> bool:
    if "variant" not in results.dims or _NAME in results.variables:
        return False
    return any(isinstance(label, str) for label in results["variant"].values.tolist())


def _names_or_parameters(results: xr.Dataset, columns: pd.DataFrame) -> list[str]:
    """What to plot named scenarios over: their names, unless those would be hard to read."""
    crossed = [str(dim) for dim, size in results.sizes.items() if dim != "variant" and size > 1]
    parameters = [key for key in columns if key != _NAME]
    differ = any(columns[key].nunique() > 1 for key in parameters if key not in crossed)
    crowded = results.sizes["variant"] > _MOST_ROWS or len(crossed) > 1
    return parameters if crowded and differ else [_NAME, *crossed]


def _as_table(results: xr.Dataset, names: list[str]) -> pd.DataFrame:
    for name in names:
        if extra := {str(dim) for dim in results[name].dims if dim not in results["status"].dims}:
            raise ValueError(f"{name} also varies over {sorted(extra)}; select one with .sel first")
    # Each entry of a parameter such as `requests[n, 2]` is a parameter of its own.
    listed = {key: x for key, x in results.coords.items() if x.ndim == 2 and x.dims[0] == "variant"}
    entries = {
        f"{key}[{i}]": x.variable[:, i] for key, x in listed.items() for i in range(x.shape[1])
    }
    if _has_names(results):
        entries[_NAME] = xr.Variable("variant", results["variant"].values)
    table = results[names].assign_coords(entries).to_dataframe()
    table = table.reset_index([name for name in table.index.names if name not in table])
    return table.drop(columns="variant", errors="ignore").reset_index(drop=True)
