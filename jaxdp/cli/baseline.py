"""What a policy that is in use loses against the best one."""

from pathlib import Path
from typing import Annotated

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from typer import Option

import jaxdp
from jaxdp import MDP, Solution
from jaxdp.backend.shapes import AnyArray, Scalar
from jaxdp.cli.solver import Solver
from jaxdp.cli.wording import State, refuse
from jaxdp.solver.solution import first_step

BaselineFile = Annotated[
    Path | None, Option(help="A policy to compare with: saved by solve --out, or a matrix.")
]
#: Action indices that were read from a file, or one index for every state.
type GivenPolicy = Int[np.ndarray, "*space"] | int


def check_baseline(solver: Solver, baseline: Path | None) -> None:
    if baseline:
        others = {"--limit": solver.limit, "--worst-of": solver.alternatives}
        refuse(others, "does not go with --baseline")


def objective(mdp: MDP, solution: Solution) -> Float[Array, "*space"]:
    """What was optimised, from each state: the value, or else the gain from the start."""
    if solution.gain is not None:
        return jnp.broadcast_to(solution.gain, mdp.shape)
    return first_step(mdp, solution.values)


def long_run_averages(mdp: MDP, solution: Solution, start: State) -> dict[str, Scalar]:
    """The reward and the metrics a step; nothing if episodes or the horizon end."""
    endless = mdp.facts.episodic is None or solution.gain is not None
    if endless and solution.values.shape == mdp.shape:
        return jaxdp.long_run(mdp, solution, start)
    return {}


def baseline_losses(
    mdp: MDP,
    solution: Solution,
    solver: Solver,
    policy: GivenPolicy,
    start: State,
    averages: dict[str, Scalar],
) -> dict[str, AnyArray]:
    """The policy's loss from each state, its loss a step, and the states in which it differs.

    `averages` is the solution's `long_run_averages`. Without them there is no loss a step.
    """
    best, own_values = (
        objective(mdp, x) for x in (solution, solver.even_if_hopeless(mdp.under(policy)))
    )
    # Nothing is lost where both are -inf. The error bounds can leave a difference just below 0.
    loss = jnp.where(best == own_values, 0, best - own_values).clip(0)
    figures: dict[str, AnyArray] = {"baseline_loss": loss}
    if averages:
        own = jaxdp.long_run(mdp.for_solving(), policy, start)
        figures["baseline_loss_per_step"] = averages["reward"] - own["reward"]
    differs = (first_step(mdp, solution.policy) != policy) & ~mdp.terminal.reshape(mdp.shape)
    differs &= best > -jnp.inf
    return figures | {"baseline_states_differing": differs.sum()}
