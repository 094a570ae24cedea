"""A model with some metrics and a start: the best policy at given prices, and what it comes to."""

from collections.abc import Iterable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxdp.analysis.markov import MarkovChain
from jaxdp.analysis.shares import Shares, differentiable_shares, find_shares
from jaxdp.backend import Record, budgets, is_traced
from jaxdp.backend.arrays import careful_sum, norm, sum_roundings, unit_roundoff
from jaxdp.backend.batching import one_by_one
from jaxdp.backend.shapes import (
    AnyArray,
    ByAction,
    Integer,
    LinearMap,
    Number,
    Numbers,
    Policy,
    Scalar,
    Values,
)
from jaxdp.bellman import Bellman
from jaxdp.criteria.average import Average
from jaxdp.criteria.base import Criterion
from jaxdp.criteria.discounted import Discounted
from jaxdp.graph.chains import Inverse
from jaxdp.methods import Request, linear
from jaxdp.methods.implicit import root
from jaxdp.methods.inexact import InexactPolicyIteration
from jaxdp.model import MDP, Status, Table, flag
from jaxdp.model.names import unknown_name
from jaxdp.model.start import Start, as_start
from jaxdp.solver import arguments, plans

#: A number for the reward, and then one for each metric.
type Figures = Float[Array, " amounts"]


class Asked(NamedTuple):
    """What the user gave, checked. The model has a discount unless the long run is meant."""

    mdp: MDP
    start: Start | None
    #: As `MDP._per_unit_of_time` gives it.
    length: AnyArray | None

    @staticmethod
    def of(mdp: MDP, names: Iterable[str], start: Numbers | None, average: bool) -> Asked:
        arguments.check_model(mdp, needs_discount=False)
        if mdp.discount is None and not average:
            raise ValueError("this model has no discount; give it one, or pass average=True")
        for name in names:
            if name not in mdp.lazy_metrics:
                raise unknown_name("metric", str(name), mdp.lazy_metrics)
        metrics = {name: mdp.lazy_metrics[name] for name in names}
        model, length = mdp.for_solving()._with(lazy_metrics=metrics), None
        if average:
            model, length = model._per_unit_of_time()
        else:
            model = model._with_one_discount()._with(durations=None)
            if not is_traced(model.discount) and model.discount >= 1:
                raise ValueError("limits have no proved bound unless every discount is below 1")
        return Asked(plans.narrowed(model, mdp._outline), as_start(start, mdp), length)


class Priced(NamedTuple):
    """The best policy for a weighted reward less the weighted metrics."""

    policy: Policy
    values: Values
    #: No policy gets more from the start; and by how much that may overstate the best.
    upper: Scalar
    slack: Scalar
    status: Integer


class Visited(NamedTuple):
    """The discounted visits to each state, or its long-run share; and the figures they give."""

    visits: Values
    figures: Figures
    errors: Figures


class Task(Record):
    #: With a table, and with no discount if the long run is meant.
    mdp: MDP
    #: The reward and each metric; 0 where they are never paid.
    amounts: Float[Array, "amounts A S"]
    start: Values

    @staticmethod
    def of(asked: Asked, names: tuple[str, ...], tol: Number | None) -> Task:
        mdp, table = asked.mdp, asked.mdp.pairs.as_table()
        if mdp.discount is None and table.form.ending() is not None:
            raise ValueError("a model with `ends` has no long run; use a discount")
        start, valid = jnp.ones(mdp.num_states, mdp.dtype), jnp.array(True)
        if asked.start is not None:
            start, valid = asked.start.distribution(mdp)
        running = table.if_terminal(False, table.allowed)
        paid = jnp.where(running if mdp.discount is None else table.allowed, table.rewards, 0)
        metrics = [jnp.where(running, mdp.lazy_metrics[name]().T, 0) for name in names]
        amounts = jnp.stack([paid, *metrics]).astype(mdp.dtype)

        fault = jnp.maximum(arguments.fault_of(mdp, tol), flag(~valid, Status.INVALID_ARGUMENT))
        fault = jnp.maximum(fault, flag(~jnp.isfinite(amounts).all(), Status.INVALID_REWARD))
        if mdp.discount is not None:
            fault = jnp.maximum(fault, flag(mdp.discount >= 1, Status.INVALID_DISCOUNT))
        model = mdp._with(pairs=table, facts=mdp.facts._with(fault=fault), lazy_metrics={})
        return Task(model, amounts, start / careful_sum(start))

    @property
    def table(self) -> Table:
        return self.mdp.pairs.as_table()

    @property
    def criterion(self) -> Criterion:
        return Average() if self.mdp.discount is None else Discounted()

    @property
    def roundoff(self) -> float:
        return unit_roundoff(self.mdp.dtype)

    @property
    def reach(self) -> Figures:
        """No figure is larger in size."""
        horizon = 1 if self.mdp.discount is None else 1 / (1 - self.mdp.discount)
        return jnp.abs(self.amounts).max((1, 2)) * horizon

    def best(self, weights: Figures, tol: Scalar, guess: Values) -> Priced:
        terms = weights.at[1:].multiply(-1)[:, None, None] * self.amounts
        facts, table = self.mdp.facts, self.table
        cancelled = 2 * jnp.abs(terms[1:]).sum(0).max()
        cancelled += 0 if facts.cancelled is None else weights[0] * facts.cancelled
        model = self.mdp._with(
            pairs=table._with(rewards=jnp.where(table.allowed, terms.sum(0), -jnp.inf)),
            facts=facts._with(terms=facts.terms + len(weights), cancelled=cancelled),
        )
        request = Request(tol, values=guess)
        found = self.criterion.solve(Bellman.of(model), InexactPolicyIteration(), request)
        (values, _, middle, _), slack = found.results, found.bound
        if middle is None:
            middle = careful_sum(self.start * values)
            slack += (2 * sum_roundings(values.size) + 6) * self.roundoff * norm(values)
        status = jnp.where(found.has_status(Status.PRECISION), 0, found.status)
        return Priced(found.policy, values, middle + slack, 2 * slack, status)

    def visited(self, choice: Policy | ByAction) -> Visited:
        """Under a policy, which is indices or weights."""
        chain, valid = self._chain(choice), self.mdp.facts.fault == 0
        if self.mdp.discount is None:
            shares = self._shares(chain)
            visits, error, counted = shares.chances, shares.error.bound, shares.classes.closed
        else:
            operator, b, inverse = self._equation(chain)
            visits = linear.solve(
                operator,
                b,
                measure=lambda x: jnp.abs(x).sum(),
                doublings=budgets.LONG_RUN_DOUBLINGS,
                active=valid,
                inverse=inverse,
            )[0].clip(0)
            error, counted = self._error_of_visits(chain, visits), jnp.ones(chain.size, bool)

        sizes = jnp.where(counted[None], _under(jnp.abs(self.amounts), choice), 0)
        if (cancelled := self.mdp.facts.cancelled) is not None:
            sizes = sizes.at[0].add(cancelled)
        rounding = chain.pull_rounding() + chain.after_roundings(sum_roundings(chain.size))
        errors = error * sizes.max(1) + rounding * (sizes * visits[None]).sum(1)
        return Visited(visits, self._figures(choice, visits), errors * (1 + rounding))

    def differentiably_visited(self, policy: Policy) -> tuple[Values, Figures]:
        """The visits and figures of `visited`, as functions of the task."""
        chain, tuning = self._chain(policy), self.table.tuning
        if self.mdp.discount is None:
            shares = one_by_one(tuning, lambda task, x: task._shares(task._chain(x)), self, policy)
            visits = differentiable_shares(chain, self.start, shares)
        else:
            operator, b, inverse = self._equation(chain)
            found = one_by_one(tuning, Task.visited, self, policy)
            visits = root(tuning, lambda x: b + operator(x), found.visits, inverse)
        return visits, self._figures(policy, visits)

    def _chain(self, choice: Policy | ByAction) -> MarkovChain:
        mixing = 0 if choice.ndim == 1 else len(choice) + 4
        return MarkovChain(self.table.under(choice), self.mdp.facts.terms + mixing)

    def _shares(self, chain: MarkovChain) -> Shares:
        return find_shares(chain, self.start, 0, self.mdp.facts.fault == 0)

    def _figures(self, choice: Policy | ByAction, visits: Values) -> Figures:
        return jnp.stack([careful_sum(x * visits) for x in _under(self.amounts, choice)])

    def _equation(self, chain: MarkovChain) -> tuple[LinearMap, Values, Inverse | None]:
        """`x = b + M x` for the visits. If no episode ends their sum is known, and taking it out
        removes the eigenvalue that makes high discounts slow."""
        discount, is_endless = self.mdp.discount, self.mdp.facts.episodic is None
        inverse = Inverse.of(
            lax.stop_gradient(chain.pairs), lax.stop_gradient(discount), is_endless
        )

        def operator(visits: Values) -> Values:
            return discount * (self._onwards(chain, visits) - is_endless * visits.mean())

        b = self.start + is_endless * discount / (1 - discount) / chain.size
        return operator, b, inverse and inverse.flipped()

    def _onwards(self, chain: MarkovChain, visits: Values) -> Values:
        return chain.push(self.table.if_terminal(0, visits))

    def _error_of_visits(self, chain: MarkovChain, visits: Values) -> Scalar:
        """The sum of the errors: mass that is out of balance stays for a horizon at most."""
        discount, roundoff = self.mdp.discount, self.roundoff
        pushed = discount * self._onwards(chain, visits)
        imbalance = jnp.abs(self.start + pushed - visits) + chain.push_rounding() * pushed
        imbalance += 8 * roundoff * visits + (sum_roundings(chain.size) + 4) * roundoff * self.start
        return 1.01 * careful_sum(imbalance) / jnp.maximum(1 - discount - 8 * roundoff, 0)


def _under(amounts: Float[Array, "n A S"], choice: Policy | ByAction) -> Float[Array, "n S"]:
    if choice.ndim == 2:
        return (amounts * choice[None]).sum(1)
    return jnp.take_along_axis(amounts, choice[None, None], 1)[:, 0]


def default_tolerance(size: Scalar) -> Scalar:
    return budgets.DEFAULT_TOLERANCE * jnp.minimum(1, size)


def check_finite(mdp: MDP, names: Iterable[str]) -> None:
    """Raise `ValueError` at the first pair in use whose metric is not finite."""
    used = np.asarray(mdp.allowed) & ~np.asarray(mdp.terminal)[:, None]
    for name in names:
        for state, action in np.argwhere(used & ~np.isfinite(mdp.lazy_metrics[name]()))[
            :1
        ].tolist():
            where = f"{mdp.space.describe(state)}, action {mdp.action_labels.describe(action)}"
            raise ValueError(f"{where}: the metric {name!r} is not finite")
