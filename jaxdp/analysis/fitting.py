"""`fit`: minimise a loss with optax, and say truly whether that worked."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxdp.analysis.descent import Objective, Point, descend, flat_vector, slope
from jaxdp.backend.arrays import working_dtype
from jaxdp.backend.batching import select
from jaxdp.backend.compilation import bounded_jit
from jaxdp.backend.program import Program
from jaxdp.solver import arguments

#: A nudge's size, relative to each parameter. The next is tried if a descent ends higher up.
_NUDGES = (1e-1, 1e-3, 1e-5)
#: A descent has come back once its distance from the point is this share of the nudge's size.
_RETURNED = 1e-3


class Fit(NamedTuple):
    #: The best parameters that were seen, and their loss.
    params: Any
    loss: Array
    converged: Array
    steps: Array


class _Search(NamedTuple):
    """The lowest descent so far, and how far the test of its end has got."""

    best: Point
    converged: Array
    steps: Array
    #: The steepest slope at the start of a descent that was kept.
    first_slope: Array
    #: A flat step to a lower loss from which to go on, or 0.
    way_down: Array
    #: Whether the first descent is yet to come.
    opening: Array
    #: From how many of the two opposite sides nothing lower was found.
    sides_passed: Array
    #: An index into `_NUDGES`.
    nudge: Array


def fit(
    loss: Callable[[Any], Array],
    params: Any,
    optimizer: Any = None,
    *,
    tol: float | None = None,
    max_steps: int | None = None,
) -> Fit:
    """Minimise `loss(params)`, from `params`, which is any pytree of numbers.

    `converged` means that the loss is finite and either its gradient has all but vanished or
    progress has stopped, as at a kink or in float32; and that probing finds no lower loss.
    Nor may L-BFGS find one from a little to either side. If it does, as at a maximum or a saddle,
    it goes on from there.

    Args:
        optimizer: Any optax optimiser; by default L-BFGS.
        tol: The gradient's size at convergence, relative to both the loss and the first
            gradient. By default 1e-7, or 1e-4 in float32.
        max_steps: By default 1,000 for L-BFGS and 20,000 for others.
    """
    dtype = working_dtype()
    params = jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), params)
    if not jax.tree.leaves(params):
        raise ValueError("params holds no number to fit")
    program, shape = Program.trace(loss, params)
    if getattr(shape, "shape", None) != ():
        raise ValueError(f"loss must return one number, not {shape}")
    tol = arguments.as_amount(tol, "tol")
    tol = (1e-7 if dtype == jnp.float64 else 1e-4) if tol is None else tol
    return _fit(program, params, tol, arguments.as_max_steps(max_steps), optimizer)


@functools.partial(bounded_jit, static_argnames="optimizer")
def _fit(loss: Program, params: Any, tol: Any, max_steps: Any, optimizer: Any) -> Fit:
    """Descend from the start; then from either side of the end, until neither leads lower.

    A descent finds negative curvature among any number of parameters, and the ways down that no
    Hessian shows, with first derivatives alone. All are turns of one loop, to compile only once.
    """
    x, unravel = ravel_pytree(params)
    # No part of it is small, and no symmetry of a loss is likely to hide a direction from it.
    random = np.random.default_rng(0)
    pattern = (random.uniform(0.5, 1, x.size) * random.choice([-1, 1], x.size)).astype(x.dtype)

    zero, nowhere = jnp.int32(0), jnp.zeros_like(x)

    def going(search: _Search) -> Array:
        untested = search.converged & (search.sides_passed < 2)
        return search.opening | untested | search.way_down.any()

    def turn(search: _Search) -> _Search:
        # Any turn but a test starts at the end of `way_down`, and is kept whatever it finds.
        testing, objective = search.converged, Objective(loss, tol, search.first_slope)
        centre = flat_vector(search.best.params)
        sizes = jnp.array(_NUDGES, x.dtype)[search.nudge] * jnp.maximum(jnp.abs(centre), 1)
        nudge = jnp.where(search.sides_passed == 0, sizes, -sizes) * pattern
        offset = jnp.where(testing, nudge, search.way_down)
        start = _nudged(objective, search.best, offset, unravel)
        objective = objective._replace(first_slope=jnp.fmax(search.first_slope, slope(start)))
        noise = objective.noise(search.best)

        def has_returned(point: Point) -> Array:
            return jnp.linalg.norm((flat_vector(point.params) - centre) / sizes) < _RETURNED

        target = jnp.where(testing, search.best.loss - noise, jnp.inf)
        end = descend(
            objective,
            start,
            optimizer,
            search.opening,
            search.steps,
            max_steps,
            target,
            has_returned,
        )
        # An optimiser that stalls on a clear slope has failed, or is held there by a constraint.
        nearly_flat = objective.is_flat(end.best, jnp.sqrt(tol))
        lower = _Search(
            end.best,
            end.converged,
            end.steps,
            objective.first_slope,
            way_down=jnp.where(nearly_flat, end.way_down, 0),
            opening=jnp.array(False),
            sides_passed=zero,
            nudge=zero,
        )
        passed = has_returned(end.best) | (end.best.loss <= search.best.loss + noise)
        passed |= search.nudge == len(_NUDGES) - 1
        no_lower = search._replace(
            sides_passed=search.sides_passed + passed, nudge=jnp.where(passed, 0, search.nudge + 1)
        )
        return select(~testing | (end.best.loss < target), lower, no_lower)

    search = _Search(
        best=Point(params, jnp.zeros((), jax.eval_shape(loss, params).dtype), unravel(nowhere)),
        converged=jnp.array(False),
        steps=zero,
        first_slope=jnp.zeros((), x.dtype),
        way_down=nowhere,
        opening=jnp.array(True),
        sides_passed=zero,
        nudge=zero,
    )
    search = lax.while_loop(going, turn, search)
    return Fit(search.best.params, search.best.loss, search.converged, search.steps)


def _nudged(
    objective: Objective, point: Point, offset: Array, unravel: Callable[[Array], Any]
) -> Point:
    """The point at `offset`, or further out along a parameter of a far larger scale than its
    value: one along which the loss falls faster and faster, but still too little to tell."""
    centre, clear = flat_vector(point.params), 100 * objective.noise(point)

    def widen(carry: tuple[Point, Array, Array, Array]) -> tuple[Point, Array, Array, Array]:
        _, offset, last_fall, _ = carry
        moved = objective.measure(unravel(centre + offset))
        fall = -flat_vector(moved.gradient) * offset
        # Ten times as far, a parabola falls 100 times as much, and a straight line only 10.
        faint = (fall > 30 * last_fall) & (fall < clear)
        return moved, jnp.where(faint, 10 * offset, offset), jnp.abs(fall), faint.any()

    start = point, offset, jnp.zeros_like(offset), jnp.array(True)
    return lax.while_loop(lambda carry: carry[3], widen, start)[0]
