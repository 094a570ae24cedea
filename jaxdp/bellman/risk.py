"""What an uncertain next state is worth. By default, its expected value."""

from abc import ABC, abstractmethod
from typing import ClassVar

import jax
import jax.numpy as jnp
lazy import chex

from jaxdp.backend import Record
from jaxdp.backend.arrays import norm, unit_roundoff
from jaxdp.backend.shapes import ByState, Flag, MaskByState, Policy, Scalar, Values
from jaxdp.forms.audit import audit, holds_foreign
from jaxdp.forms.base import Form, Rows
from jaxdp.model import Facts, Pairs, Status, Table, flag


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

    def _attach(self, table: Table, facts: Facts, discount: Scalar) -> Attached:
        """The risk and the model as the backup takes them."""
        unused = table.if_terminal(True, ~table.allowed).T
        return self, table._with(form=_Completed(table.form, unused)), facts

    def _under(self, actions: Policy) -> Risk:
        """The risk for the chain of these actions."""
        return self


type Attached = tuple[Risk, Table, Facts]


class BuiltIn(Risk):
    """A risk that is proved to be sound, and that takes zeros to zeros.

    `_attach` puts its numbers for each pair into the form. It so works on any of that form's rows,
    such as a policy's, and a solver may skip the others.
    """

    #: What to say if a solve ends in `INVALID_RISK`.
    _advice: ClassVar[str]

    def _refusing(self, facts: Facts, valid: Flag) -> Facts:
        return facts._with(
            fault=jnp.where(facts.fault, facts.fault, flag(~valid, Status.INVALID_RISK))
        )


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


def attach(risk: Risk, pairs: Pairs, facts: Facts, discount: Scalar) -> Attached:
    """For a risk other than the expectation."""
    if facts.is_faded:
        raise ValueError(
            "a risk needs one discount for every step, which uneven durations do not give either"
        )
    table = pairs.as_table()
    if table.form.ending() is not None:
        raise ValueError("a risk cannot weigh `ends`; lead those transitions to a terminal state")
    return risk._attach(table, facts, discount)


def is_sound(risk: Risk, form: Form, values: Values) -> Flag:
    """Whether, around these values, the risk is monotone, passes constants through and admits to
    a rounding that is not negative."""
    chex.assert_shape(values, form.shape[:1])
    if isinstance(risk, BuiltIn):
        return (
            jnp.isfinite(risk.next_values(form, values)).all()
            if holds_foreign(form)
            else jnp.array(True)
        )
    derivative, roundoff = _Derivative(risk, form, values), unit_roundoff(values.dtype)
    passed = jnp.abs(derivative.expect(jnp.ones_like(values)) - 1) <= roundoff**0.5
    admits = risk.rounding(jnp.asarray(6 * roundoff, values.dtype), norm(values)) >= 0
    return passed.all() & admits & ~audit(derivative, values.dtype)[1].any()
