"""Forms that turn uneven discounts and durations into those of an ordinary model."""

from typing import Self

import jax.numpy as jnp

from jaxdp.backend.arrays import pick_rows, take
from jaxdp.backend.shapes import ByState, Integer, Number, Policy, Values
from jaxdp.forms.base import AtState, Entries, Form


class _Thinned(Form):
    """Another form, whose transitions happen only with a chance for each pair."""

    form: Form
    chance: ByState

    @property
    def shape(self) -> tuple[int, int]:
        return self.form.shape

    @property
    def terms(self) -> Number:
        return self.form.terms + 4

    def arrivals(self, count: int) -> Number | Values:
        return self.form.arrivals(count) + self.shape[1] + 2

    def restrict(self, policy: Policy) -> Self:
        return self._with(form=self.form.restrict(policy), chance=pick_rows(self.chance, policy))

    def float32_approximation(self) -> Self:
        chance = self.chance.astype(jnp.float32)
        return self._with(form=self.form.float32_approximation(), chance=chance)


class Fading(_Thinned):
    """Otherwise the episode ends, which is the same as a further discount."""

    @property
    def row_width(self) -> int:
        return self.form.row_width

    def expect(self, values: Values) -> ByState:
        return self.chance * self.form.expect(values)

    def expect_at(self, values: Values, state: Integer) -> AtState:
        return take(self.chance, state) * self.form.expect_at(values, state)

    def ending(self) -> ByState:
        ending = self.form.ending()
        return 1 - self.chance + (0 if ending is None else self.chance * ending)

    def largest(self, values: Values) -> ByState:
        return jnp.where(self.chance > 0, self.form.largest(values), -jnp.inf)


class Waiting(_Thinned):
    """Otherwise the state stays as it is. Every chance is above 0 and at most a half."""

    def expect(self, values: Values) -> ByState:
        return (1 - self.chance) * values[:, None] + self.chance * self.form.expect(values)

    def expect_at(self, values: Values, state: Integer) -> AtState:
        chance = take(self.chance, state)
        return (1 - chance) * take(values, state) + chance * self.form.expect_at(values, state)

    def ending(self) -> ByState | None:
        ending = self.form.ending()
        return None if ending is None else self.chance * ending

    def largest(self, values: Values) -> ByState:
        return jnp.maximum(self.form.largest(values), values[:, None])

    def _entries(self) -> Entries | None:
        entries = self.form._entries()
        if entries is None or entries.successors is None:
            return None
        return entries.scaled(self.chance).with_loops(1 - self.chance)
