"""A sweep's results against its parameters, or against its scenarios' names."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from jaxdp.batch.layout import plain_labels
from jaxdp.plot.axes import heat_map, inches_for, new_axes, place, words
from jaxdp.plot.infinite import mark_infinite
from jaxdp.plot.scales import ActionScale, AmountScale

#: The column of the scenarios' names, and the results that hold action labels.
_NAME, _ACTIONS = "name", ("start_action", "action")
#: The most scenarios that each get a labelled row.
_MOST_ROWS = 60


class _Result(NamedTuple):
    """A column of results."""

    scale: AmountScale | ActionScale
    #: Where each of the table's rows stands on the scale; NaN if it failed.
    numbers: np.ndarray

    @staticmethod
    def of(table: pd.DataFrame, name: str) -> _Result:
        if name not in _ACTIONS:
            amounts = table[name].to_numpy(float, na_value=np.nan)
            return _Result(AmountScale(name, amounts), amounts)
        index, found = pd.factorize(table[name].mask(table[name].isin([""])), sort=True)
        labels = plain_labels(np.asarray(found)) if len(found) else np.array([""])
        scale = ActionScale(name, labels)
        return _Result(scale, np.where(index < 0, np.nan, scale.numbers[index]))


class _Parameter(NamedTuple):
    """A column that results are drawn against."""

    name: str
    labels: np.ndarray
    #: For each row of the table, an index into `labels`.
    places: np.ndarray

    @staticmethod
    def of(table: pd.DataFrame, name: str) -> _Parameter:
        index, found = pd.factorize(table[name], sort=True, use_na_sentinel=False)
        return _Parameter(name, plain_labels(np.asarray(found)), index)

    @staticmethod
    def scenarios(table: pd.DataFrame, beside: list[str]) -> _Parameter:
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
            a labelled row, and `["name", parameter]` a row of a heat map. Those are the default
            for a Dataset whose `variant` coordinate holds names, if it has at most one grid axis.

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
        crossed = [str(dim) for dim in results[names].dims if dim != "variant"]
        if len(crossed) <= 1:
            candidates = [_NAME, *crossed]
    shown = [_Result.of(table, name) for name in names]
    varying = [name for name in candidates if table[name].nunique(dropna=False) > 1]
    others = [name for name in varying if name != _NAME]
    if _NAME in candidates and len(others) <= 1:
        return _by_name(shown, table, others)

    parameters = [_Parameter.of(table, name) for name in varying or candidates[:1]]
    if not parameters:
        raise ValueError("there is no parameter to plot the results against")
    if len(parameters) > 2:
        axes = new_axes(len(parameters))
        for ax, parameter in zip(axes, parameters, strict=True):
            _curve(ax, shown[0], parameter, alone=False)
        return axes
    axes = new_axes(len(shown))
    for ax, result in zip(axes, shown, strict=True):
        if len(parameters) == 1:
            _curve(ax, result, parameters[0], alone=True)
        else:
            _map(ax, result, *parameters)
    return axes


def _dot_area(count: int) -> float:
    return 25 if count <= 100 else 10 if count < 500 else 3


def _curve(ax: Axes, result: _Result, parameter: _Parameter, alone: bool) -> None:
    """Dots. A line joins them if they are amounts that depend on this number `alone`."""
    x, order = parameter.positions(ax.xaxis), np.argsort(parameter.places)
    distinct_numbers = len(parameter.labels) == len(x) and parameter.labels.dtype.kind in "iuf"
    joined = alone and distinct_numbers and isinstance(result.scale, AmountScale)
    style, size = "o-" if joined else "o", _dot_area(len(x)) ** 0.5
    ax.plot(x[order], result.numbers[order], style, markersize=size)
    ax.set_ylim(result.scale.label_axis(ax.yaxis))
    mark_infinite(ax, x, result.numbers)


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
            dots.set(edgecolor="0.3", linewidth=0.3)  # This keeps the palest action in sight.
        result.scale.add_colour_bar(dots)


def _by_name(results: list[_Result], table: pd.DataFrame, varying: list[str]) -> np.ndarray:
    """A labelled row for each scenario: of dots, or of a heat map if one parameter is `varying`."""
    scenarios = _Parameter.scenarios(table, varying)
    count = len(scenarios.labels)
    height = 1.3 + 0.24 * np.clip(count, 4, _MOST_ROWS)
    axes = new_axes(len(results), (4, height), margin=inches_for(scenarios.labels))
    for ax, result in zip(axes, results, strict=True):
        if varying:
            _map(ax, result, _Parameter.of(table, varying[0]), scenarios)
        else:
            ax.plot(result.numbers, scenarios.places, "o", markersize=_dot_area(count) ** 0.5)
            ax.locator_params(axis="x", nbins=4)
            ax.set(xlim=result.scale.label_axis(ax.xaxis), xlabel="")
            mark_infinite(ax, scenarios.places, result.numbers, upright=False)
            ax.grid(color="0.9")
        place(ax.yaxis, "", scenarios.labels, _MOST_ROWS)
        ax.set(ylim=(count - 0.5, -0.5), title=words(result.scale.title))
        ax.tick_params(labelleft=ax.get_subplotspec().is_first_col())
    return axes


def _has_names(results: xr.Dataset) -> bool:
    if "variant" not in results.dims or _NAME in results.variables:
        return False
    return any(isinstance(label, str) for label in results["variant"].values.tolist())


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
