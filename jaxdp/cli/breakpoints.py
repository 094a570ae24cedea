"""`jaxdp breakpoints`: where along one parameter the best policy changes."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxdp
from jaxdp import MDP, Solution, SolveError, Status
from jaxdp.backend.limits import check_memory
from jaxdp.batch.job import Recipe
from jaxdp.batch.plan import Plan
from jaxdp.batch.run import Sweep, cause_of
from jaxdp.cli import outputs
from jaxdp.cli.baseline import worth
from jaxdp.cli.pictures import save_picture
from jaxdp.cli.question import Question
from jaxdp.cli.settings import Range
from jaxdp.cli.wording import named_state, shown, state_labels

#: A breakpoint is located to this share of the range.
_RESOLUTION = 1e-6
#: The pairs of a state and an action that one sweep reports on.
_PAIRS_AT_ONCE = 2**24
_STATES_LISTED = 3


class _Solved(NamedTuple):
    """The model at some values of the parameter, in increasing order."""

    points: np.ndarray
    #: `[points]`, at the start.
    values: np.ndarray
    #: `[points, S, A]`: the actions that the error bound cannot tell from the best.
    best: np.ndarray

    def at(self, index: Any) -> "_Solved":
        return _Solved(*(part[index] for part in self))


def run_breakpoints(
    question: Question, along: Range, out: Path | None, picture: Path | None
) -> None:
    if question.solver.temperature:
        raise ValueError("with --temperature the policy changes smoothly, so it has no breakpoints")
    if along.name in question.fixed:
        raise ValueError(f"{along.name} is given by both --set and --along")
    mdp, other = (question.model({along.name: end}) for end in (along.low, along.high))
    start = question.start_in(mdp)
    labels = ([*model.states.values(), model.actions] for model in (mdp, other))
    if not all(map(np.array_equal, *labels)):
        raise ValueError(
            f"{along.name} changes the states or the actions, so policies cannot be compared along "
            "it; use jaxdp sweep"
        )
    question.check_traceable([along.name])
    solved = _search(question, along, mdp, start)
    policies = _steady_policies(solved.best)
    changes = (policies[1:] != policies[:-1]) & ~np.asarray(mdp.terminal)
    before = np.flatnonzero(changes.any(1))
    # Each row holds from its point on: the range's lower end, and then each breakpoint.
    rows = np.append(0, before + 1)
    digits = 1 - int(np.floor(np.log10(_RESOLUTION * (along.high - along.low))))
    points = np.append(along.low, (solved.points[before] + solved.points[before + 1]) / 2).round(
        digits
    )
    legend = question.legend(question.solver.is_average(mdp))
    values, actions = legend.sign * solved.values + 0.0, np.asarray(mdp.actions).tolist()
    at_start = policies[rows, np.ravel_multi_index(start, mdp.shape)]
    table = {
        along.name: points.tolist(),
        "start_value": values[rows].tolist(),
        "start_action": [
            x if np.ndim(x) == 0 else shown(x) for x in (actions[i] for i in at_start)
        ],
        "states_changed": [0, *changes[before].sum(1).tolist()],
        "changes": [
            "",
            *(_describe(mdp, policies[i], policies[i + 1], changes[i]) for i in before),
        ],
    }
    meanings = {
        along.name: f"the range's lower end, then each value from which on the best policy is "
        f"another, to within {_RESOLUTION * (along.high - along.low):.1g}",
        "start_value": f"there, from the start, {legend.value}",
        "start_action": f"from there on, {legend.action}",
        "states_changed": "the states whose action changes there",
        "changes": f"the first few of them, as ({', '.join(mdp.states)}): old -> new action",
    }
    where = named_state(mdp.states, state_labels(mdp, start))
    outputs.give(question, outputs.Answers(table, meanings, where, [along.name]), out)
    print(_summary(along, table), file=sys.stderr)
    if picture:
        curve = np.append(points, along.high), np.append(values[rows], values[-1])
        counts, label = (
            table["states_changed"][1:],
            f"{'cost' if legend.costs else 'value'} at the start",
        )
        save_picture(picture, lambda plot: plot.breakpoints(along.name, *curve, counts, label))


def _search(question: Question, along: Range, mdp: MDP, start: tuple[int, ...]) -> _Solved:
    """Solve at even steps, then halve every step in which the policy changes."""
    even = np.linspace(along.low, along.high, along.points)
    solved = _solve(question, along.name, even, mdp, start)
    while True:
        policies = _steady_policies(solved.best)
        changing = (policies[1:] != policies[:-1]).any(1)
        low, high = solved.points[:-1][changing], solved.points[1:][changing]
        middles = (low + high) / 2
        wide = (
            (high - low > _RESOLUTION * (along.high - along.low))
            & (low < middles)
            & (middles < high)
        )
        if not wide.any():
            return solved
        needed = np.isin(solved.points, np.concatenate([even, low, high]))
        parts = solved.at(needed), _solve(question, along.name, middles[wide], mdp, start)
        solved = _Solved(*map(np.concatenate, zip(*parts, strict=True)))
        solved = solved.at(np.argsort(solved.points))


def _solve(question: Question, name: str, points: np.ndarray, mdp: MDP, start: Any) -> _Solved:
    def measure(model: MDP, solution: Solution, keywords: dict[str, Any]) -> dict[str, Any]:
        best = jaxdp.optimal_actions(model, solution).reshape(-1, *shape)[0]
        return {"start_value": worth(model, solution)[start], "best_actions": best.ravel()}

    shape, pairs = (mdp.num_states, mdp.num_actions), mdp.num_states * mdp.num_actions
    what = f"following {len(points):,} changes of this model's policy"
    check_memory(8.0 * len(points) * pairs, what, "give a narrower range", on_host=True)
    build, values, masks = question.problem.build, [], []
    for part in np.array_split(points, min(-(-len(points) * pairs // _PAIRS_AT_ONCE), len(points))):
        plan = Plan(build, {name: part}, None, question.fixed, ())
        sweep = Sweep(Recipe(build, question.solver, measure, ()), plan)
        results, statuses = sweep.results(None, None, False)
        if statuses.any():
            row = int(statuses.argmax())
            cause = cause_of(plan, row, Status(statuses[row]))
            raise SolveError(f"at {name} = {part[row]:.6g}: {cause}; or give a narrower range")
        values.append(results["start_value"].to_numpy())
        masks.append(results["best_actions"].to_numpy().reshape(-1, *shape) > 0)
    return _Solved(points, np.concatenate(values), np.concatenate(masks))


def _steady_policies(best: np.ndarray) -> np.ndarray:
    """`[points, S]`: best actions that change as seldom as they can, so that ties never do."""
    lasting = best.copy()
    for point in range(1, len(best)):
        kept = lasting[point - 1] & best[point]
        lasting[point] = np.where(kept.any(1, keepdims=True), kept, best[point])
    # Going back, an action that lasted until the next point serves here too.
    policies, states = lasting.argmax(2).astype(np.int32), np.arange(best.shape[1])
    for point in reversed(range(len(best) - 1)):
        later = policies[point + 1]
        policies[point] = np.where(lasting[point, states, later], later, policies[point])
    return policies


def _describe(mdp: MDP, old: np.ndarray, new: np.ndarray, changed: np.ndarray) -> str:
    states, actions = np.flatnonzero(changed), np.asarray(mdp.actions)
    parts = [
        f"{shown(state_labels(mdp, np.unravel_index(state, mdp.shape)))}: "
        f"{shown(actions[old[state]].tolist())} -> {shown(actions[new[state]].tolist())}"
        for state in states[:_STATES_LISTED]
    ]
    return "; ".join(parts + ["..."] * (len(states) > _STATES_LISTED))


def _summary(along: Range, table: dict[str, Any]) -> str:
    points, actions = table[along.name], table["start_action"]
    steps = [
        f"{shown(actions[row])} from {points[row]:.6g}"
        for row in range(len(points))
        if row == 0 or actions[row] != actions[row - 1]
    ]
    return (
        f"The policy changes at {len(points) - 1:,} values of {along.name} between {along.low:g} "
        f"and {along.high:g}. The action at the start is {', '.join(steps)}."
    )
