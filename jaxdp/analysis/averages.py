"""The long-run average of an amount, with a proved bound. `docs/bounds.md` derives it."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from jaxdp.analysis.markov import MarkovChain
from jaxdp.analysis.shares import Error, Shares
from jaxdp.backend.arrays import careful_sum, norm, sum_roundings, take
from jaxdp.backend.batching import select, when
from jaxdp.backend.shapes import Flag, Scalar, StateMask, Values


class Amount(NamedTuple):
    """What is earned in each state."""

    values: Values
    #: At least their absolute values; more, where they are means of terms that cancel.
    magnitudes: Values

    def within(self, states: StateMask) -> Amount:
        return Amount(*(jnp.where(states, part, 0) for part in self))

    def size(self, chances: Values) -> Scalar:
        """What a default tolerance is a share of: the mean magnitude, and at least 1 unless every
        magnitude is smaller. An event that is very rare is thus not held to its own size."""
        return jnp.maximum((chances * self.magnitudes).sum(), self.magnitudes.max().clip(max=1))


class Average(NamedTuple):
    value: Scalar
    error: Error


def find_average(
    chain: MarkovChain, shares: Shares, amount: Amount, falls_short: Callable[[Error], Flag]
) -> Average:
    """The amount must be 0 outside the classes of `shares`.

    In the long run, `f + P h - h` has the same average as `f`, whatever `h` is. If the shares'
    error is too large for `f` itself, `h` is chosen to make that nearly constant.
    """
    closed, rounding = shares.classes.closed, chain.pull_rounding() * amount.magnitudes
    plain = _average(chain, shares, amount.values, rounding)
    if not chain.has_fallbacks and chain.dtype == jnp.float64:
        return plain

    def operator(relative: Values) -> Values:
        return jnp.where(closed, chain.pull(relative) - take(relative, shares.classes.home), 0)

    def levelled(plain: Average) -> Average:
        relative, complete = jnp.zeros_like(amount.values), jnp.array(False)
        if (inverse := chain.stopped_at(stops := shares.anchors | ~closed)) is not None:
            totals = shares.classes.totals(shares.chances)
            means = shares.classes.totals(shares.chances * amount.values) / jnp.where(
                totals > 0, totals, 1
            )
            relative, complete, _ = inverse.solve(jnp.where(stops, 0, amount.values - means))
        found = chain.solve(operator, amount.values, active=~complete)
        relative = jnp.where(complete, relative, found)
        # Small numbers round less, and this makes them small where the time is spent.
        relative = jnp.where(closed, relative - (shares.chances * relative).sum(), 0)
        level = jnp.where(closed, amount.values + chain.pull(relative) - relative, 0)
        sizes = jnp.where(closed, chain.pull(jnp.abs(relative)), 0)
        more = chain.pull_rounding() * sizes + 2 * chain.roundoff * (sizes + jnp.abs(level))
        better = _average(chain, shares, level, rounding + more)
        return select(plain.error.meets(better.error), plain, better)

    return when(falls_short(plain.error), levelled, plain)


def _average(chain: MarkovChain, shares: Shares, amounts: Values, rounding: Values) -> Average:
    """Of `amounts`, each of which is right to within its `rounding`."""
    rough = careful_sum(shares.chances * amounts)
    deviations = jnp.where(shares.classes.closed, amounts - rough, 0)
    value = rough + careful_sum(shares.chances * deviations)
    summing = chain.after_roundings(sum_roundings(chain.size) + 2)
    spread = norm(deviations)
    bound = shares.error.bound * (spread + rounding.max()) + chain.roundoff * jnp.abs(value)
    bound += careful_sum(shares.chances * (rounding + summing * jnp.abs(deviations)))
    underflow = jnp.where((amounts != 0).any(), 4 * chain.size * jnp.finfo(chain.dtype).tiny, 0)
    return Average(value, Error(1.01 * bound + underflow, shares.error.measured * spread))
