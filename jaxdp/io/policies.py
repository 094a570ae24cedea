"""A policy in a file: a table with a row for each state, or a matrix."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Int

from jaxdp.io import cells
from jaxdp.io.columns import Columns
from jaxdp.io.headers import Header
from jaxdp.io.matrices import Matrix
from jaxdp.io.sheets import DELIMITERS, LEADING_ROWS, Row, read_sheet, write_table
from jaxdp.model import MDP

if TYPE_CHECKING:
    from jaxdp import Solution

#: An action whose chance is this near to 1 counts as sure.
_SURE = 1e-7
_NO_ACTION = ("", "(terminal)")


def _action_columns(mdp: MDP) -> list[str]:
    shape = np.shape(mdp.actions)
    return ["action"] if len(shape) == 1 else [f"action_{i + 1}" for i in range(shape[1])]


def mixes(mdp: MDP, solution: "Solution") -> list[str]:
    """For each state, text such as `0 with 0.25; 1 with 0.75` if the policy is random there."""
    table = np.reshape(solution.probabilities, (mdp.num_states, -1))  # type: ignore[arg-type]
    texts = [""] * len(table)
    for state in np.flatnonzero((table.max(1) < 1 - _SURE) & ~np.asarray(mdp.terminal)).tolist():
        possible = np.flatnonzero(table[state] > _SURE / len(table[state])).tolist()
        texts[state] = "; ".join(
            f"{mdp.action_labels.describe(x)} with {table[state, x]:.7g}" for x in possible
        )
    return texts


def write_policy(path: Path | str, mdp: MDP, solution: "Solution", *, costs: bool = False) -> None:
    """Save a solution as a table with a row for each state.

    The columns are `step` if the horizon is finite, each state axis, `action` and `value`.
    A terminal state has no action. After `solve_constrained`, `action` is the likeliest, and where
    the policy is random, a column `chances` has each action's.

    Args:
        path: A `.csv`, `.tsv` or `.xlsx` file. It is replaced only once the new one is complete.
        mdp: The model, which gives the labels.
        solution: Its `Solution`.
        costs: Whether to write minus the values, under the header `cost`.

    Raises:
        ValueError: If the file cannot be written, or a state axis has another column's name.

    Example:
        >>> mdp = jaxdp.problems.car_rental()
        >>> jaxdp.io.write_policy("policy.csv", mdp, jaxdp.solve(mdp))
        >>> int(mdp.actions[jaxdp.io.read_policy("policy.csv", mdp)[20, 0]])
        5
    """
    if not isinstance(mdp, MDP):
        raise TypeError(
            "write_policy takes one model, whose labels and terminal states must be every step's"
        )
    policy = np.asarray(solution.policy)
    axes = ({"step": np.arange(len(policy))} if policy.ndim > len(mdp.shape) else {}) | mdp.states
    labels = np.meshgrid(*map(np.asarray, axes.values()), indexing="ij")
    table = dict(zip(axes, labels, strict=True))
    actions = np.asarray(mdp.actions).reshape(mdp.num_actions, -1).astype(object)[policy.ravel()]
    actions[np.resize(np.asarray(mdp.terminal), policy.size)] = ""
    results = dict(zip(_action_columns(mdp), actions.T, strict=True))
    values = np.ravel(solution.values)[: policy.size]
    results |= {"cost": 0 - values} if costs else {"value": values}
    if hasattr(solution, "usage"):
        results["chances"] = np.array(mixes(mdp, solution), object)
    if taken := table.keys() & results.keys():
        raise ValueError(f"a state axis cannot be named {taken.pop()!r} in a table; rename it")
    write_table(Path(path), {name: x.ravel().tolist() for name, x in (table | results).items()})


def read_policy(
    path: Path | str, mdp: MDP, *, sheet: str | None = None, encoding: str | None = None
) -> Int[np.ndarray, "*space"]:
    """Read a policy from a table or a matrix of action labels.

    A table is what `write_policy` saves; its values may be left out, and so may terminal states.
    A matrix has a row for each label of the first state axis, and a column for each of the second.

    Args:
        path: A text file or workbook.
        mdp: The model whose states and actions the file names.
        sheet: The workbook's sheet; by default the first that looks like a policy.
        encoding: A text file's encoding, if it is not UTF-8, UTF-16 or UTF-32.

    Returns:
        Action indices, of shape `mdp.shape`. A terminal state with no action has index 0.

    Raises:
        ValueError: If a label is unknown, or a state is missing or there twice.
    """
    parts = _action_columns(mdp)
    required = [*mdp.states, *parts]
    known = dict.fromkeys([*required, "value", "cost", "step", "chances"])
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
    found = read_sheet(path, score, sheet, encoding, delimiters)
    if matrix is not None and not is_table(found.rows[:LEADING_ROWS]):
        return matrix.read(found)
    return _from_table(Columns(found, header, required, labels=required), mdp)


def _from_table(table: Columns, mdp: MDP) -> Int[np.ndarray, "*space"]:
    file, describe = table.sheet.name, mdp.space.describe
    if "step" in table.cells and "step" not in mdp.states:
        raise ValueError(f"{file} changes with the step; save a policy without a horizon")
    if "chances" not in mdp.states and any(map(cells.label, table.cells.get("chances", ()))):
        raise ValueError(
            f"{file} holds a random policy; for its likeliest actions, delete the column chances"
        )
    mark, parts = table.decimal_mark(table.cells), _action_columns(mdp)

    def places(name: str, labels: np.ndarray, absent: tuple[str, ...] = ()) -> list[int]:
        # Exact spellings are looked up in a dict, which keeps the time linear on a long axis.
        known = dict.fromkeys(absent, -1)
        known |= {cells.label(label): place for place, label in enumerate(labels.tolist())}

        def find(cell: cells.Cell) -> int:
            place = known.get(cells.label(cell))
            return cells.find_label(labels, cell, mark) if place is None else place

        return table.read(name, find)

    by_axis = [places(name, np.asarray(labels)) for name, labels in mdp.states.items()]
    states = np.ravel_multi_index(by_axis, mdp.shape).tolist()
    labels = np.asarray(mdp.actions).reshape(mdp.num_actions, -1)
    index_of = {tuple(row): index for index, row in enumerate(labels.tolist())}
    found = np.column_stack([places(*x, _NO_ACTION) for x in zip(parts, labels.T, strict=True)])
    actions, blanks = map(tuple, np.take_along_axis(labels, found, 0).tolist()), found.min(1) < 0
    terminal, policy = np.asarray(mdp.terminal), np.full(mdp.num_states, -1)
    for row, (state, action, is_blank) in enumerate(zip(states, actions, blanks, strict=True)):
        if is_blank and not terminal[state]:
            raise table.error(row, parts[0], f"{describe(state)} needs an action")
        if not is_blank and action not in index_of:
            raise table.error(row, parts[0], f"{action} is not an action")
        if policy[state] >= 0:
            raise table.error(row, mdp.space.names[0], f"{describe(state)} is there twice")
        policy[state] = 0 if is_blank else index_of[action]
    if (missing := (policy < 0) & ~terminal).any():
        raise ValueError(f"{file} has no row for {describe(int(missing.argmax()))}")
    return policy.clip(0).reshape(mdp.shape)
