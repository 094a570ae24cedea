"""What a solution says about each action."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdp.backend import bounded_jit, budgets, is_traced
from jaxdp.backend.arrays import finite_norm, nan_where, zero_invalid
from jaxdp.backend.shapes import Floats, Number, Numbers, Scalar
from jaxdp.bellman import Bellman, Risk
from jaxdp.model import MDP
from jaxdp.model.pairs import Doom
from jaxdp.solver import arguments
from jaxdp.solver.schedule import Models, Schedule, Step, model_at
from jaxdp.solver.solution import Solution, exponentials
from jaxdp.solver.solve import solve_average


def q_values(mdp: Models, solution: Solution | Numbers) -> Float[Array, "*space A"]:
    """The value of each action: `r + discount * E v`, or `r - gain + E v` after `solve_average`.

    The gain counts for the action's duration, if it has one.

    Args:
        mdp: One model; or those that `solve_finite` was given.
        solution: Its `Solution`, whose risk is used if it has one; or values of shape `mdp.shape`.

    Returns:
        `[*policy.shape, A]`: -inf for an action that is forbidden or may lead to a value of -inf,
        and NaN after a failed solve.

    Raises:
        ValueError: If the values have another shape, or come from `reach`.

    Example:
        >>> mdp = jaxdp.problems.car_rental()
        >>> jaxdp.q_values(mdp, jaxdp.solve(mdp)).shape
        (21, 21, 11)
    """
    if isinstance(solution, Solution) and solution._holds_chances:
        raise ValueError("the chances from reach ignore the rewards, so they give no action values")
    if not isinstance(mdp, MDP):
        return _q_values_by_step(Schedule(mdp, needs_discount=True), solution)
    gain = getattr(solution, "gain", None)
    arguments.check_model(mdp, needs_discount=gain is None)
    values = solution.values if isinstance(solution, Solution) else jnp.asarray(solution)
    timed = isinstance(solution, Solution) and values.shape != solution.policy.shape
    if values.shape[timed:] != mdp.shape:
        raise ValueError(f"the values have shape {values.shape}, but the states have {mdp.shape}")
    return _q_values(mdp.for_solving(), values, gain, getattr(solution, "risk", None))


class _ActionValues(Step):
    risk: Risk | None

    def __call__(self, mdp: MDP, carry: None, later: Floats) -> tuple[None, Floats]:
        return None, _q_values(mdp, later, None, self.risk)


def _q_values_by_step(schedule: Schedule, solution: Solution | Numbers) -> Floats:
    values = solution.values if isinstance(solution, Solution) else jnp.asarray(solution)
    if values.shape[1:] != (shape := schedule.first.shape):
        raise ValueError(
            f"with a model for each step, the values must be [steps + 1, *{shape}], "
            f"not {values.shape}"
        )
    schedule.set_length(len(values) - 1)
    return schedule.scan(_ActionValues(getattr(solution, "risk", None)), None, values[1:])[1]


@bounded_jit
def _q_values(mdp: MDP, values: Floats, gain: Scalar | None, risk: Risk | None) -> Floats:
    if values.ndim > len(mdp.shape):
        return jax.lax.map(lambda later: _q_values(mdp, later, gain, risk), values[1:])
    bellman = Bellman.of(mdp if gain is None else mdp._with(discount=None), risk=risk)
    flat = values.ravel().astype(mdp.dtype)
    finite, doomed = zero_invalid(flat, flat > -jnp.inf), flat == -jnp.inf
    pairs = bellman.pairs.shunning(Doom(doomed, jnp.array(False)))
    table = pairs.map(lambda table: bellman.action_values(table, finite))
    table = jnp.where(doomed[None], -jnp.inf, table)
    failed = jnp.isnan(flat).any() | (mdp.facts.fault != 0)
    if gain is not None:
        table -= gain if mdp.durations is None else gain * mdp.durations.T
    table = nan_where(table, failed)
    return table.T.reshape(*mdp.shape, -1)


def optimal_actions(
    mdp: Models, solution: Solution | Numbers, tol: Number | None = None
) -> Bool[Array, "*space A"]:
    """Every action that is best, or too close to the best to tell.

    At discount 1, a policy drawn from these actions may still sit in a tied loop.

    Args:
        mdp: As for `q_values`.
        solution: Its `Solution`, or values of shape `mdp.shape`.
        tol: How far below the best an action's value may be. By default, what the error bound
            cannot tell apart, so that no truly optimal action is left out. For plain values it is
            their rounding. The values of `solve_average` have no bound, so they are refined as
            far as rounding allows, and get a wide margin.

    Returns:
        A mask `[*policy.shape, A]`; all False after a failed solve.

    Raises:
        ValueError: If the values have another shape, `tol` is negative, or gains differ.
    """
    table, tol = q_values(mdp, solution), arguments.as_amount(tol, "tol")
    mdp = model_at(mdp, 0)
    values = solution.values if isinstance(solution, Solution) else jnp.asarray(solution)
    bellman, size = Bellman.of(mdp, risk=getattr(solution, "risk", None)), finite_norm(values)
    bound = getattr(solution, "error_bound", 0)
    is_average = getattr(solution, "gain", None) is not None
    differ = isinstance(solution, Solution) and is_average and solution.gains_differ
    if not is_traced(differ) and differ:
        raise ValueError(
            "the best gain differs between states, so action values do not rank the actions"
        )
    if is_average and getattr(solution, "log_probabilities", None) is None:
        start = jnp.nan_to_num(values)
        refined = solve_average(
            mdp, tol=0, max_steps=budgets.REFINING_STEPS, initial_values=start, strict=False
        )
        table = nan_where(q_values(mdp, refined), jnp.isnan(size))
        bound = refined.error_bound * bellman.roundoff**-0.25
        bound *= 1 if mdp.durations is None else mdp.durations.max()
    if tol is None:
        tol = 2 * (bound + bellman.rounding(size, size))
    return (table >= table.max(-1, keepdims=True) - tol) & (table > -jnp.inf)


def action_probabilities(
    mdp: Models, solution: Solution, log: bool = False
) -> Float[Array, "*space A"]:
    """The chance that a solution's policy takes each action: logit with a temperature, else 0 or 1.

    Args:
        mdp: As for `q_values`.
        solution: Its `Solution`.
        log: Whether to return logarithms, which stay accurate for tiny chances.

    Returns:
        `[*policy.shape, A]`; NaN after a failed solve.

    Raises:
        ValueError: If the solution belongs to a model of another shape.
    """
    mdp = Schedule(mdp, needs_discount=False).first
    logs = solution.log_probabilities
    if logs is None:
        chosen = jax.nn.one_hot(solution.policy, mdp.num_actions, dtype=solution.values.dtype)
        logs = jnp.where(solution.policy[..., None] < 0, jnp.nan, jnp.log(chosen))
    wanted = (*mdp.shape, mdp.num_actions)
    if logs.shape[-len(wanted) :] != wanted:
        raise ValueError(f"the solution is for states and actions {logs.shape}, not {wanted}")
    return logs if log else exponentials(logs)
