"""A stored model's transitions, read one at a time."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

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
type Visit = Callable[[Integer, Scalar], None]


#: By the structure of a form, which alone decides it.
_ENTRIES_KEPT: dict[object, Literal["dense", "sparse"] | None] = {}


def kind_of_entries(form: Form) -> Literal["dense", "sparse"] | None:
    """How the form stores its entries, if it does."""
    if (key := jax.tree.structure(form)) not in _ENTRIES_KEPT:
        entries = jax.eval_shape(lambda form: form._entries(), form)
        _ENTRIES_KEPT[key] = entries and ("dense" if entries.successors is None else "sparse")
    return _ENTRIES_KEPT[key]


def can_list(pairs: Pairs, *, dense: bool = False) -> bool:
    """Whether the transitions are stored, sparsely unless `dense`, on a device for such reading."""
    if not (isinstance(pairs, Table) and pairs.tuning.sequential):
        return False
    kind = kind_of_entries(pairs.form)
    numbered = sum(map(np.size, jax.tree.leaves(pairs.form))) <= MAX_INDEX
    return (kind == "sparse" or (kind == "dense" and dense)) and numbered


class Listing(Record):
    """It is also the `Graph` of the states under all actions."""

    entries: Entries
    #: One past each state's last allowed action; 0 if it is terminal.
    actions: Policy

    @staticmethod
    def of(pairs: Pairs, stops: StateMask | None = None) -> Listing:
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

    def _in_rows(self, place: Integer) -> tuple[Integer, Scalar]:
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
        in_tail = item(tail.starts, state + 1) - item(tail.starts, state)
        return jnp.where(count > 0, -in_tail, 0), count

    def transition(self, state: Integer, edge: Integer) -> tuple[Integer, Scalar]:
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

    def action_of(self, state: Integer, edge: Integer) -> Integer:
        action, tail = edge // self.shape[2], self.entries.tail
        if tail is None:
            return action
        return jnp.where(edge < 0, item(tail.actions, item(tail.starts, state + 1) + edge), action)

    def target(self, state: Integer, edge: Integer) -> Integer:
        target, chance = self.transition(state, edge)
        return jnp.where((chance > 0) & (target != END), target, state)


class Targets(NamedTuple):
    """The `Graph` of a listing, in a third of the memory. A search waits mostly for that."""

    listing: Listing
    #: Of the padded rows' entries, and then of the tail's.
    targets: Int[Array, " entries"]

    @staticmethod
    def of(listing: Listing) -> Targets:
        successors, chances, ends, tail = listing.entries
        own, slot = (lax.broadcasted_iota(jnp.int32, listing.shape, axis) for axis in (0, 2))
        counts = chances > 0 if ends is None else (chances > 0) & ~ends
        targets = jnp.where(counts, slot if successors is None else successors, own).ravel()
        if tail is not None:
            beyond = jnp.where(tail.probabilities > 0, tail.successors, tail.states)
            targets = jnp.concatenate([targets, beyond])
        return Targets(listing, targets)

    def edges(self, state: Integer) -> tuple[Index, Index]:
        return self.listing.edges(state)

    def target(self, state: Integer, edge: Integer) -> Integer:
        (size, actions, width), tail = self.listing.shape, self.listing.entries.tail
        first = state * actions * width
        if tail is not None:
            after_tail = size * actions * width + item(tail.starts, state + 1)
            first = jnp.where(edge < 0, after_tail, first)
        return item(self.targets, first + edge)
