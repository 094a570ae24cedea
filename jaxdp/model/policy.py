"""Reading a `policy` argument, and what following it does to a model."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial

from jaxdp.backend.arrays import pick
from jaxdp.backend.convert import as_array, is_traced
from jaxdp.backend.shapes import AnyArray, ByAction, ByState, Policy, StateMask, Values
from jaxdp.forms.rows import normalise_rows
from jaxdp.model.labels import Labels, Space
from jaxdp.model.pairs import Pairs, Table
from jaxdp.model.status import Status, flag
from jaxdp.model.validation import Facts, cancellation, row_tolerance

_LABELS_HINT = "mdp.action_index turns labels into indices"


class Choice(NamedTuple):
    """A policy that is safe to compute with, and the states where the given one was not."""

    #: Indices or weights.
    actions: Policy | ByAction
    invalid: StateMask

    @property
    def likeliest(self) -> Policy:
        if self.actions.ndim == 1:
            return self.actions
        return self.actions.argmax(0).astype(jnp.int32)

    @property
    def log_probabilities(self) -> ByAction | None:
        if self.actions.ndim == 1:
            return None
        possible = self.actions > 0
        return jnp.where(possible, jnp.log(jnp.where(possible, self.actions, 1)), -jnp.inf)


def policy_array(policy: Any, space: Space, num_actions: int) -> AnyArray:
    """The indices or probabilities of a policy, which may be a `Solution`."""
    if hasattr(policy, "log_probabilities"):
        soft = policy.log_probabilities is not None
        policy = policy.probabilities if soft else policy.policy
    try:
        policy = as_array(policy, "policy")
    except ValueError as error:
        raise ValueError(f"{error}; {_LABELS_HINT}") from None
    if policy.shape not in ((), space.shape, (*space.shape, num_actions)):
        raise ValueError(
            f"a policy is action indices of shape {space.shape} or probabilities of shape "
            f"{(*space.shape, num_actions)}, not {policy.shape}"
            + (f"; {_LABELS_HINT}" if policy.shape[:-1] == space.shape else "")
        )
    return policy


def choose(pairs: Pairs, space: Space, policy: AnyArray, dtype: np.dtype) -> Choice:
    """Check what `policy_array` returned. What it says of a terminal state is ignored."""
    states, actions = pairs.shape
    if policy.ndim > len(space.shape):
        given = policy.reshape(states, actions).T
        return pairs.map(lambda table, part: _weights(table, part, dtype), given)
    return pairs.map(_indices, jnp.broadcast_to(policy, space.shape).reshape(-1))


def _indices(table: Table, given: Policy) -> Choice:
    indices = jnp.clip(given.astype(jnp.int32), 0, table.shape[1] - 1)
    valid = (indices == given) & (pick(table.rewards, indices) > -jnp.inf)
    if table.terminal is not None:
        indices = jnp.where(valid, indices, table.allowed.argmax(0).astype(jnp.int32))
    return Choice(indices, table.if_terminal(False, ~valid))


def _weights(table: Table, given: ByAction, dtype: np.dtype) -> Choice:
    tolerance = row_tolerance(table.shape[1], given)
    given = table.if_terminal(table.allowed, given.astype(dtype))
    weights, totals = normalise_rows(given.T, jnp.ones(table.shape[0], bool))
    valid = (jnp.abs(totals - 1) <= tolerance) & (table.allowed | (weights.T == 0)).all(0)
    return Choice(weights.T, table.if_terminal(False, ~valid))


def facts_under(pairs: Pairs, facts: Facts, choice: Choice) -> Facts:
    """The facts of the chain that the choice makes. Mixing actions adds to the rounding."""
    invalid = flag(choice.invalid.any(), Status.INVALID_POLICY)
    facts = facts._with(fault=jnp.where(facts.fault, facts.fault, invalid))
    if choice.actions.ndim == 1:
        return facts
    cancelled = lax.stop_gradient(pairs.map(_cancelled, choice.actions).max())
    return facts._with(
        terms=facts.terms + pairs.shape[1] + 1,
        cancelled=cancelled if facts.cancelled is None else cancelled + facts.cancelled,
    )


def _cancelled(table: Table, weights: ByAction) -> Values:
    rewards = jnp.where(table.allowed & (weights > 0), table.rewards, 0)
    gains, losses = ((weights * x.clip(min=0)).sum(0) for x in (rewards, -rewards))
    return cancellation(gains, losses, (rewards != 0).any(0))


def metric_under(metric: Partial, choice: Policy | ByAction) -> ByState:
    table = metric().T
    if choice.ndim == 1:
        return pick(table, choice)[:, None]
    return (choice * jnp.where((choice > 0) | jnp.isfinite(table), table, 0)).sum(0)[:, None]


def explain(invalid: StateMask, policy: AnyArray, space: Space, actions: Labels) -> str:
    """Name the first state at which a concrete policy is invalid."""
    state = int(np.argmax(invalid))
    where = f"the policy at {space.describe(state)}"
    if policy.ndim > len(space.shape):
        cause = "must have probabilities that sum to 1, and none on a forbidden action"
    elif (index := np.broadcast_to(policy, space.shape).flat[state]) in range(len(actions)):
        cause = f"takes action {actions.describe(int(index))}, which is forbidden there"
    else:
        last = len(actions) - 1
        return f"{where} is {index}, but action indices run from 0 to {last}; {_LABELS_HINT}"
    if _are_labels(policy, space, actions):
        return f"{where} {cause}; it seems to hold action labels, and {_LABELS_HINT}"
    return f"{where} {cause}"


def _are_labels(policy: AnyArray, space: Space, actions: Labels) -> bool:
    """Whether all its entries are labels of actions, and those are not simply their indices."""
    if actions.text or is_traced(actions) or np.array_equal(actions.array, range(len(actions))):
        return False
    shaped = policy.shape[len(space.shape) :] == actions.array.shape[1:]
    return shaped and bool(np.isin(policy, actions.array).all())
