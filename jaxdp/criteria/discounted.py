"""The discounted reward, at a discount below 1. `docs/bounds.md` derives the bound."""

import jax.numpy as jnp

from jaxdp.backend import budgets
from jaxdp.backend.shapes import Flag, Integer, Number, Scalar, StateMask
from jaxdp.bellman import Bellman, Residual
from jaxdp.criteria.base import Answer, Criterion, Results, optimality_root
from jaxdp.criteria.relative import meeting_rtol
from jaxdp.methods import Bound, Method, Request, StoppingRule, fixed_point
from jaxdp.model import Status, flag


class Discounted(Criterion):
    def solve(self, bellman: Bellman, method: Method, request: Request) -> Answer:
        undiscounted = flag(bellman.greatest_discount == 1, Status.INVALID_DISCOUNT)
        rule = _MacQueen(bellman.with_fault(undiscounted))
        end = fixed_point(rule, method, request)
        values = end.values + rule.shift(end.residual)
        if bellman.pairs.terminal is not None:
            values = jnp.where(bellman.pairs.terminal, end.values, values)
        return meeting_rtol(bellman, request, Answer.of(end, values))

    def results(self, bellman: Bellman, answer: Answer) -> Results:
        return discounted_results(bellman, answer)


def discounted_results(
    bellman: Bellman, answer: Answer, looping: bool | StateMask = False
) -> Results:
    """From `optimality_root`, at any discount up to 1."""
    discount = bellman.greatest_discount
    centring = bellman.never_terminates & (discount < 1)
    y, logs, gain = optimality_root(bellman, answer, centring, looping)
    return Results(y + gain / jnp.where(centring, 1 - discount, 1), logs)


class _MacQueen(StoppingRule):
    """MacQueen's bounds: `V* - Th` is between `min d` and `max d`, times `γ / (1 - γ)`."""

    contracts = True

    def shift(self, residual: Residual) -> Scalar:
        """What to add to `Th` to reach the middle of those bounds."""
        discount = self.bellman.greatest_discount
        return discount / (1 - discount) * residual.middle

    def bound(self, residual: Residual) -> Bound:
        discount, roundoff = self.bellman.greatest_discount, self.bellman.roundoff
        shift = self.shift(residual)
        size = jnp.maximum(-(residual.least_value + shift), residual.greatest_value + shift)
        least = (
            jnp.maximum(residual.least_value + shift, -(residual.greatest_value + shift)).clip(0)
            / 2
        )
        floor = (residual.rounding + residual.gap / 2) / (1 - discount)
        floor += 6 * roundoff * (size + residual.values_norm)
        safety: Number = 1 + 16 * roundoff
        if self.bellman.dtype != jnp.float64:
            # The discount that the user meant was rounded, by up to half a unit in the last
            # place, and that moves every value by this share of the largest.
            share = (roundoff / 2) / (1 - discount - roundoff / 2)
            floor += share * size
            safety /= jnp.maximum(1 - 3 * share, roundoff)
        return Bound(safety * discount / (2 * (1 - discount)), safety * floor, size, least)

    def has_stalled(self, residual: Residual, steps_since_halving: Integer) -> Flag:
        # Exact arithmetic would have halved the span by now. Rounding can sustain a cycle of
        # up to its own size times the horizon.
        horizon = 1 / (1 - self.bellman.greatest_discount)
        overdue = steps_since_halving.astype(horizon.dtype) > budgets.discounted_patience(horizon)
        return overdue & (residual.span <= budgets.CYCLE_SLACK * horizon * residual.rounding)
