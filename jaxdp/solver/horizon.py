"""`solve_finite`."""

from jaxdp.backend import check_memory, whole
from jaxdp.backend.shapes import Number, Numbers
from jaxdp.bellman import Risk
from jaxdp.criteria.finite import FiniteHorizon
from jaxdp.methods import Request
from jaxdp.solver import arguments
from jaxdp.solver.run import runner
from jaxdp.solver.schedule import Models, Plan, Schedule
from jaxdp.solver.solution import Solution, finished
from jaxdp.solver.stages import induct


def solve_finite(
    mdp: Models,
    horizon: int | None = None,
    final_values: Numbers = 0.0,
    *,
    tol: Number | None = None,
    temperature: Number | None = None,
    risk: Risk | None = None,
    strict: bool = True,
) -> Solution:
    """The best decisions over a fixed number of steps. The only error is rounding.

    Args:
        mdp: One model, with a discount; or a list with one for each step; or a function from the
            number of elapsed steps to that step's. All have the same shape. A function is traced
            if it can be, and otherwise called for each step. Only one of its models exists at a
            time, unless it cannot be traced and the solve is.
        horizon: The number of decisions; by default the length of the list.
        final_values: What a state that is not terminal is worth after the last: a number, or an
            array of shape `mdp.shape`.
        tol: As in `solve`.
        temperature: As in `solve`.
        risk: As in `solve`, at any discount.
        strict: As in `solve`.

    Returns:
        A `Solution` with `values` of shape `[horizon + 1, *mdp.shape]` and a `policy` of shape
        `[horizon, *mdp.shape]`. Entry `t` is for when `t` steps have elapsed.

    Raises:
        ValueError: For a bad argument, or a result that would not fit in memory.
        SolveError: As in `solve`.

    Example:
        >>> jaxdp.solve_finite(jaxdp.problems.car_rental(), 7).policy.shape
        (7, 21, 21)
        >>> growing = lambda day: jaxdp.problems.car_rental(requests=(3 + day / 10, 4))
        >>> jaxdp.solve_finite(growing, 30).values.shape
        (31, 21, 21)
    """
    schedule = Schedule(mdp, needs_discount=True)
    if horizon is None and schedule.count is None:
        raise ValueError("solve_finite needs a horizon, unless the models are listed")
    schedule.set_length(whole(schedule.count if horizon is None else horizon, "horizon"))
    if schedule.count not in (None, schedule.length):
        raise ValueError(
            f"there are {schedule.count} models for {horizon} steps; give one for each"
        )
    return solve_plan(Plan(schedule), final_values, tol, temperature, risk, strict)


def solve_plan(
    plan: Plan,
    final_values: Numbers | None = None,
    tol: Number | None = None,
    temperature: Number | None = None,
    risk: Risk | None = None,
    strict: bool = True,
) -> Solution:
    """The values of the plan's policy or, if it has none, the best."""
    first, horizon = plan.schedule.first, plan.schedule.length
    temperature, risk = arguments.as_temperature(temperature), arguments.as_risk(risk)
    columns = 2 + (0 if temperature is None else first.num_actions)
    what = f"a horizon of {horizon:,} steps over {first.num_states:,} states"
    check_memory(horizon * first.num_states * columns * first.dtype.itemsize, what, "shorten it")
    final = arguments.as_values(
        0.0 if final_values is None else final_values, "final_values", first
    )
    has_policy = plan.by_step is not None or plan.stationary is not None
    if horizon and (has_policy or not plan.schedule.is_constant):
        request = Request(arguments.as_amount(tol, "tol"))
        return finished(induct(plan, final, request, temperature, risk, strict), first, strict)
    mdp, request = arguments.as_request(plan.schedule.at(0), tol)
    run = runner(None, request._replace(values=final), temperature, risk, strict)
    return finished(run(FiniteHorizon(horizon, final), mdp), mdp, strict)
