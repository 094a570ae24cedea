"""What a sweep's table says about each scenario."""

import contextlib
import itertools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxdp
from jaxdp import MDP, Solution
from jaxdp.backend.convert import is_traced
from jaxdp.batch.job import Job
from jaxdp.batch.plan import Plan
from jaxdp.cli.baseline import compare, has_long_run, worth
from jaxdp.cli.question import Question
from jaxdp.cli.wording import named_state
from jaxdp.solver.solution import first_step

_SAMPLES = 200
#: A measure cannot be NaN without failing, so this stands for a terminal start's lack of action.
NO_ACTION = np.inf


class Figures:
    """The sweep's measure.

    `--start` and `--baseline` speak in labels, which a traced model may not have. They are read
    against its twin: the same model with a sample scenario's numbers for the traced ones.
    """

    def __init__(self, question: Question, plan: Plan, baseline: Path | None = None) -> None:
        self._question, self._baseline = question, baseline
        self._sample = self._find_sample(plan) if question.start or baseline else None
        self._shared_start = None if question.start else self._start_of_all_sizes(plan)
        #: Of the last model that was traced: the start, and whether the loss is the worst state's.
        self._last_start: tuple[int, ...] = ()
        self._traced_labels = False
        self.loss_is_worst = False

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
                self._question.start_in(mdp)
                if self._baseline:
                    self._question.policy_from(self._baseline, mdp)
            except ValueError as error:
                errors.append((mdp is None, len(errors), error))
                if mdp is not None and not plan.static and len(errors) > 10:
                    break
            else:
                return keywords
        raise min(errors)[2]

    def _start_of_all_sizes(self, plan: Plan) -> tuple[int, ...] | None:
        """Where sizes differ, the problem's own start may too. The least is in every model."""
        starts = []
        for row in plan.first_rows() if plan.static else ():
            with contextlib.suppress(ValueError):  # The sweep will say what is wrong.
                keywords = plan.keywords(plan.values_at(row))
                outline = jax.eval_shape(lambda given=keywords: plan.build(**given))
                starts.append(self._question.problem.start(outline))
        return tuple(map(min, zip(*starts, strict=False))) or None

    def _read_labels(self, mdp: MDP, keywords: dict[str, Any]) -> tuple[Any, Any, Any]:
        """The start, the baseline's indices, and whether they mean in `mdp` what they should."""
        question = self._question
        if self._sample is None:
            return self._shared_start or question.start_in(mdp), None, True
        with jax.core.eval_context():
            twin = question.problem.build(
                **{
                    key: x if is_traced(keywords[key]) else keywords[key]
                    for key, x in self._sample.items()
                }
            )
            start = self._shared_start or question.start_in(twin)
            try:
                policy = self._baseline and question.policy_from(self._baseline, twin)
            except ValueError:
                return start, 0, False
        labels = (jax.tree.leaves((model.space, model.action_labels)) for model in (mdp, twin))
        same = [jnp.allclose(x, y, rtol=1e-6, atol=0) for x, y in zip(*labels, strict=True)]
        return start, policy, jnp.array(same).all()

    def at_start(self, mdp: MDP, solution: Solution, start: tuple[int, ...]) -> dict[str, Array]:
        """`start_value`, and the action as numbers, which `start_actions` reads."""
        self._last_start, self._traced_labels = start, is_traced(mdp.space)
        index = first_step(mdp, solution.policy)[start]
        parts = index if mdp.action_labels.text else mdp.action_labels.at(index.clip(0))
        parts = jnp.where(
            mdp.terminal.reshape(mdp.shape)[start], NO_ACTION, parts.astype(mdp.dtype)
        )
        action = {"start_action": parts}
        if parts.ndim:
            action = {f"start_action_{i}": part for i, part in enumerate(parts, 1)}
        return {"start_value": worth(mdp, solution)[start]} | action

    def __call__(self, mdp: MDP, solution: Solution, keywords: dict[str, Any]) -> dict[str, Any]:
        start, policy, fits = self._read_labels(mdp, keywords)
        lasting, unfit = has_long_run(mdp, solution), jnp.where(fits, 0, jnp.nan)
        figures = self.at_start(mdp, solution, start)
        daily = jaxdp.long_run(mdp, solution, start) if lasting else {}
        own = {"name", "cause", *figures}
        if taken := (own & {*daily}) | ((own - {"name"}) & {*keywords}):
            raise ValueError(f"the table has a column {taken.pop()!r} of its own; rename yours")
        figures |= daily
        if self._question.start:
            figures = {name: amount + unfit for name, amount in figures.items()}
        if policy is not None:
            losses = compare(
                mdp, solution, self._question.solver, policy, start, daily.get("reward")
            )
            self.loss_is_worst = lasting and not self._question.start
            by_state = losses["baseline_loss"]
            losses["baseline_loss"] = by_state.max() if self.loss_is_worst else by_state[start]
            figures |= {name: amount + unfit for name, amount in losses.items()}
        # A store keeps each result in a folder of its name.
        return {name.replace("/", " per "): amount for name, amount in figures.items()}

    def describe_start(self, jobs: list[Job]) -> str:
        """Once the jobs are traced."""
        if self._question.start:
            return f"{self._question.start} ({', '.join(jobs[0].labels)})"
        found = {
            named_state(
                job.labels,
                (x[i].item() for x, i in zip(job.labels.values(), self._last_start, strict=True)),
            )
            for job in jobs
        }
        if len(found) == 1 and not self._traced_labels:
            return found.pop()
        return f"{named_state(jobs[0].labels, self._last_start)}, as positions counted from 0"


def start_actions(results: Any, names: list[Any]) -> list[Any]:
    """A table's column, from a sweep's results and each row's text labels, if it has those."""
    keys = sorted(
        (key for key in results if key.startswith("start_action")), key=lambda k: (len(k), k)
    )
    rows = np.column_stack([results[key].to_numpy().ravel() for key in keys]).tolist()

    def label(parts: list[float], text: Any) -> Any:
        if not all(map(np.isfinite, parts)):
            return ""
        numbers = [int(x) if x.is_integer() else x for x in parts]
        if text:
            return text[numbers[0]]
        return numbers[0] if keys == ["start_action"] else str(tuple(numbers))

    return list(map(label, rows, names))
