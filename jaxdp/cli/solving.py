"""`jaxdp solve`."""

from pathlib import Path
from typing import Any

import numpy as np

import jaxdp
from jaxdp import MDP, History, Solution
from jaxdp.backend.interruption import interruptibly
from jaxdp.cli import report
from jaxdp.cli.baseline import compare, has_long_run
from jaxdp.cli.catalogue import names_a_table
from jaxdp.cli.pictures import save_picture
from jaxdp.cli.question import Question
from jaxdp.cli.settings import METHODS, read_steps
from jaxdp.io import cells, write_policy
from jaxdp.problems.gridworld import is_grid

#: `--show all` looks this many steps ahead, and then that many times as far.
_FEW_STEPS = 8


def run_solve(
    question: Question,
    *,
    uniform: bool,
    show: str | None,
    initial_policy: str | None,
    baseline: Path | None,
    out: Path | None,
    picture: Path | None,
) -> None:
    solver, costs = question.solver, question.problem.costs
    if uniform and (out or baseline or initial_policy):
        raise ValueError(
            "--uniform finds no policy, so it takes no --out, --baseline or --initial-policy"
        )
    if show and (solver.average or solver.horizon is not None or solver.temperature):
        raise ValueError("--show goes with none of --average, --horizon and --temperature")
    if initial_policy and solver.horizon is not None:
        raise ValueError("a finite horizon is solved backwards, so it takes no --initial-policy")
    mdp = question.model()
    start = question.start_in(mdp)
    first = None if initial_policy is None else _read_first_policy(question, initial_policy, mdp)
    present = None if baseline is None else question.policy_from(baseline, mdp)
    allowed = np.asarray(mdp.allowed).reshape(*mdp.shape, -1) if uniform else None
    model = mdp if allowed is None else mdp.under(allowed / allowed.sum(-1, keepdims=True))

    if show:
        run, steps = _iterates(question, model, read_steps(show), first)
        for step in steps:
            policy = None if uniform else np.asarray(run.policy[step])
            text = report.table_text(mdp, np.asarray(run.values[step]), policy, costs)
            print(f"After step {step}\n{text}\n")
    solution = interruptibly(solver, model, None, first)
    legend = question.legend(solution.gain is not None)
    shown_start = start if question.start or mdp.facts.episodic else None
    print(report.solution_text(mdp, solution, shown_start, legend, optimal=not uniform))
    if out:
        write_policy(out, mdp, solution, costs=costs)
    if present is not None:
        losses = interruptibly(_losses, question, mdp, solution, present, start)
        print(f"\n{report.baseline_text(mdp, losses, start, legend)}")
    if picture and uniform:
        draw = "grid" if is_grid(mdp) else "values"
        save_picture(picture, lambda plot: [getattr(plot, draw)(mdp, solution.values, costs=costs)])
    elif picture and show:
        save_picture(picture, lambda plot: plot.iterates(mdp, run, steps, costs=costs))
    elif picture:
        save_picture(picture, lambda plot: plot.solution(mdp, solution, costs=costs, through=start))


def _read_first_policy(question: Question, text: str, mdp: MDP) -> Any:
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
    question: Question, mdp: MDP, steps: list[int] | None, first: Any
) -> tuple[History, list[int]]:
    """The run, and its steps to show. None stands for each until the policy is settled."""
    method = question.solver.method
    if method is METHODS["default"]:
        from_policy = first is not None or steps is None
        method = jaxdp.PolicyIteration() if from_policy else jaxdp.ValueIteration()

    def run(count: int) -> History:
        return interruptibly(lambda: jaxdp.history(mdp, method, count, initial_policy=first))

    if steps is not None:
        return run(max(steps)), steps
    if not isinstance(method, jaxdp.PolicyIteration):
        raise ValueError(
            "only policy iteration has a last step; give --show the steps, as in 1,2,10"
        )
    for power in range(1, 5):
        history = run(_FEW_STEPS**power)
        policies = np.asarray(history.policy).reshape(-1, mdp.num_states)
        if (settled := (policies[1:] == policies[:-1]).all(1)).any():
            return history, list(range(settled.argmax() + 1))
    raise ValueError(f"the policy still changes after {len(settled):,} steps; give --show a few")


def _losses(question: Question, mdp: MDP, solution: Solution, policy: Any, start: Any) -> Any:
    daily = None
    if has_long_run(mdp, solution):
        daily = jaxdp.long_run(mdp.for_solving(), solution, start)["reward"]
    try:
        return compare(mdp, solution, question.solver, policy, start, daily)
    except jaxdp.SolveError as error:
        raise jaxdp.SolveError(f"under the baseline, {error}") from None
