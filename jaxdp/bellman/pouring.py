"""Pouring an amount into each row's entries, the lowest first, each up to its capacity."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jaxdp.backend.arrays import take
from jaxdp.backend.shapes import ByEntry, ByState, Integer, Values


class Vessels:
    """Rows whose entries are as high as their successors' values.

    If `written_out`, every entry is compared with every other, term by term, which XLA makes one
    pass of. Otherwise each row's level is found by bisection.
    """

    def __init__(
        self,
        values: Values,
        successors: Int[Array, "S A K"],
        capacities: ByEntry,
        written_out: bool,
    ) -> None:
        self._values, self._successors, self._capacities = values, successors, capacities
        self._written_out = written_out
        self._heights = take(lax.stop_gradient(values), successors)

    def _entries(self) -> list[tuple[ByState, ByState]]:
        """Each column's heights and capacities."""
        values, columns = lax.stop_gradient(self._values), range(self._capacities.shape[-1])
        capacities = lax.stop_gradient(self._capacities)
        return [(take(values, self._successors[..., k]), capacities[..., k]) for k in columns]

    def _fold(self, combine: Callable[..., ByState], term: Callable[..., ByState]) -> ByState:
        return functools.reduce(combine, [term(*entry) for entry in self._entries()])

    def worth(self, amount: ByState) -> ByState:
        """The sum of what each entry gets, times its height. It has no derivative.

        Any level gives a lower bound on that, and the right one gives it exactly.
        """
        entries = self._entries()

        def at(level: ByState, _: ByState) -> ByState:
            below = (capacity * jnp.minimum(height - level, 0) for height, capacity in entries)
            return functools.reduce(jnp.add, below, amount * level)

        return functools.reduce(jnp.maximum, [at(*entry) for entry in entries])

    def lowest(self) -> ByState:
        """The least height with some capacity, or the greatest of all values if there is none."""
        top = lax.stop_gradient(self._values).max()
        if self._written_out:
            return self._fold(jnp.minimum, lambda height, room: jnp.where(room > 0, height, top))
        return jnp.where(self._capacities > 0, self._heights, top).min(-1)

    def poured(self, amount: ByState) -> ByEntry:
        """What each entry gets."""
        level = self._level(jnp.maximum(lax.stop_gradient(amount), 0))
        full = jnp.where(self._heights < level[..., None], self._capacities, 0)
        return full + self.shared_at(level, amount - total(full, self._written_out))

    def shared_at(self, level: ByState, amount: ByState) -> ByEntry:
        """The amount, shared among the entries at this level by their capacities."""
        tied = jnp.where(self._heights == level[..., None], self._capacities, 0)
        together = total(tied, self._written_out)[..., None]
        return tied / jnp.where(together > 0, together, 1) * amount[..., None]

    def _level(self, amount: ByState) -> ByState:
        """The highest entry with some capacity, below which no more than the amount fits."""
        if self._written_out:
            entries = self._entries()

            def if_reached(level: ByState, capacity: ByState) -> ByState:
                below = sum(jnp.where(height < level, room, 0) for height, room in entries)
                return jnp.where((capacity > 0) & (below <= amount), level, -jnp.inf)

            return functools.reduce(jnp.maximum, [if_reached(*entry) for entry in entries])

        values, capacities = lax.stop_gradient((self._values, self._capacities))
        ordered, bits = jnp.sort(values), values.size.bit_length()

        def halve(turn: Integer, rank: Int[Array, "S A"]) -> Int[Array, "S A"]:
            higher = jnp.minimum(rank + (1 << bits - 1 - turn), values.size - 1)
            is_below = self._heights < take(ordered, higher)[..., None]
            return jnp.where(jnp.where(is_below, capacities, 0).sum(-1) <= amount, higher, rank)

        lowest = jnp.zeros(amount.shape, jnp.int32)
        rank = lax.fori_loop(jnp.int32(0), jnp.int32(bits), halve, lowest)
        reached = (capacities > 0) & (self._heights <= take(ordered, rank)[..., None])
        return jnp.where(reached, self._heights, -jnp.inf).max(-1)


def total(entries: ByEntry, written_out: bool) -> ByState:
    if not written_out:
        return entries.sum(-1)
    return functools.reduce(jnp.add, [entries[..., k] for k in range(entries.shape[-1])])
