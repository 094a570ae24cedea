"""What a solution says about each action. Results have the policy's shape and a last axis of A."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxdp.backend.arrays import nan_where, zero_invalid
from jaxdp.bellman.operator import Bellman
from jaxdp.model.mdp import MDP
from jaxdp.solver import arguments
from jaxdp.solver.solution import Solution, exponentials
from jaxdp.solver.solve import solve_average


def q_values(mdp: MDP, solution: Any) -> Array:
    """`r + discount * E v`, and -inf for a forbidden action.

    `solution` is a `Solution`, or values in the state space's shape. After `solve_average` the
    result is `r - gain + E v`.
    """
    gain = getattr(solution, "gain", None)
    arguments.check_model(mdp, needs_discount=gain is None)
    values = solution.values if isinstance(solution, Solution) else jnp.asarray(solution)
    timed = isinstance(solution, Solution) and values.shape != solution.policy.shape
    if values.shape[timed:] != mdp.shape:
        raise ValueError(f"the values have shape {values.shape}, but the states have {mdp.shape}")
    return _q_values(mdp.for_solving(), values, gain)


@jax.jit
def _q_values(mdp: MDP, values: Array, gain: Array | None) -> Array:
    if values.ndim > len(mdp.shape):
        return jax.lax.map(lambda later: _q_values(mdp, later, gain), values[1:])
    bellman = Bellman.of(mdp, discount=None if gain is None else 1)
    flat = values.ravel().astype(mdp.dtype)
    finite = zero_invalid(flat, ~jnp.isnan(flat))
    table = bellman.pairs.map(lambda table: bellman.action_values(table, finite))
    failed = jnp.isnan(flat).any() | (mdp.facts.fault != 0)
    table = nan_where(table - (0 if gain is None else gain), failed)
    return table.T.reshape(*mdp.shape, -1)


def optimal_actions(mdp: MDP, solution: Any, tol: Any = None) -> Array:
    """A mask of the actions whose value is within `tol` of the best; all False after a failure.

    By default `tol` is what the error bound cannot tell apart, so no truly optimal action is left
    out. For plain values it is their rounding. Relative values have no bound, so they are refined
    as far as rounding allows, with a wide margin. At discount 1, a policy drawn from these
    actions may still sit in a tied loop.
    """
    table, tol = q_values(mdp, solution), arguments.as_amount(tol, "tol")
    values = solution.values if isinstance(solution, Solution) else jnp.asarray(solution)
    bellman, size = Bellman.of(mdp, discount=1), jnp.abs(values).max()
    bound = getattr(solution, "error_bound", 0)
    if getattr(solution, "gain", None) is not None and solution.log_probabilities is None:
        start = jnp.nan_to_num(values)
        refined = solve_average(mdp, tol=0, max_steps=30, initial_values=start, strict=False)
        table = nan_where(q_values(mdp, refined), jnp.isnan(size))
        bound = refined.error_bound * bellman.roundoff**-0.25
    if tol is None:
        tol = 2 * (bound + bellman.rounding(size, size))
    return (table >= table.max(-1, keepdims=True) - tol) & (table > -jnp.inf)


def action_probabilities(mdp: MDP, solution: Solution, log: bool = False) -> Array:
    """The policy's probabilities, or their logarithms: logit with a temperature, else 0 or 1."""
    arguments.check_model(mdp, needs_discount=False)
    logs = solution.log_probabilities
    if logs is None:
        chosen = jax.nn.one_hot(solution.policy, mdp.num_actions, dtype=solution.values.dtype)
        logs = jnp.where(solution.policy[..., None] < 0, jnp.nan, jnp.log(chosen))
    wanted = (*mdp.shape, mdp.num_actions)
    if logs.shape[-len(wanted) :] != wanted:
        raise ValueError(f"the solution is for states and actions {logs.shape}, not {wanted}")
    return logs if log else exponentials(logs)
