"""`evaluate`."""

import functools

from jaxtyping import PyTree

from jaxdp.backend import bounded_jit, whole
from jaxdp.criteria.base import Answer, Results
from jaxdp.methods import Method
from jaxdp.model import MDP
from jaxdp.model.policy import Choice
from jaxdp.solver import arguments
from jaxdp.solver.horizon import solve_plan
from jaxdp.solver.schedule import Models, Plan, policies_by_step
from jaxdp.solver.solution import PolicyLike, Solution, publish
from jaxdp.solver.solve import solve

_FINITE_OPTIONS = {"final_values", "tol", "risk", "strict"}


def evaluate(
    mdp: Models, policy: PolicyLike, method: Method | None = None, **options: PyTree
) -> Solution:
    """The values of a given policy, with a true bound: `solve(mdp.under(policy))`.

    If the policy or the model changes from step to step, these are values over a finite horizon.

    Args:
        mdp: One model, with a discount; or several, as for `solve_finite`.
        policy: Action indices of shape `mdp.shape`, or one index for all states; probabilities of
            shape `[*mdp.shape, A]`; either after an axis of steps; or a `Solution`.
        method: As in `solve`.
        **options: Those of `solve`. A `risk` needs a policy that is not stochastic, and is not
            taken over from a `Solution`. For a finite horizon, `tol`, `risk`, `strict`, `horizon`
            and `final_values`, which are by default the solution's.

    Returns:
        A `Solution` that holds this policy, or its likeliest actions, in the terms of `mdp`.

    Raises:
        ValueError: If the policy takes an unknown or forbidden action.
        SolveError: As in `solve`.

    Example:
        >>> mdp = jaxdp.problems.car_rental()
        >>> never_move = mdp.action_index(0)
        >>> print(f"{jaxdp.evaluate(mdp, never_move).values[0, 0]:.1f}")
        407.2
    """
    horizon = options.pop("horizon", None)
    if horizon is not None or not isinstance(mdp, MDP) or _is_timed(policy, mdp):
        return _over_a_horizon(mdp, policy, horizon, method, options)
    arguments.check_model(mdp)
    chain, choice = mdp.follow(policy)
    risk = arguments.as_risk(options.pop("risk", None))
    solution = solve(chain, method, risk=arguments.risk_under(risk, choice), **options)
    shown = _with_policy(mdp.for_solving(), solution, choice, options.get("strict", True))
    return shown._with(risk=risk)


def _is_timed(policy: PolicyLike, mdp: MDP) -> bool:
    return policies_by_step(policy, mdp, likely=False) is not None


def _over_a_horizon(
    models: Models,
    policy: PolicyLike,
    horizon: int | None,
    method: Method | None,
    options: dict[str, PyTree],
) -> Solution:
    if others := (options.keys() - _FINITE_OPTIONS) | ({"method"} if method else set()):
        raise ValueError(f"over a finite horizon, evaluate takes no {others.pop()}")
    steps = None if horizon is None else whole(horizon, "horizon")
    plan = Plan.of(models, policy, steps, needs_discount=True, likely_by_step=True)
    if isinstance(policy, Solution) and plan.by_step is not None:
        options = {"final_values": policy.values[len(plan.by_step)]} | options
    return solve_plan(plan, **options)


@functools.partial(bounded_jit, static=("strict",))
def _with_policy(mdp: MDP, found: Solution, choice: Choice, strict: bool) -> Solution:
    values, logs = found.values.ravel(), choice.log_probabilities
    outcome = found.error_bound, found.status, found.steps, found.culprit
    errors = None if found.errors is None else found.errors.ravel()
    answer = Answer(Results(values, logs), values, choice.likeliest, *outcome, errors)
    return publish(mdp, answer, strict)
