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
        status = status_of_induction(bellman, request, bound, size)
        steps, culprit = jnp.int32(self.horizon), jnp.int32(-1)
        return Answer(results, results.values[0], policy, bound, status, steps, culprit)

    def results(self, bellman: Bellman, answer: Answer) -> Results:
        return self._induct(bellman)[0]

    def _induct(self, bellman: Bellman) -> tuple[Results, Policy, Scalar, Scalar]:
        """The results and each step's policy, the error bound, and the values' norm."""
        final = ending_with(bellman, self.final_values)

        def step(later: _Stage, time: Integer) -> tuple[_Stage, _Decision]:
            if later.leaders is None:
                backup, leaders = bellman.backup(later.values), None
            else:
                leaders = later.leaders.moved_to(bellman, later.values)
                leaders = leaders.caught_up(bellman, needed=leaders.skips(bellman))
                backup, leaders = leaders.backup(bellman, later.size)
            size, error = carried_back(bellman, later.size, later.error, backup.values)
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


def ending_with(bellman: Bellman, final: Values) -> Values:
    """The final values, apart from the terminal states, which keep their own."""
    if (terminal := bellman.pairs.terminal) is None:
        return final
    return jnp.where(terminal, bellman.backup(None).values, final)


def carried_back(
    bellman: Bellman, size: Scalar, error: Scalar, backed_up: Values
) -> tuple[Scalar, Scalar]:
    """The norm of a backup and a bound on its error, from those of the values that it read."""
    new_size = norm(lax.stop_gradient(backed_up))
    return new_size, bellman.greatest_discount * error + bellman.rounding(size, new_size)


def status_of_induction(bellman: Bellman, request: Request, bound: Scalar, size: Scalar) -> Integer:
    at_floor = request.status_at_floor(bound, size, bellman)
    status = flag(bound <= request.tolerance(size), Status.CONVERGED, at_floor)
    return bellman.unless_faulty(flag(~jnp.isfinite(size), Status.OVERFLOW, status))
