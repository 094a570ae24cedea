"""Solving at discount 1: the best total reward over stationary policies.

A residual proves nothing here, and a policy that never ends has no equation for its values. So
the chosen method only opens; policy iteration over policies that end finishes; and the answer is
enclosed between that policy's values and a function that no action can exceed. Of tied actions
the first is returned, if that policy can be certified too. `docs/solving.md` has the proof.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxdp.backend.arrays import norm
from jaxdp.backend.batching import select, when
from jaxdp.bellman.operator import REST, Backup, Bellman, Chain
from jaxdp.bellman.reachability import can_reach, ends_at_once, free_loops, lead_to_the_end, settle
from jaxdp.criteria.bounds import Bound, Criterion, Residual
from jaxdp.criteria.enclosure import (
    backup_rounding,
    least_progress,
    lower_values,
    residual_bound,
    upper_values,
)
from jaxdp.criteria.ties import first_best_actions
from jaxdp.methods import linear
from jaxdp.methods.loop import RUNNING, Answer, Method, Request, fixed_point
from jaxdp.methods.value_iteration import ValueIteration
from jaxdp.model.status import Status, flag

#: Where rounding keeps the bound above the tolerance, breaking ties may widen it this many times.
_BOUND_GROWTH = 4


class _Opening(Criterion):
    """No bound: run to the rounding floor, or until progress stops."""

    def bound(self, residual: Residual) -> Bound:
        return Bound(1, jnp.full_like(residual.low, jnp.inf), residual.top - residual.bottom)

    def stalled(self, residual: Residual, idle: Array) -> Array:
        # Long enough for news to cross a square grid.
        return idle > 20 + 4 * self.bellman.pairs.shape[0] ** 0.5


class _Round(NamedTuple):
    """The state of policy iteration."""

    #: The policy to try next, and the last one that was evaluated.
    proposal: Backup
    current: Backup
    values: Array
    #: `[S]`: about the expected number of steps until the end.
    lengths: Array
    #: Whether `current` is known to end; if not, whether the proposal is worth keeping.
    evaluated: Array
    trusted: Array
    steps: Array
    status: Array
    culprit: Array


def solve_total(bellman: Bellman, request: Request, fault: Array, method: Method) -> Answer:
    may_rest, resting_actions = free_loops(bellman, fault == 0)
    bellman = bellman._with(may_rest=may_rest)
    start = _open(bellman, request, fault, method)
    breaks_ties = bellman.temperature is None and request.policy is None
    breaks_ties &= bellman.pairs.shape[1] > 1
    end, tie_broken = _iterate_policies(bellman, request, start, breaks_ties)

    def chain_of(at: _Round) -> tuple[Backup, Chain]:
        final = at.current if bellman.temperature is None else at.proposal
        return final, bellman.chain(final.policy, final.log_probabilities)

    sound = end.evaluated & (end.status <= Status.MAX_STEPS.value)
    upper, enclosed = upper_values(bellman, chain_of(end)[1], end.values, end.lengths, sound)

    def answer_with_policy_of(at: _Round) -> Answer:
        final, chain = chain_of(at)
        lower = lower_values(bellman, chain, end.values, at.lengths)
        # Where the policy is not surely better than resting, rest: it then earns at least `lower`.
        resting = (final.policy == REST) | (may_rest & enclosed & (lower <= 0))
        lower = jnp.where(resting, 0, lower)

        values = jnp.where(resting, 0, end.values)
        if bellman.pairs.terminal is not None:
            values = jnp.where(bellman.pairs.terminal, bellman.backup(None).values, values)
        size = norm(values)
        width = jnp.maximum(upper - values, values - lower).max()
        bound = jnp.where(enclosed, width * (1 + 4 * bellman.roundoff), jnp.inf)

        at_floor = request.at_floor(bound, size, bellman)
        status = jnp.where(enclosed, at_floor, Status.UNCERTIFIED.value)
        status = jnp.where(end.status != 0, end.status, status)
        status = flag(enclosed & (bound <= request.tolerance(size)), Status.CONVERGED, status)
        return Answer(
            values=values,
            centred=values,
            policy=jnp.where(resting, resting_actions, final.policy),
            log_probabilities=final.log_probabilities,
            gain=jnp.zeros_like(bound),
            bound=bound,
            status=status,
            steps=end.steps,
            culprit=end.culprit,
        )

    found = answer_with_policy_of(end)
    if not breaks_ties:
        return found
    first = answer_with_policy_of(tie_broken)
    allowed = jnp.maximum(request.tolerance(norm(found.values)), _BOUND_GROWTH * found.bound)
    return select((first.status == 0) & (first.bound <= allowed), first, found)


def _iterate_policies(
    bellman: Bellman, request: Request, start: _Round, breaks_ties: bool
) -> tuple[_Round, _Round]:
    """Policy iteration's last round; and one more, which tries the first of all tied actions.

    The second is the same as the first if there is nothing to try. Both come from one loop, so
    that a round is compiled once.
    """

    def propose_first(at: _Round) -> _Round:
        first = first_best_actions(bellman, at.current.policy, at.values, at.proposal.values)
        return at._replace(proposal=at.proposal._replace(policy=first))

    def step(carry: tuple[_Round, _Round, Array]) -> tuple[_Round, _Round, Array]:
        at = carry[0]
        only_ties = at.status != RUNNING
        new = _improve(bellman, request, at, only_ties)
        going = new.status == RUNNING
        if breaks_ties:
            optimal = ~only_ties & new.evaluated & (new.status == Status.CONVERGED.value)
            new = when(optimal, propose_first, new)
            going |= optimal & (new.proposal.policy != new.current.policy).any()
        return select(only_ties, at, new), new, going & ~only_ties

    return lax.while_loop(lambda carry: carry[2], step, (start, start, start.status == RUNNING))[:2]


def _open(bellman: Bellman, request: Request, fault: Array, method: Method) -> _Round:
    """Run the method for as long as it makes progress."""
    opening = method.opening()
    limit = 1 if opening is None else request.max_steps
    at = fixed_point(
        _Opening(bellman), opening or ValueIteration(), request._replace(max_steps=limit), fault
    )
    usable = jnp.isfinite(at.residual.span)
    status = jnp.where(
        fault != 0, fault, flag(request.exhausted(at.steps), Status.MAX_STEPS, RUNNING)
    )
    return _Round(
        proposal=at.backup,
        current=at.backup,
        values=jnp.where(usable, at.backup.values, 0),
        lengths=jnp.zeros_like(at.values),
        evaluated=jnp.array(False),
        trusted=usable & (opening is not None or request.policy is not None),
        steps=at.steps,
        status=status,
        culprit=jnp.int32(-1),
    )


def _improve(bellman: Bellman, request: Request, at: _Round, only_ties: Array) -> _Round:
    """Make the proposal end, evaluate it, and propose a better one.

    If the proposal differs from the current policy by `only_ties`, the values stay as they are.
    """
    policy, culprit = _ending_policy(bellman, at, only_ties)
    chain = bellman.chain(policy.policy, policy.log_probabilities)
    rewards, active = chain.rewards(), culprit < 0

    def solve(problem: tuple[Array, Array, Array, Array]) -> tuple[Array, Array]:
        b, guess, target, max_work = problem
        return linear.solve(chain.expect, b, guess, target, active=active, max_work=max_work)[:2]

    guesses = jnp.stack([_guess_lengths(chain, at), at.values])
    targets = jnp.array([0.25, 0], bellman.dtype)
    for_ties = jnp.array([_work_for_ties(len(rewards)), 0], jnp.int32)
    budgets = jnp.where(only_ties, for_ties, jnp.iinfo(jnp.int32).max)
    (lengths, values), _ = lax.map(
        solve, (jnp.stack([jnp.ones_like(rewards), rewards]), guesses, targets, budgets)
    )

    error = residual_bound(bellman, chain, values)
    proposal = bellman.backup(values, policy.policy, 2 * error)
    good = least_progress(bellman, chain, lengths) > 0
    # An improvement that had to be undone, or that is lost in the evaluation's error, is none.
    undone = at.evaluated & (policy.policy == at.current.policy).all()
    improving = (proposal.policy != policy.policy).any() & ~undone
    if bellman.temperature is not None:
        improving = (proposal.values - values).max() > 2 * error

    steps = at.steps + 1
    retry = ~good & at.trusted & ~at.evaluated
    status = jnp.where(retry | (good & improving), RUNNING, Status.CONVERGED.value)
    status = flag((status == RUNNING) & request.exhausted(steps), Status.MAX_STEPS, status)
    status = flag(~jnp.isfinite(error) & good, Status.OVERFLOW, status)
    status = flag(culprit >= 0, Status.UNBOUNDED, status)
    advanced = _Round(proposal, policy, values, lengths, good, at.trusted, steps, status, culprit)
    kept = at._replace(trusted=jnp.array(False), steps=steps, status=status, culprit=culprit)
    kept = kept._replace(values=jnp.where(retry, 0, at.values))
    return select(good & active, advanced, kept)


def _work_for_ties(states: int) -> int:
    """The expectations to spend on proving that the first tied actions end, which they may do
    only after astronomically many steps. A small model gets enough to reach the LU fallback."""
    return 100 + (states if states <= linear.DIRECT_LIMIT else int(states**0.5))


def _guess_lengths(chain: Chain, at: _Round) -> Array:
    """If every step costs, the cost to go measures the steps to go; this spares their solve."""
    rewards, running = chain.rewards(), ~ends_at_once(chain)
    cheapest = -jnp.where(running, rewards, -jnp.inf).max()
    dearest = -jnp.where(running, rewards, jnp.inf).min()
    even = (cheapest > 0) & (dearest < 1.25 * cheapest) & ~at.evaluated
    guess = 1 + (at.values.max() - at.values) / jnp.where(even, cheapest, 1)
    return jnp.where(even, guess, at.lengths)


def _ending_policy(bellman: Bellman, at: _Round, only_ties: Array) -> tuple[Backup, Array]:
    """The proposal, changed where it never ends; and a state whose value is unbounded, or -1."""
    assert bellman.may_rest is not None
    proposal = at.proposal
    chain = bellman.chain(proposal.policy, proposal.log_probabilities)
    keep = at.trusted | at.evaluated
    # Lengths that fall at every step prove at once what a search would take many steps to.
    ends = least_progress(bellman, chain, _guess_lengths(chain, at)) > 0
    trapped = ~(keep & (ends | can_reach(chain, ends_at_once(chain), bellman.dtype, keep & ~ends)))
    gaining = _gaining(bellman, chain, at.values, trapped & at.evaluated & ~only_ties)

    # The first proposal is mended from scratch; a later one falls back on the policy before it.
    mend = trapped & ~at.evaluated
    rest = mend & bellman.may_rest
    actions, ending = lead_to_the_end(
        bellman, jnp.where(rest, REST, proposal.policy), ~mend | rest, True
    )
    logs = proposal.log_probabilities
    if logs is not None:
        chosen = jnp.arange(len(logs))[:, None] == jnp.maximum(actions, 0)[None]
        logs = jnp.where(mend[None], jnp.where(chosen, 0, -jnp.inf).astype(logs.dtype), logs)
        logs = jnp.where((trapped & at.evaluated)[None], at.current.log_probabilities, logs)  # type: ignore[arg-type]
    actions = jnp.where(trapped & at.evaluated, at.current.policy, actions)

    unbounded = gaining | ~ending
    culprit = jnp.where(unbounded.any(), unbounded.argmax(), -1).astype(jnp.int32)
    return proposal._replace(policy=actions, log_probabilities=logs), culprit


def _gaining(bellman: Bellman, chain: Chain, values: Array, trapped: Array) -> Array:
    """Among states that the chain never leaves, some `[S]` that provably gain at every step."""
    rewards = chain.rewards()

    def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        values, _, rounds = carry
        values = linear.iterate(chain.expect, rewards, values, 2 << rounds, damping=0.5)[0]
        values = jnp.where(trapped, values, 0)
        backed_up = rewards + chain.expect(values)
        rounding = backup_rounding(bellman, values, jnp.where(trapped, backed_up, 0))
        doubtful = ~trapped | (backed_up - values <= 2 * rounding)
        leaving = settle(lambda out: out | _may_enter(chain, out, bellman.dtype), doubtful)
        return values, ~leaving, rounds + 1

    most = max((20 * values.size + 1000).bit_length(), 12)
    start = (values, jnp.zeros_like(trapped), jnp.where(trapped.any(), 0, most).astype(jnp.int32))
    return lax.while_loop(lambda carry: ~carry[1].any() & (carry[2] < most), step, start)[1]


def _may_enter(chain: Chain, states: Array, dtype: Any) -> Array:
    return chain.pairs.map(lambda table: table.largest(states.astype(dtype))[0] > 0)
