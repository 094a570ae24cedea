"""`jaxdp solve`."""

import functools
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

import jaxdp
from jaxdp import MDP, History
from jaxdp.backend.interruption import interruptibly
from jaxdp.cli import report
from jaxdp.cli.baseline import (
    BaselineFile,
    GivenPolicy,
    baseline_losses,
    check_baseline,
    long_run_averages,
)
from jaxdp.cli.catalogue import names_a_table
from jaxdp.cli.goals import AvoidLabel, GoalLabel, answer_goal, asks_for_goal
from jaxdp.cli.outputs import PictureFile, check_outputs, saving_picture
from jaxdp.cli.question import Question
from jaxdp.cli.settings import read_steps
from jaxdp.cli.solver import METHODS
from jaxdp.cli.wording import refuse
from jaxdp.io import cells, write_policy
from jaxdp.problems.gridworld import is_grid

#: `--show all` tries histories of these lengths, until the policy settles within one.
_HISTORY_LENGTHS = (8, 64, 512, 4096)


def solve(
    question: Question,
    goal: GoalLabel = None,
    avoid: AvoidLabel = None,
    baseline: BaselineFile = None,
    uniform: Annotated[
        bool, Option("--uniform", help="Evaluate the policy that picks at random.")
    ] = False,
    initial_policy: Annotated[
        str | None, Option(metavar="ACTION|FILE", help="The policy to start improving from.")
    ] = None,
    show: Annotated[
        str | None, Option(metavar="STEPS", help="Print these iterates, as in 1,2,10; or all.")
    ] = None,
    out: Annotated[Path | None, Option(help="Save the policy: .csv, .tsv or .xlsx.")] = None,
    picture: PictureFile = None,
) -> None:
    """Solve one model, and print its policy, values and error bound.

    For a UMB file, print the chance of reaching a label, or with --reward the total until then.
    """
    check_outputs(out, picture, *question.sources, baseline, initial_policy)
    if asks_for_goal(question, goal, avoid):
        others = {"--baseline": baseline, "--uniform": uniform, "--initial-policy": initial_policy}
        answer_goal(question, goal, avoid, out, others | {"--show": show, "--plot": picture})
        return
    solver, costs = question.solver, question.problem.costs
    if uniform and (out or baseline or initial_policy):
        raise ValueError(
            "--uniform finds no policy, so it takes no --out, --baseline or --initial-policy"
        )
    if show and (solver.average or solver.horizon is not None or solver.temperature):
        raise ValueError("--show goes with none of --average, --horizon and --temperature")
    if solver.must_end:
        refuse({"--show": show}, "does not go with --must-end")
    check_baseline(solver, baseline)
    if show or uniform:
        refuse(
            {"--limit": solver.limit, **solver.risks()}, "goes with neither --show nor --uniform"
        )
    if solver.limit:
        refuse({"--initial-policy": initial_policy}, "does not go with --limit")
    if initial_policy and solver.horizon is not None:
        raise ValueError("a finite horizon is solved backwards, so it takes no --initial-policy")
    mdp = question.model()
    start, legend = question.start_in(mdp), question.legend_of(mdp)
    first = None if initial_policy is None else _read_first_policy(question, initial_policy, mdp)
    present = None if baseline is None else question.policy_from(baseline, mdp)
    allowed = np.asarray(mdp.allowed).reshape(*mdp.shape, -1) if uniform else None
    model = mdp if allowed is None else mdp.under(allowed / allowed.sum(-1, keepdims=True))

    if show:
        run, steps = _iterates(question, model, read_steps(show), first)
        for step in steps:
            values, policy = np.asarray(run.values[step]), np.asarray(run.policy[step])
            text = report.table_text(mdp, values, None if uniform else policy, legend)
            print(f"After step {step}\n{text}\n")
    solution = interruptibly(solver, model, None, first)
    has_start = question.start or question.problem.umb or solver.limit
    shown_start = start if has_start or mdp.facts.episodic else None
    print(report.solution_text(mdp, solution, shown_start, legend, optimal=not uniform))
    if isinstance(solution, jaxdp.Constrained):
        print(f"\n{report.limits_text(mdp, solution, solver.limits_in(mdp), legend)}")
    if out:
        write_policy(out, mdp, solution, costs=costs)
    if present is not None:
        averages = interruptibly(long_run_averages, mdp.for_solving(), solution, start)
        try:
            losses = interruptibly(baseline_losses, mdp, solution, solver, present, start, averages)
        except jaxdp.SolveError as error:
            raise jaxdp.SolveError(f"under the baseline, {error}") from None
        print(f"\n{report.baseline_text(mdp, losses, start, legend)}")
    if picture:
        with saving_picture(picture):
            if uniform:
                draw = jaxdp.plot.grid if is_grid(mdp) else jaxdp.plot.values
                draw(mdp, solution.values, costs=costs)
            elif show:
                jaxdp.plot.iterates(mdp, run, steps, costs=costs)
            else:
                jaxdp.plot.solution(mdp, solution, costs=costs)


def _read_first_policy(question: Question, text: str, mdp: MDP) -> GivenPolicy:
    """A file, or the label of one action for every state."""
    if names_a_table(text):
        return question.policy_from(Path(text), mdp)
    labels = np.asarray(mdp.actions)
    try:
        if labels.ndim == 1:
            return cells.find_label(labels, text.strip())
        parts = [cells.number(part) for part in text.strip("()[] ").split(",")]
        return int(mdp.action_index(np.broadcast_to(parts, labels.shape[1:])))
    except ValueError as error:
        raise ValueError(f"--initial-policy takes a file or an action: {error}") from None


def _iterates(
    question: Question, mdp: MDP, steps: list[int] | None, first: GivenPolicy | None
) -> tuple[History, list[int]]:
    """The history, and the steps to show: `steps`, or if None, all until the policy settles."""
    method = question.solver.method
    if method == "default":
        method = "value-iteration" if first is None and steps else "policy-iteration"
    stepping = METHODS[method]
    assert stepping is not None
    run = functools.partial(jaxdp.history, mdp, stepping, initial_policy=first)
    if steps is not None:
        return interruptibly(run, max(steps)), steps
    if method != "policy-iteration":
        raise ValueError(
            "only policy iteration has a last step; give --show the steps, as in 1,2,10"
        )
    for length in _HISTORY_LENGTHS:
        history = interruptibly(run, length)
        policies = np.asarray(history.policy).reshape(-1, mdp.num_states)
        if (settled := (policies[1:] == policies[:-1]).all(1)).any():
            return history, list(range(settled.argmax() + 1))
    raise ValueError(f"the policy still changes after {len(settled):,} steps; give --show a few")
