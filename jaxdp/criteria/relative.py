"""A bound for each state that is a share of its own value, from one that holds for all states.

Backups keep a true range around each value, and shrink it. Their rounding is in proportion to the
values that they read, so a tiny value gets a tiny bound.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxdp.backend import budgets
from jaxdp.backend.arrays import least_relative, pick
from jaxdp.backend.shapes import ByAction, Flag, Integer, Number, Policy, StateMask, Values
from jaxdp.bellman import Bellman
from jaxdp.bellman.reachability import may_lead_to
from jaxdp.criteria.base import Answer
from jaxdp.forms.audit import is_foreign
from jaxdp.forms.base import Form
from jaxdp.methods import Request
from jaxdp.model import Pairs, Status, Table, flag


def is_within(request: Request, rtol: Number, values: Values, errors: Values) -> StateMask:
    size = jnp.maximum(jnp.abs(values), least_relative(values.dtype))
    return errors <= jnp.maximum(rtol * size, 0 if request.tol is None else request.tol)


def judged(request: Request, answer: Answer, ignored: StateMask | bool = False) -> Answer:
    """With the status that its errors earn under `rtol`, unless it failed for another reason."""
    rtol = request.rtol if request.worst_rtol is None else request.worst_rtol
    assert rtol is not None and answer.errors is not None
    met = (ignored | is_within(request, rtol, answer.results.values, answer.errors)).all()
    status = jnp.where(_has_bound(answer), flag(~met, Status.PRECISION), answer.status)
    return answer._replace(status=status, bound=jnp.where(ignored, 0, answer.errors).max())


def _has_bound(answer: Answer) -> Flag:
    return (answer.status == 0) | (answer.status == Status.PRECISION.value)


def meeting_rtol(
    bellman: Bellman, request: Request, answer: Answer, ignored: StateMask | bool = False
) -> Answer:
    """The answer as it is, unless `rtol` was asked for."""
    if request.rtol is None:
        return answer
    answer = answer.with_errors()
    forms = jax.tree.leaves(bellman.pairs, is_leaf=lambda node: isinstance(node, Form))
    # A user's expectation, by FFT say, may round in proportion to the largest value.
    foreign = any(isinstance(x, Form) and _holds_foreign(x) for x in forms)
    if bellman.temperature is None and bellman.is_risk_neutral and not foreign:
        answer = _tightened(bellman.carefully(), request, answer, ignored)
    return judged(request, answer, ignored)


def _holds_foreign(form: Form) -> bool:
    inner = getattr(form, "form", None)
    return is_foreign(form) or (isinstance(inner, Form) and _holds_foreign(inner))


class _Range(NamedTuple):
    #: The policy earns at least `lower`, and no policy more than `upper`.
    lower: Values
    upper: Values
    policy: Policy
    shrinking: Flag
    passes: Integer


def _tightened(
    bellman: Bellman, request: Request, answer: Answer, ignored: StateMask | bool
) -> Answer:
    values, errors, rtol, active = (
        answer.results.values,
        answer.errors,
        request.rtol,
        _has_bound(answer),
    )
    assert errors is not None and rtol is not None
    roundoff, facts = bellman.roundoff, bellman.facts
    cancelled = 0 if facts.cancelled is None else facts.cancelled
    # The discount's own rounding is one of these.
    rounding, underflow = (
        (2 * facts.terms + 12) * roundoff,
        (2 * facts.terms + 8) * jnp.finfo(values.dtype).tiny,
    )

    def bounding(table: Table, values: Values, side: int) -> ByAction:
        """What each pair is worth at most, or at least if `side` is -1."""
        size = (
            jnp.abs(jnp.where(table.allowed, table.rewards, 0))
            + cancelled
            + table.expect(jnp.abs(values))
        )
        found = bellman.action_values(table, values) + side * (rounding * size + underflow)
        # A pair that pays nothing cannot pass its successors, whatever the rounding.
        furthest = side * table.largest(side * values)
        furthest = jnp.where(
            bellman.greatest_discount < 1, side * jnp.maximum(side * furthest, 0), furthest
        )
        free = (table.rewards == 0) & (cancelled == 0)
        return jnp.where(free & (side * furthest < side * found), furthest, found)

    def shrink(last: _Range) -> _Range:
        def rows(table: Table) -> tuple[Values, Policy, Values]:
            below = bounding(table, last.lower, -1)
            choice = below.argmax(0).astype(jnp.int32)
            return pick(below, choice), choice, bounding(table, last.upper, 1).max(0)

        lower, policy, upper = bellman.pairs.map(rows)
        if bellman.may_rest is not None:
            upper = jnp.where(bellman.may_rest, jnp.maximum(upper, 0), upper)
        # Only a strict gain changes an action, so no new loop is closed.
        rises, falls = lower > last.lower, upper < last.upper
        lower, upper = jnp.where(rises, lower, last.lower), jnp.where(falls, upper, last.upper)
        shrinking = (upper - lower < (last.upper - last.lower) * (1 - rtol)).any()
        return _Range(
            lower, upper, jnp.where(rises, policy, last.policy), shrinking, last.passes + 1
        )

    def read(at: _Range) -> tuple[Values, Values]:
        middle = jnp.where(
            (at.lower <= values) & (values <= at.upper), values, at.lower / 2 + at.upper / 2
        )
        middle = jnp.where(jnp.abs(middle) > 2 * jnp.abs(at.lower + at.upper), at.lower, middle)
        return middle, jnp.maximum(at.upper - middle, middle - at.lower) * (1 + 4 * roundoff)

    def going(at: _Range) -> Flag:
        met = (ignored | is_within(request, rtol, *read(at))).all()
        return active & at.shrinking & ~met & (at.passes < budgets.most_lifts(values.size))

    def pays(pairs: Pairs, side: int) -> StateMask:
        """The states from which a reward of this sign may come."""
        paid = pairs.map(lambda table: (table.allowed & (side * table.rewards > 0)).any(0))
        return may_lead_to(pairs, paid | (cancelled > 0), bellman.dtype, active)

    slack = errors + 2 * roundoff * jnp.abs(values)
    lower, upper = values - slack, values + slack
    lower = jnp.where(pays(bellman.pairs.under(answer.policy), -1), lower, jnp.maximum(lower, 0))
    upper = jnp.where(pays(bellman.pairs, 1), upper, jnp.minimum(upper, 0))
    first = _Range(lower, upper, answer.policy, jnp.array(True), jnp.int32(0))
    end = lax.while_loop(going, shrink, first)
    found, bounds = read(end)
    tightened = answer._replace(
        results=answer.results._replace(values=found), policy=end.policy, errors=bounds
    )
    return jax.tree.map(lambda new, old: jnp.where(active, new, old), tightened, answer)
