"""The reward of each single transition. Solvers need only their mean; a simulation pays them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxdp.backend.arrays import pick_rows, take


class Outcome(NamedTuple):
    """One sampled transition."""

    successor: Array
    #: Whether it ends the episode.
    ends: Any
    #: Where its reward stands in `Payments`. Under a stochastic policy, this action was drawn.
    action: Array
    slot: Array


class Payments(NamedTuple):
    """Rewards laid out as a form's probabilities are."""

    #: `[S, A, K]`
    rows: Array
    #: For a form with entries beyond its rows; they follow from slot `K` on.
    tail: Array | None = None

    def restrict(self, policy: Array) -> "Payments":
        return self._replace(rows=pick_rows(self.rows, policy))

    def of(self, state: Array, outcome: Outcome) -> Array:
        width = self.rows.shape[2]
        place = state, outcome.action, jnp.minimum(outcome.slot, width - 1)
        if self.tail is None:
            return take(self.rows, place)
        beyond = take(self.tail, jnp.maximum(outcome.slot - width, 0))
        return jnp.where(outcome.slot < width, take(self.rows, place), beyond)
