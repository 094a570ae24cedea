"""Transitions as a list of successors for each pair."""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Int, PRNGKeyArray
lazy from scipy.sparse import sparray

from jaxdp.backend.arrays import pick_rows, take
from jaxdp.backend.convert import as_array, as_floats, as_indices
from jaxdp.backend.shapes import (
    ByEntry,
    ByState,
    Flag,
    Integer,
    MaskByState,
    Number,
    Numbers,
    Policy,
    Scalar,
    Values,
    Vector,
)
from jaxdp.backend.storage import PARTIAL_SUMS
from jaxdp.backend.tuning import CPU, Tuning
from jaxdp.forms.audit import is_foreign
from jaxdp.forms.base import AtState, Entries, Rows, check_successor_shape, draw
from jaxdp.forms.payments import Outcome, Payments, Sample
from jaxdp.forms.rows import Probabilities, Stored, Sums, row_sums, scaled
from jaxdp.forms.tail import Tail, split_matrix

type Indices = Int[Array, "*rows K"]


class Sparse(Stored):
    """Transitions as a row of `K` possible successors for each state and action.

    Repeated successors add up, and a short row is padded with probabilities of 0. Rewards by
    successor are `[S, A, K]`.

    Args:
        successors: The flat index `[S, A, K]` of each next state.
        probabilities: The chance `[S, A, K]` of each.
        ends: A mask `[S, A, K]` of the transitions that end the episode. Their rewards count,
            and their successors' values do not.

    Raises:
        ValueError: If the arrays differ in shape, or the successors are not integers.

    Example:
        >>> form = jaxdp.Sparse([[[0, 1]], [[1, 1]]], [[[0.5, 0.5]], [[1.0, 0.0]]])
        >>> form.expect(jnp.array([10.0, 20.0])).tolist()
        [[15.0], [20.0]]
    """

    successors: Int[Array, "S A K"]
    ends: Bool[Array, "S A K"] | None

    def __init__(
        self, successors: Numbers, probabilities: Numbers, ends: Numbers | None = None
    ) -> None:
        arrays = {
            "successors": as_indices(successors, "successors"),
            "probabilities": as_floats(probabilities, "probabilities"),
            "ends": None if ends is None else as_array(ends, "ends").astype(bool),
        }
        shapes = {name: array.shape for name, array in arrays.items() if array is not None}
        shape = shapes["successors"]
        if len(shape) != 3 or 0 in shape or set(shapes.values()) != {shape}:
            raise ValueError(f"Sparse takes arrays of one shape [S, A, K], not {shapes}")
        vars(self).update(arrays, tuning=CPU)

    @staticmethod
    def from_scipy(matrix: sparray, num_actions: int) -> FromMatrix:
        """The transitions in a SciPy sparse matrix.

        Memory follows the number of non-zeros, however uneven the rows are.

        Args:
            matrix: `[S * A, S]`, with state `s` and action `a` in row `s * A + a`.
            num_actions: `A`.

        Returns:
            A `Sparse` whose rewards by successor are `[S, A, S]`, like the matrix.

        Raises:
            ValueError: If the matrix is not SciPy's, has another shape, or is too large.

        Example:
            >>> from scipy import sparse
            >>> jaxdp.Sparse.from_scipy(sparse.csr_array(np.full((6, 2), 0.5)), 3).shape
            (2, 3)
        """
        successors, probabilities, tail = split_matrix(matrix, num_actions)
        head = vars(Sparse(successors, probabilities))
        return FromMatrix(**head, tail=None) if tail is None else Ragged(**head, tail=tail)

    def rows(self) -> Rows | None:
        return Rows(self.successors, self.probabilities, self.ends)

    def _entries(self) -> Entries | None:
        return None if is_foreign(self) else Entries(self.successors, self.probabilities, self.ends)

    @property
    def terms(self) -> Number:
        return self.successors.shape[2]

    def arrivals(self, count: int) -> Values:
        return _count_arrivals(self.successors, self.probabilities, count)

    @property
    def _continuing(self) -> ByEntry:
        if self.ends is None:
            return self.probabilities
        return jnp.where(self.ends, 0, self.probabilities)

    def expect(self, values: Values) -> ByState:
        return _expect(self.successors, self._continuing, values, self.tuning)

    def strays(self, count: int) -> MaskByState:
        outside = (self.successors < 0) | (self.successors >= count)
        return (outside & (self._continuing != 0)).any(-1)

    def describe_stray(self, state: int, action: int, count: int) -> str:
        possible = self.successors[state, action][self._continuing[state, action] != 0]
        stray = next(int(index) for index in possible if not 0 <= index < count)
        return f"a successor is outside the state space: {stray} is not from 0 to {count - 1}"

    def normalised(self, used: MaskByState, count: int) -> tuple[Self, ByState]:
        inside = self._with(successors=jnp.clip(self.successors, 0, count - 1))
        return Stored.normalised(inside, used, count)

    def _is_clean(self, count: int) -> Flag:
        inside = (self.successors.min() >= 0) & (self.successors.max() < count)
        return super()._is_clean(count) & inside

    def ending(self) -> ByState | None:
        return None if self.ends is None else jnp.where(self.ends, self.probabilities, 0).sum(-1)

    def expect_at(self, values: Values, state: Integer) -> AtState:
        arrays = self.successors, self.probabilities, self.ends
        row = Sparse(*jax.tree.map(lambda array: take(array, state)[None], arrays))
        return (row._continuing * take(values, row.successors)).sum(-1)[0]

    def largest(self, values: Values) -> ByState:
        possible = functools.partial(_if_possible, values)
        return _fold(possible, jnp.maximum, self.successors, self._continuing, self.tuning)

    def sample(self, key: PRNGKeyArray, state: Integer, action: Integer) -> Sample:
        return self.outcome(key, state, action)[:2]

    def outcome(self, key: PRNGKeyArray, state: Integer, action: Integer) -> Outcome:
        place = (state, action, draw(key, take(self.probabilities, (state, action))))
        ends = self.ends is not None and take(self.ends, place)
        return Outcome(take(self.successors, place), ends, *place[1:])


class FromMatrix(Sparse):
    """A matrix as padded rows. Users do not know that layout, so their rewards are `[S, A, S]`."""

    tail: Tail | None

    def average(self, amounts: ByEntry) -> ByState:
        return super().average(self.payments(amounts).rows)

    def payments(self, amounts: ByEntry) -> Payments:
        check_successor_shape(amounts, (*self.shape, self.shape[0]))
        return Payments(jnp.take_along_axis(amounts, self.successors, -1))


class Ragged(FromMatrix):
    """A matrix whose rows differ widely in length: padded rows, and a tail beyond them."""

    tail: Tail

    def _by_pair(
        self, amounts: Vector, combine: Callable[..., Vector] = jax.ops.segment_sum
    ) -> ByState:
        """Combine an amount for each entry of the tail."""
        states, actions = self.shape
        rows = self.tail.states * actions + self.tail.actions
        return combine(amounts, rows, states * actions, indices_are_sorted=True).reshape(self.shape)

    def rows(self) -> None:
        return None

    def _entries(self) -> Entries:
        return Entries(self.successors, self.probabilities, tail=self.tail)

    @property
    def row_width(self) -> int:
        return 0

    @property
    def terms(self) -> Number:
        return super().terms + self._by_pair(jnp.ones_like(self.tail.states)).max()

    def arrivals(self, count: int) -> Values:
        tail = self.tail
        return super().arrivals(count) + _count_arrivals(tail.successors, tail.probabilities, count)

    def expect(self, values: Values) -> ByState:
        head, tail = super().expect(values), self.tail
        return head + self._by_pair(tail.probabilities * take(values, tail.successors))

    def normalised(self, used: MaskByState, count: int) -> tuple[Self, ByState]:
        head, tail = self.probabilities, self.tail.probabilities
        parts = zip(row_sums(head), Sums.of_each(tail), strict=True)
        totals = Sums(*(part + self._by_pair(rest) for part, rest in parts)).totals
        pairs = self.tail.states, self.tail.actions
        tail = scaled(tail, take(totals, pairs), take(used, pairs))
        head = scaled(head, totals[..., None], used[..., None])
        return self._with(probabilities=head, tail=self.tail._replace(probabilities=tail)), totals

    def restrict(self, policy: Policy) -> Self:
        tail = self.tail.restrict(policy)
        return pick_rows(self._with(tail=None), policy)._with(tail=tail)

    def expect_at(self, values: Values, state: Integer) -> AtState:
        def add(total: AtState, places: Indices, chances: Vector) -> AtState:
            next_values = take(values, take(self.tail.successors, places))
            return total.at[take(self.tail.actions, places)].add(chances * next_values)

        return self.tail.fold(state, add, super().expect_at(values, state))

    def average(self, amounts: ByEntry) -> ByState:
        head = super().average(amounts)
        return head + self._by_pair(self.tail.probabilities * take(amounts, self.tail[:3]))

    def payments(self, amounts: ByEntry) -> Payments:
        return super().payments(amounts)._replace(tail=take(amounts, self.tail[:3]))

    def largest(self, values: Values) -> ByState:
        head = super().largest(values)
        possible = _if_possible(values, self.tail.successors, self.tail.probabilities)
        return jnp.maximum(head, self._by_pair(possible, jax.ops.segment_max))

    def outcome(self, key: PRNGKeyArray, state: Integer, action: Integer) -> Outcome:
        """Reservoir sampling: each stride of the tail may replace the entry drawn so far."""
        key, for_tail = jax.random.split(key)
        in_row, tail = super().outcome(key, state, action), lax.stop_gradient(self.tail)

        def offer(drawn: _Drawn, places: Indices, chances: Vector) -> _Drawn:
            key, held, weight = drawn
            key, now = jax.random.split(key)
            own = take(tail.actions, places) == action
            weights = jnp.append(jnp.where(own, chances, 0), weight)
            return key, jnp.append(places, held)[draw(now, weights)], weights.sum()

        weight = lax.stop_gradient(take(self.probabilities, (state, action)).sum())
        place = tail.fold(state, offer, (for_tail, jnp.int32(-1), weight))[1]
        successor = take(tail.successors, jnp.maximum(place, 0))
        return in_row._replace(
            successor=jnp.where(place < 0, in_row.successor, successor),
            slot=jnp.where(place < 0, in_row.slot, self.successors.shape[2] + place),
        )


#: A key, the place in the tail that is drawn so far or -1, and the probability seen so far.
type _Drawn = tuple[PRNGKeyArray, Integer, Scalar]


def _count_arrivals(successors: Indices, probabilities: Probabilities, count: int) -> Values:
    """How many of these entries can lead to each of `count` states."""
    possible = (probabilities != 0).astype(probabilities.dtype)
    return jnp.zeros(count, possible.dtype).at[successors].add(possible)


def _if_possible(values: Values, successors: Indices, chances: Probabilities) -> Probabilities:
    return jnp.where(chances > 0, take(values, successors), -jnp.inf)


def _fold(
    term: Callable[..., ByState], combine: Any, to: Indices, chances: ByEntry, tuning: Tuning
) -> ByState:
    """Combine `term(to, chances)` along each row, by a ufunc of `jax.numpy`."""
    width = to.shape[-1]
    if width > tuning.unrolled_row:
        return combine.reduce(term(to, chances), axis=-1)
    terms = [term(to[..., k], chances[..., k]) for k in range(width)]
    parts = [terms[first::PARTIAL_SUMS] for first in range(min(width, PARTIAL_SUMS))]
    return functools.reduce(combine, [functools.reduce(combine, part) for part in parts])


@jax.custom_jvp
@jax.jit
def _expect(successors: Indices, chances: ByEntry, values: Values, tuning: Tuning) -> ByState:
    return _fold(lambda to, chance: chance * take(values, to), jnp.add, successors, chances, tuning)


# These are not unrolled, so that the transpose is one scatter and not one for each slot.
_expect.defjvps(
    None,  # type: ignore[arg-type]
    lambda change, _, to, chances, values, tuning: (change * take(values, to)).sum(-1),
    lambda change, _, to, chances, values, tuning: (chances * take(change, to)).sum(-1),
    None,  # type: ignore[arg-type]
)
