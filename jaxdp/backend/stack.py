"""Several pytrees as one, so that the code for those of one kind is compiled once."""

from collections.abc import Callable, Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import PyTree

from jaxdp.backend.arrays import take
from jaxdp.backend.record import Record, static
from jaxdp.backend.shapes import Integer


class Stack(Record):
    """Members that have the same structure and shapes form a group, stacked on a leading axis."""

    groups: tuple[PyTree, ...]
    #: The numbers of each group's members.
    numbers: tuple[tuple[int, ...], ...] = static()

    @staticmethod
    def of(members: Sequence[PyTree]) -> Stack:
        kinds: dict[Hashable, list[int]] = {}
        for number, member in enumerate(members):
            leaves, structure = jax.tree.flatten(member)
            kind = structure, tuple((np.shape(x), jnp.result_type(x)) for x in leaves)
            kinds.setdefault(kind, []).append(number)
        groups = (
            jax.tree.map(lambda *leaves: jnp.stack(leaves), *(members[i] for i in numbers))
            for numbers in kinds.values()
        )
        return Stack(tuple(groups), tuple(map(tuple, kinds.values())))

    def __len__(self) -> int:
        return sum(map(len, self.numbers))

    def each(self, function: Callable[..., PyTree], *by_member: PyTree) -> Stack:
        """`function(member, ...)` for all. The further arguments have a leading axis of members."""

        def of_group(group: PyTree, numbers: tuple[int, ...]) -> PyTree:
            own = by_member
            if len(self.groups) > 1:
                own = jax.tree.map(lambda array: take(array, np.array(numbers)), by_member)
            return jax.vmap(function, axis_size=len(numbers))(group, *own)

        return self._with(groups=tuple(map(of_group, self.groups, self.numbers, strict=True)))

    def map(self, function: Callable[..., PyTree], *by_member: PyTree) -> PyTree:
        """`each`, for results of one shape, which come back along a leading axis of members."""
        groups = self.each(function, *by_member).groups
        if len(groups) == 1:
            return groups[0]
        order = np.argsort(np.concatenate(self.numbers))
        return jax.tree.map(lambda *parts: take(jnp.concatenate(parts), order), *groups)

    def at[T](self, number: Integer, function: Callable[[PyTree], T]) -> T:
        """`function(member)` for one member."""
        groups, places = np.zeros((2, len(self)), np.int32)
        for group, numbers in enumerate(self.numbers):
            groups[list(numbers)], places[list(numbers)] = group, range(len(numbers))
        place = take(places, number)

        def way(group: PyTree) -> Callable[[], T]:
            return lambda: function(
                jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, place, 0, False), group)
            )

        return lax.switch(take(groups, number), list(map(way, self.groups)))
