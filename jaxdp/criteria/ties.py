"""Which actions tie, as far as rounding lets computed values tell."""

import jax.numpy as jnp
from jax import Array

from jaxdp.bellman.operator import REST, Bellman
from jaxdp.criteria.enclosure import residual_bound
from jaxdp.model.pairs import Table

#: A state's value is taken to be uncertain by this many times its own residual and rounding.
_NOISE_FACTOR = 16


def first_best_actions(bellman: Bellman, policy: Array, values: Array, best: Array) -> Array:
    """Each state's first action `[S]` that ties with the best; a state that rests still does.

    `values` are those of `policy`, and `best` is their backup. The margin for a tie is each
    state's own, so that small values are told apart even where other states have large ones.
    """
    chain = bellman.chain(policy)
    residual = jnp.abs(chain.rewards() + chain.expect(values) - values)
    noise = _NOISE_FACTOR * (residual + bellman.roundoff * jnp.abs(values))
    noise = jnp.minimum(noise, residual_bound(bellman, chain, values))

    def rows(table: Table, good_enough: Array) -> Array:
        # Capped at one level, the tied actions are equal, and `decide` takes the first of those.
        capped = jnp.minimum(bellman.action_values(table, values + noise), good_enough[None])
        return bellman.decide(capped, table.terminal).policy

    return jnp.where(policy == REST, REST, bellman.pairs.map(rows, best - noise))
