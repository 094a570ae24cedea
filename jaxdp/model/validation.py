"""From the arrays that a user gives to a `Table` that is safe to compute with.

Every model takes this one path, whole or a block at a time, traced or not.
"""

import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Bool, Float, Int, PyTree
lazy import chex

from jaxdp.backend import Record, Tuning, arrays, bounded_jit, static
from jaxdp.backend.arrays import nan_where, unit_roundoff, working_dtype
from jaxdp.backend.compiler_options import scale_to_build
from jaxdp.backend.convert import defensive_copy, is_traced
from jaxdp.backend.shapes import AnyArray, ByAction, ByEntry, ByState, Flag, Integer, Scalar
from jaxdp.forms.audit import audit, check_signature, is_foreign
from jaxdp.forms.base import Form
from jaxdp.forms.careful import Careful
from jaxdp.forms.rows import is_large
from jaxdp.forms.sparse import FromMatrix
from jaxdp.forms.wrappers import Rescaled, normalise
from jaxdp.model.labels import Labels, Space
from jaxdp.model.padding import Size, shared_size
from jaxdp.model.pairs import Table
from jaxdp.model.precision import without_underflow
from jaxdp.model.status import Status, flag

#: How far from 1 any row may sum, and how far a long row of few digits may.
ROW_TOLERANCE, WIDEST_TOLERANCE = 1e-5, 1e-3

#: For each state, or for each pair.
type _Amounts = Float[Array, "... S"]


class Raw(NamedTuple):
    """A model's arrays as given: state axis first, values unchecked."""

    form: Form
    rewards: AnyArray
    allowed: Bool[Array, "S A"] | None
    terminal: Bool[Array, " S"] | None
    terminal_values: AnyArray
    tuning: Tuning


class Scaling(enum.Enum):
    """How a table's probabilities come to sum to 1, or to 0 where they do not count."""

    NORMALISED = enum.auto()
    #: They stay as they are, with a scale for each row, so that a large table is not copied.
    SCALED = enum.auto()
    #: They are normalised whatever the rewards forbid, with a scale of 0 or 1 for each row. A
    #: sweep over the rewards then normalises a large table once.
    MASKED = enum.auto()


class Findings(NamedTuple):
    """What checking found: each state's worst status, and each pair's status and row sum."""

    worst: Int[Array, " S"]
    faults: Int[Array, "A S"]
    totals: ByAction
    #: For rewards that are averages: how much of their terms' magnitude cancelled.
    cancelled: ByAction | None


class Facts(Record):
    """What the solvers need to know about a whole model."""

    #: A `Status`; 0 if the model is valid.
    fault: Integer
    #: The most products added up in one expectation, in the model's floating-point type.
    terms: Scalar
    #: How often the rows were normalised again, each time adding 1 to `terms`.
    rescalings: Scalar
    #: The largest of `Findings.cancelled`; None if no reward is an average.
    cancelled: Scalar | None
    #: Whether an episode can end; None if the model has no means to.
    episodic: Flag | None
    #: Whether the discount was computed from others' numbers, and so is rounded.
    discount_is_computed: bool = static(default=False)
    #: Whether the model stands for one in continuous time, whose discount its rewards hold too.
    is_uniformised: bool = static(default=False)
    #: Whether it stands for one with a discount for each pair. Its own may then exceed 1.
    is_faded: bool = static(default=False)


def row_tolerance(terms: ArrayLike, *given: PyTree) -> Scalar:
    """How far from 1 a row may sum, given the precision that it came in."""
    kinds = [jnp.result_type(leaf) for leaf in jax.tree.leaves(given)]
    kinds = [kind for kind in kinds if jnp.issubdtype(kind, jnp.floating)]
    roundoff = max(map(unit_roundoff, [working_dtype(), *kinds]))
    return jnp.clip(terms * roundoff, ROW_TOLERANCE, WIDEST_TOLERANCE)


def prepare(raw: Raw) -> tuple[Table, Facts]:
    """Check and normalise a whole model. A large one is not copied again unless it must be."""
    # Inside `jit` even a constant is traced.
    if is_large(raw.form, raw.tuning) and not is_traced((raw, jnp.zeros(()))):
        needs_no_cast = any(x.dtype == working_dtype() for x in jax.tree.leaves(raw.form))
        raw = raw._replace(form=raw.tuning.applied_to(jax.tree.map(defensive_copy, raw.form)))
        if needs_no_cast:
            table, facts, clean = _prepare_in_place(raw)
            if clean:
                return table._with(form=table.form._with(form=raw.form)), facts
    size = shared_size(raw.form, raw.tuning, raw)
    if size is None or (padded := _padded(raw, size)) is None:
        return _prepare(raw)
    table, facts = _prepare(padded)
    own = Size.of(raw.form)
    # Zeros add no rounding.
    terms = np.minimum(np.asarray(facts.terms), np.array(own.width, facts.terms.dtype))
    return jax.device_put((own.table(table), facts._with(terms=terms)))


def _padded(raw: Raw, size: Size) -> Raw | None:
    """None if the rewards have a shape that `tabulate` will refuse."""
    rewards, own = np.asarray(raw.rewards), Size.of(raw.form)
    if rewards.ndim < 3:
        rewards = size.by_pair(np.broadcast_to(rewards.reshape(own.states, -1), raw.form.shape))
    else:
        # A matrix's rewards by successor have an entry for each state.
        width = "states" if isinstance(raw.form, FromMatrix) else "width"
        if rewards.shape[2] != getattr(own, width):
            return None
        rewards = size._replace(width=getattr(size, width)).by_entry(rewards)
    allowed: Any = np.ones(raw.form.shape, bool) if raw.allowed is None else raw.allowed
    worth = raw.terminal_values
    return raw._replace(
        form=size.form(raw.form),
        rewards=rewards,
        allowed=size.by_pair(allowed, False),
        terminal=size.by_state(raw.terminal),
        terminal_values=size.by_state(worth) if worth.ndim else worth,
    )


@functools.partial(bounded_jit, scale=lambda raw: scale_to_build(raw.tuning, raw.form._size))
def _prepare(raw: Raw) -> tuple[Table, Facts]:
    # Models of one shape share a structure, so that they can be stacked or carried in a loop.
    scaling = Scaling.MASKED if is_large(raw.form, raw.tuning) else Scaling.NORMALISED
    table, findings = tabulate(raw, raw.form.shape[0], scaling)
    return table, summarise(table, findings)


@bounded_jit
def _prepare_in_place(raw: Raw) -> tuple[Table, Facts, Flag]:
    """The table lacks the given rows, which returning would copy. It is valid if they are clean."""
    table, findings = tabulate(raw, raw.form.shape[0], Scaling.SCALED)
    bare = table._with(form=table.form._with(form=None))
    return bare, summarise(table, findings), raw.form._is_clean(raw.form.shape[0])


def tabulate(
    raw: Raw, count: int, scaling: Scaling = Scaling.NORMALISED, kept: bool = True
) -> tuple[Table, Findings]:
    """Check and normalise some rows of a model with `count` states.

    Rows that are `kept` have their rewards averaged as `Bellman.carefully` assumes.
    """
    dtype, tuning = working_dtype(), raw.tuning
    form = tuning.applied_to(arrays.cast_floats(raw.form, dtype))
    if is_foreign(form):
        check_signature(form, dtype)
    rewards = jnp.asarray(raw.rewards, dtype)
    if rewards.ndim == 1:
        rewards = jnp.broadcast_to(rewards[:, None], form.shape)
    by_successor = rewards.ndim == 3

    offered = jnp.ones(form.shape[::-1], bool) if raw.allowed is None else raw.allowed.T
    live = jnp.ones(form.shape[0], bool) if raw.terminal is None else ~raw.terminal
    forbidding = (rewards == -jnp.inf).all(-1) if by_successor else rewards == -jnp.inf
    used = offered & ~forbidding.T & live[None]
    strays = jnp.transpose(form.strays(count))
    counted = offered & live[None] if scaling is Scaling.MASKED else used
    normalised, totals = normalise(form, counted.T, count)
    if scaling is Scaling.MASKED:
        normalised = Rescaled(normalised, used.T.astype(dtype))
    form = Rescaled.of(form, totals, used.T) if scaling is Scaling.SCALED else normalised
    totals = lax.stop_gradient(totals.T)
    chex.assert_equal_shape([offered, used, totals])

    cancelled = payments = None
    if by_successor:
        rewards = without_underflow(jnp.where(used.T[..., None], rewards, 0), dtype)
        payments = form.payments(rewards)
        careful = Careful.of(form, dtype) if kept else None
        rewards, cancelled = _averaged(form, rewards, careful)
        used &= -jnp.inf != rewards.T
    rewards = rewards.T

    rewards = jnp.where(used, rewards, -jnp.inf)
    if raw.terminal is not None:
        worth = jnp.broadcast_to(without_underflow(raw.terminal_values, dtype), live.shape)[None]
        final = ~live[None] & (offered | ~offered.any(0, keepdims=True))
        rewards = jnp.where(final, nan_where(worth, worth == -jnp.inf), rewards)

    # Reducing these before they become statuses keeps the pass over the pairs vectorised.
    miss = jnp.where(strays, jnp.inf, jnp.abs(totals - 1))
    evidence = lax.stop_gradient(rewards), jnp.where(used, miss, 0)
    least = -np.inf, 0
    grouped = tuple(arrays.in_groups(*each, tuning) for each in zip(evidence, least, strict=True))
    worst = arrays.reduce_groups(
        grouped, least, lambda a, b: tuple(map(lax.max, a, b, strict=True)), tuning
    )
    tolerance = row_tolerance(form.terms, raw.form)

    def status(reward: _Amounts, miss: _Amounts) -> Int[Array, "... S"]:
        found = flag(reward == -jnp.inf, Status.NO_ACTION)
        found = flag(~(reward < jnp.inf), Status.INVALID_REWARD, found)
        found = flag(miss > tolerance, Status.INVALID_ROW_SUM, found)
        found = flag(jnp.isnan(miss), Status.INVALID_PROBABILITY, found)
        return flag(miss == jnp.inf, Status.INVALID_SUCCESSOR, found)

    findings = Findings(status(*worst), status(*evidence), totals, cancelled)
    if is_foreign(raw.form):
        nonlinear, negative = (used & found.T for found in audit(form, dtype))
        faults = flag(nonlinear, Status.INVALID_FORM, flag(negative, Status.INVALID_PROBABILITY))
        findings = findings._replace(
            worst=jnp.maximum(findings.worst, faults.max(0)),
            faults=jnp.maximum(findings.faults, faults),
        )
    rewards = without_underflow(arrays.zero_invalid(rewards, rewards < jnp.inf), dtype)
    return Table(raw.terminal, payments, tuning, rewards, form), findings


def _averaged(form: Form, rewards: ByEntry, careful: Careful | None) -> tuple[ByState, ByAction]:
    """Expected rewards and their cancellation. An impossible successor's reward is ignored."""
    finite = jnp.where(jnp.isfinite(rewards), rewards, 0)
    mean = form.average(finite) if careful is None else careful.average(form.payments(finite).rows)
    form, finite = lax.stop_gradient((form, finite))
    gains, losses = form.average(finite.clip(min=0)), form.average((-finite).clip(min=0))

    def possible(kind: Bool[Array, "S A K"]) -> Bool[Array, "S A"]:
        return form.average(kind.astype(rewards.dtype)) > 0

    mean = nan_where(mean, possible(~(rewards < jnp.inf)))
    cancelled = cancellation(gains, losses, possible(finite != 0))
    return jnp.where(possible(rewards == -jnp.inf), -jnp.inf, mean), cancelled.T


def cancellation(gains: _Amounts, losses: _Amounts, nonzero: Bool[Array, "..."]) -> _Amounts:
    """How much magnitude an average loses, from the means of its terms of either sign.

    Where some term is `nonzero` but both means underflow, the result is large enough for the
    allowance for rounding to cover the loss.
    """
    vanished = nonzero & (gains + losses == 0)
    least = jnp.finfo(gains.dtype).tiny / unit_roundoff(gains.dtype)
    return jnp.where(vanished, least, 2 * jnp.minimum(gains, losses))


def summarise(table: Table, findings: Findings) -> Facts:
    """The facts of these rows. Those of several blocks combine by their maximum."""
    can_end = table.terminal is not None or table.form.ending() is not None
    return Facts(
        fault=findings.worst.max(),
        terms=jnp.asarray(table.form.terms, table.rewards.dtype),
        rescalings=jnp.zeros((), table.rewards.dtype),
        cancelled=None if findings.cancelled is None else findings.cancelled.max(),
        episodic=(table.ending() > 0).any() if can_end else None,
    )


def explain(
    findings: Findings,
    space: Space,
    actions: Labels,
    describe_stray: Callable[[int, int], str],
    first_state: int = 0,
) -> str:
    """Name the first state and action that have the worst fault."""
    row = int(np.argmax(findings.worst))
    action, status = int(np.argmax(findings.faults[:, row])), Status(int(findings.worst[row]))
    where = space.describe(first_state + row)
    if status is Status.NO_ACTION:
        return f"{where} is not terminal and has no allowed action"
    cause, total = status.advice, findings.totals[action, row]
    if status is Status.INVALID_SUCCESSOR:
        cause = describe_stray(first_state + row, action)
    elif status is Status.INVALID_ROW_SUM:
        cause = f"the probabilities sum to {total:.8g}, not 1"
        if total == 0:
            cause += (
                "; if the action is not possible there, forbid it with allowed, "
                "and if the episode ends there, mark the state in terminal"
            )
    return f"{where}, action {actions.describe(action)}: {cause}"
