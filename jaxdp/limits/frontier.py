"""`frontier`: the corners of the trade-off, each found by a solve between two that are known."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PyTree

from jaxdp.backend import Record, bounded_jit, budgets, is_traced, static, whole
from jaxdp.backend.arrays import nan_where
from jaxdp.backend.batching import one_by_one
from jaxdp.backend.shapes import Flag, Integer, Number, Numbers, Scalar, Values, Vector
from jaxdp.limits.task import Asked, Figures, Task, check_finite, default_tolerance
from jaxdp.model import MDP, SolveError, Status, flag
from jaxdp.solver import arguments
from jaxdp.solver.solution import raise_on_failure

_ADVICE = {
    Status.MAX_STEPS: "the frontier has more corners than max_points; raise that, or tol",
    Status.MULTICHAIN: "at some price the best gain differs between states; use a discount",
}


class Frontier(Record):
    """The result of `frontier`: the corners of a rising, concave curve.

    Any point on it can be reached by a policy, and none above it, to within `error_bound` along
    each axis. It runs from the least usage to the best objective. Under `jit` or `vmap` the arrays
    have `max_points` entries, of which those after the first `count` repeat the last.

    Attributes:
        metric: Its name.
        usage: The metric at each corner, rising.
        objective: The best objective with no more than that.
        prices: The slope to the right of each corner; 0 after the last.
        count: The number of corners.
        error_bound: A scalar.
        status: A `Status` code. After a failure the arrays are NaN.
    """

    metric: str = static()
    usage: Vector
    objective: Vector
    prices: Vector
    count: Integer
    error_bound: Scalar
    status: Integer

    def __repr__(self) -> str:
        return f"Frontier({self.metric!r}, count={self.count}, error_bound={self.error_bound})"


def frontier(
    mdp: MDP,
    metric: str,
    start: Numbers | None = None,
    average: bool = False,
    *,
    tol: Number | None = None,
    max_points: int = 10_000,
) -> Frontier:
    """The best objective for every limit on one metric. It takes two solves for each corner.

    It has no derivative; `solve_constrained` has one, and gives the policy at any limit.

    Args:
        mdp: As for `solve_constrained`.
        metric: The name of one of its metrics.
        start: As for `solve_constrained`.
        average: As for `solve_constrained`.
        tol: Corners that stand out by less are left out. By default as in `solve`.
        max_points: The most corners.

    Returns:
        A `Frontier`.

    Raises:
        ValueError: For a bad argument.
        SolveError: As in `solve`, and if there are more corners.

    Example:
        >>> mdp = jaxdp.MDP(np.ones((1, 3, 1)), [[0, 5, 6]], metrics={"fuel": [[0, 1, 3]]})
        >>> curve = jaxdp.frontier(mdp, "fuel", average=True)
        >>> curve.usage.tolist(), curve.objective.tolist(), curve.prices.tolist()
        ([0.0, 1.0, 3.0], [0.0, 5.0, 6.0], [5.0, 0.5, 0.0])
    """
    asked, room = Asked.of(mdp, [metric], start, average), whole(max_points, "max_points", 2, 10**7)
    found = _frontier(asked, arguments.as_amount(tol, "tol"), metric, room)
    if is_traced(found.status):
        return found
    status = Status(int(found.status.block_until_ready()))
    if status is Status.INVALID_REWARD:
        check_finite(mdp, [metric])
    if status in _ADVICE:
        raise SolveError(f"{status.name}: {_ADVICE[status]}", status, found)
    raise_on_failure(found.status, mdp, bound=found.error_bound)
    return jax.tree.map(
        lambda x: jax.device_put(np.asarray(x)[: int(found.count)]) if x.ndim else x, found
    )


class _Walk(NamedTuple):
    """From left to right. The corners that are settled fill `points` from its start, and those
    that are still to come fill it from its end, the nearest last."""

    points: Float[Array, "n 2"]
    settled: Integer
    waiting: Integer
    values: Values
    #: The largest gap that was left open, and the largest error of each figure.
    gap: Scalar
    errors: Figures
    size: Scalar
    status: Integer


def _walk(task: Task, tol: Scalar | None, room: int) -> _Walk:
    def going(last: _Walk) -> Flag:
        return (last.status == 0) & ((last.settled == 0) | (last.waiting > 0))

    def turn(last: _Walk) -> _Walk:
        # The first two turns find the ends: the best objective, and then the least usage.
        at_end, is_first = last.settled == 0, last.settled + last.waiting == 0
        left, right = last.points[last.settled - 1], last.points[-last.waiting]
        weights = jnp.where(at_end, jnp.array([is_first, ~is_first]), (right - left).clip(0)[::-1])
        weights = jnp.where(weights.sum() > 0, weights / weights.sum(), 0.5)
        size = jnp.where(is_first, task.reach[0], last.size)
        aim = weights[0] * (default_tolerance(size) if tol is None else tol) / 2
        best = task.best(weights, jnp.where(at_end, 0, aim / 8), last.values)
        _, point, errors = task.visited(best.policy)
        errors = jnp.maximum(last.errors, errors)

        def worth(figures: Figures) -> Scalar:
            return weights[0] * figures[0] - weights[1] * figures[1]

        line = jnp.where(at_end, worth(point), jnp.minimum(worth(left), worth(right)))
        is_new = ~at_end & (worth(point) - line > jnp.maximum(aim, 4 * (weights * errors).sum()))
        gap = jnp.where(is_new, 0, best.upper - line)
        # A tie at either end leaves a corner that is no better than its neighbour.
        is_taken, rise = ~at_end & ~is_new, right - left
        adds_nothing = is_taken & (rise[0] <= 2 * errors[0]) & (rise[1] >= -2 * errors[1])
        replaces = is_taken & ~adds_nothing & (rise[1] <= 2 * errors[1])
        waits = is_new | is_first
        settled = last.settled + (~waits & ~adds_nothing & ~replaces)
        waiting = last.waiting + waits - is_taken
        points = last.points.at[jnp.where(waits, -waiting, settled - 1)].set(
            jnp.where(adds_nothing, left, jnp.where(is_taken, right, point))
        )
        status = jnp.where(
            best.status, best.status, flag(settled + waiting > room, Status.MAX_STEPS)
        )
        size = jnp.maximum(last.size, jnp.abs(point[0]))
        return _Walk(
            points, settled, waiting, best.values, jnp.maximum(last.gap, gap), errors, size, status
        )

    points, zero = jnp.zeros((room + 1, 2), task.start.dtype), jnp.int32(0)
    first = _Walk(points, zero, zero, 0 * task.start, points[0, 0], points[0], points[0, 0], zero)
    return lax.while_loop(going, turn, first)


@jax.custom_jvp
def _never_differentiated[T](tree: T) -> T:
    return tree


@_never_differentiated.defjvp
def _refuse(primals: PyTree, tangents: PyTree) -> PyTree:
    raise TypeError("frontier has no derivative; differentiate solve_constrained at a limit")


@functools.partial(bounded_jit, static=("metric", "room"))
def _frontier(asked: Asked, tol: Number | None, metric: str, room: int) -> Frontier:
    task = _never_differentiated(Task.of(asked, (metric,), tol))
    end = one_by_one(task.table.tuning, functools.partial(_walk, room=room), task, tol)
    objective, usage = end.points[jnp.minimum(jnp.arange(room + 1), end.settled - 1)].T
    run = jnp.diff(usage)
    prices = jnp.where(run > 0, jnp.diff(objective) / run, 0)
    bound = (end.gap + 4 * end.errors.max()) * (1 + 8 * task.roundoff)
    size = jnp.maximum(end.size, jnp.abs(usage).max())
    size = jnp.where(size <= bound, task.reach.max(), size)  # 0 has no size.
    worst = budgets.WORST_PRECISION * size if tol is None else tol
    status = jnp.where(end.status, end.status, flag(~(bound <= worst), Status.PRECISION))
    usage, objective, prices = (
        nan_where(x[:room], status != 0) for x in (usage, objective, prices)
    )
    return Frontier(metric, usage, objective, prices, end.settled, bound, status)
