"""The long-run share of time in each state, with a proved bound. `docs/bounds.md` derives it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxdp.analysis.markov import Classes, MarkovChain
from jaxdp.backend import budgets
from jaxdp.backend.arrays import careful_sum, norm, sum_roundings, take
from jaxdp.backend.batching import select, when
from jaxdp.backend.shapes import Flag, Integer, Number, Scalar, StateMask, Values
from jaxdp.graph.chains import Inverse, Leaking
from jaxdp.methods import linear
from jaxdp.methods.implicit import root, solve_system


class Error(NamedTuple):
    """A bound on an error, or a tolerance for one."""

    bound: Scalar
    #: The part that was measured, as a residual. The rest allows for the worst case of rounding.
    measured: Scalar

    def meets(self, tolerance: Error) -> Flag:
        return (self.bound <= tolerance.bound) & (self.measured <= tolerance.measured)


#: The chances, their error, and the number of the next attempt.
type _Attempt = tuple[Values, Error, Integer]


class Shares(NamedTuple):
    chances: Values
    #: Of the sum of their errors.
    error: Error
    #: The closed classes that the start can reach, and whether there are several.
    classes: Classes
    several: Flag
    #: The most visited state of every closed class, reached or not.
    anchors: StateMask


def find_shares(chain: MarkovChain, start: Values | None, aim: Number, active: Flag) -> Shares:
    """Work until the measured error is at most `aim`, or as far as rounding allows. Without a
    `start`, the chances mean something only if there is one closed class."""
    uniform = jnp.full(chain.size, 1 / chain.size, chain.dtype)
    rough = linear.iterate(
        chain.push, 0 * uniform, uniform, budgets.FIRST_STEPS, damping=budgets.CHAIN_DAMPING
    )[0]
    every = classes = chain.classes(rough.argmax().astype(jnp.int32), active)
    several = every.are_several()
    if start is None:
        active &= ~several
        weights, misplaced = jnp.ones_like(uniform), Error(*jnp.zeros(2, chain.dtype))
    else:
        reached = chain.reached_from(start > 0, active & several) | ~several
        classes = every._with(closed=every.closed & reached)
        several = classes.are_several()
        weights, misplaced = _class_weights(chain, classes, start, active & several)

    def weighted(shares: Values) -> Values:
        """A distribution in which each class has its weight."""
        shares = jnp.where(classes.closed, shares.clip(0), 0)
        totals = classes.totals(shares)
        shares *= weights / jnp.where(totals > 0, totals, 1)
        return shares / careful_sum(shares)

    def certified(chances: Values, times: Values, anchors: StateMask) -> tuple[Error, Scalar]:
        free = classes.closed & ~anchors & (classes.totals(chances) > 0)
        return _distance_to_balance(chain, chances, free, times)

    def attempt(carry: _Attempt) -> _Attempt:
        chances, _, number = carry
        of_balance, of_times = residuals[number]
        chances = weighted(_balance(chain, classes.closed, chances, of_balance))
        anchors = classes.peaks(chances)
        times = _times_to_anchor(chain, classes, chances, anchors, of_times)
        return chances, certified(chances, times, anchors)[0], number + 1

    def eliminate(carry: _Attempt) -> _Attempt:
        """With a leak that is far below rounding, the visits from any start are the shares."""
        leak = budgets.VANISHING_LEAK[chain.dtype.name]
        leaking = Leaking.of(chain.pairs, leak=leak)
        visits, complete, roundings = leaking.solve(
            jnp.where(classes.closed, leak * uniform, 0), True
        )
        chances = weighted(visits)
        anchors = classes.peaks(chances)
        steps = jnp.where(anchors, 0, jnp.ones_like(uniform))
        times = Leaking.of(chain.pairs, stops=anchors | ~classes.closed).solve(steps).solution
        error, longest = certified(chances, times, anchors)
        # Each rounding changes each share by at most twice itself, as does the normalisation.
        drift = 4.1 * (chain.size * chain.pull_rounding() + roundings * chain.roundoff)
        lost = 5 * longest * (leak + jnp.finfo(chain.dtype).tiny / chain.roundoff)
        bound = jnp.fmin(error.bound, jnp.where(drift < 0.01, drift + lost, jnp.inf))
        found = chances, Error(bound, jnp.fmin(error.measured, bound)), jnp.int32(len(residuals))
        return select(complete, found, carry)

    residuals = jnp.array(budgets.LONG_RUN_RESIDUALS[chain.dtype.name], chain.dtype)
    first = weighted(rough), Error(*jnp.full(2, jnp.inf, chain.dtype)), jnp.int32(0)
    if chain.has_fallbacks:
        chances, unbalanced, _ = lax.while_loop(
            lambda carry: active & (carry[2] < len(residuals)) & ~(carry[1].measured <= aim),
            attempt,
            when(active, eliminate, first) if chain.is_narrow else first,
        )
    else:
        chances, unbalanced, _ = attempt(first)
    emptied = classes.homes() & (classes.totals(chances) == 0)
    rest = 2 * jnp.where(emptied, weights, 0).sum()
    rest += chain.after_roundings(sum_roundings(chain.size) + 4)
    # No two distributions are further apart than 2.
    error = jax.tree.map(lambda x, y: jnp.fmin(x + y + rest, 2.01), unbalanced, misplaced)
    return Shares(chances, error, classes, several, every.peaks(chances))


def _mass(vector: Values) -> Scalar:
    return jnp.abs(vector).sum()


def _balance(chain: MarkovChain, closed: StateMask, guess: Values, residual: Scalar) -> Values:
    """Solve `x = x P` on the closed states. The steps keep the weight that `guess` gives each
    class; taking out their sum removes the eigenvalue 1."""
    even = closed / closed.sum(dtype=chain.dtype)

    def operator(shares: Values) -> Values:
        return chain.push(shares) - even * shares.sum()

    return chain.solve(operator, even, guess, residual, _mass, budgets.LONG_RUN_DOUBLINGS)


def _times_to_anchor(
    chain: MarkovChain, classes: Classes, chances: Values, anchors: StateMask, residual: Scalar
) -> Values:
    """About the expected steps until the chain is in its class's anchor.

    Pay 1 a step on average, all of it in the anchor. A state's relative value then falls short of
    the anchor's by those steps. That equation is better conditioned than the times' own.
    """
    at_anchor = classes.totals(jnp.where(anchors, chances, 0))
    pay = jnp.where(anchors & (at_anchor > 0), classes.totals(chances) / at_anchor, 0)
    even = classes.closed / classes.closed.sum(dtype=chain.dtype)
    several = classes.are_several()

    def operator(values: Values) -> Values:
        # Each class has a level of its own; taking it out removes that class's eigenvalue 1.
        level = jnp.where(several, take(values, classes.home), (even * values).sum())
        return jnp.where(classes.closed, chain.pull(values) - level, 0)

    pay = jnp.where(classes.closed & (at_anchor > 0), pay - 1, 0)
    relative = residual / norm(pay)
    values = chain.solve(operator, pay, None, relative, doublings=budgets.LONG_RUN_DOUBLINGS)
    return (classes.totals(jnp.where(anchors, values, 0)) - values).clip(0)


def _distance_to_balance(
    chain: MarkovChain, chances: Values, free: StateMask, times: Values
) -> tuple[Error, Scalar]:
    """A bound on how far the chances are from the stationary ones with their classes' weights;
    and one on the expected steps to an anchor.

    Mass that is out of balance by `r` in a state does harm only until it reaches its class's
    anchor, so the distance is at most `2 Σ |r| times`. `free` are the states that are no anchor.
    """
    times = jnp.where(free, times, 0)
    # Times that fall by `progress` at every step, divided by it, exceed the true ones.
    later = chain.pull(times)
    falls = times - later - chain.pull_rounding() * later - chain.roundoff * times
    progress = jnp.where(free, falls, jnp.inf).min()

    pushed = chain.push(chances)
    imbalance = jnp.abs(pushed - chances)
    rounding = chain.push_rounding() * pushed + jnp.finfo(chain.dtype).tiny / chain.roundoff

    def distance(imbalance: Values) -> Scalar:
        return jnp.where(progress > 0, 2.01 * careful_sum(imbalance * times) / progress, jnp.inf)

    longest = jnp.where(progress > 0, times.max() / progress, jnp.inf)
    return Error(distance(imbalance + rounding), distance(imbalance)), longest


def _class_weights(
    chain: MarkovChain, classes: Classes, start: Values, several: Flag
) -> tuple[Values, Error]:
    """The chance of ending in each state's class, and a bound on the sum of the errors.

    Whatever the `visits` to the other states, the mass that they fail to account for is all that
    can end up in the wrong class.
    """
    passing = chain.reached_from(start > 0, several) & ~classes.closed

    def operator(visits: Values) -> Values:
        return jnp.where(passing, chain.push(visits), 0)

    first = jnp.where(passing, start, 0)
    inverse, guess = chain.stopped_at(~passing), None
    if inverse is not None:
        guess = when(
            several, lambda x: jnp.where(passing, inverse.flipped().solve(x).solution, 0), first
        )
    visits = chain.solve(operator, first, guess, measure=_mass, active=several).clip(0)
    pushed = chain.push(visits)
    arrived = start + pushed
    unaccounted = careful_sum(jnp.where(passing, jnp.abs(arrived - visits), 0))
    # The start was normalised, and each class's mass is added up twice.
    largest_class = classes.totals(jnp.ones_like(start)).max()
    rounding = chain.after_roundings((start > 0).sum() + 2 * largest_class + 6)
    rounding += careful_sum(chain.push_rounding() * pushed)
    # Scaling the weights to a sum of 1 can double their error.
    error = Error(*(jnp.where(several, 2.01 * x, 0) for x in (unaccounted + rounding, unaccounted)))
    return jnp.where(several, classes.totals(arrived), 1), error


def differentiable_shares(chain: MarkovChain, first: Values | None, found: Shares) -> Values:
    """The shares again, as a function of the chain and of the `first` distribution, if any.

    From a start, they are each class's chance of being entered, times its visits between two
    returns to its anchor. The chain stopped at the anchors always ends, so no system is singular.
    """
    tuning, anchors = chain.pairs.tuning, found.anchors
    if first is None:
        inverse = Inverse.of(chain.pairs, jnp.ones((), chain.dtype), True)
        balance = inverse and inverse.flipped()
        return root(
            tuning, lambda x: chain.push(x) + (1 - x.sum()) / x.size, found.chances, balance
        )

    def stopped(x: Values) -> Values:
        return jnp.where(anchors, 0, chain.pull(x))

    def visits(entries: Values) -> Values:
        """Up to and including the arrival at an anchor."""
        backwards = inverse and inverse.flipped()
        return solve_system(
            tuning, lambda x: x - chain.push(jnp.where(anchors, 0, x)), entries, backwards
        )

    inverse = lax.stop_gradient(chain.stopped_at(anchors))
    steps = jnp.where(anchors, 0, jnp.ones_like(first))
    return_times = 1 + chain.pull(solve_system(tuning, lambda x: x - stopped(x), steps, inverse))
    at_anchors = jnp.where(anchors, visits(first) / return_times, 0)
    return jnp.where(anchors, at_anchors, visits(chain.push(at_anchors)))
