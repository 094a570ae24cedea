"""A form with one more action, which ends the episode."""

import jax.numpy as jnp

from jaxdp.backend.shapes import ByState, Number, Values
from jaxdp.forms.base import Entries, Form


class Stoppable(Form):
    """Of a form that stores its entries."""

    form: Form

    @property
    def shape(self) -> tuple[int, int]:
        states, actions = self.form.shape
        return states, actions + 1

    @property
    def terms(self) -> Number:
        return self.form.terms

    def expect(self, values: Values) -> ByState:
        return _and_last(self.form.expect(values), 0)

    def largest(self, values: Values) -> ByState:
        return _and_last(self.form.largest(values), -jnp.inf)

    def ending(self) -> ByState:
        ending = self.form.ending()
        return _and_last(
            jnp.zeros(self.form.shape, self._chances.dtype) if ending is None else ending, 1
        )

    @property
    def _chances(self) -> ByState:
        return self._own_entries.probabilities

    @property
    def _own_entries(self) -> Entries:
        entries = self.form._entries()
        assert entries is not None
        return entries

    def _entries(self) -> Entries:
        successors, chances, ends, tail = self._own_entries
        ends = jnp.zeros(chances.shape, bool) if ends is None else ends
        chances = _and_last(chances, 0).at[:, -1, 0].set(1)
        return Entries(
            None if successors is None else _and_last(successors, 0),
            chances,
            _and_last(ends, True),
            tail,
        )


def _and_last(table: ByState, fill: float) -> ByState:
    return jnp.concatenate([table, jnp.full_like(table[:, :1], fill)], axis=1)
