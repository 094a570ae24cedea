"""Pictures. Each function draws on the axes given, or on a new figure, and returns them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, colors, ticker
from matplotlib.axes import Axes

from jaxdp.models.mdp import MDP
from jaxdp.problems.car_rental import first_lot_moves
from jaxdp.problems.gridworld import MOVES, is_grid, walls_of

#: Beyond this many cells or labels along a side, text would overlap.
_READABLE = 12


def _new_axes(count: int = 1) -> np.ndarray:
    import matplotlib.pyplot as plt

    columns = count if count <= 3 else min(-(-count // 2), 3)
    rows = -(-count // columns)
    figure = plt.figure(figsize=(4.9 * columns, 3.9 * rows), layout="constrained")
    return np.array([figure.add_subplot(rows, columns, i + 1) for i in range(count)])


def _literal(text: Any) -> str:
    """Matplotlib would read text between dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def _words(name: Any) -> str:
    return _literal(name).replace("_", " ")


def _is_whole(labels: np.ndarray) -> bool:
    return labels.dtype.kind in "iub" or (labels.dtype.kind == "f" and not (labels % 1).any())


def _place(axis: Any, name: str, labels: Any) -> np.ndarray:
    """Name an axis, and give its labels' positions: numbers in order stand where they belong."""
    labels = np.asarray(labels)
    axis.set_label_text(_words(name))
    if labels.dtype.kind in "iuf" and (np.diff(labels) > 0).all():
        if len(labels) <= 6:
            axis.set_ticks(labels)
        elif _is_whole(labels):
            axis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        return labels
    shown = np.arange(0, len(labels), -(-len(labels) // _READABLE))
    axis.set_ticks(shown, [_literal(label) for label in labels[shown]])
    if axis.axis_name == "x" and sum(len(str(label)) for label in labels[shown]) > 40:
        axis.set_tick_params(labelrotation=45)
    return np.arange(len(labels))


def _heat_map(ax: Axes, table: Any, axes: dict[str, Any], title: str, **style: Any) -> Any:
    """`table[y, x]`, with the axes in that order. Returns the colour bar."""
    (y_name, ys), (x_name, xs) = axes.items()
    x, y = _place(ax.xaxis, x_name, xs), _place(ax.yaxis, y_name, ys)
    mesh = ax.pcolormesh(_edges(x), _edges(y), np.asarray(table, float), rasterized=True, **style)
    return ax.figure.colorbar(
        mesh, ax=ax, label=title, format=ticker.ScalarFormatter(useOffset=False)
    )


def _edges(centres: np.ndarray) -> np.ndarray:
    padded = (
        np.pad(centres, 1, "reflect", reflect_type="odd")
        if len(centres) > 1
        else centres + np.arange(-1, 2)
    )
    return (padded[1:] + padded[:-1]) / 2


def _first_step(mdp: MDP, array: Any) -> np.ndarray:
    array = np.asarray(array)
    return array[0] if array.ndim > len(mdp.shape) else array


def _section(mdp: MDP, table: np.ndarray) -> tuple[np.ndarray, dict[str, Any], str]:
    """The first two state axes, with any others at their first label; and a note that says so."""
    axes = list(mdp.states.items())
    note = ", ".join(f"{_words(name)} = {_literal(labels[0])}" for name, labels in axes[2:])
    first: Any = (..., *[0] * len(axes[2:]))
    return table[first], dict(axes[:2]), f" ({note})" if note else ""


def policy(mdp: MDP, solution: Any, ax: Axes | None = None) -> Axes:
    """The action in each state, from a `Solution` or indices. Actions that go both ways, as
    moves of cars do, get a colour scale centred on 0."""
    ax = ax or _new_axes()[0]
    indices, axes, note = _section(mdp, _first_step(mdp, getattr(solution, "policy", solution)))
    title, labels = first_lot_moves(mdp) or ("action", np.asarray(mdp.actions))
    names = None
    if labels.ndim > 1 or labels.dtype.kind == "U":
        names, labels = [_literal(label) for label in labels], np.arange(len(labels))
    blank = (indices < 0) | _section(mdp, np.asarray(mdp.terminal).reshape(mdp.shape))[0]
    table = np.where(blank, np.nan, labels[indices])

    if table.ndim == 1:
        ax.plot(_place(ax.xaxis, *next(iter(axes.items()))), table, "o", markersize=4)
        _place(ax.yaxis, title, np.unique(labels) if names is None else np.array(names))
    else:
        signed = labels.min() < 0 < labels.max()
        reach = np.abs(labels).max()
        low, high = (-reach, reach) if signed else (labels.min(), labels.max())
        scale = colormaps["RdBu_r" if signed else "viridis"]
        if _is_whole(labels):
            scale, low, high = scale.resampled(min(int(high - low) + 1, 255)), low - 0.5, high + 0.5
        bar = _heat_map(ax, table, axes, title, cmap=scale, vmin=low, vmax=high)
        if names is not None:
            _place(bar.ax.yaxis, title, np.array(names))
        elif _is_whole(labels):
            bar.locator = ticker.MaxNLocator(11, integer=True)
    ax.set_title(f"Policy{note}")
    return ax


def values(mdp: MDP, solution: Any, ax: Axes | None = None) -> Axes:
    """The value of each state, from a `Solution` or an array."""
    ax = ax or _new_axes()[0]
    table, axes, note = _section(mdp, _first_step(mdp, getattr(solution, "values", solution)))
    if table.ndim == 1:
        ((name, labels),) = axes.items()
        ax.plot(_place(ax.xaxis, name, labels), table, "o" if labels.dtype.kind == "U" else ".-")
        ax.set_ylabel("value")
    else:
        _heat_map(ax, table, axes, "value")
    ax.set_title(f"Values{note}")
    return ax


def grid(mdp: MDP, solution: Any, arrows: Any = None, ax: Axes | None = None) -> Axes:
    """A gridworld's values and arrows, from a `Solution` or an array of values.

    `arrows` is action indices or a mask `[rows, columns, 4]`; by default the solution's policy.
    """
    ax = ax or _new_axes()[0]
    table = _first_step(mdp, getattr(solution, "values", solution))
    if arrows is None and hasattr(solution, "policy"):
        # Every action of a policy that is uniform, and only the likeliest of any other.
        chances = solution.probabilities
        likeliest = None if chances is None else chances >= 0.99 * chances.max(-1, keepdims=True)
        arrows = solution.policy if likeliest is None else likeliest
        arrows = arrows[0] if solution.policy.ndim > 2 else arrows
    walls, small = walls_of(mdp), max(mdp.shape) <= _READABLE
    palette = colormaps["viridis"](np.linspace(0.45, 1, 256))
    scale = colors.ListedColormap(palette).with_extremes(bad="0.25")
    _heat_map(ax, np.where(walls, np.nan, table), mdp.states, "value", cmap=scale)
    ax.set(
        aspect="equal",
        ylim=(mdp.shape[0] - 0.5, -0.5),
        title="Values" + " and policy" * (arrows is not None),
    )
    for row, column in np.argwhere(~walls & small):
        size = 9 if max(mdp.shape) <= 6 else 6
        ax.text(
            column, row + 0.36, f"{table[row, column]:.3g}", ha="center", va="center", size=size
        )
    if arrows is not None:
        chosen = np.asarray(arrows)
        chosen = chosen[..., None] == np.arange(4) if chosen.ndim == 2 else chosen
        chosen = chosen & ~np.asarray(mdp.terminal).reshape(*mdp.shape, 1)
        stride = -(-max(mdp.shape) // 30)
        rows, columns, actions = np.nonzero(chosen[::stride, ::stride])
        down, across = 0.3 * stride * np.array(MOVES)[actions].T
        # A lone arrow sits in the middle of its cell, and several spread out from there.
        alone = chosen.sum(-1).max() == 1
        style: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "xy"}
        style["pivot"] = "middle" if alone else "tail"
        ax.quiver(
            columns * stride, rows * stride - 0.08, across, down, width=0.035 * stride, **style
        )
    return ax


def solution(mdp: MDP, solution: Any) -> np.ndarray:
    """The pictures that suit the model, on a new figure: a grid, or the policy and the values."""
    if is_grid(mdp):
        return np.array([grid(mdp, solution)])
    left, right = _new_axes(2)
    return np.array([policy(mdp, solution, left), values(mdp, solution, right)])


def convergence(run: Any, label: str | None = None, ax: Axes | None = None) -> Axes:
    """The largest change in the values at each step of a `history`."""
    ax = ax or _new_axes()[0]
    iterates = np.asarray(run.values)
    changes = np.abs(np.diff(iterates.reshape(len(iterates), -1), axis=0)).max(1)
    ax.plot(np.arange(1, len(iterates)), np.where(changes > 0, changes, np.nan), label=label)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.set(xlabel="step", ylabel="largest change in a value", title="Convergence")
    if (changes > 0).any():
        ax.set_yscale("log")
    if label:
        ax.legend()
    return ax


def sweep(
    results: Any, names: str | Sequence[str], over: Sequence[str] | None = None
) -> np.ndarray:
    """Results against the parameters that vary: lines for one, and heat maps for two.

    `results` is what `jaxdp.sweep` returns, with any state axes selected away, or a DataFrame.
    With more parameters, the first result is scattered against each.
    """
    names = [names] if isinstance(names, str) else list(names)
    table = results if hasattr(results, "columns") else _as_table(results, names)
    candidates = [name for name in table if name not in names] if over is None else list(over)
    over = [name for name in candidates if table[name].nunique() > 1] or candidates[:1]
    if not over:
        raise ValueError("there is no parameter to plot the results against")
    panels = (
        [(names[0], [one]) for one in over] if len(over) > 2 else [(name, over) for name in names]
    )
    axes = _new_axes(len(panels))
    for ax, (name, parameters) in zip(axes, panels, strict=True):
        levels = {one: np.unique(table[one].to_numpy(), return_inverse=True) for one in parameters}
        labels = {one: np.array(found.tolist()) for one, (found, _) in levels.items()}
        at, amounts = [index for _, index in levels.values()], table[name].to_numpy(float)
        shape, dot = tuple(map(len, labels.values())), 25 if len(table) < 500 else 3
        if len(parameters) == 1:
            x, order = _place(ax.xaxis, *next(iter(labels.items())))[at[0]], np.argsort(at[0])
            joined = shape[0] == len(table) and labels[parameters[0]].dtype.kind in "iuf"
            ax.plot(x[order], amounts[order], "o-" if joined else "o", markersize=dot**0.5)
            ax.set_ylabel(_words(name))
            ax.ticklabel_format(axis="y", useOffset=False)
        elif (
            np.prod(shape, dtype=float) <= 2 * len(table) and not table.duplicated(parameters).any()
        ):
            cells = np.full(shape, np.nan)
            cells[tuple(at)] = amounts
            _heat_map(ax, cells.T, dict(reversed(labels.items())), _words(name))
        else:
            x, y = (
                _place(axis, *item)[i]
                for axis, item, i in zip((ax.xaxis, ax.yaxis), labels.items(), at, strict=True)
            )
            ax.figure.colorbar(ax.scatter(x, y, dot, amounts), ax=ax, label=_words(name))
    return axes


def _as_table(results: Any, names: list[str]) -> Any:
    for name in names:
        if extra := set(results[name].dims) - set(results["status"].dims):
            raise ValueError(f"{name} also varies over {sorted(extra)}; select one with .sel first")
    # Each entry of a parameter such as `requests[n, 2]` is a parameter of its own.
    listed = {key: x for key, x in results.coords.items() if x.ndim == 2 and x.dims[0] == "variant"}
    entries = {
        f"{key}[{i}]": x.variable[:, i] for key, x in listed.items() for i in range(x.shape[1])
    }
    table = results[names].assign_coords(entries).to_dataframe()
    table = table.reset_index([name for name in table.index.names if name not in table])
    return table.drop(columns="variant", errors="ignore")
