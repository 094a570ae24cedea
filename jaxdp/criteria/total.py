"""The total reward at discount 1, over stationary policies. `docs/bounds.md` has the proof.

A small residual proves nothing here, and a policy that never ends has no equation for its values.
So the chosen method only opens. Policy iteration over policies that end finishes (`ending.py`),
and the answer is enclosed between that policy's values and values that no action can exceed
(`enclosure.py`).
"""

import jax.numpy as jnp
from jax import lax

from jaxdp.backend import budgets
from jaxdp.backend.arrays import norm
from jaxdp.backend.batching import select
from jaxdp.backend.shapes import Flag, Integer
from jaxdp.bellman import REST, Backup, Bellman, Chain, Residual
from jaxdp.bellman.reachability import free_loops, never_left
from jaxdp.criteria.base import Answer, Criterion, Results
from jaxdp.criteria.discounted import Discounted, discounted_results
from jaxdp.criteria.enclosure import lower_values, upper_values
from jaxdp.criteria.ending import Round, iterate_policies
from jaxdp.methods import Bound, Method, Request, StoppingRule, fixed_point
from jaxdp.methods.value_iteration import ValueIteration
from jaxdp.model import Status, flag


class Total(Criterion):
    def solve(self, bellman: Bellman, method: Method, request: Request) -> Answer:
        resting_actions, may_rest = free_loops(bellman, bellman.facts.fault == 0)
        bellman = bellman._with(may_rest=may_rest)
        if method.starts_from_policy:
            opened = fixed_point(_Opening(bellman), ValueIteration(), request._replace(max_steps=1))
        else:
            opened = fixed_point(_Opening(bellman), method.before_any_policy_ends(), request)
        trusted = not method.starts_from_policy or request.policy is not None
        end, tie_broken = iterate_policies(bellman, request, opened, trusted)

        def chain_of(at: Round) -> tuple[Backup, Chain]:
            final = at.current if bellman.temperature is None else at.proposal
            return final, bellman.chain(final.policy, final.log_probabilities)

        sound = end.evaluated & (end.status <= Status.MAX_STEPS.value)
        upper, enclosed = upper_values(bellman, chain_of(end)[1], end.values, end.lengths, sound)

        def answer_with_policy_of(at: Round) -> Answer:
            final, chain = chain_of(at)
            lower = lower_values(bellman, chain, end.values, at.lengths)
            # Where the policy is not surely better than resting, rest. It still earns `lower`.
            resting = (final.policy == REST) | (may_rest & enclosed & (lower <= 0))
            lower, values = jnp.where(resting, 0, lower), jnp.where(resting, 0, end.values)
            if bellman.pairs.terminal is not None:
                values = jnp.where(bellman.pairs.terminal, bellman.backup(None).values, values)
            size, width = norm(values), jnp.maximum(upper - values, values - lower).max()
            bound = jnp.where(enclosed, width * (1 + 4 * bellman.roundoff), jnp.inf)

            status = flag(
                ~enclosed, Status.UNCERTIFIED, request.status_at_floor(bound, size, bellman)
            )
            status = jnp.where(end.status != 0, end.status, status)
            status = flag(enclosed & (bound <= request.tolerance(size)), Status.CONVERGED, status)
            results = Results(values, final.log_probabilities)
            policy = jnp.where(resting, resting_actions, final.policy)
            return Answer(results, values, policy, bound, status, end.steps, end.culprit)

        found = answer_with_policy_of(end)
        if tie_broken is None:
            return found
        # Of tied actions the first is returned, if that policy can be certified too.
        first, tolerance = answer_with_policy_of(tie_broken), request.tolerance(norm(found.centred))
        allowed = jnp.maximum(tolerance, budgets.TIE_BOUND_GROWTH * found.bound)
        return select((first.status == 0) & (first.bound <= allowed), first, found)

    def results(self, bellman: Bellman, answer: Answer) -> Results:
        chain = bellman.chain(answer.policy, answer.results.log_probabilities)
        pairs, discount = lax.stop_gradient((chain.pairs, bellman.greatest_discount))
        return discounted_results(bellman, answer, never_left(pairs, bellman.dtype, discount == 1))


class DiscountedOrTotal(Total):
    """For a traced discount, which may turn out to be 1."""

    def solve(self, bellman: Bellman, method: Method, request: Request) -> Answer:
        # Under a lockstep `vmap` both branches run; a fault makes the wrong one stop at once.
        undiscounted = bellman.greatest_discount == 1
        for_total = bellman.with_fault(flag(~undiscounted, Status.INVALID_DISCOUNT))
        return lax.cond(
            undiscounted,
            lambda: Total().solve(for_total, method, request),
            lambda: Discounted().solve(bellman, method, request),
        )


class _Opening(StoppingRule):
    """No bound: run to the rounding floor, or until progress stops."""

    def bound(self, residual: Residual) -> Bound:
        return Bound(1, jnp.full_like(residual.low, jnp.inf), residual.values_span)

    def has_stalled(self, residual: Residual, steps_since_halving: Integer) -> Flag:
        return steps_since_halving > budgets.opening_patience(self.bellman.num_states)
