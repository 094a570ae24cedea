"""`simulate`: one sampled path."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxdp.backend import bounded_jit, check_memory, static, whole
from jaxdp.backend.arrays import nan_where, take
from jaxdp.backend.shapes import (
    AnyArray,
    ByAction,
    Flag,
    Integer,
    Numbers,
    Policy,
    Scalar,
    Values,
    Vector,
)
from jaxdp.forms.base import draw
from jaxdp.model import MDP, Status, flag
from jaxdp.model.start import Start, as_start
from jaxdp.solver.schedule import Models, Plan, Step
from jaxdp.solver.solution import PolicyLike, raise_on_failure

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
    mdp: Models, policy: PolicyLike, key: PRNGKeyArray, start: Numbers, steps: int | None = None
) -> Trajectory:
    """Sample one path by following a policy. For many, use `jax.vmap` over keys.

    A step in a terminal state pays its value and ends the episode. From then on the state stays
    and nothing is paid, so the discounted rewards add up, on average, to the start's value.

    Args:
        mdp: The model, or those of each step, as for `solve_finite`. It needs no discount.
        policy: A `Solution`; action indices in the state space's shape, or one for all states; or
            probabilities, `[*mdp.shape, A]`. A finite horizon's has an axis of steps first.
        key: A JAX random key, such as `jax.random.key(0)`.
        start: A state's indices, one integer for each state axis; or a distribution over the
            states, in the state space's shape.
        steps: How many steps to take. It cannot be traced. By default, as many as the policy has,
            or else the models.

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
    plan = Plan.of(mdp, policy, None if steps is None else whole(steps, "steps"), False)
    mdp, steps = plan.schedule.first, plan.schedule.length
    size = steps * (_STEP_BYTES + 8 * (len(mdp.shape) + len(mdp.lazy_metrics)))
    check_memory(size, f"a path of {steps:,} steps", "take fewer")
    if isinstance(key, int | np.integer):
        raise ValueError(f"key must be a JAX random key, such as jax.random.key({key})")
    if (first := as_start(start, mdp)) is None:
        raise ValueError("simulate needs a start: a state's indices, or a distribution")
    if plan.schedule.is_constant and plan.stationary is not None:
        model = mdp._with(discount=None, durations=None)
        chain, choice = model.for_solving().follow(plan.stationary)
        path = _simulate(model._with(facts=chain.facts), choice.actions, key, first, steps)
    else:
        state, keys, status = _begin(*first.distribution(mdp), key, steps)
        step = _Changing(plan.stationary, tuple(mdp.lazy_metrics))
        _, (moves, metrics, faults) = plan.schedule.scan(
            step, (state, np.False_), (keys, plan.by_step)
        )
        plan.explain(faults)
        path = _path(state, moves, metrics, jnp.maximum(status, faults.max(initial=0)), mdp.shape)
    raise_on_failure(path.status, mdp)
    return path


class _Move(NamedTuple):
    successor: Integer
    action: Integer
    reward: Scalar
    #: Whether the episode was over before the step, or is in a terminal state; and after it.
    idle: Flag
    ended: Flag


#: A state, and whether the episode is over.
type _Place = tuple[Integer, Flag]


def _move(
    mdp: MDP, choice: Policy | ByAction, place: _Place, keys: PRNGKeyArray
) -> tuple[_Place, _Move]:
    state, over = place
    action = take(choice, state) if choice.ndim == 1 else draw(keys[0], choice[:, state])
    successor, ends, reward = mdp.pairs.sample(keys[1], state, action)
    stays = over | take(mdp.terminal, state)
    move = _Move(
        jnp.where(stays, state, successor), action, jnp.where(over, 0, reward), stays, stays | ends
    )
    return (move.successor, move.ended), move


class _Changing(Step):
    stationary: AnyArray | None
    metrics: tuple[str, ...] = static()

    def needs(self, mdp: MDP) -> MDP:
        if differing := mdp.lazy_metrics.keys() ^ self.metrics:
            raise ValueError(f"only some of the steps' models have the metric {differing.pop()!r}")
        return mdp._with(discount=None, durations=None)

    def __call__(self, mdp: MDP, place: _Place, given: PyTree) -> tuple[_Place, PyTree]:
        keys, policy = given
        model = self.needs(mdp).for_solving()
        chain, choice = model.follow(self.stationary if policy is None else policy)
        later, move = _move(mdp, choice.actions, place, keys)
        metrics = {name: take(x, (place[0], move.action)) for name, x in mdp.metrics.items()}
        return later, (move, metrics, chain.facts.fault)


@functools.partial(bounded_jit, static=("steps",))
def _begin(
    chances: Values, valid: Flag, key: PRNGKeyArray, steps: int
) -> tuple[Integer, PRNGKeyArray, Integer]:
    """The first state, each step's keys, and the start's status."""
    first_key, rest = jax.random.split(key)
    keys = jax.random.split(rest, (steps, 2))
    return draw(first_key, chances), keys, flag(~valid, Status.INVALID_ARGUMENT)


@functools.partial(bounded_jit, static=("steps",))
def _simulate(
    mdp: MDP, choice: Policy | ByAction, key: PRNGKeyArray, start: Start, steps: int
) -> Trajectory:
    first, keys, status = _begin(*start.distribution(mdp), key, steps)
    moves = lax.scan(functools.partial(_move, mdp, choice), (first, jnp.array(False)), keys)[1]
    pairs = jnp.append(first, moves.successor)[:-1], moves.action
    metrics = {name: take(table, pairs) for name, table in mdp.metrics.items()}
    return _path(first, moves, metrics, jnp.maximum(mdp.facts.fault, status), mdp.shape)


@functools.partial(bounded_jit, static=("shape",))
def _path(
    first: Integer,
    moves: _Move,
    metrics: dict[str, Vector],
    status: Integer,
    shape: tuple[int, ...],
) -> Trajectory:
    flat = jnp.append(first, moves.successor)
    states = flat if len(shape) == 1 else jnp.stack(jnp.unravel_index(flat, shape), -1)
    return Trajectory(
        states=jnp.where(status == 0, states, -1),
        actions=jnp.where(status == 0, moves.action, -1),
        rewards=nan_where(moves.reward, status != 0),
        metrics={
            name: nan_where(jnp.where(moves.idle, 0.0, amounts), status != 0)
            for name, amounts in metrics.items()
        },
        ended=moves.ended,
        status=status,
    )
