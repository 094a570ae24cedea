"""The long-run reward a step. `docs/bounds.md` derives the bound."""

import jax.numpy as jnp

from jaxdp.backend import budgets, static
from jaxdp.backend.arrays import norm, pick
from jaxdp.backend.batching import when
from jaxdp.backend.shapes import Flag, Integer, Policy, StateMask, Values
from jaxdp.bellman import Bellman, Chain, Residual
from jaxdp.bellman.reachability import classes_within, settle
from jaxdp.criteria.base import Answer, Criterion, Results, optimality_root
from jaxdp.graph import chains
from jaxdp.methods import Bound, Method, Request, StoppingRule, fixed_point
from jaxdp.methods.iterate import Iterate, Progress
from jaxdp.model import Status, Table, flag


class Average(Criterion):
    """One gain for all the states, or `MULTICHAIN`."""

    #: Whether to give it for each state too.
    spread: bool = static(default=False)

    def solve(self, bellman: Bellman, method: Method, request: Request) -> Answer:
        end = fixed_point(_Odoni(bellman), method, request)
        found = Answer.of(end, _relative(bellman, end.backup.values), gain=end.residual.middle)
        return found._replace(results=self._spread(found.results))

    def results(self, bellman: Bellman, answer: Answer) -> Results:
        values, logs, gain = optimality_root(bellman, answer, centring=bellman.never_terminates)
        return self._spread(Results(_relative(bellman, values), logs, gain))

    def _spread(self, results: Results) -> Results:
        if not self.spread or results.gain is None:
            return results
        return results._replace(gains=jnp.full_like(results.values, results.gain))


def _relative(bellman: Bellman, values: Values) -> Values:
    """To the first state's or, if episodes end, to the end's."""
    return values - jnp.where(bellman.never_terminates, values[0], 0)


class _Odoni(StoppingRule):
    """Odoni's bounds: every state's best gain lies between `min d` and `max d`."""

    damping = budgets.AVERAGE_DAMPING

    def __init__(self, bellman: Bellman) -> None:
        super().__init__(bellman)
        self._reward_size = norm(bellman.backup(None).values)

    def bound(self, residual: Residual) -> Bound:
        gain, safety = jnp.abs(residual.middle), 1 + 8 * self.bellman.roundoff
        floor = residual.rounding + residual.gap / 2 + 2 * self.bellman.roundoff * gain
        # A gain near 0 is measured against the rewards, but one huge reward must not excuse much.
        size = jnp.maximum(
            gain, jnp.minimum(self._reward_size, budgets.MOST_REWARD_OVER_GAIN * gain)
        )
        size = jnp.where(gain <= residual.span / 2 + floor, self._reward_size, size)
        return Bound(safety / 2, safety * floor, size)

    def has_stalled(self, residual: Residual, steps_since_halving: Integer) -> Flag:
        patience = budgets.AVERAGE_PATIENCE
        return (steps_since_halving > patience) & (residual.span <= patience * residual.rounding)

    def regularised(self, chain: Chain, progress: Progress) -> Chain:
        """A policy with several closed classes has no single gain. A slight discount gives it
        values all the same, which draw the classes apart until moving to a better one pays."""
        standstills = progress.standstills.astype(self.bellman.dtype)
        return chain.with_less_discount(
            budgets.regularising_discount(self.bellman.roundoff, standstills)
        )

    def refutation(self, iterate: Iterate) -> Integer:
        """Gains differ if no action leaves some states with a low `d`, and the policy never
        leaves some with a high one. This is tested ever less often as a wait goes on."""
        bellman, backup, residual = self.bellman, iterate.backup, iterate.residual
        d, waited = backup.values - iterate.previous, iterate.progress.steps_since_halving
        is_power_of_two = waited & (waited - 1) == 0
        eager = (waited < budgets.EAGER_MULTICHAIN_TESTS) & (residual.changed == 0)
        due = (waited >= 2) & (is_power_of_two | eager)
        ends = ~jnp.asarray(bellman.never_terminates)

        def has_closed_part(inside: StateMask, holds_end: Flag, policy: Policy | None) -> Flag:
            if chains.is_narrow(bellman.pairs):
                pairs = bellman.pairs if policy is None else bellman.pairs.under(policy)
                found = when(due, lambda inside: classes_within(pairs, inside), inside)
                return due & (found.any() | holds_end)

            def staying(inside: StateMask) -> StateMask:
                def rows(table: Table, policy: Policy | None) -> StateMask:
                    outside, end_outside = (~inside).astype(d.dtype), (~holds_end).astype(d.dtype)
                    leaves = (table.largest(outside, end_outside) > 0) & table.allowed
                    return ~(leaves.any(0) if policy is None else pick(leaves, policy))

                return inside & bellman.pairs.map(rows, policy)

            return due & (settle(staying, inside, due).any() | holds_end)

        low, high = residual.middle - residual.rounding, residual.middle + residual.rounding
        policy = backup.policy if bellman.temperature is None else None
        poor = has_closed_part(d < low, ends & (low > 0), None)
        rich = has_closed_part(d - backup.gap > high, ends & (high < 0), policy)
        return flag(poor & rich, Status.MULTICHAIN)
