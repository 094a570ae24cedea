"""A bound for each state that is a share of its own value, from one that holds for all states.

Backups keep a true range around each value, and shrink it. Their rounding is in proportion to the
values that they read, so a tiny value gets a tiny bound.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxdp.backend import budgets
from jaxdp.backend.arrays import least_relative, pick
from jaxdp.backend.batching import select
from jaxdp.backend.shapes import ByAction, Flag, Integer, Number, Policy, StateMask, Values
from jaxdp.bellman import Bellman
from jaxdp.bellman.reachability import may_lead_to
from jaxdp.criteria.base import Answer
from jaxdp.forms.audit import holds_foreign
from jaxdp.methods import Request
from jaxdp.model import Pairs, Status, Table, flag


def _meets(request: Request, rtol: Number | None, values: Values, errors: Values) -> StateMask:
    assert rtol is not None
    size = jnp.maximum(jnp.abs(values), least_relative(values.dtype))
    return errors <= jnp.maximum(rtol * size, 0 if request.tol is None else request.tol)


def _has_bound(answer: Answer) -> Flag:
    return answer.has_status(Status.CONVERGED, Status.PRECISION)


def judged(request: Request, answer: Answer, ignored: StateMask | bool = False) -> Answer:
    """With the status that its errors earn under `rtol`, unless it failed for another reason."""
    rtol = request.rtol if request.worst_rtol is None else request.worst_rtol
    errors = answer.error_by_state
    met = (ignored | _meets(request, rtol, answer.results.values, errors)).all()
    status = jnp.where(_has_bound(answer), flag(~met, Status.PRECISION), answer.status)
    return answer._replace(status=status, bound=jnp.where(ignored, 0, errors).max())


def meeting_rtol(
    bellman: Bellman, request: Request, answer: Answer, ignored: StateMask | bool = False
) -> Answer:
    """The answer as it is, unless `rtol` was asked for. The states `ignored` need no bound."""
    if request.rtol is None:
        return answer
    answer = answer.with_errors()
    if bellman.temperature is None and bellman.is_risk_neutral:
        answer = _tightened(bellman.carefully(), request, answer, ignored)
    return judged(request, answer, ignored)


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
    values, active = answer.results.values, _has_bound(answer)

    def read(at: _Range) -> tuple[Values, Values]:
        inside = (at.lower <= values) & (values <= at.upper)
        middle = jnp.where(inside, values, at.lower / 2 + at.upper / 2)
        return middle, jnp.maximum(at.upper - middle, middle - at.lower) * (
            1 + 4 * bellman.roundoff
        )

    def going(at: _Range) -> Flag:
        met = (ignored | _meets(request, request.rtol, *read(at))).all()
        return active & at.shrinking & ~met & (at.passes < budgets.most_lifts(values.size))

    end = lax.while_loop(going, lambda at: _shrunk(bellman, at), _first_range(bellman, answer))
    found, errors = read(end)
    results = answer.results._replace(values=found)
    return select(
        active, answer._replace(results=results, policy=end.policy, errors=errors), answer
    )


def _cancelled(bellman: Bellman) -> Number:
    return 0 if bellman.facts.cancelled is None else bellman.facts.cancelled


def _first_range(bellman: Bellman, answer: Answer) -> _Range:
    """From the answer's errors; but no value has a sign that no reward within its reach has."""

    def may_pay(pairs: Pairs, side: int) -> StateMask:
        paid = pairs.map(lambda table: (table.allowed & (side * table.rewards > 0)).any(0))
        return may_lead_to(
            pairs, paid | (_cancelled(bellman) > 0), bellman.dtype, _has_bound(answer)
        )

    values = answer.results.values
    slack = answer.error_by_state + 2 * bellman.roundoff * jnp.abs(values)
    lower, upper = values - slack, values + slack
    lower = jnp.where(may_pay(bellman.pairs.under(answer.policy), -1), lower, lower.clip(min=0))
    upper = jnp.where(may_pay(bellman.pairs, 1), upper, upper.clip(max=0))
    return _Range(lower, upper, answer.policy, jnp.array(True), jnp.int32(0))


def _shrunk(bellman: Bellman, last: _Range) -> _Range:
    def rows(table: Table) -> tuple[Values, Policy, Values]:
        below = _worth(bellman, table, last.lower, -1)
        choice = below.argmax(0).astype(jnp.int32)
        return pick(below, choice), choice, _worth(bellman, table, last.upper, 1).max(0)

    lower, policy, upper = bellman.pairs.map(rows)
    if bellman.may_rest is not None:
        upper = jnp.where(bellman.may_rest, upper.clip(min=0), upper)
    # Only a strict gain changes an action, so no new loop is closed.
    policy = jnp.where(lower > last.lower, policy, last.policy)
    lower, upper = jnp.fmax(lower, last.lower), jnp.fmin(upper, last.upper)
    shrinking = (upper - lower < (last.upper - last.lower) * budgets.LEAST_SHRINKING).any()
    return _Range(lower, upper, policy, shrinking, last.passes + 1)


def _worth(bellman: Bellman, table: Table, values: Values, side: int) -> ByAction:
    """What each pair is worth at most, given these next values; or at least, if `side` is -1."""
    terms, discount, cancelled = bellman.facts.terms, bellman.greatest_discount, _cancelled(bellman)
    if holds_foreign(table.form):
        worth, read = _by_magnitude(bellman, table, values)
    else:
        worth, read = bellman.action_values(table, values), table.expect(jnp.abs(values))
    size = jnp.abs(jnp.where(table.allowed, table.rewards, 0)) + cancelled + discount * read
    # The discount's own rounding is one of these.
    rounding = (2 * terms + 12) * bellman.roundoff
    underflow = (2 * terms + 8) * jnp.finfo(values.dtype).tiny
    found = worth + side * (rounding * size + underflow)
    # A pair that pays nothing cannot pass its successors, whatever the rounding.
    furthest = table.largest(side * values)
    furthest = jnp.where(discount < 1, furthest.clip(min=0), furthest)
    free = (table.rewards == 0) & (cancelled == 0) & (discount <= 1)
    return jnp.where(free & (furthest < side * found), side * furthest, found)


def _by_magnitude(bellman: Bellman, table: Table, values: Values) -> tuple[ByAction, ByAction]:
    """The action values, and the largest value that was read for each.

    A user's expectation, by FFT say, may round in proportion to the largest value of all. So the
    values are cut off at ever lower levels, each of which serves the pairs that it just covers.
    """
    needed = jnp.where(table.allowed, table.largest(jnp.abs(values)), 0)

    def lower(last: tuple[ByAction, ByAction, ByAction]) -> tuple[ByAction, ByAction, ByAction]:
        worth, levels, waiting = last
        level = waiting.max()
        served = waiting > level / budgets.MAGNITUDES_A_LEVEL
        worth = jnp.where(served, bellman.action_values(table, values.clip(-level, level)), worth)
        return worth, jnp.where(served, level, levels), jnp.where(served, 0, waiting)

    def going(last: tuple[ByAction, ByAction, ByAction]) -> Flag:
        return last[2].max() > 0

    finite = jnp.minimum(needed, jnp.finfo(values.dtype).max)
    return lax.while_loop(going, lower, (table.rewards, jnp.zeros_like(needed), finite))[:2]
