"""Which states can reach, or stay inside, a set: the structure that discount 1 depends on."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdp.bellman.operator import Bellman, Chain
from jaxdp.model.pairs import Pairs, Table


def settle(update: Callable[[Array], Array], start: Array, active: Any = True) -> Array:
    """Apply a monotone `update` until nothing changes."""

    def step(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        new = update(carry[0])
        return new, (new != carry[0]).any()

    return lax.while_loop(lambda carry: carry[1], step, (start, jnp.array(active)))[0]


def spread_from(sources: Array, step: Callable[[Array], Array], dtype: Any, active: Any) -> Array:
    """The states `[S]` that a linear `step` with no negative entry leads to from `sources[S]`."""
    return settle(lambda found: found | (step(found.astype(dtype)) > 0), sources, active)


def can_reach(chain: Chain, targets: Array, dtype: Any, active: Any = True) -> Array:
    """The states `[S]` from which the chain may enter `targets[S]`, these included."""
    return spread_from(targets, chain.expect, dtype, active)


def ends_at_once(chain: Chain) -> Array:
    """The states `[S]` whose next step may be the last."""
    ends = chain.pairs.map(lambda table: table.ending()[0] > 0)
    return ends if chain.resting is None else ends | chain.resting


def class_anchors(chain: Pairs, dtype: Any, end: float, active: Any) -> tuple[Array, Array]:
    """The mask `[S]` of each closed class's last state, and the last state that each can reach.

    With `end` at -inf a terminal state is a class; at +inf, nothing that can end is in one.
    """

    def greatest_within_reach(marks: Array) -> Array:
        def spread(marks: Array) -> Array:
            return jnp.maximum(marks, chain.map(lambda table: table.largest(marks, end)[0]))

        return settle(spread, marks, active)

    rank = jnp.arange(chain.shape[0], dtype=dtype)
    top = greatest_within_reach(rank)
    # A transient state can reach a class whose top is lower than its own.
    anchors = active & (rank == top) & (greatest_within_reach(-top) == -top)
    return anchors, top.clip(max=chain.shape[0] - 1).astype(jnp.int32)


def never_left(chain: Pairs, dtype: Any, active: Any) -> Array:
    """The states `[S]` of the chain's closed classes, where the episode goes on for ever."""
    push = jax.vjp(chain.follow, jnp.zeros(chain.shape[0], dtype))[1]
    anchors = class_anchors(chain, dtype, jnp.inf, active)[0]
    return spread_from(anchors, lambda shares: push(shares)[0], dtype, anchors.any())


def free_loops(bellman: Bellman, active: Any) -> tuple[Array, Array]:
    """The states `[S]` that can earn exactly nothing from now on, and actions `[S]` that do."""

    def staying(inside: Array) -> tuple[Array, Array]:
        def rows(table: Table) -> tuple[Array, Array]:
            free = (table.rewards == 0) & (table.largest((~inside).astype(bellman.dtype)) <= 0)
            if bellman.temperature is not None:
                # Where there is a choice, its entropy is a reward.
                free &= table.if_terminal(True, table.allowed.sum(0) == 1)[None]
            return free.any(0), free.argmax(0).astype(jnp.int32)

        return bellman.pairs.map(rows)

    def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        inside, actions = staying(carry[0])
        return inside, actions, (inside != carry[0]).any()

    count = bellman.pairs.shape[0]
    start = (jnp.ones(count, bool), jnp.zeros(count, jnp.int32), jnp.array(active))
    return lax.while_loop(lambda carry: carry[2], step, start)[:2]


def lead_to_the_end(
    bellman: Bellman, policy: Array, ending: Array, active: Any
) -> tuple[Array, Array]:
    """Change `policy` outside the states `ending[S]`, from which it ends, so that it ends from all.

    The set grows outward, each new state taking its action that is likeliest to enter it.
    Returns the policy and the grown set; no policy ends from a state outside that.
    """

    def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        policy, found, _ = carry

        def rows(table: Table) -> Any:
            chances = table.expect(found.astype(bellman.dtype)) + table.ending()
            return hard.decide(jnp.where(table.allowed, chances, -jnp.inf), None)[:2]

        chance, action = bellman.pairs.map(rows)
        new = ~found & (chance > 0)
        return jnp.where(new, action, policy), found | new, new.any()

    hard = bellman._with(temperature=None)
    return lax.while_loop(lambda c: c[2], step, (policy, ending, active & ~ending.all()))[:2]
