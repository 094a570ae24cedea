"""The best total reward of a stored model, solved a component at a time from the end backwards.

A state that is on no cycle takes one backup. `cycles.py` solves the others.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxdp.backend.sequential import (
    Variables,
    each,
    greater,
    item,
    kernel,
    repeat_while,
    sequential,
    when,
)
from jaxdp.backend.shapes import Integer, Policy, Scalar, StateMask, Values
from jaxdp.graph.block_solver import Aim
from jaxdp.graph.components import Components
from jaxdp.graph.cycles import Cycles
from jaxdp.graph.interior import Capacity
from jaxdp.graph.ledger import Ledger, Problem
from jaxdp.graph.listing import Listing, Targets
from jaxdp.model import Table


class Structure(NamedTuple):
    """A model's components, as in `Components`, but for those whose value is plain: 0, if they can
    reach no reward; or -inf, if only policies that end count and they can reach no end."""

    #: As in `Listing`; and each state's first allowed action.
    actions: Policy
    first_actions: Policy
    #: The states with a reward other than 0.
    pays: StateMask
    size: Integer
    order: Int[Array, " S"]
    stop: Int[Array, " S"]
    #: The states that share a component with another.
    on_cycles: Integer
    #: The most states, pairs and entries in any such component.
    largest: Int[Array, " 3"]


class Solved(NamedTuple):
    values: Values
    errors: Values
    policy: Policy
    #: As in `Ledger.outcome`.
    status: Integer
    culprit: Integer
    steps: Integer


@functools.partial(sequential, static_argnums=2)
def find_structure(table: Table, cancelled: Scalar | None, must_end: bool) -> Structure:
    listing, size, allowed = Listing.of(table), table.shape[0], table.allowed
    pays = (allowed & (table.rewards != 0)).any(0) | (cancelled is not None and cancelled > 0)
    matters = (allowed & (table.ending() > 0)).any(0) if must_end else pays
    numbers = jnp.arange(table.shape[1], dtype=jnp.int32)[:, None]
    first = jnp.where(allowed, numbers, len(numbers)).min(0)
    components, graph = Components(size), Targets.of(listing)
    at = Variables(size=0, start=0, on_cycles=0, states=0, pairs=0, entries=0)

    @kernel
    def _() -> None:
        at.size = components.find(graph, size, lambda state: item(matters, state))

        @repeat_while(lambda: at.start < at.size)
        def _() -> None:
            start = at.start
            at.start = stop = components.stop[start]

            @when(stop - start > 1)
            def _() -> None:
                own = Variables(pairs=0, entries=0)

                @each(start, stop)
                def _(place: Integer) -> None:
                    state = components.order[place]
                    first, last = listing.edges(state)
                    own.pairs += item(listing.actions, state)
                    own.entries += last - first

                at.on_cycles = at.on_cycles + stop - start
                at.states = greater(at.states, stop - start)
                at.pairs = greater(at.pairs, own.pairs)
                at.entries = greater(at.entries, own.entries)

    largest = jnp.stack([at.states, at.pairs, at.entries])
    return Structure(
        listing.actions,
        first,
        pays,
        at.size,
        components.order.contents,
        components.stop.contents,
        at.on_cycles,
        largest,
    )


@functools.partial(sequential, static_argnums=4)
def solve_in_order(
    problem: Problem, structure: Structure, aim: Aim, fault: Integer, capacity: Capacity | None
) -> Solved:
    """It fails unless `capacity` holds the largest component. None compiles no code for cycles."""
    ledger = Ledger(problem, structure.first_actions)
    at = Variables(start=0)
    ledger.fail((structure.largest > jnp.array(capacity or 0)).any())
    ledger.outcome.status = jnp.where(fault != 0, fault, ledger.outcome.status)
    cycles = capacity and Cycles(
        ledger, Capacity(*(count + 1 for count in capacity)), aim, structure.pays
    )

    @kernel
    def _() -> None:
        @repeat_while(lambda: (at.start < structure.size) & (ledger.outcome.status == 0))
        def _() -> None:
            start = at.start
            at.start = stop = item(structure.stop, start)
            count, state = stop - start, item(structure.order, start)
            terminal = item(problem.listing.actions, state) == 0
            when(~terminal & (count == 1))(lambda: ledger.solve_alone(state))
            if cycles:

                @when(count > 1)
                def _() -> None:
                    share = count.astype(ledger.dtype) / structure.on_cycles / 2
                    cycles.solve(count, lambda i: item(structure.order, start + i), share)

    found = ledger.values.contents, ledger.errors.contents, ledger.policy.contents
    return Solved(*found, ledger.outcome.status, ledger.outcome.culprit, ledger.outcome.steps)
