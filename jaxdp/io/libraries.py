"""Models from QuantEcon and pymdptoolbox. Neither library is imported."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse import sparray

from jaxdp.backend import check_table
from jaxdp.backend.shapes import Number, Numbers
from jaxdp.io.entries import from_entries
from jaxdp.model import MDP, Labels, Sparse

if TYPE_CHECKING:
    from quantecon.markov import DiscreteDP

type Matrix = np.ndarray | sparray
type Matrices = np.ndarray | Sequence[Matrix]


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


def _by_pair(matrices: Matrices) -> sparray:
    """`A` matrices `[S, S]` as one sparse matrix `[S * A, S]`."""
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
