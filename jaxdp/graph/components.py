"""Strongly connected components, by Tarjan's depth-first search."""

from collections.abc import Callable
from typing import Protocol

import jax.numpy as jnp

from jaxdp.backend.limits import MAX_INDEX
from jaxdp.backend.sequential import Cells, Index, Variables, each, lesser, repeat_while, when
from jaxdp.backend.shapes import Flag, Integer

#: The mark of a node that is not listed.
_LEFT_OUT = MAX_INDEX


class Graph(Protocol):
    """Nodes that are numbered from 0, each with a run of numbered edges."""

    def edges(self, node: Integer) -> tuple[Index, Index]:
        """The first of the node's edges, and one past the last."""

    def target(self, node: Integer, edge: Integer) -> Integer:
        """Where the edge leads. An edge that does not count leads back to `node`."""


class Components:
    """The sets of nodes that all reach each other, in a graph of at most `capacity` nodes.

    After `find`, `order` lists the nodes a component at a time, and no edge leads to a later
    component. One that starts at place `i` stops before `stop[i]`.
    """

    def __init__(self, capacity: int) -> None:
        self.order, self.stop = Cells.zeros(capacity), Cells.zeros(capacity)
        #: 0 before a node is seen; then the lowest number that it is known to reach; and in the
        #: end its component's start plus `_finished`, which is above all those numbers.
        self._mark, self._finished = Cells.zeros(capacity), capacity + 1
        #: The search's path: three numbers for each node above the present one.
        self._path = Cells.zeros(3 * capacity)

    def start_of(self, node: Integer) -> Integer:
        """The place at which the node's component starts."""
        return self._mark[node] - self._finished

    def find(
        self, graph: Graph, size: Index, matters: Callable[[Integer], Flag] | None = None
    ) -> Integer:
        """Leave out the components that reach no node which `matters`. Returns the nodes listed."""
        mark, order, path = self._mark, self.order, self._path
        # Nodes that have left the path, but whose component is still open, wait at the far end
        # of `order`.
        at = Variables(depth=0, seen=0, placed=0, waiting=jnp.int32(size))
        now = Variables(node=0, number=0, low=0, edge=0, last=0, kept=True)

        def enter(node: Integer) -> None:
            now.node, (now.edge, now.last) = node, graph.edges(node)
            now.number = now.low = mark[node] = at.seen = at.seen + 1
            now.kept = matters is None or matters(node)

        def meet(its_mark: Integer) -> None:
            now.low = lesser(now.low, its_mark)
            now.kept |= (its_mark >= self._finished) & (its_mark != _LEFT_OUT)

        def close() -> None:
            start = at.placed
            final = jnp.where(now.kept, start + self._finished, _LEFT_OUT)

            def place(node: Integer) -> None:
                order[at.placed], mark[node] = node, final
                at.placed += now.kept

            @repeat_while(lambda: (at.waiting < size) & (mark[order[at.waiting]] >= now.number))
            def _() -> None:
                place(order[at.waiting])
                at.waiting += 1

            place(now.node)
            self.stop[start] = at.placed

        def descend(node: Integer) -> None:
            mark[now.node], path[at.depth], path[at.depth + 1] = now.low, now.node, now.edge
            path[at.depth + 2] = jnp.where(now.kept, now.number, -now.number)
            at.depth += 3
            enter(node)

        def ascend() -> None:
            when(now.low == now.number)(close)

            @when(now.low < now.number)
            def _() -> None:
                at.waiting -= 1
                order[at.waiting], mark[now.node] = now.node, now.low

            at.depth -= 3

            @when(at.depth >= 0)
            def _() -> None:
                now.node, now.edge, number = path[at.depth], path[at.depth + 1], path[at.depth + 2]
                # If the child's component is closed, its `low` is above the parent's.
                now.low, now.last = lesser(now.low, mark[now.node]), graph.edges(now.node)[1]
                now.number, now.kept = jnp.abs(number), now.kept | (number > 0)

        def advance() -> None:
            ahead = Variables(node=0, is_new=False)

            @repeat_while(lambda: (now.edge < now.last) & ~ahead.is_new)
            def _() -> None:
                ahead.node = graph.target(now.node, now.edge)
                its_mark = mark[ahead.node]
                ahead.is_new, now.edge = its_mark == 0, now.edge + 1
                meet(jnp.where(its_mark == 0, _LEFT_OUT, its_mark))

            when(ahead.is_new)(lambda: descend(ahead.node))
            when(~ahead.is_new)(ascend)

        @each(0, size)
        def _(node: Integer) -> None:
            mark[node] = 0

        def place_at_once(node: Integer) -> Flag:
            """A short cut, if all the node's successors are finished. Returns whether they are."""
            seen = Variables(least=_LEFT_OUT)

            @each(*graph.edges(node))
            def _(edge: Integer) -> None:
                target = graph.target(node, edge)
                seen.least = lesser(seen.least, jnp.where(target == node, _LEFT_OUT, mark[target]))

            ready = seen.least > 0
            kept = (seen.least != _LEFT_OUT) | (matters is None or matters(node))
            order[at.placed], self.stop[at.placed] = node, at.placed + 1
            mark[node] = jnp.where(kept, at.placed + self._finished, _LEFT_OUT)
            at.placed += ready & kept
            return ready

        # Successors tend to have higher numbers, so from the last node down the path stays short.
        @each(0, size)
        def _(count: Integer) -> None:
            root = size - 1 - count

            @when(mark[root] == 0)
            def _() -> None:
                @when(~place_at_once(root))
                def _() -> None:
                    at.depth = 0
                    enter(root)
                    repeat_while(lambda: at.depth >= 0)(advance)

        return at.placed
