"""What the forms that store a row of probabilities for each pair have in common."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdp.backend.arrays import nan_where, pick_rows, unit_roundoff, zero_invalid
from jaxdp.forms.base import Form, Rescaled, check_successor_shape

#: From this many entries a table outgrows the cache, and each copy or pass that is spared counts.
LARGE_TABLE = 2**21


class Rows(Form):
    """Every array is `[S, A, K]`."""

    probabilities: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.probabilities.shape[0], self.probabilities.shape[1]

    @property
    def width(self) -> int:
        return self.probabilities.shape[2]

    def normalised(self, used: Array, count: int) -> tuple[Form, Array]:
        probabilities, totals = normalise_rows(self.probabilities, used)
        return self._with(probabilities=probabilities), totals

    def is_clean(self, count: int) -> Array:
        """Whether every row, used or not, is safe to compute with once it is scaled."""
        sums = row_sums(self.probabilities)
        return ((sums.negative == 0) & (sums.positive < 2)).all()

    def restrict(self, policy: Array) -> Form:
        return pick_rows(self, policy)

    def average(self, amounts: Array) -> Array:
        check_successor_shape(amounts, self.probabilities.shape)
        return (self.probabilities * amounts).sum(-1)


def row_width(form: Form) -> int:
    """The entries stored for each pair, if every array of the form begins with the axes `[S, A]`,
    so that some states' rows can be taken out; otherwise 0."""
    if isinstance(form, Rescaled):
        return row_width(form.form)
    return form.width if isinstance(form, Rows) else 0


def is_large(form: Form) -> bool:
    """Whether the rows are many, and so wide that one more number for each costs little."""
    width = row_width(form)
    return width >= 8 and math.prod(form.shape) * width >= LARGE_TABLE


class Sums(NamedTuple):
    """Of each row's positive entries and of its negative ones."""

    positive: Array
    negative: Array

    @staticmethod
    def of_each(probabilities: Array) -> "Sums":
        """As if every entry were a row."""
        fixed = lax.stop_gradient(probabilities)
        return Sums(clipped(probabilities), jnp.where(fixed < 0, fixed, 0))

    @property
    def totals(self) -> Array:
        """NaN if a row has an entry that is not finite, or is negative beyond rounding."""
        rounding = 64 * unit_roundoff(self.positive.dtype)
        return nan_where(self.positive, ~((self.negative >= -rounding) & (self.positive < jnp.inf)))


@jax.custom_jvp
def row_sums(probabilities: Array) -> Sums:
    """Along the last axis, in one pass: XLA would store the operand of a lone sum."""
    zero = np.zeros((), probabilities.dtype)
    return lax.reduce(
        Sums.of_each(probabilities),
        Sums._make([zero, zero]),
        lambda first, second: Sums(*map(lax.add, first, second)),
        (probabilities.ndim - 1,),
    )


@row_sums.defjvp
def _row_sums_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    def plainly(probabilities: Array) -> Sums:
        return Sums(*(part.sum(-1) for part in Sums.of_each(probabilities)))

    return jax.jvp(plainly, primals, tangents)


@jax.custom_jvp
def clipped(probabilities: Array) -> Array:
    """A negative entry of the size of rounding, as `1 - p - q` gives, counts as 0."""
    return jnp.where(probabilities < 0, 0, probabilities)


clipped.defjvp(lambda primals, tangents: (clipped(*primals), tangents[0]))


def scaled(probabilities: Array, totals: Array, used: Array) -> Array:
    """Divided by their rows' totals; 0 in rows that are invalid or not `used`."""
    good = used & (totals > 0)
    return zero_invalid(jnp.where(used, clipped(probabilities), 0), good) / jnp.where(
        good, totals, 1
    )


@jax.jit
def normalise_rows(probabilities: Array, used: Array) -> tuple[Array, Array]:
    """`Form.normalised` for probabilities whose last axis is the row."""
    totals = row_sums(probabilities).totals
    return scaled(probabilities, totals[..., None], used[..., None]), totals
