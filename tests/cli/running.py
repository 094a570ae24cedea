"""What the tests of the command line share."""

import numpy as np
from typer.testing import CliRunner

from jaxdp.cli import app
from tests import oracles

SMALL = "--set max_cars=4 --set max_move=2"
MODEL = """
import numpy as np, jaxdp

def coin(prize=1.0, discount=0.5):
    return jaxdp.MDP(np.full((2, 1, 2), 0.5), prize * np.array([0, 1]), discount)

def shop(order="ab", low=0, size=2):
    rewards = np.tile([float(name == "a") for name in order], (size, 1))
    labels = {"states": {"stock": low + np.arange(size)}, "actions": list(order)}
    return jaxdp.MDP(np.full((size, 2, size), 1 / size), rewards, 0.5, **labels)
"""


def run(command, status=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def small(**options):
    P, R = oracles.car_rental_tensor(4, 2, **options)
    return P, R, *oracles.optimal_values(P, R, 0.9)


def daily_reward(P, R, policy):
    chosen = np.arange(len(policy)), policy
    return (oracles.limit_matrix(P[chosen]) @ R[chosen])[0]
