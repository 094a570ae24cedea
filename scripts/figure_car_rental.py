"""Sutton and Barto's Figure 4.2: policy iteration on the car rental, from never moving a car.

python scripts/figure_car_rental.py [PICTURE]
"""

import sys

import matplotlib.pyplot as plt

import jaxdp
from jaxdp import plot
from jaxdp.problems import car_rental


def main(picture: str = "figure_car_rental.png") -> None:
    mdp = car_rental()
    run = jaxdp.history(mdp, jaxdp.PolicyIteration(), 4, initial_policy=mdp.action_index(0))
    _, axes = plt.subplots(2, 3, figsize=(14, 7.5), layout="constrained")
    for step, ax in enumerate(axes.flat[:5]):
        plot.policy(mdp, run.policy[step], ax).set_title(f"Policy {step}")
    plot.values(mdp, run.values[4], axes[1, 2]).set_title("Values of policy 4")
    plt.savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
