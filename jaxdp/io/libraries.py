"""Models from other libraries. None of those libraries is imported."""

from typing import Any

import numpy as np

from jaxdp.models import MDP, Sparse
from jaxdp.models.limits import check_table


def from_gymnasium(env: Any, discount: Any) -> MDP:
    """From a tabular environment's `P[state][action] = [(probability, next, reward, terminated)]`.

    `terminated` belongs to the transition: the same state may be entered with it or without.
    """
    table = getattr(getattr(env, "unwrapped", env), "P", None)
    if table is None:
        raise ValueError(f"{env} has no transition table P; only tabular environments do")
    rows = [[table[s][a] for a in range(len(table[s]))] for s in range(len(table))]
    width = max(len(outcomes) for row in rows for outcomes in row)
    entries = np.zeros((len(rows), max(map(len, rows)), width, 4))
    allowed = np.zeros(entries.shape[:2], bool)
    for state, row in enumerate(rows):
        for action, outcomes in enumerate(row):
            allowed[state, action] = bool(outcomes)
            entries[state, action, : len(outcomes)] = np.reshape(outcomes, (-1, 4))
    chances, successors, rewards, ends = np.moveaxis(entries, -1, 0)
    return MDP(
        Sparse(successors.astype(int), chances, ends != 0), rewards, discount, allowed=allowed
    )


def from_quantecon(ddp: Any) -> MDP:
    """From a `DiscreteDP`, in its product form or its state-action pairs form."""
    if getattr(ddp, "s_indices", None) is None:
        return MDP(ddp.Q, ddp.R, ddp.beta)
    return from_pairs(ddp.s_indices, ddp.a_indices, ddp.R, ddp.Q, ddp.beta)


def from_pairs(
    states: Any, actions: Any, rewards: Any, matrix: Any, discount: Any, /, **options: Any
) -> MDP:
    """From `L` pairs: their `states[L]`, `actions[L]`, `rewards[L]` and rows `matrix[L, S]`.

    Pairs that are not listed are forbidden. The options are `MDP`'s.
    """
    from scipy import sparse

    matrix, states, actions = sparse.csr_array(matrix), np.asarray(states), np.asarray(actions)
    count, width = matrix.shape[1], int(actions.max()) + 1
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


def from_mdptoolbox(P: Any, R: Any, discount: Any) -> MDP:
    """From pymdptoolbox's `P[a][s, t]`, dense or a list of sparse matrices, and its rewards:
    `[S]`, `[S, A]`, or `R[a][s, t]`, dense or sparse."""
    from scipy import sparse

    R = _dense(R) if sparse.issparse(R) or isinstance(R, np.matrix) else R
    by_successor = sparse.issparse(R[0]) or np.ndim(R[0]) == 2
    shapes = {np.shape(matrix) for matrix in [*P, *(R if by_successor else [])]}
    states = np.shape(P[0])[0]
    if shapes != {(states, states)} or (by_successor and len(R) != len(P)):
        raise ValueError(f"P, and R by successor, must be A matrices [S, S]; found shapes {shapes}")
    rewards = R if by_successor else np.asarray(_dense(R))
    if not any(map(sparse.issparse, P)):
        rewards = np.stack([_dense(r) for r in R], 1) if by_successor else rewards
        return MDP(np.stack(list(map(np.asarray, P)), 1), rewards, discount)

    matrices = [sparse.coo_array(matrix) for matrix in P]
    if by_successor:
        rewards = np.column_stack([_expected(p, r) for p, r in zip(matrices, R, strict=True)])
    order = np.arange(states * len(P)).reshape(len(P), states).T.ravel()
    return MDP(Sparse.from_scipy(sparse.vstack(matrices, "csr")[order], len(P)), rewards, discount)


def _dense(matrix: Any) -> Any:
    return matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)


def _expected(matrix: Any, rewards: Any) -> np.ndarray:
    """Each row's expected reward, reading `rewards` only where `matrix` has entries."""
    possible = matrix.data != 0
    rows, chances = matrix.row[possible], matrix.data[possible]
    rewards = rewards.tocsr() if hasattr(rewards, "tocsr") else np.asarray(rewards)
    paid = np.asarray(rewards[rows, matrix.col[possible]]).ravel()
    totals = np.bincount(rows, chances, matrix.shape[0])
    return np.bincount(rows, chances * paid, matrix.shape[0]) / np.where(totals > 0, totals, 1)
