"""`jaxdp solve`."""

from pathlib import Path
from typing import Any

import numpy as np

import jaxdp
from jaxdp.backend.interruption import interruptibly
from jaxdp.batch.keywords import keywords_for
from jaxdp.cli import report
from jaxdp.cli.catalogue import Problem
from jaxdp.cli.pictures import save_picture
from jaxdp.cli.settings import METHODS, Solver
from jaxdp.io import write_policy
from jaxdp.problems.gridworld import is_grid


def run_solve(
    problem: Problem,
    fixed: dict[str, Any],
    solver: Solver,
    *,
    uniform: bool,
    show: list[int],
    start: str | None,
    out: Path | None,
    picture: Path | None,
) -> None:
    if uniform and out:
        raise ValueError("--out saves a policy, and --uniform finds none")
    if show and (solver.average or solver.horizon is not None or solver.temperature):
        raise ValueError("--show goes with none of --average, --horizon and --temperature")
    mdp = problem.build(**keywords_for(problem.build, fixed))
    if not isinstance(mdp, jaxdp.MDP):
        raise ValueError(f"the function must return a jaxdp.MDP, not {type(mdp).__name__}")
    place = problem.start_of(mdp, start) if start or mdp.facts.episodic else None
    allowed = np.asarray(mdp.allowed).reshape(*mdp.shape, -1) if uniform else None
    model = mdp if allowed is None else mdp.under(allowed / allowed.sum(-1, keepdims=True))

    if show:
        default = solver.method is METHODS["default"]
        method = jaxdp.ValueIteration() if default else solver.method
        run = interruptibly(jaxdp.history, model, method, max(show))
        for step in show:
            policy = None if uniform else np.asarray(run.policy[step])
            text = report.table_text(mdp, np.asarray(run.values[step]), policy)
            print(f"After step {step}\n{text}\n")
    solution = solver(model)
    print(report.solution_text(mdp, solution, place, show_policy=not uniform))
    if out:
        write_policy(out, mdp, solution)
    if picture and uniform:
        draw = "grid" if is_grid(mdp) else "values"
        save_picture(picture, lambda plot: [getattr(plot, draw)(mdp, solution.values)])
    elif picture:
        save_picture(picture, lambda plot: plot.solution(mdp, solution))
