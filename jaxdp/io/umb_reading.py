"""A model from a UMB file, the format that Storm, PRISM and Modest share."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
lazy from scipy import sparse

from jaxdp.backend import brief, check_count, check_memory, check_table
from jaxdp.backend.storage import BYTES_PER_NONZERO
from jaxdp.io.umb_archive import Archive, open_archive
from jaxdp.io.umb_index import (
    BRANCHES,
    CHOICES,
    INIT,
    INITIAL,
    OWN_REWARDS,
    PROBABILITIES,
    TARGETS,
    Annotation,
    Index,
    parse_index,
)
from jaxdp.io.umb_vectors import decode_mask, decode_numbers, decode_offsets, mask_sizes
from jaxdp.model import MDP, Sparse
from jaxdp.model.names import unknown_name

#: The memory that a pair takes while the model is built, and what each reward structure adds.
_BYTES_PER_PAIR, _BYTES_PER_REWARD = 80, 16
#: What the members that are not read, such as the variables' values, may take for each state,
#: choice and branch.
_UNREAD_BYTES = 256
_REMEDY = "export a smaller model"


class _Graph(NamedTuple):
    """The file's transitions. A choice is an allowed pair, and a branch one of its outcomes."""

    #: The numbers of states and actions.
    shape: tuple[int, int]
    #: How many choices each state has.
    offered: Int[np.ndarray, " S"]
    #: Each choice's `state * A + action`.
    pairs: Int[np.ndarray, " choices"]
    #: Where each choice's branches begin.
    starts: Int[np.ndarray, " choices+1"]
    targets: Int[np.ndarray, " branches"]
    chances: Float[np.ndarray, " branches"]

    def describe(self, choice: int) -> str:
        state, action = divmod(int(self.pairs[choice]), self.shape[1])
        return f"state {state}, action {action}"

    def table(
        self, by_choice: Float[np.ndarray, " choices"], otherwise: float
    ) -> Float[np.ndarray, "S A"]:
        table = np.full(self.shape, otherwise)
        table.reshape(-1)[self.pairs] = by_choice
        return table

    def with_loops(self) -> tuple[_Graph, Int[np.ndarray, " added"]]:
        """With a choice that stays for each state that has none, and where those were inserted."""
        stuck = np.flatnonzero(self.offered == 0)
        pairs = stuck * self.shape[1]
        places = np.searchsorted(self.pairs, pairs)
        widths, branches = np.insert(np.diff(self.starts), places, 1), self.starts[places]
        graph = self._replace(
            offered=self.offered.clip(1),
            pairs=np.insert(self.pairs, places, pairs),
            starts=np.append(0, widths.cumsum()),
            targets=np.insert(self.targets, branches, stuck),
            chances=np.insert(self.chances, branches, 1),
        )
        return graph, places


class UmbModel(NamedTuple):
    """What `read_umb` returns, and what the file says about its rewards."""

    mdp: MDP
    labels: dict[str, Bool[np.ndarray, " S"]]
    #: The names of the reward structures.
    structures: tuple[str, ...]
    #: The one that the model's rewards are from, if any.
    chosen: str | None


def read_umb(
    path: Path | str, rewards: str | None = None
) -> tuple[MDP, dict[str, Bool[np.ndarray, " S"]]]:
    """Read an MDP or a Markov chain from a UMB file, as Storm, PRISM and Modest write them.

    The states keep their numbers. Action `a` is a state's choice at that position, and is
    forbidden where there are fewer. A state with no choice is terminal and worth 0.

    Args:
        path: The file, compressed or not.
        rewards: The name of a reward structure. By default the file's only one, or the model's
            own if `write_umb` wrote it; otherwise the rewards are 0. Its rewards for states,
            choices and branches add up, and keep their sign, so negate them if they are costs.

    Returns:
        The model, at discount 1; and the file's labels, as masks `[S]` by name. "init" marks the
        initial states. If there are several reward structures, they are the model's metrics.

    Raises:
        ValueError: If the file is not valid, would not fit the memory or has no such rewards; or
            if it holds a game, a continuous-time model, a POMDP or intervals.
        OSError: If it cannot be opened.
    """
    found = read_umb_model(path, rewards)
    return found.mdp, found.labels


def read_umb_model(
    path: Path | str, rewards: str | None = None, *, costs: bool = False, loops: bool = False
) -> UmbModel:
    """As `read_umb`.

    Args:
        costs: Whether the model's rewards are minus the chosen structure.
        loops: Whether a state with no choice stays for ever and pays nothing, and does not end.
    """
    try:
        with open_archive(Path(path)) as archive:
            index = parse_index(archive.index())
            chosen = _chosen(index, rewards)
            _plan(archive, index)
            graph, labels = _read_graph(archive, index), _read_labels(archive, index)
            amounts = {
                name: _read_rewards(archive, structure, graph)
                for name, structure in index.rewards.items()
            }
            archive.finish()
        if loops:
            graph, places = graph.with_loops()
            amounts = {name: np.insert(paid, places, 0) for name, paid in amounts.items()}
        return UmbModel(_model(graph, amounts, chosen, costs), labels, tuple(amounts), chosen)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _chosen(index: Index, name: str | None) -> str | None:
    """The reward structure that the model gets."""
    if name is None:
        if len(index.rewards) == 1:
            return next(iter(index.rewards))
        return OWN_REWARDS if index.is_ours and OWN_REWARDS in index.rewards else None
    names = {about.identifier: key for key, about in index.rewards.items()}
    if name not in index.rewards and name not in names:
        raise unknown_name("reward structure", str(name), index.rewards)
    return name if name in index.rewards else names[name]


def _plan(archive: Archive, index: Index) -> None:
    """Tell the archive which members to keep, unless the index shows that they cannot fit."""
    counts = index.counts
    states, choices, branches = counts["states"], counts["choices"], counts["branches"]
    for name, count in counts.items():
        check_count(count, name, _REMEDY)
    _check_tables(index, max(-(-choices // states), 1))
    exact = {CHOICES: 8 * (states + 1), BRANCHES: 8 * (choices + 1), TARGETS: 8 * branches}
    if index.probability_type is not None:
        exact[PROBABILITIES] = index.probability_type.size_bytes * branches
    for structure in index.rewards.values():
        for kind, member in structure.members.items():
            exact[member] = structure.type.size_bytes * counts[kind]
    needed = 2 * sum(exact.values()) + states * len(index.labels) + BYTES_PER_NONZERO * branches
    check_memory(needed, f"a model of {branches:,} branches", _REMEDY, on_host=True)
    masks = [INITIAL, *(label.members["states"] for label in index.labels.values())]
    sizes = {name: range(size, size + 1) for name, size in exact.items()}
    archive.expect(
        sizes | dict.fromkeys(masks, mask_sizes(states)), _UNREAD_BYTES * sum(counts.values())
    )


def _check_tables(index: Index, actions: int) -> None:
    size = _BYTES_PER_PAIR + _BYTES_PER_REWARD * len(index.rewards)
    remedy = f"every state takes room for the most choices that one has; {_REMEDY}"
    check_table(
        index.counts["states"], actions, size, remedy if actions > 1 else _REMEDY, on_host=True
    )


def _read_offsets(archive: Archive, name: str, count: int, total: int) -> Int[np.ndarray, " n"]:
    if count == total and not archive.has(name):  # Then there is one for each.
        return np.arange(count + 1, dtype=np.int32)
    return decode_offsets(archive.take(name), total, name)


def _read_graph(archive: Archive, index: Index) -> _Graph:
    states, choices, branches = (index.counts[kind] for kind in ("states", "choices", "branches"))
    firsts = _read_offsets(archive, CHOICES, states, choices)
    offered = np.diff(firsts)
    actions = max(int(offered.max()), 1)
    _check_tables(index, actions)
    shifts = np.arange(0, states * actions, actions) - firsts[:-1]
    pairs = np.repeat(shifts, offered) + np.arange(choices)

    starts = _read_offsets(archive, BRANCHES, choices, branches)
    targets = np.frombuffer(archive.take(TARGETS), "<u8")
    if index.probability_type is None:
        chances = np.ones(branches)
    else:
        chances = decode_numbers(archive.take(PROBABILITIES), index.probability_type, PROBABILITIES)
    graph = _Graph((states, actions), offered, pairs, starts, targets.astype(np.int32), chances)
    if (empty := starts[1:] == starts[:-1]).any():
        raise ValueError(f"{graph.describe(int(empty.argmax()))}: this choice has no branch")
    if targets.max(initial=0) >= states:
        branch = (targets >= states).argmax()
        where = graph.describe(int(np.searchsorted(starts, branch, "right")) - 1)
        raise ValueError(f"{where}: the target {targets[branch]} is not from 0 to {states - 1}")
    return graph


def _read_labels(archive: Archive, index: Index) -> dict[str, Bool[np.ndarray, " S"]]:
    states = index.counts["states"]
    labels = {INIT: np.zeros(states, bool)}
    for name, label in index.labels.items():
        labels[name] = decode_mask(archive.take(label.members["states"]), states)
    if index.initial_states or archive.has(INITIAL):
        initial = decode_mask(archive.take(INITIAL), states)
        if (count := np.count_nonzero(initial)) != index.initial_states:
            raise ValueError(
                f"{INITIAL} marks {count:,} states, but the index says {index.initial_states:,}"
            )
        labels[INIT] = initial if count else labels[INIT]
    return labels


def _read_rewards(
    archive: Archive, structure: Annotation, graph: _Graph
) -> Float[np.ndarray, " choices"]:
    """What each choice is expected to pay."""
    parts = []
    with np.errstate(all="ignore"):  # Numbers that are not valid are refused later.
        for kind, member in structure.members.items():
            amounts = decode_numbers(archive.take(member), structure.type, member)
            if kind == "states":
                amounts = np.repeat(amounts, graph.offered)
            elif kind == "branches":
                # In extended precision, so that large rewards which cancel leave no trace.
                weights, firsts = graph.chances.astype(np.longdouble), graph.starts[:-1]
                earned = np.add.reduceat(np.where(weights != 0, weights * amounts, 0), firsts)
                totals = np.add.reduceat(weights, firsts)
                valid = np.isfinite(totals) & (totals > 0)
                amounts = np.where(valid, earned / totals, 0).astype(float)
            parts.append(amounts)
        return sum(parts[1:], parts[0])


def _model(
    graph: _Graph,
    amounts: dict[str, Float[np.ndarray, " choices"]],
    chosen: str | None,
    costs: bool,
) -> MDP:
    states, actions = graph.shape
    paid = np.zeros(len(graph.pairs)) if chosen is None else amounts[chosen]
    if not (finite := np.isfinite(paid)).all():
        choice = int(finite.argmin())
        raise ValueError(f"{graph.describe(choice)}: the reward {brief(chosen)} is {paid[choice]}")
    # `long_run` keeps the name "reward" for the model's own.
    metrics = {
        f"{name}_" if name == OWN_REWARDS else name: graph.table(by_choice, 0.0)
        for name, by_choice in amounts.items()
        if len(amounts) > 1 and not name == chosen == OWN_REWARDS
    }
    starts = np.zeros(states * actions + 1, np.int32)
    starts[1:][graph.pairs] = np.diff(graph.starts)
    entries = graph.chances, graph.targets, np.cumsum(starts, out=starts)
    form = Sparse.from_scipy(sparse.csr_array(entries, (states * actions, states)), actions)
    terminal = None if graph.offered.all() else graph.offered == 0
    rewards = graph.table(0 - paid if costs else paid, -np.inf)
    return MDP(form, rewards, 1.0, terminal=terminal, metrics=metrics)
