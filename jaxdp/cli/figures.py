"""What a sweep's table says about each scenario."""

import itertools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import jaxdp
from jaxdp import MDP, Solution
from jaxdp.batch.plan import Plan
from jaxdp.cli.catalogue import Problem
from jaxdp.cli.settings import Solver
from jaxdp.io import read_policy
from jaxdp.models.convert import is_traced

_SAMPLES = 200


class Figures:
    """The sweep's measure.

    `--start` and `--baseline` speak in labels, which a traced model may not have. They are read
    against its twin: the same model with a sample scenario's numbers for the traced ones.
    """

    def __init__(
        self, problem: Problem, solver: Solver, plan: Plan, start: str | None, baseline: Path | None
    ) -> None:
        self._problem, self._solver, self._start, self._baseline = problem, solver, start, baseline
        self._sample = self._find_sample(plan) if start or baseline else None

    def _find_sample(self, plan: Plan) -> dict[str, Any]:
        """The keywords of a scenario that is valid, and that the start and the baseline fit."""
        errors: list[tuple[bool, int, ValueError]] = []
        rows = itertools.chain(
            plan.first_rows()[:_SAMPLES], range(plan.size)[:: -(-plan.size // _SAMPLES)]
        )
        for row in rows:
            keywords, mdp = plan.keywords(plan.values_at(row)), None
            try:
                mdp = plan.build(**keywords)
                self._problem.start_of(mdp, self._start)
                if self._baseline:
                    read_policy(self._baseline, mdp)
            except ValueError as error:
                errors.append((mdp is None, len(errors), error))
                if mdp is not None and not plan.static and len(errors) > 10:
                    break
            else:
                return keywords
        raise min(errors)[2]

    def _read_labels(self, mdp: MDP, keywords: dict[str, Any]) -> tuple[Any, Any, Any]:
        """The start, the baseline's indices, and whether they mean in `mdp` what they should."""
        if self._sample is None:
            return self._problem.start(mdp), None, True
        with jax.core.eval_context():
            twin = self._problem.build(
                **{
                    key: x if is_traced(keywords[key]) else keywords[key]
                    for key, x in self._sample.items()
                }
            )
            start = self._problem.start_of(twin, self._start)
            try:
                policy = None if self._baseline is None else read_policy(self._baseline, twin)
            except ValueError:
                return start, 0, False
        labels = (jax.tree.leaves((model.space, model.action_labels)) for model in (mdp, twin))
        same = [jnp.allclose(x, y, rtol=1e-6, atol=0) for x, y in zip(*labels, strict=True)]
        return start, policy, jnp.array(same).all()

    def __call__(self, mdp: MDP, solution: Solution, keywords: dict[str, Any]) -> dict[str, Any]:
        finite = self._solver.horizon is not None
        from_start = finite or (mdp.facts.episodic is not None and solution.gain is None)
        start, policy, fits = self._read_labels(mdp, keywords)
        start = start if from_start or self._start else None

        def worth(solution: Solution) -> Any:
            if solution.gain is not None:
                return solution.gain
            values = solution.values[0] if finite else solution.values
            return values if start is None else values[start]

        figures = (
            {"start_value": worth(solution)} if from_start else jaxdp.long_run(mdp, solution, start)
        )
        unfit = jnp.where(fits, 0, jnp.nan)
        if self._start:
            figures = {name: amount + unfit for name, amount in figures.items()}
        if policy is not None:
            # The two bounds can leave a difference just below 0.
            loss = jnp.max(worth(solution) - worth(self._solver(mdp.under(policy)))).clip(0)
            figures["baseline_loss"] = loss + unfit
        if taken := ({"name", "cause"} & {*figures}) | ({"cause"} & {*keywords}):
            raise ValueError(f"the table has a column {taken.pop()!r} of its own; rename yours")
        # A store keeps each result in a folder of its name.
        return {name.replace("/", " per "): amount for name, amount in figures.items()}
