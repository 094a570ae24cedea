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

#: Other ways to write a gridworld's actions, in their order.
_DIRECTIONS = [ARROWS, "↑→↓←", "urdl", "nesw", ("up", "right", "down", "left")]
_MOVES = {sign: action for signs in _DIRECTIONS for action, sign in enumerate(signs)}
#: What may stand for a wall or a terminal state.
_NO_ACTION = re.compile(r"[.#*ght-]|\(terminal\)|[-+\d.]+\*", re.I)
_RULE = re.compile(r"\||[-+=|:]{2,}")


class Matrix:
    """Reads the policies of one model, which has two state axes and one label for each action."""

    def __init__(self, mdp: MDP) -> None:
        self._mdp, self._is_grid = mdp, is_grid(mdp)
        self._down, self._across = (np.asarray(labels) for labels in mdp.states.values())
        self._actions = np.asarray(mdp.actions)
        self._moves = _MOVES if self._is_grid else {}
        self._is_entry = functools.cache(self._could_be_entry)

    def _action(self, cell: Cell) -> int:
        move = self._moves.get(str(cell).lower())
        return cells.find_label(self._actions, cell) if move is None else move

    def _could_be_entry(self, cell: Cell) -> bool:
        if cells.is_number(cell) or _NO_ACTION.fullmatch(str(cell)):
            return True
        axes = self._actions, self._down, self._across
        return str(cell).lower() in self._moves or any(_positions(x, [cell]) for x in axes)

    def _lines(self, rows: list[Row]) -> list[Row]:
        """The first run of rows that are mostly entries, without rules and captions."""
        lines = []
        for row in rows:
            entries = row.filled
            if self._is_grid and len(entries) == 1 and len(str(entries[0])) == len(self._across):
                entries = list(str(entries[0]))  # Arrows with no separators.
            entries = [cell for cell in entries if not _RULE.fullmatch(str(cell))]
            if entries:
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
        """Action indices. Labels along the edges, where there are any, give the order."""
        mdp, lines = self._mdp, self._lines(sheet.rows)
        (height, width), (down, across) = mdp.shape, mdp.space.names
        text = plain_name(" ".join(str(cell) for row in sheet.rows for cell in row.filled))
        first, second = map(re.escape, map(plain_name, (across, down)))
        if re.search(rf"{first}[\\/]{second}|rows[:=]{first}", text):
            remedy = f"transpose it, to have {down} there"
            raise ValueError(f"{sheet.name} says that its rows are {across}; {remedy}")
        columns = None
        for at in (0, -1):
            if len(lines) > height and (columns := self._column_order(lines[at])):
                del lines[at]
                break
        if len(lines) == height + 1 and not columns:
            raise ValueError(
                f"{sheet.name}: rows {lines[0].number} to {lines[-1].number} are one more than the "
                f"{height} of {down}, and neither the first nor the last has each label of {across}"
            )
        if len(lines) != height:
            raise sheet.layout_error(
                f"a policy is a table with the columns {down}, {across} and action, or a matrix of "
                f"{height} rows ({down}) by {width} columns ({across}); this has {len(lines)} "
                "rows of actions"
            )
        terminal = np.asarray(mdp.terminal).reshape(mdp.shape)
        rows = _order(self._down, [line.cells[0] for line in lines])
        if not terminal.any() and all(len(line.cells) == width for line in lines):
            rows = None  # Its first actions only look like the labels.
        policy = np.zeros(mdp.shape, int)
        for row, line in zip(rows or range(height), lines, strict=True):
            entries, places = line.cells[bool(rows) :], columns or list(range(width))
            live = [column for column in places if not terminal[row, column]]
            if len(entries) not in (width, len(live)):
                problem = f"{len(entries)} cells, but {across} has {width} values"
                remedy = f"labels at the left must be all those of {down}"
                raise sheet.error(f"{problem}; {remedy}", row=line.number)
            filled = places if len(entries) == width else live
            for column, cell in zip(filled, entries, strict=True):
                try:
                    policy[row, column] = 0 if terminal[row, column] else self._action(cell)
                except ValueError as error:
                    state = mdp.space.describe(row * width + column)
                    raise ValueError(f"{sheet.name}, row {line.number}, {state}: {error}") from None
        if not rows and not self._is_grid:
            self._check_way_up(sheet, policy, terminal)
        return policy

    def _check_way_up(self, sheet: Sheet, policy: np.ndarray, terminal: np.ndarray) -> None:
        """Refuse an unlabelled matrix whose actions are allowed only if it is upside down."""
        allowed = np.asarray(self._mdp.allowed) | terminal.reshape(-1, 1)
        states = np.arange(policy.size).reshape(policy.shape)
        top = f"{self._mdp.space.names[0]} = {self._down[0]}"
        if allowed[states, policy[::-1]].all() and not allowed[states, policy].all():
            raise ValueError(
                f"{sheet.name}: with {top} in its top row, the matrix has forbidden actions; if "
                "its rows run the other way, put each one's label at its left"
            )
        sheet.notice(f"the rows have no labels, so the top one is taken as {top}")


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
