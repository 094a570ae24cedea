"""The reward over a fixed number of steps, by backward induction. Its only error is rounding."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxdp.backend import static
from jaxdp.backend.arrays import norm
from jaxdp.backend.shapes import ByAction, Integer, Policy, Scalar, Values
from jaxdp.bellman import Bellman, elimination
from jaxdp.bellman.elimination import Leaders
from jaxdp.criteria.base import Answer, Criterion, Results
from jaxdp.methods import Method, Request
from jaxdp.model import Status, flag


class _Stage(NamedTuple):
    #: Filled from the end up to `values`.
    table: Float[Array, "time S"]
    values: Values
    #: The norm of `values`, and a bound on their error.
    size: Scalar
    error: Scalar
    leaders: Leaders | None


#: A step's policy and its log-probabilities, then its stage's size and error.
type _Decision = tuple[Policy, ByAction | None, Scalar, Scalar]


class FiniteHorizon(Criterion):
    horizon: int = static()
    final_values: Values

    def answer(self, bellman: Bellman, method: Method, request: Request) -> Answer:
        if elimination.is_worthwhile(bellman):
            return super().answer(bellman._with(finds_runner_up=True), method, request)
        # Every member of a batch takes the same steps, so none waits for another.
        return FiniteHorizon.solve(*lax.stop_gradient((self, bellman, method, request)))

    def solve(self, bellman: Bellman, method: Method, request: Request) -> Answer:
        results, policy, bound, size = self._induct(bellman)
        at_floor = request.status_at_floor(bound, size, bellman)
        status = flag(bound <= request.tolerance(size), Status.CONVERGED, at_floor)
        status = bellman.unless_faulty(flag(~jnp.isfinite(size), Status.OVERFLOW, status))
        steps, culprit = jnp.int32(self.horizon), jnp.int32(-1)
        return Answer(results, results.values[0], policy, bound, status, steps, culprit)

    def results(self, bellman: Bellman, answer: Answer) -> Results:
        return self._induct(bellman)[0]

    def _induct(self, bellman: Bellman) -> tuple[Results, Policy, Scalar, Scalar]:
        """The results and each step's policy, the error bound, and the values' norm."""
        final = self.final_values
        if bellman.pairs.terminal is not None:
            final = jnp.where(bellman.pairs.terminal, bellman.backup(None).values, final)

        def step(later: _Stage, time: Integer) -> tuple[_Stage, _Decision]:
            if later.leaders is None:
                backup, leaders = bellman.backup(later.values), None
            else:
                leaders = later.leaders.moved_to(bellman, later.values)
                leaders = leaders.caught_up(bellman, needed=leaders.skips(bellman))
                backup, leaders = leaders.backup(bellman, later.size)
            size = norm(lax.stop_gradient(backup.values))
            error = bellman.greatest_discount * later.error + bellman.rounding(later.size, size)
            table = lax.dynamic_update_index_in_dim(later.table, backup.values, time, 0)
            now = _Stage(table, backup.values, size, error, leaders)
            return now, (backup.policy, backup.log_probabilities, size, error)

        size, zeros, leaders = norm(lax.stop_gradient(final)), jnp.zeros_like(final), None
        if bellman.finds_runner_up:
            leaders = Leaders.of(bellman, zeros, zeros[0], bellman.backup(None))
        table = jnp.broadcast_to(final, (self.horizon + 1, final.size))
        last = _Stage(table, final, size, bellman.roundoff * size, leaders)
        times = jnp.arange(self.horizon, dtype=jnp.int32)
        first, decisions = lax.scan(step, last, times, reverse=True)
        policy, logs, sizes, errors = decisions
        # The sum of the errors is itself rounded at every step.
        bound = jnp.append(errors, last.error).max() * (1 + 4 * bellman.roundoff) ** self.horizon
        return Results(first.table, logs), policy, bound, jnp.append(sizes, size).max()
