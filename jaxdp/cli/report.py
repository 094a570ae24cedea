"""What `jaxdp solve` prints."""

import decimal
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxdp import MDP, Solution
from jaxdp.models.status import MORE_DIGITS
from jaxdp.problems.gridworld import arrows, is_grid, walls_of

#: Larger tables are left to --out.
_SIDE, _ROWS = 41, 130
_OPTIONS = {
    "call solve_average": "give --average",
    MORE_DIGITS: "leave out --float32",
    "pass a larger tol": "give a larger --tol",
    "raise max_steps or tol": "give a larger --tol",
    " in static": " in --static",
}


def aligned(rows: Iterable[Sequence[Any]]) -> str:
    texts = [[_shown(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    return "\n".join(" ".join(map(str.rjust, row, widths)).rstrip() for row in texts)


def _shown(cell: Any) -> str:
    """Text as it is, but for characters that a terminal would obey."""
    text = f"{cell:.6g}" if isinstance(cell, float) else str(cell)
    return text if text.isprintable() else repr(text)


def _amount(value: Any) -> str:
    return (
        f"{float(value) + 0.0:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e12 else f"{value:.4e}"
    )


def _two_way(mdp: MDP, title: str, table: list[list[Any]]) -> str:
    (down, rows), (across, columns) = ((k, np.asarray(v).tolist()) for k, v in mdp.states.items())
    body = ([label, "|", *row] for label, row in zip(rows, table, strict=True))
    return f"{title} (rows: {down}, columns: {across})\n" + aligned([["", "|", *columns], *body])


def values_text(mdp: MDP, values: np.ndarray) -> str:
    """All of a small grid's, and otherwise those at the corners of the state space."""
    if is_grid(mdp) and max(mdp.shape) <= _SIDE // 2:
        shown = np.vectorize(lambda value: _amount(round(value, 4)))(values)
        return aligned(np.where(walls_of(mdp), "#", shown).tolist())
    corners = dict.fromkeys(itertools.product(*((0, size - 1) for size in mdp.shape)))
    return "\n".join(value_line(mdp, values, corner) for corner in list(corners)[:16])


def value_line(mdp: MDP, values: np.ndarray, place: tuple[int, ...]) -> str:
    labels = (
        _shown(np.asarray(axis)[i].item())
        for axis, i in zip(mdp.states.values(), place, strict=True)
    )
    return f"V({', '.join(labels)}) = {_amount(values[place])}"


def policy_text(mdp: MDP, policy: np.ndarray, title: str = "Policy") -> str:
    if is_grid(mdp) and max(mdp.shape) <= _SIDE:
        return f"{title}\n{arrows(mdp, policy)}"
    if len(mdp.shape) == 2 and max(mdp.shape) <= _SIDE and np.ndim(mdp.actions) == 1:
        return _two_way(mdp, title, np.asarray(mdp.actions)[policy].tolist())
    return f"{title}: too large to print; --out saves it, and --plot draws it"


def table_text(mdp: MDP, values: np.ndarray, policy: np.ndarray | None) -> str:
    """The policy, unless it is None, and the values."""
    if len(mdp.shape) == 1 and mdp.num_states <= _ROWS:
        ((name, labels),) = mdp.states.items()
        columns = {name: np.asarray(labels).tolist()}
        if policy is not None:
            chosen = zip(
                np.asarray(mdp.actions)[policy].tolist(), np.asarray(mdp.terminal), strict=True
            )
            columns["action"] = ["(terminal)" if ends else action for action, ends in chosen]
        return aligned(
            [[*columns, "value"], *zip(*columns.values(), map(_amount, values), strict=True)]
        )
    parts = [] if policy is None else [policy_text(mdp, policy)]
    return "\n\n".join([*parts, f"Values\n{values_text(mdp, values)}"])


def solution_text(mdp: MDP, solution: Solution, start: Any, show_policy: bool) -> str:
    values, policy = np.asarray(solution.values), np.asarray(solution.policy)
    lines = []
    if policy.ndim > len(mdp.shape):
        lines.append(f"At the first of {len(policy)} steps\n")
        values, policy = values[0], policy[0]
    lines += [table_text(mdp, values, policy if show_policy else None), ""]
    if solution.gain is not None:
        lines.append(f"Average reward: {float(solution.gain):.7f} (the values are relative)")
    elif start is not None:
        lines.append(f"Start: {value_line(mdp, values, start)}")
    lines.append(
        f"Error bound: {rounded_up(float(solution.error_bound))}, after {solution.steps} backups"
    )
    return "\n".join(lines)


def rounded_up(bound: float) -> str:
    """Two digits, never below the bound."""
    with decimal.localcontext(prec=2, rounding=decimal.ROUND_UP):
        return f"{float(+decimal.Decimal(bound)):.1e}"


def in_one_line(message: Any) -> str:
    """With the library's advice in the command line's terms."""
    text = " ".join(str(message).split())
    for python, option in _OPTIONS.items():
        text = text.replace(python, option)
    return text
