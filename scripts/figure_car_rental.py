"""Sutton and Barto's Figure 4.2: policy iteration on the car rental, from never moving a car.

python scripts/figure_car_rental.py [PICTURE]
"""

import sys

import jaxdp
from jaxdp import plot
from jaxdp.problems import car_rental


def main(picture: str = "figure_car_rental.png") -> None:
    mdp = car_rental()
    run = jaxdp.history(mdp, jaxdp.PolicyIteration(), 4, initial_policy=mdp.action_index(0))
    plot.iterates(mdp, run)[0].figure.savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
