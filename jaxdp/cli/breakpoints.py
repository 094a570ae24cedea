"""`jaxdp breakpoints`: where along one parameter the best policy changes."""

import functools
from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from typer import Option

import jaxdp
from jaxdp import MDP, Solution, SolveError, Status
from jaxdp.backend import check_memory
from jaxdp.backend.shapes import AnyArray
from jaxdp.cli import outputs
from jaxdp.cli.baseline import objective
from jaxdp.cli.question import Question
from jaxdp.cli.settings import read_range
from jaxdp.cli.wording import State, named_state, refuse, shown, state_text
lazy from jaxdp.batch.job import Recipe
lazy from jaxdp.batch.plan import Plan
lazy from jaxdp.batch.run import Sweep, cause_of

type _Points = Float[np.ndarray, " points"]
type _Policies = Int[np.ndarray, "points S"]

#: A breakpoint is located to this share of the range.
_RESOLUTION = 1e-6
_STATES_LISTED = 3


class _Solved(NamedTuple):
    """The model at some values of the parameter, in increasing order."""

    points: _Points
    start_values: Float[np.ndarray, " points"]
    #: The actions that the error bound cannot tell from the best.
    best: Bool[np.ndarray, "points S A"]

    def at(self, index: np.ndarray) -> _Solved:
        return _Solved(*(part[index] for part in self))


def breakpoints(
    question: Question,
    along: Annotated[str, Option(metavar="NAME=LOW:HIGH", help="The parameter, and its range.")],
    out: outputs.TableFile = None,
    picture: outputs.PictureFile = None,
) -> None:
    """Find the values of one parameter at which the best policy changes."""
    outputs.check_outputs(out, picture, *question.sources)
    name, even = read_range(along, question.build)
    low, high = even[[0, -1]].tolist()
    if question.solver.temperature:
        raise ValueError("with --temperature the policy changes smoothly, so it has no breakpoints")
    refuse({"--limit": question.solver.limit}, "makes the policy random, so it has no breakpoints")
    question.check_free([name])
    if name in question.fixed:
        raise ValueError(f"{name} is given by both --set and --along")
    mdp, other = question.model({name: low}), question.model({name: high})
    start, legend = question.start_in(mdp), question.legend_of(mdp)
    labels = ([*model.states.values(), model.actions] for model in (mdp, other))
    if not all(map(np.array_equal, *labels, strict=True)):
        raise ValueError(
            f"{name} changes the states or the actions, so policies cannot be compared along it; "
            "use jaxdp sweep"
        )
    question.check_traceable([name])

    solved, policies = _search(functools.partial(_solve, question, name, mdp, start), even)
    changes = (policies[1:] != policies[:-1]) & ~np.asarray(mdp.terminal)
    before = np.flatnonzero(changes.any(1))
    # Each row holds from its point on: the range's lower end, and then each breakpoint.
    rows, resolution = np.append(0, before + 1), _RESOLUTION * (high - low)
    points = np.append(low, (solved.points[before] + solved.points[before + 1]) / 2)
    points = points.round(1 - int(np.floor(np.log10(resolution))))
    values, counts = legend.sign * solved.start_values + 0.0, changes[before].sum(1)
    at_start = np.asarray(mdp.actions)[policies[rows, np.ravel_multi_index(start, mdp.shape)]]
    actions = [shown(x) if isinstance(x, list) else x for x in at_start.tolist()]
    actions = ["" if np.isinf(value) else x for x, value in zip(actions, values[rows], strict=True)]
    table: outputs.Table = {
        name: points.tolist(),
        "start_value": values[rows].tolist(),
        "start_action": actions,
        "states_changed": [0, *counts.tolist()],
        "changes": ["", *(_describe(mdp, policies[i : i + 2], changes[i]) for i in before)],
    }
    meanings = {
        name: "the range's lower end, then each value from which on the best policy is another, "
        f"to within {resolution:.1g}",
        "start_value": f"there, from the start, {legend.value}",
        "start_action": f"from there on, {legend.action}",
        "states_changed": "the states whose action changes there",
        "changes": f"the first few of them, as ({', '.join(mdp.states)}): old -> new action",
    }
    if np.isinf(values[rows]).any():
        meanings["start_value"] += f"; {legend.dead_end}"
    outputs.give_table(question, out, table, meanings, named_state(mdp.states, start), [name])
    if picture:
        curve = np.append(points, high), np.append(values[rows], values[-1])
        with outputs.saving_picture(picture):
            jaxdp.plot.breakpoints(name, *curve, counts, f"{legend.value_noun} at the start")


def _search(solve: Callable[[_Points], _Solved], even: _Points) -> tuple[_Solved, _Policies]:
    """Solve at even steps, then halve every step in which the policy changes."""
    solved = solve(even)
    while True:
        policies = _steady_policies(solved.best)
        changing = (policies[1:] != policies[:-1]).any(1)
        low, high = solved.points[:-1][changing], solved.points[1:][changing]
        middles = (low + high) / 2
        wide = high - low > _RESOLUTION * np.ptp(even)
        wide &= (low < middles) & (middles < high)  # Adjacent floats have no middle.
        if not wide.any():
            return solved, policies
        needed = np.isin(solved.points, np.concatenate([even, low, high]))
        parts = solved.at(needed), solve(middles[wide])
        solved = _Solved(*map(np.concatenate, zip(*parts, strict=True)))
        solved = solved.at(np.argsort(solved.points))


def _solve(question: Question, name: str, mdp: MDP, start: State, points: _Points) -> _Solved:
    def measure(model: MDP, solution: Solution, keywords: object) -> dict[str, AnyArray]:
        best = jaxdp.optimal_actions(model, solution).reshape(-1, *shape)[0]
        # In a state that is worth -inf, all actions tie.
        best |= model.allowed & ~best.any(1, keepdims=True)
        return {
            "start_value": objective(model, solution)[start],
            "best_actions": best.ravel(),
            "gains_differ": solution.gains_differ,
        }

    shape = mdp.num_states, mdp.num_actions
    what = f"following {len(points):,} changes of this model's policy"
    # The sweep gives the masks as floats, and the search holds a few copies as booleans.
    check_memory(16.0 * len(points) * np.prod(shape), what, "give a narrower range", on_host=True)
    plan = Plan(question.build, {name: points}, None, question.fixed, ())
    sweep = Sweep(Recipe(question.build, question.solver, measure, ()), plan)
    results, statuses = sweep.results(None, None, False)
    if statuses.any():
        row = int(statuses.argmax())
        cause = cause_of(plan, row, Status(statuses[row]))
        raise SolveError(f"at {name} = {points[row]:.6g}: {cause}; or give a narrower range")
    if (differ := results["gains_differ"].to_numpy() > 0).any():
        raise SolveError(
            f"at {name} = {points[differ.argmax()]:.6g}: the best average reward differs between "
            "states, so ties cannot be told from changes; use a discount, or jaxdp sweep"
        )
    best = results["best_actions"].to_numpy().reshape(-1, *shape) > 0
    return _Solved(points, results["start_value"].to_numpy(), best)


def _steady_policies(best: Bool[np.ndarray, "points S A"]) -> _Policies:
    """Among the best actions, those that change least often, so that a tie is never a change."""
    # Going forward, keep the actions that have been among the best since the last change.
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


def _describe(mdp: MDP, pair: Int[np.ndarray, "2 S"], changed: Bool[np.ndarray, " S"]) -> str:
    """The first few states that changed, each with its old and its new action."""
    states, parts = np.argwhere(changed.reshape(mdp.shape)), []
    for state in map(tuple, states[:_STATES_LISTED]):
        old, new = np.asarray(mdp.actions)[pair.reshape(2, *mdp.shape)[:, *state]].tolist()
        parts.append(f"{state_text(mdp, state)}: {shown(old)} -> {shown(new)}")
    return "; ".join(parts + ["..."] * (len(states) > _STATES_LISTED))
