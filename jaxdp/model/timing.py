"""Discounts that differ between pairs, and steps that take different times.

The solvers know neither. Each becomes a model with one discount and steps of one length.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial

from jaxdp.backend import bounded_jit, is_traced
from jaxdp.backend.arrays import zero_invalid
from jaxdp.backend.convert import as_array, snapshot
from jaxdp.backend.shapes import AnyArray, ByAction, ByState, Numbers, Policy, Scalar
from jaxdp.forms.timed import Fading, Waiting
from jaxdp.model import arguments
from jaxdp.model.labels import Labels, Space
from jaxdp.model.pairs import Pairs, Table
from jaxdp.model.status import Status, flag
from jaxdp.model.validation import Facts


class Clock(NamedTuple):
    """Checks a model's durations and discount. Only those of the pairs in use need be valid."""

    pairs: Pairs
    facts: Facts
    space: Space
    actions: Labels

    def durations(self, given: Numbers | None) -> tuple[AnyArray | None, Facts]:
        """A scalar or `[S, A]`; and the facts, which hold the fault of a traced one."""
        if given is None:
            return None, self.facts
        array = self._shaped(given, "durations").astype(self.facts.terms.dtype)
        valid = (array > 0) & (array < np.inf)
        facts = self._requiring(valid, Status.INVALID_PARAMETER, "duration must be above 0")
        xp = jnp if is_traced(array) else np
        array = xp.where(valid, array, 1)
        array = xp.repeat(array[:, None], len(self.actions), 1) if array.ndim == 1 else array
        return array, facts._with(terms=facts.terms + 2, discount_is_computed=True)

    def discount(
        self, given: Numbers | None, durations: AnyArray | None
    ) -> tuple[AnyArray | None, Facts]:
        """Each step's, as a scalar, `[S]` or `[S, A]`; and the facts."""
        if given is None:
            return None, self.facts
        dtype, facts = self.facts.terms.dtype, self.facts
        array = self._shaped(given, "discount")
        if not array.ndim:
            checked = arguments.as_discount(array, dtype)
            if durations is None or (not is_traced(array) and array == 1):
                return checked, facts
        if array.ndim or is_traced(array):
            valid = (array >= 0) & ((array < np.inf) if array.ndim else (array <= 1))
            facts = self._requiring(valid, Status.INVALID_DISCOUNT, "discount must be at least 0")
            array = zero_invalid(array, valid) if is_traced(array) else np.where(valid, array, 0)
        if durations is not None:
            by_pair = array[:, None] if array.ndim == 1 else array
            array = _power(by_pair if durations.ndim else array, durations)
        return array.astype(dtype), facts

    def _shaped(self, given: Numbers, name: str) -> AnyArray:
        array, space, actions = snapshot(as_array(given, name)), self.space, len(self.actions)
        if array.shape in ((space.size,), space.shape):
            return array.reshape(-1)
        if array.shape in ((space.size, actions), (*space.shape, actions)):
            return array.reshape(-1, actions)
        if array.ndim:
            raise ValueError(
                f"{name} must be a scalar, [S] or [S, A] with (S, A) = {(space.size, actions)}, "
                f"not {array.shape}; to try several, use vmap or sweep"
            )
        return array

    def _requiring(self, valid: AnyArray, status: Status, rule: str) -> Facts:
        if not is_traced(valid) and valid.all():
            return self.facts
        used = self.pairs.map(lambda table: table.if_terminal(False, table.allowed)).T
        wrong = used & ~(valid[:, None] if valid.ndim == 1 else valid)
        if is_traced(wrong):
            return self.facts._with(fault=jnp.maximum(self.facts.fault, flag(wrong.any(), status)))
        if wrong.any():
            state, action = np.argwhere(np.asarray(wrong))[0].tolist()
            where = f"{self.space.describe(state)}, action {self.actions.describe(action)}"
            raise ValueError(f"{where}: the {rule}, and finite")
        return self.facts


def _power(discount: AnyArray, durations: AnyArray) -> AnyArray:
    if is_traced(discount):
        return jnp.power(discount, durations)
    # Rounding the discount to float32 first would count once for each unit of time.
    known = np.asarray(discount, np.float64)
    xp = jnp if is_traced(durations) else np
    return xp.exp(np.log(np.where(known > 0, known, 1)) * durations) * (known > 0)


def with_one_discount(
    pairs: Pairs, facts: Facts, discounts: AnyArray
) -> tuple[Table, Facts, AnyArray]:
    """The greatest discount, which may exceed 1; a pair with less may end the episode instead."""
    greatest = lax.stop_gradient(discounts).max() if is_traced(discounts) else np.max(discounts)
    xp = jnp if is_traced(greatest) else np
    greatest = xp.asarray(xp.where(greatest > 0, greatest, 0.5), facts.terms.dtype)
    table = pairs.as_table()
    chance, facts = _surviving(discounts, greatest, facts, table.shape)
    return table._with(form=Fading(table.form, chance)), facts, greatest


def _survive(
    discounts: AnyArray, greatest: Scalar, facts: Facts, shape: tuple[int, int]
) -> tuple[ByState, Facts]:
    chance = jnp.broadcast_to((discounts / greatest).reshape(shape[0], -1), shape)
    return chance, facts._with(terms=facts.terms + 4, episodic=jnp.array(True), is_faded=True)


_surviving = bounded_jit(_survive, static=("shape",))


@bounded_jit
def per_unit_of_time(
    pairs: Pairs, facts: Facts, durations: AnyArray
) -> tuple[Table, Facts, AnyArray]:
    """Steps of one length that have the same long run, by Schweitzer's transformation.

    Each pays its pair's reward for one unit of time, and moves on with a chance that makes the
    pair last its duration on average. Relative values are the model's own, over that length.
    """
    table = pairs.as_table()
    length = durations
    if durations.ndim:
        used = table.if_terminal(False, table.allowed).T
        least = jnp.where(used, durations, durations.max()).min()
        length = lax.stop_gradient(least) / 2
        durations = jnp.where(used, durations, 2 * length)
        table = table._with(form=Waiting(table.form, length / durations))
    spans = table.if_terminal(length, jnp.broadcast_to(durations, table.shape).T)
    rates = jnp.where(table.allowed, jnp.where(table.allowed, table.rewards, 0) / spans, -jnp.inf)
    # Rewards that were computed count as averages, whose rounding the bounds allow for.
    cancelled = (0 if facts.cancelled is None else facts.cancelled) / lax.stop_gradient(length)
    facts = facts._with(terms=facts.terms + 4, cancelled=cancelled)
    return table._with(rewards=rates, payments=None), facts, length


def rate_of(metric: Partial, durations: AnyArray) -> ByState:
    """A metric for one unit of time."""
    return metric() / durations


def durations_under(durations: AnyArray | None, choice: Policy | ByAction) -> AnyArray | None:
    if durations is None or not durations.ndim:
        return durations
    if choice.ndim == 2:
        return (choice.T * durations).sum(1, keepdims=True)
    return jnp.take_along_axis(durations, choice[:, None], 1)
