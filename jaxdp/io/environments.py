"""Models from Gymnasium's tabular environments. Gymnasium is not imported."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxdp.model import MDP, Sparse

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


def from_gymnasium(env: Any, discount: Any) -> MDP:
    """From a tabular environment, or from its table
    `P[state][action] = [(probability, next, reward, terminated)]`.

    `terminated` belongs to the transition: the same state may be entered with it or without.
    A time limit is not part of the model.

    Raises:
        ValueError: If a wrapper, a subclass or an option may make `step` depart from `P`.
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
    return MDP(
        Sparse(successors.astype(int), chances, ends != 0), rewards, discount, allowed=allowed
    )


def _padded(table: Any) -> tuple[np.ndarray, np.ndarray]:
    """The outcomes `[S, A, K, 4]`, and the mask `[S, A]` of pairs that have any."""
    rows = [[table[s][a] for a in range(len(table[s]))] for s in range(len(table))]
    width = max(len(outcomes) for row in rows for outcomes in row)
    entries = np.zeros((len(rows), max(map(len, rows)), width, 4))
    allowed = np.zeros(entries.shape[:2], bool)
    for state, row in enumerate(rows):
        for action, outcomes in enumerate(row):
            allowed[state, action] = bool(outcomes)
            entries[state, action, : len(outcomes)] = np.reshape(outcomes, (-1, 4))
    return entries, allowed


def _faithful_table(env: Any) -> Any:
    """The environment's `P`, unless something stands between that table and `env.step`."""
    core = getattr(env, "unwrapped", env)
    name = type(core).__name__
    if getattr(core, "P", None) is None:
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
    return core.P


def _own_steps(layer: Any) -> int:
    """How many definitions of `step` a wrapper or environment has, besides the harmless ones."""
    return ("step" in getattr(layer, "__dict__", ())) + sum(
        "step" in vars(owner)
        and not (owner.__module__.partition(".")[0] in _PACKAGES and owner.__name__ in _HARMLESS)
        for owner in type(layer).__mro__
    )
