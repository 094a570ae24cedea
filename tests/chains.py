"""Models that mix slowly, with answers in closed form."""

import jax.numpy as jnp
import numpy as np

from jaxdp import MDP, Sparse


def walk(size, up, rewards=0.0, discount=None, order=None, **options):
    """One step up or down, held at both ends. `order[i]` is the state at height `i`."""
    height = np.arange(size)
    order = height if order is None else order
    successors = np.empty((size, 1, 2), int)
    successors[order, 0] = order[np.stack([height + 1, height - 1], 1).clip(0, size - 1)]
    chances = jnp.broadcast_to(jnp.array([up, 1 - up]), successors.shape)
    return MDP(Sparse(successors, chances), rewards + np.zeros(size), discount, **options)


def queue(size, up):
    """Each customer costs 1 a step. With room to spare, that is `up / (1 - 2 up)` on average."""
    return walk(size, up, -np.arange(size))


def ruin(size, up=0.5, cost=0.0, prize=1.0):
    height = np.arange(size)
    top = height == size - 1
    return walk(size, up, -cost, 1.0, terminal=top | (height == 0), terminal_values=prize * top)


def slippery_ladder(rungs, chance):
    """From the middle, one of two ladders is picked, the left one with this chance. Each rung is
    climbed half the time, and otherwise one is back in the middle. State 0 tops the left ladder."""
    states = np.arange(2 * rungs + 1)
    outwards = (states + np.sign(states - rungs)).clip(0, 2 * rungs)
    successors = np.stack([outwards, np.full_like(states, rungs)], 1)
    chances = np.full(successors.shape, 0.5)
    successors[rungs], chances[rungs] = [rungs - 1, rungs + 1], [chance, 1 - chance]
    form = Sparse(successors[:, None], chances[:, None])
    return MDP(form, np.zeros(len(states)), terminal=(states == 0) | (states == 2 * rungs))
