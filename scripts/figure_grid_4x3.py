"""Russell and Norvig's 4x3 world: its nine optimal policies, as the step reward rises.

python scripts/figure_grid_4x3.py [PICTURE]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import jaxdp
from jaxdp import plot
from jaxdp.problems import grid_4x3


def main(picture: str = "figure_grid_4x3.png") -> None:
    rewards = -np.geomspace(2, 0.01, 4000)
    results = jaxdp.sweep(grid_4x3, grid={"step_reward": rewards})
    changes = np.flatnonzero(np.diff(results.action, axis=0).any((1, 2))) + 1

    _, axes = plt.subplots(3, 3, figsize=(14, 9.5), layout="constrained")
    for region, ax in zip(np.split(np.arange(len(rewards)), changes), axes.flat, strict=True):
        # The textbook's own step reward stands for its region; any other shows its middle.
        book = np.abs(rewards + 0.04).argmin()
        shown = results.isel(step_reward=book if book in region else region[len(region) // 2])
        plot.grid(grid_4x3(), shown.value.values, shown.action.values, ax)
        low, high = rewards[region[[0, -1]]]
        ax.set_title(f"From {low:.3f} to {high:.3f}; values at {shown.step_reward:.3f}")
    plt.savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
