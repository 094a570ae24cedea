"""Transitions as one array."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxdp.backend.arrays import HIGHEST, on_cpu, take
from jaxdp.forms.base import draw
from jaxdp.forms.rows import Rows

_LARGE = 2**16


class Dense(Rows):
    """`probabilities[s, a, t]`, the chance that action `a` leads from state `s` to `t`."""

    @property
    def terms(self) -> Any:
        return self.terms_among(jnp.ones(self.shape, bool))

    def terms_among(self, used: Array) -> Any:
        # Adding a zero is exact, so only the fullest row's other entries count.
        entries = jnp.ceil(jnp.minimum(lax.stop_gradient(self.probabilities), 1)).sum(-1)
        return jnp.where(used, entries, 0).max()

    def arrivals(self, count: int) -> Any:
        return (self.probabilities != 0).sum((0, 1), dtype=self.probabilities.dtype)

    def expect(self, values: Array) -> Array:
        rows = self.probabilities.reshape(-1, values.size)
        precision: Any = HIGHEST
        if on_cpu() and rows.size > _LARGE:
            # Naming the arithmetic asks for the same full precision. With HIGHEST, JAX 0.12's
            # CPU backend multiplies a matrix by a vector in a scalar loop, at a quarter the speed.
            precision = "F64_F64_F64" if values.dtype == jnp.float64 else "F32_F32_F32"
        return jnp.dot(rows, values, precision=precision).reshape(self.shape)

    def expect_at(self, values: Array, state: Array) -> Array:
        return jnp.dot(take(self.probabilities, state), values, precision=HIGHEST)

    def largest(self, values: Array) -> Array:
        return jnp.where(self.probabilities > 0, values[None, None], -jnp.inf).max(-1)

    def sample(self, key: Array, state: Array, action: Array) -> tuple[Array, Any]:
        return draw(key, take(self.probabilities, (state, action))), False
