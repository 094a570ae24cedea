"""What `jaxdp solve` prints."""

import decimal
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxdp import MDP, Solution
from jaxdp.cli.wording import Legend, shown, state_labels
from jaxdp.problems.gridworld import arrows, is_grid, walls_of

#: Larger tables are left to --out.
_SIDE, _ROWS = 41, 130


def aligned(rows: Iterable[Sequence[Any]]) -> str:
    texts = [[shown(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    return "\n".join(" ".join(map(str.rjust, row, widths)).rstrip() for row in texts)


def amount(value: Any) -> str:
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
        cells = np.vectorize(lambda value: amount(round(value, 4)))(values)
        return aligned(np.where(walls_of(mdp), "#", cells).tolist())
    corners = dict.fromkeys(itertools.product(*((0, size - 1) for size in mdp.shape)))
    return "\n".join(value_line(mdp, values, corner) for corner in list(corners)[:16])


def value_line(mdp: MDP, values: np.ndarray, place: tuple[int, ...]) -> str:
    return f"V{shown(state_labels(mdp, place))} = {amount(values[place])}"


def policy_text(mdp: MDP, policy: np.ndarray, title: str = "Policy") -> str:
    if is_grid(mdp) and max(mdp.shape) <= _SIDE:
        return f"{title}\n{arrows(mdp, policy)}"
    if len(mdp.shape) == 2 and max(mdp.shape) <= _SIDE and np.ndim(mdp.actions) == 1:
        return _two_way(mdp, title, np.asarray(mdp.actions)[policy].tolist())
    return f"{title}: too large to print; --out saves it, and --plot draws it"


def table_text(mdp: MDP, values: np.ndarray, policy: np.ndarray | None, costs: bool) -> str:
    """The policy, unless it is None, and the values; with `costs`, minus those."""
    name_of_values, values = ("cost", 0 - values) if costs else ("value", values)
    if len(mdp.shape) == 1 and mdp.num_states <= _ROWS:
        ((name, labels),) = mdp.states.items()
        columns = {name: np.asarray(labels).tolist()}
        if policy is not None:
            chosen = zip(
                np.asarray(mdp.actions)[policy].tolist(), np.asarray(mdp.terminal), strict=True
            )
            columns["action"] = ["(terminal)" if ends else action for action, ends in chosen]
        return aligned(
            [[*columns, name_of_values], *zip(*columns.values(), map(amount, values), strict=True)]
        )
    parts = [] if policy is None else [policy_text(mdp, policy)]
    return "\n\n".join([*parts, f"{name_of_values.capitalize()}s\n{values_text(mdp, values)}"])


def solution_text(
    mdp: MDP, solution: Solution, start: tuple[int, ...] | None, legend: Legend, optimal: bool
) -> str:
    """Unless it is `optimal`, its policy is not shown."""
    values, policy = np.asarray(solution.values), np.asarray(solution.policy)
    lines, sign = [], legend.sign
    if policy.ndim > len(mdp.shape):
        lines.append(f"At the first of {len(policy)} steps\n")
        values, policy = values[0], policy[0]
    lines += [table_text(mdp, values, policy if optimal else None, legend.costs), ""]
    if optimal and legend.terms.actions and not is_grid(mdp):
        lines.append(f"An action is {legend.terms.actions}.")
    if solution.gain is not None:
        gain = sign * float(solution.gain) + 0.0
        lines.append(f"Average {legend.amount}: {gain:.7f} (the values are relative)")
    else:
        lines.append(f"A {'cost' if legend.costs else 'value'} is {legend.value}.")
        if start is not None:
            lines.append(f"Start: {value_line(mdp, sign * values, start)}")
    if start is not None and optimal:
        lines.append(
            f"Action at {shown(state_labels(mdp, start))}: {_action(mdp, policy, start, legend)}"
        )
    lines.append(
        f"Error bound: {rounded_up(float(solution.error_bound))}, after {solution.steps} backups"
    )
    return "\n".join(lines)


def _action(mdp: MDP, policy: np.ndarray, state: tuple[int, ...], legend: Legend) -> str:
    if np.asarray(mdp.terminal).reshape(mdp.shape)[state]:
        return "none, since that state is terminal"
    label, in_words = np.asarray(mdp.actions)[policy[state]].tolist(), legend.terms.action
    text = shown(label) if in_words is None else f"{shown(label)} ({in_words(label)})"
    return f"{text}, the likeliest" if legend.temperature else text


def baseline_text(mdp: MDP, losses: dict[str, Any], start: tuple[int, ...], legend: Legend) -> str:
    """From what `baseline.compare` gives."""
    by_state, step = np.asarray(losses["baseline_loss"]), legend.terms.step
    worst = tuple(map(int, np.unravel_index(by_state.argmax(), mdp.shape)))
    lines = ["Against the best policy, the baseline"]
    if not legend.average:
        at_start, at_worst = (shown(state_labels(mdp, place)) for place in (start, worst))
        lines.append(f"  loses {amount(by_state[start])} in all, discounted, from {at_start}")
        lines.append(f"  loses at most {amount(by_state[worst])}, from {at_worst}")
    if (daily := losses.get("baseline_loss_per_step")) is not None:
        verb = "loses" if round(float(daily), 4) >= 0 else "gains"
        size = amount(abs(round(float(daily), 9)))
        lines.append(f"  {verb} {size} a {step} in the long run, not discounted")
    running = mdp.num_states - int(mdp.terminal.sum())
    differing = int(losses["baseline_states_differing"])
    return "\n".join([*lines, f"  takes another action in {differing:,} of {running:,} states"])


def rounded_up(bound: float) -> str:
    """Two digits, never below the bound."""
    with decimal.localcontext(prec=2, rounding=decimal.ROUND_UP):
        return f"{float(+decimal.Decimal(bound)):.1e}"


def in_one_line(message: Any) -> str:
    return " ".join(str(message).split())
