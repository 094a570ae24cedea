"""Jack's car rental: Sutton and Barto's Example 4.2 and Exercise 4.7, for any fleet."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int, Shaped
lazy import chex

from jaxdp.backend import (
    Record,
    Tuning,
    bounded_jit,
    check_count,
    check_table,
    is_traced,
    whole,
)
from jaxdp.backend.arrays import HIGHEST, take
from jaxdp.backend.compiler_options import Scale, scale_to_build
from jaxdp.backend.shapes import ByState, Number, Numbers, Scalar, Vector
from jaxdp.backend.storage import STORED_TABLE_LIMIT
from jaxdp.model import MDP, Factored, Labels, static
from jaxdp.problems.distributions import Counts, histogram, poisson
from jaxdp.problems.fleet_moves import Moves, Routes, as_routes, moves
from jaxdp.problems.parameters import Parameters, one_of, sizes

_SMALLER = "lower max_cars or max_move"

#: A lot's daily count, for all lots: their Poisson means, or a histogram for each.
type _Law = Float[Array, " lots"] | tuple[Vector, ...]
type _Table = Shaped[Array, "A S"]
type _LotTable = Shaped[Array, "A cars"]


@sizes("max_cars", "max_move", "routes")
def car_rental(
    max_cars: int | Sequence[int] = 20,
    max_move: int = 5,
    requests: Numbers = (3, 4),
    returns: Numbers = (3, 2),
    price: Numbers = 10.0,
    move_cost: Numbers = 2.0,
    discount: Number = 0.9,
    free_moves: Number = 0,
    parking_limit: Numbers = 10,
    parking_cost: Numbers = 0.0,
    overflow: str = "forbid",
    routes: Sequence[Sequence[int]] | None = None,
    request_pmf: Numbers | None = None,
    return_pmf: Numbers | None = None,
) -> MDP:
    """Move cars between lots overnight; by day each lot rents from its stock, then gets returns.

    A state is the number of cars at each lot. With two lots, `mdp.actions` counts the cars moved
    from the first to the second; with more, it is `[A, lots]`, the cars that each lot gains, by
    the cheapest way along the routes.

    For three lots or more, give `requests` and `returns` a mean for each. The states number
    `(max_cars + 1) ** lots`, and the actions grow with `max_move` and the routes, so keep these
    small.

    Args:
        max_cars: The most cars that a lot holds, for all lots or for each. Returns above it vanish.
        max_move: The most cars moved in a night on each route.
        requests: The mean number of cars requested a day at each lot, which is Poisson. Its length
            sets the number of lots.
        returns: The mean number of cars returned a day at each lot, which is Poisson. They can be
            rented from the next day.
        price: The income from one rental, in money, at all lots or at each.
        move_cost: The cost of moving one car, in money, on all routes or on each.
        discount: What a reward one day later is worth now, from 0 to 1.
        free_moves: The cars a night that go free along the first route, from its first lot.
        parking_limit: The most cars that a lot keeps overnight, after the move, without paying
            `parking_cost`; for all lots or for each.
        parking_cost: The fee a night, in money, for a lot that is over `parking_limit` by any
            number of cars; for all lots or for each.
        overflow: A move that would overfill a lot is forbidden ("forbid"), or is paid for
            and loses the extra cars ("discard").
        routes: Pairs of lots, numbered from 0, that cars can move between; by default all.
        request_pmf: Counts or probabilities of days with 0, 1, 2, ... requests, in place of
            `requests`: one histogram for all lots, or one for each. `(2, 5, 3)` means no request
            on 20% of days, one on 50% and two on 30%. Histograms may differ in length.
        return_pmf: Counts or probabilities of days with 0, 1, 2, ... returns, in place of
            `returns`: one histogram for all lots, or one for each.

    Metrics:
        rented: The cars rented a day, at all lots together.
        lost: The requests a day that find no car, at all lots together.
        moved: The cars moved a night; a car counts once for each route that it takes.

    Returns:
        A model with the state axes `lot_1`, `lot_2`, ..., each from 0 to its `max_cars`.

    Raises:
        ValueError: If a parameter is out of range, the parameters disagree on the number of
            lots, or the model would not fit in memory.

    Example:
        >>> from jaxdp.problems import car_rental
        >>> round(float(jaxdp.solve(car_rental()).values[0, 0]), 1)
        421.4
        >>> in_a_line = [(0, 1), (1, 2)]
        >>> three = car_rental(5, 1, requests=(3, 4, 2), returns=(3, 2, 4), routes=in_a_line)
        >>> three.shape, three.actions.shape
        ((6, 6, 6), (9, 3))
        >>> observed = car_rental(request_pmf=[(2, 5, 3), (1, 1, 4, 4)])
    """
    given = [
        _per_lot(request_pmf, 2) if request_pmf is not None else _per_lot(requests, 1),
        _per_lot(return_pmf, 2) if return_pmf is not None else _per_lot(returns, 1),
        _per_lot(max_cars, 1),
    ]
    lots = next((count for count in given if count is not None), 2)
    if lots == 0 or any(count not in (None, lots) for count in given):
        found = ", ".join("any" if count is None else str(count) for count in given)
        raise ValueError(f"requests, returns and max_cars must agree on the lots, not {found}")
    fleet = _Fleet(
        tuple(whole(capacity, "max_cars") + 1 for capacity in _for_each(max_cars, 1, lots)),
        whole(max_move, "max_move"),
        as_routes(routes, lots),
        one_of(overflow, "overflow", ("forbid", "discard")) == "discard",
    )
    check_count(math.prod(fleet.shape), "states", _SMALLER)
    check_table(max(fleet.shape), max(fleet.shape), 40, _SMALLER)
    check_table(math.prod(fleet.shape), len(fleet.moves().net), 12, _SMALLER)

    parameters, each_lot = Parameters(), (lots, "lots")

    def daily(means: Numbers, histograms: Numbers | None, name: str) -> _Law:
        if histograms is None:
            return parameters.real(means, f"{name}s", 0, each=each_lot)
        if is_traced(means):
            raise ValueError(f"{name}s has no effect beside {name}_pmf, so it cannot be varied")
        rows = _for_each(histograms, 2, lots)
        return tuple(parameters.histogram(row, f"{name}_pmf") for row in rows)

    rates = _Rates(
        daily(requests, request_pmf, "request"),
        daily(returns, return_pmf, "return"),
        parameters.real(price, "price", each=each_lot),
        parameters.real(move_cost, "move_cost", each=(len(fleet.routes), "routes")),
        parameters.real(free_moves, "free_moves", 0),
        parameters.real(parking_limit, "parking_limit", each=each_lot),
        parameters.real(parking_cost, "parking_cost", each=each_lot),
    )
    mdp = _build(fleet, rates)
    metrics = {name: Partial(metric, fleet, rates) for name, metric in _METRICS.items()}
    return parameters.finish(mdp, discount)._with(lazy_metrics=metrics)  # `rates` are copies.


def _move_labels(net: np.ndarray) -> Labels:
    """The actions' labels, from the cars `[A, lots]` that each lot gains."""
    if net.shape[1] == 2:
        return Labels(None, range(net[0, 1], net[-1, 1] + 1), "cars moved from lot 1 to lot 2")
    return Labels(Labels.of(net, "actions").numbers, None, "cars that lot 1 gains")


def _per_lot(value: Any, rank: int) -> int | None:
    """How many lots a parameter lists, or None if it is one entry for all of them."""
    inner = value
    for _ in range(rank):
        if not (isinstance(inner, list | tuple) or np.ndim(inner)):
            return None
        if len(inner) == 0:
            return 0
        inner = inner[0] if isinstance(inner, list | tuple) else np.empty(np.shape(inner)[1:])
    return len(value)


def _for_each(value: Any, rank: int, lots: int) -> Sequence[Numbers]:
    """A parameter's entry for each lot."""
    return value if _per_lot(value, rank) else [value] * lots


class _Rates(NamedTuple):
    """The parameters that may be traced."""

    requests: _Law
    returns: _Law
    price: Float[Array, " lots"]
    move_cost: Float[Array, " routes"]
    free_moves: Scalar
    parking_limit: Float[Array, " lots"]
    parking_cost: Float[Array, " lots"]


class _Fleet(Record):
    """The parameters that shape the arrays."""

    shape: tuple[int, ...] = static()
    max_move: int = static()
    routes: Routes = static()
    discard: bool = static()

    def moves(self) -> Moves:
        return moves(self.routes, len(self.shape), self.max_move)

    def _mornings(self) -> list[_LotTable]:
        """Each lot's cars after a move, by its cars before; perhaps out of range."""
        net = self.moves().net
        return [
            net[:, lot, None] + jnp.arange(size, dtype=jnp.int32)[None]
            for lot, size in enumerate(self.shape)
        ]

    def _across_lots(self, combine: Callable[..., _Table], by_lot: list[_LotTable]) -> _Table:
        """Combine the lots' tables into one over all the states."""
        shape = (len(by_lot[0]), *self.shape)
        spread = (jax.lax.broadcast_in_dim(x, shape, (0, lot + 1)) for lot, x in enumerate(by_lot))
        table = functools.reduce(combine, spread)
        if table.size < STORED_TABLE_LIMIT:
            table = jax.lax.optimization_barrier(table)
        return table.reshape(shape[0], -1)

    def allowed(self) -> Bool[Array, "A S"]:
        lots = zip(self._mornings(), self.shape, strict=True)
        fits = [(cars >= 0) & (self.discard | (cars < size)) for cars, size in lots]
        return self._across_lots(jnp.logical_and, fits)

    def summed(self, by_lot: list[Shaped[Array, " cars"]]) -> _Table:
        """The sum over the lots of an amount that depends on the morning's cars."""
        lots = zip(by_lot, self._mornings(), strict=True)
        return self._across_lots(jnp.add, [take(x, cars.clip(0, len(x) - 1)) for x, cars in lots])

    def afterstate(self) -> Int[Array, "A S"]:
        strides = [math.prod(self.shape[lot + 1 :]) for lot in range(len(self.shape))]
        lots = zip(self.shape, strides, strict=True)
        return self.summed([stride * jnp.arange(size, dtype=jnp.int32) for size, stride in lots])

    def counts(self, law: _Law) -> list[Counts]:
        make = histogram if isinstance(law, tuple) else poisson
        return [make(law[lot], size) for lot, size in enumerate(self.shape)]

    def cheapest(self, rates: _Rates) -> tuple[Float[Array, " A"], Float[Array, " A"]]:
        """The cost of the cheapest way to make each move, and the cars that it moves."""
        sent = self.moves().ways.astype(rates.move_cost.dtype)
        first_route = np.arange(len(self.routes))[None, None] == 0
        free = jnp.where(first_route & (sent > rates.free_moves), rates.free_moves, 0)
        free = jnp.where(first_route & (sent > 0) & (sent <= rates.free_moves), sent, free)
        costs = ((np.abs(sent) - free) * rates.move_cost[None, None]).sum(-1)
        if costs.shape[1] == 1:
            return costs[:, 0], jnp.abs(sent).sum(-1)[:, 0]
        way = (jnp.arange(len(costs)), costs.argmin(-1))
        return take(costs, way), take(jnp.abs(sent).sum(-1), way)


def _scale(fleet: _Fleet, rates: _Rates) -> Scale:
    return scale_to_build(Tuning.of(), math.prod(fleet.shape) * len(fleet.moves().net))


@functools.partial(bounded_jit, scale=_scale)
def _build(fleet: _Fleet, rates: _Rates) -> MDP:
    requests, returns = fleet.counts(rates.requests), fleet.counts(rates.returns)
    lots = zip(requests, returns, strict=True)
    days = [jnp.dot(out.removed(), back.added(), precision=HIGHEST) for out, back in lots]
    profits = []
    for lot, size in enumerate(fleet.shape):
        income = rates.price[lot] * requests[lot].met()
        is_over = np.arange(size, dtype=days[0].dtype) > rates.parking_limit[lot]
        chex.assert_equal_shape([income, is_over])
        profits.append(income - jnp.where(is_over, rates.parking_cost[lot], 0))
    rewards = fleet.summed(profits) - fleet.cheapest(rates)[0][:, None]
    net = fleet.moves().net
    return MDP(
        Factored(fleet.afterstate().T, days),
        rewards.T,
        allowed=fleet.allowed().T,
        states={f"lot_{lot + 1}": size for lot, size in enumerate(fleet.shape)},
        actions=_move_labels(net),
        continuing=True,
    )


@bounded_jit
def _rented(fleet: _Fleet, rates: _Rates) -> ByState:
    return fleet.summed([lot.met() for lot in fleet.counts(rates.requests)]).T


@bounded_jit
def _lost(fleet: _Fleet, rates: _Rates) -> ByState:
    wanted = sum(lot.mean for lot in fleet.counts(rates.requests))
    return jnp.maximum(wanted - _rented(fleet, rates), 0)


@bounded_jit
def _moved(fleet: _Fleet, rates: _Rates) -> ByState:
    cars = fleet.cheapest(rates)[1]
    return jnp.broadcast_to(cars, (math.prod(fleet.shape), len(cars)))


_METRICS = {"rented": _rented, "lost": _lost, "moved": _moved}
