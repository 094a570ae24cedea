"""Forms that take turns."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, Shaped

from jaxdp.backend import static
from jaxdp.backend.arrays import take
from jaxdp.backend.shapes import ByState, Integer, Number, Policy, Values
from jaxdp.backend.stack import Stack
from jaxdp.forms.base import AtState, Form, Rows
from jaxdp.forms.payments import Outcome


class Cycle(Form):
    """The states of each phase in turn. A phase's form leads to the states of the next."""

    phases: Stack
    #: A phase's numbers of states and actions.
    sizes: tuple[int, int] = static()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.phases) * self.sizes[0], self.sizes[1]

    @property
    def terms(self) -> Number:
        return self.phases.map(lambda form: jnp.asarray(form.terms, float)).max()

    def _following(self, values: Values) -> Float[Array, "phases S"]:
        return jnp.roll(values.reshape(len(self.phases), -1), -1, 0)

    def expect(self, values: Values) -> ByState:
        return _joined(self.phases.map(lambda x, later: x.expect(later), self._following(values)))

    def largest(self, values: Values) -> ByState:
        return _joined(self.phases.map(lambda x, later: x.largest(later), self._following(values)))

    def expect_at(self, values: Values, state: Integer) -> AtState:
        phase, own = divmod(state, self.sizes[0])
        later = take(self._following(values), phase)
        return self.phases.at(phase, lambda form: form.expect_at(later, own))

    def arrivals(self, count: int) -> Values:
        def of_phase(form: Form) -> Values:
            return jnp.full(self.sizes[0], form.arrivals(self.sizes[0]), float)

        return jnp.roll(self.phases.map(of_phase), 1, 0).ravel()

    def ending(self) -> ByState | None:
        if all(x is None for x in self.phases.each(lambda form: form.ending()).groups):
            return None

        def of_phase(form: Form) -> ByState:
            return jnp.zeros(self.sizes) if (ending := form.ending()) is None else ending

        return _joined(self.phases.map(of_phase))

    def restrict(self, policy: Policy) -> Cycle:
        by_phase = policy.reshape(len(self.phases), -1)
        phases = self.phases.each(lambda form, own: form.restrict(own), by_phase)
        return Cycle(phases, (self.sizes[0], 1))

    def rows(self) -> Rows | None:
        each = self.phases.each(lambda form: form.rows() if callable(form.rows) else None).groups
        if len(each) > 1 or (rows := each[0]) is None:
            return None
        first = self._first_after(jnp.arange(len(self.phases), dtype=jnp.int32))
        rows = rows._replace(successors=rows.successors + first[:, None, None, None])
        return jax.tree.map(_joined, rows)

    def outcome(self, key: PRNGKeyArray, state: Integer, action: Integer) -> Outcome:
        phase, own = divmod(state, self.sizes[0])

        def of_phase(form: Form) -> PyTree:
            return jax.tree.map(jnp.asarray, form.outcome(key, own, action))

        found = self.phases.at(phase, of_phase)
        return found._replace(successor=found.successor + self._first_after(phase))

    def _first_after(self, phase: Integer) -> Integer:
        """The first state of the next phase."""
        return (phase + 1) % len(self.phases) * self.sizes[0]


def _joined(by_phase: Shaped[Array, "phases S ..."]) -> Shaped[Array, "states ..."]:
    return by_phase.reshape(-1, *by_phase.shape[2:])
