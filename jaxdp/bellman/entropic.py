"""The entropic risk, with neither overflow nor cancellation at any aversion."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, PyTree

from jaxdp.backend import is_traced, static
from jaxdp.backend.arrays import nan_where, reduce_together, unit_roundoff
from jaxdp.backend.batching import when
from jaxdp.backend.convert import as_floats, brief
from jaxdp.backend.shapes import ByState, Flag, Floats, Number, Scalar, Values
from jaxdp.bellman.risk import Attached, BuiltIn
from jaxdp.forms.audit import holds_foreign
from jaxdp.forms.base import Form
from jaxdp.model import Facts, Table

#: The most levels that a derivative can go through.
_DIFFERENTIATED_LEVELS = 16
#: A user's form must give the same expectation twice to within so many times its own rounding.
#: The bound allows four times that.
_AGREEMENT = 16


class Entropic(BuiltIn):
    """Aversion to variation: `E v` becomes `-log(E exp(-aversion * v)) / aversion`.

    That is about the mean less `aversion / 2` times the variance. It works on every form.

    Args:
        aversion: For each unit of value. 0 gives the expectation, and less seeks risk.

    Raises:
        ValueError: If it is not one finite number.

    Example:
        >>> mdp = jaxdp.problems.car_rental()
        >>> print(f"{jaxdp.solve(mdp, risk=jaxdp.risk.Entropic(0.05)).values[0, 0]:.2f}")
        335.68
    """

    aversion: Scalar
    _is_of_foreign_form: bool = static()
    _advice = (
        "the aversion is not finite, or a Form of your own rounds too coarsely for it, as an FFT "
        "does; lower the aversion, or store the transitions"
    )

    def __init__(self, aversion: Number) -> None:
        number = as_floats(aversion, "aversion")
        if number.ndim or not (is_traced(number) or np.isfinite(number)):
            raise ValueError(f"aversion must be one finite number, not {brief(aversion)}")
        vars(self).update(aversion=number, _is_of_foreign_form=False)

    def _attach(self, table: Table, facts: Facts, discount: Scalar) -> Attached:
        aversion = jnp.asarray(self.aversion, discount.dtype)
        finite = jnp.isfinite(aversion)
        risk = self._with(
            aversion=jnp.where(finite, aversion, 0), _is_of_foreign_form=holds_foreign(table.form)
        )
        return risk, table, self._refusing(facts, finite)

    def next_values(self, form: Form, values: Values) -> ByState:
        aversion, fixed = self.aversion, lax.stop_gradient(values)
        low, high = reduce_together(least=[fixed], most=[fixed])
        is_mild = jnp.abs(aversion) * (high - low) <= 1

        # Under `vmap` both ways run, so each is given harmless numbers where it is not wanted.
        def mildly() -> Floats:
            weak = jnp.where(is_mild, aversion, 0)
            mean = form._expect_distinct((values - low) * _expm1_ratio(-weak * (values - low)))
            return low + mean * _log1p_ratio(-weak * mean)

        def strongly() -> Floats:
            side = jnp.where(aversion < 0, -1, 1).astype(values.dtype)
            strength = jnp.where(is_mild, 1, side * aversion)
            return side * _soft_minimum(form, strength, jnp.where(is_mild, 0, side * values))

        return form._for_each_pair(lax.cond(is_mild, mildly, strongly))

    def rounding(self, relative: Scalar, size: Scalar) -> Scalar:
        relative *= 4 * _AGREEMENT if self._is_of_foreign_form else 1
        return (4 * relative + 64 * unit_roundoff(relative.dtype)) * size

    def linearise(self, form: Form, values: Values) -> Form:
        exponents = -self.aversion * values
        weights = jnp.exp(jnp.maximum(exponents - exponents.max(), -_depth(values.dtype)))
        totals = form.expect(weights)
        return _Tilted(form, weights, jnp.where(totals > 0, 1 / totals, 0))


class _Tilted(Form):
    """Another form, with each successor's chance in proportion to its weight too."""

    form: Form
    weights: Values
    scale: ByState

    @property
    def shape(self) -> tuple[int, int]:
        return self.form.shape

    def expect(self, values: Values) -> ByState:
        return self.scale * self.form.expect(self.weights * values)


def _ratio(function: PyTree, series: list[float], x: Floats) -> Floats:
    """`function(x) / x`, with its derivatives at 0."""
    small = jnp.abs(x) < unit_roundoff(x.dtype) ** (1 / len(series))
    safe = jnp.where(small, 0.5, x)
    near = functools.reduce(lambda total, term: total * x + term, reversed(series), 0 * x)
    return jnp.where(small, near, function(safe) / safe)


_expm1_ratio = functools.partial(_ratio, jnp.expm1, [1, 1 / 2, 1 / 6, 1 / 24])
_log1p_ratio = functools.partial(_ratio, jnp.log1p, [1, -1 / 2, 1 / 3, -1 / 4])


def _depth(dtype: np.dtype) -> float:
    """Half the range of exponents below 0. A sum above that loses nothing to underflow."""
    return -math.log(jnp.finfo(dtype).tiny) / 2


class _Level(NamedTuple):
    """Values are weighed against a level, which rises until each row has weight enough."""

    level: Scalar
    found: Floats
    waiting: Bool[Array, "*shape"]
    is_done: Flag

    @staticmethod
    def first(form: Form, values: Values) -> _Level:
        shape = jax.eval_shape(form._expect_distinct, values).shape
        blank, least = jnp.zeros(shape, values.dtype), lax.stop_gradient(values).min()
        return _Level(least, blank, jnp.ones(shape, bool), jnp.array(False))

    def next(self, form: Form, strength: Scalar, values: Values) -> _Level:
        depth, level = _depth(values.dtype), self.level
        weights = jnp.exp(jnp.minimum(strength * (level - values), 2 * depth))
        total = form._expect_distinct(weights)
        served = self.waiting & (total >= math.exp(-depth) / 2)
        found = level - jnp.log(jnp.where(served, total, 1)) / strength
        found, waiting = jnp.where(served, found, self.found), self.waiting & ~served

        rate, fixed = lax.stop_gradient((strength, values))
        # A waiting row gives a state whose weight was cut no chance, unless that is a product too
        # small to be a number. Its share of the sum is then unknown.
        cut = jnp.where(rate * (level - fixed) > 2 * depth, lax.stop_gradient(weights), 0)
        unknown = when(
            cut.any(),
            lambda _: lax.stop_gradient(form)._expect_distinct(cut) > 0,
            jnp.zeros_like(served),
        )
        found = nan_where(found, served & unknown)
        is_done = ~(rate * (fixed.max() - level) > depth) | ~waiting.any()
        if holds_foreign(form):
            rounding = (2 * form.terms + 6) * unit_roundoff(values.dtype) * _AGREEMENT
            agrees = jnp.abs(3 * form._expect_distinct(weights / 3) - total) <= rounding * total
            lost = waiting & is_done & (form._expect_distinct(jnp.ones_like(values)) > 0)
            found = nan_where(found, lost | (served & ~agrees))
        still_possible = jnp.where(rate * (level - fixed) < depth, fixed, jnp.inf).min()
        raised = jnp.maximum(level + depth / rate, jnp.nextafter(level, jnp.inf))
        return _Level(
            jnp.maximum(raised, still_possible).clip(max=fixed.max()), found, waiting, is_done
        )


@jax.custom_jvp
def _soft_minimum(form: Form, strength: Scalar, values: Values) -> Floats:
    """`-log(E exp(-strength * values)) / strength` for each distinct row; 0 for an empty one."""
    first = _Level.first(form, values)
    return lax.while_loop(
        lambda at: ~at.is_done, lambda at: at.next(form, strength, values), first
    ).found


@_soft_minimum.defjvp
def _soft_minimum_jvp(primals: PyTree, tangents: PyTree) -> tuple[Floats, Floats]:
    """Only a loop of fixed length can be differentiated in reverse."""

    def in_few_levels(form: Form, strength: Scalar, values: Values) -> Floats:
        def turn(at: _Level, _: None) -> tuple[_Level, None]:
            return lax.cond(at.is_done, lambda: at, lambda: at.next(form, strength, values)), None

        last = lax.scan(turn, _Level.first(form, values), length=_DIFFERENTIATED_LEVELS)[0]
        return last.found * jnp.where(last.is_done, 1, jnp.nan).astype(values.dtype)

    return jax.jvp(in_few_levels, primals, tangents)
