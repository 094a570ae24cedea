"""`jaxdp solve FILE.umb`: the chance of reaching a label, or the expected total until then."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
from jaxtyping import Bool, Int
from typer import Option

import jaxdp
from jaxdp import MDP, Solution, SolveError, Status
from jaxdp.backend.interruption import interruptibly
from jaxdp.cli.goal_report import Answer, answer_text
from jaxdp.cli.question import Question
from jaxdp.cli.wording import listed, note, refuse, shown
from jaxdp.io import write_policy
from jaxdp.io.umb_index import INIT
from jaxdp.io.umb_reading import UmbModel, read_umb_model
from jaxdp.model.names import unknown_name

GoalLabel = Annotated[
    str | None, Option(metavar="LABEL", help="A UMB file's states to reach; !LABEL is the rest.")
]
AvoidLabel = Annotated[
    str | None, Option(metavar="LABEL", help="Its states that must not come before the goal.")
]
type _Mask = Bool[np.ndarray, " S"]

#: The label that is the goal if none is given.
_USUAL_GOAL = "goal"
_ORDINARY = "--discount, --horizon or --average"


def asks_for_goal(question: Question, goal: str | None, avoid: str | None) -> bool:
    """Whether the problem is a UMB file with no other criterion. Otherwise labels are refused."""
    labels, solver = {"--goal": goal, "--avoid": avoid}, question.solver
    if question.problem.umb is None:
        refuse(labels, f"is for a UMB file, which {question.name} is not")
        return False
    if "discount" in question.fixed or solver.horizon is not None or solver.average:
        refuse(labels, f"does not go with {_ORDINARY}")
        return False
    others = {"--limit": solver.limit, "--cycle": question.variations[0].keys, **solver.risks()}
    refuse(others, f"needs {_ORDINARY}")
    return True


def answer_goal(
    question: Question,
    goal: str | None,
    avoid: str | None,
    out: Path | None,
    others: Mapping[str, object],
) -> None:
    """Print the answer, and save its policy. `others` are the options that do not apply."""
    umb, files = question.problem.umb, question.files
    assert umb is not None
    _check_options(question, avoid, others)
    has_choices = umb.mdp.num_actions > 1
    if files.reward is not None and has_choices and not (files.minimize or files.maximize):
        raise ValueError("this model has choices, so --reward needs --min or --max")
    goal = _default_goal(question.name, umb) if goal is None else goal
    targets, starts = _states_of(goal, umb), _starts(question, umb)

    if files.reward is None:
        shunned = None if avoid is None else _states_of(avoid, umb)
        solution, answer = _chance(question, umb.mdp, targets, shunned)
        before = "" if avoid is None else f" before {shown(avoid)}"
        title = f"chance of reaching {shown(goal)}{before}"
    else:
        solution, answer = _total(question, umb, targets)
        among = ", over the policies that surely reach it" * has_choices
        title = f"expected total of {shown(umb.chosen)} until {shown(goal)}{among}"
    direction = ("least " if files.minimize else "greatest ") * has_choices
    print(f"The {direction}{title}")
    print(answer_text(answer, starts, shown(goal), has_choices))
    if out:
        write_policy(out, umb.mdp, solution._with(values=answer.values))


def _check_options(question: Question, avoid: str | None, others: Mapping[str, object]) -> None:
    solver, files = question.solver, question.files
    reading = {"--sheet": files.sheet, "--encoding": files.encoding}
    refuse(
        {**others, **reading, "--temperature": solver.temperature},
        f"does not go with a goal; it needs {_ORDINARY}",
    )
    if files.reward is not None:
        refuse({"--avoid": avoid}, "is for a chance, so it does not go with --reward")
        return
    refuse({"--tol": solver.tol}, "does not go with a chance, whose bound is relative; give --rtol")
    options = {"--method": solver.method != "default", "--must-end": solver.must_end}
    refuse(options, "does not go with a chance")


def _default_goal(name: str, umb: UmbModel) -> str:
    contents = f"Labels: {listed(umb.labels)}. Reward structures: {listed(umb.structures)}"
    if _USUAL_GOAL not in umb.labels:
        raise ValueError(f"give {name} a --goal LABEL, or {_ORDINARY}. {contents}")
    note(f"No --goal was given, so the label {_USUAL_GOAL} is used. {contents}")
    return _USUAL_GOAL


def _states_of(label: str, umb: UmbModel) -> _Mask:
    """Those that have the label; or after a `!`, those that lack it."""
    if label in umb.labels:
        return umb.labels[label]
    if label.startswith("!"):
        return ~_states_of(label[1:], umb)
    raise unknown_name("label", label, umb.labels)


def _starts(question: Question, umb: UmbModel) -> Int[np.ndarray, " starts"]:
    if question.start is not None:
        return np.array(question.start_in(umb.mdp))
    if not umb.labels[INIT].any():
        raise ValueError(f"{question.name} has no initial state; give --start")
    return np.flatnonzero(umb.labels[INIT])


def _chance(
    question: Question, mdp: MDP, goal: _Mask, avoid: _Mask | None
) -> tuple[Solution, Answer]:
    minimize, rtol = question.files.minimize, question.solver.rtol
    solution = interruptibly(lambda: jaxdp.reach(mdp, goal, avoid, minimize=minimize, rtol=rtol))
    return solution, Answer(*map(np.asarray, (solution.values, solution.lower, solution.upper)))


def _total(question: Question, umb: UmbModel, goal: _Mask) -> tuple[Solution, Answer]:
    costs, mdp = question.problem.costs, umb.mdp
    if (np.asarray(mdp.terminal) & ~goal).any():
        # To stop in a deadlock is not to reach the goal.
        mdp = read_umb_model(question.name, umb.chosen, costs=costs, loops=True).mdp
    solver = dataclasses.replace(question.solver, must_end=True)
    try:
        solution = interruptibly(solver.even_if_hopeless, mdp.replace(terminal=goal))
    except SolveError as error:
        if error.status is not Status.UNBOUNDED:
            raise
        raise SolveError(
            f"the total has no {'lower' if costs else 'upper'} limit from state "
            f"{int(error.result.culprit)}: a policy can repeat a loop that "
            f"{'lowers' if costs else 'raises'} it as often as it likes, and still reach the goal"
        ) from None
    values, lower, upper = map(np.asarray, (solution.values, solution.lower, solution.upper))
    figures = (0 - values, 0 - upper, 0 - lower) if costs else (values, lower, upper)
    # As in PRISM and Storm, a goal that may be missed costs +inf, whichever the direction.
    return solution, Answer(*(np.where(values == -np.inf, np.inf, x) for x in figures))
