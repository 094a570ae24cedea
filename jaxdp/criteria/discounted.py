"""The discounted reward, at a discount below 1. `docs/bounds.md` derives the bound."""

import jax.numpy as jnp
from jax import lax

from jaxdp.backend import budgets
from jaxdp.backend.shapes import Flag, Integer, Number, Scalar, StateMask, Values
from jaxdp.bellman import Bellman, Residual
from jaxdp.criteria.base import Answer, Criterion, Results, optimality_root
from jaxdp.criteria.relative import meeting_rtol
from jaxdp.methods import Bound, Method, Request, StoppingRule, fixed_point
from jaxdp.model import Status, flag


class Discounted(Criterion):
    def solve(self, bellman: Bellman, method: Method, request: Request) -> Answer:
        rate = self._rate(bellman)
        rule = _MacQueen(bellman.with_fault(flag(rate >= 1, Status.INVALID_DISCOUNT)), rate)
        end = fixed_point(rule, method, request)
        values = end.values + rule.shift(end.residual)
        if bellman.pairs.terminal is not None:
            values = jnp.where(bellman.pairs.terminal, end.values, values)
        return meeting_rtol(bellman, request, Answer.of(end, values))

    def results(self, bellman: Bellman, answer: Answer) -> Results:
        return discounted_results(bellman, answer)

    def _rate(self, bellman: Bellman) -> Scalar:
        """No policy's discounts, multiplied along the way, add up to more than `1 / (1 - rate)`."""
        return bellman.greatest_discount


class Compounding(Discounted):
    """For a discount for each pair, the greatest of which may be 1 or more."""

    def _rate(self, bellman: Bellman) -> Scalar:
        """Sums `w` that exceed their own discounted expectation by `m` prove sums of `w / m`."""
        discount = bellman.greatest_discount
        searching = (discount >= 1) & (bellman.facts.fault == 0)

        def backup(sums: Values) -> Values:
            later = bellman.pairs.map(lambda x: jnp.where(x.allowed, x.expect(sums), 0).max(0))
            return 1 + discount * later

        def margins(sums: Values, larger: Values) -> tuple[Scalar, Scalar]:
            return 1 - (larger - sums).max(), bellman.rounding(sums.max(), larger.max())

        def going(search: tuple[Values, Values, Integer]) -> Flag:
            margin, rounding = margins(*search[:2])
            hopeful = (rounding < 1 / 8) & (search[2] < budgets.MOST_SUMMED)
            return searching & (margin < 1 / 2) & hopeful

        ones = jnp.ones(bellman.num_states, bellman.dtype)
        sums, larger, _ = lax.while_loop(
            going, lambda x: (x[1], backup(x[1]), x[2] + 1), (0 * ones, ones, jnp.int32(0))
        )
        margin, rounding = margins(sums, larger)
        share = jnp.where(margin > 2 * rounding, (margin - rounding) / sums.max(), 0)
        return jnp.where(discount < 1, discount, 1 - share.clip(max=1) + 4 * bellman.roundoff)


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

    def __init__(self, bellman: Bellman, rate: Scalar) -> None:
        super().__init__(bellman)
        self._rate = rate

    def shift(self, residual: Residual) -> Scalar:
        """What to add to `Th` to reach the middle of those bounds."""
        return self._rate / (1 - self._rate) * residual.middle

    def bound(self, residual: Residual) -> Bound:
        discount, roundoff = self._rate, self.bellman.roundoff
        shift = self.shift(residual)
        size = jnp.maximum(-(residual.least_value + shift), residual.greatest_value + shift)
        least = (
            jnp.maximum(residual.least_value + shift, -(residual.greatest_value + shift)).clip(0)
            / 2
        )
        floor = (residual.rounding + residual.gap / 2) / (1 - discount)
        floor += 6 * roundoff * (size + residual.values_norm)
        safety: Number = 1 + 16 * roundoff
        is_computed = self.bellman.facts.discount_is_computed
        if is_computed or self.bellman.dtype != jnp.float64:
            # The discount that the user meant was rounded: by up to half a unit in the last place,
            # or a few if it was computed. That moves every value by this share of the largest.
            error = roundoff * (6 if is_computed else 1 / 2)
            share = error / jnp.maximum(1 - discount - error, roundoff**2)
            floor += share * size
            safety /= jnp.maximum(1 - 3 * share, roundoff)
        return Bound(safety * discount / (2 * (1 - discount)), safety * floor, size, least)

    def has_stalled(self, residual: Residual, steps_since_halving: Integer) -> Flag:
        # Exact arithmetic would have halved the span by now. Rounding can sustain a cycle of
        # up to its own size times the horizon.
        horizon = 1 / (1 - self._rate)
        overdue = steps_since_halving.astype(horizon.dtype) > budgets.discounted_patience(horizon)
        return overdue & (residual.span <= budgets.CYCLE_SLACK * horizon * residual.rounding)
