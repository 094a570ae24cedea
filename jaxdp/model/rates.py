"""Continuous time, by uniformisation: a clock ticks faster than any state is left."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial

from jaxdp.backend import bounded_jit, is_traced
from jaxdp.backend.arrays import cast_floats, working_dtype
from jaxdp.backend.convert import as_array, as_floats, brief
from jaxdp.backend.shapes import AnyArray, ByState, MaskByState, Numbers, Scalar, StateMask
from jaxdp.forms.base import Form
from jaxdp.forms.dense import Dense
from jaxdp.forms.sparse import Ragged, Sparse
from jaxdp.model import arguments
from jaxdp.model.validation import Facts

#: The clock's rate over the fastest pair's. Every chance to stay is then a fifth or more, so its
#: rounding is a small share of it.
_HEADROOM = 1.25


class Ticks(NamedTuple):
    """A model of the clock's ticks."""

    form: Form
    rewards: ByState
    #: What a rate is multiplied by to give a tick's discounted amount.
    length: Scalar
    discount: Scalar


def as_rates(rates: Numbers | Sparse) -> Dense | Sparse:
    if isinstance(rates, Form) and not isinstance(rates, Sparse):
        raise ValueError(f"rates must be [S, A, S] or a Sparse, not a {type(rates).__name__}")
    form = arguments.as_form(rates)
    assert isinstance(form, Dense | Sparse)
    return form


def as_discount_rate(given: Numbers | None) -> AnyArray:
    rate = as_floats(0.0 if given is None else given, "discount_rate")
    if rate.ndim or not (is_traced(rate) or 0 <= rate < np.inf):
        raise ValueError(f"discount_rate must be a finite number from 0 up, not {brief(given)}")
    return rate


def ticks_of(
    rates: Dense | Sparse,
    reward_rates: Numbers,
    discount_rate: AnyArray,
    allowed: MaskByState | None,
    terminal: StateMask | None,
) -> Ticks:
    earned = arguments.as_rewards(as_array(reward_rates, "reward_rates"), rates.shape)
    if earned.ndim == 3:
        raise ValueError("reward_rates must be [S] or [S, A]; multiply a jump's reward by its rate")
    ticks = _uniformise(rates, earned, discount_rate, allowed, terminal)
    if isinstance(rates, Sparse) and not is_traced(rates.successors):
        # Known successors stay known inside `jit`, so that a long queue is seen to be one.
        own = np.broadcast_to(np.arange(rates.shape[0])[:, None, None], (*rates.shape, 1))
        successors = np.concatenate([rates.successors, own], 2, dtype=np.int32)
        ticks = ticks._replace(form=ticks.form._with(successors=successors))
    return ticks


def facts_of_ticks(facts: Facts) -> Facts:
    """A chance to stay has the rounding of a whole row, and the rewards are computed too."""
    return facts._with(
        terms=3 * facts.terms + 8,
        cancelled=jnp.zeros_like(facts.terms),
        discount_is_computed=True,
        is_uniformised=True,
    )


def for_a_tick(rate: Partial, length: Scalar) -> ByState:
    return rate() * length


@bounded_jit
def _uniformise(
    rates: Dense | Sparse,
    earned: AnyArray,
    discount_rate: AnyArray,
    allowed: MaskByState | None,
    terminal: StateMask | None,
) -> Ticks:
    rates, earned, discount_rate = cast_floats((rates, earned, discount_rate), working_dtype())
    earned = jnp.broadcast_to(earned.reshape(len(earned), -1), rates.shape).astype(working_dtype())
    used = (earned != -jnp.inf) & (True if allowed is None else allowed)
    used &= True if terminal is None else ~terminal[:, None]

    rates, leaving = _jumps(rates, used)
    fastest = jnp.where(leaving < jnp.inf, leaving, 0).max()
    clock = jnp.where(fastest > 0, _HEADROOM * fastest, 1)
    length = 1 / (clock + discount_rate)
    finite = jnp.isfinite(earned)
    rewards = jnp.where(finite, jnp.where(finite, earned, 0) * length, earned)
    form = _with_loops(rates, clock, 1 - leaving / clock)
    return Ticks(form, rewards, length, clock / (clock + discount_rate))


def _jumps(rates: Dense | Sparse, used: MaskByState) -> tuple[Dense | Sparse, ByState]:
    """Only the rates at which the pairs in use change the state; and their sums."""
    rows = rates._entries()
    assert rows is not None
    own = lax.broadcasted_iota(jnp.int32, rows.probabilities.shape, 0)
    to = (
        lax.broadcasted_iota(jnp.int32, own.shape, 2)
        if rows.successors is None
        else rows.successors
    )
    jumps = used[..., None] & ((to != own) | (False if rows.ends is None else rows.ends))
    rates = rates._with(probabilities=jnp.where(jumps, rows.probabilities, 0))
    leaving = rates.probabilities.sum(2)
    if isinstance(rates, Ragged):
        tail = rates.tail
        jumps = used[tail.states, tail.actions] & (tail.successors != tail.states)
        tail = tail._replace(probabilities=jnp.where(jumps, tail.probabilities, 0))
        rates, leaving = rates._with(tail=tail), leaving + rates._by_pair(tail.probabilities)
    return rates, leaving


def _with_loops(rates: Dense | Sparse, clock: Scalar, staying: ByState) -> Form:
    if isinstance(rates, Dense):
        loops = jnp.eye(len(staying), dtype=staying.dtype)[:, None] * staying[..., None]
        return rates._with(probabilities=rates.probabilities / clock + loops)
    entries = rates._entries()
    assert entries is not None
    parts = entries.scaled(jnp.full_like(staying, 1 / clock)).with_loops(staying)._asdict()
    return rates._with(**{name: part for name, part in parts.items() if part is not None})
