"""What one backup shows about how far values are from the answer."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxdp.backend.arrays import reduce_together
from jaxdp.backend.shapes import Policy, Scalar, Values
from jaxdp.bellman.operator import Backup, Bellman


class Residual(NamedTuple):
    """A summary of the backup `Th` of values `h`, and of the change `d = Th - h`."""

    #: The least and greatest `d`. If episodes can end, the end counts, with `d = 0`.
    low: Scalar
    high: Scalar
    #: The least and greatest `Th`.
    least_value: Scalar
    greatest_value: Scalar
    #: The most that the policy gives up in any state.
    gap: Scalar
    #: A bound on the error in any computed `d`.
    rounding: Scalar
    #: The share of the states whose action changed; after a first backup, a guess at the next.
    changed: Scalar

    @staticmethod
    def of(
        bellman: Bellman, values: Values, size: Scalar, backup: Backup, previous: Policy | None
    ) -> Residual:
        """`size` is the norm of `values`, and `previous` is the policy before the backup."""
        d, new, gaps = lax.stop_gradient((backup.values - values, backup.values, backup.gap))
        changed = jnp.ones_like(d, bool) if previous is None else backup.policy != previous
        low, least, high, greatest, gap, changes = reduce_together(
            least=[d, new], most=[d, new, gaps], count=[changed]
        )
        rounding = bellman.rounding(size, jnp.maximum(-least, greatest))
        rounding += bellman.roundoff * jnp.maximum(-low, high)
        low = jnp.where(bellman.never_terminates, low, jnp.minimum(low, 0))
        high = jnp.where(bellman.never_terminates, high, jnp.maximum(high, 0))
        return Residual(low, high, least, greatest, gap, rounding, changes.astype(d.dtype) / d.size)

    @property
    def span(self) -> Scalar:
        return self.high - self.low

    @property
    def middle(self) -> Scalar:
        return self.low / 2 + self.high / 2

    @property
    def values_norm(self) -> Scalar:
        return jnp.maximum(-self.least_value, self.greatest_value)

    @property
    def values_span(self) -> Scalar:
        return self.greatest_value - self.least_value
