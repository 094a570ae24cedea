"""A gridworld's map in a text, CSV or xlsx file."""

import re
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxdp.backend.shapes import Number
from jaxdp.io import cells
from jaxdp.io.cells import Cell
from jaxdp.io.sheets import Row, Sheet, read_sheet
from jaxdp.model import MDP
from jaxdp.problems.gridworld import gridworld

_SYNTAX = (
    "a cell is a reward, a reward with * (terminal), . or F (the step reward), S (start), "
    "G (goal), H (hole) or # (wall)"
)
#: FrozenLake's letters, as a reward and a mark.
_LETTERS = {"S": (".", "S"), "F": (".", ""), "G": ("1", "G"), "H": ("0", "*")}

type Place = tuple[int, int]
#: A number; "." for the step reward; or None for a wall.
Reward = float | str | None


class Grid(NamedTuple):
    """A map, as `read_grid` found it. A place is `(row, column)`, from 0 at the top left.

    Attributes:
        cells: Rows of rewards; None for a wall, and "." for the step reward.
        terminals: The places that end the episode.
        start: The place marked S, or else the lowest, then leftmost, that is open.
        goals: The terminals marked G.
    """

    cells: list[list[Reward]]
    terminals: list[Place]
    start: Place
    goals: tuple[Place, ...] = ()

    def rewards(self, step_reward: Number) -> list[list[Number | None]]:
        """The cells as `gridworld` takes them, with `step_reward` for each "."."""
        return [[step_reward if isinstance(x, str) else x for x in row] for row in self.cells]

    def model(self, step_reward: Number = 0.0, slip: Number = 0.0, discount: Number = 1.0) -> MDP:
        """Build the gridworld. As in Gymnasium, a G pays on the move into it, and is worth 0.

        Args:
            step_reward: The reward for a step from a cell marked `.`, `F` or `S`.
            slip: The chance that a move goes sideways, from 0 to 1, half of it to each side.
            discount: What a reward one step later is worth now, from 0 to 1.

        Returns:
            A model like `jaxdp.problems.gridworld`'s.
        """
        rewards = self.rewards(step_reward)
        on_entry = np.zeros((len(rewards), len(rewards[0])))
        for row, column in self.goals:
            on_entry[row, column], rewards[row][column] = rewards[row][column], 0.0
        mdp = gridworld(rewards, self.terminals, slip, discount)
        if not self.goals:
            return mdp
        entered = jnp.asarray(on_entry.ravel(), mdp.dtype)[mdp.transitions.successors]
        return mdp.replace(rewards=mdp.rewards[..., None] + entered)


def _split(cell: Cell) -> tuple[Cell, str]:
    """The reward's text, and the mark after it: "", "*", "S" or "G"."""
    if not isinstance(cell, str):
        return cell, ""
    reward = cell[:-1] if cell.endswith(("*", "s", "S")) else cell
    return _LETTERS.get(cell.upper(), (reward.rstrip(" "), cell[len(reward) :].upper()))


def _is_cell(cell: Cell) -> bool:
    reward, mark = _split(cell)
    return reward == "." or (reward == "#" and not mark) or cells.is_number(reward)


def _is_packed(row: Row) -> bool:
    """Whether it is one run of a map's characters, perhaps with a typo among them."""
    text = str(row.filled[0]).replace(" ", "").upper()
    signs = sum(sign in "#." or sign in _LETTERS for sign in text)
    return len(row.filled) == 1 and 2 * signs > len(text) and not re.search(r"[\d,;\t]", text)


def _is_title(row: Row) -> bool:
    words = any(re.search(r"[^\W\d]{2}", str(cell)) for cell in row.filled)
    return words and not _is_packed(row) and 2 * sum(map(_is_cell, row.filled)) < len(row.filled)


def _unpacked(rows: list[Row]) -> list[Row]:
    """If the map has no separators, make a cell of each character. A space is an open cell."""
    lines = [row for row in rows if not _is_title(row)]
    words = (word for row in lines for word in str(row.filled[0]).split())
    runs = (word for word in words if not _is_cell(word) and _is_packed(Row(0, [word])))
    if not (all(map(_is_packed, lines)) and any(runs)):
        return rows
    return [
        Row(row.number, list(str(row.filled[0]).replace(" ", ".")))
        if _is_packed(row) or re.fullmatch(r"([A-Za-z])\1+", str(row.filled[0]))  # A wall of X.
        else row
        for row in rows
    ]


def _score(rows: list[Row]) -> float:
    """1 or more if half the cells are valid. Among equals, the more cells the better."""
    found = [_is_cell(x) for row in _unpacked(rows) if not _is_title(row) for x in row.filled]
    return 2 * sum(found) / max(len(found), 1) + 1e-9 * sum(found)


def _without_titles(sheet: Sheet) -> list[Row]:
    rows = _unpacked(sheet.rows)
    top, width = next(((x.number, len(x.cells)) for x in rows if not _is_title(x)), (0, 0))

    def is_text(row: Row) -> bool:
        # A row as wide as the grid is a mistyped row, if it has a valid cell or is below the top.
        has_sign = any(_split(x)[1] or x in ("#", ".") for x in row.cells if _is_cell(x))
        is_mistyped = len(row.cells) == width and (has_sign or row.number > top)
        return _is_title(row) and not is_mistyped

    inside = [at for at, row in enumerate(rows) if not is_text(row)]
    if not inside:
        raise sheet.layout_error(f"there is no grid: {_SYNTAX}")
    for row in rows[inside[-1] + 1 :]:
        sheet.notice(f"row {row.number} is a footer, and was left out")
    return rows[inside[0] : inside[-1] + 1]


def _with_blanks_open(sheet: Sheet, rows: list[Row], indent: int) -> list[Row]:
    """Where most open cells are left blank, each blank within the outermost marks is one."""
    width = max(len(row.cells) for row in rows)
    drawn = [row.at(place) for row in rows for place in range(indent, width)]
    typed = sum(cell not in ("", "#") and not _split(cell)[1] for cell in drawn)
    has_gap = any("" in row.cells[indent:] for row in rows)
    if not has_gap or drawn.count("") <= typed:
        return rows
    between = [Row(n, []) for n in sheet.blank_rows if rows[0].number < n < rows[-1].number]
    sheet.notice(
        f"blank cells are open, and the grid has {len(rows) + len(between)} rows and "
        f"{width - indent} columns; a . in a far corner would extend it"
    )
    return [
        Row(row.number, ["." if row.at(place) == "" else row.at(place) for place in range(width)])
        for row in sorted(rows + between)
    ]


def _start_reward(sheet: Sheet, rows: list[Row], ordinary: list[Reward]) -> Reward:
    """What a bare S pays, beside the rewards of the other cells that are not terminal."""
    if not ordinary or "." in ordinary:
        return "."
    if len(ordinary) > 1 and len(set(ordinary)) == 1:
        sheet.notice(f"S pays {ordinary[0]:g}, as every other open cell does")
        return ordinary[0]
    number = next(row.number for row in rows if "S" in row.cells or "s" in row.cells)
    remedy = f"write its reward before it, as in {ordinary[0]:g}S, or write .S for the step reward"
    raise sheet.error(f"what does S pay? Among numbers, {remedy}", row=number)


def read_grid(path: Path | str, *, sheet: str | None = None, encoding: str | None = None) -> Grid:
    """Read the map of a gridworld.

    A cell is a reward; a reward with `*`, which is terminal; `.` or `F`, which pays the step
    reward; `S`, the start; `G`, a goal that pays 1; `H`, a hole that pays 0; or `#`, a wall.

    Args:
        path: A workbook, or a text file whose cells are separated by spaces, tabs, commas or
            semicolons, or are one character each.
        sheet: The workbook's sheet; by default the first that looks like a map.
        encoding: A text file's encoding, if it is not UTF-8, UTF-16 or UTF-32.

    Returns:
        A `Grid`, with `cells`, `terminals`, `start` and `goals`. Its method
        `model(step_reward=0, slip=0, discount=1)` builds the `MDP`.

    Raises:
        ValueError: If a cell is not valid, the rows differ in length, or several cells are `S`.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("map.txt").write_text(". . 1*\\nS # -1*")
        >>> grid = jaxdp.io.read_grid("map.txt")
        >>> grid.start, grid.terminals
        ((1, 0), [(0, 2), (1, 2)])
    """
    found = read_sheet(path, _score, sheet, encoding, delimiters=";\t, ")
    rows = _without_titles(found)
    indent = min(row.cells.index(row.filled[0]) for row in rows)
    rows = _with_blanks_open(found, rows, indent)
    decimal = cells.decimal_mark((_split(x)[0] for row in rows for x in row.cells), found.delimiter)
    marked: dict[str, list[Place]] = {"": [], "*": [], "S": [], "G": []}

    def read(row: int, column: int) -> Reward:
        """A cell's reward. Its place is added to those with the same mark."""
        cell = rows[row].cells[column + indent]
        if cell == "#":
            return None
        reward, mark = _split(cell)
        marked[mark].append((row, column))
        try:
            return "." if reward == "." else cells.number(reward, decimal)
        except ValueError as error:
            is_clear = _is_cell(cell) or str(cell)[:1] in ("", "=")
            problem = error if is_clear else f"{str(cell)!r} is not a cell"
            place = {"row": rows[row].number, "column": column + indent + 1}
            raise found.error(f"{problem}; {_SYNTAX}", **place) from None

    rewards, width = [], len(rows[0].cells) - indent
    for at, (number, row) in enumerate(rows):
        if len(row) - indent != width:
            problem = f"{len(row) - indent} cells, but the first row has {width}"
            raise found.error(f"{problem}; write . for an open cell", row=number)
        rewards.append([read(at, column) for column in range(width)])
    if len(marked["S"]) > 1:
        raise ValueError(f"{found.name} marks {len(marked['S'])} cells as the start; keep one S")
    start = max(marked["S"] or marked[""] or [(0, 0)], key=lambda place: (place[0], -place[1]))
    if rows[start[0]].cells[start[1] + indent] in ("S", "s"):
        ordinary = [rewards[row][column] for row, column in marked[""]]
        rewards[start[0]][start[1]] = _start_reward(found, rows, ordinary)
    return Grid(rewards, sorted(marked["*"] + marked["G"]), start, tuple(marked["G"]))
