"""The average reward where it differs between states. `docs/bounds.md` derives the bound.

Every policy settles in some end component, and each of those has one best gain. So a state's best
gain is the best total of another model, in which nothing pays, but one may stop in an end component
for its gain.
"""

import jax.numpy as jnp
from jax import lax

from jaxdp.backend.arrays import norm, take
from jaxdp.backend.shapes import Policy, StateMask, Values
from jaxdp.bellman import Bellman
from jaxdp.bellman.reachability import class_anchors, never_left
from jaxdp.criteria.base import Answer, Criterion, Results
from jaxdp.criteria.class_gains import solve_within
from jaxdp.forms.sparse import Sparse
from jaxdp.forms.stoppable import Stoppable
from jaxdp.graph import chains
from jaxdp.graph.end_components import find_end_components
from jaxdp.graph.listing import kind_of_entries
from jaxdp.methods import Method, Request, linear
from jaxdp.methods.implicit import solve_system
from jaxdp.methods.inexact import InexactPolicyIteration
from jaxdp.model import Status, Table, flag


class From(Criterion):
    """The gain from a start, by a criterion that gives each state's."""

    by_state: Criterion
    start: Values

    def _from_start(self, results: Results) -> Results:
        assert results.gains is not None
        level = take(results.gains, self.start.argmax())
        return results._replace(gain=level + (self.start * (results.gains - level)).sum())

    def solve(self, bellman: Bellman, method: Method, request: Request) -> Answer:
        found = self.by_state.solve(bellman, method, request)
        gains, count = found.results.gains, (self.start > 0).sum().astype(bellman.dtype)
        assert gains is not None
        rounding = jnp.where(
            count > 1, bellman.roundoff * (norm(gains) + (2 * count + 6) * jnp.ptp(gains)), 0
        )
        return found._replace(results=self._from_start(found.results), bound=found.bound + rounding)

    def results(self, bellman: Bellman, answer: Answer) -> Results:
        return self._from_start(self.by_state.results(bellman, answer))


class Multichain(Criterion):
    """The gain from each state."""

    #: For the policies that must end.
    total: Criterion

    def solve(self, bellman: Bellman, method: Method, request: Request) -> Answer:
        bellman = _stored(bellman)
        table, actions = bellman.pairs, bellman.pairs.shape[1]
        assert isinstance(table, Table)
        ends = find_end_components(table)
        within = solve_within(bellman, ends, request)
        size = norm(within.gains)
        size = jnp.where(size <= within.error, norm(bellman.backup(None).values), size)
        tolerance = request.tolerance(size)

        prizes = jnp.where(ends.staying.any(0), within.gains, -jnp.inf)
        rewards = jnp.concatenate([jnp.where(table.allowed, 0, -jnp.inf), prizes[None]])
        stopping = table._with(rewards=rewards.astype(bellman.dtype), form=Stoppable(table.form))
        facts = bellman.facts._with(cancelled=None, episodic=jnp.array(True))
        aim = Request(tol=tolerance / 2, max_steps=request.max_steps)
        best = self.total.solve(
            bellman._with(pairs=stopping, facts=facts), InexactPolicyIteration(), aim
        )

        # Where one state of an end component stops, all the others may as well.
        settles = take(
            jnp.zeros_like(prizes, bool).at[ends.home].max(best.policy == actions), ends.home
        )
        policy, gains = jnp.where(settles, within.policy, best.policy), best.results.values
        bound = (best.bound + within.error) * (1 + 4 * bellman.roundoff)
        status = flag(
            bound <= tolerance, Status.CONVERGED, request.status_at_floor(bound, size, bellman)
        )
        status = bellman.unless_faulty(
            flag(~ends.complete | ~(bound < jnp.inf), Status.MULTICHAIN, status)
        )
        values = _relative_values(bellman, policy, gains, within.values, settles)
        results = Results(values, None, gains[0], gains)
        return Answer(
            results, values, policy, bound, status, within.steps + best.steps, jnp.int32(-1)
        )

    def results(self, bellman: Bellman, answer: Answer) -> Results:
        """Only the gains have derivatives. A closed class's equation keeps its gain in the place of
        one state's relative value."""
        chain, tuning = bellman.chain(answer.policy), bellman.tuning
        pairs = lax.stop_gradient(chain.pairs)
        closed = never_left(pairs, bellman.dtype, True)
        if chains.is_narrow(pairs):
            home = chains.closed_classes(pairs)[1]
        else:
            home = class_anchors(pairs, bellman.dtype, jnp.inf, True)[1]

        def in_classes(y: Values) -> Values:
            return y - jnp.where(closed, chain.expect(y) - take(y, home), 0)

        own = take(solve_system(tuning, in_classes, jnp.where(closed, chain.rewards(), 0)), home)
        gains = solve_system(
            tuning,
            lambda g: g - jnp.where(closed, 0, chain.expect(g)),
            jnp.where(closed, own, 0),
            lax.stop_gradient(chain._with(resting=closed).inverse()),
        )
        return answer.results._replace(gain=gains[0], gains=gains)


def _stored(bellman: Bellman) -> Bellman:
    """With stored transitions, from the expectation of each state's indicator if need be."""
    pairs, size = bellman.pairs, bellman.num_states
    if isinstance(pairs, Table) and kind_of_entries(pairs.form):
        return bellman

    def rows(table: Table) -> tuple[Values, Values]:
        chances = lax.map(table.expect, jnp.eye(size, dtype=bellman.dtype))
        return table.rewards, jnp.concatenate([chances, table.ending()[None]])

    rewards, chances = pairs.map(rows)
    slots = lax.broadcasted_iota(jnp.int32, chances.T.shape, 2)
    form = pairs.tuning.applied_to(Sparse(slots % size, chances.T, slots == size))
    facts = bellman.facts._with(
        terms=bellman.facts.terms + (chances > 0).sum(0).max().astype(bellman.dtype)
    )
    return bellman._with(
        pairs=Table(pairs.terminal, None, pairs.tuning, rewards, form), facts=facts
    )


def _relative_values(
    bellman: Bellman, policy: Policy, gains: Values, within: Values, settles: StateMask
) -> Values:
    """What the policy earns beyond each state's gain, relative to the first state."""
    chain = bellman.chain(policy)._with(resting=settles)
    inverse, b = chain.inverse(), jnp.where(settles, within, chain.rewards() - gains)
    values = linear.solve(chain.expect, b, inverse=inverse)[0]
    return values - jnp.where(bellman.never_terminates, values[0], 0)
