"""What a sweep's table says about each scenario."""

import contextlib
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from jaxdp import MDP, Solution
from jaxdp.backend import is_traced
from jaxdp.backend.shapes import AnyArray, Condition
from jaxdp.batch.job import Job
from jaxdp.batch.keywords import Keywords
from jaxdp.batch.plan import Plan
from jaxdp.cli.baseline import GivenPolicy, baseline_losses, long_run_averages, objective
from jaxdp.cli.question import Question
from jaxdp.cli.wording import State, named_state
from jaxdp.solver.solution import first_step

#: The search for a sample tries this many sizes of model, and this many scenarios. Where all have
#: one size, it gives up after `_MOST_MISFITS` failures.
_SAMPLES, _MOST_MISFITS = 200, 10
#: The action at a start that is terminal or worth -inf. A NaN would mark the scenario as failed.
_NO_ACTION = np.inf


class Figures:
    """The sweep's measure: from a model and its solution to the figures of a row.

    `--start` and `--baseline` name states and actions by labels, which a traced model may hide.
    They are read against its twin: the same model with a sample scenario's numbers in place of the
    traced ones.
    """

    def __init__(self, question: Question, plan: Plan, baseline: Path | None) -> None:
        self._question, self._baseline = question, baseline
        self._sample = self._find_sample(plan) if question.start or baseline else None
        self._shared_start = None if question.start else self._start_of_all_sizes(plan)
        # The rest describes the last model that was traced.
        self._start: State = ()
        self._labels_are_traced = self.has_durations = False
        #: Whether `baseline_loss` is the worst state's, and not the start's.
        self.loss_is_worst = False

    def _find_sample(self, plan: Plan) -> Keywords:
        """The keywords of a scenario that is valid, and that the start and the baseline fit."""
        errors: list[tuple[bool, int, ValueError]] = []
        spread = range(0, plan.size, math.ceil(plan.size / _SAMPLES))
        for row in [*plan.first_rows()[:_SAMPLES], *spread]:
            keywords, mdp = plan.keywords(plan.values_at(row)), None
            try:
                mdp = plan.build(**keywords)
                self._question.start_in(mdp)
                if self._baseline:
                    self._question.policy_from(self._baseline, mdp)
            except ValueError as error:
                errors.append((mdp is None, len(errors), error))
                if mdp is not None and not plan.static and len(errors) > _MOST_MISFITS:
                    break
            else:
                return keywords
        # Report the first misfit of a valid model, or else the first invalid model.
        raise min(errors)[2]

    def _start_of_all_sizes(self, plan: Plan) -> State | None:
        """The problem's own start may depend on its size. The least start is in every model."""
        starts = []
        for row in plan.first_rows() if plan.static else ():
            with contextlib.suppress(ValueError):  # The sweep will say what is wrong.
                keywords = plan.keywords(plan.values_at(row))
                outline = jax.eval_shape(lambda given=keywords: plan.build(**given))
                starts.append(self._question.problem.start(outline))
        return tuple(map(min, zip(*starts, strict=False))) or None

    def _read_labels(
        self, mdp: MDP, keywords: Keywords
    ) -> tuple[State, GivenPolicy | None, Condition]:
        """The start, the baseline, and whether `mdp` has the labels that they were read against."""
        question = self._question
        if self._sample is None:
            return self._shared_start or question.start_in(mdp), None, True
        sample = {k: x if is_traced(keywords[k]) else keywords[k] for k, x in self._sample.items()}
        with jax.core.eval_context():
            twin = question.build(**sample)
            start = self._shared_start or question.start_in(twin)
            try:
                policy = question.policy_from(self._baseline, twin) if self._baseline else None
            except ValueError:
                return start, 0, False
        labels = (jax.tree.leaves((model.space, model.action_labels)) for model in (mdp, twin))
        same = [jnp.allclose(x, y, rtol=1e-6, atol=0) for x, y in zip(*labels, strict=True)]
        return start, policy, jnp.array(same).all()

    def __call__(self, mdp: MDP, solution: Solution, keywords: Keywords) -> dict[str, AnyArray]:
        question = self._question
        start, policy, fits = self._read_labels(mdp, keywords)
        self._start, self._labels_are_traced = start, is_traced(mdp.space)
        self.has_durations = mdp.durations is not None
        nan_if_unfit = jnp.where(fits, 0, jnp.nan)
        figures = _at_start(mdp, solution, start)
        averages = long_run_averages(mdp, solution, start)
        own = {"name", "cause", *figures}
        if taken := (own & {*averages}) | ((own - {"name"}) & {*keywords}):
            raise ValueError(f"the table has a column {taken.pop()!r} of its own; rename yours")
        figures |= averages
        if question.start:
            figures = {name: amount + nan_if_unfit for name, amount in figures.items()}
        if policy is not None:
            losses = baseline_losses(mdp, solution, question.solver, policy, start, averages)
            self.loss_is_worst = bool(averages) and not question.start
            by_state = losses["baseline_loss"]
            losses["baseline_loss"] = by_state.max() if self.loss_is_worst else by_state[start]
            figures |= {name: amount + nan_if_unfit for name, amount in losses.items()}
        # A store keeps each result in a folder of its name.
        return {name.replace("/", " per "): amount for name, amount in figures.items()}

    def describe_start(self, jobs: list[Job]) -> str:
        """The start in words. The jobs must have been traced."""
        if self._question.start:
            return f"{self._question.start} ({', '.join(jobs[0].labels)})"
        found = {named_state(job.labels, self._start) for job in jobs}
        if len(found) == 1 and not self._labels_are_traced:
            return found.pop()
        positions = {name: range(len(labels)) for name, labels in jobs[0].labels.items()}
        return f"{named_state(positions, self._start)}, as positions counted from 0"


def _at_start(mdp: MDP, solution: Solution, start: State) -> dict[str, AnyArray]:
    """`start_value`, and the action as numbers, which `start_actions` turns back into labels."""
    index = first_step(mdp, solution.policy)[start]
    parts = index if mdp.action_labels.text else mdp.action_labels.at(index.clip(0))
    value = objective(mdp, solution)[start]
    no_choice = mdp.terminal.reshape(mdp.shape)[start] | (value == -jnp.inf)
    parts = jnp.where(no_choice, _NO_ACTION, parts.astype(mdp.dtype))
    action = {"start_action": parts}
    if parts.ndim:
        action = {f"start_action_{i}": part for i, part in enumerate(parts, 1)}
    return {"start_value": value, **action}


def start_actions(results: xr.Dataset, names: list[tuple[str, ...] | None]) -> list[object]:
    """The column `start_action`. `names` has each row's action labels, if those are text."""
    keys = [key for key in map(str, results) if key.startswith("start_action")]
    keys.sort(key=lambda key: (len(key), key))
    rows = np.column_stack([results[key].to_numpy().ravel() for key in keys]).tolist()

    def label(parts: list[float], text: tuple[str, ...] | None) -> object:
        if not all(map(np.isfinite, parts)):
            return ""
        if text:
            return text[int(parts[0])]
        numbers = [int(x) if x.is_integer() else x for x in parts]
        return numbers[0] if keys == ["start_action"] else str(tuple(numbers))

    return list(map(label, rows, names, strict=True))
