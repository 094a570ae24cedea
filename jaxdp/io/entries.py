"""A model from a list of its transitions, each with a reward of its own."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int
lazy from scipy import sparse

from jaxdp.backend import check_table
from jaxdp.forms.payments import Payments
from jaxdp.forms.sparse import FromMatrix
from jaxdp.model import MDP


def from_entries(
    pairs: Int[np.ndarray, " entries"],
    successors: Int[np.ndarray, " entries"],
    chances: Float[np.ndarray, " entries"],
    rewards: Float[np.ndarray, " entries"],
    shape: tuple[int, int],
    **options: Any,
) -> MDP:
    """A model of `shape` states and actions, whose memory follows the number of entries.

    A pair is `state * A + action`. The entries may come in any order, and a pair may list a
    successor more than once. The options are `MDP`'s.
    """
    states, actions = shape
    check_table(states, actions, 40, "use fewer distinct actions")
    order = np.argsort(pairs, kind="stable")
    pairs, successors, chances, rewards = (x[order] for x in (pairs, successors, chances, rewards))
    rewards = np.where(chances != 0, rewards, 0.0)
    starts = np.searchsorted(pairs, np.arange(states * actions + 1))

    def laid_out(amounts: np.ndarray) -> FromMatrix:
        matrix = sparse.csr_array((amounts, successors, starts), (states * actions, states))
        return FromMatrix.from_scipy(matrix, actions)

    # In extended precision, so that large rewards which cancel leave no trace in the mean.
    totals, earned = np.zeros((2, states * actions), np.longdouble)
    np.add.at(totals, pairs, chances)
    with np.errstate(invalid="ignore"):
        np.add.at(earned, pairs, chances.astype(np.longdouble) * rewards)
        means = (earned / np.where(totals > 0, totals, 1)).astype(float)
    mdp = MDP(laid_out(chances), means.reshape(shape), **options)
    paid = laid_out(rewards.astype(mdp.dtype))
    payments = Payments(paid.probabilities, None if paid.tail is None else paid.tail.probabilities)
    return mdp._with(pairs=mdp.pairs._with(payments=payments))
