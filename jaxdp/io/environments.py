"""Models from Gymnasium's tabular environments. Gymnasium is not imported."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float

from jaxdp.backend.shapes import Number
from jaxdp.model import MDP, Sparse

type _Outcomes = Sequence[tuple[float, int, float, bool]]
type _ByAction = Mapping[int, _Outcomes] | Sequence[_Outcomes]
type _Table = Mapping[int, _ByAction] | Sequence[_ByAction]

_PACKAGES = ("gymnasium", "gym")
#: Gymnasium's classes whose `step` passes on an episode's states, actions and rewards unchanged.
_HARMLESS = frozenset(
    {
        "ArrayConversion",
        "Autoreset",
        "Env",
        "HumanRendering",
        "OrderEnforcing",
        "PassiveEnvChecker",
        "RecordEpisodeStatistics",
        "RecordVideo",
        "RenderCollection",
        "TimeLimit",
        "Wrapper",
    }
)


def from_gymnasium(env: object, discount: Number | None) -> MDP:
    """Build a model from a tabular Gymnasium environment, such as FrozenLake or Taxi.

    `terminated` belongs to the transition: the same state may be entered with it or without.
    A time limit is not part of the model.

    Args:
        env: The environment, or its table
            `P[state][action] = [(probability, next, reward, terminated), ...]`.
        discount: From 0 to 1, or None for the average reward.

    Returns:
        A model with the environment's numbering. An action with no outcomes is forbidden.

    Raises:
        ValueError: If there is no valid table, or if a wrapper, a subclass or an option may make
            `step` depart from it.

    Example:
        >>> P = {0: {0: [(0.5, 0, 1.0, False), (0.5, 0, 3.0, True)]}}
        >>> jaxdp.io.from_gymnasium(P, 0.9).rewards.tolist()
        [[2.0]]
    """
    table = env if isinstance(env, Mapping | list | tuple) else _faithful_table(env)
    try:
        entries, allowed = _padded(table)
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            "P[state][action] must list (probability, next, reward, terminated), "
            "with states and actions numbered from 0"
        ) from error
    chances, successors, rewards, ends = np.moveaxis(entries, -1, 0)
    form = Sparse(successors.astype(int), chances, ends != 0)
    return MDP(form, rewards, discount, allowed=allowed)


def _padded(table: _Table) -> tuple[Float[np.ndarray, "S A K 4"], Bool[np.ndarray, "S A"]]:
    """The outcomes, and the mask of pairs that have any."""
    rows = [[table[s][a] for a in range(len(table[s]))] for s in range(len(table))]
    width = max(len(outcomes) for row in rows for outcomes in row)
    entries = np.zeros((len(rows), max(map(len, rows)), width, 4))
    allowed = np.zeros(entries.shape[:2], bool)
    for state, row in enumerate(rows):
        for action, outcomes in enumerate(row):
            allowed[state, action] = bool(outcomes)
            entries[state, action, : len(outcomes)] = np.reshape(outcomes, (-1, 4))
    return entries, allowed


def _faithful_table(env: object) -> _Table:
    """The environment's `P`, unless something stands between that table and `env.step`."""
    core = getattr(env, "unwrapped", env)
    name = type(core).__name__
    if (table := getattr(core, "P", None)) is None:
        raise ValueError(f"{name} has no transition table P; only tabular environments do")

    causes, layer = [], env
    while layer is not core:
        if _own_steps(layer):
            causes.append(f"the wrapper {type(layer).__name__}")
        layer = getattr(layer, "env", core)
    # The first `step` to be defined is the one that the table was written for.
    if _own_steps(core) > 1:
        causes.append(f"the overridden step of {name}")
    if getattr(core, "fickle_passenger", False) and getattr(core, "fickle_probability", 1) > 0:
        causes.append("fickle_passenger=True")
    if causes:
        raise ValueError(
            f"the table P of {name} leaves out {' and '.join(causes)}, so it may describe another "
            "problem; to solve the table as it stands, pass env.unwrapped.P, or pass a copy of "
            "it with the changes written in"
        )
    return table


def _own_steps(layer: object) -> int:
    """How many definitions of `step` a wrapper or environment has, besides the harmless ones."""
    return ("step" in getattr(layer, "__dict__", ())) + sum(
        "step" in vars(owner)
        and not (owner.__module__.partition(".")[0] in _PACKAGES and owner.__name__ in _HARMLESS)
        for owner in type(layer).__mro__
    )
