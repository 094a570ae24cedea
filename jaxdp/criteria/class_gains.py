"""The best gain within each end component of a model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxdp.backend import budgets
from jaxdp.backend.arrays import norm, take
from jaxdp.backend.shapes import Flag, Integer, Policy, Scalar, Values
from jaxdp.bellman import Bellman
from jaxdp.graph.end_components import EndComponents
from jaxdp.methods import Request, linear
from jaxdp.model import Table


class Within(NamedTuple):
    """A solve of all the end components, each with its own actions alone."""

    #: Relative values, centred in each end component.
    values: Values
    policy: Policy
    gains: Values
    #: A bound on the error of every gain.
    error: Scalar
    at_floor: Flag
    #: The rounds that changed no action and gained little.
    standstills: Scalar
    steps: Integer


def solve_within(whole: Bellman, ends: EndComponents, request: Request) -> Within:
    """Policy iteration, with Odoni's bounds in each end component."""
    table, home, inside = whole.pairs, ends.home, ends.staying.any(0)
    assert isinstance(table, Table)
    rewards = jnp.where(inside[None], jnp.where(ends.staying, table.rewards, -jnp.inf), 0)
    bellman = whole._with(pairs=table._with(rewards=rewards, terminal=~inside))

    def each_range(amounts: Values) -> tuple[Values, Values]:
        low, high = (
            take(extreme(amounts, home, home.size), home)
            for extreme in (jax.ops.segment_min, jax.ops.segment_max)
        )
        return low / 2 + high / 2, high / 2 - low / 2

    def step(last: Within) -> Within:
        size = norm(last.values)
        backup = bellman.backup(last.values, last.policy, bellman.tie_margin(size))
        d = backup.values - last.values
        gains, spread = each_range(d)
        rounding = bellman.rounding(size, norm(backup.values)) + 4 * bellman.roundoff * norm(d)
        error = spread.max() + rounding + backup.gap.max()
        standstills = last.standstills + (
            (backup.policy == last.policy).all() & (error > last.error / 10)
        )

        less = budgets.regularising_discount(bellman.roundoff, standstills)
        chain = bellman.chain(backup.policy).with_less_discount(less)
        inverse = chain.inverse()

        def operator(x: Values) -> Values:
            return chain.discounted(chain.expect(x) - (take(x, home) if inverse is None else 0))

        b = d - backup.gap - gains
        change = linear.solve(operator, b, damping=budgets.CHAIN_DAMPING, inverse=inverse)[0]
        values = last.values + change
        values -= each_range(values)[0]
        at_floor = (spread.max() <= rounding) | (standstills > budgets.CLASS_STANDSTILLS)
        return Within(values, backup.policy, gains, error, at_floor, standstills, last.steps + 1)

    def going(last: Within) -> Flag:
        met = last.error <= request.tolerance(norm(last.gains)) / 4
        return (
            ~met & ~last.at_floor & (last.steps < budgets.CLASS_ROUNDS) & (bellman.facts.fault == 0)
        )

    zeros, first = jnp.zeros(home.size, bellman.dtype), bellman.backup(None).policy
    start = Within(
        zeros, first, zeros, zeros[0] + jnp.inf, jnp.array(False), zeros[0], jnp.int32(0)
    )
    return lax.while_loop(going, step, start)
