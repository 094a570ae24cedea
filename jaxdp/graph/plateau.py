"""A short cut for a component in which nothing pays and every exit has the same value.

Any policy that leaves is then best. That is common: all of a protocol's states may have a chance
of 1. Two or three passes over the edges settle it, where an `Interior` takes three times as long.
"""

from collections.abc import Callable

import jax.numpy as jnp

from jaxdp.backend import budgets
from jaxdp.backend.sequential import Cells, Variables, each, greater, item, repeat_while, when
from jaxdp.backend.shapes import Flag, Integer, StateMask
from jaxdp.graph.ledger import Ledger


def settle_plateau(
    ledger: Ledger,
    size: Integer,
    member: Callable[[Integer], Integer],
    number: Cells,
    pays: StateMask,
) -> Flag:
    """Returns whether it did. `number` is positive for the component's states; it is then 0."""
    listing = ledger.listing
    exits = Variables(value=ledger.zero, error=ledger.zero, found=False, equal=True)
    at = Variables(member=0, passes=0, left=size)

    @repeat_while(lambda: exits.equal & (at.member < size))
    def _() -> None:
        state = member(at.member)
        at.member, exits.equal = at.member + 1, ~item(pays, state)

        @each(*listing.edges(state))
        def _(edge: Integer) -> None:
            target = listing.target(state, edge)

            @when(number[target] == 0)
            def _() -> None:
                exits.equal &= ~exits.found | (ledger.values[target] == exits.value)
                exits.value, exits.found = ledger.values[target], True
                exits.error = greater(exits.error, ledger.errors[target])

    def route(state: Integer) -> None:
        """Take an action that may lead out, or to a routed state: one with a negative number."""
        first, last = listing.edges(state)
        scan = Variables(edge=jnp.int32(first), found=False)

        @repeat_while(lambda: ~scan.found & (scan.edge < last))
        def _() -> None:
            scan.found, scan.edge = number[listing.target(state, scan.edge)] <= 0, scan.edge + 1

        action = listing.action_of(state, scan.edge - 1)

        @when(scan.found & (ledger.reward(state, action) == 0))
        def _() -> None:
            ledger.policy[state], number[state], at.left = action, -number[state], at.left - 1

    # Staying for ever is worth 0, which would be better than a loss.
    least = -jnp.finfo(ledger.dtype).max if ledger.problem.must_end else 0
    is_plateau = exits.equal & exits.found & (exits.value >= least)

    @repeat_while(lambda: is_plateau & (at.left > 0) & (at.passes < budgets.ROUTING_PASSES))
    def _() -> None:
        at.passes += 1

        @each(0, size)
        def _(count: Integer) -> None:
            state = member(jnp.where(at.passes % 2 == 0, count, size - 1 - count))
            when(number[state] > 0)(lambda: route(state))

    settled = at.left == 0

    @each(0, jnp.where(is_plateau, size, 0))
    def _(i: Integer) -> None:
        state = member(i)
        number[state] = jnp.where(settled, 0, i + 1)
        ledger.values[state], ledger.errors[state] = exits.value, exits.error

    return settled
