"""Policies and values over the states, at the optimum or at each step on the way."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, colors, ticker
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from numpy.typing import ArrayLike

from jaxdp.model.mdp import MDP
from jaxdp.plot.axes import READABLE, colour_bar, heat_map, literal, new_axes, place, words
from jaxdp.plot.fonts import with_fonts
from jaxdp.plot.scales import ActionScale
from jaxdp.problems.car_rental import first_lot_moves
from jaxdp.problems.gridworld import MOVES, is_grid, walls_of
from jaxdp.solver.history import History
from jaxdp.solver.solution import Solution, first_step

#: `iterates` chooses at most so many steps, which with the values fill four rows of panels.
_MOST_STEPS = 11

#: A state's indices.
State = Sequence[int] | None


def _first_step(mdp: MDP, array: Any) -> np.ndarray:
    return first_step(mdp, np.asarray(array))


def _section(mdp: MDP, table: np.ndarray, through: State) -> tuple[np.ndarray, dict[str, Any], str]:
    """The first two state axes, with any others as in the state `through`, by default at their
    first label; and a note that says so."""
    axes, rest = list(mdp.states.items()), tuple(through or [0] * len(mdp.shape))[2:]
    fixed = zip(axes[2:], rest, strict=True)
    note = ", ".join(f"{words(name)} = {literal(labels[at])}" for (name, labels), at in fixed)
    index: Any = (..., *rest)
    return table[index], dict(axes[:2]), f" ({note})" if note else ""


def _amounts(mdp: MDP, solution: Solution | ArrayLike, costs: bool) -> tuple[np.ndarray, str]:
    """The values, or minus them as costs; and the word for them."""
    table = _first_step(mdp, getattr(solution, "values", solution))
    return (0 - table, "cost") if costs else (table, "value")


@with_fonts
def policy(mdp: MDP, solution: Solution | ArrayLike, ax: Axes | None = None) -> Axes:
    """The action in each state, from a `Solution` or indices. Actions that go both ways, as
    moves of cars do, get a colour scale centred on 0."""
    ax = ax or new_axes()[0]
    _draw_policies(mdp, {"Policy": getattr(solution, "policy", solution)}, np.array([ax]))
    return ax


def _draw_policies(
    mdp: MDP, policies: dict[str, Any], panels: np.ndarray, through: State = None
) -> None:
    """Action indices by title, each on its panel, all on one scale."""
    scale = ActionScale(*first_lot_moves(mdp) or ("action", np.asarray(mdp.actions)))
    colours = scale.colours(np.array([_first_step(mdp, x) for x in policies.values()]))
    terminal = _section(mdp, np.asarray(mdp.terminal).reshape(mdp.shape), through)[0]
    for (title, actions), ax in zip(policies.items(), panels, strict=True):
        indices, axes, note = _section(mdp, _first_step(mdp, actions), through)
        table = np.where((indices < 0) | terminal, np.nan, scale.numbers[indices])
        if table.ndim == 1:
            ax.plot(place(ax.xaxis, *next(iter(axes.items()))), table, "o", markersize=4)
            ax.set_ylim(scale.along(ax.yaxis))
        else:
            mesh = heat_map(ax, table, axes, **colours)
        ax.set_title(title + note, wrap=True)
    if len(mdp.shape) > 1:
        scale.explain(mesh, _beside(panels))


def _beside(panels: np.ndarray) -> np.ndarray | None:
    """A shared colour bar goes beside the first row, clear of the last panel and its own bar."""
    if len(panels) == 1:
        return None
    return panels[: panels[0].get_gridspec().ncols]


@with_fonts
def values(
    mdp: MDP, solution: Solution | ArrayLike, ax: Axes | None = None, *, costs: bool = False
) -> Axes:
    """The value of each state, from a `Solution` or an array; with `costs`, minus the value."""
    return _draw_values(mdp, solution, ax or new_axes()[0], costs)


def _draw_values(
    mdp: MDP,
    solution: Solution | ArrayLike,
    ax: Axes,
    costs: bool,
    when: str = "",
    through: State = None,
) -> Axes:
    amounts, noun = _amounts(mdp, solution, costs)
    table, axes, note = _section(mdp, amounts, through)
    if table.ndim == 1:
        ((name, labels),) = axes.items()
        ax.plot(place(ax.xaxis, name, labels), table, "o" if labels.dtype.kind == "U" else ".-")
        ax.set_ylabel(noun)
        ax.ticklabel_format(axis="y", useOffset=False)
    else:
        colour_bar(heat_map(ax, table, axes), noun)
    ax.set_title(f"{noun.title()}s{when}{note}", wrap=True)
    return ax


@with_fonts
def grid(
    mdp: MDP,
    solution: Solution | ArrayLike,
    arrows: ArrayLike | None = None,
    ax: Axes | None = None,
    *,
    costs: bool = False,
) -> Axes:
    """A gridworld's values and arrows, from a `Solution` or an array of values.

    `arrows` is action indices or a mask `[rows, columns, 4]`; by default the solution's policy.
    With `costs`, minus the values are shown.
    """
    ax = ax or new_axes()[0]
    table, noun = _amounts(mdp, solution, costs)
    if arrows is None and isinstance(solution, Solution):
        # Every action of a policy that is uniform, and only the likeliest of any other.
        chances = solution.probabilities
        likeliest = None if chances is None else chances >= 0.99 * chances.max(-1, keepdims=True)
        chosen = solution.policy if likeliest is None else likeliest
        arrows = chosen[0] if solution.policy.ndim > 2 else chosen
    colour_bar(_shade_cells(mdp, table, ax), noun)
    _write_cells(mdp, table, ax)
    if arrows is not None:
        _draw_arrows(mdp, arrows, ax)
    ax.set_title(f"{noun.title()}s" + " and policy" * (arrows is not None))
    return ax


def _shade_cells(
    mdp: MDP, table: np.ndarray, ax: Axes, norm: colors.Normalize | None = None
) -> QuadMesh:
    palette = colormaps["viridis"](np.linspace(0.45, 1, 256))
    scale = colors.ListedColormap(palette).with_extremes(bad="0.25")
    mesh = heat_map(ax, np.where(walls_of(mdp), np.nan, table), mdp.states, cmap=scale, norm=norm)
    ax.set(aspect="equal", ylim=(mdp.shape[0] - 0.5, -0.5))
    return mesh


def _write_cells(mdp: MDP, table: np.ndarray, ax: Axes) -> None:
    size = 9 if max(mdp.shape) <= 6 else 6
    for row, column in np.argwhere(~walls_of(mdp) & (max(mdp.shape) <= READABLE)):
        amount = table[row, column]
        text = f"{amount:.0f}" if 999 < abs(amount) < 1e5 else f"{amount:.3g}"
        ax.text(column, row + 0.36, text, ha="center", va="center", size=size)


def _draw_arrows(mdp: MDP, arrows: ArrayLike, ax: Axes) -> None:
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
    ax.quiver(columns * stride, rows * stride - 0.08, across, down, width=0.035 * stride, **style)


@with_fonts
def solution(
    mdp: MDP, solution: Solution, *, costs: bool = False, through: State = None
) -> np.ndarray:
    """The pictures that suit the model, on a new figure: a grid, or the policy and the values.

    With `costs`, minus the values are shown. With more than two state axes, the section that is
    drawn holds the state whose indices are `through`.
    """
    if is_grid(mdp):
        return np.array([grid(mdp, solution, costs=costs)])
    axes = new_axes(2)
    _draw_policies(mdp, {"Policy": getattr(solution, "policy", solution)}, axes[:1], through)
    _draw_values(mdp, solution, axes[1], costs, through=through)
    return axes


@with_fonts
def iterates(
    mdp: MDP, run: History, steps: Sequence[int] | None = None, *, costs: bool = False
) -> np.ndarray:
    """The policy at each of these steps of a `history`, then the values at the last of them.

    By default the steps run up to the last at which the policy changes; if those are more than
    eleven, they are spread over the steps at which it does. With `costs`, minus the values are
    shown.
    """
    policies, all_values = np.asarray(run.policy), np.asarray(run.values)
    steps = _changing_steps(policies) if steps is None else list(dict.fromkeys(steps))
    if not steps or not all(0 <= step < len(policies) for step in steps):
        raise ValueError(f"steps must list some of 0 to {len(policies) - 1}, not {steps}")
    axes, when = new_axes(len(steps) + 1), f" at step {steps[-1]}"
    titled = {f"Policy at step {step}": policies[step] for step in steps}
    if not is_grid(mdp):
        _draw_policies(mdp, titled, axes[:-1])
        _draw_values(mdp, all_values[steps[-1]], axes[-1], costs, when)
        return axes

    # Arrows need no colours, so each step's cells are shaded by its values.
    tables = [_amounts(mdp, all_values[step], costs)[0] for step in steps]
    shared = colors.Normalize()
    shared.autoscale(np.array(tables)[:, ~walls_of(mdp)])
    for (title, arrows), table, ax in zip(titled.items(), tables, axes, strict=False):
        _shade_cells(mdp, table, ax, shared)
        _draw_arrows(mdp, arrows, ax)
        ax.set_title(title)
    table, noun = _amounts(mdp, all_values[steps[-1]], costs)
    colour_bar(_shade_cells(mdp, table, axes[-1], shared), noun, axes)
    _write_cells(mdp, table, axes[-1])
    axes[-1].set_title(f"{noun.title()}s{when}")
    return axes


def _changing_steps(policies: np.ndarray) -> list[int]:
    changed = np.diff(policies.reshape(len(policies), -1), axis=0).any(1)
    steps = np.flatnonzero(np.append(True, changed))
    if steps[-1] < _MOST_STEPS:
        return list(range(steps[-1] + 1))
    spread = np.linspace(0, len(steps) - 1, min(len(steps), _MOST_STEPS))
    return steps[spread.round().astype(int)].tolist()


@with_fonts
def convergence(run: History, label: str | None = None, ax: Axes | None = None) -> Axes:
    """The largest change in the values at each step of a `history`."""
    ax = ax or new_axes()[0]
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
