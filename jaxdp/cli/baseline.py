"""What a policy that is in use loses against the best one."""

from typing import Any

import jax.numpy as jnp
from jax import Array

import jaxdp
from jaxdp import MDP, Solution
from jaxdp.cli.settings import Solver
from jaxdp.solver.solution import first_step


def worth(mdp: MDP, solution: Solution) -> Array:
    """What was optimised, from each state."""
    if solution.gain is not None:
        return jnp.broadcast_to(solution.gain, mdp.shape)
    return first_step(mdp, solution.values)


def has_long_run(mdp: MDP, solution: Solution) -> bool:
    """Whether the process goes on for ever, so that figures a step make sense."""
    endless = mdp.facts.episodic is None or solution.gain is not None
    return endless and solution.values.shape == mdp.shape


def compare(
    mdp: MDP, solution: Solution, solver: Solver, policy: Any, start: Any, daily: Array | None
) -> dict[str, Array]:
    """The baseline's losses: `[*shape]` in all, and a step; and the states where it differs.

    `daily` is the solution's reward a step from `start`, if it has a long run.
    """
    # The two bounds can leave a difference just below 0.
    losses = (worth(mdp, solution) - worth(mdp, solver(mdp.under(policy)))).clip(0)
    figures = {"baseline_loss": losses}
    if daily is not None:
        own = jaxdp.long_run(mdp.for_solving(), policy, start)["reward"]
        figures["baseline_loss_per_step"] = daily - own
    differs = (first_step(mdp, solution.policy) != policy) & ~mdp.terminal.reshape(mdp.shape)
    return figures | {"baseline_states_differing": differs.sum()}
