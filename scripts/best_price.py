"""The best rental price when demand falls with price, found by gradient.

python scripts/best_price.py [PICTURE]
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import jaxdp
from jaxdp.problems import car_rental


def profit(price: Any) -> Any:
    """A day's profit, if cars are moved in the best way for this price."""
    requests = jnp.array([3.0, 4.0]) * jnp.exp((10 - price) / 8)
    return jaxdp.solve_average(car_rental(requests=requests, price=price)).gain


def main(picture: str = "best_price.png") -> None:
    best = jaxdp.fit(lambda price: -profit(price), 10.0)
    if not best.converged:
        raise SystemExit("No best price was found.")
    print(f"The best price is {best.params:.3f}, for {-best.loss:.3f} a day.")

    prices = jnp.linspace(6, 22, 65)
    _, ax = plt.subplots(layout="constrained")
    ax.plot(prices, jax.jit(jax.vmap(profit))(prices))
    ax.plot(best.params, -best.loss, "o", label=f"found in {best.steps} steps")
    ax.set(xlabel="price of a rental", ylabel="profit a day")
    ax.legend()
    plt.savefig(picture)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main(*sys.argv[1:])
