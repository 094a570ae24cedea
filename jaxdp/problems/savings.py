"""A household that saves against an uncertain income."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, Float

from jaxdp.backend import bounded_jit, check_table, whole
from jaxdp.backend.shapes import ByState, Number, Scalar
from jaxdp.model import MDP, Factored
from jaxdp.problems.parameters import Parameters, sizes

type _ByWealth = Float[Array, " wealth"]
type _ByIncome = Float[Array, " income"]


@sizes("wealth_points", "income_points")
def savings(
    wealth_points: int = 150,
    income_points: int = 100,
    min_wealth: Number = 0.01,
    max_wealth: Number = 5.0,
    rho: Number = 0.9,
    sigma: Number = 0.1,
    gross_return: Number = 1.01,
    discount: Number = 0.98,
) -> MDP:
    """Split `gross_return * wealth + income` into next period's wealth and consumption `c > 0`.

    Utility is `-1 / c`. Wealth, which is also the action, lies on an even grid. Log income
    follows Tauchen's chain, three standard deviations wide, for an autoregression around 0.
    Money is thus counted in units of one period's median income.

    Args:
        wealth_points: The number of levels of wealth.
        income_points: The number of levels of income.
        min_wealth: The lowest level of wealth, in money; a negative one allows debt.
        max_wealth: The highest level of wealth, in money.
        rho: The share of log income that persists into the next period, between -1 and 1.
        sigma: The standard deviation of one period's shock to log income.
        gross_return: What one unit saved is worth a period later: 1.01 is 1% interest.
        discount: What a reward one period later is worth now, from 0 to 1.

    Metrics:
        consumption: The money spent a period.

    Returns:
        A model with the state axes `wealth` and `income`, labelled in money.

    Raises:
        ValueError: If a parameter is out of range, or the model would not fit in memory.
    """
    wealth_points = whole(wealth_points, "wealth_points", 2)
    income_points = whole(income_points, "income_points", 2)
    remedy = "lower wealth_points or income_points"
    check_table(wealth_points * income_points, wealth_points, 24, remedy)
    check_table(income_points, income_points, 24, remedy)
    parameters = Parameters()
    low, high = parameters.real(min_wealth, "min_wealth"), parameters.real(max_wealth, "max_wealth")
    rho, sigma = parameters.real(rho, "rho", -0.9999, 0.9999), parameters.real(sigma, "sigma", 1e-9)
    # Labels stay concrete when their parameters are, so a sweep can use them as coordinates.
    wealth = low + (high - low) * np.linspace(0, 1, wealth_points, dtype=parameters.dtype)
    shocks = np.linspace(-3, 3, income_points, dtype=parameters.dtype) / (1 - rho**2) ** 0.5
    income = np.e ** (sigma * shocks)
    mdp = _build(wealth, income, shocks, rho, parameters.real(gross_return, "gross_return", 0))
    mdp = mdp.require(low < high, "min_wealth must be less than max_wealth")
    labels = {"wealth": wealth, "income": income}
    return parameters.finish(mdp, discount, states=labels, actions=wealth)


def tauchen(points: _ByIncome, rho: Scalar) -> Float[Array, "income income"]:
    """The chain of an autoregression with unit shocks, rounded to the nearest of these points."""
    edges = (points[1:] + points[:-1]) / 2
    below = ndtr(edges[None] - rho * points[:, None])
    return jnp.diff(below, prepend=0, append=1)


def _consumption(wealth: _ByWealth, income: _ByIncome, gross_return: Scalar) -> ByState:
    cash = gross_return * wealth[:, None] + income[None]
    return cash.reshape(-1, 1) - wealth[None]


@bounded_jit
def _build(
    wealth: _ByWealth, income: _ByIncome, shocks: _ByIncome, rho: Scalar, gross_return: Scalar
) -> MDP:
    consumption = _consumption(wealth, income, gross_return)
    feasible = consumption > 0
    # The action is next period's wealth; only income then moves.
    level = jnp.arange(wealth.size * income.size, dtype=jnp.int32)[:, None] % income.size
    afterstate = jnp.arange(wealth.size, dtype=jnp.int32)[None] * income.size + level
    return MDP(
        Factored(afterstate, [None, tauchen(shocks, rho)]),
        -1 / jnp.where(feasible, consumption, 1),
        allowed=feasible,
        states=(wealth.size, income.size),
        metrics={"consumption": jax.tree_util.Partial(_consumption, wealth, income, gross_return)},
        continuing=True,
    )
