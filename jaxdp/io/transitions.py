"""A model as a table of transitions."""

import difflib
import itertools
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxdp.io import cells
from jaxdp.io.columns import Columns
from jaxdp.io.entries import Entries, from_entries
from jaxdp.io.transition_tables import KEYS, Listing, read_listings
from jaxdp.model import MDP
from jaxdp.model.validation import row_tolerance

_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,8})(\.0+)?")
_TERMINAL = "--terminal, or terminal= in Python"


class TableModel(NamedTuple):
    mdp: MDP
    #: Whether the file gave costs, which the model's rewards are minus.
    costs: bool


def read_transitions(
    path: Path | str,
    discount: Any = None,
    *,
    terminal: Iterable[str | int] = (),
    rewards: Path | str | None = None,
    normalize: bool = False,
    sheet: str | None = None,
    encoding: str | None = None,
) -> MDP:
    """From a CSV, TSV or xlsx file with the columns state, action, next_state, probability, reward.

    Names become labels, in order of first use; whole numbers keep their own order. An action that
    a state does not list is forbidden there. A row with only a state, and perhaps its worth, makes
    it terminal. Counts may stand for the probabilities, and costs for minus the rewards.

    Args:
        terminal: States that end the episode, and so need no row.
        rewards: A second file with the rewards or costs, by state, action or next state.
        normalize: Whether to scale each action's probabilities to sum to 1, whatever their sum.
    """
    options: dict[str, Any] = {"terminal": terminal, "rewards": rewards, "normalize": normalize}
    model = read_table_model(path, sheet=sheet, encoding=encoding, **options)
    return model.mdp.replace(discount=discount)


def read_table_model(
    path: Path | str,
    *,
    terminal: Iterable[str | int],
    rewards: Path | str | None,
    normalize: bool,
    sheet: str | None,
    encoding: str | None,
) -> TableModel:
    """As `read_transitions`, with no discount yet."""
    listing, priced = read_listings(path, rewards, sheet, encoding)
    ends = [cells.label(x) for x in ([terminal] if isinstance(terminal, str | int) else terminal)]
    starts, arrivals = (dict.fromkeys(listing.names[key]) for key in ("state", "next_state"))
    state_names, action_names = [*starts, *arrivals], dict.fromkeys(listing.names["action"])
    # Names that are each both left and entered are different on purpose, as AA and Aa are.
    on_purpose = _alike([name for name in starts if name in arrivals])
    errors = []
    for fold_states, fold_actions in itertools.product(
        [False, True] if _alike(state_names) and not on_purpose else [False],
        [False, True] if _alike(action_names) else [False],
    ):
        states, actions = _Names(state_names, fold_states), _Names(action_names, fold_actions)
        try:
            mdp = _build(listing, priced, states, actions, ends, normalize)
        except ValueError as error:
            errors.append(error)
            continue
        for names, folded in [(state_names, fold_states), (action_names, fold_actions)]:
            if pair := _alike(names):
                verdict = "one name" if folded else "different names"
                listing.table.sheet.notice(f"{pair[0]!r} and {pair[1]!r} are read as {verdict}")
        return TableModel(mdp, (priced or listing).costs)
    raise errors[0]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _alike(names: Iterable[str]) -> tuple[str, str] | None:
    """Two names that differ only in letter case, if there are any."""
    first: dict[str, str] = {}
    for name in names:
        if first.setdefault(_folded(name), name) != name:
            return first[_folded(name)], name
    return None


class _Names:
    """Numbers names in order of first use, or in their own order if all are whole numbers."""

    def __init__(self, names: Iterable[str], ignore_case: bool) -> None:
        names = [name for name in names if name]
        self._whole, self._ignore_case = all(map(_WHOLE.fullmatch, names)), ignore_case
        spellings: dict[Any, str] = {}
        for name in names:
            spellings.setdefault(self._key(name), name)
        keys = sorted(spellings) if self._whole else list(spellings)
        self.labels: list[Any] = keys if self._whole else list(spellings.values())
        self._index = {key: index for index, key in enumerate(keys)}
        folded = [_folded(str(label)) for label in self.labels]
        self._by_case = (
            {} if _alike(map(str, self.labels)) else dict(zip(folded, itertools.count()))
        )

    def _key(self, name: str) -> Any:
        if self._whole and (whole := _WHOLE.fullmatch(name)):
            return int(whole[1])
        return _folded(name) if self._ignore_case else name

    def find(self, names: list[str]) -> np.ndarray:
        """Their indices, and -1 for an empty or unknown name."""
        found = {
            name: self._index.get(self._key(name), self._by_case.get(_folded(name), -1))
            for name in set(names)
        }
        return np.array([found[name] for name in names], int)

    def hint(self, name: str, among: np.ndarray | None = None) -> str:
        """A suggestion for a misspelt name. s1 and s2 are alike on purpose."""
        labels = self.labels if among is None else itertools.compress(self.labels, among)
        digits = re.findall(r"\d+", name)
        alike = [str(x) for x in labels if re.findall(r"\d+", str(x)) == digits][:1000]
        close = difflib.get_close_matches(name, alike, 1)
        return f" (did you mean {close[0]!r}?)" if close else ""


def _refuse(table: Columns, faulty: np.ndarray, column: str, problem: str) -> None:
    """Raise for the first faulty row, whose cell stands for `{}` in the problem."""
    if faulty.any():
        at = int(faulty.argmax())
        raise table.error(
            at, column, problem.replace("{}", repr(cells.label(table.cells[column][at])))
        )


def _build(
    listing: Listing,
    priced: Listing | None,
    states: _Names,
    actions: _Names,
    ends: list[str],
    normalize: bool,
) -> MDP:
    table, count, width = listing.table, len(states.labels), len(actions.labels)
    namers = dict(zip(KEYS, (states, actions, states), strict=True))
    keys = {key: namers[key].find(listing.names[key]) for key in KEYS}
    state, action, successor = keys.values()
    declared = np.zeros(count, bool)
    for name, index in zip(ends, states.find(ends), strict=True):
        if index < 0:
            raise ValueError(
                f"{table.sheet.name} has no state {name!r}{states.hint(name)}; correct {_TERMINAL}"
            )
        declared[index] = True

    def mask(indices: np.ndarray) -> np.ndarray:
        return np.bincount(indices, minlength=count) > 0

    listed, final = state >= 0, (state >= 0) & (action < 0)
    moves = listed & ~final & ~declared[state]
    if not moves.any():
        raise ValueError(f"{table.sheet.name} has no transition")
    repeated = np.bincount(state[listed], minlength=count)[state] > 1
    _refuse(table, final & repeated, "action", "the cell is empty, but the state has other rows")
    known = mask(state[listed]) | declared
    if (unknown := moves & ~known[successor]).any():
        hint = states.hint(listing.names["next_state"][unknown.argmax()], known)
        remedy = f"if it ends the episode, add a row with only its name, or give {_TERMINAL}"
        _refuse(table, unknown, "next_state", f"{{}} has no row of its own{hint}; {remedy}")
    if isinstance(states.labels[0], str):
        stray = final & ~(mask(successor[successor >= 0]) | declared)[state]
        remedy = f"correct or delete the row or, if it is a state, name it with {_TERMINAL}"
        _refuse(table, stray, "state", f"{{}} has no action, and nothing leads to it; {remedy}")

    terminal = ~mask(state[moves])
    if priced is None:
        reward, worth = listing.rewards, np.zeros(count)
        worth[state[final]] = np.nan_to_num(reward[final])
    else:
        reward, worth = _join_rewards(listing, priced, namers, keys, moves)
    pairs = state * width + action
    chances = _probabilities(listing, pairs, moves, normalize)
    entries = Entries(pairs[moves], successor[moves], chances, reward[moves])
    try:
        return from_entries(
            entries,
            (count, width),
            None,
            allowed=np.isin(np.arange(count * width), entries.pairs).reshape(count, width),
            terminal=terminal if terminal.any() else None,
            terminal_values=np.where(terminal, worth, 0),
            states={"state": states.labels},
            actions=actions.labels,
        )
    except ValueError as error:
        raise ValueError(f"{table.sheet.name}: {error}") from None


def _probabilities(
    listing: Listing, pairs: np.ndarray, moves: np.ndarray, normalize: bool
) -> np.ndarray:
    """Those of the `moves`. Their sums are held to the same tolerance as an array's."""
    table, rows, weights = listing.table, np.flatnonzero(moves), listing.weights[moves]
    _, pair, terms = np.unique(pairs[moves], return_inverse=True, return_counts=True)
    totals = np.bincount(pair, weights)[pair]
    is_off = np.abs(totals - 1) > float(row_tolerance(terms.max()))
    if listing.weight_column is None:
        if is_off.any():
            table.require("probability", "count")
        return weights
    is_scaled = normalize or listing.weight_column == "count"
    if (faulty := (totals == 0) | ~np.isfinite(totals) if is_scaled else is_off).any():
        at, total = rows[faulty.argmax()], totals[faulty.argmax()]
        where = f"state {listing.names['state'][at]!r}, action {listing.names['action'][at]!r}"
        problem = (
            f"the probabilities sum to {total:.8g}, not 1; correct them or, to scale them to 1, "
            "give --normalize, or normalize=True in Python"
            if total
            else "every row has 0; if the action is not possible there, delete its rows"
        )
        raise table.error(at, listing.weight_column, f"{where}: {problem}")
    if listing.weight_column == "probability" and is_off.any():
        worst = np.abs(totals - 1).argmax()
        table.sheet.notice(
            f"the probabilities were scaled to sum to 1; the furthest sum was {totals[worst]:.8g}, "
            f"from row {table.rows[rows[worst]]}"
        )
    return weights / totals if is_scaled else weights


def _join_rewards(
    listing: Listing,
    priced: Listing,
    namers: dict[str, _Names],
    keys: dict[str, np.ndarray],
    moves: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """From a second file: the reward of each row of transitions, and each state's final worth."""
    given = {key: namers[key].find(names) for key, names in priced.names.items()}
    for key, indices in given.items():
        if (unknown := (indices < 0) & (np.array(priced.names[key]) != "")).any():
            hint = namers[key].hint(priced.names[key][unknown.argmax()])
            _refuse(priced.table, unknown, key, f"{{}} is not in {listing.table.sheet.name}{hint}")
    paid: dict[tuple[int, ...], float] = {}
    for at, row in enumerate(zip(*(x.tolist() for x in given.values()), strict=True)):
        if max(row) >= 0 and paid.setdefault(row, priced.rewards[at]) != priced.rewards[at]:
            raise priced.table.error(at, next(iter(given)), "an earlier row gives another amount")
    wanted = zip(*(keys[key].tolist() for key in given), strict=True)
    reward = np.array([paid.get(row, np.nan) for row in wanted])
    if (missing := moves & np.isnan(reward) & (listing.weights != 0)).any():
        where = ", ".join(f"{key} {listing.names[key][missing.argmax()]!r}" for key in given)
        if "next_state" not in given:
            raise ValueError(
                f"{priced.table.sheet.name} has no row for {where}; add one, if only 0"
            )
        priced.table.sheet.notice(
            f"{missing.sum():,} transitions have no row and pay 0, as {where}"
        )
    alone = (-1,) * (len(given) - 1)
    states = range(len(namers["state"].labels))
    worth = [paid.get((state, *alone), 0) if "state" in given else 0 for state in states]
    return np.nan_to_num(reward), np.array(worth, float)
