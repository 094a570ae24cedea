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
from jaxdp.graph.levelling import raise_above_all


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


#: The stages. Each solves a model with the block's transitions and its own rewards: the real ones;
#: what the elimination of a chain may have rounded away; and the residuals of the values.
_VALUES, _CHAIN_ERRORS, _ERRORS, _DONE = range(4)


class BlockSolver:
    """After `solve`, it holds each node's value and error, and the block holds their policy."""

    def __init__(self, block: Block, factors: Factors, capacity: Capacity, aim: Aim) -> None:
        self.block, self.ledger, self._factors, self._aim = block, block.ledger, factors, aim
        dtype, zero, nodes = block.ledger.dtype, block.ledger.zero, capacity.states
        self.values, self.errors = Cells.zeros(nodes, dtype), Cells.zeros(nodes, dtype)
        #: The present stage's solution and policy.
        self._x, self._policy = Cells.zeros(nodes, dtype), Cells.zeros(nodes)
        #: The policy that `values` belong to, before any tie is broken another way.
        self._found = Cells.zeros(nodes)
        #: What each pair needs beyond its successors' errors, and the rounding in that; and the
        #: room to spare in each node's error.
        self._need, self._noise = (Cells.zeros(capacity.pairs, dtype) for _ in range(2))
        self._room = Cells.zeros(nodes, dtype)
        self._now = Variables(
            stage=_DONE,
            passes=0,
            failed=False,
            # The block's share of the tolerance, and the share of that by which values may move.
            share=zero,
            caution=zero,
            largest=zero + aim.least_size,
            # Whether the factors are those of `_policy`, and whether the last ones were complete.
            factorised=False,
            eliminating=False,
            # Whether the residuals gave no useful bound, so the policy is taken for a chain.
            levelling=False,
        )

    def _each_node(self, body: Callable[[Integer], None]) -> None:
        each(0, self.block.size.nodes)(body)

    def _allowed(self, size: Scalar) -> Scalar:
        """This block's part of the tolerance, for a value of that size."""
        aim, now = self._aim, self._now
        relative = aim.relative * greater(size, least_relative(size.dtype))
        tolerance = greater(relative, aim.absolute * lesser(now.largest, 1))
        return now.share * tolerance + self.ledger.underflow

    def solve(self, share: Scalar) -> None:
        """From the block's policy, which must end. Errors may take this share of the tolerance."""
        ledger, now = self.ledger, self._now
        now.stage, now.passes, now.share, now.caution = _VALUES, 0, share, budgets.FIRST_CAUTION
        now.factorised, now.eliminating, now.levelling = False, False, False

        self._each_node(self._guess)

        @repeat_while(lambda: (now.stage != _DONE) & (ledger.outcome.status == 0))
        def _() -> None:
            stage = now.stage
            self._iterate()
            when(stage == _VALUES)(self._keep_values)
            if ledger.listing.shape[1] > 1:
                when((stage == _CHAIN_ERRORS) & now.levelling)(self._level)
            when(stage != _VALUES)(self._keep_errors)
            when(now.stage == _ERRORS)(self._set_needs)

        ledger.outcome.steps = greater(ledger.outcome.steps, now.passes)

    def _guess(self, node: Integer) -> None:
        """A first value and pair, as if every step to a later node were taken again."""
        block, zero = self.block, self.ledger.zero
        best = Variables(value=-self.ledger.infinity, pair=block.policy[node])

        @block.each_pair(node)
        def _(pair: Integer) -> None:
            known = Variables(chance=block.leak[pair], total=block.gain[pair])

            @each(block.first_edge[pair], block.first_edge[pair + 1])
            def _(edge: Integer) -> None:
                to, chance = block.to[edge], block.chances[edge]
                known.chance += jnp.where(to < node, chance, 0)
                known.total += jnp.where(to < node, chance * self._x[to], 0)

            value = jnp.where(known.chance > 0, known.total / known.chance, -jnp.inf)
            best.pair = jnp.where(value > best.value, pair, best.pair)
            best.value = greater(value, best.value)

        self._x[node] = jnp.where(jnp.isfinite(best.value), best.value, zero)
        self._policy[node] = best.pair

    @property
    def _has_choice(self) -> Flag:
        return self.block.size.pairs > self.block.size.nodes

    @property
    def _is_eliminated_chain(self) -> Flag:
        return self._now.factorised & (self._now.levelling | ~self._has_choice)

    @property
    def _drift(self) -> Scalar:
        """Each rounding in the elimination of a chain changes a value by at most twice its own
        share of what that value would be with every reward positive."""
        ledger, roundings = self.ledger, self._factors.outcome.roundings
        return 2.1 * (self.block.size.nodes * ledger.rounding + roundings * ledger.roundoff)

    def _iterate(self) -> None:
        """Policy iteration for the present stage."""
        block, factors, now, x = self.block, self._factors, self._now, self._x
        walk, size, stage = Following(block, self._policy), block.size, now.stage
        # Errors often settle in a few passes, which spares new factors.
        loop = Variables(settled=False, evaluate=(stage != _ERRORS) | now.factorised)
        drift = self._drift
        lost = self.ledger.underflow * factors.outcome.roundings * (1 + now.largest)
        now.failed = False

        def set_reward(node: Integer) -> None:
            pair = self._policy[node]
            error = jnp.where(
                stage == _ERRORS,
                self._need[pair] + self._room[node],
                drift * block.magnitude[pair] + lost,
            )
            x[node] = jnp.where(stage == _VALUES, block.gain[pair], error)

        def may_go_on() -> Flag:
            most = jnp.where(now.eliminating, budgets.most_lifts(size.nodes), self._aim.passes)
            return ~loop.settled & ~now.failed & (now.passes < most)

        @repeat_while(may_go_on)
        def _() -> None:
            @when(loop.evaluate & ~now.factorised)
            def _() -> None:
                spent = now.passes.astype(x.contents.dtype) * size.edges / size.nodes
                factors.factorise(walk, size.nodes, self._aim.allowance + spent / 4)
                # Improving a policy that ends gives one that ends, unless some loop gains.
                now.failed = factors.outcome.singular & now.eliminating
                now.factorised = now.eliminating = factors.outcome.complete

            @when(now.factorised)
            def _() -> None:
                self._each_node(set_reward)
                factors.solve(walk, size.nodes, x)

            loop.evaluate, loop.settled = True, self._is_eliminated_chain & (stage != _ERRORS)
            more = jnp.where(
                now.eliminating, budgets.PASSES_A_POLICY, now.passes + budgets.FIRST_PASSES
            )
            last = now.passes + more

            @repeat_while(lambda: may_go_on() & (now.passes < last))
            def _() -> None:
                now.passes += 1

                @when(stage == _VALUES)
                def _() -> None:
                    loop.settled = self._improve()

                @when(stage == _ERRORS)
                def _() -> None:
                    loop.settled = self._lift()

        now.failed |= ~loop.settled

    def _improve(self) -> Flag:
        """A Gauss-Seidel pass. Returns whether the values are as good as is wanted."""
        block, now, x, zero = self.block, self._now, self._x, self.ledger.zero
        seen = Variables(switched=False, moved=False)
        caution = jnp.where(now.eliminating, 0, now.caution)

        @self._each_node
        def _(node: Integer) -> None:
            current = self._policy[node]
            best = Variables(value=-self.ledger.infinity, pair=current, size=zero, held=zero)

            @block.each_pair(node)
            def _(pair: Integer) -> None:
                ahead, size = block.expect(pair, x)
                value = block.gain[pair] + ahead
                best.pair = jnp.where(value > best.value, pair, best.pair)
                best.size = jnp.where(value > best.value, size, best.size)
                best.value = greater(value, best.value)
                best.held = jnp.where(pair == current, value, best.held)

            size = best.size + block.magnitude[best.pair]
            noise = self.ledger.rounding * size
            switches, change = best.value > best.held + noise, jnp.abs(best.value - x[node])
            self._policy[node], x[node] = jnp.where(switches, best.pair, current), best.value
            now.largest = greater(now.largest, jnp.abs(best.value))
            seen.switched |= switches
            seen.moved |= change > greater(noise, caution * self._allowed(size))

        now.failed |= ~(now.largest < jnp.inf)
        now.factorised &= ~seen.switched
        return now.factorised | ~seen.moved

    def _keep_values(self) -> None:
        now = self._now

        @self._each_node
        def _(node: Integer) -> None:
            self.values[node], self.errors[node] = self._x[node], jnp.inf
            self._found[node] = self.block.policy[node] = self._policy[node]
            now.largest = greater(now.largest, jnp.abs(self._x[node]))

        self.ledger.fail(now.failed | ~(now.largest < jnp.inf))
        now.stage = jnp.where(
            self._is_eliminated_chain & (self._drift < 0.01), _CHAIN_ERRORS, _ERRORS
        )

    def _level(self) -> None:
        """Widen the errors of a policy's values, which `_x` holds, to cover every other policy."""
        upper, values = self._room, self.values

        @self._each_node
        def _(node: Integer) -> None:
            upper[node] = values[node] + self._x[node]

        self._now.failed |= ~raise_above_all(self.block, upper)

        @self._each_node
        def _(node: Integer) -> None:
            above = (upper[node] - values[node]) * (1 + 4 * self.ledger.roundoff)
            self._x[node] = greater(self._x[node], above)

    def _keep_errors(self) -> None:
        """Keep the better of the bounds so far, and go on to another stage if it is too wide."""
        ledger, now = self.ledger, self._now
        worst = Variables(excess=ledger.zero, useless=False)

        @self._each_node
        def _(node: Integer) -> None:
            found, size = jnp.where(now.failed, jnp.inf, self._x[node]), jnp.abs(self.values[node])
            self.errors[node] = error = lesser(found, self.errors[node])
            self._x[node], self._policy[node] = self.values[node], self._found[node]
            excess, size = (
                error / self._allowed(size),
                jnp.where(self._aim.relative > 0, size, now.largest),
            )
            worst.excess = greater(excess, worst.excess)
            worst.useless |= (excess > 1) & (error > budgets.WORST_PRECISION * size)

        after_chain = (now.stage == _CHAIN_ERRORS) & ~now.levelling
        levels = worst.useless & now.eliminating & self._has_choice & ~now.levelling
        at_floor = now.eliminating | now.failed | (now.caution * now.share < ledger.roundoff)
        again = jnp.where(after_chain, _ERRORS, jnp.where(at_floor & ~levels, _DONE, _VALUES))
        now.stage, now.levelling = (
            jnp.where(worst.excess <= 1, _DONE, again),
            now.levelling | levels,
        )
        now.caution /= jnp.where(after_chain, 1, 4 * worst.excess)
        now.factorised &= after_chain
        ledger.fail((now.stage == _DONE) & ~(worst.excess < jnp.inf))

    def _set_needs(self) -> None:
        """Errors `w` are true if no pair improves on `values + w`, and the policy improves on
        `values - w`. So each pair needs its residual and rounding, beyond its successors' errors.
        The policy becomes each node's first pair that ties with the best."""
        block, ledger, now = self.block, self.ledger, self._now
        worst = Variables(residual=ledger.zero)

        @self._each_node
        def _(node: Integer) -> None:
            best = Variables(lead=-ledger.infinity, size=ledger.zero, first=block.first_pair[node])

            @block.each_pair(node)
            def _(pair: Integer) -> None:
                ahead, size = block.expect(pair, self.values)
                lead = block.gain[pair] + ahead - self.values[node]
                size += block.magnitude[pair]
                noise = ledger.rounding * size + 4 * ledger.roundoff * jnp.abs(lead)
                self._need[pair], self._noise[pair] = lead + noise, noise
                best.size = jnp.where(lead > best.lead, size, best.size)
                best.lead = greater(lead, best.lead)

            tied = best.lead - jnp.abs(best.lead) - ledger.rounding * best.size

            @repeat_while(lambda: self._need[best.first] < tied)
            def _() -> None:
                best.first += 1

            need = self._need[best.first]
            self._need[best.first] = greater(need, 2 * self._noise[best.first] - need)
            now.factorised &= self._policy[node] == best.first
            block.policy[node] = self._policy[node] = best.first
            self._room[node], self._x[node] = best.size, 0
            unexplained = jnp.abs(best.lead) - ledger.rounding * best.size
            worst.residual = greater(unexplained / self._allowed(best.size), worst.residual)

        @self._each_node
        def _(node: Integer) -> None:
            size = self._room[node]
            self._room[node] = ledger.rounding * size + worst.residual * self._allowed(size)

    def _lift(self) -> Flag:
        """Raise each error that is too small. A pass that raises none is the proof."""
        block, ledger, now, x = self.block, self.ledger, self._now, self._x
        seen = Variables(raised=False, widest=ledger.zero)

        @self._each_node
        def _(node: Integer) -> None:
            seen.widest = greater(jnp.abs(x[node]), seen.widest)

        @self._each_node
        def _(node: Integer) -> None:
            most = Variables(need=-ledger.infinity, pair=0)

            @block.each_pair(node)
            def _(pair: Integer) -> None:
                # A pair that falls short by more than any error cannot matter.
                @when(self._need[pair] > -2 * seen.widest)
                def _() -> None:
                    ahead, size = block.expect(pair, x)
                    need = self._need[pair] + (ahead + ledger.rounding * size)
                    most.pair = jnp.where(need > most.need, pair, most.pair)
                    most.need = greater(need, most.need)

            @when(~(most.need < x[node]))
            def _() -> None:
                seen.raised = True
                now.factorised = now.factorised & (most.pair == self._policy[node])
                x[node], self._policy[node] = most.need + self._room[node], most.pair
                # Past this, the rounding of an error outgrows its room.
                now.failed |= ~(most.need * ledger.rounding < self._room[node])

        return ~seen.raised
