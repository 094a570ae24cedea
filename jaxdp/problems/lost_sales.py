"""Inventory with lost sales and a lead time: Zipkin's test bed."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxdp.models import MDP, Factored
from jaxdp.models.arrays import HIGHEST
from jaxdp.models.convert import whole
from jaxdp.models.limits import check_table
from jaxdp.problems.distributions import geometric, poisson
from jaxdp.problems.parameters import Numbers, one_of, sizes

_LAWS: dict[str, Any] = {"poisson": poisson, "geometric": geometric}


@sizes("lead_time", "max_stock", "max_order")
def lost_sales(
    lead_time: int = 2,
    mean_demand: Any = 5.0,
    penalty: Any = 4.0,
    holding_cost: Any = 1.0,
    max_stock: int = 42,
    max_order: int = 13,
    demand: str = "poisson",
    discount: Any = None,
) -> MDP:
    """Order each period; the order arrives `lead_time` periods later, and unmet demand is lost.

    A state is the stock after this period's delivery, then the orders due in 1, 2, ... periods.
    A unit left over costs `holding_cost` and a lost sale `penalty`; the reward is minus the cost.
    Stock above `max_stock` is dropped. `demand` is "poisson" or "geometric". Without a discount,
    use `solve_average`. The metrics are "sold", "lost" and "held".
    """
    lead_time = whole(lead_time, "lead_time", 1, most=31)
    stocks, orders = whole(max_stock, "max_stock") + 1, whole(max_order, "max_order") + 1
    remedy = "lower lead_time, max_order or max_stock"
    check_table(stocks * orders ** (lead_time - 1), orders, 40, remedy)
    check_table(stocks * orders, stocks, 24, remedy)
    numbers = Numbers()
    mdp = _build(
        numbers.real(mean_demand, "mean_demand", 0),
        numbers.real(penalty, "penalty"),
        numbers.real(holding_cost, "holding_cost"),
        (stocks, *[orders] * lead_time),
        one_of(demand, "demand", list(_LAWS)),
    )
    return numbers.finish(mdp, discount)


@functools.partial(jax.jit, static_argnames=("pipeline", "law"))
def _build(
    mean: Array, penalty: Array, holding_cost: Array, pipeline: tuple[int, ...], law: str
) -> MDP:
    """`pipeline` is the shape of the stock and of all the orders, the new one last."""
    stocks, orders = pipeline[:2]
    demand, stock = _LAWS[law](mean, stocks), jnp.arange(stocks)
    # Only the stock and the next delivery meet chance, so one rectangular factor takes both to
    # the next stock, and the other orders move up a place unchanged.
    topped_up = jnp.minimum(stock[:, None] + jnp.arange(orders)[None], stocks - 1)
    delivery = jax.nn.one_hot(topped_up, stocks, dtype=mean.dtype)
    factor = jnp.tensordot(demand.removed(), delivery, 1, precision=HIGHEST).reshape(-1, stocks)
    afterstate = jnp.arange(stocks * orders ** (len(pipeline) - 1), dtype=jnp.int32).reshape(
        -1, orders
    )

    def by_pair(by_stock: Array) -> Array:
        return jnp.repeat(by_stock, afterstate.size // stocks).reshape(afterstate.shape)

    sold = demand.met()
    lost, held = mean - sold, stock - sold
    return MDP(
        Factored(afterstate, [factor, *[None] * (len(pipeline) - 2)]),
        by_pair(-penalty * lost - holding_cost * held),
        states={"stock": stocks} | {f"due_in_{t}": orders for t in range(1, len(pipeline) - 1)},
        metrics={"sold": by_pair(sold), "lost": by_pair(lost), "held": by_pair(held)},
        continuing=True,
    )
