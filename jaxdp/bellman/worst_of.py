"""The worst of several models, chosen anew at each step."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdp.backend import bounded_jit
from jaxdp.backend.arrays import pick_rows
from jaxdp.backend.shapes import ByState, Policy, Scalar, StateMask, Values
from jaxdp.backend.stack import Stack
from jaxdp.bellman.risk import Attached, BuiltIn
from jaxdp.forms.base import Form
from jaxdp.model import MDP, Facts, Table
from jaxdp.model.several import alike, combined

type _ByModel = Float[Array, "models S A"]


class WorstOf(BuiltIn):
    """Doubt about the model: after each state and action, nature picks the worst of several.

    Nature may pick another at every step, so the values hold however the truth moves among them.
    The rewards and transitions are theirs. The model that is solved gives the discount, the labels
    and the terminal states, and counts as one of them only if it is listed.

    Args:
        models: Models in any forms, with its shape and its terminal states. An action that one of
            them forbids is forbidden.

    Raises:
        ValueError: If there is none, or their shapes differ.

    Example:
        >>> models = [jaxdp.problems.car_rental(requests=x) for x in [(3, 4), (4, 3)]]
        >>> print(f"{jaxdp.solve(models[0], risk=jaxdp.risk.WorstOf(models)).values[0, 0]:.2f}")
        420.17
    """

    models: tuple[MDP, ...]
    _advice = (
        "the models of WorstOf must have the terminal states of the one that is solved, and some "
        "action that all allow in each state"
    )

    def __init__(self, models: Iterable[MDP]) -> None:
        given = alike(models, "WorstOf")
        vars(self)["models"] = tuple(x.for_solving()._with(discount=None) for x in given)

    def _under(self, actions: Policy) -> WorstOf:
        return self._with(models=_restricted(self.models, actions))

    def _attach(self, table: Table, facts: Facts, discount: Scalar) -> Attached:
        if (shape := self.models[0].pairs.shape) != table.shape:
            raise ValueError(
                f"the models of WorstOf have {shape} states and actions, not {table.shape}"
            )
        if any(model.facts.discount_is_computed for model in self.models):
            raise ValueError("WorstOf has no proved bound for models with durations or rates")
        tables = [model.pairs.as_table() for model in self.models]
        if any(own.form.ending() is not None for own in tables):
            raise ValueError(
                "a risk cannot weigh `ends`; lead those transitions to a terminal state"
            )

        rewards = jnp.stack([own.rewards for own in tables]).astype(discount.dtype)
        allowed = table.allowed & (rewards > -jnp.inf).all(0)
        rewards = jnp.where(allowed[None], rewards, 0)
        least = rewards.min(0)
        # What a model pays above the least is moved into its next value.
        above = (rewards - least[None]) / jnp.maximum(discount, jnp.finfo(least.dtype).tiny ** 0.25)
        above = above.transpose(0, 2, 1)
        form = _Blend(
            Stack.of([own.form for own in tables]), above, jnp.ones_like(above) / len(above)
        )

        valid = allowed.any(0).all()
        for own in tables:
            valid &= (_terminal(own) == _terminal(table)).all()
        facts = combined([facts, *(model.facts for model in self.models)])
        table = table._with(rewards=jnp.where(allowed, least, -jnp.inf), form=form)
        return self._with(models=()), table, self._refusing(facts, valid)

    def next_values(self, form: Form, values: Values) -> ByState:
        assert isinstance(form, _Blend)
        return (form.above + form.of_each(values)).min(0)

    def rounding(self, relative: Scalar, size: Scalar) -> Scalar:
        return 3 * relative * size

    def linearise(self, form: Form, values: Values) -> Form:
        assert isinstance(form, _Blend)
        worst = (form.above + form.of_each(values)).argmin(0)
        return form._with(shares=jax.nn.one_hot(worst, len(form.above), dtype=values.dtype, axis=0))


def _terminal(table: Table) -> StateMask:
    return table.if_terminal(True, jnp.zeros(table.shape[0], bool))


@bounded_jit
def _restricted(models: tuple[MDP, ...], actions: Policy) -> tuple[MDP, ...]:
    return tuple(model.under(actions.reshape(model.shape)) for model in models)


class _Blend(Form):
    """Several forms, each with a share in each pair."""

    forms: Stack
    above: _ByModel
    shares: _ByModel

    @property
    def shape(self) -> tuple[int, int]:
        return self.above.shape[1], self.above.shape[2]

    def of_each(self, values: Values) -> _ByModel:
        return self.forms.map(lambda form: form.expect(values))

    def expect(self, values: Values) -> ByState:
        return (self.shares * self.of_each(values)).sum(0)

    def restrict(self, policy: Policy) -> _Blend:
        above, shares = jax.vmap(pick_rows, (0, None))((self.above, self.shares), policy)
        return _Blend(self.forms.each(lambda form: form.restrict(policy)), above, shares)
