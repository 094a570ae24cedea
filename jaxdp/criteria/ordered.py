"""The total or discounted reward of a stored model, by `graph/ordered.py`."""

import jax.numpy as jnp

from jaxdp.backend import budgets, static
from jaxdp.backend.arrays import finite_norm
from jaxdp.backend.shapes import Integer, Number
from jaxdp.bellman import Bellman
from jaxdp.criteria.base import Answer, Results
from jaxdp.criteria.relative import judged
from jaxdp.criteria.total import Total, unless_all_doomed
from jaxdp.graph.block_solver import Aim
from jaxdp.graph.interior import Capacity
from jaxdp.graph.ledger import Problem
from jaxdp.graph.listing import Listing
from jaxdp.graph.ordered import Structure, find_structure, solve_in_order
from jaxdp.methods import Method, Request
from jaxdp.model import Status, Table, flag


class Ordered(Total):
    """It takes no method. Whatever it cannot prove is `UNCERTIFIED`, for another way to try."""

    #: If None, it is found first.
    structure: Structure | None = None
    capacity: Capacity | None = static(default=None)
    #: As in `Aim`.
    passes: int | Integer = budgets.PASSES_BEFORE_KRYLOV
    allowance: Number = float(budgets.FIRST_ALLOWANCE)
    #: Whether the discount is known to be 1, and whether the rewards were not rounded.
    undiscounted: bool = static(default=True)
    exact_rewards: bool = static(default=False)

    def solve(self, bellman: Bellman, method: Method, request: Request) -> Answer:
        bellman = self._checked(bellman)
        table, facts, structure = bellman.pairs, bellman.facts, self.structure
        assert isinstance(table, Table)
        listing = Listing.of(table)
        if structure is None:
            structure = find_structure(table, facts.cancelled, self.must_end)
        problem = Problem(
            listing._with(actions=structure.actions),
            table.rewards,
            None if self.undiscounted else bellman.greatest_discount,
            facts.terms,
            facts.cancelled,
            self.must_end,
            self.exact_rewards or bellman.dtype == jnp.float64,
        )
        solved = solve_in_order(problem, structure, self._aim(request), facts.fault, self.capacity)
        errors = jnp.where(solved.status == 0, solved.errors, jnp.inf)
        bound, size = errors.max(), finite_norm(solved.values)
        status = flag(
            bound <= request.tolerance(size),
            Status.CONVERGED,
            request.status_at_floor(bound, size, bellman),
        )
        status = jnp.where(solved.status == 0, status, solved.status)
        outcome = bound, status, solved.steps, solved.culprit, errors
        answer = Answer(Results(solved.values, None), solved.values, solved.policy, *outcome)
        return unless_all_doomed(
            bellman, answer if request.rtol is None else judged(request, answer)
        )

    def _aim(self, request: Request) -> Aim:
        passes = self.passes
        if request.max_steps is not None:
            passes = jnp.minimum(passes, request.max_steps)
        if request.tol is None and request.rtol is None:
            return Aim(budgets.DEFAULT_TOLERANCE, 0.0, 0.0, passes, self.allowance)
        absolute, relative = (0.0 if x is None else x for x in (request.tol, request.rtol))
        return Aim(absolute, relative, 1.0, passes, self.allowance)
