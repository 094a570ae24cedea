"""Nature chooses each pair's probabilities from a set around them, and chooses the worst.

For both sets, the worst row has a fixed part, and pours the rest into the lowest successors first,
each up to its capacity. So all that has to be found is the level that this reaches.
"""

import abc
import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import PyTree

from jaxdp.backend import is_traced, static
from jaxdp.backend.arrays import pick_rows, take
from jaxdp.backend.convert import as_floats, brief, defensive_copy, snapshot
from jaxdp.backend.shapes import AnyArray, ByEntry, ByState, Numbers, Policy, Scalar, Values
from jaxdp.backend.storage import WIDEST_WRITTEN_OUT, WRITTEN_OUT_FROM
from jaxdp.bellman.pouring import Vessels, total
from jaxdp.bellman.risk import Attached, BuiltIn
from jaxdp.forms.audit import holds_foreign
from jaxdp.forms.base import Form, Rows
from jaxdp.forms.sparse import Sparse
from jaxdp.model import Facts, Table
from jaxdp.model.validation import row_tolerance


class _Doubted(Form):
    """Stored rows, and the numbers `[S, A, ...]` that say how far each may be off."""

    form: Form
    numbers: PyTree
    #: As for `Vessels`. It is decided for the whole model, and holds for any of its rows.
    written_out: bool = static()

    @staticmethod
    def of(form: Form, numbers: PyTree) -> _Doubted:
        width = form.row_width
        is_large = math.prod(form.shape) * width >= WRITTEN_OUT_FROM
        return _Doubted(form, numbers, is_large and width <= WIDEST_WRITTEN_OUT)

    def rows(self) -> Rows:
        rows = self.form.rows()
        assert rows is not None
        return rows

    @property
    def shape(self) -> tuple[int, int]:
        return self.form.shape

    @property
    def row_width(self) -> int:
        return self.form.row_width

    def in_one_column(self) -> Self:
        """As if each pair were a state with one action. XLA vectorises only over such an axis."""
        return jax.tree.map(lambda array: array.reshape(-1, 1, *array.shape[2:]), self)

    def parts(self) -> list[_Doubted]:
        """Its columns, if it is written out, so that XLA stores no array for all of them."""

        def column(k: int) -> _Doubted:
            return jax.tree.map(lambda x: x[..., k : k + 1] if x.ndim == 3 else x, self)

        return list(map(column, range(self.row_width))) if self.written_out else [self]

    def expect(self, values: Values) -> ByState:
        return self.form.expect(values)

    def restrict(self, policy: Policy) -> Self:
        return pick_rows(self, policy)


class _Choice(NamedTuple):
    """The parts of nature's rows."""

    #: What each entry has for sure; and what goes to the lowest entry with some capacity.
    floors: ByEntry | None
    to_lowest: ByState | None
    capacities: ByEntry
    #: The rest.
    poured: ByState


class _Robust(BuiltIn):
    def _stored(self, form: Form) -> Form:
        """The form, or its rows if it cannot be cut up."""
        if (rows := form.rows() if callable(form.rows) else None) is None:
            raise ValueError(
                f"{type(self).__name__} needs stored rows: an array, a Sparse whose rows are not "
                "very uneven, or from_function with store=True; Entropic and WorstOf take any form"
            )
        return form if form.row_width and not holds_foreign(form) else Sparse(*rows)

    @abc.abstractmethod
    def _choice(self, form: _Doubted) -> _Choice: ...

    def next_values(self, form: Form, values: Values) -> ByState:
        assert isinstance(form, _Doubted)
        return (_at_once if form.written_out else _by_worst_rows)(self, form, values)

    def rounding(self, relative: Scalar, size: Scalar) -> Scalar:
        return 8 * relative * size

    def linearise(self, form: Form, values: Values) -> Sparse:
        assert isinstance(form, _Doubted)
        choice, successors = self._choice(form), form.rows().successors
        vessels = Vessels(values, successors, choice.capacities, form.written_out)
        chances = vessels.poured(choice.poured)
        if choice.floors is not None:
            chances += choice.floors
        if choice.to_lowest is not None:
            chances += vessels.shared_at(vessels.lowest(), choice.to_lowest)
        return Sparse(successors, chances)


def _by_worst_rows(risk: _Robust, form: _Doubted, values: Values) -> ByState:
    worst = risk.linearise(form, values)
    return (worst.probabilities * take(values, worst.successors)).sum(-1)


@jax.custom_jvp
def _at_once(risk: _Robust, form: _Doubted, values: Values) -> ByState:
    """The same in one pass, which never forms those rows."""
    shape, form = form.shape, form.in_one_column()
    choice, successors = risk._choice(form), form.rows().successors
    vessels = Vessels(values, successors, choice.capacities, written_out=True)
    worth = vessels.worth(choice.poured)
    if choice.floors is not None:
        for k in range(form.row_width):
            worth += choice.floors[..., k] * take(values, successors[..., k])
    if choice.to_lowest is not None:
        worth += choice.to_lowest * vessels.lowest()
    # Fused into the choice of an action, this is not vectorised.
    return lax.optimization_barrier(worth.ravel()).reshape(shape)


_at_once.defjvp(lambda primals, tangents: jax.jvp(_by_worst_rows, primals, tangents))


class L1(_Robust):
    """Nature may change each pair's probabilities by up to `radius` in all.

    That is the sum of the changes' sizes, so half of it moves from the best successors to the
    worst. No impossible successor becomes possible. The model's rows must be stored.

    Args:
        radius: From 0 up: a number, `[S]` or `[S, A]`. From 2 on, the worst always happens.

    Raises:
        ValueError: If a radius is negative or NaN.

    Example:
        >>> mdp = jaxdp.MDP([[[0.5, 0.5]], [[0.5, 0.5]]], [0.0, 1.0], 0.9)
        >>> print(jaxdp.solve(mdp, risk=jaxdp.risk.L1(0.2)).values.round(4))
        [3.6 4.6]
    """

    radius: AnyArray
    _advice = "the radius of L1 is negative or NaN"

    def __init__(self, radius: Numbers) -> None:
        numbers = snapshot(as_floats(radius, "radius"))
        if numbers.ndim > 2 or not (is_traced(numbers) or (numbers >= 0).all()):
            raise ValueError(
                f"radius must be a number, [S] or [S, A], from 0 up, not {brief(radius)}"
            )
        vars(self)["radius"] = numbers

    def _under(self, actions: Policy) -> L1:
        return (
            self._with(radius=_of_actions(self.radius, actions)) if self.radius.ndim == 2 else self
        )

    def _attach(self, table: Table, facts: Facts, discount: Scalar) -> Attached:
        radius = jnp.asarray(self.radius, discount.dtype)
        if radius.shape != table.shape[: radius.ndim]:
            raise ValueError(f"radius has shape {radius.shape}, but (S, A) is {table.shape}")
        moved = jnp.where(radius >= 0, jnp.minimum(radius / 2, 1), 0)
        moved = jnp.broadcast_to(moved[:, None] if moved.ndim == 1 else moved, table.shape)
        form = _Doubted.of(self._stored(table.form), moved)
        return self, table._with(form=form), self._refusing(facts, (radius >= 0).all())

    def _choice(self, form: _Doubted) -> _Choice:
        return _Choice(None, form.numbers, form.rows().probabilities, 1 - form.numbers)


class Interval(_Robust):
    """Nature may choose any probabilities between two bounds that add up to 1.

    A successor that the model makes impossible stays so, whatever its bounds. The model's rows
    must be stored.

    Args:
        lower: The least chance of each transition, shaped like rewards by successor: `[S, A, S]`,
            or `[S, A, K]` for a `Sparse` of such arrays. Below 0 counts as 0.
        upper: The greatest, likewise.

    Raises:
        ValueError: If the shapes differ. A solve fails if some row has no such probabilities.

    Example:
        >>> chances = np.full((2, 1, 2), 0.5)
        >>> risk = jaxdp.risk.Interval(chances - 0.1, chances + 0.1)
        >>> print(jaxdp.solve(jaxdp.MDP(chances, [0.0, 1.0], 0.9), risk=risk).values.round(4))
        [3.6 4.6]
    """

    lower: ByEntry
    upper: ByEntry
    _advice = (
        "some allowed action's Interval holds no distribution: on its possible successors, lower "
        "must add up to at most 1, upper to at least 1, and no lower may exceed its upper"
    )

    def __init__(self, lower: Numbers, upper: Numbers) -> None:
        least, most = as_floats(lower, "lower"), as_floats(upper, "upper")
        if least.ndim != 3 or least.shape != most.shape:
            raise ValueError(
                "lower and upper must have one shape [S, A, successors], "
                f"not {least.shape} and {most.shape}"
            )
        least, most = (x if is_traced(x) else defensive_copy(x) for x in (least, most))
        vars(self).update(lower=least, upper=most)

    def _under(self, actions: Policy) -> Interval:
        return jax.tree.map(lambda bounds: _of_actions(bounds, actions), self)

    def _attach(self, table: Table, facts: Facts, discount: Scalar) -> Attached:
        form = self._stored(table.form)
        rows = form.rows()
        assert rows is not None
        try:
            lower, upper = (form.payments(x).rows for x in (self.lower, self.upper))
            if lower.shape != rows.probabilities.shape:
                raise ValueError(f"must have shape {rows.probabilities.shape}, not {lower.shape}")
        except ValueError as error:
            cause = str(error).removeprefix("rewards by successor ")
            raise ValueError(f"the bounds of Interval {cause}") from None

        bounds = lower.astype(discount.dtype), upper.astype(discount.dtype)
        doubted = _Doubted.of(form, (*bounds, jnp.ones(form.shape, discount.dtype)))
        parts = [self._bounds(part) for part in lax.stop_gradient(doubted).parts()]
        least = sum(lower.sum(-1) for lower, _ in parts)
        most = sum(upper.sum(-1) for _, upper in parts)
        crossed = sum(jnp.maximum(lower - upper, 0).sum(-1) for lower, upper in parts)
        slack = row_tolerance(form.row_width, self.lower, self.upper)
        valid = (crossed == 0) & (least <= 1 + slack) & (most >= 1 - slack)
        facts = self._refusing(facts, (valid.T | table.if_terminal(True, ~table.allowed)).all())
        # Bounds that miss 1 only by rounding are scaled to meet it.
        scale = jnp.where(valid, 1 / (jnp.maximum(least, 1) * jnp.minimum(most, 1)), 0)
        return self, table._with(form=doubted._with(numbers=(*bounds, scale))), facts

    def _bounds(self, form: _Doubted) -> tuple[ByEntry, ByEntry]:
        lower, upper, scale = form.numbers
        lower, upper = jnp.where(lower < 0, 0, lower), jnp.where(upper > 1, 1, upper)
        counts = (form.rows().probabilities > 0) & (scale[..., None] > 0)
        lower, upper = (jnp.where(counts, x, 0) * scale[..., None] for x in (lower, upper))
        return lower, upper

    def _choice(self, form: _Doubted) -> _Choice:
        lower, upper = self._bounds(form)
        return _Choice(lower, None, upper - lower, 1 - total(lower, form.written_out))


def _of_actions(array: AnyArray, actions: Policy) -> AnyArray:
    if len(array) != len(actions):
        raise ValueError(f"the risk has numbers for {len(array)} states, not {len(actions)}")
    return jnp.asarray(array).at[np.arange(len(array)), actions].get(mode="fill")[:, None]
