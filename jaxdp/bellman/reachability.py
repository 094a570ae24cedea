"""Which states can reach, or stay inside, a set: the structure that discount 1 depends on."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Int

from jaxdp.backend.shapes import Condition, Flag, LinearMap, Policy, StateMask, Values
from jaxdp.bellman.operator import Bellman, Chain
from jaxdp.graph import chains
from jaxdp.model import Pairs, Table
from jaxdp.model.pairs import Doom

#: Some states, and an action for each of them.
type _Found = tuple[Policy, StateMask]


def settle[T](update: Callable[[T], T], start: T, active: Condition = True) -> T:
    """Apply a monotone `update` until its result, or the last part of that, stays the same.

    Here and below, a search that is not `active` takes no step, and its result means nothing.
    """

    def step(carry: tuple[T, Flag]) -> tuple[T, Flag]:
        new = update(carry[0])
        return new, (jax.tree.leaves(new)[-1] != jax.tree.leaves(carry[0])[-1]).any()

    return lax.while_loop(lambda carry: carry[1], step, (start, jnp.array(active)))[0]


def spread_from(
    sources: StateMask, step: LinearMap, dtype: DTypeLike, active: Condition
) -> StateMask:
    """The states that a linear `step` with no negative entry leads to from `sources`."""
    return settle(lambda found: found | (step(found.astype(dtype)) > 0), sources, active)


def may_lead_to(pairs: Pairs, targets: StateMask, dtype: DTypeLike, active: Condition) -> StateMask:
    """The states from which some actions may reach the targets, these included."""

    def grown(found: StateMask) -> StateMask:
        marks = found.astype(dtype)
        return found | pairs.map(lambda table: (table.allowed & (table.largest(marks) > 0)).any(0))

    return settle(grown, targets, active)


def ends_at_once(chain: Chain) -> StateMask:
    """The states whose next step may be the last."""
    ends = chain.pairs.map(lambda table: table.ending()[0] > 0)
    return ends if chain.resting is None else ends | chain.resting


def class_anchors(
    chain: Pairs, dtype: DTypeLike, end: float, active: Condition
) -> tuple[StateMask, Int[Array, " S"]]:
    """The mask of each closed class's last state, and the last state that each can reach.

    With `end` at -inf a terminal state is a class; at +inf, nothing that can end is in one.
    """

    def greatest_within_reach(marks: Values) -> Values:
        def spread(marks: Values) -> Values:
            return jnp.maximum(marks, chain.map(lambda table: table.largest(marks, end)[0]))

        return settle(spread, marks, active)

    rank = jnp.arange(chain.shape[0], dtype=dtype)
    top = greatest_within_reach(rank)
    # A transient state can reach a class whose top is lower than its own.
    anchors = active & (rank == top) & (greatest_within_reach(-top) == -top)
    return anchors, top.clip(max=chain.shape[0] - 1).astype(jnp.int32)


def classes_within(pairs: Pairs, inside: StateMask) -> StateMask:
    """The closed classes of a narrow model that lie `inside`, and in which no episode ends."""
    closed, home = chains.closed_classes(pairs)
    ends = pairs.map(lambda table: (table.allowed & (table.ending() > 0)).any(0))
    return closed & ~jnp.zeros_like(inside).at[home].max(ends | ~inside)[home]


def never_left(chain: Pairs, dtype: DTypeLike, active: Condition) -> StateMask:
    """The states of the chain's closed classes, where the episode goes on for ever."""
    if chains.is_narrow(chain):
        return active & classes_within(chain, jnp.ones(chain.shape[0], bool))
    push = jax.vjp(chain.follow, jnp.zeros(chain.shape[0], dtype))[1]
    anchors = class_anchors(chain, dtype, jnp.inf, active)[0]
    return spread_from(anchors, lambda shares: push(shares)[0], dtype, anchors.any())


def free_loops(bellman: Bellman, active: Condition) -> _Found:
    """Actions that earn exactly nothing from now on, or else any that is allowed; and the states
    that have such."""

    def staying(last: _Found) -> _Found:
        def rows(table: Table) -> _Found:
            free = (table.rewards == 0) & (table.largest((~last[1]).astype(bellman.dtype)) <= 0)
            if bellman.temperature is not None:
                # Where there is a choice, its entropy is a reward.
                free &= table.if_terminal(True, table.allowed.sum(0) == 1)[None]
            rank = free.astype(jnp.int8) + table.allowed
            return rank.argmax(0).astype(jnp.int32), free.any(0)

        return bellman.pairs.map(rows)

    count = bellman.num_states
    return settle(staying, (jnp.zeros(count, jnp.int32), jnp.ones(count, bool)), active)


def doomed_states(bellman: Bellman, resting: StateMask, active: Condition) -> StateMask:
    """Where every policy has a chance of never ending, and of never reaching a `resting` state."""

    def narrowed(hopeful: StateMask) -> StateMask:
        safe = bellman.pairs.shunning(Doom(~hopeful, jnp.array(False)))

        def grown(found: StateMask) -> StateMask:
            def rows(table: Table) -> StateMask:
                return (table.allowed & (table.largest(found.astype(bellman.dtype), 1) > 0)).any(0)

            return found | (hopeful & safe.map(rows))

        return settle(grown, resting)

    return ~settle(narrowed, jnp.ones_like(resting), active)


def lead_to_the_end(bellman: Bellman, policy: Policy, ending: StateMask) -> _Found:
    """Change `policy` outside the states `ending`, from which it ends, so that it ends from all.

    The set grows outward, each new state taking its action that is likeliest to enter it.
    Returns the policy and the grown set; no policy ends from a state outside that.
    """

    def step(last: _Found) -> _Found:
        policy, found = last

        def rows(table: Table) -> tuple[Values, Policy]:
            chances = table.expect(found.astype(bellman.dtype)) + table.ending()
            return hard.decide(jnp.where(table.allowed, chances, -jnp.inf), None)[:2]

        chance, action = bellman.pairs.map(rows)
        new = ~found & (chance > 0)
        return jnp.where(new, action, policy), found | new

    hard = bellman._with(temperature=None)
    return settle(step, (policy, ending), ~ending.all())
