"""A SciPy matrix as padded rows of a usual length, and a list of the entries beyond them."""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxdp.backend import check_count, check_table
from jaxdp.backend.arrays import take
from jaxdp.backend.convert import as_floats
from jaxdp.backend.shapes import Integer, Policy, T, Vector
from jaxdp.backend.storage import BYTES_PER_NONZERO, MOST_PADDING, TAIL_COST, TAIL_STRIDE

if TYPE_CHECKING:
    from scipy.sparse import sparray


class Tail(NamedTuple):
    """The entries that do not fit the padded rows, in the order of their states."""

    states: Int[Array, " entries"]
    actions: Int[Array, " entries"]
    successors: Int[Array, " entries"]
    probabilities: Float[Array, " entries"]
    #: Where each state's entries begin.
    starts: Int[Array, " S+1"]

    def restrict(self, policy: Policy) -> "Tail":
        chances = jnp.where(take(policy, self.states) == self.actions, self.probabilities, 0)
        return self._replace(actions=jnp.zeros_like(self.actions), probabilities=chances)

    def fold(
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
    matrix: "sparray", num_actions: int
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
    lengths = np.diff(matrix.indptr)
    width = lengths.max()
    if width > MOST_PADDING * lengths.mean():
        # One more slot for every row pays while it takes enough entries out of the tail.
        width = np.quantile(lengths, 1 - 1 / TAIL_COST, method="higher")
    width = max(int(width), 1)
    if (lengths == width).all():
        return columns.reshape(states, actions, width), data.reshape(states, actions, width), None

    row = np.repeat(np.arange(rows, dtype=np.int32), lengths)
    beyond = np.arange(len(row), dtype=matrix.indptr.dtype) - matrix.indptr[row] >= width
    filled = (np.arange(width) < lengths[:, None]).reshape(states, actions, width)
    successors, chances = np.zeros(filled.shape, np.int32), np.zeros(filled.shape, data.dtype)
    successors[filled], chances[filled] = columns[~beyond], data[~beyond]
    state, action = np.divmod(row[beyond], np.int32(actions))
    starts = np.searchsorted(state, np.arange(states + 1)).astype(np.int32)
    tail = Tail._make([state, action, columns[beyond], data[beyond], starts])
    return successors, chances, tail if beyond.any() else None
