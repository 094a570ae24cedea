"""A model's maximal end components: the largest sets of states that some actions never leave, and
in which they lead from each state to each other."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxdp.backend.sequential import Cells, Variables, each, item, kernel, sequential, when
from jaxdp.backend.shapes import Flag, Integer, MaskByAction
from jaxdp.graph.components import Components
from jaxdp.graph.interior import Capacity, Interior
from jaxdp.graph.ledger import Ledger, Problem
from jaxdp.graph.listing import Listing
from jaxdp.model import Table


class EndComponents(NamedTuple):
    #: The pairs that stay within their state's end component. Other states have none.
    staying: MaskByAction
    #: A state that stands for each state's end component; a state in none stands for itself.
    home: Int[Array, " S"]
    complete: Flag


@sequential
def find_end_components(table: Table) -> EndComponents:
    (size, actions), listing = table.shape, Listing.of(table)
    # To the `Interior`, the whole model is one component in which no pair pays.
    free = jnp.where(table.allowed, jnp.zeros_like(table.rewards), -jnp.inf)
    zero = jnp.zeros((), table.rewards.dtype)
    ledger = Ledger(
        Problem(listing, free, None, zero, None, must_end=False, exact_rewards=True),
        listing.actions * 0,
    )
    interior = Interior(ledger, Capacity(size + 1, size * actions + 1, listing.size + 1))
    components, outcome = Components(size), Variables(complete=False)
    number, home = Cells(jnp.arange(1, size + 1, dtype=jnp.int32)), Cells.zeros(size)
    staying = Cells.zeros(size * actions, bool)

    def mark(state: Integer) -> None:
        @interior.each_pair(state)
        def _(pair: Integer) -> None:
            staying[interior.action[pair] * size + state] |= interior.staying[pair]

    @kernel
    def _() -> None:
        interior.load(jnp.int32(size), lambda state: state, number, lambda _: None)
        outcome.complete = interior.find_end_components(
            components, lambda state: item(listing.actions, state) > 0
        )

        @each(0, size)
        def _(state: Integer) -> None:
            home[state] = state

            @when(interior.options[state] > 0)
            def _() -> None:
                home[state] = components.order[components.start_of(state)]
                mark(state)

    # A pair that only leads back to its own state is an end component too.
    own = jnp.arange(size, dtype=zero.dtype)
    loops = (table.largest(own, jnp.inf) == own) & (table.largest(-own) == -own) & table.allowed
    found = staying.contents[: size * actions].reshape(actions, size) | loops
    return EndComponents(found, home.contents[:size], outcome.complete)
