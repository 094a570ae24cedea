"""What the forms that store a row of probabilities for each pair have in common."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxdp.backend import Tuning
from jaxdp.backend.arrays import nan_where, pick_rows, unit_roundoff, zero_invalid
from jaxdp.backend.shapes import ByEntry, ByState, Flag, MaskByState, Policy, Vector
from jaxdp.forms.base import Form, check_successor_shape

#: Values, with an axis for each factor of a `Factored`.
type Grid = Float[Array, "*axes"]
#: Rows of probabilities along the last axis; and a number, or a truth value, for each row.
type Probabilities = Float[Array, "*rows K"]
type ByRow = Float[Array, "*rows"]
type MaskByRow = Bool[Array, "*rows"]

#: A row's negative entries may add up to this many roundings, and still count as 0.
_NEGATIVE_ROUNDINGS = 64


class Stored(Form):
    """A form whose arrays are `[S, A, K]`."""

    probabilities: ByEntry
    #: A model replaces it by its own.
    tuning: Tuning

    @property
    def shape(self) -> tuple[int, int]:
        return self.probabilities.shape[0], self.probabilities.shape[1]

    @property
    def row_width(self) -> int:
        return self.probabilities.shape[2]

    def normalised(self, used: MaskByState, count: int) -> tuple[Self, ByState]:
        probabilities, totals = normalise_rows(self.probabilities, used)
        return self._with(probabilities=probabilities), totals

    def restrict(self, policy: Policy) -> Self:
        return pick_rows(self, policy)

    def average(self, amounts: ByEntry) -> ByState:
        check_successor_shape(amounts, self.probabilities.shape)
        return (self.probabilities * amounts).sum(-1)

    def _is_clean(self, count: int) -> Flag:
        sums = row_sums(self.probabilities)
        return ((sums.negative == 0) & (sums.positive < 2)).all()

    def _expect_along(self, grid: Grid, axis: int) -> Grid:
        """As a factor of a `Factored`: the expectation over one axis of a grid."""
        return along(self.expect, grid, axis)


def is_large(form: Form, tuning: Tuning) -> bool:
    """Whether the rows are many, and so wide that one more number for each costs little."""
    width = form.row_width
    return width >= tuning.wide_row and math.prod(form.shape) * width >= tuning.large_table


def along(apply: Callable[[Vector], ByState], grid: Grid, axis: int) -> Grid:
    """Apply a factor's method, `[n]` to `[m, 1]`, to every line of the grid along an axis."""
    lines = jnp.moveaxis(grid, axis, 0)
    moved = jax.vmap(apply, 1, 2)(lines.reshape(len(lines), -1))
    return jnp.moveaxis(moved.reshape(-1, *lines.shape[1:]), 0, axis)


class Sums(NamedTuple):
    """The sums of each row's positive entries and of its negative ones."""

    positive: ByRow
    negative: ByRow

    @staticmethod
    def of_each(probabilities: Probabilities) -> Sums:
        """As if every entry were a row."""
        fixed = lax.stop_gradient(probabilities)
        return Sums(clipped(probabilities), jnp.where(fixed < 0, fixed, 0))

    @property
    def totals(self) -> ByRow:
        """NaN if a row has an entry that is not finite, or is negative beyond rounding."""
        rounding = _NEGATIVE_ROUNDINGS * unit_roundoff(self.positive.dtype)
        return nan_where(self.positive, ~((self.negative >= -rounding) & (self.positive < jnp.inf)))


@jax.custom_jvp
def row_sums(probabilities: Probabilities) -> Sums:
    """Both sums in one pass: XLA would store the operand of a lone sum."""
    zero = np.zeros((), probabilities.dtype)
    return lax.reduce(
        Sums.of_each(probabilities),
        Sums._make([zero, zero]),
        lambda first, second: Sums(*map(lax.add, first, second, strict=True)),
        (probabilities.ndim - 1,),
    )


@row_sums.defjvp
def _row_sums_jvp(primals: tuple[ByEntry], tangents: tuple[ByEntry]) -> tuple[Sums, Sums]:
    return jax.jvp(lambda x: Sums(*(part.sum(-1) for part in Sums.of_each(x))), primals, tangents)


@jax.custom_jvp
def clipped(probabilities: Probabilities) -> Probabilities:
    """A negative entry of the size of rounding, as `1 - p - q` gives, counts as 0."""
    return jnp.where(probabilities < 0, 0, probabilities)


clipped.defjvp(lambda primals, tangents: (clipped(*primals), tangents[0]))


def scaled(probabilities: Probabilities, totals: ByRow, used: MaskByRow) -> Probabilities:
    """Divided by their rows' totals; 0 in rows that are invalid or not `used`."""
    good = used & (totals > 0)
    kept = zero_invalid(jnp.where(used, clipped(probabilities), 0), good)
    return kept / jnp.where(good, totals, 1)


@jax.jit
def normalise_rows(probabilities: Probabilities, used: MaskByRow) -> tuple[Probabilities, ByRow]:
    """The rows scaled to sum to 1, and their sums before, as in `Form.normalised`."""
    totals = row_sums(probabilities).totals
    return scaled(probabilities, totals[..., None], used[..., None]), totals
