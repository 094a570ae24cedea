"""A policy typed as a matrix: rows by the first state axis, and columns by the second."""

import functools
import itertools
import re

import numpy as np
from jaxtyping import Int

from jaxdp.io import cells
from jaxdp.io.cells import Cell
from jaxdp.io.sheets import Row, Sheet
from jaxdp.model import MDP
from jaxdp.model.names import plain_name
from jaxdp.problems.gridworld import ARROWS, is_grid

#: What may stand for a wall or a terminal state.
_NO_ACTION = re.compile(r"[.#*ght-]|\(terminal\)|[-+\d.]+\*", re.I)
_RULE = re.compile(r"\||[-+=|:]{2,}")


class Matrix:
    """Reads the policies of one model, which has two state axes and one label for each action."""

    def __init__(self, mdp: MDP) -> None:
        self._mdp = mdp
        self._down, self._across = (np.asarray(labels) for labels in mdp.states.values())
        self._actions = np.asarray(mdp.actions)
        self._moves = {arrow: action for action, arrow in enumerate(ARROWS)} if is_grid(mdp) else {}
        self._is_entry = functools.cache(self._could_be_entry)

    def _action(self, cell: Cell) -> int:
        move = self._moves.get(str(cell))
        return cells.find_label(self._actions, cell) if move is None else move

    def _could_be_entry(self, cell: Cell) -> bool:
        if cells.is_number(cell) or _NO_ACTION.fullmatch(str(cell)):
            return True
        axes = self._actions, self._down, self._across
        return cell in self._moves or any(_positions(x, [cell]) for x in axes)

    def _lines(self, rows: list[Row]) -> list[Row]:
        """The first run of rows that are mostly entries, without rules and captions."""
        lines = []
        for row in rows:
            if entries := [cell for cell in row.filled if not _RULE.fullmatch(str(cell))]:
                lines.append(Row(row.number, entries))

        def is_line(row: Row) -> bool:
            is_mostly_entries = 2 * sum(map(self._is_entry, row.cells)) > len(row.cells)
            return is_mostly_entries or bool(self._column_order(row))

        runs = [list(run) for inside, run in itertools.groupby(lines, is_line) if inside]
        whole = (run for run in runs if len(run) >= len(self._down))
        return next(whole, max(runs, key=len, default=[]))

    def score(self, rows: list[Row]) -> float:
        """1 or more if these rows hold a good part of the matrix."""
        found = sum(self._is_entry(cell) for line in self._lines(rows) for cell in line.cells)
        return 2 * found / (min(len(self._down), len(rows) + 1) * len(self._across) + 1)

    def _column_order(self, line: Row) -> list[int] | None:
        return _order(self._across, line.cells[-len(self._across) :])

    def read(self, sheet: Sheet) -> Int[np.ndarray, "rows columns"]:
        """Action indices. Labels above and at the left, where there are any, give the order."""
        mdp, lines = self._mdp, self._lines(sheet.rows)
        (height, width), (down, across) = mdp.shape, mdp.space.names
        text = plain_name(" ".join(str(cell) for row in sheet.rows for cell in row.filled))
        first, second = map(re.escape, map(plain_name, (across, down)))
        if re.search(rf"{first}[\\/]{second}|rows[:=]{first}", text):
            remedy = f"transpose it, to have {down} there"
            raise ValueError(f"{sheet.name} says that its rows are {across}; {remedy}")
        columns = self._column_order(lines[0]) if len(lines) > height else None
        if columns:
            del lines[0]
        if len(lines) != height:
            raise sheet.layout_error(
                f"a policy is a table with the columns {down}, {across} and action, or a matrix of "
                f"{height} rows ({down}) by {width} columns ({across}), perhaps with all their "
                f"labels above and at the left; this has {len(lines)} rows of actions"
            )
        terminal = np.asarray(mdp.terminal).reshape(mdp.shape)
        rows = _order(self._down, [line.cells[0] for line in lines])
        if not terminal.any() and all(len(line.cells) == width for line in lines):
            rows = None  # Its first actions only look like the labels.
        policy = np.zeros(mdp.shape, int)
        for row, line in zip(rows or range(height), lines, strict=True):
            entries = line.cells[1:] if rows else line.cells
            if len(entries) != width:
                problem = f"{len(entries)} cells, but {across} has {width} values"
                remedy = f"fill every cell, and at the left give all the labels of {down} or none"
                raise sheet.error(f"{problem}; {remedy}", row=line.number)
            for column, cell in zip(columns or range(width), entries, strict=True):
                try:
                    policy[row, column] = 0 if terminal[row, column] else self._action(cell)
                except ValueError as error:
                    state = mdp.space.describe(row * width + column)
                    raise ValueError(f"{sheet.name}, row {line.number}, {state}: {error}") from None
        if not rows and not is_grid(mdp):
            sheet.notice(f"the rows have no labels, so the top one is {down} = {self._down[0]}")
        return policy


def _positions(labels: np.ndarray, typed: list[Cell]) -> list[int] | None:
    try:
        return [cells.find_label(labels, cell) for cell in typed]
    except ValueError:
        return None


def _order(labels: np.ndarray, typed: list[Cell]) -> list[int] | None:
    """Where each typed cell stands among the labels, if it is all of them, each once."""
    if len(set(typed)) != len(labels):
        return None
    positions = _positions(labels, typed)
    return positions if positions and len(set(positions)) == len(labels) else None
