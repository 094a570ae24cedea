"""The proof at discount 1: values below a policy's own, and values that no policy exceeds."""

import jax.numpy as jnp
from jax import Array, lax

from jaxdp.backend.arrays import norm
from jaxdp.bellman.operator import Bellman, Chain
from jaxdp.model.pairs import Table


def backup_rounding(bellman: Bellman, before: Array, after: Array) -> Array:
    mixed = 0 if bellman.temperature is None else bellman.pairs.shape[1] + 1
    # One more term covers a discount just below 1 that was rounded to it.
    return bellman.rounding(norm(before), norm(after), mixed + 1)


def residual_bound(bellman: Bellman, chain: Chain, values: Array) -> Array:
    """A bound on the exact residual of the policy's equation."""
    backed_up = chain.rewards() + chain.expect(values)
    return norm(backed_up - values) + backup_rounding(bellman, values, backed_up)


def least_progress(bellman: Bellman, chain: Chain, lengths: Array) -> Array:
    """A lower bound on how far `lengths` fall in a step. If it is positive, the chain ends."""
    plain = bellman._with(facts=bellman.facts._with(cancelled=None))
    fall = (lengths - chain.expect(lengths)).min() - backup_rounding(plain, lengths, lengths)
    return jnp.where(lengths.min() >= 0, fall, 0)


def _slack(error: Array, lengths: Array, progress: Array) -> Array:
    """How far `[S]` values with a residual of `error` can be from those of a chain that ends."""
    return error * lengths / jnp.where(progress > 0, progress, 1)


def lower_values(bellman: Bellman, chain: Chain, values: Array, lengths: Array) -> Array:
    """Values `[S]` below the chain's own; -inf unless `lengths` prove that it ends."""
    progress = least_progress(bellman, chain, lengths)
    slack = _slack(residual_bound(bellman, chain, values), lengths, progress)
    lower = values - slack * (1 + 8 * bellman.roundoff) - 2 * bellman.roundoff * norm(values)
    return jnp.where(progress > 0, lower, -jnp.inf)


def upper_values(
    bellman: Bellman, chain: Chain, values: Array, lengths: Array, active: Array
) -> tuple[Array, Array]:
    """Values `[S]` above every policy's, and whether both that and the chain's end are proved."""
    assert bellman.may_rest is not None
    error, progress = (
        residual_bound(bellman, chain, values),
        least_progress(bellman, chain, lengths),
    )

    def ceiling(upper: Array, margin: Array) -> tuple[Array, Array]:
        """A true upper bound on a backup of `upper`, and the same with some room to spare."""

        def rows(table: Table) -> tuple[Array, Array]:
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

        rounding = backup_rounding(bellman, upper, upper) + 2 * bellman.roundoff * norm(upper)
        return bellman.pairs.map(rows)

    def lift(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        upper, _, count = carry
        # The margin grows, so that a wide region of tied actions levels out in few passes.
        tight, roomy = ceiling(upper, error * (1 + count.astype(error.dtype) / 64))
        holds = (tight <= upper).all()
        return jnp.where(tight <= upper, upper, roomy), holds, count + 1

    upper = values + 2.5 * _slack(error, lengths, progress)
    upper = jnp.where(bellman.may_rest, jnp.maximum(upper, 0), upper)
    most = 5000 + values.size // 4
    active &= progress > 0
    start = (upper, jnp.array(False), jnp.where(active, 0, most).astype(jnp.int32))
    upper, holds, _ = lax.while_loop(lambda carry: ~carry[1] & (carry[2] < most), lift, start)
    return upper, holds
