"""Nature chooses each pair's probabilities from a set around them, and chooses the worst.

For both sets, the worst row has a fixed part, and pours the rest into the lowest successors first,
each up to its capacity. So all that has to be found is the level that this reaches.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdp.backend import is_traced
from jaxdp.backend.arrays import pick_rows, take
from jaxdp.backend.convert import as_floats, brief, snapshot
from jaxdp.backend.shapes import AnyArray, ByEntry, ByState, Numbers, Policy, Scalar, Values
from jaxdp.backend.storage import COMPARED_ROW
from jaxdp.bellman.risk import Attached, BuiltIn
from jaxdp.forms.audit import holds_foreign
from jaxdp.forms.base import Form, Rows
from jaxdp.forms.sparse import Sparse
from jaxdp.model import Facts, Table
from jaxdp.model.validation import row_tolerance


class _Doubted(Form):
    """Stored rows, and the numbers `[S, A, ...]` that say how far each may be off."""

    form: Form
    numbers: tuple[AnyArray, ...]

    @property
    def shape(self) -> tuple[int, int]:
        return self.form.shape

    @property
    def row_width(self) -> int:
        return self.form.row_width

    def expect(self, values: Values) -> ByState:
        return self.form.expect(values)

    def restrict(self, policy: Policy) -> Self:
        return pick_rows(self, policy)


class _Robust(BuiltIn):
    def _stored(self, form: Form) -> Form:
        """The form, or its rows if it cannot be cut up."""
        if (rows := form.rows() if callable(form.rows) else None) is None:
            raise ValueError(
                f"{type(self).__name__} needs stored rows: an array, a Sparse whose rows are not "
                "very uneven, or from_function with store=True; Entropic and WorstOf take any form"
            )
        return form if form.row_width and not holds_foreign(form) else Sparse(*rows)

    def _worst(self, rows: Rows, numbers: tuple[AnyArray, ...], values: Values) -> ByEntry:
        """Nature's probabilities."""
        raise NotImplementedError

    def _chosen(self, form: Form, values: Values) -> Rows:
        assert isinstance(form, _Doubted)
        rows = form.form.rows()
        assert rows is not None
        return rows._replace(probabilities=self._worst(rows, form.numbers, values))

    def next_values(self, form: Form, values: Values) -> ByState:
        rows = self._chosen(form, values)
        return (rows.probabilities * take(values, rows.successors)).sum(-1)

    def rounding(self, relative: Scalar, size: Scalar) -> Scalar:
        return 8 * relative * size

    def linearise(self, form: Form, values: Values) -> Form:
        return Sparse(*self._chosen(form, values))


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
        form = _Doubted(self._stored(table.form), (moved,))
        return self, table._with(form=form), self._refusing(facts, (radius >= 0).all())

    def _worst(self, rows: Rows, numbers: tuple[AnyArray, ...], values: Values) -> ByEntry:
        (moved,), chances = numbers, rows.probabilities
        heights = _Heights.of(values, rows.successors, chances)
        lowest = jnp.where(chances > 0, heights.entries, jnp.inf).min(-1)
        return heights.poured(1 - moved) + heights.shared_at(lowest, moved)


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
        least, most = snapshot((as_floats(lower, "lower"), as_floats(upper, "upper")))
        if least.ndim != 3 or least.shape != most.shape:
            raise ValueError(
                "lower and upper must have one shape [S, A, successors], "
                f"not {least.shape} and {most.shape}"
            )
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

        possible = rows.probabilities > 0
        lower, upper = (jnp.where(possible, x, 0).astype(discount.dtype) for x in (lower, upper))
        lower, upper = jnp.where(lower < 0, 0, lower), jnp.where(upper > 1, 1, upper)
        least, most = lower.sum(-1), upper.sum(-1)
        slack = row_tolerance(form.row_width, self.lower, self.upper)
        valid = (lower <= upper).all(-1) & (least <= 1 + slack) & (most >= 1 - slack)
        # Bounds that miss 1 only by rounding are scaled to meet it.
        excess = lax.stop_gradient(jnp.where(least > 1, least, 1) * jnp.where(most < 1, most, 1))
        scale = jnp.where(valid, 1 / excess, 0)[..., None]
        lower, upper = (jnp.where(valid[..., None], x, 0) * scale for x in (lower, upper))
        facts = self._refusing(facts, (valid.T | table.if_terminal(True, ~table.allowed)).all())
        return self, table._with(form=_Doubted(form, (lower, upper - lower))), facts

    def _worst(self, rows: Rows, numbers: tuple[AnyArray, ...], values: Values) -> ByEntry:
        lower, room = numbers
        return lower + _Heights.of(values, rows.successors, room).poured(1 - lower.sum(-1))


def _of_actions(array: AnyArray, actions: Policy) -> AnyArray:
    if len(array) != len(actions):
        raise ValueError(f"the risk has numbers for {len(array)} states, not {len(actions)}")
    return jnp.asarray(array).at[np.arange(len(array)), actions].get(mode="fill")[:, None]


class _Heights(NamedTuple):
    """The values of all states and of each row's entries, which carry no derivative."""

    states: Values
    entries: ByEntry
    capacities: ByEntry

    @staticmethod
    def of(values: Values, successors: AnyArray, capacities: ByEntry) -> _Heights:
        fixed = lax.stop_gradient(values)
        return _Heights(fixed, take(fixed, successors), capacities)

    def poured(self, amount: ByState) -> ByEntry:
        """What each entry gets, if the lowest are filled first."""
        level = self._level(jnp.maximum(lax.stop_gradient(amount), 0))
        full = self._below(level)
        return full + self.shared_at(level, amount - full.sum(-1))

    def shared_at(self, level: ByState, amount: ByState) -> ByEntry:
        """The amount, shared among the entries at this level by their capacities."""
        tied = jnp.where(self.entries == level[..., None], self.capacities, 0)
        total = tied.sum(-1, keepdims=True)
        return tied / jnp.where(total > 0, total, 1) * amount[..., None]

    def _below(self, level: ByState) -> ByEntry:
        return jnp.where(self.entries < level[..., None], self.capacities, 0)

    def _level(self, amount: ByState) -> ByState:
        """The highest entry with some capacity, below which no more than the amount fits."""
        fixed = lax.stop_gradient(self)
        usable = jnp.where(fixed.capacities > 0, fixed.entries, -jnp.inf)
        if usable.shape[-1] <= COMPARED_ROW:
            lower = fixed.entries[..., None, :] < fixed.entries[..., None]
            below = jnp.where(lower, fixed.capacities[..., None, :], 0).sum(-1)
            return jnp.where(below <= amount[..., None], usable, -jnp.inf).max(-1)

        ordered = jnp.sort(fixed.states)

        def halve(turn: AnyArray, rank: AnyArray) -> AnyArray:
            higher = jnp.minimum(rank + (1 << bits - 1 - turn), ordered.size - 1)
            return jnp.where(fixed._below(take(ordered, higher)).sum(-1) <= amount, higher, rank)

        bits = ordered.size.bit_length()
        rank = lax.fori_loop(
            jnp.int32(0), jnp.int32(bits), halve, jnp.zeros(amount.shape, jnp.int32)
        )
        return jnp.where(usable <= take(ordered, rank)[..., None], usable, -jnp.inf).max(-1)
