"""What an uncertain next state is worth. By default, its expected value."""

from abc import ABC, abstractmethod

import jax
import jax.numpy as jnp
lazy import chex

from jaxdp.backend import Record
from jaxdp.backend.arrays import norm, unit_roundoff
from jaxdp.backend.shapes import ByState, Flag, MaskByState, Scalar, Values
from jaxdp.forms.audit import audit
from jaxdp.forms.base import Form, Rows
from jaxdp.model import Pairs, Table


class Risk(Record, ABC):
    """A rule that takes the place of the expectation in the backup; pass it as `risk=`.

    A subclass declares its numbers as annotated fields, which may be traced and differentiated,
    and defines `next_values` and `rounding`.
    """

    @abstractmethod
    def next_values(self, form: Form, values: Values) -> ByState:
        """What the next state is worth after each pair.

        The bound needs two things. Raising a value never lowers a result, and adding a constant
        to all the values adds it to every result. The solve probes both at its answer, and fails
        with `INVALID_RISK` if either is broken.

        Args:
            form: The transitions. `form.expect(x)` is the expectation `[S, A]` of any `x[S]`.
            values: `[S]`, perhaps less a constant.

        Returns:
            `[S, A]`.
        """

    @abstractmethod
    def rounding(self, relative: Scalar, size: Scalar) -> Scalar:
        """A bound on the rounding error of `next_values`, which goes into the error bound.

        Args:
            relative: `form.expect(x)` is off by at most this times the expectation of `abs(x)`.
            size: No value is larger than this in magnitude.

        Returns:
            A scalar that is not negative, in the units of the values.
        """

    def linearise(self, form: Form, values: Values) -> Form:
        """The transitions whose expectation is the derivative of `next_values` at `values`.

        Policies are evaluated on them. By default JAX differentiates; override this for speed.

        Args:
            form: The transitions, as in `next_values`.
            values: `[S]`.

        Returns:
            A form of the same shape.
        """
        return _Derivative(self, form, values)


class Expectation(Risk):
    """The default: no aversion to risk, and no doubt about the probabilities."""

    def next_values(self, form: Form, values: Values) -> ByState:
        return form.expect(values)

    def rounding(self, relative: Scalar, size: Scalar) -> Scalar:
        return relative * size

    def linearise(self, form: Form, values: Values) -> Form:
        return form


class _Derivative(Form):
    risk: Risk
    form: Form
    values: Values

    @property
    def shape(self) -> tuple[int, int]:
        return self.form.shape

    def expect(self, values: Values) -> ByState:
        return jax.jvp(lambda v: self.risk.next_values(self.form, v), (self.values,), (values,))[1]


class _Completed(Form):
    """A form whose `unused` rows, which may be empty, lead to state 0. A risk can then take the
    logarithm of any expectation."""

    form: Form
    unused: MaskByState

    @property
    def shape(self) -> tuple[int, int]:
        return self.form.shape

    def expect(self, values: Values) -> ByState:
        return jnp.where(self.unused, values[0], self.form.expect(values))

    def rows(self) -> Rows | None:
        if (rows := self.form.rows()) is None:
            return None
        unused, first = self.unused[..., None], jnp.arange(rows.successors.shape[2]) == 0
        return Rows(
            jnp.where(unused, 0, rows.successors), jnp.where(unused, first, rows.probabilities)
        )

    def largest(self, values: Values) -> ByState:
        return jnp.where(self.unused, values[0], self.form.largest(values))


def table_for_risk(pairs: Pairs) -> Table:
    """The model's pairs as a risk other than the expectation needs them."""
    if not isinstance(pairs, Table):
        raise ValueError("a risk needs stored transitions; build the model with store=True")
    if pairs.form.ending() is not None:
        raise ValueError("a risk cannot weigh `ends`; lead those transitions to a terminal state")
    return pairs._with(form=_Completed(pairs.form, pairs.if_terminal(True, ~pairs.allowed).T))


def is_sound(risk: Risk, form: Form, values: Values) -> Flag:
    """Whether, around these values, the risk is monotone, passes constants through and admits to
    a rounding that is not negative."""
    chex.assert_shape(values, form.shape[:1])
    derivative, roundoff = _Derivative(risk, form, values), unit_roundoff(values.dtype)
    passed = jnp.abs(derivative.expect(jnp.ones_like(values)) - 1) <= roundoff**0.5
    admits = risk.rounding(jnp.asarray(6 * roundoff, values.dtype), norm(values)) >= 0
    return passed.all() & admits & ~audit(derivative, values.dtype)[1].any()
