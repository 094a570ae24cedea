"""Solving a component of several states, once everything that it leads to is solved."""

from collections.abc import Callable

import jax.numpy as jnp

from jaxdp.backend.sequential import Cells, Variables, each, lesser, when
from jaxdp.backend.shapes import Integer, Scalar, StateMask
from jaxdp.backend.storage import factor_room
from jaxdp.graph.block import Block
from jaxdp.graph.block_solver import Aim, BlockSolver
from jaxdp.graph.components import Components
from jaxdp.graph.factors import Factors
from jaxdp.graph.interior import Capacity, Interior
from jaxdp.graph.ledger import Ledger
from jaxdp.graph.plateau import settle_plateau
from jaxdp.graph.survey import Survey


class Cycles:
    """The graph settles what it can, and the rest becomes a `Block` for the `BlockSolver`."""

    def __init__(self, ledger: Ledger, capacity: Capacity, aim: Aim, pays: StateMask) -> None:
        """`pays` are the states that have a reward other than 0."""
        self._pays = pays
        self.ledger, self._interior = ledger, Interior(ledger, capacity)
        self._components = Components(capacity.states)
        room = factor_room(capacity.states, capacity.entries)
        factors = Factors(self._components, capacity.states, room, ledger.dtype)
        self._solver = BlockSolver(Block(ledger, capacity), factors, capacity, aim)
        #: 0 for a state that is solved or lies elsewhere; for the others, 1 more than their
        #: number in the `Interior` or, later, in the `Block`.
        self._number = Cells.zeros(ledger.listing.shape[0])
        #: The open states of the `Interior`, a node of the block at a time.
        self._open, self._count = Cells.zeros(capacity.states), Variables(open=0, found=0, size=0)

    def solve(self, size: Integer, member: Callable[[Integer], Integer], share: Scalar) -> None:
        """The states are `member(0)` to `member(size - 1)`. Their errors may take `share` of the
        tolerance."""
        ledger, number = self.ledger, self._number

        @each(0, size)
        def _(i: Integer) -> None:
            number[member(i)] = i + 1

        # A discount, or a transition that ends the episode, is an exit that no edge shows.
        hidden_exits = (
            ledger.problem.discount is not None or ledger.listing.entries.ends is not None
        )
        if hidden_exits or ledger.listing.shape[1] == 1:
            return self._solve(size, member, share)
        settled = settle_plateau(ledger, size, member, number, self._pays)
        when(~settled)(lambda: self._solve(size, member, share))

    def _solve(self, size: Integer, member: Callable[[Integer], Integer], share: Scalar) -> None:
        ledger, number = self.ledger, self._number
        survey, is_chain = Survey(ledger), ledger.listing.shape[1] == 1
        if is_chain:
            self._build_chain(size, member, survey)
        else:
            self._interior.load(size, member, number, survey.note)
            self._settle_by_graph(size, member, survey)

        @when((self._count.open > 0) & (ledger.outcome.status == 0))
        def _() -> None:
            if not is_chain:
                self._build_block(member)
            self._solver.solve(share)
            if not is_chain:
                self._route()
            self._read_block(size, member)

        @each(0, jnp.where(survey.has_errors, size, 0))
        def _(i: Integer) -> None:
            value, error = ledger.values[member(i)], ledger.errors[member(i)]
            error = (error + survey.inherited(jnp.abs(value) + error)) * (1 + 4 * ledger.roundoff)
            ledger.errors[member(i)] = jnp.where(value == -jnp.inf, 0, error)

    def _close(self, state: Integer, value: Scalar, action: Integer) -> None:
        self.ledger.record(state, value, self.ledger.zero, action)
        self._number[state] = 0

    def _build_chain(
        self, size: Integer, member: Callable[[Integer], Integer], survey: Survey
    ) -> None:
        """With one action, the states all reach the same exits, so no search is needed."""
        ledger = self.ledger
        block = self._solver.block
        exits = Variables(least=self.ledger.infinity, pays=False)
        block.clear()

        @each(0, size)
        def _(i: Integer) -> None:
            block.add_node()
            ahead = block.add_pair(member(i), jnp.int32(0), i, jnp.array(True), self._number)
            exits.least = lesser(exits.least, ahead.least)
            exits.pays = exits.pays | (ahead.reward != 0)
            when(~ahead.is_doomed)(lambda: survey.note(ahead))

        closed, must_end = exits.least == jnp.inf, ledger.problem.must_end
        ledger.fail(closed & survey.gains & (not must_end))
        level = jnp.where(closed, jnp.where(exits.pays | must_end, -jnp.inf, 0), exits.least)
        equal = ~exits.pays & (exits.least == survey.best_exit) & (ledger.cancelled == 0)
        settled = closed | equal | (level == -jnp.inf)
        each(0, jnp.where(settled, size, 0))(lambda i: self._close(member(i), level, jnp.int32(0)))
        self._count.open = jnp.where(settled, 0, size)

    def _settle_by_graph(
        self, size: Integer, member: Callable[[Integer], Integer], survey: Survey
    ) -> None:
        """Close the states that surely get the best exit for nothing, such as those with a chance
        of 1; and then those that cannot surely end. The others are listed in `_open`."""
        ledger, interior, count = self.ledger, self._interior, self._count
        count.open = count.size = size

        @each(0, 2)
        def _(search: Integer) -> None:
            for_best = search == 0
            # Resting is worth 0, so it has no part in a search for more than that.
            may_rest = (
                (count.open > 0)
                & (~for_best | (survey.best_exit <= 0))
                & (not ledger.problem.must_end)
            )
            when(may_rest & interior.can_stay)(interior.find_staying)
            may_rest &= interior.can_stay
            best = jnp.where(may_rest, 0, survey.best_exit)
            attainable = may_rest | ((survey.best_free_exit == best) & (best > -jnp.inf))
            has_best = attainable & ~survey.gains & (ledger.cancelled == 0)

            @when((count.open > 0) & (has_best | ~for_best))
            def _() -> None:
                level = jnp.where(for_best, best, -jnp.inf)
                finished = interior.find_sure(level, may_rest)
                ledger.fail(~finished & ~for_best)

                @each(0, jnp.where(finished, size, 0))
                def _(i: Integer) -> None:
                    state, pair = member(i), interior.via[i]

                    @when((pair >= 0) == for_best)
                    def _() -> None:
                        action = jnp.where(for_best, interior.action[pair], ledger.policy[state])
                        self._close(state, level, action)
                        count.open -= 1
                        # A loop's gains might make up for its costs.
                        ledger.fail(~for_best & survey.gains & (not ledger.problem.must_end))

        @each(0, jnp.where(count.open > 0, interior.found, 0))
        def _(place: Integer) -> None:
            self._open[place] = interior.queue[place]

        self._count.found = interior.found

    def _build_block(self, member: Callable[[Integer], Integer]) -> None:
        """Nodes come in the order in which the search from the exits found them, which suits
        Gauss-Seidel passes. The pair by which it found each makes a policy that ends."""
        ledger, interior, components = self.ledger, self._interior, self._components
        block, number = self._solver.block, self._number
        merging = interior.can_stay

        @when(merging)
        def _() -> None:
            ledger.fail(~interior.find_end_components(components, lambda i: number[member(i)] > 0))

        def each_in_node(first: Integer, body: Callable[[Integer], None]) -> None:
            merged, start = merging & (interior.options[first] > 0), components.start_of(first)
            stop = jnp.where(merged, components.stop[start], start + 1)
            each(start, stop)(lambda place: body(jnp.where(merged, components.order[place], first)))

        # Until all are numbered, the new numbers are negative.
        nodes = Variables(count=0)

        def renumber(i: Integer) -> None:
            number[member(i)] = -nodes.count

        @each(0, self._count.found)
        def _(place: Integer) -> None:
            first = self._open[place]

            @when(number[member(first)] > 0)
            def _() -> None:
                self._open[nodes.count] = first
                nodes.count += 1
                each_in_node(first, renumber)

        @each(0, self._count.size)
        def _(i: Integer) -> None:
            number[member(i)] *= -1

        block.clear()

        @each(0, nodes.count)
        def _(node: Integer) -> None:
            first = self._open[node]
            block.add_node()

            def add_pairs(i: Integer) -> None:
                @interior.each_pair(i)
                def _(pair: Integer) -> None:
                    is_first = pair == interior.via[first]
                    block.add_pair(member(i), interior.action[pair], pair, is_first, number)

            each_in_node(first, add_pairs)

    def _route(self) -> None:
        """In an end component, the other states make their way to the one whose pair was chosen."""
        interior, solver = self._interior, self._solver

        interior.forget_routes()

        @each(0, solver.block.size.nodes)
        def _(node: Integer) -> None:
            pair = solver.block.origin[solver.block.policy[node]]
            interior.via[interior.owner[pair]] = pair

        when(interior.can_stay)(lambda: interior.lead_back(interior.staying))

    def _read_block(self, size: Integer, member: Callable[[Integer], Integer]) -> None:
        interior, solver, is_chain = self._interior, self._solver, self.ledger.listing.shape[1] == 1

        @each(0, size)
        def _(i: Integer) -> None:
            state = member(i)
            node, self._number[state] = self._number[state] - 1, 0

            @when(node >= 0)
            def _() -> None:
                action = jnp.int32(0) if is_chain else interior.action[interior.via[i]]
                self.ledger.record(state, solver.values[node], solver.errors[node], action)
