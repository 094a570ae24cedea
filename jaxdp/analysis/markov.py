"""A policy's Markov chain, as the long-run figures need it: its steps and its closed classes."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxdp.backend import Record, budgets
from jaxdp.backend.arrays import norm, take, unit_roundoff
from jaxdp.backend.batching import when
from jaxdp.backend.shapes import (
    Condition,
    Flag,
    Integer,
    LinearMap,
    Number,
    Scalar,
    StateMask,
    Values,
)
from jaxdp.bellman.reachability import class_anchors, spread_from
from jaxdp.graph import chains
from jaxdp.graph.chains import Inverse
from jaxdp.methods import linear
from jaxdp.model import Pairs


class Classes(Record):
    """The closed classes: the sets of states that are never left and that all reach each other."""

    #: The states that are in one.
    closed: StateMask
    #: For those, a state that stands for the class.
    home: Int[Array, " S"]

    def homes(self) -> StateMask:
        return self.closed & (self.home == jnp.arange(self.home.size))

    def are_several(self) -> Flag:
        return self.homes().sum() > 1

    def totals(self, amounts: Values) -> Values:
        """The sum of `amounts` over each state's class."""
        sums = jnp.zeros_like(amounts).at[self.home].add(jnp.where(self.closed, amounts, 0))
        return take(sums, self.home)

    def peaks(self, amounts: Values) -> StateMask:
        """The mask of each class's first state with the largest of `amounts`."""
        states, amounts = jnp.arange(amounts.size), jnp.where(self.closed, amounts, -jnp.inf)
        highest = take(jax.ops.segment_max(amounts, self.home, amounts.size), self.home)
        candidates = jnp.where(amounts == highest, states, amounts.size)
        first = take(jax.ops.segment_min(candidates, self.home, amounts.size), self.home)
        return self.closed & (states == first)


class OneClass(Classes):
    """The same in less code, for a chain that is expected to have one."""

    #: If this is set, there may be others, and the rest means nothing.
    is_doubtful: Flag

    def are_several(self) -> Flag:
        return self.is_doubtful

    def totals(self, amounts: Values) -> Values:
        return jnp.full_like(amounts, jnp.where(self.closed, amounts, 0).sum())

    def peaks(self, amounts: Values) -> StateMask:
        return jnp.arange(amounts.size) == jnp.where(self.closed, amounts, -jnp.inf).argmax()


class MarkovChain:
    """The transition matrix `P` of pairs with one action. A terminal state is never left."""

    def __init__(self, pairs: Pairs, terms: Scalar) -> None:
        self.pairs, self.size = pairs, pairs.shape[0]
        self.dtype: np.dtype = terms.dtype
        self.roundoff = unit_roundoff(self.dtype)
        self._terms = terms
        self._transposed = jax.vjp(self.pull, jnp.zeros(self.size, self.dtype))[1]

    @property
    def is_narrow(self) -> bool:
        return chains.is_narrow(self.pairs)

    @property
    def has_fallbacks(self) -> bool:
        """Without them, there is one attempt by Krylov steps, for a chain with one class."""
        return self.pairs.tuning.fallbacks

    def solve(
        self,
        operator: LinearMap,
        b: Values,
        guess: Values | None = None,
        relative: Number = 0,
        measure: Callable[[Values], Scalar] = norm,
        doublings: int = 0,
        active: Condition = True,
    ) -> Values:
        """`linear.solve` for an equation of this chain, which may be periodic."""
        if not self.has_fallbacks:
            return linear.attempt(operator, b, guess, relative, measure, doublings)
        return linear.solve(
            operator,
            b,
            guess,
            relative=relative,
            damping=budgets.CHAIN_DAMPING,
            active=active,
            measure=measure,
            doublings=doublings,
        )[0]

    def stopped_at(self, stops: StateMask) -> Inverse | None:
        """For `x = b + P x` outside these states and `x = b` in them, if the chain is narrow."""
        return Inverse.of(self.pairs, jnp.ones((), self.dtype), False, stops)

    def pull(self, values: Values) -> Values:
        """`P v`: the expected values a step later."""
        expected, terminal = self.pairs.follow(values), self.pairs.terminal
        return expected if terminal is None else jnp.where(terminal, values, expected)

    def push(self, shares: Values) -> Values:
        """`x P`: the distribution a step later."""
        return self._transposed(shares)[0]

    def pull_rounding(self) -> Scalar:
        """A bound on the relative error of `pull`, for values of one sign. Like that of a backup,
        it covers the rounding of the probabilities and of their normalisation."""
        return self.after_roundings(2 * self._terms + 6)

    def push_rounding(self) -> Values:
        """The same for `push`, in each state."""
        arrivals = jnp.asarray(self.pairs.arrivals(), self.dtype)
        return self.after_roundings(self._terms + arrivals + 6)

    def after_roundings(self, count: int | Scalar | Values) -> Scalar | Values:
        """The relative error that so many roundings can add up to."""
        error = count * self.roundoff
        return jnp.where(error < 0.5, error / (1 - error), jnp.inf).astype(self.dtype)

    def reached_from(self, sources: StateMask, active: Flag) -> StateMask:
        """The states that the chain may visit from `sources`, these included."""
        if self.is_narrow:
            return chains.reached_from(self.pairs, sources)
        return spread_from(sources, self.push, self.dtype, active)

    def classes(self, likely: Integer, active: Flag) -> Classes:
        """If every state leads to the state `likely`, that spares the search for several."""
        if self.is_narrow:
            return Classes(*chains.closed_classes(self.pairs))
        alone = jnp.arange(self.size) == likely
        only_one = spread_from(alone, self.pull, self.dtype, active).all()
        if not self.has_fallbacks:
            closed = self.reached_from(alone, active)
            return OneClass(closed, jnp.full(self.size, likely), is_doubtful=~only_one)

        def search(_: object) -> tuple[StateMask, Int[Array, " S"]]:
            return class_anchors(self.pairs, self.dtype, -jnp.inf, True)

        homes, home = when(active & ~only_one, search, (alone, jnp.full(self.size, likely)))
        return Classes(self.reached_from(homes, active), home)
