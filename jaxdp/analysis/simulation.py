"""`simulate`: one sampled path."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree
lazy import chex

from jaxdp.backend import bounded_jit, check_memory, whole
from jaxdp.backend.arrays import nan_where, take
from jaxdp.backend.shapes import ByAction, Flag, Integer, Numbers, Policy
from jaxdp.forms.base import draw
from jaxdp.model import MDP, Status, flag
from jaxdp.model.start import Start, as_start
from jaxdp.solver import arguments
from jaxdp.solver.solution import Solution, raise_on_failure

#: A step's bytes, apart from the eight for each state axis and each metric.
_STEP_BYTES = 64.0


class Trajectory(NamedTuple):
    """A path of `T` steps, from `simulate`. After a failure, indices are -1 and amounts are NaN.

    Attributes:
        states: State indices, from the start on: `[T + 1]`, or `[T + 1, axes]` if the state space
            has several axes.
        actions: Action indices, `[T]`; `mdp.actions[actions]` are their labels.
        rewards: `[T]`, not discounted. Each is the reward of its own transition, if the model was
            given those; otherwise that of the state and action.
        metrics: By name, the model's metrics for each step's state and action, `[T]`.
        ended: `[T]`, whether the episode is over after this step.
        status: A `Status` code. Only inside `jit` or `vmap` can it be other than 0.
    """

    states: Int[Array, "T+1 ..."]
    actions: Int[Array, " T"]
    rewards: Float[Array, " T"]
    metrics: dict[str, Float[Array, " T"]]
    ended: Bool[Array, " T"]
    status: Integer


def simulate(
    mdp: MDP, policy: Solution | Numbers, key: PRNGKeyArray, start: Numbers, steps: int
) -> Trajectory:
    """Sample one path by following a policy. For many, use `jax.vmap` over keys.

    A step in a terminal state pays its value and ends the episode. From then on the state stays
    and nothing is paid, so the discounted rewards add up, on average, to the start's value.

    Args:
        mdp: The model. It needs no discount.
        policy: A `Solution`; action indices in the state space's shape, or one for all states; or
            probabilities, `[*mdp.shape, A]`.
        key: A JAX random key, such as `jax.random.key(0)`.
        start: A state's indices, one integer for each state axis; or a distribution over the
            states, in the state space's shape.
        steps: How many steps to take. It cannot be traced.

    Returns:
        A `Trajectory` of that many steps.

    Raises:
        TypeError: If `mdp` is not an `MDP`.
        ValueError: If the policy, key, start or number of steps is not valid, or the path does not
            fit in memory. Bad numbers that are traced give a `status` instead.
        SolveError: If the model holds numbers that were found invalid while it was traced.

    Example:
        >>> swap = np.array([[[0.0, 1.0]], [[1.0, 0.0]]])
        >>> mdp = jaxdp.MDP(swap, np.array([[5.0], [7.0]]))
        >>> path = jaxdp.simulate(mdp, 0, jax.random.key(0), start=0, steps=3)
        >>> path.states.tolist(), path.rewards.tolist()
        ([0, 1, 0, 1], [5.0, 7.0, 5.0])
    """
    arguments.check_model(mdp, needs_discount=False)
    steps = whole(steps, "steps")
    size = steps * (_STEP_BYTES + 8 * (len(mdp.shape) + len(mdp.lazy_metrics)))
    check_memory(size, f"a path of {steps:,} steps", "take fewer")
    if isinstance(key, int | np.integer):
        raise ValueError(f"key must be a JAX random key, such as jax.random.key({key})")
    if (first := as_start(start, mdp)) is None:
        raise ValueError("simulate needs a start: a state's indices, or a distribution")
    chain, choice = mdp.for_solving().follow(policy)
    model = mdp._with(discount=None, facts=chain.facts)
    path = _simulate(model, choice.actions, key, first, steps)
    raise_on_failure(path.status, mdp)
    return path


@functools.partial(bounded_jit, static=("steps",))
def _simulate(
    mdp: MDP, choice: Policy | ByAction, key: PRNGKeyArray, start: Start, steps: int
) -> Trajectory:
    chances, valid = start.distribution(mdp)
    status = jnp.maximum(mdp.facts.fault, flag(~valid, Status.INVALID_ARGUMENT))
    terminal = mdp.terminal
    chex.assert_equal_shape([chances, terminal])

    def step(carry: tuple[Integer, Flag], keys: PRNGKeyArray) -> PyTree:
        state, over = carry
        action = take(choice, state) if choice.ndim == 1 else draw(keys[0], choice[:, state])
        successor, ends, reward = mdp.pairs.sample(keys[1], state, action)
        reward = jnp.where(over, 0, reward)
        stays = over | take(terminal, state)
        successor = jnp.where(stays, state, successor)
        return (successor, stays | ends), (successor, action, reward, stays, stays | ends)

    first_key, rest = jax.random.split(key)
    first = draw(first_key, chances)
    keys = jax.random.split(rest, (steps, 2))
    visited, actions, rewards, idle, ended = lax.scan(step, (first, jnp.array(False)), keys)[1]
    flat = jnp.append(first, visited)
    states = flat if len(mdp.shape) == 1 else jnp.stack(jnp.unravel_index(flat, mdp.shape), -1)
    return Trajectory(
        states=jnp.where(status == 0, states, -1),
        actions=jnp.where(status == 0, actions, -1),
        rewards=nan_where(rewards, status != 0),
        metrics={
            name: nan_where(jnp.where(idle, 0.0, take(table, (flat[:-1], actions))), status != 0)
            for name, table in mdp.metrics.items()
        },
        ended=ended,
        status=status,
    )
