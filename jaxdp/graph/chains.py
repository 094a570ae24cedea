"""Searches and linear solves on a narrow model, in time that follows its size.

Passes over all the states would need as many turns as the longest path has steps.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdp.backend import Record, Tuning, budgets, static
from jaxdp.backend.arrays import unit_roundoff
from jaxdp.backend.batching import one_by_one
from jaxdp.backend.sequential import (
    Cells,
    Index,
    Variables,
    each,
    item,
    kernel,
    repeat_while,
    sequential,
    when,
)
from jaxdp.backend.shapes import Condition, Flag, Integer, Number, Scalar, StateMask, Values
from jaxdp.backend.storage import factor_room
from jaxdp.graph.components import Components
from jaxdp.graph.factors import Factors
from jaxdp.graph.listing import Listing, can_list
from jaxdp.model import Pairs, Table


def is_narrow(pairs: Pairs) -> bool:
    """Whether the functions here can take these pairs, and are the faster way."""
    return pairs.tuning.narrow and can_list(pairs)


def closed_classes(pairs: Pairs) -> tuple[StateMask, Int[Array, " S"]]:
    """The states that can return from wherever they can go, under any actions; and for each state,
    one that stands for all those that it can go to and return from. Endings are not counted."""
    return one_by_one(pairs.tuning, _closed_classes, Listing.of(pairs))


@sequential
def _closed_classes(listing: Listing) -> tuple[StateMask, Int[Array, " S"]]:
    size = listing.shape[0]
    components, home, is_left = Components(size), Cells.zeros(size), Cells.zeros(size, bool)

    @kernel
    def _() -> None:
        components.find(listing, size)

        @each(0, size)
        def _(state: Integer) -> None:
            start = components.start_of(state)
            home[state] = first = components.order[start]

            @each(*listing.edges(state))
            def _(edge: Integer) -> None:
                is_left[first] |= components.start_of(listing.target(state, edge)) != start

    return ~is_left.contents[home.contents[:size]], home.contents[:size]


def reached_from(pairs: Pairs, sources: StateMask) -> StateMask:
    """The states that may be visited from `sources`, these included."""
    return one_by_one(pairs.tuning, _reached_from, Listing.of(pairs), sources)


@sequential
def _reached_from(listing: Listing, sources: StateMask) -> StateMask:
    size = listing.shape[0]
    found, stack, at = Cells.zeros(size, bool), Cells.zeros(size + 1), Variables(top=0)

    def push(state: Integer, condition: Condition) -> None:
        new = ~found[state] & condition
        found[state] |= new
        stack[at.top], at.top = state, at.top + new

    @kernel
    def _() -> None:
        each(0, size)(lambda state: push(state, item(sources, state)))

        @repeat_while(lambda: at.top > 0)
        def _() -> None:
            at.top -= 1
            state = stack[at.top]
            each(*listing.edges(state))(lambda edge: push(listing.target(state, edge), True))

    return found.contents[:size]


class Eliminated(NamedTuple):
    """The result of a solve by elimination."""

    #: Zeros, unless it is `complete`. It may have been too dear, or the chain may never end.
    solution: Values
    complete: Flag
    #: As in `Factors.outcome`.
    roundings: Scalar


class Leaking(Record):
    """A chain `P` whose steps are multiplied by `discount`, so that it surely ends."""

    listing: Listing
    discount: Scalar
    #: Each state's chance of ending at once. It is kept apart, so it may be far below rounding.
    leak: Values
    tuning: Tuning

    @staticmethod
    def of(
        chain: Pairs,
        discount: Number = 1,
        stops: StateMask | None = None,
        leak: Number | None = None,
    ) -> Leaking:
        """It ends in the states `stops` too. `leak` replaces `1 - discount`."""
        assert isinstance(chain, Table)
        discount = jnp.asarray(discount, chain.rewards.dtype)
        ending = (1 - discount if leak is None else leak) + discount * chain.ending()[0]
        ending = ending if stops is None else jnp.where(stops, 1, ending)
        return Leaking(Listing.of(chain, stops), discount, ending, chain.tuning)

    def edges(self, node: Integer) -> tuple[Index, Index]:
        return self.listing.edges(node)

    def target(self, node: Integer, edge: Integer) -> Integer:
        return self.listing.target(node, edge)

    def chance(self, node: Integer, edge: Integer) -> Scalar:
        return self.discount * self.listing.transition(node, edge)[1]

    def ending(self, node: Integer) -> Scalar:
        return item(self.leak, node)

    def solve(self, b: Values, transposed: bool = False) -> Eliminated:
        """`x = b + P x`; or, if `transposed`, `x = b + x P`."""
        found = self.solve_twice(b[None], jnp.zeros((), b.dtype), transposed)
        return found._replace(solution=found.solution[0])

    def solve_twice(
        self, b: Float[Array, "sides S"], share: Scalar, transposed: bool
    ) -> Eliminated:
        """`solve` for each side in turn, less `share` of the mean of the solution before it."""
        solve = functools.partial(_solve, transposed)
        return one_by_one(self.tuning, solve, self, b, share)


@functools.partial(sequential, static_argnums=0)
def _solve(
    transposed: bool, walk: Leaking, b: Float[Array, "sides S"], share: Scalar
) -> Eliminated:
    (sides, size), zero = b.shape, jnp.zeros((), b.dtype)
    factors = Factors(Components(size), size, factor_room(size, 2 * walk.listing.size), b.dtype)
    x = Cells.zeros(size, b.dtype)
    solutions = Cells.zeros(b.size, b.dtype)
    last = Variables(sum=zero)

    def solve(side: Integer) -> None:
        level, last.sum = share * last.sum / size, 0

        @each(0, size)
        def _(state: Integer) -> None:
            x[state] = item(b, side * size + state) - level

        (factors.solve_transposed if transposed else factors.solve)(walk, size, x)

        @each(0, size)
        def _(state: Integer) -> None:
            solutions[side * size + state] = found = x[state]
            last.sum += found

    @kernel
    def _() -> None:
        factors.factorise(walk, size, budgets.CHAIN_ALLOWANCE)
        when(factors.outcome.complete)(lambda: each(0, sides)(solve))

    found = solutions.contents[: b.size].reshape(b.shape)
    complete = factors.outcome.complete & jnp.isfinite(found).all()
    return Eliminated(jnp.where(complete, found, 0), complete, factors.outcome.roundings)


class Inverse(Record):
    """Nearly solves `x = b + discount * (P x - mean(x))`, or without the mean unless `centred`.

    That equation has a solution at discount 1, where the chain's own has none. So the chain is
    given a leak too small to matter, and the huge constant that this adds is found first and taken
    out. A few steps of refinement remove what is left of both.
    """

    chain: Leaking
    #: What the mean is multiplied by; None if it never counts.
    weight: Scalar | None
    leak: Scalar
    transposed: bool = static(default=False)

    @staticmethod
    def of(
        chain: Pairs, discount: Scalar, centred: Condition, stops: StateMask | None = None
    ) -> Inverse | None:
        """None unless the chain `is_narrow`. It ends in the states `stops`."""
        if not is_narrow(chain):
            return None
        least = unit_roundoff(discount.dtype) * budgets.LEAST_LEAK
        leak = jnp.maximum(1 - discount, jnp.where(centred, least, 0))
        weight = None if centred is False else jnp.where(centred, discount, 0)
        return Inverse(Leaking.of(chain, discount, stops, leak), weight, leak)

    def flipped(self) -> Inverse:
        """For the transposed equation."""
        return self._with(transposed=not self.transposed)

    def solve(self, b: Values) -> Eliminated:
        if self.weight is None:
            return self.chain.solve(b, self.transposed)
        if self.transposed:
            even = jnp.full_like(b, jnp.where(self.weight > 0, self.leak / b.size, 0))
            sides = jnp.stack([even, b - self.weight * b.mean()])
            found = self.chain.solve_twice(sides, jnp.zeros_like(self.leak), transposed=True)
            shares, rest = found.solution
            return found._replace(solution=rest + shares * (b.sum() - rest.sum()))
        share = jnp.where(self.weight > 0, self.leak, 0)
        found = self.chain.solve_twice(jnp.stack([b, b]), share, transposed=False)
        first, second = found.solution
        return found._replace(solution=second - self.weight * second.mean() + share * first.mean())
