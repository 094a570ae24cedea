"""Transitions as a list of successors for each pair."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxdp.backend.arrays import on_cpu, take
from jaxdp.backend.convert import as_array, as_floats, as_indices
from jaxdp.forms.base import Form, draw
from jaxdp.forms.payments import Outcome
from jaxdp.forms.rows import Rows

#: XLA's CPU backend stores a whole gather before it reduces it, but fuses a written-out sum,
#: which is three times as fast. Past this width the longer compilation is not worth it.
_UNROLL_LIMIT = 128


class Sparse(Rows):
    """Pair `(s, a)` leads to `successors[s, a, k]` with chance `probabilities[s, a, k]`.

    Repeated successors add up. `ends[s, a, k]` marks a transition that ends the episode: its
    reward counts and its successor's value does not.
    """

    successors: Array
    ends: Array | None

    def __init__(self, successors: Any, probabilities: Any, ends: Any = None) -> None:
        arrays = {
            "successors": as_indices(successors, "successors"),
            "probabilities": as_floats(probabilities, "probabilities"),
            "ends": None if ends is None else as_array(ends, "ends").astype(bool),
        }
        shapes = {name: array.shape for name, array in arrays.items() if array is not None}
        shape = shapes["successors"]
        if len(shape) != 3 or 0 in shape or set(shapes.values()) != {shape}:
            raise ValueError(f"Sparse takes arrays of one shape [S, A, K], not {shapes}")
        vars(self).update(arrays)

    @staticmethod
    def from_scipy(matrix: Any, num_actions: int) -> "Sparse":
        """From a SciPy sparse matrix `[S * A, S]` whose row `s * A + a` is pair `(s, a)`.

        Memory follows the number of non-zeros, however uneven the rows are.
        """
        from jaxdp.forms.ragged import from_scipy

        return from_scipy(matrix, num_actions)

    @property
    def terms(self) -> Any:
        return self.successors.shape[2]

    def arrivals(self, count: int) -> Any:
        return count_arrivals(self.successors, self.probabilities, count)

    @property
    def _continuing(self) -> Array:
        if self.ends is None:
            return self.probabilities
        return jnp.where(self.ends, 0, self.probabilities)

    def expect(self, values: Array) -> Array:
        return _expect(self.successors, self._continuing, values)

    def strays(self, count: int) -> Any:
        outside = (self.successors < 0) | (self.successors >= count)
        return (outside & (self._continuing != 0)).any(-1)

    def describe_stray(self, state: int, action: int, count: int) -> str:
        possible = self.successors[state, action][self._continuing[state, action] != 0]
        stray = next(int(index) for index in possible if not 0 <= index < count)
        return f"a successor is outside the state space: {stray} is not from 0 to {count - 1}"

    def normalised(self, used: Array, count: int) -> tuple[Form, Array]:
        inside = self._with(successors=jnp.clip(self.successors, 0, count - 1))
        return Rows.normalised(inside, used, count)

    def is_clean(self, count: int) -> Array:
        inside = (self.successors.min() >= 0) & (self.successors.max() < count)
        return super().is_clean(count) & inside

    def ending(self) -> Array | None:
        return None if self.ends is None else jnp.where(self.ends, self.probabilities, 0).sum(-1)

    def expect_at(self, values: Array, state: Array) -> Array:
        arrays = self.successors, self.probabilities, self.ends
        row = Sparse(*jax.tree.map(lambda array: take(array, state)[None], arrays))
        return (row._continuing * take(values, row.successors)).sum(-1)[0]

    def largest(self, values: Array) -> Array:
        def possible(successors: Array, probabilities: Array) -> Array:
            return jnp.where(probabilities > 0, take(values, successors), -jnp.inf)

        return _fold(possible, jnp.maximum, self.successors, self._continuing)

    def sample(self, key: Array, state: Array, action: Array) -> tuple[Array, Any]:
        return self.outcome(key, state, action)[:2]

    def outcome(self, key: Array, state: Array, action: Array) -> Outcome:
        place = (state, action, draw(key, take(self.probabilities, (state, action))))
        ends = self.ends is not None and take(self.ends, place)
        return Outcome(take(self.successors, place), ends, *place[1:])


def count_arrivals(successors: Array, probabilities: Array, count: int) -> Array:
    """How many of these entries can lead to each of `count` states."""
    possible = (probabilities != 0).astype(probabilities.dtype)
    return jnp.zeros(count, possible.dtype).at[successors].add(possible)


def _fold(
    term: Callable[[Array, Array], Array], combine: Any, successors: Array, probabilities: Array
) -> Array:
    """Combine `term(successors, probabilities)` along the last axis."""
    width = successors.shape[-1]
    if width > _UNROLL_LIMIT or not on_cpu():
        return combine.reduce(term(successors, probabilities), axis=-1)
    terms = [term(successors[..., k], probabilities[..., k]) for k in range(width)]
    # In four strands, which the processor overlaps.
    strands = [functools.reduce(combine, terms[first::4]) for first in range(min(width, 4))]
    return functools.reduce(combine, strands)


@jax.custom_jvp
@jax.jit
def _expect(successors: Array, probabilities: Array, values: Array) -> Array:
    return _fold(lambda to, chance: chance * take(values, to), jnp.add, successors, probabilities)


# Written whole, so that the transpose is one scatter and not one for each slot.
_expect.defjvps(
    None,  # type: ignore[arg-type]
    lambda change, _, to, chances, values: (change * take(values, to)).sum(-1),
    lambda change, _, to, chances, values: (chances * take(change, to)).sum(-1),
)
