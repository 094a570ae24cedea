"""The chance of reaching a goal: the total reward, if the goal is worth 1 and nothing else pays.

The least chance is minus the best total, if the goal is worth -1.
"""

import jax.numpy as jnp
import numpy as np

from jaxdp.backend import is_traced, static
from jaxdp.backend.shapes import StateMask, Values
from jaxdp.bellman import Bellman
from jaxdp.bellman.reachability import may_lead_to
from jaxdp.criteria.base import Answer, Criterion, Results
from jaxdp.criteria.total import Total
from jaxdp.methods import Method, Request
from jaxdp.model.pairs import Goal


def goal_of(goal: StateMask, avoid: StateMask | None, minimize: bool) -> Goal:
    arrays = jnp if is_traced((goal, avoid)) else np
    goal = arrays.asarray(goal)
    stops = goal if avoid is None else goal | arrays.asarray(avoid)
    return Goal(stops, goal.astype(np.int8) * np.int8(-1 if minimize else 1))


class Chance(Criterion):
    """For a model that is stopped at `goal_of` its goal."""

    total: Criterion
    minimize: bool = static()

    def _signed(self, values: Values) -> Values:
        return 0 - values if self.minimize else values

    def solve(self, bellman: Bellman, method: Method, request: Request) -> Answer:
        found = self.total.solve(bellman, method, request)
        chances = jnp.abs(self._signed(found.results.values).clip(0, 1))  # With no -0.
        errors = found.error_by_state
        if type(self.total) is Total:  # `Ordered` has found them already.
            certain = self._certain(bellman, found, chances)
            chances, errors = jnp.where(certain, 1, chances), jnp.where(certain, 0, errors)
        return found._replace(results=Results(chances, None), errors=errors)

    def _certain(self, bellman: Bellman, found: Answer, chances: Values) -> StateMask:
        """The states from which the best policy, or every policy, cannot fail."""
        pairs = bellman.pairs if self.minimize else bellman.pairs.under(found.policy)
        ends = pairs.map(
            lambda table: (table.allowed & (table.ending() > 0) & (table.rewards == 0)).any(0)
        )
        converged = found.status == 0
        return converged & ~may_lead_to(pairs, ends | (chances < 0.5), bellman.dtype, converged)

    def results(self, bellman: Bellman, answer: Answer) -> Results:
        total = answer._replace(results=Results(self._signed(answer.results.values), None))
        return Results(self._signed(self.total.results(bellman, total).values), None)
