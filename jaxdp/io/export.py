"""A model's transitions, in any form, as a SciPy matrix."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
lazy from scipy import sparse
lazy from scipy.sparse import csr_array

from jaxdp.backend import bounded_jit, check_count, check_memory, is_traced
from jaxdp.backend.arrays import unit_roundoff
from jaxdp.backend.shapes import Indices
from jaxdp.backend.storage import BYTES_PER_NONZERO
from jaxdp.forms.base import Form, Restricted, Rows
from jaxdp.forms.factored import Factored
from jaxdp.forms.sparse import Ragged
from jaxdp.forms.wrappers import Mixture
from jaxdp.model import MDP
from jaxdp.model.pairs import Table
from jaxdp.model.recomputed import Recomputed

#: A form without stored rows is exported in blocks of about so many entries.
_BLOCK_ENTRIES = 2**22


def to_scipy(mdp: MDP) -> csr_array:
    """A model's transitions as the SciPy matrix that `Sparse.from_scipy` takes.

    Memory follows the number of non-zeros. A `Form` of your own takes `S` expectations, unless it
    defines `rows`.

    Args:
        mdp: A model in any form.

    Returns:
        `[S * A, S]`, with state `s` and action `a` in row `s * A + a`. The rows of forbidden pairs
        and of terminal states are empty. Transitions that end the episode (`ends`) are left out,
        so their rows sum to less than 1.

    Raises:
        ValueError: If the model is traced, or the matrix would not fit the memory.

    Example:
        >>> transitions = [[[0.75, 0.25], [1, 0]], [[0, 1], [1, 0]]]
        >>> mdp = jaxdp.MDP(transitions, [[10, -np.inf], [0, -5]], 0.9)
        >>> jaxdp.io.to_scipy(mdp).toarray().tolist()
        [[0.75, 0.25], [0.0, 0.0], [0.0, 1.0], [1.0, 0.0]]
    """
    if is_traced((mdp, jnp.zeros(()))):
        raise ValueError("a model cannot be exported inside jit, vmap or grad")
    mdp.check_single()
    pairs, count = mdp.pairs, mdp.num_states
    with jax.enable_x64(mdp.dtype == np.float64):
        if isinstance(pairs, Recomputed):
            size = min(max(_BLOCK_ENTRIES // (pairs.sizes[1] * pairs.sizes[2]), 1), count)
            blocks, entries = [], 0
            for start in range(0, count, size):
                # The last block repeats a state, so that all have one shape.
                states = np.minimum(np.arange(start, start + size), count - 1).astype(np.int32)
                block = _table_matrix(_block(pairs, jnp.asarray(states)), count)
                blocks.append(block[: (count - start) * mdp.num_actions])
                _check_entries(entries := entries + block.nnz)
            matrix = sparse.vstack(blocks, "csr")
        else:
            assert isinstance(pairs, Table)
            matrix = _table_matrix(pairs, count)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


@bounded_jit
def _block(pairs: Recomputed, states: Indices) -> Table:
    return pairs.table(states)[0]


def _check_entries(count: int) -> None:
    remedy = "export a smaller model"
    check_count(count, "non-zeros", remedy)
    what = f"a matrix of {count:,} non-zeros or more"
    check_memory(2 * BYTES_PER_NONZERO * count, what, remedy, on_host=True)


def _table_matrix(table: Table, count: int) -> csr_array:
    used = -np.inf < np.asarray(table.rewards).T
    if table.terminal is not None:
        used = used & ~np.asarray(table.terminal)[:, None]
    return _form_matrix(table.form, used, count, table.rewards.dtype)


def _form_matrix(
    form: Form, used: Bool[np.ndarray, "S A"], count: int, dtype: np.dtype
) -> csr_array:
    """The rows of a normalised form among `count` states; empty if their pair is not `used`."""
    if isinstance(form, Restricted):
        states, actions = form.form.shape
        policy = np.asarray(form.policy)
        weights = policy.T if isinstance(form, Mixture) else policy[:, None] == np.arange(actions)
        weights = np.where(used, weights, 0).astype(dtype)
        mixing = weights.ravel(), np.arange(weights.size), np.arange(states + 1) * actions
        matrix = _form_matrix(form.form, weights > 0, count, dtype)
        return sparse.csr_array(mixing, (states, weights.size)) @ matrix
    if isinstance(form, Ragged):
        head = _rows_matrix(Rows(form.successors, form.probabilities), used, count)
        state, action, successors, chances = map(np.asarray, form.tail[:4])
        entries = chances * used[state, action], (state * used.shape[1] + action, successors)
        return head + sparse.csr_array(entries, head.shape)
    if isinstance(form, Factored):
        return _factored_matrix(form, used, dtype)
    # In a user's form, `rows` may be a field.
    rows = form.rows() if callable(form.rows) else None
    return _probed_matrix(form, used, dtype) if rows is None else _rows_matrix(rows, used, count)


def _rows_matrix(rows: Rows, used: Bool[np.ndarray, "S A"], count: int) -> csr_array:

    chances = np.asarray(rows.probabilities)
    kept = (chances > 0) & used[..., None]
    if rows.ends is not None:
        kept &= ~np.asarray(rows.ends)
    starts = np.append(0, np.cumsum(kept.sum(-1)))
    _check_entries(int(starts[-1]))
    entries = chances[kept], np.asarray(rows.successors)[kept], starts.astype(np.int32)
    return sparse.csr_array(entries, (used.size, count))


def _factored_matrix(form: Factored, used: Bool[np.ndarray, "S A"], dtype: np.dtype) -> csr_array:
    """Each pair's row is the outer product of a row of each factor."""
    factors = [
        sparse.eye_array(size, dtype=dtype, format="csr")
        if factor is None
        else _form_matrix(factor, np.ones(factor.shape, bool), size, dtype)
        for factor, size in zip(form.factors, form.sizes, strict=True)
    ]
    reached, places = np.unique(np.asarray(form.afterstate)[used], return_inverse=True)
    origins = np.unravel_index(reached, [factor.shape[0] for factor in factors])
    lengths = np.prod([np.diff(f.indptr)[at] for f, at in zip(factors, origins, strict=True)], 0)
    _check_entries(int(lengths[places].sum()))
    # One factor at a time, each entry so far splits into those of its row of that factor.
    row, column = np.arange(len(reached)), np.zeros(len(reached), np.int32)
    chance = np.ones(len(reached), dtype)
    for factor, origin in zip(factors, origins, strict=True):
        split = factor[origin[row]].tocoo()
        row, chance = row[split.row], chance[split.row] * split.data
        column = column[split.row] * factor.shape[1] + split.col
    # A last, empty row serves the pairs that are not used.
    matrix = sparse.csr_array((chance, (row, column)), (len(reached) + 1, form.shape[0]))
    picked = np.full(used.size, len(reached))
    picked[used.ravel()] = places
    return matrix[picked]


def _probed_matrix(form: Form, used: Bool[np.ndarray, "S A"], dtype: np.dtype) -> csr_array:
    """A column at a time: the expectation of a value of 1 in one state, and of 0 elsewhere."""
    count = len(used)
    size = min(max(_BLOCK_ENTRIES // used.size, 1), count)
    blocks, entries, least = [], 0, 0.0
    for start in range(0, count, size):
        probes = jnp.asarray(np.eye(size, count, start, dtype))
        columns = np.asarray(_expect_each(form, probes))[: count - start]
        columns = np.where(used, columns, 0).reshape(-1, used.size)
        # An expectation by FFT, say, leaves rounding of either sign where there is no chance.
        least = 8 * unit_roundoff(dtype) if (columns < 0).any() else least
        blocks.append(sparse.csr_array(np.where(columns > least, columns, 0)))
        _check_entries(entries := entries + blocks[-1].nnz)
    matrix = sparse.vstack(blocks, "csr").T.tocsr()
    matrix.data[matrix.data <= least] = 0
    return matrix


@bounded_jit
def _expect_each(form: Form, values: Float[Array, "n S"]) -> Float[Array, "n S A"]:
    return jax.vmap(form.expect)(values)
