"""Caps on the stock and the orders of `lost_sales` that an optimal policy never needs to pass.

Let `s(n)` be the least stock that `n` periods' demand exceeds with a chance of at most
`holding_cost / (penalty + holding_cost)`. For any discount or horizon, and so for the average
reward, some optimal policy orders at most `s(1)`, and never orders the stock plus the orders on
their way above `s(lead_time + 1)` (Morton, 1971; Zipkin, 2008).

A limit on orders below `s(1)` makes it pay to build stock up, so that bound fails. Then take
`m >= 1 + penalty / holding_cost`. A unit ordered above `s(lead_time + m)` is so likely to be held
for `m` periods that, up to any date, it is expected to cost more than the one sale that it can
save; leaving it out, with all later orders the same, loses nothing at any discount.
"""

import bisect
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
lazy from scipy import special

from jaxdp.backend.convert import as_array, is_traced, whole
from jaxdp.backend.shapes import Condition, Number, Numbers
from jaxdp.problems.parameters import one_of

#: The least default caps. They hold Zipkin's Poisson cases, which thus share their shapes.
_LEAST_STOCK, _LEAST_ORDER = 42, 13
#: Caps are chosen for a slightly smaller chance, so that they pass a check in float32 too.
_MARGIN = 0.99


class DerivedCap(int):
    """A cap that stands for no cap at all, unlike a plain number, which is part of the problem."""


class Economics(NamedTuple):
    """What the bounds depend on. The numbers may be traced."""

    lead_time: int
    demand: str
    mean: Number
    penalty: Number
    holding_cost: Number

    def covers(self, stock: int, periods: Number, margin: float = 1) -> Condition:
        """Whether `stock` is at least `s(periods)`."""
        functions = jax.scipy.special if is_traced(self[2:]) else special
        if self.demand == "poisson":
            short = functions.gammainc(stock + 1.0, periods * self.mean)
        else:
            short = functions.betainc(stock + 1.0, periods * 1.0, self.mean / (1 + self.mean))
        return self.penalty * short <= margin * self.holding_cost * (1 - short)

    def periods_to_cover(self, max_order: int, margin: float = 1) -> Number:
        """The `n` for which `s(n)` bounds the stock plus the orders on their way."""
        xp = jnp if is_traced(self[2:]) else np
        ratio = xp.maximum(self.penalty, 0) / xp.where(self.holding_cost > 0, self.holding_cost, 1)
        ahead = xp.where(self.covers(max_order, 1, margin), 0, xp.ceil(ratio / margin))
        return self.lead_time + 1 + ahead

    def least_cover(self, periods: Number, least: int) -> DerivedCap:
        """`s(periods)`, or `least` if that is more."""

        def is_enough(stock: int) -> bool:
            return bool(self.covers(stock, periods, _MARGIN))

        return DerivedCap(bisect.bisect_left(range(2**31), True, least, key=is_enough))

    def is_bounded(self) -> Condition:
        """If holding stock is free, more of it is always better."""
        return (self.holding_cost > 0) | ((self.holding_cost == 0) & (self.penalty <= 0))

    def fits(self, max_stock: int, max_order: int, is_order_derived: bool) -> Condition:
        """Whether the stock's cap, and the orders' if it is derived, leave the optimum alone."""
        fits = self.is_bounded() & self.covers(max_stock, self.periods_to_cover(max_order))
        return fits & self.covers(max_order, 1) if is_order_derived else fits


def missing_caps(
    lead_time: int,
    mean_demand: Numbers,
    penalty: Numbers,
    holding_cost: Numbers,
    max_stock: int | None,
    max_order: int | None,
    demand: str,
    **_: object,
) -> dict[str, int]:
    """The caps that are None, large enough for every value of the three rates.

    Traced and invalid values are passed over; `lost_sales` checks those.
    """
    if max_stock is not None and not isinstance(max_stock, DerivedCap):
        # Where stock is dropped the bounds are not proved, but no order can deliver more than fits.
        return {"max_order": whole(max_stock, "max_stock")} if max_order is None else {}
    worst = Economics(
        whole(lead_time, "lead_time", 1, most=31),
        one_of(demand, "demand", ("poisson", "geometric")),
        _positive(mean_demand, "mean_demand").max(initial=0),
        _positive(penalty, "penalty").max(initial=0),
        _positive(holding_cost, "holding_cost").min(initial=np.finfo(float).max),
    )
    caps: dict[str, int] = {}
    if max_order is None:
        max_order = caps["max_order"] = worst.least_cover(1, _LEAST_ORDER)
    if max_stock is None:
        periods = worst.periods_to_cover(whole(max_order, "max_order"), _MARGIN)
        caps["max_stock"] = worst.least_cover(periods, _LEAST_STOCK)
    return caps


def _positive(values: Numbers, name: str) -> np.ndarray:
    numbers = np.ravel([] if is_traced(values) else as_array(values, name)).astype(float)
    return numbers[(numbers > 0) & (numbers < np.inf)]
