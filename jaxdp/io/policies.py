"""A policy in a file: a table with a row for each state, or a matrix."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxdp.io import cells
from jaxdp.io.cells import find_label
from jaxdp.io.columns import Columns
from jaxdp.io.headers import Header
from jaxdp.io.matrices import Matrix
from jaxdp.io.sheets import DELIMITERS, LEADING_ROWS, Row, read_sheet, write_table
from jaxdp.model import MDP

_NO_ACTION = ("", "(terminal)")


def _action_columns(mdp: MDP) -> list[str]:
    shape = np.shape(mdp.actions)
    return ["action"] if len(shape) == 1 else [f"action_{i + 1}" for i in range(shape[1])]


def policy_table(mdp: MDP, solution: Any, *, costs: bool = False) -> dict[str, list[Any]]:
    """Columns for the step if the horizon is finite, each state axis, the action and the value."""
    policy = np.asarray(solution.policy)
    axes = ({"step": np.arange(len(policy))} if policy.ndim > len(mdp.shape) else {}) | mdp.states
    places = np.unravel_index(np.arange(policy.size), policy.shape)
    table = {
        name: np.asarray(labels)[at]
        for (name, labels), at in zip(axes.items(), places, strict=True)
    }
    actions = np.asarray(mdp.actions).reshape(mdp.num_actions, -1).astype(object)[policy.ravel()]
    actions[np.resize(np.asarray(mdp.terminal), policy.size)] = ""
    results = dict(zip(_action_columns(mdp), actions.T, strict=True))
    values = np.ravel(solution.values)[: policy.size]
    results |= {"cost": 0 - values} if costs else {"value": values}
    if taken := table.keys() & results.keys():
        raise ValueError(f"a state axis cannot be named {taken.pop()!r} in a table; rename it")
    return {name: column.tolist() for name, column in (table | results).items()}


def write_policy(path: Path | str, mdp: MDP, solution: Any, *, costs: bool = False) -> None:
    """Save a solution as CSV, TSV or xlsx. A terminal state has no action.

    With `costs`, the column `cost` holds minus the values.
    """
    write_table(Path(path), policy_table(mdp, solution, costs=costs))


def read_policy(
    path: Path | str, mdp: MDP, *, sheet: str | None = None, encoding: str | None = None
) -> np.ndarray:
    """Action indices in the state space's shape, from a table or a matrix.

    A table is what `write_policy` saves; its values may be left out, and so may terminal states.
    A matrix has a row for each label of the first state axis, and a column for each of the second.
    """
    parts = _action_columns(mdp)
    required = [*mdp.states, *parts]
    known = dict.fromkeys([*required, "value", "cost", "step"])
    header = Header(known, {parts[0]: ["decision"]}, required)
    matrix = Matrix(mdp) if len(mdp.shape) == 2 and np.ndim(mdp.actions) == 1 else None

    def is_table(rows: list[Row]) -> bool:
        """A matrix's title may name the axes too, but it does not head the cells below."""
        at = header.find(rows)
        titles = [] if at is None else [cells.label(cell) for cell in rows[at].filled]
        names = [header.name_of(title) or header.synonym_of(title) for title in titles]
        below = rows[(at or 0) + 1 :][:1]
        has_data = any(len(required) - 1 <= len(row.filled) <= len(titles) + 1 for row in below)
        return set(names) >= set(required) and has_data

    def score(rows: list[Row]) -> float:
        if matrix is None:
            return header.score(rows)
        return 10 + header.score(rows) if is_table(rows) else matrix.score(rows)

    delimiters = DELIMITERS + " " * (matrix is not None or Path(path).suffix.lower() == ".txt")
    found = read_sheet(path, score, delimiters, sheet=sheet, encoding=encoding)
    if matrix is not None and not is_table(found.rows[:LEADING_ROWS]):
        return matrix.read(found)
    return _from_table(Columns(found, header, required, labels=required), mdp)


def _from_table(table: Columns, mdp: MDP) -> np.ndarray:
    if "step" in table.cells and "step" not in mdp.states:
        raise ValueError(
            f"{table.sheet.name} changes with the step; save a policy without a horizon"
        )
    mark, parts = table.decimal_mark(table.cells), _action_columns(mdp)

    def places(name: str, labels: Any, absent: tuple[str, ...] = ()) -> list[int]:
        labels = np.asarray(labels)
        # Exact spellings are looked up at once, which keeps a long axis linear.
        known = dict.fromkeys(absent, -1)
        known |= {cells.label(label): place for place, label in enumerate(labels.tolist())}
        return table.read(
            name,
            lambda cell: (
                known[key]
                if (key := cells.label(cell)) in known
                else find_label(labels, cell, mark)
            ),
        )

    states = np.ravel_multi_index(tuple(places(*axis) for axis in mdp.states.items()), mdp.shape)
    labels = np.asarray(mdp.actions).reshape(mdp.num_actions, -1)
    index_of = {tuple(row): index for index, row in enumerate(labels.tolist())}
    found = np.column_stack([places(*x, _NO_ACTION) for x in zip(parts, labels.T, strict=True)])
    given = np.take_along_axis(labels, found, 0)
    terminal, policy = np.asarray(mdp.terminal), np.full(mdp.num_states, -1)
    for row, (state, action, is_blank) in enumerate(
        zip(states.tolist(), map(tuple, given.tolist()), found.min(1) < 0, strict=True)
    ):
        if is_blank and not terminal[state]:
            raise table.error(row, parts[0], f"{mdp.space.describe(state)} needs an action")
        if not is_blank and action not in index_of:
            raise table.error(row, parts[0], f"{action} is not an action")
        if policy[state] >= 0:
            raise table.error(
                row, mdp.space.names[0], f"{mdp.space.describe(state)} is there twice"
            )
        policy[state] = 0 if is_blank else index_of[action]
    if (missing := (policy < 0) & ~terminal).any():
        state = mdp.space.describe(int(missing.argmax()))
        raise ValueError(f"{table.sheet.name} has no row for {state}")
    return policy.clip(0).reshape(mdp.shape)
