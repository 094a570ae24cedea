"""A gridworld's map in a text, CSV or xlsx file."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from jaxdp.io import cells
from jaxdp.io.sheets import Row, read_rows

_SYNTAX = (
    "a cell is a reward, a reward with * (terminal), . (the step reward), S (start) or # (wall)"
)


class Grid(NamedTuple):
    #: Rows of rewards; None for a wall, and "." for the step reward.
    cells: list[list[Any]]
    terminals: list[tuple[int, int]]
    #: The cell marked S, or else the lowest, then leftmost, that is open.
    start: tuple[int, int]

    def rewards(self, step_reward: Any) -> list[list[Any]]:
        """The cells as `gridworld` takes them."""
        return [[step_reward if cell == "." else cell for cell in row] for row in self.cells]


def _split(cell: Any) -> tuple[Any, str]:
    """The reward's text, and the mark after it."""
    match = re.fullmatch(r"(.*?) *([*sS]?)", cell, re.DOTALL) if isinstance(cell, str) else None
    if match is None:
        return cell, ""
    return "." if cell in ("s", "S") else match[1], match[2].upper()


def _is_cell(cell: Any) -> bool:
    reward, mark = _split(cell)
    return reward == "." or (reward == "#" and not mark) or cells.is_number(reward)


def _is_title(row: Row) -> bool:
    filled = [cell for cell in row[1] if cell != ""]
    words = any(re.search(r"[^\W\d]{2}", str(cell)) for cell in filled)
    return words and 2 * sum(map(_is_cell, filled)) < len(filled)


def _score(rows: list[Row]) -> float:
    found = [_is_cell(cell) for row in rows if not _is_title(row) for cell in row[1] if cell != ""]
    return 2 * sum(found) / max(len(found), 1) + 1e-9 * sum(found)


def read_grid(path: Any) -> Grid:
    """Cells are separated by spaces, tabs, commas or semicolons. Each is a reward; a reward with
    `*`, which is terminal; `.`, which pays the step reward; `S`, the start; or `#`, a wall."""
    path = Path(path)
    rows, delimiter = read_rows(path, _score, ";\t, ")
    # A row as wide as the grid, with a valid cell in it, is a mistyped row and no title.
    while rows and _is_title(rows[0]):
        if len(rows[0][1]) == len(rows[-1][1]) and any(
            _split(x)[1] or x in ("#", ".") for x in rows[0][1] if _is_cell(x)
        ):
            break
        rows = rows[1:]
    if not rows:
        raise ValueError(f"{path} holds no grid: {_SYNTAX}")
    indent = min(next(i for i, cell in enumerate(row) if cell != "") for _, row in rows)
    decimal = cells.decimal_mark((_split(cell)[0] for _, row in rows for cell in row), delimiter)
    rewards: list[list[Any]] = []
    marked: dict[str, list[tuple[int, int]]] = {"": [], "*": [], "S": []}
    for number, row in rows:
        if len(row) != len(rows[0][1]):
            raise ValueError(
                f"{path}, row {number}: {len(row) - indent} cells, "
                f"but the first row has {len(rows[0][1]) - indent}"
            )
        rewards.append([])
        for column, cell in enumerate(row[indent:]):
            reward, mark = _split(cell)
            try:
                rewards[-1].append(
                    None
                    if cell == "#"
                    else reward
                    if reward == "."
                    else cells.number(reward, decimal)
                )
            except ValueError as error:
                problem = error if _is_cell(cell) or cell == "" else f"{str(cell)!r} is not a cell"
                raise ValueError(
                    f"{path}, row {number}, column {column + indent + 1}: {problem}; {_SYNTAX}"
                ) from None
            if cell != "#":
                marked[mark].append((len(rewards) - 1, column))
    if len(marked["S"]) > 1:
        raise ValueError(f"{path} marks {len(marked['S'])} cells as the start; keep one S")
    start = max(marked["S"] or marked[""] or [(0, 0)], key=lambda place: (place[0], -place[1]))
    return Grid(rewards, marked["*"], start)
