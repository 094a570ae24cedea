"""The gambler's problem: Sutton and Barto's Example 4.3."""

import functools

import jax.numpy as jnp

from jaxdp.backend import bounded_jit, check_table, whole
from jaxdp.backend.shapes import Number, Scalar
from jaxdp.model import MDP, Sparse
from jaxdp.problems.parameters import Parameters, sizes


@sizes("goal")
def gambler(p: Number = 0.4, goal: int = 100, discount: Number = 1.0) -> MDP:
    """Stake part of a capital on a coin that wins with chance `p`, until ruin or `goal`.

    The goal is worth 1, so a value is the chance of reaching it. The actions are the stakes, from
    1 up to what the gambler has or needs. Where several are best, `solve` returns the smallest, as
    in the book's Figure 4.3.

    Args:
        p: The chance of winning a flip, from 0 to 1. A win pays as much as was staked.
        goal: The capital that ends the game with a win, in whole units of money.
        discount: What a reward one flip later is worth now, from 0 to 1.

    Returns:
        A model with the state axis `capital`, from 0 to `goal`.

    Raises:
        ValueError: If a parameter is out of range, or the model would not fit in memory.
    """
    goal, parameters = whole(goal, "goal", 2), Parameters()
    check_table(goal + 1, goal // 2, 40, "lower the goal")
    return parameters.finish(_build(parameters.real(p, "p", 0, 1), goal), discount)


@functools.partial(bounded_jit, static=("goal",))
def _build(p: Scalar, goal: int) -> MDP:
    capital, stake = jnp.arange(goal + 1)[:, None], jnp.arange(1, goal // 2 + 1)[None]
    successors = jnp.stack([capital + stake, capital - stake], -1)
    return MDP(
        Sparse(successors, jnp.broadcast_to(jnp.stack([p, 1 - p]), successors.shape)),
        jnp.zeros(goal + 1),
        allowed=stake <= jnp.minimum(capital, goal - capital),
        terminal=capital[:, 0] % goal == 0,
        terminal_values=capital[:, 0] == goal,
        states={"capital": goal + 1},
        actions=range(1, goal // 2 + 1),
    )
