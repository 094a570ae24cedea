"""`solve`, `reach` and `solve_average`."""

import numpy as np

from jaxdp.backend import budgets
from jaxdp.backend.shapes import Integer, Number, Numbers
from jaxdp.bellman import Risk
from jaxdp.criteria.base import Criterion
from jaxdp.criteria.chance import Chance, goal_of
from jaxdp.criteria.total import Total
from jaxdp.methods import Method
from jaxdp.methods.inexact import InexactPolicyIteration
from jaxdp.model import MDP
from jaxdp.model.arguments import as_mask
from jaxdp.model.start import as_start
from jaxdp.solver import arguments, plans
from jaxdp.solver.run import runner
from jaxdp.solver.solution import CHANCES, PolicyLike, Solution, finished


def solve(
    mdp: MDP,
    method: Method | None = None,
    *,
    tol: Number | None = None,
    rtol: Number | None = None,
    must_end: bool = False,
    max_steps: int | Integer | None = None,
    initial_values: Numbers | None = None,
    initial_policy: PolicyLike | None = None,
    temperature: Number | None = None,
    risk: Risk | None = None,
    strict: bool = True,
) -> Solution:
    """The optimal values and policy, with a true bound on their error.

    Args:
        mdp: One model, with a discount. At discount 1 the total reward is maximised.
        method: By default `InexactPolicyIteration()`.
        tol: The bound to reach. By default `1e-6 * min(1, max |values|)`, or what rounding
            allows if that is more, up to 1e-3 of the values' size.
        rtol: Bound each state's error by this share of its own value instead; or, with `tol`, by
            the larger of the two.
        must_end: At discount 1, count only the policies that surely end. A state that has none is
            worth -inf.
        max_steps: The most backups; by default a million.
        initial_values: Where to start: a number, or an array of shape `mdp.shape`.
        initial_policy: The first policy, as `evaluate` takes it. An action stays unless another
            is really better.
        temperature: The weight of the policy's entropy, which makes its choices logit.
        risk: A `Risk` to use in place of the expectation. It needs a discount below 1.
        strict: If False, a failed solve returns its last iterate with its status and bound.

    Returns:
        A `Solution` whose `values` and `policy` have the shape `mdp.shape`.

    Raises:
        ValueError: For a bad argument.
        SolveError: If the solve fails on concrete arrays. Under `jit` or `vmap`, the status
            names the cause, the values are NaN and the policy is -1.

    Example:
        >>> solution = jaxdp.solve(jaxdp.problems.car_rental())
        >>> print(f"{solution.values[0, 0]:.4f}", solution.action[20, 0])
        421.4141 5
    """
    arguments.check_model(mdp)
    model, request = arguments.as_request(mdp, tol, max_steps, initial_values, initial_policy, rtol)
    risk, temperature = arguments.as_risk(risk), arguments.as_temperature(temperature)
    criterion = plans.criterion_for_discount(model, risk, temperature, must_end)
    is_default = type(arguments.as_method(method)) is InexactPolicyIteration
    is_plain = is_default and risk is None and temperature is None and initial_policy is None
    plan = plans.by_structure if is_plain else plans.in_general
    run = runner(method, request, temperature, risk, strict)
    return finished(plan(run, model, mdp._outline, criterion, request), model, strict)


def reach(
    mdp: MDP,
    goal: Numbers,
    avoid: Numbers | None = None,
    *,
    minimize: bool = False,
    rtol: Number | None = None,
    strict: bool = True,
) -> Solution:
    """The greatest chance of reaching a goal from each state, with a bound relative to each chance.

    Args:
        mdp: One model; its rewards and discount are ignored. An episode that ends elsewhere fails.
        goal: A mask of the states to reach, of shape `mdp.shape` or `[S]`.
        avoid: A mask of the states that must not be visited first. A state in both is a goal.
        minimize: Whether to find the least chance instead.
        rtol: Each chance is within this share of itself. By default 1e-6, or what rounding allows
            if that is more, up to 1e-3.
        strict: As in `solve`.

    Returns:
        A `Solution` whose `values` are the chances, between its `lower` and `upper`.

    Raises:
        ValueError: For a bad argument.
        SolveError: As in `solve`.

    Example:
        >>> mdp = jaxdp.problems.gambler()
        >>> print(f"{jaxdp.reach(mdp, np.arange(101) == 100).values[50]:.4f}")
        0.4000
    """
    arguments.check_model(mdp, needs_discount=False)
    if goal is None:
        raise ValueError("goal must be a mask of the states to reach")
    masks = as_mask(goal, "goal", mdp.space), as_mask(avoid, "avoid", mdp.space)
    model, request = arguments.as_request(mdp._with(discount=None), rtol=rtol)
    if rtol is None:
        rtol, worst = budgets.DEFAULT_TOLERANCE, budgets.WORST_PRECISION
        request = request._replace(rtol=rtol, worst_rtol=worst)
    model = model._with(discount=np.ones((), mdp.dtype))._with_goal(goal_of(*masks, minimize))

    def run(total: Criterion, model: MDP) -> Solution:
        return runner(None, request, None, None, strict)(Chance(total, bool(minimize)), model)

    found = plans.by_structure(run, model, mdp._outline, Total(), request, exact=True)
    return finished(found._with(limits=CHANCES), model, strict)


def solve_average(
    mdp: MDP,
    method: Method | None = None,
    *,
    start: Numbers | None = None,
    tol: Number | None = None,
    max_steps: int | Integer | None = None,
    initial_values: Numbers | None = None,
    initial_policy: PolicyLike | None = None,
    temperature: Number | None = None,
    strict: bool = True,
) -> Solution:
    """The best average reward a step, or for each unit of time, and a policy that earns it.

    Args:
        mdp: One model. Its discount is ignored, and an episode that has ended gains 0.
        method: As in `solve`.
        start: A state's indices, or a distribution in the state space's shape. It is needed if the
            best gain differs between states. `gain` is then the gain from there.
        tol: The bound to reach for the gain.
        max_steps: As in `solve`.
        initial_values: As in `solve`.
        initial_policy: As in `solve`.
        temperature: As in `solve`.
        strict: As in `solve`.

    Returns:
        A `Solution` whose `error_bound` covers its `gain`. The policy's gain is within twice that
        of the best, from every state. `values` are relative to the first state's, with no bound.

    Raises:
        ValueError: For a bad argument.
        SolveError: As in `solve`, and if the best gain differs between states and no start
            is given.

    Example:
        >>> print(f"{jaxdp.solve_average(jaxdp.problems.car_rental()).gain:.2f} a day")
        49.57 a day
    """
    arguments.check_model(mdp, needs_discount=False)
    even, length = mdp._per_unit_of_time()
    model, request = arguments.as_request(even, tol, max_steps, initial_values, initial_policy)
    temperature, first = arguments.as_temperature(temperature), as_start(start, mdp)
    if length is not None and temperature is not None:
        raise ValueError("a temperature has no proved bound for the gain of a model with durations")
    if length is not None and request.values is not None:
        request = request._replace(values=request.values / length)
    run = runner(method, request, temperature, None, strict)
    found = plans.for_gain(run, model, mdp._outline, first, temperature)
    if length is not None:
        found = found._with(values=found.values * length)
    return finished(found, model, strict)
