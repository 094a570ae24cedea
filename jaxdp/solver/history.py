"""`history`: the iterates that a textbook prints."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxdp.backend.arrays import nan_where, norm
from jaxdp.backend.compilation import bounded_jit
from jaxdp.backend.convert import whole
from jaxdp.backend.limits import check_memory
from jaxdp.bellman.operator import REST, Bellman
from jaxdp.bellman.reachability import free_loops, lead_to_the_end
from jaxdp.methods import linear
from jaxdp.methods.loop import Method, Request
from jaxdp.methods.policy_iteration import ModifiedPolicyIteration, PolicyIteration
from jaxdp.methods.value_iteration import ValueIteration, backup_in_place
from jaxdp.model.mdp import MDP
from jaxdp.model.status import Status, flag
from jaxdp.solver import arguments
from jaxdp.solver.derivatives import differentiable
from jaxdp.solver.solution import raise_on_failure
from jaxdp.solver.solve import criterion_of, evaluate, find_answer


class History(NamedTuple):
    """Iterates 0 to `steps`, each in the state space's shape. After a failure: NaN and -1."""

    values: Array
    policy: Array
    status: Array


def history(
    mdp: MDP,
    method: Method,
    steps: int,
    *,
    initial_values: Any = None,
    initial_policy: Any = None,
) -> History:
    """Exactly `steps` steps of a method, with no extrapolation and no bound.

    For value iteration and modified policy iteration, `values[0]` is `initial_values`, by
    default zeros, and `policy[k]` is greedy for `values[k]`. For policy iteration, `values[k]` is
    the value of `policy[k]`. `policy[0]` is `initial_policy` if that is given; if it is
    stochastic, policy iteration evaluates it and `policy[0]` shows its likeliest actions.
    """
    arguments.check_model(mdp)
    if not isinstance(method, ValueIteration | PolicyIteration | ModifiedPolicyIteration):
        raise TypeError(
            "history takes ValueIteration(), PolicyIteration() or ModifiedPolicyIteration(), "
            f"not {method!r}"
        )
    steps = whole(steps, "steps")
    check_memory(steps * mdp.num_states * 24, f"a history of {steps:,} steps", "take fewer")
    model, request = arguments.as_request(mdp, None, None, initial_values, initial_policy)
    first = None
    if isinstance(method, PolicyIteration) and initial_policy is not None:
        choice = model.follow(initial_policy)[1]
        if choice.actions.ndim == 2:
            first = evaluate(model, initial_policy, method)
    run = _history(model, method, request, first, steps, criterion_of(mdp))
    raise_on_failure(run.status, mdp)
    return run


@functools.partial(bounded_jit, static_argnames=("steps", "criterion"))
def _history(
    mdp: MDP, method: Method, request: Request, first: Any, steps: int, criterion: str
) -> History:
    bellman = Bellman.of(mdp)
    status = arguments.fault_of(mdp, bellman.discount, [], request.values)
    values = jnp.zeros(mdp.num_states, mdp.dtype) if request.values is None else request.values
    policy = bellman.backup(request.values).policy if request.policy is None else request.policy
    if isinstance(method, PolicyIteration):
        if request.policy is None and request.values is None and criterion != "discounted":
            policy = jnp.where(bellman.discount == 1, _first_policy_that_ends(bellman), policy)
        values, policies, statuses = _policy_iteration(mdp, policy, first, steps, criterion)
    else:
        values, policies = _value_iteration(bellman, method, values, policy, steps)
        statuses = flag(~jnp.isfinite(values).all(), Status.OVERFLOW)
    status = jnp.where(status != 0, status, statuses)
    shape = (steps + 1, *mdp.shape)
    return History(
        nan_where(values, status != 0).reshape(shape),
        jnp.where(status == 0, policies, -1).reshape(shape),
        status,
    )


def _first_policy_that_ends(bellman: Bellman) -> Array:
    """At discount 1 the greedy policy may never end, and then it has no values."""
    may_rest, resting = free_loops(bellman, True)
    policy, _ = lead_to_the_end(bellman, jnp.full_like(resting, REST), may_rest, True)
    return jnp.where(policy == REST, resting, policy)


def _value_iteration(
    bellman: Bellman, method: Method, values: Array, policy: Array, steps: int
) -> tuple[Array, Array]:
    def step(carry: tuple[Array, Array, Array], _: None) -> tuple[Any, Any]:
        old, backed_up, policy = carry
        if isinstance(method, ModifiedPolicyIteration):
            chain = bellman.chain(policy)
            count = method.evaluation_steps + 1
            new = linear.iterate(
                lambda v: bellman.discount * chain.expect(v), chain.rewards(), old, count
            )[0]
        else:
            new = backup_in_place(bellman, old) if getattr(method, "in_place", False) else backed_up
        backup = bellman.backup(new, policy, bellman.tie_margin(norm(lax.stop_gradient(new))))
        return (new, backup.values, backup.policy), (old, policy)

    return lax.scan(step, (values, bellman.backup(values).values, policy), length=steps + 1)[1]


def _policy_iteration(
    mdp: MDP, policy: Array, first: Any, steps: int, criterion: str
) -> tuple[Array, Array, Array]:
    bellman = Bellman.of(mdp)

    def step(policy: Array, index: Array) -> tuple[Array, Any]:
        chain = bellman._with(pairs=bellman.pairs.under(policy))
        answer = find_answer(chain, Request(), mdp.facts.fault, PolicyIteration(), criterion)
        values = differentiable(chain, answer, criterion)[0]
        centred, status = answer.centred, answer.status
        if first is not None:
            values = jnp.where(index == 0, first.values.ravel(), values)
            centred = jnp.where(index == 0, values, centred)
            status = jnp.where(index == 0, first.status, status)
        margin = bellman.tie_margin(norm(centred))
        # At discount 1, a tie that is mistaken for a gain can close a loop that never ends.
        margin += jnp.where(bellman.discount == 1, 2 * answer.bound, 0)
        improved = bellman.backup(centred, policy, margin).policy
        if first is not None:
            improved = jnp.where(index == 0, bellman.backup(centred).policy, improved)
        return improved, (values, policy, status)

    values, policies, statuses = lax.scan(step, policy, jnp.arange(steps + 1))[1]
    return values, policies, statuses[(statuses != 0).argmax()]
