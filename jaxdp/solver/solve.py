"""`solve`, `solve_average` and `evaluate`."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxdp.backend.batching import one_by_one_on_cpu
from jaxdp.backend.compilation import bounded_jit
from jaxdp.backend.convert import is_traced
from jaxdp.bellman.operator import Bellman
from jaxdp.criteria.average import solve_gain
from jaxdp.criteria.discounted import solve_discounted
from jaxdp.criteria.total import solve_total
from jaxdp.methods.loop import Answer, Method, Request
from jaxdp.model.mdp import MDP
from jaxdp.model.status import Status, flag
from jaxdp.solver import arguments
from jaxdp.solver.derivatives import differentiable
from jaxdp.solver.solution import Solution, finished, publish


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
    request = tol, max_steps, initial_values, initial_policy
    return _run(mdp, criterion_of(mdp), method, request, temperature, strict)


def solve_average(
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
    """The best average reward, `gain`, and a policy that earns it. The discount is ignored.

    `error_bound` covers the gain, and the policy's gain is within twice that of the best from
    every state. `values` are relative to the first state's and carry no bound. A best gain that
    differs between states is a failure; an ended episode gains 0. The options are `solve`'s.
    """
    arguments.check_model(mdp, needs_discount=False)
    request = tol, max_steps, initial_values, initial_policy
    return _run(mdp._with(discount=None), "average", method, request, temperature, strict)


def evaluate(mdp: MDP, policy: Any, method: Method | None = None, **options: Any) -> Solution:
    """The values of a policy: `solve(mdp.under(policy), method, **options)`.

    `policy` is action indices, probabilities with a last axis of `A`, or a `Solution`. The
    result holds that policy, or its likeliest actions, in the terms of `mdp`.
    """
    arguments.check_model(mdp)
    chain, choice = mdp.follow(policy)
    solution = solve(chain, method, **options)
    return _with_policy(mdp.for_solving(), solution, choice, options.get("strict", True))


@functools.partial(bounded_jit, static_argnames="strict")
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


def criterion_of(mdp: MDP) -> str:
    """Which code the discount needs: "discounted", "total", or "either" if it is traced."""
    if is_traced(mdp.discount):
        return "discounted" if mdp.continuing else "either"
    return "total" if float(mdp.discount) == 1 else "discounted"


def _run(
    mdp: MDP, criterion: str, method: Any, request: Any, temperature: Any, strict: bool
) -> Solution:
    model, request = arguments.as_request(mdp, *request)
    method, temperature = arguments.as_method(method), arguments.as_temperature(temperature)
    return finished(_solve(model, method, request, temperature, criterion, strict), mdp, strict)


@functools.partial(bounded_jit, static_argnames=("criterion", "strict"))
def _solve(
    mdp: MDP, method: Method, request: Request, temperature: Any, criterion: str, strict: bool
) -> Solution:
    average = criterion == "average"
    bellman = Bellman.of(mdp, temperature, 1 if average else None)
    fault = arguments.fault_of(mdp, bellman.discount, [request.tol, temperature], request.values)
    answer = find_answer(bellman, request, fault, method, criterion)
    values, gain, logs = differentiable(bellman, answer, criterion)
    return publish(
        mdp,
        strict,
        values=values,
        policy=answer.policy,
        bound=answer.bound,
        status=answer.status,
        steps=answer.steps,
        gain=gain if average else None,
        log_probabilities=logs,
        culprit=answer.culprit,
    )


def find_answer(
    bellman: Bellman, request: Request, fault: Array, method: Method, criterion: str
) -> Answer:
    """`criterion` is "average", or what `criterion_of` says."""
    run = {
        "discounted": solve_discounted,
        "total": solve_total,
        "either": _either,
        "average": solve_gain,
    }[criterion]
    return one_by_one_on_cpu(run, bellman, request, fault, method)


def _either(bellman: Bellman, request: Request, fault: Array, method: Method) -> Answer:
    # Under a lockstep `vmap` both branches run; a fault makes the wrong one stop at once.
    total = bellman.discount == 1
    return lax.cond(
        total,
        lambda: solve_total(bellman, request, flag(~total, Status.INVALID_DISCOUNT, fault), method),
        lambda: solve_discounted(bellman, request, fault, method),
    )
