"""A model as a table of transitions."""

import difflib
import re
import unicodedata
from typing import Any

import numpy as np

from jaxdp.io import cells
from jaxdp.io.columns import Columns
from jaxdp.io.entries import Entries, from_entries
from jaxdp.models import MDP

COLUMNS = ("state", "action", "next_state", "probability", "reward")


class _Names:
    """Numbers names in order of first use. Letter case does not tell two names apart."""

    def __init__(self) -> None:
        self.index: dict[str, int] = {}
        self.spellings: list[str] = []

    def __call__(self, cell: Any) -> int:
        if cell == "":
            return -1
        name = cells.label(cell)
        key = unicodedata.normalize("NFKC", name).casefold()
        if key not in self.index:
            self.index[key] = len(self.spellings)
            self.spellings.append(name)
        return self.index[key]

    def labels(self) -> list[Any]:
        whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,8}", name) for name in self.spellings)
        return [int(name) for name in self.spellings] if whole else list(self.spellings)


def read_transitions(path: Any, discount: Any = None) -> MDP:
    """From a CSV, TSV or xlsx file with the columns state, action, next_state, probability, reward.

    Names become labels, in order of first use. An action that a state does not list is forbidden
    there. A state with no action is terminal: it is worth 0, or the reward in a row that gives
    only its name and a reward.
    """
    table, states, actions = Columns(path, COLUMNS, COLUMNS), _Names(), _Names()
    state, action = np.array(table.read("state", states)), np.array(table.read("action", actions))
    listed = len(states.spellings)
    successor, mark = np.array(table.read("next_state", states)), table.decimal_mark(COLUMNS[3:])
    chance, reward = (
        np.array(table.read(name, lambda cell: np.nan if cell == "" else cells.number(cell, mark)))
        for name in COLUMNS[3:]
    )
    final = (action < 0) & (successor < 0) & np.isnan(chance)
    gaps = [state < 0, action < 0, successor < 0, np.isnan(chance), np.isnan(reward)]
    for name, empty in zip(COLUMNS, gaps, strict=True):
        if (empty := empty & (~final | (name == "state"))).any():
            raise table.error(int(empty.argmax()), name, "the cell is empty")
    if (outside := (chance < 0) | (chance > 1)).any():
        raise table.error(
            int(outside.argmax()), "probability", f"{chance[outside][0]:g} is not from 0 to 1"
        )
    if (both := final & (np.bincount(state)[state] > 1)).any():
        raise table.error(
            int(both.argmax()), "action", "the cell is empty, but the state has other rows"
        )
    if final.all():
        raise ValueError(f"{table.path} has no transition")
    _check_spelling(table, states.spellings, listed, successor)

    count, width, moves = len(states.spellings), len(actions.spellings), ~final
    entries = Entries(*(x[moves] for x in (state * width + action, successor, chance, reward)))
    worth = np.zeros(count)
    worth[state[final]] = np.nan_to_num(reward[final])
    terminal = ~np.isin(np.arange(count), state[moves])
    try:
        return from_entries(
            entries,
            (count, width),
            discount,
            allowed=np.isin(np.arange(count * width), entries.pairs).reshape(count, width),
            terminal=terminal if terminal.any() else None,
            terminal_values=worth,
            states={"state": states.labels()},
            actions=actions.labels(),
        )
    except ValueError as error:
        raise ValueError(f"{table.path}: {error}") from None


def _numbers_in(name: str) -> tuple[float, ...]:
    return tuple(map(float, re.findall(r"(?:(?<!\w)-)?[0-9]+(?:\.[0-9]+)?", name)))


def _plain(name: str) -> str:
    return re.sub(r"[\W\d_]+", "", name).casefold()


def _check_spelling(table: Columns, names: list[str], listed: int, successor: np.ndarray) -> None:
    """A misspelt successor would otherwise become a terminal state."""
    by_number: dict[Any, list[str]] = {}
    for name in names[:listed]:
        by_number.setdefault(_numbers_in(name), []).append(name)
    for index, name in enumerate(names[listed:], listed):
        # Names with other numbers in them, such as s1 and s2, are alike on purpose.
        alike = by_number.get(_numbers_in(name), [])[:1000]
        if close := [x for x in alike if _plain(x) == _plain(name)] or difflib.get_close_matches(
            name, alike, 1, 0.75
        ):
            raise table.error(
                int((successor == index).argmax()),
                "next_state",
                f"{name!r} has no row (did you mean {close[0]!r}?); if it is terminal, add a row "
                "with only its name",
            )
