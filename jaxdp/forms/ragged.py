"""A `Sparse` whose rows differ widely in length, as those of a SciPy matrix may."""

import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdp.backend.arrays import pick_rows, take
from jaxdp.backend.convert import as_floats
from jaxdp.backend.limits import check_count, check_table
from jaxdp.forms.base import Form, check_successor_shape, draw
from jaxdp.forms.payments import Outcome, Payments
from jaxdp.forms.rows import Sums, row_sums, scaled
from jaxdp.forms.sparse import Sparse, count_arrivals

#: What an entry of the tail costs, in entries of the padded rows.
_TAIL_COST = 4
_STRIDE = 64


class Tail(NamedTuple):
    """The entries `[T]` that do not fit the padded rows, in the order of their states."""

    states: Array
    actions: Array
    successors: Array
    probabilities: Array
    #: `[S + 1]`: where each state's entries begin.
    starts: Array


class Ragged(Sparse):
    """Padded rows of a usual length, and a list of the entries beyond them."""

    tail: Tail | None

    def __init__(self, head: Sparse, tail: Tail | None) -> None:
        vars(self).update(vars(head), tail=tail)

    def _by_pair(self, amounts: Array, combine: Any = jax.ops.segment_sum) -> Array:
        assert self.tail is not None
        states, actions = self.shape
        rows = self.tail.states * actions + self.tail.actions
        return combine(amounts, rows, states * actions, indices_are_sorted=True).reshape(self.shape)

    @property
    def width(self) -> int:
        return super().width if self.tail is None else 0

    @property
    def terms(self) -> Any:
        if self.tail is None:
            return super().terms
        return super().terms + self._by_pair(jnp.ones_like(self.tail.states)).max()

    def arrivals(self, count: int) -> Any:
        head, tail = super().arrivals(count), self.tail
        if tail is None:
            return head
        return head + count_arrivals(tail.successors, tail.probabilities, count)

    def expect(self, values: Array) -> Array:
        head, tail = super().expect(values), self.tail
        if tail is None:
            return head
        return head + self._by_pair(tail.probabilities * take(values, tail.successors))

    def normalised(self, used: Array, count: int) -> tuple[Form, Array]:
        if self.tail is None:
            return super().normalised(used, count)
        head, tail = self.probabilities, self.tail.probabilities
        parts = zip(row_sums(head), Sums.of_each(tail), strict=True)
        totals = Sums(*(part + self._by_pair(rest) for part, rest in parts)).totals
        pairs = self.tail.states, self.tail.actions
        rest = self.tail._replace(
            probabilities=scaled(tail, take(totals, pairs), take(used, pairs))
        )
        head = scaled(head, totals[..., None], used[..., None])
        return self._with(probabilities=head, tail=rest), totals

    def restrict(self, policy: Array) -> Form:
        tail = self.tail
        if tail is not None:
            chances = jnp.where(take(policy, tail.states) == tail.actions, tail.probabilities, 0)
            tail = tail._replace(actions=jnp.zeros_like(tail.actions), probabilities=chances)
        return Ragged(pick_rows(self._with(tail=None), policy), tail)

    def _fold_tail(self, state: Array, update: Any, start: Any) -> Any:
        """`update(carry, places, chances)` over one state's part of the tail, by strides."""
        tail = self.tail
        if tail is None:
            return start
        first, end = take(tail.starts, state), take(tail.starts, state + 1)

        def step(stride: Array, carry: Any) -> Any:
            at = first + stride * _STRIDE + jnp.arange(_STRIDE, dtype=first.dtype)
            places = jnp.minimum(at, end - 1)
            return update(carry, places, jnp.where(at < end, take(tail.probabilities, places), 0))

        return lax.fori_loop(
            jnp.zeros_like(first), (end - first + _STRIDE - 1) // _STRIDE, step, start
        )

    def expect_at(self, values: Array, state: Array) -> Array:
        def add(total: Array, places: Array, chances: Array) -> Array:
            assert self.tail is not None
            actions, successors = (
                take(self.tail.actions, places),
                take(self.tail.successors, places),
            )
            return total.at[actions].add(chances * take(values, successors))

        return self._fold_tail(state, add, super().expect_at(values, state))

    def average(self, amounts: Array) -> Array:
        payments = self.payments(amounts)
        head = super().average(payments.rows)
        if self.tail is None or payments.tail is None:
            return head
        return head + self._by_pair(self.tail.probabilities * payments.tail)

    def payments(self, amounts: Array) -> Payments:
        check_successor_shape(amounts, (*self.shape, self.shape[0]))
        rows = jnp.take_along_axis(amounts, self.successors, -1)
        return Payments(rows, None if self.tail is None else take(amounts, self.tail[:3]))

    def largest(self, values: Array) -> Array:
        head, tail = super().largest(values), self.tail
        if tail is None:
            return head
        possible = jnp.where(tail.probabilities > 0, take(values, tail.successors), -jnp.inf)
        return jnp.maximum(head, self._by_pair(possible, jax.ops.segment_max))

    def outcome(self, key: Array, state: Array, action: Array) -> Outcome:
        first, rest = jax.random.split(key)
        in_row, tail = super().outcome(first, state, action), self.tail
        if tail is None:
            return in_row

        def offer(carry: Any, places: Array, chances: Array) -> Any:
            key, held, weight = carry
            key, now = jax.random.split(key)
            weights = jnp.append(
                jnp.where(take(tail.actions, places) == action, chances, 0), weight
            )
            return key, jnp.append(places, held)[draw(now, weights)], weights.sum()

        weight = lax.stop_gradient(take(self.probabilities, (state, action)).sum())
        place = lax.stop_gradient(self)._fold_tail(state, offer, (rest, jnp.int32(-1), weight))[1]
        successor = take(tail.successors, jnp.maximum(place, 0))
        return in_row._replace(
            successor=jnp.where(place < 0, in_row.successor, successor),
            slot=jnp.where(place < 0, in_row.slot, self.successors.shape[2] + place),
        )


def from_scipy(matrix: Any, num_actions: int) -> Ragged:
    if not hasattr(matrix, "tocsr"):
        raise ValueError(f"from_scipy takes a SciPy sparse matrix, not {type(matrix).__name__}")
    (rows, states), actions = matrix.shape, operator.index(num_actions)
    if rows != states * actions or not rows:
        raise ValueError(
            f"with {actions} actions the matrix must have shape [S * {actions}, S], "
            f"not {matrix.shape}"
        )
    check_count(matrix.nnz, "non-zeros", "use from_function")
    check_table(states, actions, 24 * (1 + matrix.nnz / rows), "use from_function")
    matrix = matrix.tocsr()
    data, columns = (
        as_floats(matrix.data, "the matrix"),
        matrix.indices.astype(np.int32, copy=False),
    )
    if len(columns) and not 0 <= columns.min() <= columns.max() < states:
        entry = ((columns < 0) | (columns >= states)).argmax()
        row = np.searchsorted(matrix.indptr, entry, "right") - 1
        raise ValueError(
            f"state {row // actions}, action {row % actions}: a successor is outside the state "
            f"space: {matrix.indices[entry]} is not from 0 to {states - 1}"
        )
    lengths = np.diff(matrix.indptr)
    # One more slot for every row pays while it takes enough entries out of the tail.
    width = max(int(np.quantile(lengths, 1 - 1 / _TAIL_COST, method="higher")), 1)
    if lengths.max() <= 2 * lengths.mean():
        width = max(int(lengths.max()), 1)
    if (lengths == width).all():
        return Ragged(Sparse(*(x.reshape(states, actions, width) for x in (columns, data))), None)

    row = np.repeat(np.arange(rows, dtype=np.int32), lengths)
    beyond = np.arange(len(row), dtype=matrix.indptr.dtype) - matrix.indptr[row] >= width
    filled = (np.arange(width) < lengths[:, None]).reshape(states, actions, width)
    successors, chances = np.zeros(filled.shape, np.int32), np.zeros(filled.shape, data.dtype)
    successors[filled], chances[filled] = columns[~beyond], data[~beyond]
    if not beyond.any():
        return Ragged(Sparse(successors, chances), None)
    state, action = np.divmod(row[beyond], np.int32(actions))
    starts = np.searchsorted(state, np.arange(states + 1)).astype(np.int32)
    tail = Tail(state, action, columns[beyond], data[beyond], starts)  # type: ignore[arg-type]
    return Ragged(Sparse(successors, chances), tail)
