"""Starting each variant of a fine grid from its neighbours' values.

One axis of the grid is cut into *runs*. A run's first variant starts from zero, and each later one
from a curve through the values before it. The runs depend only on the grid and on the size of a
result, so the numbers do not depend on the cores, the shards or the resumes. A variant whose best
actions are not proved unique is solved again from zero, so no tie is inherited.
"""

import functools
import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxdp.backend import Tuning, budgets
from jaxdp.backend import sweep_sizes as sizes
from jaxdp.backend.shapes import Flag, Integer, Scalar, Values
from jaxdp.batch.job import AGAIN, Job, Traced
from jaxdp.batch.plan import Arrays, Column, Plan, Rows
from jaxdp.bellman import Bellman
from jaxdp.model import MDP
from jaxdp.solver.solution import Solution

#: An input: whether the variant is the first of its run. No parameter has a "/" in its name.
_IS_FIRST = "run/first"


class Runs(NamedTuple):
    """A plan's division into runs of `length` variants along one grid parameter."""

    plan: Plan
    column: Column
    length: int

    @staticmethod
    def of(plan: Plan, tuning: Tuning, row_bytes: int) -> Runs | None:
        """Along the parameter that allows the longest; None if none is worth having."""
        found = []
        for column in filter(functools.partial(_is_ordered_axis, plan), plan.traced):
            points, stride = plan.shape[column.axis], math.prod(plan.shape[column.axis + 1 :])
            if most := sizes.longest_run(tuning, plan.size, points, stride, row_bytes):
                found.append(Runs(plan, column, math.ceil(points / math.ceil(points / most))))
        return max(reversed(found), key=lambda runs: runs.length, default=None)

    @property
    def _stride(self) -> int:
        return math.prod(self.plan.shape[self.column.axis + 1 :])

    def _places(self, rows: Rows) -> Rows:
        """Where these variants stand in their runs."""
        return rows // self._stride % self.plan.shape[self.column.axis] % self.length

    def block_shape(self, rows: int) -> tuple[int, ...]:
        """`Plan.block_shape`, in whole runs."""
        axis, one_run = self.column.axis, self.length * self._stride
        block = list(self.plan.block_shape(max(rows, one_run)))
        if block[axis] < self.plan.shape[axis]:
            block[axis] -= block[axis] % self.length
        return tuple(block)

    def walk_to(self, rows: Rows) -> Rows:
        """The variants to solve, in order, for these: each one's run, from its start up to it."""
        places = self._places(rows)
        firsts, which = np.unique(rows - places * self._stride, return_inverse=True)
        last, steps = np.zeros_like(firsts), np.arange(self.length)
        np.maximum.at(last, which, places)
        return (firsts[:, None] + steps * self._stride)[steps <= last[:, None]]

    def inputs(self, rows: Rows) -> Arrays:
        """What `job_for` takes beside the parameters."""
        return {_IS_FIRST: self._places(rows) == 0}

    def job_for(self, job: Job) -> Job:
        dtype, flag = job.results["error_bound"].dtype, jax.ShapeDtypeStruct((), bool)
        trail = _Trail.types(job.num_states, dtype)
        run = functools.partial(_continue_run, job, self.column.key)
        return job.with_program(run, {_IS_FIRST: flag}, trail)


def _is_ordered_axis(plan: Plan, column: Column) -> bool:
    """Whether the parameter is a grid's, and its values are numbers that only rise or only fall."""
    if plan.dims[column.axis] != column.key or column.values.ndim > 1:
        return False
    steps = np.diff(column.values.astype(float))
    return bool((steps > 0).all() or (steps < 0).all())


class _Trail(NamedTuple):
    """The polynomial through a run's last few values, in Newton's form, the latest point first."""

    points: Float[Array, " n"]
    differences: Float[Array, "n S"]
    #: How many of the points count.
    known: Integer

    @staticmethod
    def types(states: int, dtype: np.dtype) -> PyTree:
        count, array = sizes.NEIGHBOURS, jax.ShapeDtypeStruct
        arrays = array((count,), dtype), array((count, states), dtype), array((), np.int32)
        return _Trail._make(arrays)

    @jax.jit
    def at(self, point: Scalar) -> Values:
        """0 if no point is known."""
        values = jnp.zeros_like(self.differences[0])
        for i in reversed(range(len(self.points))):
            values = self.differences[i] + (point - self.points[i]) * values
            values = jnp.where(i < self.known, values, 0)
        return values

    @jax.jit
    def through(self, point: Scalar, values: Values) -> Self:
        rows = [values]
        for earlier, difference in zip(self.points[:-1], self.differences[:-1], strict=True):
            rows.append((rows[-1] - difference) / (point - earlier))
        points = jnp.append(point, self.points[:-1])
        return self._replace(points=points, differences=jnp.stack(rows), known=self.known + 1)


def _continue_run(job: Job, key: str, traced: Traced, trail: _Trail) -> tuple[Traced, _Trail]:
    mdp, keywords = job.model(traced)
    point = traced[key].astype(trail.points.dtype)
    trail = trail._replace(known=jnp.where(traced[_IS_FIRST], 0, trail.known))
    solution = job.recipe.solution(mdp, keywords, initial_values=trail.at(point).reshape(mdp.shape))
    is_unique, was_warm = _is_unique(mdp.for_solving(), solution), trail.known > 0
    # After a tie, the trail starts anew: for this variant again, and then for the next.
    trail = trail.through(point, solution.values.ravel())
    trail = trail._replace(known=jnp.where(is_unique, trail.known, 0))
    return job.results_of(mdp, solution, keywords) | {AGAIN: was_warm & ~is_unique}, trail


@jax.jit
def _is_unique(mdp: MDP, solution: Solution) -> Flag:
    """Whether each best action leads by so much that a solve from any other start would take it."""
    bellman = Bellman.of(mdp, risk=solution.risk)._with(finds_runner_up=True)
    backup, bound = bellman.backup(solution.values.ravel()), solution.error_bound
    assert backup.runner_up is not None
    doubt = 2 * bound + 2 * jnp.maximum(bound, budgets.DEFAULT_TOLERANCE)
    return solution.converged & (backup.values - backup.runner_up > doubt).all()
