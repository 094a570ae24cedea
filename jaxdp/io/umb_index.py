"""The index of a UMB file, which umbi parses, and the kinds of model that jaxdp refuses."""

import json
from typing import NamedTuple

lazy from umbi.binary import SizedType
lazy from umbi.umb.index import TransitionSystem, UmbIndex

from jaxdp.backend import brief
from jaxdp.io.umb_archive import INDEX

FORMAT_VERSION = 1
#: How `write_umb` signs its files, and its name for a model's own rewards.
TOOL, OWN_REWARDS = "jaxdp", "reward"
#: The label of the initial states.
INIT = "init"

INITIAL = "state-is-initial.bin"
CHOICES = "state-to-choices.bin"
BRANCHES = "choice-to-branches.bin"
TARGETS = "branch-to-target.bin"
PROBABILITIES = "branch-to-probability.bin"


def annotation_member(group: str, identifier: str, entity: str) -> str:
    """The member that holds an annotation's values for the states, choices or branches."""
    return f"annotations/{group}/{identifier}/{entity}/values.bin"


class Annotation(NamedTuple):
    """A label or a reward structure."""

    identifier: str
    type: "SizedType"
    #: The member for each of "states", "choices" and "branches" that it applies to.
    members: dict[str, str]


class Index(NamedTuple):
    """What jaxdp needs of an index."""

    #: How many "states", "choices" and "branches" there are.
    counts: dict[str, int]
    initial_states: int
    #: None if every choice is sure.
    probability_type: "SizedType | None"
    labels: dict[str, Annotation]
    rewards: dict[str, Annotation]
    #: Whether `write_umb` wrote the file.
    is_ours: bool


def parse_index(text: bytes) -> Index:
    """Raise `ValueError` unless it describes a Markov chain or an MDP."""
    index = _validated(text)
    system = index.transition_system
    if kind := _other_kind(system):
        raise ValueError(f"it holds {kind}; jaxdp reads discrete-time Markov chains and MDPs")
    if system.branch_probability_type is not None:
        _check_numeric(system.branch_probability_type, "the probabilities")
    counts = {
        "states": system.num_states,
        "choices": system.num_choices,
        "branches": system.num_branches,
    }
    labels, rewards = _annotations(index, "aps"), _annotations(index, "rewards")
    for name, label in labels.items():
        if type_name(label.type) != "bool" or list(label.members) != ["states"]:
            raise ValueError(f"the label {brief(name)} is not a truth value for each state")
    for name, structure in rewards.items():
        _check_numeric(structure.type, f"the rewards {brief(name)}")
    is_ours = index.file_data is not None and index.file_data.tool == TOOL
    return Index(
        counts, system.num_initial_states, system.branch_probability_type, labels, rewards, is_ours
    )


def type_name(sized: SizedType) -> str:
    """As the index spells it, such as "double" or "rational-interval"."""
    return getattr(sized.type, "value", None) or str(sized.type)


def _validated(text: bytes) -> UmbIndex:

    try:
        tree = json.loads(text, object_hook=_with_size)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{INDEX} is not JSON ({error})") from None
    if not isinstance(tree, dict):
        raise ValueError(f"{INDEX} is not valid: it must be an object")
    if isinstance(version := tree.get("format-version"), int) and version > FORMAT_VERSION:
        raise ValueError(f"it has version {version} of the format; jaxdp reads {FORMAT_VERSION}")
    # umbi does not know all that the format allows in the parts that are not read.
    tree = {key: part for key, part in tree.items() if key not in ("valuations", "model-data")}
    if isinstance(groups := tree.get("annotations"), dict):
        tree["annotations"] = {key: groups[key] for key in ("aps", "rewards") if key in groups}
    try:
        # `UmbIndex.from_json` would also print each error.
        return UmbIndex.class_schema()().load(tree)
    except Exception as error:  # umbi raises its schema library's errors, and several others.
        complaint = _first_complaint(getattr(error, "messages", error))
        raise ValueError(f"{INDEX} is not valid: {complaint}") from None


def _with_size(node: dict[str, object]) -> dict[str, object]:
    """The format lets a type leave out its usual size, and umbi does not."""
    if len(node) > 1 or not isinstance(name := node.get("type"), str):
        return node
    base, _, interval = name.partition("-")
    return node | {"size": {"bool": 1, "rational": 128}.get(base, 64) * (2 if interval else 1)}


def _first_complaint(messages: object) -> str:
    if isinstance(messages, dict):
        key, inner = next(iter(messages.items()))
        return f"{key}: {_first_complaint(inner)}"
    return _first_complaint(messages[0]) if isinstance(messages, list) else str(messages)


def _other_kind(system: TransitionSystem) -> str | None:
    if system.num_players > 1:
        return f"a game of {system.num_players} players"
    if system.time == "urgent-stochastic":
        return "a Markov automaton, which is in continuous time"
    if system.time != "discrete":
        return f"a continuous-time model ({'CTMDP' if system.num_players else 'CTMC'})"
    if system.num_observations:
        return "a partially observable model (POMDP)"
    if system.branch_probability_type is None and system.num_branches > system.num_choices:
        return "a transition system without probabilities"
    return None


def _check_numeric(sized: SizedType, what: str) -> None:
    name, bits = type_name(sized), sized.size_bits
    if name.endswith("interval"):
        raise ValueError(f"it holds an interval model: {what} are intervals, not numbers")
    # The format has no rewards that are integers, but umbi writes them.
    if not (bits % 8 == 0 and name in ("double", "int", "uint")) and not (
        bits % 16 == 0 and name == "rational"
    ):
        raise ValueError(f"{what} have the type {name} of {bits} bits, not double or rational")


def _annotations(index: UmbIndex, group: str) -> dict[str, Annotation]:
    """By their aliases, which are the names in the model's source."""
    found = {}
    for identifier, about in (index.annotations or {}).get(group, {}).items():
        name = about.alias or identifier
        if name in found:
            raise ValueError(f"{INDEX} is not valid: two of its {group} are named {brief(name)}")
        if not about.applies_to:
            raise ValueError(f"{INDEX} is not valid: {brief(name)} applies to nothing")
        if about.probability_type is not None:
            raise ValueError(f"{brief(name)} holds distributions, which jaxdp does not read")
        members = {kind: annotation_member(group, identifier, kind) for kind in about.applies_to}
        found[name] = Annotation(identifier, about.type, members)
    return found
