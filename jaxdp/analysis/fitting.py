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

    `converged` means that the loss is finite and either its gradient has all but vanished or
    progress has stopped, as at a kink or in float32; and that probing finds no lower loss.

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

    def going(carry: Any) -> Array:
        point, _, _, idle, steps, converged = carry
        finite = jnp.isfinite(point.loss + _slope(point))
        return finite & ~converged & (idle < patience) & (steps < limit)

    def step(carry: Any) -> Any:
        point, memory, best, idle, steps, converged = carry
        extra = {"value": point.loss, "grad": point.gradient, "value_fn": loss}
        updates, memory = optimizer.update(point.gradient, memory, point.params, **extra)
        moved = optax.apply_updates(point.params, updates)
        point = _Point(moved, memory[-1].value, memory[-1].grad) if searches else measure(moved)

        flat = _slope(point) <= tol * jnp.minimum(scale(point), _slope(first))
        flat &= jnp.isfinite(point.loss) & (point.loss <= best.loss + tol * scale(best))
        idle = jnp.where(point.loss < best.loss - 4 * roundoff * jnp.abs(best.loss), 0, idle + 1)
        best = select((point.loss < best.loss) | flat, point, best)
        noise = jnp.maximum(tol / 100, 100 * roundoff) * scale(best)
        due = flat | (idle >= patience)
        converged = when(due, lambda _: _is_lowest(loss, best, noise, ~flat), converged)
        return point, memory, best, idle, steps + 1, converged

    memory = jax.tree.map(lambda leaf: jnp.asarray(leaf, leaf.dtype), memory)
    stationary = (_slope(first) == 0) & jnp.isfinite(first.loss)
    start = first, memory, first, jnp.int32(0), jnp.int32(0), stationary
    _, _, best, _, steps, converged = lax.while_loop(going, step, start)
    return Fit(best.params, best.loss, converged, steps)


def _is_lowest(loss: Program, point: _Point, noise: Array, stalled: Array) -> Array:
    """Whether probes, downhill and along each parameter, find no lower loss.

    The first go as far as the gradient needs to promise a clear gain, which exposes a parameter
    of a far larger scale than its value. After a stall, short steps of every length follow.
    """
    x, unravel = ravel_pytree(point.params)
    gradient, unit = ravel_pytree(point.gradient)[0], jnp.maximum(jnp.abs(x), 1)
    downhill = -gradient * unit**2 / jnp.abs(gradient * unit).max()
    directions = downhill[None]
    if x.size <= _PROBED_ALONE:
        directions = jnp.concatenate([directions, jnp.diag(jnp.where(gradient > 0, -unit, unit))])
    promises = jnp.abs((directions * gradient[None]).sum(1, keepdims=True))
    lengths = 10.0 ** -jnp.arange(1, 9, dtype=x.dtype)
    short = lengths[:, None, None] * jnp.concatenate([directions, -directions])[None]
    steps = jnp.concatenate([10 * noise / promises * directions, short.reshape(-1, x.size)])

    def probe(index: Array, losses: Array) -> Array:
        step = jnp.where(jnp.isfinite(steps[index]), steps[index], 0)
        return losses.at[index].set(loss(unravel(x + step)))

    count = jnp.where(stalled, len(steps), len(directions))
    losses = lax.fori_loop(0, count, probe, jnp.full(len(steps), point.loss))
    # Pressed against a region where the loss is NaN, the point is no minimum.
    nearby = losses[len(directions) :].reshape(len(lengths), -1)[3:, 0]
    return ~(losses < point.loss - noise).any() & jnp.isfinite(nearby).all()
