"""Strongly connected components, by Tarjan's depth-first search."""

from typing import Protocol

import jax.numpy as jnp

from jaxdp.backend.sequential import Cells, Index, Variables, each, repeat_while, when
from jaxdp.backend.shapes import Integer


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
        #: For each node on the search's path: the node, its number, and its next edge.
        self._path, self._number, self._edge = (Cells.zeros(capacity) for _ in range(3))

    def start_of(self, node: Integer) -> Integer:
        """The place at which the node's component starts."""
        return self._mark[node] - self._finished

    def find(self, graph: Graph, size: Index) -> None:
        # Nodes that have left the path, but whose component is still open, wait at the far end
        # of `order`.
        at = Variables(depth=0, seen=0, placed=0, waiting=jnp.int32(size))
        mark, order = self._mark, self.order

        def enter(node: Integer) -> None:
            at.seen += 1
            mark[node] = self._number[at.depth] = at.seen
            self._path[at.depth], self._edge[at.depth] = node, graph.edges(node)[0]
            at.depth += 1

        def close(root: Integer, number: Integer) -> None:
            start = at.placed

            def place(node: Integer) -> None:
                order[at.placed], mark[node] = node, start + self._finished
                at.placed += 1

            @repeat_while(lambda: (at.waiting < size) & (mark[order[at.waiting]] >= number))
            def _() -> None:
                place(order[at.waiting])
                at.waiting += 1

            place(root)
            self.stop[start] = at.placed

        def advance() -> None:
            top = at.depth - 1
            node = self._path[top]
            scan = Variables(edge=self._edge[top], low=mark[node], unseen=-1)
            last = graph.edges(node)[1]

            @repeat_while(lambda: (scan.edge < last) & (scan.unseen < 0))
            def _() -> None:
                target = graph.target(node, scan.edge)
                its_mark = mark[target]
                scan.unseen = jnp.where(its_mark == 0, target, -1)
                scan.low = jnp.where(its_mark == 0, scan.low, jnp.minimum(scan.low, its_mark))
                scan.edge += 1

            # The edge to an unseen node is read again on the way back.
            mark[node], self._edge[top], number = scan.low, scan.edge - 1, self._number[top]
            done = scan.unseen < 0
            at.depth -= done
            when(~done)(lambda: enter(scan.unseen))
            when(done & (scan.low == number))(lambda: close(node, number))

            @when(done & (scan.low < number))
            def _() -> None:
                at.waiting -= 1
                order[at.waiting] = node

        @each(0, size)
        def _(node: Integer) -> None:
            mark[node] = 0

        # Successors tend to have higher numbers, so from the last node down the path stays short.
        @each(0, size)
        def _(count: Integer) -> None:
            root = size - 1 - count
            when(mark[root] == 0)(lambda: enter(root))
            repeat_while(lambda: at.depth > 0)(advance)
