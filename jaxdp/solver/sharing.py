"""Solving a small model at the padded size of `model/padding.py`."""

from collections.abc import Callable

import jax
import numpy as np

from jaxdp.backend.shapes import AnyArray
from jaxdp.methods import Request
from jaxdp.model import MDP, Labels, Table
from jaxdp.model.labels import Space
from jaxdp.model.padding import Size, shared_size
from jaxdp.solver.solution import Solution


def size_to_share(mdp: MDP) -> Size | None:
    table = mdp.pairs
    return shared_size(table.form, table.tuning, table) if isinstance(table, Table) else None


def solve_padded(
    solve: Callable[[MDP, Request], Solution], mdp: MDP, request: Request, size: Size
) -> Solution:
    """`solve(mdp, request)`, by a program in which nothing depends on the model's own size."""
    assert isinstance(mdp.pairs, Table)
    padded = mdp._with(
        pairs=size.table(mdp.pairs),
        space=Space.of(size.states),
        action_labels=_padded_labels(mdp.action_labels, size.actions),
    )
    starts = {name: size.by_state(getattr(request, name)) for name in ("values", "policy")}
    found = solve(padded, request._replace(**starts))

    def cut(array: AnyArray | None, *rest: slice) -> np.ndarray | None:
        if array is None:
            return None
        own = np.asarray(array)[: mdp.num_states, *rest]
        return own.reshape(*mdp.shape, *own.shape[1:])

    parts = {
        name: cut(getattr(found, name)) for name in ("values", "policy", "numeric_action", "errors")
    }
    parts["log_probabilities"] = cut(found.log_probabilities, slice(mdp.num_actions))
    return found._with(**jax.device_put(parts), action_names=mdp.action_labels.text)


def _padded_labels(labels: Labels, count: int) -> Labels:
    if labels.text is not None:
        return Labels(None, ("",) * count)
    numbers = np.asarray(labels.array, np.int32 if labels.fixed else None)
    return Labels(numbers[np.arange(count).clip(max=len(labels) - 1)], None)
