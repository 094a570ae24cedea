"""Transitions as one array."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import PRNGKeyArray

from jaxdp.backend.arrays import HIGHEST, take
from jaxdp.backend.shapes import ByEntry, ByState, Integer, MaskByState, Number, Values
from jaxdp.forms.base import AtState, Entries, Rows, draw
from jaxdp.forms.rows import Grid, Stored


class Dense(Stored):
    """`probabilities[s, a, t]`, the chance that action `a` leads from state `s` to `t`."""

    def rows(self) -> Rows:
        successors = lax.broadcasted_iota(jnp.int32, self.probabilities.shape, 2)
        return Rows(successors, self.probabilities)

    def _entries(self) -> Entries:
        return Entries(None, self.probabilities)

    @property
    def terms(self) -> Number:
        return self.terms_among(jnp.ones(self.shape, bool))

    def terms_among(self, used: MaskByState) -> Number:
        # Adding a zero is exact, so only the fullest row's other entries count.
        entries = jnp.ceil(jnp.minimum(lax.stop_gradient(self.probabilities), 1)).sum(-1)
        return jnp.where(used, entries, 0).max()

    def arrivals(self, count: int) -> Values:
        return (self.probabilities != 0).sum((0, 1), dtype=self.probabilities.dtype)

    def expect(self, values: Values) -> ByState:
        rows = self.probabilities.reshape(-1, values.size)
        named = "F64_F64_F64" if values.dtype == jnp.float64 else "F32_F32_F32"
        precision = named if rows.size > self.tuning.named_arithmetic_from else HIGHEST
        return jnp.dot(rows, values, precision=precision).reshape(self.shape)

    def expect_at(self, values: Values, state: Integer) -> AtState:
        return jnp.dot(take(self.probabilities, state), values, precision=HIGHEST)

    def largest(self, values: Values) -> ByState:
        return jnp.where(self.probabilities > 0, values[None, None], -jnp.inf).max(-1)

    def sample(self, key: PRNGKeyArray, state: Integer, action: Integer) -> tuple[Integer, bool]:
        return draw(key, take(self.probabilities, (state, action))), False

    def _expect_along(self, grid: Grid, axis: int) -> Grid:
        matrix = self.probabilities[:, 0]
        if axis == grid.ndim - 1:
            return jnp.dot(grid, matrix.T, precision=HIGHEST)
        return jnp.moveaxis(jnp.tensordot(matrix, grid, (1, axis), precision=HIGHEST), 0, axis)

    def _for_users(self) -> ByEntry:
        return self.probabilities
