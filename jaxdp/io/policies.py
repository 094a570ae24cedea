"""A policy as a table with a row for each state."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxdp.io import cells
from jaxdp.io.columns import Columns
from jaxdp.io.sheets import write_table
from jaxdp.models import MDP


def _action_columns(mdp: MDP) -> list[str]:
    shape = np.shape(mdp.actions)
    return ["action"] if len(shape) == 1 else [f"action_{i + 1}" for i in range(shape[1])]


def policy_table(mdp: MDP, solution: Any) -> dict[str, list[Any]]:
    """Columns for the step if the horizon is finite, each state axis, the action and the value."""
    policy = np.asarray(solution.policy)
    axes = ({"step": np.arange(len(policy))} if policy.ndim > len(mdp.shape) else {}) | mdp.states
    places = np.unravel_index(np.arange(policy.size), policy.shape)
    table = {
        name: np.asarray(labels)[at]
        for (name, labels), at in zip(axes.items(), places, strict=True)
    }
    actions = np.asarray(mdp.actions).reshape(mdp.num_actions, -1)[policy.ravel()]
    results = dict(zip(_action_columns(mdp), actions.T, strict=True))
    results["value"] = np.ravel(solution.values)[: policy.size]
    if taken := table.keys() & results.keys():
        raise ValueError(f"a state axis cannot be named {taken.pop()!r} in a table; rename it")
    return {name: column.tolist() for name, column in (table | results).items()}


def write_policy(path: Any, mdp: MDP, solution: Any) -> None:
    """Save a solution as CSV, TSV or xlsx."""
    write_table(Path(path), policy_table(mdp, solution))


def find_label(labels: Any, cell: Any, mark: str | None = ".") -> int:
    """Where a typed label stands among `labels[n]`. A spreadsheet may have rounded it."""
    labels = np.asarray(labels)
    if labels.dtype.kind == "U":
        exact = labels == cells.label(cell)
        matches = exact if exact.any() else np.char.lower(labels) == cells.label(cell).lower()
    else:
        distances = np.abs(labels - cells.number(cell, mark))
        matches = (distances == distances.min()) & (
            distances <= 1e-6 * np.abs(labels).max() * (labels.dtype.kind == "f")
        )
    if not matches.any():
        known = " ".join(np.array2string(labels, threshold=20, separator=", ").split())
        raise ValueError(f"{cells.label(cell)!r} is not one of {known}")
    return int(matches.argmax())


def read_policy(path: Any, mdp: MDP) -> np.ndarray:
    """Action indices in the state space's shape, from what `write_policy` saves.

    The value column may be left out, and so may terminal states.
    """
    parts = _action_columns(mdp)
    table = Columns(path, [*mdp.states, *parts, "value", "step"], [*mdp.states, *parts])
    if "step" in table.cells and "step" not in mdp.states:
        raise ValueError(f"{table.path} changes with the step; save a policy without a horizon")
    mark = table.decimal_mark(table.cells)

    def places(name: str, labels: Any) -> list[int]:
        labels = np.asarray(labels)
        # Exact spellings are looked up at once, which keeps a long axis linear.
        known = {cells.label(label): place for place, label in enumerate(labels.tolist())}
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
    given = np.column_stack(
        [column[places(name, column)] for name, column in zip(parts, labels.T, strict=True)]
    )
    policy = np.full(mdp.num_states, -1)
    for row, (state, action) in enumerate(
        zip(states.tolist(), map(tuple, given.tolist()), strict=True)
    ):
        if action not in index_of:
            raise table.error(row, parts[0], f"{action} is not an action")
        if policy[state] >= 0:
            raise table.error(
                row, mdp.space.names[0], f"{mdp.space.describe(state)} is there twice"
            )
        policy[state] = index_of[action]
    if (missing := (policy < 0) & ~np.asarray(mdp.terminal)).any():
        raise ValueError(f"{table.path} has no row for {mdp.space.describe(int(missing.argmax()))}")
    return policy.clip(0).reshape(mdp.shape)
