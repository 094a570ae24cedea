"""What the graph of one component shows without any arithmetic: which states can stay in it for
nothing, which can surely leave it by given exits, and its end components."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from jaxdp.backend import budgets
from jaxdp.backend.sequential import Cells, Variables, each, greater, repeat_while, when
from jaxdp.backend.shapes import Flag, Integer, Scalar
from jaxdp.graph.components import Components
from jaxdp.graph.ledger import Ledger, Outlook


class Capacity(NamedTuple):
    """Upper limits on what any one component holds."""

    states: int
    pairs: int
    entries: int


class Interior:
    """A component's pairs and the edges among its states, both ways. States have numbers from 0.

    As a `Graph`, it has the edges of the `staying` pairs.
    """

    def __init__(self, ledger: Ledger, capacity: Capacity) -> None:
        states, pairs, entries = capacity
        self._ledger, self._size = ledger, Variables(states=0, pairs=0, queued=0, staying=0)
        self.first_pair, self._first_edge = Cells.zeros(states + 1), Cells.zeros(pairs + 1)
        self.owner, self.action = Cells.zeros(pairs), Cells.zeros(pairs)
        #: For each pair: whether it may leave the component; and the least value that it may
        #: leave for, which is -inf if it pays, and NaN if it may lead to a value of -inf.
        self._exits, self._floor = Cells.zeros(pairs, bool), Cells.zeros(pairs, ledger.dtype)
        #: The pairs that stay in the component and pay nothing; and those that a search may use.
        self.staying, self._usable = Cells.zeros(pairs, bool), Cells.zeros(pairs, bool)
        #: The edges into each state form a linked list, which -1 ends.
        self._to, self._pair, self._next = (Cells.zeros(entries) for _ in range(3))
        self._arrival = Cells.zeros(states)
        #: How many of each state's pairs were left by the last `_prune`.
        self.options = Cells.zeros(states)
        #: The states that the last search found, in that order; and the pair by which each was
        #: found, or -1.
        self.queue, self.via = Cells.zeros(states), Cells.zeros(states)

    @property
    def found(self) -> Integer:
        """How many states are in the `queue`."""
        return self._size.queued

    @property
    def can_stay(self) -> Flag:
        return self._size.staying > 0

    def edges(self, node: Integer) -> tuple[Integer, Integer]:
        return self._first_edge[self.first_pair[node]], self._first_edge[self.first_pair[node + 1]]

    def target(self, node: Integer, edge: Integer) -> Integer:
        return jnp.where(self.staying[self._pair[edge]], self._to[edge], node)

    def each_pair(self, node: Integer) -> Callable[[Callable[[Integer], None]], None]:
        return each(self.first_pair[node], self.first_pair[node + 1])

    def _has_edges(self, pair: Integer) -> Flag:
        return self._first_edge[pair + 1] > self._first_edge[pair]

    def load(
        self,
        size: Integer,
        member: Callable[[Integer], Integer],
        number: Cells,
        note: Callable[[Outlook], None],
    ) -> None:
        """`member(i)` is the model's state that has number `i`, and `number` holds `i + 1` for it.
        `note` is shown each pair that may leave or pay, unless it may lead to a value of -inf."""
        ledger, count, edges = self._ledger, self._size, Variables(count=0)
        count.states, count.pairs, count.staying = size, 0, 0

        @each(0, size)
        def _(node: Integer) -> None:
            self._arrival[node] = -1

        @each(0, size)
        def _(node: Integer) -> None:
            state, self.first_pair[node] = member(node), count.pairs

            def add_edge(successor: Integer, chance: Scalar) -> None:
                edge, to = edges.count, greater(number[successor] - 1, 0)
                counts, before = (chance > 0) & (to != node), self._arrival[to]
                self._to[edge], self._pair[edge], self._next[edge] = to, count.pairs, before
                self._arrival[to], edges.count = jnp.where(counts, edge, before), edge + counts

            @ledger.each_action(state)
            def _(action: Integer) -> None:
                pair = count.pairs
                self.owner[pair] = node
                self.action[pair] = action
                self._first_edge[pair] = edges.count
                ahead = ledger.outlook(state, action, lambda to: number[to] > 0, add_edge)
                self.staying[pair] = stays = (ahead.reward == 0) & (ahead.leaving == 0)
                when(~stays & ~ahead.is_doomed)(lambda: note(ahead))
                floor = jnp.where(ahead.reward == 0, ahead.least, -jnp.inf)
                self._floor[pair] = jnp.where(ahead.is_doomed, jnp.nan, floor)
                self._exits[pair] = ahead.leaving > 0
                count.pairs, count.staying = pair + 1, count.staying + stays

        self.first_pair[size], self._first_edge[count.pairs] = count.pairs, edges.count

    def find_staying(self) -> None:
        """Narrow `staying`, from the pairs that stay for one step, to those that can go on so."""
        self._size.staying = self._prune(self.staying)

    def _enqueue(self, node: Integer, condition: Flag) -> None:
        self.queue[self._size.queued] = node  # One past the end, if it is not counted.
        self._size.queued += condition

    def _spread(self, pairs: Cells, reach: Callable[[Integer, Integer], None]) -> None:
        """`reach(pair, its state)` for each of these pairs that may lead to a state in the queue,
        which may grow meanwhile."""
        at = Variables(head=0, edge=0)

        @repeat_while(lambda: at.head < self._size.queued)
        def _() -> None:
            at.head, at.edge = at.head + 1, self._arrival[self.queue[at.head]]

            @repeat_while(lambda: at.edge >= 0)
            def _() -> None:
                pair, at.edge = self._pair[at.edge], self._next[at.edge]
                when(pairs[pair])(lambda: reach(pair, self.owner[pair]))

    def _prune(self, pairs: Cells) -> Integer:
        """Drop the pairs that may lead to a state with none left. Count the states with some."""
        self._size.queued = 0

        @each(0, self._size.states)
        def _(node: Integer) -> None:
            left = Variables(count=0)

            @self.each_pair(node)
            def _(pair: Integer) -> None:
                left.count += pairs[pair]

            self.options[node] = left.count
            self._enqueue(node, left.count == 0)

        def drop(pair: Integer, node: Integer) -> None:
            pairs[pair] = False
            self.options[node] = left = self.options[node] - 1
            self._enqueue(node, left == 0)

        self._spread(pairs, drop)
        return self._size.states - self._size.queued

    def forget_routes(self) -> None:
        @each(0, self._size.states)
        def _(node: Integer) -> None:
            self.via[node] = -1

    def lead_back(self, pairs: Cells) -> None:
        """Extend `via` to the states that these pairs may take to one that has it."""
        self._size.queued = 0
        each(0, self._size.states)(lambda node: self._enqueue(node, self.via[node] >= 0))

        def reach(pair: Integer, node: Integer) -> None:
            @when(self.via[node] < 0)
            def _() -> None:
                self.via[node] = pair
                self._enqueue(node, jnp.array(True))

        self._spread(pairs, reach)

    def find_sure(self, level: Scalar, may_rest: Flag) -> Flag:
        """Find the states that can surely leave for a value of `level` or more, paying nothing on
        the way; at a level of -inf, those that can surely leave at all. If `may_rest`, staying for
        ever will do too. Following `via` achieves it. Returns whether the search was finished."""
        size, usable = self._size.states, self._usable
        search = Variables(rounds=0, stable=False, hopeful=size)

        def finishes(pair: Integer) -> Flag:
            return self._exits[pair] | (may_rest & self.staying[pair])

        @each(0, self._size.pairs)
        def _(pair: Integer) -> None:
            usable[pair] = (self._floor[pair] >= level) & (finishes(pair) | self._has_edges(pair))

        @repeat_while(lambda: ~search.stable & (search.rounds < budgets.MOST_PEELINGS))
        def _() -> None:
            self.forget_routes()

            @each(0, self._size.pairs)
            def _(pair: Integer) -> None:
                node = self.owner[pair]
                first = (self.via[node] < 0) & usable[pair] & finishes(pair)
                self.via[node] = jnp.where(first, pair, self.via[node])

            self.lead_back(usable)
            search.rounds, search.stable = search.rounds + 1, self.found == search.hopeful

            @when(~search.stable)
            def _() -> None:
                @each(0, self._size.pairs)
                def _(pair: Integer) -> None:
                    usable[pair] &= self.via[self.owner[pair]] >= 0

                search.hopeful = self._prune(usable)

        return search.stable

    def find_end_components(
        self, components: Components, is_open: Callable[[Integer], Flag]
    ) -> Flag:
        """Narrow `staying` to the sets of open states that can stay among themselves and all reach
        each other. Those with `options` are then in such a set, which is one of the `components`.
        Returns whether the search was finished. It overwrites the `queue`."""
        search = Variables(rounds=0, stable=False)

        @each(0, self._size.pairs)
        def _(pair: Integer) -> None:
            self.staying[pair] &= self._has_edges(pair) & is_open(self.owner[pair])

        @repeat_while(lambda: ~search.stable & (search.rounds < budgets.MOST_PEELINGS))
        def _() -> None:
            self.find_staying()
            search.rounds, search.stable = search.rounds + 1, True

            @when(self.can_stay)
            def _() -> None:
                components.find(self, self._size.states)

                @each(0, self._first_edge[self._size.pairs])
                def _(edge: Integer) -> None:
                    pair = self._pair[edge]
                    crosses = components.start_of(self.owner[pair]) != components.start_of(
                        self._to[edge]
                    )
                    search.stable &= ~(crosses & self.staying[pair])
                    self.staying[pair] &= ~crosses

        return search.stable
