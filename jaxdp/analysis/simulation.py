"""`simulate`: one sampled path."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdp.analysis.start import Start, as_start
from jaxdp.backend.arrays import nan_where, take
from jaxdp.backend.compilation import bounded_jit
from jaxdp.backend.convert import whole
from jaxdp.backend.limits import check_memory
from jaxdp.forms.base import draw
from jaxdp.model.mdp import MDP
from jaxdp.model.status import Status, flag
from jaxdp.solver import arguments
from jaxdp.solver.solution import raise_on_failure


class Trajectory(NamedTuple):
    """A path of `T` steps. After a failure, indices are -1 and amounts are NaN."""

    #: Indices, from the start on: `[T + 1]`, or `[T + 1, axes]` if there are several axes.
    states: Array
    #: `[T]` action indices; `mdp.actions[actions]` are their labels.
    actions: Array
    #: `[T]`: the reward of each transition, if the model was given those; else of each pair.
    rewards: Array
    #: Each `[T]`: the amounts of each step's state and action.
    metrics: dict[str, Array]
    #: `[T]`: whether the episode is over after this step.
    ended: Array
    status: Array


def simulate(mdp: MDP, policy: Any, key: Array, start: Any, steps: int) -> Trajectory:
    """Follow `policy` from `start`: a state's indices, or a distribution over the states.

    A step in a terminal state pays its value and ends the episode. From then on the state stays
    and nothing is paid, so the discounted rewards add up, on average, to the start's value.
    """
    arguments.check_model(mdp, needs_discount=False)
    steps = whole(steps, "steps")
    size = steps * (64.0 + 8 * (len(mdp.shape) + len(mdp.lazy_metrics)))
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


@functools.partial(bounded_jit, static_argnames="steps")
def _simulate(mdp: MDP, choice: Array, key: Array, start: Start, steps: int) -> Trajectory:
    chances, valid = start.distribution(mdp)
    status = jnp.maximum(mdp.facts.fault, flag(~valid, Status.INVALID_ARGUMENT))
    terminal = mdp.terminal

    def step(carry: tuple[Array, Array], keys: Array) -> tuple[Any, Any]:
        state, over = carry
        action = take(choice, state) if choice.ndim == 1 else draw(keys[0], choice[:, state])
        successor, ends, reward = mdp.pairs.sample(keys[1], state, action)
        reward = jnp.where(over, 0, reward)
        stays = over | take(terminal, state)
        successor = jnp.where(stays, state, successor)
        return (successor, stays | ends), (successor, action, reward, stays, stays | ends)

    opening, rest = jax.random.split(key)
    first = draw(opening, chances)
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
