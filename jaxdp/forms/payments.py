"""The reward of each single transition. Solvers need only their mean; a simulation pays them."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxdp.backend.arrays import pick_rows, take
from jaxdp.backend.shapes import ByEntry, Condition, Integer, Policy, Scalar, Vector

#: A transition's successor, and whether it ends the episode; and the same with its reward.
type Sample = tuple[Integer, Condition]
type Transition = tuple[Integer, Condition, Scalar]


class Outcome(NamedTuple):
    """One sampled transition."""

    successor: Integer
    #: Whether it ends the episode.
    ends: Condition
    #: Where its reward stands in `Payments`. Under a stochastic policy, this action was drawn.
    action: Integer
    slot: Integer


class Payments(NamedTuple):
    """Rewards laid out as a form's probabilities are."""

    rows: ByEntry
    #: For a form with entries beyond its rows; they follow from slot `K` on.
    tail: Vector | None = None

    def restrict(self, policy: Policy) -> Payments:
        return self._replace(rows=pick_rows(self.rows, policy))

    def of(self, state: Integer, outcome: Outcome) -> Scalar:
        width = self.rows.shape[2]
        place = state, outcome.action, jnp.minimum(outcome.slot, width - 1)
        if self.tail is None:
            return take(self.rows, place)
        beyond = take(self.tail, jnp.maximum(outcome.slot - width, 0))
        return jnp.where(outcome.slot < width, take(self.rows, place), beyond)
