"""The columns of a table of transitions or of rewards, under any of their usual headers."""

import unicodedata
from collections.abc import Callable
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from jaxdp.backend.spelling import option
from jaxdp.io import cells
from jaxdp.io.columns import Columns
from jaxdp.io.headers import Header
from jaxdp.io.sheets import DELIMITERS, read_sheet
from jaxdp.model.names import plain_name

type RowMask = Bool[np.ndarray, " rows"]

KEYS = ("state", "action", "next_state")
_SYNONYMS = {
    "state": "from from_state state_from idstatefrom current current_state start_state source "
    "source_state src origin s states state_id",
    "action": "decision choice control act idaction action_id a actions",
    "next_state": "to to_state state_to idstateto next new_state end_state successor target "
    "target_state destination dest dst s' s\u2032 state' s_next next_s sp s_prime state_next",
    "probability": "prob proba pr p chance likelihood probabilities transition_probability "
    "transition_prob",
    "count": "counts n frequency freq observations occurrences weight",
    "reward": "rewards r profit payoff income revenue return utility immediate_reward "
    "expected_reward",
    "cost": "costs c expense loss immediate_cost expected_cost",
}
_AMOUNTS = ("reward", "cost")
#: Columns that would change the model, and the options that take their place.
_OPTIONS = dict.fromkeys(("done", "terminal", "terminated", "isterminal"), "terminal")
_OPTIONS |= dict.fromkeys(("discount", "gamma"), "discount")


class Listing(Columns):
    """A file of transitions or, with `only_rewards`, of their rewards.

    Args:
        rewards: The second file, if the transitions' rewards are there.

    Attributes:
        names: The column of each of `KEYS` that the file has. An empty cell is "".
        weight_column: "probability", "count", or None if the file has neither.
        weights: That column, or ones. An empty cell is NaN.
        rewards: The rewards, or minus the costs. An empty cell is NaN.
        costs: Whether the file gives costs.
    """

    def __init__(
        self,
        path: Path | str,
        sheet: str | None,
        encoding: str | None,
        rewards: Path | str | None = None,
        only_rewards: bool = False,
    ) -> None:
        synonyms = {name: others.split() for name, others in _SYNONYMS.items()}
        header = Header(_SYNONYMS, synonyms, _AMOUNTS if only_rewards else None)
        delimiters = DELIMITERS + " " * (Path(path).suffix.lower() == ".txt")
        found = read_sheet(path, header.score, sheet, encoding, delimiters)
        super().__init__(found, header, () if only_rewards else KEYS, labels=KEYS)
        self._check_columns()
        self.require(*KEYS)
        if rewards is None:
            elsewhere = f"; if they are in another file, give {option('rewards')}"
            self.require(*_AMOUNTS, remedy="" if only_rewards else elsewhere)
        amount = self.first_of(*_AMOUNTS)
        if amount and rewards is not None:
            both = f"the column {self.titles[amount]!r} and {rewards}"
            raise self.header_error(f"{both} both give the rewards; keep one")

        self.names = {key: self.read(key, _name) for key in KEYS if key in self.cells}
        self.weight_column = weight = self.first_of("probability", "count")
        self._mark = self.decimal_mark(filter(None, (weight, amount)))
        self.weights = self._numbers(weight) if weight else np.ones(len(self.rows))
        if weight:
            self.refuse(self.weights < 0, weight, lambda typed: f"{typed} is below 0")
        amounts = self._numbers(amount) if amount else np.full(len(self.rows), np.nan)
        self.costs = amount == "cost"
        self.rewards = 0 - amounts if self.costs else amounts
        self._check_filled([x for x in (*self.names, weight, amount) if x], amount)
        if only_rewards and amount:
            self.refuse(np.isnan(amounts), amount, lambda _: "the cell is empty")

    def refuse(self, faulty: RowMask, column: str, problem: Callable[[str], str]) -> None:
        """Raise for the first faulty row. `problem` makes the message from that row's cell."""
        if faulty.any():
            at = int(faulty.argmax())
            raise self.error(at, column, problem(_name(self.cells[column][at])))

    def _check_columns(self) -> None:
        """Refuse the columns that would change the model, and report the others."""
        if all(name in self.cells for name in _AMOUNTS):
            both = " and ".join(repr(self.titles[name]) for name in _AMOUNTS)
            raise self.header_error(f"there are both {both}; keep one column, with the net amount")
        for title in self.others:
            if instead := _OPTIONS.get(plain_name(title)):
                remedy = f"delete it, and give {option(instead)}"
                raise self.header_error(f"the column {title!r} cannot be read; {remedy}")
            self.sheet.notice(f"the column {title!r} is not part of the model, and was left out")

    def _numbers(self, column: str) -> Float[np.ndarray, " rows"]:
        mark = self._mark
        return np.array(self.read(column, lambda x: np.nan if x == "" else cells.number(x, mark)))

    def _check_filled(self, columns: list[str], amount: str | None) -> None:
        """A row is whole, or has only a state and perhaps its worth."""
        empty = {name: np.array([cell == "" for cell in self.cells[name]]) for name in columns}
        is_final = np.all([empty[x] for x in columns if x not in ("state", amount)], 0)
        is_final &= ~empty.get("state", np.True_)
        for name in columns:
            self.refuse(empty[name] & ~is_final, name, lambda _: "the cell is empty")


def _name(cell: cells.Cell) -> str:
    return unicodedata.normalize("NFC", cells.label(cell))
