"""The best values of a `Block`, and a bound for each. `docs/bounds.md` derives the bounds.

Policy iteration evaluates by elimination, and improves by Gauss-Seidel passes. Where elimination
is too dear, the passes do all the work.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from jaxdp.backend import budgets
from jaxdp.backend.arrays import least_relative
from jaxdp.backend.sequential import Cells, Variables, each, greater, lesser, repeat_while, when
from jaxdp.backend.shapes import Flag, Integer, Number, Scalar
from jaxdp.graph.block import Block, Following
from jaxdp.graph.factors import Factors
from jaxdp.graph.interior import Capacity


class Aim(NamedTuple):
    """When to stop: at the larger of two tolerances."""

    absolute: Number
    relative: Number
    #: `absolute` shrinks with the values if they are all below 1, unless this is 1.
    least_size: Number
    #: The most passes over one block without elimination.
    passes: int | Integer
    #: As for `Factors.factorise`, before any pass is made.
    allowance: Number


class BlockSolver:
    def __init__(self, block: Block, factors: Factors, capacity: Capacity, aim: Aim) -> None:
        self.block, self.ledger, self._factors, self._aim = block, block.ledger, factors, aim
        dtype, zero, nodes = block.ledger.dtype, block.ledger.zero, capacity.states
        self.values, self.errors = Cells.zeros(nodes, dtype), Cells.zeros(nodes, dtype)
        #: For the proof: what each pair needs beyond its successors' errors, and its rounding;
        #: each node's errors so far, its room to spare, and its pair that needs most.
        self._need, self._noise = (Cells.zeros(capacity.pairs, dtype) for _ in range(2))
        self._bound, self._room = Cells.zeros(nodes, dtype), Cells.zeros(nodes, dtype)
        self._neediest = Cells.zeros(nodes)
        self._now = Variables(
            passes=0,
            share=zero,
            largest=zero + aim.least_size,
            # Whether the factors are those of the policy at hand, and whether they ever were.
            factorised=False,
            eliminating=False,
        )

    def _each_node(self, body: Callable[[Integer], None]) -> None:
        each(0, self.block.size.nodes)(body)

    def _allowed(self, size: Scalar) -> Scalar:
        """This block's part of the tolerance, for a value of that size."""
        aim, now = self._aim, self._now
        relative = aim.relative * greater(size, least_relative(size.dtype))
        tolerance = greater(relative, aim.absolute * lesser(now.largest, 1))
        return now.share * tolerance + self.ledger.underflow

    def _may_go_on(self) -> Flag:
        most = jnp.where(self._now.eliminating, budgets.MAX_STEPS, self._aim.passes)
        return (self._now.passes < most) & (self.ledger.outcome.status == 0)

    def solve(self, share: Scalar) -> None:
        """From the block's policy, which must end. Errors should take this share of the tolerance."""
        ledger, now = self.ledger, self._now
        now.share, now.passes, now.factorised, now.eliminating = share, 0, False, False
        attempt = Variables(caution=ledger.zero + budgets.FIRST_CAUTION, done=False)

        @self._each_node
        def _(node: Integer) -> None:
            self.values[node] = 0

        @repeat_while(lambda: ~attempt.done & self._may_go_on())
        def _() -> None:
            self._iterate(
                self.block.policy, self.values, self._gain, lambda: self._improve(attempt.caution)
            )
            exact = now.factorised
            attempt.done = self._bound_chain() <= 1

            @when(~attempt.done)
            def _() -> None:
                excess = self._bound_by_residuals()
                attempt.done = exact | (excess <= 1) | (attempt.caution * share < ledger.roundoff)
                attempt.caution /= 4 * excess

        ledger.fail(~attempt.done)
        ledger.outcome.steps = greater(ledger.outcome.steps, now.passes)

    def _gain(self, node: Integer, pair: Integer) -> Scalar:
        return self.block.gain[pair]

    def _iterate(
        self,
        policy: Cells,
        values: Cells,
        pay: Callable[[Integer, Integer], Scalar],
        one_pass: Callable[[], Flag],
    ) -> None:
        """Policy iteration, for the pay of a node's pair. `one_pass` improves the values and the
        policy, and says whether there was nothing to improve."""
        block, factors, now = self.block, self._factors, self._now
        walk, size, loop = Following(block, policy), block.size, Variables(settled=False)

        @repeat_while(lambda: ~loop.settled & self._may_go_on())
        def _() -> None:
            @when(~now.factorised)
            def _() -> None:
                spent = now.passes.astype(values.contents.dtype) * size.edges / size.nodes
                factors.factorise(walk, size.nodes, self._aim.allowance + spent / 4)
                # Improving a policy that ends gives one that ends, unless some loop gains.
                self.ledger.fail(factors.outcome.singular & now.eliminating)
                now.factorised = now.eliminating = factors.outcome.complete

            @when(now.factorised)
            def _() -> None:
                @self._each_node
                def _(node: Integer) -> None:
                    values[node] = pay(node, policy[node])

                factors.solve(walk, size.nodes, values)

            most = jnp.where(
                now.eliminating, budgets.PASSES_A_POLICY, now.passes + budgets.FIRST_PASSES
            )
            last, loop.settled = now.passes + most, False

            @repeat_while(lambda: ~loop.settled & (now.passes < last) & self._may_go_on())
            def _() -> None:
                loop.settled = one_pass()
                now.passes += 1

            loop.settled &= now.factorised | ~now.eliminating

        self.ledger.fail(~loop.settled)

    def _improve(self, caution: Scalar) -> Flag:
        block, now, values, zero = self.block, self._now, self.values, self.ledger.zero
        seen = Variables(switched=False, moved=False)
        # The values of a chain are left as elimination found them, for `_bound_chain`.
        untouched = now.factorised & (block.size.pairs == block.size.nodes)

        @self._each_node
        def _(node: Integer) -> None:
            current, before = block.policy[node], values[node]
            best = Variables(value=-self.ledger.infinity, pair=current, size=zero, held=zero)

            @block.each_pair(node)
            def _(pair: Integer) -> None:
                ahead, size = block.expect(pair, values)
                value = block.gain[pair] + ahead
                wins = value > best.value
                best.pair, best.size = (
                    jnp.where(wins, pair, best.pair),
                    jnp.where(wins, size, best.size),
                )
                best.value = greater(value, best.value)
                best.held = jnp.where(pair == current, value, best.held)

            size = best.size + block.magnitude[best.pair]
            noise = self.ledger.rounding * size
            switches = best.value > best.held + noise
            block.policy[node] = jnp.where(switches, best.pair, current)
            values[node] = jnp.where(untouched, before, best.value)
            now.largest = greater(now.largest, jnp.abs(best.value))
            seen.switched |= switches
            seen.moved |= jnp.abs(best.value - before) > greater(
                noise, caution * self._allowed(size)
            )

        self.ledger.fail(~(now.largest < jnp.inf))
        now.factorised &= ~seen.switched
        return jnp.where(now.eliminating, ~seen.switched, ~seen.moved)

    def _excess(self) -> Scalar:
        """The most that any error is, as a multiple of what is allowed."""
        worst = Variables(ratio=self.ledger.zero)

        @self._each_node
        def _(node: Integer) -> None:
            ratio = self.errors[node] / self._allowed(jnp.abs(self.values[node]))
            worst.ratio = greater(ratio, worst.ratio)

        return worst.ratio

    def _bound_chain(self) -> Scalar:
        """Without a choice, each rounding of the elimination changes a value by at most twice its
        own share of what the value would be with every reward positive. Returns the `_excess`."""
        block, ledger, factors = self.block, self.ledger, self._factors
        roundings = factors.outcome.roundings
        share = 2.1 * (block.size.nodes * ledger.rounding + roundings * ledger.roundoff)
        holds = self._now.factorised & (block.size.pairs == block.size.nodes) & (share < 0.01)
        lost = ledger.underflow * roundings * (1 + self._now.largest)

        @self._each_node
        def _(node: Integer) -> None:
            self.errors[node] = jnp.where(holds, share * block.magnitude[node] + lost, jnp.inf)

        excess = Variables(ratio=ledger.infinity)

        @when(holds)
        def _() -> None:
            factors.solve(Following(block, block.policy), block.size.nodes, self.errors)
            excess.ratio = self._excess()

        return excess.ratio

    def _bound_by_residuals(self) -> Scalar:
        """Find errors `w` such that no pair improves on `values + w`, and the policy improves on
        `values - w`. They are the best values of a model whose rewards are the residuals, with some
        room to spare. Returns the `_excess`."""
        block, roughness = self.block, self._measure_residuals()

        @self._each_node
        def _(node: Integer) -> None:
            size = self._room[node]
            self._room[node] = self.ledger.rounding * size + roughness * self._allowed(size)
            self._bound[node], self._neediest[node] = 0, block.policy[node]

        def pay(node: Integer, pair: Integer) -> Scalar:
            return self._need[pair] + self._room[node]

        # A chain keeps the bound that it has, if it mixes too slowly for this one.
        has_other = self.errors[0] < jnp.inf
        status = self.ledger.outcome.status
        self._iterate(self._neediest, self._bound, pay, self._lift)
        proved = self.ledger.outcome.status == 0
        self.ledger.outcome.status = jnp.where(has_other, status, self.ledger.outcome.status)
        self._now.factorised = False

        @each(0, jnp.where(proved, block.size.nodes, 0))
        def _(node: Integer) -> None:
            self.errors[node] = lesser(self._bound[node], self.errors[node])

        return self._excess()

    def _measure_residuals(self) -> Scalar:
        """Fill in what each pair needs, leave each node's size in `_room`, and make the first of
        its tied pairs its policy. Returns the largest residual, as a share of what is allowed."""
        block, ledger, now = self.block, self.ledger, self._now
        worst = Variables(residual=ledger.zero)

        @self._each_node
        def _(node: Integer) -> None:
            best = Variables(lead=-ledger.infinity, size=ledger.zero, first=block.first_pair[node])

            @block.each_pair(node)
            def _(pair: Integer) -> None:
                ahead, size = block.expect(pair, self.values)
                lead, size = (
                    block.gain[pair] + ahead - self.values[node],
                    size + block.magnitude[pair],
                )
                self._noise[pair] = noise = ledger.rounding * size + 4 * ledger.roundoff * jnp.abs(
                    lead
                )
                self._need[pair] = lead + noise
                best.size, best.lead = (
                    jnp.where(lead > best.lead, size, best.size),
                    greater(lead, best.lead),
                )

            tied = best.lead - jnp.abs(best.lead) - ledger.rounding * best.size

            @repeat_while(lambda: self._need[best.first] < tied)
            def _() -> None:
                best.first += 1

            need = self._need[best.first]
            self._need[best.first] = greater(need, 2 * self._noise[best.first] - need)
            now.factorised &= block.policy[node] == best.first
            block.policy[node], self._room[node] = best.first, best.size
            unexplained = jnp.abs(best.lead) - ledger.rounding * best.size
            worst.residual = greater(unexplained / self._allowed(best.size), worst.residual)

        return worst.residual

    def _lift(self) -> Flag:
        """Raise each error that is too small. A pass that raises none is the proof."""
        block, ledger, seen = (
            self.block,
            self.ledger,
            Variables(raised=False, switched=False, most=self.ledger.zero),
        )

        @self._each_node
        def _(node: Integer) -> None:
            most = Variables(need=-ledger.infinity, pair=0)

            @block.each_pair(node)
            def _(pair: Integer) -> None:
                ahead, size = block.expect(pair, self._bound)
                need = self._need[pair] + (ahead + ledger.rounding * size)
                most.pair, most.need = (
                    jnp.where(need > most.need, pair, most.pair),
                    greater(need, most.need),
                )

            @when(~(most.need < self._bound[node]))
            def _() -> None:
                seen.raised, seen.switched = (
                    True,
                    seen.switched | (most.pair != self._neediest[node]),
                )
                self._bound[node], self._neediest[node] = most.need + self._room[node], most.pair
                # Past this, the rounding of an error outgrows its room.
                ledger.fail(~(most.need * ledger.rounding < self._room[node]))

        self._now.factorised &= ~seen.switched
        return ~seen.raised
