"""The total reward at discount 1, over stationary policies. `docs/bounds.md` has the proof.

A small residual proves nothing here, and a policy that never ends has no equation for its values.
So the chosen method only opens. Policy iteration over policies that end finishes (`ending.py`),
and the answer is enclosed between that policy's values and values that no action can exceed
(`enclosure.py`).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxdp.backend import budgets, static
from jaxdp.backend.arrays import norm
from jaxdp.backend.batching import select
from jaxdp.backend.shapes import Condition, Flag, Integer, Policy, StateMask
from jaxdp.bellman import REST, Backup, Bellman, Chain, Residual
from jaxdp.bellman.reachability import doomed_states, free_loops, never_left
from jaxdp.criteria.base import Answer, Criterion, Results
from jaxdp.criteria.discounted import Discounted, discounted_results
from jaxdp.criteria.enclosure import lower_values, upper_values
from jaxdp.criteria.ending import Round, iterate_policies
from jaxdp.criteria.relative import meeting_rtol
from jaxdp.methods import Bound, Method, PolicyIteration, Request, StoppingRule, fixed_point
from jaxdp.methods.value_iteration import ValueIteration
from jaxdp.model import Status, flag
from jaxdp.model.pairs import Doom


def is_thorough(request: Request, states: int) -> bool:
    """Whether to go on to the rounding floor from the start. In a small model the last digits cost
    nothing, and they tell ties apart."""
    return request.rtol is not None or (request.tol is None and states <= budgets.DIRECT_LIMIT)


class _Attempt(NamedTuple):
    answer: Answer
    doomed: StateMask
    #: Whether to go on to the rounding floor, whatever the tolerance.
    thorough: Flag
    again: Flag


class Total(Criterion):
    #: Whether only the policies that surely end count.
    must_end: bool = static(default=False)
    #: Whether to try again once the dead ends are known, or after stopping too soon. Without that
    #: the program is smaller, and such a solve fails.
    retries: bool = static(default=True)

    def _checked(self, bellman: Bellman) -> Bellman:
        if not self.must_end:
            return bellman
        return bellman.with_fault(flag(bellman.greatest_discount != 1, Status.INVALID_DISCOUNT))

    def solve(self, bellman: Bellman, method: Method, request: Request) -> Answer:
        bellman, nowhere = self._checked(bellman), jnp.zeros(bellman.num_states, bool)
        if self.must_end:
            resting_actions, resting = bellman.backup(None).policy, nowhere
        else:
            resting_actions, resting = free_loops(bellman, bellman.facts.fault == 0)
        thorough = is_thorough(request, bellman.num_states)
        if not self.retries:
            bellman = bellman._with(may_rest=resting)
            found = _solve(bellman, method, request, resting_actions, thorough)
            return meeting_rtol(bellman, request, found)

        def shunning(doomed: StateMask) -> Bellman:
            # A doomed state may rest, for 0. The upper bound then proves that its loops all lose.
            pairs = bellman.pairs.shunning(Doom(doomed, jnp.array(self.must_end)))
            return bellman._with(pairs=pairs, may_rest=resting | doomed)

        def attempt(last: _Attempt) -> _Attempt:
            model = shunning(last.doomed)
            found = _solve(model, method, request, resting_actions, thorough or last.thorough)
            stuck = (found.status == Status.UNBOUNDED.value) & ~last.doomed.any()
            missed = ~last.thorough & found.has_status(Status.PRECISION, Status.UNCERTIFIED)
            doomed = jnp.where(stuck, doomed_states(bellman, resting, stuck), last.doomed)
            return _Attempt(found, doomed, last.thorough | missed, missed | (stuck & doomed.any()))

        first = _Attempt(_blank(bellman), nowhere, jnp.array(thorough), jnp.array(True))
        found, doomed, _, _ = lax.while_loop(lambda last: last.again, attempt, first)
        found = meeting_rtol(shunning(doomed), request, found, doomed)
        results = found.results._replace(values=jnp.where(doomed, -jnp.inf, found.results.values))
        errors = jnp.where(doomed, 0, found.error_by_state)
        return unless_all_doomed(bellman, found._replace(results=results, errors=errors))

    def results(self, bellman: Bellman, answer: Answer) -> Results:
        doomed = answer.results.values == -jnp.inf
        if bellman.temperature is not None:
            bellman = bellman._with(pairs=bellman.pairs.shunning(Doom(doomed, jnp.array(False))))
        chain = bellman.chain(answer.policy, answer.results.log_probabilities)
        pairs, discount = lax.stop_gradient((chain.pairs, bellman.greatest_discount))
        looping = doomed | never_left(pairs, bellman.dtype, discount == 1)
        values, centred = (jnp.where(doomed, 0, x) for x in (answer.results.values, answer.centred))
        finite = answer._replace(results=answer.results._replace(values=values), centred=centred)
        results = discounted_results(bellman, finite, looping)
        return results._replace(values=jnp.where(doomed, -jnp.inf, results.values))


def unless_all_doomed(bellman: Bellman, answer: Answer) -> Answer:
    """A model in which no running state has a finite value is more likely a mistake."""
    doomed, terminal = answer.results.values == -jnp.inf, bellman.pairs.terminal
    settled = doomed if terminal is None else doomed | terminal
    hopeless = (answer.status == 0) & doomed.any() & settled.all()
    return answer._replace(
        status=flag(hopeless, Status.UNBOUNDED, answer.status),
        culprit=jnp.where(hopeless, doomed.argmax().astype(jnp.int32), answer.culprit),
    )


def _blank(bellman: Bellman) -> Answer:
    """An answer's shapes, to start a loop with."""
    backup = jax.tree.map(jnp.zeros_like, jax.eval_shape(bellman.backup, None))
    values, zero = backup.values, jnp.int32(0)
    results = Results(values, backup.log_probabilities)
    return Answer(results, values, backup.policy, values[0], zero, zero, zero, values)


def _solve(
    bellman: Bellman, method: Method, request: Request, resting_actions: Policy, thorough: Condition
) -> Answer:
    """For a model whose states can all end or rest; any other is `UNBOUNDED`."""
    may_rest, opening = bellman.may_rest, _Opening(bellman, thorough)
    assert may_rest is not None
    method = method if bellman.tuning.fallbacks else PolicyIteration()
    if method.starts_from_policy:
        opened = fixed_point(opening, ValueIteration(), request._replace(max_steps=1))
    else:
        opened = fixed_point(opening, method.before_any_policy_ends(), request)
    trusted = not method.starts_from_policy or request.policy is not None
    aim = None
    if thorough is not True:
        aim = jnp.where(thorough, 0, request.tolerance(opened.residual.values_norm))
    end, tie_broken = iterate_policies(bellman, request, opened, trusted, aim)
    exact = bellman.carefully()

    def chain_of(at: Round) -> tuple[Backup, Chain]:
        final = at.current if bellman.temperature is None else at.proposal
        return final, exact.chain(final.policy, final.log_probabilities)

    sound = end.evaluated & (end.status <= Status.MAX_STEPS.value)
    upper, enclosed = upper_values(exact, chain_of(end)[1], end.values, end.lengths, sound)

    def answer_with_policy_of(at: Round) -> Answer:
        final, chain = chain_of(at)
        lower = lower_values(exact, chain, end.values, at.lengths)
        # Where the policy is not surely better than resting, rest. It still earns `lower`.
        resting = (final.policy == REST) | (may_rest & enclosed & (lower <= 0))
        lower, values = jnp.where(resting, 0, lower), jnp.where(resting, 0, end.values)
        if bellman.pairs.terminal is not None:
            values = jnp.where(bellman.pairs.terminal, bellman.backup(None).values, values)
        size, width = norm(values), jnp.maximum(upper - values, values - lower)
        errors = jnp.where(enclosed, width * (1 + 4 * bellman.roundoff), jnp.inf)
        bound = errors.max()

        status = flag(~enclosed, Status.UNCERTIFIED, request.status_at_floor(bound, size, bellman))
        status = jnp.where(end.status != 0, end.status, status)
        status = flag(enclosed & (bound <= request.tolerance(size)), Status.CONVERGED, status)
        results = Results(values, final.log_probabilities)
        policy = jnp.where(resting, resting_actions, final.policy)
        return Answer(results, values, policy, bound, status, end.steps, end.culprit, errors)

    found = answer_with_policy_of(end)
    if tie_broken is not None:
        # Of tied actions the first is returned, if that policy can be certified too.
        first, tolerance = answer_with_policy_of(tie_broken), request.tolerance(norm(found.centred))
        allowed = jnp.maximum(tolerance, budgets.TIE_BOUND_GROWTH * found.bound)
        found = select((first.status == 0) & (first.bound <= allowed), first, found)
    if thorough is True:
        return found
    short = (
        jnp.logical_not(thorough)
        & (found.status == 0)
        & (found.bound > request.tolerance(norm(found.centred)))
    )
    return found._replace(status=flag(short, Status.PRECISION, found.status))


class DiscountedOrTotal(Total):
    """For a traced discount, which may turn out to be 1."""

    def solve(self, bellman: Bellman, method: Method, request: Request) -> Answer:
        # Under a lockstep `vmap` both branches run; a fault makes the wrong one stop at once.
        undiscounted = bellman.greatest_discount == 1
        for_total = bellman.with_fault(flag(~undiscounted, Status.INVALID_DISCOUNT))
        return lax.cond(
            undiscounted,
            lambda: Total().solve(for_total, method, request),
            lambda: Discounted().solve(bellman, method, request).with_errors(),
        )


class _Opening(StoppingRule):
    """No bound, but a guess at one: run until that is met, or until progress stops."""

    def __init__(self, bellman: Bellman, thorough: Condition) -> None:
        super().__init__(bellman)
        self._floor = jnp.where(thorough, jnp.inf, 0).astype(bellman.dtype)

    def bound(self, residual: Residual) -> Bound:
        return Bound(
            budgets.opening_margin(self.bellman.num_states), self._floor, residual.values_span
        )

    def has_stalled(self, residual: Residual, steps_since_halving: Integer) -> Flag:
        return steps_since_halving > budgets.opening_patience(self.bellman.num_states)
