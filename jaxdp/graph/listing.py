"""A stored model's transitions, read one at a time."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxdp.backend import Record
from jaxdp.backend.arrays import in_groups, reduce_groups
from jaxdp.backend.limits import MAX_INDEX
from jaxdp.backend.sequential import Index, each, item
from jaxdp.backend.shapes import Integer, Policy, Scalar, StateMask
from jaxdp.backend.storage import UNROLLED_ENTRIES
from jaxdp.forms.base import Entries, Form
from jaxdp.model import Pairs, Table

#: The successor of a transition that ends the episode.
END = -1

#: Of a transition's successor and its chance. The chance may be 0, and the successor is then any.
Visit: TypeAlias = Callable[[Integer, Policy, Scalar], None]


_entries = jax.jit(lambda form: form._entries())


def shapes_of_entries(form: Form) -> Entries | None:
    return _entries.eval_shape(form)


def can_list(pairs: Pairs, *, dense: bool = False) -> bool:
    """Whether the transitions are stored, sparsely unless `dense`, on a device for such reading."""
    if not (isinstance(pairs, Table) and pairs.tuning.sequential):
        return False
    entries = shapes_of_entries(pairs.form)
    if entries is None or entries.probabilities.size > MAX_INDEX // 2:
        return False
    return dense or entries.successors is not None


class Listing(Record):
    """It is also the `Graph` of the states under all actions."""

    entries: Entries
    #: One past each state's last allowed action; 0 if it is terminal.
    actions: Policy

    @staticmethod
    def of(pairs: Pairs, stops: StateMask | None = None) -> "Listing":
        """For pairs that `can_list`. The states `stops` count as terminal too."""
        assert isinstance(pairs, Table)
        entries, numbers = pairs.form._entries(), jnp.arange(pairs.shape[1], dtype=jnp.int32)
        assert entries is not None
        counts = in_groups(jnp.where(pairs.allowed, numbers[:, None] + 1, 0), 0, pairs.tuning)
        (actions,) = reduce_groups([counts], [0], lambda a, b: (lax.max(*a, *b),), pairs.tuning)
        actions = pairs.if_terminal(0, actions)
        return Listing(entries, actions if stops is None else jnp.where(stops, 0, actions))

    @property
    def shape(self) -> tuple[int, ...]:
        """`(S, A, K)`."""
        return self.entries.probabilities.shape

    @property
    def size(self) -> int:
        """The number of entries, with padding."""
        tail = self.entries.tail
        return self.entries.probabilities.size + (0 if tail is None else tail.states.size)

    def _in_rows(self, place: Integer) -> tuple[Integer, Policy, Scalar]:
        successors, chances, ends, _ = self.entries
        target = place % self.shape[2] if successors is None else item(successors, place)
        if ends is not None:
            target = jnp.where(item(ends, place), END, target)
        return target, item(chances, place)

    def each_transition(self, state: Integer, action: Index) -> Callable[[Visit], None]:
        """`for successor, chance in` the transitions of one pair, whose state is not terminal."""
        (_, actions, width), tail = self.shape, self.entries.tail
        first = (state * actions + action) * width

        def run(visit: Visit) -> None:
            if width <= UNROLLED_ENTRIES:
                for slot in range(width):
                    visit(*self._in_rows(first + slot))
            else:
                each(first, first + width)(lambda place: visit(*self._in_rows(place)))
            if tail is not None:

                @each(item(tail.starts, state), item(tail.starts, state + 1))
                def _(place: Integer) -> None:
                    own = item(tail.actions, place) == action
                    visit(item(tail.successors, place), own * item(tail.probabilities, place))

        return run

    def edges(self, state: Integer) -> tuple[Index, Index]:
        """Those of the tail have negative numbers."""
        tail, count = self.entries.tail, item(self.actions, state) * self.shape[2]
        if tail is None:
            return 0, count
        return jnp.where(
            count > 0, item(tail.starts, state) - item(tail.starts, state + 1), 0
        ), count

    def transition(self, state: Integer, edge: Integer) -> tuple[Integer, Policy, Scalar]:
        """The successor and the chance of one of a state's edges."""
        (_, actions, width), tail = self.shape, self.entries.tail
        target, chance = self._in_rows(state * actions * width + edge)
        if tail is None:
            return target, chance
        place = item(tail.starts, state + 1) + edge
        return (
            jnp.where(edge < 0, item(tail.successors, place), target),
            jnp.where(edge < 0, item(tail.probabilities, place), chance),
        )

    def target(self, state: Integer, edge: Integer) -> Integer:
        target, chance = self.transition(state, edge)
        return jnp.where((chance > 0) & (target != END), target, state)
