"""Policy iteration at discount 1, kept to policies that provably end."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxdp.backend import budgets
from jaxdp.backend.arrays import norm
from jaxdp.backend.batching import select, when
from jaxdp.backend.shapes import Flag, Integer, Policy, Scalar, StateMask, Values
from jaxdp.bellman import REST, Backup, Bellman, Chain
from jaxdp.bellman.reachability import ends_at_once, lead_to_the_end, spread_from
from jaxdp.criteria.enclosure import gaining_states, least_progress, residual_bound
from jaxdp.methods import RUNNING, Evaluation, Iterate, Operators, PolicyIteration, Request, linear
from jaxdp.model import Status, Table, flag


class Round(NamedTuple):
    """The state between two steps."""

    #: The policy to try next, and the last one that was evaluated.
    proposal: Backup
    current: Backup
    values: Values
    #: About the expected number of steps until the end.
    lengths: Values
    #: Whether `current` is known to end; if not, whether the proposal is worth keeping.
    evaluated: Flag
    trusted: Flag
    steps: Integer
    status: Integer
    #: A state whose value is unbounded, or -1.
    culprit: Integer


#: The last round that sought a better policy, the last round of all, and whether to go on.
type _State = tuple[Round, Round, Flag]


def iterate_policies(
    bellman: Bellman, request: Request, opened: Iterate, trusted: bool, tolerance: Scalar | None
) -> tuple[Round, Round | None]:
    """The last round; and perhaps one more, which tries the first of all tied actions.

    `trusted` says whether the policy of `opened` is worth starting from. Evaluations stop where
    the bound should meet the `tolerance`, if there is one. Both results come from one loop, so
    that a round is compiled once.
    """
    has_ties = bellman.temperature is None and bellman.pairs.shape[1] > 1
    breaks_ties = has_ties and request.policy is None

    def propose_first_tied(at: Round) -> Round:
        return at._replace(proposal=at.proposal._replace(policy=_first_tied_actions(bellman, at)))

    def step(state: _State) -> _State:
        at = state[0]
        new, only_ties = _next_round(bellman, request, opened, at, tolerance), at.status != RUNNING
        going = new.status == RUNNING
        if breaks_ties:
            optimal = ~only_ties & new.evaluated & (new.status == Status.CONVERGED.value)
            new = when(optimal, propose_first_tied, new)
            going |= optimal & (new.proposal.policy != new.current.policy).any()
        return select(only_ties, at, new), new, going & ~only_ties

    finite, steps = jnp.isfinite(opened.residual.span), opened.progress.steps
    start = Round(
        proposal=opened.backup,
        current=opened.backup,
        values=jnp.where(finite, opened.values, 0),
        lengths=jnp.zeros_like(opened.values),
        evaluated=jnp.array(False),
        trusted=finite & trusted,
        steps=steps,
        status=bellman.unless_faulty(flag(request.is_exhausted(steps), Status.MAX_STEPS, RUNNING)),
        culprit=jnp.int32(-1),
    )
    end, extra, _ = lax.while_loop(lambda s: s[2], step, (start, start, start.status == RUNNING))
    return end, extra if breaks_ties else None


class _Proof(NamedTuple):
    """What an evaluation found out beside the values."""

    lengths: Values
    ends: Flag
    #: A bound on the residual of the values.
    error: Scalar


class _WithLengths(Operators):
    """One round's operators. Evaluation also finds the lengths that prove that the policy ends,
    and improvement keeps any action whose loss could be the evaluation's error."""

    def __init__(self, bellman: Bellman, at: Round, tolerance: Scalar | None, active: Flag) -> None:
        super().__init__(bellman)
        self._at, self._tolerance, self._active = at, tolerance, active

    def evaluate_exactly(self, last: Iterate) -> Evaluation:
        bellman, chain = self.equation, self.chain(last)

        def solve(target: Scalar, problem: tuple[Values, Values, Integer]) -> tuple[Scalar, Values]:
            b, guess, most = problem
            if not bellman.tuning.fallbacks:
                return target, linear.direct(chain.expect, b, otherwise=guess)
            found = linear.solve(
                chain.expect,
                b,
                guess,
                relative=target,
                active=self._active,
                max_work=most,
                inverse=inverse,
            )[0]
            if self._tolerance is None:
                return jnp.zeros_like(target), found
            # The lengths say how small a residual the values need.
            scale = budgets.EVALUATION_MARGIN * norm(found) * norm(rewards)
            needed = jnp.fmin(self._tolerance / scale, budgets.LENGTHS_RESIDUAL)
            return needed.astype(target.dtype), found

        inverse, rewards = chain.inverse(), chain.rewards()
        # Both systems go through one `scan`, so that the solver is compiled once.
        right_sides = jnp.stack([jnp.ones_like(last.previous), rewards])
        guesses = jnp.stack([_guess_lengths(chain, self._at), last.previous])
        target = jnp.array(budgets.LENGTHS_RESIDUAL, bellman.dtype)
        # A policy that differs only by ties has the same values.
        for_ties = jnp.array([budgets.work_for_ties(bellman.num_states), 0], jnp.int32)
        work = jnp.where(self._at.status != RUNNING, for_ties, jnp.iinfo(jnp.int32).max)
        lengths, values = lax.scan(solve, target, (right_sides, guesses, work))[1]
        ends = least_progress(bellman, chain, lengths) > 0
        proof = _Proof(lengths, ends, residual_bound(bellman, chain, values))
        return Evaluation(values, last._with(carried=proof))

    def maximise(self, values: Values, size: Scalar, last: Iterate) -> tuple[Backup, _Proof]:
        return self.equation.backup(values, last.policy, 2 * last.carried.error), last.carried


def _next_round(
    bellman: Bellman, request: Request, opened: Iterate, at: Round, tolerance: Scalar | None
) -> Round:
    """Make the proposal end, and take one step of policy iteration from it."""
    mended, culprit = _ending_policy(bellman, at)
    operators = _WithLengths(bellman, at, tolerance, active=culprit < 0)
    new, _ = PolicyIteration().step(operators, opened._with(previous=at.values, backup=mended), ())
    lengths, ends, error = new.carried

    # An improvement that had to be undone, or that is lost in the evaluation's error, is none.
    undone = at.evaluated & (mended.policy == at.current.policy).all()
    improving = (new.policy != mended.policy).any() & ~undone
    if bellman.temperature is not None:
        improving = (new.values - new.previous).max() > 2 * error

    steps, retry = at.steps + 1, ~ends & at.trusted & ~at.evaluated
    status = jnp.where(retry | (ends & improving), RUNNING, Status.CONVERGED.value)
    status = flag((status == RUNNING) & request.is_exhausted(steps), Status.MAX_STEPS, status)
    status = flag(~jnp.isfinite(error) & ends, Status.OVERFLOW, status)
    status = flag(culprit >= 0, Status.UNBOUNDED, status)

    at = at._replace(steps=steps, status=status, culprit=culprit)
    advanced = at._replace(
        proposal=new.backup, current=mended, values=new.previous, lengths=lengths, evaluated=ends
    )
    kept = at._replace(trusted=jnp.array(False), values=jnp.where(retry, 0, at.values))
    return select(ends & (culprit < 0), advanced, kept)


def _guess_lengths(chain: Chain, at: Round) -> Values:
    """If every step costs, the cost to go measures the steps to go; this spares their solve."""
    rewards, running = chain.rewards(), ~ends_at_once(chain)
    cheapest = -jnp.where(running, rewards, -jnp.inf).max()
    dearest = -jnp.where(running, rewards, jnp.inf).min()
    even = (cheapest > 0) & (dearest < budgets.EVEN_COSTS * cheapest) & ~at.evaluated
    guess = 1 + (at.values.max() - at.values) / jnp.where(even, cheapest, 1)
    return jnp.where(even, guess, at.lengths)


def _ending_policy(bellman: Bellman, at: Round) -> tuple[Backup, Integer]:
    """The proposal, changed where it never ends; and a state whose value is unbounded, or -1."""
    assert bellman.may_rest is not None
    policy, logs = at.proposal.policy, at.proposal.log_probabilities
    chain, keep = bellman.chain(policy, logs), at.trusted | at.evaluated
    # Lengths that fall at every step prove at once what a search would take many steps to.
    all_end = least_progress(bellman, chain, _guess_lengths(chain, at)) > 0
    may_end = spread_from(ends_at_once(chain), chain.expect, bellman.dtype, keep & ~all_end)
    trapped: StateMask = ~(keep & (all_end | may_end))

    # The first proposal is mended from scratch; a later one falls back on the policy before it.
    mend, undo = trapped & ~at.evaluated, trapped & at.evaluated
    rest = mend & bellman.may_rest
    policy, ending = lead_to_the_end(bellman, jnp.where(rest, REST, policy), ~mend | rest)
    if logs is not None and at.current.log_probabilities is not None:
        chosen = jnp.arange(len(logs))[:, None] == jnp.maximum(policy, 0)[None]
        logs = jnp.where(mend[None], jnp.where(chosen, 0, -jnp.inf).astype(logs.dtype), logs)
        logs = jnp.where(undo[None], at.current.log_probabilities, logs)
    policy = jnp.where(undo, at.current.policy, policy)

    # Without fallbacks, the suspicion of a gain is enough to fail.
    gaining = undo & (at.status == RUNNING)
    if bellman.tuning.fallbacks:
        gaining = gaining_states(bellman, chain, at.values, gaining)
    unbounded = gaining | ~ending
    culprit = jnp.where(unbounded.any(), unbounded.argmax(), -1).astype(jnp.int32)
    return at.proposal._replace(policy=policy, log_probabilities=logs), culprit


def _first_tied_actions(bellman: Bellman, at: Round) -> Policy:
    """Each state's first action that ties with the best; a state that rests still does.

    The margin is each state's own, so that small values are told apart even where other states
    have large ones.
    """
    policy, values = at.current.policy, at.values
    chain = bellman.chain(policy)
    residual = jnp.abs(chain.rewards() + chain.expect(values) - values)
    noise = budgets.TIE_FACTOR * (residual + bellman.roundoff * jnp.abs(values))
    noise = jnp.minimum(noise, residual_bound(bellman, chain, values))

    def rows(table: Table, good_enough: Values) -> Policy:
        # Capped at one level, the tied actions are equal, and `decide` takes the first of those.
        capped = jnp.minimum(bellman.action_values(table, values + noise), good_enough[None])
        return bellman.decide(capped, table.terminal).policy

    return jnp.where(policy == REST, REST, bellman.pairs.map(rows, at.proposal.values - noise))
