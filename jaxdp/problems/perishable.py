"""Inventory of a product that expires: De Moor and others' test bed."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int
lazy import chex

from jaxdp.backend import bounded_jit, check_table, whole
from jaxdp.backend.shapes import ByState, Number, Scalar
from jaxdp.model import MDP, Factored, Sparse
from jaxdp.model.labels import Space
from jaxdp.problems.distributions import rounded_gamma
from jaxdp.problems.parameters import Parameters, one_of, sizes


class _Rates(NamedTuple):
    mean_demand: Scalar
    variation: Scalar
    order_cost: Scalar
    shortage_cost: Scalar
    waste_cost: Scalar
    holding_cost: Scalar


@sizes("life", "lead_time", "max_order", "max_demand")
def perishable(
    life: int = 2,
    lead_time: int = 1,
    issuing: str = "lifo",
    mean_demand: Number = 4.0,
    variation: Number = 0.5,
    order_cost: Number = 3.0,
    shortage_cost: Number = 5.0,
    waste_cost: Number = 7.0,
    holding_cost: Number = 1.0,
    max_order: int = 10,
    max_demand: int | None = None,
    discount: Number = 0.99,
) -> MDP:
    """Order each period; a unit arrives after `lead_time` periods and can be sold for `life`.

    A state is the orders on their way, newest first, then the stock by age, freshest first.
    Demand is a gamma variable, rounded to whole units. The reward is minus the sum of the costs.

    Args:
        life: The periods in which a unit can be sold, from 1 to 31, counting that of its delivery.
        lead_time: The periods from placing an order to its delivery, from 1 to 31.
        issuing: Which units are sold first: the freshest ("lifo") or the oldest ("fifo").
        mean_demand: The mean number of units demanded a period, before rounding.
        variation: The standard deviation of demand, as a share of its mean.
        order_cost: The cost of each unit ordered, in money.
        shortage_cost: The cost of each unit of demand that is not met, in money.
        waste_cost: The cost of each unit that expires, in money.
        holding_cost: The cost of each unit carried over to the next period, in money.
        max_order: The most units that the supplier takes in one order.
        max_demand: The most units demanded a period; more count as this. By default no limit.
        discount: What a reward one period later is worth now, from 0 to 1.

    Metrics:
        short: The units of demand a period that are not met.
        wasted: The units that expire a period.
        held: The units carried over to the next period.

    Returns:
        A model with the state axes `due_in_t` and `age_t`. An action is the units ordered.

    Raises:
        ValueError: If a parameter is out of range, or the model would not fit in memory.
    """
    life, lead_time = whole(life, "life", 1, most=31), whole(lead_time, "lead_time", 1, most=31)
    levels = whole(max_order, "max_order") + 1
    # Demands that empty the fullest shelf all leave the same stock, so they are one event.
    events = life * (levels - 1) + 1
    if max_demand is not None:
        max_demand = whole(max_demand, "max_demand", most=10**7)
        events = min(events, max_demand + 1)
    remedy = "lower life, lead_time or max_order"
    check_table(levels ** (life + lead_time - 1), levels, 24, remedy)
    check_table(levels**life, events, 40, remedy)
    parameters = Parameters()
    rates = _Rates(
        parameters.real(mean_demand, "mean_demand", 1e-9),
        parameters.real(variation, "variation", 0.01),
        parameters.real(order_cost, "order_cost"),
        parameters.real(shortage_cost, "shortage_cost"),
        parameters.real(waste_cost, "waste_cost"),
        parameters.real(holding_cost, "holding_cost"),
    )
    fifo = one_of(issuing, "issuing", ("lifo", "fifo")) == "fifo"
    mdp = _build(rates, life, lead_time, levels, events, max_demand, fifo)
    return parameters.finish(mdp, discount)


@functools.partial(
    bounded_jit, static=("life", "lead_time", "levels", "events", "max_demand", "fifo")
)
def _build(
    rates: _Rates,
    life: int,
    lead_time: int,
    levels: int,
    events: int,
    max_demand: int | None,
    fifo: bool,
) -> MDP:
    demand = rounded_gamma(rates.mean_demand, rates.variation, events, max_demand)
    chances = demand.exactly.at[-1].set(demand.at_least[-1])

    shelves = levels**life
    stock = jnp.unravel_index(jnp.arange(shelves, dtype=jnp.int32)[:, None], (levels,) * life)
    unmet, left = jnp.arange(events, dtype=jnp.int32)[None], list(stock)
    for age in reversed(range(life)) if fifo else range(life):
        left[age], unmet = jnp.maximum(stock[age] - unmet, 0), jnp.maximum(unmet - stock[age], 0)

    def expected(units: Int[Array, "shelves events"] | int) -> Float[Array, " shelves"]:
        return (units * chances[None]).sum(-1) + jnp.zeros(shelves)

    wasted, held = expected(left[-1]), expected(sum(left[:-1]))
    short = demand.mean - (jnp.concatenate(stock, 1).sum(1) - wasted - held)
    # Demand acts on the shelf alone. The orders, with the new one first, just move up a place.
    factor: Float[Array, "shelves 1"] | Sparse = jnp.ones((shelves, 1))
    if life > 1:
        aged = jnp.ravel_multi_index(tuple(left[:-1]), (levels,) * (life - 1), mode="clip")[:, None]
        factor = Sparse(aged, jnp.broadcast_to(chances, aged.shape))
    count = shelves * levels ** (lead_time - 1)
    order = jnp.arange(levels, dtype=jnp.int32)[None]
    afterstate = order * count + jnp.arange(count, dtype=jnp.int32)[:, None]
    cost = rates.shortage_cost * short + rates.waste_cost * wasted + rates.holding_cost * held
    chex.assert_shape([short, wasted, held], (shelves,))
    names = [f"due_in_{t}" for t in range(lead_time - 1, 0, -1)] + [f"age_{t}" for t in range(life)]
    metrics = {"short": short, "wasted": wasted, "held": held}
    pairs = Space.of((count, levels))
    return MDP(
        Factored(afterstate, [*[None] * lead_time, factor]),
        -jnp.tile(cost, count // shelves)[:, None] - rates.order_cost * order,
        states=dict.fromkeys(names, levels),
        metrics={name: Partial(_spread, pairs, x) for name, x in metrics.items()},
        continuing=True,
    )


def _spread(pairs: Space, by_shelf: Float[Array, " shelves"]) -> ByState:
    """An amount by shelf as a table over the `pairs`, whose shape `[S, A]` is not traced."""
    return jnp.tile(by_shelf[:, None], (pairs.shape[0] // by_shelf.size, pairs.shape[1]))
