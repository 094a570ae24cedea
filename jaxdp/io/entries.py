"""A model from a list of its transitions, each with a reward of its own."""

from typing import Any, NamedTuple

import numpy as np

from jaxdp.backend.limits import check_table
from jaxdp.forms.payments import Payments
from jaxdp.forms.ragged import from_scipy
from jaxdp.model import MDP


class Entries(NamedTuple):
    """Equally long vectors, in any order. A pair may list a successor more than once."""

    #: `state * A + action`
    pairs: np.ndarray
    successors: np.ndarray
    chances: np.ndarray
    rewards: np.ndarray


def from_entries(entries: Entries, shape: tuple[int, int], discount: Any, **options: Any) -> MDP:
    """Of `shape` states and actions. Memory follows the entries. The options are `MDP`'s."""
    from scipy import sparse

    states, actions = shape
    check_table(states, actions, 40, "use fewer distinct actions")
    order = np.argsort(entries.pairs, kind="stable")
    pairs, successors, chances, rewards = (column[order] for column in entries)
    rewards = np.where(chances != 0, rewards, 0.0)
    starts = np.searchsorted(pairs, np.arange(states * actions + 1))

    def laid_out(amounts: np.ndarray) -> Any:
        matrix = sparse.csr_array((amounts, successors, starts), (states * actions, states))
        return from_scipy(matrix, actions)

    # In extended precision, so that large rewards which cancel leave no trace in the mean.
    totals, earned = np.zeros((2, states * actions), np.longdouble)
    np.add.at(totals, pairs, chances)
    with np.errstate(invalid="ignore"):
        np.add.at(earned, pairs, chances.astype(np.longdouble) * rewards)
        means = (earned / np.where(totals > 0, totals, 1)).astype(float)
    mdp = MDP(laid_out(chances), means.reshape(shape), discount, **options)
    paid = laid_out(rewards.astype(mdp.dtype))
    payments = Payments(paid.probabilities, None if paid.tail is None else paid.tail.probabilities)
    return mdp._with(pairs=mdp.pairs._with(payments=payments))
