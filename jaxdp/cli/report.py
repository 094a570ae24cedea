"""What `jaxdp solve` prints."""

import decimal
import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxdp import MDP, Constrained, Solution
from jaxdp.backend.shapes import AnyArray
from jaxdp.cli.wording import Legend, State, shown, state_text
from jaxdp.io.policies import mixes
from jaxdp.model.periodic import has_phases, without_phase
from jaxdp.problems.gridworld import arrows, is_grid, walls_of
from jaxdp.solver.solution import first_step

type _Values = Float[np.ndarray, "*space"]
type _Policy = Int[np.ndarray, "*space"]

#: The most corners of a state space whose values are printed.
_CORNERS = 16
#: The longest side of a printed matrix, and the most rows of a list. Larger ones are left to --out.
_SIDE, _ROWS = 41, 130
#: The most phases whose policies are printed, and the most states listed as having a random action.
_PHASES, _MIXES = 12, 10


def aligned(rows: Iterable[Sequence[object]]) -> str:
    """A table whose columns are aligned on the right."""
    texts = [[shown(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    return "\n".join(" ".join(map(str.rjust, row, widths, strict=True)).rstrip() for row in texts)


def _amount(value: float) -> str:
    """Four decimals, in scientific notation if the value is tiny or huge."""
    return f"{value + 0.0:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e12 else f"{value:.4e}"


def _values_text(mdp: MDP, values: _Values) -> str:
    """All of a small grid's values, and otherwise those at the corners of the state space."""
    if is_grid(mdp) and max(mdp.shape) <= _SIDE // 2:
        cells = np.vectorize(lambda value: _amount(round(value, 4)))(values)
        return aligned(np.where(walls_of(mdp), "#", cells).tolist())
    corners = list(dict.fromkeys(itertools.product(*((0, size - 1) for size in mdp.shape))))
    return "\n".join(f"V{state_text(mdp, x)} = {_amount(values[x])}" for x in corners[:_CORNERS])


def _policy_text(mdp: MDP, policy: _Policy) -> str:
    if (
        has_phases(mdp)
        and len(mdp.shape) == 3
        and max(mdp.shape[1:]) <= _SIDE
        and len(policy) <= _PHASES
    ):
        one, labels = without_phase(mdp), mdp.space.axes[0].array.tolist()
        if np.ndim(mdp.actions) == 1 and not is_grid(one):
            tables = (_policy_text(one, part) for part in policy)
            return "\n\n".join(
                f"Phase {shown(x)}. {text}" for x, text in zip(labels, tables, strict=True)
            )
    if is_grid(mdp) and max(mdp.shape) <= _SIDE:
        return f"Policy\n{arrows(mdp, policy)}"
    if len(mdp.shape) != 2 or max(mdp.shape) > _SIDE or np.ndim(mdp.actions) != 1:
        return "Policy: too large to print; --out saves it, and --plot draws it"
    (down, rows), (across, columns) = ((name, x.tolist()) for name, x in mdp.states.items())
    actions = np.asarray(mdp.actions)[policy].tolist()
    body = ([label, "|", *row] for label, row in zip(rows, actions, strict=True))
    return f"Policy (rows: {down}, columns: {across})\n" + aligned([["", "|", *columns], *body])


def table_text(
    mdp: MDP, values: _Values, policy: _Policy | None, legend: Legend, noun: str = ""
) -> str:
    """The policy, unless it is None, and the values or costs, or else what `noun` says."""
    noun, values = noun or legend.value_noun, legend.sign * values
    if len(mdp.shape) > 1 or mdp.num_states > _ROWS:
        text = f"{noun.capitalize()}s\n{_values_text(mdp, values)}"
        return text if policy is None else f"{_policy_text(mdp, policy)}\n\n{text}"
    columns = [[name, *labels.tolist()] for name, labels in mdp.states.items()]
    if policy is not None:
        actions, terminal = np.asarray(mdp.actions)[policy].tolist(), mdp.terminal.tolist()
        actions = ["(any)" if np.isinf(v) else x for x, v in zip(actions, values, strict=True)]
        chosen = ("(terminal)" if ends else x for x, ends in zip(actions, terminal, strict=True))
        columns.append(["action", *chosen])
    return aligned(zip(*columns, [noun, *map(_amount, values)], strict=True))


def solution_text(
    mdp: MDP, solution: Solution, start: State | None, legend: Legend, optimal: bool
) -> str:
    """The tables, what they mean, and the error bound. The policy is shown if it is `optimal`."""
    values, policy = (first_step(mdp, np.asarray(x)) for x in (solution.values, solution.policy))
    lines = [f"At the first of {legend.horizon} steps\n"] if legend.horizon else []
    noun, remark = "", "the values are relative"
    if solution.gains is not None and solution.gains_differ:
        # Relative values cannot be compared between states whose gains differ.
        values, noun = np.asarray(solution.gains), f"average {legend.reward_noun}"
        remark = "it differs between states"
    lines += [table_text(mdp, values, policy if optimal else None, legend, noun), ""]
    if optimal and legend.terms.actions and not is_grid(mdp):
        lines.append(f"An action is {legend.terms.actions}.")
    if solution.gain is not None:
        gain = legend.sign * float(solution.gain) + 0.0
        where = "" if solution.gains is None or start is None else f" from {state_text(mdp, start)}"
        lines.append(f"Average {legend.reward_noun}{where}: {gain:.7f} ({remark})")
    else:
        lines.append(f"A {legend.value_noun} is {legend.value}.")
        if dead_ends := int(np.isinf(values).sum()):
            lines.append(f"In {dead_ends:,} of {mdp.num_states:,} states, {legend.dead_end}.")
        if start is not None:
            amount = _amount(legend.sign * values[start])
            lines.append(f"Start: V{state_text(mdp, start)} = {amount}")
    if start is not None and optimal:
        hopeless = np.isinf(values[start])
        action = "any, since none helps" if hopeless else _action(mdp, policy, start, legend)
        lines.append(f"Action at {state_text(mdp, start)}: {action}")
    bound = rounded_up(float(solution.error_bound))
    steps = "solves" if legend.has_limits else "backups"
    return "\n".join([*lines, f"Error bound: {bound}, after {solution.steps} {steps}"])


def _action(mdp: MDP, policy: _Policy, state: State, legend: Legend) -> str:
    if np.asarray(mdp.terminal).reshape(mdp.shape)[state]:
        return "none, since that state is terminal"
    label, in_words = np.asarray(mdp.actions)[policy[state]].tolist(), legend.terms.action
    text = shown(label) if in_words is None else f"{shown(label)} ({in_words(label)})"
    return f"{text}, the likeliest" if legend.temperature or legend.has_limits else text


def limits_text(mdp: MDP, best: Constrained, limits: dict[str, float], legend: Legend) -> str:
    """What the policy uses, what each limit is worth, and where the policy is random."""
    rows = [
        [name, most, *(_amount(float(x[name])) for x in (best.usage, best.prices))]
        for name, most in limits.items()
    ]
    lines = [
        aligned([["metric", "limit", "used", "price"], *rows]),
        f"A limit is on the metric {legend.metric}. Its price is what one more unit would gain.",
    ]
    if random := [(state, text) for state, text in enumerate(mixes(mdp, best)) if text]:
        lines.append("The policy chooses at random in these states:")
    for state, text in random[:_MIXES]:
        place = tuple(map(int, np.unravel_index(state, mdp.shape)))
        lines.append(f"  {state_text(mdp, place)}: {shown(text)}")
    if len(random) > _MIXES:
        lines.append(f"  and {len(random) - _MIXES:,} more states, which --out saves")
    return "\n".join(lines)


def baseline_text(mdp: MDP, losses: dict[str, AnyArray], start: State, legend: Legend) -> str:
    """What `baseline_losses` found, in words."""
    lines, loss = ["Against the best policy, the baseline"], np.asarray(losses["baseline_loss"])
    if not legend.average:
        worst = tuple(map(int, np.unravel_index(loss.argmax(), mdp.shape)))
        lines += [
            f"  loses {_amount(loss[start])} in all, discounted, from {state_text(mdp, start)}",
            f"  loses at most {_amount(loss[worst])}, from {state_text(mdp, worst)}",
        ]
    if (per_step := losses.get("baseline_loss_per_step")) is not None:
        verb = "loses" if round(float(per_step), 4) >= 0 else "gains"
        size = _amount(abs(round(float(per_step), 9)))
        lines.append(f"  {verb} {size} a {legend.terms.step} in the long run, not discounted")
    running = mdp.num_states - int(mdp.terminal.sum())
    differing = int(losses["baseline_states_differing"])
    return "\n".join([*lines, f"  takes another action in {differing:,} of {running:,} states"])


def rounded_up(bound: float) -> str:
    """Two digits, never below the bound."""
    with decimal.localcontext(prec=2, rounding=decimal.ROUND_UP):
        return f"{float(+decimal.Decimal(bound)):.1e}"


def in_one_line(message: object) -> str:
    return " ".join(str(message).split())
