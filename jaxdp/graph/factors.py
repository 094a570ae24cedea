"""The equation `x = b + P x` of a chain that ends, solved by eliminating one state at a time.

This is Gaussian elimination in the form of Grassmann, Taksar and Heyman. A pivot is found as the
sum of the chances of leaving a state, not as 1 less the chance of staying. Nothing is subtracted,
so every number keeps nearly all its digits, however slowly the chain mixes.
"""

from typing import Protocol

import jax.numpy as jnp
import numpy as np

from jaxdp.backend import budgets
from jaxdp.backend.sequential import Cells, Index, Variables, each, repeat_while, when
from jaxdp.backend.shapes import Integer, Number, Scalar
from jaxdp.graph.components import Components, Graph


class Walk(Graph, Protocol):
    """A graph with chances. Only the ratios among a node's chances matter, and `b` scales along."""

    def chance(self, node: Integer, edge: Integer) -> Scalar: ...

    def ending(self, node: Integer) -> Scalar:
        """The chance of following no edge."""


class Factors:
    """The triangular factors of `I - P`, for each of its strongly connected components.

    Row `i` belongs to the node `components.order[i]`. The factors hold at most `room` numbers.
    """

    def __init__(self, components: Components, capacity: int, room: int, dtype: np.dtype) -> None:
        self.components, self._room, self._zero = components, room, jnp.zeros((), dtype)
        self._place = Cells.zeros(capacity)
        #: Row `i` has the multiples of earlier rows that were added to it from `_lower[i]`, and
        #: its chances of later ones, divided by its pivot, from `_upper[i]` to `_lower[i + 1]`.
        self._lower, self._upper = Cells.zeros(capacity + 1), Cells.zeros(capacity)
        self._columns, self._numbers = Cells.zeros(room), Cells.zeros(room, dtype)
        #: Each row's chance of leaving its node, and the share of that which leaves the component.
        self._pivot, self._leak = Cells.zeros(capacity, dtype), Cells.zeros(capacity, dtype)
        #: The row that is being worked on, and the later columns that it has.
        self._row, self._later = Cells.zeros(capacity, dtype), Cells.zeros(capacity + 1)
        #: Whether the last `factorise` finished; if not, whether the walk may never end; and the
        #: roundings that it made, which also measure its work.
        self.outcome = Variables(complete=False, singular=False, roundings=self._zero)

    def factorise(self, walk: Walk, size: Index, allowance: Number) -> None:
        """Give up past about `allowance` operations for each node."""
        outcome, at = self.outcome, Variables(row=0, start=0, stop=0)
        outcome.complete, outcome.singular, outcome.roundings = True, False, 0
        self.components.find(walk, size)

        @each(0, size)
        def _(node: Integer) -> None:
            self._place[node] = -1

        @repeat_while(lambda: outcome.complete & (at.row < size))
        def _() -> None:
            @when(at.row == at.stop)
            def _() -> None:
                at.start, at.stop = at.row, self.components.stop[at.row]
                self._arrange(walk, at.start, at.stop)

            self._eliminate(walk, at.row, at.start)
            at.row += 1
            budget = allowance * (at.row + budgets.HEAD_START).astype(self._zero.dtype)
            outcome.complete &= ~outcome.singular & (outcome.roundings <= budget)

    def _arrange(self, walk: Walk, start: Integer, stop: Integer) -> None:
        """Order a component by a breadth-first search, with the deepest nodes first.

        A row then refers to few earlier ones, and a node that many lead back to comes last.
        """
        order, place = self.components.order, self._place
        queue = Variables(head=stop - 1, tail=stop - 1)
        place[order[stop - 1]] = stop - 1

        @repeat_while(lambda: queue.tail > start)
        def _() -> None:
            node = order[queue.head]
            queue.head -= 1

            @each(*walk.edges(node))
            def _(edge: Integer) -> None:
                target = walk.target(node, edge)

                @when(place[target] < 0)
                def _() -> None:
                    queue.tail -= 1
                    order[queue.tail], place[target] = target, queue.tail

    def _eliminate(self, walk: Walk, i: Integer, start: Integer) -> None:
        """Replace each step from row `i` to an earlier row by that row's own steps."""
        node, row, outcome = self.components.order[i], self._row, self.outcome
        now = Variables(leak=walk.ending(node), earliest=i, later=0, used=self._lower[i], work=0)

        def add(column: Integer, chance: Scalar) -> None:
            before = row[column]
            row[column], self._later[now.later] = before + chance, column
            now.later += (column > i) & (before == 0) & (chance > 0)

        def store(column: Integer, number: Scalar) -> None:
            self._columns[now.used], self._numbers[now.used] = column, number
            now.used += 1

        @each(*walk.edges(node))
        def _(edge: Integer) -> None:
            column, chance = self._place[walk.target(node, edge)], walk.chance(node, edge)
            inside = column >= start
            now.leak += jnp.where(inside, 0, chance)
            now.earliest = jnp.minimum(now.earliest, jnp.where(inside, column, i))
            now.work += 2
            add(jnp.where(inside, column, i), chance)

        @each(now.earliest, i)
        def _(j: Integer) -> None:
            chance = row[j]

            @when(chance > 0)
            def _() -> None:
                row[j], first, last = 0, self._upper[j], self._lower[j + 1]
                store(j, chance)
                now.leak += chance * self._leak[j]
                now.work += last - first + 6
                each(first, last)(lambda k: add(self._columns[k], chance * self._numbers[k]))

        row[i], self._upper[i], total = 0, now.used, Variables(pivot=now.leak)

        @each(0, now.later)
        def _(k: Integer) -> None:
            total.pivot += row[self._later[k]]

        @each(0, now.later)
        def _(k: Integer) -> None:
            column = self._later[k]
            store(column, row[column] / total.pivot)
            row[column] = 0

        self._pivot[i], self._leak[i] = total.pivot, now.leak / total.pivot
        self._lower[i + 1] = now.used
        # Passing over columns rounds nothing, but takes time too.
        outcome.roundings += now.work + 2 * now.later + 6 + (i - now.earliest) // 4
        outcome.singular, outcome.complete = ~(total.pivot > 0), now.used <= self._room

    def _combination(self, x: Cells, first: Integer, last: Integer) -> Scalar:
        total = Variables(sum=self._zero)

        @each(first, last)
        def _(k: Integer) -> None:
            total.sum += self._numbers[k] * x[self.components.order[self._columns[k]]]

        return total.sum

    def solve(self, walk: Walk, size: Index, x: Cells) -> None:
        """Turn `b`, which `x` holds, into the solution of `x = b + P x`."""
        order, at = self.components.order, Variables(start=0)

        @repeat_while(lambda: at.start < size)
        def _() -> None:
            start, stop = at.start, self.components.stop[at.start]
            at.start = stop

            @each(start, stop)
            def _(i: Integer) -> None:
                node = order[i]
                total = Variables(
                    sum=x[node] + self._combination(x, self._lower[i], self._upper[i])
                )

                @each(*walk.edges(node))
                def _(edge: Integer) -> None:
                    target = walk.target(node, edge)
                    solved = self._place[target] < start
                    total.sum += jnp.where(solved, walk.chance(node, edge) * x[target], 0)

                x[node] = total.sum / self._pivot[i]

            @each(start + 1, stop)
            def _(count: Integer) -> None:
                i = start + stop - 1 - count
                x[order[i]] += self._combination(x, self._upper[i], self._lower[i + 1])

    def solve_transposed(self, walk: Walk, size: Index, x: Cells) -> None:
        """The same for `x = b + x P`: the steps of `solve`, in reverse."""
        order, at = self.components.order, Variables(stop=jnp.int32(size))

        def spread(amount: Scalar, first: Integer, last: Integer) -> None:
            @each(first, last)
            def _(k: Integer) -> None:
                x[order[self._columns[k]]] += self._numbers[k] * amount

        @repeat_while(lambda: at.stop > 0)
        def _() -> None:
            start, stop = self.components.start_of(order[at.stop - 1]), at.stop
            at.stop = start
            each(start, stop - 1)(lambda i: spread(x[order[i]], self._upper[i], self._lower[i + 1]))

            @each(start, stop)
            def _(count: Integer) -> None:
                i = start + stop - 1 - count
                node = order[i]
                x[node] = amount = x[node] / self._pivot[i]
                spread(amount, self._lower[i], self._upper[i])

                @each(*walk.edges(node))
                def _(edge: Integer) -> None:
                    target = walk.target(node, edge)
                    unsolved = self._place[target] < start
                    x[target] += jnp.where(unsolved, walk.chance(node, edge) * amount, 0)
