"""`solve_constrained`. `docs/bounds.md` derives the bound."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from jaxdp.backend import bounded_jit, budgets, is_traced
from jaxdp.backend.arrays import nan_where
from jaxdp.backend.batching import one_by_one
from jaxdp.backend.convert import as_floats, brief
from jaxdp.backend.shapes import AnyArray, ByAction, Integer, Number, Numbers, Scalar, Vector
from jaxdp.bellman import Bellman
from jaxdp.criteria.base import Results
from jaxdp.limits.search import Policies, Programme, mixture, search
from jaxdp.limits.task import Asked, Figures, Task, check_finite, default_tolerance
from jaxdp.methods import Request
from jaxdp.methods.implicit import differentiate_as
from jaxdp.methods.inexact import InexactPolicyIteration
from jaxdp.model import MDP, SolveError, Status, flag
from jaxdp.model.policy import Choice, facts_under
from jaxdp.solver import arguments
from jaxdp.solver.run import differentiable_answer
from jaxdp.solver.solution import Solution, publish, raise_on_failure

_SEVERAL_CLASSES = (
    "at some prices the best average reward differs between states, or the best mixture of "
    "policies is no single policy's long run; use a discount"
)


class Constrained(Solution):
    """The result of `solve_constrained`: a `Solution` whose policy may be random.

    When `converged`, the policy earns `objective`, and none within the limits earns more, both to
    within `error_bound`. `probabilities` is the policy, and `policy` its likeliest actions.
    `values` are this policy's own, from each state; they are best only from the start. `steps`
    counts the solves.

    Attributes:
        objective: The discounted reward from the start, or the gain.
        usage: By name, what the policy uses of each limited metric.
        usage_bound: By name, the most by which that may be off, or truly over its limit.
        prices: By name, what the objective gains for each unit that the limit rises; 0 for a
            limit that does not bind.
    """

    objective: Scalar = dataclasses.field(kw_only=True)
    usage: dict[str, Scalar] = dataclasses.field(kw_only=True)
    usage_bound: dict[str, Scalar] = dataclasses.field(kw_only=True)
    prices: dict[str, Scalar] = dataclasses.field(kw_only=True)

    def _figures(self) -> dict[str, Scalar]:
        usage = {f"{name}_usage": amount for name, amount in self.usage.items()}
        prices = {f"{name}_price": price for name, price in self.prices.items()}
        return {**super()._figures(), "objective": self.objective, **usage, **prices}

    def __repr__(self) -> str:
        usage = ", ".join(f"{name}={amount}" for name, amount in self.usage.items())
        return f"Constrained(objective={self.objective}, error_bound={self.error_bound}, {usage})"


def solve_constrained(
    mdp: MDP,
    limits: Mapping[str, Number],
    start: Numbers | None = None,
    average: bool = False,
    *,
    tol: Number | None = None,
    strict: bool = True,
) -> Constrained:
    """The best policy among those that keep some metrics within limits, on average.

    Args:
        mdp: One model, with those metrics. Unless `average`, its discounts are below 1.
        limits: By a metric's name, the most that its expected discounted total may be; or with
            `average`, its long-run average. For a lower limit, limit minus the metric.
        start: A state's indices, or a distribution in the state space's shape. By default every
            state is equally likely.
        average: Whether to maximise the gain, as `solve_average` does.
        tol: The bound to reach for the objective, as in `solve`.
        strict: If False, a failure returns with its status, and NaN for its figures.

    Returns:
        A `Constrained`.

    Raises:
        ValueError: For a bad argument.
        SolveError: As in `solve`. If no policy keeps within the limits, the status is `INFEASIBLE`
            and the message says what can be reached.

    Example:
        >>> mdp = jaxdp.problems.car_rental()
        >>> best = jaxdp.solve_constrained(mdp, {"moved": 0.1}, average=True)
        >>> print(f"{best.objective:.6f} {best.usage['moved']:.6f}")
        49.171362 0.100000
    """
    if not isinstance(limits, Mapping) or not limits:
        raise ValueError(f"limits must be a dict from metric to its most, not {brief(limits)}")
    asked, names = Asked.of(mdp, limits, start, average), tuple(limits)
    most = [_as_limit(name, limit) for name, limit in limits.items()]
    durations = mdp.durations if average else None
    found = _solve(asked, most, arguments.as_amount(tol, "tol"), durations, names)
    if not is_traced(found.status) and found.status.block_until_ready() and strict:
        _raise(found, mdp, asked, dict(zip(names, most, strict=True)))
    return found


def _as_limit(name: str, limit: Number) -> AnyArray:
    number = as_floats(limit, f"the limit on {name}")
    if number.ndim or not (is_traced(number) or np.isfinite(number)):
        raise ValueError(f"the limit on {name} must be one finite number, not {brief(limit)}")
    return number


class _Best(NamedTuple):
    """The parts that have derivatives."""

    weights: ByAction
    figures: Figures
    prices: Vector


class _Found(NamedTuple):
    best: _Best
    bound: Scalar
    usage_bounds: Vector
    #: The tolerance for the objective, and the least that will do where rounding rules that out.
    tolerances: tuple[Scalar, Scalar]
    status: Integer
    turns: Integer
    #: The programme of the policies that are mixed, in order; and those policies.
    programme: Programme
    actions: Int[Array, "n S"]


def _find(task: Task, limits: Vector, tol: Scalar | None) -> _Found:
    end = search(task, limits, tol)
    aim = default_tolerance(end.size) if tol is None else tol
    policies = jax.tree.map(lambda x: x[end.programme.places], end.policies)
    own = 2 * limits.size + jnp.arange(limits.size + 1, dtype=jnp.int32)
    programme = end.programme
    programme = programme._replace(basis=jnp.where(programme.holds_policy, own, programme.basis))

    # The mixture aims a little below the limits, so that its rounding does not take it over.
    margins = task.roundoff**budgets.LIMIT_MARGIN * programme.scales
    margins = jnp.fmin(margins, budgets.GAP_SHARE * aim / (limits.size * end.prices))
    aimed = programme._replace(targets=programme.targets - margins)
    weights = _mixed(aimed, policies, task.table.shape[1]).weights
    _, figures, errors = task.visited(weights)

    excess = (figures[1:] + errors[1:] - limits).clip(0)
    bound = jnp.maximum(end.upper - figures[0], errors[0] + (end.prices * excess).sum())
    bound = bound * (1 + 4 * task.roundoff) + 2 * task.roundoff * jnp.abs(figures[0])
    usage_bounds = jnp.maximum(errors[1:], excess)
    size = jnp.maximum(end.size, (end.prices * programme.scales).sum())
    size = jnp.where(end.size <= bound, jnp.maximum(size, task.reach[0]), size)  # 0 has no size.
    worst = jnp.maximum(aim, budgets.WORST_PRECISION * size) if tol is None else aim
    is_proved = (bound <= worst) & (
        usage_bounds <= budgets.WORST_PRECISION * programme.scales
    ).all()
    status = flag(~is_proved, Status.PRECISION)
    if task.mdp.discount is None:
        # Only rounding can part a discounted mixture from its one policy.
        mixed = _mixed(aimed, policies, task.table.shape[1]).figures
        sizes = jnp.append(size, programme.scales)
        differs = jnp.abs(mixed - figures) > 4 * errors + task.roundoff**0.4 * sizes
        status = flag(differs.any(), Status.MULTICHAIN, status)
    status = jnp.where(end.status == 0, status, end.status)
    best = _Best(weights, figures, end.prices)
    return _Found(
        best, bound, usage_bounds, (aim, worst), status, end.turns, programme, policies.actions
    )


def _mixed(programme: Programme, policies: Policies, actions: int) -> _Best:
    amounts, prices, _ = programme.solved(policies.figures)
    shares = jnp.where(programme.holds_policy & (amounts > 0), amounts, 0)
    shares /= shares.sum()
    figures = (shares[:, None] * policies.figures).sum(0)
    return _Best(mixture(policies, shares, actions), figures, prices)


def _at_basis(inputs: tuple[Task, Vector], found: _Found) -> _Best:
    """The best mixture of the same policies, as a function of the task and the limits."""
    task, limits = inputs
    policies = Policies(found.actions, *lax.map(task.differentiably_visited, found.actions))
    return _mixed(found.programme._replace(targets=limits), policies, task.table.shape[1])


@functools.partial(bounded_jit, static=("names",))
def _solve(
    asked: Asked,
    most: list[AnyArray],
    tol: Number | None,
    durations: AnyArray | None,
    names: tuple[str, ...],
) -> Constrained:
    limits = jnp.stack(most).astype(asked.mdp.dtype)
    task = Task.of(asked, names, tol)
    fault = jnp.maximum(
        task.mdp.facts.fault, flag(~jnp.isfinite(limits).all(), Status.INVALID_ARGUMENT)
    )
    task = task._with(mdp=task.mdp._with(facts=task.mdp.facts._with(fault=fault)))
    mdp, is_average = task.mdp, task.mdp.discount is None
    found = one_by_one(task.table.tuning, _find, task, limits, tol)
    best = differentiate_as(_at_basis, found.status == 0, found.best, (task, limits), found)

    choice = Choice(best.weights, jnp.zeros(mdp.num_states, bool))
    facts = facts_under(mdp.pairs, mdp.facts._with(fault=found.status), choice)
    chain = Bellman.of(mdp._with(pairs=mdp.pairs.under(best.weights), facts=facts))
    aim, worst = found.tolerances
    answer = differentiable_answer(chain, task.criterion, InexactPolicyIteration(), Request(aim))
    bound, status = found.bound, found.status
    if not is_average:
        bound = jnp.maximum(bound, answer.bound)
        status = jnp.where(status == 0, flag(~(bound <= worst), Status.PRECISION), status)
    if durations is not None:  # The weights are shares of time, not of decisions.
        weights = best.weights / durations.T
        choice = choice._replace(actions=weights / weights.sum(0, keepdims=True))

    values = answer.results.values * (1 if asked.length is None else asked.length)
    results = Results(values, choice.log_probabilities, best.figures[0] if is_average else None)
    answer = answer._replace(
        results=results, policy=choice.likeliest, bound=bound, status=status, steps=found.turns
    )

    def by_name(numbers: Vector) -> dict[str, Scalar]:
        return dict(zip(names, nan_where(numbers, status != 0), strict=True))

    return Constrained(
        **vars(publish(mdp, answer, strict=True)),
        objective=nan_where(best.figures[0], status != 0),
        usage=by_name(best.figures[1:]),
        usage_bound=by_name(found.usage_bounds),
        prices=by_name(best.prices),
    )


def _raise(found: Constrained, mdp: MDP, asked: Asked, limits: dict[str, AnyArray]) -> None:
    status = Status(int(found.status))
    if status is Status.INVALID_REWARD:
        check_finite(mdp, limits)
    if status is Status.MULTICHAIN:
        raise SolveError(f"MULTICHAIN: {_SEVERAL_CLASSES}", status, found)
    if status is not Status.INFEASIBLE:
        return raise_on_failure(found.status, mdp, bound=found.error_bound)
    least = dict(zip(limits, _least(asked, tuple(limits)).tolist(), strict=True))
    reachable = ", ".join(f"{name} = {amount + 0.0:.7g}" for name, amount in least.items())
    beyond = [f"{name} <= {most:.7g}" for name, most in limits.items() if most < least[name]]
    cause = f"no policy has {' or '.join(beyond)}" if beyond else "the limits cannot all be met"
    each = ", each alone," if len(limits) > 1 else ""
    raise SolveError(
        f"INFEASIBLE: {cause}; the least that can be reached{each} is {reachable}", status, found
    )


@functools.partial(bounded_jit, static=("names",))
def _least(asked: Asked, names: tuple[str, ...]) -> Vector:
    """The least of each metric."""
    task = Task.of(asked, names, None)

    def least(weights: Figures) -> Scalar:
        best = task.best(weights, 0 * weights[0], 0 * task.start)
        middle = best.slack / 2 - best.upper
        return jnp.where(jnp.abs(middle) <= best.slack, 0, middle)

    return lax.map(least, jnp.eye(len(names) + 1, dtype=task.start.dtype)[1:])
