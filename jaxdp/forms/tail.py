"""A SciPy matrix as padded rows of a usual length, and a list of the entries beyond them."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, Shaped
lazy from scipy.sparse import sparray

from jaxdp.backend import check_count, check_table
from jaxdp.backend.arrays import take
from jaxdp.backend.convert import as_floats
from jaxdp.backend.shapes import Integer, Policy, Vector
from jaxdp.backend.storage import (
    ALIGNMENT,
    BYTES_PER_NONZERO,
    MOST_PADDED_STATES,
    MOST_PADDING,
    MOST_PADDING_IF_SMALL,
    TAIL_COST,
    TAIL_STRIDE,
)


class Tail(NamedTuple):
    """The entries that do not fit the padded rows, in the order of their states."""

    states: Int[Array, " entries"]
    actions: Int[Array, " entries"]
    successors: Int[Array, " entries"]
    probabilities: Float[Array, " entries"]
    #: Where each state's entries begin.
    starts: Int[Array, " S+1"]

    def restrict(self, policy: Policy) -> Tail:
        chances = jnp.where(take(policy, self.states) == self.actions, self.probabilities, 0)
        return self._replace(actions=jnp.zeros_like(self.actions), probabilities=chances)

    def fold[T](
        self, state: Integer, update: Callable[[T, Int[Array, " n"], Vector], T], start: T
    ) -> T:
        """`update(carry, places, chances)` over one state's entries, a stride at a time."""
        first, end = take(self.starts, state), take(self.starts, state + 1)

        def step(stride: Integer, carry: T) -> T:
            at = first + stride * TAIL_STRIDE + jnp.arange(TAIL_STRIDE, dtype=first.dtype)
            places = jnp.minimum(at, end - 1)
            return update(carry, places, jnp.where(at < end, take(self.probabilities, places), 0))

        strides = (end - first + TAIL_STRIDE - 1) // TAIL_STRIDE
        return lax.fori_loop(jnp.zeros_like(first), strides, step, start)


def split_matrix(
    matrix: sparray, num_actions: int
) -> tuple[Int[np.ndarray, "S A K"], Float[np.ndarray, "S A K"], Tail | None]:
    """The successors and probabilities of the padded rows, and the tail if there is one."""
    if not hasattr(matrix, "tocsr"):
        raise ValueError(f"from_scipy takes a SciPy sparse matrix, not {type(matrix).__name__}")
    (rows, states), actions = matrix.shape, operator.index(num_actions)
    if rows != states * actions or not rows:
        raise ValueError(
            f"with {actions} actions the matrix must have shape [S * {actions}, S], "
            f"not {matrix.shape}"
        )
    check_count(matrix.nnz, "non-zeros", "use from_function")
    check_table(states, actions, BYTES_PER_NONZERO * (1 + matrix.nnz / rows), "use from_function")
    matrix = matrix.tocsr()
    data, columns = as_floats(matrix.data, "the matrix"), np.asarray(matrix.indices, np.int32)
    if len(columns) and not 0 <= columns.min() <= columns.max() < states:
        entry = ((columns < 0) | (columns >= states)).argmax()
        row = np.searchsorted(matrix.indptr, entry, "right") - 1
        raise ValueError(
            f"state {row // actions}, action {row % actions}: a successor is outside the state "
            f"space: {matrix.indices[entry]} is not from 0 to {states - 1}"
        )
    # Most rows are often empty, those of forbidden pairs, so the work follows the others.
    used = np.flatnonzero(matrix.indptr[1:] != matrix.indptr[:-1])
    firsts = matrix.indptr[used]
    lengths = np.diff(firsts, append=matrix.indptr[-1])
    small = states <= MOST_PADDED_STATES
    width = _width(lengths, rows, MOST_PADDING_IF_SMALL if small else MOST_PADDING)
    shape = states, actions, width
    if len(used) == rows and (lengths == width).all():
        return columns.reshape(shape), data.reshape(shape), None

    long = np.flatnonzero(lengths > width)
    extra = lengths[long] - width
    beyond, slots = _runs(firsts[long] + width, extra), _runs(used * width, lengths)
    slots[beyond] = -1
    successors, chances = _scattered(columns, slots, shape), _scattered(data, slots, shape)
    if not len(long):
        return successors, chances, None
    state, action = np.divmod(np.repeat(used[long].astype(np.int32), extra), np.int32(actions))
    starts = np.cumsum(np.bincount(state + 1, minlength=states + 1), dtype=np.int32)
    return successors, chances, Tail._make([state, action, columns[beyond], data[beyond], starts])


def _width(lengths: Int[np.ndarray, " used"], rows: int, most_padding: int) -> int:
    """The slots in each padded row, from the lengths of the rows that are not empty."""
    longest = int(lengths.max(initial=1))
    if longest * rows <= most_padding * int(lengths.sum()):
        return longest
    # One more slot for every row pays while it takes enough entries out of the tail.
    longer, most_in_tail = lengths[lengths > 1], (rows - 1) // TAIL_COST
    return 1 if len(longer) <= most_in_tail else int(np.sort(longer)[-1 - most_in_tail])


def _runs(firsts: Int[np.ndarray, " n"], lengths: Int[np.ndarray, " n"]) -> Int[np.ndarray, " all"]:
    """Ranges with these starts and lengths, one after another."""
    numbers = np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths)
    numbers += np.arange(len(numbers))
    return numbers


def _scattered(
    entries: Shaped[np.ndarray, " all"], slots: Int[np.ndarray, " all"], shape: tuple[int, int, int]
) -> Shaped[np.ndarray, "S A K"]:
    """The entries at their flat slots among zeros, but for those whose slot is -1."""
    size = math.prod(shape)
    memory = np.zeros(size + ALIGNMENT, entries.dtype)
    memory = memory[-memory.ctypes.data % ALIGNMENT // entries.itemsize :]
    memory[slots] = entries
    return memory[:size].reshape(shape)
