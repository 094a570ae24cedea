"""The proofs at discount 1: values below a policy's own, values that no policy exceeds, and
loops that gain for ever."""

import jax.numpy as jnp
from jax import lax

from jaxdp.backend import budgets
from jaxdp.backend.arrays import norm
from jaxdp.backend.shapes import Flag, Integer, Scalar, StateMask, Values
from jaxdp.bellman import Bellman, Chain
from jaxdp.bellman.reachability import may_lead_to
from jaxdp.methods import linear
from jaxdp.model import Table


def _backup_rounding(bellman: Bellman, before: Values, after: Values) -> Scalar:
    mixed = 0 if bellman.temperature is None else bellman.pairs.shape[1] + 1
    # One more term covers a discount just below 1 that was rounded to it.
    return bellman.rounding(norm(before), norm(after), mixed + 1)


def residual_bound(bellman: Bellman, chain: Chain, values: Values) -> Scalar:
    """A bound on the exact residual of the policy's equation."""
    backed_up = chain.rewards() + chain.expect(values)
    return norm(backed_up - values) + _backup_rounding(bellman, values, backed_up)


def least_progress(bellman: Bellman, chain: Chain, lengths: Values) -> Scalar:
    """A lower bound on how far `lengths` fall in a step. If it is positive, the chain ends."""
    plain = bellman._with(facts=bellman.facts._with(cancelled=None))
    fall = (lengths - chain.expect(lengths)).min() - _backup_rounding(plain, lengths, lengths)
    return jnp.where(lengths.min() >= 0, fall, 0)


def _slack(error: Scalar, lengths: Values, progress: Scalar) -> Values:
    """How far values with a residual of `error` can be from those of a chain that ends."""
    return error * lengths / jnp.where(progress > 0, progress, 1)


def lower_values(bellman: Bellman, chain: Chain, values: Values, lengths: Values) -> Values:
    """Values below the chain's own; -inf unless `lengths` prove that it ends."""
    progress = least_progress(bellman, chain, lengths)
    slack = _slack(residual_bound(bellman, chain, values), lengths, progress)
    lower = values - slack * (1 + 8 * bellman.roundoff) - 2 * bellman.roundoff * norm(values)
    return jnp.where(progress > 0, lower, -jnp.inf)


def upper_values(
    bellman: Bellman, chain: Chain, values: Values, lengths: Values, active: Flag
) -> tuple[Values, Flag]:
    """Values above every policy's, and whether both that and the chain's end are proved."""
    assert bellman.may_rest is not None
    error = residual_bound(bellman, chain, values)
    progress = least_progress(bellman, chain, lengths)

    def ceiling(upper: Values, margin: Scalar) -> tuple[Values, Values]:
        """A true upper bound on a backup of `upper`, and the same with some room to spare."""

        def rows(table: Table) -> tuple[Values, Values]:
            action_values = bellman.action_values(table, upper)
            # A pair that pays nothing cannot exceed its best successor, whatever the rounding.
            cap = jnp.where(table.rewards <= 0, table.largest(upper), jnp.inf)
            tight, roomy = (
                bellman.decide(jnp.minimum(action_values + extra, cap), table.terminal).values
                for extra in (rounding, rounding + margin)
            )
            if bellman.temperature is None:
                return tight, roomy
            soft = jnp.where(table.allowed.sum(0) > 1, rounding, 0)
            return tight + soft, roomy + soft + jnp.where(soft > 0, margin, 0)

        rounding = _backup_rounding(bellman, upper, upper) + 2 * bellman.roundoff * norm(upper)
        return bellman.pairs.map(rows)

    def lift(carry: tuple[Values, Flag, Integer]) -> tuple[Values, Flag, Integer]:
        upper, _, count = carry
        growth = 1 + count.astype(error.dtype) / budgets.PASSES_A_MARGIN
        tight, roomy = ceiling(upper, error * growth)
        holds = (tight <= upper).all()
        return jnp.where(tight <= upper, upper, roomy), holds, count + 1

    upper = values + budgets.FIRST_LIFT * _slack(error, lengths, progress)
    upper = jnp.where(bellman.may_rest, jnp.maximum(upper, 0), upper)
    most = budgets.most_lifts(values.size)
    active &= progress > 0
    start = (upper, jnp.array(False), jnp.where(active, 0, most).astype(jnp.int32))
    upper, holds, _ = lax.while_loop(lambda carry: ~carry[1] & (carry[2] < most), lift, start)
    return upper, holds


def gaining_states(bellman: Bellman, chain: Chain, values: Values, trapped: StateMask) -> StateMask:
    """Among states that the chain never leaves, some that provably gain at every step."""
    rewards = chain.rewards()

    def step(carry: tuple[Values, StateMask, Integer]) -> tuple[Values, StateMask, Integer]:
        values, _, doublings = carry
        values = linear.iterate(chain.expect, rewards, values, 2 << doublings, damping=1 / 2)[0]
        values = jnp.where(trapped, values, 0)
        backed_up = rewards + chain.expect(values)
        rounding = _backup_rounding(bellman, values, jnp.where(trapped, backed_up, 0))
        doubtful = ~trapped | (backed_up - values <= 2 * rounding)
        return values, ~may_lead_to(chain.pairs, doubtful, bellman.dtype, True), doublings + 1

    most = budgets.most_gain_doublings(values.size)
    start = (values, jnp.zeros_like(trapped), jnp.where(trapped.any(), 0, most).astype(jnp.int32))
    return lax.while_loop(lambda carry: ~carry[1].any() & (carry[2] < most), step, start)[1]
