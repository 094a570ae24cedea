"""Forms made from another form: with its rows scaled, or with its actions mixed."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdp.backend.arrays import pick, take, zero_invalid
from jaxdp.backend.shapes import ByEntry, ByState, Integer, MaskByState, Number, Policy, Values
from jaxdp.forms.base import AtState, Entries, Form, Restricted, Rows, draw
from jaxdp.forms.payments import Outcome, Payments


def normalise(form: Form, used: MaskByState, count: int) -> tuple[Form, ByState]:
    """`form.normalised`; or, for a form that leaves that to the model, the same by `Rescaled`."""
    if own := form.normalised(used, count):
        return own
    totals = form.expect(jnp.ones(count))
    # Masking a NaN's row would hide it from the values, but not from their transpose.
    form = jax.tree.map(lambda x: zero_invalid(x, x == x) if x.dtype.kind == "f" else x, form)
    return Rescaled.of(form, totals, used), totals


class Rescaled(Form):
    """Another form, with each row multiplied by its scale.

    `largest` and `outcome` still see a row whose scale is 0; it is forbidden or terminal.
    """

    form: Form
    scale: ByState

    @staticmethod
    def of(form: Form, totals: ByState, used: MaskByState) -> Rescaled:
        good = used & (totals > 0)
        return Rescaled(form, jnp.where(good, 1 / jnp.where(good, totals, 1), 0))

    @property
    def shape(self) -> tuple[int, int]:
        return self.form.shape

    def rows(self) -> Rows | None:
        # In a user's form, `rows` may be a field.
        rows = self.form.rows() if callable(self.form.rows) else None
        scale = self.scale[..., None]
        return rows and rows._replace(probabilities=_scaled(scale, rows.probabilities))

    def _entries(self) -> Entries | None:
        entries = self.form._entries()
        return entries and entries.scaled(self.scale)

    @property
    def row_width(self) -> int:
        return self.form.row_width

    @property
    def terms(self) -> Number:
        return self.form.terms_among(self.scale > 0) + 1

    def arrivals(self, count: int) -> Number | Values:
        return self.form.arrivals(count) + 1

    def expect(self, values: Values) -> ByState:
        return _scaled(self.scale, self.form.expect(values))

    def expect_at(self, values: Values, state: Integer) -> AtState:
        return _scaled(take(self.scale, state), self.form.expect_at(values, state))

    def restrict(self, policy: Policy) -> Form:
        return Rescaled(self.form.restrict(policy), pick(self.scale.T, policy)[:, None])

    def average(self, amounts: ByEntry) -> ByState:
        return _scaled(self.scale, self.form.average(amounts))

    def ending(self) -> ByState | None:
        ending = self.form.ending()
        return None if ending is None else _scaled(self.scale, ending)

    def largest(self, values: Values) -> ByState:
        return self.form.largest(values)

    def outcome(self, key: PRNGKeyArray, state: Integer, action: Integer) -> Outcome:
        return self.form.outcome(key, state, action)

    def payments(self, amounts: ByEntry) -> Payments:
        return self.form.payments(amounts)

    def _for_users(self) -> Form | ByEntry:
        own = self.form.normalised(self.scale > 0, self.shape[0])
        return own[0]._for_users() if own else self


def _scaled(scale: Float[Array, "..."], amounts: Float[Array, "..."]) -> Float[Array, "..."]:
    return scale * jnp.where(scale > 0, amounts, 0)


class Mixture(Restricted):
    """Another form under a random policy, which takes each action with chance `policy[A, S]`."""

    @property
    def terms(self) -> Number:
        return self.form.terms + self.form.shape[1] + 1

    def arrivals(self, count: int) -> Number | Values:
        return self.form.arrivals(count) + 1

    def _entries(self) -> Entries | None:
        entries = self.form._entries()
        if entries is None or entries.successors is None:
            return None
        entries = entries.scaled(self.policy.T)
        rows = jax.tree.map(lambda x: x.reshape(len(x), 1, -1), entries._replace(tail=None))
        tail = entries.tail
        return rows._replace(tail=tail and tail._replace(actions=jnp.zeros_like(tail.actions)))

    def _under_policy(self, table: ByState) -> Float[Array, "S 1"]:
        return (self.policy * table.T).sum(0)[:, None]

    def expect_at(self, values: Values, state: Integer) -> AtState:
        return (self.policy[:, state] * self.form.expect_at(values, state)).sum(keepdims=True)

    def restrict(self, policy: Policy) -> Form:
        return self

    def largest(self, values: Values) -> ByState:
        return jnp.where(self.policy > 0, self.form.largest(values).T, -jnp.inf).max(0)[:, None]

    def average(self, amounts: ByEntry) -> ByState:
        return self._under_policy(self.form.average(jnp.repeat(amounts, self.form.shape[1], 1)))

    def outcome(self, key: PRNGKeyArray, state: Integer, action: Integer) -> Outcome:
        choice, move = jax.random.split(key)
        return self.form.outcome(move, state, draw(choice, self.policy[:, state]))

    def payments(self, amounts: ByEntry) -> Payments:
        return self.form.payments(jnp.repeat(amounts, self.form.shape[1], 1))
