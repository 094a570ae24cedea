"""Solving for the best long-run reward a step."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxdp.backend.arrays import norm, pick
from jaxdp.bellman.operator import Backup, Bellman
from jaxdp.bellman.reachability import settle
from jaxdp.criteria.bounds import Bound, Criterion, Residual
from jaxdp.methods.loop import Answer, Method, Request, fixed_point
from jaxdp.model.pairs import Table
from jaxdp.model.status import Status, flag


def solve_gain(bellman: Bellman, request: Request, fault: Array, method: Method) -> Answer:
    end = fixed_point(Average(bellman), method, request, fault)
    centred = end.backup.values
    return Answer.of(end, centred - jnp.where(bellman.closed, centred[0], 0), end.residual.middle)


class Average(Criterion):
    """Odoni's bounds: every state's best gain lies between `min d` and `max d`."""

    damping = 0.7

    def __init__(self, bellman: Bellman) -> None:
        super().__init__(bellman)
        self._reward_size = norm(bellman.backup(None).values)

    def bound(self, residual: Residual) -> Bound:
        gain, safety = jnp.abs(residual.middle), 1 + 8 * self.bellman.roundoff
        floor = residual.rounding + residual.gap / 2 + 2 * self.bellman.roundoff * gain
        # A gain near 0 is measured against the rewards, but one huge reward must not excuse much.
        size = jnp.maximum(gain, jnp.minimum(self._reward_size, 100 * gain))
        size = jnp.where(gain <= residual.span / 2 + floor, self._reward_size, size)
        return Bound(safety / 2, safety * floor, size)

    def leak(self, standstills: Array) -> Array:
        """A policy with several closed classes has no single gain. A trace of discounting gives
        it values all the same, which draw the classes apart until moving to a better one pays.
        It shrinks only as needed, because larger values round more."""
        least = 30 * self.bellman.roundoff
        return jnp.maximum(least**0.35 * 0.125 ** standstills.astype(self.bellman.dtype), least)

    def stalled(self, residual: Residual, idle: Array) -> Array:
        return (idle > 1000) & (residual.span <= 1000 * residual.rounding)

    def refute(self, values: Array, backup: Backup, residual: Residual, idle: Array) -> Any:
        """Gains differ if no action leaves some states with a low `d`, and the policy never
        leaves some with a high one. It is tried ever less often as a wait goes on."""
        bellman, d = self.bellman, backup.values - values
        due = (idle >= 2) & ((idle & (idle - 1) == 0) | ((idle < 32) & (residual.changed == 0)))
        ends = ~jnp.asarray(bellman.closed)

        def closed_part(inside: Array, holds_end: Array, policy: Array | None) -> Array:
            def stay(inside: Array) -> Array:
                def rows(table: Table, policy: Array | None) -> Array:
                    outside = (~inside).astype(d.dtype)
                    leaves = (
                        table.largest(outside, (~holds_end).astype(d.dtype)) > 0
                    ) & table.allowed
                    return ~(leaves.any(0) if policy is None else pick(leaves, policy))

                return inside & bellman.pairs.map(rows, policy)

            return due & (settle(stay, inside, due).any() | holds_end)

        low, high = residual.middle - residual.rounding, residual.middle + residual.rounding
        policy = backup.policy if bellman.temperature is None else None
        poor = closed_part(d < low, ends & (low > 0), None)
        rich = closed_part(d - backup.gap > high, ends & (high < 0), policy)
        return flag(poor & rich, Status.MULTICHAIN)
