"""Models from QuantEcon and pymdptoolbox. Neither library is imported."""

from typing import Any

import numpy as np

from jaxdp.backend.limits import check_table
from jaxdp.io.entries import Entries, from_entries
from jaxdp.model import MDP, Sparse
from jaxdp.model.labels import Labels


def from_quantecon(ddp: Any) -> MDP:
    """From a `DiscreteDP`, in its product form or its state-action pairs form.

    Its `state_values` and `action_values` become the labels. The states stay on one axis, so a
    state whose value is a row is labelled by that row as text, such as "(0, 1.5)".
    """
    states, actions = _labels(ddp, "state_values", 1), _labels(ddp, "action_values", 2)
    labels: dict[str, Any] = {
        "states": None if states is None else {"state": states},
        "actions": actions,
    }
    if getattr(ddp, "s_indices", None) is None:
        return MDP(ddp.Q, ddp.R, ddp.beta, **labels)
    return from_pairs(ddp.s_indices, ddp.a_indices, ddp.R, ddp.Q, ddp.beta, **labels)


def _labels(ddp: Any, name: str, most_axes: int) -> Labels | None:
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
    states: Any, actions: Any, rewards: Any, matrix: Any, discount: Any, /, **options: Any
) -> MDP:
    """From `L` pairs: their `states[L]`, `actions[L]`, `rewards[L]` and rows `matrix[L, S]`.

    Pairs that are not listed are forbidden. The options are `MDP`'s.
    """
    from scipy import sparse

    matrix, states, actions = sparse.csr_array(matrix), np.asarray(states), np.asarray(actions)
    count, width = matrix.shape[1], int(actions.max()) + 1
    if options.get("actions") is not None:  # The last actions may be in no pair.
        width = max(width, len(Labels.of(options["actions"], "actions")))
    outside = (states < 0) | (states >= count) | (actions < 0)
    if outside.any():
        at = outside.argmax()
        raise ValueError(
            f"state {states[at]}, action {actions[at]}: no such pair among {count} states"
        )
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


def from_mdptoolbox(P: Any, R: Any, discount: Any, *, allowed: Any = None) -> MDP:
    """From pymdptoolbox's `P[a][s, t]`, dense or a list of sparse matrices, and its rewards:
    `[S]`, an array `[S, A]`, or `R[a][s, t]`, dense or sparse.

    `allowed` is a mask `[S, A]`. A forbidden pair's row and reward are ignored.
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

    order = np.arange(states * len(P)).reshape(len(P), states).T.ravel()
    matrix = sparse.vstack([sparse.coo_array(matrix) for matrix in P], "csr")[order]
    if not by_successor:
        return MDP(Sparse.from_scipy(matrix, len(P)), rewards, discount, allowed=allowed)
    entries = matrix.tocoo()
    listed = Entries(entries.row, entries.col, entries.data, _rewards_at(entries, R))
    return from_entries(listed, (states, len(P)), discount, allowed=allowed)


def _dense(matrix: Any) -> Any:
    return matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)


def _reward_table(R: Any, states: int, actions: int) -> np.ndarray:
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


def _rewards_at(entries: Any, R: Any) -> np.ndarray:
    """`R[a][s, t]` at each entry of a COO matrix `[S * A, S]`."""
    (states, actions), paid = np.divmod(entries.row, len(R)), np.zeros(entries.nnz)
    for action, rewards in enumerate(R):
        if (own := actions == action).any():
            rewards = rewards.tocsr() if hasattr(rewards, "tocsr") else np.asarray(rewards)
            paid[own] = _dense(rewards[states[own], entries.col[own]]).ravel()
    return paid
