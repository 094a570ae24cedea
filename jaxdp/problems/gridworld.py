"""Gridworlds, with the two from the textbooks."""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
lazy import chex

from jaxdp.backend import Tuning, bounded_jit, check_table
from jaxdp.backend.arrays import take
from jaxdp.backend.compiler_options import Scale, scale_to_build
from jaxdp.backend.convert import as_array, brief, is_traced
from jaxdp.backend.shapes import AnyArray, Number, Numbers, Scalar
from jaxdp.model import MDP, Sparse
from jaxdp.problems.parameters import Parameters, sizes

if TYPE_CHECKING:
    from jaxdp import Solution

#: The actions, in order, as changes of row and column.
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
ARROWS = "^>v<"

type _Cells = Iterable[Iterable[Number | None]]
type _Rewards = Float[Array | np.ndarray, "rows columns"]
type _Mask = Bool[Array | np.ndarray, "rows columns"]


@sizes("terminals")
def gridworld(
    cells: _Cells, terminals: Iterable[tuple[int, int]], slip: Number = 0.0, discount: Number = 1.0
) -> MDP:
    """A grid whose actions 0 to 3 go up, right, down and left.

    A step pays the reward of the cell that it leaves. A move into a wall, or off the grid, stays
    put. A wall is a terminal state worth 0 that is never entered and allows only action 0.

    Args:
        cells: Rows of the rewards for a step from each cell, with None for a wall.
        terminals: The cells that end the episode, as `(row, column)` pairs counted from 0. Such a
            cell is worth its reward.
        slip: The chance that a move goes sideways, from 0 to 1, half of it to each side.
        discount: What a reward one step later is worth now, from 0 to 1.

    Returns:
        A model with the state axes `row` and `column`, from 0 at the top left.

    Raises:
        ValueError: If the rows differ in length, a reward is not finite, or a terminal is a wall
            or outside the grid.

    Example:
        >>> jaxdp.problems.gridworld([[-1, -1, 10], [-1, None, -1]], terminals=[(0, 2)]).shape
        (2, 3)
    """
    rewards, walls = _read_cells(cells)
    check_table(walls.size, len(MOVES), 60, "use a smaller grid")
    shape, terminal = walls.shape, np.zeros_like(walls)
    places = as_array(list(terminals), "terminals")
    if places.size and (places.ndim != 2 or places.shape[1] != 2 or places.dtype.kind not in "iu"):
        raise ValueError(f"terminals must be a list of (row, column) pairs, not {brief(terminals)}")
    for row, column in np.asarray(places).reshape(-1, 2).tolist():
        if not (0 <= row < shape[0] and 0 <= column < shape[1]) or walls[row, column]:
            raise ValueError(f"the terminal {row, column} is a wall, or outside the {shape} grid")
        terminal[row, column] = True

    parameters = Parameters()
    rewards = rewards.astype(parameters.dtype)
    if not is_traced(rewards) and not (finite := np.isfinite(rewards)).all():
        place = tuple(np.argwhere(~finite)[0].tolist())
        remedy = "give a finite reward, or None for a wall"
        raise ValueError(f"the cell {place} is {rewards[place]}; {remedy}")
    mdp = _build(rewards, walls, terminal, parameters.real(slip, "slip", 0, 1))
    return parameters.finish(mdp, discount)


def _read_cells(cells: _Cells) -> tuple[AnyArray, Bool[np.ndarray, "rows columns"]]:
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


def _scale(rewards: _Rewards, *others: object) -> Scale:
    return scale_to_build(Tuning.of(), 12 * rewards.size)


@functools.partial(bounded_jit, scale=_scale)
def _build(rewards: _Rewards, walls: _Mask, terminal: _Mask, slip: Scalar) -> MDP:
    chex.assert_equal_shape([rewards, walls, terminal])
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


def grid_4x4(step_reward: Number = -1.0, slip: Number = 0.0, discount: Number = 1.0) -> MDP:
    """Sutton and Barto's Example 4.1: two opposite corners end the episode.

    Args:
        step_reward: The reward for each step before the end; a negative one is a cost.
        slip: The chance that a move goes sideways, from 0 to 1, half of it to each side.
        discount: What a reward one step later is worth now, from 0 to 1.

    Returns:
        A `gridworld`, with the state axes `row` and `column`.

    Raises:
        ValueError: If a parameter is out of range.
    """
    corners = [(0, 0), (3, 3)]
    cells = [[0.0 if (r, c) in corners else step_reward for c in range(4)] for r in range(4)]
    return gridworld(cells, corners, slip, discount)


def grid_4x3(step_reward: Number = -0.04, slip: Number = 0.2, discount: Number = 1.0) -> MDP:
    """Russell and Norvig's 4x3 world. It starts at the bottom left, `(2, 0)`.

    The episode ends at the top right, which is worth 1, or just below, which is worth -1.

    Args:
        step_reward: The reward for each step before the end; a negative one is a cost.
        slip: The chance that a move goes sideways, from 0 to 1, half of it to each side.
        discount: What a reward one step later is worth now, from 0 to 1.

    Returns:
        A `gridworld`, with the state axes `row` and `column`.

    Raises:
        ValueError: If a parameter is out of range.
    """
    step = step_reward
    cells: _Cells = [[step, step, step, 1.0], [step, None, step, -1.0], [step, step, step, step]]
    return gridworld(cells, [(0, 3), (1, 3)], slip, discount)


def is_grid(mdp: MDP) -> bool:
    return mdp.space.names == ("row", "column") and mdp.num_actions == len(MOVES)


def walls_of(mdp: MDP) -> Bool[np.ndarray, "rows columns"]:
    """The mask of a gridworld's walls."""
    return np.asarray(mdp.terminal & ~mdp.allowed[:, 1]).reshape(mdp.shape)


def arrows(mdp: MDP, policy: "Numbers | Solution") -> str:
    """Draw a gridworld's policy as text.

    Args:
        mdp: A gridworld.
        policy: Action indices `[rows, columns]`, or a `Solution`.

    Returns:
        A line for each row: `^ > v <` for the actions, `#` for a wall, `.` for a terminal cell.

    Raises:
        ValueError: If the model is not a gridworld, or the policy has another shape.

    Example:
        >>> print(jaxdp.problems.arrows(jaxdp.problems.grid_4x3(), np.ones((3, 4), int)))
        > > > .
        > # > .
        > > > >
    """
    indices = np.asarray(getattr(policy, "policy", policy))
    if not is_grid(mdp) or indices.shape != mdp.shape:
        raise ValueError(f"arrows takes a gridworld and action indices of shape {mdp.shape}")
    signs = np.array([*ARROWS, "?"])[indices]
    signs[np.asarray(mdp.terminal).reshape(mdp.shape)] = "."
    signs[walls_of(mdp)] = "#"
    return "\n".join(" ".join(row) for row in signs)
