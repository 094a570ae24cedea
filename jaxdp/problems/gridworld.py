"""Gridworlds, with the two from the textbooks."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdp.backend.arrays import take
from jaxdp.backend.convert import as_array, brief
from jaxdp.backend.limits import check_table
from jaxdp.model import MDP, Sparse
from jaxdp.problems.parameters import Numbers, sizes

#: The actions, in order, as changes of row and column.
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
ARROWS = "^>v<"


@sizes("terminals")
def gridworld(cells: Any, terminals: Any, slip: Any = 0.0, discount: Any = 1.0) -> MDP:
    """A grid whose actions 0 to 3 go up, right, down and left.

    A step pays the reward of the cell that it leaves. A move into a wall, or off the grid, stays
    put. A wall is a terminal state worth 0 that is never entered and allows only action 0.

    Args:
        cells: Rows of the rewards for a step from each cell, with None for a wall.
        terminals: The cells that end the episode, as `(row, column)` pairs counted from 0. Such a
            cell is worth its reward.
        slip: The chance that a move goes sideways, from 0 to 1, half of it to each side.
        discount: What a reward one step later is worth now, from 0 to 1.
    """
    rewards, walls = _read_cells(cells)
    check_table(walls.size, len(MOVES), 60, "use a smaller grid")
    terminal = np.zeros(walls.shape, bool)
    places = as_array(list(terminals), "terminals")
    if places.size and (places.ndim != 2 or places.shape[1] != 2 or places.dtype.kind not in "iu"):
        raise ValueError(f"terminals must be a list of (row, column) pairs, not {brief(terminals)}")
    for row, column in np.asarray(places).reshape(-1, 2).tolist():
        if not (0 <= row < walls.shape[0] and 0 <= column < walls.shape[1]) or walls[row, column]:
            raise ValueError(
                f"the terminal {row, column} is a wall, or outside the {walls.shape} grid"
            )
        terminal[row, column] = True

    numbers = Numbers()
    rewards = rewards.astype(numbers.dtype)
    if not isinstance(rewards, jax.core.Tracer) and not (finite := np.isfinite(rewards)).all():
        place = tuple(np.argwhere(~finite)[0].tolist())
        raise ValueError(
            f"the cell {place} is {rewards[place]}; give a finite reward, or None for a wall"
        )
    mdp = _build(rewards, walls, terminal, numbers.real(slip, "slip", 0, 1))
    return numbers.finish(mdp, discount)


def _read_cells(cells: Any) -> tuple[Any, np.ndarray]:
    """The rewards and the walls, each `[rows, columns]`."""
    walls = None
    if getattr(cells, "dtype", np.dtype(object)) == np.dtype(object):
        try:
            rows = [list(row) for row in cells]
        except TypeError as error:
            raise ValueError("cells must be rows of rewards") from error
        for number, row in enumerate(rows):
            if len(row) != len(rows[0]):
                raise ValueError(f"row {number} has {len(row)} cells, but row 0 has {len(rows[0])}")
        walls = np.array([[cell is None for cell in row] for row in rows])
        cells = [[0.0 if cell is None else cell for cell in row] for row in rows]
    rewards = as_array(cells, "cells")
    if rewards.ndim != 2 or not rewards.size:
        raise ValueError(f"cells must be rows of rewards, not of shape {rewards.shape}")
    return rewards, np.zeros(rewards.shape, bool) if walls is None else walls


@jax.jit
def _build(rewards: Array, walls: Array, terminal: Array, slip: Array) -> MDP:
    height, width = walls.shape
    state = jnp.arange(walls.size, dtype=jnp.int32)[:, None, None]
    # Each action's three outcomes: ahead, and to either side.
    moves = np.array(MOVES, np.int32)[(np.arange(4)[:, None] + np.array([0, 1, 3])) % 4][None]
    row = jnp.clip(state // width + moves[..., 0], 0, height - 1)
    target = row * width + jnp.clip(state % width + moves[..., 1], 0, width - 1)
    successors = jnp.where(take(walls.ravel(), target), state, target)
    chances = jnp.broadcast_to(jnp.stack([1 - slip, slip / 2, slip / 2]), successors.shape)
    return MDP(
        Sparse(successors, chances),
        rewards.ravel(),
        allowed=~walls.reshape(-1, 1) | (jnp.arange(4) == 0)[None],
        terminal=walls | terminal,
        terminal_values=rewards,
        states={"row": height, "column": width},
    )


def grid_4x4(step_reward: Any = -1.0, slip: Any = 0.0, discount: Any = 1.0) -> MDP:
    """Sutton and Barto's Example 4.1: two opposite corners end the episode.

    Args:
        step_reward: The reward for each step before the end; a negative one is a cost.
        slip: The chance that a move goes sideways, from 0 to 1, half of it to each side.
        discount: What a reward one step later is worth now, from 0 to 1.
    """
    corners = [(0, 0), (3, 3)]
    cells = [[0.0 if (r, c) in corners else step_reward for c in range(4)] for r in range(4)]
    return gridworld(cells, corners, slip, discount)


def grid_4x3(step_reward: Any = -0.04, slip: Any = 0.2, discount: Any = 1.0) -> MDP:
    """Russell and Norvig's 4x3 world. It starts at the bottom left, `(2, 0)`.

    The episode ends at the top right, which is worth 1, or just below, which is worth -1.

    Args:
        step_reward: The reward for each step before the end; a negative one is a cost.
        slip: The chance that a move goes sideways, from 0 to 1, half of it to each side.
        discount: What a reward one step later is worth now, from 0 to 1.
    """
    step = step_reward
    cells = [[step, step, step, 1.0], [step, None, step, -1.0], [step, step, step, step]]
    return gridworld(cells, [(0, 3), (1, 3)], slip, discount)


def is_grid(mdp: MDP) -> bool:
    return mdp.space.names == ("row", "column") and mdp.num_actions == len(MOVES)


def walls_of(mdp: MDP) -> np.ndarray:
    """The mask of a gridworld's walls."""
    return np.asarray(mdp.terminal & ~mdp.allowed[:, 1]).reshape(mdp.shape)


def arrows(mdp: MDP, policy: Any) -> str:
    """A gridworld's policy or `Solution` as text: `^ > v <`, `#` for a wall, `.` for a terminal."""
    indices = np.asarray(getattr(policy, "policy", policy))
    if not is_grid(mdp) or indices.shape != mdp.shape:
        raise ValueError(f"arrows takes a gridworld and action indices of shape {mdp.shape}")
    signs = np.array([*ARROWS, "?"])[indices]
    signs[np.asarray(mdp.terminal).reshape(mdp.shape)] = "."
    signs[walls_of(mdp)] = "#"
    return "\n".join(" ".join(row) for row in signs)
