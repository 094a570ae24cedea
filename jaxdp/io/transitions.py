"""A model as a table of transitions."""

import difflib
import itertools
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from jaxdp.backend.shapes import Number
from jaxdp.backend.spelling import option
from jaxdp.io import cells
from jaxdp.io.entries import from_entries
from jaxdp.io.transition_tables import KEYS, Listing, RowMask
from jaxdp.model import MDP
from jaxdp.model.validation import row_tolerance

_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,8})(\.0+)?")


def read_transitions(
    path: Path | str,
    discount: Number | None = None,
    *,
    terminal: Iterable[str | int] = (),
    rewards: Path | str | None = None,
    normalize: bool = False,
    sheet: str | None = None,
    encoding: str | None = None,
) -> MDP:
    """Read a model from a table with the columns state, action, next_state, probability, reward.

    An action that a state does not list is forbidden there. A row with only a state, and perhaps
    its worth, makes it terminal. Counts may stand for the probabilities, and costs for minus the
    rewards.

    Args:
        path: A text file or workbook with a row for each transition.
        discount: From 0 to 1, or None for the average reward.
        terminal: States that end the episode, and so need no row.
        rewards: A second file with the rewards or costs, by state, action or next state.
        normalize: Whether to scale each action's probabilities to sum to 1, whatever their sum.
        sheet: The workbook's sheet; by default the first that names one of the columns.
        encoding: A text file's encoding, if it is not UTF-8, UTF-16 or UTF-32.

    Returns:
        A sparse model whose labels are the names, in order of first use. Whole numbers keep
        their own order.

    Raises:
        ValueError: If a column or cell is missing, a next state has no row, or probabilities do
            not sum to 1. The message gives the row and the column.

    Example:
        >>> from pathlib import Path
        >>> rows = ["state,action,next_state,reward", "new,run,worn,4", "worn,mend,new,-3"]
        >>> _ = Path("machine.csv").write_text("\\n".join(rows))
        >>> jaxdp.io.read_transitions("machine.csv", 0.9).actions.tolist()
        ['run', 'mend']
    """
    mdp, _ = read_table_model(path, terminal, rewards, normalize, sheet, encoding)
    return mdp.replace(discount=discount)


def read_table_model(
    path: Path | str,
    terminal: Iterable[str | int],
    rewards: Path | str | None,
    normalize: bool,
    sheet: str | None,
    encoding: str | None,
) -> tuple[MDP, bool]:
    """`read_transitions` with no discount, and whether the rewards are minus given costs."""
    listing = Listing(path, sheet, encoding, rewards)
    priced = None if rewards is None else Listing(rewards, None, encoding, only_rewards=True)
    ends = [cells.label(x) for x in ([terminal] if isinstance(terminal, str | int) else terminal)]
    starts, arrivals = (dict.fromkeys(listing.names[key]) for key in ("state", "next_state"))
    state_names, action_names = [*starts, *arrivals], dict.fromkeys(listing.names["action"])
    # Names that are each both left and entered are different on purpose, as AA and Aa are.
    on_purpose = _alike([name for name in starts if name in arrivals])
    # Letter case is ignored only if the file is not valid otherwise.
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
                listing.sheet.notice(f"{pair[0]!r} and {pair[1]!r} are read as {verdict}")
        return mdp, (priced or listing).costs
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
        spellings: dict[str | int, str] = {}
        for name in names:
            spellings.setdefault(self._key(name), name)
        keys = sorted(spellings) if self._whole else list(spellings)
        self.labels = keys if self._whole else list(spellings.values())
        self._index = dict(zip(keys, itertools.count()))

    def _key(self, name: str) -> str | int:
        if self._whole and (whole := _WHOLE.fullmatch(name)):
            return int(whole[1])
        return _folded(name) if self._ignore_case else name

    def find(self, names: list[str]) -> Int[np.ndarray, " names"]:
        """Their indices, and -1 for an empty or unknown name."""
        found = {name: self._index.get(self._key(name), -1) for name in set(names)}
        return np.array([found[name] for name in names], int)

    def hint(self, name: str, among: np.ndarray | None = None) -> str:
        """A suggestion for a misspelt name, from the labels that the mask `among` keeps."""
        labels = self.labels if among is None else itertools.compress(self.labels, among)
        close = difflib.get_close_matches(name, map(str, labels), 1)
        return f" (did you mean {close[0]!r}?)" if close else ""


def _build(
    listing: Listing,
    priced: Listing | None,
    states: _Names,
    actions: _Names,
    ends: list[str],
    normalize: bool,
) -> MDP:
    """`priced` is the second file, of rewards, and `ends` names the states declared terminal."""
    sheet, count, width = listing.sheet, len(states.labels), len(actions.labels)
    namers = dict(zip(KEYS, (states, actions, states), strict=True))
    keys = {key: namers[key].find(listing.names[key]) for key in KEYS}
    state, action, successor = keys.values()

    def mask(indices: np.ndarray) -> np.ndarray:
        return np.bincount(indices[indices >= 0], minlength=count) > 0

    flag, indices = option("terminal"), states.find(ends)
    if (indices < 0).any():
        name = ends[indices.argmin()]
        raise ValueError(f"{sheet.name} has no state {name!r}{states.hint(name)}; correct {flag}")
    declared = mask(indices)
    final = action < 0  # Such a row has only a terminal state.
    moves = ~final & ~declared[state]
    if not moves.any():
        raise ValueError(f"{sheet.name} has no transition")
    repeated = final & (np.bincount(state, minlength=count)[state] > 1)
    listing.refuse(repeated, "action", lambda _: "the cell is empty, but the state has other rows")
    known = mask(state) | declared
    listing.refuse(
        moves & ~known[successor],
        "next_state",
        lambda name: (
            f"{name!r} has no row of its own{states.hint(name, known)}; "
            f"if it ends the episode, add a row with only its name, or give {flag}"
        ),
    )
    if isinstance(states.labels[0], str):
        remedy = f"correct or delete the row or, if it is a state, name it with {flag}"
        problem = f"has no action, and nothing leads to it; {remedy}"
        stray = final & ~(mask(successor) | declared)[state]
        listing.refuse(stray, "state", lambda name: f"{name!r} {problem}")

    terminal = ~mask(state[moves])
    if priced is None:
        reward, worth = listing.rewards, np.zeros(count)
        worth[state[final]] = np.nan_to_num(reward[final])
    else:
        reward, worth = _join_rewards(listing, priced, namers, keys, moves)
    pairs = (state * width + action)[moves]
    chances = _probabilities(listing, pairs, moves, normalize)
    entries = pairs, successor[moves], chances, reward[moves]
    try:
        return from_entries(
            *entries,
            (count, width),
            allowed=np.isin(np.arange(count * width), pairs).reshape(count, width),
            terminal=terminal if terminal.any() else None,
            terminal_values=np.where(terminal, worth, 0),
            states={"state": states.labels},
            actions=actions.labels,
        )
    except ValueError as error:
        raise sheet.error(str(error)) from None


def _probabilities(
    listing: Listing, pairs: Int[np.ndarray, " moves"], moves: RowMask, normalize: bool
) -> Float[np.ndarray, " moves"]:
    """Those of the `moves`. Their sums are held to the same tolerance as an array's."""
    rows, weights = np.flatnonzero(moves), listing.weights[moves]
    _, pair, terms = np.unique(pairs, return_inverse=True, return_counts=True)
    totals = np.bincount(pair, weights)[pair]
    is_off = np.abs(totals - 1) > float(row_tolerance(terms.max()))
    if listing.weight_column is None:
        if is_off.any():
            listing.require("probability", "count")
        return weights
    is_scaled = normalize or listing.weight_column == "count"
    if (faulty := (totals == 0) | ~np.isfinite(totals) if is_scaled else is_off).any():
        at, total = rows[faulty.argmax()], totals[faulty.argmax()]
        where = f"state {listing.names['state'][at]!r}, action {listing.names['action'][at]!r}"
        problem = (
            f"the probabilities sum to {total:.8g}, not 1; correct them or, to scale them to 1, "
            f"give {option('normalize', 'True')}"
            if total
            else "every row has 0; if the action is not possible there, delete its rows"
        )
        raise listing.error(at, listing.weight_column, f"{where}: {problem}")
    return weights / totals if is_scaled else weights


def _join_rewards(
    listing: Listing,
    priced: Listing,
    namers: dict[str, _Names],
    keys: dict[str, Int[np.ndarray, " rows"]],
    moves: RowMask,
) -> tuple[Float[np.ndarray, " rows"], Float[np.ndarray, " S"]]:
    """From a second file: the reward of each row of transitions, and each state's final worth."""
    given = {key: namers[key].find(names) for key, names in priced.names.items()}
    for key, indices in given.items():
        if (unknown := (indices < 0) & (np.array(priced.names[key]) != "")).any():
            name = priced.names[key][at := int(unknown.argmax())]
            hint = namers[key].hint(name)
            raise priced.error(at, key, f"{name!r} is not in {listing.sheet.name}{hint}")
    paid: dict[tuple[int, ...], float] = {}
    for at, row in enumerate(zip(*(x.tolist() for x in given.values()), strict=True)):
        if paid.setdefault(row, priced.rewards[at]) != priced.rewards[at]:
            raise priced.error(at, next(iter(given)), "an earlier row gives another amount")
    wanted = zip(*(keys[key].tolist() for key in given), strict=True)
    reward = np.array([paid.get(row, np.nan) for row in wanted])
    if (missing := moves & np.isnan(reward) & (listing.weights != 0)).any():
        where = ", ".join(f"{key} {listing.names[key][missing.argmax()]!r}" for key in given)
        if "next_state" not in given:
            raise ValueError(f"{priced.sheet.name} has no row for {where}; add one, if only 0")
        priced.sheet.notice(f"{missing.sum():,} transitions have no row and pay 0, as {where}")
    alone = (-1,) * (len(given) - 1)
    states = range(len(namers["state"].labels))
    worth = [paid.get((state, *alone), 0) if "state" in given else 0 for state in states]
    return np.nan_to_num(reward), np.array(worth, float)
