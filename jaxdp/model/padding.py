"""Small tables of nearby sizes, padded on the host to one size so that they share their programs.

A further state is a copy of the first, which nothing leads to. A further action is forbidden, and a
further successor has no chance. So the answer in the table's own states is the same, and the bound
covers it. Padding slows a solve, so a process's first few shapes keep programs of their own.
"""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree, Shaped

from jaxdp.backend import Tuning
from jaxdp.backend.convert import is_being_traced
from jaxdp.backend.shapes import AnyArray
from jaxdp.backend.storage import (
    CAREFUL_ROW,
    MOST_PADDED_ENTRIES,
    MOST_PADDED_STATES,
    UNPADDED_SHAPES,
)
from jaxdp.forms.base import Form
from jaxdp.forms.dense import Dense
from jaxdp.forms.payments import Payments
from jaxdp.forms.sparse import FromMatrix, Sparse
from jaxdp.model.pairs import Table

#: The kinds and shapes of the first small forms that this process met.
_unpadded: set[tuple[type, tuple[int, ...]]] = set()


class Size(NamedTuple):
    """The shape of a form's arrays. Its methods cut NumPy's or JAX's arrays down to it, or pad."""

    states: int
    actions: int
    width: int

    @staticmethod
    def of(form: Form) -> Size:
        return Size(*form.shape, form.row_width)

    def by_state[A: AnyArray | None](self, array: A) -> A:
        """For an array whose first axis is the states'."""
        return _resized(array, self.states)

    def by_pair[A: AnyArray | None](self, array: A, fill: float | None = None) -> A:
        """For an array `[S, A, ...]`. Further actions have `fill`, or else copy the first."""
        return self.by_state(_resized(array, self.actions, 1, fill))

    def by_entry[A: AnyArray | None](self, array: A) -> A:
        """For an array `[S, A, K]`. Further entries are 0."""
        return self.by_pair(_resized(array, self.width, 2, 0))

    def form(self, form: Form) -> Form:
        if isinstance(form, Sparse):
            # A successor outside the given states must not become one of the further ones.
            successors = np.asarray(form.successors)
            outside = (successors >= form.shape[0]) & (self.states > form.shape[0])
            inside = np.minimum(successors, self.states - 1)
            form = form._with(successors=np.where(outside, -1, inside))
        return jax.tree.map(self.by_entry, form)

    def table(self, table: Table) -> Table:
        return table._with(
            terminal=self.by_state(table.terminal),
            payments=table.payments and Payments(self.by_entry(table.payments.rows)),
            rewards=self.by_pair(np.asarray(table.rewards).T, -np.inf).T,
            form=self.form(table.form),
        )


def _resized[A: AnyArray | None](
    array: A, length: int, axis: int = 0, fill: float | None = None
) -> A:
    if array is None:
        return array
    given: Shaped[np.ndarray, "..."] = np.asarray(array)
    kept = (slice(None),) * axis + (slice(length),)
    if length <= given.shape[axis]:
        return given[kept]  # type: ignore[return-value]
    shape = (*given.shape[:axis], length - given.shape[axis], *given.shape[axis + 1 :])
    more = given.take([0], axis) if fill is None else np.array(fill, given.dtype)
    return np.concatenate([given, np.broadcast_to(more, shape)], axis)  # type: ignore[return-value]


def shared_size(form: Form, tuning: Tuning, arrays: PyTree) -> Size | None:
    """The size to pad a form and these other arrays to, or None if they stay as they are."""
    if type(form) not in (Dense, Sparse, FromMatrix) or form.shape[0] > MOST_PADDED_STATES:
        return None
    own = Size.of(form)
    if (type(form), own) in _unpadded or not tuning.on_host or is_being_traced():
        return None
    if len(_unpadded) < UNPADDED_SHAPES:
        _unpadded.add((type(form), own))
        return None
    if any(isinstance(x, jax.Array) and x.committed for x in jax.tree.leaves((form, arrays))):
        return None
    if isinstance(form, Dense):
        width = _short_if(own.width, _rounded_up(own.width, 32, 2))
        size = Size(width, _rounded_up(own.actions, 4, 2), width)
    else:  # So few entries cost less than the call does.
        width = _short_if(own.width, _rounded_up(own.width, 4, 4))
        size = Size(_rounded_up(own.states, 64, 4), _rounded_up(own.actions, 4, 4), width)
    return size if np.prod(size) <= MOST_PADDED_ENTRIES else None


def _short_if(own: int, padded: int) -> int:
    """A short row stays short, because the bounds take a long one's rewards as finely averaged."""
    return min(padded, CAREFUL_ROW - 1) if own < CAREFUL_ROW else padded


def _rounded_up(count: int, least: int, factor: int) -> int:
    while least < count:
        least *= factor
    return least
