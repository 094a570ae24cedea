"""A model as a UMB file, in which every state has a choice and no episode simply ends."""

import gzip
import io
import logging
import re
import tarfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
lazy from scipy import sparse
lazy from scipy.sparse import csr_array
lazy from umbi.binary import BOOL1, SizedType
lazy from umbi.datatypes import NumericPrimitiveType
lazy from umbi.umb import ExplicitUmb
lazy from umbi.umb.index import AnnotationDescription, FileData, TransitionSystem, UmbIndex
lazy from umbi.umb.umb_to_tar import UmbEncoder

from jaxdp.backend import brief
from jaxdp.backend.shapes import Numbers
from jaxdp.io.export import to_scipy
from jaxdp.io.sheets import check_output, replacing
from jaxdp.io.umb_index import (
    BRANCHES,
    CHOICES,
    FORMAT_VERSION,
    INIT,
    INITIAL,
    OWN_REWARDS,
    PROBABILITIES,
    TARGETS,
    TOOL,
    annotation_member,
)
from jaxdp.io.umb_vectors import encode_mask
from jaxdp.model import MDP
from jaxdp.model.arguments import as_mask

#: The label of the states in which an episode is over, and the name of a terminal state's choice.
ENDED = "ended"
#: Of gzip's 9. umbi's own writer takes the highest, which is many times as slow.
_COMPRESSION_LEVEL = 1


class _Choices(NamedTuple):
    """A model in the format's terms. It may have one more state, last, for episodes to end in."""

    #: Where each state's choices begin.
    firsts: Int[np.ndarray, " states+1"]
    #: `[choices, states]`.
    matrix: "csr_array"
    #: Each choice's action; `A` for the one that a terminal state has.
    actions: Int[np.ndarray, " choices"]
    rewards: dict[str, Float[np.ndarray, " choices"]]
    ended: Bool[np.ndarray, " states"]


def write_umb(path: Path | str, mdp: MDP, labels: Mapping[str, Numbers] | None = None) -> None:
    """Write a model as a UMB file, for Storm, PRISM or Modest.

    The format has no discount, so give that again to whatever reads the file. States keep their
    flat indices, but not their labels. A state's allowed actions become its choices, in order,
    and are named by their labels. The expected rewards are the structure "reward", and each
    metric is another.

    An episode ends in a state with the label "ended", which loops and pays nothing. A terminal
    state that is worth 0 becomes one. Other terminal states pay their value and, like `ends`, lead
    to one that is added, with the index `S`.

    Args:
        path: The file, whose name ends in ".umb". It is replaced whole or not at all.
        mdp: A model in any form. With one action it is written as a Markov chain.
        labels: Masks `[S]`, or of the state space's shape, by name. "init" marks the initial
            states; by default, the first state.

    Raises:
        ValueError: If the file cannot be written there, a label is not such a mask or is named
            "ended" in a model whose episodes end; or as `to_scipy`.
    """
    path = Path(path)
    check_output(path, (".umb",))
    masks = _masks(mdp, labels or {})
    choices = _choices(mdp)
    added = len(choices.ended) - mdp.num_states
    masks = {name: np.pad(mask, (0, added)) for name, mask in masks.items()}
    if choices.ended.any():
        if ENDED in masks:
            raise ValueError(f"the label {ENDED!r} marks where episodes end; rename yours")
        masks[ENDED] = choices.ended
    members = _members(choices, masks, _action_names(mdp))
    with (
        replacing(path) as draft,
        draft.open("wb") as file,
        gzip.GzipFile("", "wb", _COMPRESSION_LEVEL, file, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w") as archive,
    ):
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    if mdp.durations is not None:
        logging.getLogger("jaxdp").info("%s: the durations are left out", path)
    if mdp.discount is not None and np.any(mdp.discount != 1):
        logging.getLogger("jaxdp").info("%s: the discount is left out, since UMB has none", path)


def _masks(mdp: MDP, labels: Mapping[str, Numbers]) -> dict[str, Bool[np.ndarray, " S"]]:
    masks = {INIT: np.arange(mdp.num_states) == 0}
    for name, mask in labels.items():
        if not isinstance(name, str) or not name or mask is None:
            raise ValueError(f"labels must map names to masks, not {brief(name)} to {brief(mask)}")
        masks[name] = np.asarray(as_mask(mask, f"the label {name!r}", mdp.space))
    return masks


def _action_names(mdp: MDP) -> list[str]:
    labels = mdp.action_labels
    return list(labels.text or map(labels.describe, range(len(labels))))


def _choices(mdp: MDP) -> _Choices:
    matrix, (count, width) = to_scipy(mdp), mdp.pairs.shape
    tables = mdp.pairs.map(lambda table: (table.rewards, table.ending()))
    rewards, ending = (np.asarray(table, float).T for table in tables)
    terminal, worth = np.asarray(mdp.terminal), rewards.max(1)
    offered = np.where(terminal[:, None], np.arange(width) == 0, rewards > -np.inf)
    states, actions = np.nonzero(offered)
    is_final, ended = terminal[states], terminal & (worth == 0)
    paid = {OWN_REWARDS: np.where(is_final, worth[states], rewards[offered])}
    for name, metric in mdp.metrics.items():
        paid[name] = np.where(is_final, 0, np.asarray(metric, float)[offered])

    matrix, ending = matrix[np.flatnonzero(offered)].astype(float), ending[offered]
    actions, counts = np.where(is_final, width, actions), offered.sum(1)
    exits = np.where(ended[states], states, count)
    if ((exits == count) & (ending > 0)).any():
        # The added state is written as a terminal one that is worth 0.
        ending, exits = np.append(ending, 1), np.append(exits, count)
        ended, actions, counts = (
            np.append(ended, True),
            np.append(actions, width),
            np.append(counts, 1),
        )
        paid = {name: np.append(amounts, 0) for name, amounts in paid.items()}
        matrix.resize(len(actions), count + 1)
    if len(leaving := np.flatnonzero(ending > 0)):
        matrix += sparse.csr_array((ending[leaving], (leaving, exits[leaving])), matrix.shape)
    if mdp.dtype != np.float64:  # Other tools expect sums that are 1 in double precision.
        matrix.data /= np.repeat(matrix.sum(1), np.diff(matrix.indptr))
    return _Choices(np.append(0, np.cumsum(counts)), matrix, actions, paid, ended)


def _identifiers(names: Iterable[str]) -> dict[str, str]:
    """For each name, a distinct one in the few characters that a member's may have."""
    found: dict[str, str] = {}
    for name in names:
        identifier = re.sub(r"[^0-9a-z_-]", "_", name.lower())[:40]
        while not identifier or identifier in found.values():
            identifier += f"_{len(found)}"
        found[name] = identifier
    return found


def _members(
    choices: _Choices, masks: dict[str, Bool[np.ndarray, " states"]], actions: list[str]
) -> Mapping[str, bytes]:
    """The contents of the archive, with the index first."""
    double, matrix = SizedType.for_type(NumericPrimitiveType.DOUBLE), choices.matrix
    names = [*actions, ENDED] if choices.ended.any() else actions
    system = TransitionSystem(
        num_players=int(len(actions) > 1),
        num_states=matrix.shape[1],
        num_initial_states=int(masks[INIT].sum()),
        num_choices=matrix.shape[0],
        num_choice_actions=len(names),
        num_branches=matrix.nnz,
        branch_probability_type=double,
    )
    vectors = {
        CHOICES: choices.firsts.astype("<u8").tobytes(),
        INITIAL: encode_mask(masks[INIT]),
        BRANCHES: matrix.indptr.astype("<u8").tobytes(),
        TARGETS: matrix.indices.astype("<u8").tobytes(),
        PROBABILITIES: matrix.data.astype("<f8").tobytes(),
        "actions/choices/values.bin": choices.actions.astype("<u4").tobytes(),
    }
    labels = {name: encode_mask(mask) for name, mask in masks.items() if name != INIT}
    rewards = {name: paid.astype("<f8").tobytes() for name, paid in choices.rewards.items()}
    annotations: dict[str, dict[str, AnnotationDescription]] = {}
    for group, entity, kind, encoded in (
        ("aps", "states", BOOL1, labels),
        ("rewards", "choices", double, rewards),
    ):
        for name, identifier in _identifiers(encoded).items():
            about = AnnotationDescription(alias=name, applies_to=[entity], type=kind)
            annotations.setdefault(group, {})[identifier] = about
            vectors[annotation_member(group, identifier, entity)] = encoded[name]
    index = UmbIndex(FORMAT_VERSION, 0, FileData(tool=TOOL), None, system, annotations)
    encoder = UmbEncoder()
    encoder.add_index_file(ExplicitUmb(index))
    encoder.update(vectors)
    encoder.add_action_files("choices", action_to_string=names)
    return encoder
