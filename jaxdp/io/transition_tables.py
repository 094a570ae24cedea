"""The columns of a table of transitions or of rewards, under any of their usual headers."""

import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxdp.io import cells
from jaxdp.io.columns import Columns
from jaxdp.io.headers import Header
from jaxdp.io.sheets import DELIMITERS, read_sheet
from jaxdp.model.names import plain_name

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
#: Columns that would change the model, and so cannot be ignored.
_UNSUPPORTED = {
    **dict.fromkeys(
        ["done", "terminal", "terminated", "isterminal"],
        "name the states that end the episode with --terminal, or terminal= in Python",
    ),
    **dict.fromkeys(["discount", "gamma"], "give --discount, or discount= in Python"),
}


class Listing(NamedTuple):
    """A table's cells, with an entry for each row. An empty one is "" or NaN."""

    table: Columns
    #: For each of `KEYS` that the table has.
    names: dict[str, list[str]]
    #: "probability", "count", or None if it has neither.
    weight_column: str | None
    weights: np.ndarray
    #: Minus the costs, if it has `costs`.
    rewards: np.ndarray
    costs: bool


def read_listings(
    path: Path | str, rewards: Path | str | None, sheet: str | None, encoding: str | None
) -> tuple[Listing, Listing | None]:
    """The transitions and, if they have a file of their own, the rewards."""
    table = _read_columns(path, list(_SYNONYMS), KEYS, sheet, encoding)
    own = [name for name in _AMOUNTS if name in table.cells]
    if own and rewards is not None:
        raise table.header_error(
            f"the column {table.titles[own[0]]!r} and {rewards} both give the rewards; keep one"
        )
    if rewards is None:
        remedy = "; if they are in another file, give --rewards, or rewards= in Python"
        table.require(*_AMOUNTS, remedy=remedy)
        return _read_listing(table), None
    second = _read_columns(rewards, list(_AMOUNTS), (), None, encoding)
    second.require(*KEYS)
    amount = second.require(*_AMOUNTS)
    priced = _read_listing(second)
    if (empty := np.isnan(priced.rewards)).any():
        raise second.error(int(empty.argmax()), amount, "the cell is empty")
    return _read_listing(table), priced


def _read_columns(
    path: Path | str,
    sought: list[str],
    required: tuple[str, ...],
    sheet: str | None,
    encoding: str | None,
) -> Columns:
    header = Header(_SYNONYMS, {name: x.split() for name, x in _SYNONYMS.items()}, sought)
    delimiters = DELIMITERS + " " * (Path(path).suffix.lower() == ".txt")
    found = read_sheet(path, header.score, delimiters, sheet=sheet, encoding=encoding)
    table = Columns(found, header, required, labels=KEYS)
    if all(name in table.cells for name in _AMOUNTS):
        both = " and ".join(repr(table.titles[name]) for name in _AMOUNTS)
        raise table.header_error(f"there are both {both}; keep one column, with the net amount")
    for title in table.others:
        if remedy := _UNSUPPORTED.get(plain_name(title)):
            raise table.header_error(
                f"the column {title!r} cannot be read; delete it, and {remedy}"
            )
        found.notice(f"the column {title!r} is not part of the model, and was left out")
    return table


def _read_listing(table: Columns) -> Listing:
    def name(cell: Any) -> str:
        return unicodedata.normalize("NFC", cells.label(cell))

    names = {key: table.read(key, name) for key in KEYS if key in table.cells}
    weight = next((x for x in ("probability", "count") if x in table.cells), None)
    amount = next((x for x in _AMOUNTS if x in table.cells), None)
    mark = table.decimal_mark(x for x in (weight, amount) if x)

    def numbers(column: str) -> np.ndarray:
        return np.array(table.read(column, lambda x: np.nan if x == "" else cells.number(x, mark)))

    weights = numbers(weight) if weight else np.ones(len(table.rows))
    if weight == "probability" and table.is_percentage(weight):
        bare = np.array(["%" not in str(cell) for cell in table.cells[weight]])
        # A cell that a workbook shows as 80% holds 0.8.
        weights[bare] /= 100 if (weights[bare] > 1.5).any() else 1
    if weight and (negative := weights < 0).any():
        raise table.error(int(negative.argmax()), weight, f"{weights[negative][0]:g} is below 0")
    rewards = numbers(amount) if amount else np.full(len(table.rows), np.nan)
    _check_filled(table, [x for x in (*names, weight, amount) if x], amount)
    costs = amount == "cost"
    return Listing(table, names, weight, weights, 0 - rewards if costs else rewards, costs)


def _check_filled(table: Columns, columns: list[str], amount: str | None) -> None:
    """A row is whole; or has only a state, and perhaps its worth; or is a total with no name."""
    empty = {name: np.array([cell == "" for cell in table.cells[name]]) for name in columns}
    is_total = np.all([empty[key] for key in KEYS if key in empty], 0)
    is_final = np.all([empty[x] for x in columns if x not in ("state", amount)], 0)
    for name in columns:
        if (gaps := empty[name] & ~is_total & ~is_final).any():
            raise table.error(int(gaps.argmax()), name, "the cell is empty")
    for at in np.flatnonzero(is_total):
        table.sheet.notice(f"row {table.rows[at]} names no state, and was left out")
