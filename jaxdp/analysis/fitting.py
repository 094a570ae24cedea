"""`fit`: minimise a loss with optax, and say truly whether that worked."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import PyTree

from jaxdp.analysis.descent import Objective, Optimizer, Point, descend, size_of
from jaxdp.backend import bounded_jit
from jaxdp.backend import fit_budgets as budgets
from jaxdp.backend.arrays import working_dtype
from jaxdp.backend.batching import select
from jaxdp.backend.program import Program
from jaxdp.backend.shapes import Condition, Flag, Integer, Number, Scalar, Vector
from jaxdp.solver import arguments

#: A fall in the loss is clear if it is this many times the noise.
_CLEAR = 100
#: Ten times as far, a parabola falls 100 times as much and a straight line 10. This parts them.
_CURVED = 30


class Fit(NamedTuple):
    """The result of `fit`.

    Attributes:
        params: The best parameters that were seen: floating-point arrays, in the structure and
            shapes of those given.
        loss: The loss at `params`, a scalar.
        converged: Whether `params` passed the tests of a local minimum, a boolean scalar.
        steps: The optimiser's steps, an integer scalar. Those of a test that found no lower loss
            are not counted.
    """

    params: PyTree
    loss: Scalar
    converged: Flag
    steps: Integer


class _Search(NamedTuple):
    """The lowest descent so far, and how far the test of its end has got."""

    best: Point
    #: As in `Objective`.
    first_slope: Scalar
    #: A step to a lower loss from which to go on, or 0.
    way_down: Vector
    converged: Flag
    steps: Integer
    #: Whether the first descent is yet to come.
    is_first: Condition = False
    #: From how many of the two opposite sides nothing lower was found.
    sides_passed: Integer | int = 0
    #: An index into `NUDGES`.
    nudge: Integer | int = 0


def fit(
    loss: Callable[[PyTree], Scalar],
    params: PyTree,
    optimizer: Optimizer = None,
    *,
    tol: Number | None = None,
    max_steps: int | None = None,
) -> Fit:
    """Find a local minimum of `loss(params)`, in one compiled loop.

    `converged` means that the loss is finite; that its gradient has all but vanished or progress
    has stopped, as at a kink or in float32; and that probing finds no lower loss. Nor may L-BFGS
    find one from a little to either side. If it does, as at a maximum or a saddle, it goes on from
    there. Only first derivatives are used. A fit that fails does not raise: check `converged`.

    Args:
        loss: A function that JAX can differentiate, from the parameters to one number. It may
            build and solve models.
        params: The start: any pytree of numbers or arrays. Integers become floats.
        optimizer: Any optax optimiser; by default L-BFGS.
        tol: The gradient's size at convergence, relative to both the loss and the first
            gradient. By default 1e-7, or 1e-4 in float32.
        max_steps: The most steps. By default 1,000 for an optimiser with L-BFGS's line search, and
            20,000 for others.

    Returns:
        A `Fit`, with the best parameters that were seen.

    Raises:
        ValueError: If `params` holds no number, `loss` does not return one number, `tol` is
            negative or not finite, or `max_steps` is not a whole number from 1 up.

    Example:
        >>> result = jaxdp.fit(lambda p: (p["a"] - 3) ** 2 + 1, {"a": 0})
        >>> bool(result.converged), round(float(result.params["a"]), 3)
        (True, 3.0)
    """
    dtype = working_dtype()
    params = jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), params)
    if not jax.tree.leaves(params):
        raise ValueError("params holds no number to fit")
    program, shape = Program.trace(loss, params)
    if getattr(shape, "shape", None) != ():
        raise ValueError(f"loss must return one number, not {shape}")
    if (tol := arguments.as_amount(tol, "tol")) is None:
        tol = budgets.FLOAT64_TOLERANCE if dtype == jnp.float64 else budgets.FLOAT32_TOLERANCE
    return _fit(program, params, tol, arguments.as_max_steps(max_steps), optimizer)


@functools.partial(bounded_jit, static=("optimizer",))
def _fit(
    loss: Program,
    params: PyTree,
    tol: Number,
    max_steps: int | Integer | None,
    optimizer: Optimizer,
) -> Fit:
    """Descend from the start; then from either side of the end, until neither leads lower.

    A descent finds negative curvature among any number of parameters, and the ways down that no
    Hessian shows, with first derivatives alone. All are turns of one loop, to compile only once.
    """
    x, unravel = ravel_pytree(params)
    # The nudges' direction. No entry is small, and it is random so that no symmetry of the loss
    # is likely to hide a way down from it.
    random = np.random.default_rng(0)
    pattern = (random.uniform(0.5, 1, x.size) * random.choice([-1, 1], x.size)).astype(x.dtype)

    def going(search: _Search) -> Flag:
        untested = search.converged & (search.sides_passed < 2)
        return search.is_first | untested | search.way_down.any()

    def turn(search: _Search) -> _Search:
        # Any turn but a test starts at the end of `way_down`, and is kept whatever it finds.
        best, testing, is_first = search.best, search.converged, jnp.asarray(search.is_first)
        objective = Objective(loss, unravel, tol, search.first_slope)
        sizes = jnp.array(budgets.NUDGES, x.dtype)[search.nudge] * size_of(best.x)
        nudge = jnp.where(search.sides_passed == 0, sizes, -sizes) * pattern
        start = _nudged(objective, best, jnp.where(testing, nudge, search.way_down))
        objective = objective._replace(first_slope=jnp.fmax(search.first_slope, start.slope))
        noise = objective.noise(best)

        def returned(point: Point) -> Flag:
            return jnp.linalg.norm((point.x - best.x) / sizes) < budgets.RETURNED

        target = jnp.where(testing, best.loss - noise, jnp.inf)
        end = descend(
            objective, start, optimizer, is_first, search.steps, max_steps, target, returned
        )
        # An optimiser that stalls on a clear slope has failed, or is held there by a constraint.
        way_down = jnp.where(objective.is_flat(end.best, jnp.sqrt(tol)), end.way_down, 0)
        lower = _Search(end.best, objective.first_slope, way_down, end.converged, end.steps)
        passed = returned(end.best) | (end.best.loss <= best.loss + noise)
        passed |= search.nudge == len(budgets.NUDGES) - 1
        no_lower = search._replace(
            sides_passed=search.sides_passed + passed, nudge=jnp.where(passed, 0, search.nudge + 1)
        )
        return select(~testing | (end.best.loss < target), lower, no_lower)

    no_slope, no_step = jnp.zeros((), x.dtype), jnp.zeros_like(x)
    unmeasured = Point(x, jnp.zeros((), loss.code.outputs.dtype), no_step)
    start = _Search(unmeasured, no_slope, no_step, jnp.array(False), jnp.int32(0), is_first=True)
    search = lax.while_loop(going, turn, start)
    return Fit(unravel(search.best.x), search.best.loss, search.converged, search.steps)


#: The last point, the next offset, the fall along each parameter, and whether to go on.
type _Widening = tuple[Point, Vector, Vector, Flag]


def _nudged(objective: Objective, point: Point, offset: Vector) -> Point:
    """The point at `offset`, or further out along a parameter of a far larger scale than its
    value: one along which the loss falls faster and faster, but still too little to tell."""
    clear = _CLEAR * objective.noise(point)

    def widen(carry: _Widening) -> _Widening:
        _, offset, last_fall, _ = carry
        moved = objective.measure(point.x + offset)
        fall = -moved.gradient * offset
        faint = (fall > _CURVED * last_fall) & (fall < clear)
        return moved, jnp.where(faint, 10 * offset, offset), jnp.abs(fall), faint.any()

    start = point, offset, jnp.zeros_like(offset), jnp.array(True)
    return lax.while_loop(lambda carry: carry[3], widen, start)[0]
