"""Error bounds from the residual of one backup. `docs/solving.md` derives them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxdp.backend.arrays import reduce_together
from jaxdp.bellman.operator import Backup, Bellman
from jaxdp.model.status import Status


class Residual(NamedTuple):
    """Scalars that describe a backup `Th` of values `h`, and `d = Th - h`."""

    #: The least and greatest `d`. If episodes can end, the end counts, with `d = 0`.
    low: Array
    high: Array
    #: The least and greatest `Th`.
    bottom: Array
    top: Array
    #: The most that the policy gives up in any state.
    gap: Array
    #: A bound on the error in any computed `d`.
    rounding: Array
    #: The share of the states whose action changed.
    changed: Array

    @staticmethod
    def of(
        bellman: Bellman, values: Array, size: Array, backup: Backup, previous: Array | None
    ) -> "Residual":
        d = backup.values - values
        changed = jnp.ones_like(d, bool) if previous is None else backup.policy != previous
        low, bottom, high, top, gap, changes = reduce_together(
            least=[d, backup.values],
            most=[d, backup.values, backup.gap],
            count=[changed],
        )
        rounding = bellman.rounding(size, jnp.maximum(-bottom, top))
        rounding += bellman.roundoff * jnp.maximum(-low, high)
        low = jnp.where(bellman.closed, low, jnp.minimum(low, 0))
        high = jnp.where(bellman.closed, high, jnp.maximum(high, 0))
        return Residual(low, high, bottom, top, gap, rounding, changes.astype(d.dtype) / d.size)

    @property
    def span(self) -> Array:
        return self.high - self.low

    @property
    def middle(self) -> Array:
        return self.low / 2 + self.high / 2


class Bound(NamedTuple):
    """The answer is within `slope * span + floor` of the truth, and its norm is `size`."""

    slope: Any
    floor: Array
    size: Array


class Criterion:
    """What is being optimised, as far as the shared loop needs to know."""

    #: The share of each plain step that is taken. Below 1, periodic models settle.
    damping: float = 1

    def __init__(self, bellman: Bellman) -> None:
        self.bellman = bellman

    def bound(self, residual: Residual) -> Bound:
        raise NotImplementedError

    def stalled(self, residual: Residual, idle: Array) -> Array:
        """Whether no more progress can be expected after `idle` backups without halving."""
        raise NotImplementedError

    def leak(self, standstills: Array) -> Array | None:
        """Extra discounting for the linear solves, if they could otherwise be singular."""
        return None

    def refute(self, values: Array, backup: Backup, residual: Residual, idle: Array) -> Any:
        """A `Status` that proves that there is no answer, or 0."""
        return Status.CONVERGED


class Discounted(Criterion):
    """MacQueen's bounds: `V* - Th` is between `min d` and `max d`, times `γ / (1 - γ)`."""

    def shift(self, residual: Residual) -> Array:
        """What to add to `Th` to reach the middle of those bounds."""
        discount = self.bellman.discount
        return discount / (1 - discount) * residual.middle

    def bound(self, residual: Residual) -> Bound:
        discount, roundoff = self.bellman.discount, self.bellman.roundoff
        shift = self.shift(residual)
        size = jnp.maximum(-(residual.bottom + shift), residual.top + shift)
        floor = (residual.rounding + residual.gap / 2) / (1 - discount)
        floor += 6 * roundoff * (size + jnp.maximum(-residual.bottom, residual.top))
        safety: Any = 1 + 16 * roundoff
        if self.bellman.dtype != jnp.float64:
            # The discount that the user meant was rounded, by up to half a unit in the last
            # place, and that moves every value by this share of the largest.
            share = (roundoff / 2) / (1 - discount - roundoff / 2)
            floor += share * size
            safety /= jnp.maximum(1 - 3 * share, roundoff)
        return Bound(safety * discount / (2 * (1 - discount)), safety * floor, size)

    def stalled(self, residual: Residual, idle: Array) -> Array:
        # Exact arithmetic would have halved the span by now. Rounding can sustain a cycle of
        # up to its own size times the horizon.
        horizon = 1 / (1 - self.bellman.discount)
        overdue = idle.astype(horizon.dtype) > 10 + horizon * (2 + jnp.log(horizon))
        return overdue & (residual.span <= 8 * horizon * residual.rounding)
