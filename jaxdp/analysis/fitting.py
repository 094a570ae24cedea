"""`fit`: minimise a loss with optax, and say truly whether that worked."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxdp.models.arrays import unit_roundoff, working_dtype
from jaxdp.models.program import Program
from jaxdp.solvers import arguments
from jaxdp.solvers.batching import select, when

#: Up to this many parameters, a stall is checked along each one as well as downhill.
_PROBED_ALONE = 16


class Fit(NamedTuple):
    #: The best parameters that were seen, and their loss.
    params: Any
    loss: Array
    converged: Array
    steps: Array


class _Point(NamedTuple):
    params: Any
    loss: Array
    gradient: Any


def fit(
    loss: Callable[[Any], Array],
    params: Any,
    optimizer: Any = None,
    *,
    tol: float | None = None,
    max_steps: int | None = None,
) -> Fit:
    """Minimise `loss(params)`, from `params`, which is any pytree of numbers.

    `converged` means that the loss is finite and either its gradient has all but vanished, or
    progress has stopped and no step nearby lowers the loss, as at a kink or in float32.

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


def _slope(point: _Point) -> Array:
    """The largest change in the loss for a relative change in one parameter."""
    x, gradient = ravel_pytree(point.params)[0], ravel_pytree(point.gradient)[0]
    return (jnp.abs(gradient) * jnp.maximum(jnp.abs(x), 1)).max()


@functools.partial(jax.jit, static_argnames="optimizer")
def _fit(loss: Program, params: Any, tol: Any, max_steps: Any, optimizer: Any) -> Fit:
    import optax

    optimizer = optax.with_extra_args_support(optimizer or optax.lbfgs())
    memory = optimizer.init(params)
    searches = isinstance(memory, tuple) and any(
        isinstance(last, optax.ScaleByZoomLinesearchState) for last in memory[-1:]
    )
    patience, limit = (5, 1000) if searches else (200, 20_000)
    limit = limit if max_steps is None else max_steps

    def measure(params: Any) -> _Point:
        return _Point(params, *jax.value_and_grad(loss)(params))

    first = measure(params)
    roundoff = unit_roundoff(first.loss.dtype)

    def scale(point: _Point) -> Array:
        return jnp.maximum(jnp.abs(point.loss), jnp.minimum(_slope(first), 1))

    def flat(point: _Point) -> Array:
        small = _slope(point) <= tol * jnp.minimum(scale(point), _slope(first))
        return small & jnp.isfinite(point.loss)

    def going(carry: Any) -> Array:
        point, _, _, idle, steps = carry
        finite = jnp.isfinite(point.loss + _slope(point))
        return finite & ~flat(point) & (idle < patience) & (steps < limit)

    def step(carry: Any) -> Any:
        point, memory, best, idle, steps = carry
        extra = {"value": point.loss, "grad": point.gradient, "value_fn": loss}
        updates, memory = optimizer.update(point.gradient, memory, point.params, **extra)
        moved = optax.apply_updates(point.params, updates)
        point = _Point(moved, memory[-1].value, memory[-1].grad) if searches else measure(moved)
        progress = point.loss < best.loss - 4 * roundoff * jnp.abs(best.loss)
        level = point.loss <= best.loss + tol * scale(best)
        best = select((point.loss < best.loss) | (flat(point) & level), point, best)
        return point, memory, best, jnp.where(progress, 0, idle + 1), steps + 1

    memory = jax.tree.map(lambda leaf: jnp.asarray(leaf, leaf.dtype), memory)
    _, _, best, idle, steps = lax.while_loop(
        going, step, (first, memory, first, jnp.int32(0), jnp.int32(0))
    )
    stalled = (idle >= patience) & ~flat(best)
    noise = jnp.maximum(tol / 100, 100 * roundoff) * scale(best)
    converged = when(stalled, lambda _: _is_lowest(loss, best, noise), flat(best))
    return Fit(best.params, best.loss, converged, steps)


def _is_lowest(loss: Program, point: _Point, noise: Array) -> Array:
    """Whether no step of any length, downhill or along one parameter, beats the loss."""
    x, unravel = ravel_pytree(point.params)
    unit = jnp.maximum(jnp.abs(x), 1)
    downhill = -ravel_pytree(point.gradient)[0] * unit
    directions = (downhill / jnp.abs(downhill).max())[None]
    if x.size <= _PROBED_ALONE:
        axes = jnp.eye(x.size, dtype=x.dtype)
        directions = jnp.concatenate([directions, axes, -axes])
    lengths = 10.0 ** -jnp.arange(1, 9, dtype=x.dtype)
    steps = lengths[:, None, None] * (directions * unit[None])[None]
    losses = lax.map(lambda step: loss(unravel(x + step)), steps.reshape(-1, x.size))
    losses = losses.reshape(len(lengths), -1)
    # Pressed against a region where the loss is NaN, the point is no minimum.
    return ~(losses < point.loss - noise).any() & jnp.isfinite(losses[3:, 0]).all()
