"""Inventory with lost sales and a lead time: Zipkin's test bed."""

import functools
import inspect
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdp.backend import bounded_jit, check_table, is_traced, whole
from jaxdp.backend.arrays import HIGHEST
from jaxdp.backend.shapes import ByState, Number, Scalar
from jaxdp.model import MDP, Factored
from jaxdp.problems.distributions import Counts, geometric, poisson
from jaxdp.problems.parameters import Parameters, one_of, sizes
from jaxdp.problems.stock_bounds import DerivedCap, Economics, missing_caps

_LAWS: dict[str, Callable[[Scalar, int], Counts]] = {"poisson": poisson, "geometric": geometric}


@sizes("lead_time", "max_stock", "max_order", derive=missing_caps)
def lost_sales(
    lead_time: int = 2,
    mean_demand: Number = 5.0,
    penalty: Number = 4.0,
    holding_cost: Number = 1.0,
    max_stock: int | None = None,
    max_order: int | None = None,
    demand: str = "poisson",
    discount: Number | None = None,
) -> MDP:
    """Order each period; the order arrives `lead_time` periods later, and unmet demand is lost.

    A state is the stock after this period's delivery, then the orders due in 1, 2, ... periods.
    The reward is minus the cost of the units left over and of the sales lost.

    A cap that is given is part of the problem: stock above `max_stock` is dropped, and no order
    exceeds `max_order`. By default the caps are proved to leave the optimum alone, and an order
    that would take the stock plus all orders above `max_stock` is forbidden, so no state within
    that limit leads to one beyond it. Traced parameters cannot size the model: outside `sweep`, if
    they need more than 42 and 13, the status is `INVALID_PARAMETER`; pass `**lost_sales_caps(...)`.

    Args:
        lead_time: The periods from placing an order to its delivery, from 1 to 31.
        mean_demand: The mean number of units demanded a period.
        penalty: The cost of each unit of demand that is lost, in money.
        holding_cost: The cost of each unit left over at the end of a period, in money.
        max_stock: The most units in stock; by default enough to leave the optimum alone.
        max_order: The most units in one order; by default enough to leave the optimum alone.
        demand: The distribution of a period's demand: "poisson" or "geometric".
        discount: What a reward one period later is worth now, from 0 to 1. Without one, the
            average reward a period is meant: use `solve_average`.

    Metrics:
        sold: The units sold a period.
        lost: The units of demand a period that find no stock.
        held: The units left over at the end of a period.

    Returns:
        A model with the state axes `stock` and `due_in_t`. An action is the units ordered.

    Raises:
        ValueError: If a parameter is out of range, or the model would not fit in memory.
    """
    lead_time, parameters = whole(lead_time, "lead_time", 1, most=31), Parameters()
    demand = one_of(demand, "demand", list(_LAWS))
    rates = (
        parameters.real(mean_demand, "mean_demand", 0),
        parameters.real(penalty, "penalty"),
        parameters.real(holding_cost, "holding_cost"),
    )
    derived = missing_caps(lead_time, *rates, max_stock, max_order, demand)
    max_stock, max_order = derived.get("max_stock", max_stock), derived.get("max_order", max_order)
    stocks, orders = whole(max_stock, "max_stock") + 1, whole(max_order, "max_order") + 1
    remedy = "lower lead_time, or give a lower max_order and max_stock"
    check_table(stocks * orders ** (lead_time - 1), orders, 40, remedy)
    check_table(stocks * orders, stocks, 24, remedy)

    uncapped = isinstance(max_stock, DerivedCap)
    mdp = _build(*rates, (stocks, *[orders] * lead_time), demand, uncapped)
    if uncapped:
        known = jax.lax.stop_gradient(rates) if is_traced(rates) else map(float, rates)
        economics = Economics(lead_time, demand, *known)
        remedy = "unless holding_cost is positive, give max_stock as a limit"
        mdp = mdp.require(economics.is_bounded(), remedy)
        fits = economics.fits(stocks - 1, orders - 1, isinstance(max_order, DerivedCap))
        mdp = mdp.require(fits, "these caps were derived for other parameters")
    return parameters.finish(mdp, discount)


def lost_sales_caps(*arguments: object, **keywords: object) -> dict[str, int]:
    """Find the caps that `lost_sales` would derive, to size a model whose parameters are traced.

    Args:
        *arguments: As for `lost_sales`.
        **keywords: As for `lost_sales`. `mean_demand`, `penalty` and `holding_cost` may each list
            several values. The caps then suffice for all of them, and for those between.

    Returns:
        `max_stock` and `max_order`, unless they were given, as keywords for `lost_sales`.

    Raises:
        ValueError: If `lead_time`, `demand` or a given cap is not valid.

    Example:
        >>> jaxdp.problems.lost_sales_caps(mean_demand=[2, 5])
        {'max_order': 13, 'max_stock': 42}
    """
    call = inspect.signature(lost_sales).bind(*arguments, **keywords)
    call.apply_defaults()
    return missing_caps(**call.arguments)


@functools.partial(bounded_jit, static=("pipeline", "law", "uncapped"))
def _build(
    mean: Scalar,
    penalty: Scalar,
    holding_cost: Scalar,
    pipeline: tuple[int, ...],
    law: str,
    uncapped: bool,
) -> MDP:
    """`pipeline` is the shape of the stock and of all the orders, the new one last."""
    stocks, orders = pipeline[:2]
    demand, stock = _LAWS[law](mean, stocks), jnp.arange(stocks)
    # Demand acts only on the stock and the next delivery, so one rectangular factor takes both to
    # the next stock, and the other orders move up a place unchanged.
    topped_up = jnp.minimum(stock[:, None] + jnp.arange(orders)[None], stocks - 1)
    delivery = jax.nn.one_hot(topped_up, stocks, dtype=mean.dtype)
    factor = jnp.tensordot(demand.removed(), delivery, 1, precision=HIGHEST).reshape(-1, stocks)
    afterstate = jnp.arange(math.prod(pipeline), dtype=jnp.int32).reshape(-1, orders)

    def by_pair(by_stock: Float[Array, " stocks"]) -> ByState:
        return jnp.repeat(by_stock, afterstate.size // stocks).reshape(afterstate.shape)

    allowed = None
    if uncapped:
        # Otherwise a policy could order too much, and have the cap drop the excess for free.
        parts = jnp.indices(pipeline, jnp.int32, sparse=True)
        allowed = ((sum(parts) < stocks) | (parts[-1] == 0)).reshape(afterstate.shape)
    sold = demand.met()
    lost, held = mean - sold, stock - sold
    return MDP(
        Factored(afterstate, [factor, *[None] * (len(pipeline) - 2)]),
        by_pair(-penalty * lost - holding_cost * held),
        allowed=allowed,
        states={"stock": stocks} | {f"due_in_{t}": orders for t in range(1, len(pipeline) - 1)},
        metrics={"sold": by_pair(sold), "lost": by_pair(lost), "held": by_pair(held)},
        continuing=True,
    )
