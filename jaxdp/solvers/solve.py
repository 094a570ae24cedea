"""`solve` and `evaluate`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdp.models.arrays import is_traced
from jaxdp.models.mdp import MDP
from jaxdp.models.status import Status, flag
from jaxdp.solvers import arguments
from jaxdp.solvers.batching import one_by_one_on_cpu
from jaxdp.solvers.bellman import Bellman
from jaxdp.solvers.derivatives import differentiable
from jaxdp.solvers.discounted import Answer, solve_discounted
from jaxdp.solvers.loop import Method, Request
from jaxdp.solvers.solution import Solution, publish, raise_on_failure
from jaxdp.solvers.total import solve_total


def solve(
    mdp: MDP,
    method: Method | None = None,
    *,
    tol: Any = None,
    max_steps: Any = None,
    initial_values: Any = None,
    initial_policy: Any = None,
    temperature: Any = None,
    strict: bool = True,
) -> Solution:
    """The optimal values and policy, with a true bound on their error.

    Args:
        mdp: One model, with a discount. At discount 1 the total reward is maximised.
        method: By default `InexactPolicyIteration()`.
        tol: The bound to reach. By default `1e-6 * min(1, max |values|)`, or what rounding
            allows if that is more, up to 1e-3 of the values' size.
        max_steps: The most backups; by default a million.
        initial_values: Where to start, in the state space's shape.
        initial_policy: The first policy. An action stays unless another is really better.
        temperature: The weight of the policy's entropy, which makes its choices logit.
        strict: If False, a failed solve returns its last iterate with its status and bound.

    Raises:
        SolveError: If the solve fails on concrete arrays. Under `jit` or `vmap`, the status
            names the cause, the values are NaN and the policy is -1.
    """
    arguments.check_model(mdp)
    model, request = arguments.as_request(mdp, tol, max_steps, initial_values, initial_policy)
    method, temperature = arguments.as_method(method), arguments.as_temperature(temperature)
    solution = _solve(model, method, request, temperature, discounts_of(mdp), strict)
    if strict:
        raise_on_failure(solution.status, mdp.space, solution)
    return solution


def evaluate(mdp: MDP, policy: Any, method: Method | None = None, **options: Any) -> Solution:
    """The values of a policy: `solve(mdp.under(policy), method, **options)`.

    `policy` is action indices, probabilities with a last axis of `A`, or a `Solution`. The
    result holds that policy, or its likeliest actions, in the terms of `mdp`.
    """
    arguments.check_model(mdp)
    chain, choice = mdp.follow(policy)
    solution = solve(chain, method, **options)
    return _with_policy(mdp.without_metrics(), solution, choice, options.get("strict", True))


@functools.partial(jax.jit, static_argnames="strict")
def _with_policy(mdp: MDP, solution: Solution, choice: Any, strict: bool) -> Solution:
    logs = None
    if choice.actions.ndim == 2:
        possible = choice.actions > 0
        logs = jnp.where(possible, jnp.log(jnp.where(possible, choice.actions, 1)), -jnp.inf)
    return publish(
        mdp,
        strict,
        values=solution.values.ravel(),
        policy=choice.likeliest,
        bound=solution.error_bound,
        status=solution.status,
        steps=solution.steps,
        log_probabilities=logs,
        culprit=solution.culprit,
    )


def discounts_of(mdp: MDP) -> str:
    """Which code the model's discount needs: "below one", "one", or "any" if it is unknown."""
    if is_traced(mdp.discount):
        return "below one" if mdp.continuing else "any"
    return "one" if float(mdp.discount) == 1 else "below one"


@functools.partial(jax.jit, static_argnames=("discounts", "strict"))
def _solve(
    mdp: MDP, method: Method, request: Request, temperature: Any, discounts: str, strict: bool
) -> Solution:
    bellman = Bellman.of(mdp, temperature)
    fault = arguments.fault_of(mdp, bellman.discount, [request.tol, temperature], request.values)
    answer = find_answer(bellman, request, fault, method, discounts)
    values, _, logs = differentiable(bellman, answer, discounts)
    return publish(
        mdp,
        strict,
        values=values,
        policy=answer.policy,
        bound=answer.bound,
        status=answer.status,
        steps=answer.steps,
        log_probabilities=logs,
        culprit=answer.culprit,
    )


def find_answer(
    bellman: Bellman, request: Request, fault: Array, method: Method, discounts: str
) -> Answer:
    """Run the code that `discounts_of` asked for."""
    run = {"below one": _below_one, "one": solve_total, "any": _any}[discounts]
    return one_by_one_on_cpu(run, bellman, request, fault, method)


def _below_one(bellman: Bellman, request: Request, fault: Array, method: Method) -> Answer:
    fault = jnp.maximum(fault, flag(bellman.discount == 1, Status.INVALID_DISCOUNT))
    return solve_discounted(bellman, request, fault, method)


def _any(bellman: Bellman, request: Request, fault: Array, method: Method) -> Answer:
    # Under a lockstep `vmap` both branches run; a fault makes the wrong one stop at once.
    total = bellman.discount == 1
    return lax.cond(
        total,
        lambda: solve_total(bellman, request, flag(~total, Status.INVALID_DISCOUNT, fault), method),
        lambda: _below_one(bellman, request, fault, method),
    )
