"""Models from QuantEcon and pymdptoolbox, neither of which is imported, and a matrix for SciPy."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxdp.backend import bounded_jit, check_count, check_memory, check_table, is_traced
from jaxdp.backend.arrays import unit_roundoff
from jaxdp.backend.shapes import Indices, Number, Numbers
from jaxdp.backend.storage import BYTES_PER_NONZERO
from jaxdp.forms.base import Form, Restricted, Rows
from jaxdp.forms.factored import Factored
from jaxdp.forms.sparse import Ragged
from jaxdp.forms.wrappers import Mixture
from jaxdp.io.entries import from_entries
from jaxdp.model import MDP, Labels, Sparse
from jaxdp.model.pairs import Table
from jaxdp.model.recomputed import Recomputed

if TYPE_CHECKING:
    from quantecon.markov import DiscreteDP
    from scipy.sparse import csr_array, sparray

Matrix: TypeAlias = "np.ndarray | sparray"
Matrices: TypeAlias = "np.ndarray | Sequence[Matrix]"

#: A form without stored rows is exported in blocks of about so many entries.
_BLOCK_ENTRIES = 2**22


def from_quantecon(ddp: "DiscreteDP") -> MDP:
    """Build a model from QuantEcon's `DiscreteDP`.

    Args:
        ddp: In its product form or its state-action pairs form.

    Returns:
        A model whose labels are `ddp.state_values` and `ddp.action_values`. The states stay on
        one axis, so a state whose value is a row is labelled by that row as text, "(0, 1.5)".

    Raises:
        ValueError: If the model is not valid, or its values cannot serve as labels.
    """
    values, actions = _labels(ddp, "state_values", 1), _labels(ddp, "action_values", 2)
    states = None if values is None else {"state": values}
    if getattr(ddp, "s_indices", None) is None:
        return MDP(ddp.Q, ddp.R, ddp.beta, states=states, actions=actions)
    pairs = ddp.s_indices, ddp.a_indices
    return from_pairs(*pairs, ddp.R, ddp.Q, ddp.beta, states=states, actions=actions)


def _labels(ddp: "DiscreteDP", name: str, most_axes: int) -> Labels | None:
    """Real numbers with at most so many axes stay numbers; other values become text."""
    if getattr(ddp, name, None) is None:
        return None
    values = np.array(getattr(ddp, name))
    if values.ndim > 1 and (values.ndim > most_axes or values.dtype.kind not in "biuf"):
        rows = values.reshape(len(values), -1).astype(str)
        values = np.array([f"({', '.join(row)})" for row in rows])
    try:
        return Labels.of(values if values.dtype.kind in "biuf" else values.astype(str), name)
    except ValueError as error:
        raise ValueError(f"{error}; to go by indices instead, set ddp.{name} = None") from None


def from_pairs(
    states: Numbers,
    actions: Numbers,
    rewards: Numbers,
    matrix: Matrix,
    discount: Number | None,
    /,
    **options: Any,
) -> MDP:
    """Build a sparse model from a list of `L` state-action pairs, in any order.

    Args:
        states: Each pair's state index, `[L]`.
        actions: Each pair's action index, `[L]`.
        rewards: Each pair's expected reward, `[L]`.
        matrix: Each pair's probabilities of the next state, `[L, S]`, dense or SciPy sparse.
        discount: From 0 to 1, or None for the average reward.
        **options: Further keywords for `MDP`, such as `terminal` or the labels `states`.

    Returns:
        A model in which the pairs that are not listed are forbidden.

    Raises:
        ValueError: If a pair is out of range or listed twice, or the model is not valid.

    Example:
        >>> rows = np.array([[1.0, 0.0], [0.0, 1.0], [1.0, 0.0]])
        >>> jaxdp.io.from_pairs([0, 0, 1], [0, 1, 0], [1.0, 0.0, 5.0], rows, 0.9).allowed.tolist()
        [[True, True], [True, False]]
    """
    from scipy import sparse

    matrix, states, actions = sparse.csr_array(matrix), np.asarray(states), np.asarray(actions)
    count, width = matrix.shape[1], int(actions.max()) + 1
    if options.get("actions") is not None:  # The last actions may be in no pair.
        width = max(width, len(Labels.of(options["actions"], "actions")))
    if (outside := (states < 0) | (states >= count) | (actions < 0)).any():
        pair = f"state {states[outside][0]}, action {actions[outside][0]}"
        raise ValueError(f"{pair}: no such pair among {count} states")
    check_table(count, width, 40, "number each state's actions from 0")
    rows = states.astype(np.int64) * width + actions
    if not (np.diff(rows) > 0).all():
        order = np.argsort(rows, kind="stable")
        rows, matrix, rewards = rows[order], matrix[order], np.asarray(rewards)[order]
        if (twice := np.diff(rows) == 0).any():
            state, action = divmod(rows[twice.argmax()], width)
            raise ValueError(f"state {state}, action {action}: this pair is listed twice")
    table, ends = np.full(count * width, -np.inf), np.zeros(count * width + 1, matrix.indptr.dtype)
    table[rows], ends[rows + 1] = rewards, np.diff(matrix.indptr)
    spread = (matrix.data, matrix.indices, np.cumsum(ends, dtype=ends.dtype))
    form = Sparse.from_scipy(sparse.csr_array(spread, (count * width, count)), width)
    return MDP(form, table.reshape(count, width), discount, **options)


def from_mdptoolbox(
    P: Matrices, R: Matrices, discount: Number | None, *, allowed: Numbers | None = None
) -> MDP:
    """Build a model from pymdptoolbox's arrays, in which the action comes first.

    Args:
        P: The probabilities `P[a][s, t]`: an array `[A, S, S]`, or `A` dense or sparse matrices.
        R: The rewards: `[S]`, an array `[S, A]`, or `R[a][s, t]`, dense or sparse.
        discount: From 0 to 1, or None for the average reward.
        allowed: A mask `[S, A]`. A forbidden pair's row and reward are ignored.

    Returns:
        A model that is sparse if any matrix of `P` is.

    Raises:
        ValueError: If the shapes do not agree, or the model is not valid. A list of `A` vectors
            for `R` is refused, because it can be read in several ways.

    Example:
        >>> P = np.array([np.eye(3), np.full((3, 3), 1 / 3)])
        >>> mdp = jaxdp.io.from_mdptoolbox(P, np.zeros((3, 2)), 0.9)
        >>> mdp.num_states, mdp.num_actions
        (3, 2)
    """
    from scipy import sparse

    R = _dense(R) if sparse.issparse(R) or isinstance(R, np.matrix) else R
    by_successor = sparse.issparse(R[0]) or np.ndim(R[0]) == 2
    shapes = sorted({np.shape(matrix) for matrix in [*P, *(R if by_successor else [])]})
    states = np.shape(P[0])[0]
    if shapes != [(states, states)]:
        found = ", ".join(map(str, shapes[:3])) + (", ..." if len(shapes) > 3 else "")
        raise ValueError(f"P, and R by successor, must be A matrices [S, S]; found shapes {found}")
    if by_successor and len(R) != len(P):
        raise ValueError(f"P has {len(P)} matrices and R has {len(R)}; give one for each action")
    rewards = R if by_successor else _reward_table(R, states, len(P))
    if not any(map(sparse.issparse, P)):
        rewards = np.stack([_dense(r) for r in R], 1) if by_successor else rewards
        return MDP(np.stack(list(map(np.asarray, P)), 1), rewards, discount, allowed=allowed)

    matrix = _by_pair(P)
    if not by_successor:
        return MDP(Sparse.from_scipy(matrix, len(P)), rewards, discount, allowed=allowed)
    listed = matrix.tocoo()
    entries = listed.row, listed.col, listed.data, _by_pair(R)[listed.row, listed.col]
    return from_entries(*entries, (states, len(P)), discount=discount, allowed=allowed)


def _by_pair(matrices: Matrices) -> "sparray":
    """`A` matrices `[S, S]` as one sparse matrix `[S * A, S]`."""
    from scipy import sparse

    stacked = sparse.vstack([sparse.coo_array(matrix) for matrix in matrices], "csr")
    return stacked[np.arange(stacked.shape[0]).reshape(len(matrices), -1).T.ravel()]


def _dense(matrix: object) -> np.ndarray:
    return matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)


def _reward_table(R: Matrices, states: int, actions: int) -> np.ndarray:
    """Rewards `[S]` or `[S, A]`.

    A list of `A` vectors has no one meaning. pymdptoolbox keeps each action's rewards by state
    in that form, yet computes with such an argument as if it went by the next state; and when
    `S = A` it may as well be the rows of `[S, A]`.
    """
    listed = isinstance(R, list | tuple) or getattr(R, "dtype", None) == np.dtype(object)
    if listed and len(R) == actions and np.shape(R[0]) == (states,) and states > 1:
        by_state = ", or np.stack(R) if each is a state's" if states == actions else ""
        raise ValueError(
            f"R is a list of {actions} vectors, which can be read in several ways; "
            f"pass np.column_stack(R) if each is an action's rewards by state{by_state}"
        )
    return _dense(R)


def to_scipy(mdp: MDP) -> "csr_array":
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
    from scipy import sparse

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


def _table_matrix(table: Table, count: int) -> "csr_array":
    used = -np.inf < np.asarray(table.rewards).T
    if table.terminal is not None:
        used = used & ~np.asarray(table.terminal)[:, None]
    return _form_matrix(table.form, used, count, table.rewards.dtype)


def _form_matrix(
    form: Form, used: Bool[np.ndarray, "S A"], count: int, dtype: np.dtype
) -> "csr_array":
    """The rows of a normalised form among `count` states; empty if their pair is not `used`."""
    from scipy import sparse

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


def _rows_matrix(rows: Rows, used: Bool[np.ndarray, "S A"], count: int) -> "csr_array":
    from scipy import sparse

    chances = np.asarray(rows.probabilities)
    kept = (chances > 0) & used[..., None]
    if rows.ends is not None:
        kept &= ~np.asarray(rows.ends)
    starts = np.append(0, np.cumsum(kept.sum(-1)))
    _check_entries(int(starts[-1]))
    entries = chances[kept], np.asarray(rows.successors)[kept], starts.astype(np.int32)
    return sparse.csr_array(entries, (used.size, count))


def _factored_matrix(form: Factored, used: Bool[np.ndarray, "S A"], dtype: np.dtype) -> "csr_array":
    """Each pair's row is the outer product of a row of each factor."""
    from scipy import sparse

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


def _probed_matrix(form: Form, used: Bool[np.ndarray, "S A"], dtype: np.dtype) -> "csr_array":
    """A column at a time: the expectation of a value of 1 in one state, and of 0 elsewhere."""
    from scipy import sparse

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
