"""From the value of each action to the value of the state: a hard maximum, or a soft one."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdp.backend import Tuning
from jaxdp.backend.arrays import in_groups, pick, reduce_groups
from jaxdp.backend.shapes import ByAction, Policy, Scalar, Values


class Greedy(NamedTuple):
    """The best action value, and the first action that has it."""

    best: Values
    action: Policy
    #: The value of the action that is in use.
    current: Values
    runner_up: Values | None = None


def rank(
    tuning: Tuning, action_values: ByAction, current: Policy | None, runner_up: bool
) -> Greedy:
    """One reduction gives every field, so XLA never stores the table. It has no derivative."""
    table = held = in_groups(action_values, -np.inf, tuning)
    actions = jnp.arange(table.size // table.shape[2], dtype=jnp.int32).reshape(table.shape[:2])
    if len(table) > 1:
        # Kept small, or XLA would store a number for every pair.
        actions = lax.optimization_barrier(actions)
    actions = lax.broadcast_in_dim(actions, table.shape, (0, 1))
    if current is not None:
        held = jnp.where(actions == current[None, None], table, -jnp.inf)

    def better(a: Sequence[Scalar], b: Sequence[Scalar]) -> Sequence[Scalar]:
        b_wins = (b[0] > a[0]) | ((b[0] == a[0]) & (b[1] < a[1]))
        found = lax.max(a[0], b[0]), lax.select(b_wins, b[1], a[1]), lax.max(a[2], b[2])
        return (*found, lax.max(lax.min(a[0], b[0]), lax.max(a[3], b[3]))) if runner_up else found

    tables = [table, actions, held] + ([jnp.full_like(table, -np.inf)] if runner_up else [])
    starts = [-np.inf, 0, -np.inf, -np.inf][: len(tables)]
    return Greedy(*reduce_groups(tables, starts, better, tuning))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def greedy(tuning: Tuning, action_values: ByAction, current: Policy | None) -> Greedy:
    """`rank`, with a derivative and no runner-up."""
    return rank(tuning, action_values, current, runner_up=False)


@greedy.defjvp
def _greedy_jvp(
    tuning: Tuning, primals: tuple[ByAction, Policy | None], tangents: tuple[ByAction, object]
) -> tuple[Greedy, Greedy]:
    # The values are picked, not taken from `greedy`: inside a `scan`, JAX can drop this rule
    # before it takes a second derivative.
    action = greedy(tuning, *lax.stop_gradient(primals)).action
    current = action if primals[1] is None else primals[1]
    table, change, no_change = primals[0], tangents[0], np.zeros(action.shape, jax.dtypes.float0)
    return (
        Greedy(pick(table, action), action, pick(table, current)),
        Greedy(pick(change, action), no_change, pick(change, current)),  # type: ignore[arg-type]
    )


def logit(action_values: ByAction, best: Values, temperature: Scalar) -> tuple[Values, ByAction]:
    """The soft maximum, and the logarithm of each action's probability."""
    allowed, shift = action_values > -jnp.inf, lax.stop_gradient(best)
    scale = jnp.maximum(temperature, jnp.finfo(best.dtype).tiny)
    advantages = jnp.where(allowed, action_values - shift[None], 0)
    logits = jnp.where(allowed, advantages / scale, -jnp.inf)
    log_total = jnp.log(jnp.exp(logits).sum(0))
    return shift + scale * log_total, logits - log_total[None]
