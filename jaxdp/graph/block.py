"""What is left of a component for arithmetic: a small model of its own, whose exits are folded into
its rewards, and in which no set of states can be kept to for nothing."""

from collections.abc import Callable

import jax.numpy as jnp

from jaxdp.backend.sequential import Cells, Variables, each, when
from jaxdp.backend.shapes import Flag, Integer, Scalar
from jaxdp.graph.interior import Capacity
from jaxdp.graph.ledger import Ledger, Outlook


class Block:
    """Its nodes are states, or whole end components. A pair is taken again until it leaves its
    node, so none leads back to it; and staying for ever is a pair that ends, and pays 0."""

    def __init__(self, ledger: Ledger, capacity: Capacity) -> None:
        nodes, pairs, entries = capacity
        self.ledger, self.size = ledger, Variables(nodes=0, pairs=0, edges=0, rests=False)
        self.first_pair, self.first_edge = Cells.zeros(nodes + 1), Cells.zeros(pairs + 1)
        #: For each pair: what it earns at once or by leaving; the magnitude of those terms, which
        #: sets their rounding; and its chance of leaving.
        self.gain, self.magnitude, self.leak = (Cells.zeros(pairs, ledger.dtype) for _ in range(3))
        #: The most that each pair can leave for; infinite if it may pay more than nothing.
        self.ceiling = Cells.zeros(pairs, ledger.dtype)
        #: The pair of the `Interior` that each came from.
        self.origin = Cells.zeros(pairs)
        self.to, self.chances = Cells.zeros(entries), Cells.zeros(entries, ledger.dtype)
        self.policy = Cells.zeros(nodes)

    def clear(self) -> None:
        self.size.nodes, self.size.pairs, self.size.edges = 0, 0, 0

    def add_node(self) -> None:
        size = self.size
        size.nodes, size.rests = size.nodes + 1, False
        self.first_pair[size.nodes] = size.pairs

    def add_pair(
        self, state: Integer, action: Integer, origin: Integer, is_first: Flag, number: Cells
    ) -> Outlook:
        """Give the last node a pair of the model, which `is_first` makes its policy. `number`
        holds each state's node plus 1, or 0 if the state is solved."""
        ledger, size, moving = self.ledger, self.size, Variables(chance=self.ledger.zero)
        node, pair, first = size.nodes - 1, size.pairs, size.edges

        def add_edge(successor: Integer, chance: Scalar) -> None:
            to = number[successor] - 1
            self.to[size.edges], self.chances[size.edges] = to, chance
            size.edges += (chance > 0) & (to != node)
            moving.chance += jnp.where(to != node, chance, 0)

        ahead = ledger.outlook(state, action, lambda to: number[to] > 0, add_edge)
        total = moving.chance + ahead.leaving
        loops = total == 0
        ledger.fail(loops & ledger.may_gain(ahead.reward))
        rests = (
            loops & (ahead.reward == 0) & (is_first | ~size.rests) & (not ledger.problem.must_end)
        )
        kept = rests | ~(loops | ahead.is_doomed)
        size.edges, size.rests = jnp.where(kept, size.edges, first), size.rests | rests

        @when(kept)
        def _() -> None:
            divisor, lost = jnp.where(loops, 1, total), ledger.underflow / ledger.rounding
            self.gain[pair], self.origin[pair] = ahead.total / divisor, origin
            self.magnitude[pair] = (ahead.magnitude + lost) / divisor
            self.leak[pair] = jnp.where(loops, 1, ahead.leaving / divisor)
            capped = (ahead.reward <= 0) & (ledger.cancelled == 0)
            self.ceiling[pair] = jnp.where(capped, jnp.where(loops, 0, ahead.greatest), jnp.inf)
            self.policy[node] = jnp.where(is_first, pair, self.policy[node])
            size.pairs = self.first_pair[node + 1] = pair + 1
            self.first_edge[pair + 1] = size.edges

            @each(first, size.edges)
            def _(edge: Integer) -> None:
                self.chances[edge] /= divisor

        return ahead

    def each_pair(self, node: Integer) -> Callable[[Callable[[Integer], None]], None]:
        return each(self.first_pair[node], self.first_pair[node + 1])

    def expect(self, pair: Integer, values: Cells) -> tuple[Scalar, Scalar]:
        """The expectation of the values within the block, and that of their magnitudes."""
        sums = Variables(signed=self.ledger.zero, absolute=self.ledger.zero)

        @each(self.first_edge[pair], self.first_edge[pair + 1])
        def _(edge: Integer) -> None:
            term = self.chances[edge] * values[self.to[edge]]
            sums.signed, sums.absolute = sums.signed + term, sums.absolute + jnp.abs(term)

        return sums.signed, sums.absolute


class Following:
    """The `Walk` that a policy makes of a block."""

    def __init__(self, block: Block, policy: Cells) -> None:
        self._block, self.policy = block, policy

    def edges(self, node: Integer) -> tuple[Integer, Integer]:
        pair = self.policy[node]
        return self._block.first_edge[pair], self._block.first_edge[pair + 1]

    def target(self, node: Integer, edge: Integer) -> Integer:
        return self._block.to[edge]

    def chance(self, node: Integer, edge: Integer) -> Scalar:
        return self._block.chances[edge]

    def ending(self, node: Integer) -> Scalar:
        return self._block.leak[self.policy[node]]
