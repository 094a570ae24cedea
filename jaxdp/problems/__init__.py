"""Built-in problems. Each is a function from keywords to an `MDP`, ready for `vmap` and `sweep`."""

from jaxdp.problems.car_rental import car_rental
from jaxdp.problems.gambler import gambler
from jaxdp.problems.gridworld import arrows, grid_4x3, grid_4x4, gridworld
from jaxdp.problems.lost_sales import lost_sales, lost_sales_caps
from jaxdp.problems.perishable import perishable
from jaxdp.problems.savings import savings

__all__ = [
    "arrows",
    "car_rental",
    "gambler",
    "grid_4x3",
    "grid_4x4",
    "gridworld",
    "lost_sales",
    "lost_sales_caps",
    "perishable",
    "savings",
]
