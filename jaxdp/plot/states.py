"""Policies and values over the states, at the optimum or at each step on the way."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.colorizer import Colorizer
from matplotlib.colors import ListedColormap
from numpy.typing import ArrayLike

from jaxdp.backend.shapes import AnyArray
from jaxdp.model import MDP
from jaxdp.model.periodic import has_phases, without_phase
from jaxdp.plot.axes import READABLE, colour_bar, heat_map, literal, new_axes, place, words
from jaxdp.plot.infinite import mark_infinite
from jaxdp.plot.scales import ActionScale
from jaxdp.problems.gridworld import MOVES, is_grid, walls_of
from jaxdp.solver.history import History
from jaxdp.solver.schedule import Models, model_at
from jaxdp.solver.solution import Solution, first_step

#: `iterates` chooses at most so many steps, which with the values fill four rows of panels.
_MOST_STEPS = 11
#: A grid shows at most so many arrows along a side.
_MOST_ARROWS = 30
#: A stochastic policy gets an arrow for each action that has this share of the highest probability.
_NEARLY_LIKELIEST = 0.99

_Result = Solution | ArrayLike
type _Cells = Float[np.ndarray, "rows columns"]


def _field(mdp: MDP, result: _Result, name: str) -> np.ndarray:
    """A solution's values or policy, or the array that stands for them, at the first step."""
    return first_step(mdp, np.asarray(getattr(result, name, result)))


def _at_step(models: Models, result: _Result, step: int) -> tuple[MDP, _Result]:
    """That step's model, and the part of a finite horizon's result that begins there."""
    arrays = ["values", "policy", "log_probabilities"]
    mdp, whole = model_at(models, 0), np.asarray(getattr(result, "policy", result))
    count = len(whole) if whole.ndim > len(mdp.shape) else 1
    if step not in range(count):
        raise ValueError(f"step must be from 0 to {count - 1}, not {step}")
    if not step:
        return mdp, result
    if not isinstance(result, Solution):
        return model_at(models, step), whole[step:]
    parts = {name: x[step:] for name in arrays if (x := getattr(result, name)) is not None}
    return model_at(models, step), result._with(**parts)


def _amounts(mdp: MDP, result: _Result, costs: bool) -> tuple[Float[np.ndarray, "*space"], str]:
    """The values, or minus them as costs; and the word for them."""
    table = _field(mdp, result, "values")
    return (0 - table, "cost") if costs else (table, "value")


def _dead_ends(mdp: MDP, result: _Result) -> Bool[np.ndarray, "*space"]:
    """The states that a solution shows to be worth -inf, where no action is better than another."""
    if isinstance(result, Solution):
        return np.isinf(_field(mdp, result, "values"))
    return np.zeros(mdp.shape, bool)


def _section(mdp: MDP, table: np.ndarray) -> tuple[np.ndarray, dict[str, AnyArray], str]:
    """A table on the first two state axes, those axes, and a note of where the rest are held."""
    axes = list(mdp.states.items())
    note = ", ".join(f"{words(name)} = {literal(labels[0])}" for name, labels in axes[2:])
    for _ in axes[2:]:
        table = table[..., 0]
    return table, dict(axes[:2]), f" ({note})" if note else ""


def policy(
    mdp: Models, solution: Solution | ArrayLike, ax: Axes | None = None, *, step: int = 0
) -> Axes:
    """Draw the action in each state: as dots for one state axis, and as a heat map for two.

    Further state axes are held at their first label. Terminal states are blank. If actions have
    both signs, as moves of cars do, the colours are centred on 0.

    Args:
        mdp: The model, which gives the labels.
        solution: A `Solution`, or action indices in the state space's shape.
        ax: The Matplotlib axes to draw on; by default, those of a new figure.
        step: As in `solution`.

    Returns:
        The axes.

    Example:
        >>> mdp = jaxdp.problems.car_rental()
        >>> jaxdp.plot.policy(mdp, jaxdp.solve(mdp)).figure.savefig("policy.png")
    """
    mdp, solution = _at_step(mdp, solution, step)
    ax = ax or new_axes()[0]
    _draw_policies(mdp, {"Policy": solution}, np.array([ax]))
    return ax


def _action_scale(mdp: MDP) -> ActionScale:
    labels, caption = np.asarray(mdp.actions), mdp.action_labels.caption
    if caption:
        return ActionScale(caption, labels.reshape(len(labels), -1)[:, 0])
    return ActionScale("action", labels)


def _draw_policies(mdp: MDP, policies: dict[str, _Result], panels: np.ndarray) -> None:
    """Each policy on its panel, under its title, all on one scale."""
    indices = np.array([_field(mdp, result, "policy") for result in policies.values()])
    dead_ends = np.array([_dead_ends(mdp, result) for result in policies.values()])
    blank = (indices < 0) | dead_ends | np.asarray(mdp.terminal).reshape(mdp.shape)
    _draw_actions(mdp, list(policies), np.where(blank, -1, indices), panels)


def _draw_actions(mdp: MDP, titles: list[str], indices: np.ndarray, panels: np.ndarray) -> None:
    """An index of -1 is left blank."""
    scale = _action_scale(mdp)
    tables, axes, note = _section(mdp, np.where(indices < 0, np.nan, scale.numbers[indices]))
    for title, table, ax in zip(titles, tables, panels, strict=True):
        if table.ndim == 1:
            ax.plot(place(ax.xaxis, *next(iter(axes.items()))), table, "o", markersize=4)
            ax.set_ylim(scale.label_axis(ax.yaxis))
        else:
            mesh = heat_map(ax, table, axes, scale.colours(indices))
        ax.set_title(title + note, wrap=True)
    if len(axes) > 1:
        # A shared colour bar goes beside the first row, clear of the values' panel and its bar.
        first_row = panels[: ax.get_gridspec().ncols] if len(panels) > 1 else None
        scale.add_colour_bar(mesh, first_row)


def values(
    mdp: Models,
    solution: Solution | ArrayLike,
    ax: Axes | None = None,
    *,
    costs: bool = False,
    step: int = 0,
) -> Axes:
    """Draw the value of each state: as a curve for one state axis, and as a heat map for two.

    Further state axes are held at their first label. An infinite value is a triangle on the edge,
    or a pink cell.

    Args:
        mdp: The model, which gives the labels.
        solution: A `Solution`, or values in the state space's shape.
        ax: The Matplotlib axes to draw on; by default, those of a new figure.
        costs: Show minus the values, and call them costs.
        step: As in `solution`.

    Returns:
        The axes.

    Example:
        >>> mdp = jaxdp.problems.car_rental()
        >>> jaxdp.plot.values(mdp, jaxdp.solve(mdp)).get_title()
        'Values'
    """
    mdp, solution = _at_step(mdp, solution, step)
    ax = ax or new_axes()[0]
    amounts, noun = _amounts(mdp, solution, costs)
    table, axes, note = _section(mdp, amounts)
    if len(axes) == 1:
        ((name, labels),) = axes.items()
        ax.plot(place(ax.xaxis, name, labels), table, "o" if labels.dtype.kind == "U" else ".-")
        mark_infinite(ax, np.asarray(ax.lines[-1].get_xdata()), table)
        ax.set_ylabel(noun)
        ax.ticklabel_format(axis="y", useOffset=False)
    else:
        colour_bar(heat_map(ax, table, axes), noun)
    ax.set_title(f"{noun.title()}s{note}", wrap=True)
    return ax


def grid(
    mdp: MDP,
    solution: Solution | ArrayLike,
    arrows: ArrayLike | None = None,
    ax: Axes | None = None,
    *,
    costs: bool = False,
) -> Axes:
    """Draw a gridworld, with its cells shaded by their values and arrows for a policy.

    Walls are dark, and infinite values pink. The values are also written out if no side has more
    than 12 cells.

    Args:
        mdp: A gridworld from `jaxdp.problems` or `jaxdp.io`.
        solution: A `Solution`, or values `[rows, columns]`. A finite horizon shows its first step.
        arrows: Action indices `[rows, columns]`, or a mask `[rows, columns, 4]` for several arrows
            in a cell. By default they are the solution's policy, or if that is stochastic, its
            likeliest actions; plain values get none.
        ax: The Matplotlib axes to draw on; by default, those of a new figure.
        costs: Show minus the values, and call them costs.

    Returns:
        The axes.

    Example:
        >>> always_right = np.ones((3, 4), int)
        >>> jaxdp.plot.grid(jaxdp.problems.grid_4x3(), np.zeros((3, 4)), always_right).get_title()
        'Values and policy'
    """
    ax = ax or new_axes()[0]
    table, noun = _amounts(mdp, solution, costs)
    if arrows is None and isinstance(solution, Solution):
        chosen, chances = solution.policy, solution.probabilities
        if chances is not None:
            chosen = chances >= _NEARLY_LIKELIEST * chances.max(-1, keepdims=True)
        arrows = chosen[0] if solution.policy.ndim > 2 else chosen
        arrows = _as_mask(arrows) & np.isfinite(table)[..., None]
    # Only the light part of the palette, on which black text and arrows can be read.
    palette = ListedColormap(colormaps["viridis"](np.linspace(0.45, 1, 256)))
    colours = Colorizer(palette.with_extremes(bad="0.25"))
    colour_bar(heat_map(ax, np.where(walls_of(mdp), np.nan, table), mdp.states, colours), noun)
    ax.set(aspect="equal", ylim=(mdp.shape[0] - 0.5, -0.5))
    _write_cells(mdp, table, ax)
    if arrows is not None:
        _draw_arrows(mdp, arrows, ax)
    ax.set_title(f"{noun.title()}s" + " and policy" * (arrows is not None))
    return ax


def _write_cells(mdp: MDP, table: _Cells, ax: Axes) -> None:
    size = 9 if max(mdp.shape) <= READABLE // 2 else 6
    for row, column in np.argwhere(~walls_of(mdp) & (max(mdp.shape) <= READABLE)):
        amount = table[row, column]
        text = f"{amount:.0f}" if 999 < abs(amount) < 1e5 else f"{amount:.3g}"
        ax.text(column, row + 0.36, text, ha="center", va="center", size=size)


def _as_mask(arrows: ArrayLike) -> Bool[np.ndarray, "rows columns 4"]:
    chosen = np.asarray(arrows)
    return chosen[..., None] == np.arange(len(MOVES)) if chosen.ndim == 2 else chosen


def _draw_arrows(mdp: MDP, arrows: ArrayLike, ax: Axes) -> None:
    chosen = _as_mask(arrows) & ~np.asarray(mdp.terminal).reshape(*mdp.shape, 1)
    stride = math.ceil(max(mdp.shape) / _MOST_ARROWS)
    rows, columns, actions = np.nonzero(chosen[::stride, ::stride])
    down, across = 0.3 * stride * np.array(MOVES)[actions].T
    # A lone arrow sits in the middle of its cell, and several spread out from there.
    pivot = "middle" if chosen.sum(-1).max() == 1 else "tail"
    quiver = functools.partial(ax.quiver, angles="xy", scale_units="xy", scale=1, units="xy")
    quiver(columns * stride, rows * stride - 0.08, across, down, width=0.035 * stride, pivot=pivot)


def solution(mdp: Models, solution: Solution, *, costs: bool = False, step: int = 0) -> np.ndarray:
    """Draw a solution on a new figure: `grid` for a gridworld, and otherwise `policy` and `values`.

    Args:
        mdp: The model that was solved, or the models.
        solution: Its solution.
        costs: Show minus the values, and call them costs.
        step: Which step of a finite horizon to show.

    Returns:
        An array of Matplotlib axes: `[1]` for a gridworld, and otherwise `[2]`. A `periodic` model
        with two further state axes gets a policy for each phase.

    Example:
        >>> mdp = jaxdp.problems.car_rental()
        >>> axes = jaxdp.plot.solution(mdp, jaxdp.solve(mdp))
        >>> [ax.get_title() for ax in axes]
        ['Policy', 'Values']
        >>> axes[0].figure.savefig("solution.png")
    """
    model, rest = _at_step(mdp, solution, step)
    if is_grid(model):
        return np.array([grid(model, rest, costs=costs)])
    if has_phases(model) and len(model.shape) > 2:
        return _phases(model, rest, costs)
    left, right = new_axes(2)
    return np.array([policy(model, rest, left), values(model, rest, right, costs=costs)])


def _phases(mdp: MDP, result: _Result, costs: bool) -> np.ndarray:
    """Some phases' policies, and the values in the first."""
    one = without_phase(mdp)
    labels, policies = mdp.space.axes[0].array.tolist(), _field(mdp, result, "policy")
    blank = np.asarray(mdp.terminal).reshape(mdp.shape) | _dead_ends(mdp, result)
    shown = np.linspace(0, len(labels) - 1, min(len(labels), _MOST_STEPS), dtype=int)
    axes, titles = new_axes(len(shown) + 1), [f"in phase {literal(x)}" for x in labels]
    _draw_actions(
        one, [f"Policy {titles[i]}" for i in shown], np.where(blank, -1, policies)[shown], axes[:-1]
    )
    last = values(one, _field(mdp, result, "values")[0], axes[-1], costs=costs)
    last.set_title(f"{last.get_title()} {titles[0]}", wrap=True)
    return axes


def iterates(
    mdp: MDP, run: History, steps: Sequence[int] | None = None, *, costs: bool = False
) -> np.ndarray:
    """Draw the policy at some steps of a `history`, and then the values at the last of them.

    The policies share one colour scale. A gridworld gets a `grid` for each step, which has that
    step's values already.

    Args:
        mdp: The model, which gives the labels.
        run: What `jaxdp.history` returned.
        steps: The steps to draw. By default they run up to the last at which the policy changes.
            If those are more than eleven, eleven are spread evenly over them.
        costs: Show minus the values, and call them costs.

    Returns:
        An array of a new figure's Matplotlib axes: one for each step, and except for a gridworld,
        one for the values.

    Raises:
        ValueError: If `steps` is empty, or lists a step that the history lacks.

    Example:
        >>> mdp = jaxdp.problems.car_rental()
        >>> run = jaxdp.history(mdp, jaxdp.ValueIteration(), 3)
        >>> [ax.get_title() for ax in jaxdp.plot.iterates(mdp, run, [1, 3])]
        ['Policy at step 1', 'Policy at step 3', 'Values at step 3']
    """
    policies, all_values = np.asarray(run.policy), np.asarray(run.values)
    steps = _changing_steps(policies) if steps is None else list(dict.fromkeys(steps))
    if not steps or not all(0 <= step < len(policies) for step in steps):
        raise ValueError(f"steps must list some of 0 to {len(policies) - 1}, not {steps}")
    if is_grid(mdp):
        axes = new_axes(len(steps))
        for step, ax in zip(steps, axes, strict=True):
            grid(mdp, all_values[step], policies[step], ax, costs=costs)
            ax.set_title(f"{ax.get_title()} at step {step}")
        return axes
    axes = new_axes(len(steps) + 1)
    _draw_policies(mdp, {f"Policy at step {step}": policies[step] for step in steps}, axes[:-1])
    last = values(mdp, all_values[steps[-1]], axes[-1], costs=costs)
    last.set_title(f"{last.get_title()} at step {steps[-1]}", wrap=True)
    return axes


def _changing_steps(policies: Int[np.ndarray, " steps *space"]) -> list[int]:
    changed = np.diff(policies.reshape(len(policies), -1), axis=0).any(1)
    last = np.flatnonzero(np.append(True, changed))[-1]
    return np.linspace(0, last, min(last + 1, _MOST_STEPS), dtype=int).tolist()


def convergence(run: History, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the largest change in a value at each step of a `history`, on a logarithmic scale.

    Steps that change nothing are left out. To compare methods, draw each on the same axes.

    Args:
        run: What `jaxdp.history` returned.
        label: The curve's name in a legend; by default there is none.
        ax: The Matplotlib axes to draw on; by default, those of a new figure.

    Returns:
        The axes.

    Example:
        >>> run = jaxdp.history(jaxdp.problems.car_rental(), jaxdp.ValueIteration(), 3)
        >>> jaxdp.plot.convergence(run, "value iteration").get_yscale()
        'log'
    """
    ax = ax or new_axes()[0]
    iterates = np.reshape(run.values, (len(run.values), -1))
    with np.errstate(invalid="ignore"):
        differences = np.abs(np.diff(iterates, axis=0))
    changes = differences.max(1, initial=0, where=np.isfinite(differences))
    ax.plot(1 + np.arange(len(changes)), np.where(changes > 0, changes, np.nan), label=label)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.set(xlabel="step", ylabel="largest change in a value", title="Convergence")
    if (changes > 0).any():
        ax.set_yscale("log")
    if label:
        ax.legend()
    return ax
