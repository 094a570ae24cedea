"""Backward induction in which the model or the policy changes from step to step."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdp.backend import bounded_jit
from jaxdp.backend.arrays import norm
from jaxdp.backend.batching import when
from jaxdp.backend.shapes import AnyArray, ByAction, Flag, Integer, Number, Policy, Scalar, Values
from jaxdp.bellman import Bellman, Risk
from jaxdp.criteria.base import Answer, Results
from jaxdp.criteria.finite import carried_back, ending_with, status_of_induction
from jaxdp.methods import Request
from jaxdp.methods.implicit import differentiate_as
from jaxdp.model import MDP
from jaxdp.solver import arguments
from jaxdp.solver.run import status_under_risk
from jaxdp.solver.schedule import Plan, Step
from jaxdp.solver.solution import Numeric, Solution, action_numbers, published


class _Later(NamedTuple):
    """The values from some step on."""

    values: Values
    #: Their norm and a bound on their error; and the largest of each at any later step.
    size: Scalar
    error: Scalar
    largest: Scalar
    bound: Scalar
    status: Integer


class _Decision(NamedTuple):
    #: The values after the step.
    after: Values
    policy: Policy
    log_probabilities: ByAction | None
    labels: Numeric | None
    fault: Integer


class _Backward(Step):
    request: Request
    temperature: Number | None
    risk: Risk | None
    #: The policy to follow, if it is the same at every step.
    stationary: AnyArray | None

    def __call__(
        self, mdp: MDP, later: _Later, given: tuple[Flag, Flag, AnyArray | None]
    ) -> tuple[_Later, _Decision]:
        is_first, is_last, policy = given
        model, choice, risk = mdp, None, self.risk
        if (policy := self.stationary if policy is None else policy) is not None:
            model, choice = mdp.follow(policy)
            risk = arguments.risk_under(risk, choice)
        fault = arguments.fault_of(model, self.request.tol, self.temperature, values=later.values)
        # Values that overflowed on the way are no fault of the arguments.
        fault = jnp.where(is_last, fault, arguments.fault_of(model))
        bellman = Bellman.of(model, self.temperature, risk).with_fault(fault)

        after = jnp.where(is_last, ending_with(bellman, later.values), later.values)
        size = jnp.where(is_last, norm(lax.stop_gradient(after)), later.size)
        error = jnp.where(is_last, bellman.roundoff * size, later.error)
        backup, fixed = bellman.backup(after), lax.stop_gradient(bellman)
        new_size, new_error = carried_back(fixed, size, error, backup.values)
        new_error *= 1 + 4 * bellman.roundoff
        largest = jnp.maximum(later.largest, jnp.maximum(size, new_size))
        bound = jnp.maximum(later.bound, jnp.maximum(error, new_error))
        status = status_of_induction(fixed, lax.stop_gradient(self.request), bound, largest)
        if not bellman.is_risk_neutral:
            probed = lax.stop_gradient(backup.values)
            status = when(is_first, lambda x: status_under_risk(fixed, probed, x), status)

        actions, logs = backup.policy, backup.log_probabilities
        if choice is not None:
            actions, logs = choice.likeliest, choice.log_probabilities
        now = _Later(backup.values, new_size, new_error, largest, bound, status)
        return now, _Decision(
            after, actions, logs, action_numbers(mdp, actions), bellman.facts.fault
        )


def induct(
    plan: Plan,
    final: Values,
    request: Request,
    temperature: Number | None,
    risk: Risk | None,
    strict: bool,
) -> Solution:
    """The plan's policy is followed; if it has none, the best is found. It has a step or more."""
    schedule = plan.schedule
    first, times = schedule.first, np.arange(schedule.length)
    zero, status = jax.device_put((np.zeros((), first.dtype), np.int32(0)))
    step = _Backward(request, temperature, risk, plan.stationary)
    given = times == 0, times == times[-1], plan.by_step
    last = _Later(final, zero, zero, zero, zero, status)
    now, decisions = schedule.scan(step, last, given, reverse=True)
    plan.explain(decisions.fault)
    found = _assemble(now, decisions, first.shape, first.action_labels.text, strict)
    return found._with(risk=risk)


@functools.partial(bounded_jit, static=("shape", "names", "strict"))
def _assemble(
    now: _Later,
    decisions: _Decision,
    shape: tuple[int, ...],
    names: tuple[str, ...] | None,
    strict: bool,
) -> Solution:
    status = jnp.where(decisions.fault.any(), decisions.fault.max(), now.status)
    values = jnp.concatenate([now.values[None], decisions.after])
    results = Results(values, decisions.log_probabilities)
    results = differentiate_as(lambda same, _: same, status == 0, results, results, ())
    steps, culprit = jnp.int32(len(decisions.policy)), jnp.int32(-1)
    answer = Answer(results, now.values, decisions.policy, now.bound, status, steps, culprit)
    return published(shape, names, decisions.labels, answer, strict)
