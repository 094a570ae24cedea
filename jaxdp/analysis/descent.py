"""One run of an optax optimiser, to a point from which no slope leads down."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxdp.backend.arrays import unit_roundoff
from jaxdp.backend.batching import select, when
from jaxdp.backend.program import Program

#: Up to this many parameters, a stall is checked along each one as well as downhill.
_PROBED_ALONE = 16


class Point(NamedTuple):
    params: Any
    loss: Array
    gradient: Any


def flat_vector(tree: Any) -> Array:
    return ravel_pytree(tree)[0]


def slope(point: Point) -> Array:
    """The largest change in the loss for a relative change in one parameter."""
    x, gradient = flat_vector(point.params), flat_vector(point.gradient)
    return (jnp.abs(gradient) * jnp.maximum(jnp.abs(x), 1)).max()


class Objective(NamedTuple):
    """A loss, and what counts as a small slope or a small change in it."""

    loss: Program
    tol: Array
    first_slope: Array

    def measure(self, params: Any) -> Point:
        return Point(params, *jax.value_and_grad(self.loss)(params))

    def scale(self, point: Point) -> Array:
        return jnp.maximum(jnp.abs(point.loss), jnp.minimum(self.first_slope, 1))

    def noise(self, point: Point) -> Array:
        relative = jnp.maximum(self.tol / 100, 100 * unit_roundoff(point.loss.dtype))
        return relative * self.scale(point)

    def is_flat(self, point: Point, tol: Array) -> Array:
        return slope(point) <= tol * jnp.minimum(self.scale(point), self.first_slope)


class _Stepper:
    """An optimiser that sees each parameter in its `units`, and the limits that suit it."""

    def __init__(self, optimizer: Any, objective: Objective, params: Any, units: Any) -> None:
        import optax

        self._optimizer = optax.with_extra_args_support(optimizer or optax.lbfgs())
        self._objective, self._units = objective, units
        memory = self._optimizer.init(self._over_units(params))
        self.memory = jax.tree.map(lambda leaf: jnp.asarray(leaf, leaf.dtype), memory)
        self._searches = isinstance(memory, tuple) and any(
            isinstance(last, optax.ScaleByZoomLinesearchState) for last in memory[-1:]
        )
        self.patience, self.limit = (5, 1000) if self._searches else (200, 20_000)

    def _times_units(self, tree: Any) -> Any:
        return jax.tree.map(jnp.multiply, tree, self._units)

    def _over_units(self, tree: Any) -> Any:
        return jax.tree.map(jnp.divide, tree, self._units)

    def __call__(self, state: tuple[Point, Any]) -> tuple[Point, Any]:
        import optax

        def loss(scaled: Any) -> Array:
            return self._objective.loss(self._times_units(scaled))

        point, memory = state
        scaled, gradient = self._over_units(point.params), self._times_units(point.gradient)
        extra = {"value": point.loss, "grad": gradient, "value_fn": loss}
        updates, memory = self._optimizer.update(gradient, memory, scaled, **extra)
        moved = self._times_units(optax.apply_updates(scaled, updates))
        if self._searches:
            return Point(moved, memory[-1].value, self._over_units(memory[-1].grad)), memory
        return self._objective.measure(moved), memory


class Descent(NamedTuple):
    point: Point
    #: The state of L-BFGS, and of the caller's optimiser if there is one.
    memories: tuple[Any, Any]
    best: Point
    #: Steps since the loss last fell.
    idle: Array
    steps: Array
    converged: Array
    #: A flat step from `best` to a lower loss, if the last probes found one; otherwise 0.
    way_down: Array


def descend(
    objective: Objective,
    start: Point,
    optimizer: Any,
    opening: Array,
    steps_before: Array,
    max_steps: Any,
    target: Array,
    has_returned: Callable[[Point], Array],
) -> Descent:
    """Descend by `optimizer` if this is a fit's `opening` descent, and otherwise by L-BFGS,
    which then measures each parameter relative to its size.

    Until the loss is below `target` this is only a trial. That has steps of its own, and ends
    unprobed where the loss is flat or the point `has_returned`.
    """
    x, unravel = ravel_pytree(start.params)
    # L-BFGS's first step is up to one unit long. Powers of two make the scaling exact.
    sizes = jnp.ldexp(jnp.full_like(x, 1 / 32), jnp.frexp(jnp.maximum(jnp.abs(x), 1))[1])
    units = unravel(jnp.where(opening, 1, sizes))
    lbfgs = _Stepper(None, objective, start.params, units)
    chosen = lbfgs if optimizer is None else _Stepper(optimizer, objective, start.params, units)
    patience = jnp.where(opening, chosen.patience, lbfgs.patience)
    limit = chosen.limit if max_steps is None else max_steps
    roundoff = unit_roundoff(start.loss.dtype)

    def going(run: Descent) -> Array:
        trying = ~has_returned(run.best) & (run.steps - steps_before < lbfgs.limit)
        wanted = jnp.where(run.best.loss < target, run.steps < limit, trying)
        finite = jnp.isfinite(run.point.loss + slope(run.point))
        return wanted & finite & ~run.converged & (run.idle < patience)

    def advance(run: Descent) -> tuple[Point, tuple[Any, Any]]:
        first, second = run.memories
        if chosen is lbfgs:
            point, first = lbfgs((run.point, first))
        else:
            point, first = when(~opening, lbfgs, (run.point, first))
            point, second = when(opening, chosen, (point, second))
        return point, (first, second)

    def step(run: Descent) -> Descent:
        (point, memories), best = advance(run), run.best
        flat = objective.is_flat(point, objective.tol) & jnp.isfinite(point.loss)
        flat &= point.loss <= best.loss + objective.tol * objective.scale(best)
        fell = point.loss < best.loss - 4 * roundoff * jnp.abs(best.loss)
        idle = jnp.where(fell, 0, run.idle + 1)
        best = select((point.loss < best.loss) | flat, point, best)
        converged, way_down = when(
            (flat | (idle >= patience)) & (best.loss < target),
            lambda _: _probe(objective.loss, best, objective.noise(best), ~flat),
            (flat, jnp.zeros_like(x)),
        )
        return Descent(point, memories, best, idle, run.steps + 1, converged, way_down)

    # A nudge counts as a step, so that a fit cannot go down a staircase for ever.
    steps = steps_before + ~opening
    stationary = (slope(start) == 0) & jnp.isfinite(start.loss) & (steps <= limit)
    memories = lbfgs.memory, None if chosen is lbfgs else chosen.memory
    first = Descent(start, memories, start, jnp.int32(0), steps, stationary, jnp.zeros_like(x))
    end = lax.while_loop(going, step, first)
    return end._replace(
        steps=jnp.minimum(end.steps, limit).astype(jnp.int32),
        way_down=jnp.where(end.steps < limit, end.way_down, 0),
    )


def _probe(loss: Program, point: Point, noise: Array, stalled: Array) -> tuple[Array, Array]:
    """Whether probes, downhill and along each parameter, find no lower loss; and the step to the
    lowest that they find, or 0.

    The first go as far as the gradient needs to promise a clear gain, which exposes a parameter
    of a far larger scale than its value. After a stall, short steps of every length follow.
    A step that gains is lengthened tenfold while that gains more.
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

    steps = jnp.where(jnp.isfinite(steps), steps, 0)
    count = jnp.where(stalled, len(steps), len(directions))

    def going(carry: tuple[Array, ...]) -> Array:
        index, _, lowest, _, gained = carry
        return (index < count) | (gained & jnp.isfinite(lowest))

    def probe(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        index, losses, lowest, way_down, gained = carry
        listed = index < count
        step = jnp.where(listed, steps[jnp.minimum(index, count - 1)], 10 * way_down)
        value = loss(unravel(x + step))
        losses = jnp.where(listed & (jnp.arange(len(steps)) == index), value, losses)
        lower = value < lowest
        lowest, way_down = select(lower, (value, step), (lowest, way_down))
        return index + 1, losses, lowest, way_down, lower | (gained & listed)

    bar, losses = (point.loss - noise).astype(point.loss.dtype), jnp.full(len(steps), point.loss)
    start: tuple[Array, ...] = jnp.int32(0), losses, bar, jnp.zeros_like(x), jnp.array(False)
    _, losses, lowest, way_down, _ = lax.while_loop(going, probe, start)
    # Pressed against a region where the loss is NaN, the point is no minimum.
    nearby = losses[len(directions) :].reshape(len(lengths), -1)[3:, 0]
    return (lowest == bar) & jnp.isfinite(nearby).all(), way_down
