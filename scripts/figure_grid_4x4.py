"""Sutton and Barto's Figure 4.1: evaluating the uniform policy, and the greedy policy for each
iterate; then how much faster the evaluation is in place.

    python scripts/figure_grid_4x4.py [PICTURE]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import jaxdp
from jaxdp import plot
from jaxdp.problems import grid_4x4


def main(picture: str = "figure_grid_4x4.png") -> None:
    mdp = grid_4x4()
    uniform = mdp.under(np.full((4, 4, 4), 0.25))
    run = jaxdp.history(uniform, jaxdp.ValueIteration(), 175)
    iterates = {f"k = {k}": run.values[k] for k in (1, 2, 3, 10)}
    iterates["The limit"] = jaxdp.solve(uniform).values

    _, axes = plt.subplots(2, 3, figsize=(14, 8), layout="constrained")
    for (title, values), ax in zip(iterates.items(), axes.flat, strict=False):
        q = jaxdp.q_values(mdp, values)
        plot.grid(mdp, values, q > q.max(-1, keepdims=True) - 1e-3, ax).set_title(title)
    plot.convergence(run, "two arrays", axes[1, 2])
    in_place = jaxdp.history(uniform, jaxdp.ValueIteration(in_place=True), 115)
    plot.convergence(in_place, "in place", axes[1, 2])
    plt.savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
