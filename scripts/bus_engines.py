"""Estimate Rust's (1987) bus-engine model by maximum likelihood, with standard errors.

    python scripts/bus_engines.py [COUNTS.csv] [--increments 1682 2555 55] [--out PICTURE]

The table has the columns keep and replace, and a row for each mileage bin of 5,000 miles, from
0. Without one, the data are simulated at Rust's estimates.
"""

import argparse
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxdp
from jaxdp.io import cells
from jaxdp.io.columns import Columns

#: How often a month added 0, 1 or 2 bins in Rust's group 4, and his estimates for it.
INCREMENTS = np.array([1682, 2555, 55]) / 4292
PUBLISHED = np.array([10.075, 2.293])


def model(params: Any, increments: Any, bins: int = 90) -> jaxdp.MDP:
    """`params` is the replacement cost RC and the running cost theta11. Keep is action 0."""
    mileage = jnp.arange(bins)
    after = jnp.stack([mileage, 0 * mileage], 1)
    successors = jnp.minimum(after[..., None] + jnp.arange(len(increments)), bins - 1)
    rewards = jnp.stack([-0.001 * params[1] * mileage, jnp.full(bins, -params[0])], 1)
    form = jaxdp.Sparse(successors, jnp.broadcast_to(increments, successors.shape))
    return jaxdp.MDP(form, rewards, 0.9999)


@jax.jit(static_argnames="bins")
def log_chances(params: Any, increments: Any, bins: int) -> jax.Array:
    """`[bins, 2]`. Logit choice is an MDP at temperature 1."""
    mdp = model(params, increments, bins)
    return jaxdp.action_probabilities(mdp, jaxdp.solve(mdp, temperature=1.0), log=True)


def loss(params: Any, counts: Any, increments: Any) -> jax.Array:
    return -(counts * log_chances(params, increments, len(counts))).sum()


def estimate(counts: Any, increments: Any) -> jaxdp.Fit:
    return jaxdp.fit(lambda params: loss(params, counts, increments), np.array([5.0, 1.0]))


def standard_errors(params: Any, counts: Any, increments: Any) -> dict[str, Any]:
    scores = jax.jacfwd(log_chances)(params, increments, len(counts))
    information = {
        "outer product": np.einsum("sa,sai,saj->ij", counts, scores, scores),
        "Hessian": jax.hessian(loss)(params, counts, increments),
    }
    return {name: np.sqrt(np.diag(np.linalg.inv(matrix))) for name, matrix in information.items()}


def simulated_counts(months: int = 4292) -> np.ndarray:
    mdp = model(PUBLISHED, INCREMENTS)
    path = jaxdp.simulate(mdp, jaxdp.solve(mdp, temperature=1.0), jax.random.key(0), 0, months)
    return np.bincount(2 * path.states[:-1] + path.actions, minlength=180).reshape(90, 2)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="?")
    parser.add_argument("--increments", type=float, nargs="+", default=INCREMENTS)
    parser.add_argument("--out", default="bus_engines.png")
    options = parser.parse_args(arguments)
    increments = np.divide(options.increments, np.sum(options.increments))
    if options.counts:
        table = Columns(options.counts, ["mileage", "keep", "replace"], ["keep", "replace"])
        counts = np.column_stack([table.read(name, cells.number) for name in ("keep", "replace")])
    else:
        counts = simulated_counts()

    result = estimate(counts, increments)
    if not result.converged:
        raise SystemExit("The likelihood has no maximum that could be found.")
    print(f"RC = {result.params[0]:.3f}, theta11 = {result.params[1]:.3f}")
    print(f"log-likelihood = {-result.loss:.3f}")
    for name, errors in standard_errors(result.params, counts, increments).items():
        print(f"standard errors, {name}: {errors[0]:.3f}, {errors[1]:.3f}")

    miles, seen = 5 * np.arange(len(counts)), counts.sum(1)
    _, ax = plt.subplots(layout="constrained")
    ax.plot(miles, np.exp(log_chances(result.params, increments, len(counts))[:, 1]), label="model")
    ax.scatter(miles, counts[:, 1] / seen.clip(1), seen / 2, "gray", label="data, sized by count")
    ax.set(xlabel="thousands of miles", ylabel="chance of replacement in a month")
    ax.legend()
    plt.savefig(options.out)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
