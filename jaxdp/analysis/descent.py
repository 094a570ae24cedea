"""One run of an optax optimiser, to a point from which no slope leads down.

The parameters are one flat vector here. Only the loss and the optimiser see the caller's pytree.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree
lazy import chex
lazy import optax

from jaxdp.backend import fit_budgets as budgets
from jaxdp.backend.arrays import unit_roundoff
from jaxdp.backend.batching import select, when
from jaxdp.backend.program import Program
from jaxdp.backend.shapes import Flag, Integer, Number, Scalar, Vector

#: None stands for L-BFGS.
type Optimizer = optax.GradientTransformation | None

#: A change in the loss is noise below this share of `tol`, or below this many roundings.
_NOISE_SHARE, _NOISE_ROUNDINGS = 1 / 100, 100
#: A step makes progress if the loss falls by this many roundings.
_PROGRESS_ROUNDINGS = 4
#: L-BFGS's first step is up to one unit long. A unit is about this share of a parameter's size.
_UNIT = 1 / 32
#: Probes from this one on are short enough that a NaN at their end counts against the point.
_FIRST_NEARBY = 3


def size_of(x: Vector) -> Vector:
    """What a change in each parameter is measured against."""
    return jnp.maximum(jnp.abs(x), 1)


class Point(NamedTuple):
    """Parameters, with the loss and its gradient there."""

    x: Vector
    loss: Scalar
    gradient: Vector

    @property
    def slope(self) -> Scalar:
        """The largest change in the loss for a relative change in one parameter."""
        return (jnp.abs(self.gradient) * size_of(self.x)).max()


class Objective(NamedTuple):
    """A loss, and what counts as a small slope or a small change in it."""

    program: Program
    unravel: Callable[[Vector], PyTree]
    tol: Number
    #: The steepest slope at the start of a descent that was kept.
    first_slope: Scalar

    def loss(self, x: Vector) -> Scalar:
        return self.program(self.unravel(x))

    def measure(self, x: Vector) -> Point:
        return Point(x, *jax.value_and_grad(self.loss)(x))

    def scale(self, point: Point) -> Scalar:
        """What a change in the loss is measured against."""
        return jnp.maximum(jnp.abs(point.loss), jnp.minimum(self.first_slope, 1))

    def noise(self, point: Point) -> Scalar:
        """The largest change in the loss that means nothing."""
        rounding = _NOISE_ROUNDINGS * unit_roundoff(point.loss.dtype)
        return jnp.maximum(_NOISE_SHARE * self.tol, rounding) * self.scale(point)

    def is_flat(self, point: Point, tol: Number) -> Flag:
        return point.slope <= tol * jnp.minimum(self.scale(point), self.first_slope)


class _Stepper:
    """An optimiser that sees each parameter in its `units`, and the limits that suit it."""

    def __init__(
        self, optimizer: Optimizer, objective: Objective, x: Vector, units: Vector
    ) -> None:
        self._optimizer = optax.with_extra_args_support(optimizer or optax.lbfgs())
        self._objective, self._units = objective, units
        memory = self._optimizer.init(objective.unravel(x / units))
        self.memory = jax.tree.map(lambda leaf: jnp.asarray(leaf, leaf.dtype), memory)
        self._searches = isinstance(memory, tuple) and any(
            isinstance(last, optax.ScaleByZoomLinesearchState) for last in memory[-1:]
        )
        self.patience = budgets.LINE_SEARCH_PATIENCE if self._searches else budgets.PLAIN_PATIENCE
        self.limit = budgets.LINE_SEARCH_STEPS if self._searches else budgets.PLAIN_STEPS

    def __call__(self, state: tuple[Point, PyTree]) -> tuple[Point, PyTree]:
        """One step from a point, with the optimiser's memory."""
        (point, memory), objective, units = state, self._objective, self._units

        def loss(scaled: PyTree) -> Scalar:
            return objective.loss(ravel_pytree(scaled)[0] * units)

        scaled, gradient = map(objective.unravel, (point.x / units, point.gradient * units))
        extra = {"value": point.loss, "grad": gradient, "value_fn": loss}
        updates, memory = self._optimizer.update(gradient, memory, scaled, **extra)
        moved = ravel_pytree(optax.apply_updates(scaled, updates))[0] * units
        if self._searches:  # The line search has measured the new point already.
            return Point(moved, memory[-1].value, ravel_pytree(memory[-1].grad)[0] / units), memory
        return objective.measure(moved), memory


class Descent(NamedTuple):
    """The state of a descent."""

    point: Point
    #: The state of L-BFGS, and of the caller's optimiser if there is one.
    memories: tuple[PyTree, PyTree]
    best: Point
    #: Steps since the loss last fell.
    idle: Integer
    steps: Integer
    converged: Flag
    #: A step from `best` to a lower loss, if the last probes found one; otherwise 0.
    way_down: Vector


def descend(
    objective: Objective,
    start: Point,
    optimizer: Optimizer,
    is_first: Flag,
    steps_before: Integer,
    max_steps: int | Integer | None,
    target: Scalar,
    has_returned: Callable[[Point], Flag],
) -> Descent:
    """Descend by `optimizer` if this `is_first` of a fit's descents, and otherwise by L-BFGS,
    which then measures each parameter relative to its size.

    Until the loss is below `target` this is only a trial. That has steps of its own, and ends
    unprobed where the loss is flat or the point `has_returned`.
    """
    x, no_step = start.x, jnp.zeros_like(start.x)
    # Powers of two make the scaling exact.
    units = jnp.where(is_first, 1, jnp.ldexp(jnp.full_like(x, _UNIT), jnp.frexp(size_of(x))[1]))
    lbfgs = _Stepper(None, objective, x, units)
    chosen = lbfgs if optimizer is None else _Stepper(optimizer, objective, x, units)
    patience = jnp.where(is_first, chosen.patience, lbfgs.patience)
    limit = chosen.limit if max_steps is None else max_steps
    least_fall = _PROGRESS_ROUNDINGS * unit_roundoff(start.loss.dtype)

    def going(run: Descent) -> Flag:
        trying = ~has_returned(run.best) & (run.steps - steps_before < lbfgs.limit)
        wanted = jnp.where(run.best.loss < target, run.steps < limit, trying)
        finite = jnp.isfinite(run.point.loss + run.point.slope)
        return wanted & finite & ~run.converged & (run.idle < patience)

    def step(run: Descent) -> Descent:
        (own, callers), best = run.memories, run.best
        if chosen is lbfgs:
            point, own = lbfgs((run.point, own))
        else:
            point, own = when(~is_first, lbfgs, (run.point, own))
            point, callers = when(is_first, chosen, (point, callers))
        flat = objective.is_flat(point, objective.tol) & jnp.isfinite(point.loss)
        flat &= point.loss <= best.loss + objective.tol * objective.scale(best)
        fell = point.loss < best.loss - least_fall * jnp.abs(best.loss)
        idle = jnp.where(fell, 0, run.idle + 1)
        best = select((point.loss < best.loss) | flat, point, best)
        due = (flat | (idle >= patience)) & (best.loss < target)
        converged, way_down = when(due, lambda _: _probe(objective, best, ~flat), (flat, no_step))
        return Descent(point, (own, callers), best, idle, run.steps + 1, converged, way_down)

    # A nudge counts as a step, so that a fit cannot go down a staircase for ever.
    steps = steps_before + ~is_first
    stationary = (start.slope == 0) & jnp.isfinite(start.loss) & (steps <= limit)
    memories = lbfgs.memory, None if chosen is lbfgs else chosen.memory
    first = Descent(start, memories, start, jnp.int32(0), steps, stationary, no_step)
    end = lax.while_loop(going, step, first)
    return end._replace(
        steps=jnp.minimum(end.steps, limit).astype(jnp.int32),
        way_down=jnp.where(end.steps < limit, end.way_down, 0),
    )


#: How many probes were made, their losses, the lowest, the step to it, and whether to lengthen it.
type _Probes = tuple[Integer, Float[Array, " probes"], Scalar, Vector, Flag]


def _probe(objective: Objective, point: Point, stalled: Flag) -> tuple[Flag, Vector]:
    """Whether probes, downhill and along each parameter, find no lower loss; and the step to the
    lowest that they find, or 0.

    The first go as far as the gradient needs to promise a clear gain, which exposes a parameter
    of a far larger scale than its value. After a stall, short steps of every length follow.
    A step that gains is lengthened tenfold while that gains more.
    """
    x, gradient, size, noise = point.x, point.gradient, size_of(point.x), objective.noise(point)
    directions = (-gradient * size**2 / point.slope)[None]
    if x.size <= budgets.PROBED_ALONE:
        directions = jnp.concatenate([directions, jnp.diag(jnp.where(gradient > 0, -size, size))])
    promises = jnp.abs((directions * gradient[None]).sum(1, keepdims=True))
    lengths = 10.0 ** -jnp.arange(1, budgets.PROBE_LENGTHS + 1, dtype=x.dtype)
    short = lengths[:, None, None] * jnp.concatenate([directions, -directions])[None]
    steps = jnp.concatenate([10 * noise / promises * directions, short.reshape(-1, x.size)])
    chex.assert_shape(steps, (len(directions) * (1 + 2 * len(lengths)), x.size))

    steps = jnp.where(jnp.isfinite(steps), steps, 0)
    count = jnp.where(stalled, len(steps), len(directions))

    def going(probes: _Probes) -> Flag:
        index, _, lowest, _, gained = probes
        return (index < count) | (gained & jnp.isfinite(lowest))

    def probe(probes: _Probes) -> _Probes:
        index, losses, lowest, way_down, gained = probes
        listed = index < count
        step = jnp.where(listed, steps[jnp.minimum(index, count - 1)], 10 * way_down)
        value = objective.loss(x + step)
        losses = jnp.where(listed & (jnp.arange(len(steps)) == index), value, losses)
        lower = value < lowest
        lowest, way_down = select(lower, (value, step), (lowest, way_down))
        return index + 1, losses, lowest, way_down, lower | (gained & listed)

    bar, losses = (point.loss - noise).astype(point.loss.dtype), jnp.full(len(steps), point.loss)
    start = jnp.int32(0), losses, bar, jnp.zeros_like(x), jnp.array(False)
    _, losses, lowest, way_down, _ = lax.while_loop(going, probe, start)
    # Pressed against a region where the loss is NaN, the point is no minimum.
    nearby = losses[len(directions) :].reshape(len(lengths), -1)[_FIRST_NEARBY:, 0]
    return (lowest == bar) & jnp.isfinite(nearby).all(), way_down
