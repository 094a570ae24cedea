"""Exact policy gradient: a softmax policy climbs to the optimum of the 4x3 world.

python scripts/policy_gradient.py [PICTURE]
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import optax

import jaxdp
from jaxdp.problems import arrows, grid_4x3


def main(picture: str = "policy_gradient.png") -> None:
    mdp = grid_4x3(discount=0.9)
    optimiser = optax.adam(0.1, b2=0.9)

    def value(logits: Any) -> Any:
        return jaxdp.evaluate(mdp, jax.nn.softmax(logits), tol=1e-10).values.mean()

    def climb(carry: Any, _: None) -> Any:
        logits, memory = carry
        height, slope = jax.value_and_grad(value)(logits)
        updates, memory = optimiser.update(-slope, memory)
        return (optax.apply_updates(logits, updates), memory), height

    start = jnp.zeros((*mdp.shape, mdp.num_actions))
    (logits, _), heights = jax.lax.scan(climb, (start, optimiser.init(start)), length=300)
    shortfall = jaxdp.solve(mdp, tol=1e-10).values.mean() - heights
    print(arrows(mdp, logits.argmax(-1)))
    print(f"The mean value is {shortfall[-1]:.1e} below the optimum.")

    _, ax = plt.subplots(layout="constrained")
    ax.semilogy(shortfall)
    ax.set(xlabel="gradient step", ylabel="mean value below the optimum")
    plt.savefig(picture)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main(*sys.argv[1:])
